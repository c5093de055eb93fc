"""Rows in memory, on which a basis can be smoothed and evaluated at no cost in reads."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._blocks.grid import Extent, Grid
from .._blocks.link import Link
from .._blocks.local_linear import LocalFit
from .._blocks.moments import moments
from .._blocks.products import kronecker_sum, symmetric
from .._blocks.sample import Projection, Sample
from .._blocks.smoother import Placed, Smoother, bin_tiles, join_fits, place, squared_errors
from .._blocks.terms import Ranges, Terms, Wanted
from .._solvers.newton import newton_step
from .._solvers.quadratic import Quadratic, Step
from .descent import Descent, Evaluation, Stopping, descend
from .rare import with_prior
from .survey.whitening import Whitening

# A grid's sums leave every block and come back in the graph, which Dask wants under 10 MB. And few
# rows need few nodes.
MAX_NODES, MAX_GRID_VALUES, MAX_NODES_PER_ROW = 40_000, 1_100_000, 10
CLUSTER_FOLDS = 8
# Residuals this small against y's spread are rounding error, not noise.
MIN_DISPERSION = 1e-20


def projection(whitening: Whitening, basis: np.ndarray) -> Projection:
    return Projection.about(whitening.mean, basis @ whitening.matrix.T)


def standardised(whitening: Whitening) -> np.ndarray:
    """The map (q × q) from the standardised features in use to whitened ones."""
    return (whitening.matrix * whitening.scale[:, None])[whitening.kept]


def tangent_map(
    whitening: Whitening, basis: np.ndarray, spread: np.ndarray | None = None
) -> np.ndarray:
    """The map (p × q) from the user's features to whitened ones with the indices regressed out.

    `spread` is the whitened covariance of a subsample. Without it, a rare feature that is constant
    there would seem to carry some of the index, and its loading would drift without limit.
    """
    slopes = basis
    if spread is not None:
        covariance = basis @ spread @ basis.T + 1e-12 * np.eye(len(basis))
        slopes = np.linalg.solve(covariance, basis @ spread + 1e-12 * basis)
    return whitening.matrix - whitening.matrix @ basis.T @ slopes


def comparable_loss(loss: float, trust: float, rows: float) -> float:
    """Scale up a loss on trusted rows, twice over, so that distrusting rows never pays."""
    return loss * (rows / trust) ** 2 if trust > 0 else np.inf


@dataclass(frozen=True)
class Problem:
    """A shuffled sample, so that its first rows are a random subsample."""

    sample: Sample
    whitening: Whitening
    method: type[Smoother] = Smoother
    prior: np.ndarray | None = None  # the precision of the loadings of rare features
    spread: np.ndarray | None = None  # the whitened covariance, unless these are all the rows
    nodes_per_row: int = MAX_NODES_PER_ROW

    def __len__(self) -> int:
        return len(self.sample)

    def head(self, n: int) -> "Problem":
        return self if n >= len(self) else replace(self, sample=self.sample.head(n)).as_subsample()

    def as_subsample(self) -> "Problem":
        covariance, matrix = moments(self.sample.x).covariance, self.whitening.matrix
        return replace(self, spread=matrix.T @ covariance @ matrix)

    def reweighted(self, factor: np.ndarray) -> "Problem":
        return replace(self, sample=self.sample.reweighted(factor))

    def unguarded(self) -> "Problem":
        if self.sample.max_information == np.inf:
            return self
        return self.with_sample(max_information=np.inf)

    def with_sample(self, **changes: Any) -> "Problem":
        return replace(self, sample=replace(self.sample, **changes))

    def whitened(self) -> np.ndarray:
        return (self.sample.x - self.whitening.mean) @ self.whitening.matrix

    def indices(self, basis: np.ndarray) -> np.ndarray:
        return projection(self.whitening, basis)(self.sample.x)

    def max_nodes(self, d: int, n_rows: int) -> int:
        channels = self.method.values_per_node(d, len(self.sample.y), self.sample.x.shape[1])
        return min(MAX_NODES, MAX_GRID_VALUES // channels, self.nodes_per_row * n_rows)

    def grid(self, basis: np.ndarray, bandwidth: np.ndarray, n_rows: int | None = None) -> Grid:
        """A grid over these rows' indices, for smoothing `n_rows` rows like them."""
        n_rows = n_rows or len(self)
        extent = Extent.of(self.indices(basis), n_rows)
        return extent.grid(bandwidth, self.max_nodes(len(basis), n_rows))

    def placed(self, basis: np.ndarray, grid: Grid) -> list[Placed]:
        project = projection(self.whitening, basis)
        return [place(grid, tile, project(tile.x)) for tile in self.sample.tiles]

    def fit(self, basis: np.ndarray, grid: Grid) -> LocalFit:
        """The leave-one-out link at every row."""
        tiles = self.placed(basis, grid)
        smoother = Smoother.of(grid, tiles, with_features=False)
        return join_fits(smoother.fit(tile) for tile in tiles)

    def fit_across_clusters(self, basis: np.ndarray, grid: Grid) -> LocalFit:
        """The link at every row, from the rows of other clusters alone."""
        assert self.sample.groups is not None
        # In order of appearance, so that renaming the clusters changes nothing.
        folds = pd.factorize(self.sample.groups)[0] % CLUSTER_FOLDS
        members = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        parts = [
            replace(self, sample=self.sample.take(rows)).placed(basis, grid) for rows in members
        ]
        binned = [bin_tiles(grid, tiles, with_features=False) for tiles in parts]
        fits: list[LocalFit] = []
        for fold, tiles in enumerate(parts):
            others = sum(binned[:fold] + binned[fold + 1 :], np.zeros_like(binned[0]))
            fits += map(Smoother(grid, others, self.sample.emphasis).fit, tiles)
        order = np.argsort(np.concatenate(members))
        return LocalFit(*(values[..., order] for values in join_fits(fits)))

    def fit_at(self, basis: np.ndarray, bandwidth: np.ndarray) -> LocalFit:
        return self.fit(basis, self.grid(basis, bandwidth))

    def row_losses(self, fit: LocalFit) -> np.ndarray:
        return self.sample.weight * squared_errors(fit, self.sample.emphasis)

    def loss(self, fit: LocalFit) -> float:
        return comparable_loss(fit.trust @ self.row_losses(fit), fit.trust.sum(), len(self))

    def evaluate(self, basis: np.ndarray, grid: Grid, wanted: Wanted) -> Evaluation:
        terms = self.method.own_terms(grid, self.placed(basis, grid), wanted)
        return self.evaluation(terms, basis, grid)

    def evaluation(self, terms: Terms, basis: np.ndarray, grid: Grid) -> Evaluation:
        """The quadratic model that some summed terms make, in whitened coordinates."""
        d, to_tangent = len(basis), tangent_map(self.whitening, basis, self.spread)
        dispersion = terms.pull_squares / (np.trace(symmetric(terms.curvature, d)) + 1e-300)
        dispersion = max(dispersion, MIN_DISPERSION)
        if self.prior is not None:
            terms = with_prior(terms, basis @ self.whitening.matrix.T, self.prior, dispersion)
        hessian = kronecker_sum(terms.hessian, d, to_tangent) * (terms.rows / terms.hessian_rows)
        model = Quadratic(basis, terms.score @ to_tangent, hessian, dispersion)
        if terms.group_scores is not None:
            scores = (terms.group_scores.scores @ to_tangent).reshape(-1, basis.size)
            model = replace(model, cluster_scores=scores - scores.mean(axis=0))
        return Evaluation(model, comparable_loss(terms.loss, terms.trust, terms.rows), terms, grid)

    def descend(
        self,
        basis: np.ndarray,
        bandwidth: np.ndarray,
        stopping: Stopping,
        step: Step = newton_step,
        sandwich: bool = False,
    ) -> Descent:
        grid, wanted = self.grid(basis, bandwidth), Wanted(sandwich=sandwich)
        return descend(lambda basis, _: self.evaluate(basis, grid, wanted), step, basis, stopping)

    def link(self, basis: np.ndarray, grid: Grid, binned: np.ndarray) -> Link:
        return Link.of(grid, binned, Ranges.of(self.indices(basis), self.sample.y))
