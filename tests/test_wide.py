"""Fits that shrink: few rows for the features, or very many features."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss

import dasksdr
from dasksdr import SDRClassifier, SemiparametricSDR
from dasksdr._blocks.basis import Basis
from dasksdr._blocks.families import FAMILIES
from dasksdr._blocks.predictor import Design, Parameters, Sample
from dasksdr._blocks.sums import Likelihood
from dasksdr._fitting.index.problem import Problem
from dasksdr._fitting.survey import pilot
from dasksdr._fitting.wide import ascent, ridge, shrinking, span

NO_SIGNAL = pytest.mark.filterwarnings("ignore:.*found no direction")


def spectra(n, p=600, seed=0):
    """Smooth rows, two standardised indices of them, and noise."""
    rng = np.random.default_rng(seed)
    X = gaussian_filter1d(rng.normal(size=(n, p)), p / 60, axis=1)
    X = X / X.std() + 0.1 * rng.normal(size=(n, p))
    indices = gaussian_filter1d(rng.normal(size=(2, p)), p / 40, axis=1) @ X.T
    return X, *(indices / indices.std(axis=1, keepdims=True)), rng.normal(size=n)


def ridge_score(X, y, n):
    return RidgeCV(np.logspace(-2, 5, 15)).fit(X[:n], y[:n]).score(X[n:], y[n:])


@pytest.mark.parametrize("p", [15, 90])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_each_fold_is_the_ridge_of_its_own_rows(family, p):
    rng = np.random.default_rng(0)
    X, weight, folds = rng.normal(size=(60, p)), rng.uniform(0.5, 2, 60), np.arange(60) % 3
    y = (X[:, 0] + rng.normal(size=60) > 0).astype(float)
    sample = Sample(np.empty((0, 60)), np.empty((0, 60)), None, y[None], weight)
    problem = Problem(sample, Likelihood(FAMILIES[family], np.ones((1, 1))))
    solver = ridge.Ridge(problem, span.principal_span(X.T, weight).for_fits(4), folds[None])
    start = ascent.fit_slopes(solver, ascent.fit_controls(solver)).solution
    solved = solver.solve(start._replace(penalty=5.0), 1e-14)
    for fold, slopes in enumerate(solver.span.directions(solved.solution.loadings)[0]):
        peer = Ridge(5.0) if family == "gaussian" else LogisticRegression(C=1 / 5, tol=1e-10)
        peer.fit(X[folds != fold], y[folds != fold], weight[folds != fold])
        assert_allclose(slopes, peer.coef_.ravel(), atol=1e-5)
        expected = X[folds == fold] @ peer.coef_.ravel() + peer.intercept_
        assert_allclose(solved.eta[0, folds == fold], expected, atol=1e-4)


@pytest.mark.parametrize(("n", "p"), [(30, 20), (60, 50), (50, 100), (80, 1000)])
def test_one_feature_is_found_in_few_rows(n, p):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n + 200, p))
    y = X[:, 0] + 0.01 * rng.normal(size=len(X))
    model = SemiparametricSDR().fit(X[:n], y[:n])
    assert model.n_components_ == 1
    assert model.score(X[n:], y[n:]) > 0.99


@pytest.mark.parametrize(
    ("link", "d", "lead"),
    [
        (lambda u, v: u, 1, -0.01),
        (lambda u, v: np.tanh(2 * u), 1, 0.08),
        (lambda u, v: u**2, 1, 0.8),
        (lambda u, v: u + v**2, 2, 0.4),
    ],
)
def test_spectra_are_fitted_as_well_as_by_ridge_and_better_if_curved(link, d, lead):
    X, u, v, noise = spectra(1000)
    y = link(u, v) + 0.2 * noise
    model = SemiparametricSDR().fit(X[:400], y[:400])
    assert model.n_components_ == d
    assert model.converged_
    assert model.score(X[400:], y[400:]) > ridge_score(X, y, 400) + lead
    # A curved link is constant beyond the indices that it has seen.
    seen = np.flatnonzero(np.maximum(abs(u), abs(v))[400:] < 2.5) + 400
    assert model.held_out_[0] == pytest.approx(model.score(X[seen], y[seen]), abs=0.03)
    assert_allclose(np.cov(model.transform(X[:400]).T, bias=True), np.eye(d), atol=1e-6)


@NO_SIGNAL
def test_noise_gives_no_direction():
    for seed in range(20):
        X, _, _, noise = spectra(80, 200, seed)
        X = X if seed % 2 else np.random.default_rng(seed + 100).normal(size=X.shape)
        assert SemiparametricSDR().fit(X, noise).n_components_ == 0


@NO_SIGNAL
@pytest.mark.parametrize("kind", ["copies", "groups", "series"])
def test_dependent_noise_is_not_learned_by_heart(kind):
    rng = np.random.default_rng(1)
    rows, groups = np.repeat(rng.normal(size=(60, 601)), 5, axis=0), None
    if kind == "groups":
        rows, groups = rows + 0.1 * rng.normal(size=rows.shape), np.arange(300) // 5
    if kind == "series":
        rows = gaussian_filter1d(rng.normal(size=(200, 601)), 1.5, axis=0)
    model = SemiparametricSDR().fit(rows[:, 1:], rows[:, 0], groups=groups)
    assert model.n_components_ == 0
    assert model.units_ != "independent rows"


@NO_SIGNAL
@pytest.mark.parametrize("seed", range(4))
def test_random_walks_are_related_only_if_their_changes_are(seed):
    rng = np.random.default_rng(seed)
    walks = rng.normal(size=(200, 11)).cumsum(axis=0)
    X = walks[:, 1:] @ rng.normal(size=(10, 600)) + rng.normal(size=(200, 600))
    assert SemiparametricSDR().fit(X, walks[:, 0]).n_components_ == 0
    assert SemiparametricSDR().fit(X, walks[:, 1] + walks[:, 0] / 3).n_components_ >= 1


def test_a_gain_that_lies_in_a_few_runs_counts_if_it_leaves_no_memory():
    rng = np.random.default_rng(0)
    u = np.linspace(0, 1, 240) ** 3
    u = (u - u.mean()) / u.std() + 0.05 * rng.normal(size=240)
    X = np.outer(u, rng.uniform(0.5, 1, 600)) + rng.normal(size=(240, 600))
    y, train = u**2 + 0.3 * rng.normal(size=240), np.arange(240) % 4 > 0
    assert SemiparametricSDR().fit(X[train], y[train]).score(X[~train], y[~train]) > 0.9


def test_counts_with_a_control_an_offset_and_weights():
    X, u, _, _ = spectra(900)
    rng = np.random.default_rng(1)
    z, exposure = rng.normal(size=900) + 0.5 * u, rng.uniform(0, 2, 900)
    mean = np.exp(0.6 * u + 0.4 * z + exposure)
    X, y, weight = np.column_stack([z, exposure, X]), rng.poisson(mean), rng.uniform(1, 2, 500)
    model = SemiparametricSDR(controls=[0], offset=1).fit(X[:500], y[:500], weight)
    assert model.family_ == "poisson"
    assert not model.components_[:, :2].any()
    predicted = model.predict(X[500:])
    assert np.std(np.log(predicted / mean[500:])) < 0.15
    for column, slope in enumerate([0.4, 1.0]):
        moved = model.predict(X[500:] + np.eye(602)[column])
        assert_allclose(np.log(moved / predicted), slope, atol=0.05)


def test_rows_of_little_weight_count_for_little():
    X, u, v, noise = spectra(800)
    y = np.where(np.arange(800) % 2, u, 3 * v) + 0.1 * noise
    model = SemiparametricSDR().fit(X, y, np.where(np.arange(800) % 2, 1, 1e-4))
    assert model.score(X, u) > 0.98


def test_a_gross_value_does_not_hide_its_column():
    X = np.random.default_rng(0).normal(size=(300, 80))
    y = X[:, :3].sum(axis=1) + 0.2 * X[::-1, 3]
    X[3, 0] = 1e6
    assert SemiparametricSDR().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.95


def test_the_means_of_many_levels_are_learned():
    rng = np.random.default_rng(0)
    level = rng.integers(520, size=2000)
    X = pd.DataFrame({"shop": pd.Categorical(level)})
    model = SemiparametricSDR().fit(X, np.sin(level) + 0.5 * rng.normal(size=2000))
    assert model.score(X, np.sin(level)) > 0.8


def test_units_order_and_the_reference_level_do_not_matter():
    X, u, _, noise = spectra(150, 120)
    site = np.random.default_rng(2).choice(list("abcd"), 150)
    y = u + (site == "a") + 0.2 * noise
    frame = pd.DataFrame(X).add_prefix("x").assign(site=pd.Categorical(site))
    other = frame.assign(x3=1e4 * frame.x3 + 7, site=pd.Categorical(site, list("dcba")))
    other = other.iloc[:, ::-1]
    first, second = (SemiparametricSDR().fit(table, y) for table in (frame, other))
    assert first.shrinkage_
    assert_allclose(first.predict(frame), second.predict(other), atol=1e-4)


def test_several_responses_and_the_central_subspace():
    X, u, v, noise = spectra(900)
    Y = np.column_stack([u + 0.2 * noise, v - 0.2 * noise, u + v + 0.2 * noise[::-1]])
    model = SemiparametricSDR().fit(X[:400], Y[:400])
    assert model.n_components_ == 2
    assert model.score(X[400:], Y[400:]) > 0.93
    spread = SemiparametricSDR(1, subspace="central").fit(X, np.exp(u) * noise)
    assert abs(np.corrcoef(spread.transform(X)[:, 0], u)[0, 1]) > 0.7


@pytest.mark.parametrize("options", [{"n_components": 3}, {"bandwidth": 1.0}, {"init": None}])
def test_settings_are_honoured(options):
    X, u, _, noise = spectra(300, 200)
    if "init" in options:
        options = {"init": np.linalg.lstsq(X, u, rcond=0.01)[0][None]}
    model = SemiparametricSDR(**options).fit(X, np.tanh(u) + 0.1 * noise)
    assert model.n_components_ == options.get("n_components", 1)
    assert model.score(X, np.tanh(u)) > 0.95
    if "bandwidth" in options:
        narrow = SemiparametricSDR(**options).fit(u[:, None], np.tanh(u) + 0.1 * noise)
        assert model.bandwidth_ == pytest.approx(narrow.bandwidth_, rel=0.1)


@pytest.mark.filterwarnings("ignore:.*are constant")
def test_digits_have_few_rows_for_their_classes():
    X, y = load_digits(return_X_y=True)
    test = np.arange(len(y)) % 4 == 0
    model = SDRClassifier().fit(X[~test], y[~test])
    assert model.shrinkage_
    assert log_loss(y[test], model.predict_proba(X[test])) < 0.16


def test_ample_rows_are_not_shrunk():
    X, y, _ = dasksdr.datasets.make_example2(400)
    assert SemiparametricSDR().fit(X, y).shrinkage_ is None
    # Nor are fewer, where shrinking would gain little.
    X = np.random.default_rng(0).normal(size=(200, 25))
    model = SemiparametricSDR().fit(X[:, 1:], X.sum(axis=1))
    assert model.shrinkage_ is None
    assert np.isfinite(model.summary()["stderr"]).all()


@NO_SIGNAL
@pytest.mark.parametrize("signal", [0, 1])
def test_a_store_is_learned_from_all_its_rows_in_five_reads(signal, tmp_path, monkeypatch, request):
    monkeypatch.setattr(pilot, "PILOT_BYTES", 8 * 600 * 150)
    monkeypatch.setattr(shrinking, "n_principal", lambda _: 20)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 600))
    y = signal * np.tanh(X.sum(axis=1) / 12) + 0.2 * rng.normal(size=4000)
    da.from_array(X[:3000], (500, -1)).to_zarr(tmp_path / "X")
    if signal:
        request.getfixturevalue("client")
    model = SemiparametricSDR().fit(da.from_zarr(tmp_path / "X"), da.from_array(y[:3000], 500))
    assert model.n_reads_ <= 5
    assert model.n_components_ == signal
    if signal:
        assert model.score(X[3000:], y[3000:]) > ridge_score(X, y, 3000) + 0.05


def test_nothing_is_as_large_as_the_covariance():
    X, u, _, noise = spectra(60, 5_000)
    tracemalloc.start()
    model = SemiparametricSDR().fit(X, u + 0.1 * noise)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_components_ == 1
    assert peak < 8 * X.nbytes


def test_inference_is_refused_with_its_reason_also_after_saving(tmp_path):
    X, u, _, noise = spectra(200)
    fitted = SemiparametricSDR(controls=[0]).fit(X, np.tanh(2 * u) + 0.1 * noise)
    fitted.save(tmp_path / "model")
    model = dasksdr.load(tmp_path / "model")
    assert "599 standardised columns" in model.shrinkage_ == fitted.shrinkage_
    assert_allclose(model.predict(X), fitted.predict(X))
    for table in model.summary, model.covariance, model.feature_tests, model.control_summary:
        with pytest.raises(ValueError, match="loadings were shrunk"):
            table()
    for method in model.effects, model.predict_interval:
        with pytest.raises(ValueError, match="loadings were shrunk"):
            method(X)
    assert "ridge" in model._repr_html_()


@pytest.mark.parametrize("name", ["SIR", "SAVE", "PHD", "MAVE", "OPG"])
@pytest.mark.parametrize("p", [80, 2001])
def test_what_the_errors_of_width_recommend_works(name, p):
    X = np.random.default_rng(0).normal(size=(70, p))
    y = X[:, 0] + 0.1 * X[::-1, 1]
    with pytest.raises(ValueError, match="se SemiparametricSDR") as error:
        getattr(dasksdr, name)().fit(X, y)
    for advised in {"SemiparametricSDR", "SparseSemiparametricSDR", "LassoSIR"}:
        assert advised in str(error.value)
        if name == "SIR":
            model = getattr(dasksdr, advised)().fit(X, y)
            assert abs(np.corrcoef(model.transform(X)[:, 0], X[:, 0])[0, 1]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smoothing": "per_chunk"}, "Leave it at its default"),
        ({"controls": list(range(30))}, "controls are not shrunk"),
        ({"n_components": 40}, "Too few rows"),
    ],
)
def test_what_cannot_shrink_is_refused(options, message):
    X, u, _, _ = spectra(40, 100)
    with pytest.raises(ValueError, match=message):
        SemiparametricSDR(**options).fit(X, u)


def test_the_gram_matrix_of_many_classes_is_the_sum_over_them():
    rng = np.random.default_rng(0)
    point = Parameters(rng.normal(size=(3, 12)), Basis.empty(3), rng.normal(size=(5, 5)))
    design = Design(point, rng.normal(size=(12, 40)), rng.normal(size=(1, 40)), None)
    weight = rng.random((5, 40))
    parts = [design.by_row(np.sqrt(weight) * own[:, None]) for own in np.eye(5)]
    assert_allclose(design.gram(weight), sum(part @ part.T for part in parts), atol=1e-10)
