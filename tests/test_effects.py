"""Effects and intervals, against naive versions that perturb rows and parameters."""

import shutil
from dataclasses import replace
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit

import dasksdr
from dasksdr import SDRClassifier, SemiparametricSDR, SparseSemiparametricSDR
from dasksdr._model.variances import DirectVariance, TabulatedVariance


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=["a", "b", "c", "age", "time"])
    X["time"] /= 4
    X["sex"], X["site"] = rng.integers(1, 3, n), rng.choice(["p", "q", "r"], n)
    X["ward"] = rng.choice(["w1", "w2", "w3"], n)
    u = X["a"] + 0.5 * X["b"] + 0.4 * (X["site"] == "q") + 0.3 * X["sex"]
    return X, u, 0.3 * X["age"] + 0.4 * (X["ward"] == "w2"), rng


CONTROLS = {"controls": ["age", "ward"]}
CASES = {
    "two indices": (
        SemiparametricSDR(2, **CONTROLS),
        lambda X, u, z, rng: rng.normal(u * X["c"] + u + z),
    ),
    "counts": (
        SemiparametricSDR(1, offset="time", **CONTROLS),
        lambda X, u, z, rng: rng.poisson(np.exp(np.sin(u) + z + X["time"])),
    ),
    "flat logit": (SDRClassifier(1), lambda X, u, z, rng: rng.random(len(X)) < expit(u + z)),
    "classes": (
        SDRClassifier(1, **CONTROLS),
        lambda X, u, z, rng: np.digitize(rng.logistic(u**2 + z), [0.5, 2]),
    ),
    "responses": (
        SemiparametricSDR(1, **CONTROLS),
        lambda X, u, z, rng: np.column_stack(
            [rng.normal(u**2), 0 * u, rng.normal(50 * (u + z), 50)]
        ),
    ),
    "central": (SemiparametricSDR(1, subspace="central"), lambda X, u, z, rng: rng.normal(u)),
    "sparse": (SparseSemiparametricSDR(1, **CONTROLS), lambda X, u, z, rng: rng.normal(u + z)),
    "no index": (SemiparametricSDR(**CONTROLS), lambda X, u, z, rng: rng.normal(z)),
}


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    (model, draw), (X, *rest) = CASES[request.param], table(2_000)
    y = draw(X, *rest)
    if request.param == "no index":
        with pytest.warns(dasksdr.NoSignalWarning):
            return model.fit(X, y), X
    return model.fit(X, y), X


def central_rows(X, n):
    """Encoded, and away from where a curved link is held."""
    central = X[X[["a", "b", "c"]].abs().max(axis=1) < 0.8][:n]
    return central, pd.get_dummies(central, drop_first=True, dtype=float).to_numpy(float)


def naive_effects(predictor, encoding, X):
    effects = []
    for j, feature in enumerate(encoding.feature_of):
        low, high = X.copy(), X.copy()
        if encoding.is_level[j]:
            low[:, encoding.feature_of == feature] = high[:, encoding.feature_of == feature] = 0
            high[:, j] = 1
        else:
            low[:, j], high[:, j] = encoding.dummies.get(j, (X[:, j] - 1e-4, X[:, j] + 1e-4))
        effects.append((predictor(high) - predictor(low)).mean(axis=0) / (high - low)[0, j])
    return np.transpose(effects).ravel()


def naive_stderr(predictor, function):
    """The delta method, with a difference along each principal axis of the covariance."""
    wide = predictor.widened
    point, (variances, axes) = wide.parameters, np.linalg.eigh(wide.covariance)

    def moved(step):
        own, turn = np.split(step, [point.coefficients.size])
        parameters = replace(
            point,
            coefficients=point.coefficients + own.reshape(point.coefficients.shape),
            directions=point.directions + turn.reshape(point.directions.shape),
        )
        return function(replace(wide, parameters=parameters))

    steps = 1e-4 * (axes * np.sqrt(variances.clip(0))).T
    return np.sqrt(sum(np.square(moved(step) - moved(-step)) for step in steps)) / 2e-4


def test_effects_are_mean_changes_of_the_prediction(fitted):
    model, X = fitted
    encoded = pd.get_dummies(X, drop_first=True, dtype=float).to_numpy(float)
    effects = model.effects(X)
    assert list(effects.index.unique("feature")) == list(model.columns_)
    expected = naive_effects(model.predictor_, model.encoding_, encoded)
    assert_allclose(effects["effect"], expected, rtol=2e-3, atol=1e-6)


def test_errors_of_effects_follow_the_delta_method(fitted):
    model, X = fitted
    rows, encoded = central_rows(X, 20)
    stderr = model.effects(rows)["stderr"]
    expected = naive_stderr(model.predictor_, lambda m: naive_effects(m, model.encoding_, encoded))
    assert_allclose(stderr.fillna(0), expected, rtol=2e-3, atol=1e-5)


def test_bands_follow_the_delta_method(fitted):
    model, X = fitted
    (rows, encoded), predictor = central_rows(X, 20), model.predictor_
    mean = np.asarray(getattr(model, "predict_proba", model.predict)(rows))
    lower, upper = map(np.asarray, model.predict_interval(rows, level=0.1))
    assert lower.shape == upper.shape == mean.shape
    assert np.all((lower <= mean) & (mean <= upper))
    stderr = (upper - lower).reshape(len(rows), -1) / 2 / stats.norm.isf(0.45)
    stderr = np.delete(stderr, list(model.constant_responses_), axis=1)
    expected = naive_stderr(predictor, lambda m: m(encoded))
    assert_allclose(stderr[:, -expected.shape[1] :], expected, rtol=0.02)


def test_all_survives_saving(fitted, tmp_path):
    model, X = fitted
    model.save(tmp_path / "model")
    loaded = dasksdr.load(tmp_path / "model")
    assert_frame_equal(loaded.effects(X), model.effects(X))
    for kind in "mean", "observation":
        assert_allclose(*(m.predict_interval(X, kind=kind) for m in (loaded, model)), rtol=1e-6)
    assert str(loaded.report()) == str(model.report())


def test_the_table_of_variances_is_the_quadratic_form():
    X, y, _ = dasksdr.datasets.make_example2(5_000, n_features=6)
    predictor = SemiparametricSDR(2).fit(X, y).predictor_
    design = predictor.design(1.5 * X, sloped=True)
    ratio = np.sqrt(TabulatedVariance(predictor)(design) / DirectVariance(predictor)(design))
    assert_allclose(ratio, 1, atol=0.03)


@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_effects_agree_with_statsmodels_where_the_glm_is_true(family):
    X, u, z, rng = table(3_000)
    mean = family.fitted((u + z) / 2)
    y = rng.binomial(1, mean) if isinstance(family, sm.families.Binomial) else rng.poisson(mean)
    X = X[["a", "b", "age"]].assign(sex=X["sex"] - 1, q=X["site"] == "q", w2=X["ward"] == "w2")
    ours = SemiparametricSDR().fit(X, y).effects(X)
    theirs = sm.GLM(y, sm.add_constant(X.to_numpy(float)), family).fit().get_margeff(dummy=True)
    assert np.abs((ours["effect"] - theirs.margeff) / theirs.margeff_se).max() < 0.2
    assert_allclose(ours["stderr"], theirs.margeff_se, rtol=0.15)


@pytest.fixture(scope="module")
def wave():
    X = np.random.default_rng(0).normal(size=(3_000, 3))
    y = np.random.default_rng(1).normal(X[:, 0] + np.sin(2 * X[:, 0]), 0.5)
    return SemiparametricSDR(1, missing="drop").fit(X, y)


def test_lazy_effects_take_one_read_whatever_the_chunks(wave, count_computes):
    X = np.random.default_rng(2).normal(size=(250_000, 3))
    X[::7, 1] = np.nan
    with count_computes() as computes:
        lazy = wave.effects(da.from_array(X, (40_000, 2)))
    assert computes.count == 1
    assert_frame_equal(lazy, wave.effects(X))
    assert_frame_equal(lazy, wave.effects(X[~np.isnan(X[:, 1])]), rtol=0.02)


def test_effects_of_a_few_usable_rows_among_many(wave):
    X = np.random.default_rng(2).normal(size=(300_000, 3))
    weight = np.zeros(len(X))
    weight[:3] = 1, 2, 1
    assert_frame_equal(wave.effects(X, sample_weight=weight), wave.effects(X[[0, 1, 1, 2]]))


def test_intervals_keep_the_container(wave, count_computes):
    X = np.random.default_rng(2).normal(size=(60, 3))
    X[0, 0] = np.nan
    expected = np.array(wave.predict_interval(X))
    assert np.isnan(expected[:, 0]).all()
    cube = xr.DataArray(X.reshape(6, 10, 3), dims=["t", "s", "feature"]).chunk(t=2)
    for given in da.from_array(X, 20), dd.from_pandas(pd.DataFrame(X), npartitions=2), cube:
        with count_computes() as computes:
            ends = wave.predict_interval(given)
        assert computes.count == 0
        assert type(ends[0]) is type(wave.predict(given))
        assert_allclose(np.reshape(dask.compute(*ends), (2, -1)), expected, rtol=1e-6)


def test_intervals_of_classes_are_labelled_like_their_probabilities():
    X, u, _, rng = table(1_500)
    y = np.array(["low", "mid", "top"])[np.digitize(rng.logistic(3 * u), [-1, 2])]
    model = SDRClassifier(1).fit(X, y)
    lower, upper = model.predict_interval(X, 0.9, "observation")
    chances = model.predict_proba(X)
    assert list(upper.columns) == list(model.classes_)
    assert (chances * upper).sum(axis=1).min() > 0.89
    assert_array_equal(lower.sum(axis=1), upper.sum(axis=1) == 1)
    assert 1.1 < upper.sum(axis=1).mean() < 2.2
    cube = xr.DataArray(X[["a", "b"]], dims=["row", "feature"])
    model.fit(cube, y == "top")
    assert model.predict_interval(cube)[1].coords.equals(model.predict_proba(cube).coords)


def test_a_band_widens_to_cover_where_the_link_is_held(wave):
    X = np.outer([-20, -8, -5, 5, 8, 20], [1, 0, 0])
    (lower, upper), truth = wave.predict_interval(X), X[:, 0] + np.sin(2 * X[:, 0])
    assert np.all((lower < truth) & (truth < upper))
    effect = wave.effects(X).iloc[0]
    assert effect["effect"] == 0
    assert effect["upper"] > 1


def test_a_flat_link_covers_a_curve_that_was_too_slight_to_choose():
    covered = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 2))
        mean = X[:, 0] + 0.06 * X[:, 0] ** 2
        model = SemiparametricSDR(1).fit(X, rng.normal(mean))
        if model.predictor_.parameters.is_flat:
            lower, upper = model.predict_interval(X)
            covered.append(np.mean((lower < mean) & (mean < upper)))
    assert len(covered) > 10
    assert np.mean(covered) > 0.9


NOISES = {
    "skewed and uneven": lambda m, X, rng: m + np.exp(X[:, 1] / 2) * rng.exponential(size=len(m)),
    "counts": lambda m, X, rng: rng.negative_binomial(3, 3 / (3 + np.exp(m + 1))),
    "costs": lambda m, X, rng: rng.gamma(2, np.exp(m)) * (rng.random(len(m)) < 0.7),
    "shares": lambda m, X, rng: rng.beta(6 * expit(m), 6 * expit(-m)),
}


@pytest.mark.parametrize("noise", NOISES)
def test_intervals_for_observations_follow_the_noise(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 3))
    y = NOISES[noise](np.sin(X[:, 0]), X, rng)
    model, X, y = SemiparametricSDR().fit(X[:10_000], y[:10_000]), X[10_000:], y[10_000:]
    lower, upper = model.predict_interval(X, kind="observation")
    inside = (lower <= y) & (y <= upper)
    assert inside.mean() == pytest.approx(0.95, abs=0.01)
    for along in X.T[:2]:
        assert min(part.mean() for part in np.array_split(inside[np.argsort(along)], 5)) > 0.92
    if noise == "skewed and uneven":
        assert np.mean(y < lower) > 0.01 < np.mean(y > upper)
    else:
        assert lower.min() >= 0
    assert np.array_equal(upper, upper.round()) == (noise == "counts")


def test_clusters_widen_effects_and_bands():
    rng = np.random.default_rng(0)
    groups = np.arange(2_000) % 50
    X = rng.normal(size=(50, 2))[groups] + 0.1 * rng.normal(size=(2_000, 2))
    y = X[:, 0] + rng.normal(size=50)[groups] + rng.normal(size=2_000)
    model = SemiparametricSDR(1).fit(X, y, groups=groups)
    theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(model.effects(X)["stderr"], theirs.bse[1:], rtol=0.25)
    lower, upper = model.predict_interval(X)
    assert np.all(upper - lower > 0.9 * 2 * 1.96 * theirs.get_prediction().se_mean)


def test_tables_of_a_flat_link_are_those_of_the_glm():
    X, u, z, rng = table(3_000)
    y = rng.normal(u + z)
    model = SemiparametricSDR(1, **CONTROLS).fit(X, y)
    design = pd.get_dummies(X, drop_first=True, dtype=float).set_axis(model.columns_, axis=1)
    glm = sm.OLS(y, sm.add_constant(design)).fit(cov_type="HC3")

    controls = model.control_summary()
    assert list(controls.index) == ["age", "ward[w2]", "ward[w3]"]
    assert_allclose(controls["coef"], glm.params[controls.index], atol=1e-3)
    assert_allclose(controls["stderr"], glm.bse[controls.index], rtol=0.02)

    sets = {"noise": ["c", "time"], "factor": "site", "controls": ["age", "ward"]}
    members = [["c", "time"], ["site[q]", "site[r]"], controls.index]
    tests = model.feature_tests(sets)
    for (statistic, df, _), names in zip(tests.to_numpy(), members, strict=True):
        slopes = glm.params[names]
        expected = slopes @ np.linalg.solve(glm.cov_params().loc[names, names], slopes)
        assert (statistic, df) == (pytest.approx(expected, rel=0.03), len(names))
    assert_array_equal(model.feature_tests().loc["site"], tests.loc["factor"])

    covariance = model.covariance(["a"])
    assert covariance.index.equals(model.summary(["a"]).index)
    names = covariance.index.get_level_values("feature")
    ratios = np.column_stack([-glm.params[names] / glm.params["a"], np.eye(len(names))])
    whole = glm.cov_params().loc[["a", *names], ["a", *names]].to_numpy()
    expected = ratios @ whole @ ratios.T / glm.params["a"] ** 2
    assert_allclose(covariance, expected, rtol=0.03, atol=1e-5)

    for call, error, message in [
        (lambda: model.feature_tests({"both": ["a", "age"]}), ValueError, "mixes controls"),
        (lambda: model.feature_tests({"typo": ["aa"]}), ValueError, "neither the name"),
        (lambda: model.feature_tests(["a", "b"]), TypeError, "must map labels"),
        (lambda: model.effects(X, level=95), ValueError, "between 0 and 1"),
        (lambda: model.effects(X.assign(a=np.nan)), ValueError, "missing='drop'"),
        (lambda: model.effects(X[:0]), ValueError, "(?i)no rows|0 sample"),
        (lambda: model.predict_interval(X, kind="new"), ValueError, "'mean' or 'observation'"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_released_model_reports_but_asks_for_a_refit(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored" / "models_v1.zip", tmp_path)
    models = (dasksdr.load(path) for path in sorted(tmp_path.iterdir()) if path.is_dir())
    model = next(model for model in models if isinstance(model, SemiparametricSDR))
    X = np.outer([0.0, 1.0], model.scale_) + model.mean_
    X = pd.DataFrame(X, columns=getattr(model, "feature_names_in_", None))
    assert "Anchors" in model.report().facts
    for call in model.effects, model.predict_interval:
        with pytest.raises(ValueError, match="Refit it"):
            call(X)


@pytest.mark.parametrize("on_lattice", [False, True])
def test_bands_cover_where_features_have_ties(on_lattice):
    covers = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=(2_500, 3)), rng.random(2_500) < 0.3])
        X = np.round(2 * X) / 2 if on_lattice else X
        u = X[:, 0] + X[:, 3] / 2
        mean = np.exp(1 + np.sin(1.5 * u))
        model = dasksdr.SemiparametricSDR(1).fit(X, rng.poisson(mean))
        lower, upper = model.predict_interval(X)
        covers.append(np.mean((lower <= mean) & (mean <= upper)))
    assert np.mean(covers) >= 0.9


def test_an_idle_dummy_does_not_blunt_the_link():
    errors = np.zeros(2)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=(2_500, 3)), rng.random(2_500) < 0.3])
        mean = np.exp(1 + np.sin(1.5 * X[:, 0]))
        y = rng.poisson(mean)
        for i, part in enumerate([X[:, :3], X]):
            errors[i] += np.std(dasksdr.SemiparametricSDR(1).fit(part, y).predict(part) - mean)
    assert errors[1] < 1.2 * errors[0]


def boxes(rng, n):
    """Three sides and the areas of two faces, which are measured to 1%."""
    X = rng.lognormal(0, 0.25, size=(n, 5))
    X[:, 3:] = X[:, :1] * X[:, 1:3] * rng.normal(1, 0.01, size=(n, 2))
    return X


def test_effects_cover_where_a_feature_is_nearly_a_product_of_others(tmp_path):
    def mean(X):
        return 3 * np.log(X[:, 0]) + 2 * np.log(X[:, 1]) ** 2 + np.log(X[:, 2])

    covers = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = boxes(rng, 3_000)
        model = dasksdr.SemiparametricSDR().fit(X, rng.normal(mean(X), 0.4))
        truth = [np.mean(mean(X + 1e-6 * step) - mean(X)) / 1e-6 for step in np.eye(5)]
        effects = model.effects(X)
        covers.append((effects["lower"] < truth) & (truth < effects["upper"]))
    assert np.mean(covers) >= 0.88
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(dasksdr.load(tmp_path / "model").effects(X), effects)
