"""The predictor η = m(Wx) + γ'z + offset, and its derivatives in its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from .basis import Basis
from .gram import gram_of
from .surface_gram import is_surface, surface_gram

# Rows are worked on in tiles whose design matrix about fits in the cache.
TILE_ROWS = 2048


@dataclass(frozen=True)
class Sample:
    """Rows in working units, with the rows along the last axis of every array."""

    x: np.ndarray  # (q, n) whitened features
    z: np.ndarray  # (r, n) whitened controls
    offset: np.ndarray | None  # (n,)
    y: np.ndarray  # (responses, n)
    weight: np.ndarray  # (n,)
    units: np.ndarray | None = None  # (n,) equal for rows that depend on each other

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        arrays = {name: [getattr(part, name) for part in parts] for name in parts[0]._arrays()}
        joined: Any = {name: np.concatenate(a, axis=-1) for name, a in arrays.items()}
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, rows: slice | np.ndarray) -> Self:
        arrays = self._arrays().items()
        taken: Any
        if isinstance(rows, slice):
            taken = {name: np.ascontiguousarray(a[..., rows]) for name, a in arrays}
        else:  # NumPy's take is several times faster than indexing
            positions = np.flatnonzero(rows) if rows.dtype == bool else rows
            taken = {name: a.take(positions, axis=-1) for name, a in arrays}
        return replace(self, **taken)

    @cached_property
    def tiles(self) -> list[Self]:
        slices = tiles_of(len(self))
        return [self] if len(slices) == 1 else [self.take(rows) for rows in slices]

    def design(self, parameters: "Parameters", sloped: bool = True) -> "Design":
        return Design(parameters, self.x, self.z, self.offset, sloped)

    def _arrays(self) -> dict[str, np.ndarray]:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in values if isinstance(value, np.ndarray)}


def tiles_of(n_rows: int, most: int = TILE_ROWS) -> list[slice]:
    """Equal slices that cover the rows."""
    size = -(-n_rows // max(-(-n_rows // most), 1)) or 1
    return [slice(start, start + size) for start in range(0, n_rows, size)]


@dataclass(frozen=True)
class Parameters:
    """As one vector, they are the coefficients by rows and then the directions by rows."""

    directions: np.ndarray  # (d, q) W, with rows of unit length
    basis: Basis  # with no functions for a flat link
    coefficients: np.ndarray  # (k, terms) of 1, the controls, the indices and the basis

    @property
    def size(self) -> int:
        return self.coefficients.size + self.directions.size

    @property
    def is_flat(self) -> bool:
        return not len(self.basis)

    @property
    def curved(self) -> slice:
        """The terms of the basis."""
        width = self.coefficients.shape[1]
        return slice(width - len(self.basis), width)

    @property
    def linear(self) -> slice:
        """The terms of the indices themselves."""
        return slice(self.curved.start - len(self.directions), self.curved.start)

    @property
    def controls(self) -> slice:
        return slice(1, self.linear.start)

    def adjustment(self, z: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """γ'z + offset, as (k, n)."""
        adjustment = self.coefficients[:, self.controls] @ z
        return adjustment if offset is None else adjustment + offset

    def with_functions(self, degrees: np.ndarray) -> "Parameters":
        """The same link in another set of functions, of which the new ones start at zero."""
        known = {row.tobytes(): j for j, row in enumerate(self.basis.degrees, self.curved.start)}
        columns = [*range(self.curved.start), *(known.get(row.tobytes(), -1) for row in degrees)]
        coefficients = self.coefficients[:, columns] * (np.array(columns) >= 0)
        return Parameters(self.directions, replace(self.basis, degrees=degrees), coefficients)


class Design:
    """The predictor at a tile of rows. Its derivatives in the parameters are the design matrix."""

    def __init__(
        self,
        parameters: Parameters,
        x: np.ndarray,
        z: np.ndarray,
        offset: np.ndarray | None,
        sloped: bool = True,
        indices: np.ndarray | None = None,
    ) -> None:
        """Without `sloped` there is only η. With no rows of x, the directions are held."""
        self.parameters, self.x, self.z, self.offset = parameters, x, z, offset
        self.indices = parameters.directions @ x if indices is None else indices
        coefficients, n = parameters.coefficients, x.shape[1]
        self.plain = np.empty((parameters.curved.start, n))  # the terms outside the basis
        self.plain[0], self.plain[parameters.controls] = 1, z
        self.plain[parameters.linear] = self.indices
        self.eta = coefficients[:, : len(self.plain)] @ self.plain
        if offset is not None:
            self.eta += offset
        slopes = coefficients[:, parameters.linear, None]
        self.gradient = np.repeat(slopes if sloped else slopes[:, :0], n, axis=2)  # (k, d, n)
        if not parameters.is_flat:
            curved = coefficients[:, parameters.curved]
            parameters.basis.add_sums(self.indices, curved, self.eta, self.gradient)

    @classmethod
    def of(cls, parameters: Parameters, rows: Sample, sloped: bool = True) -> "Design":
        return rows.design(parameters, sloped)

    @cached_property
    def adjustment(self) -> np.ndarray:
        return self.parameters.adjustment(self.z, self.offset)

    def along_indices(self, factor: np.ndarray) -> np.ndarray:
        """Σ factor·gradient over the outputs, as (d, n), for a factor (k, n)."""
        return np.einsum("kn,kdn->dn", factor, self.gradient)

    def total(self, factor: np.ndarray) -> np.ndarray:
        """Σ factor·∂η over the outputs and the rows, as (parameters,)."""
        terms = factor @ self.plain.T
        if not self.parameters.is_flat:
            terms = np.hstack([terms, self.parameters.basis.totals(self.indices, factor)])
        return np.append(terms, self.along_indices(factor) @ self.x.T)

    def by_row(self, factor: np.ndarray) -> np.ndarray:
        """Σ factor·∂η over the outputs, as (parameters, n)."""
        return self._stack(factor, self.along_indices(factor))

    def scores(self, residual: np.ndarray) -> np.ndarray:
        """Each row's score, as (parameters, n), from the weighted residuals."""
        return self.by_row(residual)

    def of_output(self, output: int, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters that one output depends on, and factor·∂η in them, for a factor (n,)."""
        (k, width), size = self.parameters.coefficients.shape, self.parameters.size
        own = np.arange(output * width, (output + 1) * width)
        positions = np.append(own, np.arange(k * width, size))
        return positions, self._stack(factor[None], factor * self.gradient[output])

    def gram(self, weight: np.ndarray, coupling: np.ndarray | None = None) -> np.ndarray:
        """Σ ∂η'·(diag(weight) − vv')·∂η over the rows, where v is the coupling."""
        if len(weight) == 1:
            return self._gram_of_one(weight[0])
        gram = np.zeros((self.parameters.size,) * 2)
        k, width = self.parameters.coefficients.shape
        # The outputs share the directions. If those are most of the cost, they are done once.
        once = k > 2 and self.parameters.directions.size > 3 * width
        for output, root in enumerate(np.sqrt(weight)):
            positions, rows = self.of_output(output, root)
            if once:
                own = slice(output * width, (output + 1) * width)
                gram[own, positions] = rows[:width] @ rows.T
                gram[positions, own] = gram[own, positions].T
            else:
                gram[np.ix_(positions, positions)] += gram_of(rows)
        if once:
            gram[k * width :, k * width :] = self._gram_of_directions(weight)
        if coupling is not None:
            gram -= gram_of(self.by_row(coupling))
        return gram

    def bending(self, factor: np.ndarray) -> np.ndarray:
        """Σ factor·∂²η over the outputs and the rows, as (parameters, d·q).

        η is linear in the coefficients, so only these columns of the directions are not zero.
        """
        parameters, x = self.parameters, self.x
        (d, q), (k, width) = parameters.directions.shape, parameters.coefficients.shape
        mixed, within = np.zeros((k, width, d, q)), np.zeros((d, q, d, q))
        for a in range(d):
            mixed[:, parameters.linear.start + a, a] = factor @ x.T
        if not parameters.is_flat:
            curved, basis = parameters.curved, parameters.basis
            slopes, bends = basis.bending(self.indices, parameters.coefficients[:, curved], factor)
            scaled = (factor[:, None] * x).reshape(k * q, x.shape[1])
            functions, axes = basis.entries
            products = (slopes @ scaled.T).reshape(-1, k, q)
            mixed[:, curved.start + functions, axes] = products.swapaxes(0, 1)
            for a, b in combinations_with_replacement(range(d), 2):
                within[a, :, b] = within[b, :, a] = (x * bends[a, b]) @ x.T
        return np.vstack([mixed.reshape(k * width, d * q), within.reshape(d * q, d * q)])

    def _gram_of_one(self, weight: np.ndarray) -> np.ndarray:
        rows, basis = self.by_row(np.sqrt(weight)[None]), self.parameters.basis
        # Where the link is under half of the parameters, the symmetry of the plain product wins.
        if not is_surface(basis) or len(rows) > 2 * len(basis):
            return gram_of(rows)
        gram, curved = np.empty((len(rows), len(rows))), self.parameters.curved
        others = np.r_[: curved.start, curved.stop : len(rows)]
        gram[:, others] = rows @ rows[others].T
        gram[others] = gram[:, others].T
        gram[curved, curved] = surface_gram(basis, self.indices, weight)
        return gram

    def _gram_of_directions(self, weight: np.ndarray) -> np.ndarray:
        x, (d, q) = self.x, self.parameters.directions.shape
        gram, pulls = np.empty((d, q, d, q)), self.gradient * weight[:, None]
        for a, b in combinations_with_replacement(range(d), 2):
            shared = np.einsum("kn,kn->n", pulls[:, a], self.gradient[:, b])
            gram[a, :, b] = gram[b, :, a] = (x * shared) @ x.T
        return gram.reshape(d * q, d * q)

    def _stack(self, factors: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """The terms times each of the factors, and then pull ⊗ x."""
        parameters, (q, n) = self.parameters, self.x.shape
        width = parameters.coefficients.shape[1]
        rows = np.empty((len(factors) * width + len(pull) * q, n))
        for start, factor in zip(range(0, len(rows), width), factors, strict=False):
            np.multiply(factor, self.plain, out=rows[start : start + len(self.plain)])
            if not parameters.is_flat:
                parameters.basis.fill(
                    self.indices, factor, rows[start + len(self.plain) : start + width]
                )
        np.multiply(
            pull[:, None], self.x, out=rows[len(factors) * width :].reshape(len(pull), q, n)
        )
        return rows
