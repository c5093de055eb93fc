"""Factors of penalised Gram matrices, straight from LAPACK: a fit makes hundreds of small ones."""

import numpy as np
from scipy.linalg import lapack


def cholesky(gram: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """The factor of gram + diag(ridge), with as much more ridge as rounding calls for."""
    for jitter in (1e-13, 1e-9, 1e-5, 1.0, 1e4):
        matrix = gram.copy()
        matrix.flat[:: len(gram) + 1] += ridge + jitter * np.abs(gram.diagonal())
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            break
    return factor


def is_positive(matrix: np.ndarray) -> bool:
    return not lapack.dpotrf(matrix, lower=True)[1]


def solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    return lapack.dpotrs(factor, right, lower=True)[0] if right.size else right


def inverse_root(factor: np.ndarray) -> np.ndarray:
    """R, such that R'R is the inverse of the matrix."""
    return lapack.dtrtri(factor, lower=True)[0] if factor.size else factor


def complement(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that are orthogonal to these."""
    return np.linalg.qr(columns, mode="complete")[0][:, columns.shape[1] :]


def kron(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Several times faster than NumPy's, on small matrices."""
    shape = np.multiply(left.shape, right.shape)
    return (left[:, None, :, None] * right[None, :, None, :]).reshape(shape)
