"""Choose a sample of rows that fits in memory and does not depend on how the data are chunked."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from pandas.util import hash_array

from .._data.block import Block

PILOT_ROWS = 100_000
PILOT_BYTES = 256_000_000


def pilot_size(n_columns: int) -> int:
    return max(1, min(PILOT_ROWS, PILOT_BYTES // (8 * n_columns)))


@dataclass(frozen=True)
class Sampler:
    """Cuts the row numbers into equal runs and picks one from each by a hash.

    That spreads the sample over sorted data, and avoids locking on to a period as a stride would.
    """

    n_rows: int
    n_runs: int
    seed: int

    def pick(self, start: int, length: int) -> np.ndarray:
        """The sampled positions in the block of `length` rows that begins at row `start`."""
        if self.n_runs >= self.n_rows:
            return np.arange(length)
        run_length = self.n_rows / self.n_runs
        runs = np.arange(
            max(int(start / run_length) - 1, 0), int((start + length) / run_length) + 2
        )
        first, stop = ((run * run_length).astype(np.int64) for run in (runs, runs + 1))
        hashes = hash_array(runs.astype(np.uint64) + np.uint64(self.seed << 32)) >> np.uint64(1)
        positions = first + hashes.astype(np.int64) % (stop - first) - start
        return positions[(positions >= 0) & (positions < length)]


def join_blocks(blocks: list[Block]) -> Block:
    """One block with the rows of all, in order."""
    fields = [name for name, value in vars(blocks[0]).items() if np.ndim(value) > 0]
    return Block(**{name: _join([getattr(block, name) for block in blocks]) for name in fields})


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    first = arrays[0]
    if len(arrays) == 1:
        return first
    # Blocks of data in memory are consecutive views of one array, which need not be copied.
    if first.base is not None and all(
        b.base is first.base and byte_bounds(a)[1] == byte_bounds(b)[0] for a, b in pairwise(arrays)
    ):
        flat = as_strided(first, (sum(a.size for a in arrays),), (first.itemsize,))
        return flat.reshape(-1, *first.shape[1:])
    return np.concatenate(arrays)
