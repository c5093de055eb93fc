"""Evaluate a model on all the data, at one read each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._blocks.coordinates import Standardiser
from ..._blocks.predictor import Parameters, tiles_of
from ..._blocks.reading import MAX_UNITS, Extra, Read, Round
from ..._blocks.spread import Spread, UnitScores
from ..._blocks.sums import running_total
from ..._blocks.thinning import Thinning
from ..._blocks.units import Units
from ..._data.graph.block import Block
from ..._data.graph.threads import on_threads
from ..._solvers.quadratic import Step
from ..errors.sandwich import inverse_factor, spread_in_memory
from ..index.evaluation import Evaluation
from ..index.loop import Descent, Progress, Stopping, descend
from ..index.problem import Problem, State
from ..selection.dependence import runs_are_dependent
from ..selection.smoothness import carried, refined
from ..survey.first_read import Survey
from .one_step import contraction_of, is_bent, thinning_for

N_RUNS, MIN_RUN = 512, 4096
# The pilot's estimate is this many standard errors of the pilot from its optimum, at the most.
PILOT_TOL = 0.5
PILOT_PART = 16_384  # rows for one thread at a time


class Finished(NamedTuple):
    descent: Descent[Evaluation]
    prior: Any
    spread: Spread
    units: Units
    extra: Any
    pilot_rounds: Sequence[Progress] = ()

    @property
    def state(self) -> State:
        return State(self.descent.point, self.prior, self.descent.last.dispersion)


@dataclass(frozen=True)
class Reader:
    """Takes a model from the rows that it was tuned on to all the rows."""

    found: Survey
    standardise: Standardiser
    tuning: Problem  # the first rows of the pilot
    announce: Callable[[str], None]
    extra: Extra | None = None  # further sums that the last round is to bring

    def finish(self, state: State, stopping: Stopping, step: Step, on_pilot: bool) -> Finished:
        """`on_pilot` says whether the pilot's own optimum is a better start than `state`."""
        found, tuning = self.found, self.tuning
        if len(tuning) == found.n_samples:
            return self._exactly(state, stopping, step)
        at, exact = is_bent(tuning, state)
        if on_pilot and len(tuning) < len(found.pilot) < found.n_samples:
            rough = Stopping(stopping.max_rounds, PILOT_TOL)
            nearer = replace(self, extra=None)._by_reads(state, at, exact, rough, step, found.pilot)
            # All the rows tune the penalty afresh, which would diverge from a loosened one.
            prior, last = replace(nearer.prior, shifts=state.prior.shifts), nearer.descent.last
            state = nearer.state._replace(prior=prior)
            at = state.evaluation(last.parameters, last.sums)
            finished = self._by_reads(state, at, exact, stopping, step)
            return finished._replace(pilot_rounds=nearer.descent.rounds)
        return self._by_reads(state, at, exact, stopping, step)

    def _exactly(self, state: State, stopping: Stopping, step: Step) -> Finished:
        """On few rows nothing needs thinning, and leverages can be exact."""
        descent = self.tuning.descend(state, stopping, step, exact=True)
        if state.prior.loadings is not None:  # even a short step moves a rare value's rows far
            sums = self.tuning.sums(descent.point, exact=True)
            descent = replace(descent, last=state.evaluation(descent.point, sums))
        spread = spread_in_memory(self.tuning, descent.last, descent.point)
        extra = None
        if self.extra is not None:
            job = self._round(descent.point, Thinning(0, 0, 1, 1, 1, len(self.tuning)))
            extra = self.found.rows.reduce(job, name="round").extra
        return Finished(descent, state.prior, spread, self.standardise.units, extra)

    def _by_reads(
        self,
        state: State,
        at: Evaluation,
        exact: bool,
        stopping: Stopping,
        step: Step,
        pilot: Block | None = None,
    ) -> Finished:
        """Over the pilot if it is given, and else over all the rows. `at` is on fewer rows."""
        n_rows = self.found.n_samples if pilot is None else len(pilot)
        effect, before = self.tuning.effect_at(n_rows), self.tuning.effect_at(at.n_rows)
        problem, thinning = (
            replace(self.tuning, design_effect=effect),
            thinning_for(at, n_rows, exact),
        )
        if pilot is not None:  # it only gives a start, with no errors
            thinning = thinning._replace(meat=0.0)
        state = carried(state, at, int(n_rows * before / effect))
        state = state._replace(dispersion=state.dispersion * effect / before)

        def evaluate(
            point: Parameters, last: Evaluation | None, rounds: list[Progress]
        ) -> Evaluation:
            nonlocal state
            job = self._round(point, thinning)
            if pilot is None:
                self.announce(f"round {len(rounds) + 1}")
                read = self.found.rows.reduce(job, name="round")
            else:
                parts = [pilot.take(rows) for rows in tiles_of(len(pilot), PILOT_PART)]
                read = running_total(on_threads(job, parts, len(pilot) * point.size**2))
            if last is None:
                state = refined(problem, state, state.evaluation(point, read.sums), not exact)
            return replace(state.evaluation(point, read.sums), source=read)

        def contraction(last: Evaluation, point: Parameters) -> float:
            return contraction_of(self.tuning, last, point, thinning)

        descent = descend(evaluate, step, state.parameters, stopping, contraction)
        read = descent.last.source
        spread, units = (
            self._with_runs(descent.last, read) if pilot is None else (read.spread, None)
        )
        return Finished(descent, state.prior, spread, units or self.standardise.units, read.extra)

    def _round(self, point: Parameters, thinning: Thinning) -> Round:
        units = self.tuning.sample.units
        beyond = len(self.found.pilot) < self.found.n_samples
        return Round(
            self.standardise,
            self.tuning.likelihood,
            point,
            thinning,
            max(-(-math.prod(self.found.rows.shape) // N_RUNS), MIN_RUN)
            if beyond and thinning.n_rows == self.found.n_samples
            else 2**62,
            merge_units=units is not None and len(np.unique(units)) > MAX_UNITS,
            extra=self.extra,
        )

    def _with_runs(self, at: Evaluation, read: Read) -> tuple[Spread, Units]:
        """The pilot's rows are far apart, so only a read shows whether neighbours are dependent."""
        spread, units = read.spread, self.standardise.units
        if units.kind != "rows" or not at.basis.size:
            return spread, units
        codes = np.array(sorted(read.runs))
        rows, scores = (np.array(part) for part in zip(*(read.runs[c] for c in codes), strict=True))
        # The efficient scores of the directions, which independent rows would leave white.
        free = at.free_changes
        root = inverse_factor(at, at.expected, free)[at.parameters.coefficients.size :]
        if not len(root):
            return spread, units
        values, vectors = np.linalg.eigh(root @ spread.meat @ root.T / at.n_rows)
        white = (vectors / np.sqrt(np.maximum(values, 1e-9 * values[-1] + 1e-300))).T @ root
        if not runs_are_dependent(scores @ white.T / np.sqrt(rows)[:, None], 1.0):
            return spread, units
        centroids = np.outer(at.sums.gram[0], rows / at.n_rows)
        runs = Units.equal_runs(math.prod(self.found.rows.shape), codes[-1] + 1)
        return spread._replace(units=UnitScores(codes, scores.T.copy(), centroids)), runs
