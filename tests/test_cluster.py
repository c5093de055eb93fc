"""Whole fits on a cluster that changes under them, and on a locked-down machine."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from uuid import uuid4

import dask.array as da
import pytest
import zarr
from dask.utils import key_split
from distributed import get_task_stream
from numpy.testing import assert_array_equal
from waiting import wait_until

import dasksdr
from dasksdr import SemiparametricSDR

X, Y, _ = dasksdr.datasets.make_example1(300_000, n_features=16)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("cluster") / "data.zarr"
    dasksdr.to_zarr(X, Y, store)
    return store


@pytest.fixture(scope="module")
def expected(store):
    features, y = dasksdr.open_zarr(store)
    # Like the fits below, this makes its own first read, whose sums round in another order.
    return SemiparametricSDR(1).fit(features + 0, y)


def assert_unchanged(model, expected):
    assert_array_equal(model.components_, expected.components_)
    assert_array_equal(model.summary(), expected.summary())
    assert_array_equal(model.predict(X[:100]), expected.predict(X[:100]))


def on_second_read(folder, event, chunk, block_id):
    if block_id[0] == 1:
        (folder / f"read-{uuid4()}").touch()
        if len(list(folder.glob("read-*"))) == 2:
            (folder / "reached").touch()
            event()
    return chunk


def fit_with_event(store, folder, event):
    """Call `event` on a worker, once, in the middle of the first round."""
    features, y = dasksdr.open_zarr(store)
    hook = partial(on_second_read, folder, event)
    return SemiparametricSDR(1).fit(features.data.map_blocks(hook, meta=X[:0]), y)


def test_a_killed_worker_changes_nothing(client, store, expected, tmp_path):
    before = set(client.run(os.getpid).values())
    model = fit_with_event(store, tmp_path, partial(signal.raise_signal, signal.SIGKILL))
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert_unchanged(model, expected)


def test_workers_that_join_and_retire_change_nothing(client, cluster, store, expected, tmp_path):
    def replace_the_idle_worker():
        try:
            wait_until((tmp_path / "reached").exists)
            wait_until(lambda: sum(map(len, client.processing().values())) == 1)
            # It holds the sums of the other blocks, which it has to hand over.
            (idle,) = (worker for worker, tasks in client.processing().items() if not tasks)
            name = cluster.scheduler.workers[idle].name
            cluster.scale(3)
            client.wait_for_workers(3, timeout=120)
            client.retire_workers([idle])
            cluster.sync(cluster.scale_down, [name])
            return idle
        finally:
            (tmp_path / "go").touch()

    with ThreadPoolExecutor(1) as pool:
        retired = pool.submit(replace_the_idle_worker)
        model = fit_with_event(store, tmp_path, partial(wait_until, (tmp_path / "go").exists))
    assert retired.result() not in client.nthreads()
    assert len(client.nthreads()) == 2
    assert_unchanged(model, expected)


def test_ctrl_c_leaves_no_tasks_and_a_usable_client(client, cluster, store, expected, tmp_path):
    def interrupt():
        wait_until((tmp_path / "reached").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        # The traceback is kept, as a notebook would, with all that its frames refer to.
        with pytest.raises(KeyboardInterrupt) as _traceback:
            fit_with_event(store, tmp_path, partial(wait_until, (tmp_path / "go").exists))
        wait_until(lambda: not any("round" in str(key) for key in [*cluster.scheduler.tasks]))
    finally:
        signal.signal(signal.SIGINT, previous)
        (tmp_path / "go").touch()
    wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))
    features, y = dasksdr.open_zarr(store)
    assert_unchanged(SemiparametricSDR(1).fit(features + 0, y), expected)


@pytest.mark.parametrize("writer", ["dasksdr", "zarr"])
def test_a_store_that_workers_cannot_see_is_an_error(client, tmp_path, writer):
    if writer == "dasksdr":
        dasksdr.to_zarr(X[:500], Y[:500], tmp_path / "here")
        features, _ = dasksdr.open_zarr(tmp_path / "here")
    else:
        features = da.from_zarr(zarr.create_array(tmp_path / "here", data=X[:500]))
    (tmp_path / "here").rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match=r"cannot see the Zarr store.*shared file system"):
        SemiparametricSDR(missing="drop").fit(features, Y[:500])


def test_tasks_have_readable_names(client, store):
    features, y = dasksdr.open_zarr(store)
    with get_task_stream(client) as stream:
        model = SemiparametricSDR(1, random_state=1).fit(features, y)  # not the stored pilot
        model.score(features, y)
        model.predict(features).compute()
    names = {key_split(task["key"]) for task in stream.data}
    assert {"survey", "survey-combine", "round", "round-combine", "score", "predict"} <= names
    assert all(re.fullmatch(r"[a-z]+(-[a-z]+)*", name) for name in names), names


def test_what_workers_import_leaves_out_scikit_learn():
    script = (
        "import sys, dasksdr._blocks.reading, dasksdr._blocks.kernel.binning\n"
        "import dasksdr._data.stores.store\n"
        "import dasksdr._fitting.survey.first_read\n"
        "assert not {'sklearn', 'scipy.stats', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


READ_ONLY_SCRIPT = """
import os, pathlib, dasksdr
for folder in pathlib.Path(dasksdr.__file__).parent, pathlib.Path.home():
    assert folder.is_relative_to(os.getcwd()), folder
    try:
        (folder / "probe").touch()
    except PermissionError:
        continue
    raise AssertionError(f"{folder} is writable")
X, y, truth = dasksdr.datasets.make_example1(500)
assert dasksdr.metrics.subspace_distance(dasksdr.SemiparametricSDR(1).fit(X, y), truth) < 0.1
"""


def test_a_read_only_install_with_a_read_only_home(tmp_path):
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(dasksdr.__file__).parent, tmp_path / "dasksdr", ignore=caches)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_"))}
    # Without this capability, root too is bound by the permissions.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    try:
        subprocess.run(
            [*as_user, sys.executable, "-c", READ_ONLY_SCRIPT],
            cwd=tmp_path,
            env=environment | {"HOME": str(tmp_path)},
            check=True,
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
