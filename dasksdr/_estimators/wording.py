"""Names and numbers as a reader should see them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_NAME_LENGTH, MAX_LISTED = 40, 8


def printable(label: Any, limit: int = MAX_NAME_LENGTH) -> str:
    """On one line, and with no character that a terminal would obey."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listing(labels: Iterable[Any]) -> str:
    labels = list(labels)
    rest = len(labels) - MAX_LISTED
    return ", ".join(map(printable, labels[:MAX_LISTED])) + f" and {rest:,} more" * (rest > 0)


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def format_p_value(p_value: float) -> str:
    return "" if np.isnan(p_value) else "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def to_precision(stderr: float, *values: float) -> list[str]:
    """The values, down to the place of the standard error's second digit."""
    if not 0 < stderr < np.inf:
        return [f"{value:z.4g}" for value in values]
    place = int(np.floor(np.log10(stderr))) - 1
    if -8 < place < 6:
        return [f"{round(value, -place):z,.{max(-place, 0)}f}" for value in values]
    sizes = np.floor(np.log10(np.maximum(np.abs(values), stderr))) - place
    return [f"{v:z.{int(min(size, 12))}e}" for v, size in zip(values, sizes, strict=True)]
