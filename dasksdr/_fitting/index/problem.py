"""Rows in memory, on which a model can be evaluated and tuned at no cost in reads."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._blocks.families import Working
from ..._blocks.predictor import Design, Parameters, Sample, tiles_of
from ..._blocks.sums import Likelihood, Sums, running_total
from ..._data.graph.threads import on_threads
from ..._solvers.newton import newton_step
from ..._solvers.quadratic import Step
from .evaluation import Evaluation
from .loop import Descent, Progress, Stopping, descend
from .prior import Prior

# Residuals this small against y's spread are rounding error, not noise.
MIN_DISPERSION = 1e-12
# Gauss-Newton steps that shrink by less than this are slowed by lack of fit, which only the exact
# Hessian knows.
SLOW = 0.25
# Over this many standard errors the Hessian hardly changes, even as the errors need it.
SHORT = 1.0


class State(NamedTuple):
    """A model, and the penalty under which it is fitted."""

    parameters: Parameters
    prior: Prior
    dispersion: float

    @property
    def d(self) -> int:
        return len(self.parameters.directions)

    def evaluation(self, parameters: Parameters, sums: Sums) -> Evaluation:
        precision = self.dispersion * self.prior.precision(parameters)
        return Evaluation(parameters, sums, precision, self.dispersion, self.prior.loadings)


class Fitted(NamedTuple):
    """A model at every row."""

    indices: np.ndarray  # (d, n)
    eta: np.ndarray  # (k, n)
    gradient: np.ndarray  # (k, d, n)
    working: Working


@dataclass(frozen=True)
class Problem:
    """A shuffled sample, so that its first rows are a random subsample."""

    sample: Sample
    likelihood: Likelihood
    bandwidth: float | None = None  # the user's, which fixes the penalty
    loading_precision: np.ndarray | None = None  # (q, q) on the directions of a curved link
    caution: float = 1.0  # the penalty is chosen as if the link were this many times weaker
    design_effect: float = 1.0  # how many times the variance of a score is that of independent rows
    weight_effect: float = 1.0  # the same for sampling weights, against equal ones

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def n_features(self) -> int:
        return len(self.sample.x)

    @property
    def n_outputs(self) -> int:
        return len(self.likelihood.precision)

    def head(self, n: int) -> "Problem":
        if n >= len(self):
            return self
        return replace(self, sample=self.sample.take(slice(n)), design_effect=self.effect_at(n))

    def effect_at(self, n_rows: float) -> float:
        """The design effect of this many rows of the same units, each of which then has more."""
        return 1 + (self.design_effect - 1) * n_rows / len(self)

    def rows_worth(self, n: int) -> int:
        """How many rows tell as much as n of equal weight, by Kish's formula."""
        weight = self.sample.weight
        return round(n * len(weight) * (weight @ weight) / weight.sum() ** 2)

    def with_sample(self, sample: Sample) -> "Problem":
        return replace(self, sample=sample)

    def with_weight(self, weight: np.ndarray) -> "Problem":
        return self.with_sample(replace(self.sample, weight=weight))

    def sums(self, parameters: Parameters, hessian: bool = True, exact: bool = False) -> Sums:
        def of_tile(rows: Sample) -> Sums:
            design = Design.of(parameters, rows)
            working = self.likelihood.working(rows, design.eta)
            return self.likelihood.sums(rows, design, working)._replace(
                gram=design.gram(working.weight, working.coupling) if hessian else None,
                bending=design.bending(working.residual) if exact else None,
            )

        work = hessian * len(self) * parameters.size**2
        return running_total(on_threads(of_tile, self.sample.tiles, work))

    def link_sums(self, parameters: Parameters, eta: np.ndarray) -> Sums:
        """The sums of the coefficients alone, with the deviance expanded about another η."""
        held = replace(parameters, directions=parameters.directions[:, :0])

        def of_tile(tile: tuple[Sample, slice]) -> Sums:
            rows, where = tile
            indices = parameters.directions @ rows.x
            design = Design(held, rows.x[:0], rows.z, rows.offset, False, indices)
            working = self.likelihood.working(rows, eta[:, where])
            sums = self.likelihood.sums(rows, design, working.moved(design.eta - eta[:, where]))
            return sums._replace(gram=design.gram(working.weight, working.coupling))

        tiles = list(zip(self.sample.tiles, tiles_of(len(self)), strict=True))
        return running_total(on_threads(of_tile, tiles, len(self) * held.size**2))

    def with_units(self, units: np.ndarray | None, residual: np.ndarray) -> "Problem":
        """With these units, and the design effect that weighted residuals (k, n) have in them."""
        effect, sample = 1.0, self.sample
        if units is not None:
            units = pd.factorize(units)[0]
            terms = np.vstack([np.ones(len(self)), sample.x, sample.z])
            scores = (row * terms for row in residual)
            squares = [(_sum_of_squares(units, part), np.vdot(part, part)) for part in scores]
            within, alone = np.sum(squares, axis=0)
            effect = max(within / (alone + 1e-300), 1.0)
        # Weights that are inverse variances have no effect; those of a survey have Kish's.
        noise = np.square(residual).sum(axis=0)
        modelled = np.sum(noise / (sample.weight + 1e-300)) + 1e-300
        return replace(
            self,
            sample=replace(sample, units=units),
            design_effect=effect,
            weight_effect=max(noise.sum() / modelled, 1.0),
        )

    def residual(self, parameters: Parameters) -> np.ndarray:
        return self.working(self.eta(parameters)).residual

    def working(self, eta: np.ndarray) -> Working:
        """For η at all the rows. Only this and `mean` know how to read a bare η."""
        return self.likelihood.working(self.sample, eta)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.likelihood.family.mean(eta)

    def r_squared(self, eta: np.ndarray) -> float:
        y, weight = self.sample.y, self.sample.weight
        total = np.sum(np.square(y - (y @ weight / weight.sum())[:, None]) @ weight)
        return float(1 - np.sum(np.square(y - self.mean(eta)) @ weight) / (total + 1e-300))

    def pull(self, parameters: Parameters, gap: np.ndarray) -> np.ndarray:
        """How the score would change if the mean's η were greater by `gap` (k, n)."""

        def of_tile(rows: Sample, where: slice) -> np.ndarray:
            design = Design.of(parameters, rows)
            working = self.likelihood.working(rows, design.eta)
            return design.total(working.moved(-gap[:, where]).residual) - design.total(
                working.residual
            )

        return sum(map(of_tile, self.sample.tiles, tiles_of(len(self))), np.zeros(parameters.size))

    def eta(self, parameters: Parameters) -> np.ndarray:
        return np.hstack([Design.of(parameters, rows, False).eta for rows in self.sample.tiles])

    def fitted(self, parameters: Parameters) -> Fitted:
        designs = (Design.of(parameters, rows) for rows in self.sample.tiles)
        parts = zip(*((tile.indices, tile.eta, tile.gradient) for tile in designs), strict=True)
        indices, eta, gradient = (np.concatenate(part, axis=-1) for part in parts)
        return Fitted(indices, eta, gradient, self.likelihood.working(self.sample, eta))

    def descend(
        self, state: State, stopping: Stopping, step: Step = newton_step, exact: bool = False
    ) -> Descent[Evaluation]:
        def evaluate(at: Parameters, last: Evaluation | None, rounds: list[Progress]) -> Evaluation:
            needed = exact or is_slow(rounds) or (last and last.sums.bending is not None)
            if last and exact and rounds[-1].step < SHORT:
                # After a short step, the score alone may show that no other is needed.
                sums = self.sums(at, hessian=False)
                sums = sums._replace(gram=last.sums.gram, bending=last.sums.bending)
                if (quick := state.evaluation(at, sums)).distance_left < stopping.tol:
                    return quick
            return state.evaluation(at, self.sums(at, exact=bool(needed)))

        descent = descend(evaluate, step, state.parameters, stopping)
        if self.is_thrown(descent.point, descent.last):
            return replace(descent, point=descent.last.parameters)
        return descent

    def is_thrown(self, point: Parameters, before: Evaluation) -> bool:
        """Whether a step that no round has checked has doubled the deviance.

        Beyond least squares, it can throw rows that had little working weight anywhere.
        """
        if self.likelihood.family.name == "gaussian":
            return False
        rise = self.working(self.eta(point)).deviance.sum() - before.sums.deviance
        return not rise <= abs(before.sums.deviance) + point.size * before.dispersion

    def dispersion(self, at: Evaluation) -> float:
        """Pearson's, once the coefficients have taken their step."""
        sums = at.sums
        dispersion = np.max(sums.squares / (sums.information + 1e-300))
        if not self.likelihood.exact:
            used = (at.freedom.sum() + at.parameters.directions.size) / self.n_outputs
            dispersion *= np.clip(1 - at.link_gain / (sums.deviance + 1e-300), 1e-6, 1)
            dispersion /= max(1 - used / sums.rows, 0.25)
        return max(dispersion, MIN_DISPERSION) * self.design_effect * self.weight_effect


def _sum_of_squares(units: np.ndarray, values: np.ndarray) -> float:
    return sum(np.square(np.bincount(units, row)).sum() for row in values)


def is_slow(rounds: list[Progress]) -> bool:
    """Far from the optimum, the exact Hessian is no help."""
    return len(rounds) > 1 and SLOW * rounds[-2].step < rounds[-1].step < 5
