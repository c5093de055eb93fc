"""A fit follows the settings of its host, and leaves them as they were."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from test_reduce import blas_threads, set_blas_threads

from dasksdr import SIR, datasets, open_zarr, to_zarr
from dasksdr._blocks.jit import In1, Out1, kernel
from dasksdr._data.graph import blas
from dasksdr._data.inputs.containers import as_rows

X, Y, _ = datasets.make_example1(600)


def run(script, folder, **environment):
    (folder / "script.py").write_text(textwrap.dedent(script))
    path = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def only_in(pid, chunk):
    assert os.getpid() == pid
    return chunk


def fails_once(folder, chunk, block_id):
    if not (mark := folder / str(block_id)).exists():
        mark.touch()
        raise ConnectionError
    return chunk


@pytest.mark.parametrize("unknown_length", [False, True])
def test_tasks_stay_on_the_workers_that_they_are_tied_to(client, tmp_path, unknown_length):
    for address, pid in client.run(os.getpid).items():
        source = da.from_array(X, (50, -1))
        with dask.annotate(workers=[address]):
            features = source.map_blocks(partial(only_in, pid), meta=X[:0])
        features = features[features[:, 0] < np.inf] if unknown_length else features + 0
        assert_allclose(SIR(1).fit(features, Y).components_, SIR(1).fit(X, Y).components_)
        to_zarr(features, Y, tmp_path / str(pid))


def test_retries_reach_fits_and_lazy_outputs(client, tmp_path):
    def flaky(name):
        (tmp_path / name).mkdir()
        with dask.annotate(retries=1):
            hook = partial(fails_once, tmp_path / name)
            return da.from_array(X, (200, -1)).map_blocks(hook, meta=X[:0])

    model = SIR(1).fit(flaky("fit"), Y)
    with dask.config.set({"optimization.fuse.active": False}):  # as Dask asks for annotations
        assert_allclose(model.transform(flaky("transform")).compute(), model.transform(X))
    assert len(list(tmp_path.glob("*/*"))) == 6


def test_a_store_opened_under_annotations_is_read_under_them(tmp_path, count_computes):
    to_zarr(X, Y, tmp_path)
    with dask.annotate(resources={"disk": 1}):
        features, y = open_zarr(tmp_path)
    seen = []

    def scheduler(expression, keys, **options):
        seen.append(expression.__dask_annotations__())
        return dask.get(expression.__dask_graph__(), keys)

    with dask.config.set(scheduler=scheduler):
        assert as_rows(features, y).reduce(len, sum, name="n") == 600
    assert seen[0]["resources"][features.data.name, 0, 0] == {"disk": 1}


def test_a_users_getitem_and_lock_are_used(tmp_path):
    class Lock:
        uses = 0

        def acquire(self):
            Lock.uses += 1

        def release(self):
            pass

    def total(features):
        return as_rows(features, Y).reduce(lambda block: block.X.sum(axis=0), sum, name="total")

    array = zarr.create_array(tmp_path, data=X, chunks=(100, 2), attributes={"scale": 3})
    scaled = da.from_array(array, (200, -1), getitem=lambda a, box: a[box] * a.attrs["scale"])
    assert_allclose(total(scaled), 3 * X.sum(axis=0))
    assert_allclose(total(da.from_array(array, (200, -1), lock=Lock())), X.sum(axis=0))
    assert Lock.uses == 3


def test_query_planning_for_arrays_and_a_disabled_tqdm(tmp_path):
    script = """
        import shutil
        import dask.array as da, numpy as np, pytest, zarr, dasksdr
        from dasksdr._estimators import progress

        assert da.array_expr_enabled()
        progress.TICK_SECONDS = 0.001
        X, y, _ = dasksdr.datasets.make_example1(600)
        expected = dasksdr.SIR(1).fit(X, y).transform(X)
        dasksdr.to_zarr(da.from_array(X, (200, -1)), y, "table")
        array = zarr.create_array("array", data=X, chunks=(200, 2))
        for features in da.from_array(X, (200, 2)) + 0, array, dasksdr.open_zarr("table")[0]:
            model = dasksdr.SIR(1, verbose=True).fit(features, da.from_array(y, 250))
            indices = model.transform(features)
            np.testing.assert_allclose(getattr(indices, "data", indices).compute(), expected)
        twice = [model.transform(da.from_array(k * X, (200, -1))) for k in (1, 2)]
        assert (twice[0] - twice[1]).compute().all()
        features = da.from_array(array) + 1
        shutil.rmtree("array")
        with pytest.raises(FileNotFoundError, match="cannot see"):
            model.fit(features, y)
    """
    done = run(script, tmp_path, DASK_ARRAY__QUERY_PLANNING="True", TQDM_DISABLE="1")
    assert "Traceback" not in done.stderr and "SIR [" not in done.stderr


@pytest.fixture
def two_blas_threads():
    original = blas_threads()
    set_blas_threads(2)
    yield
    set_blas_threads(original)


LIMITS = [blas.limit_from_this_thread, blas.single_threaded_blas]


@pytest.mark.parametrize("first", LIMITS)
@pytest.mark.parametrize("second", LIMITS)
def test_overlapping_limits_give_blas_its_threads_back(two_blas_threads, first, second):
    first, second = first(), second()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        other.submit(second.__exit__, None, None, None).result()
    assert blas_threads() == 2


def test_overlapping_fits_never_change_dasks_settings(two_blas_threads):
    frame = dd.from_pandas(pd.DataFrame(X).rename(columns=str), npartitions=3)
    before, changed, finished = repr(dask.config.config), [], threading.Event()

    def watch():
        while not finished.wait(0.0005):
            changed.append(dask.config.get("optimization.tune.active", None))

    with ThreadPoolExecutor(5) as pool:
        pool.submit(watch)
        try:
            list(pool.map(lambda data: SIR(1).fit(data, Y), [frame, X, da.from_array(X)] * 3))
        finally:
            finished.set()
    assert False not in changed
    assert (repr(dask.config.config), blas_threads()) == (before, 2)


def double(values: In1, out: Out1) -> None:
    for i in range(len(values)):
        out[i] = 2 * values[i]


@pytest.fixture
def compile_and_check(tmp_path, monkeypatch):
    """Do what a new process would, with the cache in `tmp_path`."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def check():
        out = np.zeros(3)
        kernel(double)(np.arange(3.0), out)
        assert out.tolist() == [0, 2, 4]
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nb[ci]")}

    return check


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("harm", [lambda b: b"", lambda b: b[:200] + bytes(900) + b[1100:]])
def test_a_corrupt_kernel_cache_is_repaired(compile_and_check, suffix, harm):
    (file,) = (file for file in compile_and_check() if file.suffix == suffix)
    file.write_bytes(damaged := harm(file.read_bytes()))
    repaired = compile_and_check()
    assert file.read_bytes() != damaged
    assert compile_and_check() == repaired  # loaded, not written again


def test_a_full_disk_and_two_kinds_of_cpu(tmp_path):
    script = """
        import os, resource, signal, numpy as np
        from dasksdr._blocks.jit import Out1, kernel

        @kernel
        def fill(out: Out1) -> None:
            out[0] = 7

        if "FULL" in os.environ:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        fill(out := np.zeros(1))
        assert out[0] == 7
    """
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run(script, tmp_path, FULL="1", **cache)
    assert not list(tmp_path.rglob("*.nbc"))
    run(script, tmp_path, **cache)
    run(script, tmp_path, NUMBA_CPU_NAME="generic", **cache)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2  # so neither can be led to the other's code
