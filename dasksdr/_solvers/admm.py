"""The ADMM of Ma, Jiang and Ku for MAVE's orthogonality constraint."""

from typing import NamedTuple

import numpy as np

from .quadratic import Quadratic, polar

MAX_ITERATIONS = 2000
# Stop when an iteration moves this share of the first. The next round brings new G and H anyway.
MOVE_REDUCTION = 1e-3


class AdmmState(NamedTuple):
    free: np.ndarray  # B
    orthonormal: np.ndarray  # A
    multiplier: np.ndarray  # Θ


def scaled_sums(model: Quadratic) -> tuple[np.ndarray, np.ndarray]:
    """G and H of equation (27) without their ρ terms, scaled so that H's mean diagonal is 1.

    That gives ρ the same meaning for any number of rows and any units.
    """
    hessian = model.damped_hessian()
    scale = np.trace(hessian) / max(len(hessian), 1)
    return (model.score.ravel() + hessian @ model.basis.ravel()) / scale, hessian / scale


def solve_admm(model: Quadratic, rho: float, reduction: float = MOVE_REDUCTION) -> AdmmState:
    """Iterate (26), (30) and (21), its sign corrected, on one round's sums."""
    linear, hessian = scaled_sums(model)
    inverse = np.linalg.inv(hessian + rho * np.eye(len(hessian)))
    free = orthonormal = model.basis
    multiplier, goal = np.zeros_like(free), None
    for _ in range(MAX_ITERATIONS):
        previous = orthonormal
        free = (inverse @ (linear + (rho * orthonormal + multiplier).ravel())).reshape(free.shape)
        orthonormal = polar(free - multiplier / rho)
        multiplier = multiplier + rho * (orthonormal - free)
        move = np.linalg.norm(orthonormal - previous) + np.linalg.norm(orthonormal - free)
        goal = max(reduction * move, 1e-14) if goal is None else goal
        if move <= goal:
            break
    return AdmmState(free, orthonormal, multiplier)


def admm_step(model: Quadratic, rho: float) -> np.ndarray:
    return solve_admm(model, rho).orthonormal
