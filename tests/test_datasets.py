import dask
import numpy as np
import pytest
from scipy.linalg import toeplitz

from dasksdr import datasets


def sine_bump(u):
    low, high = 3**0.5 / 2 - 1.645 / 12**0.5, 3**0.5 / 2 + 1.645 / 12**0.5
    return np.sin(np.pi * (u - low) / (high - low))


# The shape of the basis, and the mean and variance of y written out from the papers.
FORMULAS = {
    datasets.make_example1: (
        (1, 16),
        lambda x: np.sin(2 * (u := x[0] + x[1] - x[2] + x[3])) + 2 * np.exp(2 + u),
        lambda x: np.log(2 + (x[0] + x[1] - x[2] + x[3]) ** 2),
    ),
    datasets.make_example2: (
        (2, 16),
        lambda x: (x[0] + x[2] + x[3]) / (0.5 + (1.5 + x[1] - x[2] + x[3]) ** 2),
        lambda x: np.exp(x[0]),
    ),
    datasets.make_model18: ((1, 2), lambda x: 2 * (x[0] + x[1] - 1) ** 2 + 4, lambda x: 0.25),
    datasets.make_model19: ((1, 3), lambda x: sine_bump(x[:3].sum(0) / 3**0.5), lambda x: 0.04),
    datasets.make_model20: ((2, 7), lambda x: x[0] / (0.5 + (1.5 + x[1]) ** 2), lambda x: 0.25),
    datasets.make_model21: (
        (2, 6),
        lambda x: x[:3].sum(0) ** 2 / 3 + x[3:6].sum(0) / 3**0.5,
        lambda x: 0.01,
    ),
}


@pytest.mark.parametrize("chunks", [None, 7_000])
@pytest.mark.parametrize("make", FORMULAS)
def test_models_follow_the_papers(make, chunks):
    shape, mean, variance = FORMULAS[make]
    X, y, basis = dask.compute(*make(20_000, chunks=chunks), scheduler="sync")
    noise = (y - mean(X.T)) / np.sqrt(variance(X.T))
    assert basis.shape == shape
    assert abs(noise.mean()) < 0.03
    assert abs(noise.std() - 1) < 0.02
    projected = X @ np.linalg.pinv(basis) @ basis
    np.testing.assert_allclose(mean(projected.T), mean(X.T), atol=1e-8)


def test_example1_has_autoregressive_features():
    X, _, _ = datasets.make_example1(50_000)
    np.testing.assert_allclose(np.cov(X.T), toeplitz(0.5 ** np.arange(16)), atol=0.03)


def test_lazy_chunks_are_repeatable_and_differ_from_each_other():
    X, y, _ = datasets.make_example2(250, chunks=100)
    assert X.chunks == ((100, 100, 50), (16,))
    assert y.chunks == ((100, 100, 50),)
    same, other = (datasets.make_example2(250, chunks=100, random_state=s)[1] for s in (0, 1))
    y, same, other, X = dask.compute(y, same, other, X, scheduler="sync")
    np.testing.assert_array_equal(y, same)
    assert not np.isin(y, other).any()
    assert len(np.unique(X[:, 0])) == 250


def test_extra_features_pad_the_basis_and_too_few_are_refused():
    X, _, basis = datasets.make_model21(10, n_features=200)
    assert X.shape == (10, 200)
    assert list(np.flatnonzero(basis.any(axis=0))) == list(range(6))
    with pytest.raises(ValueError, match="uses 6 features"):
        datasets.make_model21(10, n_features=5)
