"""The fitted link function, which predicts from indices."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .grid import BLUR_VARIANCE, Grid
from .local_linear import local_fit, n_moments
from .terms import Ranges

# Where data are thin, each node borrows this many rows' worth from a much wider neighbourhood.
BORROWED_ROWS, WIDENING_BLURS = 0.05, 4


@dataclass(frozen=True)
class Link:
    """A local-linear fit that is held constant beyond the indices and responses it has seen."""

    grid: Grid
    binned: np.ndarray  # (nodes, moments)
    index_range: np.ndarray  # (2, d, 1)
    response_range: np.ndarray  # (2, k, 1)

    @classmethod
    def of(cls, grid: Grid, binned: np.ndarray, ranges: Ranges) -> "Link":
        indices, responses = np.split(np.array(ranges)[:, :, None], [len(grid.shape)], axis=1)
        moments = binned[:, : n_moments(indices.shape[1], responses.shape[1])]
        return cls(grid, np.ascontiguousarray(moments), indices, responses)

    def first(self, k: int) -> "Link":
        """The link of the first k responses alone."""
        ends = np.concatenate([self.index_range, self.response_range[:, :k]], axis=1)
        return Link.of(self.grid, self.binned, Ranges(*ends[:, :, 0]))

    @cached_property
    def table(self) -> np.ndarray:
        table = wide = self.grid.blur(self.binned)
        widening = replace(self.grid, blur_variance=BLUR_VARIANCE)
        for _ in range(WIDENING_BLURS):
            wide = widening.blur(wide) / 2 ** np.count_nonzero(self.grid.shape > 1)
        wide = wide + 1e-9 * self.binned.sum(axis=0) / self.binned[:, 0].sum()
        return table + BORROWED_ROWS * wide / wide[:, :1]

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        """Fitted responses (k, n) at indices (d, n)."""
        indices = np.clip(indices, *self.index_range)
        zero = np.zeros((self.response_range.shape[1], indices.shape[1]))
        placement = self.grid.place(indices)
        fit = local_fit(self.table, placement, indices, zero, zero[0], self.grid.bandwidth)
        return np.clip(-fit.residual, *self.response_range)

    def at_nodes(self) -> np.ndarray:
        """Rough fitted responses (nodes, k), which are much cheaper to interpolate."""
        d, k = self.index_range.shape[1], self.response_range.shape[1]
        first_y = n_moments(d, 0)
        return self.table[:, first_y : n_moments(d, k) : d + 1] / self.table[:, 1:2]
