import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

import dasksdr
from dasksdr import MAVE, OPG, PHD, SIR, LassoSIR, SemiparametricSDR, SparseSemiparametricSDR
from dasksdr._blocks.families import Family
from dasksdr._data.stores.model_store import write_model
from dasksdr._estimators import ESTIMATOR_MODULES
from dasksdr._estimators.saving import from_dataset, schema

ESTIMATORS = [getattr(dasksdr, name) for name in ESTIMATOR_MODULES]
STORED = Path(__file__).parent / "stored"


def table(n=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    return X, (X.a + X.b + (X.a + X.b) ** 2 + 0.3 * rng.normal(size=n)).rename("y")


X, Y = table()


def outcome(kind, y=Y):
    """The kind of y that an estimator takes."""
    if kind.__name__ == "SDRClassifier":
        return pd.cut(y, [-np.inf, 0, 2, np.inf], labels=["low", "middle", "high"]).astype(str)
    if kind.__name__ == "SurvivalSDR":
        return pd.DataFrame({"time": np.exp(-y / 3), "event": np.arange(len(y)) % 4 > 0})
    return y


def assert_same(ours, theirs):
    """Equal in value and in kind, all the way down."""
    if isinstance(theirs, np.generic):
        theirs = theirs.item()
    assert type(ours) is type(theirs)
    if isinstance(theirs, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    elif isinstance(theirs, np.ndarray):
        assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, BaseEstimator):
        assert_same(*({k: v for k, v in vars(m).items() if k[0] != "_"} for m in (ours, theirs)))
    elif isinstance(theirs, np.random.RandomState):
        assert_same(ours.get_state(legacy=False), theirs.get_state(legacy=False))
    elif is_dataclass(theirs):
        assert_same(*([getattr(record, f.name) for f in fields(ours)] for record in (ours, theirs)))
    elif isinstance(theirs, Family):
        assert ours.name == theirs.name
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in theirs], list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(ours, theirs)


def results(model, features):
    found = {"transform": model.transform(features)}
    if hasattr(model, "predict"):
        found["predict"] = pd.DataFrame(model.predict(features))
    if hasattr(model, "summary"):
        found |= {"summary": model.summary(), "feature_tests": model.feature_tests()}
    return found


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zarr"


@pytest.fixture
def reload(path):
    def saved_and_loaded(model):
        model.save(path, overwrite=True)
        return dasksdr.load(path)

    return saved_and_loaded


@pytest.fixture(scope="module")
def fitted():
    return {kind: kind().fit(X, outcome(kind)) for kind in ESTIMATORS}


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_nothing_is_lost(fitted, reload, kind):
    model, loaded = fitted[kind], reload(fitted[kind])
    assert_same(loaded, model)
    assert_same(results(pickle.loads(pickle.dumps(loaded)), X), results(model, X))
    assert_array_equal(clone(loaded).fit(X, outcome(kind)).components_, model.components_)
    xr.testing.assert_identical(loaded.to_xarray(), model.to_xarray())


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_schema_lists_every_fitted_attribute(fitted, kind):
    assert {name for name in vars(fitted[kind]) if name.endswith("_")} <= schema.ATTRIBUTES.keys()


def test_the_schema_lists_every_field():
    for record in schema.RECORDS.values():
        if is_dataclass(record.kind) and record.parts is None:
            assert set(record.fields.split()) == {field.name for field in fields(record.kind)}


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if hasattr(kind, "effects")])
def test_effects_and_intervals_are_kept(fitted, reload, kind):
    model, loaded = fitted[kind], reload(fitted[kind])
    assert str(loaded.report()) == str(model.report())
    assert_same(loaded.effects(X), model.effects(X))
    if hasattr(model, "predict_interval"):
        assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def test_a_new_process_gives_identical_results(fitted, tmp_path):
    script = (
        "import pickle, sys, dasksdr\n"
        "models = [dasksdr.load(path) for path in sys.argv[1:]]\n"
        "import test_saving as t\n"
        "sys.stdout.buffer.write(pickle.dumps([t.results(model, t.X) for model in models]))"
    )
    paths = [tmp_path / kind.__name__ for kind in fitted]
    for model, path in zip(fitted.values(), paths, strict=True):
        model.save(path)
    output = subprocess.check_output([sys.executable, "-c", script, *paths], cwd=STORED.parent)
    assert_same(pickle.loads(output), [results(model, X) for model in fitted.values()])


def holds_any(model, values):
    """Whether any number that is saved is one of these, to within rounding."""
    dataset = model.to_xarray()
    numbers = [variable.values.ravel() for variable in dataset.data_vars.values()]
    inline = []
    json.loads(dataset.attrs["state"], parse_float=lambda text: inline.append(float(text)))
    saved = np.concatenate([inline, *(part for part in numbers if part.dtype.kind == "f")])
    saved, values = saved[np.isfinite(saved)], np.sort(np.ravel(values))
    margin = 1e-13 * np.abs(saved)
    return (
        values.searchsorted(saved - margin) < values.searchsorted(saved + margin, "right")
    ).any()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_model_is_small_and_holds_no_rows(kind):
    features, y = table(20_000)
    model = kind(n_components=1).fit(features, outcome(kind, y))
    dataset = model.to_xarray()
    covariance = getattr(getattr(model, "predictor_", None), "covariance", None)
    most = 50_000 + (0 if covariance is None else covariance.nbytes)
    assert dataset.nbytes + len(json.dumps(dataset.attrs)) < most < features.to_numpy().nbytes / 4
    assert len(pickle.dumps(model)) < most
    assert not holds_any(model, np.c_[features, y, (y - y.mean()) / y.std(ddof=0)])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SemiparametricSDR(1), Y),
        (SemiparametricSDR(1, subspace="central"), Y),
        (SemiparametricSDR(1, family="poisson"), np.exp(Y / 4)),
        (SemiparametricSDR(2), pd.DataFrame({"y": Y, "z": X.c + X.d})),
        (MAVE(1), Y),
        (OPG(1, subspace="central"), Y),
    ],
    ids=["mean", "central", "poisson", "two", "MAVE", "OPG"],
)
def test_no_response_or_index_can_be_read_back(model, y):
    link = model.fit(X, y).predictor_
    y = y.to_numpy().reshape(len(X), -1)
    working = (y.T - link.outcome.centre) / link.outcome.scale
    indices = link.parameters.directions @ link.coordinates(X.to_numpy())[0]
    standardised = (y - y.mean(axis=0)) / y.std(axis=0)
    for values in y, standardised, link.outcome.family.link(working), indices, X:
        assert not holds_any(model, values)
    assert holds_any(model, link.limits.link)  # so the search does find what is there


@pytest.mark.parametrize("subspace", ["proportional", "central"])
def test_no_time_can_be_read_back(subspace):
    y = outcome(dasksdr.SurvivalSDR)
    assert not holds_any(dasksdr.SurvivalSDR(1, subspace=subspace).fit(X, y), y.time)


def test_a_store_is_small_and_plain_xarray_opens_it(fitted, tmp_path):
    store = tmp_path / "model"
    fitted[SemiparametricSDR].save(store)
    assert sum(file.stat().st_size for file in store.rglob("*") if file.is_file()) < 200_000
    opened = xr.open_zarr(store)
    assert_array_equal(opened["components"], fitted[SemiparametricSDR].components_)
    assert opened["feature"].values.tolist() == list("abcd")


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_dataset_is_labelled_and_is_a_copy(fitted, kind):
    model = fitted[kind]
    dataset = model.to_xarray()
    assert next(iter(dataset)) == "components"
    assert dataset["components"].sel(component=0, feature="b") == model.components_[0, 1]
    assert dataset["n_samples"] == len(X)
    evidence = model.dimension_evidence_
    assert dataset["dimension_evidence_p_value"].sel(dimension=1) == evidence.loc[1, "p_value"]
    assert not [dim for dim in dataset.dims if "axis" in dim]
    assert not np.shares_memory(dataset["components"].values, model.components_)


def test_the_dataset_can_go_to_netcdf(fitted, tmp_path):
    model = fitted[SemiparametricSDR]
    model.to_xarray().to_netcdf(tmp_path / "model.nc")
    dataset = xr.load_dataset(tmp_path / "model.nc")
    assert_same(from_dataset(dataset, {"SemiparametricSDR": SemiparametricSDR}), model)


def test_hostile_names(reload):
    names = ["../a/zarr.json", 'é "{x}"\n🌊\0', "", "feature"]
    features = X.set_axis(names, axis=1)
    responses = pd.DataFrame({"type": Y, "nan": X.a + X.b + X.c})
    model = SemiparametricSDR(2).fit(features, responses)
    loaded = reload(model)
    assert_same(loaded, model)
    assert_same(results(loaded, features), results(model, features))
    assert loaded.to_xarray()["feature"].values.tolist() == names


LABELS = {
    "text": np.array(["a", "é\n", "type"]),
    "objects": np.array(["a", 1, 2.5], dtype=object),
    "small integers": np.array([3, 1, 2], dtype=np.int8),
    "large integers": 2**60 + 1024 * np.arange(3),
    "truth values": np.array([True, False, True]),
    "intervals": pd.Categorical(pd.interval_range(0.0, 3.0)),
    "timestamps": pd.Categorical(pd.date_range("2020", periods=3, tz="Europe/Oslo")),
    "naive timestamps": pd.Categorical(pd.date_range("2020", periods=3)),
    "periods": pd.Categorical(pd.period_range("2020", periods=3, freq="Q")),
    "durations": pd.Categorical(pd.to_timedelta([1, 2, 3], unit="D")),
    "dates": pd.Categorical([date(2020, 1, day) for day in (1, 2, 3)]),
    "decimals": pd.Categorical([Decimal(text) for text in ("0.1", "0.2", "0.3")]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_classes_and_levels_of_any_type(reload, kind):
    labels = LABELS[kind]
    features = X.assign(level=pd.Categorical(labels[np.arange(len(X)) % 3]))
    y = pd.Series(pd.Categorical(labels[np.digitize(Y, [0, 2])]))
    model = SIR(1).fit(features, y)
    loaded = reload(model)
    assert_same(loaded, model)
    assert_same(loaded.classes_.tolist(), model.classes_.tolist())
    assert_same(loaded.transform(features), model.transform(features))


@pytest.mark.parametrize(
    "controls", [["c", "site"], np.array([2, 4]), pd.Index(["c"]), range(2, 3)]
)
def test_controls_factors_and_an_offset(reload, controls):
    features = X.assign(site=np.resize(["north", "south", "west"], len(X)))
    counts = np.random.default_rng(0).poisson(np.exp(np.sin(X.a + X.b) + X.c / 2 + X.d))
    model = SemiparametricSDR(1, controls=controls, offset="d").fit(features, counts)
    loaded = reload(model)
    assert list(loaded.controls) == list(controls)
    assert_same(results(loaded, features), results(model, features))
    assert_same(loaded.control_summary(), model.control_summary())
    assert_array_equal(loaded.fit(features, counts).components_, model.components_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_manuals_formulas_predict_from_the_store_alone(path, family):
    y = np.random.default_rng(0).poisson(np.exp(np.sin(X.a + X.b) * X.b + X.c / 2 + X.d))
    model = SemiparametricSDR(2, family=family, controls="c", offset="d", bandwidth=0.7).fit(X, y)
    model.save(path)
    store = xr.open_zarr(path)

    def plain(entry):
        if "start" in entry:
            values = store[entry["variable"]].values[entry["start"] :][: np.prod(entry["shape"])]
            return values.reshape(entry["shape"]).astype(entry["dtype"])
        return SimpleNamespace(**entry["fields"]) if "fields" in entry else entry

    saved = json.loads(store.attrs["state"], object_hook=plain)["predictor_"]
    to, link, basis = saved.coordinates, saved.parameters, saved.parameters.basis
    rows = 2 * X.to_numpy()
    x, z, offset = np.split(to.matrix @ (rows[:, to.columns] - to.mean).T, [to.n_features, -1])
    u = np.clip(link.directions @ x, *saved.limits.indices[:, :, None])
    v = (u - basis.centre[:, None]) / basis.scale[:, None]
    angle = np.arccos(v / np.sqrt(1 + v**2))
    functions = [
        np.prod([np.cos(j * angle[a]) - basis.means[a, j - 1] for a, j in enumerate(row) if j], 0)
        for row in basis.degrees
    ]
    assert functions
    eta = link.coefficients @ np.vstack([np.ones(len(X)), 0 * z, u, *functions])
    eta = np.clip(eta, *saved.limits.link[:, :, None]) + link.coefficients[:, 1:2] @ z + offset
    mean = np.exp(eta) if saved.outcome.family.name == "poisson" else eta
    expected = saved.outcome.centre + saved.outcome.scale * mean
    assert_allclose(model.predict(2 * X), expected[0], rtol=1e-9, atol=1e-9)


def test_the_link_does_not_depend_on_the_constants_of_a_fit(fitted, path, monkeypatch):
    model = fitted[SemiparametricSDR]
    expected, link = model.predict(X), model.predictor_
    # As a version with a lower MAX_DEGREE would have written it.
    old = link.parameters.basis
    short = replace(old, means=old.means[:, : old.degrees.max()])
    monkeypatch.setattr(
        model, "predictor_", replace(link, parameters=replace(link.parameters, basis=short))
    )
    model.save(path)
    monkeypatch.setattr("dasksdr._blocks.basis.REACH", 1.0)
    assert_array_equal(dasksdr.load(path).predict(X), expected)
    interval = dasksdr.load(path).predict_interval(X, kind="observation")
    monkeypatch.setattr("dasksdr._model.noise.MISSES", np.array([1, 0.5]))
    assert_array_equal(dasksdr.load(path).predict_interval(X, kind="observation"), interval)
    monkeypatch.setattr(schema, "MAX_DEGREE", old.degrees.max() - 1)
    with pytest.raises(ValueError, match="functions that are unknown"):
        dasksdr.load(path)


def test_the_sample_dimensions_of_a_cube(reload):
    cube = xr.DataArray(X.to_numpy().reshape(4, 150, 4), dims=["time", "site", "variable"])
    y = xr.DataArray(Y.to_numpy().reshape(4, 150), dims=["time", "site"])
    model = SIR(1).fit(cube, y)
    xr.testing.assert_identical(reload(model).transform(cube.T), model.transform(cube.T))


@pytest.mark.filterwarnings("ignore::dasksdr.NoSignalWarning")
@pytest.mark.parametrize("kind", [SemiparametricSDR, SparseSemiparametricSDR, LassoSIR])
def test_a_model_of_no_components(reload, kind):
    model = kind().fit(X, np.random.default_rng(1).normal(size=len(X)))
    assert model.n_components_ == 0
    assert_same(reload(model), model)


@pytest.mark.parametrize(
    "parameters",
    [
        {"tol": np.float32(0.3), "max_iter": np.int8(20), "verbose": np.False_},
        {"init": np.array([[1, 1, 0, 0]]), "random_state": None, "sample_dims": ("a", "b")},
        {
            "init": [(1.0, 1.0, 0, 0)],
            "random_state": np.random.RandomState(1),
            "subspace": "central",
        },
        {"init": SIR(n_slices=4), "random_state": np.random.RandomState(np.random.PCG64(1))},
        {"init": SIR(1).fit(X, Y), "sample_dims": ["a"]},
        {"init": pd.DataFrame([[1.0, 1, 0, 0]], ["first"], X.columns[::-1])},
    ],
)
def test_odd_parameters(reload, parameters):
    model = SemiparametricSDR(1, **parameters).fit(X, Y)
    assert_same(reload(model), model)


@pytest.mark.parametrize(
    "wrap", [pd.Series, xr.DataArray, lambda row: PCA(1).fit(X[row.index] * row)]
)
def test_a_start_keeps_its_labels(reload, wrap):
    start = wrap(pd.Series([0.1, 0.2, 1.0, 1.5], X.columns[::-1]))
    model = SemiparametricSDR(1, init=start).fit(X, Y)
    assert_array_equal(reload(model).fit(X, Y).components_, model.components_)


def test_a_fitted_outside_start_becomes_its_components(reload):
    start = PCA(1).fit(X.to_numpy() + Y.to_numpy()[:, None] * [1, 1, 0, 0])
    model = OPG(1, init=start).fit(X, Y).set_params(tol=np.inf)
    loaded = reload(model)
    assert_same([loaded.init, loaded.tol], [start.components_, np.inf])


@pytest.mark.parametrize(
    ("name", "value"), [("variance", lambda X: 1 + X[:, 0] ** 2), ("init", PCA(1))]
)
def test_code_is_not_stored(reload, name, value):
    model = SemiparametricSDR(1, **{name: value}).fit(X, Y)
    loaded = reload(model)
    assert_same(results(loaded, X), results(model, X))
    assert loaded.to_xarray().attrs == model.to_xarray().attrs
    with pytest.raises(ValueError, match=f"saved without its {name}.*set_params"):
        clone(loaded).fit(X, Y)
    assert_array_equal(loaded.set_params(**{name: value}).fit(X, Y).components_, model.components_)


def test_set_output_is_kept(reload):
    model = SIR(1).set_output(transform="pandas").fit(X.to_numpy(), Y)
    assert isinstance(reload(model).transform(X.to_numpy()), pd.DataFrame)


def test_a_subclass_comes_back_as_its_parent(reload):
    class Coarse(SIR):
        def __init__(self, note="two slices"):
            super().__init__(1, n_slices=2)
            self.note = note

    assert_same(reload(Coarse().fit(X, Y)), SIR(1, n_slices=2).fit(X, Y))


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(NotFittedError):
        SIR().save(path)
    assert not path.exists()


def test_overwriting_must_be_asked_for(fitted, path):
    fitted[SIR].save(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fitted[PHD].save(path)
    fitted[PHD].save(path, overwrite=True)
    assert_same(dasksdr.load(path), fitted[PHD])


def test_a_newer_version_is_refused(fitted, path):
    fitted[SIR].save(path)
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["dasksdr"]["version"] += 1
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        dasksdr.load(path)


@pytest.mark.parametrize(
    "attrs",
    [
        {"estimator": "Path"},
        {"state": '{"mean_": {"type": "Path", "fields": {}}}'},
        {"state": '{"mean_": {"type": "Path"}}'},
        {"state": '{"mean_": {"type": "Limits", "fields": {"Path": 1}}}'},
        {"state": '{"Path": 1}'},
        {"parameters": '{"Path": 1}'},
    ],
)
def test_only_known_classes_are_built(fitted, path, attrs):
    write_model(fitted[SIR].to_xarray().assign_attrs(attrs), path)
    with pytest.raises(ValueError, match="'Path', which is unknown"):
        dasksdr.load(path)


def test_a_url_with_storage_options(fitted, locked_url):
    fitted[SIR].save(locked_url, storage_options={"token": "open"})
    assert_same(dasksdr.load(locked_url, storage_options={"token": "open"}), fitted[SIR])
    with pytest.raises(TypeError, match="token"):
        dasksdr.load(locked_url)


def test_version_2_stays_readable(path):
    shutil.unpack_archive(STORED / "models_v2.tar.xz", path, filter="data")
    stored = json.loads((STORED / "models_v2.json").read_text())
    assert stored["calls"].keys() == {folder.name for folder in path.iterdir()}
    for name, calls in stored["calls"].items():
        model = dasksdr.load(path / name)
        rows = pd.DataFrame(stored["X"])[model.feature_names_in_]
        for method, rest, expected in calls:
            found = np.asarray(getattr(model, method)(*([] if rest is None else [rows, *rest])))
            if found.dtype.kind in "OU":
                assert found.tolist() == expected
            else:
                assert_allclose(found.tolist(), expected, 1e-6, 1e-9, err_msg=f"{name}.{method}")
