"""Refit on halves of the units, to see what the sandwich misses.

The sandwich is the variance of one linear step under a fixed penalty. Where no model is exact, the
loss of a curved link can be far from quadratic, and the penalty moves with the rows too. A half's
estimate varies about the whole's as much as the whole's does about the truth, so whatever the
refits show beyond their linear steps is added.
"""

import numpy as np

from ..._solvers.quadratic import leading, polar
from ..index.evaluation import Evaluation
from ..index.linalg import cholesky, inverse_root
from ..index.loop import Stopping
from ..index.problem import Problem, State
from ..selection.lack_of_fit import shows_lack_of_fit
from ..selection.smoothness import settle
from ..selection.units import folds
from .loadings_covariance import Rival
from .sandwich import MIN_CURVATURE, inverse_factor

# Each row of this part of a Hadamard matrix splits eight folds in two.
SPLITS = np.array([[bin(fold & row).count("1") % 2 for fold in range(8)] for row in (1, 2, 4, 7)])
REFIT = Stopping(max_rounds=5, tol=0.5)
# The loss counts as quadratic if its exact curvature is within this share of Gauss-Newton's.
QUADRATIC = 0.15


def beyond_linear(problem: Problem, state: State, at: Evaluation, n_rows: int) -> list[Rival]:
    """The further variance of a fit of `n_rows` rows like these, as moves of the directions.

    `at` is its last round. Far more rows than these leave nothing to add.
    """
    point, outside = state.parameters, at.outside
    if point.is_flat or not outside.size or len(problem) < 16 or n_rows > 20 * len(problem):
        return []
    root = inverse_root(
        cholesky(
            outside.T @ at.expected.hessian @ outside, np.full(outside.shape[1], at.dispersion)
        )
    )
    excess = (
        root
        @ outside.T
        @ (at.observed(MIN_CURVATURE).hessian - at.expected.hessian)
        @ outside
        @ root.T
    )
    if np.vdot(excess, excess) < QUADRATIC**2 * len(excess) and not shows_lack_of_fit(
        problem, problem.eta(point)
    ):
        return []

    basis, labels = polar(point.directions), folds(problem.sample.units, len(problem), 8)
    inverse = inverse_factor(at, at.observed(MIN_CURVATURE), outside)
    stepping = inverse[:, point.coefficients.size :].T @ inverse * (n_rows / len(problem))
    unmixing = np.linalg.inv(point.directions @ basis.T)
    refits, steps = [], []
    for side in np.vstack([SPLITS, 1 - SPLITS]):
        half = problem.with_sample(problem.sample.take(np.flatnonzero(side[labels])))
        if len(half) < len(problem) / 4:  # the units are too few or too uneven
            return []
        change = 2 * stepping @ half.sums(point, hessian=False).score
        steps.append(unmixing @ change.reshape(basis.shape))
        refits.append(
            Rival(basis, settle(half, state, 2, REFIT)[0].parameters.directions, 1).shift(basis)
        )
    # In the metric of the Hessian, so that no direction counts for more than its own error.
    whiten = np.linalg.solve(root.T, outside.T)
    refitted, linear = (
        np.cov(whiten @ np.reshape(moves, (len(moves), -1)).T, ddof=0) for moves in (refits, steps)
    )
    variances, axes = leading(np.atleast_2d(refitted - linear))
    moves = axes[variances > 1e-9 * abs(variances[0])] @ root @ outside.T
    return [
        Rival(basis, basis + np.sqrt(variance) * move.reshape(basis.shape), len(problem) / n_rows)
        for variance, move in zip(variances, moves, strict=False)
    ]
