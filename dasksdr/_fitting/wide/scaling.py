"""The features on the scale at which a ridge treats them all alike."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..survey.first_read import Survey

# A level is scaled as a balanced dummy would be, so that rare levels are shrunk the most.
LEVEL_SCALE = 0.5


@dataclass(frozen=True)
class Scaling:
    """`matrix @ (x − mean)` has each feature in standard deviations, and every level of a factor.

    With the reference levels among them, nothing depends on which those are.
    """

    mean: np.ndarray  # (p,)
    matrix: sparse.csr_array  # (scaled features, p)

    @classmethod
    def of(cls, found: Survey, features: np.ndarray) -> "Scaling":
        is_level = found.encoding.is_level[features]
        scale = np.where(is_level, LEVEL_SCALE, np.sqrt(found.variance[features]))
        factor = np.unique(found.encoding.feature_of[features[is_level]], return_inverse=True)[1]
        rows = np.append(np.arange(len(features)), len(features) + factor)
        values = np.append(1 / scale, np.full(len(factor), -1 / LEVEL_SCALE))
        entries = values, (rows, np.append(features, features[is_level]))
        return cls(found.mean, sparse.csr_array(entries, shape=(rows.max() + 1, len(found.mean))))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """(scaled features, n) from rows (n, p)."""
        return self.matrix @ np.subtract(X.T, self.mean[:, None], order="C")

    def to_columns(self, directions: np.ndarray) -> np.ndarray:
        """Directions (..., scaled features) in the user's units."""
        return _times(directions, self.matrix)

    def from_columns(self, totals: np.ndarray) -> np.ndarray:
        """Sums of centred rows (..., p), as the same sums of the scaled features."""
        return _times(totals, self.matrix.T)


def _times(values: np.ndarray, matrix: sparse.sparray) -> np.ndarray:
    product = values.reshape(-1, matrix.shape[0]) @ matrix
    return np.ascontiguousarray(product).reshape(*values.shape[:-1], matrix.shape[1])
