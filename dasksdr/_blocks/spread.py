"""What the errors and the predictions need of the rows: how their scores vary, and their range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .families import Family, Working
from .jit import In2, Integers, Out2, kernel
from .predictor import Design, Sample

# A row or unit with more leverage is fitted all but exactly, and its residual says little.
MAX_LEVERAGE = 0.8


@dataclass(frozen=True)
class Range:
    ends: np.ndarray  # (2, m) the least and the greatest

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        return cls(np.array([values.min(axis=1), values.max(axis=1)]))

    @classmethod
    def merge(cls, parts: Sequence["Range"]) -> "Range":
        ends = np.array([part.ends for part in parts])
        return cls(np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)]))


@dataclass(frozen=True)
class UnitScores:
    """Sums within each unit, with the units along the last axis."""

    codes: np.ndarray
    scores: np.ndarray  # (parameters, units)
    centroids: np.ndarray  # (parameters, units) Σ weight·∂η, which gives a unit's leverage

    @classmethod
    def of(cls, codes: np.ndarray, *values: np.ndarray) -> "UnitScores":
        distinct, positions = np.unique(codes, return_inverse=True)
        totals = np.zeros((len(values), len(values[0]), len(distinct)))
        for part, total in zip(values, totals, strict=True):
            _add_by_unit(positions, part, total)
        return cls(distinct, *totals)

    @classmethod
    def merge(cls, parts: Sequence["UnitScores"]) -> "UnitScores":
        return cls.of(*map(np.hstack, zip(*(vars(part).values() for part in parts), strict=True)))


class Spread(NamedTuple):
    indices: Range
    link: Range  # of y on the link's scale, less the controls and the offset
    slopes: np.ndarray  # (d, d) Σ weight·gradient·gradient'
    meat: Any = None  # (parameters, parameters) the variance of the score, for independent rows
    units: UnitScores | None = None


def spread_of(family: Family, rows: Sample, design: Design, working: Working) -> Spread:
    """All but the meat."""
    gradient, units = design.gradient, None
    if rows.units is not None:
        # The first column of each row's weight matrix.
        column = np.zeros_like(working.weight)
        column[0] = working.weight[0]
        if working.coupling is not None:
            column -= working.coupling * working.coupling[0]
        units = UnitScores.of(rows.units, design.scores(working.residual), design.by_row(column))
    slopes = (gradient * working.weight[:, None] @ gradient.swapaxes(1, 2)).sum(axis=0)
    if working.coupling is not None:
        shared = design.along_indices(working.coupling)
        slopes -= shared @ shared.T
    link = Range(family.link_range(rows.y, design.adjustment))
    return Spread(Range.of(design.indices), link, slopes, units=units)


def row_meat(
    rows: Sample, design: Design, working: Working, leverage: np.ndarray, typical: Any
) -> np.ndarray:
    """Σ var(score) over independent rows. `typical` is a row's, or None if y is a class.

    A residual understates the noise by its row's leverage h, so its square is raised by
    (1 + h) / (1 − h), about as in the jackknife. A row that is fitted exactly, or a level with no
    events, would still show none, so h² times a typical row's variance is added.
    """
    if typical is None:
        coupling = None if working.coupling is None else working.coupling * np.sqrt(rows.weight)
        return design.gram(working.weight * rows.weight, coupling)
    kept = 1 - np.minimum(leverage, MAX_LEVERAGE)
    if len(working.residual) == 1:
        own = np.square(working.residual) * (2 - kept) / kept
        return design.gram(own + np.minimum(leverage, 1) ** 2 * typical)
    scores = design.by_row(working.residual / kept)
    return scores @ scores.T


@kernel
def _add_by_unit(positions: Integers, values: In2, totals: Out2) -> None:
    for j in range(len(values)):
        row, total = values[j], totals[j]
        for i in range(len(positions)):
            total[np.uint64(positions[i])] += row[i]
