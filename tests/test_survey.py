import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dasksdr._blocks.moments import moments
from dasksdr._data.graph import chunking
from dasksdr._data.inputs.containers import as_rows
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
    assert found.pilot_is_everything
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
    assert not whole.pilot_is_everything
    np.testing.assert_array_equal(whole.pilot.y, chunked.pilot.y)
    assert np.mean(whole.pilot.y == other.pilot.y) == pytest.approx(0.25, abs=0.01)
    assert whole.pilot.X.mean() == pytest.approx(1.5, abs=0.02)


@pytest.mark.parametrize("n_usable", [3, 500, 120_000])
def test_a_pilot_thinned_by_dropping_is_drawn_again(n_usable):
    y = np.arange(1e6)
    y[n_usable:] = np.nan
    found = run(y[:, None], y, missing="drop")
    assert len(found.pilot) == pytest.approx(min(n_usable, PILOT_ROWS), rel=0.001)
    assert found.pilot_is_everything == (n_usable <= PILOT_ROWS)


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
