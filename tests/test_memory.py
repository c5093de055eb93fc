"""Memory does not grow with the rows, with the clusters, or with the square of the responses."""

import tracemalloc
from functools import partial

import dask
import dask.array as da
import numpy as np
from numpy.testing import assert_allclose

from dasksdr import SemiparametricSDR, to_zarr
from dasksdr._blocks.families import FAMILIES
from dasksdr._blocks.outcome import Outcome
from dasksdr.metrics import subspace_distance


def peak_of(function, *data, **options):
    """In megabytes."""
    function(*(values[:300] for values in data))  # loads the kernels
    tracemalloc.start()
    try:
        function(*data, **options)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_many_clusters_cost_no_more_than_few_and_get_the_right_errors(small_pilot, monkeypatch):
    monkeypatch.setattr("dasksdr._fitting.stages.rounds.MAX_UNITS", 900)  # under the ladder's rows
    rng, pairs = np.random.default_rng(0), np.arange(120_000) // 2
    X, noise = rng.normal(size=(60_000, 16))[pairs], rng.normal(size=60_000)[pairs]
    y, model = X[:, 0] + 0.3 * X[:, 0] ** 2 + noise, SemiparametricSDR(1)
    few = peak_of(model.fit, X, y, groups=pairs % 100)
    assert peak_of(model.fit, X, y, groups=pairs) < few + 25
    information = 60_000 * (1 + 0.6**2)
    assert_allclose(model.summary()["stderr"], information**-0.5, rtol=0.08)


def test_many_responses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 4))
    mean = np.column_stack([X[:, 0], np.cos(2 * X[:, 0])]) @ rng.normal(size=(2, 200))
    model = SemiparametricSDR(1)
    assert peak_of(model.fit, X, mean + rng.normal(size=mean.shape)) < 200
    assert subspace_distance(model, np.eye(1, 4)) < 0.02
    assert np.std(model.predict(X) - mean) < 0.2


def test_the_ramps_of_many_responses_are_mixed_in_tiles():
    rng = np.random.default_rng(0)
    y, zeros = rng.normal(size=(10_000, 200)), np.zeros((200, 1))
    knots = np.tile(np.linspace(-2, 2, 8)[:, None], (200, 1, 1))
    mixing = rng.normal(size=(3, 1 + 200 + 200 * 7))
    outcome = Outcome(FAMILIES["gaussian"], zeros, zeros + 1, knots=knots, mixing=mixing)
    assert peak_of(outcome, y) < 2 * y.nbytes / 1e6  # all the ramps would take 7 times y's
    assert_allclose(outcome(y)[:, ::100], outcome(y[::100]), atol=1e-9)


def test_writing_a_store_holds_few_blocks_at_a_time(tmp_path, small_pilot, monkeypatch):
    monkeypatch.setattr("dasksdr._data.graph.chunking.MIN_BYTES", 1)
    monkeypatch.setattr("dasksdr._data.stores.store.CHUNK_BYTES", 300_000)
    X = da.random.default_rng(0).normal(size=(1_000_000, 8), chunks=(5_000, 8))
    write = partial(to_zarr, store=tmp_path / "store", overwrite=True)
    with dask.config.set(scheduler="threads", num_workers=2):
        assert peak_of(write, X, X[:, 0] ** 2) < X.nbytes / 4e6
