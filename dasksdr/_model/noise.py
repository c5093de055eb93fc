"""How y scatters about its mean: a model of the spread, and quantiles along the predictor.

Residuals are taken on a scale on which the family's noise is nearly symmetric, so that an interval
keeps clear of the ends of y's range as the data do.
"""

from dataclasses import dataclass, field

import numpy as np

from .._blocks.outcome import Outcome
from .._blocks.weights import subtract_ramps

# The shares of rows outside the intervals that are kept. The first is the median.
MISSES = np.array([1, 0.7, 0.5, 0.32, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001])
MAX_RATIO = 1e4  # of a row's spread to the mean one, either way


@dataclass(frozen=True)
class Noise:
    whole: np.ndarray  # (responses,) whether y is a whole number
    ends: np.ndarray  # (responses, 2) that y cannot pass, or infinite
    # The log spread is a sum of ramps in linear covariates of (η, x, z), as in weights.py.
    covariates: np.ndarray  # (covariates, 1 + q + r)
    ramps: np.ndarray  # (ramps, 4)
    owners: np.ndarray  # (ramps,) the response of each
    knots: np.ndarray  # (responses, knots) values of η
    quantiles: np.ndarray  # (responses, misses, 2, knots) of the residual over its spread
    misses: np.ndarray = field(default_factory=MISSES.copy)
    max_ratio: float = MAX_RATIO

    def spread(self, response: int, eta: np.ndarray, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        ramps = self.ramps[self.owners == response]
        if not len(ramps):
            return np.ones(1)
        values = self.covariates[:, 1 : 1 + len(x)] @ x + self.covariates[:, :1] * eta
        if len(z):
            values += self.covariates[:, 1 + len(x) :] @ z
        total, most = np.zeros(len(eta)), np.log(self.max_ratio)
        subtract_ramps(values, ramps, total)
        return np.exp(-total.clip(-most, most))

    def at_level(self, level: float) -> list[list["Polyline"]]:
        """For each response, along η: the median, and how far below and above it the ends lie."""
        grid, wanted = -np.log(self.misses), -np.log1p(-level)
        # Past the last share the line goes on, which makes the tails exponential.
        left = min(np.searchsorted(grid, wanted, side="right"), len(grid) - 1) - 1
        step = (wanted - grid[left]) / (grid[left + 1] - grid[left])
        ends = (1 - step) * self.quantiles[:, left] + step * self.quantiles[:, left + 1]
        median = self.quantiles[:, 0].mean(axis=1, keepdims=True)
        values = np.hstack([median, np.maximum((ends - median) * [[-1], [1]], 0)])
        return [[Polyline(knots, row) for row in values[c]] for c, knots in enumerate(self.knots)]


class Polyline:
    """As `np.interp`, but by a sum of ramps, which is several times faster. Tied knots merge."""

    def __init__(self, knots: np.ndarray, values: np.ndarray) -> None:
        knots, positions = np.unique(knots.round(6), return_inverse=True)
        values = np.bincount(positions, values) / np.bincount(positions)
        slopes = np.diff(values) / np.diff(knots)
        self.ramps = np.column_stack([0 * slopes, knots[:-1], knots[1:], -slopes])
        self.start = values[0] - slopes @ knots[:-1]

    def __call__(self, places: np.ndarray) -> np.ndarray:
        total = np.full(len(places), self.start)
        subtract_ramps(places[None], self.ramps, total)
        return total


@dataclass(frozen=True)
class Symmetriser:
    """The map of one response to the scale of its residuals, and back.

    A whole number m stands for the stretch from m to m + 1 (Machado and Santos Silva 2005).
    """

    family: str
    origin: float
    unit: float
    whole: bool

    @classmethod
    def of(cls, outcome: Outcome, response: int, whole: bool) -> "Symmetriser":
        origin, unit = outcome.centre[response, 0], outcome.scale[response, 0]
        return cls(outcome.family.name, origin, unit, whole)

    def __call__(self, y: np.ndarray, within: np.ndarray | float = 0.5) -> np.ndarray:
        """`within` is the place in its stretch that a whole number takes."""
        value = (y + (self.whole * within - self.origin)) / self.unit
        if self.family == "poisson":
            return np.cbrt(value)  # nearly normal both for counts and for gamma noise
        return np.arcsin(np.sqrt(value.clip(0, 1))) if self.family == "binomial" else value

    def inverse(self, value: np.ndarray) -> np.ndarray:
        if self.family == "poisson":
            value = value * value * value
        elif self.family == "binomial":
            value = np.square(np.sin(value.clip(0, np.pi / 2)))
        return value * self.unit + (self.origin - self.whole / 2)
