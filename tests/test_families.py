"""Families, controls and offsets."""

from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from dasksdr import (
    NoSignalWarning,
    RedundantFeatureWarning,
    SemiparametricSDR,
    SparseSemiparametricSDR,
)
from dasksdr.metrics import subspace_distance

GLMS = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}
CONTROLS, GAMMA = ["age", "treated"], np.array([0.03, 1.0])
TRUTH = np.array([[1, 0.5, 0, 0, 0, 0]])
each_family = pytest.mark.parametrize("family", GLMS)


def draw(rng, family, eta):
    if family == "gaussian":
        return eta + rng.normal(size=eta.shape)
    return rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))


def table(rng, n):
    """Three features, two controls that depend on the index, and an offset. Also the index."""
    X = pd.DataFrame(rng.uniform(-1.7, 1.7, (n, 3)), columns=[*"abc"])
    u = (X.a + 0.5 * X.b).to_numpy()
    X["age"] = 40 + 5 * u + 8 * rng.normal(size=n)
    X["treated"] = 1.0 * (rng.random(n) < expit(u**2 - 1))
    X["exposure"] = rng.uniform(-1, 0.5, n)
    return X, u


def adjustment(X):
    return (X[CONTROLS] @ GAMMA + X.exposure - 1.5).to_numpy()


@cache
def curved(family, n=2_000, seed=0):
    rng = np.random.default_rng(seed)
    X, u = table(rng, n)
    eta = 1.5 * np.sin(1.5 * u) + adjustment(X)
    return X, draw(rng, family, eta), eta


def adjusted(n_components=1, kind=SemiparametricSDR, **options):
    return kind(n_components, controls=CONTROLS, offset="exposure", **options)


def assert_right(model):
    """β and γ are within a few of their own errors, which are small."""
    assert model.converged_
    assert_array_equal(model.components_[:, 3:], 0)
    found = pd.concat([model.summary(anchors=["a"]).loc[0], model.control_summary()])
    true = pd.Series([0.5, 0, *GAMMA], ["b", "c", *CONTROLS])[found.index]
    assert np.all(np.abs(found.coef - true) < 3.5 * found.stderr)
    assert np.all(found.stderr.drop("treated") < 0.1)


@each_family
@pytest.mark.parametrize("case", ["plain", "weighted", "clustered", "beyond the pilot"])
def test_a_flat_link_is_the_glm(family, case, request):
    rng, n = np.random.default_rng(0), 4_000
    (X, u), groups = table(rng, n), rng.integers(200, size=n)
    shock = 0.2 * (case == "clustered") * rng.normal(size=200)[groups] * X.b.to_numpy()
    y = draw(rng, family, 0.6 * u + adjustment(X) + shock)
    weight = rng.uniform(0.2, 3, n) if case == "weighted" else None
    groups = groups if case == "clustered" else None
    if case == "beyond the pilot":
        request.getfixturevalue("small_pilot")
    model = adjusted(family=family, variance="constant", tol=0.01).fit(X, y, weight, groups)
    assert model.predictor_.parameters.is_flat

    design = sm.add_constant(X.drop(columns="exposure"))
    glm = sm.GLM(y, design, GLMS[family], offset=X.exposure, var_weights=weight).fit()
    scores, bread = glm.model.score_obs(glm.params, scale=1), glm.normalized_cov_params.to_numpy()
    if groups is not None:
        scores = pd.DataFrame(scores).groupby(groups).sum().to_numpy()
    covariance = bread @ scores.T @ scores @ bread
    ratios = glm.params[["b", "c"]] / glm.params["a"]
    jacobian = np.eye(6)[2:]
    jacobian[:2, 1] = -ratios
    jacobian[:2] /= glm.params["a"]
    stderr = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))

    found = pd.concat([model.summary(anchors=["a"]).loc[0], model.control_summary()])
    assert found.index.tolist() == ["b", "c", *CONTROLS]
    assert_allclose((found.coef - [*ratios, *glm.params[CONTROLS]]) / stderr, 0, atol=0.02)
    assert_allclose(found.stderr, stderr, rtol=0.04)
    assert_allclose(model.predict(X), glm.fittedvalues, rtol=2e-3, atol=2e-3)
    tests = model.feature_tests()["statistic"][design.columns[1:]]
    assert_allclose(tests, (glm.params**2 / covariance.diagonal())[1:], rtol=0.08, atol=0.02)


@each_family
def test_controls_under_a_curved_link_with_either_solver_and_d_chosen(family):
    X, y, eta = curved(family)
    model = adjusted("auto").fit(X, y)
    assert (model.family_, model.n_components_) == (family, 1)
    assert_right(model)
    assert np.std(GLMS[family].link(model.predict(X)) - eta) < 0.2
    cayley = adjusted(solver="cayley").fit(X, y)
    assert subspace_distance(cayley, model) < 0.2 * subspace_distance(model, TRUTH) + 1e-3


@each_family
def test_controls_with_groups_and_weights(family):
    X, y, _ = curved(family)
    rng, kept = np.random.default_rng(1), np.arange(len(X)) % 5 > 0
    y = np.where(kept, y, rng.permutation(y))  # another population, which the weights leave out
    weight, groups = np.where(kept, rng.uniform(1, 3, len(X)), 1e-6), np.arange(len(X)) // 20
    model = adjusted().fit(X, y, weight, groups)
    assert model.units_ == "the given groups"
    assert_right(model)


@each_family
@pytest.mark.parametrize("mode", [{"smoothing": "per_chunk"}, {"hessian": "first_chunk"}])
def test_controls_in_the_papers_modes(family, mode):
    X, y, _ = curved(family)
    assert_right(adjusted(**mode).fit(dd.from_pandas(X, npartitions=4), da.from_array(y, 500)))


@each_family
@pytest.mark.parametrize("kind", [SemiparametricSDR, SparseSemiparametricSDR])
def test_controls_beyond_the_pilot(family, kind, small_pilot):
    X, y, _ = curved(family, 16_000)
    model = adjusted(1, kind).fit(dd.from_pandas(X, npartitions=3), da.from_array(y, 7_000))
    assert_right(model)
    assert model.control_summary().stderr["treated"] < 0.05  # as only all the rows make it


@each_family
def test_intervals_for_controls_that_depend_on_the_index_hold_their_level(family):
    fits = (adjusted().fit(*curved(family, 800, seed)[:2]) for seed in range(20))
    z = [(t.coef - GAMMA) / t.stderr for t in (fit.control_summary() for fit in fits)]
    assert np.abs(np.mean(z, axis=0)).max() < 0.7
    assert 0.7 < np.std(z) < 1.3


def test_the_lasso_does_not_shrink_controls():
    X, y, _ = curved("poisson")
    X = X.assign(idle=np.random.default_rng(1).normal(size=len(X)))
    dense, sparse = (
        kind(1, controls=[*CONTROLS, "idle"], offset="exposure").fit(X, y).control_summary()
        for kind in (SemiparametricSDR, SparseSemiparametricSDR)
    )
    assert np.all(np.abs(sparse.coef - dense.coef) < 0.3 * dense.stderr)
    assert sparse.coef["idle"] != 0


def test_controls_alone_are_the_glm_on_them():
    rng = np.random.default_rng(0)
    X, _ = table(rng, 1_500)
    y = draw(rng, "poisson", adjustment(X))
    with pytest.warns(NoSignalWarning):
        model = adjusted("auto").fit(X, y)
    glm = sm.GLM(y, sm.add_constant(X[CONTROLS]), GLMS["poisson"], offset=X.exposure)
    glm = glm.fit(cov_type="HC1")
    assert model.n_components_ == 0
    assert_allclose(model.control_summary().coef, glm.params[1:], rtol=2e-3)
    assert_allclose(model.control_summary().stderr, glm.bse[1:], rtol=0.03)


def test_each_response_has_its_own_gamma_in_its_own_units():
    X, y, _ = curved("gaussian")
    Y = pd.DataFrame({"first": y - X.exposure, "second": 100 * (y - X.exposure - 3 * X.treated)})
    Y["second"] += 100 * np.random.default_rng(1).normal(size=len(X))
    found = SemiparametricSDR(1, controls=CONTROLS).fit(X.iloc[:, :5], Y).control_summary()
    assert found.index.tolist() == [(name, control) for name in Y for control in CONTROLS]
    assert np.all(np.abs(found.coef - [0.03, 1, 3, -200]) < 3.5 * found.stderr)


def test_an_offset_multiplies_a_rate_and_roles_go_by_name_or_position():
    X, y, _ = curved("poisson")
    model = adjusted().fit(X, y)
    assert_allclose(model.predict(X.assign(exposure=X.exposure + 2)), np.e**2 * model.predict(X))
    assert model.feature_tests()["df"].tolist() == [1, 1, 1, 1, 1, 0]
    by_position = SemiparametricSDR(1, controls=[4, 3], offset=-1).fit(X.to_numpy(), y)
    assert_allclose(by_position.predict(X.to_numpy()), model.predict(X), rtol=1e-6)


OUTCOMES = {
    "real": ("gaussian", lambda rng, u: u + rng.normal(size=len(u))),
    "heights": ("gaussian", lambda rng, u: 170 + 5 * u + rng.normal(size=len(u))),
    "signed integers": ("gaussian", lambda rng, u: np.round(3 * u + rng.normal(size=len(u)))),
    "booleans": ("binomial", lambda rng, u: rng.random(len(u)) < expit(u)),
    "coded 1 and 2": ("binomial", lambda rng, u: 1 + rng.binomial(1, expit(u))),
    "coded -1 and 1": ("binomial", lambda rng, u: 2 * rng.binomial(1, expit(u)) - 1),
    "shares": ("binomial", lambda rng, u: rng.binomial(8, expit(2 * u)) / 8),
    "counts": ("poisson", lambda rng, u: rng.poisson(np.exp(u))),
    "costs": ("poisson", lambda rng, u: rng.lognormal(6 + u / 2) * (rng.random(len(u)) < 0.4)),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_the_family_follows_y_and_predictions_stay_strictly_in_its_range(outcome):
    rng, (family, make) = np.random.default_rng(0), OUTCOMES[outcome]
    X = rng.normal(size=(1_000, 3))
    y = 1.0 * make(rng, X[:, 0])
    model = SemiparametricSDR().fit(X, y == 1 if outcome == "booleans" else y)
    assert (model.family_, model.n_components_) == (family, 1)
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.03 * y.std())
    far = model.predict(np.vstack([X, 30 * X, 1e9 * X]))
    assert np.isfinite(far).all()
    if family != "gaussian":
        assert far.min() > y.min()
    if family == "binomial":
        assert far.max() < y.max()


@pytest.mark.parametrize("curve", [0, 0.4])
def test_rare_risks_are_calibrated(curve):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6_000, 12))
    risk = expit(0.8 * X[:, 3] + curve * X[:, 3] ** 2 - 0.4 * X[:, 7] * (not curve) - 3.8)
    y = rng.random(6_000) < risk
    predicted = SemiparametricSDR().fit(X, y).predict(X)
    logistic = sm.Logit(y, sm.add_constant(X)).fit(disp=False).predict()
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.02)
    ratio = np.abs(predicted - risk).mean() / np.abs(logistic - risk).mean()
    assert ratio < (0.7 if curve else 1.02)


@pytest.mark.parametrize("role", ["feature", "control"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_factor_has_one_test_whichever_level_is_the_reference(family, role):
    rng, levels = np.random.default_rng(0), ["east", "north", "south", "west"]
    X = pd.DataFrame(rng.uniform(-1.7, 1.7, (1_500, 2)), columns=[*"ab"])
    region, idle = rng.choice(4, 1_500, p=[0.05, 0.45, 0.3, 0.2]), rng.integers(3, size=1_500)
    shift = np.array([0, 0.4, -0.3, 0.1])[region]
    eta = np.sin(1.5 * (X.a + shift)) if role == "feature" else np.sin(1.5 * X.a) + shift
    y = draw(rng, family, 1 + eta.to_numpy())
    X = X.assign(region=pd.Categorical.from_codes(region, levels), idle=pd.Categorical(idle))
    other = X.assign(region=X.region.cat.reorder_categories(levels[::-1]))
    controls = "region" if role == "control" else None
    one, two = (SemiparametricSDR(controls=controls, tol=0.01).fit(x, y) for x in (X, other))
    assert "region[west]" in one.columns_ and "region[west]" not in two.columns_
    tests = one.feature_tests()
    assert tests["df"].to_dict() == {"a": 1, "b": 1, "region": 3, "idle": 2}
    assert tests.p_value["region"] < 1e-6 and tests.p_value["idle"] > 0.01
    assert_allclose(two.feature_tests().statistic, tests.statistic, rtol=0.01, atol=0.01)
    assert_allclose(two.predict(other), one.predict(X), atol=0.003 * y.std())


def test_a_feature_that_the_controls_determine_is_named_and_left_out():
    X, y, _ = curved("gaussian")
    with pytest.warns(RedundantFeatureWarning, match="'born'"):
        model = adjusted().fit(X.assign(born=2020 - X.age)[["born", *X]], y)
    expected = adjusted().fit(X, y).control_summary()
    pd.testing.assert_frame_equal(model.control_summary(), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "'family' parameter.*'poisson'"),
        ({"family": "poisson"}, "no negative values, but it runs from -.*family='gaussian'"),
        ({"family": "binomial"}, "between 0 and 1, but it runs from -.*Recode y"),
        ({"family": "poisson", "subspace": "central"}, "subspace='central'.*family='gaussian'"),
        ({"controls": ["age"], "subspace": "central"}, "Controls.*subspace='mean'"),
        ({"offset": "exposure", "subspace": "central"}, "offset.*Subtract it from y"),
        ({"controls": ["Age"]}, "controls has 'Age'.*X has 'a', 'b'"),
        ({"controls": [7]}, "controls has 7.*neither the name nor the position"),
        ({"controls": [True, False]}, "not a mask"),
        ({"offset": "years"}, "offset has 'years'"),
        ({"offset": "site"}, "'site' must be a column of numbers"),
        ({"offset": "age", "controls": [3]}, "both the offset and a control"),
        ({"controls": list(range(7))}, "No feature is left.*fewer controls"),
        ({"controls": list(range(5)), "n_components": 3}, "more than the 2 feature.*at most 2"),
    ],
)
def test_errors_name_the_cause_and_the_remedy(options, message):
    X, y, _ = curved("gaussian", 200)
    with pytest.raises(ValueError, match=message):
        SemiparametricSDR(**options).fit(X.assign(site=["in", "out"] * 100), y)


def test_a_value_out_of_range_is_seen_beyond_the_pilot(small_pilot):
    X, y, _ = curved("poisson", 16_000)
    with pytest.raises(ValueError, match="runs from -1 to"):
        adjusted(family="poisson").fit(X, np.where(X.index == 12_345, -1, y))


def test_controls_and_features_are_not_tested_together():
    model = adjusted().fit(*curved("gaussian")[:2])
    assert model.feature_tests({"both": CONTROLS, "idle": ["c"]})["df"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="mixes controls and features"):
        model.feature_tests({"mixed": ["a", "age"]})
