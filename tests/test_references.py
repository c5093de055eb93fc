"""Whole fits against the paper's algorithm with its own kernel smoother, on the same data."""

import functools

import dask.array as da
import naive
import numpy as np
import pytest

from dasksdr import SemiparametricSDR
from dasksdr.metrics import subspace_distance

BANDWIDTH = 0.35
SEEDS = range(4)


@functools.cache
def make_data(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 6))
    X = naive.orthonormal(X - X.mean(axis=0)) * np.sqrt(n)
    truth = naive.orthonormal(np.array([[1, 0, 0.5, 0, 0, 0], [0, 1, 0, 0.5, 0, 0]]).T)
    u, v = (X @ truth).T
    return X, u + np.sin(u) + v**2 / 2 + 0.5 * np.sqrt(variance(X)) * rng.normal(size=n), truth


@functools.cache
def naive_newton(machines, seed):
    X, y, truth = make_data(400 * machines, seed)
    return naive.newton(X, y, 1 / variance(X), truth, BANDWIDTH, machines, rounds=4).T


def variance(X):
    return np.exp(0.7 * X[:, 5])


def assert_agree(model, reference, truth):
    """The kernels differ in shape, so they agree to a fraction of the statistical error."""
    error = subspace_distance(reference.T, truth.T)
    assert error < 0.2
    assert subspace_distance(model, reference.T) < 0.3 * error


@pytest.mark.parametrize("solver", ["newton", "cayley"])
@pytest.mark.parametrize(
    ("smoothing", "hessian"),
    [(s, h) for s in ("pooled", "per_chunk") for h in ("pooled", "first_chunk")],
)
def test_semiparametric(solver, smoothing, hessian):
    """Both smoothers give an efficient estimate, so the two share most of their error."""
    machines, distances = 2 if smoothing == "per_chunk" else 1, []
    model = SemiparametricSDR(2, solver=solver, smoothing=smoothing, hessian=hessian)
    for seed in SEEDS:
        (X, y, truth), reference = make_data(400 * machines, seed), naive_newton(machines, seed)
        model.set_params(variance=variance, tol=0.05).fit(da.from_array(X, (len(X) // 2, -1)), y)
        pairs = (model, truth.T), (reference, truth.T), (model, reference)
        distances.append([subspace_distance(*pair) for pair in pairs])
    ours, theirs, between = np.mean(distances, axis=0)
    assert theirs < 0.2
    assert ours < 1.1 * theirs
    assert between < 0.6 * min(ours, theirs)
