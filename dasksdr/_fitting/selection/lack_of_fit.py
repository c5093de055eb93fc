"""Whether residuals still hold structure in the features."""

import numpy as np

from ..index.problem import Problem

ROWS = 5_000  # lack of fit that these do not show hardly moves an estimate
RIDGE_ROWS, RIDGE_STARTS, RIDGE_STEPS = 20_000, 4, 8


def shows_lack_of_fit(problem: Problem, eta: np.ndarray, rows: int = ROWS) -> bool:
    """Whether the residuals of η have a slope, a curve or an interaction beyond chance."""
    x, residuals = problem.sample.x[:, :rows], problem.working(eta).residual[:, :rows]
    terms = np.vstack([x, np.ones(x.shape[1])])
    # Far rows count for less, as their squares would decide alone.
    distance = np.einsum("qn,qn->n", x, x)
    for residual in residuals / np.maximum(distance / (3 * np.median(distance) + 5), 1):
        sizes, axes = np.linalg.eigh((terms * residual) @ terms.T)
        top = np.abs(sizes).argmax()
        stderr = np.linalg.norm(residual * np.square(axes[:, top] @ terms))
        # Wigner's edge, for the largest eigenvalue of noise. Its own spread is about 1.
        chance = np.sqrt(4 * len(sizes) / 3) + 1
        if abs(sizes[top]) > chance * stderr * np.sqrt(problem.design_effect):
            return True
    return False


def hidden_ridge(problem: Problem, eta: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """A direction along which the residuals clearly wave, which no slope or curve would show.

    It is found by the power method on their third and fourth Hermite moments, from a few rows and
    from the `known` directions. A known one may be a blend of several that wave.
    """
    x, q = problem.sample.x[:, :RIDGE_ROWS], problem.n_features
    residuals = problem.working(eta).residual[:, :RIDGE_ROWS]
    residual = residuals[np.square(residuals).sum(axis=1).argmax()]
    residual = residual / np.maximum(np.einsum("qn,qn->n", x, x) / (3 * q + 5), 1)
    starts = _unit_rows(x[:, : RIDGE_STARTS + len(known)].T)
    starts[: len(known)] += known[: len(starts)]
    best, found = np.sqrt(3 * q) + 2.5, None  # chance gives a little less than this
    for order in 3, 4:
        directions = _unit_rows(starts)
        for _ in range(RIDGE_STEPS):
            directions = _unit_rows((_hermite(directions @ x, order - 1) * residual) @ x.T)
        terms = _hermite(directions @ x, order) * residual
        z = np.abs(terms.sum(axis=1)) / np.sqrt(np.square(terms).sum(axis=1) + 1e-300)
        is_new = np.linalg.norm(directions @ np.linalg.pinv(known) @ known, axis=1) < 0.95
        z *= is_new / np.sqrt(problem.design_effect)
        if z.max() > best:
            best, found = z.max(), directions[z.argmax()]
    return found


def _hermite(t: np.ndarray, order: int) -> np.ndarray:
    """Held constant in the tails, where it would be all noise."""
    t = t.clip(-3, 3)
    square = t * t
    if order == 2:
        return square - 1
    return t * (square - 3) if order == 3 else square * (square - 6) + 3


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
