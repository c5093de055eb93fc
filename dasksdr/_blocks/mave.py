"""MAVE's sums G and H in linear time, with the grid's nodes as the centres of its local fits."""

import numpy as np

from .grid import Grid
from .local_linear import LocalFit, fit_at_means
from .products import pair_products, symmetric
from .smoother import Placed, Smoother


def node_trust(count: np.ndarray, d: int) -> np.ndarray:
    """Trims centres with too few neighbours for a local fit of d slopes."""
    return np.clip(count / (d + 1) - 1, 0, 1)


class MaveSmoother(Smoother):
    """A row's residual under every nearby centre's plane counts, not only under its own.

    With w_ij the normalised kernel and (a_j, b_j) the planes, row i has the curvature
    C = Σ_j w_ij·b_j·b_j' and the pull y_i·Σ_j w_ij·b_j − Σ_j w_ij·a_j·b_j − C·u_i. Each sum over j
    is a blurred table. A node stands for as many centres as there are rows binned at it.
    """

    def __init__(self, grid: Grid, binned: np.ndarray, emphasis: np.ndarray) -> None:
        super().__init__(grid, binned, emphasis)
        d, k = len(grid.shape), len(emphasis)
        occupied = np.flatnonzero(binned[:, 0])
        sums = self.table[occupied]
        planes = fit_at_means(sums, d, k, grid.bandwidth)
        intercept = (
            -planes.residual
            - np.einsum("kdn,nd->kn", planes.gradient, sums[:, 2 : 2 + d]) / sums[:, 1]
        )
        share = binned[occupied, 1] / sums[:, 1] * node_trust(sums[:, 0], d)
        root = np.sqrt(emphasis[:, None] * share)[:, None]
        slope = planes.gradient * root**2
        fields = [
            slope.reshape(k * d, -1),
            np.einsum("kdn,kn->dn", slope, intercept),
            pair_products(planes.gradient * root),
        ]
        spread = np.zeros((grid.size, sum(map(len, fields))))
        spread[occupied] = np.concatenate(fields).T
        self.fields = grid.blur(spread)

    @staticmethod
    def values_per_node(d: int, k: int, p: int) -> int:
        return Smoother.values_per_node(d, k, p) + (k + 1) * d + d * (d + 1) // 2

    def pulls(self, tile: Placed, fit: LocalFit) -> tuple[np.ndarray, np.ndarray]:
        (k, n), d = tile.rows.y.shape, len(tile.indices)
        weight = tile.rows.weight * fit.trust
        fields = np.multiply(tile.placement.gather(self.fields).T, weight, order="C")
        slope, shift, curvature = np.split(fields, [k * d, k * d + d])
        pull = np.einsum("kdn,kn->dn", slope.reshape(k, d, n), tile.rows.y) - shift
        return pull - np.einsum("abn,bn->an", symmetric(curvature, d), tile.indices), curvature
