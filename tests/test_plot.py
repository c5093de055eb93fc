import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.collections import PolyCollection
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import dasksdr
from dasksdr import datasets, plot

plt.switch_backend("agg")

NAMES = ["$x$", "_a", "<b>", r"$\broken{$", "e", "f"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def single_index(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 3))
    return X, np.tanh(2 * (X[:, 0] + X[:, 1])) + rng.uniform(-0.2, 0.2, n)


@pytest.fixture(scope="module")
def single():
    return dasksdr.SemiparametricSDR(1, missing="drop").fit(*single_index(3_000))


@pytest.fixture(scope="module")
def table():
    X, y, _ = datasets.make_example2(2_000, n_features=6)
    return pd.DataFrame(X * [1e-6, 1, 1e6, 1, 1, 1], columns=NAMES), pd.Series(y, name="$y^$")


@pytest.fixture(scope="module")
def sparse(table):
    return dasksdr.SparseSemiparametricSDR().fit(*table)


def cells(ax):
    return ax.collections[0].get_array().filled(0)


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def shown(text):
    return text.get_text().replace(r"\$", "$")


def test_density_and_means_match_numpy(single):
    X, y = single_index(3_000)
    ax = plot.link(single, X, y)
    corners, index = ax.collections[0].get_coordinates(), single.transform(X)[:, 0]
    expected = np.histogram2d(y, index, [corners[:, 0, 1], corners[0, :, 0]])[0]
    assert_array_equal(cells(ax), expected)
    assert expected.sum() == 3_000
    assert ax.get_title("right") == ""
    # The index has unit variance, and x₁ + x₂ has variance 2/3.
    for label, tolerance in [("Fitted link", 0.15), ("Binned mean", 0.1)]:
        u, mean = line(ax, label)
        assert_allclose(mean, np.tanh(2 * u * np.sqrt(2 / 3)), atol=tolerance)


@pytest.mark.parametrize(("n", "reads"), [(5_000, 1), (150_000, 2)])
def test_lazy_equals_in_memory_and_counts_every_complete_row(single, count_computes, n, reads):
    X, y = single_index(n)
    X[:100, 0] = y[50:300] = np.nan
    eager = plot.link(single, X, y)
    with count_computes() as computes:
        lazy = plot.link(single, da.from_array(X, (n // 7, 2)), da.from_array(y, n // 3))
    assert computes.count == reads
    assert cells(lazy).sum() == n - 300
    assert_array_equal(cells(lazy), cells(eager))
    assert_allclose(line(lazy, "Binned mean"), line(eager, "Binned mean"))


def test_a_cube_equals_its_table(single):
    X, y = single_index(600)
    cube = xr.DataArray(X.reshape(20, 30, 3), dims=["t", "s", "feature"]).chunk(s=10)
    response = xr.DataArray(y.reshape(20, 30), dims=["t", "s"])
    assert_array_equal(cells(plot.link(single, cube, response)), cells(plot.link(single, X, y)))


def test_weights_shape_the_density(single):
    X, y = single_index(2_000)
    ax = plot.link(single, X, y, np.where(y > 0, 3e-9, 1e-9))
    heights = ax.collections[0].get_coordinates()[1:, 0, 1]
    share = 3 * np.sum(y > 0) / np.sum(np.where(y > 0, 3, 1))
    assert cells(ax).sum() == pytest.approx(2_000)
    assert cells(ax)[heights > 0].sum() / 2_000 == pytest.approx(share, abs=0.02)


def test_heavy_tails_are_left_out_and_reported(single):
    X, y = single_index(10_000)
    y += np.random.default_rng(0).standard_cauchy(len(y))
    X[0], y[1] = 1e30, 1e30
    ax = plot.link(single, X, y)
    assert np.abs([*ax.get_xlim(), *ax.get_ylim()]).max() < 25
    assert ax.get_title("right") == f"{1 - cells(ax).sum() / len(y):.1%} of rows lie outside"


@pytest.mark.parametrize("threshold", [0, 1.15])
def test_binary_response_fills_two_bands_even_if_rare(single, threshold):
    X, y = single_index(4_000)
    counts = cells(plot.link(single, X, y > threshold)).sum(axis=1)
    assert counts[[0, -1]].tolist() == [np.sum(y <= threshold), np.sum(y > threshold)]


def test_integers_draw_no_stripes(single):
    X, _ = single_index(6_000)
    counts = cells(plot.link(single, X, np.arange(6_000) % 200)).sum(axis=1)
    assert np.ptp(counts[:-1]) == 0


@pytest.mark.parametrize(("d", "shape"), [(1, (2, 1)), (2, (2, 3)), (3, (2, 4))])
def test_moment_method_with_several_responses(d, shape):
    X, _ = single_index(2_000)
    y = np.column_stack([X[:, 0], X[:, 1] + 10])
    axes = plot.link(dasksdr.SIR(d).fit(X, y), X, y)
    assert axes.shape == shape
    for row, centre in zip(axes, [0, 10], strict=True):
        assert len(row[0].lines) == 1
        assert line(row[0], "Binned mean")[1].mean() == pytest.approx(centre, abs=0.2)


def test_contours_follow_the_link_whatever_the_scales(sparse, table):
    X, y = table
    _, given = plt.subplots(1, 3)
    axes = plot.link(sparse, X, y, ax=given)
    assert list(axes) == list(given)
    contours = axes[2].collections[1]
    # Rows of X are combined into rows that have the contours' indices.
    mixing = np.linalg.lstsq(sparse.transform(X), X - sparse.mean_)[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        rows = pd.DataFrame(sparse.mean_ + path.vertices @ mixing, columns=NAMES)
        assert np.median(sparse.predict(rows)) == pytest.approx(level, abs=0.3)


def test_loadings_are_the_summary_per_standard_deviation(sparse):
    axes = plot.loadings(sparse, anchors=NAMES[:2], level=0.9)
    summary, scale = sparse.summary(NAMES[:2], 0.9), dict(zip(NAMES, sparse.scale_, strict=True))
    names = [shown(label) for label in axes[0].get_yticklabels()]
    assert sorted(names) == sorted(NAMES[:4])
    for k, ax in enumerate(axes):
        drawn = {names[int(s[0, 1])]: s[:, 0] for s in ax.collections[0].get_segments() if len(s)}
        assert drawn.keys() == set(summary.loc[k].index)
        for name, interval in drawn.items():
            expected = summary.loc[(k, name), ["lower", "upper"]] * scale[name] / scale[NAMES[k]]
            assert_allclose(interval, expected)


def test_loadings_of_thousands_of_features_show_those_kept():
    model = dasksdr.LassoSIR(1).fit(*datasets.make_example1(600, n_features=2_000)[:2])
    ax = plot.loadings(model, max_features=3)
    standardised = model.components_[0] * model.scale_
    largest = np.argsort(-np.abs(standardised))[:3]
    assert [shown(label) for label in ax.get_yticklabels()] == [f"x{j}" for j in largest]
    assert_allclose(ax.lines[-1].get_xdata(), standardised[largest])
    assert ax.get_ylabel() == f"Largest 3 of {model.get_support().sum()}"


def test_names_are_not_read_as_mathematics(sparse, table):
    for axes in [plot.link(sparse, *table), plot.loadings(sparse), plot.lasso_path(sparse)]:
        axes[0].figure.draw_without_rendering()  # raises if a name is parsed


def test_lasso_path_passes_through_its_knots(sparse):
    ax = plot.lasso_path(sparse)[0]
    kept = np.setdiff1d(np.flatnonzero(sparse.coef_[0]), sparse.anchors_)
    assert {shown(text) for text in ax.texts} == {NAMES[j] for j in kept}
    assert ax.lines[-1].get_xdata()[0] == sparse.alpha_
    positive = sparse.alphas_ > 0
    for text in ax.texts:
        (curve,) = [line for line in ax.lines if line.get_color() == text.get_color()]
        expected = sparse.coef_path_[positive, 0, NAMES.index(shown(text))]
        assert_allclose(np.interp(sparse.alphas_[positive], *curve.get_data()), expected)


def test_dimension_and_convergence_draw_their_tables(sparse, table):
    for model, column in [(sparse, "r2"), (dasksdr.SIR().fit(*table), "eigenvalue")]:
        ax = plot.dimension(model)
        assert_allclose(ax.containers[0].datavalues, model.dimension_evidence_.loc[1:, column])
        assert ax.get_title() == f"{model.n_components_} chosen"
    steps = line(plot.convergence(sparse), "All rows")[1]
    assert_allclose(steps, sparse.history_.query("stage == 'final'")["step"])


@pytest.mark.parametrize("anchors", [None, NAMES[:2]])
def test_link_and_loadings_show_the_same_indices(sparse, table, anchors):
    X, y = table
    links, loadings = (
        plot.link(sparse, X, y, anchors=anchors),
        plot.loadings(sparse, anchors=anchors),
    )
    standardised = (X - sparse.mean_) / sparse.scale_
    names = [shown(label) for label in loadings[0].get_yticklabels()]
    for link, loading in zip(links, loadings, strict=False):
        assert link.get_xlabel() == loading.get_title()
        dots = np.vstack([dots.get_xydata() for dots in loading.lines[1:]])
        index = standardised[[names[int(row)] for row in dots[:, 1]]] @ np.nan_to_num(dots[:, 0])
        corners = link.collections[0].get_coordinates()
        assert_array_equal(
            cells(link), np.histogram2d(y, index, [corners[:, 0, 1], corners[0, :, 0]])[0]
        )


def band(ax):
    """The abscissae of the shaded band, and its ends."""
    (shape,) = [shape for shape in ax.collections if isinstance(shape, PolyCollection)]
    ends = pd.DataFrame(shape.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    return ends.index.to_numpy(), ends.to_numpy().T


def test_the_band_is_the_interval_for_the_mean_and_the_bars_are_standard_errors(single):
    X, y = single_index(3_000)
    ax = plot.link(single, X, y, level=0.9)
    grid, ends = band(ax)
    rows = (
        single.mean_
        + np.outer(grid, np.linalg.pinv(single.components_ * single.scale_)) * single.scale_
    )
    assert_allclose(ends, single.predict_interval(rows, 0.9), atol=1e-6)
    bars = np.array(ax.collections[-1].get_segments())
    index, middle = single.transform(X)[:, 0], bars[len(bars) // 2]
    near = y[np.abs(index - middle[0, 0]) < np.diff(bars[:, 0, 0]).mean() / 2]
    assert np.ptp(middle[:, 1]) / 2 == pytest.approx(1.645 * near.std() / len(near) ** 0.5, rel=0.1)


@pytest.fixture(scope="module")
def cohort():
    """A rare event, whose risk a confounder raises."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=["dose", "noise", "age"])
    X["age"] += X["dose"]
    X["site"] = rng.choice(["$a", "b", "c"], len(X))
    risk = expit(0.4 * X["dose"] + 0.6 * X["age"] + (X["site"] == "b") - 4)
    y = pd.Series(np.where(rng.random(len(X)) < risk, "yes", "no"), name="ill")
    return dasksdr.SDRClassifier(1, controls="age").fit(X, y), X, y


def test_a_rare_event_is_drawn_to_the_scale_of_its_adjusted_curve(cohort):
    ax = plot.link(*cohort)
    index, mean = line(ax, "Binned mean")
    curve = np.interp(index, *line(ax, "Fitted link"))
    assert ax.get_ylabel() == "P(ill = yes), adjusted"
    assert curve.max() < ax.get_ylim()[1] < 0.5
    bars = np.array(ax.collections[-1].get_segments())[:, :, 1]
    assert np.mean((bars[:, 0] <= curve) & (curve <= bars[:, 1])) > 0.8
    assert np.abs(mean - curve)[np.abs(index) < 1.5].max() < 0.03


def test_means_of_a_rate_are_events_over_exposure():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5_000)
    time = rng.exponential(np.exp(1 - x / 2))
    X = np.column_stack([x, np.log(np.minimum(time, 1))])  # an event ends the exposure
    model = dasksdr.SemiparametricSDR(1, family="poisson", offset=1).fit(X, time < 1)
    ax = plot.link(model, X, time < 1)
    index, mean = line(ax, "Binned mean")
    assert np.median(mean / np.interp(index, *line(ax, "Fitted link"))) == pytest.approx(1, abs=0.1)


def test_effect_draws_the_mean_prediction_with_the_feature_set(cohort):
    model, X, _ = cohort
    ax = plot.effect(model, X, "dose")
    grid, means = line(ax, "Adjusted mean")
    assert_allclose(grid[[0, -1]], X["dose"].quantile([0.01, 0.99]))
    expected = [model.predict_proba(X.assign(dose=dose))[:, 1].mean() for dose in grid[::8]]
    assert_allclose(means[::8], expected)
    lower, upper = band(ax)[1]
    assert np.all((lower > 0) & (lower < means) & (means < upper))

    ax = plot.effect(model, dd.from_pandas(X, npartitions=3), "site")
    assert [shown(label) for label in ax.get_xticklabels()] == ["$a", "b", "c"]
    means = line(ax, "Adjusted mean")[1]
    assert_allclose(means[1:] - means[0], model.effects(X)["effect"].iloc[-2:])


def test_effect_without_standard_errors_has_no_band():
    X, y = single_index(500)
    model = dasksdr.OPG(1).fit(X, y)
    ax = plot.effect(model, X, 0)
    grid, means = line(ax, "Adjusted mean")
    assert means[0] == pytest.approx(model.predict(X * [0, 1, 1] + [grid[0], 0, 0]).mean())
    assert not ax.collections


def test_no_signal_has_only_its_evidence():
    X, y = single_index(500)[0], np.random.default_rng(1).normal(size=500)
    with pytest.warns(dasksdr.NoSignalWarning):
        model = dasksdr.SIR().fit(X, y)
    assert plot.dimension(model).get_title() == "None chosen"
    with pytest.raises(ValueError, match="no components to draw"):
        plot.link(model, X, y)


def test_errors_say_what_is_lacking(single):
    X, y = single_index(300)
    sir = dasksdr.SIR(1).fit(X, y)
    for call, error, message in [
        (lambda: plot.loadings(dasksdr.SIR()), NotFittedError, "not fitted"),
        (lambda: plot.loadings(make_pipeline(sir)), TypeError, "pass that step"),
        (lambda: plot.loadings(sir, anchors=[0]), ValueError, "no anchors"),
        (lambda: plot.loadings(sir, max_features=0), ValueError, "at least 1"),
        (lambda: plot.effect(sir, X, 0), ValueError, "has no link"),
        (lambda: plot.effect(single, X, "dose"), ValueError, "neither the name"),
        (lambda: plot.dimension(sir), ValueError, "n_components='auto'"),
        (lambda: plot.dimension(single), ValueError, "n_components='auto'"),
        (lambda: plot.convergence(sir), ValueError, "no history_"),
        (lambda: plot.lasso_path(single), ValueError, "no Lasso path"),
        (lambda: plot.link(sir, X[:, :2], y), ValueError, "expecting 3 features"),
        (lambda: plot.link(sir, X, X), ValueError, "the fit had 1"),
        (lambda: plot.link(sir, X, np.where(y > 0, np.nan, y)), ValueError, "missing='drop'"),
        (lambda: plot.link(sir, X, y, ax=plt.subplots(2)[1]), ValueError, "has 1 panel"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_matplotlib_is_optional():
    script = """
import sys, dasksdr
model = dasksdr.SIR(1).fit(*dasksdr.datasets.make_example1(200)[:2])
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None  # Python's way to make a module unavailable
dasksdr.plot.loadings(model)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install matplotlib" in result.stderr.splitlines()[-1]


def test_the_link_of_blocks_that_are_encoded_in_slices(small_pilot, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=9_000), "site": rng.choice([*"abcdefgh"], 9_000)})
    y = np.sin(X["x"]) + 0.1 * rng.normal(size=len(X))
    model = dasksdr.SemiparametricSDR(1).fit(X, y)
    whole = plot.link(model, X, y)
    monkeypatch.setattr("dasksdr._data.graph.chunking.IN_MEMORY_BYTES", 80_000)
    sliced = plot.link(model, X, y)
    assert whole.lines
    for line, same in zip(whole.lines, sliced.lines, strict=True):
        assert_allclose(line.get_xydata(), same.get_xydata())
