"""Share out work on rows that the client already holds."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dask
from dask.system import CPU_COUNT

Part = TypeVar("Part")
T = TypeVar("T")

# With fewer operations in all, threads lose more in taking turns than they gain.
MIN_WORK = 1e9


def on_threads(func: Callable[[Part], T], parts: Sequence[Part], work: float) -> Iterator[T]:
    """As `map`, in order, on as many threads as Dask's threaded scheduler would use."""
    if work < MIN_WORK:
        yield from map(func, parts)
        return
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        yield from pool.map(func, parts)
