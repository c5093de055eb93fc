"""Models of var(y | x). Each maps whitened features and controls to weights, their inverses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .jit import In2, Out1, kernel

Weights = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RampWeights:
    """A log variance that adds up ramps, each a linear covariate clipped to an interval."""

    covariates: np.ndarray  # (covariates, q + r)
    ramps: np.ndarray  # (ramps, 4) covariate, lower end, upper end, slope
    intercept: float
    floor: float

    def __call__(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        log_weight = np.full(x.shape[1], -self.intercept)
        subtract_ramps(
            self.covariates @ (np.vstack([x, z]) if len(z) else x), self.ramps, log_weight
        )
        return np.exp(np.minimum(log_weight, -self.floor, out=log_weight), out=log_weight)


@kernel
def subtract_ramps(covariates: In2, ramps: In2, total: Out1) -> None:
    for r in range(len(ramps)):
        values = covariates[int(ramps[r, 0])]
        lower, upper, slope = ramps[r, 1], ramps[r, 2], ramps[r, 3]
        for i in range(len(total)):
            total[i] -= slope * min(max(values[i], lower), upper)


@dataclass(frozen=True)
class KernelWeights:
    """The paper's kernel smoother of squared residuals over all of x, through fixed centres.

    A row shares itself among the centres by a Gaussian kernel, which keeps the cost linear.
    """

    bandwidth: float
    centres: np.ndarray  # (m, q)
    sums: np.ndarray  # (m, 2) of squared residuals and of weights

    def shares(self, x: np.ndarray) -> np.ndarray:
        closeness = self.centres @ x - np.square(self.centres).sum(axis=1)[:, None] / 2
        kernel = np.exp((closeness - closeness.max(axis=0)) / self.bandwidth**2)
        return kernel / kernel.sum(axis=0)

    def __call__(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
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
