"""The likelihood of censored times, for the hazard h(t)·exp(η) with a baseline h to be fitted.

A row with the event indicator δ has the log likelihood δ·(log h(t) + η) − Λ(t)·exp(η), where Λ is
the integral of h. That is a Poisson likelihood for δ with the mean Λ(t)·exp(η), plus δ·log(h / Λ).

The coefficients of log h take the places of the first controls, whose rows in z are zero. So the
loop, the folds and the sandwich treat them as they do any other, and only this design knows more.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.graph.block import Block
from .clock import Clock, Exits
from .coordinates import Standardiser
from .families import Working
from .predictor import Design, Parameters, Sample
from .sums import Likelihood, Sums


def baseline_terms(clock: Clock) -> slice:
    """Their place among the coefficients of each period."""
    return slice(1, 1 + clock.ramps.shape[1])


@dataclass(frozen=True, kw_only=True)
class Cohort(Sample):
    """Rows with their times. y holds the event indicators, by period."""

    clock: Clock
    cell: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, rows: Sample, clock: Clock, y: np.ndarray) -> "Cohort":
        cell, share = clock.exits(y[:, 0], y[:, 1])
        arrays = rows.x, rows.z, rows.offset, rows.y, rows.weight, rows.units
        return cls(*arrays, clock=clock, cell=cell, share=share)

    @property
    def exits(self) -> Exits:
        return Exits(self.cell, self.share)

    @cached_property
    def periods(self) -> Exits:
        return self.clock.by_period(self.exits)

    @cached_property
    def deaths(self) -> np.ndarray:
        """The weight of the events in each cell."""
        return self.clock.by_cell(self.exits, self.y.sum(axis=0) * self.weight)

    def design(self, parameters: Parameters, sloped: bool = True) -> Design:
        return HazardDesign(parameters, self, sloped)

    def timing(self, hazards: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
        """What each row's deviance has beyond the Poisson one: −2δ·log(h / Λ), weighted.

        With h as the hazard over a whole cell, the sum is a partial likelihood's, and positive.
        """
        own = np.where(self.y.any(axis=0), (self.y * cumulative).sum(axis=0), 1)
        rates = np.log(np.maximum(hazards.ravel(), 1e-300))[self.cell]
        return 2 * self.weight * self.y.sum(axis=0) * (np.log(own) - rates)


@dataclass(frozen=True)
class CohortStandardiser(Standardiser):
    def __call__(self, block: Block) -> Sample:
        assert self.outcome.clock is not None
        return Cohort.of(super().__call__(block), self.outcome.clock, block.y)


class HazardDesign(Design):
    """Its `eta` is the log cumulative hazard η + log Λ(t), the predictor of the Poisson part."""

    def __init__(
        self,
        parameters: Parameters,
        rows: Cohort,
        sloped: bool = True,
        indices: np.ndarray | None = None,
    ) -> None:
        x = rows.x[: parameters.directions.shape[1]]
        super().__init__(parameters, x, rows.z, rows.offset, sloped, indices)
        self.rows, self.terms = rows, baseline_terms(rows.clock)
        self.baseline = rows.clock.baseline(parameters.coefficients[:, self.terms])
        self.cumulative = self.baseline.cumulative(rows.periods)
        self.eta += np.log(self.cumulative)

    def total(self, factor: np.ndarray) -> np.ndarray:
        """The score, for the weighted residuals as the factor."""
        total, rows = super().total(factor), self.rows
        expected = self._by_cell(rows.y * rows.weight - factor)
        self._of_baseline(total)[:] = (rows.deaths - expected) @ rows.clock.ramps
        return total

    def by_row(self, factor: np.ndarray) -> np.ndarray:
        derivatives = super().by_row(factor)
        self._of_baseline(derivatives)[:] = factor[:, None] * self._log_slopes
        return derivatives

    def scores(self, residual: np.ndarray) -> np.ndarray:
        scores, rows = self.by_row(residual), self.rows
        at_exit = rows.clock.ramps.T[:, rows.cell % len(rows.clock.ramps)]
        self._of_baseline(scores)[:] += (rows.y * rows.weight)[:, None] * (
            at_exit - self._log_slopes
        )
        return scores

    def of_output(self, output: int, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions, derivatives = super().of_output(output, factor)
        derivatives[self.terms] = factor * self._log_slopes[output]
        return positions, derivatives

    def gram(self, weight: np.ndarray, coupling: np.ndarray | None = None) -> np.ndarray:
        gram, ramps = super().gram(weight), self.rows.clock.ramps
        # log Λ is not linear in the baseline's coefficients, so this block is more than a product.
        places = self._of_baseline(np.arange(len(gram)))
        for own, expected in zip(places, self._by_cell(weight), strict=True):
            gram[own[:, None], own] = ramps.T * expected @ ramps
        return gram

    @cached_property
    def _log_slopes(self) -> np.ndarray:
        return self.baseline.slopes(self.rows.periods) / self.cumulative[:, None]

    def _by_cell(self, expected: np.ndarray) -> np.ndarray:
        """The rows' expected events (periods, n), spread over the cells that they lived through."""
        risk = self.rows.clock.at_risk(self.rows.periods, expected / self.cumulative)
        return self.baseline.hazards * risk

    def _of_baseline(self, values: np.ndarray) -> np.ndarray:
        """A view of the baseline's entries along the first axis, as (periods, terms, ...)."""
        shape = self.parameters.coefficients.shape
        return values[: shape[0] * shape[1]].reshape(*shape, *values.shape[1:])[:, self.terms]


@dataclass(frozen=True)
class HazardLikelihood(Likelihood):
    def sums(self, rows: Sample, design: Design, working: Working) -> Sums:
        assert isinstance(design, HazardDesign)
        sums = super().sums(rows, design, working)
        timing = design.rows.timing(design.baseline.hazards, design.cumulative)
        return sums._replace(deviance=sums.deviance + timing.sum())
