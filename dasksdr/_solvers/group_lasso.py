"""The group Lasso (Yuan and Lin, 2006) from sums of products, by block coordinate descent."""

from dataclasses import dataclass

import numpy as np

from .._blocks.jit import In1, In2, Integers, Number, Out1, kernel

_TOLERANCE = 1e-8  # on the largest change in a sweep, as a share of the penalty
_MAX_SWEEPS = 100_000


@dataclass(frozen=True)
class GroupLasso:
    """Minimise ½ b'Gb − target'b + penalty · Σ weight · ‖b_group‖.

    The columns of a group are neighbours and orthonormal, so that each update has a closed form and
    the fit does not depend on how the group is coded. Groups of one column give the plain Lasso.
    """

    gram: np.ndarray
    target: np.ndarray
    starts: np.ndarray  # (groups + 1,)
    weights: np.ndarray  # (groups,)

    def solve(self, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        solution = np.zeros(len(self.target)) if start is None else start.copy()
        gradient = self.target - self.gram @ solution
        gram, tolerance = np.ascontiguousarray(self.gram), _TOLERANCE * penalty
        _descend(gram, self.starts, penalty * self.weights, tolerance, gradient, solution)
        return solution

    def explained(self, solution: np.ndarray) -> float:
        """By how much the solution lowers the mean squared error."""
        return float(solution @ (2 * self.target - self.gram @ solution))


@kernel
def _descend(
    gram: In2, starts: Integers, penalties: In1, tolerance: Number, gradient: Out1, solution: Out1
) -> None:
    wanted = np.empty_like(solution)
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for group in range(len(penalties)):
            square = 0.0
            for j in range(starts[group], starts[group + 1]):
                wanted[j] = solution[j] + gradient[j]
                square += wanted[j] ** 2
            shrink = 1 - penalties[group] / np.sqrt(square) if square > penalties[group] ** 2 else 0
            for j in range(starts[group], starts[group + 1]):
                change = shrink * wanted[j] - solution[j]
                if change:
                    solution[j] = shrink * wanted[j]
                    largest = max(largest, abs(change))
                    for i in range(len(gradient)):
                        gradient[i] -= change * gram[j, i]
        if largest <= tolerance:
            return
