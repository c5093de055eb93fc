"""The variance g'Σg of η at many rows, where g holds its derivatives in the parameters.

With Σ = R'R it is the sum of squares |Rg|², which is accurate in single precision.
"""

from itertools import pairwise
from typing import Annotated

import numpy as np

from .._blocks.jit import In2, Out1, kernel
from .._blocks.predictor import Design, tiles_of
from .model import Model

# A triangular factor is multiplied in strips of about this many rows, which skips its zeros.
STRIP = 32
# A table pays from this many functions of two indices. Its nodes keep its error to about 1%.
MIN_FUNCTIONS, NODES_PER_DEGREE, MAX_NODES = 40, 6, 192
MAX_TABLE_BYTES = 32_000_000

_Single2 = Annotated[np.ndarray, "Array(float32, 2, 'C', readonly=True)"]
_Single3 = Annotated[np.ndarray, "Array(float32, 3, 'C', readonly=True)"]


class QuadraticForm:
    """g'Σg for each column g."""

    def __init__(self, factor: np.ndarray) -> None:
        edges = [rows.start for rows in tiles_of(len(factor), STRIP)] + [len(factor)]
        self.strips = [factor[a:b, a:].astype(np.float32) for a, b in pairwise(edges)]

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        columns, total = columns.astype(np.float32), np.zeros(columns.shape[1])
        for strip in self.strips:
            product = strip @ columns[-strip.shape[1] :]
            total += np.einsum("rn,rn->n", product, product)
        return total


class DirectVariance:
    """For each response, as (responses, n)."""

    def __init__(self, model: Model) -> None:
        self.outcome = model.outcome
        self.forms = [QuadraticForm(triangular_factor(part)) for part in _by_response(model)]

    def __call__(self, design: Design) -> np.ndarray:
        gradient, n = self.outcome.by_response(design.gradient), design.x.shape[1]
        rows, variance = design.of_output(0, np.ones(n))[1], np.empty((len(self.forms), n))
        turning = rows[design.parameters.coefficients.shape[1] :]
        for c, form in enumerate(self.forms):
            if c or self.outcome.unmixing is not None:
                turning[:] = (gradient[c, :, None] * design.x).reshape(turning.shape)
            variance[c] = form(rows)
        return variance


class TabulatedVariance:
    """The same for a link of two indices, at a cost that does not grow with its functions.

    Split g into the functions b(u) and the rest v. Then |Rg|² = |R₁v + R₂b(u)|² + |R₃b(u)|², and
    both R₂b and the last term are interpolated from a grid, in the angles of the basis.
    """

    def __init__(self, model: Model) -> None:
        self.outcome, self.basis, curved = (
            model.outcome,
            model.parameters.basis,
            model.parameters.curved,
        )
        shape, ends = _grid_shape(model), self._angles(model.limits.indices.T)
        self.start, self.step = ends[:, :1], (np.diff(ends) + 1e-12) / (shape[:, None] - 1)
        nodes = np.tan(self.start + self.step * np.indices(shape.tolist()).reshape(2, -1))
        functions = np.empty((len(self.basis), shape.prod()))
        indices = self.basis.centre[:, None] + self.basis.scale[:, None] * nodes
        self.basis.fill(indices, np.ones(shape.prod()), functions)
        functions = functions.astype(np.float32)
        self.factors, self.tables = [], []
        for covariance in _by_response(model):
            rest = np.delete(np.arange(len(covariance)), curved)
            order, m = np.append(rest, range(curved.start, curved.stop)), len(rest)
            factor = triangular_factor(covariance[np.ix_(order, order)]).astype(np.float32)
            alone = QuadraticForm(factor[m:, m:])(functions)
            table = np.vstack([factor[:m, m:] @ functions, np.sqrt(alone)], dtype=np.float32)
            self.tables.append(np.ascontiguousarray(table.T).reshape(*shape, -1))
            self.factors.append(np.pad(factor[:m, :m], [(0, 1), (0, 0)]).T.copy())

    def __call__(self, design: Design) -> np.ndarray:
        (q, n), plain = design.x.shape, len(design.plain)
        places = (self._angles(design.indices) - self.start) / self.step
        rest, x = np.empty((plain + 2 * q, n), np.float32), design.x.astype(np.float32)
        rest[:plain], variance = design.plain, np.empty((len(self.tables), n))
        for c, gradient in enumerate(self.outcome.by_response(design.gradient)):
            np.multiply(gradient[:, None].astype(np.float32), x, out=rest[plain:].reshape(2, q, n))
            _add_and_square(rest.T @ self.factors[c], self.tables[c], places, variance[c])
        return variance

    def _angles(self, indices: np.ndarray) -> np.ndarray:
        return np.arctan((indices - self.basis.centre[:, None]) / self.basis.scale[:, None])


def variance_of(model: Model) -> DirectVariance | TabulatedVariance:
    """The faster of the two. It depends on the model alone, so chunking changes no result."""
    point = model.parameters
    if len(point.directions) != 2 or len(point.basis) < MIN_FUNCTIONS:
        return DirectVariance(model)
    width = len(model.outcome.centre) * (point.curved.start + point.directions.size)
    fits = 4 * width * _grid_shape(model).prod() <= MAX_TABLE_BYTES
    return (
        TabulatedVariance(model)
        if fits and np.isfinite(model.limits.indices).all()
        else DirectVariance(model)
    )


def triangular_factor(covariance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.abs(covariance.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    kept = values > 1e-14 * values[-1]
    return np.linalg.qr((vectors[:, kept] * np.sqrt(values[kept])).T, mode="r") * scale


def _grid_shape(model: Model) -> np.ndarray:
    degrees = model.parameters.basis.degrees.max(axis=0)
    return np.clip(NODES_PER_DEGREE * degrees, MAX_NODES // 4, MAX_NODES)


def _by_response(model: Model) -> list[np.ndarray]:
    """The covariance of each response's own coefficients and the directions."""
    (k, width), whole = model.parameters.coefficients.shape, model.covariance
    assert whole is not None
    split = k * width
    within = whole[:split, :split].reshape(k, width, k, width)
    crossed = whole[:split, split:].reshape(k, width, len(whole) - split)
    parts = []
    for mix in model.outcome.by_response(np.eye(k)):
        own, side = mix @ np.tensordot(mix, within, 1), np.tensordot(mix, crossed, 1)
        parts.append(np.block([[own, side], [side.T, whole[split:, split:]]]))
    return parts


@kernel
def _add_and_square(rows: _Single2, table: _Single3, places: In2, out: Out1) -> None:
    """|row + the table at the row's place|², by bilinear interpolation."""
    for i in range(len(out)):
        a = min(max(int(places[0, i]), 0), table.shape[0] - 2)
        b = min(max(int(places[1, i]), 0), table.shape[1] - 2)
        s, t, total = np.float32(places[0, i] - a), np.float32(places[1, i] - b), np.float32(0)
        row, near, up = rows[i], table[a, b], table[a, b + 1]
        across, far = table[a + 1, b], table[a + 1, b + 1]
        for j in range(len(row)):
            first, second = near[j] + t * (up[j] - near[j]), across[j] + t * (far[j] - across[j])
            value = row[j] + first + s * (second - first)
            total += value * value
        out[i] = total
