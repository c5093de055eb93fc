"""Models that dasksdr 0.1.0 saved, against the results that it gave."""

import json
import pickle
import shutil
from functools import cache
from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_saving import assert_same, holds_any, results

import dasksdr
from dasksdr._data.stores.model_store import read_model, write_model

plt.switch_backend("agg")

STORED = Path(__file__).parent / "stored"
EIGHT = ["d2", "sparse", "MAVE", "OPG", "SIR", "SAVE", "PHD", "LassoSIR"]
CASES = [
    *EIGHT,
    *(f"d{d}" for d in (0, 1, 3, 4, 5, 6, 7)),
    *("one_feature", "no_reduction", "redundant", "responses", "central", "groups"),
    *("heavy_tails", "discrete", "binary", "fitted_start", "sparse_d0", "sparse_axes"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(STORED / "models_v1.zip", folder / "first")
    shutil.unpack_archive(STORED / "more_models_v1.tar.xz", folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def case(folder):
    @cache
    def model_and_results(name):
        with np.load(folder / f"{name}.npz") as expected:
            return dasksdr.load(folder / name), dict(expected)

    return model_and_results


def assert_close_predictions(ours, theirs):
    """At every row, not just on average."""
    assert (np.abs(np.asarray(ours) - theirs) <= 0.01 * np.std(theirs, axis=0) + 1e-15).all()


@pytest.mark.parametrize("name", ["SemiparametricSDR", "SparseSemiparametricSDR", "MAVE", "SIR"])
def test_models_of_named_features(folder, name):
    expected = json.loads((STORED / "models_v1.json").read_text())
    model = dasksdr.load(folder / "first" / name)
    found = results(model, pd.DataFrame(expected["X"]))
    assert type(model).__name__ == name
    assert model.columns_.tolist() == list("abcde")
    assert found.keys() == expected[name].keys()
    if "predict" in found:
        assert_close_predictions(found.pop("predict"), expected[name]["predict"])
    for method, values in found.items():
        assert_allclose(values, expected[name][method], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_the_results_are_those_of_the_release(case, name):
    model, expected = case(name)
    assert_allclose(model.transform(expected["X"]), expected["transform"], rtol=1e-9, atol=1e-9)
    if "predict" in expected:
        assert_close_predictions(model.predict(expected["X"]), expected["predict"])
    for table in {"summary", "feature_tests"} & expected.keys():
        assert_allclose(getattr(model, table)(), expected[table], rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("name", ["d0", "d7", "responses", "fitted_start", "sparse", "MAVE", "SIR"])
def test_it_can_be_saved_again(case, name, tmp_path):
    model, expected = case(name)
    model.save(tmp_path / "model")
    loaded = dasksdr.load(tmp_path / "model")
    assert_same(loaded, model)
    if "predict" in expected:
        assert_array_equal(loaded.predict(expected["X"]), model.predict(expected["X"]))


@pytest.mark.parametrize("name", ["d2", "heavy_tails", "central"])
def test_the_responses_that_format_1_held_are_gone(case, folder, name):
    model, expected = case(name)
    y = expected["y"]
    standardised = (y - y.mean()) / y.std()
    # At a node that has just one row, the sum of w·y over that of w.
    sums = read_model(folder / name)["predictor_link_binned"].values
    sums = sums[sums[:, 1] > 0]
    lone = sums[:, -1 - model.n_components_] / sums[:, 1]
    assert np.isclose(lone[:, None], standardised, rtol=1e-13, atol=0).any()
    assert not holds_any(model, [y, standardised])


@pytest.mark.parametrize("name", EIGHT)
def test_it_has_todays_attributes_and_refits(case, name):
    model, expected = case(name)
    X, y = expected["X"][:100], expected["y"][-100:]
    y = np.round(np.abs(y))  # counts, which the release fitted on their own scale
    refitted = pickle.loads(pickle.dumps(model)).set_params(n_components=1).fit(X, y)
    assert {key for key in vars(refitted) if key.endswith("_")} <= vars(model).keys()
    assert getattr(refitted, "family_", "gaussian") == getattr(model, "family_", "gaussian")


def test_lazy_and_incomplete_rows(case, folder):
    model, X = dasksdr.load(folder / "d3").set_params(missing="drop"), case("d3")[1]["X"].copy()
    expected = model.predict(X)
    X[3, 0] = expected[3] = np.nan
    assert_allclose(model.predict(da.from_array(X, chunks=(70, -1))).compute(), expected)


@pytest.mark.parametrize("name", ["d1", "groups", "responses", "sparse", "MAVE"])
def test_it_is_displayed_and_drawn(case, name):
    model, expected = case(name)
    X, y = expected["X"][:100], expected["y"][-100:]
    assert model.score(X, y) > 0.5
    assert type(model).__name__ in model._repr_html_()
    report = str(model.report())
    assert "400" in report
    assert "nan" not in report.lower().split()
    assert np.ravel(dasksdr.plot.link(model, X, y))[0].lines
    for draw in dasksdr.plot.loadings, dasksdr.plot.convergence:
        assert np.ravel(draw(model))[0].has_data()
    plt.close("all")


@pytest.mark.parametrize("name", ["d0", "d2", "sparse"])
def test_what_needs_more_than_was_saved_says_to_refit(case, name):
    model, expected = case(name)
    assert dasksdr.plot.effect(model, expected["X"], 0).lines  # with no band
    plt.close("all")
    for method in model.effects, model.predict_interval, lambda X: model.control_summary():
        with pytest.raises(ValueError, match="Refit"):
            method(expected["X"])
    if name != "d0":
        with pytest.raises(ValueError, match="Refit"):
            model.feature_tests({"both": model.anchors_})


def test_only_known_classes_are_built(folder, tmp_path):
    dataset = read_model(folder / "SIR")
    write_model(dataset.assign_attrs(state='{"mean_": {"type": "Path"}}'), tmp_path / "model")
    with pytest.raises(ValueError, match="'Path', which is unknown"):
        dasksdr.load(tmp_path / "model")
