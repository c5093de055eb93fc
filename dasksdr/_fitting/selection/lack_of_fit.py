"""Whether residuals still hold structure in the features."""

import numpy as np

from ..index.problem import Problem

ROWS = 5_000  # lack of fit that these do not show hardly moves an estimate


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
