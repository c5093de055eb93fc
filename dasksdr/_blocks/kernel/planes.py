"""Local-linear regression from kernel-weighted sums of products.

A row's terms are 1, the indices, the responses, and then any further features. The sums of their
weighted products give a least-squares plane and its residuals, with no need to see the rows again.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..jit import In1, In2, In3, Integers, Nodes, Out2, Out3, kernel
from .grid import Placement

# Slopes are shrunk as by this many rows of flat data, so that tied indices cannot blow them up.
RIDGE_ROWS = 0.03
# Rows whose products are formed together, few enough to stay in the cache.
STRIP = 32


class Planes(NamedTuple):
    """One for each response at each centre, written as the residuals' coefficients on the terms."""

    terms: np.ndarray  # (m,) those in use: 1, the regressors, the responses
    residual: np.ndarray  # (centres, k, m)
    trust: np.ndarray  # (centres,) falls to 0 where there are too few rows for the slopes

    @property
    def slopes(self) -> np.ndarray:
        """(centres, k, regressors)"""
        return -self.residual[:, :, 1 : -self.residual.shape[1]]


@dataclass(frozen=True)
class Products:
    """Which products are summed: those of each of the first `n_left` terms with all of them.

    The first channel is Σ w, and the last is Σ w², which with it tells the number of rows.
    """

    d: int
    k: int
    n_terms: int
    n_left: int

    @classmethod
    def of_indices(cls, d: int, k: int, n_others: int = 0) -> "Products":
        """For planes in the indices, and their residuals' products with the other features."""
        return cls(d, k, 1 + d + k + n_others, 1 + d + k)

    @classmethod
    def of_all(cls, d: int, k: int, n_others: int = 0) -> "Products":
        """For planes in the other features as well."""
        return cls(d, k, 1 + d + k + n_others, 1 + d + k + n_others)

    @property
    def size(self) -> int:
        return self.n_left * (2 * self.n_terms - self.n_left + 1) // 2 + 1

    @property
    def others(self) -> np.ndarray:
        return np.arange(1 + self.d + self.k, self.n_terms)

    @cached_property
    def channels(self) -> np.ndarray:
        """(n_left, n_terms) where the product of two terms is."""
        first, second = np.ogrid[: self.n_left, : self.n_terms]
        low, high = np.minimum(first, second), np.maximum(first, second)
        return low * (2 * self.n_terms - low - 1) // 2 + high

    def add(
        self, sums: np.ndarray, placement: Placement, terms: np.ndarray, weight: np.ndarray
    ) -> None:
        """Bin rows, given their terms (n_terms − 1, n) without the 1, into sums (nodes, size)."""
        _add_products(*placement, terms, weight, sums)

    def by_row(self, terms: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Each row's own products, as (n, size)."""
        terms, products = (
            np.vstack([np.ones(len(weight)), terms]),
            np.empty((self.size, len(weight))),
        )
        for a, first in enumerate(self.channels.diagonal()):
            np.multiply(weight * terms[a], terms[a:], out=products[first : first + len(terms) - a])
        products[-1] = np.square(weight)
        return products.T

    def planes(
        self, sums: np.ndarray, spread: float | np.ndarray, around: Planes | None = None
    ) -> Planes:
        """In the indices, under a kernel of this spread; or in all the features, `around` those.

        A feature that is constant near a centre, such as a dummy, then keeps the slope that the
        plane in the indices gives it.
        """
        regressors = np.append(np.arange(1, 1 + self.d), self.others[: None if around else 0])
        terms = np.concatenate([[0], regressors, 1 + self.d + np.arange(self.k)])
        ridge = RIDGE_ROWS * np.square(spread) * np.ones(len(regressors))
        residual = np.zeros((len(sums), self.k, len(terms)))
        if around:
            residual[:, :, 1 : 1 + self.d] = -around.slopes
        _planes(sums, self.channels[np.ix_(terms, terms)].ravel(), ridge, residual)
        rows = np.square(sums[:, 0]) / (sums[:, -1] + 1e-300)
        return Planes(terms, residual, np.clip(rows / (len(regressors) + 1) - 1, 0, 1))

    def crossed(self, sums: np.ndarray, planes: Planes, terms: np.ndarray) -> np.ndarray:
        """Σ w·residual·term, as (centres, k, terms), over the rows behind any sums."""
        crossed = np.zeros((len(sums), self.k, len(terms)))
        _crossed(sums, self.channels[np.ix_(planes.terms, terms)].ravel(), planes.residual, crossed)
        return crossed

    def squared_errors(self, sums: np.ndarray, planes: Planes) -> np.ndarray:
        """Σ w·residual² over those rows and the responses, as (centres,)."""
        crossed = self.crossed(sums, planes, planes.terms)
        return np.maximum(np.einsum("ckm,ckm->c", crossed, planes.residual), 0)


@kernel
def _add_products(nodes: Nodes, shares: In2, terms: In2, weight: In1, sums: Out2) -> None:
    m, size = len(terms) + 1, sums.shape[1]
    rows, products = np.ones((STRIP, m)), np.empty((STRIP, size))
    for start in range(0, len(weight), STRIP):
        count = min(STRIP, len(weight) - start)
        # Positions are unsigned, so that numba does not test for negative ones.
        for a in range(1, m):
            for i in range(count):
                rows[i, np.uint64(a)] = terms[np.uint64(a - 1), np.uint64(start + i)]
        for i in range(count):
            w, left, channel = weight[np.uint64(start + i)], np.uint64(0), np.uint64(0)
            while channel < np.uint64(size - 1):
                factor, length = w * rows[i, left], np.uint64(m) - left
                for b in range(length):
                    products[i, channel + b] = factor * rows[i, left + b]
                left, channel = left + np.uint64(1), channel + length
            products[i, channel] = w * w
        for corner in range(len(nodes)):
            for i in range(count):
                node, share = (
                    nodes[corner, np.uint64(start + i)],
                    shares[corner, np.uint64(start + i)],
                )
                for j in range(size):
                    sums[node, j] += share * products[i, j]


@kernel
def _planes(sums: In2, channels: Integers, ridge: In1, residual: Out3) -> None:
    """The ridge shrinks the slopes towards those that `residual` comes with."""
    k, m = residual.shape[1:]
    system = np.empty((m - k, m))
    for centre in range(len(sums)):
        if sums[centre, 0] <= 0:
            for j in range(k):
                residual[centre, j, m - k + j] = 1.0
            continue
        typical = sums[centre, -1] / sums[centre, 0]  # the weight of one row
        for a in range(m - k):
            for b in range(a, m):
                system[a, np.uint64(b)] = sums[centre, np.uint64(channels[np.uint64(a * m + b)])]
            for j in range(k if a else 0):
                system[a, m - k + j] -= typical * ridge[a - 1] * residual[centre, j, a]
        # Gaussian elimination on the upper triangle. The ridge keeps the pivots positive.
        for a in range(m - k):
            if a:
                system[a, a] = max(system[a, a], 0.0) + typical * ridge[a - 1] + 1e-300
            for b in range(a + 1, m - k):
                factor = system[a, b] / system[a, a]
                for c in range(np.uint64(b), np.uint64(m)):
                    system[b, c] -= factor * system[a, c]
        for j in range(k):
            residual[centre, j, m - k + j] = 1.0
            for a in range(m - k - 1, -1, -1):
                total = 0.0
                for c in range(np.uint64(a + 1), np.uint64(m)):
                    total += system[a, c] * residual[centre, j, c]
                residual[centre, j, a] = -total / system[a, a]


@kernel
def _crossed(sums: In2, channels: Integers, residual: In3, crossed: Out3) -> None:
    width = crossed.shape[2]
    for centre in range(len(sums)):
        for j in range(residual.shape[1]):
            for a in range(residual.shape[2]):
                factor = residual[centre, j, a]
                for b in range(width if factor else 0):
                    channel = np.uint64(channels[np.uint64(a * width + b)])
                    crossed[centre, j, b] += factor * sums[centre, channel]
