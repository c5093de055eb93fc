"""Zarr stores of Example 2 to time fits on, and the yardstick: one plain Dask pass for X'X."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client
from threadpoolctl import threadpool_limits

from dasksdr import datasets

CHUNK_ROWS = 125_000  # 16 MB of 16 features


@contextmanager
def example_store(gigabytes: float) -> Iterator[tuple[da.Array, da.Array, np.ndarray]]:
    """X, y and the true basis, from a temporary store with Zarr's default codec."""
    X, y, truth = datasets.make_example2(int(gigabytes * 1e9 / 128), chunks=CHUNK_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("X", "y")]
        writes = [
            da.to_zarr(array, path, compute=False)
            for array, path in zip((X, y), paths, strict=True)
        ]
        da.compute(*writes, scheduler="threads")
        os.sync()  # or else the disk would be busy during the first timing
        yield da.from_zarr(paths[0]), da.from_zarr(paths[1]), truth


def cluster(n_workers: int = 2, **options: Any) -> Client:
    return Client(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )


def _gram(block: np.ndarray) -> np.ndarray:
    return (block.T @ block)[None]


def plain_pass(X: da.Array) -> np.ndarray:
    """X'X by blocks, with BLAS on one thread: the fastest form of it that we found."""
    p = X.shape[1]
    grams = X.map_blocks(_gram, chunks=(1, p, p), new_axis=2, meta=np.empty((0, 0, 0)))
    with threadpool_limits(1):
        return grams.sum(axis=0).compute()


def seconds(
    work: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The least time of several runs."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def peak_megabytes() -> int:
    """This process's peak resident memory, as Linux reports it."""
    status = Path("/proc/self/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
