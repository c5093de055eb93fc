"""Combine the results of tasks in a tree, with one compute."""

from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4

from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef

from .blas import single_threaded_blas
from .layers import Graph, layered

T = TypeVar("T")

SPLIT_EVERY = 8  # fixed, as sums repeat bit for bit only with the same tree


def reduce_tree(
    graph: Graph,
    keys: list[Any],
    combine: Callable[[list[T]], T],
    *,
    name: str,
    local: bool = False,
) -> T:
    """Combine neighbours, in order, on the ambient scheduler or on `local` threads."""
    token = uuid4().hex
    combiner = f"{name}-combine-parameters-{token}"
    tree: Graph = {combiner: DataNode(combiner, combine)} if len(keys) > 1 else {}
    level = 0
    while len(keys) > 1:
        groups = [keys[i : i + SPLIT_EVERY] for i in range(0, len(keys), SPLIT_EVERY)]
        keys = [(f"{name}-combine-{token}", level, i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            tree[key] = Task(key, _combine, TaskRef(combiner), *map(TaskRef, group))
        level += 1
    root = Delayed(keys[0], layered(graph | tree, keys[0]))
    # Once for all tasks in this process, and from the thread that may have set a limit of its own.
    with single_threaded_blas():
        return root.compute(optimize_graph=False, scheduler="threads" if local else None)


def _combine(combine: Callable[[list[T]], T], *results: T) -> T:
    with single_threaded_blas():
        return combine(list(results))
