"""The proximal Lasso step: algorithm 2 of Zhu, Xu and Zhu."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import lars_path_gram

from .anchors import identity_on
from .newton import newton_change
from .quadratic import Quadratic, polar

# After this many rounds the penalty stays fixed, so that the support cannot cycle.
TUNING_ROUNDS = 3
CLEARANCE = 1.2


class Chart(NamedTuple):
    """A basis as standardised coefficients with an identity block; the rest are free."""

    coefficients: np.ndarray  # (d, q)
    free: np.ndarray  # (d, q) mask
    jacobian: np.ndarray  # (d·q, free) from changes of the free entries to changes of the basis

    @classmethod
    def at(cls, basis: np.ndarray, whiten: np.ndarray, anchors: np.ndarray) -> "Chart":
        standardised = basis @ whiten.T
        free = np.ones(basis.shape, dtype=bool)
        free[:, anchors] = False
        outside = np.linalg.inv(whiten) - basis.T @ (basis @ np.linalg.inv(whiten))
        jacobian = np.kron(standardised[:, anchors], outside)[:, free.ravel()]
        return cls(identity_on(standardised, anchors), free, jacobian)

    def least_squares(self, model: Quadratic) -> tuple[np.ndarray, np.ndarray]:
        """H and z, such that the model is ½·b'Hb − b'z in the free entries b."""
        gram = self.jacobian.T @ model.damped_hessian() @ self.jacobian
        return gram, gram @ self.coefficients[self.free] + self.jacobian.T @ model.score.ravel()

    def with_free(self, values: np.ndarray) -> np.ndarray:
        coefficients = self.coefficients.copy()
        coefficients[self.free] = values
        return coefficients


class Path(NamedTuple):
    alphas: np.ndarray  # (knots,) falling
    coefficients: np.ndarray  # (knots, d, q)
    criterion: np.ndarray  # (knots,)


def lasso_path(
    gram: np.ndarray, linear: np.ndarray, reach: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Knots λ and solutions (knots, free) of min ½·b'Hb − b'z + λ·Σ|b|/reach."""
    if not len(linear):
        return np.zeros(1), np.empty((1, 0))
    # LARS has absolute tolerances, so the problem is put in units where they mean the same always.
    unit = np.sqrt(noise / np.median(np.diag(gram) * reach**2 + 1e-300))
    scale = reach * unit
    knots, _, solutions = lars_path_gram(
        linear * scale / noise,
        gram * np.outer(scale, scale) / noise,
        n_samples=1,
        method="lasso",
        max_iter=10 * len(linear) + 10,
    )
    return knots * noise / unit, solutions.T * scale


def refit(gram: np.ndarray, linear: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The unpenalised solution on some of the entries."""
    values = np.zeros(len(linear))
    values[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], linear[kept])
    return values


@dataclass
class LassoStep:
    """Minimises loss / (2·total_weight) + alpha·Σ|b| / reach over the free entries b.

    The reach of an entry is 1, or for the adaptive penalty the size of its unpenalised estimate.
    """

    whiten: np.ndarray  # (q, q) from standardised features to whitened ones
    anchors: np.ndarray
    total_weight: float
    entry_cost: float  # what a nonzero entry adds to the criterion
    adaptive: bool
    given_alpha: float | None
    rounds: int = field(default=0, init=False)

    def __call__(self, model: Quadratic) -> np.ndarray:
        chart = Chart.at(model.basis, self.whiten, self.anchors)
        self.rounds += 1
        if self.rounds <= TUNING_ROUNDS:
            self._tune(chart, replace(model, damping=0.0))
        knots, solutions = lasso_path(*chart.least_squares(model), self.reach, model.dispersion)
        penalty = -self.alpha * self.total_weight
        values = np.array([np.interp(penalty, -knots, entry) for entry in solutions.T])
        self.coefficients = chart.with_free(values)
        return self._basis(self.coefficients, model)

    def _basis(self, coefficients: np.ndarray, model: Quadratic) -> np.ndarray:
        """The orthonormal bases of coefficients (..., d, q), turned to face the model's."""
        bases = polar(coefficients @ np.linalg.inv(self.whiten).T)
        return polar(model.basis @ bases.swapaxes(-1, -2)) @ bases

    def _tune(self, chart: Chart, model: Quadratic) -> None:
        gram, linear = chart.least_squares(model)
        unpenalised = np.linalg.solve(gram, linear)
        effects = np.ones(len(linear))
        if model.cluster_scores is not None:
            # How many times clustering multiplies each entry's variance, and so its bar for entry.
            inverse = np.linalg.inv(gram)
            variances = np.square(model.cluster_scores @ chart.jacobian @ inverse).sum(axis=0)
            effects = np.maximum(variances / (model.dispersion * inverse.diagonal()), 1)
        self.reach = np.abs(unpenalised) / effects if self.adaptive else np.ones(len(linear))
        knots, solutions = lasso_path(gram, linear, self.reach, model.dispersion)
        coefficients = np.stack([chart.with_free(values) for values in solutions])
        # Measured between subspaces: in the chart, dropping many features looks no worse than
        # rescaling the anchors, however much they hold together.
        judged = coefficients
        if self.adaptive:  # which is there to select, so a support is judged without its shrinkage
            judged = np.stack([chart.with_free(refit(gram, linear, b != 0)) for b in solutions])
        errors = model.tangent(self._basis(judged, model)) - newton_change(model)
        errors = errors.reshape(len(knots), -1)
        misfit = np.einsum("ka,ka->k", errors @ model.damped_hessian(), errors) / model.dispersion
        criterion = misfit + self.entry_cost * ((solutions != 0) @ effects)
        self.path = Path(knots / self.total_weight, coefficients, criterion)
        # The last of equals, which has the least shrinkage.
        alphas, best = self.path.alphas, np.flatnonzero(criterion <= criterion.min() + 1e-6)[-1]
        if self.given_alpha is None:
            # At the best knot the next entry is about to join, so stay a little clear of it.
            halfway = alphas[best - 1 : best + 1].mean() if best else np.inf
            self.alpha = float(min(CLEARANCE * alphas[best], halfway))
        elif best and self.given_alpha >= alphas[0]:
            raise ValueError(
                f"alpha={self.given_alpha:g} removes every feature but the anchors, which have no "
                f"penalty. Use a value under {alphas[0]:.3g}, or 'auto'."
            )
        else:
            self.alpha = self.given_alpha
