"""Cut responses into slices of about equal weight that never separate equal values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_array

from .jit import In1, In2, Integers, Out2, kernel

_Labels = Annotated[np.ndarray, "int64[:, ::1]"]


@dataclass(frozen=True)
class Slices:
    """Each response is sliced on its own, so a row is in one slice for each."""

    tops: np.ndarray  # (m,) the largest value of each slice, response after response
    starts: np.ndarray  # (k + 1,) where each response's slices begin

    @classmethod
    def from_cuts(cls, cuts: list[np.ndarray]) -> "Slices":
        tops = [np.append(values, np.inf) for values in cuts]
        return cls(np.concatenate(tops), np.cumsum([0, *map(len, tops)]))

    @classmethod
    def of_classes(cls, n_classes: int) -> "Slices":
        """One slice for each of the codes 0, 1, ... of a single response."""
        return cls.from_cuts([np.arange(n_classes - 1.0)])

    @property
    def size(self) -> int:
        return len(self.tops)

    def labels(self, y: np.ndarray) -> np.ndarray:
        """The slices (n, k) that hold each row."""
        labels = np.empty(y.shape, np.int64)
        _locate(np.ascontiguousarray(y), self.tops, self.starts, labels)
        return labels

    def __call__(self, y: np.ndarray) -> csr_array:
        """The slices' indicators, (n, m)."""
        n, k = y.shape
        entries = np.ones(n * k), self.labels(y).ravel(), k * np.arange(n + 1)
        return csr_array(entries, shape=(n, self.size))

    def sums(
        self, labels: np.ndarray, X: np.ndarray, weight: np.ndarray, mean: np.ndarray
    ) -> np.ndarray:
        """For each slice, its number of rows, Σ w and Σ w (x − mean), as (m, 2 + p)."""
        sums = np.zeros((self.size, 2 + len(mean)))
        X, weight, mean = map(np.ascontiguousarray, (X, weight, mean))
        _add_by_label(labels, X, weight, mean, sums)
        return sums


def make_slices(y: np.ndarray, weight: np.ndarray | None, n_slices: int) -> Slices:
    """At most `n_slices` for each column of y, and fewer for few rows or few distinct values."""
    n_slices = min(n_slices, max(len(y) // 2, 2))
    return Slices.from_cuts([_cuts(values, weight, n_slices) for values in y.T])


def rows_by_label(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each of the non-negative labels that occurs, and its positions."""
    counts = np.bincount(labels)
    # NumPy sorts short integers in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    ends = np.cumsum(counts)
    for label in np.flatnonzero(counts).tolist():
        yield label, order[ends[label] - counts[label] : ends[label]]


def _cuts(y: np.ndarray, weight: np.ndarray | None, n_slices: int) -> np.ndarray:
    """The largest value of each slice but the last."""
    if weight is None:
        values, mass = np.unique(y, return_counts=True)
    else:
        values, positions = np.unique(y, return_inverse=True)
        mass = np.bincount(positions, weight)
    if len(values) == 1:  # a sample that missed a rare event, which may lie on either side
        return np.array([np.nextafter(values[0], -np.inf), values[0]])
    if len(values) <= n_slices:
        return values[:-1]

    # A heavy tie counts as one full slice and no more, which leaves the rest to the other values.
    heaviest = np.sort(np.partition(mass, -n_slices)[-n_slices:])[::-1]
    remaining = mass.sum() - np.cumsum(heaviest) + heaviest
    full = np.min(remaining / np.arange(n_slices, 0, -1))
    mass = np.minimum(mass, full)
    middles = np.cumsum(mass) - mass / 2
    # The margin keeps rounding from deciding the side of a value that lies right on a boundary.
    boundaries = full * (np.arange(1, n_slices) + 1e-9)
    return values[np.unique(np.searchsorted(middles, boundaries)) - 1]


@kernel
def _locate(y: In2, tops: In1, starts: Integers, labels: _Labels) -> None:
    """Bisect down to a few slices and count the rest, with no branch that depends on the value."""
    for i in range(len(y)):
        for j in range(y.shape[1]):
            value, low, length = y[i, j], starts[j], starts[j + 1] - starts[j]
            while length > 16:
                half = length >> 1
                low += half * (value > tops[np.uint64(low + half - 1)])
                length -= half
            label = low
            for top in range(low, low + length - 1):
                label += value > tops[np.uint64(top)]
            labels[i, j] = label


@kernel
def _add_by_label(labels: _Labels, X: In2, weight: In1, mean: In1, sums: Out2) -> None:
    for i in range(len(X)):
        w = weight[i]
        for response in range(labels.shape[1]):
            label = np.uint64(labels[i, response])
            sums[label, 0] += 1
            sums[label, 1] += w
            for j in range(len(mean)):
                sums[label, np.uint64(2 + j)] += w * (X[i, j] - mean[j])
