"""The map from a block of the user's data to a sample in working units."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._data.graph.block import Block
from .._data.graph.sparse_rows import SparseRows
from .jit import In1, In2, Out1, kernel
from .outcome import Outcome
from .predictor import Sample
from .units import Units


@dataclass(frozen=True)
class Coordinates:
    """`matrix @ (X[:, columns] − mean)` gives the features, the controls, and then any offset."""

    columns: np.ndarray  # (m,) ascending
    mean: np.ndarray  # (m,)
    matrix: np.ndarray  # (q + r or one more, m)
    n_features: int
    n_controls: int

    def __call__(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        if isinstance(X, SparseRows):
            values = np.ascontiguousarray(self.matrix @ X.matrix[:, self.columns].T)
        else:
            used = X if len(self.columns) == X.shape[1] else X.take(self.columns, axis=1)
            values = self.matrix @ used.T
        values -= (self.matrix @ self.mean)[:, None]
        return self.split(values)

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        end = self.n_features + self.n_controls
        offset = values[end] if end < len(values) else None
        return values[: self.n_features], values[self.n_features : end], offset

    @property
    def features(self) -> np.ndarray:
        return self.matrix[: self.n_features]

    @property
    def controls(self) -> np.ndarray:
        return self.matrix[self.n_features : self.n_features + self.n_controls]


@dataclass(frozen=True)
class LeverageBound:
    """Weighs down rows that lie so far out that they alone could set a coefficient.

    The weight depends on x alone, so the estimating equations stay unbiased.
    """

    counted: np.ndarray  # (q + r,) 1 for the coordinates that count, and 0 for those of dummies
    limit: float  # on the squared Mahalanobis distance

    def __call__(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        distance = np.zeros(x.shape[1])
        for values, counted in (x, self.counted[: len(x)]), (z, self.counted[len(x) :]):
            _add_squares(np.ascontiguousarray(values), counted, distance)
        # Squared, so that the pull of a gross value falls to nothing rather than to a constant.
        return np.square(self.limit / np.maximum(distance, self.limit))


@kernel
def _add_squares(values: In2, factors: In1, total: Out1) -> None:
    for j in range(len(values)):
        row, factor = values[j], factors[j]
        for i in range(len(total)):
            total[i] += factor * row[i] * row[i]


@dataclass(frozen=True)
class Standardiser:
    coordinates: Coordinates
    outcome: Outcome
    bound: LeverageBound
    units: Units = field(default_factory=Units)
    weight_scale: float = 1.0
    given_weights: Callable[[np.ndarray], np.ndarray] | None = None  # the user's, from X
    fitted_weights: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # from x and z

    def __call__(self, block: Block) -> Sample:
        x, z, offset = self.coordinates(block.X)
        weight = self.weight_scale * self.bound(x, z)
        if block.weight is not None:
            weight *= block.weight
        if self.given_weights is not None:
            weight *= self.given_weights(block.X)
        if self.fitted_weights is not None:
            weight *= self.fitted_weights(x, z)
        return Sample(x, z, offset, self.outcome(block.y), weight, self.units(block))
