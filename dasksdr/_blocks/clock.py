"""A scale of time on which the whole cohort's hazard is constant, and a baseline hazard on it.

Time is cut into cells that hold about equal numbers of events. A row is then known by the cell in
which it left and the share of that cell that it lived through. Sums over those at risk become sums
by cell, which add across blocks, so the rows need no sort.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

# Keeps the logarithm of a cumulative hazard finite where a row was never at risk.
NEVER = 1e-60
MAX_LEVEL = 100.0


class Exits(NamedTuple):
    """When each row left, by an event or by censoring."""

    cell: np.ndarray  # (n,) counted through all the periods
    share: np.ndarray  # (n,) of that cell, for which the row was at risk


@dataclass(frozen=True)
class Clock:
    """The cells are in periods of equal length, each with a link of its own.

    A cell that starts and ends at one time holds tied events. No hazard lies between the cells.
    """

    starts: np.ndarray  # (cells,)
    ends: np.ndarray  # (cells,)
    hazards: np.ndarray  # (periods, cells in one) the cohort's, over each cell; 0 beyond the last
    ramps: np.ndarray  # (cells in a period, terms) whose combinations are the log baseline hazards

    def exits(self, time: np.ndarray, event: np.ndarray | float = 0.0) -> Exits:
        cell = np.minimum(np.searchsorted(self.ends, time), len(self.ends) - 1)
        start, width = self.starts[cell], (self.ends - self.starts)[cell]
        # Tied events are on average at risk for half of their cell, about as in Efron's method.
        tied = (time >= start) * (1 - event / 2)
        share = np.divide(time - start, width, out=tied, where=width > 0)
        return Exits(cell, np.clip(share, 1e-6 * event, 1))

    def by_period(self, exits: Exits) -> Exits:
        """As (periods, n), with cells counted within each period."""
        k, length = self.hazards.shape
        if k == 1:
            return Exits(exits.cell[None], exits.share[None])
        ahead = exits.cell - length * np.arange(k)[:, None]
        return Exits(
            ahead.clip(0, length - 1), np.where(ahead < length, exits.share, 1) * (ahead >= 0)
        )

    def events(self, y: np.ndarray) -> np.ndarray:
        """(periods, n): 1 in the period of a row's event."""
        k, length = self.hazards.shape
        if k == 1:
            return y[None, :, 1].copy()
        return (self.exits(y[:, 0]).cell // length == np.arange(k)[:, None]) * y[:, 1]

    def by_cell(self, exits: Exits, values: np.ndarray) -> np.ndarray:
        """Σ values (n,) over the rows that left in each cell, as (periods, cells)."""
        return np.bincount(exits.cell, values, self.hazards.size).reshape(self.hazards.shape)

    def at_risk(self, periods: Exits, values: np.ndarray) -> np.ndarray:
        """Σ values (periods, n) times the share lived of each cell, as (periods, cells)."""
        totals = np.empty_like(self.hazards)
        for total, cell, share, own in zip(totals, *periods, values, strict=True):
            total[:] = np.bincount(cell, own * share, len(total))
            total[:-1] += np.bincount(cell, own, len(total))[:0:-1].cumsum()[::-1]
        return totals

    def baseline(self, levels: np.ndarray) -> "Baseline":
        """With these coefficients (periods, terms) of the ramps."""
        logs = (levels @ self.ramps.T).clip(-MAX_LEVEL, MAX_LEVEL)
        return Baseline(self, self.hazards * np.exp(logs))


@dataclass(frozen=True)
class Baseline:
    clock: Clock
    hazards: np.ndarray  # (periods, cells) over each cell, for η = 0

    def cumulative(self, periods: Exits) -> np.ndarray:
        """Λ(t) within each period, as (periods, n)."""
        return np.array(list(map(_accumulated, self.hazards, *periods))) + NEVER

    def slopes(self, periods: Exits) -> np.ndarray:
        """The derivatives of Λ(t) in the ramps' coefficients, as (periods, terms, n)."""
        return np.array(list(map(_accumulated, self._by_ramp, *periods)))

    @cached_property
    def _by_ramp(self) -> np.ndarray:
        return self.hazards[:, None] * self.clock.ramps.T


def _accumulated(values: np.ndarray, cell: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Along the last axis, the sum of the values before each cell, and a share of its own."""
    before = np.zeros_like(values)
    np.cumsum(values[..., :-1], axis=-1, out=before[..., 1:])
    return before.take(cell, axis=-1) + share * values.take(cell, axis=-1)
