"""Average effects and adjusted means, in one read.

The estimates use every row. Their derivatives in the parameters serve only the standard errors, so
they are taken on a sample that the same read draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    shape = len(averages.to_responses), len(encoding.feature_of)
    value, stderr = np.zeros(shape), np.full(shape, np.nan)
    columns = model.coordinates.columns
    value[:, columns] = averages.to_responses @ mean_slopes(model, averages.mean)
    with single_threaded_blas():
        if len(continuous := np.flatnonzero(~encoding.is_discrete[columns])):
            slopes = SlopeDerivatives(model.widened, *averages.sample(1.0)[1:], averages.mean)
            for position in continuous:
                stderr[:, columns[position]] = averages.stderr(slopes(position))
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
        shifts = [Shift(model, scenarios) for scenarios in sets]
        job = _Averager(model, shifts, min(wanted / max(rows.n_rows, 1), 1.0))
        faults, total, parts = rows.reduce(job, name="effects")
        refuse_faults(faults, rows, missing)
        assert total is not None
        usable = rows.n_rows - faults.incomplete_rows - faults.weightless_rows
        if usable * job.chance < min(MIN_ROWS / 2, usable):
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

    @property
    def to_responses(self) -> np.ndarray:
        outcome, k = self.job.model.outcome, len(self.job.model.parameters.coefficients)
        return outcome.by_response(np.eye(k)) * outcome.scale

    def sample(self, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A share of the rows drawn, their working coordinates, and weights that sum to 1."""
        coordinates, drawn = self.job.model.widened.coordinates, self.drawn
        chance = np.minimum(share * self.job.chance * drawn.importance, 1)
        taken = drawn.lot < chance
        X, weight = drawn.X[taken] - coordinates.mean, drawn.weight[taken] / chance[taken]
        return X, coordinates.matrix @ X.T, weight / weight.sum()

    def stderr(self, jacobian: np.ndarray) -> np.ndarray:
        own, doubts = jacobian[:, :-2], jacobian[:, -2:]
        covariance = own @ self.job.model.widened.covariance @ own.T + doubts @ doubts.T
        variance = np.einsum("ck,kl,cl->c", self.to_responses, covariance, self.to_responses)
        return np.sqrt(np.maximum(variance, 0))

    def of_scenarios(self, which: int, relative: bool) -> Estimates:
        model, shift, means = self.job.model, self.job.shifts[which], self.mean.means[which]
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
        value = self.to_responses @ means + model.outcome.centre
        if relative:
            value, jacobians = self.to_responses @ (means - means[:, :1]), jacobians - jacobians[0]
        return Estimates(value, np.transpose([self.stderr(jacobian) for jacobian in jacobians]))
