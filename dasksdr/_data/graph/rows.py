"""Aligned blocks of rows, and one read of them as a map and a tree reduction."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from ..inputs.values import MISSING_GROUP
from .blas import limit_from_this_thread, single_threaded_blas
from .block import Block
from .gather import Gathered, check_indexes
from .tiling import Tiling
from .tree import reduce_tree

T = TypeVar("T")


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
    steps: tuple[Callable[[Block], Block], ...] = ()

    @property
    def n_rows(self) -> int:
        return sum(self.block_sizes)

    def map(self, step: Callable[[Block], Block]) -> "Rows":
        """The same rows, with `step` applied to each block whenever it is read."""
        return replace(self, steps=(*self.steps, step))

    def complete(self) -> "Rows":
        """Leave out rows with NaN in X, y or the weights, or with no group label."""
        return self.map(_drop_incomplete)

    def reduce(
        self, func: Callable[[Block], T], combine: Callable[[list[T]], T], *, name: str
    ) -> T:
        """Read the data once: `func` on every block, then `combine` on neighbours, in order.

        Blocks may be empty. With a single block, `combine` is not called.
        """
        job = _Job(self.steps, func)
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
        return reduce_tree(graph, keys, combine, name=name, local=not self.lazy)

    def block_task(self, chunk: int) -> Task:
        """A task that gives one Block, before any steps, from the keys of `tiling.graph`."""
        return Task(None, _make_block, chunk, *self.tiling.loads[chunk])


@dataclass(frozen=True)
class _Job(Generic[T]):
    steps: tuple[Callable[[Block], Block], ...]
    func: Callable[[Block], T]

    def __call__(self, block: Block) -> T:
        for step in self.steps:
            block = step(block)
        return self.func(block)

    def as_task(self, block: Block) -> T:
        with single_threaded_blas():
            return self(block)


def _make_block(chunk: int, *loaded: Gathered) -> Block:
    gathered = {item.role: item for item in loaded}
    check_indexes(loaded)
    weight, groups = (
        gathered[role].values[:, 0] if role in gathered else None
        for role in ("sample_weight", "groups")
    )
    return Block(gathered["X"].values, gathered["y"].values, weight, groups, chunk)


def rows_with_nan(values: np.ndarray) -> np.ndarray:
    """A mask of the rows of a 2-D array that hold NaN."""
    mask = np.zeros(len(values), dtype=bool)
    # Much faster than any(axis=1) on short rows.
    mask[np.flatnonzero(np.isnan(values)) // values.shape[1]] = True
    return mask


def _drop_incomplete(block: Block) -> Block:
    incomplete = rows_with_nan(block.X) | rows_with_nan(block.y)
    if block.weight is not None:
        incomplete |= np.isnan(block.weight)
    if block.groups is not None:
        incomplete |= block.groups == MISSING_GROUP
    return block.take(~incomplete) if incomplete.any() else block
