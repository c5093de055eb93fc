import numpy as np
import pytest

from dasksdr._blocks.moments import moments
from dasksdr._fitting.survey.whitening import whiten


def whitening_of(X):
    summary = moments(np.ascontiguousarray(X, dtype=float))
    return whiten(summary.mean, summary.covariance)


def assert_whitens(X, redundant, atol=1e-9):
    whitening = whitening_of(X)
    assert list(whitening.redundant) == redundant
    assert sorted([*whitening.kept, *redundant]) == list(range(X.shape[1]))
    assert not whitening.matrix[redundant].any()
    Z = (X - whitening.mean) @ whitening.matrix
    np.testing.assert_allclose(Z.T @ Z / len(Z), np.eye(Z.shape[1]), atol=atol)


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return rng.normal(size=(5_000, 4)) @ (np.eye(4) + 0.4)


def test_units_do_not_move_the_whitened_coordinates(X):
    rescaled = (X + 5) * [1e-8, 1, 1e8, 1e3]
    assert_whitens(rescaled, [])
    first, second = whitening_of(X), whitening_of(rescaled)
    np.testing.assert_allclose(
        (X - first.mean) @ first.matrix, (rescaled - second.mean) @ second.matrix, atol=1e-10
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 300])
def test_the_later_of_collinear_columns_are_redundant(X, dtype, offset):
    a, b, c, d = (X + offset).T
    columns = [np.full(len(X), 0.1), a, b, a, 0.3 * a - 1.7 * b + 2, c, c - b, d]
    assert_whitens(np.column_stack(columns).astype(dtype), [0, 3, 4, 6])


def test_a_full_one_hot_set_loses_its_last_level(X):
    levels = np.random.default_rng(1).integers(5, size=len(X))
    assert_whitens(np.column_stack([np.eye(5)[levels], X]), [4])


def test_a_rare_dummy_is_kept():
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    X[:, 1] = np.arange(len(X)) == 0
    assert_whitens(X, [])


def test_high_correlation_and_large_offsets_are_not_redundancy(X):
    assert_whitens(np.column_stack([X[:, :3], X[:, 0] + 1e-5 * X[:, 3]]), [], atol=1e-3)
    assert_whitens(np.column_stack([X + 1e9, X[:, 0]]), [4], atol=1e-6)


def test_all_columns_constant():
    whitening = whitening_of(np.full((5, 2), 0.3))
    assert whitening.matrix.shape == (2, 0)
    assert list(whitening.scale) == [1, 1]
