"""Outputs come back in the kind of container that went in."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dasksdr._data.inputs.encoding import Encoding
from dasksdr._data.inputs.headings import Headings
from dasksdr._data.inputs.outputs import map_rows

NAMES, OUTPUTS = ["a", "b", "c"], ["u", "v"]
X = np.random.default_rng(0).normal(size=(60, 3))
B = np.arange(6.0).reshape(3, 2)
FRAME = pd.DataFrame(X, pd.Index(np.arange(60) * 2, name="id"), NAMES)

both_shapes = pytest.mark.parametrize("outputs", [OUTPUTS, None])


def apply(data, outputs=OUTPUTS, names=None, **options):
    def project(rows):
        assert rows.dtype == np.float64 and rows.flags.c_contiguous
        assert len(rows) and np.isfinite(rows).all()
        return rows @ (B if outputs else B[:, :1])

    return map_rows(
        data,
        project,
        name="project",
        output_names=outputs,
        output_dim="component",
        encoding=Encoding(Headings.of(3, names), names and tuple(names)),
        owner="Model",
        **options,
    )


def expected(outputs, rows=X):
    return rows @ (B if outputs else B[:, 0])


@both_shapes
@pytest.mark.parametrize("wrap", [np.asfortranarray, np.ndarray.tolist, sparse.csc_array])
def test_arrays_in_memory(wrap, outputs):
    result = apply(wrap(X), outputs)
    assert type(result) is np.ndarray
    assert_allclose(result, expected(outputs))


def test_several_blocks_in_memory_stay_off_the_cluster(count_computes):
    big = np.tile(X, (20_000, 1))
    with count_computes() as computes:
        assert_allclose(apply(big), big @ B)
    assert computes.count == 0


@both_shapes
@pytest.mark.parametrize(
    "make",
    [
        lambda: da.from_array(X, (25, 2)),
        lambda: da.from_array(X, (25, 2))[da.ones(60, chunks=25, dtype=bool)],
        lambda: dd.from_pandas(FRAME, npartitions=3).values,
        lambda: zarr.create_array({}, data=X, chunks=(25, 2)),
    ],
)
def test_lazy_arrays(make, outputs, count_computes):
    with count_computes() as computes:
        result = apply(make(), outputs)
    assert isinstance(result, da.Array) and computes.count == 0
    assert_allclose(result.compute(), expected(outputs))


def test_a_lazy_result_of_several_blocks_can_be_sliced():
    result = apply(da.arange(9_000_000, chunks=3_000_000).reshape(-1, 3))
    assert result.numblocks == (3, 1)
    assert_allclose(result[-1].compute(), np.arange(9e6 - 3, 9e6) @ B)


@both_shapes
@pytest.mark.parametrize("lazy", [False, True])
def test_frames_keep_their_index(outputs, lazy, count_computes):
    frame = dd.from_pandas(FRAME, npartitions=4) if lazy else FRAME
    with count_computes() as computes:
        result = apply(frame.query("id >= 40"), outputs, NAMES)  # empties the first partition
    assert computes.count == 0
    if lazy:
        assert result.divisions == frame.divisions
        assert isinstance(result, dd.DataFrame if outputs else dd.Series)
        result = result.compute()
    pd.testing.assert_index_equal(result.index, FRAME.index[20:])
    assert list(result.columns) == OUTPUTS if outputs else result.name == "project"
    assert_allclose(result, expected(outputs)[20:])


def test_a_frame_and_its_result_can_be_joined(tmp_path):
    dd.from_pandas(FRAME.assign(other=1.0), npartitions=4).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    joined = frame.assign(fitted=apply(frame[NAMES], None, NAMES)).compute()
    assert_allclose(joined.fitted, expected(None))
    assert_allclose(apply(frame[NAMES], names=NAMES)["v"].compute(), X @ B[:, 1])


@pytest.fixture
def cube():
    coords = {
        "time": pd.date_range("2020", periods=4),
        "lat": ("lat", [0.0, 1.0, 2.0], {"units": "degrees_north"}),
        "area": (("lat", "lon"), np.ones((3, 5))),
        "feature": NAMES,
        "source": ("feature", ["x", "y", "z"]),
    }
    dims = ("time", "lat", "lon", "feature")
    return xr.DataArray(X.reshape(4, 3, 5, 3), coords, dims, attrs={"units": "K"})


@both_shapes
@pytest.mark.parametrize("chunks", [None, {"time": 3}, {"lat": 2, "lon": 2}])
def test_cubes_come_back_on_their_grid(cube, chunks, outputs, count_computes):
    data = cube.chunk(chunks) if chunks else cube
    dataset = data.drop_vars("source").to_dataset("feature")
    for features in (data, data.transpose("time", "feature", ...), dataset):
        with count_computes() as computes:
            result = apply(features, outputs, NAMES)
        assert computes.count == 0 and isinstance(result.data, da.Array) == bool(chunks)
        assert result.dims == ("time", "lat", "lon", *["component"] * bool(outputs))
        assert set(result.coords) == {"time", "lat", "area", *["component"] * bool(outputs)}
        assert result.attrs == {} and result.lat.attrs == {"units": "degrees_north"}
        assert_array_equal(result.time, cube.time)
        assert_allclose(result, expected(outputs, cube.values))


def test_a_cube_of_several_blocks_in_space():
    cube = xr.DataArray(
        da.random.default_rng(0).random((20, 200, 200, 3), chunks=(-1, 100, 100, 3))
    )
    result = apply(cube)
    assert result.data.numblocks == (1, 2, 2, 1)
    assert_allclose(result, cube.values @ B)


def test_a_stacked_cube_can_be_unstacked(cube):
    result = apply(cube.stack(cell=("lat", "time")), names=NAMES).unstack("cell")
    assert_allclose(result.transpose("time", "lat", ...), cube.values @ B)


def test_the_feature_dimension_without_names(cube):
    bare = cube.drop_vars("feature")
    assert apply(bare.isel(lat=0).T).dims == ("lon", "time", "component")
    with pytest.raises(ValueError, match=r"\['lat', 'feature'\].*sample_dims"):
        apply(bare)
    assert_allclose(apply(bare, sample_dims=["time", "lat", "lon"]), cube.values @ B)


def test_other_features_are_refused(cube):
    with pytest.raises(ValueError, match="X has 2 features, but Model is expecting 3 features"):
        apply(X[:, :2])
    for data in (FRAME[NAMES[::-1]], dd.from_pandas(FRAME)[NAMES[::-1]], cube[..., ::-1]):
        with pytest.raises(ValueError, match="must be in the same order as they were in fit"):
            apply(data, names=NAMES)
    for data in (FRAME.rename(columns={"a": "z"}), cube.assign_coords(feature=["z", "b", "c"])):
        with pytest.raises(ValueError, match=r"unseen at fit time:\n- z\n.*now missing:\n- a\n"):
            apply(data, names=NAMES)


def test_names_on_one_side_only_are_a_warning():
    with pytest.warns(UserWarning, match="X has feature names, but Model was fitted without"):
        apply(FRAME)
    with pytest.warns(UserWarning, match="X does not have valid feature names, but Model was"):
        apply(X, names=NAMES)


@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, lambda f: dd.from_pandas(f, npartitions=3), lambda f: f.to_xarray().chunk(20)],
)
def test_nan_and_infinity(wrap):
    frame = FRAME.copy()
    frame.iloc[:25, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN in column\(s\) 'b'.*missing='drop'"):
        np.asarray(apply(wrap(frame), names=NAMES))
    for outputs in (OUTPUTS, None):
        result = np.asarray(apply(wrap(frame), outputs, NAMES, allow_nan=True))
        assert np.isnan(result[:25]).all()
        assert_allclose(result[25:], expected(outputs)[25:])
    frame.iloc[0, 2] = -np.inf
    with pytest.raises(ValueError, match=r"infinity in column\(s\) 'c'"):
        np.asarray(apply(wrap(frame), names=NAMES, allow_nan=True))


def test_on_a_cluster(client, tmp_path):
    array = zarr.create_array(tmp_path, data=X, chunks=(25, 2))
    for data in (array, da.from_zarr(array).persist(), dd.from_array(X, 25)):
        assert_allclose(apply(data).compute(), X @ B)
    unseen = zarr.create_array(f"memory://{tmp_path.name}", data=X)
    with pytest.raises(FileNotFoundError, match="cannot see the Zarr store"):
        apply(unseen).compute()
