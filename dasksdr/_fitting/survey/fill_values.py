"""Refuse numbers that stand for missing values, such as −9999 and 9.97e36.

A fill value is a column's least or greatest, is one that people and formats use, and lies far from
the rest. Heavy tails have the first and the last, but hit such a number only by chance.
"""

import re
from collections.abc import Callable

import numpy as np

# Runs of nines, with the neighbours that surveys add (9998, −8888), and the limits of integers.
_CODE = re.compile(r"-?(9+[6-9](\.9+)?|7777+|8888+)|-888|-777|-?3276[678]|6553[45]")
_LEAST_CODE = 96
_LIMITS = (2**31 - 1, 2**31, 2**32 - 1)
# Any number counts that is this many times further out than the others' range is wide.
_ABSURD = 1e6
# A code counts from this many ranges out. Positive ones, unlike negative, are also real prices.
_FAR_ABOVE, _FAR_BELOW = 4.0, 1.0


@np.errstate(over="ignore")
def find_fill_value(least: float, greatest: float, sample: np.ndarray) -> float | None:
    """The fill value of one column, from its range over all rows and a sample of its values."""
    values = np.unique(np.append(sample, [least, greatest]))
    # A column may have several, so they are peeled from both ends.
    low, high = 0, len(values) - 1
    while low < high and _is_suspect(values[low], values[low + 1]):
        low += 1
    while low < high and _is_suspect(values[high], values[high - 1]):
        high -= 1
    width, steps = values[high] - values[low], np.diff(values)
    for value, gap in (
        (least, steps[:low].max(initial=0)),
        (greatest, steps[high:].max(initial=0)),
    ):
        if not width or gap <= 0:
            continue  # with one other value this is a dummy, whatever its coding
        if not _is_code(value):
            far = gap / _ABSURD > width
        elif value < 0:
            far = gap > _FAR_BELOW * width or values[low] >= 0
        else:
            far = gap > _FAR_ABOVE * width
        if far:
            return value
    return None


def may_be_fill_value(value: float) -> bool:
    """A quick test, which spares nearly all columns the full one."""
    return abs(value) >= _ABSURD or _is_code(value)


def _is_suspect(value: float, neighbour: float) -> bool:
    return _is_code(value) or abs(value) / _ABSURD > max(abs(neighbour), 1)


def _is_code(value: float) -> bool:
    # Rounded, as −999.9 may have been stored in single precision.
    text = f"{value:.0f}" if value.is_integer() else f"{value:.7g}"
    return bool(_CODE.fullmatch(text)) or abs(value) in _LIMITS


def refuse_fill_values(place: Callable[[int], str], ranges: np.ndarray, sample: np.ndarray) -> None:
    """For columns with these `ranges` (2, p), of which `sample` has some rows."""
    for j in np.flatnonzero(np.abs(ranges).max(axis=0) >= _LEAST_CODE).tolist():
        least, greatest = ranges[:, j].tolist()
        if not (may_be_fill_value(least) or may_be_fill_value(greatest)):
            continue
        if (value := find_fill_value(least, greatest, sample[:, j])) is not None:
            shown = f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.7g}"
            raise ValueError(
                f"{place(j)} has the value {shown}, far from its others, which looks like a fill "
                "value for missing data. Set it to NaN and use missing='drop'. If it is real, "
                "change the column's units or take its logarithm."
            )
