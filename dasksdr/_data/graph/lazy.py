"""Turn Dask collections into one plain graph and the keys and sizes of their chunks."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.base import collections_to_expr
from dask.blockwise import optimize_blockwise
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Alias, Task, TaskRef
from dask.utils import ensure_dict
from distributed import futures_of

from .chunking import Chunks
from .layers import Graph, is_annotated, layered, remember
from .tree import reduce_tree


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
    for arrays, optimise in ((True, _optimise_arrays), (False, _optimise_frames)):
        batch = {i: c for i, c in enumerate(collections) if isinstance(c, da.Array) == arrays}
        if not batch:
            continue
        # Optimised together, X and y come from one run of a join or shuffle, in one row order.
        tasks, found = optimise(list(batch.values()))
        # Optimising drops the futures of persisted data, which must stay alive while we read them.
        graph |= tasks | {future.key: future for future in futures_of(list(batch.values()))}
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
    to_count, counted_keys = graph, first_column
    frames = not any(isinstance(collections[i], da.Array) for i in first_column)
    if first_column and frames and all(_is_plain_parquet(graph, k) for k in first_column.values()):
        # Parquet reads only the columns that are asked for, and one is enough to count the rows.
        narrow, found = _optimise_frames([_one_column(collections[i]) for i in first_column])
        found = [list(flatten(nested)) for nested in found]
        if list(map(len, found)) == list(map(len, first_column.values())):
            to_count, counted_keys = narrow, dict(zip(first_column, found, strict=True))
    lengths = _count_rows(to_count, list(counted_keys.values()))
    for i, counted in counted_keys.items():
        chunks[i] = (tuple(lengths[key] for key in counted), *chunks[i][1:])
    return graph, [Chunked(keys[i], sizes) for i, sizes in enumerate(chunks)]


def _optimise_arrays(arrays: list[da.Array]) -> tuple[Graph, list[Any]]:
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    keys = [array.__dask_keys__() for array in arrays]
    if not is_annotated(graph):
        return ensure_dict(arrays[0].__dask_optimize__(graph, keys)), keys
    # Only this part of Dask's optimisation keeps annotations.
    wanted = list(flatten(keys))
    graph = optimize_blockwise(graph, wanted).cull(set(wanted))
    return ensure_dict(graph) | remember(graph), keys


def _optimise_frames(frames: list[Any]) -> tuple[Graph, list[Any]]:
    # All of Dask's stages but its tuning, which merges Parquet partitions by how many columns are
    # selected. The setting that turns it off would reach the user's other threads too.
    together = collections_to_expr(frames).simplify().lower_completely().simplify()
    return together.__dask_graph__(), together.__dask_keys__()


def array_from_tasks(name: str, tasks: list[Task], graph: Graph, chunks: Chunks) -> da.Array:
    """A float64 array with a task for each chunk, in C order. They may use the keys of `graph`."""
    # Under query planning, Dask takes neither a graph nor a name. So an array that is like no
    # other lends its keys, and is rebuilt around our tasks.
    shape, unique = tuple(map(sum, chunks)), float(uuid4().int)
    like = da.full(shape, unique, chunks=chunks, name=name)
    keys = flatten(like.__dask_keys__())
    graph = graph | {
        key: Task(key, task.func, *task.args) for key, task in zip(keys, tasks, strict=True)
    }
    return with_graph(like, layered(graph, like.name))


def with_graph(array: da.Array, graph: Any) -> da.Array:
    rebuild, arguments = array.__dask_postpersist__()
    return rebuild(graph, *arguments)


def _is_plain_parquet(graph: Graph, keys: list[Any]) -> bool:
    """Whether each partition comes from the same one of a Parquet read, and from nothing else."""
    for partition, key in enumerate(keys):
        waiting, seen = {key}, set()
        while waiting:
            seen.add(key := waiting.pop())
            node = graph.get(key)
            if not isinstance(node, Task | Alias) or key[1:] != (partition,):
                return False
            if not node.dependencies and not key[0].startswith("read_parquet"):
                return False
            waiting |= node.dependencies - seen
    return True


def _one_column(frame: Any) -> Any:
    if frame.ndim == 1:
        return frame
    name, _ = max(frame.dtypes.items(), key=lambda column: column[1].kind in "biuf")
    return frame[[name]]


def _count_rows(graph: Graph, parts: list[list[Any]]) -> dict[Any, int]:
    # Side by side, so that a partition that X and y share is dropped once both are counted.
    keys = [key for row in zip_longest(*parts) for key in row if key is not None]
    if not keys:
        return {}
    name = f"count-rows-{uuid4().hex}"
    tasks = {(name, i): Task((name, i), _length, TaskRef(key)) for i, key in enumerate(keys)}
    graph = cull(graph | tasks, list(tasks))[0] | remember(graph)
    return dict(zip(keys, reduce_tree(graph, list(tasks), _join, name="count-rows"), strict=True))


def _length(chunk: Any) -> list[int]:
    return [chunk.shape[0]]


def _join(lists: list[list[int]]) -> list[int]:
    return [length for lengths in lists for length in lengths]
