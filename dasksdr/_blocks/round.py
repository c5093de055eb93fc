"""What a block of the data does in one round."""

from dataclasses import dataclass

import numpy as np

from .._data.graph.block import Block
from .centring import centred_tiles, project
from .grid import Grid
from .local_linear import add_moments, n_moments
from .moments import moments
from .sample import Projection, Responses, Sample, tile_slices
from .smoother import Placed, Smoother, bin_tile, bin_tiles, empty_bins, place
from .terms import Ranges, Terms, Wanted, add_terms
from .variance import Weights


@dataclass(frozen=True)
class Preparation:
    """The map from a block of the user's data to a sample."""

    responses: Responses
    emphasis: np.ndarray
    columns: np.ndarray | None = None  # the working set of a sparse fit
    given_weights: Weights | None = None  # the user's, from all the features
    fitted_weights: Weights | None = None  # from the working set
    weight_scale: float = 1.0
    max_information: float = np.inf

    def __call__(self, block: Block) -> Sample:
        x = block.X
        if self.columns is not None and len(self.columns) < x.shape[1]:
            x = x.take(self.columns, axis=1)
        weight = np.full(len(x), self.weight_scale)
        if block.weight is not None:
            weight *= block.weight
        if self.given_weights is not None:
            weight *= self.given_weights(block.X)
        if self.fitted_weights is not None:
            weight *= self.fitted_weights(x)
        y = self.responses(block.y)
        return Sample(x, y, weight, self.emphasis, block.groups, self.max_information)


@dataclass(frozen=True)
class Round:
    """The parts of a round that every way of smoothing shares."""

    prepare: Preparation
    project: Projection
    grid: Grid
    wanted: Wanted
    hessian_chunk: int | None = None  # the only block to compute a Hessian, if not all do
    feature_mean: np.ndarray | None = None  # given to screen the features outside the working set

    def __call__(self, block: Block) -> Terms:
        if not len(block):
            return Terms()
        wanted = self.wanted
        if self.hessian_chunk not in (None, block.chunk):
            wanted = wanted._replace(hessian=False)
        terms = self.terms(block, wanted)
        if wanted.feature_moments:
            terms.feature_moments = moments(self.prepare(block).x, block.weight)
        return terms

    def terms(self, block: Block, wanted: Wanted) -> Terms:
        raise NotImplementedError

    def parts(self, block: Block) -> list[Block]:
        width = self.project.directions.shape[1]
        return [block.take(rows) for rows in tile_slices(len(block), width)]

    def placed(self, part: Block) -> Placed:
        rows = self.prepare(part)
        return place(self.grid, rows, self.project(rows.x))

    def tile_terms(self, smoother: Smoother, part: Block, tile: Placed, wanted: Wanted) -> Terms:
        terms, pull = smoother.terms(tile, wanted)
        if self.feature_mean is not None:
            terms.screening = screening_sums(part.X, self.feature_mean, pull)
        return terms


@dataclass(frozen=True, kw_only=True)
class PooledRound(Round):
    """Take terms from the last round's smoother while binning for the next, in one read."""

    smoother: Smoother
    rebin: bool = True

    def terms(self, block: Block, wanted: Wanted) -> Terms:
        n_features = self.project.directions.shape[1]
        binned = (
            empty_bins(self.grid, len(self.prepare.emphasis), n_features) if self.rebin else None
        )

        def work(part: Block) -> Terms:
            tile = seen = self.placed(part)
            if self.smoother.grid is not self.grid:
                seen = place(self.smoother.grid, tile.rows, tile.indices)
            terms = self.tile_terms(self.smoother, part, seen, wanted)
            if binned is not None:
                bin_tile(tile, binned)
                terms.ranges = Ranges.of(tile.indices, tile.rows.y)
            return terms

        terms = add_terms(map(work, self.parts(block)))
        terms.binned = binned
        return terms


@dataclass(frozen=True, kw_only=True)
class PerChunkRound(Round):
    """The paper's round: a block smooths its own rows, and keeps its grid to itself."""

    method: type[Smoother]
    link_grid: Grid | None = None  # given to bin for the pooled link as well

    def terms(self, block: Block, wanted: Wanted) -> Terms:
        parts = self.parts(block)
        tiles = [self.placed(part) for part in parts]
        smoother = self.method.of(self.grid, tiles)
        terms = add_terms(
            self.tile_terms(smoother, part, tile, wanted)
            for part, tile in zip(parts, tiles, strict=True)
        )
        if self.link_grid is None:
            return terms
        return add_terms([terms, link_terms(self.link_grid, tiles)])


@dataclass(frozen=True, kw_only=True)
class GradientRound(Round):
    """OPG's round: bin the moments of a regression on all the features, by the indices."""

    mean: np.ndarray
    whiten: np.ndarray
    link_grid: Grid

    def terms(self, block: Block, wanted: Wanted) -> Terms:
        channels = n_moments(self.whiten.shape[1], len(self.prepare.emphasis))
        binned = np.zeros((self.grid.size, channels))
        tiles = []
        for part in self.parts(block):
            tiles.append(tile := self.placed(part))
            z = np.ascontiguousarray(project(tile.rows.x, self.mean, self.whiten).T)
            add_moments(binned, tile.placement, z, tile.rows.y, tile.rows.weight)
        terms = link_terms(self.link_grid, tiles)
        terms.rows, terms.gradient_moments = len(block), binned
        return terms


def link_terms(grid: Grid, tiles: list[Placed]) -> Terms:
    placed = [place(grid, tile.rows, tile.indices) for tile in tiles]
    binned = bin_tiles(grid, placed, with_features=False)
    ranges = (Terms(ranges=Ranges.of(tile.indices, tile.rows.y)) for tile in tiles)
    return add_terms([Terms(binned=binned), *ranges])


def screening_sums(X: np.ndarray, mean: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """Sums and sums of squares (2, m, p) of pull ⊗ (x − mean), for pulls (m, n)."""
    sums = np.zeros((2, len(pull), X.shape[1]))
    for rows, tile in centred_tiles(X, mean):
        sums[0] += pull[:, rows] @ tile
        sums[1] += np.square(pull[:, rows]) @ np.square(tile, out=tile)
    return sums
