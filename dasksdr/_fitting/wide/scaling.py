"""The features on the scale at which a ridge treats them all alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..index.preparation import BULK, FAR, FENCE
from ..survey.first_read import Survey

# A level is scaled as a balanced dummy would be, so that rare levels are shrunk the most.
LEVEL_SCALE = 0.5
# A column has gross values if those far from its bulk multiply its variance by this much.
GROSS = 4.0


@dataclass(frozen=True)
class Scaling:
    """`matrix @ (x − mean)` has each feature in standard deviations, and every level of a factor.

    With the reference levels among them, nothing depends on which those are.
    """

    mean: np.ndarray  # (p,)
    matrix: sparse.csr_array  # (scaled features, p)
    gross: np.ndarray  # the columns that are scaled by their bulk, as they have gross values
    bulk_scale: np.ndarray  # of those

    @classmethod
    def of(cls, found: Survey, features: np.ndarray) -> "Scaling":
        is_level = found.encoding.is_level[features]
        mean, variance = _bulk_moments(found)
        gross = features[variance[features] < found.variance[features]]
        scale = np.where(is_level, LEVEL_SCALE, np.sqrt(variance[features]))
        factor = np.unique(found.encoding.feature_of[features[is_level]], return_inverse=True)[1]
        rows = np.append(np.arange(len(features)), len(features) + factor)
        values = np.append(1 / scale, np.full(len(factor), -1 / LEVEL_SCALE))
        entries = values, (rows, np.append(features, features[is_level]))
        matrix = sparse.csr_array(entries, shape=(rows.max() + 1, len(mean)))
        return cls(mean, matrix, gross, np.sqrt(variance[gross]))

    def weights(
        self, given: Callable[[np.ndarray], np.ndarray] | None, X: np.ndarray
    ) -> np.ndarray:
        """Any given weights, with less for the rows that gross values put far from all others."""
        distance = np.square((X[:, self.gross] - self.mean[self.gross]) / self.bulk_scale).sum(
            axis=1
        )
        limit = 5 * self.matrix.shape[0] + FAR**2
        return np.square(limit / np.maximum(distance, limit)) * (1 if given is None else given(X))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """(scaled features, n) from rows (n, p)."""
        return self.matrix @ np.subtract(X.T, self.mean[:, None], order="C")

    def to_columns(self, directions: np.ndarray) -> np.ndarray:
        """Directions (..., scaled features) in the user's units."""
        return _times(directions, self.matrix)

    def from_columns(self, totals: np.ndarray) -> np.ndarray:
        """Sums of centred rows (..., p), as the same sums of the scaled features."""
        return _times(totals, self.matrix.T)


def _bulk_moments(found: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance, without its gross values if it has any."""
    X = found.pilot.X[:: len(found.pilot) // 250 + 1]
    low, high = np.quantile(X, BULK, axis=0, method="nearest")
    inside = np.abs(X - (low + high) / 2) <= (FENCE + 0.5) * (high - low)
    mean, variance = X.mean(axis=0, where=inside), X.var(axis=0, where=inside)
    gross = (high > low) & ~found.encoding.is_discrete & (GROSS * variance < found.variance)
    return np.where(gross, mean, found.mean), np.where(gross, variance, found.variance)


def _times(values: np.ndarray, matrix: sparse.sparray) -> np.ndarray:
    product = values.reshape(-1, matrix.shape[0]) @ matrix
    return np.ascontiguousarray(product).reshape(*values.shape[:-1], matrix.shape[1])
