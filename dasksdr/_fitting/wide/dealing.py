"""Give every row of any block its fold, with whole units in each."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._blocks.units import Units
from ..._data.graph.block import Block
from ..selection.units import MIN_UNITS, find_units, folds
from ..survey.first_read import Survey

# Few rows get more folds, so that each fit is nearly that of all the rows.
FEW_ROWS, FOLDS_FOR_FEW, FOLDS_FOR_MANY = 1_000, 10, 5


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
        """The code of each row's unit, and its fold."""
        codes = unit_codes(self.units, block)
        known = pd.Index(self.codes).get_indexer(codes)
        drawn = (pd.util.hash_array(codes) % np.uint64(self.n_folds)).astype(np.int64)
        return codes, np.where(known < 0, drawn, self.folds[known])


def unit_codes(units: Units, block: Block) -> np.ndarray:
    codes = units(block)
    assert block.numbers is not None
    return block.numbers.astype(np.uint64) if codes is None else codes


def units_of(found: Survey, pilot: Block, components: np.ndarray, residual: np.ndarray) -> Units:
    """From some leading principal components (·, n), and the residuals without any features.

    A ridge can learn a row by heart, and its neighbours in a series with it. So residuals of a fit
    could hide dependence, and rows with identical features always go together.
    """
    narrow = replace(pilot, X=np.ascontiguousarray(components.T))
    units = find_units(narrow, residual, found.rows.shape, tuple(map(str, found.rows.dims)))
    if units.kind in ("groups", "runs"):
        return units
    twins = Units("repeated rows", tuple(range(pilot.X.shape[1])))
    distinct = len(np.unique(unit_codes(twins, pilot)))
    if len(pilot) == found.n_samples == distinct or distinct < min(MIN_UNITS, len(pilot) / 4 + 3):
        return Units()
    return twins
