"""Descent along Cayley curves: algorithm 3 of Zhu, Xu and Zhu, after Wen and Yin (2013)."""

import numpy as np

from .quadratic import Quadratic, polar

MAX_ITERATIONS = 500
# Stop when the gradient has shrunk by this factor. The next round brings a new quadratic anyway.
GRADIENT_REDUCTION = 1e-3
# Zhang and Hager's non-monotone search: the memory of past values, and the decrease demanded.
MEMORY, SUFFICIENT_DECREASE = 0.85, 1e-4


def cayley_curve(basis: np.ndarray, gradient: np.ndarray, length: float) -> np.ndarray:
    """Equation (5.2) in its low-rank form, on orthonormal rows."""
    left, right = np.concatenate([gradient, basis]), np.concatenate([basis, -gradient])
    inner = right @ left.T * (length / 2)
    inner.flat[:: len(inner) + 1] += 1
    return basis - length * np.linalg.solve(inner, right @ basis.T).T @ left


def cayley_step(model: Quadratic) -> np.ndarray:
    """Minimise the quadratic over orthonormal bases, with Barzilai-Borwein step lengths."""
    hessian, start = model.damped_hessian(), model.basis
    if not model.n_free:
        return start

    def value_and_gradient(basis: np.ndarray) -> tuple[float, np.ndarray]:
        change = basis - start
        curved = (hessian @ change.ravel()).reshape(change.shape)
        gradient = curved - model.score
        # Rotations within the subspace are dropped: they would only turn the smoother's grid.
        return np.vdot(change, curved / 2 - model.score), gradient - gradient @ basis.T @ basis

    basis = start
    reference, gradient = value_and_gradient(basis)
    slope = np.vdot(gradient, gradient)
    goal, length, memory = GRADIENT_REDUCTION**2 * slope, 1 / hessian.diagonal().max(), 1.0
    for iteration in range(MAX_ITERATIONS):
        if slope <= goal:
            break
        for _ in range(30):
            trial = cayley_curve(basis, gradient, length)
            value, trial_gradient = value_and_gradient(trial)
            if value <= reference - SUFFICIENT_DECREASE * length * slope:
                break
            length /= 4
        else:
            break  # rounding error hides any further decrease
        moved, turned = trial - basis, trial_gradient - gradient
        basis, gradient, slope = trial, trial_gradient, np.vdot(trial_gradient, trial_gradient)
        reference = (MEMORY * memory * reference + value) / (MEMORY * memory + 1)
        memory = MEMORY * memory + 1
        if product := abs(np.vdot(moved, turned)):
            long, short = np.vdot(moved, moved) / product, product / np.vdot(turned, turned)
            length = long if iteration % 2 else short
    return polar(basis)
