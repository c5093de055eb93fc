"""Stores read back exactly as written, or not at all."""

import itertools
import json
import shutil
from contextlib import suppress
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from scipy import sparse

from dasksdr import open_zarr, to_zarr
from dasksdr._data.inputs.containers import as_rows
from dasksdr._data.stores.model_store import read_model, write_model

NAMES = ["1", "höhe", "a much longer name"]
X = np.arange(30.0).reshape(10, 3)
X[4, 1] = np.nan
Y = np.arange(10.0)
FRAME = pd.DataFrame(X, columns=NAMES).assign(target=Y)

MODEL = xr.Dataset(
    {
        "loadings": (("component", "feature"), X[3:5], {"units": "K"}),
        "zeros": ("feature", np.zeros(3, "i4")),
        "support": ("feature", [True, False, False]),
        "converged": False,
        "bandwidth": np.nan,
        "history": (("round", "feature"), np.empty((0, 3))),
    },
    coords={"feature": NAMES, "label": ("component", ["", "v"])},
    attrs={"class": "Model", "parameters": {"tol": 1e-3, "init": None, "dims": ["a"]}, "n": 1234},
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.zarr"


@pytest.fixture
def store(path):
    to_zarr(FRAME[NAMES], FRAME.target, path)
    return path


def assert_holds(store, features=X, y=Y, **options):
    opened = open_zarr(store, **options)
    assert_array_equal(opened[0], features)
    assert_array_equal(opened[1], y)


def count_complete(X, y):
    return as_rows(X, y).complete().reduce(len, sum, name="count")


def edit_header(store, **changes):
    metadata = json.loads((store / "zarr.json").read_text())
    metadata["attributes"]["dasksdr"].update(changes)
    (store / "zarr.json").write_text(json.dumps(metadata))


def flip_bit(file, position=-6):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


def failing():
    def fail(block):
        raise RuntimeError("lost the source")

    return da.from_array(X).map_blocks(fail, meta=X)


def test_round_trip(store, count_computes):
    with count_computes() as computes:
        features, y = open_zarr(store)
    assert computes.count == 0 and isinstance(features.data, da.Array)
    assert (features.dims, y.dims, y.name) == (("sample", "feature"), ("sample",), "target")
    assert list(as_rows(features, y).feature_names) == NAMES
    assert_holds(store)
    assert_array_equal(features[::-3, 1], X[::-3, 1])
    assert count_complete(features, y) == 9


@pytest.mark.filterwarnings("error")
def test_plain_xarray_opens_it_without_warnings(path):
    to_zarr(FRAME[NAMES], FRAME.target, path)
    dataset = xr.open_zarr(path)
    assert_array_equal(dataset.X.sel(feature="höhe"), X[:, 1])
    assert_array_equal(dataset.y, Y)
    assert list(as_rows(dataset.X, dataset.y).feature_names) == NAMES


@pytest.mark.parametrize(
    "features",
    [X, sparse.csr_array(X), da.from_array(X, (3, 2)), dd.from_pandas(FRAME[NAMES], npartitions=3)],
)
def test_inputs(path, features):
    to_zarr(features, Y, path)
    assert_holds(path)
    rows = as_rows(*open_zarr(path))
    assert (rows.feature_names is None) != isinstance(features, dd.DataFrame)
    assert rows.response_names is None


@pytest.mark.parametrize("names", [["target"], ["target", "1"]])
def test_responses_keep_their_axis_and_names(path, names):
    to_zarr(X, FRAME[names], path)
    assert_holds(path, X, FRAME[names])
    rows = as_rows(*open_zarr(path))
    assert list(rows.response_names) == names and not rows.y_is_1d


@pytest.mark.parametrize(("given", "stored"), [("f4", "f4"), ("i2", "f4"), ("i4", "f8")])
def test_features_take_single_precision_only_if_it_is_exact(path, given, stored):
    to_zarr(np.ones((10, 2), given), Y, path)
    assert open_zarr(path)[0].dtype == stored


def test_uneven_blocks_written_by_a_cluster_lose_no_rows(path, client):
    shape = (30, 200, 200)
    cell = da.arange(np.prod(shape), dtype=float).reshape(shape).rechunk((-1, 130, 70))
    cell = xr.DataArray(cell, dims=("time", "lat", "lon"))
    to_zarr(xr.Dataset({"cell": cell, "twice": 2 * cell}), cell * np.nan, path)
    features, y = open_zarr(path)
    assert features.data.numblocks == (2, 1)
    values = features.values
    assert_array_equal(np.sort(values[:, 0]), np.arange(np.prod(shape)))
    assert_array_equal(values[:, 1], 2 * values[:, 0])
    assert y.isnull().all()  # chunks of nothing but NaN are written like any other
    (path / "X/c/1/0").unlink()
    assert features[:10].notnull().all()
    with pytest.raises(OSError, match="X/c/1/0 is missing"):
        count_complete(features, y)


def test_blocks_that_span_several_chunks_of_the_store(path):
    values = da.arange(12_000_000, chunks=7_000_000, dtype="f4").reshape(-1, 100)
    to_zarr(values, values[:, 0], path)
    assert open_zarr(path)[0].data.numblocks[0] > 2 * values.numblocks[0]
    assert_holds(path, values.compute(), values[:, 0].compute())


@pytest.mark.parametrize("chunk", ["X/c/0/0", "y/c/0"])
@pytest.mark.parametrize("harm", [Path.unlink, flip_bit, lambda file: file.write_bytes(b"")])
def test_a_lost_or_damaged_chunk_is_an_error(store, chunk, harm):
    features, y = open_zarr(store)
    harm(store / chunk)
    with pytest.raises(OSError, match="is damaged"):
        count_complete(features, y)
    with pytest.raises(OSError, match="is damaged"):
        (features + y).compute()


@pytest.mark.parametrize(
    "harm",
    [
        lambda store: (store / "feature/c/0").unlink(),
        lambda store: flip_bit(store / "feature/c/0"),
        lambda store: shutil.rmtree(store / "feature"),
        lambda store: flip_bit(store / "zarr.json", 0),
        lambda store: flip_bit(f := store / "X/zarr.json", f.read_bytes().index(b"10")),
    ],
)
def test_damaged_names_or_metadata_are_an_error(store, harm):
    harm(store)
    with pytest.raises(OSError, match="is damaged"):
        open_zarr(store)


def test_an_interrupted_write_is_an_error_and_can_be_redone(path):
    with pytest.raises(RuntimeError, match="lost the source"):
        to_zarr(failing(), Y, path)
    with pytest.raises(OSError, match=r"incomplete.*overwrite=True"):
        open_zarr(path)
    to_zarr(X, Y, path, overwrite=True)
    assert_holds(path)


def test_overwriting_must_be_asked_for(store):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        to_zarr(X + 1, Y, store)
    assert_holds(store)


def test_a_failed_overwrite_leaves_the_old_store(store):
    before = files_in(store.parent)
    with pytest.raises(RuntimeError, match="lost the source"):
        to_zarr(failing(), Y, store, overwrite=True)
    assert_holds(store)
    assert files_in(store.parent) == before


def files_in(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*"))


class Mortal(MemoryFileSystem):
    """Storage whose writer dies after some changes, and so cannot even clear up."""

    protocol = "mortal"
    changes_left = np.inf

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("mortal://"))

    def _change(self, method, *args, **options):
        Mortal.changes_left -= 1
        if Mortal.changes_left < 0:
            raise OSError("killed")
        return method(*args, **options)

    def pipe_file(self, *args, **options):
        self._change(super().pipe_file, *args, **options)

    def cp_file(self, *args, **options):
        self._change(super().cp_file, *args, **options)

    def rm_file(self, *args, **options):
        self._change(super().rm_file, *args, **options)


def test_an_overwrite_killed_at_any_step_leaves_a_whole_store_and_is_cleared_up(tmp_path):
    fsspec.register_implementation("mortal", Mortal, clobber=True)
    fs, url = Mortal(), f"mortal://{tmp_path.name}/table.zarr"
    to_zarr(X, Y, url)
    clean, survivors = fs.find(tmp_path.name), []
    for changes in itertools.count():
        to_zarr(FRAME[NAMES], Y, url, overwrite=True)
        Mortal.changes_left = changes
        with suppress(OSError):
            to_zarr(X + 1, Y + 1, url, overwrite=True)
        killed, Mortal.changes_left = Mortal.changes_left < 0, np.inf
        features, y = open_zarr(url)
        shift = int(y[0])
        survivors.append(shift)
        to_zarr(features.data, y.data, url, overwrite=True)
        assert_holds(url, X + shift, Y + shift)
        assert fs.find(tmp_path.name) == clean
        if not killed:
            break
    assert survivors == sorted(survivors) and min(map(survivors.count, (0, 1))) > 5


@pytest.mark.parametrize("protocol", ["file", "memory"])
@pytest.mark.parametrize("name", ["run[1].zarr", "run?.zarr", "run*"])
def test_a_path_is_not_a_pattern(tmp_path, protocol, name):
    other, url = f"{protocol}://{tmp_path}/run1.zarr", f"{protocol}://{tmp_path}/{name}"
    to_zarr(X, Y, other)
    to_zarr(X + 1, Y, url)
    to_zarr(X + 2, Y, url, overwrite=True)
    assert_holds(other)
    assert_holds(url, X + 2)


def test_zarrs_default_format_does_not_matter(path):
    with zarr.config.set({"default_zarr_format": 2}):
        to_zarr(FRAME[NAMES], Y, path / "table")
        write_model(MODEL, path / "model")
        assert_holds(path / "table")
        xr.testing.assert_identical(read_model(path / "model"), MODEL)
    assert not list(path.rglob(".z*"))


@pytest.mark.parametrize("mode", ["a", "r"])
def test_an_array_in_a_zip_file(tmp_path, mode):
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as zipped:
        zarr.create_array(zipped, data=X, chunks=(4, 3))
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode=mode) as zipped:
        array = zarr.open_array(zipped, mode=mode)
        assert count_complete(array, Y) == count_complete(da.from_zarr(array), Y) == 9


def test_a_store_can_be_overwritten_from_itself(store):
    features, y = open_zarr(store)
    before = files_in(store.parent)
    to_zarr(features[:5] + 1, y[:5], store, overwrite=True)
    assert_holds(store, X[:5] + 1, Y[:5])
    assert files_in(store.parent) == before
    with pytest.raises(OSError, match="has changed since it was opened"):
        features.compute()


def test_overwriting_through_a_link_replaces_its_target(store):
    link = store.with_name("link")
    link.symlink_to(store)
    to_zarr(X + 1, Y, link, overwrite=True)
    assert link.is_symlink()
    assert_holds(store, X + 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("notes"),
        lambda path: (path / "thesis").mkdir(parents=True),
        lambda path: zarr.create_array(path, data=X),
        lambda path: zarr.create_group(path, zarr_format=2),
        lambda path: write_model(MODEL[["zeros"]], path),
    ],
)
def test_other_things_are_neither_overwritten_nor_opened(path, make):
    make(path)
    before = sorted(path.parent.rglob("*"))
    with pytest.raises(FileExistsError, match="not a dasksdr data store"):
        to_zarr(X, Y, path, overwrite=True)
    with pytest.raises(ValueError, match="not a dasksdr data store"):
        open_zarr(path)
    assert sorted(path.parent.rglob("*")) == before


def test_an_empty_folder_is_free(tmp_path):
    with pytest.raises(FileNotFoundError, match="no store at"):
        open_zarr(tmp_path)
    to_zarr(X, Y, tmp_path)
    assert_holds(tmp_path)


def test_a_newer_version_is_refused(store):
    edit_header(store, version=3)
    with pytest.raises(ValueError, match=r"version 3.*Upgrade dasksdr"):
        open_zarr(store)


def test_version_1_stays_readable():
    stored = Path(__file__).parent / "stored" / "data_v1.zarr"
    assert_holds(stored)
    assert list(open_zarr(stored)[0].feature.values) == NAMES


@pytest.mark.parametrize(
    ("protocol", "options"), [("memory", {"skip_instance_cache": True}), ("file", None)]
)
def test_urls(path, protocol, options):
    url = f"{protocol}://{path}"
    to_zarr(X + 1, Y, url, storage_options=options)
    to_zarr(X, Y, url, overwrite=True, storage_options=options)
    assert_holds(url, storage_options=options)
    assert len(fsspec.filesystem(protocol).ls(str(path.parent))) == 1
    write_model(MODEL, f"{url}.model", storage_options=options)
    xr.testing.assert_identical(read_model(f"{url}.model", storage_options=options), MODEL)


def test_storage_options_reach_the_file_system(locked_url):
    url, options = locked_url, {"token": "open"}
    to_zarr(X, Y, url, storage_options=options)
    assert_holds(url, storage_options=options)
    with pytest.raises(TypeError, match="token"):
        open_zarr(url)


def test_relative_paths_on_a_cluster(tmp_path, client, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to_zarr(da.from_array(X), Y, "table.zarr")
    assert count_complete(*open_zarr("table.zarr")) == 9


def test_workers_must_see_the_store(path, client):
    url = f"memory://{path}"
    with pytest.raises(FileNotFoundError, match="cannot see the Zarr store"):
        to_zarr(da.from_array(X), Y, url)
    to_zarr(X, Y, url, overwrite=True)  # data in memory are written by this process
    with pytest.raises(FileNotFoundError, match="cannot see the Zarr store"):
        count_complete(*open_zarr(url))


@pytest.mark.filterwarnings("error")
def test_model_round_trip(path):
    write_model(MODEL, path)
    loaded = read_model(path)
    xr.testing.assert_identical(loaded, MODEL)
    assert dict(loaded.dtypes) == dict(MODEL.dtypes)
    assert all(type(name) is str for name in loaded.feature.values)
    assert "label" in xr.open_zarr(path).coords


def test_models_are_protected_like_data(path):
    write_model(MODEL, path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_model(MODEL, path)
    for bad in (MODEL.assign_attrs(f=len), MODEL.assign(f=("x", np.array([len])))):
        with pytest.raises((TypeError, ValueError)):
            write_model(bad, path, overwrite=True)
    xr.testing.assert_identical(read_model(path), MODEL)
    (path / "zeros/c/0").unlink()
    with pytest.raises(OSError, match="zeros/c/0 is missing"):
        read_model(path)
    flip_bit(path / "zarr.json", (path / "zarr.json").read_bytes().index(b'"n": 1234') + 6)
    with pytest.raises(OSError, match="do not match their checksum"):
        read_model(path)
    edit_header(path, version=3)
    with pytest.raises(ValueError, match="Upgrade dasksdr"):
        read_model(path)
