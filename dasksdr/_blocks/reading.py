"""What a block of the data does in one round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._data.graph.block import Block
from .coordinates import Standardiser
from .families import Working
from .predictor import TILE_ROWS, Design, Parameters, Sample, tiles_of
from .spread import Spread, row_meat, spread_of
from .sums import Likelihood, Sums, running_total
from .thinning import Thinning

# Scores need few arrays, so their tiles can be longer than those of the Hessian.
SCORE_TILE_VALUES = 2**19
# Units beyond this many are merged at random, which leaves standard errors unbiased and within 2%.
MAX_UNITS = 2048

_ODD = np.uint64(0x9E3779B97F4A7C15)  # mixes the bits of codes that merely count up

Extra = Callable[[Block, Sample, Design, Working], Any]


class Read(NamedTuple):
    sums: Sums
    spread: Spread
    runs: dict[int, tuple[int, np.ndarray]]  # the size and score of each run of neighbouring rows
    extra: Any


@dataclass(frozen=True)
class Round:
    standardise: Standardiser
    likelihood: Likelihood
    parameters: Parameters
    thinning: Thinning
    run_length: int
    merge_units: bool
    extra: Extra | None = None  # further sums of each tile

    def __call__(self, block: Block) -> Any:
        if not len(block):
            return None
        assert block.numbers is not None
        drawn: list[tuple[Sample, np.ndarray]] = []
        runs = block.numbers // self.run_length
        edges = [0, *np.flatnonzero(np.diff(runs)) + 1, len(block)]
        reads = (
            self._scores(block.take(slice(start + rows.start, min(start + rows.stop, end))), drawn)
            for start, end in pairwise(edges)
            for rows in tiles_of(end - start, self._tile_rows)
        )
        read = running_total(reads)
        samples, draws = zip(*drawn, strict=True)
        if not sum(map(len, samples)):
            return read
        tiles, draw = Sample.joined(samples).tiles, np.hstack(draws)
        parts = (draw[:, rows] for rows in tiles_of(draw.shape[1]))
        gram, bending, meat = running_total(map(self._second_order, tiles, parts))
        sums = read.sums._replace(gram=gram, bending=bending)
        return read._replace(sums=sums, spread=read.spread._replace(meat=meat))

    @property
    def _tile_rows(self) -> int:
        point = self.parameters
        width = len(self.standardise.coordinates.matrix) + point.coefficients[:, point.linear].size
        width = width if self.standardise.units.kind == "rows" else point.size
        return max(SCORE_TILE_VALUES // (width + 1), TILE_ROWS)

    def _scores(self, part: Block, drawn: list[tuple[Sample, np.ndarray]]) -> Read:
        assert part.numbers is not None
        rows = self.standardise(part)
        if self.merge_units and rows.units is not None:
            rows = replace(rows, units=(rows.units * _ODD >> np.uint64(32)) % MAX_UNITS)
        design = Design.of(self.parameters, rows)
        working = self.likelihood.working(rows, design.eta)
        sums = self.likelihood.sums(rows, design, working)

        draws = self.thinning.draw(part.numbers, rows, design, working)
        taken = np.flatnonzero(draws[0] + draws[1] > 0)
        drawn.append((rows.take(taken), draws[:, taken]))
        return Read(
            sums,
            spread_of(self.likelihood.family, rows, design, working),
            {int(part.numbers[0] // self.run_length): (len(rows), sums.score)},
            self.extra and self.extra(part, rows, design, working),
        )

    def _second_order(self, rows: Sample, draw: np.ndarray) -> tuple[Any, Any, Any]:
        """`draw`: how many rows each stands for in the Hessian and the meat; its leverage."""
        stands_for = replace(rows, weight=rows.weight * draw[0])
        design = Design.of(self.parameters, rows)
        working = self.likelihood.working(stands_for, design.eta)
        gram = design.gram(working.weight, working.coupling)
        bending, meat = design.bending(working.residual) if self.thinning.exact else None, None
        if rows.units is None and len(some := np.flatnonzero(draw[1])):
            rows = replace(rows, weight=rows.weight * np.sqrt(draw[1])).take(some)
            design = Design.of(self.parameters, rows)
            working = self.likelihood.working(rows, design.eta)
            typical = None if self.likelihood.exact else self.thinning.variance * draw[1, some]
            meat = row_meat(rows, design, working, draw[2, some], typical)
        return gram, bending, meat
