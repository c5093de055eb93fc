"""Bin the responses against the indices: one read to place the bins, and one to fill them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._blocks.histogram import Bins, Histogram
from .._data.graph.block import Block
from .._data.graph.rows import Rows
from .survey.first_read import survey

RowMap = Callable[[np.ndarray], np.ndarray]


class View(NamedTuple):
    """Which kind of histogram, of which response, against which index."""

    # "density": the index against the response.
    # "profile": along the index, the means of the index, the response and any prediction.
    # "plane": over the index and the next, the mean of the response.
    kind: str
    response: int
    component: int


Histograms = dict[View, Histogram]


def bin_rows(
    rows: Rows, project: RowMap, predict: RowMap | None, missing: str
) -> tuple[Histograms, int]:
    """The histograms, and the number of rows in them. Data that fit in the pilot are read once."""
    found = survey(rows, missing=missing, covariance=False, seed=0, check_fill_values=False)
    indices, n = project(found.pilot.X).T, found.n_samples
    coarse = int(np.clip(2 * n ** (1 / 3), 12, 120))
    # On few rows, fine cells read as a scatter plot. Means need fuller ones.
    fine = int(np.clip(2 * coarse, 64, 200))

    def cover(columns: np.ndarray, size: int) -> list[Bins]:
        return [Bins.covering(column, size) for column in columns]

    binner = _Binner(
        project,
        predict,
        response_bins=cover(found.pilot.y.T, 3 * fine // 4),
        density_bins=cover(indices, fine),
        profile_bins=cover(indices, min(coarse, 32)),
        plane_bins=cover(indices[:2], coarse),
    )
    return found.rows.reduce(binner, name="bin-rows"), n


@dataclass(frozen=True)
class _Binner:
    project: RowMap
    predict: RowMap | None
    response_bins: list[Bins]
    density_bins: list[Bins]
    profile_bins: list[Bins]
    plane_bins: list[Bins]

    def __call__(self, block: Block) -> Histograms:
        indices = self.project(block.X).T
        predictions = [] if self.predict is None else [self.predict(block.X).T]
        weight = np.ones(len(block)) if block.weight is None else block.weight
        histogram = partial(Histogram.of, weight=weight)
        histograms = {}
        for k, y in enumerate(block.y.T):
            fitted = [prediction[k] for prediction in predictions]
            for j, index in enumerate(indices):
                histograms[View("density", k, j)] = histogram(
                    (self.density_bins[j], self.response_bins[k]), [index, y], values=[]
                )
                histograms[View("profile", k, j)] = histogram(
                    (self.profile_bins[j],), [index], values=[index, y, *fitted]
                )
            if len(indices) > 1:
                histograms[View("plane", k, 0)] = histogram(
                    tuple(self.plane_bins), list(indices[:2]), values=[y]
                )
        return histograms
