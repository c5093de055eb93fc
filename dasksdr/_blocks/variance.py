"""Models of var(y | x). Each maps features (n, p) to weights, the inverse variances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .link import Link
from .sample import Projection

Weights = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RampWeights:
    """A log variance that adds up ramps, each a covariate clipped to an interval.

    The covariates are linear in x, except that the last may be the fitted mean.
    """

    covariates: Projection
    mean: tuple[Projection, Link] | None
    ramps: list[tuple[int, float, float, float]]  # covariate, lower end, upper end, slope
    intercept: float
    floor: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        covariates = list(self.covariates(x))
        if self.mean is not None:
            project, link = self.mean
            covariates.append(link(project(x))[0])
        return self.of_covariates(covariates)

    def of_covariates(self, covariates: list[np.ndarray]) -> np.ndarray:
        log_weight = np.full(len(covariates[0]), -self.intercept)
        for covariate, lower, upper, slope in self.ramps:
            log_weight -= slope * np.clip(covariates[covariate], lower, upper)
        return np.exp(np.minimum(log_weight, -self.floor))


@dataclass(frozen=True)
class KernelWeights:
    """The paper's kernel smoother of squared residuals over all of x, through fixed centres.

    A row shares itself among the centres by a Gaussian kernel, which keeps the cost linear.
    """

    scaled: Projection  # to coordinates in which the bandwidth is 1
    centres: np.ndarray  # (m, q)
    sums: np.ndarray  # (m, 2) of squared residuals and of weights

    def shares(self, x: np.ndarray) -> np.ndarray:
        closeness = self.centres @ self.scaled(x) - np.square(self.centres).sum(axis=1)[:, None] / 2
        kernel = np.exp(closeness - closeness.max(axis=0))
        return kernel / kernel.sum(axis=0)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        squares, weights = self.sums.T @ self.shares(x)
        return weights / squares


def weights_from_variance(
    variance: Callable[[np.ndarray], np.ndarray], x: np.ndarray
) -> np.ndarray:
    """Call the user's function, and check what it returns."""
    values = np.asarray(variance(x), dtype=float)
    if values.shape not in [(len(x),), (len(x), 1)]:
        raise ValueError(
            f"The variance function must return one value for each row, but it gave shape "
            f"{values.shape} for {len(x)} rows."
        )
    if not np.all((values > 0) & (values < np.inf)):
        raise ValueError(
            "The variance function returned values that are zero, negative, infinite or NaN. "
            "It must give a positive variance for every row; clip it from below."
        )
    return 1 / values.ravel()
