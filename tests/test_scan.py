"""The compiled pass of the first read against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dasksdr._blocks.scan import scan

rng = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(40_001, 1), (20_003, 5), (700, 130)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("diagonal", [False, True])
def test_moments_ranges_and_sums(shape, weighted, diagonal):
    X = rng.normal(size=shape) + rng.choice([0, 1e8, -1e8], shape[1])
    X[:, 1:2] = -0.1
    X.flags.writeable = False
    y, weight = rng.normal(size=len(X)), rng.exponential(size=len(X)) if weighted else None
    found = scan(X, weight, y, diagonal=diagonal)
    covariance = np.atleast_2d(np.cov((X - X[0]).T, aweights=weight, ddof=0))
    expected = np.diag(covariance) if diagonal else covariance
    assert_allclose(found.moments.covariance, expected, atol=1e-12)
    assert not found.moments.squares[1:2].any()
    assert_allclose(found.moments.mean, np.average(X, 0, weight), rtol=1e-12, atol=1e-14)
    assert_array_equal(found.range, [X.min(axis=0), X.max(axis=0)])
    assert_allclose(found.sums, [X.sum(axis=0), y @ X], rtol=1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 12_345, -1])
@pytest.mark.parametrize("diagonal", [False, True])
def test_one_bad_value_shows_in_the_moments(bad, row, diagonal):
    X, weight = rng.normal(size=(20_000, 3)), np.ones(20_000)
    weight[row] = bad
    assert not scan(X, weight, X[:, 0].copy(), diagonal=diagonal).moments.is_finite()
    X[row, 2] = bad
    assert not scan(X, None, X[:, 0].copy(), diagonal=diagonal).moments.is_finite()
