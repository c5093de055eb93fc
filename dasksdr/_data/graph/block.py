"""The unit of data that all numerical code works on."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Block:
    """Aligned rows in memory.

    The arrays are C-ordered, aligned and native, and may be read-only views of the user's data.
    """

    X: np.ndarray  # (n, p) float64
    y: np.ndarray  # (n, k) float64
    weight: np.ndarray | None = None  # (n,) float64
    groups: np.ndarray | None = None  # (n,) uint64, one code for each cluster label
    chunk: int = 0  # position among the blocks of the data
    numbers: np.ndarray | None = None  # (n,) int64, each row's place in C order over the samples

    def __len__(self) -> int:
        return len(self.X)

    def take(self, rows: slice | np.ndarray) -> "Block":
        """The given rows, by slice, mask or positions."""
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value) > 0}
        return replace(self, **{name: value[rows] for name, value in arrays.items()})
