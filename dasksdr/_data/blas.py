"""Keep BLAS on one thread while tasks run, as its threads would fight with Dask's."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401 (the controller only knows libraries loaded before it)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_running = 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit holds for the whole process, so the first task in sets it and the last lifts it."""
    global _running
    with _lock:
        if _running == 0:
            _limit.enter_context(_controller().limit(limits=1))
        _running += 1
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if _running == 0:
                _limit.close()
