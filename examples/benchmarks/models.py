"""Regression models that the papers do not cover, to check accuracy away from their examples.

Each takes (n, seed) and returns (X, y, basis); the rows of basis span the central mean subspace.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import expit

Simulated = tuple[np.ndarray, np.ndarray, np.ndarray]


def _normal(rng: np.random.Generator, n: int, p: int, correlation: float = 0.0) -> np.ndarray:
    factor = np.linalg.cholesky(toeplitz(correlation ** np.arange(p)))
    return rng.standard_normal((n, p)) @ factor.T


def _sparse_basis(p: int, *rows: list[float]) -> np.ndarray:
    basis = np.array([np.pad(row, (0, p - len(row))) for row in rows], dtype=float)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def _dense_basis(d: int, p: int) -> np.ndarray:
    """Orthonormal cosine waves, which spread over all the features."""
    return np.sqrt(2 / p) * np.cos(np.pi * np.outer(np.arange(1, d + 1), np.arange(p) + 0.5) / p)


def heavy_tailed_features(n: int, seed: int) -> Simulated:
    """d = 1: multivariate t features with 3 degrees of freedom."""
    rng = np.random.default_rng(seed)
    X = _normal(rng, n, 10, 0.3) / np.sqrt(rng.chisquare(3, (n, 1)) / 3)
    basis = _sparse_basis(10, [1, -1, 0, 2, 0, 1])
    u = X @ basis[0]
    return X, 2 * np.tanh(u) + 0.5 * rng.standard_normal(n), basis


def oscillating(n: int, seed: int) -> Simulated:
    """d = 1: an even link with several periods, which has almost no linear or quadratic trend."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 8), _dense_basis(1, 8)
    return X, np.cos(3 * X @ basis[0]) + 0.3 * rng.standard_normal(n), basis


def binary_response(n: int, seed: int) -> Simulated:
    """d = 1: a probability that is not monotone in the index."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 12, 0.4), _sparse_basis(12, [2, 0, -1, 0, 1, 1])
    u = X @ basis[0]
    return X, rng.binomial(1, expit(1.5 * u**2 + u - 1.5)).astype(float), basis


def discrete_features(n: int, seed: int) -> Simulated:
    """d = 1: dummies, ratings and counts beside two continuous features."""
    rng = np.random.default_rng(seed)
    X = np.hstack(
        [
            _normal(rng, n, 2),
            rng.binomial(1, [0.5, 0.3, 0.1, 0.5], (n, 4)),
            rng.integers(-2, 3, (n, 3)),
            rng.poisson(1.0, (n, 3)),
        ]
    )
    basis = _sparse_basis(12, [1, 0, 2, -2, 1, 0, 1, 0, 0, -1])
    u = X @ basis[0]
    return X, 2 * u + np.sin(3 * u) + 0.5 * rng.standard_normal(n), basis


def variance_outside_index(n: int, seed: int) -> Simulated:
    """d = 1: the noise depends on two features that the mean does not."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 12, 0.2), _sparse_basis(12, [1, 1, -1])
    u = X @ basis[0]
    spread = 0.3 * np.exp(0.6 * X[:, 6]) * (0.5 + np.abs(X[:, 9]))
    return X, u + 0.5 * u**2 + spread * rng.standard_normal(n), basis


def skewed_features(n: int, seed: int) -> Simulated:
    """d = 2: correlated log-normal features."""
    rng = np.random.default_rng(seed)
    X = np.exp(0.6 * _normal(rng, n, 10, 0.3))
    basis = _sparse_basis(10, [1, 1, 0, 0, 1], [0, 0, 1, -1, 0, 1, -1])
    u, v = basis @ X.T
    return X, 2 * np.log(u) + np.sin(1.5 * v) + 0.3 * rng.standard_normal(n), basis


def dependent_features(n: int, seed: int) -> Simulated:
    """d = 2: features that are noisy curves in each other, against the linearity condition."""
    rng = np.random.default_rng(seed)
    X = _normal(rng, n, 10)
    X[:, 2] = np.abs(X[:, 0] + X[:, 1]) + 0.5 * X[:, 2]
    X[:, 3] = 0.5 * X[:, 0] ** 2 + 0.5 * X[:, 3]
    X[:, 5] = np.sin(2 * X[:, 4]) + 0.5 * X[:, 5]
    X[:, 6] = 0.7 * X[:, 1] * X[:, 4] + 0.5 * X[:, 6]
    basis = _sparse_basis(10, [1, 0, 1, 0, 0, -1], [0, 1, 0, 0, 1, 0, 0, 1])
    u, v = basis @ X.T
    return X, 2 * np.tanh(u - 0.5) + 0.5 * v**2 + 0.4 * rng.standard_normal(n), basis


def pure_interaction(n: int, seed: int) -> Simulated:
    """d = 2: neither index has an effect alone."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 12), _dense_basis(2, 12)
    u, v = basis @ X.T
    return X, u * v + 0.5 * rng.standard_normal(n), basis


def radial(n: int, seed: int) -> Simulated:
    """d = 2: a ring, symmetric in every direction of the subspace."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-np.sqrt(3), np.sqrt(3), (n, 8))
    basis = _sparse_basis(8, [1, 1, 0, 0, 1], [0, 0, 1, -1])
    radius = np.hypot(*basis @ X.T)
    return X, np.sin(1.5 * radius) + 0.2 * rng.standard_normal(n), basis


def count_response(n: int, seed: int) -> Simulated:
    """d = 2: Poisson counts with many zeros."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 10, 0.3), _sparse_basis(10, [1, 0, 1], [0, 0, 0, 0, 1, -1, 1])
    u, v = basis @ X.T
    return X, rng.poisson(np.exp(1.2 * np.tanh(u) + np.cos(1.5 * v))).astype(float), basis


def heavy_tailed_noise(n: int, seed: int) -> Simulated:
    """d = 2: t errors with 3 degrees of freedom."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 16, 0.3), _dense_basis(2, 16)
    u, v = basis @ X.T
    return X, 2 * np.sin(u) + np.abs(v) + 0.5 * rng.standard_t(3, n), basis


def three_additive(n: int, seed: int) -> Simulated:
    """d = 3: a monotone, an even and a periodic term on a dense basis."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 10), _dense_basis(3, 10)
    u, v, w = basis @ X.T
    return X, 2 * np.tanh(2 * u) + 0.7 * v**2 + np.sin(2 * w) + 0.4 * rng.standard_normal(n), basis


def three_gated(n: int, seed: int) -> Simulated:
    """d = 3: one index switches between the effects of two others, with uneven noise."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 12))
    basis = _sparse_basis(12, [1, 1], [0, 0, 1, -1], [0, 0, 0, 0, 1, 1, 1])
    u, v, w = basis @ X.T
    gate = expit(3 * w)
    spread = 0.3 * np.exp(0.4 * X[:, 11])
    return X, 2 * gate * u + (1 - gate) * v**2 + spread * rng.standard_normal(n), basis


def four_indices(n: int, seed: int) -> Simulated:
    """d = 4: an interaction beside an even and a monotone term."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, 10), _dense_basis(4, 10)
    u, v, w, t = basis @ X.T
    return X, u * v + 2 * np.cos(w) + 2 * np.tanh(t) + 0.3 * rng.standard_normal(n), basis


def spread_only_direction(n: int, seed: int) -> Simulated:
    """y = x₁ + exp(x₂)·ε, with the basis of the central subspace; its first row is the mean's."""
    rng = np.random.default_rng(seed)
    X = _normal(rng, n, 10)
    return X, X[:, 0] + np.exp(X[:, 1]) * rng.standard_normal(n), np.eye(2, 10)


MODELS: dict[str, Callable[[int, int], Simulated]] = {
    model.__name__: model
    for model in [
        heavy_tailed_features,
        oscillating,
        binary_response,
        discrete_features,
        variance_outside_index,
        skewed_features,
        dependent_features,
        pure_interaction,
        radial,
        count_response,
        heavy_tailed_noise,
        three_additive,
        three_gated,
        four_indices,
    ]
}


def _many(
    n: int, p: int, d: int, link: Callable[..., np.ndarray], noise: float, seed: int
) -> Simulated:
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, n, p), np.linalg.qr(rng.standard_normal((p, d)))[0].T
    return X, link(basis @ X.T) + noise * rng.standard_normal(n), basis


def _oblique(seed: int) -> Simulated:
    """Correlated features, and indices that are not orthogonal."""
    rng = np.random.default_rng(seed)
    X, basis = _normal(rng, 20_000, 25, 0.5), rng.standard_normal((7, 25)) / 5
    u = basis @ X.T
    y = (
        np.tanh(2 * u[:2]).sum(0)
        + np.cos(1.5 * u[2:4]).sum(0)
        + u[4] * expit(2 * u[5])
        + u[6] ** 2 / 2
    )
    return X, y + 0.3 * rng.standard_normal(len(y)), basis


# Each takes a seed.
MANY_INDICES: dict[str, Callable[[int], Simulated]] = {
    "five kinks": partial(_many, 10_000, 50, 5, lambda u: [1, -1, 1, -1, 1] @ u.clip(0), 0.1),
    "six with products": partial(
        _many,
        10_000,
        20,
        6,
        lambda u: u[0] * u[1] + np.sin(2 * u[2]) + abs(u[3]) + np.tanh(u[4] * u[5]),
        0.3,
    ),
    "seven oblique": _oblique,
    "eight waves and kinks": partial(
        _many, 20_000, 30, 8, lambda u: np.sin(2 * u[:4]).sum(0) + abs(u[4:]).sum(0), 0.3
    ),
}
