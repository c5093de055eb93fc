"""Give every row of any block its fold, with whole units in each."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._blocks.units import Units
from ..._data.graph.block import Block
from ..selection.dependence import MIN_UNITS, find_units, folds
from ..survey.first_read import Survey

# Few rows get more folds, so that each fit is nearly that of all the rows.
FEW_ROWS, FOLDS_FOR_FEW, FOLDS_FOR_MANY = 1_000, 10, 5
# A wide fit can interpolate a series. So its folds are whole stretches, and a fit also leaves out
# this many runs on either side.
GAP = 2


@dataclass(frozen=True)
class Dealer:
    """The pilot's units are dealt evenly, and all others by their codes."""

    units: Units
    codes: np.ndarray
    folds: np.ndarray
    n_folds: int

    @classmethod
    def of(cls, units: Units, shuffled_codes: np.ndarray, n_rows: int) -> "Dealer":
        codes, first = np.unique(shuffled_codes, return_index=True)
        if len(codes) < 3:
            raise ValueError(
                f"groups has {len(codes)} distinct label(s), too few to hold some out. "
                "Use at least 3, and for a reliable fit some dozens."
            )
        n_folds = min(FOLDS_FOR_FEW if n_rows <= FEW_ROWS else FOLDS_FOR_MANY, len(codes))
        return cls(
            units, codes, folds(shuffled_codes, len(shuffled_codes), n_folds)[first], n_folds
        )

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The code of each row's unit, and the fits (·, n) that leave it out, its fold's first."""
        codes = unit_codes(self.units, block)
        if self.units.kind == "runs":
            count = math.prod(self.units.counts)
            near = np.clip(codes.astype(np.int64) + np.array([[0], [-GAP], [GAP]]), 0, count - 1)
            return codes, near * self.n_folds // count
        known = pd.Index(self.codes).get_indexer(codes)
        drawn = (pd.util.hash_array(codes) % np.uint64(self.n_folds)).astype(np.int64)
        return codes, np.where(known < 0, drawn, self.folds[known])[None]


def is_used(folds: np.ndarray, n_fits: int) -> np.ndarray:
    """Whether each fit uses each row, as (F, n)."""
    return np.all(folds[:, None] != np.arange(n_fits)[:, None], axis=0)


def unit_codes(units: Units, block: Block) -> np.ndarray:
    codes = units(block)
    assert block.numbers is not None
    return block.numbers.astype(np.uint64) if codes is None else codes


def units_of(found: Survey, pilot: Block, components: np.ndarray, residual: np.ndarray) -> Units:
    """From some leading principal components (·, n), and the residuals without any features.

    A ridge can learn a row by heart, and its neighbours in a series with it. So residuals of a fit
    could hide dependence, and rows with identical features go together.
    """
    twins = Units("repeated rows", tuple(range(pilot.X.shape[1])))
    _, first, twin = np.unique(unit_codes(twins, pilot), return_index=True, return_inverse=True)
    # Rounding leaves the components of identical rows apart.
    narrow, distinct = replace(pilot, X=components.T.take(first[twin], axis=0)), len(first)
    units = find_units(narrow, residual, found.rows.shape, tuple(map(str, found.rows.dims)))
    if units.kind in ("groups", "runs"):
        return units
    if found.encoding.is_discrete.all() and not np.array_equal(pilot.y, pilot.y[first[twin]]):
        return Units()  # the cells of a design, whose means are what there is to learn
    if len(pilot) == found.n_samples == distinct or distinct < min(MIN_UNITS, len(pilot) / 4 + 3):
        return Units()
    return twins
