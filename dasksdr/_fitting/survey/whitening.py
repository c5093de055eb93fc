"""Coordinates in which the features are uncorrelated, leaving out those that add nothing."""

from dataclasses import dataclass

import numpy as np

# The squared relative error of a value after a few operations in float32.
_ROUNDING = (4 * float(np.finfo(np.float32).eps)) ** 2
# Rounding grows with a column's offset, but float64 data can have any offset and still be exact.
# So an offset never excuses more than this share of a column's variance.
_MAX_OFFSET_ROUNDING = 1e-6


@dataclass(frozen=True)
class Whitening:
    """`(X - mean) @ matrix` has identity covariance."""

    mean: np.ndarray  # (p,)
    scale: np.ndarray  # (p,) standard deviations, and 1 for a constant column
    kept: np.ndarray  # (q,) positions of the columns in use
    redundant: np.ndarray  # positions of constants and of linear functions of earlier columns
    matrix: np.ndarray  # (p, q), with zero rows at the redundant columns


def feature_scale(variance: np.ndarray) -> np.ndarray:
    """Standard deviations that are safe to divide by."""
    return np.sqrt(np.where(variance > 0, variance, 1.0))


def whiten(mean: np.ndarray, covariance: np.ndarray) -> Whitening:
    """Whiten by the symmetric inverse root of the correlations, which no change of units moves."""
    variance = np.diag(covariance)
    scale = feature_scale(variance)
    correlation = covariance / scale / scale[:, None]
    kept = np.flatnonzero(variance > 0)
    values, vectors = np.linalg.eigh(correlation[np.ix_(kept, kept)])
    if np.any(values < _MAX_OFFSET_ROUNDING + _ROUNDING):
        kept = _independent_columns(correlation, mean / scale)
        values, vectors = np.linalg.eigh(correlation[np.ix_(kept, kept)])
    inverse_root = vectors / np.sqrt(np.maximum(values, np.finfo(float).eps)) @ vectors.T
    matrix = np.zeros((len(mean), len(kept)))
    matrix[kept] = inverse_root / scale[kept, None]
    return Whitening(mean, scale, kept, np.delete(np.arange(len(mean)), kept), matrix)


def _independent_columns(correlation: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Gram-Schmidt from left to right, skipping columns whose residual is only rounding error."""
    kept: list[int] = []
    basis = np.zeros_like(correlation)  # rows: orthonormal combinations of the kept columns
    for j in range(len(correlation)):
        earlier = basis[: len(kept), :j]
        projection = earlier @ correlation[j, :j]
        contrast = np.append(-projection @ earlier, 1.0)
        residual = correlation[j, j] - projection @ projection
        from_offset = _ROUNDING * np.sum((contrast * offset[: j + 1]) ** 2)
        if residual > _ROUNDING * contrast @ contrast + min(from_offset, _MAX_OFFSET_ROUNDING):
            basis[len(kept), : j + 1] = contrast / np.sqrt(residual)
            kept.append(j)
    return np.array(kept, dtype=np.intp)
