"""Average effects and adjusted means, in one read.

The estimates use every row. Their derivatives in the parameters serve only the standard errors, so
they are taken on a sample that the same read draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._blocks.predictor import tiles_of
from .._blocks.sums import running_total
from .._data.graph.blas import single_threaded_blas
from .._data.graph.block import Block
from .._data.graph.rows import Rows
from .._data.inputs.encoding import Encoding
from .._model.averages import (
    Scenarios,
    Shift,
    SlopeDerivatives,
    Totals,
    derivatives,
    mean_slopes,
    totals,
)
from .._model.model import TILE_ROWS, Model
from .survey.faults import Faults, find_faults, refuse_faults
from .survey.pilot import lots, pilot_size

# One row's slope is far less certain than the mean slope, so slopes need a large sample. A change
# between scenarios is smoother: all of them share this many evaluations, with a floor for each.
SCENARIO_ROWS, MIN_ROWS = 200_000, 4_000
# A row with a large rate is up to this many times as likely to be drawn.
MAX_IMPORTANCE = 10.0


class Estimates(NamedTuple):
    """In the units of y, with a row for each response or class."""

    value: np.ndarray
    stderr: np.ndarray


class Drawn(NamedTuple):
    X: np.ndarray  # on the columns of the coordinates
    weight: np.ndarray
    lot: np.ndarray
    importance: np.ndarray


def average_effects(model: Model, encoding: Encoding, rows: Rows, missing: str) -> Estimates:
    """For each encoded column. Those outside the model have no effect, and no standard error."""
    contrasts = list(_contrasts(encoding, model.coordinates.columns))
    averages = _Averages.read(model, contrasts, rows, missing)
    shape = len(_to_responses(model)), len(encoding.feature_of)
    value, stderr = np.zeros(shape), np.full(shape, np.nan)
    columns = model.coordinates.columns
    value[:, columns] = _to_responses(model) @ mean_slopes(model, averages.mean)
    with single_threaded_blas():
        if len(continuous := np.flatnonzero(~encoding.is_discrete[columns])):
            slopes = SlopeDerivatives(model.widened, *averages.sample(1.0)[1:], averages.mean)
            for position in continuous:
                stderr[:, columns[position]] = _stderr(model, slopes(int(position)))
        for i, contrast in enumerate(contrasts):
            changes = averages.of_scenarios(i, relative=True)
            value[:, contrast.columns], stderr[:, contrast.columns] = (a[:, 1:] for a in changes)
    return Estimates(value, stderr)


def adjusted_means(
    model: Model, scenarios: Scenarios, rows: Rows, missing: str, relative: bool
) -> Estimates:
    """The mean of E[y] under each scenario, or if `relative` its change from the first."""
    averages = _Averages.read(model, [scenarios], rows, missing)
    with single_threaded_blas():
        return averages.of_scenarios(0, relative)


def mean_stderr(model: Model, X: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Of each response's mean prediction over some encoded rows in memory."""
    coordinates = model.widened.coordinates
    values = coordinates.matrix @ (X[:, coordinates.columns] - coordinates.mean).T
    return _stderr(model, derivatives(model.widened, values, weight / weight.sum()))


def sample_column(rows: Rows, column: int, missing: str) -> np.ndarray:
    """The values of an encoded column in a sample of the usable rows."""
    chance = pilot_size(1) / max(rows.n_rows, 1)
    faults, parts = rows.reduce(partial(_column, column, chance), name="column")
    refuse_faults(faults, rows, missing)
    return np.concatenate(parts)


def _column(column: int, chance: float, block: Block) -> tuple[Faults, list[np.ndarray]]:
    faults, usable = find_faults(replace(block, groups=None))
    lot = lots(block, 0)[usable]
    # At least one row, so that the sample of mostly missing data is not empty.
    return faults, [block.X[usable, column][lot <= max(chance, lot.min(initial=1))]]


def _to_responses(model: Model) -> np.ndarray:
    """From changes of the outputs' means to those of y."""
    outputs = np.eye(len(model.parameters.coefficients))
    return model.outcome.by_response(outputs) * model.outcome.scale


def _stderr(model: Model, jacobian: np.ndarray) -> np.ndarray:
    own, doubts = np.split(jacobian, [model.widened.parameters.size], axis=1)
    mixing = _to_responses(model)
    covariance = own @ model.widened.covariance @ own.T + doubts @ doubts.T
    return np.sqrt(np.maximum(((mixing @ covariance) * mixing).sum(axis=1), 0))


def levels_of(encoding: Encoding, feature: int) -> Scenarios | None:
    """The values of a factor or a dummy, the reference first."""
    columns = np.flatnonzero(encoding.feature_of == feature)
    if feature in encoding.levels:
        return Scenarios(columns, np.eye(len(columns) + 1)[:, 1:])
    if len(columns) and (two := encoding.dummies.get(columns[0])):
        return Scenarios(columns, np.array(two)[:, None])
    return None


def _contrasts(encoding: Encoding, columns: np.ndarray) -> Iterator[Scenarios]:
    for feature in np.unique(encoding.feature_of[columns]):
        if (levels := levels_of(encoding, feature)) is not None:
            yield levels


@dataclass(frozen=True)
class _Averager:
    model: Model
    shifts: list[Shift]
    chance: float

    def __call__(self, block: Block) -> tuple[Faults, Totals | None, list[Drawn]]:
        faults, usable = find_faults(replace(block, groups=None))
        block = block if usable.all() else block.take(usable)
        if not len(block):
            return faults, None, []
        weight = np.ones(len(block)) if block.weight is None else block.weight
        importance = np.empty(len(block))

        def of_tile(rows: slice) -> Totals:
            sums, importance[rows] = totals(self.model, self.shifts, block.X[rows], weight[rows])
            return sums

        total = running_total(map(of_tile, tiles_of(len(block), TILE_ROWS)))
        lot, importance = lots(block, 0), importance.clip(1, MAX_IMPORTANCE)
        taken = np.flatnonzero(lot < self.chance * importance)
        X = block.X[np.ix_(taken, self.model.coordinates.columns)]
        return faults, total, [Drawn(X, weight[taken], lot[taken], importance[taken])]


@dataclass(frozen=True)
class _Averages:
    job: _Averager
    mean: Totals
    drawn: Drawn

    @classmethod
    def read(cls, model: Model, sets: list[Scenarios], rows: Rows, missing: str) -> "_Averages":
        wanted = pilot_size(4 * len(model.coordinates.columns))
        wanted = max(wanted // len(model.parameters.coefficients), MIN_ROWS)
        wanted *= model.covariance is not None
        shifts = [Shift(model, scenarios) for scenarios in sets]
        job = _Averager(model, shifts, min(wanted / max(rows.n_rows, 1), 1.0))
        faults, total, parts = rows.reduce(job, name="effects")
        refuse_faults(faults, rows, missing)
        assert total is not None
        usable = rows.n_rows - faults.incomplete_rows - faults.weightless_rows
        if usable * job.chance < min(MIN_ROWS / 2, usable, wanted / 2):
            # So few rows are usable that the sample missed most of them.
            job = replace(job, chance=min(wanted / usable, 1.0))
            parts = rows.reduce(job, name="effects")[2]
        mean = Totals(
            1.0,
            total.along_indices / total.weight,
            total.along_eta / total.weight,
            {i: sums / total.weight for i, sums in total.means.items()},
        )
        return cls(job, mean, Drawn(*map(np.concatenate, zip(*parts, strict=True))))

    def sample(self, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A share of the rows drawn, their working coordinates, and weights that sum to 1."""
        coordinates, drawn = self.job.model.widened.coordinates, self.drawn
        chance = np.minimum(share * self.job.chance * drawn.importance, 1)
        taken = drawn.lot < chance
        X, weight = drawn.X[taken] - coordinates.mean, drawn.weight[taken] / chance[taken]
        return X, coordinates.matrix @ X.T, weight / weight.sum()

    def of_scenarios(self, which: int, relative: bool) -> Estimates:
        model, shift, means = self.job.model, self.job.shifts[which], self.mean.means[which]
        mixing = _to_responses(model)
        value = (
            mixing @ (means - means[:, :1]) if relative else mixing @ means + model.outcome.centre
        )
        if model.covariance is None:
            return Estimates(value, np.full_like(value, np.nan))
        count = sum(other.values.shape[1] for other in self.job.shifts) * len(means)
        X, values, weight = self.sample(
            min(max(SCENARIO_ROWS / count, MIN_ROWS) / len(self.drawn.lot), 1.0)
        )
        matrix = model.widened.coordinates.matrix[:, shift.positions]
        values -= matrix @ X[:, shift.positions].T
        jacobians = np.array(
            [
                derivatives(model.widened, values + step[:, None], weight)
                for step in (matrix @ shift.values).T
            ]
        )
        if relative:
            jacobians = jacobians - jacobians[0]
        return Estimates(value, np.transpose([_stderr(model, jacobian) for jacobian in jacobians]))
