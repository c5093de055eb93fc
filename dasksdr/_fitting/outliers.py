"""Working scales for features whose variance is set by a few gross values.

Measured in such a standard deviation, all other rows look alike, and no start or step would see
the feature's effect. The rows themselves stay as they are: the smoother distrusts lone ones.
"""

from dataclasses import dataclass

import numpy as np

from .._blocks.moments import moments
from .survey.first_read import Survey
from .survey.whitening import Whitening, feature_scale, whiten

# Values are clipped this many times the distance between these quantiles beyond them.
QUANTILES, REACH = [0.02, 0.98], 2.0
# That replaces a feature's moments if it cuts the variance by this factor.
VARIANCE_RATIO = 16.0
GLANCE_ROWS = 500


@dataclass(frozen=True)
class Tamed:
    """Every feature's moments: the exact ones, or those after clipping to finite limits."""

    mean: np.ndarray
    variance: np.ndarray
    limits: np.ndarray  # (2, p)

    @classmethod
    def of(cls, found: Survey) -> "Tamed":
        X, mean, variance = found.pilot.X, found.mean.copy(), found.variance.copy()
        limits = np.full((2, len(mean)), [[-np.inf], [np.inf]])
        glance = np.sort(X[:: len(X) // GLANCE_ROWS + 1], axis=0)
        middle = glance[-1 - len(glance) // 10] - glance[len(glance) // 10]
        for j in np.flatnonzero(variance > middle**2 / 2):
            lower, upper = np.quantile(X[:, j], QUANTILES)
            ends = lower - REACH * (upper - lower), upper + REACH * (upper - lower)
            clipped = X[:, j].clip(*ends)
            if upper > lower and variance[j] > VARIANCE_RATIO * clipped.var():
                mean[j], variance[j], limits[:, j] = clipped.mean(), clipped.var(), ends
        return cls(mean, variance, limits)

    def whitening(self, found: Survey, columns: np.ndarray) -> Whitening:
        """By the pilot's correlations. A feature that is constant there is left uncorrelated."""
        X, variance = found.pilot.X.take(columns, axis=1), self.variance[columns]
        covariance = moments(X.clip(*self.limits[:, columns], out=X), found.pilot.weight).covariance
        in_pilot = np.diag(covariance)
        stretch = np.sqrt(variance) / feature_scale(in_pilot)
        covariance = covariance * np.outer(stretch, stretch) + np.diag(variance * (in_pilot == 0))
        return whiten(self.mean[columns], covariance)


def working_whitening(found: Survey, exact: Whitening) -> Whitening:
    """The exact whitening, or if a feature needs it a tamed one of the same features."""
    tamed = Tamed.of(found)
    if np.isinf(tamed.limits[:, exact.kept]).all():
        return exact
    tamed.variance[exact.redundant] = 0
    whitening = tamed.whitening(found, np.arange(len(tamed.mean)))
    return whitening if len(whitening.kept) == len(exact.kept) else exact
