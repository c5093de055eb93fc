"""The one policy for compiling kernels with numba."""

import functools
import threading
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar, get_type_hints

import numpy as np

from .kernel_cache import compile_cached

# A kernel's annotations are its only signature: two signatures of one cached function, compiled
# at once in two processes, can corrupt the cache. Inputs may be read-only; outputs are filled.
In1 = Annotated[np.ndarray, "Array(float64, 1, 'C', readonly=True)"]
In2 = Annotated[np.ndarray, "Array(float64, 2, 'C', readonly=True)"]
In3 = Annotated[np.ndarray, "Array(float64, 3, 'C', readonly=True)"]
Out1 = Annotated[np.ndarray, "float64[::1]"]
Out2 = Annotated[np.ndarray, "float64[:, ::1]"]
Out3 = Annotated[np.ndarray, "float64[:, :, ::1]"]
Integers = Annotated[np.ndarray, "Array(int64, 1, 'C', readonly=True)"]
Nodes = Annotated[np.ndarray, "uint32[:, ::1]"]
Number = Annotated[float, "float64"]

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nsz", "reassoc"}}
# A process that has just compiled a subroutine runs another copy of it than one that loads it from
# the cache. Reordered arithmetic would make the two round differently.
_SUBROUTINE_OPTIONS = _OPTIONS | {"fastmath": {"contract"}}
_SUBROUTINES: list[Callable[..., Any]] = []
_registering = threading.Lock()


def subroutine(function: Function) -> Function:
    """Mark a function that kernels call."""
    _SUBROUTINES.append(function)
    return function


def _numba() -> Any:
    import numba.extending

    with _registering:
        while _SUBROUTINES:  # a worker may import more of them after its first kernel has run
            numba.extending.register_jitable(**_SUBROUTINE_OPTIONS)(_SUBROUTINES.pop())
    return numba


def kernel(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Compile on first use, so that importing the package does not import numba."""

    @functools.cache
    def compiled() -> Any:
        hints = get_type_hints(function, include_extras=True)
        types = [hint.__metadata__[0] for name, hint in hints.items() if name != "return"]
        jit = _numba().njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
        dispatcher = compile_cached(lambda: jit(function), f"void({', '.join(types)})")
        dispatcher.disable_compile()
        return dispatcher

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        compiled()(*args, **kwargs)

    return call
