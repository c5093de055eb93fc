"""Rank many features by how much their slice means vary. A factor's columns count as one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from ..._blocks.inverse_moments import Encoder, InverseMoments
from ..._blocks.moments import moments
from ..._data.graph.block import Block
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale, whiten
from .spectrum import MomentMethod, standardise

MIN_SCREENED = 50  # this many features add little noise to the slice means, and are always kept


@dataclass(frozen=True)
class Margins:
    """What is known of each feature alone, over the pilot or over all rows."""

    feature_of: np.ndarray  # (p,) ascending; only the dummies of one factor share a feature
    mean: np.ndarray
    variance: np.ndarray
    total_weight: float
    size: float  # the number of equally weighted rows that would be as informative
    n_responses: int

    @classmethod
    def of_survey(cls, found: Survey, feature_of: np.ndarray, squared_weights: float) -> Self:
        size, k = found.total_weight**2 / squared_weights, found.rows.n_responses
        return cls(feature_of, found.mean, found.variance, found.total_weight, size, k)

    @classmethod
    def of_block(cls, block: Block, feature_of: np.ndarray) -> Self:
        X = moments(block.X, block.weight, diagonal=True)
        size, k = X.weight**2 / squared_weights(block), block.y.shape[1]
        return cls(feature_of, X.mean, X.covariance, X.weight, size, k)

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

    def per_feature(self, values: np.ndarray) -> np.ndarray:
        """Sums over each feature's columns."""
        return np.bincount(self.feature_of, values)

    def columns(self, features: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.feature_of, features))

    def leading(self, features: np.ndarray, n_columns: int) -> np.ndarray:
        """The first of the features, up to the one that makes `n_columns` columns."""
        widths = self.widths[features]
        return features[np.cumsum(widths) - widths < n_columns]

    def slice_means(self, sums: InverseMoments) -> np.ndarray:
        """(slices, p): the standardised slice means, times the roots of the slices' shares."""
        return standardise(sums, self.total_weight)[1] @ self.standardiser

    def screen(self, means: np.ndarray, least: int = MIN_SCREENED) -> tuple[np.ndarray, int]:
        """The features by how much their slice means vary, and how many are worth keeping."""
        n_contrasts = max(int(means.any(axis=1).sum()) - self.n_responses, 1)
        thresholds = self.thresholds(n_contrasts, 1 / max(len(self.widths), 2))
        ratios = self.size * self.per_feature(np.sum(means**2, axis=0)) / thresholds
        return np.argsort(-ratios, kind="stable"), max(int(np.sum(ratios > 1)), least)

    def thresholds(self, n_contrasts: int, level: float) -> np.ndarray:
        """For each feature, the upper quantile of χ² with this many degrees for each column."""
        ranks, positions = np.unique(self.per_feature(self.varies), return_inverse=True)
        return chdtri(n_contrasts * np.maximum(ranks, 1), level)[positions]


def screen_block(
    block: Block, feature_of: np.ndarray, method: MomentMethod, encode: Encoder
) -> tuple[np.ndarray, int]:
    margins = Margins.of_block(block, feature_of)
    return margins.screen(margins.slice_means(method.sums(block, mean=margins.mean, encode=encode)))


def squared_weights(block: Block) -> float:
    return len(block) if block.weight is None else block.weight @ block.weight
