"""Rank many features by how much their slice means vary. A factor's columns count as one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._blocks.inverse_moments import Encoder, InverseMoments
from ..._blocks.moments import moments
from ..._data.graph.block import Block
from ..sparse.grouping import Features
from ..survey.first_read import Survey
from .spectrum import MomentMethod, standardise

MIN_SCREENED = 50  # this many features add little noise to the slice means, and are always kept


@dataclass(frozen=True)
class Margins(Features):
    """What is known of each feature alone, over the pilot or over all rows."""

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

    def slice_means(self, sums: InverseMoments) -> np.ndarray:
        """(slices, p): the standardised slice means, times the roots of the slices' shares."""
        return standardise(sums, self.total_weight)[1] @ self.standardiser

    def screen(self, means: np.ndarray, least: int = MIN_SCREENED) -> tuple[np.ndarray, int]:
        """The features by how much their slice means vary, and how many are worth keeping."""
        n_contrasts = max(int(means.any(axis=1).sum()) - self.n_responses, 1)
        thresholds = self.thresholds(n_contrasts, 1 / max(len(self.widths), 2))
        ratios = self.size * self.per_feature(np.sum(means**2, axis=0)) / thresholds
        return np.argsort(-ratios, kind="stable"), max(int(np.sum(ratios > 1)), least)


def screen_block(
    block: Block, feature_of: np.ndarray, method: MomentMethod, encode: Encoder
) -> tuple[np.ndarray, int]:
    margins = Margins.of_block(block, feature_of)
    return margins.screen(margins.slice_means(method.sums(block, mean=margins.mean, encode=encode)))


def squared_weights(block: Block) -> float:
    return len(block) if block.weight is None else block.weight @ block.weight
