"""The kernel's axes and bandwidths, in robust standard deviations of each index."""

import functools
from typing import NamedTuple

import numpy as np

from ..._blocks.kernel.binning import Binning
from ..._blocks.kernel.grid import Extent
from ..._blocks.kernel.planes import Products
from ..._solvers.quadratic import leading
from ..index.problem import Problem
from ..selection.held_out import Folds
from ..stages.plan import FLAT_BANDWIDTH

SEARCH_FACTOR = 1.5
# The kernel is at most this many times longer than wide. More would blur interactions away.
MAX_ELONGATION = 3.5
# The directions rest on the link's gradient, which wants more smoothing than the link does.
GRADIENT_ALLOWANCE = 1.1
# Each block sends a table of the grid's sums, which this keeps to 16 MB.
MAX_GRID_VALUES = 2_000_000
MAX_NODES_PER_ROW = 10


class Window(NamedTuple):
    basis: np.ndarray  # (d, q) orthonormal rows, along the kernel's axes
    bandwidth: np.ndarray  # (d,)

    def for_more_rows(self, growth: float) -> "Window":
        """At the rate that is best for the link."""
        return self._replace(bandwidth=self.bandwidth * growth ** (-1 / (4 + len(self.basis))))


def max_nodes(products: Products, n_rows: int) -> int:
    return min(MAX_GRID_VALUES // products.size, MAX_NODES_PER_ROW * n_rows)


def shaped(basis: np.ndarray, gradient: np.ndarray, weight: np.ndarray) -> Window:
    """Longest along the axes on which a gradient (k, d, n), with weights (k, n), varies least."""
    mean = np.einsum("kdn,kn->kd", gradient, weight) / weight.sum(axis=1)[:, None]
    centred = gradient - mean[:, :, None]
    variation, axes = leading(np.tensordot(centred * weight[:, None], centred, ([0, 2], [0, 2])))
    stretch = np.maximum(variation / (variation[0] + 1e-300), MAX_ELONGATION**-2) ** -0.5
    return Window(axes @ basis, stretch / np.exp(np.log(stretch).mean()))


def cross_validate(problem: Problem, window: Window) -> Window:
    """The multiple of a window of unit size whose planes best predict held-out units."""
    basis, guess = window.for_more_rows(len(problem))
    products = Products.of_indices(len(basis), problem.n_outputs)
    extent, most = Extent.of(basis @ problem.sample.x), max_nodes(products, len(problem))
    parts, scale = Folds(problem).parts, np.sqrt(problem.likelihood.precision)

    @functools.cache
    def loss(power: int) -> float:
        grid = extent.grid(guess * SEARCH_FACTOR**power, most)
        binned = [Binning(grid, products, basis, scale)([part.sample]) for part in parts]
        total, kept, others = sum(binned), [], []
        for own in binned:
            nodes = np.flatnonzero(own[:, 0])
            kept.append(own[nodes])
            others.append(grid.blur(total - own)[nodes])
        held_out, planes = np.vstack(kept), products.planes(np.vstack(others), grid.bandwidth)
        # Over the trusted rows' share once for their mean, and again for the information lost.
        trusted = planes.trust @ held_out[:, 0]
        errors = planes.trust @ products.squared_errors(held_out, planes)
        return errors / trusted**2 if trusted > 0 else np.inf

    best, widest = 0, np.log(FLAT_BANDWIDTH / guess.min()) / np.log(SEARCH_FACTOR)
    finest = extent.grid(guess / 1e4, most).bandwidth[0]
    while guess[0] * SEARCH_FACTOR**best > finest and loss(best - 1) < loss(best):
        best -= 1
    while best < widest and loss(best + 1) <= loss(best):
        best += 1
    # The bottom of the parabola through the best and its neighbours.
    below, above = loss(best - 1) - loss(best), loss(best + 1) - loss(best)
    shift = (below - above) / (below + above) / 2 if 0 < below < np.inf and above > 0 else 0
    return Window(basis, guess * GRADIENT_ALLOWANCE * SEARCH_FACTOR ** min(best + shift, widest))
