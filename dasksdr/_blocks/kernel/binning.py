"""What rows add to the grid in one round."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._data.graph.block import Block
from ..predictor import Sample
from ..reading import Round
from .grid import Grid
from .planes import Products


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


@dataclass(frozen=True)
class BinningRound:
    """A round of the smooth link, with the binned sums as its extra."""

    link: Round
    binning: Binning

    def __call__(self, block: Block) -> Any:
        # One table for the whole block: a table for each tile would cost more than the binning.
        sums = self.binning([])
        read = replace(self.link, extra=lambda _, rows, *__: self.binning.add(sums, rows))(block)
        return read and read._replace(extra=sums)
