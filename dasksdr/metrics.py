"""How close two subspaces are."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

__all__ = ["subspace_distance", "trace_correlation"]


def subspace_distance(a: ArrayLike | BaseEstimator, b: ArrayLike | BaseEstimator) -> float:
    """The Frobenius norm of the difference between the projections on two subspaces.

    Parameters
    ----------
    a, b : array of shape (d, p), or a fitted estimator
        The rows span the subspace. The two may differ in d.

    Returns
    -------
    float
        From 0 for equal subspaces to sqrt(d_a + d_b) for orthogonal ones.

    Examples
    --------
    >>> round(subspace_distance([[1, 0, 0]], [[2, 2, 0]]), 6)
    1.0
    """
    first, second = _orthonormal_pair(a, b)
    overlap = first.T @ second
    # The shorter d_a + d_b − 2‖overlap‖² cancels, and cannot resolve distances under 1e-8.
    outside = np.hstack([first - second @ overlap.T, second - first @ overlap])
    return float(np.linalg.norm(outside))


def trace_correlation(a: ArrayLike | BaseEstimator, b: ArrayLike | BaseEstimator) -> float:
    """The trace of the product of the projections on two subspaces, divided by their dimension.

    Parameters
    ----------
    a, b : array of shape (d, p), or a fitted estimator
        The rows span the subspace. If the two differ in d, the larger is the divisor.

    Returns
    -------
    float
        From 0 for orthogonal subspaces to 1 for equal ones.

    Examples
    --------
    >>> round(trace_correlation([[1, 0, 0]], [[2, 2, 0]]), 6)
    0.5
    """
    first, second = _orthonormal_pair(a, b)
    overlap = first.T @ second
    dimension = max(overlap.shape)
    return float(np.sum(overlap**2) / dimension) if dimension else 1.0


def _orthonormal_pair(
    a: ArrayLike | BaseEstimator, b: ArrayLike | BaseEstimator
) -> tuple[np.ndarray, np.ndarray]:
    first, second = _orthonormal_columns(a), _orthonormal_columns(b)
    if len(first) != len(second):
        raise ValueError(
            f"The bases have {len(first)} and {len(second)} features. Give each as a d × p "
            "array, with one direction in each row."
        )
    return first, second


def _orthonormal_columns(basis: ArrayLike | BaseEstimator) -> np.ndarray:
    if isinstance(basis, BaseEstimator):
        check_is_fitted(basis)
        basis = basis.components_
    rows = np.atleast_2d(np.asarray(basis, dtype=float))
    # Equal lengths keep a short row from being taken for rounding error.
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return orth((rows / np.where(lengths > 0, lengths, 1)).T)
