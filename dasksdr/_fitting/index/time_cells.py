"""Cut time into cells and periods, by the pilot's events."""

from dataclasses import replace

import numpy as np

from ..._blocks.clock import Clock
from ..._data.graph.block import Block

MAX_CELLS, EVENTS_PER_CELL = 240, 2
# Only the baseline's ratio to the cohort's hazard is left to fit, and that is smooth. An error in
# it enters the estimate only as a product with another of the same order.
MAX_RAMPS = 16
MAX_PERIODS = 8


def set_clock(pilot: Block, proportional: bool) -> Clock:
    """With one period if the hazards are proportional."""
    time, event = pilot.y.T
    weight = np.ones(len(pilot)) if pilot.weight is None else pilot.weight
    starts, ends = _cells(time[event > 0])
    growth = event.sum() ** 0.25
    wanted = 1 if proportional else int(np.clip(round(growth), 2, MAX_PERIODS))
    length = -(-len(ends) // wanted)
    k = -(-len(ends) // length)
    n_ramps = max(round(min(2 * growth, MAX_RAMPS) / np.sqrt(k)), 2)
    clock = Clock(starts, ends, np.zeros((k, length)), _ramps(length, n_ramps))

    exits = clock.exits(time, event)
    exposure = clock.at_risk(clock.by_period(exits), np.tile(weight, (k, 1)))
    return replace(clock, hazards=clock.by_cell(exits, weight * event) / (exposure + 1e-300))


def _cells(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of cells that each hold some of these times.

    An edge lies midway between two of the times, so it is a row's own only where rows are tied.
    """
    times = np.sort(times)
    count = int(np.clip(len(times) // EVENTS_PER_CELL, 1, MAX_CELLS))
    above = np.arange(1, count + 1) * (len(times) - 1) // count
    # The outermost cells would be long, and the hazard far from constant in them.
    halved = above[0] >> np.arange(1, 16)
    halved = halved[halved >= EVENTS_PER_CELL]
    above = np.concatenate([halved, above, above[-1] - halved])
    low, high = times[np.maximum(above - 1, 0)], times[above]
    # Times of zero have no width to be spread over.
    tied = np.union1d(high[low == high], times[:1][times[:1] == 0])
    ends = np.unique(np.concatenate([(low + high) / 2, tied, np.nextafter(tied, -np.inf)]))
    starts = np.where(np.isin(ends, tied), ends, np.append(0, ends[:-1]))
    used = np.unique(np.minimum(np.searchsorted(ends, times), len(ends) - 1))
    starts, ends = starts[used], ends[used]
    if starts[0] < ends[0]:  # times such as ages begin far from zero
        starts[0] = ends[0] * max(np.ceil(64 * times[0] / ends[0]) - 1, 0) / 64
    return starts, ends


def _ramps(length: int, count: int) -> np.ndarray:
    """A linear spline in the cell's number. It is finer at the ends, where hazards turn fastest."""
    spacing = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    knots = np.unique(np.round(spacing * (length - 1)))
    ramps = np.clip((np.arange(length)[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    return ramps - ramps.mean(axis=0)
