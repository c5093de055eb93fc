"""Means over rows of E[y] and of its slopes, and their derivatives in the parameters.

Everything here is by output and in working units.
"""

from typing import NamedTuple

import numpy as np

from .._blocks.families import Family
from .._blocks.predictor import Design, tiles_of
from .model import TILE_ROWS, Model

STEP = 1e-6  # of a forward difference, in standard deviations
MAX_EXPONENT = 300.0


class Scenarios(NamedTuple):
    """Values that all rows take in turn on the columns of one feature."""

    columns: np.ndarray  # (m,) encoded
    values: np.ndarray  # (scenarios, m)


class Totals(NamedTuple):
    """Weighted sums over rows."""

    weight: float
    along_indices: np.ndarray  # (k, d) of the slopes of the mean
    along_eta: np.ndarray  # (k, k)
    means: dict[int, np.ndarray]  # (k, scenarios) for each set of scenarios


class Shift:
    """What a set of scenarios does to the indices and to η."""

    def __init__(self, model: Model, scenarios: Scenarios) -> None:
        coordinates, point = model.coordinates, model.parameters
        used = np.isin(scenarios.columns, coordinates.columns)
        self.columns = scenarios.columns[used]
        self.positions = np.searchsorted(coordinates.columns, self.columns)
        self.origin = coordinates.mean[self.positions]
        self.values = (scenarios.values[:, used] - self.origin).T
        x, z, offset = coordinates.split(coordinates.matrix[:, self.positions])
        self.indices, self.eta = point.directions @ x, point.adjustment(z, offset)
        self.is_linear = point.is_flat or not self.indices.any()
        if self.is_linear:
            self.eta = self.eta + point.coefficients[:, point.linear] @ self.indices

    def own(self, X: np.ndarray) -> np.ndarray:
        """The values (m, n) that the rows have."""
        return (X.take(self.columns, axis=1) - self.origin).T


def totals(
    model: Model, shifts: list[Shift], X: np.ndarray, weight: np.ndarray
) -> tuple[Totals, np.ndarray]:
    """Of a tile of rows. Also gives the steepest slope that each row's means have in η."""
    point, family, limits = model.parameters, model.outcome.family, model.limits
    x, z, offset = model.coordinates(X)
    indices = point.directions @ x
    design = Design(point, x, z, offset, True, limits.within(point, indices))
    eta, gradient = limits.held(design), design.gradient
    gradient *= (eta == design.eta)[:, None] & (indices == design.indices)
    mean = family.mean(eta)
    slope = family.weight(mean)
    weighted = slope * weight
    along_indices = (gradient @ weighted[:, :, None])[:, :, 0]
    along_eta = np.diag(weighted.sum(axis=1))
    if model.outcome.n_classes:
        along_indices -= weighted @ design.along_indices(mean).T
        along_eta -= weighted @ mean.T

    means = {}
    for i, shift in enumerate(shifts):
        own = shift.own(X)
        if shift.is_linear:
            steps = shift.eta @ shift.values
            means[i] = _shifted_sums(family, eta - shift.eta @ own, steps, weight)
            continue
        start, sums = indices - shift.indices @ own, []
        for step in (shift.indices @ shift.values).T:
            link = model.link(start + step[:, None])
            sums.append(family.mean(link + design.adjustment) @ weight)
        means[i] = np.transpose(sums)
    return Totals(weight.sum(), along_indices, along_eta, means), slope.max(axis=0)


def _shifted_sums(
    family: Family, eta: np.ndarray, steps: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Σ weight·mean(η + step) for steps (k, scenarios), with one exponential a row for them all."""
    if family.name == "gaussian":
        return (eta @ weight)[:, None] + weight.sum() * steps
    if family.name == "multinomial":
        eta, steps = eta - eta.max(axis=0), steps - steps.max(axis=0)
    odds, factors = (np.exp(part.clip(-MAX_EXPONENT, MAX_EXPONENT)) for part in (eta, steps))
    if family.name == "poisson":
        return (odds @ weight)[:, None] * factors
    if family.name == "multinomial":
        return factors * (odds * weight @ (1 / (odds.T @ factors)))
    inverses = 1 / (odds[:, None] + 1 / factors[:, :, None])
    return (inverses @ (odds * weight)[:, :, None])[:, :, 0]


def mean_slopes(model: Model, mean: Totals) -> np.ndarray:
    """(k, columns) over the columns of the coordinates, from totals whose weights sum to 1."""
    x, z, offset = model.coordinates.split(model.coordinates.matrix)
    point = model.parameters
    return mean.along_indices @ point.directions @ x + mean.along_eta @ point.adjustment(z, offset)


def derivatives(model: Model, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of Σ weight·mean at rows in working coordinates, as (k, parameters + doubts).

    The doubts act as parameters of unit variance: two of extrapolation, then those of the slopes.
    """
    family, k = model.outcome.family, len(model.parameters.coefficients)
    size, slopes = model.parameters.size, _slope_doubts(model)
    total = np.zeros((k, size + 2 + len(slopes)))
    for rows in tiles_of(len(weight), TILE_ROWS):
        design, doubt = model.extrapolated(*model.coordinates.split(values[:, rows]))
        mean = family.mean(design.eta)
        for c, slope in enumerate(family.weight(mean) * weight[rows]):
            factor = -slope * mean if model.outcome.n_classes else np.zeros_like(mean)
            factor[c] += slope
            total[c, :size] += design.total(factor)
            if doubt is not None:
                total[c, size] += np.vdot(factor, doubt[:, 0])
                total[c, size + 1] += np.vdot(abs(factor), doubt[:, 1])
            total[c, size + 2 :] += np.tensordot(slopes, factor @ values[: slopes.shape[2], rows].T)
    return total


def _slope_doubts(model: Model) -> np.ndarray:
    nothing = np.empty((0, len(model.parameters.coefficients), 0))
    return nothing if model.slope_doubts is None else model.slope_doubts


class SlopeDerivatives:
    """Those of the mean slope along any column, from differences along the indices alone.

    A step that leaves the indices as they are changes only the derivatives in the directions.
    """

    def __init__(self, model: Model, values: np.ndarray, weight: np.ndarray, mean: Totals) -> None:
        self.model, self.values, self.weight = model, values, weight
        self.base = derivatives(model, values, weight)
        self.along_indices, self.along_eta = mean.along_indices, mean.along_eta
        self.dual = np.linalg.pinv(model.parameters.directions)
        padded = np.pad(self.dual, [(0, len(values) - len(self.dual)), (0, 0)])
        self.by_index = np.array([self._along(step) for step in padded.T])

    def __call__(self, position: int) -> np.ndarray:
        """For this position among the columns of the coordinates."""
        step = self.model.coordinates.matrix[:, position]
        x, rest = np.split(step, [len(self.dual)])
        if rest.any():
            return self._along(step)
        moved = self.model.parameters.directions @ x
        found = np.tensordot(moved, self.by_index, 1)
        point, aside = self.model.parameters, x - self.dual @ moved
        turning = np.multiply.outer(self.along_indices, aside).reshape(len(found), -1)
        found[:, point.coefficients.size : point.size] += turning
        if (slopes := self.model.slope_doubts) is not None:
            found[:, point.size + 2 :] += self.along_eta @ (slopes[..., : len(x)] @ aside).T
        return found

    def _along(self, step: np.ndarray) -> np.ndarray:
        length = STEP / np.linalg.norm(step)
        moved = derivatives(self.model, self.values + length * step[:, None], self.weight)
        return (moved - self.base) / length
