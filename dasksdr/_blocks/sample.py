"""Rows as the smoother sees them, and the maps that take them to indices and responses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

# Rows are worked on in tiles that fit in the cache. Larger temporaries would also be mapped afresh
# each time by the allocator of Dask's workers.
TILE_VALUES, TILE_ROWS = 100_000, (1000, 5000)


class Projection(NamedTuple):
    """The map from features (n, p) to centred indices (d, n)."""

    directions: np.ndarray  # (d, p)
    offset: np.ndarray  # (d, 1)

    @classmethod
    def about(cls, mean: np.ndarray, directions: np.ndarray) -> "Projection":
        return cls(directions, (directions @ mean)[:, None])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        indices = self.directions @ x.T
        indices -= self.offset
        return indices


@dataclass(frozen=True)
class Responses:
    """The map from y (n, k) to the standardised responses (rows, n) that are smoothed.

    These are y itself and, for the central subspace, ramps in y that stand for its distribution.
    """

    mean: np.ndarray  # (k, 1)
    scale: np.ndarray  # (k, 1)
    knots: np.ndarray | None = None  # (k, segments + 1, 1)
    mixing: Projection | None = None  # from the ramps to uncorrelated responses

    def ramps(self, y: np.ndarray) -> np.ndarray:
        assert self.knots is not None
        ramps = np.clip(y.T[:, None], self.knots[:, :-1], self.knots[:, 1:])
        return ramps.reshape(ramps.shape[0] * ramps.shape[1], len(y)).T

    def __call__(self, y: np.ndarray) -> np.ndarray:
        standardised = np.ascontiguousarray((y.T - self.mean) / self.scale)
        if self.mixing is None:
            return standardised
        return np.vstack([standardised, self.mixing(self.ramps(y))])


@dataclass(frozen=True)
class Sample:
    """Rows ready for smoothing."""

    x: np.ndarray  # (n, p) in the user's units
    y: np.ndarray  # (k, n)
    weight: np.ndarray  # (n,)
    emphasis: np.ndarray  # (k,) the weight of each response in the loss
    groups: np.ndarray | None = None  # (n,)
    max_information: float = np.inf  # rows whose w·|gradient|² is greater are trusted less

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: slice | np.ndarray) -> "Sample":
        groups = None if self.groups is None else self.groups[rows]
        y = np.ascontiguousarray(self.y[:, rows])
        return replace(self, x=self.x[rows], y=y, weight=self.weight[rows], groups=groups)

    def head(self, n: int) -> "Sample":
        return self if n >= len(self) else self.take(slice(n))

    def reweighted(self, factor: np.ndarray) -> "Sample":
        return replace(self, weight=self.weight * factor, max_information=np.inf)

    @cached_property
    def tiles(self) -> list["Sample"]:
        return [self.take(rows) for rows in tile_slices(*self.x.shape)]


def tile_slices(n_rows: int, n_features: int) -> list[slice]:
    """Equal slices that cover the rows; one empty slice if there are none."""
    most = min(max(TILE_VALUES // max(n_features, 1), TILE_ROWS[0]), TILE_ROWS[1])
    count = max(1, -(-n_rows // most))
    size = max(1, -(-n_rows // count))
    return [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]
