"""What rows add to the grid."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._data.graph.block import Block
from ..coordinates import Standardiser
from ..predictor import Sample, tiles_of
from ..spread import Range
from .grid import Grid
from .planes import Products

TILE_ROWS = 4096


@dataclass(frozen=True)
class Binning:
    grid: Grid
    products: Products
    frame: np.ndarray  # (·, q) orthonormal rows: the basis, and then any other features
    scale: np.ndarray  # (k, 1) the root of each response's weight in the loss

    @property
    def basis(self) -> np.ndarray:
        return self.frame[: self.products.d]

    @property
    def others(self) -> np.ndarray:
        return self.frame[self.products.d :]

    def __call__(self, tiles: Iterable[Sample]) -> np.ndarray:
        """The binned sums (nodes, channels)."""
        sums = np.zeros((self.grid.size, self.products.size))
        for rows in tiles:
            self.add(sums, rows)
        return sums

    def add(self, sums: np.ndarray, rows: Sample) -> None:
        d, k = self.products.d, self.products.k
        terms = np.empty((self.products.n_terms - 1, len(rows)))
        np.matmul(self.basis, rows.x, out=terms[:d])
        np.multiply(self.scale, rows.y, out=terms[d : d + k])
        np.matmul(self.others, rows.x, out=terms[d + k :])
        self.products.add(sums, self.grid.place(terms[:d]), terms, rows.weight)


class GridSums(NamedTuple):
    sums: np.ndarray  # (nodes, channels)
    ends: Range  # of the smooth link's indices, and then of the responses


@dataclass(frozen=True)
class BinningRound:
    """What a block of the data does in one round."""

    standardise: Standardiser
    binning: Binning
    axes: np.ndarray  # (d, q) those of the smooth link

    def __call__(self, block: Block) -> GridSums | None:
        sums, ends = self.binning([]), []
        for part in tiles_of(len(block), TILE_ROWS):
            rows = self.standardise(block.take(part))
            self.binning.add(sums, rows)
            ends.append(Range.of(np.vstack([self.axes @ rows.x, rows.y])))
        return GridSums(sums, Range.merge(ends)) if ends else None
