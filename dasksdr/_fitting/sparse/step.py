"""Set up the Lasso step for a working set, and take it on the pilot."""

from copy import copy
from dataclasses import replace
from operator import itemgetter

import numpy as np
from scipy.special import chdtrc

from ..._blocks.predictor import Parameters
from ..._solvers.lasso import Chart, LassoStep, Penalty
from ..._solvers.quadratic import polar
from ..errors.sandwich import inverse_factor, sandwich, spread_in_memory
from ..index.preparation import Prepared
from ..index.problem import Problem, State
from ..selection.flat import fit_null
from ..selection.smoothness import ROUGH, retune, scored
from ..stages.plan import Tuned
from .screening import Screener

FALSE_ENTRIES = 0.01  # expected in a fit
MAX_CHOICES = 3


def lasso_step(screener: Screener, prepared: Prepared, tuned: Tuned, penalty: Penalty) -> LassoStep:
    directions = tuned.state.parameters.directions
    feature_of = np.unique(screener.features.feature_of[prepared.features], return_inverse=True)[1]
    chart = Chart.around(directions, np.linalg.inv(whitening(prepared)), feature_of)
    level = entry_level(screener, len(directions))
    return LassoStep(chart, penalty, level, _variance_ratios(screener, tuned, chart))


def select_on_pilot(tuned: Tuned, step: LassoStep) -> tuple[Tuned, LassoStep]:
    """Choose and refit in turn, and keep the best.

    Dropping features is a long step that raises the loss, which the rounds' loop would refuse.
    """
    problem, state = tuned.reader.tuning, tuned.state
    at = state.evaluation(state.parameters, problem.sums(state.parameters))
    tried: list[tuple[float, State, LassoStep]] = []
    for _ in range(MAX_CHOICES):
        step = copy(step)
        step.tune(at.model)
        if step.penalty.adaptive and tried and np.array_equal(step.kept, tried[-1][2].kept):
            break
        basis = step(at.model)
        point = onto(at.move(basis).point, basis)
        if problem.is_thrown(point, at):
            null = fit_null(problem).parameters.coefficients
            spare = point.coefficients.shape[1] - null.shape[1]
            point = replace(point, coefficients=np.pad(null, [(0, 0), (0, spare)]))
        state = state._replace(parameters=point)
        for _ in range(2):
            descent = problem.descend(state, ROUGH, step)
            state = scored(problem, retune(problem, state.prior, descent.last))
        at = state.evaluation(state.parameters, problem.sums(state.parameters))
        misfit = at.sums.deviance / tuned.state.dispersion + 2 * at.freedom.sum()
        tried.append((misfit + step.kept @ step.costs, state, step))
    # A given penalty has one solution, which the last choice is nearest to.
    _, state, step = min(tried if step.penalty.alpha is None else tried[-1:], key=itemgetter(0))
    return tuned._replace(state=state), step


def onto(point: Parameters, rows: np.ndarray) -> Parameters:
    """With the directions projected on these. A round leaves the Lasso's subspace by a hair."""
    basis = polar(rows)
    directions = point.directions @ basis.T @ basis
    return replace(point, directions=directions / np.linalg.norm(directions, axis=1, keepdims=True))


def entry_level(screener: Screener, d: int) -> float:
    """That of the BIC, extended so that false entries stay rare however many features there are."""
    return min(
        chdtrc(1, np.log(screener.found.n_samples)), FALSE_ENTRIES / d / len(screener.candidates)
    )


def whitening(prepared: Prepared) -> np.ndarray:
    """(q, q): from the features' columns to the whitened ones."""
    coordinates = prepared.standardise.coordinates
    return coordinates.features[:, np.searchsorted(coordinates.columns, prepared.features)]


def _variance_ratios(screener: Screener, tuned: Tuned, chart: Chart) -> np.ndarray:
    """For each feature, the sandwich variance of its loadings over what the model says.

    Uneven noise raises it, and so do dependent rows for the features that they share.
    """
    problem, state = tuned.reader.tuning, tuned.state
    fitted, units = problem.fitted(state.parameters), problem.sample.units
    own = np.linalg.solve(chart.root.T, problem.sample.x)  # each column less the others
    pulls = np.einsum("kn,kdn->dn", fitted.working.residual, fitted.gradient)

    def per_feature(values: np.ndarray) -> np.ndarray:
        return np.bincount(chart.feature_of, values) + 1e-300

    alone = per_feature(own**2 @ np.square(pulls).sum(axis=0))
    information = np.einsum("kn,kdn,kdn->n", fitted.working.weight, *2 * [fitted.gradient])
    expected = per_feature(own**2 @ information) * state.dispersion / problem.design_effect
    robust, modelled = map(per_feature, _variances(problem, state, chart))
    # The sandwich allows for the rows' leverages, which fade as more rows join them.
    share = len(problem) / screener.found.n_samples
    ratios = np.maximum((robust / modelled) ** share * (alone / expected) ** (1 - share), 1)
    if units is None:
        return ratios
    together = per_feature(
        np.array([sum(np.square(np.bincount(units, x * f)).sum() for f in pulls) for x in own])
    )
    growth = screener.found.n_samples / len(problem)  # more rows share a unit
    effects = 1 + np.maximum(together / alone - 1, 0) * growth
    return ratios * effects / problem.effect_at(screener.found.n_samples)


def _variances(problem: Problem, state: State, chart: Chart) -> list[np.ndarray]:
    """Of each column's loadings for independent rows: by the sandwich, and by the model."""
    point, inverse = state.parameters, np.linalg.inv(chart.root)
    state = state._replace(dispersion=state.dispersion / problem.design_effect)
    rows = problem.with_sample(replace(problem.sample, units=None))
    at, (d, q) = state.evaluation(point, rows.sums(point)), point.directions.shape
    root = inverse_factor(at, at.expected, at.outside)
    robust = sandwich(at, spread_in_memory(rows, at, point), at.outside)
    blocks = (c[-d * q :, -d * q :] for c in (robust, root.T @ root * at.dispersion))
    summed = (np.einsum("aiaj->ij", block.reshape(d, q, d, q)) for block in blocks)
    return [np.einsum("ij,ij->j", inverse, block @ inverse) for block in summed]
