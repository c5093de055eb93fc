"""Keep BLAS on one thread while tasks run, as its threads would fight with Dask's.

MKL has a limit for each thread. OpenBLAS has one for the process, and threadpoolctl lets only the
thread that set it lift it again. Tasks overlap and end in any order, so none of their threads can
be that one: a thread of its own holds the limit from the first task in to the last task out.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401 (the controller only knows libraries loaded before it)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()  # for the two below
_held = ExitStack()
_running = 0
_changing = threading.Lock()  # for the limits themselves


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _unlimited() -> list[str]:
    return [library["filepath"] for library in _controller().info() if library["num_threads"] > 1]


@contextmanager
def limit_from_this_thread() -> Iterator[None]:
    """Enough, and much cheaper, for work that no other thread takes part in."""
    # threadpoolctl puts back what it found. A 1 may be the limit of an overlapping fit, which
    # would then outlast both, so a library that has one thread is left alone.
    with _changing:
        paths = _unlimited()
        limit = _controller().select(filepath=paths).limit(limits=1) if paths else ExitStack()
        limit.__enter__()
    try:
        yield
    finally:
        with _changing:
            limit.__exit__(None, None, None)


@contextmanager
def _limit_from_own_thread() -> Iterator[None]:
    limit = ExitStack()
    with ThreadPoolExecutor(1, thread_name_prefix="dasksdr-blas") as owner:
        try:
            owner.submit(lambda: limit.enter_context(limit_from_this_thread())).result()
            yield
        finally:
            owner.submit(limit.close)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _running
    with _lock:
        if _running == 0 and _unlimited():
            _held.enter_context(_limit_from_own_thread())
        _running += 1
    try:
        with limit_from_this_thread():
            yield
    finally:
        with _lock:
            _running -= 1
            if _running == 0:
                _held.close()
