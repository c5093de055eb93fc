"""Judge a model on units that it was not fitted to."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ..._blocks.families import Family
from ..._blocks.predictor import Parameters, Sample
from ..._blocks.spread import Range
from ..._blocks.sums import running_total
from ..._model.model import Limits
from ..._solvers.newton import newton_step
from ..index.evaluation import Evaluation
from ..index.problem import Problem, State
from .dependence import folds

N_FOLDS = 8
# In a comparison, the rows on which two models part most count as if they were at this quantile.
UNCAPPED = 0.98


class Comparison(NamedTuple):
    gain: float  # the fall in the deviance
    stderr: float

    @property
    def p_value(self) -> float:
        return float(ndtr(-self.gain / self.stderr))

    def by_residuals(self, left: float, before: float) -> "Comparison":
        """Wald's form of a score test, given the losses after and before the step.

        A signal that lies in a few units counts as their noise, so that no fit of it would pass,
        however close. But the noise is only what the step leaves, doubled for its own error.
        """
        share = np.clip(2 * left / (before + 1e-300), 1e-9, 1)
        return Comparison(self.gain, self.stderr * np.sqrt(share))

    @classmethod
    def with_p_value(cls, gain: float, p_value: float) -> "Comparison":
        """A positive gain, with the standard error that gives it this p-value, up to a half."""
        return cls(gain, gain / -ndtri(np.clip(p_value, 1e-300, 0.499)))


class Refits(NamedTuple):
    at: Evaluation  # on all the folds
    models: list[tuple[Parameters, Limits]]  # without each


class Folds:
    """Whole units in each fold. A model is refitted without one by a Newton step in everything."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_property
    def members(self) -> list[np.ndarray]:
        labels = folds(self.problem.sample.units, len(self.problem), N_FOLDS)
        return [np.flatnonzero(labels == fold) for fold in np.unique(labels)]

    @cached_property
    def parts(self) -> list[Problem]:
        problem = self.problem
        return [problem.with_sample(problem.sample.take(rows)) for rows in self.members]

    def refit(self, state: State) -> Refits:
        point, family = state.parameters, self.problem.likelihood.family
        sums = [part.sums(point) for part in self.parts]
        total = running_total(sums)
        ranges = [_ranges(state, part.sample, family) for part in self.parts]
        models = []
        for fold in range(len(sums)):
            others = total.without(sums[fold])
            at = state.evaluation(point, others)
            refitted = at.move(newton_step(at.model)).point
            seen = running_total(ranges[:fold] + ranges[fold + 1 :] or ranges)
            # The other folds may lack a rare class or event, and then put no bound on its link.
            link = np.where(np.isfinite(seen[1].ends), seen[1].ends, [[-np.inf], [np.inf]])
            models.append((refitted, Limits(seen[0].ends, link)))
        return Refits(state.evaluation(point, total), models)

    def predict(self, refits: Refits, within: np.ndarray | None = None) -> np.ndarray:
        """η (k, n), each row's from the other folds, and from x projected on `within` if given."""
        eta = np.empty((self.problem.n_outputs, len(self.problem)))
        for rows, part, (point, limits) in zip(
            self.members, self.parts, refits.models, strict=True
        ):
            if within is not None:
                point = replace(point, directions=point.directions @ within.T @ within)
            tiles = (limits.design(point, t.x, t.z, t.offset) for t in part.sample.tiles)
            eta[:, rows] = np.hstack([design.eta for design in tiles])
        return eta

    def losses(self, eta: np.ndarray) -> np.ndarray:
        return self.problem.working(eta).deviance.sum(axis=0)

    def r_squared(self, eta: np.ndarray) -> float:
        return self.problem.r_squared(eta)

    def compare(self, smaller: np.ndarray, larger: np.ndarray) -> Comparison:
        """The paired gain of the second predictor over the first."""
        sample, mean = self.problem.sample, self.problem.mean
        gains = self.losses(smaller) - self.losses(larger)
        # A few rows where the two part widely would hide a real gain in its standard error.
        # Capping them looks only at the predictions, so the comparison stays fair.
        gap = ((smaller - larger) * (mean(smaller) - mean(larger))).sum(axis=0)
        gap = np.abs(gap) * sample.weight + 1e-300
        cap = np.quantile(gap, UNCAPPED, weights=sample.weight, method="inverted_cdf")
        capped = gains * (cap / np.maximum(gap, cap))
        if sample.units is not None:
            capped = np.bincount(pd.factorize(sample.units)[0], capped)
        stderr = np.sqrt(len(capped)) * capped.std() + 1e-12 * len(sample)
        if capped.sum() <= 0 or gains.sum() <= 0:
            return Comparison(min(gains.sum(), capped.sum()), stderr)
        # The gain of all rows, with the relative error of the capped ones.
        return Comparison(gains.sum(), stderr * gains.sum() / capped.sum())


def _ranges(state: State, rows: Sample, family: Family) -> tuple[Range, Range]:
    point = state.parameters
    link = family.link_range(rows.y, point.adjustment(rows.z, rows.offset))
    return Range.of(point.directions @ rows.x), Range(link)
