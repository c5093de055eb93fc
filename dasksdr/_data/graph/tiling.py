"""Build the tasks that read tables in aligned blocks.

Dask's rechunk would keep a task for every small chunk, and copy once for each change of rows,
columns or dtype. Here a block's task reads its own chunks and copies at most once.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

from dask.optimization import cull
from dask.task_spec import Alias, DataNode, Task, TaskRef

from ..inputs.table import Part, Table
from ..stores.stored import stored_source
from . import chunking
from .chunking import Box, Chunks
from .gather import Layout, Place, cut, gather, gather_sparse
from .layers import Graph, annotated_keys, remember
from .lazy import Chunked, has_unknown_length, materialise


@dataclass(frozen=True)
class Tiling:
    """Tables cut into the same boxes."""

    chunks: Chunks  # over the sample axes
    graph: Graph  # what the tasks in `loads` depend on
    loads: list[list[Task]]  # for each box and table, a task that gives a Gathered


def tile(tables: list[Table], *, keep_chunks: bool = False) -> Tiling:
    """Cut the tables along the chunks of the first. Lengths that are unknown cost one read."""
    lazy = {part: table for table in tables for part in table.parts if part.lazy}
    unknown = [part for part in lazy if has_unknown_length(part.data)]
    graph, found = materialise([part.data for part in unknown])
    chunked = dict(zip(unknown, found, strict=True))
    tables = [_with_length(table, chunked) for table in tables]
    _check_shapes(tables)

    chunks = _finest_chunks(tables[0], chunked)
    if not keep_chunks:
        # Weights must not move the blocks.
        row_bytes = 8 * sum(table.sparse_width or table.width for table in tables[:2])
        chunks = chunking.plan(
            chunks, row_bytes, chunking.MAX_BYTES if lazy else chunking.IN_MEMORY_BYTES
        )

    known = [part for part in lazy if part not in chunked]
    reads, found = materialise([_read_by(part, lazy[part].width, chunks) for part in known])
    chunked.update(zip(known, found, strict=True))
    graph = graph | reads | remember(graph, reads)
    return Tiling(chunks, *_load_tasks(tables, chunking.boxes(chunks), graph, chunked))


def _with_length(table: Table, chunked: dict[Part, Chunked]) -> Table:
    if table.parts[0] not in chunked:
        return table
    return replace(table, shape=(sum(chunked[table.parts[0]].chunks[0]), *table.shape[1:]))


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


def _finest_chunks(table: Table, chunked: dict[Part, Chunked]) -> Chunks:
    """The chunks over the samples of the part that has the most."""
    candidates: list[Chunks] = [tuple(zip(table.shape))]
    for part in table.parts:
        if part.lazy:
            own = chunked[part].chunks if part in chunked else part.data.chunks
            spans = zip(part.axes[:-1], table.shape, strict=True)
            candidates.append(tuple((n,) if axis is None else own[axis] for axis, n in spans))
    return max(candidates, key=lambda chunks: math.prod(map(len, chunks)))


def _read_by(part: Part, table_width: int, chunks: Chunks) -> Any:
    """The part's Dask array; for an array on disk, one that reads a block at a time if that pays.

    A chunk on disk that spans many blocks is better decoded once and shared, unless that would
    keep such a chunk of every column in memory.
    """
    source = stored_source(part.data)
    if source is None:
        return part.data
    wanted = dict(zip(part.axes, (*chunks, (part.width,)), strict=True))
    sample_axes = [axis for axis in part.axes[:-1] if axis is not None]
    unit_rows = math.prod(source.unit[axis] for axis in sample_axes)
    block_rows = math.prod(max(wanted[axis]) for axis in sample_axes)
    itemsize = source.dtype.itemsize
    huge = math.prod(source.unit) * itemsize > chunking.MAX_BYTES
    wide = unit_rows * table_width * itemsize > chunking.MAX_BYTES
    if huge or (unit_rows > block_rows and not wide):
        return part.data
    return source.to_dask(tuple(wanted[axis] for axis in range(source.ndim)))


def _load_tasks(
    tables: list[Table], boxes: list[Box], graph: Graph, chunked: dict[Part, Chunked]
) -> tuple[Graph, list[list[Task]]]:
    found = {table.role: _pieces(table, boxes, chunked) for table in tables}
    wanted = [
        chunk.key
        for pieces in chain.from_iterable(found.values())
        for _, chunk in pieces
        if isinstance(chunk, TaskRef)
    ]
    layers, annotated = remember(graph), annotated_keys(graph)
    graph, dependencies = cull(graph, wanted)
    uses = Counter(chain(wanted, *dependencies.values()))
    sources = {key for key, inputs in dependencies.items() if not inputs}

    def absorb(chunk: TaskRef | DataNode) -> Any:
        """Move a plain read into the only block that needs it, to save the scheduler a task.

        Tasks with other inputs stay, as they may be tied to a worker, like those of a shuffle.
        So do tasks with annotations of their own.
        """
        if not isinstance(chunk, TaskRef) or uses[chunk.key] > 1 or chunk.key in annotated:
            return chunk
        node = graph[chunk.key]
        if isinstance(node, Alias) and node.target != chunk.key and node.target in graph:
            del graph[chunk.key]
            return absorb(TaskRef(node.target))
        if isinstance(node, Task) and node.dependencies <= sources:
            return graph.pop(chunk.key)
        return chunk

    loads: list[list[Task]] = [[] for _ in boxes]
    for table in tables:
        for load, box, pieces in zip(loads, boxes, found[table.role], strict=True):
            shape = (*chunking.box_shape(box), table.width)
            layout = Layout(table.role, shape, [place for place, _ in pieces])
            join = gather_sparse if table.sparse_width else gather
            load.append(Task(None, join, layout, *(absorb(chunk) for _, chunk in pieces)))
    return graph | layers, loads


def _pieces(
    table: Table, boxes: list[Box], chunked: dict[Part, Chunked]
) -> list[list[tuple[Place, TaskRef | DataNode]]]:
    """For each box, the chunks that it needs and their places."""
    pieces: list[list[tuple[Place, TaskRef | DataNode]]] = [[] for _ in boxes]
    column = 0
    for part in table.parts:
        lazy = chunked.get(part)
        chunks = lazy.chunks if lazy else tuple((length,) for length in part.data.shape)
        edges = [chunking.edges(sizes) for sizes in chunks]
        order = [part.axes.index(axis) for axis in range(len(chunks))]
        for found, box in zip(pieces, boxes, strict=True):
            spans = (*box, slice(0, part.width))
            hits = (
                [(0, span, slice(0, span.stop - span.start))]
                if axis is None
                else chunking.overlaps(edges[axis], span)
                for axis, span in zip(part.axes, spans, strict=True)
            )
            for hit in product(*hits):
                source = tuple(hit[i][1] for i in order)
                *rows, columns = (target for _, _, target in hit)
                target = (*rows, slice(column + columns.start, column + columns.stop))
                if lazy is None:
                    # Cut here, so that no task carries more of an array in memory than it needs.
                    place = Place(None, target, part.axes, part.reader, columns.start, None)
                    whole = chunking.box_shape(source) == part.data.shape
                    data = part.data if whole else cut(part.data, source)
                    found.append((place, DataNode(None, data)))
                    continue
                number = 0
                for sizes, i in zip(chunks, order, strict=True):
                    number = number * len(sizes) + hit[i][0]
                length = chunks[0][hit[order[0]][0]] if order else None
                place = Place(source, target, part.axes, part.reader, columns.start, length)
                found.append((place, TaskRef(lazy.keys[number])))
        column += part.width
    return pieces
