"""The plan of a sparse fit: grow a working set, and take Lasso steps on it over all the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._blocks.screening import RoundScreen, Scores
from ..._solvers.lasso import LassoStep, Penalty
from ..index.plan import Tuned, take_rounds, tune
from ..index.rounds import Finished
from ..index.settings import Settings
from ..survey.first_read import Survey
from .conclusion import SparseFit, conclude_sparse
from .screening import Evidence, Screener
from .step import FALSE_ENTRIES, lasso_step
from .working_set import MAX_GROWTHS, MIN_GROWTH, Start, WorkingSet, carried_to, climb, find_start


class Rounds(NamedTuple):
    tuned: Tuned
    step: LassoStep | None  # None without directions
    finished: Finished


def fit_sparse(found: Survey, settings: Settings, penalty: Penalty) -> SparseFit:
    start = find_start(Screener(found, settings))
    for growths in range(MAX_GROWTHS + 1):
        rounds = _take_rounds(start, penalty)
        working = _with_missed(start, rounds, penalty)
        if len(working.features) == len(start.working.features):
            break
        if growths == MAX_GROWTHS:
            descent = replace(rounds.finished.descent, reason="max_iter")
            rounds = rounds._replace(finished=rounds.finished._replace(descent=descent))
        elif start.choice.n_supported:
            start = carried_to(working, start, rounds.finished.state)
        else:
            start = climb(working)
    return conclude_sparse(start, *rounds, penalty)


def _take_rounds(start: Start, penalty: Penalty) -> Rounds:
    working, prepared, choice = start
    screener, settings = working.screener, working.screener.settings
    tuned = tune(screener.found, prepared, choice, settings)
    columns = np.union1d(prepared.standardise.coordinates.columns, prepared.redundant)
    extra = RoundScreen(None if working.is_whole else screener.screen, columns)
    tuned = tuned._replace(reader=replace(tuned.reader, extra=extra))
    step = lasso_step(screener, prepared, tuned, penalty) if tuned.state.d else None
    return Rounds(tuned, step, take_rounds(tuned, settings, step or settings.step))


def _with_missed(start: Start, rounds: Rounds, penalty: Penalty) -> WorkingSet:
    """With the features outside that the Lasso would take, by their scores over all the rows."""
    working, screener, step = start.working, start.working.screener, rounds.step
    sums: Scores | None = rounds.finished.extra[0]
    if sums is None:
        return working
    given, features = screener.given(start.prepared), screener.features
    if step is None or penalty.adaptive or penalty.alpha is None:
        statistics = given.statistics(sums) / start.prepared.problem.design_effect
        evidence = Evidence(statistics.max(axis=0), len(statistics))
        return working.grown(evidence, given, screener.bars(FALSE_ENTRIES, evidence.n_tests))

    # Each column's gradient is its own part, and that of the features that it is correlated with.
    chart, directions = step.chart, rounds.finished.descent.last.parameters.directions
    mixing = directions @ np.linalg.pinv(chart.coefficients(step.model.basis) @ chart.root)
    slopes = given.regressions[0][1 : 1 + len(chart.root)] @ features.standardiser
    gradient = (
        mixing.T @ given.scores(sums) + np.linalg.solve(chart.root, step.gradient().T).T @ slopes
    )
    costs = screener.bars(FALSE_ENTRIES, len(directions))
    pulls = np.sqrt(features.per_feature(gradient**2).max(axis=0) * costs.min() / costs)
    ranking = working.ranking(pulls)
    wanted = ranking[pulls[ranking] > step.alpha * step.n_rows]
    size = len(working.columns)
    joining = features.within(wanted, max(MIN_GROWTH, size), working.capacity - size)
    if len(wanted) and not len(joining):
        raise ValueError(
            f"The fit would keep more than {working.capacity} features, the most that it can for "
            "these rows. Use a larger alpha, or a dense estimator if most features matter."
        )
    return replace(working, features=np.union1d(working.features, joining))
