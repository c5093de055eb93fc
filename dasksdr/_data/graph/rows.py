"""Aligned blocks of rows, and one read of them as a map and a tree reduction."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Generic, TypeVar
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from ..inputs.encoding import Encoding, encode_classes
from ..inputs.headings import Headings
from ..inputs.values import MISSING_GROUP, rows_with_nan
from ..stores.summary import Summary
from . import chunking
from .blas import limit_from_this_thread, single_threaded_blas
from .block import Block
from .fingerprint import Fingerprint
from .gather import Gathered, check_indexes
from .reduction import add_up
from .tiling import Tiling
from .tree import reduce_tree

T = TypeVar("T")
Step = Callable[[Block], Block]


@dataclass
class ReadCount:
    """Shared by all the Rows that come from the same data."""

    count: int = 0


@dataclass(frozen=True)
class Rows:
    """X, y, weights and groups as a sequence of Blocks, in memory or not.

    A missing group label has the code `MISSING_GROUP`, which is 0 and which no label has, so a
    read can count them with `block.groups == MISSING_GROUP`.
    """

    n_features: int
    n_responses: int
    feature_names: np.ndarray | None
    response_names: np.ndarray | None
    y_is_1d: bool
    lazy: bool
    block_sizes: tuple[int, ...]  # before any rows are dropped
    single_precision: bool  # whether float32 holds every feature exactly
    tiling: Tiling = field(repr=False)
    headings: Headings = field(repr=False)
    y_headings: Headings = field(repr=False)
    numeric: bool = False  # whether the dtypes of X rule out factors
    y_dtype: np.dtype | None = None  # if y is of one NumPy type of number
    dims: tuple[Hashable, ...] = ()  # the names of the sample dimensions, for xarray input
    keep_chunks: bool = False
    sparse_width: int | None = None  # if X stays sparse, the dense width of as many bytes
    steps: tuple[Step, ...] = ()
    expected: tuple[int, Fingerprint] | None = None  # what a read must find after so many steps
    max_rows: int | None = None  # the most that may go through the steps at once
    held: tuple[Block, ...] = field(default=(), repr=False)  # if any, they replace the source
    reads: ReadCount = field(default_factory=ReadCount)
    summary: Summary | None = field(default=None, repr=False)  # if they are a whole stored table

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the grid of samples, which `Block.numbers` runs through in C order."""
        return tuple(map(sum, self.tiling.chunks))

    @property
    def n_reads(self) -> int:
        """The passes over the user's data so far."""
        return self.reads.count

    @property
    def n_rows(self) -> int:
        return sum(self.block_sizes)

    def map(self, step: Step) -> "Rows":
        """The same rows, with `step` applied to each block whenever it is read."""
        return replace(self, steps=(*self.steps, step), summary=None)

    def complete(self) -> "Rows":
        """Leave out rows with NaN in X, y or the weights, or with no group label."""
        return self.map(_drop_incomplete)

    def expecting(self, expected: Fingerprint) -> "Rows":
        """Every later read raises unless the rows have this fingerprint."""
        return replace(self, expected=(len(self.steps), expected))

    def encoded(self, encoding: Encoding, classes: np.ndarray | None = None) -> "Rows":
        """With X in encoded columns, and y as positions among the `classes`, if there are any."""
        rows = self if classes is None else self.map(partial(encode_classes, classes))
        p = len(encoding.feature_of)
        # Levels can make a block many times wider, so it is encoded and used in slices.
        grows = p > self.n_features and not self.keep_chunks
        return replace(
            rows.map(encoding),
            n_features=p,
            feature_names=None if encoding.names is None else encoding.columns,
            headings=Headings.of(p),
            max_rows=chunking.IN_MEMORY_BYTES // (8 * p) + 1 if grows else None,
        )

    def holding(self, everything: Block) -> "Rows":
        """The same rows, served from memory. `everything` has them all, after the steps."""
        rows = replace(self, steps=(), expected=None, max_rows=None)
        if not self.keep_chunks:
            return replace(rows, held=(everything,))
        assert everything.numbers is not None
        chunks = self.chunks_of(everything.numbers)
        order = np.argsort(chunks, kind="stable")
        spans = np.split(order, np.searchsorted(chunks[order], range(1, len(self.block_sizes))))
        held = tuple(replace(everything.take(rows), chunk=i) for i, rows in enumerate(spans))
        return replace(rows, held=held)

    def chunks_of(self, numbers: np.ndarray) -> np.ndarray:
        """The block that has each of these rows."""
        positions = np.unravel_index(numbers, self.shape)
        along = [
            np.searchsorted(np.cumsum(sizes), position, side="right")
            for sizes, position in zip(self.tiling.chunks, positions, strict=True)
        ]
        return np.asarray(np.ravel_multi_index(along, [len(sizes) for sizes in self.tiling.chunks]))

    def reduce(
        self, func: Callable[[Block], T], combine: Callable[[list[T]], T] = add_up, *, name: str
    ) -> T:
        """Pass over the rows once: `func` on every block, then `combine` on neighbours, in order.

        Blocks may be empty. With a single block, `combine` may not be called.
        """
        job = _Job(self.steps, func, combine, self.expected, self.max_rows)
        result, found = self._run(job, name)
        if self.expected and found is not None:
            self.expected[1].check(found)
        return result

    def _run(self, job: "_Job[T]", name: str) -> "_Result[T]":
        if self.held:
            with limit_from_this_thread():
                return job.fold(map(job, self.held))

        self.reads.count += 1
        if not self.lazy and len(self.block_sizes) == 1:
            with limit_from_this_thread():
                return job(self.block_task(0)({}))

        token = uuid4().hex
        parameters = f"{name}-parameters-{token}"
        graph = {**self.tiling.graph, parameters: DataNode(parameters, job)}
        keys = []
        for chunk in range(len(self.block_sizes)):
            key = (f"{name}-{token}", chunk)
            graph[key] = Task(key, _Job.as_task, TaskRef(parameters), self.block_task(chunk))
            keys.append(key)
        return reduce_tree(
            graph, keys, partial(_combine, job.combine), name=name, local=not self.lazy
        )

    def block_task(self, chunk: int) -> Task:
        """A task that gives one Block, before any steps, from the keys of `tiling.graph`."""
        position = _Position(chunk, self._boxes[chunk], self.shape)
        return Task(None, _make_block, position, *self.tiling.loads[chunk])

    @cached_property
    def _boxes(self) -> list[chunking.Box]:
        return chunking.boxes(self.tiling.chunks)


@dataclass(frozen=True)
class _Position:
    """Where a block lies on the grid of samples."""

    chunk: int
    box: chunking.Box
    shape: tuple[int, ...]

    def numbers(self) -> np.ndarray:
        numbers = np.arange(self.box[0].start, self.box[0].stop)
        for span, length in zip(self.box[1:], self.shape[1:], strict=True):
            numbers = np.add.outer(length * numbers, np.arange(span.start, span.stop)).ravel()
        return numbers


_Result = tuple[T, np.ndarray | None]  # and the rows' part of the fingerprint


@dataclass(frozen=True)
class _Job(Generic[T]):
    steps: tuple[Step, ...]
    func: Callable[[Block], T]
    combine: Callable[[list[T]], T]
    expected: tuple[int, Fingerprint] | None
    max_rows: int | None

    def __call__(self, block: Block) -> _Result[T]:
        if self.max_rows is None or len(block) <= self.max_rows:
            return self._apply(block)
        slices = chunking.boxes((chunking.regular(len(block), self.max_rows),))
        return self.fold(self._apply(block.take(rows)) for (rows,) in slices)

    def as_task(self, block: Block) -> _Result[T]:
        with single_threaded_blas():
            return self(block)

    def fold(self, results: Iterable[_Result[T]]) -> _Result[T]:
        return reduce(lambda total, part: _combine(self.combine, [total, part]), results)

    def _apply(self, block: Block) -> _Result[T]:
        before, fingerprint = self.expected or (0, None)
        for step in self.steps[:before]:
            block = step(block)
        found = None if fingerprint is None else fingerprint.measure(block)
        for step in self.steps[before:]:
            block = step(block)
        return self.func(block), found


def _combine(combine: Callable[[list[T]], T], parts: list[_Result[T]]) -> _Result[T]:
    return combine([result for result, _ in parts]), add_up([found for _, found in parts])


def _make_block(position: _Position, *loaded: Gathered) -> Block:
    gathered = {item.role: item for item in loaded}
    check_indexes(loaded)
    weight, groups = (
        gathered[role].values[:, 0] if role in gathered else None
        for role in ("sample_weight", "groups")
    )
    X, numbers = gathered["X"], position.numbers()
    y = gathered.get("y") or Gathered("y", np.zeros((len(numbers), 1)), [], {})
    return Block(X.values, y.values, weight, groups, position.chunk, numbers, X.levels, y.levels)


def _drop_incomplete(block: Block) -> Block:
    incomplete = rows_with_nan(block.X) | rows_with_nan(block.y)
    if block.weight is not None:
        incomplete |= np.isnan(block.weight)
    if block.groups is not None:
        incomplete |= block.groups == MISSING_GROUP
    return block.take(~incomplete) if incomplete.any() else block
