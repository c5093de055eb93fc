"""The two lowest rungs: no signal, and the generalised linear model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, fdtri, ndtri

from ..._blocks.basis import Basis
from ..._blocks.predictor import Design, Parameters, Sample
from ..._blocks.spread import UnitScores, row_meat
from ..._blocks.sums import running_total
from ..._solvers.linalg import cholesky, inverse_root
from ..index.loop import Stopping
from ..index.prior import Prior
from ..index.problem import Problem, State
from .held_out import Comparison

SCORING = Stopping(max_rounds=25, tol=0.3)


class ScoreTest(NamedTuple):
    """That no feature has a slope."""

    gain: float  # the fall in the deviance that the score promises, less the median of chance
    p_value: float
    glm: State  # after one scoring step

    @property
    def comparison(self) -> Comparison:
        """With the standard error that gives the gain this p-value."""
        z = -ndtri(np.clip(self.p_value, 1e-300, 1 - 1e-16))
        return Comparison(self.gain, abs(self.gain / z) if z and self.gain else 1.0)


SCORE_LEVEL = 0.005


def fit_null(problem: Problem) -> State:
    """The intercept and the controls alone."""
    sample, family = problem.sample, problem.likelihood.family
    coefficients = np.zeros((problem.n_outputs, 1 + len(sample.z)))
    mean = sample.y @ sample.weight / sample.weight.sum()
    coefficients[:, 0] = family.start(mean, len(sample))
    start = _flat(np.empty((0, problem.n_features)), coefficients, 1.0)
    return _scored(problem, start)


def as_controls(problem: Problem) -> Problem:
    """The problem in which all features enter linearly."""
    sample = problem.sample
    return problem.with_sample(replace(sample, x=sample.x[:0], z=np.vstack([sample.z, sample.x])))


def with_zero_slopes(null: State) -> State:
    """The null model, as a model of `as_controls`."""
    q = null.parameters.directions.shape[1]
    coefficients = np.pad(null.parameters.coefficients, [(0, 0), (0, q)])
    return _flat(np.empty((0, 0)), coefficients, null.dispersion)


def fit_glm(linear: Problem, null: State) -> State:
    return _scored(linear, with_zero_slopes(null))


def of_rank(problem: Problem, glm: State, d: int, refit: bool = True) -> State:
    """The flat link on the d directions that hold most of the GLM's slopes."""
    others, slopes = np.split(glm.parameters.coefficients, [-problem.n_features], axis=1)
    centred = slopes * np.sqrt(problem.likelihood.precision)
    directions = np.linalg.svd(centred, full_matrices=False)[2][:d]
    state = _flat(directions, np.hstack([others, slopes @ directions.T]), glm.dispersion)
    return _scored(problem, state) if refit and d < max_rank(problem) else state


def max_rank(problem: Problem) -> int:
    return min(problem.n_outputs - problem.likelihood.family.redundant_outputs, problem.n_features)


def score_test(
    linear: Problem, null: State, whole: tuple[int, np.ndarray] | None = None
) -> ScoreTest:
    """Rao's test, with Satterthwaite's allowance for uneven noise and for dependent rows.

    Given the rows and the score of the `whole` data, those here only tell how the score varies.
    """
    state = with_zero_slopes(null)
    point, likelihood = state.parameters, linear.likelihood
    at = state.evaluation(point, linear.sums(point))
    # With the slopes last, the end of the Cholesky factor's inverse profiles out all else.
    slopes = np.zeros(point.coefficients.shape, bool)
    slopes[:, null.parameters.coefficients.shape[1] :] = True
    order = np.argsort(slopes.ravel(), kind="stable")
    root = inverse_root(cholesky(at.sums.gram[np.ix_(order, order)], at.precision.ravel()[order]))
    root = root[-slopes.sum() :, np.argsort(order)]

    def variation(rows: Sample) -> Any:
        design = Design.of(point, rows)
        working = likelihood.working(rows, design.eta)
        if rows.units is not None:
            return UnitScores.of(rows.units, *2 * [root @ design.scores(working.residual)])
        return row_meat(rows, design, working, np.zeros(len(rows)), None if likelihood.exact else 0)

    meat, spare = running_total(map(variation, linear.sample.tiles)), np.inf
    if isinstance(meat, UnitScores):
        spare = max(len(meat.codes) - 1, 1)
        meat = np.atleast_2d(np.cov(meat.scores, ddof=0)) * len(meat.codes) ** 2 / spare
    else:
        meat = root @ meat @ root.T
    n_rows, summed = whole or (len(linear), at.sums.score)
    share = len(linear) / n_rows
    score = root @ summed * np.sqrt(share)
    stepped = point.coefficients + (score @ root * np.sqrt(share)).reshape(slopes.shape)
    glm = state._replace(parameters=replace(point, coefficients=stepped))
    total, squares = np.trace(meat), np.vdot(meat, meat)
    if not total > 0:
        return ScoreTest(0.0, 1.0, glm)
    df = min(total**2 / max(squares - total**2 / spare, 1e-300), len(meat))
    law, statistic = (df, min(df * spare, 1e7)), score @ score / total
    return ScoreTest((statistic - fdtri(*law, 0.5)) * total * share, fdtrc(*law, statistic), glm)


def _flat(directions: np.ndarray, coefficients: np.ndarray, dispersion: float) -> State:
    d = len(directions)
    parameters = Parameters(directions, Basis.empty(d), coefficients)
    return State(parameters, Prior.flat(d, len(coefficients)), dispersion)


def _scored(problem: Problem, state: State) -> State:
    """Fisher scoring. One step is exact for least squares with no constraint of rank."""
    exact = problem.likelihood.family.name == "gaussian" and not state.d
    descent = problem.descend(state, SCORING._replace(max_rounds=1) if exact else SCORING)
    return State(descent.point, state.prior, problem.dispersion(descent.last))
