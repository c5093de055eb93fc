"""The ladder of a shrunken fit: no signal, a ridge GLM, a curved link, more directions.

Loadings overfit their own rows. So the link is fitted, and every step is judged, on indices that
each row gets from the fit that left its unit out.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._blocks.basis import Basis
from ..._blocks.predictor import Parameters
from ..._solvers.quadratic import leading
from ..index.prior import LINEAR_VARIANCE
from ..index.problem import Problem, State
from ..selection.flat import fit_null
from ..selection.held_out import Comparison, Folds
from ..selection.ladder import CURVING, LEVEL, MAX_DIMENSION, MIN_GAIN
from ..selection.search import MAX_DIRECT
from ..selection.smoothness import relinked, settle
from ..selection.spurious import doubt
from .curvature import agreement, principal_hessian
from .ridge import FINE, Ridge, Solution, Trial
from .span import Span

# The link and the loadings are fitted in turn, until that gains less than this share of the loss.
MAX_TURNS, TURN_GAIN = 8, 0.02
# A direction is worth fitting, and then judging, if its curvature has this p-value.
PROMISING = 0.02


class Stage(NamedTuple):
    """A rung of this ladder."""

    solved: Trial  # the last fit of the loadings
    solution: Solution  # with any link that was fitted after them
    eta: np.ndarray  # (k, n) held out
    loss: float
    state: State | None = None  # of a curved link

    @classmethod
    def flat(cls, solved: Trial) -> "Stage":
        return cls(solved, solved.solution, solved.eta, solved.loss)

    @property
    def d(self) -> int:
        return self.solution.d


def linear_link(slopes: np.ndarray) -> Parameters:
    d = slopes.shape[1]
    return Parameters(np.eye(d), Basis.empty(d), np.pad(slopes, [(0, 0), (1, 0)]))


def fit_controls(ridge: Ridge) -> Trial:
    """The model without features."""
    coefficients = fit_null(ridge.problem).parameters.coefficients
    start = Solution(
        linear_link(np.empty((len(coefficients), 0))),
        np.empty((0, ridge.n_fits, ridge.span.size)),
        np.repeat(coefficients[:, None], ridge.n_fits, axis=1),
        0.0,
    )
    return ridge.solve(start)


def fit_slopes(ridge: Ridge, null: Trial) -> Trial:
    """The ridge GLM, with an index for each output."""
    k = ridge.problem.n_outputs
    loadings = np.zeros((k, ridge.n_fits, ridge.span.size))
    return ridge.path(null.solution._replace(link=linear_link(np.eye(k)), loadings=loadings))


def whitener(indices: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A lower triangular map that leaves indices (d, n) uncorrelated, with unit variance."""
    covariance = indices * weight @ indices.T / weight.sum()
    covariance += np.diag(1e-9 * covariance.diagonal() + 1e-30)
    return np.linalg.inv(np.linalg.cholesky(covariance))


def mixed(mixing: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.tensordot(mixing, values, 1)


@dataclass
class Ascent:
    """`best` is the highest step that the evidence has reached."""

    ridge: Ridge
    null: Trial
    glm: Trial
    announce: Callable[[str], None]
    long_memory: bool  # whether the rows, in their order, are a series that has it
    tried: dict[int, tuple[Stage, Comparison]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.judge = Folds(self.ridge.problem)
        self.best = self._nothing = self._at_null()

    @classmethod
    def on_best_span(
        cls,
        ridge: Ridge,
        spans: Callable[[Ridge, Trial], list[Span]],
        announce: Callable[[str], None],
        long_memory: bool,
    ) -> "Ascent":
        """On the ridge's own span, unless the GLM is clearly better on one of the others."""
        null = fit_controls(ridge)
        ascent = cls(ridge, null, fit_slopes(ridge, null), announce, long_memory)
        others = [replace(ridge, span=span) for span in spans(ridge, null)]
        if found := [(fit_slopes(other, null), other) for other in others]:
            glm, other = min(found, key=lambda pair: pair[0].loss)
            gain, stderr = ascent.judge.compare(ascent.glm.eta, glm.eta)
            screened = cls(other, null, glm, announce, long_memory)
            if gain > CURVING * stderr and screened._slopes_p_value < LEVEL:
                return screened
        return ascent

    def climb(self, wanted: int | None, init: np.ndarray | None, likely: int = 0) -> None:
        """To the number of directions that is wanted, if any is.

        `init` has indices (d, n). So many directions are `likely` that they are tried regardless.
        """
        flat = self._flat(wanted)
        self.tried[1] = self._of_rank(1), self._first_comparison()
        sloped = self._slopes_p_value < LEVEL
        if sloped or wanted:
            self.best = flat
        if flat.d > MAX_DIRECT and flat.d >= (wanted or 0) and self.ridge.problem.bandwidth is None:
            return  # as a curved link on a few directions cannot stand in for it
        below, top = self._nothing, wanted or min(MAX_DIMENSION, self.ridge.span.size)
        while below.d < top:
            self.announce(f"trying {below.d + 1} direction(s)")
            if init is not None:
                start = self._projected(init)
            elif below.d < flat.d and sloped:
                start = np.concatenate([below.solution.loadings, flat.solution.loadings[[below.d]]])
            else:
                added, p_value = principal_hessian(self.ridge, below.solution)
                if p_value > PROMISING and below.d >= (wanted or likely or self.long_memory):
                    break
                start = np.concatenate([below.solution.loadings, added])
            below = self._curved(start, below if below.d or not sloped else flat)
            if wanted and below.d < wanted:
                continue
            if not self._take(below, forced=bool(wanted)) and below.d > self.best.d:
                break

    def finished(self) -> Stage:
        """The best step, with its loadings solved to the end."""
        solved = self.ridge.solve(self.best.solution, FINE)
        return self.best._replace(solved=solved, solution=solved.solution)

    def explained(self) -> tuple[float, float]:
        """The share of the held-out deviance explained by the best model, and by the GLM."""
        total = self.null.loss + 1e-300
        return 1 - self.best.loss / total, 1 - self.glm.loss / total

    def explained_unshrunken(self) -> float:
        """The same for the GLM with only the prior that keeps separated classes finite."""
        typical = np.exp(np.log(self.ridge.span.variances[-1]).mean())
        start = self.glm.solution._replace(penalty=typical / LINEAR_VARIANCE)
        return 1 - self.ridge.solve(start, FINE).loss / (self.null.loss + 1e-300)

    def table(self) -> pd.DataFrame:
        total, r_squared = self.null.loss + 1e-300, self.judge.r_squared
        rows = [(0, r_squared(self.null.eta), np.nan, np.nan, np.nan)]
        for d, (step, comparison) in sorted(self.tried.items()):
            gain, stderr = comparison.gain / total, comparison.stderr / total
            rows.append((d, r_squared(step.eta), gain, stderr, comparison.p_value))
        columns = ["n_components", "r2", "gain", "stderr", "p_value"]
        return pd.DataFrame(rows, columns=columns).set_index("n_components")

    def with_indices(self, indices: np.ndarray) -> Problem:
        problem = self.ridge.problem
        return problem.with_sample(replace(problem.sample, x=np.ascontiguousarray(indices)))

    def _at_null(self) -> Stage:
        loadings = np.empty((0, self.ridge.n_fits, self.ridge.span.size))
        return Stage.flat(
            self.null._replace(solution=self.null.solution._replace(loadings=loadings))
        )

    @property
    def _slopes_p_value(self) -> float:
        problem = self.ridge.problem
        residual = problem.likelihood.working(problem.sample, self.null.eta).residual
        p_value = agreement(problem.sample, residual, self.glm.eta - self.null.eta)
        if self.glm.loss >= self.null.loss:
            return max(p_value, 0.5)
        comparison = self.judge.compare(self.null.eta, self.glm.eta)
        p_value = min(p_value, comparison.by_residuals(self.glm.loss, self.null.loss).p_value)
        return max(p_value, self._doubt(self.null.eta, self.glm.eta))

    def _doubt(self, below: np.ndarray, above: np.ndarray) -> float:
        """The p-value of a series' changes, if it is needed and weak, and otherwise 0."""
        if not self.long_memory:
            return 0.0
        before, after = (self.ridge.problem.working(eta).residual for eta in (below, above))
        return doubt(before, after)

    def _first_comparison(self) -> Comparison:
        """With the standard error that gives the GLM's gain its p-value."""
        if (gain := self.null.loss - self.glm.loss) > 0:
            return Comparison.with_p_value(gain, self._slopes_p_value)
        return self.judge.compare(self.null.eta, self.glm.eta)

    def _flat(self, wanted: int | None) -> Stage:
        """The GLM at the lowest rank that is about as good as any."""
        problem = self.ridge.problem
        top = problem.n_outputs - problem.likelihood.family.redundant_outputs
        top = min(top, self.ridge.span.size, wanted or MAX_DIMENSION)
        if wanted or self._slopes_p_value >= LEVEL:
            return self._of_rank(top if wanted else 1)
        steps = [self._of_rank(d) for d in range(1, top + 1)]
        best = steps[0]
        for below, step in pairwise(steps):
            self.tried[step.d] = step, self.judge.compare(below.eta, step.eta)
            if self._is_worthwhile(best, self.judge.compare(best.eta, step.eta)):
                best = step
        self.tried = {d: row for d, row in self.tried.items() if d <= best.d + 1}
        return best

    def _of_rank(self, d: int) -> Stage:
        """The GLM on the d combinations of its outputs that vary most."""
        solution = self.glm.solution
        if solution.d == 1:
            return Stage.flat(self.glm)
        fitted = solution.loadings[:, -1] * np.sqrt(self.ridge.span.variances[-1])
        axes = leading(fitted @ fitted.T)[1][:d]
        start = solution._replace(link=linear_link(axes.T), loadings=mixed(axes, solution.loadings))
        return Stage.flat(self.ridge.solve(start))

    def _projected(self, indices: np.ndarray) -> np.ndarray:
        """The loadings whose indices are nearest to these."""
        weight, span = self.ridge.problem.sample.weight, self.ridge.span
        factor = np.repeat((indices * weight / weight.sum())[:, None], self.ridge.n_fits, axis=1)
        return span.totals(factor) / span.variances

    def _curved(self, loadings: np.ndarray, below: Stage) -> Stage:
        solution, state = self._linked(loadings, below.eta, None)
        solution = solution._replace(penalty=self._likely_penalty(solution, state.dispersion))
        found: list[Stage] = []
        while len(found) < MAX_TURNS:
            solved = self.ridge.walk(solution)
            solution, state = self._linked(solved.solution.loadings, solved.eta, solved.solution)
            folds = Folds(self.with_indices(self._indices(solution.loadings)))
            eta = folds.predict(folds.refit(state))
            found.append(Stage(solved, solution, eta, self.ridge.loss(eta), state))
            if len(found) > 1 and not found[-1].loss < (1 - TURN_GAIN) * found[-2].loss:
                break
        return min(found, key=lambda step: step.loss)

    def _indices(self, loadings: np.ndarray) -> np.ndarray:
        return self.ridge.held_out(self.ridge.span.indices(loadings))

    def _linked(
        self, loadings: np.ndarray, eta: np.ndarray, before: Solution | None
    ) -> tuple[Solution, State]:
        """A curved link on the held-out indices, with the loadings turned to its axes."""
        indices, d = self._indices(loadings), len(loadings)
        white = whitener(indices, self.ridge.problem.sample.weight)
        problem = self.with_indices(white @ indices)
        axes = np.eye(d) if before is None else np.linalg.inv(white)
        state = settle(problem, relinked(problem, axes, eta))[0]
        point = replace(state.parameters, directions=np.eye(d))
        others, own = np.split(point.coefficients, [point.linear.start], axis=1)
        solution = Solution(
            replace(point, coefficients=np.pad(own, [(0, 0), (1, 0)])),
            mixed(state.parameters.directions @ white, loadings),
            np.repeat(others[:, None], self.ridge.n_fits, axis=1),
            0.0 if before is None else before.penalty,
        )
        return solution, state._replace(parameters=point)

    def _likely_penalty(self, solution: Solution, dispersion: float) -> float:
        """MacKay's (1992) fixed point: the penalty under which loadings this large are typical."""
        signal = self.ridge.information(solution)[0][:, None] * self.ridge.span.variances[-1]
        penalty, squares = signal.max(), np.square(solution.loadings[:, -1]).sum()
        for _ in range(10):
            penalty = dispersion * np.sum(signal / (signal + penalty)) / squares
        return penalty

    def _take(self, step: Stage, forced: bool) -> bool:
        """Make a curved link the best step, if it has earned that."""
        comparison = self.judge.compare(self.best.eta, step.eta)
        if step.d > self.best.d:
            if not self.best.d:
                comparison = comparison.by_residuals(step.loss, self.null.loss)
            if comparison.p_value < min(p_value := self._doubt(self.best.eta, step.eta), 0.5):
                comparison = Comparison.with_p_value(comparison.gain, p_value)
            taken = forced or self._is_worthwhile(self.best, comparison)
            self.tried[step.d] = step, comparison
        elif taken := (
            comparison.gain > CURVING * comparison.stderr
            or (self.ridge.problem.bandwidth is not None and step.d == self.best.d)
        ):
            self.tried = {d: row for d, row in self.tried.items() if d <= step.d}
            below = self.tried.get(step.d - 1, [self._nothing])[0]
            self.tried[step.d] = step, self.judge.compare(below.eta, step.eta)
        if taken:
            self.best = step
        return taken

    def _is_worthwhile(self, below: Stage, comparison: Comparison) -> bool:
        least = MIN_GAIN * min(below.loss, self.null.loss - below.loss)
        return comparison.p_value < LEVEL and comparison.gain > least
