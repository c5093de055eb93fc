"""Rows that the pilot needs beyond an even sample: heavy ones, and those of rare levels.

Each stratum (all the rows, and each level) asks for some number of rows, drawn in proportion to
weight. A row's lot depends only on its number, and its chance only falls as the strata's totals
grow. So a block can offer the rows that its own totals would draw, and each merge thins them, with
a result that does not depend on the blocks.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._data.graph.block import Block
from .factors import Factor, LevelMoments, factors_of
from .pilot import join_blocks, lots

ROWS_PER_LEVEL = 50
# Of the pilot's size. The even sample serves all rows of up to 4 times the mean weight as well.
HEAVY_SHARE = 0.25


@dataclass(frozen=True)
class Extras:
    size: int  # of the even sample
    seed: int

    def offer(
        self, block: Block, totals: LevelMoments, factors: list[Factor] | None = None
    ) -> list[Block]:
        factors = factors_of(block) if factors is None else factors
        if not len(block) or (block.weight is None and not factors):
            return []
        chances = self._chances(block, totals, factors, ROWS_PER_LEVEL)
        return [block.take(np.flatnonzero(lots(block, self.seed + 1) < chances))]

    def complete(
        self, even: Block, offered: list[Block], totals: LevelMoments, n_rows: int
    ) -> Block:
        """The even sample with the extra rows, weighted so that it still stands for all."""
        share = len(even) / n_rows
        per_level = min(ROWS_PER_LEVEL, HEAVY_SHARE * self.size / max(len(totals.keys), 1))

        def boosts(block: Block) -> np.ndarray:
            chances = self._chances(block, totals, factors_of(block), per_level)
            return np.where(chances > share, np.minimum(chances, 1), 0.0)

        extra = [block.take(lots(block, self.seed + 1) < boosts(block)) for block in offered]
        if not any(extra):
            return even
        pilot = join_blocks([even, *extra])
        # A row's weight is divided by its chance of being drawn in either way.
        weight = share / (share + (1 - share) * boosts(pilot))
        return replace(pilot, weight=weight if pilot.weight is None else weight * pilot.weight)

    def _chances(
        self, block: Block, totals: LevelMoments, factors: list[Factor], per_level: float
    ) -> np.ndarray:
        rates: Any = 0 if block.weight is None else HEAVY_SHARE * self.size / totals.moments.weight
        for factor in factors:
            with np.errstate(divide="ignore"):
                by_level = per_level / totals.weights(factor.keys)
            rates = np.maximum(rates, by_level[factor.positions])
        return rates * (np.ones(len(block)) if block.weight is None else block.weight)
