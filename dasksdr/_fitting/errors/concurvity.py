"""The bias of average slopes where one feature is nearly a smooth function of others.

A linear combination of the features is then nearly a curve or an interaction of them (concurvity;
Buja, Hastie and Tibshirani 1989). An index can use it to fit what the link misses, and the effects
of its features come out large and of opposite signs, at no cost in the loss. Adding that curve
and the features to the model, for one scoring step, shows how far the effects would move back.
"""

from dataclasses import replace

import numpy as np

from ..._blocks.predictor import Parameters, Sample
from ..._solvers.linalg import cholesky, inverse_root, solve
from ..._solvers.quadratic import leading
from ..index.problem import Problem, State
from .sandwich import inverse_factor

GLANCE_ROWS, MAX_ROWS = 1_500, 20_000
MAX_PRODUCTS, ROWS_PER_PRODUCT = 300, 5
STEP = 1e-6


def slope_doubts(problem: Problem, state: State, singles: np.ndarray) -> np.ndarray | None:
    """Changes (m, k, q + r) of η's mean slopes, whose squares add up to their mean squared error.

    None if the rows show no concurvity. A flat link has the errors of the GLM.
    """
    glance = problem.head(GLANCE_ROWS).sample
    weight = glance.weight / glance.weight.sum()
    if state.parameters.is_flat or not len(_curves(glance, singles, weight)):
        return None
    problem, point = problem.head(MAX_ROWS), state.parameters
    rows, family, k = problem.sample, problem.likelihood.family, problem.n_outputs
    weight = family.weight(family.mean(problem.eta(point))) * rows.weight + 1e-300
    weight /= weight.sum(axis=1, keepdims=True)
    terms = np.vstack([rows.x, _curves(rows, singles, weight.mean(axis=0))])

    # The terms enter as the first controls.
    coefficients = np.insert(point.coefficients, [1] * len(terms), 0, axis=1)
    is_term = np.zeros(coefficients.shape, bool)
    is_term[:, 1 : 1 + len(terms)] = True
    added = np.append(is_term, np.zeros(point.directions.size, bool))
    wider = problem.with_sample(replace(rows, z=np.vstack([terms, rows.z])))
    sums = wider.sums(replace(point, coefficients=coefficients))
    gram, score = sums.gram[:, added], sums.score
    at = state.evaluation(
        point, sums._replace(score=score[~added], gram=sums.gram[np.ix_(~added, ~added)])
    )

    root = inverse_factor(at, at.expected, at.free_changes)
    crossed = root @ gram[~added]
    own_score = np.append(at.link_score, at.sums.score[point.coefficients.size :])
    factor = cholesky(gram[added] - crossed.T @ crossed, np.full(added.sum(), at.dispersion))
    estimate = solve(factor, score[added] - root @ own_score @ crossed)
    # The curves' own uncertainty, with the linear terms following it.
    is_curve = np.tile(np.arange(len(terms)) >= len(rows.x), k)
    columns = solve(factor, np.eye(len(factor))[:, is_curve])
    errors = inverse_root(cholesky(columns[is_curve], np.zeros(is_curve.sum()))) @ columns.T

    before, doubts = _mean_slopes(problem, point, weight), []
    for step in estimate, *np.sqrt(at.dispersion) * errors:
        moved = _moved(point, -STEP * crossed @ step @ root)
        doubts.append((_mean_slopes(problem, moved, weight) - before) / STEP)
        doubts[-1][:, : len(rows.x)] += step.reshape(k, -1)[:, : len(rows.x)]
    return np.array(doubts)


def _curves(rows: Sample, singles: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The quadratics in larger principal components that explain most of a smaller one.

    They are centred so that their own mean slopes are zero.
    """
    columns = singles @ np.vstack([rows.x, rows.z])
    # Products of dummies are often other dummies, but a contrast needs no slope between values.
    is_dummy = (np.diff(np.sort(columns), axis=1) > 1e-9).sum(axis=1) < 2
    centred = (columns - (columns @ weight)[:, None])[~is_dummy]
    variances, axes = leading(centred * weight @ centred.T)
    kept = variances > 1e-9 * variances.max(initial=0)
    components = axes[kept] @ centred / np.sqrt(variances[kept])[:, None]
    most = int(np.sqrt(2 * min(MAX_PRODUCTS, len(weight) / ROWS_PER_PRODUCT)))

    # In this order, the Cholesky factor regresses each component on the terms of the larger ones.
    terms, positions = [np.ones(len(weight))], [0]
    for j, component in enumerate(components):
        positions.append(len(terms))
        terms += [component, *(component * components[: (j + 1) * (j < most)])]
    design = np.array(terms)
    factor = cholesky(design * weight @ design.T, np.full(len(design), 1e-9))
    explained = [j for j in positions[1:] if factor[j, j] ** 2 < 0.5]
    regressions = (inverse_root(factor) * factor.diagonal()[:, None])[explained]
    regressions[:, positions] = 0
    return regressions @ design


def _moved(point: Parameters, change: np.ndarray) -> Parameters:
    coefficients, directions = np.split(change, [point.coefficients.size])
    return replace(
        point,
        coefficients=point.coefficients + coefficients.reshape(point.coefficients.shape),
        directions=point.directions + directions.reshape(point.directions.shape),
    )


def _mean_slopes(problem: Problem, point: Parameters, weight: np.ndarray) -> np.ndarray:
    along_indices = np.einsum("kdn,kn->kd", problem.fitted(point).gradient, weight)
    return np.hstack([along_indices @ point.directions, point.coefficients[:, point.controls]])
