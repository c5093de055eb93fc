"""The plan of a sparse fit.

It grows a working set, and takes Lasso steps on it over all the rows, which keep the features that
are clearly needed. If the many others hold much together, the plain Lasso may take its place.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._blocks.screen_sums import RoundScreen, Scores
from ..._solvers.lasso import LassoStep, Penalty
from ..index.settings import Settings
from ..stages.plan import Tuned, take_rounds, tune
from ..stages.rounds import Finished
from ..survey.first_read import Survey
from .conclusion import SparseFit, conclude_sparse, given_columns
from .engine import Solved
from .screening import Given, Screener, Statistics
from .step import FALSE_ENTRIES, lasso_step, select_on_pilot
from .weak import with_weak_features
from .working_set import WorkingSet


class Rounds(NamedTuple):
    tuned: Tuned
    step: LassoStep | None  # None without directions
    finished: Finished
    statistics: np.ndarray  # χ² of each feature outside the working set, over all the rows


def fit_sparse(found: Survey, settings: Settings, penalty: Penalty) -> SparseFit:
    working = WorkingSet(Screener(found, settings))
    rounds, _, complete = working.engine.run(
        partial(_solve, working, penalty), working.start.features
    )
    if not complete and not _selects(penalty):
        raise ValueError(
            f"The fit would keep more than {working.engine.capacity} features, the most that it "
            "can for these rows. Use a larger alpha, or 'auto'."
        )
    fit = conclude_sparse(working, rounds.tuned, rounds.step, rounds.finished, penalty)
    if penalty.alpha is not None:
        return fit
    return with_weak_features(fit, working, rounds.step, rounds.finished, rounds.statistics)


def _selects(penalty: Penalty) -> bool:
    """Whether a feature enters by its evidence, and not by a given size of its gradient."""
    return penalty.adaptive or penalty.alpha is None


def _solve(working: WorkingSet, penalty: Penalty, features: np.ndarray) -> Solved[Rounds]:
    screener, settings, choice = working.screener, working.settings, working.start.choice
    if len(features) > len(working.start.features):
        afresh = not choice.n_supported
        working.start = working.climb(features) if afresh else working.carry(features, choice.state)
    _, prepared, choice = working.start
    tuned = tune(working.found, prepared, choice, settings)
    extra = RoundScreen(None if working.is_whole else screener.screen, given_columns(prepared))
    tuned = tuned._replace(reader=replace(tuned.reader, extra=extra))
    step = lasso_step(screener, prepared, tuned, penalty) if tuned.state.d else None
    if step is not None and tuned.on_pilot:
        tuned, step = select_on_pilot(tuned, step)
    finished = take_rounds(tuned, settings, step or settings.step)

    sums, nothing = finished.extra[0], np.zeros(len(screener.features.widths))
    if sums is None:
        return Solved(Rounds(tuned, step, finished, nothing), nothing)
    given = screener.given(prepared)
    statistics = given.statistics(sums).max(axis=0) / prepared.problem.design_effect
    statistics[features] = 0
    rounds = Rounds(tuned, step, finished, statistics)
    if step is None or _selects(penalty):
        evidence = Statistics(statistics, len(sums.total))
        return Solved(rounds, *working.judge(evidence, given, FALSE_ENTRIES, features)[1:])
    return Solved(
        rounds, _gradients(given, sums, step, finished) / (step.alpha * step.n_rows + 1e-300)
    )


def _gradients(given: Given, sums: Scores, step: LassoStep, finished: Finished) -> np.ndarray:
    """Each feature's after the last step, over its weight in the penalty.

    It has a part of its own, and shares that of the model's features as it is correlated with them.
    """
    chart, features = step.chart, given.screener.features
    directions = finished.descent.last.parameters.directions
    mixing = directions @ np.linalg.pinv(chart.coefficients(step.model.basis) @ chart.root)
    slopes = given.regressions[0][1 : 1 + len(chart.root)] @ features.standardiser
    shared = np.linalg.solve(chart.root, step.gradient().T).T @ slopes
    squares = features.per_feature((mixing.T @ given.scores(sums) + shared) ** 2)
    return np.sqrt(squares.max(axis=0)) / features.weights(step.level)
