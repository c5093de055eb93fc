"""Build the tasks that read tables in aligned blocks.

Dask's rechunk would keep a task for every small chunk, and copy once for each change of rows,
columns or dtype. Here a block's task reads its own chunks and copies at most once.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.base import collections_to_expr
from dask.core import flatten
from dask.delayed import Delayed
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, List, Task, TaskRef

from . import grid
from .gather import Layout, Place, cut, gather
from .grid import Box, Chunks
from .stored import stored_source
from .table import Part, Table

Graph = dict[Any, Any]


@dataclass(frozen=True)
class Tiling:
    """Tables cut into the same boxes."""

    chunks: Chunks  # over the sample axes
    graph: Graph  # what the tasks in `loads` depend on
    loads: list[dict[str, Task]]  # for each box and role, a task that gives a Gathered


@dataclass(frozen=True)
class _Chunked:
    """A lazy part, as the keys of its chunks."""

    keys: list[Any]  # in C order
    chunks: Chunks
    measured: bool


def compute(graph: Graph, key: Any, **options: Any) -> Any:
    return Delayed(key, graph).compute(optimize_graph=False, **options)


def tile(tables: list[Table], *, keep_chunks: bool = False) -> Tiling:
    """Cut the tables along the chunks of the first. Lengths that are unknown cost one read."""
    row_bytes = 8 * sum(table.width for table in tables[:2])
    X = tables[0]
    if not any(np.isnan(table.shape[0]) for table in tables):
        # Planning first lets arrays on disk be read in whole blocks.
        _check_shapes(tables)
        chunks = _plan(X, [_sample_chunks(p, X.shape) for p in X.parts], row_bytes, keep_chunks)
        tables = [replace(t, parts=tuple(_read_by(p, chunks) for p in t.parts)) for t in tables]
        graph, chunked = _chunk_keys(tables)
    else:
        graph, chunked = _chunk_keys(tables)
        tables = [_with_length(table, chunked) for table in tables]
        _check_shapes(tables)
        X = tables[0]
        own = chunked[id(X.parts[0])].chunks[:1] if X.lazy else None
        found = [own] if own and len(X.shape) == 1 and len(X.parts) == 1 else []
        found = found or [_sample_chunks(p, X.shape) for p in X.parts]
        chunks = _plan(X, found, row_bytes, keep_chunks)
    return Tiling(chunks, *_load_tasks(tables, grid.boxes(chunks), graph, chunked))


def _check_shapes(tables: list[Table]) -> None:
    X = tables[0]
    for table in tables[1:]:
        if table.shape != X.shape:
            ours, theirs = (" x ".join(map(str, t.shape)) for t in (X, table))
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X has {ours} and "
                f"{table.role} has {theirs}. Select the same rows of both."
            )
    for table in tables:
        if table.width == 0:
            raise ValueError(f"{table.role} has no columns.")
    if 0 in X.shape:
        raise ValueError(
            f"Found array with 0 sample(s) (shape={(*X.shape, X.width)}) while a minimum of 1 is "
            "required."
        )


def _sample_chunks(part: Part, shape: tuple[int, ...]) -> Chunks:
    return tuple(
        part.data.chunks[axis] if part.lazy and axis is not None else (length,)
        for axis, length in zip(part.axes, shape, strict=False)
    )


def _plan(X: Table, candidates: list[Chunks], row_bytes: int, keep_chunks: bool) -> Chunks:
    finest = max(candidates, key=lambda chunks: math.prod(map(len, chunks)))
    if keep_chunks:
        return finest
    return grid.plan(finest, row_bytes, grid.MAX_BYTES if X.lazy else grid.IN_MEMORY_BYTES)


def _read_by(part: Part, chunks: Chunks) -> Part:
    """Read an array on disk block by block, whatever the chunks of its Dask array.

    A chunk on disk that several blocks share is decoded for each of them, which bounds memory when
    there are many variables or column chunks. Only huge ones are decoded once and kept.
    """
    source = stored_source(part.data)
    if source is None or math.prod(source.array.chunks) * source.dtype.itemsize > grid.MAX_BYTES:
        return part
    wanted = dict(zip(part.axes, (*chunks, (part.width,)), strict=True))
    return replace(part, data=source.to_dask(tuple(wanted[axis] for axis in range(source.ndim))))


def _chunk_keys(tables: list[Table]) -> tuple[Graph, dict[int, _Chunked]]:
    """One optimised graph for all lazy parts, and their chunks by the id of the part."""
    lazy = [part for table in tables for part in table.parts if part.lazy]
    arrays = [part for part in lazy if isinstance(part.data, da.Array)]
    frames = [part for part in lazy if isinstance(part.data, dd.DataFrame | dd.Series)]
    graph: Graph = {}
    keys: dict[int, list[Any]] = {}
    chunks: dict[int, Any] = {}
    if arrays:
        keys |= {id(part): list(flatten(part.data.__dask_keys__())) for part in arrays}
        chunks |= {id(part): part.data.chunks for part in arrays}
        optimised = dask.optimize(*(part.data for part in arrays))
        graph |= optimised[0].__dask_graph__()
    if frames:
        # Optimised together, X and y come from one run of a join or shuffle, in one row order.
        # Dask's tuning would merge Parquet partitions by how many columns are selected.
        with dask.config.set({"optimization.tune.active": False}):
            together = collections_to_expr([part.data for part in frames]).optimize()
            graph |= together.__dask_graph__()
        for part, found in zip(frames, together.__dask_keys__(), strict=True):
            keys[id(part)] = list(found)
            chunks[id(part)] = ((np.nan,) * len(found), *[(part.width,)] * (part.data.ndim - 1))

    unknown = {
        part: keys[part][:: len(keys[part]) // len(sizes[0])]
        for part, sizes in chunks.items()
        if np.isnan(sum(sizes[0]))
    }
    for part, lengths in zip(unknown, _measure(graph, list(unknown.values())), strict=True):
        chunks[part] = (tuple(lengths), *chunks[part][1:])
    return graph, {part: _Chunked(keys[part], chunks[part], part in unknown) for part in keys}


def _measure(graph: Graph, keys: list[list[Any]]) -> list[list[int]]:
    if not keys:
        return []
    name = f"count-rows-{uuid4().hex}"
    tasks = {
        (name, i, j): Task((name, i, j), np.shape, TaskRef(key))
        for i, part in enumerate(keys)
        for j, key in enumerate(part)
    }
    total = f"collect-{name}"
    tasks_and_total = {**tasks, total: Task(total, list, List(*map(TaskRef, tasks)))}
    shapes = iter(compute(cull(graph | tasks_and_total, [total])[0], total))
    return [[next(shapes)[0] for _ in part] for part in keys]


def _with_length(table: Table, chunked: dict[int, _Chunked]) -> Table:
    if not np.isnan(table.shape[0]):
        return table
    return replace(table, shape=(sum(chunked[id(table.parts[0])].chunks[0]), *table.shape[1:]))


def _load_tasks(
    tables: list[Table], boxes: list[Box], graph: Graph, chunked: dict[int, _Chunked]
) -> tuple[Graph, list[dict[str, Task]]]:
    found = {table.role: _pieces(table, boxes, chunked) for table in tables}
    wanted = [
        chunk.key
        for pieces in chain.from_iterable(found.values())
        for _, chunk in pieces
        if isinstance(chunk, TaskRef)
    ]
    graph, dependencies = cull(graph, wanted)
    uses = Counter(chain(wanted, *dependencies.values()))

    def absorb(chunk: TaskRef | DataNode) -> Any:
        """Move a chunk's task into the only block that needs it, to save the scheduler a task."""
        if not isinstance(chunk, TaskRef) or uses[chunk.key] > 1:
            return chunk
        node = graph[chunk.key]
        if isinstance(node, Alias) and node.target != chunk.key and node.target in graph:
            del graph[chunk.key]
            return absorb(TaskRef(node.target))
        return graph.pop(chunk.key) if isinstance(node, Task) else chunk

    loads: list[dict[str, Task]] = [{} for _ in boxes]
    for table in tables:
        for load, box, pieces in zip(loads, boxes, found[table.role], strict=True):
            shape = (*grid.box_shape(box), table.width)
            layout = Layout(table.role, shape, [place for place, _ in pieces])
            load[table.role] = Task(None, gather, layout, *(absorb(chunk) for _, chunk in pieces))
    return graph, loads


def _pieces(
    table: Table, boxes: list[Box], chunked: dict[int, _Chunked]
) -> list[list[tuple[Place, TaskRef | DataNode]]]:
    """For each box, the chunks that it needs and their places."""
    pieces: list[list[tuple[Place, TaskRef | DataNode]]] = [[] for _ in boxes]
    column = 0
    for part in table.parts:
        lazy = chunked.get(id(part))
        chunks = lazy.chunks if lazy else tuple((length,) for length in part.data.shape)
        edges = [grid.edges(sizes) for sizes in chunks]
        order = [part.axes.index(axis) for axis in range(len(chunks))]
        for found, box in zip(pieces, boxes, strict=True):
            spans = (*box, slice(0, part.width))
            hits = (
                [(0, span, slice(0, span.stop - span.start))]
                if axis is None
                else grid.overlaps(edges[axis], span)
                for axis, span in zip(part.axes, spans, strict=True)
            )
            for hit in product(*hits):
                source = tuple(hit[i][1] for i in order)
                *rows, columns = (target for _, _, target in hit)
                target = (*rows, slice(column + columns.start, column + columns.stop))
                if lazy is None:
                    # Cut here, so that no task carries more of an array in memory than it needs.
                    place = Place(None, target, part.axes, part.name, None)
                    whole = grid.box_shape(source) == part.data.shape
                    data = part.data if whole else cut(part.data, source)
                    found.append((place, DataNode(None, data)))
                    continue
                number = 0
                for sizes, i in zip(chunks, order, strict=True):
                    number = number * len(sizes) + hit[i][0]
                length = chunks[0][hit[order[0]][0]] if order else None
                place = Place(source, target, part.axes, part.name, length)
                found.append((place, TaskRef(lazy.keys[number])))
        column += part.width
    return pieces
