"""Write blocks of rows to arrays whose chunks have other edges, in one read."""

from collections import defaultdict
from uuid import uuid4

import numpy as np
import zarr
from dask.task_spec import DataNode, Task, TaskRef

from ..graph import chunking
from ..graph.block import Block
from ..graph.rows import Rows
from ..graph.tree import reduce_tree
from .sealed import Sealed

Piece = dict[str, np.ndarray]  # the same rows of each array


class _Writer:
    """Writes whole chunks only, as tasks that share a chunk lose each other's rows."""

    def __init__(self, sealed: Sealed, arrays: dict[str, zarr.Array]) -> None:
        self.sealed, self.arrays = sealed, arrays
        self.edges = chunking.edges(chunking.regular(arrays["X"].shape[0], arrays["X"].chunks[0]))

    def write_block(self, span: slice, block: Block) -> dict[int, Piece]:
        """Write the chunks that lie within the block, and return its share of the others."""
        shares = {}
        for chunk, _, rows in chunking.overlaps(self.edges, span):
            piece = {field: getattr(block, field)[rows] for field in self.arrays}
            if self.is_within(chunk, span):
                self._write(chunk, piece)
            else:  # copied, so that the block can be freed
                shares[chunk] = {f: piece[f].astype(a.dtype) for f, a in self.arrays.items()}
        return shares

    def write_shared(self, chunk: int, *shares: dict[int, Piece]) -> None:
        pieces = [share[chunk] for share in shares]
        self._write(chunk, {f: np.concatenate([p[f] for p in pieces]) for f in self.arrays})

    def is_within(self, chunk: int, span: slice) -> bool:
        return span.start <= self.edges[chunk] and self.edges[chunk + 1] <= span.stop

    def _write(self, chunk: int, piece: Piece) -> None:
        # A worker that cannot see the store would otherwise start one of its own.
        self.sealed.check_unchanged()
        rows = slice(self.edges[chunk], self.edges[chunk + 1])
        for field, array in self.arrays.items():
            array[rows] = piece[field].reshape(-1, *array.shape[1:])


def write_rows(rows: Rows, sealed: Sealed, arrays: dict[str, zarr.Array]) -> None:
    """Fill each of the `arrays` from the field of the blocks that is its key."""
    writer = _Writer(sealed, arrays)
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
