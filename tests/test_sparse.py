"""Feature selection by SparseSemiparametricSDR."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dasksdr import LassoSIR, SemiparametricSDR, SparseSemiparametricSDR, datasets
from dasksdr.metrics import subspace_distance


@pytest.mark.parametrize(
    ("name", "n", "p"),
    [
        ("example2", 2_500, 16),
        ("example2", 5_000, 400),
        ("example1", 600, 2_000),
        ("model21", 5_000, 200),
    ],
)
def test_the_exact_features_are_found_wherever_they_stand(name, n, p):
    X, y, truth = getattr(datasets, f"make_{name}")(n, n_features=p)
    order = np.random.default_rng(0).permutation(p)
    model = SparseSemiparametricSDR().fit(da.from_array(X[:, order], (200, -1)), y)
    assert_array_equal(model.get_support(), truth[:, order].any(axis=0))
    assert subspace_distance(model, truth[:, order]) < 0.04
    assert_array_equal(model.coef_[:, model.anchors_], np.eye(len(truth)))
    assert subspace_distance(model.coef_, model.components_) < 1e-9


def test_a_pure_interaction_is_found_among_many_features():
    X = np.random.default_rng(0).normal(size=(4_000, 301))
    model = SparseSemiparametricSDR().fit(X[:, 1:], X[:, 40] * X[:, 170] + 0.5 * X[:, 0])
    assert model.get_support(indices=True).tolist() == [39, 169]


def test_lasso_sir_can_be_the_start_and_what_it_misses_is_found():
    X, y, truth = datasets.make_example1(2_000, n_features=100)
    model = SparseSemiparametricSDR(1, init=LassoSIR(alpha=0.3)).fit(X, y)
    assert_array_equal(model.get_support(), truth.any(axis=0))


def test_a_feature_too_weak_for_the_pilot_joins_later():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_200_000, 41), dtype=np.float32)
    y = np.tanh(X[:, 1] + 0.008 * X[:, 30]) + 0.6 * X[:, 0]
    model = SparseSemiparametricSDR(1).fit(X[:, 1:], y)
    assert model.get_support(indices=True).tolist() == [0, 29]
    assert_allclose(model.transform(X[:, 1:]).var(), 1, rtol=1e-9)


@pytest.mark.parametrize("penalty", ["adaptive", "lasso"])
def test_alpha_means_the_same_in_any_units_and_chunks(penalty):
    X, y, _ = datasets.make_example2(3_000)
    units = np.logspace(-4, 4, 16)
    auto = SparseSemiparametricSDR(2, penalty=penalty).fit(X, y)
    fixed = SparseSemiparametricSDR(2, penalty=penalty, alpha=auto.alpha_)
    fixed.fit(da.from_array(X * units + 3, (400, 4)), 1e3 * y)
    assert_array_equal(fixed.get_support(), auto.get_support())
    assert subspace_distance(fixed.components_ * units, auto) < 0.003


def test_the_path_runs_from_the_anchors_alone_to_the_dense_fit():
    X, y, _ = datasets.make_example2(3_000)
    model, dense = SparseSemiparametricSDR(2).fit(X, y), SemiparametricSDR(2).fit(X, y)
    assert np.all(np.diff(model.alphas_) <= 0)
    assert np.count_nonzero(model.coef_path_[0]) == 2
    assert subspace_distance(model.coef_path_[-1] / model.scale_, dense) < 0.02
    assert subspace_distance(SparseSemiparametricSDR(2, alpha=0.0).fit(X, y), dense) < 0.01


def test_a_small_plain_penalty_takes_features_from_beyond_the_screened_ones():
    X, y, _ = datasets.make_model20(2_000, n_features=80)
    counts = [
        SparseSemiparametricSDR(1, penalty="lasso", alpha=alpha).fit(X, y).get_support().sum()
        for alpha in (0.03, 0.003)
    ]
    assert counts[0] < 12
    assert counts[1] > 50


def test_an_alpha_that_removes_everything_is_an_error():
    X, y, _ = datasets.make_example2(2_000)
    with pytest.raises(ValueError, match=r"removes every feature.*Use a value under"):
        SparseSemiparametricSDR(2, alpha=100.0).fit(X, y)


def test_clusters_raise_the_bar_for_features_that_vary_between_them():
    rng = np.random.default_rng(0)
    groups = rng.integers(60, size=12_000)
    X = np.column_stack([rng.normal(size=(12_000, 2)), rng.normal(size=(60, 6))[groups]])
    y = (
        np.sin(X[:, 0] + X[:, 1])
        + 0.3 * rng.normal(size=60)[groups]
        + 0.2 * rng.normal(size=12_000)
    )
    assert SparseSemiparametricSDR(1).fit(X, y).get_support().sum() > 3
    clustered = SparseSemiparametricSDR(1).fit(X, y, groups=groups)
    assert clustered.get_support(indices=True).tolist() == [0, 1]
