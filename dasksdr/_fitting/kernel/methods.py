"""From the binned sums of a round to the quadratic model of MAVE or of OPG.

The grid's nodes are the centres of the local fits. Each stands for as many centres as there are
rows binned at it.
"""

from itertools import combinations_with_replacement

import numpy as np

from ..._blocks.kernel.binning import Binning
from ..._blocks.predictor import Sample
from ..._solvers.linalg import kron


class LocalFits:
    """A plane in the indices at each node that has rows."""

    def __init__(self, binning: Binning, binned: np.ndarray) -> None:
        self.binning, self.binned, self.table = binning, binned, binning.grid.blur(binned)
        self.nodes = np.flatnonzero(binned[:, 0])
        self.sums, self.mass = self.table[self.nodes], binned[self.nodes, 0]
        self.planes = binning.products.planes(self.sums, binning.grid.bandwidth)
        # Of a centre's sums in the total, as the kernel's weights at a centre add up to one.
        self.share = self.planes.trust * self.mass / self.sums[:, 0]

    @property
    def trusted(self) -> float:
        """The share of the rows that have enough neighbours."""
        return self.planes.trust @ self.mass / self.mass.sum()

    @property
    def loss(self) -> float:
        """MAVE's objective, scaled up from the trusted centres to all."""
        errors = self.binning.products.squared_errors(self.sums, self.planes)
        return self.share @ errors / (self.trusted + 1e-300)

    @property
    def slopes(self) -> np.ndarray:
        """Σ weight·gradient·gradient', as (d, d)."""
        return _outer(self.planes.slopes, self.planes.trust * self.mass)


def mave_score(fits: LocalFits) -> np.ndarray:
    """G − H·vec(B) of Ma, Jiang and Ku, outside the subspace.

    A plane's residuals sum to zero, so it does not matter where the features are centred.
    """
    products, planes = fits.binning.products, fits.planes
    crossed = products.crossed(fits.sums, planes, products.others)
    pulls = planes.slopes * fits.share[:, None, None]
    return np.tensordot(pulls, crossed, ([0, 1], [0, 1])) @ fits.binning.others


def mave_hessian(fits: LocalFits, rows: Sample) -> np.ndarray:
    """These rows' part of their H, with the features centred on their local mean."""
    binning, slopes = fits.binning, fits.planes.slopes
    grid, others, d = binning.grid, binning.others, binning.products.d
    first, second = np.array(list(combinations_with_replacement(range(d), 2))).T
    curvature = np.zeros((grid.size, len(first)))
    curvature[fits.nodes] = (slopes[..., first] * slopes[..., second]).sum(1) * fits.share[:, None]
    means = fits.table[:, binning.products.others] / (fits.table[:, :1] + 1e-300)
    table = np.hstack([grid.blur(curvature), means])

    grams = np.zeros((len(first), len(others), len(others)))
    for tile in rows.tiles:
        local = grid.place(binning.basis @ tile.x).gather(table).T
        centred = others @ tile.x - local[len(first) :]
        for gram, factor in zip(grams, local[: len(first)] * tile.weight, strict=True):
            gram += (centred * factor) @ centred.T
    blocks = np.empty((d, d, *(others.shape[1],) * 2))
    blocks[first, second] = blocks[second, first] = others.T @ grams @ others
    return blocks.transpose(0, 2, 1, 3).reshape(binning.basis.size, -1)


def opg_equations(fits: LocalFits) -> tuple[np.ndarray, np.ndarray]:
    """A score and a Hessian whose step is the power method's on the gradients' outer product."""
    binning, d, others = fits.binning, fits.binning.products.d, fits.binning.others
    planes = binning.products.planes(fits.sums, binning.grid.bandwidth.min(), fits.planes)
    outer = _outer(planes.slopes, planes.trust * fits.mass)
    return outer[:d, d:] @ others, kron(outer[:d, :d], others.T @ others)


def _outer(slopes: np.ndarray, mass: np.ndarray) -> np.ndarray:
    return np.tensordot(slopes * mass[:, None, None], slopes, ([0, 1], [0, 1]))
