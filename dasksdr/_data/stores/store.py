"""Write any supported input once as a 2-D Zarr store that is fast to fit on."""

from collections import defaultdict
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
import zarr
from dask.task_spec import DataNode, Task, TaskRef

from ..graph import chunking
from ..graph.block import Block
from ..graph.rows import Rows
from ..graph.tree import reduce_tree
from ..inputs.containers import as_rows
from ..inputs.labelled import SampleDims
from .location import Location, PathLike
from .sealed import Sealed, open_sealed, writing

CHUNK_BYTES = 16_000_000


def to_zarr(
    X: Any,
    y: Any,
    store: PathLike,
    *,
    sample_dims: SampleDims = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write X and y as a table of rows, in bounded memory.

    A fit reads its data several times, so this pays for data that are slow to read or to compute.
    Rows with NaN are kept. Indexes and the coordinates of the samples are not stored.

    Parameters
    ----------
    X, y
        Anything that an estimator's ``fit`` takes.
    store
        A path or fsspec URL that every worker can reach.
    sample_dims
        For xarray input, the dimensions that hold the samples; by default those of y.
    overwrite
        Replace a store that this function wrote. The old one stays whole until the new one is.
    storage_options
        Passed to the fsspec file system.
    """
    location = Location.of(store, storage_options)
    rows = as_rows(X, y, sample_dims=sample_dims)
    n, p, k = rows.n_rows, rows.n_features, rows.n_responses
    size = min(n, max(1, CHUNK_BYTES // (8 * (p + k))))
    with writing(location, "data", {}, overwrite=overwrite) as sealed:
        dtype = np.float32 if rows.single_precision else np.float64
        features = sealed.create("X", ("sample", "feature"), (n, p), dtype, (size, p), {})
        if rows.feature_names is not None:
            sealed.write("feature", ("feature",), rows.feature_names, {})
        if rows.y_is_1d:
            attrs = {} if rows.response_names is None else {"long_name": rows.response_names[0]}
            responses = sealed.create("y", ("sample",), (n,), np.float64, (size,), attrs)
        else:
            dims = ("sample", "response")
            responses = sealed.create("y", dims, (n, k), np.float64, (size, k), {})
            if rows.response_names is not None:
                sealed.write("response", ("response",), rows.response_names, {})
        _write_rows(rows, _Writer(sealed, features, responses))


def open_zarr(
    store: PathLike, *, storage_options: dict[str, Any] | None = None
) -> tuple[xr.DataArray, xr.DataArray]:
    """Open a store written by `to_zarr` as lazy ``(X, y)``.

    X has dimensions ``(sample, feature)``, and y ``(sample,)`` or ``(sample, response)``. An
    interrupted write is an error here; a lost or corrupt chunk is one when it is read.

    Parameters
    ----------
    store
        A path or fsspec URL that every worker can reach.
    storage_options
        Passed to the fsspec file system.
    """
    arrays, _ = open_sealed(Location.of(store, storage_options), "data")

    def labelled(name: str) -> xr.DataArray:
        array = arrays[name]
        coords = {dim: arrays[dim].load() for dim in array.dims if dim in arrays}
        result = xr.DataArray(array.to_dask(), coords, array.dims)
        result.name = array.attrs.get("long_name")  # xarray would take the name of the Dask array
        return result

    return labelled("X"), labelled("y")


Piece = tuple[np.ndarray, np.ndarray]  # the same rows of X and y


class _Writer:
    """Writes whole chunks only, as tasks that share a chunk lose each other's rows."""

    def __init__(self, sealed: Sealed, features: zarr.Array, responses: zarr.Array) -> None:
        self.sealed, self.features, self.responses = sealed, features, responses
        self.edges = chunking.edges(chunking.regular(features.shape[0], features.chunks[0]))

    def write_block(self, span: slice, block: Block) -> dict[int, Piece]:
        """Write the chunks that lie within the block, and return its share of the others."""
        shares = {}
        for chunk, _, rows in chunking.overlaps(self.edges, span):
            if self.is_within(chunk, span):
                self._write(chunk, block.X[rows], block.y[rows])
            else:  # copied, so that the block can be freed
                shares[chunk] = (block.X[rows].astype(self.features.dtype), block.y[rows].copy())
        return shares

    def write_shared(self, chunk: int, *shares: dict[int, Piece]) -> None:
        features, responses = zip(*(share[chunk] for share in shares), strict=True)
        self._write(chunk, np.concatenate(features), np.concatenate(responses))

    def is_within(self, chunk: int, span: slice) -> bool:
        return span.start <= self.edges[chunk] and self.edges[chunk + 1] <= span.stop

    def _write(self, chunk: int, X: np.ndarray, y: np.ndarray) -> None:
        # A worker that cannot see the store would otherwise start one of its own.
        self.sealed.check_unchanged()
        rows = slice(self.edges[chunk], self.edges[chunk + 1])
        self.features[rows] = X
        self.responses[rows] = y.reshape(-1, *self.responses.shape[1:])


def _write_rows(rows: Rows, writer: _Writer) -> None:
    token = uuid4().hex
    target = TaskRef(f"to-zarr-target-{token}")
    graph = {**rows.tiling.graph, target.key: DataNode(target.key, writer)}
    last_tasks = []
    sharers = defaultdict(list)
    for block, (span,) in enumerate(chunking.boxes((rows.block_sizes,))):
        key = (f"to-zarr-block-{token}", block)
        graph[key] = Task(key, _Writer.write_block, target, span, rows.block_task(block))
        touched = [chunk for chunk, _, _ in chunking.overlaps(writer.edges, span)]
        shared = [chunk for chunk in touched if not writer.is_within(chunk, span)]
        for chunk in shared:
            sharers[chunk].append(TaskRef(key))
        if not shared:
            last_tasks.append(key)
    for chunk, shares in sharers.items():
        key = (f"to-zarr-join-{token}", chunk)
        graph[key] = Task(key, _Writer.write_shared, target, chunk, *shares)
        last_tasks.append(key)
    reduce_tree(graph, last_tasks, lambda results: None, name="to-zarr", local=not rows.lazy)
