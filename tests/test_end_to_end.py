"""Data as users hold them, through whole fits: the same answer as from clean NumPy, or an error."""

from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dasksdr
from dasksdr import (
    MAVE,
    OPG,
    PHD,
    SAVE,
    SIR,
    LassoSIR,
    RedundantFeatureWarning,
    SemiparametricSDR,
    SparseSemiparametricSDR,
)
from dasksdr._fitting.survey.pilot import PILOT_ROWS
from dasksdr.metrics import subspace_distance

OTHERS = [SparseSemiparametricSDR, MAVE, OPG, SIR, LassoSIR, SAVE, PHD]
NAMES = ["level", "depth", "count", "flag"]
DIMS = ("time", "lat", "lon")
SMALL, LARGE = 1_200, 240_000  # the second is beyond the pilot, and is several blocks
TRUTH = np.array([[1, 0.5, 0.3, 0]])


@cache
def clean(n):
    """Features that float32, integers and booleans hold exactly."""
    rng = np.random.default_rng(0)
    reals = np.round(rng.normal(size=(n, 2)) * 256) / 256
    X = np.column_stack([reals, rng.integers(-2, 3, n), rng.random(n) < 0.4])
    index = X @ TRUTH[0]
    y = index + 0.4 * index**2 + 0.3 * rng.normal(size=n)
    X.flags.writeable = y.flags.writeable = False
    return X, y


@cache
def reference(n, kind=SemiparametricSDR):
    return kind(1).fit(*clean(n))


def assert_same_fit(model, expected, columns=slice(None)):
    assert model.n_samples_ == expected.n_samples_
    assert_allclose(model.components_[:, columns], expected.components_, rtol=0, atol=1e-6)


def frame(X, y):
    return pd.DataFrame(X, columns=NAMES), pd.Series(y, name="y")


def partitioned(table, shares):
    cuts = (np.array(shares) * len(table)).astype(int)
    parts = [table.iloc[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=table.iloc[:0])


def cube(X, y):
    shape = (len(X) // 120, 10, 12)
    coords = {dim: np.arange(size) * 2 for dim, size in zip(DIMS, shape, strict=True)}
    features = xr.DataArray(X.reshape(*shape, 4), coords | {"band": NAMES}, (*DIMS, "band"))
    return features.assign_attrs(units="K"), xr.DataArray(y.reshape(shape), coords, DIMS)


def ragged_frames(X, y, folder):
    X, y = frame(X, y)
    X = X.astype({"level": "Float32", "count": "Int8", "flag": bool})
    return partitioned(X, [0, 0.3, 0.3, 0.9, 1]), partitioned(y, [0.45])


def filtered_parquet(X, y, folder):
    table = pd.concat(frame(X, y), axis=1).astype({"count": int, "flag": "boolean"})
    table = pd.concat([table.assign(keep=False), table.assign(keep=True)], ignore_index=True)
    dd.from_pandas(table, npartitions=5).to_parquet(folder / "table")
    table = dd.read_parquet(folder / "table")
    return table[table.keep][NAMES], table[table.keep].y


def unknown_chunks(X, y, folder):
    X, y = (da.concatenate([da.from_array(a, len(X) // 3)] * 2) for a in (X, y))
    keep = da.arange(len(X), chunks=X.chunks[:1]) >= len(X) // 2
    return X[keep], y[keep]


def zarr_arrays(**layout):
    def write(X, y, folder):
        scaled = {
            key: (len(X) // v[0], v[1]) if key != "zarr_format" else v for key, v in layout.items()
        }
        features = zarr.create_array(folder / "X", data=X, **scaled)
        return features, zarr.create_array(folder / "y", data=y, chunks=(len(y) // 7,))

    return write


def own_store(X, y, folder):
    dasksdr.to_zarr(*ragged_frames(X, y, folder), folder / "store")
    return dasksdr.open_zarr(folder / "store")


def cube_in_space(X, y, folder):
    X, y = cube(X, y)
    return X.transpose("lon", "band", "time", "lat").chunk(lat=5, lon=7, band=3), y.chunk(time=700)


def netcdf_variables(X, y, folder):
    X, y = cube(X, y)
    X.to_dataset("band").assign(y=y).to_netcdf(folder / "cube.nc")
    dataset = xr.open_dataset(folder / "cube.nc", chunks={"lon": 6})
    return dataset[NAMES], dataset.y


CONTAINERS = {
    "pandas": lambda X, y, _: frame(X, y),
    "ragged frames": ragged_frames,
    "filtered Parquet": filtered_parquet,
    "column chunks": lambda X, y, _: (
        da.from_array(X, (len(X) // 3, 1)),
        da.from_array(y[:, None], len(y) // 7),
    ),
    "one chunk": lambda X, y, _: (da.from_array(X.astype(">f4", order="F"), -1), y),
    "unknown chunks": unknown_chunks,
    "Zarr 2": zarr_arrays(chunks=(3, 3), zarr_format=2),
    "Zarr 3": zarr_arrays(chunks=(5, 4)),
    "sharded Zarr": zarr_arrays(chunks=(12, 2), shards=(3, 4)),
    "own store": own_store,
    "sparse": lambda X, y, _: (sparse.csc_matrix(X), y),
    "cube in memory": lambda X, y, _: cube(X, y),
    "cube in time": lambda X, y, _: [a.chunk(time=len(X) // 360) for a in cube(X, y)],
    "cube in space": cube_in_space,
    "NetCDF variables": netcdf_variables,
}


def values_of(result):
    (result,) = dask.compute(result)
    if isinstance(result, xr.DataArray) and "time" in result.dims:
        result = result.transpose(*DIMS, ...)
    return np.ravel(result)


def test_the_large_case_is_beyond_the_pilot_and_finds_the_truth():
    assert LARGE > PILOT_ROWS
    assert reference(LARGE).n_reads_ > 1
    assert subspace_distance(reference(LARGE), TRUTH) < 0.01


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, tmp_path, count_computes):
    X, y = CONTAINERS[container](*clean(SMALL), tmp_path)
    model, expected = SemiparametricSDR(1).fit(X, y), reference(SMALL)
    assert_same_fit(model, expected)
    assert model.score(X, y) == pytest.approx(expected.score(*clean(SMALL)), abs=1e-6)
    for method in ("transform", "predict"):
        with count_computes() as computes:
            result = getattr(model, method)(X)
        assert computes.count == 0
        lazy = dask.is_dask_collection(X) or isinstance(X, zarr.Array)
        assert dask.is_dask_collection(result) == lazy
        if isinstance(X, pd.DataFrame | dd.DataFrame):
            assert (
                result.compute().index.equals(X.compute().index)
                if lazy
                else result.index.equals(X.index)
            )
        elif isinstance(X, xr.DataArray | xr.Dataset):
            assert not result.attrs
            assert all(result[dim].equals(y[dim]) for dim in y.dims)
        else:
            assert isinstance(result, da.Array if lazy else np.ndarray)
        wanted = getattr(expected, method)(clean(SMALL)[0])
        assert_allclose(values_of(result), wanted.ravel(), atol=1e-5)


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_beyond_the_pilot(container, tmp_path):
    X, y = CONTAINERS[container](*clean(LARGE), tmp_path)
    assert_same_fit(SemiparametricSDR(1).fit(X, y), reference(LARGE))


@pytest.mark.parametrize("kind", OTHERS)
@pytest.mark.parametrize(("container", "n"), [("ragged frames", SMALL), ("cube in space", LARGE)])
def test_the_other_estimators(kind, container, n, tmp_path):
    X, y = CONTAINERS[container](*clean(n), tmp_path)
    assert_same_fit(kind(1).fit(X, y), reference(n, kind))


def test_a_cube_on_a_cluster(client, tmp_path):
    assert_same_fit(SemiparametricSDR(1).fit(*cube_in_space(*clean(LARGE), None)), reference(LARGE))


def test_thousands_of_tiny_chunks():
    X, y = clean(SMALL)
    model = SemiparametricSDR(1).fit(da.from_array(X, (1, 2)), da.from_array(y, 7))
    assert_same_fit(model, reference(SMALL))


def test_variables_and_weights_that_lack_a_dimension_are_broadcast():
    X, y = cube(*clean(SMALL))
    X = X.to_dataset("band").assign(north=X.lat * 1.0, trend=X.time * 1.0)
    weight = np.cos(np.deg2rad(4 * y.lat))
    model = SemiparametricSDR(1).fit(X.chunk(lat=4), y, weight, groups=y.time)
    table = X.assign(y=y, weight=weight).to_dataframe(DIMS).reset_index()
    flat = SemiparametricSDR(1).fit(table[list(X)], table.y, table.weight, groups=table.time)
    assert_same_fit(model, flat)
    pd.testing.assert_frame_equal(model.summary(), flat.summary(), rtol=1e-5)


@pytest.mark.parametrize(
    "container", ["ragged frames", "column chunks", "unknown chunks", "own store"]
)
def test_pandas_output_of_lazy_input(container, tmp_path):
    X, y = CONTAINERS[container](*clean(SMALL), tmp_path)
    model = SIR(1).fit(X, y).set_output(transform="pandas")
    (result,) = dask.compute(model.transform(X))
    assert result.columns.tolist() == ["sir0"]
    assert_allclose(result, reference(SMALL, SIR).transform(clean(SMALL)[0]), atol=1e-6)


def test_pandas_output_keeps_the_index_of_a_lazy_frame():
    X, y = frame(*clean(SMALL))
    X.index = y.index = X.index * 2 + 5
    model = SIR(1).fit(X, y).set_output(transform="pandas")
    (result,) = dask.compute(model.transform(dd.from_pandas(X, npartitions=3)))
    pd.testing.assert_frame_equal(result, model.transform(X))


EVERY_CASE = [(SemiparametricSDR, LARGE), *((kind, SMALL) for kind in [SemiparametricSDR, *OTHERS])]


@pytest.mark.parametrize(("kind", "n"), EVERY_CASE)
def test_float32_with_a_large_offset(kind, n):
    X, y = clean(n)
    shifted = (X + 30_000).astype(np.float32)
    assert_array_equal(shifted - 30_000, X)
    assert_same_fit(kind(1).fit(da.from_array(shifted, (n // 3, 4)), y), reference(n, kind))


@pytest.mark.parametrize(("kind", "n"), EVERY_CASE)
def test_scales_from_tiny_to_huge(kind, n):
    (X, y), scales = clean(n), np.array([1e-8, 1e8, 1, 1e-3])
    model = kind(1).fit(X * scales, y)
    assert_allclose(model.components_ * scales, reference(n, kind).components_, atol=1e-6)


@pytest.mark.parametrize("row", [0, 1, 2])
def test_a_dummy_that_is_one_once_in_100_000_rows(row):
    X, y = clean(LARGE)
    X = np.column_stack([X, np.arange(LARGE) % 100_000 == 50_000 + row])
    model = SemiparametricSDR(1).fit(da.from_array(X, (50_000, 5)), y)
    assert model.converged_
    assert model.redundant_features_.size == 0
    assert subspace_distance(model.components_[:, :4], reference(LARGE)) < 1e-3
    assert abs(model.components_[0, 4] / model.components_[0, 0]) < 1  # it has no effect


@pytest.mark.parametrize(("kind", "n"), EVERY_CASE)
def test_redundant_columns_are_named_and_change_nothing(kind, n):
    X, y = frame(*clean(n))
    X = X.assign(seven=7.0, twin=X.depth, total=X.level - 3 * X["count"], unflagged=1 - X.flag)
    with pytest.warns(RedundantFeatureWarning, match="'seven', 'twin', 'total', 'unflagged'"):
        model = kind(1).fit(dd.from_pandas(X, npartitions=3), y)
    assert_array_equal(model.components_[:, 4:], 0)
    assert_same_fit(model, reference(n, kind), slice(4))


def with_gaps(n):
    """Rows with NaN in X, y or the weights; the first partition has no other rows."""
    X, y = frame(*clean(n))
    table = X.assign(y=y, weight=1.0 + np.arange(n) % 3)
    table.loc[: n // 20, "depth"] = np.nan
    table.loc[7::100, "y"] = table.loc[9::100, "weight"] = np.nan
    return table


@pytest.mark.parametrize("kind", [SemiparametricSDR, *OTHERS])
def test_rows_with_nan_are_dropped_counted_and_come_back_as_nan(kind):
    table = with_gaps(SMALL)
    lazy, kept = partitioned(table, [0.02, 0.5]), table.dropna()
    model = kind(1, missing="drop").fit(lazy[NAMES], lazy.y, lazy.weight)
    assert_same_fit(model, kind(1).fit(kept[NAMES], kept.y, kept.weight))
    assert model.n_dropped_ == len(table) - len(kept)
    assert_array_equal(np.isnan(values_of(model.transform(lazy[NAMES]))), table.depth.isna())


def test_dropping_beyond_the_pilot():
    table = with_gaps(LARGE)
    lazy, kept = partitioned(table, [0.02, 0.5]), table.dropna()
    model = SemiparametricSDR(1, missing="drop").fit(lazy[NAMES], lazy.y, lazy.weight)
    in_memory = SemiparametricSDR(1, missing="drop").fit(table[NAMES], table.y, table.weight)
    assert_same_fit(model, in_memory)
    assert_array_equal(np.isnan(values_of(model.predict(lazy[NAMES]))), table.depth.isna())
    score = model.score(lazy[NAMES], lazy.y, lazy.weight)
    assert score == pytest.approx(model.score(kept[NAMES], kept.y, kept.weight))
    # Without the gaps the rows have other numbers, so the pilot is another sample.
    removed = SemiparametricSDR(1).fit(kept[NAMES], kept.y, kept.weight)
    assert subspace_distance(model, removed) < 0.5 * subspace_distance(removed, TRUTH)


FAULTS = {
    "NaN": (
        lambda X, y: (X.assign(depth=X.depth.where(X.index >= 12)), y),
        r"NaN: 12 in X column 'depth'.*missing='drop'",
    ),
    "infinity": (lambda X, y: (X, y.where(y.index != 5, np.inf)), r"infinity: 1 in y.*Replace"),
    "text": (lambda X, y: (X.assign(price="1,5"), y), r"column 'price'.*to_numeric"),
    "dates": (lambda X, y: (X.assign(day=pd.Timestamp(0)), y), r"column 'day'.*days since"),
    "negative weights": (lambda X, y: (X, y, y * 0 - 1), r"Negative.*sample_weight.*positive"),
    "no rows": (lambda X, y: (X[:0], y[:0]), r"0 sample"),
    "lengths": (lambda X, y: (X, y[1:]), r"X has 1200 and y has 1199.*same rows"),
    "indexes": (lambda X, y: (X, y[::-1]), r"indexes of X and y do not match.*align"),
    "constant y": (lambda X, y: (X, y * 0), r"y is constant"),
}


@pytest.mark.parametrize(
    ("kind", "lazy"), [(SemiparametricSDR, False), (SemiparametricSDR, True), (LassoSIR, True)]
)
@pytest.mark.parametrize("fault", FAULTS)
def test_errors_name_the_cause_and_the_remedy(kind, lazy, fault):
    spoil, message = FAULTS[fault]
    arguments = spoil(*frame(*clean(SMALL)))
    if lazy:
        arguments = [dd.from_pandas(a, npartitions=3, sort=False) for a in arguments]
    with pytest.raises(ValueError, match=message):
        kind().fit(*arguments)


def test_no_rows_left():
    X, y = frame(*clean(SMALL))
    with pytest.raises(ValueError, match=r"No rows are left.*'flag'.*Remove or fill in"):
        SemiparametricSDR(missing="drop").fit(X.assign(flag=np.nan), y)


def test_coordinates_that_do_not_match():
    X, y = cube(*clean(SMALL))
    with pytest.raises(ValueError, match=r"coordinates of X and y do not match along 'lat'.*align"):
        SemiparametricSDR().fit(X.chunk(), y.sortby("lat", ascending=False))


@pytest.mark.parametrize("method", ["transform", "predict", "score"])
def test_renamed_or_reordered_features(method):
    X, y = cube(*clean(SMALL))
    call, extra = getattr(SemiparametricSDR(1).fit(X, y), method), [y] * (method == "score")
    with pytest.raises(ValueError, match="same order"):
        call(X.sortby("band").chunk(), *extra)
    with pytest.raises(ValueError, match="unseen at fit time:\n- height"):
        call(X.to_dataset("band").rename(depth="height"), *extra)


def test_a_lost_chunk_is_not_dropped_as_missing(tmp_path):
    X, y = own_store(*clean(SMALL), tmp_path)
    (tmp_path / "store/y/c/0").unlink()
    with pytest.raises(OSError, match="chunk y/c/0 is missing"):
        SemiparametricSDR(missing="drop").fit(X, y)
