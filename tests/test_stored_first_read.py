"""A fit from a store skips the first read, only where that changes nothing."""

import pickle
import shutil
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dasksdr import SIR, LassoSIR, SemiparametricSDR, open_zarr, to_zarr
from dasksdr._data.inputs.containers import as_rows
from dasksdr._fitting.survey import record
from dasksdr._fitting.survey.first_read import survey
from dasksdr._fitting.survey.pilot import Sampler

N = 6_000
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=[*"abc"])
Y = (np.tanh(X.a - X.b) + 0.3 * rng.normal(size=N)).to_numpy()
WEIGHT = rng.exponential(size=N) ** 3 * (np.arange(N) > 1_500)
REGION = rng.choice(np.array(["west", "east", "rare", None]), N, p=[0.5, 0.47, 0.01, 0.02])
MIXED = X.assign(region=REGION, band=pd.cut(X.c, 3), c=X.c.where(X.a < 2))
FIELD = xr.DataArray(np.c_[X, X.a * np.nan].reshape(N, 2, 2), dims=("time", "lat", "lon"))
CUBE = xr.Dataset({c: (("t", "x"), X[c].to_numpy().reshape(60, 100)) for c in X}).chunk(x=30)


@pytest.fixture(autouse=True)
def small_pilot_and_chunks(monkeypatch):
    monkeypatch.setattr("dasksdr._fitting.survey.pilot.PILOT_ROWS", 1_000)
    monkeypatch.setattr("dasksdr._data.stores.store.CHUNK_BYTES", 32 * 1_500)
    monkeypatch.setattr("dasksdr._data.graph.chunking.MIN_BYTES", 1)


@pytest.fixture
def store(tmp_path):
    to_zarr(X, Y, tmp_path / "table")
    return tmp_path / "table"


def surveyed(*arguments, **options):
    rows = as_rows(*arguments)
    options = {"missing": "drop", "covariance": True, "seed": record.DEFAULT_SEED} | options
    return survey(rows, **options), rows.n_reads


@pytest.mark.parametrize(
    ("features", "y", "extras", "options"),
    [
        (X.to_numpy("f4"), np.c_[Y, Y**2], {}, {"covariance": False}),
        (dd.from_pandas(MIXED, npartitions=7), Y, {"sample_weight": WEIGHT, "groups": REGION}, {}),
        (X, np.where(Y > 1.5, "rare", "common"), {}, {"classes": True}),
        (X, (Y > 0) * 3, {}, {"classes": "auto"}),
        (FIELD, Y, {}, {}),
        (CUBE, CUBE.a + CUBE.b, {"sample_weight": CUBE.c**2}, {}),
    ],
)
def test_the_record_is_what_a_read_finds(tmp_path, features, y, extras, options):
    to_zarr(features, y, tmp_path, **extras)
    features, y = open_zarr(tmp_path)
    recalled, n_reads = surveyed(features, y, **options)
    read, n_real_reads = surveyed(features, y.copy(data=y.data.map_blocks(np.copy)), **options)
    assert (n_reads, n_real_reads) == (0, 1)
    for name, expected in vars(read).items():
        found = getattr(recalled, name)
        if name in ("classes", "covariance") and (expected is None or name == "classes"):
            assert_array_equal(found, expected)
        elif name not in ("rows", "pilot", "encoding") and expected is not None:
            assert_allclose(found, expected, rtol=1e-10, atol=1e-13)
    assert recalled.pilot.arrays().keys() == read.pilot.arrays().keys()
    for name, expected in read.pilot.arrays().items():
        assert_allclose(getattr(recalled.pilot, name), expected, rtol=1e-12)
    assert list(recalled.encoding.columns) == list(read.encoding.columns)
    assert recalled.rows.reduce(len, name="count") == read.n_samples


@pytest.mark.parametrize("cls", [SIR, LassoSIR, SemiparametricSDR])
def test_a_fit_saves_one_read_and_counts_the_rest(store, cls, count_computes):
    features, y = open_zarr(store)
    expected = cls().fit(features + 0, y)
    with count_computes() as computes:
        found = cls().fit(*pickle.loads(pickle.dumps((features, y))))
    assert found.n_reads_ == computes.count == expected.n_reads_ - 1
    assert_allclose(found.components_, expected.components_, atol=1e-7)


def test_all_but_the_table_itself_is_read(tmp_path, store, monkeypatch):
    features, y = open_zarr(store)
    assert surveyed(features.data, y.data)[1] == 0
    assigned = features.copy()
    assigned[0, 0] = 5
    to_zarr(X, -Y, tmp_path / "other", sample_weight=WEIGHT, groups=np.arange(N) // 9)
    other_X, other_y = open_zarr(tmp_path / "other")
    for arguments in [
        (features[::-1], y[::-1]),
        (features[:, ::-1], y),
        (features * 2, y),
        (features, y + 1),
        (assigned, y),
        (features, Y),
        (features, other_y.data),
        (features, y, WEIGHT),
        (features, y, None, np.arange(N)),
        (other_X.data, other_y.data),
        (other_X.data, other_y.data, other_X.stored_weight.data, other_X.stored_groups.data),
        open_zarr(tmp_path / "other", sample_weight=False),
    ]:
        assert surveyed(*arguments)[1] == 1
    assert surveyed(features, y, seed=1)[1] == 1
    monkeypatch.setattr(record, "REVISION", record.REVISION + 1)
    assert surveyed(features, y)[1] == 1


def test_numbers_as_classes_and_relabelled_factors_are_read(tmp_path):
    to_zarr(MIXED, Y > 0, tmp_path)
    features, y = open_zarr(tmp_path)
    found, n_reads = surveyed(features, y, classes=True)
    assert n_reads == 1 and list(found.classes) == [False, True]
    texts = [text.replace("west", "north") for text in features["levels"].values]
    found, n_reads = surveyed(features.assign_coords(levels=("feature", texts)), y)
    assert n_reads == 1 and "region[north]" in found.encoding.columns


def test_a_revision_keeps_its_picks():
    """If this fails, raise REVISION: stores hold the rows of the old picks."""
    picks = Sampler(((1_000,),), 4, record.DEFAULT_SEED).pick(0)[1]
    assert (record.REVISION, picks.tolist()) == (1, [88, 280, 731, 787])


@pytest.mark.parametrize(
    ("features", "y", "weight", "message"),
    [
        (X.assign(a=X.a.where(X.b < 3)), Y, None, "contains NaN"),
        (X.assign(a=X.a.where(X.b < 3, np.inf)), Y, None, "infinity"),
        (X.assign(a=X.a.where(X.b < 3, -9999)), Y, None, "fill value"),
        (X * 1e200, Y, None, "fill value|too large"),
        (X, Y * np.nan, None, "contains NaN"),
        (X, Y * 0, None, "is constant"),
        (X, Y, WEIGHT - 1, "Negative"),
        (X, np.c_[REGION, REGION], None, "must hold numbers"),
        (X.assign(id=[f"n{i}x{i}" for i in range(N)]), Y, None, "identifier"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_data_are_stored_and_give_the_same_errors(tmp_path, features, y, weight, message):
    to_zarr(features, y, tmp_path, sample_weight=weight)
    with pytest.raises(ValueError, match=message) as expected:
        SIR().fit(features, y, weight)
    with pytest.raises(ValueError) as found:
        SIR().fit(*open_zarr(tmp_path))
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("n", "chunk"),
    [(N, "X/c/2/0"), (N, "y/c/3"), (N, "pilot_X/c/0/0"), (N, "first_read/c/0"), (900, "X/c/0/0")],
)
def test_a_replaced_or_lost_chunk_is_an_error(tmp_path, n, chunk):
    to_zarr(X[:n], Y[:n], tmp_path / "ours")
    to_zarr(X[-n:][::-1], Y[-n:][::-1], tmp_path / "theirs")
    assert SIR().fit(*open_zarr(tmp_path / "ours")).n_reads_ == 1
    shutil.copy(tmp_path / "theirs" / chunk, tmp_path / "ours" / chunk)
    with pytest.raises(OSError, match="not those that were written"):
        SIR().fit(*open_zarr(tmp_path / "ours"))
    (tmp_path / "ours" / chunk).unlink()
    with pytest.raises(OSError, match="is missing"):
        SIR().fit(*open_zarr(tmp_path / "ours"))


def test_even_a_fit_that_needs_no_read_checks_the_chunks(store):
    class Idle(SIR):
        def _fit_survey(self, found, announce):
            self._set_components([[1, 0, 0]])

    assert Idle().fit(*open_zarr(store)).n_reads_ == 1
    zarr.open_array(store / "X")[17, 1] += 0.01
    with pytest.raises(OSError, match="is damaged"):
        Idle().fit(*open_zarr(store))


def test_wide_data_are_written_without_a_covariance(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksdr._fitting.survey.pilot.PILOT_ROWS", 20)
    monkeypatch.setattr("dasksdr._data.stores.store.CHUNK_BYTES", 10**6)
    wide = da.from_array(rng.normal(size=(50, 5_000)), (20, -1))
    tracemalloc.start()
    to_zarr(wide, Y[:50], tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5_000**2 / 4
    assert surveyed(*open_zarr(tmp_path), covariance=False)[1] == 0


def test_a_pilot_that_is_much_of_a_large_table_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "_CHEAP_PILOT_BYTES", 10_000)
    for n, n_reads in [(3_000, 1), (5_000, 0)]:
        to_zarr(X[:n], Y[:n], tmp_path / str(n))
        assert (tmp_path / str(n) / "pilot_X").exists() != n_reads
        assert surveyed(*open_zarr(tmp_path / str(n)))[1] == n_reads


def test_codes_without_their_labels_are_refused(tmp_path):
    to_zarr(MIXED, np.where(Y > 0, "yes", "no"), tmp_path)
    features, y = open_zarr(tmp_path)
    for arguments, place in [
        ((features.values, y), "X column 3"),
        ((features.drop_vars("levels"), y), "X column 'region'"),
        ((features, y.data), "y"),
    ]:
        with pytest.raises(ValueError, match=f"{place} holds the codes of a stored factor"):
            SIR(missing="drop").fit(*arguments)
