"""The smoother built from binned moments, and the terms that rows get from it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .grid import Grid, Placement
from .local_linear import (
    LocalFit,
    centred_features,
    local_fit,
    n_moments,
    row_moments,
)
from .products import pair_products, weighted_grams
from .sample import Sample
from .terms import GroupScores, Terms, Wanted, add_terms


class Placed(NamedTuple):
    """A tile of rows with their indices and their place on a grid."""

    rows: Sample
    indices: np.ndarray
    placement: Placement


class Pulls(NamedTuple):
    """What each row of a tile asks of the indices; see `Terms`."""

    pull: np.ndarray  # (d, n)
    curvature: np.ndarray  # (pairs, n)
    centred: np.ndarray  # (p, n)
    fit: LocalFit


def place(grid: Grid, rows: Sample, indices: np.ndarray) -> Placed:
    return Placed(rows, indices, grid.place(indices))


def empty_bins(grid: Grid, k: int, n_features: int) -> np.ndarray:
    return np.zeros((grid.size, n_moments(len(grid.shape), k) + n_features))


def bin_tile(tile: Placed, binned: np.ndarray) -> None:
    """Add the tile's moments to `binned`, with w·x if it has room for them."""
    rows = tile.rows
    with_features = binned.shape[1] > n_moments(len(tile.indices), len(rows.y))
    moments = row_moments(tile.indices, rows.y, rows.weight, rows.x if with_features else None)
    tile.placement.scatter(moments, binned)


def squared_errors(fit: LocalFit, emphasis: np.ndarray) -> np.ndarray:
    return emphasis @ np.square(fit.residual)


def information(fit: LocalFit, rows: Sample) -> np.ndarray:
    """How much each row has to say about the basis."""
    return rows.weight * (rows.emphasis @ np.einsum("kdn,kdn->kn", fit.gradient, fit.gradient))


class Smoother:
    """The local-linear link, with the score of the semiparametric estimating equations."""

    def __init__(self, grid: Grid, binned: np.ndarray, emphasis: np.ndarray) -> None:
        self.grid, self.binned, self.emphasis = grid, binned, emphasis
        self.table = grid.blur(binned)

    @classmethod
    def of(cls, grid: Grid, tiles: list[Placed], with_features: bool = True) -> "Smoother":
        rows = tiles[0].rows
        binned = empty_bins(grid, len(rows.y), rows.x.shape[1] if with_features else 0)
        for tile in tiles:
            bin_tile(tile, binned)
        return cls(grid, binned, rows.emphasis)

    @classmethod
    def own_terms(cls, grid: Grid, tiles: list[Placed], wanted: Wanted) -> Terms:
        """The terms of some rows under the smoother of those same rows."""
        smoother = cls.of(grid, tiles)
        terms = add_terms(sum_pulls(tile.rows, smoother.pulls(tile), wanted) for tile in tiles)
        terms.binned = smoother.binned
        return terms

    def fit(self, tile: Placed) -> tuple[LocalFit, np.ndarray, np.ndarray]:
        """The leave-one-out fit at each row, then the kernel sums and own weights behind it."""
        sums = tile.placement.gather(self.table)
        own = tile.placement.own * tile.rows.weight
        fit = local_fit(sums, tile.indices, tile.rows.y, own, self.grid.bandwidth)
        if tile.rows.max_information < np.inf:
            fit.trust[:] /= np.maximum(information(fit, tile.rows) / tile.rows.max_information, 1)
        return fit, sums, own

    def pulls(self, tile: Placed) -> Pulls:
        fit, sums, own = self.fit(tile)
        return Pulls(
            *self.pull_and_curvature(tile, fit), centred_features(sums, tile.rows.x, own), fit
        )

    def pull_and_curvature(self, tile: Placed, fit: LocalFit) -> tuple[np.ndarray, np.ndarray]:
        root_weight = np.sqrt(self.emphasis[:, None] * (tile.rows.weight * fit.trust))
        gradient = fit.gradient * root_weight[:, None]
        return np.einsum("kdn,kn->dn", gradient, fit.residual * root_weight), pair_products(
            gradient
        )


def sum_pulls(rows: Sample, pulls: Pulls, wanted: Wanted) -> Terms:
    pull, curvature, centred, fit = pulls
    terms = Terms(
        rows=len(rows),
        trust=fit.trust.sum(),
        loss=(rows.weight * fit.trust) @ squared_errors(fit, rows.emphasis),
        score=pull @ centred.T,
        pull_squares=np.vdot(pull, pull),
        curvature=curvature.sum(axis=1),
    )
    weights = [curvature] if wanted.hessian else []
    if wanted.sandwich and rows.groups is None:
        weights.append(pair_products(pull[None]))
    elif wanted.sandwich and rows.groups is not None:
        terms.group_scores = GroupScores.of(rows.groups, pull.T[:, :, None] * centred.T[:, None])
    if weights:
        grams, pairs = weighted_grams(centred, np.concatenate(weights)), len(curvature)
        if wanted.hessian:
            terms.hessian, terms.hessian_rows = grams[:pairs], len(rows)
        if wanted.sandwich and rows.groups is None:
            terms.meat = grams[-pairs:]
    return terms


def join_fits(fits: Iterable[LocalFit]) -> LocalFit:
    return LocalFit(*(np.concatenate(parts, axis=-1) for parts in zip(*fits, strict=True)))
