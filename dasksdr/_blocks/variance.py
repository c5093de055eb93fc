"""Models of var(y | x). Each maps features (n, p) to weights, the inverse variances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .grid import Grid
from .jit import In2, Out1, kernel
from .sample import Projection

Weights = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RampWeights:
    """A log variance that adds up ramps, each a covariate clipped to an interval.

    The covariates are linear in x, except that the last may be the fitted mean.
    """

    covariates: Projection
    mean: tuple[Grid, np.ndarray] | None  # a table of it, over the first covariates
    ramps: np.ndarray  # (ramps, 4) covariate, lower end, upper end, slope
    intercept: float
    floor: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        covariates = self.covariates(x)
        if self.mean is not None:
            grid, table = self.mean
            fitted = grid.place(covariates[: len(grid.shape)]).gather(table)
            covariates = np.concatenate([covariates, fitted.T])
        return self.of_covariates(covariates)

    def of_covariates(self, covariates: np.ndarray) -> np.ndarray:
        log_weight = np.full(covariates.shape[1], -self.intercept)
        _subtract_ramps(covariates, self.ramps, log_weight)
        return np.exp(np.minimum(log_weight, -self.floor, out=log_weight), out=log_weight)


@kernel
def _subtract_ramps(covariates: In2, ramps: In2, total: Out1) -> None:
    for r in range(len(ramps)):
        values, lower, upper, slope = (
            covariates[int(ramps[r, 0])],
            ramps[r, 1],
            ramps[r, 2],
            ramps[r, 3],
        )
        for i in range(len(total)):
            total[i] -= slope * min(max(values[i], lower), upper)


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
