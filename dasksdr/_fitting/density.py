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
# From X and y to the responses as seen and as adjusted, their exposures, and any prediction.
Respond = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]


class View(NamedTuple):
    """Which kind of histogram, of which response, against which index."""

    # "density": the index against the response.
    # "profile": along the index, the means of the index, the response and any prediction.
    # "scatter": the same bins under squared weights, with the response's first two moments.
    # "plane": over the index and the next, the mean of the response.
    kind: str
    response: int
    component: int


Histograms = dict[View, Histogram]


class Binned(NamedTuple):
    histograms: Histograms
    n_rows: int
    pilot: Block
    responses: np.ndarray  # (k, n) the pilot's, as they are in the densities

    def stderr(self, response: int, component: int) -> np.ndarray:
        """Of the profile's means of the response, for independent rows."""
        profile, scatter = (
            self.histograms[View(kind, response, component)] for kind in ("profile", "scatter")
        )
        mean, (first, second) = profile.means[1] - self.responses[response].mean(), scatter.means
        squares = np.maximum(second - 2 * mean * first + mean**2, 0) * scatter.weight
        return np.sqrt(squares / np.maximum(profile.weight**2 - scatter.weight, 1e-300))


def bin_rows(rows: Rows, project: RowMap, respond: Respond, missing: str) -> Binned:
    """Data that fit in the pilot are read once."""
    found = survey(rows, missing=missing, covariance=False, seed=0, check_fill_values=False)
    indices, n = project(found.pilot.X).T, found.n_samples
    coarse = int(np.clip(2 * n ** (1 / 3), 12, 120))
    # On few rows, fine cells read as a scatter plot. Means need fuller ones.
    fine = int(np.clip(2 * coarse, 64, 200))
    seen, adjusted, *_ = (part.T for part in respond(found.pilot.X, found.pilot.y))
    binary = np.array([is_binary(values) for values in seen])
    responses = np.where(binary[:, None], seen, adjusted)

    def cover(columns: np.ndarray, size: int) -> list[Bins]:
        return [Bins.covering(column, size) for column in columns]

    binner = _Binner(
        project,
        respond,
        binary,
        responses.mean(axis=1),
        response_bins=cover(responses, 3 * fine // 4),
        density_bins=cover(indices, fine),
        profile_bins=cover(indices, min(coarse, 32)),
        plane_bins=cover(indices[:2], coarse),
    )
    return Binned(found.rows.reduce(binner, name="bin-rows"), n, found.pilot, responses)


def is_binary(values: np.ndarray) -> bool:
    low, high = values.min(), values.max()
    return bool(low < high and np.all((values == low) | (values == high)))


@dataclass(frozen=True)
class _Binner:
    project: RowMap
    respond: Respond
    binary: np.ndarray  # the density of such a response counts its two values, unadjusted
    origins: np.ndarray
    response_bins: list[Bins]
    density_bins: list[Bins]
    profile_bins: list[Bins]
    plane_bins: list[Bins]

    def __call__(self, block: Block) -> Histograms:
        indices, parts = self.project(block.X).T, self.respond(block.X, block.y)
        weight = np.ones(len(block)) if block.weight is None else block.weight
        histograms = {}
        for k, (seen, y, exposure, *fitted) in enumerate(
            zip(*(part.T for part in parts), strict=True)
        ):
            centred, exposed = y - self.origins[k], weight * exposure
            histogram = partial(Histogram.of, weight=exposed)
            for j, index in enumerate(indices):
                histograms[View("density", k, j)] = histogram(
                    (self.density_bins[j], self.response_bins[k]),
                    [index, seen if self.binary[k] else y],
                    weight=weight,
                    values=[],
                )
                histograms[View("profile", k, j)] = histogram(
                    (self.profile_bins[j],), [index], values=[index, y, *fitted]
                )
                histograms[View("scatter", k, j)] = histogram(
                    (self.profile_bins[j],),
                    [index],
                    weight=exposed**2,
                    values=[centred, centred**2],
                )
            if len(indices) > 1:
                histograms[View("plane", k, 0)] = histogram(
                    tuple(self.plane_bins), list(indices[:2]), values=[y]
                )
        return histograms
