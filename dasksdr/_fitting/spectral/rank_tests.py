"""The sequence of tests by which a moment method finds its dimension.

After d indices u, the method's moments of the other indices z must vanish. Each is a sum of terms
ψ = w · t(y) ⊗ f(z) over rows, where f(z) is z or zz'. The classical tests compare its squared norm
with a χ² law that needs normal x and independent rows. Two changes lift most of that need:

- the controls 1, u and u² are regressed out of t(y), so the mean and variance of z may be quadratic
  in u, as the variance is for multivariate t features;
- the law comes from the terms themselves: those of single rows, or else of folds of whole units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from scipy.linalg import pinvh

from ..._blocks.centring import project
from ..._blocks.inverse_moments import (
    ControlMoments,
    Encoder,
    InverseMoments,
    control_moments,
    row_weights,
)
from ..._blocks.slices import rows_by_label
from ..._blocks.units import Units
from ..._data.graph.block import Block
from ..._data.graph.reduction import add_up
from .null_law import (
    CodeResiduals,
    FirstOrder,
    RankTest,
    SecondOrder,
    calibrate_on_folds,
    calibrate_on_rows,
)
from .spectrum import MomentMethod, Spectrum, slice_mean_products, standardise

MAX_DIMENSION = 10
_RANK_TOLERANCE = 1e-10  # the square of an index with two values is linear in it
_MADE_UP_SLICES = 6  # their contrasts reach three degrees beyond the controls'

FoldSums = dict[int, tuple[InverseMoments, ControlMoments]]
Sums = TypeVar("Sums", InverseMoments, ControlMoments)


def fold_labels(units: Units, n_folds: int, block: Block) -> np.ndarray | None:
    """A fold for each row that is the same in any block, or None for independent rows."""
    codes = units(block)
    return None if codes is None else (codes % np.uint64(n_folds)).view(np.int64)


@dataclass(frozen=True)
class FoldReader:
    """The sums of a block, fold by fold, with the controls of the directions known so far."""

    method: MomentMethod
    encode: Encoder
    mean: np.ndarray
    directions: np.ndarray  # (p, d)
    mixtures: np.ndarray  # (r, 2d + 1) orthonormal: those of the controls that predict the codes
    units: Units
    n_folds: int

    def folds(self, block: Block) -> Iterator[tuple[int, Block]]:
        labels = fold_labels(self.units, self.n_folds, block)
        assert labels is not None
        for fold, rows in rows_by_label(labels):
            yield fold, Block(*(_take(a, rows) for a in (block.X, block.y, block.weight)))

    def controls(self, block: Block) -> np.ndarray:
        return _controls(project(block.X, self.mean, self.directions))

    def __call__(self, block: Block) -> FoldSums:
        return {fold: self._sums(part) for fold, part in self.folds(block)}

    def _sums(self, part: Block) -> tuple[InverseMoments, ControlMoments]:
        mean, encode, controls = self.mean, self.encode, self.controls(part)
        return (
            self.method.sums(part, mean=mean, encode=encode),
            control_moments(part, controls, mean=mean, encode=encode, mixtures=self.mixtures),
        )


@dataclass(frozen=True)
class IndexedSample:
    """Rows in memory, with a spectrum's indices for X and weights that add up to 1."""

    rows: Block
    labels: np.ndarray | None  # the folds, if the rows are not independent

    @classmethod
    def of(cls, sample: Block, labels: np.ndarray | None, spectrum: Spectrum) -> Self:
        indices, weight = project(sample.X, spectrum.mean, spectrum.directions), row_weights(sample)
        return cls(Block(indices, sample.y, weight / weight.sum()), labels)

    def tests(self, method: MomentMethod, encode: Encoder, dimensions: range) -> Iterator[RankTest]:
        """For each d: does anything remain after the first d indices?"""
        if not dimensions:
            return
        rows, labels, q = self.rows, self.labels, self.rows.X.shape[1]
        parts = [rows] if labels is None else [rows.take(r) for _, r in rows_by_label(labels)]
        codes = _stack([method.sums(part, mean=np.zeros(q), encode=encode) for part in parts])
        for known, controls in _growing_controls(parts, np.eye(q), dimensions, method, encode):
            fit = _Regression(codes, known, method)
            if labels is not None:
                yield calibrate_on_folds(fit.terms())
            else:
                t = CodeResiduals(rows.y, encode, fit.scale, fit.slopes, controls[0], fit.fitted)
                f = fit.index_residuals(rows.X, controls[0])
                yield calibrate_on_rows(fit.terms()[0], t, f, row_weights(rows))

    def test_of_features(self, method: MomentMethod, d: int) -> RankTest:
        """The next test for a made-up y, which depends on the first d indices and on nothing else.

        What that finds comes from features that break the method's assumptions.
        """
        u = self.rows.X[:, :d]
        rows = replace(self.rows, y=np.column_stack([u, u.sum(axis=1)]) if d > 1 else u)
        sliced = MomentMethod(_MADE_UP_SLICES, method.second_order)
        return next(replace(self, rows=rows).tests(sliced, sliced.encoder(rows), range(d, d + 1)))

    def mixtures(self, method: MomentMethod, encode: Encoder, d: int) -> np.ndarray:
        """Orthonormal rows that span the codes' slopes on the controls, if second order is needed.

        Other mixtures get slopes so small that the pilot's moments of them are good enough.
        """
        none, u = np.empty((0, 2 * d + 1)), replace(self.rows, X=self.rows.X[:, :d])
        if not method.second_order or d == 0:
            return np.ones((1, 1)) if method.second_order else none
        sums = control_moments(u, _controls(u.X), mean=np.zeros(d), encode=encode, mixtures=none)
        return np.linalg.qr(pinvh(sums.gram, rtol=_RANK_TOLERANCE) @ sums.codes)[0].T


def dimensions_to_test(of: Spectrum, start: int = 0) -> range:
    return range(start, min(of.max_rank, MAX_DIMENSION))


def tests_on_all_rows(
    sums: FoldSums, reader: FoldReader, pilot: Block, of: Spectrum
) -> Iterator[RankTest]:
    """The tests from a read's sums and their spectrum, after the directions that the reader had.

    The read's controls came from the pilot's directions, which are too coarse for so many rows.
    So the pilot corrects each fold's sums to the controls of the spectrum's own directions. The
    correction is small, and what noise it adds shows in the spread between the folds.
    """
    method, encode, (_, start) = reader.method, reader.encode, reader.directions.shape
    q, dimensions = len(of.eigenvalues), dimensions_to_test(of, start)
    if not dimensions:
        return
    in_pilot = dict(reader.folds(pilot))
    originals = [in_pilot.get(fold, pilot.take(slice(0))) for fold in sums]
    pilot_weight = sum(row_weights(part).sum() for part in originals)
    parts = [
        Block(project(part.X, of.mean, of.directions), part.y, row_weights(part) / pilot_weight)
        for part in originals
    ]
    coarse = [reader.controls(part) for part in originals]
    # Directions with close eigenvalues may have turned, so take those nearest the reader's.
    axes = np.eye(q)
    axes[:start, :start] = sum(
        part.X[:, :start].T @ (controls[1::2] * row_weights(part)).T
        for part, controls in zip(parts, coarse, strict=True)
    )

    total_weight = sum(controlled.gram[0, 0] for _, controlled in sums.values())
    codes = _in_indices(_stack([pair[0] for pair in sums.values()]), of, total_weight)
    read = _in_indices(_stack([pair[1] for pair in sums.values()]), of, total_weight)
    controlled = partial(control_moments, mean=np.zeros(q), encode=encode, mixtures=reader.mixtures)
    seen = _stack(list(map(controlled, parts, coarse)))
    shift = ControlMoments(*(a - b for a, b in zip(read, seen, strict=True)))
    if method.second_order:
        shift = shift._replace(second=np.einsum("rc,grij->gcij", reader.mixtures, shift.second))
    for known, _ in _growing_controls(parts, axes, dimensions, method, encode, shift):
        yield calibrate_on_folds(_Regression(codes, known, method).terms())


def _take(values: np.ndarray | None, rows: np.ndarray) -> Any:
    return None if values is None else values.take(rows, axis=0)


def _stack(folds: Sequence[Sums]) -> Sums:
    return type(folds[0])(*map(np.array, zip(*folds, strict=True)))


def _in_indices(sums: Sums, of: Spectrum, total_weight: float) -> Sums:
    """Sums over x as means over the spectrum's indices."""
    sums = type(sums)(*(values / total_weight for values in sums))
    second = of.directions.T @ sums.second @ of.directions
    return sums._replace(first=sums.first @ of.directions, second=second)


def _controls(u: np.ndarray) -> np.ndarray:
    """1, u₁, u₁², u₂, ... as (2d + 1, n)."""
    controls = np.ones((2 * u.shape[1] + 1, len(u)))
    controls[1::2] = u.T
    np.square(controls[1::2], out=controls[2::2])
    return controls


def _growing_controls(
    parts: list[Block],
    axes: np.ndarray,
    dimensions: range,
    method: MomentMethod,
    encode: Encoder,
    shift: ControlMoments | None = None,
) -> Iterator[tuple[ControlMoments, list[np.ndarray]]]:
    """For each d: the moments of its controls in each part, and their values."""
    known, origin = None, np.zeros(len(axes))
    for d in dimensions:
        controls = [_controls(part.X[:, :d] @ axes[:d, :d]) for part in parts]
        n_known = 0 if known is None else known.gram.shape[1]
        each = np.eye(2 * d + 1 - n_known)[: None if method.second_order else 0]
        sums = partial(control_moments, start=n_known, mean=origin, encode=encode, mixtures=each)
        new = _stack(list(map(sums, parts, controls)))
        if known is None:
            known = new if shift is None else add_up([new, shift])
        else:
            wider = np.concatenate([known.gram, new.gram[..., :n_known].mT], axis=2)
            pairs = zip(known._replace(gram=wider), new, strict=True)
            known = ControlMoments(*(np.concatenate(pair, axis=1) for pair in pairs))
        yield known, controls


class _Regression:
    """Of the codes and of f on the controls of d directions, from the means of each fold."""

    def __init__(self, codes: InverseMoments, known: ControlMoments, method: MomentMethod) -> None:
        self.codes, self.known, self.method = codes, known, method
        self.d = known.gram.shape[1] // 2
        self.scale, first = standardise(InverseMoments(*(a.sum(axis=0) for a in codes)), 1.0)
        self.inverse = pinvh(known.gram.sum(axis=0), rtol=_RANK_TOLERANCE)
        with_codes = (known.codes * self.scale).mT
        self.slopes = with_codes.sum(axis=0) @ self.inverse  # (m, c)
        self.misfit = with_codes - self.slopes @ known.gram  # (folds, m, c), zero in total
        # The combinations of codes that go with the first d indices were fitted, not tested.
        self.fitted = np.linalg.qr(first[:, : 0 if method.second_order else self.d])[0]

    def terms(self) -> np.ndarray:
        """Each fold's Σ w (t − E[t | u]) ⊗ (f − E[f | u])."""
        d, codes, known = self.d, self.codes, self.known
        first = self._residual_products(codes.first[..., d:], known.first[..., d:])
        if not self.method.second_order:
            return first - self.fitted @ (self.fitted.T @ first)
        terms = self._residual_products(codes.second[..., d:, d:], known.second[..., d:, d:])
        if self.method.n_slices is not None:
            terms -= slice_mean_products(self.scale, first.sum(axis=0)) / len(terms)
        return terms

    def _residual_products(self, of_codes: np.ndarray, of_controls: np.ndarray) -> np.ndarray:
        flat = of_controls.reshape(*of_controls.shape[:2], -1)
        products = of_codes.reshape(*of_codes.shape[:2], -1) * self.scale[:, None]
        products -= self.slopes @ flat
        products -= self.misfit @ (self.inverse @ flat.sum(axis=0))
        return products.reshape(of_codes.shape)

    def index_residuals(
        self, indices: np.ndarray, controls: np.ndarray
    ) -> FirstOrder | SecondOrder:
        """f − E[f | u] for each row."""
        d, z = self.d, indices[:, self.d :]
        if not self.method.second_order:
            return FirstOrder(z, controls, self.inverse @ self.known.first[0, :, d:])
        traces = np.einsum("cjj->c", self.known.second[0, :, d:, d:])
        return SecondOrder(z, traces @ self.inverse @ controls / z.shape[1])
