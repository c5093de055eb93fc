"""A fit from a store is the fit from the data that were written, with all that came with them."""

from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from dasksdr import SIR, SemiparametricSDR, open_zarr, to_zarr
from dasksdr._data.inputs.containers import as_rows

rng = np.random.default_rng(0)
N = 600
FRAME = pd.DataFrame(rng.normal(size=(N, 3)), columns=[*"abc"])
FRAME["y"] = FRAME.a + FRAME.b + rng.normal(size=N)
FRAME["weight"] = rng.exponential(size=N)
FRAME["school"] = [None, *(f"school {i // 10}" for i in range(1, N))]
X, Y = FRAME[[*"abc"]], FRAME.y


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "survey.zarr"
    lazy = dd.from_pandas(FRAME, npartitions=3)
    to_zarr(lazy[[*"abc"]], lazy.y, path, sample_weight=lazy.weight, groups=lazy.school)
    return path


def extras(*arguments):
    """The weights and group codes that a fit would see."""
    return as_rows(*arguments).reduce(lambda block: (block.weight, block.groups), name="extras")


def test_a_weighted_and_clustered_fit_runs_from_the_store_alone(survey):
    model = SemiparametricSDR(1, missing="drop")
    expected = model.fit(X, Y, FRAME.weight, FRAME.school).summary()
    score = model.score(X[1:], Y[1:], FRAME.weight[1:])
    features, y = open_zarr(survey)
    pd.testing.assert_frame_equal(model.fit(features, y).summary(), expected)
    assert model.n_dropped_ == 1
    assert_allclose(model.score(features[1:], y[1:]), score)


def test_weights_and_groups_follow_the_rows(survey, tmp_path, count_computes):
    expected = extras(X, Y, FRAME.weight, FRAME.school)
    features, y = open_zarr(survey)
    with count_computes() as computes:
        as_rows(features[::-2], y[::-2])
    assert computes.count == 0
    to_zarr(features, y, tmp_path)
    plain = xr.open_zarr(survey)
    for arguments, rows in [
        ((features[::-2], y[::-2]), slice(None, None, -2)),
        ((features.values, np.exp(y)), slice(None)),
        ((features.sel(feature=["b"]), y.values), slice(None)),
        ((features, y.compute(), y.stored_weight), slice(None)),
        (open_zarr(tmp_path), slice(None)),
        ((plain.X, plain.y), slice(None)),
    ]:
        for found, wanted in zip(extras(*arguments), expected, strict=True):
            assert_array_equal(found, wanted[rows])


def test_stored_weights_and_groups_are_neither_mispaired_nor_overlooked(survey):
    features, y = open_zarr(survey)
    with pytest.raises(ValueError, match="not the same rows"):
        SemiparametricSDR().fit(features[:300], y[300:])
    with pytest.raises(ValueError, match=r"bring their own.*sample_weight=False"):
        SemiparametricSDR().fit(features, y, np.ones(N))
    with pytest.raises(ValueError, match=r"SIR cannot use.*groups=False"):
        SIR().fit(features, y)
    found = SIR(1).fit(*open_zarr(survey, groups=False))
    assert_allclose(found.components_, SIR(1).fit(X, Y, FRAME.weight).components_)
    assert extras(*open_zarr(survey, sample_weight=False, groups=False)) == (None, None)


REGION = rng.choice(["west", "east", "<b>nörd/</b>"], N).astype(object)
REGION[-40:], REGION[5] = "only in the last partition", None
MIXED = X.assign(
    region=REGION,
    size=pd.Categorical(rng.choice(["S", "M", "L"], N), ["S", "M", "L"], ordered=True),
    floor=pd.Categorical(rng.choice([3, 1, 2], N)),
)


def assert_same_fit(path, features, y, new=None):
    """The fit from the store has the same columns, and takes the data as they were written."""
    to_zarr(features, y, path)
    stored = open_zarr(path)
    expected, found = (SIR(1, missing="drop").fit(*data) for data in ((features, y), stored))
    assert list(found.columns_) == list(expected.columns_)
    assert hasattr(found, "feature_names_in_") == hasattr(expected, "feature_names_in_")
    assert_allclose(found.components_, expected.components_, atol=1e-9)
    indices = np.asarray(expected.transform(features if new is None else new))
    assert_allclose(found.transform(features if new is None else new), indices, atol=1e-9)
    assert_allclose(expected.transform(stored[0]), indices, atol=1e-9)
    return found


@pytest.mark.parametrize("lazy", [False, True])
def test_factors_give_the_fit_of_the_frame(tmp_path, monkeypatch, lazy):
    monkeypatch.setattr("dasksdr._data.stores.store.CHUNK_BYTES", 5_000)
    monkeypatch.setattr("dasksdr._data.graph.chunking.MIN_BYTES", 1)
    features = dd.from_pandas(MIXED, npartitions=4) if lazy else MIXED
    model = assert_same_fit(tmp_path / "first", features, Y.values, MIXED)
    assert {"size[M]", "size[L]", "floor[3]", "region[west]"} <= set(model.columns_)
    stored, y = open_zarr(tmp_path / "first")
    assert_same_fit(tmp_path / "again", stored.sel(feature=["size", "a"]), y)
    plain = SIR(1, missing="drop").fit(xr.open_zarr(tmp_path / "first").X, y)
    assert list(plain.columns_) == list(model.columns_)


def classes_of(X, y):
    rows = as_rows(X, y)
    levels = rows.reduce(lambda block: block.y_levels, name="classes")
    return (levels[0].labels.tolist(), levels[0].categorical) if levels else rows.y_dtype


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(np.where(Y > 0, "yes", "no")),
        pd.cut(Y, 3, labels=["low", "mid", "high"]).to_frame(),
        Y > 0,
        (Y > 0) * 7,
    ],
)
def test_class_labels_keep_their_values_and_type(tmp_path, y):
    to_zarr(X, y, tmp_path, sample_weight=FRAME.weight)
    features, stored = open_zarr(tmp_path)
    assert classes_of(features.values, stored) == classes_of(X, y)
    assert_array_equal(*(as_rows(X, v).reduce(lambda b: b.y, name="y") for v in (y, stored)))


def test_whole_numbers_with_gaps_stay_missing(tmp_path):
    to_zarr(X[:3], pd.Series([1, None, 0], dtype="Int64"), tmp_path)
    assert_array_equal(open_zarr(tmp_path)[1], [1, np.nan, 0])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([400, 500, 600]),
        pd.Index([0.1, 2, 2.5]),
        pd.date_range("2020", periods=3),
        pd.period_range("2020", periods=3, freq="Y"),
        pd.MultiIndex.from_tuples([("t", 1), ("t", 2), ("q", 1)]),
    ],
)
@pytest.mark.parametrize("as_xarray", [False, True])
def test_labels_that_are_not_text(tmp_path, labels, as_xarray):
    frame = X.set_axis(labels, axis=1)
    features = xr.DataArray(frame).drop_vars("dim_0") if as_xarray else frame
    model = assert_same_fit(tmp_path, features, Y.values)
    with pytest.raises(ValueError, match="in another order"):
        model.transform(frame.iloc[:, ::-1])


def test_a_field_keeps_its_dimensions(tmp_path):
    coords = {"lat": [10.5, 20.0], "a/b": [*"uvw"], "area": (("lat", "a/b"), np.ones((2, 3)))}
    field = xr.DataArray(np.c_[X, X**2].reshape(N, 2, 3), coords, ("sample", "lat", "a/b"))
    assert_same_fit(tmp_path, field, Y.values)
    xr.testing.assert_equal(open_zarr(tmp_path)[0].compute(), field)


def test_text_that_no_fit_could_use_is_refused_before_the_store_is_sealed(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksdr._data.graph.chunking.MIN_BYTES", 1)
    dirty = da.from_array(np.array([[1.5], [2.5], ["n/a"], ["n/a"]], dtype=object), (2, 1))
    with pytest.raises(ValueError, match=r"Column 0 of X has numbers in some.*'n/a'"):
        to_zarr(dirty, np.arange(4.0), tmp_path / "dirty")
    names = pd.DataFrame({"id": np.arange(100_001).astype(str)})
    with pytest.raises(ValueError, match="Column 'id' of X has over 100,000 levels"):
        to_zarr(names, np.ones(len(names)), tmp_path / "names")


def test_version_2_stays_readable():
    """Written by `stored/make_table.py`."""
    features, y = open_zarr(Path(__file__).parent / "stored" / "data_v2.zarr")
    block = as_rows(features, y).reduce(lambda block: block, name="all")
    assert list(features.feature.values) == ["höhe", "region", "size"]
    assert_array_equal(block.X[:, 0], [1.5, np.nan, 3, 4])

    def labels(levels, codes):
        return [None if at < 0 else levels.labels[at] for at in levels.positions(codes)]

    assert labels(block.levels[1], block.X[:, 1]) == ["west", "east", None, "west"]
    assert labels(block.levels[2], block.X[:, 2]) == [2, 1, 1, 2]
    assert list(block.levels[2].labels) == [2, 1] and block.levels[2].categorical
    assert labels(block.y_levels[0], block.y[:, 0]) == ["no", "yes", "yes", "no"]
    assert_array_equal(block.weight, [1, 2, 0.5, 1])
    assert block.groups[0] == block.groups[1] != block.groups[2] != block.groups[3] == 0
