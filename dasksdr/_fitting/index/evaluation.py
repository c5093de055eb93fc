"""From the sums of a round to the quadratic model of the subspace.

The objective is the deviance plus the penalty. The link's coefficients, and the axes that it uses
within the subspace, are profiled out, so a solver sees only the subspace. Its score is then the
efficient one: each feature enters less its regression on the link's functions and the controls.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..._blocks.predictor import Parameters
from ..._blocks.sums import Sums
from ..._solvers.linalg import cholesky, complement, inverse_root, is_positive, kron, solve
from ..._solvers.newton import newton_change
from ..._solvers.quadratic import Quadratic, polar
from .loop import Move

# The axes of the link need not be orthogonal, but the prior det(WW')^this keeps them apart.
SEPARATION = 2.0
# Where the loss is flat or concave, a step takes it as this share of the Gauss-Newton curvature.
MIN_CURVATURE = 0.15


class Profile(NamedTuple):
    """The score and Hessian in the directions, once the coefficients have followed them."""

    following: np.ndarray  # (coefficients, d·q) minus how they change with the directions
    score: np.ndarray  # (d·q,)
    hessian: np.ndarray  # (d·q, d·q)


@dataclass(frozen=True)
class Evaluation:
    parameters: Parameters
    sums: Sums
    precision: np.ndarray  # (k, terms) the penalty on each squared coefficient
    dispersion: float
    loadings: np.ndarray | None = None  # (q, q) the prior precision of each direction
    may_turn: bool = False  # whether the link's axes are free within the subspace
    source: Any = None  # what else the round brought
    rough = False

    @property
    def n_rows(self) -> int:
        return self.sums.rows

    @cached_property
    def loss(self) -> float:
        directions, coefficients = self.parameters.directions, self.parameters.coefficients
        volume = np.linalg.slogdet(directions @ directions.T)[1]
        penalty = np.vdot(self.precision, coefficients**2)
        if self.loadings is not None:
            penalty += self.dispersion * np.vdot(directions @ self.loadings, directions)
        loss = self.sums.deviance + penalty - 2 * SEPARATION * self.dispersion * volume
        return loss if np.isfinite(loss) else np.inf

    @cached_property
    def link_score(self) -> np.ndarray:
        pull = self.precision * self.parameters.coefficients
        return self.sums.score[: self._split] - pull.ravel()

    @cached_property
    def link_factor(self) -> np.ndarray:
        """The Cholesky factor of the Hessian in the coefficients."""
        return (
            block_diag(*self._link_blocks) if len(self._link_blocks) > 1 else self._link_blocks[0]
        )

    @cached_property
    def _link_blocks(self) -> list[np.ndarray]:
        """Its diagonal blocks: one for each output, unless they are coupled, as classes are."""
        gram, width = self.sums.gram[: self._split, : self._split], self.precision.shape[1]
        if gram[:width, width:].any():
            return [cholesky(gram, self.precision.ravel())]
        own = (slice(start, start + width) for start in range(0, self._split, width))
        return [
            cholesky(gram[at, at], ridge) for at, ridge in zip(own, self.precision, strict=True)
        ]

    @cached_property
    def link_step(self) -> np.ndarray:
        """The Newton step of the coefficients, with the directions held."""
        return solve(self.link_factor, self.link_score)

    @property
    def link_gain(self) -> float:
        """The fall in the deviance that this step promises."""
        step, split = self.link_step, self._split
        return step @ (2 * self.sums.score[:split] - self.sums.gram[:split, :split] @ step)

    @property
    def best_coefficients(self) -> np.ndarray:
        return self.parameters.coefficients + self.link_step.reshape(self.precision.shape)

    @cached_property
    def freedom(self) -> np.ndarray:
        """The effective degrees of freedom of each coefficient, as (k, terms)."""
        variance = np.hstack([np.square(inverse_root(b)).sum(axis=0) for b in self._link_blocks])
        return np.maximum(1 - variance.reshape(self.precision.shape) * self.precision, 1e-9)

    @cached_property
    def expected(self) -> Profile:
        """By Gauss-Newton."""
        return self._profile(self.sums.gram[:, self._split :])

    def observed(self, floor: float) -> Profile:
        """With the exact Hessian if the round has it, kept over this share of the expected one.

        Turns within the subspace are often nearly free, so they keep the expected one.
        """
        expected, outside = self.expected, self.outside
        if self.sums.bending is None or not outside.size:
            return expected
        exact, excess, metric = self._bent
        if not is_positive(excess + (1 - floor) * metric):
            factor = cholesky(metric, np.zeros(len(metric)))
            root = inverse_root(factor)
            values, axes = np.linalg.eigh(root @ excess @ root.T)
            excess = factor @ axes * values.clip(floor - 1) @ (factor @ axes).T
        return exact._replace(hessian=expected.hessian + outside @ excess @ outside.T)

    @cached_property
    def _bent(self) -> tuple[Profile, np.ndarray, np.ndarray]:
        """The exact profile; and along `outside`, its excess curvature and the expected one."""
        expected, outside = self.expected, self.outside
        exact = self._profile(self.sums.gram[:, self._split :] - self.sums.bending)
        followed = outside
        if self.turns.size:
            followed = outside - self.turns @ self._turning(expected.hessian @ outside)
        metric = followed.T @ expected.hessian @ followed
        metric += np.eye(len(metric)) * (self.dispersion + 1e-9 * np.abs(metric).max())
        if self.loadings is not None:
            # The few rows behind a rare loading would bend it by their noise alone.
            common = np.linalg.inv(np.eye(len(self.loadings)) + self.loadings)
            followed = kron(np.eye(len(self.basis)), common) @ followed
        return exact, followed.T @ (exact.hessian - expected.hessian) @ followed, metric

    @cached_property
    def basis(self) -> np.ndarray:
        """The orthonormal rows nearest to the directions."""
        return polar(self.parameters.directions)

    @cached_property
    def turns(self) -> np.ndarray:
        """Orthonormal columns: the changes of the directions that stay in their span."""
        (d, q), directions = self.basis.shape, self.parameters.directions
        if d < 2 or self.parameters.is_flat or not self.may_turn:
            return np.empty((d * q, 0))
        within = np.linalg.qr((directions @ self.basis.T)[:, :, None], mode="complete")[0]
        turns = np.zeros((d, q, d, d - 1))
        turns[range(d), :, range(d)] = self.basis.T @ within[:, :, 1:]
        return turns.reshape(d * q, -1)

    @cached_property
    def outside(self) -> np.ndarray:
        """Orthonormal columns: the changes of the directions that move the subspace."""
        return kron(np.eye(len(self.basis)), complement(self.basis.T))

    @property
    def free_changes(self) -> np.ndarray:
        return np.hstack([self.outside, self.turns])

    @cached_property
    def mixing(self) -> np.ndarray:
        """(d·q, d·q): from a change of the orthonormal basis to one of the directions."""
        outside = np.eye(self.basis.shape[1]) - self.basis.T @ self.basis
        return kron(self.parameters.directions @ self.basis.T, outside)

    @cached_property
    def _turn_factor(self) -> np.ndarray:
        # A link that is the same along any axes leaves them free, so their steps need a bound.
        floor = np.full(self.turns.shape[1], self.dispersion * self.basis.size)
        return cholesky(self.turns.T @ self.expected.hessian @ self.turns, floor)

    def _turning(self, scores: np.ndarray) -> np.ndarray:
        """The turns that answer these scores of the directions."""
        crossed = self.turns.T @ scores
        return solve(self._turn_factor, crossed) if len(crossed) else crossed

    @cached_property
    def _stepping(self) -> tuple[Profile, np.ndarray, np.ndarray]:
        """The profile, the turn that it wants, and minus how that follows the other changes."""
        profile = self.observed(MIN_CURVATURE)
        return profile, self.turns @ self._turning(profile.score), self._turning(profile.hessian)

    @cached_property
    def model(self) -> Quadratic:
        profile, turn, following = self._stepping
        score = (profile.score - profile.hessian @ turn) @ self.mixing
        hessian = profile.hessian - profile.hessian @ self.turns @ following
        hessian = self.mixing.T @ hessian @ self.mixing
        score = score.reshape(self.basis.shape)
        return Quadratic(self.basis, score, hessian, self.dispersion, n_rows=self.n_rows)

    @property
    def distance_left(self) -> float:
        """The length of a Newton step, in standard errors."""
        change = newton_change(self.model)
        return max(self.model.standard_errors(change), self.move(self.basis).size)

    @property
    def turn_gain(self) -> float:
        profile, turn, _ = self._stepping
        return profile.score @ turn / self.dispersion

    def move(self, basis: np.ndarray, length: float = 1.0) -> Move:
        profile, turn, following = self._stepping
        facing = basis @ self.basis.T + 1e-12 * np.eye(len(basis))
        change = self.mixing @ np.linalg.solve(facing, basis).ravel()
        change += length * turn - self.turns @ (following @ change)
        link_change = length * self.link_step - profile.following @ change
        gain = max(self.link_score @ self.link_step + profile.score @ turn, 0)
        size = length * np.sqrt(gain / self.dispersion / self._split)
        return Move(self._shifted(link_change, change), gain * length * (2 - length), size)

    def _shifted(self, link_change: np.ndarray, change: np.ndarray) -> Parameters:
        old = self.parameters
        coefficients = old.coefficients + link_change.reshape(old.coefficients.shape)
        directions = old.directions + change.reshape(old.directions.shape)
        if old.is_flat and len(directions):
            # The slopes are a product of two factors, and it is in the product that η is linear.
            slopes = coefficients[:, old.linear] @ old.directions
            slopes += old.coefficients[:, old.linear] @ (directions - old.directions)
            leading = np.linalg.svd(slopes, full_matrices=False)[2][: len(directions)]
            directions = polar(directions @ leading.T) @ leading
            coefficients[:, old.linear] = slopes @ directions.T
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return replace(old, directions=directions, coefficients=coefficients)

    def _profile(self, columns: np.ndarray) -> Profile:
        """From the Hessian's columns of the directions."""
        directions, strength = self.parameters.directions, 2 * SEPARATION * self.dispersion
        cross, within = columns[: self._split], columns[self._split :]
        following = solve(self.link_factor, cross)
        apart = np.linalg.solve(directions @ directions.T, directions) - directions
        score = self.sums.score[self._split :] + strength * apart.ravel()
        # The prior's curvature along the turns, which is exact for orthogonal axes.
        stiffness = 2 * strength * (1 + np.abs(apart).max(initial=0)) ** 2
        hessian = within - cross.T @ following + stiffness * self.turns @ self.turns.T
        if self.loadings is not None and directions.size:
            score -= self.dispersion * (directions @ self.loadings).ravel()
            hessian += self.dispersion * kron(np.eye(len(directions)), self.loadings)
        return Profile(following, score - self.link_score @ following, hessian)

    @property
    def _split(self) -> int:
        return self.parameters.coefficients.size
