"""Notice data that change between reads, by sums that do not depend on the order of the rows.

Each column is summed with y − shift as the multiplier, which also tells if y is paired with other
rows. The shift keeps that positive, so that every row counts. It is known only after the first
read, which therefore keeps the two terms apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from .block import Block

# Of the size of a sum's terms. It allows for another order, and for recomputing in float32.
_TOLERANCE = 1e-8


class ColumnSums(NamedTuple):
    """Of usable rows: times 1 in the first row of each array, and times y in the second."""

    sums: np.ndarray
    sizes: np.ndarray  # about the sums of the terms' absolute values

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, block: Block, known: Sequence[np.ndarray | None] = ()) -> "ColumnSums":
        """The sums of X and then of y may be `known` already."""
        y = np.ascontiguousarray(block.y[:, 0])
        sums = np.hstack(
            [
                [np.ones(len(y)) @ values, y @ values] if own is None else own
                for values, own in zip_longest(_columns(block), known)
            ]
        )
        step = len(block) // 64 + 1
        few = np.abs(np.hstack(_columns(block.take(slice(None, None, step)))))
        sizes = step * np.array([few.sum(axis=0), np.abs(y[::step]) @ few])
        return cls(sums, sizes + np.abs(sums))


def _changed() -> ValueError:
    return ValueError(
        "The data changed between two reads, as they do if a file is being rewritten, or if they "
        "are computed with unseeded random numbers or paired by position after a shuffle. They "
        "must be the same at every read: persist them or use dasksdr.to_zarr."
    )


@dataclass(frozen=True)
class Fingerprint:
    shift: float
    expected: np.ndarray
    tolerance: np.ndarray
    error: Callable[[], Exception] = _changed

    @classmethod
    def of(cls, first: ColumnSums, y_least: float, y_greatest: float) -> "Fingerprint":
        shift = y_least - (y_greatest - y_least or 1.0)
        return cls(shift, [-shift, 1] @ first.sums, _TOLERANCE * ([abs(shift), 1] @ first.sizes))

    @np.errstate(over="ignore", invalid="ignore")
    def measure(self, block: Block) -> np.ndarray:
        multiplier = block.y[:, 0] - self.shift
        sums = np.concatenate([multiplier @ values for values in _columns(block)])
        if np.any(~np.isfinite(sums) & np.isfinite(self.tolerance)):
            raise self.error()  # at once, as the kernels take only finite values
        return sums

    def check(self, total: np.ndarray) -> None:
        if np.any(np.abs(total - self.expected) > self.tolerance):
            raise self.error()

    def check_first(self, first: ColumnSums) -> None:
        self.check([-self.shift, 1] @ first.sums)


def _columns(block: Block) -> list[np.ndarray]:
    others = [values for values in (block.weight, block.groups) if values is not None]
    return [block.X, block.y, *(np.asarray(values, np.float64)[:, None] for values in others)]
