"""The generalised linear model under the plain Lasso, with the penalty that predicts best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ..._blocks.centring import project
from ..._blocks.linear_sums import LinearRound, LinearSums
from ..._solvers.group_lasso import GroupLasso
from ..index.preparation import Prepared
from ..selection.flat import fit_null
from ..selection.held_out import Folds
from .engine import Engine, Solved
from .screening import Screener

MAX_COLUMNS, SPARE = 3_000, 100
# A factor's weight makes it enter by chance as often as a number, where that is this often.
LEVEL = 0.05
# The penalty falls by these factors, on rows in memory and where each step costs reads.
FINE, COARSE = 0.8, 0.6
# A path ends when it has not gained this share of the risk over its last few points.
MIN_GAIN, PATIENCE, MAX_POINTS = 1e-3, 4, 60
MAX_SCORING_STEPS = 25
MARGIN = 0.5  # standard deviations
MIN_SPARE = 0.1  # of one, less a row's leverage

Reduce = Callable[[LinearRound], LinearSums]


@dataclass(frozen=True)
class Point:
    """A solution, and what the rows said of it."""

    alpha: float
    working: np.ndarray
    job: LinearRound
    sums: LinearSums
    lasso: GroupLasso  # in the intercept, the controls and the standardised columns
    solution: np.ndarray

    @property
    def freedom(self) -> float:
        return self.lasso.freedom(self.solution, self.alpha * self.sums.rows)

    def risk(self, design_effect: float) -> float:
        """Generalised cross-validation: the deviance that new rows would have, for each row.

        The count of columns kept is itself noisy. A margin keeps a chance dip from being chosen.
        """
        sums, freedom = self.sums, self.freedom
        freedom = (freedom + MARGIN * np.sqrt(freedom)) * design_effect
        return (sums.deviance + sums.dispersion * optimism(freedom, sums.rows)) / sums.rows


class Chosen(NamedTuple):
    best: Point
    alphas: np.ndarray
    slopes: np.ndarray  # (points, p) in the user's units
    risks: np.ndarray


class LeftOut(NamedTuple):
    """For each row of the pilot."""

    fitted: np.ndarray  # β'x
    optimism: np.ndarray  # by how much it would be less, had the row been left out of the fit


def optimism(freedom: float, n_rows: int) -> float:
    """How many of its own residual variances a fit's deviance understates."""
    return n_rows / (1 - min(freedom / n_rows, 0.99)) ** 2 - n_rows


class LinearLasso:
    """`prepared` gives the rows' outcome, controls and weights."""

    def __init__(self, screener: Screener, prepared: Prepared) -> None:
        self.found, self.features, self.prepared = screener.found, screener.features, prepared
        self.origin = self.found.mean * (not self.found.rows.sparse_width)
        self.weights = self.features.weights(LEVEL)
        self.engine = Engine(self.features, MAX_COLUMNS, SPARE, SPARE)

    def on_pilot(self) -> Chosen:
        prepared, none = self.prepared, np.empty(0, np.int64)
        terms = fit_null(prepared.problem).parameters.coefficients[0]
        job = LinearRound(
            prepared.standardise, prepared.problem.likelihood, self.origin, none, terms
        )
        reduce = methodcaller("__call__", self.found.pilot)
        first = self._point(1.0, none, job, reduce(job))
        first = replace(first, alpha=self._strength(first).max())
        return self._follow(first, first.alpha, FINE, PATIENCE, reduce)

    def on_all_rows(self, start: Point) -> Chosen:
        """From the pilot's choice. Chance correlations fall with the root of the rows."""
        alpha = start.alpha * np.sqrt(start.sums.rows / self.found.n_samples)
        reduce = partial(self.found.rows.reduce, name="lasso")
        return self._follow(start, alpha, COARSE, 1, reduce)

    def left_out(self, point: Point) -> LeftOut:
        """By refits without each fold of units, as the risk is noisy where many columns are kept.

        Beyond the pilot a refit would cost reads, and each row gets its share of the leverage.
        """
        pilot, slopes = self.found.pilot, point.job.slopes
        fitted = project(pilot.X, self.found.mean, slopes[:, None])[:, 0]
        if point.sums.rows > len(pilot):
            parts = (working for _, _, working in point.job.tiles(pilot))
            residual, weight = np.hstack([np.vstack([w.residual, w.weight]) for w in parts])
            reach = point.freedom * self._effect(point) / point.sums.information
            return LeftOut(fitted, residual * reach / np.maximum(1 - reach * weight, MIN_SPARE))
        held_out = np.empty(len(pilot))
        for members in Folds(self.prepared.problem).members:
            inside = np.isin(np.arange(len(pilot)), self.prepared.order[members])
            reduce = methodcaller("__call__", pilot.take(~inside))
            slopes = self._at(point.alpha, point, reduce, fresh=True)[0].job.slopes
            held_out[inside] = project(pilot.X[inside], self.found.mean, slopes[:, None])[:, 0]
        return LeftOut(fitted, fitted - held_out)

    def _effect(self, point: Point) -> float:
        return self.prepared.problem.effect_at(point.sums.rows)

    def _follow(
        self, point: Point, alpha: float, factor: float, patience: int, reduce: Reduce
    ) -> Chosen:
        risks: list[float] = []
        best, alphas, slopes = point, [], []
        while len(risks) < MAX_POINTS:
            point, complete = self._at(alpha, point, reduce, fresh=not risks)
            # On a set that is too small, and picked by the same rows, the risk would be too low.
            if risks and not complete:
                break
            alphas.append(alpha)
            slopes.append(point.job.slopes)
            risks.append(point.risk(self._effect(point)))
            best = point if risks[-1] == min(risks) else best
            before = min(risks[:-patience], default=np.inf)
            if min(risks[-patience:]) > (1 - MIN_GAIN) * before:
                break
            alpha *= factor
        return Chosen(best, np.array(alphas), np.array(slopes), np.array(risks))

    def _at(self, alpha: float, point: Point, reduce: Reduce, fresh: bool) -> tuple[Point, bool]:
        """The solution for this penalty. `fresh` says that the point's sums are of other rows."""
        point = replace(point, alpha=alpha)

        def solve(working: np.ndarray) -> Solved[None]:
            nonlocal point, fresh
            if fresh or not np.array_equal(working, point.working):
                job = point.job.on(self.features.columns(working))
                point, fresh = self._point(alpha, working, job, reduce(job)), False
            point = self._scored(point, reduce)
            return Solved(None, self._strength(point) / alpha)

        # Features that are far from entering make room, and those that are near save a read.
        working, strength = point.working, self._strength(point) / alpha
        if self.features.widths[working].sum() > MAX_COLUMNS / 2:
            working = working[strength[working] > FINE]
        complete = self.engine.run(solve, self.engine.enlarged(working, strength)).complete
        return point, complete

    def _scored(self, point: Point, reduce: Reduce) -> Point:
        """Proximal Newton steps on the working set, halved if they overshoot."""
        penalty = point.alpha * point.sums.rows
        is_quadratic = point.job.likelihood.family.name == "gaussian"
        mapping = self._mapping(point.job.columns, len(point.solution) - len(point.job.columns))

        def objective(at: Point) -> float:
            return at.sums.deviance / 2 + penalty * at.lasso.weights @ at.lasso.norms(at.solution)

        for count in range(MAX_SCORING_STEPS):
            wanted = point.lasso.solve(penalty, point.solution)
            step = wanted - point.solution
            if count and step @ point.lasso.gram @ step < point.sums.dispersion * len(step) / 100:
                break
            for length in 0.5 ** np.arange(8):
                solution = wanted - (1 - length) * step
                job = replace(point.job, coefficients=mapping @ solution)
                sums = reduce(replace(job, with_gram=not is_quadratic))
                sums = sums._replace(gram=point.sums.gram) if is_quadratic else sums
                moved = self._point(point.alpha, point.working, job, sums)
                if objective(moved) <= objective(point) + point.sums.dispersion:
                    break
            point = moved
        return point

    def _point(
        self, alpha: float, working: np.ndarray, job: LinearRound, sums: LinearSums
    ) -> Point:
        r = len(sums.score)
        mapping, widths = self._mapping(job.columns, r), self.features.widths[working]
        gram = mapping.T @ sums.gram @ mapping
        gram = gram.toarray() if sparse.issparse(gram) else gram
        solution = spsolve(mapping, job.coefficients)
        target = np.append(sums.score, sums.slopes[job.columns]) @ mapping + gram @ solution
        starts = np.cumsum([0, *[1] * r, *widths])
        lasso = GroupLasso(gram, target, starts, np.append(np.zeros(r), self.weights[working]))
        return Point(alpha, working, job, sums, lasso, solution)

    def _mapping(self, columns: np.ndarray, n_terms: int) -> Any:
        """From standardised coefficients to those of the job."""
        own = self.features.standardiser[columns][:, columns]
        return sparse.block_diag([sparse.eye_array(n_terms), own], format="csc")

    def _strength(self, point: Point) -> np.ndarray:
        """The penalty under which each feature would enter."""
        squares = self.features.per_feature((point.sums.slopes @ self.features.standardiser) ** 2)
        return np.sqrt(squares) / self.weights / point.sums.rows
