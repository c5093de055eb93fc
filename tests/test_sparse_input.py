"""SciPy and Dask sparse matrices that stay sparse, against the same data as dense arrays."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dasksdr import RedundantFeatureWarning, SparseSemiparametricSDR
from dasksdr._blocks.moments import Extremes, moments
from dasksdr._data.graph.sparse_rows import SparseRows
from dasksdr._data.inputs.containers import as_rows
from dasksdr._fitting.survey import pilot


def counts(n, p, density=0.03):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=density, format="csr", rng=rng)
    X.data = np.ceil(3 * X.data)
    return X, rng.normal(size=n)


def lazy(X):
    return da.from_array(X, (700, 90), asarray=False)


@pytest.mark.parametrize("wrap", [sparse.csc_matrix, sparse.coo_array, lazy])
def test_blocks_stay_sparse_and_hold_the_same_values(wrap):
    X, y = counts(1_500, 200)
    blocks = as_rows(wrap(X.astype(np.int8)), y, keep_sparse=True).reduce(lambda b: [b], name="all")
    assert all(isinstance(block.X, SparseRows) for block in blocks)
    assert_array_equal(np.vstack([block.X for block in blocks]), X.toarray())


@pytest.mark.parametrize(("p", "density"), [(20, 0.03), (200, 0.5)])
def test_narrow_or_full_matrices_are_made_dense(p, density):
    assert as_rows(*counts(100, p, density), keep_sparse=True).sparse_width is None


def test_moments_and_ranges_are_those_of_the_dense_rows():
    X, noise = counts(300, 120)
    X = X.toarray()
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 0, 0.1, 1e8 + noise, -X[:, 3]
    rows, weight = SparseRows(sparse.csr_array(X)), np.exp(noise)
    found, expected = (moments(values, weight, diagonal=True) for values in (rows, X))
    assert_allclose(found.mean, expected.mean, rtol=1e-12)
    assert_allclose(found.scatter, expected.scatter, rtol=1e-9)
    assert_array_equal(Extremes.of(rows), Extremes.of(X))


@pytest.mark.parametrize("n_true", [3, 100])
def test_the_fit_is_that_of_the_dense_rows(n_true):
    X, noise = counts(1_500, 200)
    y = X @ (np.arange(200) < n_true) / np.sqrt(n_true) + 0.6 * noise
    dense = SparseSemiparametricSDR(1, controls=[150]).fit(X.toarray(), y)
    model = SparseSemiparametricSDR(1, controls=[150]).fit(lazy(X), y)
    assert model.penalty_ == ("adaptive" if n_true == 3 else "lasso")
    assert_array_equal(model.get_support(), dense.get_support())
    assert_allclose(model.predict(X), dense.predict(X.toarray()), atol=0.01)
    assert_allclose(model.transform(lazy(X)), model.transform(X.toarray()), atol=1e-12)
    assert_allclose(model.score(X, y), model.score(X.toarray(), y))


def test_missing_values_are_refused_or_dropped():
    X, noise = counts(1_000, 200)
    y = X @ (np.arange(200) < 2) + 0.1 * noise
    X.data[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        SparseSemiparametricSDR(1).fit(X, y)
    model = SparseSemiparametricSDR(1, missing="drop").fit(X, y)
    assert model.n_dropped_ == 1
    assert model.get_support(indices=True).tolist() == [0, 1]
    assert np.flatnonzero(np.isnan(model.predict(X))).tolist() == [0]


@pytest.mark.parametrize("wrap", [lazy, sparse.csr_array.toarray])
def test_dummies_too_rare_for_the_pilot_are_found_and_none_is_called_redundant(wrap, monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 500)
    X, noise = counts(12_000, 300, 0.005)
    X.data[:] = 1
    model = SparseSemiparametricSDR().fit(wrap(X), X @ (3.0 * (np.arange(300) < 10)) + 0.1 * noise)
    assert model.get_support(indices=True).tolist() == list(range(10))
    assert_allclose(model.coef_[0, :10], 1, atol=0.03)
    assert len(model.redundant_features_) == 0


def test_an_empty_column_is_redundant():
    X, noise = counts(1_000, 200)
    X = X * (np.arange(200) != 7)
    with pytest.warns(RedundantFeatureWarning):
        model = SparseSemiparametricSDR(1).fit(X, X @ (np.arange(200) < 2) + 0.1 * noise)
    assert model.redundant_features_.tolist() == [7]
