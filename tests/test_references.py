"""Whole fits against the papers' algorithms, written out naively, on the same data."""

import functools

import dask.array as da
import naive
import numpy as np
import pytest

from dasksdr import SemiparametricSDR
from dasksdr.metrics import subspace_distance

BANDWIDTH = 0.35


@functools.cache
def make_data(n):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 6))
    X = naive.orthonormal(X - X.mean(axis=0)) * np.sqrt(n)
    truth = naive.orthonormal(np.array([[1, 0, 0.5, 0, 0, 0], [0, 1, 0, 0.5, 0, 0]]).T)
    u, v = (X @ truth).T
    return X, u + np.sin(u) + v**2 / 2 + 0.5 * np.sqrt(variance(X)) * rng.normal(size=n), truth


@functools.cache
def naive_newton(machines):
    X, y, truth = make_data(600 * machines)
    return naive.newton(X, y, 1 / variance(X), truth, BANDWIDTH, machines)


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
    machines = 2 if smoothing == "per_chunk" else 1
    X, y, truth = make_data(600 * machines)
    model = SemiparametricSDR(2, solver=solver, smoothing=smoothing, hessian=hessian)
    model.set_params(variance=variance, bandwidth=BANDWIDTH, tol=0.02)
    model.fit(da.from_array(X, (len(X) // 2, -1)), y)
    assert_agree(model, naive_newton(machines), truth)
