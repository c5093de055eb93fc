"""Minimise deviance + penalty·|loadings|² for a given link, in all folds at once.

The solver is L-BFGS, scaled by the diagonal of the Hessian. It needs no Gram matrix, so its cost is
linear in the directions of the span, the indices and the outputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ..._blocks.families import Working
from ..._blocks.predictor import Design, Parameters, Sample
from ..index.problem import Problem
from .dealing import is_used
from .span import Span

# Neighbouring penalties differ by this factor.
STRIDE = 4.0
MAX_STRIDES = 30
# A path ends once the held-out loss is this much over its least, and has risen twice in a row.
OVERFITTED = 1.05
# A fall by less than this share of the held-out loss is not worth another step.
SETTLED = 0.002
# The solver stops once a step gains less than this share of the objective.
ROUGH, FINE = 1e-4, 1e-7
MAX_STEPS = 200


class Solution(NamedTuple):
    """η = link(loadings·span) + adjustments·(1, z) + offset, in every fit."""

    link: Parameters  # of the indices alone, so with unit directions and no controls
    loadings: np.ndarray  # (d, F, m)
    adjustments: np.ndarray  # (k, F, 1 + r)
    penalty: float

    @property
    def d(self) -> int:
        return len(self.loadings)


class Trial(NamedTuple):
    solution: Solution
    eta: np.ndarray  # (k, n) held out
    loss: float  # held out
    information: np.ndarray  # (d,) Σ weight·gradient² along each index
    remaining: float  # the step that is still to go, in standard errors


def predictor(
    link: Parameters, indices: np.ndarray, sloped: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The link (k, n) at indices (d, n), and its gradient, which is (k, d, 1) if it is flat."""
    if link.is_flat:
        slopes = link.coefficients[:, link.linear]
        return link.coefficients[:, :1] + slopes @ indices, slopes[:, :, None]
    design = Design(link, indices, indices[:0], None, sloped, indices)
    return design.eta, design.gradient


def along_indices(gradient: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Σ gradient·factor over the outputs, as (d, n)."""
    if gradient.shape[2] == 1:
        return gradient[:, :, 0].T @ factor
    return np.einsum("kdn,kn->dn", gradient, factor)


@dataclass(frozen=True)
class Ridge:
    problem: Problem  # without features
    span: Span
    folds: np.ndarray  # (·, n) the fits that leave each row out, of which the first predicts it

    @property
    def n_fits(self) -> int:
        return len(self.span.own)

    @cached_property
    def training(self) -> Sample:
        """The rows once for each fit, without weight where it leaves them out."""
        rows = Sample.joined([self.problem.sample] * self.n_fits)
        return replace(rows, weight=rows.weight * is_used(self.folds, self.n_fits).ravel())

    @cached_property
    def _terms(self) -> np.ndarray:
        return np.vstack([np.ones(len(self.problem)), self.problem.sample.z])

    def held_out(self, values: np.ndarray) -> np.ndarray:
        """Each row's values (·, n) from the fit that left it out, given (·, F, n) or (·, F·n)."""
        n = len(self.problem)
        return values.reshape(len(values), self.n_fits * n).take(
            self.folds[0] * n + np.arange(n), 1
        )

    def eta(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """In every fit, as (k, F·n), and the link's gradient."""
        indices = self.span.indices(solution.loadings).reshape(solution.d, len(self.training))
        eta, gradient = predictor(solution.link, np.ascontiguousarray(indices))
        eta += (solution.adjustments @ self._terms).reshape(eta.shape)
        return eta if self.training.offset is None else eta + self.training.offset, gradient

    def working(self, eta: np.ndarray) -> Working:
        return self.problem.likelihood.working(self.training, eta)

    def loss(self, eta: np.ndarray) -> float:
        return self.problem.likelihood.working(self.problem.sample, eta).deviance.sum()

    def information(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """Σ weight·gradient² along each index, and Σ weight for each output, in an average fit."""
        eta, gradient = self.eta(solution)
        weight = self.working(eta).weight
        along = along_indices(np.square(gradient), weight)
        return along.sum(axis=1) / self.n_fits + 1e-12, weight.sum(axis=1) / self.n_fits + 1e-12

    def solve(self, start: Solution, tolerance: float = ROUGH) -> Trial:
        information, weight = self.information(start)
        curvature = information[:, None, None] * self.span.variances + start.penalty
        scale = np.append(curvature, np.repeat(weight, start.adjustments[0].size)) ** -0.5
        origin, split = np.append(start.loadings, start.adjustments), start.loadings.size
        # L-BFGS-B takes its tolerance as relative only for an objective over 1.
        unit = np.sqrt(self.working(self.eta(start)[0]).deviance.sum() + 1e-12) / 100

        def at(step: np.ndarray) -> Solution:
            loadings, adjustments = np.split(origin + unit * scale * step, [split])
            return start._replace(
                loadings=loadings.reshape(start.loadings.shape),
                adjustments=adjustments.reshape(start.adjustments.shape),
            )

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, score = self._objective(at(step))
            return value / unit**2, -2 * scale / unit * score

        options = {"ftol": tolerance, "gtol": 0, "maxiter": MAX_STEPS}
        result = minimize(objective, 0 * origin, jac=True, method="L-BFGS-B", options=options)
        solution = at(result.x)
        eta = self.held_out(self.eta(solution)[0])
        loss = self.loss(eta)
        remaining = unit / 2 * np.sqrt(np.mean(result.jac**2) * eta.size / (loss + 1e-12))
        return Trial(solution, eta, loss, information, remaining)

    def _objective(self, solution: Solution) -> tuple[float, np.ndarray]:
        """And minus half its gradient."""
        eta, gradient = self.eta(solution)
        working, shape = self.working(eta), (self.n_fits, len(self.problem))
        pull = along_indices(gradient, working.residual).reshape(solution.d, *shape)
        shrinking = solution.penalty * solution.loadings
        score = np.append(
            self.span.totals(pull) - shrinking, working.residual.reshape(-1, *shape) @ self._terms.T
        )
        return working.deviance.sum() + np.vdot(shrinking, solution.loadings), score

    def freedom(self, solved: Trial) -> float:
        """The effective number of loadings."""
        signal = solved.information[:, None] * self.span.variances[-1]
        return float(np.sum(signal / (signal + solved.solution.penalty)))

    def path(self, start: Solution) -> Trial:
        """The best penalty on held-out rows, going down from one that leaves almost nothing.

        The signal may lie along directions of little variance, so a plateau does not end the path.
        """
        variances = self.span.variances[-1]
        penalty = STRIDE * self.information(start)[0].max() * variances[0]
        found = [self.solve(start._replace(penalty=penalty))]
        while len(found) < MAX_STRIDES:
            last = self._stride(found[-1], 1 / STRIDE)
            found.append(last)
            losses = [solved.loss for solved in found]
            if last.loss > OVERFITTED * min(losses) and losses[-3:] == sorted(losses[-3:]):
                break
            unshrunk = STRIDE**2 * last.solution.penalty < last.information.min() * variances[-1]
            if unshrunk and last.loss > (1 - SETTLED) * losses[-2]:
                break
        return self._between(found)

    def walk(self, start: Solution) -> Trial:
        """The nearest penalty that is better on held-out rows than its neighbours."""
        found = [self.solve(start)]
        for factor in 1 / STRIDE, STRIDE:
            while len(found) < MAX_STRIDES:
                found.append(self._stride(found[-1], factor))
                if not found[-1].loss < (1 - SETTLED) * found[-2].loss:
                    break
            if len(found) > 2:
                break
            found.reverse()
        return self._between(found)

    def _stride(self, solved: Trial, factor: float) -> Trial:
        return self.solve(solved.solution._replace(penalty=factor * solved.solution.penalty))

    def _between(self, found: list[Trial]) -> Trial:
        """At the vertex of the parabola through the best of evenly spaced penalties."""
        i = int(np.argmin([solved.loss for solved in found]))
        if not 0 < i < len(found) - 1:
            return found[i]
        before, best, after = found[i - 1 : i + 2]
        shift = (before.loss - after.loss) / (before.loss + after.loss - 2 * best.loss) / 2
        factor = (after.solution.penalty / best.solution.penalty) ** shift
        return min(best, self._stride(best, factor), key=lambda solved: solved.loss)
