"""Notice data that change between reads, by sums that do not depend on the order of the rows."""

from typing import NamedTuple

import numpy as np

from .block import Block

# Of the size of a sum's terms. It allows for another order, and for recomputing in float32.
_TOLERANCE = 1e-8


class Fingerprint(NamedTuple):
    """Column sums, plain and times y, which also tell if y is paired with other rows."""

    sums: np.ndarray
    sizes: np.ndarray  # about the sums of the terms' absolute values


@np.errstate(over="ignore", invalid="ignore")
def fingerprint(block: Block) -> Fingerprint | None:
    """Of rows that are all usable."""
    if not len(block):
        return None
    columns = [block.X, block.y]
    if block.weight is not None:
        columns.append(block.weight[:, None])
    if block.groups is not None:
        columns.append(block.groups.astype(np.float64)[:, None])
    step = len(block) // 64 + 1
    factors = np.ones(len(block)), np.ascontiguousarray(block.y[:, 0])
    sums = np.concatenate([factor @ values for factor in factors for values in columns])
    sizes = [step * abs(factor[::step]) @ abs(v[::step]) for factor in factors for v in columns]
    return Fingerprint(sums, np.concatenate(sizes) + abs(sums))


def check_unchanged(expected: Fingerprint, found: Fingerprint | None) -> None:
    if found is None or not np.all(abs(found.sums - expected.sums) <= _TOLERANCE * expected.sizes):
        raise changed_data()


def changed_data() -> ValueError:
    return ValueError(
        "The data changed between two reads, as they do if a file is being rewritten, or if they "
        "are computed with unseeded random numbers or paired by position after a shuffle. They "
        "must be the same at every read: persist them or use dasksdr.to_zarr."
    )
