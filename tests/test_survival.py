"""SurvivalSDR, against statsmodels' Cox model and against sums taken pair by pair."""

from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import dasksdr
from dasksdr import SurvivalSDR, plot
from dasksdr._blocks.basis import Basis
from dasksdr._blocks.families import FAMILIES
from dasksdr._blocks.hazards import Cohort, HazardLikelihood
from dasksdr._blocks.predictor import Parameters, Sample
from dasksdr._data.graph.block import Block
from dasksdr._fitting.censoring import concordance
from dasksdr._fitting.censoring.cohort import CohortProblem
from dasksdr._fitting.index.time_cells import set_clock
from dasksdr._fitting.survey import pilot
from dasksdr.metrics import subspace_distance

SLOPES = np.array([0.8, -0.4, 0.0, 0.5, -0.3])


def cohort(n, risk=lambda X: X @ SLOPES, seed=0):
    """Weibull times, with censoring that depends on X."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    time = rng.exponential(np.exp(-risk(X))) ** 0.7
    end = rng.exponential(np.exp(0.7 + 0.6 * X[:, 2] - 0.4 * X[:, 0]))
    return X, np.column_stack([np.minimum(time, end), time <= end])


def valley(X):
    return 1.5 * np.abs(X[:, 0] - X[:, 1]) - 1.5


def cox(X, y, **options):
    return PHReg(y[:, 0], X, y[:, 1], ties="efron").fit(**options)


def assert_is_cox(model, peer, within=0.15):
    """For the last two columns as controls, to `within` a standard error."""
    assert model.predictor_.parameters.is_flat
    ratios = peer.params[1:3] / peer.params[0]
    jacobian = np.column_stack([-ratios, np.eye(2), np.zeros((2, 2))]) / peer.params[0]
    stderr = np.sqrt(np.diag(jacobian @ peer.cov_params() @ jacobian.T))
    table = pd.concat([model.summary(anchors=[0]), model.control_summary()])
    stderr = np.append(stderr, peer.bse[3:])
    assert_allclose((table["coef"] - np.append(ratios, peer.params[3:])) / stderr, 0, atol=within)
    assert_allclose(table["stderr"], stderr, rtol=0.03)


X, Y = cohort(1_500, seed=1)


@pytest.fixture(scope="module")
def flat():
    return SurvivalSDR(controls=[3, 4]).fit(X, Y)


# The likelihood


def small_problem(proportional):
    rng = np.random.default_rng(1)
    x, y = cohort(90)
    y[:40, 0] = np.round(y[:40, 0], 1)  # some ties, and some zeros
    clock = set_clock(Block(x, y), proportional)
    k, terms = len(clock.hazards), clock.ramps.shape[1]
    z = np.vstack([np.zeros((terms, 90)), x[:, 4]])
    rows = Sample(x[:, :4].T.copy(), z, None, clock.events(y), rng.uniform(0.5, 2, 90))
    likelihood = HazardLikelihood(FAMILIES["cox"], np.ones((k, 1)), True)
    basis = replace(Basis.over(rows.x[:1]), degrees=np.array([[2], [3]]))
    point = Parameters(np.full((1, 4), 0.5), basis, 0.3 * rng.normal(size=(k, terms + 5)))
    return CohortProblem(Cohort.of(rows, clock, y), likelihood), point


def shifted(point, change):
    split = point.coefficients.size
    coefficients = point.coefficients + change[:split].reshape(point.coefficients.shape)
    return Parameters(point.directions + change[split:], point.basis, coefficients)


def naive_deviances(problem, point):
    """From a table of every row in every cell."""
    rows, clock = problem.sample, problem.sample.clock
    k, length = clock.hazards.shape
    levels = point.coefficients[:, 1 : 1 + clock.ramps.shape[1]] @ clock.ramps.T
    hazards = (clock.hazards * np.exp(levels)).reshape(-1, 1)
    hazards = hazards * np.exp(problem.eta(point)).repeat(length, axis=0)
    exposure = np.clip(rows.cell + rows.share - np.arange(k * length)[:, None], 0, 1)
    at_exit = np.log(hazards[rows.cell, np.arange(len(rows))])
    return 2 * rows.weight * ((hazards * exposure).sum(axis=0) - rows.y.sum(axis=0) * (1 + at_exit))


@pytest.mark.parametrize("proportional", [True, False])
def test_the_sums_are_the_derivatives_of_the_naive_likelihood(proportional):
    problem, point = small_problem(proportional)
    sums, steps = problem.sums(point, exact=True), 1e-5 * np.eye(point.size)
    assert sums.deviance == pytest.approx(naive_deviances(problem, point).sum())

    def slopes(func):
        return np.array([func(shifted(point, -h)) - func(shifted(point, h)) for h in steps]) / 2e-5

    scores, design = (
        slopes(lambda at: naive_deviances(problem, at) / 2),
        problem.sample.design(point),
    )
    residual = problem.likelihood.working(problem.sample, design.eta).residual
    assert_allclose(design.scores(residual), scores, atol=1e-6)
    assert_allclose(sums.score, scores.sum(axis=1), atol=1e-6)
    hessian, split = slopes(lambda at: problem.sums(at, False).score), point.coefficients.size
    assert_allclose(sums.gram[:split, :split], hessian[:split, :split], atol=1e-5)
    assert_allclose(sums.gram[:, split:] - sums.bending, hessian[:, split:], atol=1e-5)


# A flat link is Cox's model


def test_a_flat_link_is_coxs_model(flat):
    peer = cox(X, Y)
    assert_is_cox(flat, peer)
    assert (flat.n_components_, flat.family_, flat.n_events_) == (1, "cox", Y[:, 1].sum())
    assert np.std(flat.predict(X) - X @ peer.params) < 0.01
    assert (flat.feature_tests()["p_value"] < 1e-3).tolist() == [True, True, False, True, True]


@pytest.mark.parametrize("step", [0.02, 0.25])
def test_tied_times_and_times_of_zero(step):
    y = np.column_stack([np.floor(Y[:, 0] / step) * step, Y[:, 1]])
    assert np.sum((y[:, 0] == 0) & (y[:, 1] == 1)) > 5
    assert_is_cox(SurvivalSDR(1, controls=[3, 4]).fit(X, y), cox(X, y), within=0.2)


def test_no_censoring():
    y = np.column_stack([Y[:, 0], np.ones(len(Y))])
    model, peer = SurvivalSDR(1, controls=[3, 4]).fit(X, y), cox(X, y)
    assert_allclose(model.control_summary()["coef"], peer.params[3:], atol=0.01)
    assert np.isfinite(SurvivalSDR(1, bandwidth=1.0).fit(X, y).predict(X)).all()


def test_censoring_at_a_round_number_is_no_fill_value():
    late = Y[:, 0] > 1
    y = np.column_stack([np.where(late, 9999, 100 * Y[:, 0]), Y[:, 1] * ~late])
    assert_is_cox(SurvivalSDR(1, controls=[3, 4]).fit(X, y), cox(X, y))
    y[np.flatnonzero(late)[:3], 1] = 1
    with pytest.raises(ValueError, match=r"9999.*fill value"):
        SurvivalSDR().fit(X, y)


def test_the_unit_of_time_does_not_matter(flat):
    other = SurvivalSDR(controls=[3, 4]).fit(X, Y * [365.25, 1])
    assert_allclose(other.predict(X), flat.predict(X), atol=1e-8)


def test_weights_act_as_repeats():
    counts = np.where(X[:, 0] * Y[:, 0] > 0.2, 3, 1)
    model = SurvivalSDR(1, controls=[3, 4]).fit(X, Y, sample_weight=0.1 * counts)
    repeated = SurvivalSDR(1, controls=[3, 4]).fit(X.repeat(counts, 0), Y.repeat(counts, 0))
    ours, theirs = (pd.concat([m.summary([0]), m.control_summary()]) for m in (model, repeated))
    assert_allclose(ours["coef"], theirs["coef"], atol=0.25 * ours["stderr"].min())


def test_clusters_get_robust_errors():
    rng = np.random.default_rng(2)
    groups = np.arange(2_000) // 10
    x, noise = rng.normal(size=(2_000, 5)), rng.normal(size=(2, 200))[:, groups]
    x[:, 4] = noise[0]
    y = np.column_stack([rng.exponential(np.exp(-x @ SLOPES - noise[1])), rng.random(2_000) < 0.8])
    table = SurvivalSDR(1, controls=[3, 4]).fit(x, y, groups=groups).control_summary()
    naive = cox(x, y)
    assert table["stderr"].iloc[1] > 1.7 * naive.bse[4]
    assert_allclose(table["stderr"], naive_cluster_errors(x, y, naive, groups)[3:], rtol=0.08)


def naive_cluster_errors(x, y, fit, groups):
    """Lin and Wei's, from a table of who is at risk at each event."""
    ratio, events = np.exp(x @ fit.params), np.flatnonzero(y[:, 1])
    shares = (y[:, 0] >= y[events, :1]) * ratio
    shares /= shares.sum(axis=1, keepdims=True)
    means = shares @ x
    scores = shares.T @ means - shares.sum(axis=0)[:, None] * x
    scores[events] += x[events] - means
    influence = pd.DataFrame(scores).groupby(groups).sum().to_numpy() @ fit.cov_params()
    return np.linalg.norm(influence, axis=0)


def test_factors():
    stage = pd.cut(X[:, 3], [-9, -0.5, 0.5, 9], labels=["I", "II", "III"]).astype(str)
    frame = pd.DataFrame(X[:, :3], columns=list("abc")).assign(stage=stage)
    model = SurvivalSDR(1, controls="stage").fit(frame, Y)
    table, peer = model.control_summary(), cox(pd.get_dummies(frame, drop_first=True) * 1.0, Y)
    assert table.index.tolist() == ["stage[II]", "stage[III]"]
    assert_allclose(table["coef"], peer.params[3:], atol=0.01)
    assert model.feature_tests().loc["stage", "df"] == 2


# Beyond Cox's model


def test_a_u_shaped_risk():
    x, y = cohort(1_000, valley)
    model = SurvivalSDR().fit(x, y)
    assert model.n_components_ == 1
    assert subspace_distance(model.components_, [[1, -1, 0, 0, 0]]) < 0.12
    assert np.std(model.predict(x) - valley(x)) < 0.25


def test_two_indices_with_little_noise():
    x, y = cohort(600, lambda x: 4 * x[:, 0] + 2 * x[:, 0] * x[:, 1])
    model = SurvivalSDR().fit(x, y)
    assert model.converged_ and subspace_distance(model.components_, np.eye(2, 5)) < 0.15


def test_crossing_hazards():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3_000, 4))
    shape = np.exp(0.5 * (x[:, 0] + x[:, 1]))
    time, end = rng.weibull(shape), rng.exponential(np.exp(1.3 + 0.5 * x[:, 2]))
    y = np.column_stack([np.minimum(time, end), time <= end])
    model = SurvivalSDR(subspace="central", controls=[3]).fit(x, y)
    assert subspace_distance(model.components_, [[1, 1, 0, 0]]) < 0.12
    times = np.array([0.3, 1.0, 1.6])
    assert (
        np.abs(model.predict_survival(x, times) - np.exp(-(times ** shape[:, None]))).mean() < 0.03
    )
    table = model.control_summary()
    assert table.index.get_level_values("period").tolist() == model.periods_.tolist()
    assert table["z"].abs().max() < 3.5
    effects = model.effects(x)["effect"].unstack()["x0"]
    assert effects.iloc[0] < -0.3 and effects.iloc[-1] > 0.3


def test_censoring_alone_is_no_signal():
    x, y = cohort(1_000, lambda x: 0 * x[:, 0])
    with pytest.warns(dasksdr.NoSignalWarning):
        model = SurvivalSDR().fit(x, y)
    curve = SurvfuncRight(*y.T)
    some = slice(0, -20, 25)
    assert_allclose(
        model.predict_survival(x[:1], curve.surv_times[some])[0], curve.surv_prob[some], atol=0.005
    )
    assert model.score(x, y) == 0.5


# Curves and concordance


def test_curves_are_breslows(flat):
    ratio, events = np.exp(X @ cox(X, Y).params), Y[Y[:, 1] > 0, 0]
    jumps = 1 / ((Y[:, 0] >= events[:, None]) @ ratio)
    times = np.array([0, 0.1, 0.5, 1, 2])
    expected = np.exp(-np.outer(ratio, (events <= times[:, None]) @ jumps))
    assert_allclose(flat.predict_survival(X, times), expected, atol=0.012)


def test_curves_keep_the_container(flat):
    curves = flat.predict_survival(X, [0.5, 1])
    frame = flat.predict_survival(pd.DataFrame(X), [0.5, 1])
    assert frame.columns.tolist() == [0.5, 1]
    lazy = flat.predict_survival(xr.DataArray(X, dims=["id", "feature"]).chunk(id=400), [0.5, 1])
    assert lazy.dims == ("id", "time") and lazy.chunks and lazy["time"].values.tolist() == [0.5, 1]
    assert_allclose(lazy, curves)
    assert_allclose(flat.predict_survival(X, 1), curves[:, 1:])


@pytest.mark.parametrize("times", [[-1], [np.nan], [1e3], [], [[1]], ["1"]])
def test_times_that_cannot_be_predicted(flat, times):
    with pytest.raises(ValueError, match="times"):
        flat.predict_survival(X, times)


def naive_concordance(y, risk, weight):
    time, event = y.T
    outlives = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pairs = np.outer(weight * event, weight) * outlives
    return np.sum(pairs * (1 + np.sign(risk[:, None] - risk)) / 2) / pairs.sum()


@pytest.mark.parametrize("digits", [0, 1, 8])
def test_concordance(flat, monkeypatch, digits):
    x, y, weight = X.round(digits), Y.round(digits), np.exp(X[:, 1])
    expected = naive_concordance(y, flat.predict(x), weight)
    assert flat.score(x, y, weight) == pytest.approx(expected, abs=1e-9)
    lazy = da.from_array(x, (400, -1))
    assert flat.score(lazy, y, weight) == pytest.approx(expected, abs=1e-9)
    monkeypatch.setattr(concordance, "EXACT_ROWS", 100)
    monkeypatch.setattr(concordance, "SAMPLED_ROWS", 700)
    assert flat.score(lazy, y, weight) == pytest.approx(expected, abs=1e-3)


# Effects and figures


def test_effects_are_coxs_coefficients(flat):
    table, peer = flat.effects(X), cox(X, Y)
    assert_allclose(table["effect"], peer.params, atol=0.005)
    assert np.all((table["stderr"] > 0.97 * peer.bse) & (table["stderr"] < 1.3 * peer.bse))


def test_the_report_and_the_other_plots(flat):
    facts = flat.report().facts
    assert facts["Outcome"].startswith(f"{Y[:, 1].sum():,.0f} events")
    assert "proportional" in facts["Family"] and "Cox's" in facts["Held-out fit"]
    with pytest.raises(TypeError, match="hazard_ratio"):
        plot.link(flat, X, Y)
    assert not hasattr(flat, "predict_interval")


def test_the_hazard_ratio_is_drawn_with_a_band_about_the_truth():
    x, y = cohort(2_000, lambda x: (x[:, 0] - x[:, 1]) ** 2 / 4 + x[:, 4])
    x = (x - x.mean(axis=0)) * [1e-6, 1, 1e6, 1, 1] + 5
    plt.switch_backend("agg")
    ax = plot.hazard_ratio(SurvivalSDR(controls=[4]).fit(x, y), 0.99)
    index, curve = ax.lines[-1].get_data()
    band = ax.collections[0].get_paths()[0].vertices
    margin = np.array([band[band[:, 0] == u, 1].max() for u in index]) - curve
    plt.close()
    assert np.mean(np.abs(curve - index**2 / 2) <= margin + 0.02) > 0.9
    assert margin[np.abs(index).argmin()] < 1e-6 and 0.1 < margin[np.abs(index) < 2].max() < 0.5
    with pytest.raises(TypeError, match="no hazards"):
        plot.hazard_ratio(dasksdr.SIR(1).fit(x, y[:, 0]))


# Containers, and data larger than the pilot

TIME, EVENT = Y[:, 0], Y[:, 1] > 0
FRAME = pd.DataFrame({"days": TIME, "died": EVENT})


@pytest.mark.parametrize(
    "y",
    [
        FRAME,
        np.rec.fromarrays([EVENT, TIME], names=["Status", "Survival_in_days"]).view(np.ndarray),
        FRAME.to_records(index=False),
        (TIME, EVENT),
        (FRAME["days"], FRAME["died"]),
        tuple(dd.from_pandas(FRAME, npartitions=3)[name] for name in FRAME),
        (da.from_array(TIME, 500), EVENT),
        (xr.DataArray(TIME, dims="id"), xr.DataArray(EVENT, dims="id")),
    ],
    ids=lambda y: type(y[0] if isinstance(y, tuple) else y).__name__,
)
def test_forms_of_y(flat, y):
    model = SurvivalSDR(1, controls=[3, 4]).fit(X, y)
    assert_allclose(model.predict(X), flat.predict(X), atol=1e-8)
    assert model.score(X, y) == flat.score(X, y) == pytest.approx(flat.score(X, Y))


def test_a_store_sorted_by_time_gives_the_fit_in_memory(tmp_path, monkeypatch):
    x, y = cohort(30_000, lambda x: valley(x) + 0.5 * x[:, 4])
    order = np.argsort(y[:, 0])
    whole = SurvivalSDR(1, controls=[4]).fit(x, y)
    monkeypatch.setattr(pilot, "PILOT_ROWS", 5_000)
    dasksdr.to_zarr(da.from_array(x[order], (4_000, -1)), y[order], tmp_path / "cohort.zarr")
    model = SurvivalSDR(1, controls=[4]).fit(*dasksdr.open_zarr(tmp_path / "cohort.zarr"))
    assert model.n_reads_ <= 4
    ours, theirs = (pd.concat([m.summary([0]), m.control_summary()]) for m in (model, whole))
    assert_allclose((ours["coef"] - theirs["coef"]) / theirs["stderr"], 0, atol=0.5)
    assert_allclose(ours["stderr"], theirs["stderr"], rtol=0.08)


def test_censoring_is_no_signal_in_rows_beyond_the_pilot(monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 500)
    with pytest.warns(dasksdr.NoSignalWarning):
        SurvivalSDR().fit(*cohort(60_000, lambda x: 0 * x[:, 0]))


# Bad input


def spoiled(row, column, value):
    y = Y.copy()
    y[row, column] = value
    return y


BAD = {
    "negative times": spoiled(7, 0, -1),
    "runs from 0 to 2": spoiled(7, 1, 2),
    "runs from 1 to 2": np.add(Y, [0, 1]),
    "values between": spoiled(7, 1, 0.5),
    "no events": Y * [1, 0],
    "swap them": Y[:, ::-1],
    "column": Y[:, 0],
    "two fields": FRAME.to_records(),
    "different indexes": (FRAME["days"], FRAME["died"][::-1]),
    "NaN": spoiled(7, 1, np.nan),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_outcomes_are_refused(flat, monkeypatch, message):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 100)  # which misses the one bad row
    for call in SurvivalSDR().fit, flat.score:
        with pytest.raises(ValueError, match=message):
            call(X, BAD[message])


def test_incomplete_rows_can_be_dropped():
    y = spoiled(7, 0, np.nan)
    model = SurvivalSDR(1, missing="drop").fit(X, y)
    assert model.n_dropped_ == 1
    assert model.score(X, y) == model.score(np.delete(X, 7, 0), np.delete(y, 7, 0))


def test_events_too_rare_for_the_pilot(monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 100)
    with pytest.raises(ValueError, match="too rare"):
        SurvivalSDR().fit(*cohort(20_000, lambda x: x[:, 0] - 9))
