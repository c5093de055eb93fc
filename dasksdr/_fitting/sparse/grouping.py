"""Features as groups of columns: one for a number, and for a factor one less than its levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from ..survey.whitening import feature_scale, whiten


@dataclass(frozen=True)
class Features:
    feature_of: np.ndarray  # (p,) ascending without gaps; only a factor's dummies share a feature
    mean: np.ndarray
    variance: np.ndarray

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of columns of each feature."""
        return np.bincount(self.feature_of)

    @cached_property
    def standardiser(self) -> sparse.csr_array:
        """The (p, p) map to columns that are orthonormal within each feature, or else zero.

        Another reference level only rotates a factor's columns, which no norm of them notices.
        """
        diagonal = (self.variance > 0) / feature_scale(self.variance)
        blocks, done = [], 0
        for feature in np.flatnonzero(self.widths > 1):
            start, stop = np.searchsorted(self.feature_of, [feature, feature + 1])
            shares, varies = self.mean[start:stop], self.variance[start:stop] > 0
            covariance = (np.diag(shares) - np.outer(shares, shares)) * np.outer(varies, varies)
            whitening, block = whiten(shares, covariance), np.zeros_like(covariance)
            block[:, whitening.kept] = whitening.matrix
            blocks += [sparse.diags_array(diagonal[done:start]), block]
            done = stop
        return sparse.csr_array(sparse.block_diag([*blocks, sparse.diags_array(diagonal[done:])]))

    @cached_property
    def varies(self) -> np.ndarray:
        """A mask of the standardised columns that are not zero."""
        return self.standardiser.diagonal() != 0

    @cached_property
    def ranks(self) -> np.ndarray:
        """How many of each feature's columns vary."""
        return self.per_feature(self.varies)

    def per_feature(self, values: np.ndarray) -> np.ndarray:
        """Sums over each feature's columns, which run along the last axis."""
        return np.add.reduceat(values, np.cumsum(self.widths) - self.widths, axis=-1, dtype=float)

    def columns(self, features: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.feature_of, features))

    def leading(self, features: np.ndarray, n_columns: int) -> np.ndarray:
        """The first of the features, up to the one that makes `n_columns` columns."""
        widths = self.widths[features]
        return features[np.cumsum(widths) - widths < n_columns]

    def within(self, ranking: np.ndarray, n_columns: int, room: int) -> np.ndarray:
        """The best features, with about `n_columns` columns and no more than `room`."""
        features = self.leading(ranking[self.widths[ranking] <= room], n_columns)
        return features[np.cumsum(self.widths[features]) <= room]

    def weights(self, level: float) -> np.ndarray:
        """Of the features in a penalty that a useless one passes with this chance, if a number."""
        return np.sqrt(self.thresholds(1, level) / chdtri(1, level))

    def thresholds(self, n_contrasts: int, level: float) -> np.ndarray:
        """For each feature, the upper quantile of χ² with this many degrees for each column."""
        ranks, positions = np.unique(self.ranks, return_inverse=True)
        return chdtri(n_contrasts * np.maximum(ranks, 1), level)[positions]
