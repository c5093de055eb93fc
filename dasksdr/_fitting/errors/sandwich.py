"""The covariance of all parameters, valid whether or not the link and the variance are right.

It is J⁻¹(M + Λ)J⁻¹, with J the exact Jacobian of the score, M the score's variance over independent
units, and Λ the penalty.
"""

import numpy as np

from ..._blocks.predictor import Design, Parameters, Sample
from ..._blocks.spread import MAX_LEVERAGE, Spread, UnitScores, row_meat, spread_of
from ..._blocks.sums import running_total
from ..._solvers.linalg import cholesky, inverse_root, kron
from ..index.evaluation import Evaluation, Profile
from ..index.problem import Problem

# A weak prior on the directions leaves what the data do not identify with a wide interval.
DIRECTION_PRECISION = 0.1
# The exact curvature is taken as at least this share of the Gauss-Newton one.
MIN_CURVATURE = 0.05


def inverse_factor(at: Evaluation, profile: Profile, free: np.ndarray) -> np.ndarray:
    """R, such that R'R inverts the Hessian when the directions change along `free`'s columns."""
    ridge = np.full(free.shape[1], DIRECTION_PRECISION * at.dispersion)
    turning = inverse_root(cholesky(free.T @ profile.hessian @ free, ridge)) @ free.T
    link = inverse_root(at.link_factor)
    zeros = np.zeros((len(link), len(free)))
    return np.block([[link, zeros], [-turning @ profile.following.T, turning]])


def spread_in_memory(problem: Problem, at: Evaluation, point: Parameters) -> Spread:
    """With each row's exact leverage."""
    likelihood, root = problem.likelihood, inverse_factor(at, at.expected, at.free_changes)
    typical = None if likelihood.exact else at.sums.squares.mean() / at.n_rows

    def of_tile(rows: Sample) -> Spread:
        design = Design.of(point, rows)
        working = likelihood.working(rows, design.eta)
        spread = spread_of(likelihood.family, rows, design, working)
        if rows.units is not None:
            return spread
        leverage = np.zeros(len(rows))
        if typical is not None:
            # Outputs share their rows, so the first one's leverage serves for all.
            positions, derivatives = design.of_output(0, np.sqrt(working.weight[0]))
            scaled = root[:, positions] @ derivatives
            leverage = np.einsum("pn,pn->n", scaled, scaled)
        return spread._replace(meat=row_meat(rows, design, working, leverage, typical))

    return running_total(map(of_tile, problem.sample.tiles))


def sandwich(at: Evaluation, spread: Spread, free: np.ndarray) -> np.ndarray:
    root = inverse_factor(at, at.observed(MIN_CURVATURE), free)
    meat = spread.meat if spread.units is None else _unit_meat(at, spread.units, free)
    prior = np.append(at.precision.ravel(), np.full(len(free), DIRECTION_PRECISION * at.dispersion))
    meat = meat + np.diag(at.dispersion * prior)
    if at.loadings is not None:
        meat[-len(free) :, -len(free) :] += at.dispersion**2 * kron(
            np.eye(len(at.basis)), at.loadings
        )
    return root.T @ (root @ meat @ root.T) @ root


def _unit_meat(at: Evaluation, units: UnitScores, free: np.ndarray) -> np.ndarray:
    """From each unit's score, about as it would be had the unit been left out.

    The fit has pulled a unit's score towards zero by its leverage. With few units, ignoring that
    makes intervals too short.
    """
    count, d = len(units.codes), len(at.basis)
    if count < d + 2:
        raise ValueError(
            f"groups has {count} distinct label(s), too few for cluster-robust errors. "
            f"Use at least {d + 2}, and for reliable errors some dozens."
        )
    scaled = inverse_factor(at, at.expected, free) @ units.centroids
    leverage = np.einsum("pu,pu->u", scaled, scaled) / (units.centroids[0] + 1e-300)
    share = units.centroids[0] / units.centroids[0].sum()
    scores = units.scores - np.outer(units.scores.sum(axis=1), share)
    scores *= np.sqrt(1 - 1 / count) / (1 - np.minimum(leverage, MAX_LEVERAGE))
    return scores @ scores.T
