"""Subtract the mean before any product, without a centred copy of the whole block."""

from collections.abc import Iterator

import numpy as np

from .._data.graph.sparse_rows import SparseRows

_TILE_BYTES = 2**18  # a centred tile is still in the cache when BLAS reads it
_MIN_TILE_ROWS = 512  # for wide data: adding up p × p results must cost less than making them


def centred_tiles(X: np.ndarray, origin: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows, and X − origin on them in a buffer that the next run overwrites."""
    size = max(1, min(len(X), max(_TILE_BYTES // origin.nbytes, _MIN_TILE_ROWS)))
    # NumPy subtracts equal shapes several times faster than it broadcasts a short row.
    origins = np.tile(origin, (size, 1))
    buffer = np.empty_like(origins)
    for start in range(0, len(X), size):
        rows = slice(start, start + size)
        part = X[rows]
        yield rows, np.subtract(part, origins[: len(part)], out=buffer[: len(part)])


def project(X: np.ndarray, mean: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(X − mean) @ directions, for directions of shape (p, d)."""
    if isinstance(X, SparseRows):
        used = np.flatnonzero(directions.any(axis=1))
        return X.matrix[:, used] @ directions[used] - mean @ directions
    directions = np.ascontiguousarray(directions)
    indices = np.empty((len(X), directions.shape[1]))
    for rows, tile in centred_tiles(X, mean):
        np.matmul(tile, directions, out=indices[rows])
    return indices
