"""What rows add to the grid in one round."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._data.graph.block import Block
from ..families import Working
from ..predictor import Design, Sample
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
    max_information: float

    def __call__(self, block: Block) -> Any:
        # One table for the whole block: a table for each tile would cost more than the binning.
        sums = self.binning([])

        def add(_: Block, rows: Sample, design: Design, working: Working) -> None:
            information = row_information(design.gradient, working)
            self.binning.add(sums, bounded(rows, information, self.max_information))

        read = replace(self.link, extra=add)(block)
        return read and read._replace(extra=sums)


def row_information(gradient: np.ndarray, working: Working) -> np.ndarray:
    """weight·|gradient|²: how much each row has to say about the basis."""
    return np.einsum("kn,kdn,kdn->n", working.weight, gradient, gradient)


def bounded(rows: Sample, information: np.ndarray, most: float) -> Sample:
    """Weighed so that no row has more information than this."""
    return replace(rows, weight=rows.weight / np.maximum(information / most, 1))
