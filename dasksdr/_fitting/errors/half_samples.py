"""Refit on halves of the units, to see what the sandwich misses.

The sandwich is the variance of one linear step under a fixed penalty. Where no model is exact, the
loss of a curved link can be far from quadratic, and the penalty moves with the rows too. A half's
estimate varies about the whole's as much as the whole's does about the truth, so whatever the
refits show beyond their linear steps is added.
"""

from typing import NamedTuple

import numpy as np

from ..._blocks.predictor import Parameters
from ..._solvers.linalg import cholesky, inverse_root
from ..._solvers.quadratic import leading, polar
from ..index.evaluation import Evaluation
from ..index.loop import Stopping
from ..index.problem import Problem, State
from ..selection.dependence import folds
from ..selection.lack_of_fit import shows_lack_of_fit
from ..selection.rival import Rival
from ..selection.smoothness import settle
from .sandwich import MIN_CURVATURE, inverse_factor

# Each row of this part of a Hadamard matrix splits eight folds in two.
SPLITS = np.array([[bin(fold & row).count("1") % 2 for fold in range(8)] for row in (1, 2, 4, 7)])
REFIT = Stopping(max_rounds=5, tol=0.5)
# The loss counts as quadratic if its exact curvature is within this share of Gauss-Newton's.
QUADRATIC = 0.15


class Widening(NamedTuple):
    """Variance that the sandwich lacks."""

    rivals: list[Rival]  # of the subspace
    moves: np.ndarray  # (m, parameters) whose squares add to that of effects and predictions


def widening(
    problem: Problem, state: State, at: Evaluation, rivals: list[Rival], n_rows: int
) -> Widening:
    """From rival optima and from halves, for a fit of `n_rows` rows whose last round was `at`."""
    point = state.parameters
    # Far more rows than these leave a loss that is quadratic over the estimate's error.
    halved = 16 <= len(problem) >= n_rows / 20 and _is_irregular(problem, point, at)
    if not (halved or rivals):
        return Widening([], np.empty((0, point.size)))
    inverse, eta = inverse_factor(at, at.expected, at.outside), problem.eta(point)

    def nearest(other: np.ndarray) -> np.ndarray:
        """The change of this model's parameters that comes nearest to changing η to `other`."""
        return problem.pull(point, other - eta) @ inverse.T @ inverse * (n_rows / len(problem))

    moves = [
        np.sqrt(r.chance) * nearest(eta + r.gap)
        for r in rivals
        if r.gap is not None and r.gap.shape == eta.shape
    ]
    if halved and (halves := _halves(problem)):
        basis, share = polar(point.directions), len(problem) / n_rows
        exact = inverse_factor(at, at.observed(MIN_CURVATURE), at.outside)
        scores = np.array([half.sums(point, hessian=False).score for half in halves])
        steps = 2 * scores @ exact.T @ exact / share
        refits = [settle(half, state, 2, REFIT)[0].parameters for half in halves]

        shifts = [Rival(basis, refit.directions, 1).shift(basis).ravel() for refit in refits]
        turns = steps[:, -basis.size :].reshape(-1, *basis.shape)
        turns = np.linalg.solve(point.directions @ basis.T, turns).reshape(len(steps), -1)
        further = _excess(np.array(shifts), turns, at.model.hessian, at.dispersion, net=True)
        rivals = [*rivals, *(Rival(basis, basis + m.reshape(basis.shape), share) for m in further)]

        changes = np.array([nearest(_predicted(problem, refit, eta)) for refit in refits])
        moves += list(
            np.sqrt(share) * _excess(changes, steps, at.sums.gram, at.dispersion, net=False)
        )
    return Widening(rivals, np.reshape(moves, (-1, point.size)))


def _is_irregular(problem: Problem, point: Parameters, at: Evaluation) -> bool:
    outside = at.outside
    if point.is_flat or not outside.size:
        return False
    ridge = np.full(outside.shape[1], at.dispersion)
    root = inverse_root(cholesky(outside.T @ at.expected.hessian @ outside, ridge)) @ outside.T
    excess = root @ (at.observed(MIN_CURVATURE).hessian - at.expected.hessian) @ root.T
    is_bent = np.vdot(excess, excess) > QUADRATIC**2 * len(excess)
    return is_bent or shows_lack_of_fit(problem, problem.eta(point))


def _halves(problem: Problem) -> list[Problem]:
    """None if the units are too few or too uneven."""
    labels = folds(problem.sample.units, len(problem), SPLITS.shape[1])
    members = [np.flatnonzero(side[labels]) for side in np.vstack([SPLITS, 1 - SPLITS])]
    if min(map(len, members)) < len(problem) / 4:
        return []
    return [problem.with_sample(problem.sample.take(rows)) for rows in members]


def _predicted(problem: Problem, refit: Parameters, eta: np.ndarray) -> np.ndarray:
    """Within the range of the whole's η, as a half's link knows nothing beyond its own rows."""
    return problem.eta(refit).clip(eta.min(axis=1)[:, None], eta.max(axis=1)[:, None])


def _excess(
    refits: np.ndarray, steps: np.ndarray, hessian: np.ndarray, ridge: float, net: bool
) -> np.ndarray:
    """Rows whose squares add up to the variance that the refits have beyond their linear steps.

    It is taken in the metric of the Hessian, so that no direction counts for more than its error.
    `net` takes off the shortfall in other directions, for where chance alone can cause one. In the
    link it is real, as a half is smoothed more.
    """
    both = np.vstack([refits - refits.mean(axis=0), steps - steps.mean(axis=0)])
    lengths, axes = leading(both @ hessian @ both.T + ridge * both @ both.T)
    kept = lengths > 1e-10 * lengths[0]
    coordinates = axes[kept] * np.sqrt(lengths[kept])[:, None]
    signs = np.repeat([1, -1], len(refits)) / len(refits)
    variances, turned = leading(coordinates * signs @ coordinates.T)
    excess = variances[variances > 0]
    if net:
        excess = excess * max(variances.sum(), 0) / (excess.sum() + 1e-300)
    turned = turned[variances > 0] * np.sqrt(excess)[:, None]
    return turned / lengths[kept] @ coordinates @ both
