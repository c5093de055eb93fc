"""The moment methods' choice of d, with weak signals, dependent rows and many responses."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from dasksdr import PHD, SAVE, SIR, LassoSIR
from dasksdr._data.graph.block import Block
from dasksdr._fitting.spectral.rank_tests import IndexedSample
from dasksdr._fitting.spectral.spectrum import MomentMethod, sample_spectrum
from dasksdr._fitting.survey import pilot
from dasksdr.datasets import make_example2
from dasksdr.metrics import subspace_distance

pytestmark = pytest.mark.filterwarnings("ignore::dasksdr.NoSignalWarning")
ALL = [SIR, SAVE, PHD, LassoSIR]
MANY = 60_000


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", 2_000)


def dimensions(method, draw, count):
    fits = (method().fit(*draw(np.random.default_rng(seed))) for seed in range(count))
    return np.array([fit.n_components_ for fit in fits])


def faint(rng, p=4, size=0.05):
    X = rng.normal(size=(MANY, p))
    return X, size * (X[:, -1] + X[:, -1] ** 2) + rng.normal(size=MANY)


@pytest.mark.parametrize("method", ALL)
def test_a_signal_too_faint_for_the_pilot_is_found_in_the_same_read(method):
    X, y = faint(np.random.default_rng(0))
    assert method().fit(X[::60], y[::60]).n_components_ == 0
    fitted = method().fit(da.from_array(X, (7_000, -1)), da.from_array(y, 7_000))
    assert (fitted.n_components_, fitted.n_reads_) == (1, 2)
    assert subspace_distance(fitted, np.eye(4)[-1:]) < 0.35
    in_memory = method().fit(X, y).dimension_evidence_
    np.testing.assert_allclose(fitted.dimension_evidence_, in_memory, rtol=1e-6)
    order = np.argsort(y)
    assert method().fit(X[order], y[order]).n_components_ == 1


def test_a_faint_signal_is_found_among_many_features():
    fitted = LassoSIR().fit(*faint(np.random.default_rng(0), p=120, size=0.07))
    assert fitted.n_components_ == 1
    assert np.abs(fitted.components_).argmax() == 119


@pytest.mark.parametrize("method", ALL)
def test_a_faint_direction_is_found_beside_a_clear_one(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(MANY, 4))
    u, v = X[:, :2].T
    y = u + 0.4 * u**2 + 0.06 * v**2 + np.exp(0.06 * v) * rng.normal(size=MANY)
    assert method().fit(X[::60], y[::60]).n_components_ == 1
    assert method().fit(X, y).n_components_ == 2


@pytest.mark.parametrize(
    ("method", "features"),
    [(SIR, "skewed"), (LassoSIR, "skewed"), (SAVE, "skewed"), (SAVE, "heavy"), (PHD, "heavy")],
)
def test_many_rows_do_not_add_false_directions_to_a_clear_one(method, features):
    def draw(rng):
        if features == "skewed":
            X = rng.exponential(size=(MANY, 4)) - 1
        else:
            X = rng.normal(size=(MANY, 4)) / np.sqrt(rng.chisquare(8, (MANY, 1)) / 8)
        return X, X[:, 0] + X[:, 0] ** 2 + rng.normal(size=MANY)

    assert np.sum(dimensions(method, draw, 6) == 1) >= 5


def test_many_rows_do_not_turn_the_echoes_of_nonlinear_features_into_directions():
    def draw(rng):
        X = rng.uniform(-1, 1, (200_000, 3))
        return X, 2 * X[:, 0] + X[:, 1] + rng.normal(size=200_000)

    assert np.all(dimensions(SIR, draw, 3) == 1)


def series(rng, n, p=5, memory=0.9):
    return lfilter([1], [1, -memory], rng.normal(size=(n, p)), axis=0)


UNRELATED = {
    "repeats": lambda rng, n: rng.normal(size=(n // 3, 5)).repeat(3, axis=0),
    "resample": lambda rng, n: rng.normal(size=(n // 3, 5))[rng.integers(n // 3, size=n)],
    "series": series,
    "volatility": lambda rng, n: rng.normal(size=(n, 5)) * np.exp(0.15 * series(rng, n, 5, 0.97)),
}


@pytest.mark.parametrize("n", [1_800, 30_000])
@pytest.mark.parametrize("kind", UNRELATED)
def test_dependent_rows_give_no_false_directions(kind, n):
    def draw(rng):
        table = UNRELATED[kind](rng, n)
        return table[:, 1:], table[:, 0]

    assert sum(np.count_nonzero(dimensions(method, draw, 5)) for method in ALL) <= 2


def test_dependent_rows_do_not_carry_the_screening_into_the_test():
    def draw(rng):
        table = series(rng, 1_800, 80)
        return table[:, 1:], table[:, 0]

    assert not dimensions(LassoSIR, draw, 4).any()


@pytest.mark.parametrize("method", ALL)
def test_a_real_direction_is_found_in_a_series(method):
    noise, *columns = 0.44 * series(np.random.default_rng(0), 2_000).T
    y = columns[0] + columns[0] ** 2 + noise
    assert method().fit(np.transpose(columns), y).n_components_ == 1


@pytest.mark.parametrize("method", ALL)
def test_sorting_independent_rows_changes_no_test(method):
    X, y, _ = make_example2(2_000, n_features=6)
    expected = method().fit(X, y).dimension_evidence_
    for order in np.argsort(y), np.argsort(X[:, 0]):
        evidence = method().fit(X[order], y[order]).dimension_evidence_
        assert list(evidence.p_value < 0.01) == list(expected.p_value < 0.01)
        # The degrees of freedom come from a sample of rows, and the rest is exact.
        np.testing.assert_allclose(*(e.statistic / e.df for e in (evidence, expected)))


def test_grouping_rows_by_class_changes_no_test():
    rng = np.random.default_rng(0)
    codes = np.arange(100).repeat(20)
    X = rng.normal(size=(2_000, 4)) + rng.normal(size=(100, 4))[codes] * [1, 0.5, 0, 0]
    y = pd.Series(rng.permutation(100)[codes], dtype="category")
    order = rng.permutation(2_000)
    grouped, mixed = SIR().fit(X, y), SIR().fit(X[order], y[order])
    assert grouped.n_components_ == mixed.n_components_ >= 2
    ratios = (fit.dimension_evidence_.eval("statistic / df") for fit in (grouped, mixed))
    np.testing.assert_allclose(*ratios)


@pytest.mark.parametrize("by_folds", [False, True])
@pytest.mark.parametrize("method", [MomentMethod(5, False), MomentMethod(None, True)])
def test_the_statistic_agrees_with_a_naive_version(method, by_folds):
    rng = np.random.default_rng(0)
    X, y, _ = make_example2(600, n_features=5)
    block = Block(X, np.column_stack([y, X[:, 0] ** 2]), rng.uniform(0.5, 2, 600))
    encode, labels = method.encoder(block), rng.integers(20, size=600) if by_folds else None
    sample = IndexedSample.of(block, labels, sample_spectrum(block, method, encode))
    test = next(sample.tests(method, encode, range(1, 2)))

    w, u, z = sample.rows.weight, sample.rows.X[:, 0], sample.rows.X[:, 1:]
    controls = np.column_stack([u**0, u, u**2])

    def residual(values):
        slopes = np.linalg.solve(controls.T * w @ controls, controls.T * w @ values)
        return values - controls @ slopes

    codes = encode(block.y) @ np.eye(encode.size)
    codes /= np.sqrt(w @ codes**2)
    t, f = residual(codes), residual(z)
    if not method.second_order:
        fitted = codes.T @ (w * u)
        t -= np.outer(t @ fitted, fitted) / (fitted @ fitted)
    else:
        f = np.einsum("ij,ik->ijk", z, z).reshape(600, -1)
        spread = np.mean(z**2, axis=1) - residual(np.mean(z**2, axis=1))
        f = residual(f) if by_folds else f - np.outer(spread, np.eye(4))
    terms = np.einsum("i,ij,ik->ijk", w, t, f).reshape(600, -1)
    terms = np.eye(20)[labels].T @ terms if by_folds else terms
    expected = np.sum(terms.sum(axis=0) ** 2) / np.sum(terms**2)
    assert test.statistic / test.df == pytest.approx(expected)


@pytest.mark.parametrize("method", ALL)
def test_memory_does_not_grow_with_rows_times_slices(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_000, 4))
    Y = (X[:, :1] + X[:, :1] ** 2) + rng.normal(size=(2_000, 200))
    model = method() if method is PHD else method(n_slices=40)
    model.fit(X[:500], Y[:500, 0])  # loads the kernels
    tracemalloc.start()
    model.fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_components_ >= 1
    assert peak < 20 * Y.nbytes  # one array of all the slices' indicators would take 40


def test_too_many_sums_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="for each of 1,000 slices"):
        SAVE().fit(rng.normal(size=(400, 300)), rng.normal(size=(400, 200)))
