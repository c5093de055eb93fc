"""Standard errors and tests, from the covariance of the components."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.linalg import null_space

from .._solvers.anchors import identity_on
from .plan import Fit
from .problem import standardised
from .rare import rare_doubt
from .sandwich import sandwich


@dataclass(frozen=True)
class Inference:
    """An estimate and its covariance on the features in use, in their standard deviations."""

    features: np.ndarray  # (m,) positions
    scale: np.ndarray  # (m,) those standard deviations
    estimate: np.ndarray  # (d, m)
    covariance: np.ndarray  # (d, m, d, m)
    n_groups: int

    @classmethod
    def dense(cls, fit: Fit) -> "Inference":
        basis, to_features = fit.last.model.basis, standardised(fit.whitening)
        free = np.kron(np.eye(len(basis)), null_space(basis))
        covariance, n_groups = sandwich(fit.last, fit.whitening, free)
        moves = np.kron(np.eye(len(basis)), to_features) @ free
        covariance, kept = moves @ covariance @ moves.T, fit.whitening.kept
        if fit.prior is not None:
            doubt = rare_doubt((fit.prior / fit.whitening.scale**2)[kept], fit.last.terms.rows)
            covariance += np.diag(np.tile(doubt, len(basis)))
        covariance = covariance.reshape(basis.shape * 2)
        return cls(kept, fit.whitening.scale[kept], fit.basis @ to_features.T, covariance, n_groups)

    @property
    def degrees_of_freedom(self) -> float:
        return self.n_groups - 1 if self.n_groups else np.inf

    def anchored(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients with an identity block on `anchors`, and their standard errors."""
        coefficients = identity_on(self.estimate, anchors)
        left = np.linalg.inv(self.estimate[:, anchors])
        right = np.eye(len(self.features))
        right[:, anchors] -= coefficients.T
        partly = np.einsum("ca,cb,akbl->ckl", left, left, self.covariance, optimize=True)
        variances = np.einsum("cjl,jl->cj", right @ partly, right)
        return coefficients, np.sqrt(np.maximum(variances, 0))

    def feature_tests(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Wald statistics for a feature's loadings all being zero, their df and p-values."""
        d = len(self.estimate)
        # Only changes that turn the subspace count. Otherwise an anchor would have no variance.
        turning = np.eye(len(self.features)) - np.linalg.pinv(self.estimate) @ self.estimate
        blocks = np.einsum("akbj,kj->jab", self.covariance @ turning, turning)
        # An index that is one feature alone has no variance in that loading, to first order.
        blocks = blocks + np.eye(d) * (1e-12 * blocks.max() + 1e-30)
        loadings = self.estimate.T[:, :, None]
        statistic = (loadings * np.linalg.solve(blocks, loadings)).sum(axis=(1, 2))
        if self.n_groups:  # Hotelling's T², as the covariance rests on few clusters
            spare = self.n_groups - d
            p_value = stats.f.sf(statistic * spare / (d * (self.n_groups - 1)), d, spare)
        else:
            p_value = stats.chi2.sf(statistic, d)
        return statistic, np.full(len(statistic), d), p_value
