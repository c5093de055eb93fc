"""Write any supported input once as a 2-D Zarr store that is fast to fit on."""

from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
import zarr
from dask.task_spec import DataNode, Task, TaskRef

from . import grid
from .block import Block
from .containers import as_rows
from .labelled import SampleDims
from .location import Location, PathLike
from .rows import Rows
from .sealed import Sealed, open_sealed, writing
from .tree import reduce_tree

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
        _write_rows(rows, _Writer(sealed, features, responses), size)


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


class _Writer:
    def __init__(self, sealed: Sealed, features: zarr.Array, responses: zarr.Array) -> None:
        self.sealed, self.features, self.responses = sealed, features, responses

    def __call__(self, span: slice, *pieces: Block) -> None:
        # A worker that cannot see the store would otherwise start one of its own.
        self.sealed.check_unchanged()
        X = np.concatenate([piece.X for piece in pieces], dtype=self.features.dtype)
        y = np.concatenate([piece.y for piece in pieces])
        self.features[span] = X
        self.responses[span] = y.reshape(-1, *self.responses.shape[1:])


def _write_rows(rows: Rows, writer: _Writer, size: int) -> None:
    """One task for each chunk of the store, as tasks that share a chunk lose each other's rows."""
    token = uuid4().hex
    target = f"to-zarr-target-{token}"
    graph = {**rows.tiling.graph, target: DataNode(target, writer)}
    blocks = [(f"to-zarr-read-{token}", i) for i in range(len(rows.block_sizes))]
    for chunk, key in enumerate(blocks):
        graph[key] = rows.block_task(chunk, key)
    edges = grid.edges(rows.block_sizes)
    keys = []
    for i, (span,) in enumerate(grid.boxes((grid.regular(rows.n_rows, size),))):
        pieces = [
            Task(None, Block.take, TaskRef(blocks[chunk]), within)
            for chunk, within, _ in grid.overlaps(edges, span)
        ]
        keys.append((f"to-zarr-write-{token}", i))
        graph[keys[-1]] = Task(keys[-1], _Writer.__call__, TaskRef(target), span, *pieces)
    reduce_tree(graph, keys, _nothing, name="to-zarr", local=not rows.lazy)


def _nothing(results: list[None]) -> None:
    return None
