from contextlib import contextmanager

import dask
import dask.threaded
import fsspec
import pytest
from distributed import Client, LocalCluster
from fsspec.implementations.memory import MemoryFileSystem


@pytest.fixture(scope="session")
def cluster():
    """Two single-threaded worker processes."""
    with (
        # On a busy machine, the cluster would give up on a killed worker before it is back.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="session")
def _connection(cluster):
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(_connection):
    """A client of the shared cluster, which is the ambient scheduler for this test only."""
    with dask.config.set(scheduler=_connection), _connection.as_current():
        yield _connection


class Locked(MemoryFileSystem):
    """Storage that needs a token."""

    protocol = "locked"

    def __init__(self, token, **options):
        super().__init__(**options)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("locked://"))


@pytest.fixture
def locked_url(tmp_path):
    """A free place that only opens with `storage_options={"token": ...}`."""
    fsspec.register_implementation("locked", Locked, clobber=True)
    return f"locked://{tmp_path.name}/store.zarr"


class ComputeCounter:
    """Dask's threaded scheduler, which notes each graph that it runs."""

    def __init__(self):
        self.graphs = []

    @property
    def count(self):
        return len(self.graphs)

    def __call__(self, graph, keys, **options):
        self.graphs.append(graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph)
        return dask.threaded.get(self.graphs[-1], keys, **options)


@pytest.fixture
def count_computes():
    """`with count_computes() as computes: ...`, and then `computes.count`."""

    @contextmanager
    def counting():
        counter = ComputeCounter()
        with dask.config.set(scheduler=counter):
            yield counter

    return counting


@pytest.fixture
def small_pilot(monkeypatch):
    """A pilot of 2,000 rows, so that a small table takes the path of a large one."""
    monkeypatch.setattr("dasksdr._fitting.survey.pilot.PILOT_ROWS", 2_000)
    monkeypatch.setattr("dasksdr._fitting.stages.choice.LADDER_ROWS", 1_000)
