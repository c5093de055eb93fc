"""The group Lasso (Yuan and Lin, 2006) from sums of products.

Block coordinate descent finds the groups that are not zero. It crawls where columns are nearly
collinear, as in a spectrum, so Newton steps on those groups finish the work.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._blocks.jit import In1, In2, Integers, Out1, kernel
from .linalg import cholesky, solve

# On the breach of the optimality conditions, as a share of the penalty.
_TOLERANCE = 1e-7
_STALLED = 1e-11
_SWEEPS, _MAX_NEWTON_STEPS, _MAX_CYCLES = 40, 30, 100


@dataclass(frozen=True)
class GroupLasso:
    """Minimise ½ b'Gb − target'b + penalty · Σ weight · ‖b_group‖.

    The columns of a group are neighbours. If they are orthonormal, the fit does not depend on how
    the group is coded. Groups of one column give the plain Lasso, and a weight may be zero.
    """

    gram: np.ndarray
    target: np.ndarray
    starts: np.ndarray  # (groups + 1,)
    weights: np.ndarray  # (groups,)

    @cached_property
    def group_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.weights)), np.diff(self.starts))

    def norms(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(self.group_of, values**2, len(self.weights)))

    def solve(self, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        if not penalty:
            return self.refit(np.ones(len(self.weights), bool))
        solution = np.zeros(len(self.target)) if start is None else start.copy()
        gram, penalties = np.ascontiguousarray(self.gram), penalty * self.weights
        bars = _TOLERANCE * np.maximum(penalties, penalty * self._least_weight) + self._rounding
        breach, lowest = np.empty(1), np.inf
        for _ in range(_MAX_CYCLES):
            gradient = self.target - gram @ solution
            _descend(
                gram, self.starts, self._curvatures, penalties, bars, gradient, solution, breach
            )
            if breach[0] <= 1:
                break
            for _ in range(_MAX_NEWTON_STEPS):
                solution, dropped = self._newton(solution, penalty)
                if not dropped:
                    break
            # Among nearly collinear columns, rounding can keep the conditions from being met.
            cost = penalties @ self.norms(solution)
            if (objective := cost - self.explained(solution) / 2) >= lowest - _STALLED * cost:
                break
            lowest = objective
        return solution

    def refit(self, kept: np.ndarray) -> np.ndarray:
        """The unpenalised solution on a mask of the groups."""
        solution, columns = np.zeros(len(self.target)), np.flatnonzero(kept[self.group_of])
        solution[columns] = _solve(self.gram[np.ix_(columns, columns)], self.target[columns])
        return solution

    def explained(self, solution: np.ndarray) -> float:
        """By how much the solution lowers the mean squared error."""
        return float(solution @ (2 * self.target - self.gram @ solution))

    def hessian(self, solution: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the groups in use, and the objective's Hessian in them."""
        norms = self.norms(solution)
        columns = np.flatnonzero(((norms > 0) | (self.weights == 0))[self.group_of])
        group, hessian = self.group_of[columns], self.gram[np.ix_(columns, columns)]
        # A norm is flat along its own vector, and curved across it.
        for wide in np.flatnonzero((np.diff(self.starts) > 1) & (norms > 0)):
            own = slice(*np.searchsorted(group, [wide, wide + 1]))
            unit = solution[columns[own]] / norms[wide]
            across = np.eye(len(unit)) - np.outer(unit, unit)
            hessian[own, own] += across * (penalty * self.weights[wide] / norms[wide])
        return columns, hessian

    def freedom(self, solution: np.ndarray, penalty: float) -> float:
        """The degrees of freedom of a solution: for the plain Lasso, its nonzero entries."""
        if len(self.weights) == len(solution):
            return float(np.count_nonzero(solution))
        columns, hessian = self.hessian(solution, penalty)
        return float(np.trace(_solve(hessian, self.gram[np.ix_(columns, columns)])))

    @cached_property
    def _least_weight(self) -> float:
        return float(self.weights[self.weights > 0].min(initial=1.0))

    @cached_property
    def _rounding(self) -> float:
        return 1e-13 * float(np.abs(self.target).max(initial=0)) + 1e-300

    @cached_property
    def _curvatures(self) -> np.ndarray:
        """The largest eigenvalue of each group's block."""
        curvatures = self.gram.diagonal()[self.starts[:-1]]
        for group in np.flatnonzero(np.diff(self.starts) > 1):
            own = slice(*self.starts[group : group + 2])
            curvatures[group] = np.linalg.eigvalsh(self.gram[own, own])[-1]
        return np.maximum(curvatures, 1e-300)

    def _newton(self, start: np.ndarray, penalty: float) -> tuple[np.ndarray, bool]:
        """A step on the groups in use as far as it gains, and whether it ended by dropping one."""
        gradient = self.target - self.gram @ start
        norms, penalties = self.norms(start), penalty * self.weights
        (columns, hessian), step = self.hessian(start, penalty), np.zeros(len(start))
        pull = start * (penalties / np.where(norms > 0, norms, 1))[self.group_of]
        step[columns] = _solve(hessian, (gradient - pull)[columns])
        # The objective has a kink where a group passes through zero, so those lengths are tried.
        inward = -np.bincount(self.group_of, start * step, len(norms))
        kinks = np.divide(norms**2, inward, out=np.ones(len(norms)), where=inward > norms**2)
        lengths = np.append(np.unique(kinks), [0.5, 0.1, 0.0])
        outward = self.norms(step) ** 2
        moved = norms**2 - 2 * lengths[:, None] * inward + lengths[:, None] ** 2 * outward
        smooth = lengths**2 / 2 * (step @ self.gram @ step) - lengths * (gradient @ step)
        length = lengths[np.argmin(smooth + np.sqrt(moved.clip(0)) @ penalties)]
        dropped = (kinks == length) & (length < 1) & (np.diff(self.starts) == 1)
        return (start + length * step) * ~dropped[self.group_of], bool(dropped.any())


def _solve(gram: np.ndarray, target: np.ndarray) -> np.ndarray:
    """With a ridge at the level of rounding, as there may be more columns than rows."""
    return solve(cholesky(gram, 1e-12 * np.abs(gram.diagonal()) + 1e-300), target)


@kernel
def _descend(
    gram: In2,
    starts: Integers,
    curvatures: In1,
    penalties: In1,
    bars: In1,
    gradient: Out1,
    solution: Out1,
    breach: Out1,
) -> None:
    wanted = np.empty_like(solution)
    for _ in range(_SWEEPS):
        breach[0] = 0.0
        for group in range(len(penalties)):
            square, curvature = 0.0, curvatures[group]
            for j in range(starts[group], starts[group + 1]):
                wanted[j] = solution[j] + gradient[j] / curvature
                square += wanted[j] ** 2
            threshold = penalties[group] / curvature
            shrink = 1 - threshold / np.sqrt(square) if square > threshold**2 else 0
            for j in range(starts[group], starts[group + 1]):
                change = shrink * wanted[j] - solution[j]
                if change:
                    solution[j] = shrink * wanted[j]
                    breach[0] = max(breach[0], abs(change) * curvature / bars[group])
                    for i in range(len(gradient)):
                        gradient[i] -= change * gram[j, i]
        if breach[0] <= 1:
            return
