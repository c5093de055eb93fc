"""What a block of the data does in one round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._data.graph.block import Block
from .coordinates import Standardiser
from .families import Working
from .predictor import Design, Parameters, Sample, tiles_of
from .spread import Spread, row_meat, spread_of
from .sums import Likelihood, Sums, running_total

# Scores need few arrays, so their tiles can be longer than those of the Hessian.
SCORE_TILE_ROWS = 8192
# Units beyond this many are merged at random, which leaves standard errors unbiased and within 2%.
MAX_UNITS = 2048

Extra = Callable[[Block, Sample, Design, Working], Any]


class Read(NamedTuple):
    sums: Sums
    spread: Spread
    runs: dict[int, tuple[int, np.ndarray]]  # the size and score of each run of neighbouring rows
    extra: Any


class Thinning(NamedTuple):
    """The Hessian and the meat need only some of the rows, drawn by how much each can add."""

    hessian: float  # the chance of an ordinary row
    meat: float
    weight: float  # an ordinary row's working weight
    information: float  # its weight·|gradient|²
    variance: float  # and its squared residual
    n_rows: int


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
            for rows in tiles_of(end - start, SCORE_TILE_ROWS)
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

    def _scores(self, part: Block, drawn: list[tuple[Sample, np.ndarray]]) -> Read:
        assert part.numbers is not None
        rows = self.standardise(part)
        if self.merge_units and rows.units is not None:
            rows = replace(rows, units=(_scramble(rows.units) * MAX_UNITS).astype(np.uint64))
        design = Design.of(self.parameters, rows)
        working = self.likelihood.working(rows, design.eta)
        sums = self.likelihood.sums(rows, design, working)

        distance = np.einsum("qn,qn->n", rows.x, rows.x) + np.einsum("rn,rn->n", rows.z, rows.z)
        importance = self._importance(rows, design, working, distance)
        surprise = (
            np.einsum("kn,kn->n", working.residual, working.residual) / self.thinning.variance
        )
        chances = np.minimum(
            [self.thinning.hessian * importance, self.thinning.meat * importance * (1 + surprise)],
            1,
        )
        chosen = _scramble(part.numbers.view(np.uint64)) < chances
        taken = np.flatnonzero(chosen.any(axis=0))
        leverage = distance[taken] / self.thinning.n_rows
        drawn.append(
            (rows.take(taken), np.vstack([chosen[:, taken] / chances[:, taken], leverage]))
        )
        return Read(
            sums,
            spread_of(self.likelihood.family, rows, design, working),
            {int(part.numbers[0] // self.run_length): (len(rows), sums.score)},
            self.extra and self.extra(part, rows, design, working),
        )

    def _importance(
        self, rows: Sample, design: Design, working: Working, distance: np.ndarray
    ) -> np.ndarray:
        """A cheap guess at each row's leverage against an ordinary one's, and at least 1."""
        information = np.einsum("kn,kdn,kdn->n", working.weight, design.gradient, design.gradient)
        importance = np.maximum(information / self.thinning.information, 1)
        np.maximum(importance, working.weight.sum(axis=0) / self.thinning.weight, out=importance)
        np.maximum(importance, distance / (2 * (len(rows.x) + len(rows.z))), out=importance)
        if not self.parameters.is_flat:
            # In its tails the link rests on few rows. This is about the inverse normal density.
            out = np.square(design.indices).max(axis=0)
            np.maximum(importance, np.square(np.square(out / 4)), out=importance)
        return importance

    def _second_order(self, rows: Sample, draw: np.ndarray) -> tuple[Any, Any, Any]:
        """`draw`: how many rows each stands for in the Hessian and the meat; its leverage."""
        stands_for = replace(rows, weight=rows.weight * draw[0])
        design = Design.of(self.parameters, rows)
        working = self.likelihood.working(stands_for, design.eta)
        gram = design.gram(working.weight, working.coupling)
        bending, meat = design.bending(working.residual), None
        if rows.units is None and len(some := np.flatnonzero(draw[1])):
            rows = replace(rows, weight=rows.weight * np.sqrt(draw[1])).take(some)
            design = Design.of(self.parameters, rows)
            working = self.likelihood.working(rows, design.eta)
            typical = None if self.likelihood.exact else self.thinning.variance * draw[1, some]
            meat = row_meat(rows, design, working, draw[2, some], typical)
        return gram, bending, meat


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """Evenly spread values in [0, 1) that depend only on each number."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)).view(np.int64) * 2.0**-53
