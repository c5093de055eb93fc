"""Use numba's cache on disk where it is sound, and do without it where it is not."""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any


def compile_cached(new_dispatcher: Callable[[], Any], signature: str) -> Any:
    """A compiled dispatcher, also if the disk is full or read-only, or the cache is corrupt."""
    dispatcher = new_dispatcher()
    with suppress(Exception):  # an error in the kernel itself comes again below
        _compile_through_cache(dispatcher, signature)
    if not dispatcher.signatures:
        dispatcher = new_dispatcher()
        dispatcher.compile(signature)
    return dispatcher


def _compile_through_cache(dispatcher: Any, signature: str) -> None:
    # numba numbers a function's files without a lock, so two kinds of node on one disk could load
    # each other's code. It names them after the function, so each kind gets a name of its own.
    function = dispatcher.py_func
    kind = (dispatcher.targetctx.codegen().magic_tuple(), sys.version_info[:2], function.__module__)
    function.__qualname__ = name = (
        f"{function.__name__}_{sha256(repr(kind).encode()).hexdigest():.16}"
    )
    dispatcher.enable_caching()

    # numba does not check what it loads, and damaged machine code can crash or miscalculate.
    folder = Path(dispatcher.stats.cache_path)
    record = folder / f"{name}.crc"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*.{name}-*.nb[ci]"))

    def checksum() -> bytes:
        return b"%d" % zlib.crc32(b"".join(file.read_bytes() for file in files()))

    if not record.exists() or record.read_bytes() != checksum():
        for file in files():
            file.unlink(missing_ok=True)
    dispatcher.compile(signature)
    if dispatcher.stats.cache_misses:
        record.write_bytes(checksum())
