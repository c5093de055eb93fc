"""Write blocks of rows to arrays whose chunks have other edges, in one read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

import numpy as np
import zarr
from dask.task_spec import DataNode, Task, TaskRef

from ..graph import chunking
from ..graph.blas import single_threaded_blas
from ..graph.block import Block
from ..graph.reduction import add_up
from ..graph.rows import Rows
from ..graph.tree import reduce_tree
from ..inputs.levels import Levels
from .sealed import Sealed, Unsealed
from .summary import PILOT, Numbers

Piece = dict[str, np.ndarray]  # the same rows of each array

MAX_STORED_LEVELS = 100_000  # of one column; all of them are held in memory


@dataclass(frozen=True)
class Contents:
    """What some rows of X or y turned out to hold. These add up."""

    levels: dict[int, Levels]
    numeric: np.ndarray  # (columns,) whether any block had plain numbers there
    gaps: int  # missing values, counted for y only

    @classmethod
    def of(cls, values: np.ndarray, levels: dict[int, Levels], gaps: int = 0) -> "Contents":
        numeric = ~np.isnan(values[:1]).all(axis=0)  # the first row settles most columns
        numeric[~numeric] = ~np.isnan(values[:, ~numeric]).all(axis=0)
        numeric[list(levels)] = False
        return cls(levels, numeric, gaps)


class Observer(Protocol):
    """A reduction that rides along with the write, and a choice of rows to store a second time."""

    def __call__(self, block: Block) -> Any: ...

    def combine(self, parts: list[Any]) -> Any: ...

    def conclude(self, seen: Any) -> tuple[Numbers, Block | None]: ...


class _Written(NamedTuple):
    shares: dict[int, Piece]  # of the chunks that other blocks have rows of too
    contents: dict[str, Contents]
    seen: Sequence[Any] = ()  # the observer's results


class _Writer:
    """Writes whole chunks only, as tasks that share a chunk lose each other's rows."""

    def __init__(self, sealed: Sealed, arrays: dict[str, zarr.Array], observer: Observer) -> None:
        self.sealed, self.arrays, self.observer = sealed, arrays, observer
        self.edges = chunking.edges(chunking.regular(arrays["X"].shape[0], arrays["X"].chunks[0]))

    def write_block(self, span: slice, block: Block) -> _Written:
        """Write the chunks that lie within the block, and return its share of the others."""
        # With the numbers that its rows have in the store, where a cube's are in another order.
        block, shares = replace(block, numbers=np.arange(span.start, span.stop)), {}
        for chunk, _, rows in chunking.overlaps(self.edges, span):
            piece = {field: getattr(block, field)[rows] for field in self.arrays}
            if self.is_within(chunk, span):
                self._write(chunk, piece)
            else:  # copied, so that the block can be freed
                shares[chunk] = {f: piece[f].astype(a.dtype) for f, a in self.arrays.items()}
        contents = {
            "X": Contents.of(block.X, block.levels),
            "y": Contents.of(block.y, block.y_levels, int(np.isnan(block.y).sum())),
        }
        with single_threaded_blas():
            return _Written(shares, contents, [self.observer(block)])

    def write_shared(self, chunk: int, *blocks: _Written) -> _Written:
        pieces = [block.shares[chunk] for block in blocks]
        self._write(chunk, {f: np.concatenate([p[f] for p in pieces]) for f in self.arrays})
        # A block that shares two chunks reports through the first.
        own = [block for block in blocks if min(block.shares) == chunk]
        seen = [result for block in own for result in block.seen]
        return _Written({}, add_up([block.contents for block in own]) or {}, seen)

    def is_within(self, chunk: int, span: slice) -> bool:
        return span.start <= self.edges[chunk] and self.edges[chunk + 1] <= span.stop

    def _write(self, chunk: int, piece: Piece) -> None:
        # A worker that cannot see the store would otherwise start one of its own.
        self.sealed.check_unchanged()
        rows = slice(self.edges[chunk], self.edges[chunk + 1])
        for field, array in self.arrays.items():
            array[rows] = piece[field].reshape(-1, *array.shape[1:])


def write_rows(
    rows: Rows, sealed: Unsealed, arrays: dict[str, zarr.Array], observer: Observer
) -> tuple[dict[str, Contents], Numbers]:
    """Fill each of the `arrays` from the field of the blocks that is its key, and add the pilot."""
    token = uuid4().hex
    target, writer = TaskRef(f"to-zarr-target-{token}"), _Writer(sealed, arrays, observer)
    graph = {**rows.tiling.graph, target.key: DataNode(target.key, writer)}
    # In the order of the rows, which Dask then follows, so that few blocks wait for a neighbour.
    last_tasks: dict[Any, None] = {}
    sharers = defaultdict(list)
    for block, (span,) in enumerate(chunking.boxes((rows.block_sizes,))):
        key = (f"to-zarr-block-{token}", block)
        graph[key] = Task(key, _Writer.write_block, target, span, rows.block_task(block))
        touched = [chunk for chunk, _, _ in chunking.overlaps(writer.edges, span)]
        shared = [chunk for chunk in touched if not writer.is_within(chunk, span)]
        for chunk in shared:
            sharers[chunk].append(TaskRef(key))
        joins = [(f"to-zarr-join-{token}", chunk) for chunk in shared]
        last_tasks |= dict.fromkeys(joins or [key])
    for chunk, shares in sharers.items():
        key = (f"to-zarr-join-{token}", chunk)
        graph[key] = Task(key, _Writer.write_shared, target, chunk, *shares)

    combine = partial(_combine, {"X": rows.feature_names, "y": rows.response_names}, observer)
    written = reduce_tree(graph, list(last_tasks), combine, name="to-zarr", local=not rows.lazy)
    written = combine([written])  # a single task's result has not been through it yet
    numbers, pilot = observer.conclude(written.seen[0])
    for field, array in arrays.items() if pilot else ():
        values = getattr(pilot, field)
        dims = ("pilot", f"pilot_{field}_column")[: values.ndim]
        chunks = (min(len(values), array.chunks[0]), *values.shape[1:])
        sealed.create(PILOT[field], dims, values.shape, array.dtype, chunks, {})[:] = values
    return written.contents, numbers


def _combine(
    names: dict[str, np.ndarray | None], observer: Observer, parts: list[_Written]
) -> _Written:
    contents = add_up([part.contents for part in parts])
    for role, found in contents.items():
        for j, levels in found.levels.items():
            known = names[role]
            place = f"Column {j if known is None else known[j]!r} of {role}"
            if found.numeric[j]:
                raise ValueError(
                    f"{place} has numbers in some partitions and text in others, such as "
                    f"{levels.labels[0]!r}. Convert it with to_numeric(errors='coerce'), or with "
                    "astype(str) if the numbers are labels."
                )
            if len(levels) > MAX_STORED_LEVELS:
                raise ValueError(
                    f"{place} has over {MAX_STORED_LEVELS:,} levels, such as {levels.labels[0]!r}. "
                    "Drop it if it is an identifier, convert it if it holds numbers, or pass it "
                    "as groups."
                )
    seen = [result for part in parts for result in part.seen]
    return _Written({}, contents, [observer.combine(seen)] if seen else [])
