"""Sums that tell, at a cost linear in the number of columns, which of them follow some signals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.graph.block import Block
from .._data.graph.sparse_rows import SparseRows
from .centring import centred_tiles
from .families import Working
from .moments import Moments, moments
from .predictor import Design, Sample

# Columns are clipped at this many spreads before a test of their square, which has a long tail.
CLIP = 4.0


class Scores(NamedTuple):
    """For c signals s, the terms t of a model (1, its features, its controls) and all columns x."""

    products: np.ndarray  # (c, p) Σ s·x
    squares: np.ndarray  # (c, p) Σ s²·x²
    terms: np.ndarray  # (c, terms) Σ s·t
    total: np.ndarray  # (c,) Σ s²


@dataclass(frozen=True)
class Screen:
    """Takes each column about its centre and within a fence, so that no gross value hides it."""

    centre: np.ndarray  # (p,)
    spread: np.ndarray  # (p,) about the standard deviation of the bulk
    fence: np.ndarray  # (p,)

    def sums(
        self, X: np.ndarray, linear: np.ndarray, squared: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Σ f·x for each row f of `linear`, and Σ f·x² for each of `squared`."""
        if isinstance(X, SparseRows):  # whose centres are zero
            fence = self.fence[X.matrix.indices]
            values = X.matrix.data.clip(-fence, fence)
            return linear @ X.with_values(values), squared @ X.with_values(values**2)
        first, second = np.zeros((len(linear), X.shape[1])), np.zeros((len(squared), X.shape[1]))
        for rows, tile in centred_tiles(X, self.centre):
            np.maximum(np.minimum(tile, self.fence, out=tile), -self.fence, out=tile)
            first += linear[:, rows] @ tile
            second += squared[:, rows] @ np.square(tile, out=tile)
        return first, second

    def scores(self, X: np.ndarray, signals: np.ndarray, terms: np.ndarray) -> Scores:
        squares = np.square(signals)
        return Scores(*self.sums(X, signals, squares), signals @ terms.T, squares.sum(axis=1))

    def curvature(self, X: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """(c, p) χ² statistics for whether each column's square follows each signal."""
        signals = signals - signals.mean(axis=1, keepdims=True)
        factors = np.vstack([np.ones(len(X)), signals])
        sums, fourth = np.zeros((len(factors), X.shape[1])), np.zeros(X.shape[1])
        if isinstance(X, SparseRows):
            squares = np.minimum(X.matrix.data**2, (CLIP * self.spread[X.matrix.indices]) ** 2)
            sums, fourth = factors @ X.with_values(squares), factors[0] @ X.with_values(squares**2)
        else:
            for rows, tile in centred_tiles(X, self.centre):
                np.minimum(np.square(tile, out=tile), (CLIP * self.spread) ** 2, out=tile)
                sums += factors[:, rows] @ tile
                fourth += np.einsum("np,np->p", tile, tile)
        scatter = np.maximum(fourth - sums[0] ** 2 / len(X), 1e-9 * fourth)
        return sums[1:] ** 2 / (np.outer(signals.var(axis=1), scatter) + 1e-300)


def terms_of(rows: Sample) -> np.ndarray:
    return np.vstack([np.ones(len(rows)), rows.x, rows.z])


def pulls(design: Design, working: Working) -> np.ndarray:
    """The signals whose products with a column are its scores for each index, or for a first."""
    return design.along_indices(working.residual) if len(design.indices) else working.residual


@dataclass(frozen=True)
class RoundScreen:
    """What a round brings for the sparse fit."""

    screen: Screen | None  # None if no column is left to screen
    columns: np.ndarray  # the model's, with those that the pilot takes for redundant

    def __call__(
        self, block: Block, rows: Sample, design: Design, working: Working
    ) -> tuple[Scores | None, Moments]:
        X = block.X.take(self.columns, axis=1)
        scores = None
        if self.screen is not None:
            scores = self.screen.scores(block.X, pulls(design, working), terms_of(rows))
        return scores, moments(X, block.weight)


def index_moments(block: Block, rows: Sample, design: Design, working: Working) -> Moments:
    return moments(np.ascontiguousarray(design.indices.T), block.weight)
