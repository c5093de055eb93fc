"""A block's X as a sparse matrix, for the estimators that gain by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

SKETCH_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class SparseRows:
    """It is indexed like an array. Some of its rows are sparse, and some of its columns dense."""

    matrix: sparse.csr_array  # float64, with sorted columns and no repeated or zero entries
    __array_priority__ = 1.0  # so that `array @ rows` comes here

    @classmethod
    def of(cls, pieces: Sequence[Any], corners: Sequence[tuple[int, int]], shape: Any) -> Any:
        """From pieces, and the row and the column at which each starts."""
        parts = [sparse.coo_array(piece) for piece in pieces]
        rows, columns = (
            np.concatenate(
                [p.coords[axis] + at[axis] for p, at in zip(parts, corners, strict=True)]
            )
            for axis in (0, 1)
        )
        values = np.concatenate([part.data for part in parts], dtype=np.float64)
        matrix = sparse.csr_array((values, (rows, columns)), shape=shape)
        matrix.eliminate_zeros()
        return cls(matrix)

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        return cls(sparse.vstack([part.matrix for part in parts], format="csr"))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.matrix.toarray()

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return SparseRows(self.matrix[key])
        return self.matrix[key].toarray()

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        return self.matrix @ right

    def __rmatmul__(self, left: np.ndarray) -> np.ndarray:
        return left @ self.matrix

    def take(self, positions: np.ndarray, axis: int) -> Any:
        return self[:, positions] if axis else self[positions]

    def with_values(self, values: np.ndarray) -> "SparseRows":
        """In place of the nonzero ones."""
        structure = values, self.matrix.indices, self.matrix.indptr
        return SparseRows(sparse.csr_array(structure, shape=self.shape))

    def sketch(self) -> np.ndarray:
        """A few random mixtures of the columns, which are equal only for equal rows."""
        return self @ np.random.default_rng(0).normal(size=(self.shape[1], SKETCH_COLUMNS))


def not_finite(values: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the entries that are NaN or infinite."""
    if isinstance(values, SparseRows):
        entries = values.matrix.tocoo()
        bad = ~np.isfinite(entries.data)
        return entries.row[bad], entries.col[bad], entries.data[bad]
    rows, columns = np.divmod(np.flatnonzero(~np.isfinite(values)), values.shape[1])
    return rows, columns, values[rows, columns]
