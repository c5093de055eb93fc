"""SDRClassifier."""

from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import cross_validate

from dasksdr import NoSignalWarning, SDRClassifier, SemiparametricSDR
from dasksdr.metrics import subspace_distance

LABELS = np.array(["ash", "birch", "cedar"])


def draw(rng, eta):
    """Labels, and their probabilities (n, k)."""
    chances = softmax(eta, axis=0).T
    return LABELS[rng.multinomial(1, chances).argmax(axis=1)], chances


@cache
def trees(k, n=1_200, seed=0):
    """Classes along one index, in bands that no linear rule separates."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1.7, 1.7, (n, 4)), columns=[*"abcd"])
    u = (X.a + 0.5 * X.b).to_numpy()
    return X, *draw(rng, np.array([0 * u, 2 * u**2 - 2, 2 * u - 1])[:k])


@cache
def fitted(k):
    return SDRClassifier().fit(*trees(k)[:2])


@pytest.mark.parametrize("k", [2, 3])
def test_text_labels_under_a_curved_link(k):
    model, (X, y, chances) = fitted(k), trees(k, seed=1)
    assert model.classes_.tolist() == LABELS[:k].tolist()
    assert model.family_ == ("binomial" if k == 2 else "multinomial")
    assert subspace_distance(model, [[1, 0.5, 0, 0]]) < 0.12
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(y, probabilities) < log_loss(y, chances) + 0.02
    assert_array_equal(model.predict(X), LABELS[probabilities.argmax(axis=1)])
    weight = np.linspace(0, 1, len(X))
    expected = accuracy_score(y, model.predict(X), sample_weight=weight)
    assert model.score(X, y, weight) == pytest.approx(expected)
    assert (model.feature_tests().p_value < 0.001).tolist() == [True, True, False, False]


def test_two_classes_are_the_binomial_family():
    X, y, _ = trees(2)
    expected = SemiparametricSDR(variance="constant").fit(X, y == "birch").predict(X)
    assert_allclose(fitted(2).predict_proba(X)[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize("labels", [[30, 20, 10], ["z", "<b>", "é"], [-1.0, 5.0, 2.0]])
def test_the_names_of_the_classes_do_not_matter(labels):
    X, y, _ = trees(3)
    model = SDRClassifier().fit(X, np.array(labels)[np.searchsorted(LABELS, y)])
    assert model.classes_.tolist() == sorted(labels)
    expected = fitted(3).predict_proba(X)[:, np.argsort(labels)]
    assert_allclose(model.predict_proba(X), expected, atol=0.01)


def test_a_flat_link_is_multinomial_logistic_regression():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3_000, 4)), columns=[*"abc", "age"])
    X["age"] = 40 + 10 * X.age + 4 * X.a
    y, _ = draw(rng, np.array([0 * X.a, X.a + (X.age - 40) / 20, X.b - (X.age - 40) / 30]))
    model = SDRClassifier(controls="age", tol=0.01).fit(X, y)
    logit = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    assert model.n_components_ == 2 and model.predictor_.parameters.is_flat
    assert_allclose(model.predict_proba(X), logit.predict(), atol=1e-3)
    gamma = model.control_summary()
    assert gamma.index.tolist() == [("birch", "age"), ("cedar", "age")]
    assert_allclose(gamma.coef, logit.params.loc["age"], rtol=2e-3)
    assert_allclose(gamma.stderr, logit.bse.loc["age"], rtol=0.02)
    wald = logit.wald_test(np.eye(10)[[3, 8]], scalar=True).statistic
    assert model.feature_tests().statistic["c"] == pytest.approx(wald, rel=0.05)


def as_cube(X, y):
    X = xr.DataArray(X.to_numpy().reshape(40, 30, 4), {"band": list(X)}, ("lat", "lon", "band"))
    return X.chunk(lat=15), xr.DataArray(y.reshape(40, 30), dims=("lat", "lon")).chunk(lon=20)


CONTAINERS = {
    "frame": lambda X, y: (dd.from_pandas(X, 3), dd.from_pandas(pd.Series(y), 2)),
    "categories": lambda X, y: (
        dd.from_pandas(X, 3),
        dd.from_pandas(pd.Series(y), 3).astype("category"),
    ),
    "array": lambda X, y: (da.from_array(X.to_numpy(), (500, 2)), da.from_array(y, 700)),
    "cube": as_cube,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_lazy_containers(container, count_computes):
    plain, labels, _ = trees(3)
    X, y = CONTAINERS[container](plain, labels)
    model = SDRClassifier().fit(X, y)
    with count_computes() as computes:
        results = model.predict(X), model.predict_proba(X)
    assert computes.count == 0 and all(map(dask.is_dask_collection, results))
    predicted, probabilities = dask.compute(*results)
    assert_array_equal(np.ravel(predicted), fitted(3).predict(plain))
    assert_allclose(np.ravel(probabilities), np.ravel(fitted(3).predict_proba(plain)), atol=1e-5)
    assert model.score(X, y) == pytest.approx(fitted(3).score(plain, labels))
    if container != "array":
        names = probabilities["class"] if container == "cube" else probabilities.columns
        assert list(names) == LABELS.tolist()


def test_rows_sorted_by_class_beyond_the_pilot(small_pilot):
    X, y, chances = trees(3, 12_000)
    order = np.argsort(y, kind="stable")
    model = SDRClassifier().fit(da.from_array(X.to_numpy()[order], (3_000, 4)), y[order])
    assert model.converged_ and model.units_ == "independent rows"
    assert subspace_distance(model, [[1, 0.5, 0, 0]]) < 0.03
    assert np.abs(model.predict_proba(X.to_numpy()) - chances).mean() < 0.012


@pytest.mark.parametrize("k", [2, 3])
def test_scorers_and_calibration(k):
    X, y, chances = trees(k)
    auc = "roc_auc" if k == 2 else "roc_auc_ovr"
    scores = cross_validate(
        SDRClassifier(1), X, y, cv=2, scoring=[auc, "neg_log_loss"], error_score="raise"
    )
    best = roc_auc_score(y, chances[:, 1] if k == 2 else chances, multi_class="ovr")
    assert scores[f"test_{auc}"].mean() > best - 0.02
    assert -scores["test_neg_log_loss"].mean() < log_loss(y, chances) + 0.03
    calibrated = CalibratedClassifierCV(SDRClassifier(1), cv=2).fit(X, y)
    assert np.abs(calibrated.predict_proba(X) - chances).mean() < 0.05


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("n", [60, 1_500])
def test_separable_classes(k, n):
    rng = np.random.default_rng(0)
    codes = np.arange(2 * n) % k
    X = rng.normal(size=(2 * n, 4)) + 12 * np.eye(4)[codes]
    model = SDRClassifier().fit(X[:n], LABELS[codes[:n]])
    assert model.converged_ and model.n_components_ == k - 1
    assert model.score(X[n:], LABELS[codes[n:]]) == 1
    probabilities = model.predict_proba(np.vstack([X, 1e6 * X]))
    assert probabilities.min() > 0 and probabilities.max() < 1


@pytest.mark.parametrize(("n", "count"), [(1_200, 1), (1_200, 3), (12_000, 2)])
def test_a_class_of_very_few_rows_keeps_its_share_and_spoils_nothing(n, count, small_pilot):
    X, y, chances = trees(2, n)
    y = np.where(np.isin(np.arange(n), 17 + 101 * np.arange(count)), "yew", y)
    model = SDRClassifier().fit(X, y)
    probabilities = model.predict_proba(X)
    assert model.converged_ and model.classes_.tolist() == ["ash", "birch", "yew"]
    assert subspace_distance(model, [[1, 0.5, 0, 0]]) < 0.12
    assert model.units_ == "independent rows"
    assert probabilities[:, 2].sum() == pytest.approx(count, rel=0.3)
    assert np.abs(probabilities[:, :2] - chances).mean() < 0.04


def test_no_signal_gives_the_weighted_shares():
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=(900, 4)), rng.choice(3, 900, p=[0.6, 0.3, 0.1])
    weight = np.array([1.0, 1, 10])[codes]
    with pytest.warns(NoSignalWarning):
        model = SDRClassifier().fit(X, LABELS[codes], weight)
    shares = np.bincount(codes, weight) / weight.sum()
    assert_allclose(model.predict_proba(X), np.tile(shares, (900, 1)), atol=2e-3)
    assert set(model.predict(X)) == {"cedar"}


def test_missing_labels_and_features_are_dropped_on_request():
    X, y, _ = trees(3)
    X, y = X.assign(a=X.a.where(X.index != 3)), pd.Series(y).where(X.index != 5)
    with pytest.raises(ValueError, match="missing='drop'"):
        SDRClassifier().fit(X, y)
    model = SDRClassifier(1, missing="drop").fit(X, y)
    assert (model.n_dropped_, model.classes_.tolist()) == (2, LABELS.tolist())
    assert np.flatnonzero(pd.isna(model.predict(X))).tolist() == [3]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.repeat("ash", 1_200), "one class|1 class"),
        (np.linspace(0, 1, 1_200), "continuous"),
        (np.arange(1_200) % 120, "120 classes.*Merge the rare ones"),
    ],
)
def test_outcomes_that_are_not_a_few_classes_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        SDRClassifier().fit(trees(2)[0], y)
