"""One read of the data: its order, its graph, its memory, and its life on a cluster."""

import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ClassVar

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from dask.utils import key_split
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits
from waiting import wait_until

from dasksdr._data.graph.blas import single_threaded_blas
from dasksdr._data.inputs.containers import as_rows

X = np.random.default_rng(0).normal(size=(600, 3))
Y = X[:, 0]


def gram(block):
    return block.X.T @ block.X


def many_chunks(count):
    return as_rows(da.ones((count, 2), chunks=(1, 2)), da.ones(count, chunks=1), keep_chunks=True)


def test_a_read_is_one_compute_that_keeps_the_order(count_computes):
    with count_computes() as computes:
        rows = many_chunks(100)
        assert computes.count == 0
        order = rows.reduce(lambda block: f"{block.chunk},", "".join, name="first-read")
    assert order == "".join(f"{i}," for i in range(100))
    (graph,) = computes.graphs
    assert {key_split(key) for key in graph} == {
        "first-read",
        "first-read-combine",
        "first-read-combine-parameters",
        "first-read-parameters",
    }


def test_steps_apply_in_order_and_leave_the_original_alone():
    rows = as_rows(X, Y)
    mapped = rows.map(lambda b: b.take(slice(10))).map(lambda b: b.take(slice(4, None)))
    assert (mapped.reduce(len, sum, name="n"), rows.reduce(len, sum, name="n")) == (6, 600)


def test_tiny_chunks_are_merged_into_one_task(tmp_path, count_computes):
    array = zarr.create_array(tmp_path, data=X, chunks=(30, 2))
    for features in (array, da.from_zarr(array), da.from_zarr(array) * 1):
        with count_computes() as computes:
            total = as_rows(features, da.from_zarr(array)[:, 0].compute()).reduce(
                gram, sum, name="gram"
            )
        assert_allclose(total, X.T @ X)
        assert len(computes.graphs[-1]) <= 3  # the store, the parameters and one block


def test_parameters_are_in_the_graph_once_and_never_hashed(count_computes):
    class Parameters:
        table = None

        def __call__(self, block):
            return len(block)

        def __dask_tokenize__(self):
            raise AssertionError

    parameters = Parameters()
    parameters.table = np.ones(250_000)
    with count_computes() as computes:
        assert many_chunks(50).reduce(parameters, sum, name="n") == 50
    sizes = [len(cloudpickle.dumps(task)) for task in computes.graphs[0].values()]
    assert sum(size > 100_000 for size in sizes) == 1


def test_the_graph_grows_in_step_with_the_chunks(count_computes):
    with count_computes() as computes:
        for count in (200, 2000):
            assert many_chunks(count).reduce(len, sum, name="n") == count
    small, large = (len(pickle.dumps(dict(graph))) for graph in computes.graphs)
    assert large < 11 * small
    assert len(computes.graphs[1]) < 1.2 * 2000


class Partial:
    """A partial result that knows how many of its kind its process has held at once."""

    alive: ClassVar = weakref.WeakSet()

    def __init__(self, peak=0):
        Partial.alive.add(self)
        self.peak = max(peak, len(Partial.alive))

    def __reduce__(self):
        return Partial, (self.peak,)

    def __sizeof__(self):
        return 2_000_000


@pytest.mark.parametrize("on_cluster", [False, True])
def test_partial_results_do_not_pile_up(on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    with dask.config.set(num_workers=2):
        result = many_chunks(600).reduce(
            lambda block: Partial(), lambda parts: Partial(max(p.peak for p in parts)), name="peak"
        )
    assert result.peak < 80


def blas_threads(block=None):
    return max(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")


def set_blas_threads(count):
    """From a thread that ends, which leaves OpenBLAS free for any other, as after start-up."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, count).result()


def test_blas_has_one_thread_in_tasks_and_gets_its_threads_back():
    with threadpool_limits(2):
        before = blas_threads()
        assert many_chunks(8).reduce(blas_threads, max, name="threads") == 1
        assert as_rows(X, Y).reduce(blas_threads, max, name="threads") == 1
        with pytest.raises(ZeroDivisionError):
            as_rows(X, Y).reduce(lambda block: 1 / 0, max, name="fail")
        assert blas_threads() == before


def test_blas_has_one_thread_on_workers(client):
    client.run(set_blas_threads, 2)
    try:
        assert many_chunks(8).reduce(blas_threads, max, name="threads") == 1
        assert set(client.run(blas_threads).values()) == {2}
    finally:
        client.run(set_blas_threads, 1)


def test_blas_stays_limited_until_the_last_of_overlapping_tasks_ends():
    original = blas_threads()
    set_blas_threads(2)
    first, second = single_threaded_blas(), single_threaded_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        during = other.submit(blas_threads).result()
        other.submit(second.__exit__, None, None, None).result()
        after = blas_threads()
    set_blas_threads(original)
    assert (during, after) == (1, 2)


def process_ids(rows):
    return rows.reduce(lambda block: {os.getpid()}, lambda sets: set().union(*sets), name="where")


def test_data_in_memory_stay_in_this_process(client):
    big = np.zeros((1_000_000, 4))
    rows = as_rows(big, da.zeros(len(big)))
    assert len(rows.block_sizes) > 1
    assert process_ids(rows) == {os.getpid()}
    assert os.getpid() not in process_ids(many_chunks(4))


def test_schedulers_agree_bit_for_bit(client):
    features = da.from_array(X, (20, 3))
    with dask.config.set(scheduler="threads"):
        expected = as_rows(features, Y, keep_chunks=True).reduce(gram, sum, name="gram")
    frame = dd.from_pandas(pd.DataFrame(X), chunksize=20)
    for data in (features, features.persist(), (features + 0).persist(), frame.persist()):
        rows = as_rows(data, Y, keep_chunks=True)
        for _ in range(2):
            assert_array_equal(rows.reduce(gram, sum, name="gram"), expected)


def test_rows_keep_persisted_data_alive(client):
    rows = as_rows((da.from_array(X, (200, 3)) + 1).persist() - 1, Y)
    for _ in range(2):
        assert_allclose(rows.reduce(gram, sum, name="gram"), X.T @ X)


def held(folder, block):
    (folder / f"started-{block.chunk}").touch()
    wait_until((folder / "go").exists)
    return len(block)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_ctrl_c_stops_the_read(tmp_path, on_cluster, request):
    client = request.getfixturevalue("client") if on_cluster else None

    def interrupt():
        wait_until(lambda: any(tmp_path.iterdir()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    rows = many_chunks(200)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt), dask.config.set(num_workers=2):
            rows.reduce(partial(held, tmp_path), sum, name="held")
        if client:
            tasks = partial(client.run_on_scheduler, lambda dask_scheduler: [*dask_scheduler.tasks])
            wait_until(lambda: not any(key_split(key).startswith("held") for key in tasks()))
    finally:
        signal.signal(signal.SIGINT, previous)
        (tmp_path / "go").touch()
    assert rows.reduce(len, sum, name="n") == 200
    assert len(list(tmp_path.glob("started-*"))) < 10


def die_once(folder, block):
    if block.chunk == 17 and not (folder / "died").exists():
        (folder / "died").touch()
        os._exit(1)
    return gram(block)


def test_a_killed_worker_changes_nothing(tmp_path, client):
    rows = as_rows(zarr.create_array(tmp_path / "x", data=X, chunks=(20, 3)), Y, keep_chunks=True)
    expected = rows.reduce(gram, sum, name="gram")
    assert_array_equal(rows.reduce(partial(die_once, tmp_path), sum, name="gram"), expected)
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=120)
