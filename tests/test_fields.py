"""Labels decide whatever their type, and any dimensions that are not samples are features."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dasksdr
from dasksdr import SIR, SemiparametricSDR, plot
from dasksdr._data.inputs.containers import as_rows
from dasksdr._fitting.survey.first_read import survey

N = 400
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 12))
Y = np.tanh(X[:, 0] - 0.5 * X[:, 6]) + 0.1 * rng.normal(size=N)
SEA = np.delete(np.arange(12), [3, 9])
COORDS = {"time": pd.date_range("2000", periods=N), "lat": [10.1, 0, -10.1], "lon": [0, 5, 10, 15]}
FIELD = xr.DataArray(np.where(np.isin(range(12), SEA), X, np.nan).reshape(N, 3, 4), COORDS)
INDEX = xr.DataArray(Y, {"time": FIELD.time})


@pytest.mark.parametrize("y", [INDEX, Y], ids=["labelled", "plain"])
@pytest.mark.parametrize("chunks", [None, {"time": 90}, {"lat": 2, "lon": 3}])
def test_a_field_is_fitted_as_its_cells(chunks, y):
    field = FIELD.chunk(chunks) if chunks else FIELD
    model, expected = SIR(1).fit(field, y), SIR(1).fit(X[:, SEA], Y)
    assert_allclose(model.components_, expected.components_)
    assert (model.n_features_in_, model.n_reads_, model.columns_[3]) == (12, 1, "lat=0, lon=0")
    indices = model.transform(field.transpose("lon", "time", "lat"))
    assert indices.dims == ("time", "component")
    assert_allclose(indices, expected.transform(X[:, SEA]))


def test_loadings_come_back_on_the_field_after_saving(tmp_path):
    lead = pd.to_timedelta([1, 2, 3, 4], "D")
    field = FIELD.assign_coords(lead=("lon", lead), area=FIELD[0].drop_vars("time").fillna(0))
    model = SemiparametricSDR(1).fit(field, INDEX)
    model.save(tmp_path / "model")
    loaded = dasksdr.load(tmp_path / "model")
    found = loaded.to_xarray()
    xr.testing.assert_equal(found.components, model.to_xarray().components)
    assert found.components.dims == ("component", "lat", "lon")
    xr.testing.assert_allclose(found["mean"], field.mean("time"))
    assert_array_equal(found.components.values.ravel()[SEA], model.components_[0])
    assert loaded.score(field.T, INDEX) == pytest.approx(model.score(field, Y))
    ax = plot.loadings(loaded, ax=Figure().subplots())
    cells = ax.collections[0].get_array().filled(np.nan)[::-1]
    assert_allclose(cells, (found.components * found.scale)[0])


def test_a_spectrum_is_drawn_as_a_curve():
    spectra = xr.DataArray(X, {"nm": 850 + 2.0 * np.arange(12)}, ("sample", "nm"))
    model = SIR(1).fit(spectra, Y)
    curve = plot.loadings(model, ax=Figure().subplots()).lines[-1]
    assert_allclose(curve.get_xydata().T, [spectra.nm, model.components_[0] * model.scale_])
    assert len(plot.loadings(model, max_features=3, ax=Figure().subplots()).get_yticks()) == 3


def test_a_dataset_of_fields():
    fields = xr.Dataset({"sst": FIELD, "wind": FIELD.roll(time=7).T}).chunk(time=150)
    model = SIR(1).fit(fields, INDEX)
    loadings = model.to_xarray().components
    assert abs(loadings).argmax(...)["variable"] == 0 and loadings.shape == (1, 2, 3, 4)
    assert model.transform(fields).shape == (N, 1)
    assert plot.loadings(model, ax=Figure().subplots(2))[1].get_title() == "Index 1, variable=wind"
    with pytest.raises(ValueError, match=r"along 'variable'.*another order"):
        model.transform(fields[["wind", "sst"]])


@pytest.mark.parametrize("gap", [slice(0, 100), slice(5, 7)])
def test_a_gap_in_a_cell_drops_rows_whatever_the_chunks(gap):
    field = FIELD.copy()
    field[gap, 0, 1] = field[300:] = np.nan
    rows = as_rows(field.chunk(time=100), INDEX, keep_chunks=True)
    found = survey(rows, missing="drop", covariance=True, seed=0)
    assert_array_equal(found.pilot.X, np.delete(X[:300, SEA], gap, axis=0))
    with pytest.raises(ValueError, match=r"NaN: \d+ in X column 1,"):
        survey(rows, missing="raise", covariance=True, seed=0)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([1000, 850, 700]),
        pd.RangeIndex(3),
        pd.Index([0.1, 0.2, 0.3]),
        pd.date_range("2020", periods=3),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    ],
)
@pytest.mark.parametrize("wrap", [lambda frame: frame, xr.DataArray])
def test_features_in_another_order_are_refused(labels, wrap):
    frame = pd.DataFrame(X[:, :3], columns=labels)
    model = SIR(1).fit(wrap(frame), Y)
    for same in (wrap(frame), X[:, :3], pd.DataFrame(X[:, :3])):
        assert_allclose(model.transform(same), model.transform(X[:, :3]))
    with pytest.raises(ValueError, match="in another order than those of the fit"):
        model.transform(wrap(frame.iloc[:, ::-1]))


def test_another_grid_is_refused():
    model = SIR(1).fit(FIELD, INDEX)
    model.transform(FIELD.assign_coords(lat=FIELD.lat.astype("f4"), lon=FIELD.lon * 1.0))
    for field in (FIELD.sortby("lat"), FIELD.assign_coords(lat=FIELD.lat + 1), FIELD[:, :2]):
        with pytest.raises(ValueError, match=r"along 'lat'|X has 8 features"):
            model.transform(field)


def test_responses_and_starts_go_by_label():
    frame, both = pd.DataFrame(X[:, 5:8], columns=[3, 1, 2]), pd.DataFrame({"a": Y, "b": 5 - Y})
    start = SIR(1).fit(frame.iloc[:, ::-1], Y)
    model = SemiparametricSDR(1, init=start).fit(frame, both)
    assert_array_equal(model._components_of(start), start.components_[:, ::-1])
    with pytest.raises(ValueError, match=r"of y are in another order"):
        model.score(frame, both[["b", "a"]])
    with pytest.raises(ValueError, match="init has other columns than X"):
        model.fit(frame.rename(columns={3: 4}), Y)


def test_partitions_are_read_by_label():
    frame = pd.DataFrame(X[:, :3], columns=[*"abc"])
    parts = [frame[:200], frame[200:][[*"cab"]], frame[200:].rename(columns={"c": "d"})]
    shuffled, other = (
        dd.from_map(lambda i: parts[i], picks, meta=frame[:0], enforce_metadata=False)
        for picks in ([0, 1], [0, 2])
    )
    model = SIR(1).fit(shuffled, Y)
    assert_allclose(model.transform(shuffled).compute(), SIR(1).fit_transform(frame, Y))
    with pytest.raises(ValueError, match=r"A partition of X has the columns \['a', 'b', 'd'\]"):
        model.fit(other, Y)


def test_arrow_and_polars():
    pl = pytest.importorskip("polars")
    frame = pd.DataFrame(X[:, :3], columns=[*"abc"])
    table = pa.Table.from_pandas(frame)
    model = SIR(1).fit(table, pa.array(Y), pl.Series(np.ones(N)))
    expected = SIR(1).fit_transform(frame, Y)
    with pytest.raises(ValueError, match="same order"):
        model.transform(table.select([*"cba"]))
    with pytest.raises(ValueError, match=r"LazyFrame.*collect"):
        model.transform(pl.from_pandas(frame).lazy())
    with pytest.raises(ValueError, match=r"RecordBatchReader.*read_all"):
        model.transform(table.to_reader())
    model.set_output(transform="polars")
    cube = xr.DataArray(frame).chunk(100)
    for data in (pl.from_pandas(frame), dd.from_pandas(frame, npartitions=2), cube):
        assert_allclose(model.transform(data).to_numpy(), expected)
    model.fit(X[:, :3], Y)
    assert_allclose(model.transform(da.from_array(X[:, :3], 100)).to_numpy(), expected)


@pytest.mark.parametrize("scattered", [False, True])
def test_odd_sample_dimensions(scattered):
    points = xr.Dataset(
        {"a": ("component", X[:, 0]), "b": ("component", X[:, 6]), "y": ("component", Y)},
        {"component": np.arange(N), "east": ("component", X[:, 1])},
    )
    data = points
    if scattered:
        pytest.importorskip("xarray", minversion="2026.4", reason="to index scattered points")
        data = points.drop_indexes("component").set_xindex(
            ["component", "east"], xr.indexes.NDPointIndex
        )
    indices = SIR(1).fit(data[["a", "b"]], data.y).transform(data[["a", "b"]])
    assert indices.dims == ("component", "component_")
    assert_allclose(indices, SIR(1).fit_transform(X[:, [0, 6]], Y))
    with pytest.raises(ValueError, match="do not match along 'component'"):
        SIR(1).fit(data[["a", "b"]], points.y[::-1])
