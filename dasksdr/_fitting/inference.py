"""Standard errors and tests, from the covariance of the components."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from .._solvers.lasso import identity_on
from .plan import Fit
from .problem import standardised
from .sandwich import sandwich


@dataclass(frozen=True)
class Inference:
    """An estimate and its covariance on the features in use, in their standard deviations."""

    features: np.ndarray  # (m,) positions
    estimate: np.ndarray  # (d, m)
    covariance: np.ndarray  # (d, m, d, m)
    n_groups: int

    @classmethod
    def of(cls, fit: Fit, basis: np.ndarray, free: np.ndarray) -> "Inference":
        """For an estimate `basis` that was free to move along the columns of `free`."""
        whitening, (d, q) = fit.whitening, basis.shape
        covariance, n_groups = sandwich(fit.last, whitening, free)
        standardise = standardised(whitening)
        blocks = standardise @ covariance.reshape(d, q, d, q).transpose(0, 2, 1, 3) @ standardise.T
        return cls(whitening.kept, basis @ standardise.T, blocks.transpose(0, 2, 1, 3), n_groups)

    def among(self, kept: np.ndarray) -> "Inference":
        covariance = self.covariance[:, kept][..., kept]
        return Inference(self.features[kept], self.estimate[:, kept], covariance, self.n_groups)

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
        blocks = np.einsum("ajbj->jab", self.covariance)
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
