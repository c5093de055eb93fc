"""Read arrays on disk safely.

Zarr reads a chunk that it cannot find as the fill value, so a worker that cannot see a store would
fit on zeros. Other writers leave out chunks on purpose, so only the metadata can tell.
"""

from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph
from zarr.storage import LocalStore

from .grid import Box, regular


class Stored:
    """An array on disk, of which any box can be read without Dask."""

    def __init__(self, array: zarr.Array) -> None:
        self.array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, box: Box) -> np.ndarray:
        raise NotImplementedError

    def to_dask(self, chunks: tuple[tuple[int, ...], ...] | None = None) -> da.Array:
        if chunks is None:
            sizes = zip(self.shape, self.array.chunks, strict=True)
            chunks = tuple(regular(length, size) or (0,) for length, size in sizes)
        # A fresh name, since the same path may hold other data by now.
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=f"read-{uuid4().hex}", meta=meta)


class _Foreign(Stored):
    """Anyone's Zarr array, read directly or through xarray's decoding."""

    def __init__(self, array: zarr.Array, decoded: Any = None) -> None:
        if decoded is None and isinstance(array.store, LocalStore):
            # Workers may have another working directory.
            store = LocalStore(array.store.root.absolute(), read_only=True)
            array = _reopen(array, store)
        super().__init__(array)
        self.values = array if decoded is None else decoded
        self.shape, self.dtype = self.values.shape, self.values.dtype
        self.ndim = len(self.shape)
        self.seen = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "seen": False}  # every process looks for itself

    def __getitem__(self, box: Box) -> np.ndarray:
        if not self.seen:
            _reopen(self.array, self.array.store)
            self.seen = True
        return np.asarray(self.values[box])


def _reopen(array: zarr.Array, store: Any) -> zarr.Array:
    try:
        found = zarr.open_array(
            store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format
        )
    except FileNotFoundError as error:
        raise unseen_store(array.store_path) from error
    return found.with_config(array.config)


def unseen_store(path: object) -> FileNotFoundError:
    return FileNotFoundError(
        f"This process cannot see the Zarr store {path}. Every worker must reach it at the same "
        "path: put it on a shared file system or in object storage."
    )


def from_zarr(array: zarr.Array) -> da.Array:
    return _Foreign(array).to_dask()


def guard_stores(array: da.Array) -> da.Array:
    """The same array, with every Zarr array that its graph holds checked before it is read."""
    graph = array.dask
    guarded = {
        name: {name: stored}
        for name, layer in graph.layers.items()
        # da.from_array keeps its source alone in a layer of the same name.
        if layer.is_materialized() and name in layer and (stored := _guard(layer[name]))
    }
    if not guarded:
        return array
    graph = HighLevelGraph({**graph.layers, **guarded}, graph.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=array)


def _guard(source: Any) -> Stored | None:
    if isinstance(source, zarr.Array):
        return _Foreign(source)
    inner = source
    while not isinstance(inner, Stored) and hasattr(inner, "array"):  # xarray's lazy wrappers
        inner = inner.array
    if hasattr(inner, "get_array") and isinstance(inner.get_array(), zarr.Array):
        return _Foreign(inner.get_array(), decoded=source)
    return None


def stored_source(array: Any) -> Stored | None:
    """The array on disk, if the Dask array does nothing but read it."""
    if not isinstance(array, da.Array) or len(array.dask.layers) != 2:
        return None
    name = f"original-{array.name}"
    source = array.dask.layers.get(name, {}).get(name)
    return source if isinstance(source, Stored) else None
