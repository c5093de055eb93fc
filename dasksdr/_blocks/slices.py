"""Cut responses into slices of about equal weight that never separate equal values."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Slices:
    """Each response is sliced on its own, so a row is in one slice for each."""

    edges: tuple[np.ndarray, ...]  # for each response, from -inf to inf

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """Which slices hold each row, as (slices, n) booleans."""
        members = []
        for values, edges in zip(np.ascontiguousarray(y.T), self.edges, strict=True):
            above = values > edges[:, None]
            members.append(above[:-1] ^ above[1:])
        return np.concatenate(members)


def make_slices(y: np.ndarray, weight: np.ndarray | None, n_slices: int) -> Slices:
    """At most `n_slices` for each column of y, and fewer for few rows or few distinct values."""
    n_slices = min(n_slices, max(len(y) // 2, 2))
    return Slices(tuple(np.r_[-np.inf, _cuts(values, weight, n_slices), np.inf] for values in y.T))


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
