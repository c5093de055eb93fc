from contextlib import nullcontext

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from dasksdr import SIR, SemiparametricSDR
from dasksdr._blocks.moments import moments
from dasksdr._data.graph import chunking
from dasksdr._data.inputs.containers import as_rows
from dasksdr._fitting.survey import pilot
from dasksdr._fitting.survey.first_read import survey
from dasksdr._fitting.survey.pilot import PILOT_ROWS, Sampler, pilot_size


def run(*data, missing="raise", covariance=True, seed=0, chunks=None):
    if chunks:
        data = [da.from_array(a, (chunks, *a.shape[1:])) for a in data]
    rows = as_rows(*data, keep_chunks=bool(chunks))
    return survey(rows, missing=missing, covariance=covariance, seed=seed)


def sample(n=200, p=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, p)), rng.normal(size=n), rng.uniform(0.5, 2, n)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 1500), max_size=5), st.booleans(), st.booleans())
def test_moments_of_any_split_add_up(cuts, weighted, diagonal):
    X, _, w = sample(1500, 70)
    parts = np.split(np.arange(len(X)), sorted(cuts))
    first, *rest = (moments(X[i], w[i] if weighted else None, diagonal=diagonal) for i in parts)
    total = sum(rest, first)
    expected = np.cov(X.T, aweights=w if weighted else None, bias=True)
    np.testing.assert_allclose(total.covariance, np.diag(expected) if diagonal else expected)
    np.testing.assert_allclose(total.mean, np.average(X, 0, w if weighted else None))


@pytest.mark.parametrize("covariance", [True, False])
def test_offsets_scales_and_constants(covariance):
    X, y, w = sample(3_000, 5)
    X = (X * [1, 1e-8, 1e8, 0, 1] + [1e5, 1e-3, 0, 0.1, 0]).astype(np.float32)
    found = run(X, y + 1e9, w, chunks=700, covariance=covariance)
    expected = np.cov(X.astype(float).T, aweights=w, bias=True)
    assert found.variance[3] == 0
    np.testing.assert_allclose(np.delete(found.variance, 3), np.delete(np.diag(expected), 3), 1e-9)
    np.testing.assert_allclose(found.y_covariance, [[np.cov(y, aweights=w, bias=True)]], 1e-6)
    assert found.total_weight == pytest.approx(w.sum())
    assert (found.covariance is None) != covariance


def test_unusable_rows_are_left_out_everywhere():
    X, y, w = sample()
    groups = np.arange(200.0) % 7
    X[:50, 1] = y[60] = w[61] = groups[62] = np.nan
    w[50:55] = w[199] = 0
    usable = np.r_[55:60, 63:199]
    found = run(X, y, w, groups, missing="drop", chunks=25)
    assert (found.n_samples, found.n_dropped, found.first_chunk) == (len(usable), 53, 2)
    assert len(found.pilot) == found.n_samples
    assert len(found.pilot.groups) == len(found.pilot.weight) == len(usable)
    np.testing.assert_array_equal(found.pilot.X, X[usable])
    np.testing.assert_array_equal(found.rows.reduce(lambda b: b.X, np.vstack, name="X"), X[usable])
    np.testing.assert_allclose(found.mean, np.average(X[usable], 0, w[usable]))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(1, 500), st.integers(1, 500), st.integers(1, 50))
def test_the_sampler_does_not_depend_on_the_blocks(n_rows, n_runs, size):
    whole, _ = Sampler(((n_rows,),), n_runs, seed=3).pick(0)
    sizes = (0, *chunking.regular(n_rows, size), 0)
    pieces = [Sampler((sizes,), n_runs, seed=3).pick(chunk)[1] for chunk in range(len(sizes))]
    np.testing.assert_array_equal(np.concatenate(pieces), whole)
    assert 0 <= len(whole) - min(n_rows, n_runs) <= 1
    assert np.all(np.diff(whole) > 0)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=3), min_size=2, max_size=3),
    st.integers(1, 300),
)
def test_the_sampler_numbers_a_cube_in_c_order(chunks, n_runs):
    shape = [sum(sizes) for sizes in chunks]
    cube = np.arange(np.prod(shape)).reshape(shape)
    sampler, found = Sampler(chunks, n_runs, seed=3), []
    for chunk, box in enumerate(chunking.boxes(chunks)):
        positions, numbers = sampler.pick(chunk)
        np.testing.assert_array_equal(cube[box].ravel()[positions], numbers)
        found.extend(numbers)
    flat, _ = Sampler(((cube.size,),), n_runs, seed=3).pick(0)
    np.testing.assert_array_equal(sorted(found), flat)


def test_the_pilot_depends_on_the_seed_but_not_on_chunking_or_periods():
    y = np.arange(4.0 * PILOT_ROWS)
    X = y[:, None] % 4
    whole, chunked, other = run(X, y), run(X, y, chunks=77_777), run(X, y, seed=1)
    assert len(whole.pilot) == PILOT_ROWS
    assert len(whole.pilot) < whole.n_samples
    np.testing.assert_array_equal(whole.pilot.y, chunked.pilot.y)
    assert np.mean(whole.pilot.y == other.pilot.y) == pytest.approx(0.25, abs=0.01)
    assert whole.pilot.X.mean() == pytest.approx(1.5, abs=0.02)


@pytest.mark.parametrize("n_usable", [3, 500, 120_000])
def test_a_pilot_thinned_by_dropping_is_drawn_again(n_usable):
    y = np.arange(1e6)
    y[n_usable:] = np.nan
    found = run(y[:, None], y, missing="drop")
    assert len(found.pilot) == pytest.approx(min(n_usable, PILOT_ROWS), rel=0.001)
    assert (len(found.pilot) == found.n_samples) == (n_usable <= PILOT_ROWS)


def test_small_data_in_memory_are_the_pilot_without_a_copy():
    X = np.random.default_rng(0).random((3_000, 3_000))
    found = run(X, X[:, 0], covariance=False)
    assert np.shares_memory(found.pilot.X, X)
    assert np.array_equal(found.pilot.X, X)
    assert 10_000 <= pilot_size(3_001) < 11_000


@pytest.mark.parametrize(
    ("column", "rows", "value", "missing", "message"),
    [
        ("b", slice(0, 11), np.nan, "raise", "NaN: 12 in X column 'b'.*missing='drop'"),
        ("y", 3, np.nan, "raise", "NaN: 1 in y"),
        ("w", 3, np.nan, "raise", "NaN: 1 in sample_weight"),
        ("a", 3, -np.inf, "drop", "infinity: 1 in X column 'a'"),
        ("w", 3, np.inf, "drop", "infinity: 1 in sample_weight"),
        ("w", 3, -1, "raise", "Negative values in sample_weight"),
        ("w", slice(None), 0, "raise", "sample_weight is zero"),
        ("w", slice(1, None), 0, "raise", "1 sample"),
        ("c", slice(None), np.nan, "drop", "No rows are left.*200 in X column 'c'"),
        ("y", slice(None), 0.1, "raise", "y is constant"),
        (["a", "b", "c"], slice(None), 0.1, "raise", "Every column of X is constant"),
        ("c", 3, 1e200, "raise", r"column 'c' has the value 1e\+200"),
        ("c", slice(None), 1e200 * np.arange(200), "raise", "'c' of X are too large"),
    ],
)
def test_errors_name_the_cause(column, rows, value, missing, message):
    table = pd.DataFrame(np.column_stack(sample()), columns=list("abcyw"))
    table.loc[rows, column] = value
    with pytest.raises(ValueError, match=message):
        run(table[["a", "b", "c"]], table["y"], table["w"], missing=missing)


@pytest.mark.parametrize(
    ("column", "values", "shown"),
    [
        ("a", [-9999], "-9999"),
        ("a", [np.float32(-999.9)], "-999.9"),
        ("b", [9.96921e36], r"9.96921e\+36"),
        ("b", [np.finfo(float).min], r"-1.797693e\+308"),
        ("b", [1e20, -1e30], r"-1e\+30"),
        ("c", [998, 999], "999"),
        ("c", [-32768, 32767], "-32768"),
        ("y", [-9999] * 150, "-9999"),
        ("cost", [-999], "-999"),
    ],
)
def test_fill_values_are_named(column, values, shown):
    table = pd.DataFrame(np.column_stack(sample()), columns=list("abcyw"))
    table["cost"] = np.exp(9 + table.a)
    table.loc[: len(values) - 1, column] = values
    place = "y" if column == "y" else f"X column '{column}'"
    with pytest.raises(ValueError, match=f"{place} has the value {shown},.*missing='drop'"):
        run(table[["a", "b", "c", "cost"]], table["y"])


def test_one_fill_value_outside_the_pilot_is_found(small_pilot):
    X, y, _ = sample(20_000)
    X[np.setdiff1d(np.arange(99), run(X, y).pilot.numbers)[0], 1] = -9999
    with pytest.raises(ValueError, match="X column 1 has the value -9999"):
        run(X, y, chunks=3_000)


def test_real_extremes_are_not_fill_values():
    rng = np.random.default_rng(0)
    n = 5_000
    columns = [
        rng.pareto(0.7, n),
        rng.standard_cauchy(n),
        (rng.random(n) < 0.002) * rng.lognormal(12, 2, n),
        9999.0 * (rng.random(n) < 0.001),
        np.minimum(rng.lognormal(9, 1.2, n).round(), 99999),  # top-coded
        rng.choice([49, 199, 299, 999], n),
        rng.integers(94, 100, n),  # years
        1e30 * rng.lognormal(0, 2, n),
        np.r_[rng.normal(5.7, 1, n - 1), 58.9],
    ]
    assert run(np.column_stack(columns), columns[0]).n_samples == n


@pytest.fixture
def small_pilot(monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 2_000)


def test_the_pilot_follows_the_weights(small_pilot):
    X, y, _ = sample(100_000)
    weight = np.where(X[:, 0] > 3, 1, 1e-5) * np.exp(X[:, 1] / 4)
    found, chunked = run(X, y, weight), run(X, y, 7 * weight, chunks=7_777)
    drawn = found.pilot
    assert found.rows.n_reads == 1 and len(drawn) < 2_500
    assert np.isin(np.flatnonzero(X[:, 0] > 3), drawn.numbers).all()
    np.testing.assert_array_equal(drawn.numbers, chunked.pilot.numbers)
    np.testing.assert_allclose(np.average(drawn.X, 0, drawn.weight), found.mean, atol=0.002)
    assert drawn.weight.sum() == pytest.approx(weight.sum() * 2_000 / 100_000, rel=0.002)
    even = run(X, y, np.full(len(y), 3.0)).pilot
    np.testing.assert_array_equal(even.numbers, run(X, y).pilot.numbers)
    assert np.all(even.weight == 3)


def test_the_pilot_keeps_rare_levels_and_classes(small_pilot):
    n = 100_000
    kind, y = np.full(n, "common", dtype=object), np.arange(n) % 2
    kind[:3], kind[1_000:1_300], y[-4:] = "rarest", "rare", 2
    frame = pd.DataFrame({"x": sample(n)[1], "kind": kind})
    whole, parts = (
        survey(rows, missing="raise", covariance=True, seed=0, classes=True).pilot
        for rows in (as_rows(frame, y), as_rows(dd.from_pandas(frame, 20), y, keep_chunks=True))
    )
    np.testing.assert_array_equal(whole.numbers, parts.numbers)
    assert whole.X[:, 2].sum() == 3 and np.sum(whole.y == 2) == 4 and whole.X[:, 1].sum() > 30
    assert np.median(whole.weight) == 1
    np.testing.assert_allclose(n / 2_000 * whole.weight @ whole.X[:, 1:], [300, 3], rtol=0.3)


def test_the_pilot_grows_with_the_rows_unless_the_method_has_no_use_for_it(monkeypatch):
    sizes = [pilot.pilot_size(*shape) for shape in [(17, 10**6), (17, 25 * 10**6), (80, 10**9)]]
    assert sizes == [100_000, 400_000, 100_000]
    monkeypatch.setattr(pilot, "PILOT_ROWS", 1_000)
    monkeypatch.setattr(pilot, "_GROWS_FROM", 5_000)
    rows = as_rows(*np.random.default_rng(0).normal(size=(2, 45_000, 1)))
    for large, size in [(True, 3_000), (False, 1_000)]:
        found = survey(rows, missing="raise", covariance=True, seed=0, large_pilot=large)
        assert len(found.pilot) == pytest.approx(size, rel=0.1)


def test_levels_do_not_swell_the_pilot(monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_BYTES", 8 * 51 * 1_000)
    _, y, _ = sample(10_000)
    found = run(pd.DataFrame({"x": y, "kind": pd.Categorical(np.arange(10_000) % 50)}), y)
    assert len(found.pilot) == pytest.approx(1_000, rel=0.1)


def changing(values, change):
    """Two chunks that are changed from their second read on."""
    seen = set()

    def read(chunk, block_id=None):
        again = block_id in seen
        seen.add(block_id)
        return change(chunk.copy()) if again else chunk

    return da.from_array(values, (len(values) // 2, -1)).map_blocks(read, meta=values[:0])


def with_entry(row, column, value):
    def change(chunk):
        chunk[row, column] = value(chunk[row, column])
        return chunk

    return change


@pytest.mark.parametrize(
    ("change", "harmless"),
    [
        (lambda chunk: chunk[::-1], True),
        (lambda chunk: np.nextafter(chunk, 0), True),
        (lambda chunk: chunk[:, [1, 0, 2, 3, 4]], False),
        (with_entry(5, 2, lambda value: value + 1e-10), False),  # a column of tiny scale
        (with_entry(5, 1, lambda value: np.nan), False),
        (with_entry(slice(None), 3, lambda y: y[::-1].copy()), False),
        (with_entry(7, 4, lambda weight: 2 * weight), False),
    ],
)
def test_data_that_change_between_reads(small_pilot, change, harmless):
    table = changing(np.column_stack(sample(6_000)) * [1, 1, 1e-9, 1, 1], change)
    rows = as_rows(table[:, :3], table[:, 3], table[:, 4])
    found = survey(rows, missing="raise", covariance=True, seed=0)
    with nullcontext() if harmless else pytest.raises(ValueError, match="changed between two"):
        assert found.rows.reduce(len, name="count") == 6_000


def test_reads_are_counted(small_pilot):
    X, y, _ = sample(6_000)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), 3)
    mostly_missing = np.where(np.arange(6_000) < 700, y, np.nan)
    for data, reads in [
        ((X[:99], y[:99]), 1),
        ((X, y), 2),
        ((frame, y), 3),
        ((X, mostly_missing), 2),
    ]:
        rows = run(*data, missing="drop").rows
        rows.reduce(len, name="count")
        assert rows.n_reads == reads


def test_held_rows_keep_the_chunks_and_numbers_of_a_cube(count_computes):
    y = xr.DataArray(np.arange(60.0).reshape(6, 10), dims=["time", "site"])
    rows = as_rows(xr.Dataset({"a": y.where(y != 7)}).chunk(site=4), y, keep_chunks=True)

    def describe(block):
        assert np.array_equal(block.numbers, block.y[:, 0])
        return {block.chunk: block.numbers.tolist()}

    expected = rows.complete().reduce(describe, name="describe")
    held = survey(rows, missing="drop", covariance=True, seed=0).rows
    with count_computes() as computes:
        assert held.reduce(describe, name="describe") == expected
    assert (computes.count, held.shape, held.dims) == (0, (6, 10), ("time", "site"))


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_fit_leaves_the_earlier_one(error):
    class Failing(SIR):
        def _fit_survey(self, found, announce):
            super()._fit_survey(found, announce)
            if len(found.mean) == 2:
                raise error

    X, y, _ = sample()
    model = Failing(1).fit(X, y)
    before = dict(vars(model))
    with pytest.raises(error):
        model.fit(X[:, :2], y)
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


def test_a_constant_response_among_others_is_predicted():
    X, noise, _ = sample(500)
    y = np.tanh(X[:, 0]) + 0.1 * noise
    both = np.column_stack([np.full(500, 2.5), y, np.zeros(500)])
    model, alone = SemiparametricSDR(1).fit(X, both), SemiparametricSDR(1).fit(X, y)
    np.testing.assert_allclose(model.predict(X), np.c_[both[:, 0], alone.predict(X), both[:, 2]])
    assert model.score(X, both) == pytest.approx((2 + alone.score(X, y)) / 3)


@pytest.mark.parametrize("sign", [1, -1])
def test_tied_loadings_give_a_sign_that_ignores_the_column_order(sign):
    X, noise, _ = sample(500)
    X = np.vstack([X, -X[:, [1, 0, 2]] * [1, 1, -1]])  # so that the first two tie exactly
    y = sign * (X[:, 0] - X[:, 1]) + 0.1 * np.tile(noise, 2)
    for order in ([0, 1, 2], [2, 1, 0]):
        assert np.corrcoef(SIR(1).fit_transform(X[:, order], y)[:, 0], y)[0, 1] > 0.9


def test_features_alone_are_read_as_in_the_fit():
    X, y, _ = sample()
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "b", "a")})
    rows = SIR(1).fit(frame, y)._feature_rows(dd.from_pandas(frame, 3))
    sums = rows.reduce(lambda block: block.X.sum(axis=0), name="sum")
    np.testing.assert_allclose(sums, [X[:, 0].sum(), np.sum(X[:, 1] > 0)])
