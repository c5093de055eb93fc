"""The unit of data that all numerical code works on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..inputs.levels import Levels


@dataclass(frozen=True)
class Block:
    """Aligned rows in memory.

    The arrays are C-ordered, aligned and native, and may be read-only views of the user's data.
    """

    X: np.ndarray  # (n, p) float64; or SparseRows, if the rows were asked to stay sparse
    y: np.ndarray  # (n, k) float64
    weight: np.ndarray | None = None  # (n,) float64
    groups: np.ndarray | None = None  # (n,) uint64, one code for each cluster label
    chunk: int = 0  # position among the blocks of the data
    numbers: np.ndarray | None = None  # (n,) int64, each row's place in C order over the samples
    # Until they are encoded, the columns of X and y that hold text or categories have their codes.
    levels: dict[int, Levels] = field(default_factory=dict)
    y_levels: dict[int, Levels] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.X)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that have an entry for each row."""
        return {name: value for name, value in vars(self).items() if hasattr(value, "shape")}

    def take(self, rows: slice | np.ndarray) -> "Block":
        """The given rows, by slice, mask or positions."""
        taken: dict[str, Any]
        if isinstance(rows, slice):
            taken = {name: value[rows] for name, value in self.arrays().items()}
        else:  # NumPy's take is several times faster than indexing
            rows = np.asarray(rows)
            positions = np.flatnonzero(rows) if rows.dtype == bool else rows
            taken = {name: value.take(positions, axis=0) for name, value in self.arrays().items()}
        return replace(self, **taken)
