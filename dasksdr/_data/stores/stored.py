"""Arrays on disk, of which a task can read any box by itself.

Zarr reads a chunk that it cannot find as the fill value, so a worker that cannot see a store would
fit on zeros. Other writers leave out chunks on purpose, so only the metadata can tell.
"""

from contextlib import suppress
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import zarr
from dask.array.core import getter, getter_nofancy
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from xarray.backends import BackendArray
from xarray.backends.zarr import ZarrArrayWrapper
from zarr.storage import LocalStore

from ..graph.chunking import Box, Chunks, regular
from ..graph.layers import is_annotated
from ..graph.lazy import with_graph
from .secrets import redact


class Stored:
    """An array on disk, and the shape that is decoded as a whole when any of it is read."""

    def __init__(self, values: Any, unit: tuple[int, ...]) -> None:
        self.values, self.unit = values, unit
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, len(values.shape)
        self.token = uuid4().hex  # fresh, since the same path may hold other data by now

    def __dask_tokenize__(self) -> str:
        return self.token

    def __getitem__(self, box: Box) -> np.ndarray:
        return np.asarray(self.values[box])

    def to_dask(self, chunks: Chunks | None = None) -> da.Array:
        if chunks is None:
            sizes = zip(self.shape, self.unit, strict=True)
            chunks = tuple(regular(length, size) or (0,) for length, size in sizes)
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=f"read-{uuid4().hex}", meta=meta)


class _Zarr(Stored):
    """Anyone's Zarr array, read directly or through xarray's decoding."""

    def __init__(self, array: zarr.Array, decoded: Any = None) -> None:
        if decoded is None and isinstance(array.store, LocalStore):
            # Workers may have another working directory.
            store = LocalStore(array.store.root.absolute(), read_only=True)
            array = _reopen(array, store).with_config(array.config)
        values = array if decoded is None else decoded
        # xarray may have selected or transposed before it made the Dask array.
        same_axes = values.shape == array.shape
        super().__init__(values, array.chunks if same_axes else (1,) * len(values.shape))
        self.array = array
        self.seen = False

    def __getattr__(self, name: str) -> Any:
        """A user's own `getitem` may ask for more of the array, such as its attributes."""
        if name.startswith("_") or name == "values":
            raise AttributeError(name)
        return getattr(self.values, name)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "seen": False}  # every process looks for itself

    def __getitem__(self, box: Box) -> np.ndarray:
        if not self.seen:
            _reopen(self.array, self.array.store)
            self.seen = True
        return super().__getitem__(box)


def _reopen(array: zarr.Array, store: Any) -> zarr.Array:
    found = None
    mode: Any = "r" if store.read_only else "r+"  # not every store has a read-only form
    with suppress(FileNotFoundError):  # not chained: Zarr's error does not survive pickling
        found = zarr.open_array(
            store, path=array.path, mode=mode, zarr_format=array.metadata.zarr_format
        )
    if found is None:
        raise unseen_store(array.store_path)
    if (found.shape, found.chunks, found.dtype) != (array.shape, array.chunks, array.dtype):
        raise changed_store(array.store_path)
    return found


def unseen_store(path: object) -> FileNotFoundError:
    return FileNotFoundError(
        f"This process cannot see the Zarr store {redact(path)}. Every worker must reach it at "
        "the same path: put it on a shared file system or in object storage."
    )


def changed_store(path: object) -> OSError:
    return OSError(f"The Zarr store {redact(path)} has changed since it was opened. Open it again.")


def from_zarr(array: zarr.Array) -> da.Array:
    return _Zarr(array).to_dask()


def guard_stores(array: da.Array) -> da.Array:
    """The same array, with each Zarr array or xarray file that its graph reads as a Stored."""
    graph = array.__dask_graph__()
    if not isinstance(graph, HighLevelGraph):  # under query planning
        guarded = {key: stored for key, node in graph.items() if (stored := _as_stored(node))}
        return with_graph(array, {**graph, **guarded}) if guarded else array
    # da.from_array keeps its source alone in a layer, under that layer's name.
    layers = {
        name: MaterializedLayer({name: stored}, layer.annotations)
        for name, layer in graph.layers.items()
        if isinstance(layer, MaterializedLayer) and (stored := _as_stored(layer.get(name)))
    }
    if not layers:
        return array
    return with_graph(array, HighLevelGraph({**graph.layers, **layers}, graph.dependencies))


def _as_stored(source: Any) -> Stored | None:
    if isinstance(source, zarr.Array):
        return _Zarr(source)
    backend = source
    while type(backend).__module__.startswith("xarray.") and hasattr(backend, "array"):
        backend = backend.array  # through xarray's lazy indexing and decoding
    if not isinstance(backend, BackendArray):
        return None
    if isinstance(backend, ZarrArrayWrapper):
        return _Zarr(backend.get_array(), decoded=source)
    return Stored(source, (1,) * len(source.shape))  # NetCDF reads any box at little extra cost


def sources_of(array: Any) -> list[Stored]:
    """The arrays on disk that a Dask array is computed from; none for anything else."""
    graph = array.__dask_graph__() if isinstance(array, da.Array) else {}
    if isinstance(graph, HighLevelGraph):
        layers = graph.layers.items()
        graph = {k: layer.get(k) for k, layer in layers if isinstance(layer, MaterializedLayer)}
    return [node for node in graph.values() if isinstance(node, Stored)]


def stored_source(array: Any) -> Stored | None:
    """The array on disk, if the Dask array does nothing but read it, in no special way."""
    graph = array.__dask_graph__() if isinstance(array, da.Array) else None
    if not isinstance(graph, HighLevelGraph) or len(graph.layers) != 2 or is_annotated(graph):
        return None
    first = (array.name, *[0] * array.ndim)
    task = graph.cull({first})[first]
    if not isinstance(task, Task) or task.func not in (getter, getter_nofancy):
        return None
    (name,) = graph.layers.keys() - {array.name}
    source = graph.layers[name].get(name)
    return source if isinstance(source, Stored) and not task.kwargs.get("lock") else None
