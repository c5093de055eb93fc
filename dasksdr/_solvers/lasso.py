"""The proximal Lasso step: algorithm 2 of Zhu, Xu and Zhu, with a factor's columns as a group."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from .anchors import identity_on, pivot_anchors
from .group_lasso import GroupLasso
from .quadratic import Quadratic, polar

# The path has this many points, down to where a feature enters at this χ², and then zero.
PATH_POINTS, LEAST_EVIDENCE = 100, 0.05
# More rows drop a feature that the pilot kept only if that turns the basis by less. The quadratic
# knows nothing of a long step: where classes are separated, it takes any for free.
NEARBY = 0.1


@dataclass(frozen=True)
class Chart:
    """Bases as coefficients (d, q) of standardised columns, diagonal on the anchors."""

    root: np.ndarray  # (q, q) from whitened features to columns, orthonormal within a feature
    feature_of: np.ndarray  # (q,) ascending from 0
    anchors: np.ndarray  # (d,)

    @classmethod
    def around(cls, basis: np.ndarray, columns: np.ndarray, feature_of: np.ndarray) -> "Chart":
        """`columns` (q, q) gives the columns as they are coded, from the whitened features."""
        root = columns / np.linalg.norm(columns, axis=1, keepdims=True)
        factors = [feature_of == feature for feature in np.flatnonzero(np.bincount(feature_of) > 1)]
        for own in factors:
            root[own] = polar(root[own])
        inverse = np.linalg.inv(root)
        # A factor anchors by its own effect, which no choice of the reference level changes.
        for own in factors:
            turn = np.linalg.svd(basis @ inverse[:, own])[2]
            root[own], inverse[:, own] = turn @ root[own], inverse[:, own] @ turn.T
        # Among correlated features a coefficient can be large by chance, with its standard error.
        errors = np.linalg.norm(inverse, axis=0)
        return cls(root, feature_of, pivot_anchors(basis @ inverse / errors))

    @property
    def free(self) -> np.ndarray:
        """A mask (d, q) of all entries but the zeros of the anchors' block."""
        free = np.ones((len(self.anchors), len(self.root)), bool)
        free[:, self.anchors] = np.eye(len(self.anchors))
        return free

    def coefficients(self, basis: np.ndarray) -> np.ndarray:
        return identity_on(np.linalg.solve(self.root.T, basis.T).T, self.anchors)

    def basis(self, coefficients: np.ndarray, facing: np.ndarray) -> np.ndarray:
        """Orthonormal, and turned to face another."""
        basis = polar(coefficients @ self.root)
        return polar(facing @ basis.T) @ basis

    def jacobian(self, basis: np.ndarray) -> np.ndarray:
        """(d·q, d·q): from changes of the coefficients to changes of this orthonormal basis."""
        anchored = np.linalg.solve(self.root.T, basis.T).T[:, self.anchors]
        return np.kron(anchored, self.root.T - basis.T @ (basis @ self.root.T))

    def least_squares(self, model: Quadratic, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """H and z, such that the model is ½·b'Hb − b'z in all the coefficients b.

        The link is held, so an index that shrinks loses its fit. Were its scale free and an anchor
        fixed, the penalty on all other features would act to inflate that one.
        """
        coefficients, jacobian = self.coefficients(model.basis), self.jacobian(model.basis)
        (d, q), indices = coefficients.shape, coefficients @ self.root
        gram = jacobian.T @ (model.hessian @ jacobian + ridge * jacobian)
        mixing = np.linalg.inv(indices @ model.basis.T)
        slopes = np.einsum("aibi->ab", model.hessian.reshape(d, q, d, q)) / max(q - d, 1)
        curvatures = np.diag(mixing.T @ slopes @ mixing) + ridge * np.square(mixing).sum(axis=0)
        scales = indices @ self.root.T / np.linalg.norm(indices, axis=1, keepdims=True)
        gram += block_diag(*(c * np.outer(v, v) for c, v in zip(curvatures, scales, strict=True)))
        return gram, gram @ coefficients.ravel() + jacobian.T @ model.score.ravel()


class Penalty(NamedTuple):
    alpha: float | None  # None to choose it
    adaptive: bool


class Path(NamedTuple):
    alphas: np.ndarray  # (points,) falling
    coefficients: np.ndarray  # (points, d, q)
    criterion: np.ndarray  # (points,)


class LassoStep:
    """Minimises loss / (2·rows) + alpha·Σ weight·‖b‖ over the groups of coefficients b.

    A group is a feature in one index. The adaptive penalty divides the weight by the group's
    unpenalised size. It only selects: the groups that it keeps are fitted without shrinkage.
    """

    kept: np.ndarray  # a mask of the groups

    def __init__(self, chart: Chart, penalty: Penalty, level: float, effects: np.ndarray) -> None:
        """A useless group enters with the chance `level`. Each feature's `effects` entry is how
        many times its coefficient's variance exceeds what the quadratic model says."""
        self.chart, self.penalty, self.level, self.n_rows = chart, penalty, level, 0
        n_features, (row, column) = len(effects), np.nonzero(chart.free)
        groups = row * n_features + chart.feature_of[column]
        groups, starts, widths = np.unique(groups, return_index=True, return_counts=True)
        self.starts = np.append(starts, len(row))
        anchoring = np.arange(len(chart.anchors)) * n_features + chart.feature_of[chart.anchors]
        self.costs = chdtri(widths, level) * effects[groups % n_features]
        self.costs[np.isin(groups, anchoring)] = 0
        self.weights = self.relative_costs = self.costs / chdtri(1, level)

    def __call__(self, model: Quadratic) -> np.ndarray:
        """The choice is made once for each set of rows, so that it cannot cycle."""
        earlier = self.kept if self.n_rows and self.penalty == Penalty(None, True) else None
        if model.n_rows != self.n_rows:
            self.tune(model)
        self.model, lasso = model, self._lasso(model, model.ridge)
        if earlier is not None and np.any(earlier & ~self.kept):
            choices = self.kept, self.kept | earlier
            few, both = (self._basis(lasso.refit(kept)) for kept in choices)
            self.kept = choices[int(np.linalg.norm(few - both) > NEARBY)]
        if self.penalty.adaptive:
            solution = lasso.refit(self.kept)
        else:
            solution = lasso.solve(self.alpha * self.n_rows, lasso.refit(self.kept))
            self.kept = lasso.norms(solution) > 0
        self.solution, self.coefficients = solution, self._anchored(solution)
        return self._basis(solution)

    def unshrunk(self) -> np.ndarray:
        """The last step's coefficients, refitted without the penalty."""
        return self._anchored(self._lasso(self.model, self.model.ridge).refit(self.kept))

    def freedom(self) -> float:
        """The degrees of freedom of the last step's subspace, with those of choosing its groups.

        By Stein's lemma a hard threshold costs most where an estimate is near it. That is judged
        beside all the other groups, as any of them that is alike could have taken its place.
        """
        lasso, widths = self._lasso(self.model, self.model.dispersion), np.diff(self.starts)
        inverse = np.linalg.pinv(lasso.gram, hermitian=True)
        variances = np.bincount(lasso.group_of, inverse.diagonal()) / widths * self.model.dispersion
        z = lasso.norms(inverse @ lasso.target) / np.sqrt(np.abs(variances) + 1e-300)
        bars = np.sqrt(np.where(self.costs > 0, self.costs, chdtri(widths, self.level)))
        search = 2 * bars * np.exp(-(np.maximum(z - bars, 0) ** 2) / 2) / np.sqrt(2 * np.pi)
        return float((widths + search) @ self.kept - len(self.chart.anchors))

    def gradient(self) -> np.ndarray:
        """Minus that of the loss after the last step, in the coefficients (d, q)."""
        gram, target = self.chart.least_squares(self.model, self.model.ridge)
        free = self.chart.free
        return (target - gram[:, free.ravel()] @ self.solution).reshape(free.shape)

    def _lasso(self, model: Quadratic, ridge: float) -> GroupLasso:
        (gram, target), free = self.chart.least_squares(model, ridge), self.chart.free.ravel()
        return GroupLasso(gram[np.ix_(free, free)], target[free], self.starts, self.weights)

    def _basis(self, solution: np.ndarray) -> np.ndarray:
        return self.chart.basis(self._anchored(solution), self.model.basis)

    def _anchored(self, solution: np.ndarray) -> np.ndarray:
        coefficients = np.zeros(self.chart.free.shape)
        coefficients[self.chart.free] = solution
        return coefficients / coefficients[:, self.chart.anchors].diagonal()[:, None] + 0.0

    def tune(self, model: Quadratic) -> None:
        """Follow the path, and take the point with the least extended BIC or the given alpha."""
        self.n_rows = model.n_rows
        lasso = self._lasso(model, model.dispersion + 1e-12 * model.hessian.max(initial=0))
        dense, penalised = lasso.solve(0.0), self.costs > 0
        if self.penalty.adaptive:
            self.weights = self.relative_costs / np.maximum(lasso.norms(dense), 1e-30)
            lowest = LEAST_EVIDENCE * model.dispersion
        else:
            self.weights = np.sqrt(self.relative_costs)
            lowest = np.sqrt(LEAST_EVIDENCE * model.dispersion * np.median(lasso.gram.diagonal()))
        lasso = replace(lasso, weights=self.weights)
        solutions = [lasso.refit(~penalised)]
        pulls = lasso.norms(lasso.target - lasso.gram @ solutions[0])
        highest = (pulls[penalised] / self.weights[penalised]).max(initial=0)
        penalties = np.zeros(1)
        if highest:
            penalties = np.append(np.geomspace(highest, min(lowest, highest / 10), PATH_POINTS), 0)
        for penalty in penalties[1:]:
            solutions.append(lasso.solve(penalty, solutions[-1]))

        supports = np.array([lasso.norms(solution) > 0 for solution in solutions]) | ~penalised
        judged = np.array(solutions)
        if self.penalty.adaptive:
            distinct, which = np.unique(supports, axis=0, return_inverse=True)
            judged = np.array([lasso.refit(kept) for kept in distinct])[which]
        misfit = np.vecdot((judged - dense) @ lasso.gram, judged - dense) / model.dispersion
        criterion, alphas = misfit + supports @ self.costs, penalties / self.n_rows
        self.path = Path(alphas, np.array([self._anchored(b) for b in solutions]), criterion)

        # Of equals, a late one: it shrinks little, and yet the next group is not about to join.
        equals = np.flatnonzero(criterion == criterion.min())
        best = equals[3 * (len(equals) - 1) // 4] if equals[0] else 0
        self.alpha, self.kept = float(alphas[best]), supports[best]
        # What the groups left out explain, beyond what as many useless ones would.
        self.left_over = misfit[best] - np.diff(self.starts) @ ~self.kept
        if (given := self.penalty.alpha) is None:
            return
        if best and given >= alphas[0]:
            raise ValueError(
                f"alpha={given:g} removes every feature but the anchors, which have no penalty. "
                f"Use a value under {alphas[0]:.3g}, or 'auto'."
            )
        solution = lasso.solve(given * self.n_rows, solutions[np.argmax(alphas <= given)])
        self.alpha, self.kept = given, (lasso.norms(solution) > 0) | ~penalised
