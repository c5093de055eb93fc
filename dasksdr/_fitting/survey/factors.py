"""The moments of factors' levels, gathered before all the levels are known."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..._blocks.moments import Moments
from ..._data.graph.block import Block
from ..._data.inputs.levels import Levels

# With more levels than this in all, no array is made that has an entry for each pair.
MAX_DENSE_LEVELS = 2_000


class Factor(NamedTuple):
    """One factor of a block. The labels of y count as the column after those of X."""

    column: int
    levels: Levels
    positions: np.ndarray  # (n,) each row's level

    @property
    def keys(self) -> np.ndarray:
        return level_keys(self.column, self.levels)


def level_keys(column: int, levels: Levels) -> np.ndarray:
    """Numbers that tell the levels of all factors apart."""
    return levels.codes + column


def all_levels(block: Block) -> dict[int, Levels]:
    return block.levels | {block.X.shape[1] + j: levels for j, levels in block.y_levels.items()}


def factors_of(block: Block) -> list[Factor]:
    p = block.X.shape[1]
    return [
        Factor(j, levels, levels.positions(block.X[:, j] if j < p else block.y[:, j - p]))
        for j, levels in all_levels(block).items()
    ]


@dataclass(frozen=True)
class LevelMoments:
    """The moments of the features as they were read, and then of an indicator for each level."""

    moments: Moments
    keys: np.ndarray  # (L,)
    counts: np.ndarray  # (L,) rows, at least one each

    @property
    def n_features(self) -> int:
        return len(self.moments.mean) - len(self.keys)

    def locate(self, keys: np.ndarray) -> np.ndarray:
        """The positions of some levels among ours, or −1."""
        return pd.Index(self.keys).get_indexer(keys)

    def weights(self, keys: np.ndarray) -> np.ndarray:
        """The total weight of each of these levels."""
        shares = np.append(self.moments.mean[self.n_features :], 0.0)
        return self.moments.weight * shares[self.locate(keys)]

    @classmethod
    def merge(cls, parts: list["LevelMoments"]) -> "LevelMoments":
        """A level that a part lacks is a column of zeros there."""
        keys = np.unique(np.concatenate([part.keys for part in parts]))
        if not len(keys):
            return cls(Moments.merge([part.moments for part in parts]), keys, parts[0].counts)
        p = parts[0].n_features
        size = p + len(keys)
        dense = len(keys) <= MAX_DENSE_LEVELS and all(x.moments.scatter.ndim == 2 for x in parts)
        total, counts = Moments(0.0, np.empty(0), np.empty(0)), np.zeros(len(keys), np.int64)
        for part in parts:
            among = np.searchsorted(keys, part.keys)
            counts[among] += part.counts
            own, places = part.moments, np.concatenate([np.arange(p), p + among])
            mean, scatter = np.zeros(size), np.zeros((size, size) if dense else size)
            mean[places] = own.mean
            if dense:
                scatter[np.ix_(places, places)] = own.scatter
            else:
                scatter[places] = own.squares
            total = Moments.merge([total, Moments(own.weight, mean, scatter)])
        return cls(total, keys, counts)


@np.errstate(invalid="ignore", over="ignore")
def level_moments(block: Block, factors: list[Factor], features: Moments) -> LevelMoments:
    """Extend the features' moments through sparse indicators, at a cost that ignores the levels."""
    if not factors or not len(block):
        return LevelMoments(features, np.empty(0), np.empty(0, np.int64))
    starts = np.cumsum([0, *(len(factor.levels) for factor in factors)])
    columns = np.column_stack([factor.positions for factor in factors]) + starts[:-1]
    counts = np.bincount(columns.ravel(), minlength=starts[-1])
    used = counts > 0
    columns = (np.cumsum(used) - 1)[columns].ravel()

    def indicators(values: np.ndarray) -> sparse.csr_array:
        row_starts = len(factors) * np.arange(len(block) + 1)
        entries = np.repeat(values, len(factors)), columns, row_starts
        return sparse.csr_array(entries, shape=(len(block), used.sum()))

    ones = np.ones(len(block))
    weighted = indicators(ones if block.weight is None else block.weight).T
    totals = weighted @ ones
    shares = totals / features.weight
    if features.scatter.ndim == 1 or len(totals) > MAX_DENSE_LEVELS:
        scatter = np.concatenate([features.squares, totals * (1 - shares)])
    else:
        cross = weighted @ (block.X - features.mean)
        within = np.diag(totals) if len(factors) == 1 else (weighted @ indicators(ones)).toarray()
        scatter = np.block(
            [[features.scatter, cross.T], [cross, within - np.outer(totals, shares)]]
        )
    keys = np.concatenate([factor.keys for factor in factors])[used]
    joint = Moments(features.weight, np.concatenate([features.mean, shares]), scatter)
    return LevelMoments(joint, keys, counts[used])
