"""Weighted means and covariances that merge across blocks without losing precision."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.graph.sparse_rows import SparseRows
from .centring import centred_tiles


@dataclass(frozen=True)
class Moments:
    """The first two moments of some rows. Adding two gives those of all their rows."""

    weight: float
    mean: np.ndarray  # (p,)
    scatter: np.ndarray  # Σ w (x − mean)(x − mean)': (p, p), or only its diagonal

    @staticmethod
    def merge(parts: list["Moments"]) -> "Moments":
        return sum(parts[1:], parts[0])

    def __add__(self, other: "Moments") -> "Moments":
        if self.weight == 0 or other.weight == 0:
            return self if other.weight == 0 else other
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        between = np.outer(gap, gap) if self.scatter.ndim == 2 else gap**2
        scatter = self.scatter + other.scatter + self.weight * share * between
        return Moments(weight, self.mean + share * gap, scatter)

    @property
    def covariance(self) -> np.ndarray:
        """Divided by the total weight, so that a weight of 2 is the same as a repeated row."""
        return self.scatter / self.weight

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of the scatter."""
        return np.diag(self.scatter) if self.scatter.ndim == 2 else self.scatter

    def is_finite(self) -> bool:
        """Any NaN or infinity among the rows or weights makes this false."""
        return bool(np.isfinite(self.scatter).all())


class Extremes(NamedTuple):
    """The least and the greatest value of each column."""

    least: np.ndarray
    greatest: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Extremes | None":
        if not len(X):
            return None
        if isinstance(X, SparseRows):
            return cls(X.matrix.min(axis=0).toarray(), X.matrix.max(axis=0).toarray())
        # NumPy is 20 times faster on long rows, so short ones are laid end to end.
        p, together = X.shape[1], max(1, min(len(X), 1024 // X.shape[1]))
        whole = len(X) - len(X) % together
        long, rest = X[:whole].reshape(-1, together * p), X[whole:]
        least = np.vstack([long.min(axis=0).reshape(-1, p), rest]).min(axis=0)
        return cls(least, np.vstack([long.max(axis=0).reshape(-1, p), rest]).max(axis=0))

    @classmethod
    def merge(cls, parts: list["Extremes"]) -> "Extremes":
        least, greatest = zip(*parts, strict=True)
        return cls(np.min(least, axis=0), np.max(greatest, axis=0))


@np.errstate(invalid="ignore", over="ignore")
def moments(X: np.ndarray, weight: np.ndarray | None = None, *, diagonal: bool = False) -> Moments:
    """The moments of the rows of X. A constant column gets a scatter of exactly zero."""
    n, p = X.shape
    total = float(n if weight is None else weight.sum())
    sums, squares = np.zeros(p), np.zeros(p if diagonal else (p, p))
    if total == 0:
        return Moments(0.0, sums, squares)
    if isinstance(X, SparseRows) and diagonal:
        return _sparse_moments(X, np.ones(n) if weight is None else weight)
    origin = origin_of(X)
    for rows, tile in centred_tiles(X, origin):
        root = np.ones(len(tile)) if weight is None else np.sqrt(weight[rows])
        if weight is not None:
            tile *= root[:, None]
        sums += root @ tile
        squares += np.einsum("ij,ij->j", tile, tile) if diagonal else tile.T @ tile
        if not np.isfinite(sums).all():
            break  # the result already shows that there are bad values
    return about_mean(total, origin, sums, squares)


def origin_of(X: np.ndarray) -> np.ndarray:
    """Any origin near the mean prevents cancellation. This one is exact for a constant column."""
    return X[0] + (X[:: len(X) // 64 + 1] - X[0]).mean(axis=0)


def about_mean(total: float, origin: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> Moments:
    """From weighted sums about the origin. The `squares` are overwritten."""
    shift = sums / total
    squares -= shift * sums if squares.ndim == 1 else total * np.outer(shift, shift)
    return Moments(total, origin + shift, squares)


def _sparse_moments(X: SparseRows, weight: np.ndarray) -> Moments:
    """The zeros of a column all lie at the same distance from its origin."""
    values, columns, total = X.matrix.data, X.matrix.indices, float(weight.sum())
    is_full = np.bincount(columns, minlength=X.shape[1]) == len(X)
    origin = np.where(is_full, np.asarray(X[:1])[0], weight @ X / total)
    zeros = np.where(is_full, 0, total - weight @ X.with_values(np.ones(len(values))))
    gaps = values - origin[columns]
    sums = weight @ X.with_values(gaps) - zeros * origin
    squares = weight @ X.with_values(gaps**2) + zeros * origin**2
    return Moments(total, origin + sums / total, squares - sums**2 / total)
