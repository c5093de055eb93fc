"""The link and the tests of a model that was first saved in format 1.

Saved models depend on this arithmetic, so it shares no code with the fits and must not change.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from .inference import Inference


@dataclass(frozen=True)
class NodeLink:
    """A plane at each node of a grid, blended by least squares between the nodes.

    It takes the place of a `Basis`, with one function for each response. A plane counts most where
    it was fitted: about its `anchor`, with the covariance root·root'. Interpolating only values
    would need far too many nodes beyond two indices.
    """

    # The nodes are evenly spaced in v / √(1 + (v / bound)²), where v = (index − centre) / scale.
    centre: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)
    bound: float
    first: np.ndarray  # (d,)
    step: np.ndarray  # (d,)
    shape: np.ndarray  # (d,)
    ridge: np.ndarray  # (d,) over `rows`, it is the part of a covariance that shrinks the slopes
    rows: np.ndarray  # (nodes,) about how many are near
    weight: np.ndarray  # (nodes,)
    anchor: np.ndarray  # (nodes, d)
    root: np.ndarray  # (nodes, d·(d + 1) / 2) a lower triangle by rows
    value: np.ndarray  # (nodes, k) at the anchor
    slope: np.ndarray  # (nodes, d, k)

    def __len__(self) -> int:
        return self.value.shape[1]

    def add_sums(
        self, indices: np.ndarray, coefficients: np.ndarray, eta: np.ndarray, gradient: np.ndarray
    ) -> None:
        """As `Basis.add_sums`. The gradient is that of the blended plane."""
        d = len(indices)
        nodes, shares = self._corners(indices)
        weight = shares * self.weight[nodes]
        weight /= weight.sum(axis=0)
        # About the row itself, so that nothing cancels however far out it lies.
        offsets = self.anchor[nodes] - indices.T
        points = np.concatenate([offsets, self.value[nodes]], axis=2)
        mean = np.einsum("cn,cna->na", weight, points)
        points -= mean
        moments = np.einsum("cna,cnb->nab", weight[:, :, None] * points[:, :, :d], points)
        for node, part in zip(nodes, weight, strict=True):
            moments += part[:, None, None] * self._moments[node]
        moments[:, range(d), range(d)] += self.ridge / (shares * self.rows[nodes]).sum(0)[:, None]
        within, across = moments[:, :, :d], moments[:, :, d:]
        slope = across / within if d == 1 else np.linalg.solve(within, across)
        eta += coefficients @ (mean[:, d:] - np.einsum("na,nak->nk", mean[:, :d], slope)).T
        if gradient.shape[1]:
            gradient += (slope @ coefficients.T).T

    @cached_property
    def _moments(self) -> np.ndarray:
        """At each node, the indices' covariance with themselves and with the plane's values."""
        n, d = self.anchor.shape
        root = np.zeros((n, d, d))
        root[:, *np.tril_indices(d)] = self.root
        covariance = root @ root.transpose(0, 2, 1)
        shrinkage = np.diag(self.ridge) / self.rows[:, None, None]
        return np.concatenate([covariance - shrinkage, covariance @ self.slope], axis=2)

    def _corners(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes (corners, n) of the simplex around each row, and the row's shares of them."""
        v = (indices.T - self.centre) / self.scale
        position = (v / np.sqrt(1 + (v / self.bound) ** 2) - self.first) / self.step
        resolved = self.shape > 1
        strides = (self.shape.prod() // self.shape.cumprod())[resolved]
        position = np.nan_to_num(position).clip(0, self.shape - 1 - 1e-9)[:, resolved]
        fractions, cells = np.modf(position)
        # From the cell's lowest corner along one axis after another, the largest fraction first.
        order = np.argsort(-fractions, axis=1)
        nodes = np.vstack([cells.astype(np.intp) @ strides, strides[order].T]).cumsum(axis=0)
        ordered = np.take_along_axis(fractions, order, axis=1).T
        return nodes, -np.diff(ordered, axis=0, prepend=1, append=0)


@dataclass(frozen=True)
class TurningInference(Inference):
    """Its covariance is only that of the changes that turn the subspace.

    Without that of the indices' scale, nothing can tell whether an anchor is too weak.
    """

    def identifies(self, anchors: np.ndarray, critical: float) -> bool:
        return True

    def test(self, columns: np.ndarray) -> tuple[float, int, float]:
        d = self.n_tested
        if len(columns) > 1:
            raise ValueError(
                "A model from dasksdr 0.1 can test only one feature at a time. Refit it."
            )
        if not d:
            return np.nan, 0, np.nan
        blocks = np.einsum("ajbj->jab", self.covariance)
        # An index that is one feature alone has no variance in that loading, to first order.
        block = blocks[columns[0]] + np.eye(d) * (1e-12 * blocks.max() + 1e-30)
        loadings = self.estimate[:, columns[0]]
        statistic = float(loadings @ np.linalg.solve(block, loadings))
        if not self.n_groups:
            return statistic, d, stats.chi2.sf(statistic, d)
        spare = self.n_groups - d
        return statistic, d, stats.f.sf(statistic * spare / (d * (self.n_groups - 1)), d, spare)
