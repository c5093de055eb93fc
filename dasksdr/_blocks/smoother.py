"""The smoother built from binned moments, and the terms that rows get from it."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from .grid import Grid, Placement
from .local_linear import LocalFit, add_moments, local_fit, n_moments
from .products import centred_products, pair_products, pulls_of, symmetric
from .sample import Sample
from .terms import GroupScores, Terms, Wanted, add_terms

# A row this many robust standard deviations out takes no part. It would swamp the sums of its
# neighbours at the grid's edge.
FAR = 1000.0


class Placed(NamedTuple):
    """A tile of rows with their indices and their place on a grid."""

    rows: Sample
    indices: np.ndarray
    placement: Placement


def place(grid: Grid, rows: Sample, indices: np.ndarray) -> Placed:
    placement, reach = grid.place(indices), FAR * np.abs(grid.scale)
    if max(indices.max(), -indices.min()) > (reach - np.abs(grid.centre)).min():
        far = np.abs(indices - grid.centre[:, None]) > reach[:, None]
        placement.shares[:, far.any(axis=0)] = 0
    return Placed(rows, indices, placement)


def empty_bins(grid: Grid, k: int, n_features: int) -> np.ndarray:
    return np.zeros((grid.size, n_moments(len(grid.shape), k) + n_features))


def bin_tile(tile: Placed, binned: np.ndarray) -> None:
    """Add the tile's moments to `binned`, with w·x if it has room for them."""
    rows = tile.rows
    with_features = binned.shape[1] > n_moments(len(tile.indices), len(rows.y))
    x = rows.x if with_features else None
    add_moments(binned, tile.placement, tile.indices, rows.y, rows.weight, x)


def bin_tiles(grid: Grid, tiles: list[Placed], with_features: bool) -> np.ndarray:
    rows = tiles[0].rows
    binned = empty_bins(grid, len(rows.y), rows.x.shape[1] if with_features else 0)
    for tile in tiles:
        bin_tile(tile, binned)
    return binned


def squared_errors(fit: LocalFit, emphasis: np.ndarray) -> np.ndarray:
    return np.einsum("k,kn,kn->n", emphasis, fit.residual, fit.residual)


def information(fit: LocalFit, rows: Sample) -> np.ndarray:
    """How much each row has to say about the basis."""
    return rows.weight * np.einsum("k,kdn,kdn->n", rows.emphasis, fit.gradient, fit.gradient)


class Smoother:
    """The local-linear link, with the score of the semiparametric estimating equations."""

    def __init__(self, grid: Grid, binned: np.ndarray, emphasis: np.ndarray) -> None:
        self.grid, self.emphasis, self.table = grid, emphasis, grid.blur(binned)

    @classmethod
    def of(cls, grid: Grid, tiles: list[Placed], with_features: bool = True) -> "Smoother":
        return cls(grid, bin_tiles(grid, tiles, with_features), tiles[0].rows.emphasis)

    @classmethod
    def own_terms(cls, grid: Grid, tiles: list[Placed], wanted: Wanted) -> Terms:
        """The terms of some rows under the smoother of those same rows."""
        binned = bin_tiles(grid, tiles, with_features=True)
        smoother = cls(grid, binned, tiles[0].rows.emphasis)
        terms = add_terms(smoother.terms(tile, wanted)[0] for tile in tiles)
        terms.binned = binned
        return terms

    @staticmethod
    def values_per_node(d: int, k: int, p: int) -> int:
        return n_moments(d, k) + p

    def fit(self, tile: Placed) -> LocalFit:
        """The leave-one-out fit at each row."""
        rows, indices, placement = tile
        fit = local_fit(self.table, placement, indices, rows.y, rows.weight, self.grid.bandwidth)
        if rows.max_information < np.inf:
            fit.trust[:] /= np.maximum(information(fit, rows) / rows.max_information, 1)
        return fit

    def pulls(self, tile: Placed, fit: LocalFit) -> tuple[np.ndarray, np.ndarray]:
        """Each row's pull (d, n) and curvature (pairs, n); see `Terms`."""
        return pulls_of(fit, tile.rows.weight, self.emphasis)

    def terms(self, tile: Placed, wanted: Wanted) -> tuple[Terms, np.ndarray]:
        """The tile's sums, and its rows' pulls."""
        rows, fit = tile.rows, self.fit(tile)
        pull, curvature = self.pulls(tile, fit)
        d, pairs = len(pull), len(curvature) * wanted.hessian
        products = partial(centred_products, self.table, tile.placement, rows.x, rows.weight)
        gram_weights, group_scores = curvature[:pairs], None
        if wanted.sandwich and rows.groups is not None:
            codes, groups = np.unique(rows.groups, return_inverse=True)
            trace = np.trace(symmetric(curvature, d))
            scores, grams = products(np.vstack([pull, trace]), gram_weights, groups)
            mass = np.bincount(groups, trace)
            group_scores = GroupScores(codes, scores[:, :d], scores[:, d], mass)
        else:
            if wanted.sandwich:
                gram_weights = np.concatenate([gram_weights, pair_products(pull[None])])
            scores, grams = products(pull, gram_weights)
        terms = Terms(
            rows=len(rows),
            trust=fit.trust.sum(),
            loss=(rows.weight * fit.trust) @ squared_errors(fit, self.emphasis),
            pull_squares=np.vdot(pull, pull),
            score=scores[:, :d].sum(axis=0),
            curvature=curvature.sum(axis=1),
            hessian=grams[:pairs] if pairs else None,
            hessian_rows=len(rows) if pairs else 0,
            meat=grams[pairs:] if len(grams) > pairs else None,
            group_scores=group_scores,
        )
        return terms, pull


def join_fits(fits: Iterable[LocalFit]) -> LocalFit:
    return LocalFit(*(np.concatenate(parts, axis=-1) for parts in zip(*fits, strict=True)))
