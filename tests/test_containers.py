"""Every container gives the rows of the clean NumPy array, or a clear error."""

from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

from dasksdr._data.graph.chunking import MAX_BYTES
from dasksdr._data.inputs.containers import as_rows
from dasksdr._data.inputs.values import MISSING_GROUP

N, NAMES = 120, ["a", "b", "c", "d"]
X = np.random.default_rng(0).integers(-9, 9, (N, 4)).astype(float)
Y = np.arange(N, dtype=float)
FRAME = pd.DataFrame(X, columns=NAMES).assign(y=Y)

both_modes = pytest.mark.parametrize("keep_chunks", [False, True])


def blocks_of(rows):
    return rows.reduce(lambda b: [b], lambda parts: [b for p in parts for b in p], name="collect")


def read(rows, field="X"):
    blocks = blocks_of(rows)
    assert [block.chunk for block in blocks] == list(range(len(rows.block_sizes)))
    for block in blocks:
        array = getattr(block, field)
        assert array.dtype == (np.uint64 if field == "groups" else np.float64)
        assert array.flags.c_contiguous and array.flags.aligned
    return np.concatenate([getattr(block, field) for block in blocks])


def assert_clean(rows):
    assert (rows.n_rows, rows.n_features, rows.n_responses) == (N, 4, 1)
    assert tuple(map(len, blocks_of(rows))) == rows.block_sizes
    assert_array_equal(read(rows), X)
    assert_array_equal(read(rows, "y"), Y[:, None])


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def partitioned(frame, cuts):
    parts = [frame.iloc[a:b] for a, b in zip([0, *cuts], [*cuts, len(frame)], strict=True)]
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=frame.iloc[:0])


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return X


FEATURES = {
    "numpy": lambda: X,
    "fortran": lambda: np.asfortranarray(X),
    "big-endian": lambda: X.astype(">f8"),
    "unaligned and read-only": lambda: unaligned(X),
    "int8": lambda: X.astype("i1"),
    "object": lambda: X.astype(object),
    "list": lambda: X.tolist(),
    "array-like": ArrayLike,
    "csr": lambda: sparse.csr_array(X),
    "coo matrix": lambda: sparse.coo_matrix(X),
    "pandas": lambda: FRAME[NAMES],
    "pandas dtypes": lambda: FRAME[NAMES].astype(
        {"a": "Int64", "b": "float32[pyarrow]", "c": "Float64", "d": object}
    ),
    "decimals": lambda: FRAME[NAMES].map(Decimal),
    "dask": lambda: da.from_array(X, (50, 4)),
    "dask column chunks": lambda: da.from_array(X, (7, 3)),
    "dask empty chunks": lambda: da.from_array(X, ((0, 100, 0, 20), (4,))),
    "dask odd blocks": lambda: da.from_array(X.astype(">f4"), 50).map_blocks(np.asfortranarray),
    "dask objects": lambda: da.from_array(X.astype(object), 50),
    "dask sparse": lambda: da.from_array(X, 50).map_blocks(sparse.csr_array),
    "dask unknown chunks": lambda: da.from_array(X, (50, 2))[da.ones(N, chunks=50, dtype=bool)],
    "dask frame": lambda: dd.from_pandas(FRAME[NAMES], npartitions=3),
    "dask frame, empty partitions": lambda: partitioned(FRAME[NAMES], [0, 30, 30, N]),
    "dask frame values": lambda: dd.from_pandas(FRAME[NAMES], npartitions=3).values,
    "data array": lambda: xr.DataArray(X, dims=("row", "feature")),
    "lazy data array": lambda: xr.DataArray(X, dims=("row", "feature")).chunk(row=50, feature=1),
    "dataset": lambda: FRAME[NAMES].rename_axis("row").to_xarray().chunk(row=50),
}
RESPONSES = {
    "numpy": lambda: Y,
    "column": lambda: Y[:, None],
    "list": lambda: Y.tolist(),
    "series": lambda: FRAME.y,
    "frame": lambda: FRAME[["y"]],
    "dask": lambda: da.from_array(Y, 33),
    "dask column": lambda: da.from_array(Y[:, None], 33),
    "dask series": lambda: partitioned(FRAME, [11, 11, 90]).y,
    "zarr": lambda: zarr.create_array({}, data=Y, chunks=(33,)),
    "data array": lambda: xr.DataArray(Y, dims="row").chunk(33),
}


@both_modes
@pytest.mark.parametrize("kind", FEATURES)
def test_features(kind, keep_chunks):
    features = FEATURES[kind]()
    rows = as_rows(features, da.from_array(Y, 33), keep_chunks=keep_chunks)
    assert rows.lazy == dask.is_dask_collection(features)
    assert_clean(rows)


@pytest.mark.parametrize("features", ["pandas", "dask", "dask frame", "lazy data array"])
@pytest.mark.parametrize("kind", RESPONSES)
def test_responses_weights_and_groups(features, kind):
    column = RESPONSES[kind]()
    rows = as_rows(FEATURES[features](), column, column, column, keep_chunks=True)
    assert rows.y_is_1d == (kind not in ("column", "frame", "dask column"))
    assert_array_equal(read(rows, "y"), Y[:, None])
    assert_array_equal(read(rows, "weight"), Y)
    assert_array_equal(read(rows, "groups"), read(as_rows(X, Y, groups=Y), "groups"))


def test_names():
    rows = as_rows(FRAME[NAMES], FRAME[["y", "a"]])
    assert rows.feature_names.dtype == object
    assert (list(rows.feature_names), list(rows.response_names)) == (NAMES, ["y", "a"])
    assert list(as_rows(FEATURES["dataset"](), Y).feature_names) == NAMES
    rows = as_rows(pd.DataFrame(X), pd.Series(Y))
    assert rows.feature_names is None and rows.response_names is None
    with pytest.raises(TypeError, match="string names"):
        as_rows(pd.DataFrame(X, columns=["a", 1, 2, 3]), Y)


def test_missing_values_of_every_kind_become_nan():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "arrow": pd.array([1, None, 3], "int64[pyarrow]"),
            "float": pd.array([1, None, 3], "Float32"),
        }
    )
    expected = [[1, 1, 1, 1], [np.nan] * 4, [3, 0, 3, 3]]
    masked = np.ma.masked_equal([[1, 1, 1, 1], [-9] * 4, [3, 0, 3, 3]], -9)
    lazy = dd.from_pandas(frame, npartitions=2)
    for data in (frame, frame.astype(object), lazy, masked, da.from_array(masked, 2)):
        assert_array_equal(read(as_rows(data, np.ones(3))), expected)


def test_complete_leaves_out_rows_with_anything_missing():
    features, y, weight, groups = X.copy(), Y.copy(), np.ones(N), ["g"] * N
    features[:50, 2] = y[60] = weight[70] = groups[80] = np.nan
    features[90, 0] = np.inf
    rows = as_rows(da.from_array(features, 50), y, weight, groups, keep_chunks=True)
    assert np.flatnonzero(read(rows, "groups") == MISSING_GROUP).tolist() == [80]
    assert [len(block) for block in blocks_of(rows.complete())] == [0, 47, 20]
    assert rows.complete().block_sizes == (50, 50, 20)
    assert_array_equal(read(rows.complete(), "y")[:, 0], np.setdiff1d(Y[50:], [60, 70, 80]))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["u", "v", None, "w"]),
        pd.Series(["u", "v", None, "w"], dtype="category"),
        pd.Series([0, 2**60, None, 2**60 + 1], dtype="Int64"),
        pd.Series([0.0, 0.5, np.nan, np.inf]),
        pd.Series([1, "1", None, (1, 2)]),
        pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02", None, "2021-01-01"], utc=True)),
        np.array(["2020-01-01", "2020-01-02", "NaT", "2021-01-01"], "datetime64[D]"),
        np.ma.masked_equal(np.array([0, 1, 2, 3], ">i4"), 2),
    ],
)
def test_group_codes_agree_across_chunks(labels):
    order = np.random.default_rng(0).integers(0, 4, N)
    groups = labels.iloc[order] if isinstance(labels, pd.Series) else labels[order]
    codes = read(as_rows(da.from_array(X, 3), Y, groups=groups, keep_chunks=True), "groups")
    assert len(set(codes)) == len(set(zip(codes, order, strict=True))) == 4
    assert_array_equal(codes == MISSING_GROUP, order == 2)


def test_group_codes_do_not_depend_on_the_dtype_of_a_partition():
    codes = [
        read(as_rows(X[:2], Y[:2], groups=np.array([0, 7], dtype)), "groups")
        for dtype in ("i2", "u8", "f4", object)
    ]
    assert_array_equal(codes, [codes[0]] * 4)


def test_groups_from_the_index():
    frame = dd.from_pandas(FRAME.set_index(np.arange(N) // 10), npartitions=3)
    assert len(set(read(as_rows(frame[NAMES], frame.y, groups=frame.index), "groups"))) == 12


@both_modes
def test_columns_selected_from_parquet(tmp_path, keep_chunks, count_computes):
    wide = FRAME.assign(**{f"unused{i}": 0.0 for i in range(8)}, month=np.arange(N) // 15)
    wide.to_parquet(tmp_path, partition_cols=["month"], index=False)
    frame = dd.read_parquet(tmp_path)
    with count_computes() as computes:
        rows = as_rows(frame[NAMES], frame.y, keep_chunks=keep_chunks)
    assert computes.count == 1
    assert rows.block_sizes == ((15,) * 8 if keep_chunks else (N,))
    assert_clean(rows)
    assert_clean(as_rows(dd.read_parquet(tmp_path, columns=NAMES), frame.y))
    (block,) = blocks_of(as_rows(frame[["a", "month"]], frame.y))
    months = block.levels[1]
    assert_array_equal(months.labels[months.positions(block.X[:, 1])], wide.month)


def test_the_rows_of_parquet_are_counted_from_one_column(tmp_path):
    dd.from_pandas(FRAME, npartitions=3).to_parquet(tmp_path, compression=None)
    frame = dd.read_parquet(tmp_path)
    for selected in (frame[frame.y > 50], frame.repartition(npartitions=2), frame.dropna()):
        (block,) = blocks_of(as_rows(selected[NAMES], selected.y))
        assert_array_equal(block.X, selected[NAMES].compute())
    # With the last feature's first page spoiled, only a real read fails.
    file = tmp_path / "part.0.parquet"
    column = pq.read_metadata(file).row_group(0).column(list(FRAME).index(NAMES[-1]))
    with file.open("r+b") as spoiled:
        spoiled.seek(column.dictionary_page_offset)
        spoiled.write(bytes(20))
    frame = dd.read_parquet(tmp_path)
    rows = as_rows(frame[NAMES], frame.y)
    assert rows.n_rows == N
    with pytest.raises(OSError):
        blocks_of(rows)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_rows_stay_paired_after_a_join(on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    left = dd.from_pandas(FRAME[[*NAMES, "y"]], npartitions=5)
    right = dd.from_pandas(pd.DataFrame({"y": Y, "twice": 2 * Y}), npartitions=4)
    joined = left.merge(right, on="y", broadcast=False)
    rows = as_rows(joined[["a", "y"]], joined.twice)
    for _ in range(2):
        (block,) = blocks_of(rows)
        assert_array_equal(2 * block.X[:, 1], block.y[:, 0])
        assert_array_equal(np.sort(block.X[:, 1]), Y)


def test_a_frame_that_changes_between_reads_is_an_error(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv")
    frame = dd.from_map(pd.read_csv, [tmp_path / "rows.csv"])
    rows = as_rows(frame[NAMES], frame.y)
    FRAME[:100].to_csv(tmp_path / "rows.csv")
    with pytest.raises(ValueError, match="100 rows where 120 were expected"):
        read(rows)


@both_modes
@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "chunks": (50, 4)},
        {"chunks": (50, 1)},
        {"chunks": (10, 2), "shards": (50, 4)},
        {"zarr_format": 2, "chunks": (N, 4), "order": "F"},
    ],
)
def test_zarr(tmp_path, layout, keep_chunks):
    array = zarr.create_array(tmp_path, data=X, **layout)
    for features in (array, da.from_zarr(array), da.from_zarr(tmp_path) + 0):
        assert_clean(as_rows(features, Y, keep_chunks=keep_chunks))


def test_zarr_in_a_zip_file(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as store:
        zarr.create_array(store, data=X, chunks=(50, 4))
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="r") as store:
        assert_clean(as_rows(zarr.open_array(store, mode="r"), Y))


def test_chunks_that_a_writer_left_out_are_its_fill_value(tmp_path):
    array = zarr.create_array(tmp_path, shape=X.shape, chunks=(50, 4), dtype="f8")
    assert_array_equal(read(as_rows(array, Y)), np.zeros_like(X))


def test_a_rewritten_store_is_read_anew(tmp_path, client):
    for values in (X, X + 1):
        zarr.create_array(tmp_path, data=values, chunks=(50, 4), overwrite=True)
        assert_array_equal(read(as_rows(da.from_zarr(tmp_path), Y)), values)
    stale = da.from_zarr(tmp_path)
    zarr.create_array(tmp_path, data=X, chunks=(N, 4), overwrite=True)
    with pytest.raises(OSError, match="has changed since it was opened"):
        read(as_rows(stale, Y))


def test_relative_paths_reach_workers_in_another_folder(tmp_path, client, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xr.Dataset({"X": (("row", "feature"), X)}).to_zarr("x.zarr", consolidated=False)
    array = zarr.open_array("x.zarr/X", mode="r")
    labelled = xr.open_zarr("x.zarr", consolidated=False).X
    for features in (array, da.from_zarr(array), da.from_zarr(array) + 0, labelled):
        assert_array_equal(read(as_rows(features, Y)), X)


def test_a_store_that_workers_cannot_see_is_an_error(tmp_path, client):
    url = f"memory://{tmp_path.name}"  # exists in this process only
    xr.Dataset({"X": (("row", "feature"), X)}).to_zarr(url, consolidated=False)
    array = zarr.open_array(url, path="X", mode="r")
    labelled = xr.open_zarr(url, consolidated=False).X
    for features in (array, da.from_zarr(array), da.from_zarr(array) + 0, labelled, labelled + 0):
        rows = as_rows(features, Y)
        with dask.config.set(scheduler="threads"):
            assert_array_equal(read(rows), X)
        with pytest.raises(FileNotFoundError, match="cannot see the Zarr store"):
            read(rows)


@pytest.fixture
def cube():
    rng = np.random.default_rng(1)
    dims, shape = ("time", "lat", "lon"), (6, 5, 4)
    return xr.Dataset(
        {
            "heat": (dims, rng.normal(size=shape)),
            "wind": (dims[::-1], rng.normal(size=shape[::-1]).astype("f4")),
            "height": (("lon", "lat"), rng.normal(size=(4, 5))),
            "season": ("time", np.arange(6)),
            "constant": 2.5,
            "y": (dims, Y.reshape(shape)),  # the number of each cell in C order
        },
        coords={"time": pd.date_range("2020", periods=6), "lat": np.arange(5.0)},
    )


def assert_cube(rows, cube):
    table = cube.to_dataframe(("time", "lat", "lon")).drop(columns="y")
    cells = read(rows, "y")[:, 0].astype(int)
    assert sorted(cells) == list(range(N))
    assert_array_equal(read(rows), table[rows.feature_names].to_numpy()[cells])


@both_modes
@pytest.mark.parametrize("chunks", [None, {"time": 4}, {"lat": 2, "lon": 3}])
def test_cubes(cube, chunks, keep_chunks):
    lazy = cube.chunk(chunks) if chunks else cube
    features = lazy.drop_vars("y")
    stacked = features.to_dataarray("feature").transpose("lon", "feature", "time", "lat")
    for data in (features, stacked):
        for y, dims in (
            (cube.y, None),
            (cube.y.chunk(lon=1).T, None),
            (lazy.y, ["lat", "time", "lon"]),
        ):
            assert_cube(as_rows(data, y, sample_dims=dims, keep_chunks=keep_chunks), cube)


@both_modes
def test_cubes_on_disk(cube, tmp_path, keep_chunks):
    cube["heat"] = cube.heat.round()
    packed = {"heat": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99}}
    cube.chunk(lat=2).to_zarr(tmp_path / "cube.zarr", encoding=packed, consolidated=False)
    opened = xr.open_zarr(tmp_path / "cube.zarr", consolidated=False)
    assert_cube(as_rows(opened.drop_vars("y"), opened.y, keep_chunks=keep_chunks), cube)
    pytest.importorskip("netCDF4")
    cube.to_netcdf(tmp_path / "cube.nc", encoding=packed)
    with xr.open_dataset(tmp_path / "cube.nc", chunks={"time": 1}) as opened:
        assert_cube(as_rows(opened.drop_vars("y"), opened.y, keep_chunks=keep_chunks), cube)


def test_a_cube_chunked_in_time_keeps_its_row_order(cube):
    rows = as_rows(cube.drop_vars("y").chunk(time=4), cube.y, keep_chunks=True)
    assert rows.block_sizes == (80, 40)
    assert_array_equal(read(rows, "y")[:, 0], Y)


def test_weights_and_groups_are_broadcast(cube):
    rows = as_rows(cube[["heat"]].chunk(time=4), cube.y, cube.lat, cube.time)
    assert_array_equal(read(rows, "weight"), np.tile(np.repeat(np.arange(5), 4), 6))
    assert_array_equal(pd.factorize(read(rows, "groups"))[0], np.repeat(np.arange(6), 20))


def test_several_labelled_responses(cube):
    responses = cube[["y", "height"]]
    for y in (responses, responses.to_dataarray("response")):
        rows = as_rows(cube[["heat"]], y)
        assert list(rows.response_names) == ["y", "height"] and not rows.y_is_1d
        assert_array_equal(read(rows, "y")[:, 0], Y)


def test_errors_of_cubes(cube):
    features = cube[["heat", "wind"]]
    for y, dims, message in [
        (cube.y.assign_coords(lat=cube.lat[::-1].values), None, "X and y do not match along 'lat'"),
        (cube.y.isel(lon=slice(3)), None, "do not match along 'lon'.*xarray.align"),
        (cube.y, ["time", "depth"], "sample_dims names 'depth'"),
        (xr.DataArray(Y, dims="row"), None, "none in common"),
        (Y, None, "X has 6 x 5 x 4 and y has 120"),
    ]:
        with pytest.raises(ValueError, match=message):
            as_rows(features, y, sample_dims=dims)
    with pytest.raises(ValueError, match=r"\['lat', 'lon'\] besides.*sample_dims"):
        as_rows(cube[["heat", "height"]], cube.season)
    with pytest.raises(ValueError, match="needs one for its columns"):
        as_rows(cube.heat, cube.y)
    with pytest.raises(ValueError, match=r"column 'when' \(datetime64"):
        as_rows(features.assign(when=cube.time), cube.y)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.date_range("2020", periods=N)),
        pd.Series(pd.date_range("2020", periods=N).date, dtype="date32[pyarrow]"),
        pd.Series(pd.to_timedelta(Y, "s")),
    ],
)
def test_dates_are_named(column, lazy):
    frame = FRAME.assign(bad=column)
    frame = dd.from_pandas(frame, npartitions=2) if lazy else frame
    with pytest.raises(ValueError, match=r"X must hold numbers.*column 'bad'.*Convert dates"):
        read(as_rows(frame, frame.y))
    with pytest.raises(ValueError, match=r"y must hold numbers.*column 'bad'"):
        read(as_rows(frame[NAMES], frame.bad))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, Y), "got None"),
        ((X, None), "requires y to be passed, but the target y is None"),
        ((X + 1j, Y), "Complex data not supported"),
        ((X, Y, Y.astype(str)), "sample_weight must hold numbers"),
        ((Y, Y), "Reshape your data"),
        ((da.from_array(Y), Y), "Reshape your data"),
        ((dd.from_pandas(FRAME).a, Y), "Reshape your data"),
        ((X[:, :, None], Y), "dim 3"),
        ((X[:0], Y[:0]), r"0 sample\(s\) \(shape=\(0, 4\)\) while a minimum of 1"),
        ((X[:, :0], Y), r"0 feature\(s\) \(shape=\(120, 0\)\) while a minimum of 1 is required."),
        ((partitioned(FRAME[:0], [0]), Y[:0]), r"0 sample\(s\)"),
        ((X, Y[1:]), "inconsistent numbers of samples: X has 120 and y has 119"),
        ((dd.from_pandas(FRAME), dd.from_pandas(FRAME[1:]).y), "X has 120 and y has 119"),
        ((X, X[:, :0]), "y has no columns"),
        ((X, 1.0), "one row for each row of X"),
        ((X, Y, np.ones(2 * N)), "sample_weight has 240"),
        ((X, Y, X), "sample_weight must have one value for each row"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        as_rows(*arguments)


def test_objects_that_are_not_numbers():
    features = X.astype(object)
    features[0, 0] = {"a": 1}
    with pytest.raises(TypeError, match=r"argument must be a string.* number"):
        as_rows(features, Y)


@pytest.mark.parametrize(
    "wrap", [lambda data: data, lambda data: partitioned(data, [len(data) // 2])]
)
def test_indexes_must_match(wrap):
    with pytest.raises(ValueError, match=r"indexes of X and y do not match.*y\.values"):
        read(as_rows(wrap(FRAME[NAMES]), wrap(FRAME[::-1]).y))


def test_clean_data_are_passed_as_views():
    big = np.zeros((1_000_000, 4))
    blocks = blocks_of(as_rows(big, np.zeros(len(big))))
    assert len(blocks) > 1
    assert all(np.shares_memory(block.X, big) for block in blocks)
    lazy = da.from_delayed(dask.delayed(big, name="big"), big.shape, big.dtype)
    assert np.shares_memory(blocks_of(as_rows(lazy, big[:, 0]))[0].X, big)


def test_sparse_matrices_are_made_dense_a_block_at_a_time():
    rows = as_rows(sparse.eye_array(20_000, 500), np.zeros(20_000))
    sizes = rows.reduce(lambda block: block.X.nbytes, max, name="largest")
    assert sizes < 20e6
    assert rows.reduce(lambda block: block.X.sum(), sum, name="sum") == 500


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((1_000_000, 9), (500, 9)),  # thousands of tiny chunks
        ((10_000_000, 9), -1),  # one huge chunk
        ((1_000_000, 32), (1_000_000, 1)),  # a chunk for each column
        ((2, 3000, 3000, 9), (1, -1, -1, -1)),  # one time step is too much
        ((100, 200, 200, 9), (-1, 10, 10, -1)),  # long series of small tiles
    ],
)
def test_blocks_are_neither_tiny_nor_huge(shape, chunks):
    features = xr.DataArray(da.zeros(shape, chunks=chunks))
    rows = as_rows(features, xr.DataArray(da.zeros(shape[:-1])))
    nbytes = np.array(rows.block_sizes) * 8 * (shape[-1] + 1)
    assert rows.n_rows == np.prod(shape[:-1])
    assert np.median(nbytes) > 4e6 and nbytes.max() <= MAX_BYTES


def test_no_task_holds_every_column_of_a_wide_store(tmp_path):
    array = zarr.create_array(tmp_path, shape=(1_000_000, 32), chunks=(1_000_000, 1), dtype="f8")
    rows = as_rows(da.from_zarr(array), da.zeros(1_000_000, chunks=250_000))
    assert len(rows.block_sizes) == 4
    assert len(rows.tiling.graph) == 1  # the store itself: each block reads only its own rows
