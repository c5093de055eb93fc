"""Choose a sample of rows that fits in memory and does not depend on how the data are chunked."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from pandas.util import hash_array

from ..._data.graph import chunking
from ..._data.graph.block import Block
from ..._data.graph.reduction import add_up
from ..._data.graph.sparse_rows import SparseRows

PILOT_ROWS = 100_000
PILOT_BYTES = 256_000_000
_GROWS_FROM = 1_562_500  # rows; from there on the pilot has 80·√N
_GROWN_BYTES = 64_000_000


def pilot_size(n_columns: int, n_rows: int = 0) -> int:
    """It grows as √n_rows, so that one Newton step from its estimate stays enough."""
    least = max(1, min(PILOT_ROWS, PILOT_BYTES // (8 * n_columns)))
    grown = int(least * math.sqrt(n_rows / _GROWS_FROM))
    return max(least, min(grown, _GROWN_BYTES // (8 * n_columns)))


class Sampler:
    """Cuts the row numbers into equal runs and picks one from each by a hash.

    That spreads the sample over sorted data, and avoids locking on to a period as a stride would.
    Rows are numbered in C order over the sample dimensions, whatever the blocks are.
    """

    def __init__(self, chunks: chunking.Chunks, n_runs: int, seed: int) -> None:
        self.edges = [np.array(chunking.edges(sizes)) for sizes in chunks]
        self.run_length = math.prod(map(sum, chunks)) / n_runs
        self.takes_all = self.run_length <= 1
        self.seed = seed

    def positions(self, block: Block) -> np.ndarray:
        """Of the sampled rows in a block, which may be only a slice of its chunk."""
        assert block.numbers is not None
        positions, numbers = self.pick(block.chunk)
        starts, length = chunking.lines(self.edges, block.chunk)
        if len(block) == len(starts) * length:
            return positions
        return np.flatnonzero(np.isin(block.numbers, numbers))

    def pick(self, chunk: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of a block's sampled rows, and their numbers."""
        starts, length = chunking.lines(self.edges, chunk)
        numbers = self._candidates(starts[:, None], length)
        offsets = numbers - starts[:, None]
        inside = (offsets >= 0) & (offsets < length)
        positions = offsets + length * np.arange(len(starts))[:, None]
        return positions[inside], numbers[inside]

    def _candidates(self, starts: np.ndarray, length: int) -> np.ndarray:
        """For each line of rows, the picks of all the runs that can meet it."""
        if self.takes_all:
            return starts + np.arange(length)
        earliest = np.maximum((starts / self.run_length).astype(np.int64) - 1, 0)
        runs = earliest + np.arange(int(length / self.run_length) + 4)
        first, stop = ((run * self.run_length).astype(np.int64) for run in (runs, runs + 1))
        keys = runs.ravel().astype(np.uint64) + np.uint64(self.seed << 32)
        hashes = (hash_array(keys) >> np.uint64(1)).astype(np.int64)
        return first + hashes.reshape(runs.shape) % (stop - first)


def lots(block: Block, seed: int) -> np.ndarray:
    """For each row, a uniform random number that depends only on the row's number."""
    assert block.numbers is not None
    # Two multiplications mix well enough, in a third of the time that pandas' hash takes.
    bits = (block.numbers + (seed << 32)).view(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0xD6E8FEB86659FD93)
    return bits.view(np.int64) * 2.0**-64 + 0.5


def join_blocks(blocks: list[Block]) -> Block:
    """One block with the rows of all, once each, in the order of their numbers."""
    arrays: dict[str, Any] = {
        name: _join([getattr(block, name) for block in blocks]) for name in blocks[0].arrays()
    }
    levels, y_levels = add_up([(block.levels, block.y_levels) for block in blocks])
    joined, numbers = Block(**arrays, levels=levels, y_levels=y_levels), arrays["numbers"]
    if np.all(np.diff(numbers) > 0):
        return joined
    return joined.take(np.unique(numbers, return_index=True)[1])


def _join(arrays: list[Any]) -> Any:
    first = arrays[0]
    if len(arrays) == 1:
        return first
    if isinstance(first, SparseRows):
        return SparseRows.joined(arrays)
    # Blocks of data in memory are consecutive views of one array, which need not be copied.
    if first.base is not None and all(
        b.base is first.base and byte_bounds(a)[1] == byte_bounds(b)[0] for a, b in pairwise(arrays)
    ):
        flat = as_strided(first, (sum(a.size for a in arrays),), (first.itemsize,))
        return flat.reshape(-1, *first.shape[1:])
    return np.concatenate(arrays)
