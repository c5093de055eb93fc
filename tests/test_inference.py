"""Standard errors, intervals and tests."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from dasksdr import NoSignalWarning, SemiparametricSDR, SparseSemiparametricSDR, datasets


def covered(model, truth):
    true = np.linalg.solve(truth[:, model.anchors_], truth)
    table = model.summary()
    values = [true[component, int(name[1:])] for component, name in table.index]
    return ((table["lower"] <= values) & (values <= table["upper"])).to_numpy()


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = datasets.make_example2(5_000, n_features=6)
    return SemiparametricSDR(2).fit(pd.DataFrame(X * [1, 10, 1, 1, 100, 1], columns=[*"abcdef"]), y)


@pytest.mark.parametrize("variance", ["auto", "constant", lambda X: np.exp(-X[:, 0] / 2)])
def test_intervals_and_tests_hold_their_level_under_any_variance_model(variance):
    covers, rejections = [], []
    for seed in range(40):
        X, y, truth = datasets.make_example2(2_500, random_state=seed)
        model = SemiparametricSDR(2, variance=variance).fit(X, y)
        covers.append(covered(model, truth))
        p_values = model.feature_tests()["p_value"].to_numpy()
        assert p_values[:4].max() < 1e-6
        rejections.append(p_values[4:] < 0.05)
    assert 0.93 <= np.mean(covers) <= 0.975
    assert 0.02 <= np.mean(rejections) <= 0.08


@pytest.mark.parametrize("clustered", [False, True])
def test_under_a_linear_link_the_errors_are_those_of_least_squares(clustered):
    rng = np.random.default_rng(0)
    n = 150_000
    groups = rng.integers(400, size=n)
    X = rng.normal(size=(n, 4)) + rng.normal(size=(400, 4))[groups] * [0, 1, 0, 0.3]
    y = (
        X @ [2, 1, 0.5, 0]
        + rng.normal(size=n) * (1 + np.abs(X[:, 2]))
        + rng.normal(size=400)[groups]
    )
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
        if clustered
        else {"cov_type": "HC1"}
    )
    ols = sm.OLS(y, sm.add_constant(X)).fit(**options)
    ratios = ols.params[2:] / ols.params[1]
    jacobian = np.column_stack([np.zeros(3), -ratios, np.eye(3)]) / ols.params[1]
    labels = da.from_array(groups.astype(str), 31_000) if clustered else None
    model = SemiparametricSDR(1, variance="constant").fit(
        da.from_array(X, (40_000, -1)), y, groups=labels
    )
    table = model.summary(anchors=[0])
    expected = np.sqrt(np.diag(jacobian @ ols.cov_params() @ jacobian.T))
    assert_allclose(table["stderr"], expected, rtol=0.06)
    assert np.all(np.abs(table["coef"] - ratios) < 0.3 * expected)


def test_intervals_cover_with_fifty_clusters():
    covers = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        groups = rng.integers(50, size=2_500)
        values = 0.7 * (rng.normal(size=(50, 9))[groups] + rng.normal(size=(2_500, 9)))
        X, truth = values[:, 1:], np.pad([[1.0, 0.5]], [(0, 0), (0, 6)])
        y = X @ truth[0] + np.sin(X @ truth[0]) + 0.5 * values[:, 0]
        covers.append(covered(SemiparametricSDR(1).fit(X, y, groups=groups), truth))
    assert 0.92 <= np.mean(covers) <= 0.98


def test_the_summary_is_in_the_units_of_x_for_any_anchors(fitted):
    table = fitted.summary(anchors=["a", 1], level=0.9)
    assert table.index.names == ["component", "feature"]
    assert table.index.tolist() == [(k, name) for k in (0, 1) for name in "cdef"]
    assert table.columns.tolist() == ["coef", "stderr", "z", "p_value", "lower", "upper"]
    true = np.array([1, 1, 0, 0, -10, 10, 0, 0])
    assert np.all(np.abs(table["coef"] - true) < 4 * table["stderr"])
    assert_allclose(table["upper"] - table["coef"], 1.6448536 * table["stderr"])
    assert_allclose(table["stderr"][0, "f"] / table["stderr"][0, "e"], 100, rtol=0.2)
    free = np.delete(fitted.coef_, fitted.anchors_, axis=1)
    assert_allclose(fitted.summary()["coef"], free.ravel())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchors": ["a"]}, "2 different"),
        ({"anchors": ["a", "a"]}, "2 different"),
        ({"anchors": ["a", 0]}, "do not tell the components apart"),
        ({"anchors": ["a", "z"]}, "neither a feature's name"),
        ({"anchors": [0, 6]}, "neither a feature's name"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_requests_for_a_summary(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        fitted.summary(**options)


@pytest.mark.parametrize("row", range(8))
def test_a_dummy_that_is_one_once_gets_an_honest_error(row):
    X, y, truth = datasets.make_model21(4_000)
    model = SemiparametricSDR(2).fit(np.column_stack([X, np.arange(4_000) == row]), y)
    assert np.abs(model.components_[:, -1]).max() < 0.5
    # All the evidence there is, is that row's noise, which in one of them is four deviations.
    u, v = truth @ X[row]
    expected = ((y[row] - u**2 - v) / 0.1) ** 2
    assert model.feature_tests()["statistic"].iloc[-1] == pytest.approx(expected, 0.4, 0.7)


@pytest.mark.parametrize("penalty", ["adaptive", "lasso"])
def test_sparse_intervals_are_for_the_entries_kept(penalty):
    covers = []
    for seed in range(25):
        X, y, truth = datasets.make_example2(2_500, random_state=seed)
        model = SparseSemiparametricSDR(2, penalty=penalty).fit(X, y)
        assert len(model.summary()) == np.count_nonzero(model.coef_) - 2
        assert (model.feature_tests()["df"] > 0).tolist() == model.get_support().tolist()
        # An entry that chance got selected is far from its true zero, by that very fact.
        real = [int(name[1:]) < 4 for _, name in model.summary().index]
        covers.extend(covered(model, truth)[real])
    assert np.mean(covers) >= 0.88


def test_controls_are_tested_without_any_component():
    X = np.random.default_rng(0).normal(size=(500, 5))
    with pytest.warns(NoSignalWarning):
        model = SemiparametricSDR(controls=[0]).fit(X[:, 1:], X[:, 0] + X[:, 1])
    tests = model.feature_tests()
    assert tests["df"].tolist() == [1, 0, 0, 0]
    assert tests["statistic"].iloc[0] == pytest.approx(model.control_summary()["z"].iloc[0] ** 2)


def test_there_is_nothing_to_test_without_signal_or_with_one_cluster():
    X = np.random.default_rng(0).normal(size=(500, 4))
    with pytest.warns(NoSignalWarning):
        model = SemiparametricSDR().fit(X[:, 1:], X[:, 0])
    with pytest.raises(ValueError, match="nothing that predicts y"):
        model.summary()
    with pytest.raises(ValueError, match="too few for cluster-robust"):
        SemiparametricSDR(1).fit(X, X[:, 0] ** 2, groups=np.zeros(500))


def test_features_that_vary_only_between_clusters_do_not_let_the_link_learn_them():
    p_values = []
    for seed in range(6):
        rng, groups = np.random.default_rng(seed), np.repeat(np.arange(60), 50)
        X = rng.normal(size=(60, 3))[groups]
        y = X[:, 0] + 0.5 * rng.normal(size=60)[groups] + rng.normal(size=3_000)
        model = SemiparametricSDR().fit(X, y, groups=groups)
        assert model.n_components_ == 1
        assert model.bandwidth_ > 0.1
        p_values.extend(model.feature_tests()["p_value"][1:])
    assert min(p_values) > 1e-3


def test_blocks_of_a_time_series_as_groups_keep_the_dimension_down():
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(size=(5_000, 9))
        series = lfilter([0.31], [1, -0.95], noise, axis=0)
        X, y = series[:, 1:], series[:, 1] + series[:, 2] + series[:, 0]
        assert SemiparametricSDR().fit(X, y, groups=np.arange(5_000) // 100).n_components_ == 1


def test_the_test_of_a_sparse_anchor_uses_its_real_uncertainty():
    X, y, _ = datasets.make_example2(5_000)
    dense, sparse = (cls(2).fit(X, y) for cls in (SemiparametricSDR, SparseSemiparametricSDR))
    ratios = (sparse.feature_tests() / dense.feature_tests())["statistic"][:4]
    assert ratios.between(0.5, 2).all()
