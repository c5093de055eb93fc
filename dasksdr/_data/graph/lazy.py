"""Turn Dask collections into one plain graph and the keys and sizes of their chunks."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import collections_to_expr
from dask.core import flatten
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from distributed import futures_of

from .chunking import Chunks
from .tree import Graph, reduce_tree


@dataclass(frozen=True)
class Chunked:
    keys: list[Any]  # in C order
    chunks: Chunks


def has_unknown_length(collection: Any) -> bool:
    return not isinstance(collection, da.Array) or np.isnan(collection.shape).any()


def materialise(collections: list[Any]) -> tuple[Graph, list[Chunked]]:
    """Optimise once for all later reads, and count rows where Dask does not know them."""
    graph: Graph = {}
    keys: dict[int, list[Any]] = {}
    for arrays in (True, False):
        batch = {i: c for i, c in enumerate(collections) if isinstance(c, da.Array) == arrays}
        if not batch:
            continue
        # Optimised together, X and y come from one run of a join or shuffle, in one row order.
        # Dask's tuning would merge Parquet partitions by how many columns are selected.
        with dask.config.set({"optimization.tune.active": arrays}):
            together = collections_to_expr(list(batch.values())).optimize()
            graph |= together.__dask_graph__()
        # Optimising drops the futures of persisted data, which must stay alive while we read them.
        graph |= {future.key: future for future in futures_of(list(batch.values()))}
        found = [c.__dask_keys__() for c in batch.values()] if arrays else together.__dask_keys__()
        keys |= {i: list(flatten(nested)) for i, nested in zip(batch, found, strict=True)}

    chunks = [
        c.chunks if isinstance(c, da.Array) else ((np.nan,) * len(keys[i]), *zip(c.shape[1:]))
        for i, c in enumerate(collections)
    ]
    first_column = {
        i: keys[i][:: len(keys[i]) // len(chunks[i][0])]
        for i, collection in enumerate(collections)
        if has_unknown_length(collection)
    }
    lengths = _count_rows(graph, list(first_column.values()))
    for i, counted in first_column.items():
        chunks[i] = (tuple(lengths[key] for key in counted), *chunks[i][1:])
    return graph, [Chunked(keys[i], sizes) for i, sizes in enumerate(chunks)]


def _count_rows(graph: Graph, parts: list[list[Any]]) -> dict[Any, int]:
    # Side by side, so that a partition that X and y share is dropped once both are counted.
    keys = [key for row in zip_longest(*parts) for key in row if key is not None]
    if not keys:
        return {}
    name = f"count-rows-{uuid4().hex}"
    tasks = {(name, i): Task((name, i), _length, TaskRef(key)) for i, key in enumerate(keys)}
    graph = cull(graph | tasks, list(tasks))[0]
    return dict(zip(keys, reduce_tree(graph, list(tasks), _join, name="count-rows"), strict=True))


def _length(chunk: Any) -> list[int]:
    return [chunk.shape[0]]


def _join(lists: list[list[int]]) -> list[int]:
    return [length for lengths in lists for length in lengths]
