"""The one way to add up what blocks of rows give."""

import operator
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from typing import Any, TypeVar

T = TypeVar("T")


def add_up(parts: Sequence[T]) -> T:
    """The total of results of one form, in their order. None of them is changed.

    None stands for nothing. A class with a `merge(parts)` of its own decides for itself. Tuples,
    dataclasses and dicts add field by field, and all else by `+`, so that lists are joined.

    >>> add_up([{"n": 1, "seen": [0]}, None, {"n": 2, "seen": [5], "span": (1, None)}])
    {'n': 3, 'seen': [0, 5], 'span': (1, None)}
    """
    return _add_up(parts)


def _add_up(parts: Sequence[Any]) -> Any:
    parts = [part for part in parts if part is not None]
    if len(parts) < 2:
        return parts[0] if parts else None
    first = parts[0]
    if hasattr(first, "merge"):
        return type(first).merge(parts)
    if isinstance(first, tuple):
        totals = map(_add_up, zip(*parts, strict=True))
        return getattr(first, "_make", tuple)(totals)
    if isinstance(first, dict):
        keys = dict.fromkeys(key for part in parts for key in part)
        return {key: _add_up([part.get(key) for part in parts]) for key in keys}
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return replace(first, **{n: _add_up([getattr(part, n) for part in parts]) for n in names})
    return reduce(operator.add, parts)
