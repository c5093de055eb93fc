"""Feature selection by SparseSemiparametricSDR."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, LassoCV, PoissonRegressor

from dasksdr import (
    LassoSIR,
    NoSignalWarning,
    SemiparametricSDR,
    SparseSemiparametricSDR,
    datasets,
    load,
)
from dasksdr._fitting.sparse import weak
from dasksdr._fitting.survey import pilot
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
    X, y, truth = getattr(datasets, f"make_{name}")(n, n_features=p, random_state=1)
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


def normal(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.normal(size=n)


def test_features_picked_from_many_do_not_pass_by_selection_alone():
    for seed in range(8):
        with pytest.warns(NoSignalWarning):
            model = SparseSemiparametricSDR().fit(*normal(150, 1_500, seed))
    assert (model.alpha_, model.coef_path_.shape, model.coef_.shape) == (
        0,
        (1, 0, 1_500),
        (0, 1_500),
    )
    X, noise = normal(300, 1_500)
    assert SparseSemiparametricSDR().fit(X, np.exp(X[:, 0] / 2) + 0.3 * noise).n_components_ == 1


def test_a_feature_is_told_from_many_that_are_correlated_with_it():
    X, noise = normal(300, 801)
    X = X[:, 1:] + 2 * X[:, :1]
    # The second has no marginal correlation with y to speak of.
    model = SparseSemiparametricSDR().fit(X, X[:, 5] - 0.8 * X[:, 400] + 0.3 * noise)
    assert model.get_support(indices=True).tolist() == [5, 400]


def test_smooth_spectra_converge_on_a_few_wavelengths():
    rng = np.random.default_rng(0)
    peaks = np.exp(-(np.subtract.outer(np.linspace(0, 1, 6), np.linspace(0, 1, 80)) ** 2) / 0.1)
    amounts = rng.normal(size=(600, 6))
    X = amounts @ peaks + 10 * rng.normal(size=(600, 1)) + 1e-3 * rng.normal(size=(600, 80))
    y = np.tanh(amounts[:, 2] / 2) + 0.02 * rng.normal(size=600)
    model = SparseSemiparametricSDR().fit(X[:200], y[:200])
    assert model.converged_
    assert model.get_support().sum() < 25
    assert model.score(X[200:], y[200:]) > 0.98


def test_controls_stay_in_and_the_offset_is_fixed():
    X, _ = normal(3_000, 60)
    X[:, 10] += X[:, 0]
    rate = 0.5 * X[:, 3] - 0.4 * X[:, 40] + 0.3 * X[:, 0]
    y = np.random.default_rng(1).poisson(np.exp(rate + 0.3 * X[:, 2]))
    X[:, 2] *= 0.3
    model = SparseSemiparametricSDR(controls=[0, 1], offset=2).fit(X, y)
    assert (model.family_, model.get_support(indices=True).tolist()) == ("poisson", [3, 40])
    exposure, used = np.exp(X[:, 2]), X[:, [0, 1, 3, 40]]
    glm = PoissonRegressor(alpha=0, tol=1e-9).fit(used, y / exposure, sample_weight=exposure)
    assert_allclose(model.control_summary()["coef"], glm.coef_[:2], atol=0.005)
    assert_allclose(model.predict(X), glm.predict(used) * exposure, rtol=0.03)


@pytest.mark.parametrize(("p", "n_weak"), [(3, 0), (40, 0), (40, 35)])
@pytest.mark.parametrize("strength", [0.4, 3.0])
def test_a_factor_is_kept_or_dropped_whole_whatever_its_reference(p, n_weak, strength):
    rng = np.random.default_rng(0)
    X, noise = normal(1_000, p)
    codes = rng.choice(5, size=(2, 1_000), p=[0.05, 0.1, 0.15, 0.3, 0.4])
    y = X[:, 0] + strength * (codes[0] == 2) + 0.06 * X[:, p - n_weak :].sum(axis=1) + 0.7 * noise
    fits = []
    for order in [0, 1, 2, 3, 4], [2, 4, 3, 1, 0]:
        frame = pd.DataFrame(X).add_prefix("x")
        frame["kept"], frame["other"] = (pd.Categorical(values, order) for values in codes)
        model = SparseSemiparametricSDR().fit(frame, y)
        fits.append((model.get_support(), model.predict(frame), model.alpha_))
        assert model.penalty_ == ("lasso" if n_weak else "adaptive")
        assert model.coef_[0, -8:-4].all()
        assert np.count_nonzero(model.coef_[0, -4:]) in ((0, 4) if n_weak else (0,))
    assert_array_equal(fits[0][0], fits[1][0])
    assert_allclose(fits[0][1], fits[1][1], atol=2e-3)
    assert_allclose(fits[0][2], fits[1][2], rtol=0.01)


@pytest.mark.parametrize("penalty", ["adaptive", "lasso"])
def test_everything_agrees_on_the_zeros(penalty):
    X, noise = normal(2_000, 12)
    y = np.sin(X[:, 0] + X[:, 1]) + (X[:, 2] - X[:, 3]) ** 2 / 4 + 0.2 * noise
    model = SparseSemiparametricSDR(2, penalty=penalty).fit(X, y)
    kept, predictor = model.get_support(), model.predictor_
    assert kept.sum() < 8
    assert_array_equal(model.coef_.any(axis=0), kept)
    assert_array_equal(predictor.coordinates.columns, np.flatnonzero(kept))
    assert_array_equal(model.predict(np.where(kept, X, 1e30)), model.predict(X))
    own = predictor.parameters.directions @ predictor.coordinates.features
    assert subspace_distance(own, model.coef_[:, kept]) < 1e-9
    entries = {
        (k, f"x{j}")
        for k, j in zip(*np.nonzero(model.coef_), strict=True)
        if j not in model.anchors_
    }
    assert set(model.summary().index) == entries
    assert len(entries) < 2 * (kept.sum() - 2)


def many_weak(n, p, k, seed=0):
    X, noise = normal(n + 2_000, p, seed)
    y = X[:, :k].sum(axis=1) / np.sqrt(k) + 0.6 * noise
    return (X[:n], y[:n]), (X[n:], y[n:])


@pytest.mark.parametrize(("n", "p", "k"), [(300, 500, 40), (200, 20, 20), (500, 200, 200)])
def test_many_weak_features_predict_as_well_as_the_cross_validated_lasso(n, p, k):
    train, test = many_weak(n, p, k)
    model = SparseSemiparametricSDR().fit(*train)
    assert model.score(*test) > LassoCV(alphas=20, eps=0.01).fit(*train).score(*test) - 0.03
    assert len(model.summary()) == model.get_support().sum() - 1
    assert_allclose(model.transform(train[0]).var(), 1)


@pytest.mark.parametrize("pilot_rows", [600, 100_000])
def test_weak_features_get_the_lasso_of_all_the_rows(pilot_rows, monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", pilot_rows)
    (X, y), _ = many_weak(2_000, 400, 300)
    model = SparseSemiparametricSDR().fit(da.from_array(X, (500, -1)), y)
    lasso = Lasso(model.alpha_, tol=1e-8).fit(X / X.std(axis=0), y / y.std())
    assert model.penalty_ == "lasso"
    assert subspace_distance(model.coef_ * model.scale_, lasso.coef_[None]) < 0.01
    chosen = model.coef_path_[model.alphas_ == model.alpha_][0]
    assert subspace_distance(chosen, lasso.coef_[None]) < 0.01


def test_weak_features_get_a_curved_link_and_a_family():
    train, test = many_weak(1_000, 200, 150)
    curved = SparseSemiparametricSDR().fit(train[0], np.tanh(train[1]))
    flat = LassoCV(alphas=20).fit(train[0], np.tanh(train[1]))
    assert curved.score(test[0], np.tanh(test[1])) > flat.score(test[0], np.tanh(test[1])) + 0.01
    risks = SparseSemiparametricSDR().fit(train[0], train[1] > 0.5)
    assert (risks.family_, risks.penalty_) == ("binomial", "lasso")
    assert risks.score(test[0], test[1] > 0.5) > 0.25
    assert_allclose(risks.predict(test[0]).mean(), np.mean(train[1] > 0.5), atol=0.03)


def test_too_many_kept_for_a_refit_predict_the_same_and_refuse_inference(monkeypatch, tmp_path):
    train, (X, _) = many_weak(400, 100, 80)
    expected = SparseSemiparametricSDR(controls=[0]).fit(*train)
    monkeypatch.setattr(weak, "MAX_COLUMNS", 20)
    SparseSemiparametricSDR(controls=[0]).fit(*train).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-3)
    assert_allclose(model.components_, expected.components_, atol=1e-6)
    with pytest.raises(ValueError, match="shrunk"):
        model.summary()
