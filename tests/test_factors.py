"""Text and categories give what their dummies give, or a clear error."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dasksdr
from dasksdr import SIR, LassoSIR, SemiparametricSDR
from dasksdr._data.graph import chunking
from dasksdr._data.inputs.containers import as_rows
from dasksdr._data.inputs.levels import Levels
from dasksdr._fitting.survey import pilot
from dasksdr._fitting.survey.first_read import survey

N = 600
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": rng.normal(1e6, 1, N),
        # Sorted, so that no partition has every level.
        "region": np.sort(rng.choice(["west", "east", "north"], N))[::-1],
        "smoker": 3.0 + 2 * rng.integers(0, 2, N),
        "dose": pd.Categorical(rng.choice([10, 2, 5], N), [5, 10, 7, 2], ordered=True),
        "height": rng.normal(size=N),
    }
)
COLUMNS = ["age", "region[north]", "region[west]", "smoker", "dose[10]", "dose[2]", "height"]
DUMMIES = np.column_stack(
    [
        *(FRAME.age, FRAME.region == "north", FRAME.region == "west", FRAME.smoker),
        *(FRAME.dose == 10, FRAME.dose == 2, FRAME.height),
    ]
)
Y = np.tanh((DUMMIES - DUMMIES.mean(0)) @ [1, 1, -1, 0, 0.5, 0, 0]) + 0.1 * rng.normal(size=N)


def run(*data, missing="raise", covariance=True, keep_chunks=False, **options):
    rows = as_rows(*data, keep_chunks=keep_chunks)
    return survey(rows, missing=missing, covariance=covariance, seed=0, **options)


def lazy(frame, parts=4):
    return dd.from_pandas(frame, npartitions=parts)


def collect(rows, field="X"):
    return np.concatenate(rows.reduce(lambda block: [getattr(block, field)], name="collect"))


def polars(frame):
    pl = pytest.importorskip("polars")
    dose = pl.Series(frame.dose.astype(str).tolist(), dtype=pl.Enum(["5", "10", "7", "2"]))
    table = pl.from_pandas(frame.drop(columns="dose")).insert_column(3, dose.alias("dose"))
    return table.with_columns(pl.col("region").cast(pl.Categorical))


CONTAINERS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype({"region": object, "height": object}),
    "dask": lazy,
    "arrow": lambda frame: pa.Table.from_pandas(frame),
    "arrow dtypes": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": polars,
    "dataset": lambda frame: frame.to_xarray(),
    "lazy dataset": lambda frame: frame.to_xarray().assign(
        region=xr.DataArray(frame.region.to_numpy("S"), dims="index").chunk(70)
    ),
}


@pytest.mark.parametrize("keep_chunks", [False, True])
@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_gives_the_dummies(kind, keep_chunks):
    weight = np.random.default_rng(1).uniform(1, 2, N)
    found = run(CONTAINERS[kind](FRAME), Y, weight, keep_chunks=keep_chunks)
    assert found.encoding.columns.tolist() == COLUMNS
    assert_array_equal(found.pilot.X, DUMMIES)
    assert_array_equal(collect(found.rows), DUMMIES)
    assert_allclose(found.mean, np.average(DUMMIES, 0, weight))
    assert_allclose(found.covariance, np.cov(DUMMIES.T, aweights=weight, bias=True), atol=1e-9)
    assert found.rows.n_reads == 1 + (kind == "dask")


def test_the_encoding_describes_the_columns():
    found = run(lazy(FRAME), Y, covariance=False, keep_chunks=True)
    encoding = found.encoding
    assert_allclose(found.variance, DUMMIES.var(axis=0))
    assert encoding.feature_of.tolist() == [0, 1, 1, 2, 3, 3, 4]
    assert encoding.levels == {1: ("east", "north", "west"), 3: (5, 10, 2)}
    assert encoding.dummies == {3: (3.0, 5.0)}
    assert np.flatnonzero(encoding.is_level).tolist() == [1, 2, 4, 5]
    assert np.flatnonzero(~encoding.is_discrete).tolist() == [0, 6]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_fit_is_that_of_the_dummies(kind):
    X = CONTAINERS[kind](FRAME)
    model, expected = SIR(1).fit(X, Y), SIR(1).fit(DUMMIES, Y)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (5, list(FRAME))
    assert model.columns_.tolist() == COLUMNS
    assert_allclose(model.components_, expected.components_, atol=1e-7)
    assert_allclose(np.asarray(model.transform(X)), expected.transform(DUMMIES), atol=1e-6)


def test_prediction_scores_and_saving(tmp_path):
    frame = FRAME.assign(band=pd.cut(FRAME.height, 3), flag=(FRAME.age > 1e6).astype("category"))
    model = SemiparametricSDR(1).fit(frame, Y)
    model.save(tmp_path / "model")
    loaded = dasksdr.load(tmp_path / "model")
    assert_array_equal(loaded.columns_, model.columns_)
    predicted = model.predict(frame)
    # Few rows, whose categories have become plain numbers and the reverse.
    few = frame[-3:].astype({"dose": int, "smoker": "category", "flag": bool})
    assert_allclose(loaded.predict(few), predicted[-3:])
    assert loaded.score(lazy(frame), Y) == pytest.approx(
        1 - np.mean((Y - predicted) ** 2) / Y.var()
    )
    assert "region[west]" in loaded._repr_html_()


def test_support_is_by_feature():
    model = LassoSIR(1).fit(FRAME, Y)
    assert model.get_support().shape == (5,) and model.get_support()[[0, 1]].all()


def test_missing_labels_and_levels_of_dropped_rows():
    frame = FRAME.copy()
    frame.loc[0, "region"] = None
    frame.loc[1, ["region", "age"]] = "south", np.nan
    with pytest.raises(ValueError, match=r"NaN: .*1 in X column 'region'"):
        SIR(1).fit(frame, Y)
    model = SIR(1, missing="drop").fit(lazy(frame), Y)
    assert model.columns_.tolist() == COLUMNS
    assert_allclose(model.components_, SIR(1).fit(DUMMIES[2:], Y[2:]).components_, atol=1e-7)
    assert np.flatnonzero(model.transform(frame).isna()).tolist() == [0, 1]


def test_later_reads_are_encoded_in_slices(monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 100)
    monkeypatch.setattr(chunking, "IN_MEMORY_BYTES", 8 * 7 * 49)
    rows = run(lazy(FRAME), Y).rows
    assert_array_equal(collect(rows), DUMMIES)
    assert_array_equal(collect(rows, "numbers"), np.arange(N))
    assert rows.reduce(len, max, name="longest") == 50


def cycle(*values):
    return pd.Series(list(values) * N, dtype=object)[:N]


@pytest.mark.parametrize("wrap", [lambda frame: frame, lazy])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (cycle("12,5", "3,1", "7"), r"such as '12,5'.*to_numeric"),
        (cycle("1.5", "2", "n/a"), r"such as 'n/a'.*na_values"),
        (cycle(*range(N - 1), "n/a"), "such as 'n/a'"),
        (cycle("1.5", "2", "<1"), "such as '<1'"),
        (cycle("$1,200", "$80"), r"such as '\$"),
        (cycle("007", "042"), r"such as '007'.*astype\('category'\)"),
        (cycle(*(f"{i} kg" for i in range(50))), "such as '0 kg'"),
        (cycle(*(f"id{i}" for i in range(N - 9))), r"591 levels in 600 rows.*'id0'.*groups"),
        (cycle("West", "west", "east"), r"'West' and 'west'.*str.lower"),
        (cycle("west ", "west").astype("category"), r"'west' and 'west '"),
        (cycle("2020-01-01", "2021-03-04 10:00"), r"dates as text.*to_datetime"),
        (cycle("1/2/2020", "12/31/2021"), "dates as text"),
    ],
)
def test_dirty_text_is_refused(column, message, wrap):
    with pytest.raises(ValueError, match=f"X column 'bad' .*{message}"):
        run(wrap(FRAME.assign(bad=column)), Y)


@pytest.mark.parametrize("keep_chunks", [False, True])
def test_text_in_only_one_partition(keep_chunks):
    parts = [pd.DataFrame({"bad": cycle(*range(5))}), pd.DataFrame({"bad": cycle("n/a")})]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0][:0])
        with pytest.raises(ValueError, match=r"'bad' has numbers mixed.*'n/a'"):
            run(frame, np.tile(Y, 2), keep_chunks=keep_chunks)


@pytest.mark.parametrize(
    "column",
    [
        cycle("18-24", "25-34", "65+"),
        cycle("36 months", "60 months"),
        cycle("1st", "2nd"),
        cycle("0", "1", "2+"),
    ],
)
def test_labels_with_digits_are_factors(column):
    assert len(run(FRAME.assign(good=column), Y).encoding.levels[5]) == column.nunique()


def test_what_the_fit_did_not_see_is_refused():
    model = SemiparametricSDR(1).fit(FRAME, Y)
    new = FRAME.assign(region=FRAME.region.replace("west", "south"))
    for call in (
        model.predict,
        lambda X: model.predict(lazy(X)).compute(),
        lambda X: model.score(X, Y),
    ):
        with pytest.raises(ValueError, match=r"'region' has the level 'south'.*'east', 'north'"):
            call(new)
    with pytest.raises(ValueError, match="'height' held numbers in the fit, but now has 'tall'"):
        model.predict(FRAME.assign(height="tall"))


def test_a_data_array_can_declare_its_codes():
    levels = Levels(np.array(["b", "a"], dtype=object), np.array([0.0, 1.0]), categorical=True)
    values = np.column_stack([Y, np.arange(N) % 2])
    coords = {"feature": ["u", "kind"], "levels": ("feature", ["", levels.to_json()])}
    X = xr.DataArray(values, coords, ("row", "feature")).chunk(row=100, feature=1)
    found = run(X, Y)
    assert found.encoding.columns.tolist() == ["u", "kind[a]"]
    assert_array_equal(found.pilot.X, values)
    with pytest.raises(ValueError, match="does not list"):
        run(2 * X, Y)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array(["b", "c", "a"]), "auto"),
        (pd.Series(pd.Categorical([7, 9, 3], [9, 7, 3])), "auto"),
        (np.array([7, 9, 3], dtype=np.int16), True),
        (np.array([7.0, 9.0, -9999.0]), True),
        (np.array(["7", "9", "3"], dtype=object), True),
    ],
)
def test_classes(labels, classes, monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 500)
    picks = np.sort(np.random.default_rng(0).integers(0, 3, N))
    y = lazy(pd.Series(labels).iloc[picks].reset_index(drop=True))
    found = run(lazy(FRAME), y, classes=classes, keep_chunks=True)
    codes = np.array([1, 2, 0])[picks]
    assert found.classes.tolist() == sorted(labels.tolist())
    assert classes == "auto" or found.classes.dtype == labels.dtype
    assert_array_equal(collect(found.rows, "y")[:, 0], codes)
    assert_array_equal(found.pilot.y[:, 0], codes[found.pilot.numbers])
    assert_allclose([found.y_mean[0], found.y_covariance[0, 0]], [codes.mean(), codes.var()])
    assert_allclose(found.class_weights, np.bincount(codes))


@pytest.mark.parametrize(
    ("y", "classes", "message"),
    [
        (cycle("no", "yes"), False, r"y must hold numbers.*\['no', 'yes'\].*SDRClassifier"),
        (cycle("1,5", "2,5"), "auto", "y has numbers mixed with or written as text"),
        (cycle("Yes", "yes", "no"), True, "'Yes' and 'yes'"),
        (cycle("yes"), True, "only one class, 'yes'"),
        (Y, True, "Unknown label type: continuous"),
        (FRAME[["region", "age"]], "auto", "one column of labels"),
    ],
)
def test_bad_labels(y, classes, message):
    with pytest.raises(ValueError, match=message):
        run(DUMMIES, y, classes=classes)


def test_numbers_held_as_objects_give_whole_classes():
    classes = run(DUMMIES, cycle(3, 1), classes=True).classes
    assert (classes.tolist(), classes.dtype.kind) == ([1, 3], "i")


def test_levels_from_parquet_on_a_cluster(tmp_path, client, monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 100)
    lazy(FRAME.assign(y=Y, dose=FRAME.dose.astype(int))).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).astype({"dose": "category"})
    found = run(frame[list(FRAME)], frame.y, keep_chunks=True)
    assert found.encoding.levels == {1: ("east", "north", "west"), 3: (2, 5, 10)}
    assert_array_equal(collect(found.rows)[:, :4], DUMMIES[:, :4])
    assert found.rows.n_reads == 3  # to count the rows, to survey them and to collect them


@pytest.mark.parametrize("n_levels", [1, 50, 500])
def test_the_table_of_positions_agrees_with_a_search(n_levels):
    levels = Levels.of([f"level {i}" for i in range(n_levels)])
    strangers = [np.nan, 0.0, levels.codes[0] + 2**30]
    drawn = np.random.default_rng(0).integers(n_levels + 3, size=5_000)
    found = levels.positions(np.append(levels.codes, strangers)[drawn])
    assert np.array_equal(found, np.where(drawn < n_levels, drawn, -1))
