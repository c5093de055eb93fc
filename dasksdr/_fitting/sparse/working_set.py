"""The working set: the few features out of many on which a sparse fit runs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..index.preparation import Prepared, prepare
from ..index.problem import State
from ..selection.choice import Choice, choose_model
from ..selection.flat import SCORE_LEVEL
from ..selection.smoothness import settle
from .screening import FALSE_ENTRIES, Evidence, Given, Screener

# Up to this many columns, and with enough rows for each, all of them are the working set.
FEW_COLUMNS, ROWS_PER_COLUMN = 24, 5
MAX_COLUMNS = 400
# The working set grows by at most half of itself, or by this many columns.
MIN_GROWTH = 12
MAX_LADDERS, MAX_GROWTHS = 4, 16


@dataclass(frozen=True)
class WorkingSet:
    screener: Screener
    features: np.ndarray
    # For each feature that screening picked, its χ² and that which would put it beyond doubt.
    picked: tuple[tuple[float, float], ...] = ()

    @property
    def columns(self) -> np.ndarray:
        return self.screener.features.columns(self.features)

    @property
    def capacity(self) -> int:
        rows = len(self.screener.found.pilot) // ROWS_PER_COLUMN
        return min(MAX_COLUMNS, max(rows, 2, self.screener.settings.n_components or 0))

    @property
    def is_whole(self) -> bool:
        return bool(np.isin(self.screener.candidates, self.features).all())

    def ranking(self, strength: np.ndarray) -> np.ndarray:
        """The features outside, the strongest first."""
        outside = np.setdiff1d(self.screener.candidates, self.features)
        return outside[np.argsort(-strength[outside], kind="stable")]

    def grown(
        self, evidence: Evidence, given: Given, bars: np.ndarray, least: int = 0
    ) -> "WorkingSet":
        """With the best of the features that pass their bars, and with at least `least` columns."""
        features, statistic, size = self.screener.features, evidence.statistic, len(self.columns)
        ranking, room = self.ranking(statistic / bars), self.capacity - size
        passing, growth = ranking[statistic[ranking] > bars[ranking]], max(MIN_GROWTH, size // 2)
        joining = features.within(given.distinct(passing, growth), growth, room)
        if size + features.widths[joining].sum() < least:
            joining = np.union1d(joining, features.leading(given.distinct(ranking, least), least))
        sure = self.screener.bars(SCORE_LEVEL, evidence.n_tests)
        picked = self.picked + tuple(zip(statistic[joining], sure[joining], strict=True))
        return WorkingSet(self.screener, np.union1d(self.features, joining), picked)

    def prepare(self) -> Prepared:
        return prepare(self.screener.found, self.screener.settings, self.columns)


class Start(NamedTuple):
    """A model without a penalty on a working set."""

    working: WorkingSet
    prepared: Prepared
    choice: Choice


def find_start(screener: Screener) -> Start:
    """Add the features that the pilot's residuals point to, until they point to none."""
    start = climb(_first_set(screener))
    for _ in range(MAX_LADDERS - 1):
        before = start
        for _ in range(MAX_GROWTHS):
            if start.working.is_whole or start.choice.beyond_pilot:
                break
            evidence, given = screener.beside(start.prepared, start.choice.state)
            bars = screener.bars(FALSE_ENTRIES, evidence.n_tests)
            working = start.working.grown(evidence, given, bars)
            if len(working.features) == len(start.working.features):
                break
            start = carried_to(working, start, start.choice.state)
        if start is before:
            break
        start = climb(start.working)
    return start


def climb(working: WorkingSet) -> Start:
    """Choose the model afresh."""
    screener = working.screener
    settings = replace(screener.settings, handicap=partial(_chance_gain, working.picked))
    return Start(working, *choose_model(screener.found, working.prepare(), settings))


def carried_to(working: WorkingSet, start: Start, state: State) -> Start:
    """The same model on a larger working set."""
    old, new = start.prepared, working.prepare()
    units = old.problem.sample.units
    if units is not None:
        units = units[np.argsort(old.order)][new.order]
    problem = replace(
        new.problem,
        sample=replace(new.problem.sample, units=units),
        design_effect=old.problem.design_effect,
    )
    new = replace(
        new, problem=problem, standardise=replace(new.standardise, units=old.standardise.units)
    )
    point, p = state.parameters, len(working.screener.found.mean)
    columns = np.linalg.pinv(new.standardise.coordinates.features)
    directions = old.directions(point.directions, p)[:, new.standardise.coordinates.columns]
    directions = directions @ columns
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    prior = replace(state.prior, loadings=None if point.is_flat else problem.loading_precision)
    state = State(replace(point, directions=directions), prior, state.dispersion)
    if state.d and not start.choice.beyond_pilot:
        state = settle(problem.head(start.choice.n_rows), state)[0]
    return Start(working, new, start.choice._replace(state=state, rivals=[]))


def _first_set(screener: Screener) -> WorkingSet:
    settings, features = screener.settings, screener.features
    working = WorkingSet(screener, screener.candidates)
    if len(working.columns) <= min(FEW_COLUMNS, working.capacity):
        return working
    settings.announce("screening the features")
    named = np.empty(0, np.int64)
    if settings.init is not None:
        loadings = features.per_feature(settings.init**2 * features.variance).max(axis=0)
        ranking = np.argsort(-loadings, kind="stable")[: np.count_nonzero(loadings)]
        named = np.sort(features.leading(ranking, max(FEW_COLUMNS, len(settings.init))))
    evidence, given = screener.marginal()
    bars = screener.bars(FALSE_ENTRIES, evidence.n_tests)
    return WorkingSet(screener, named).grown(evidence, given, bars, settings.n_components or 1)


def _chance_gain(picked: tuple[tuple[float, float], ...], design_effect: float) -> float:
    """The noise variances that a model may gain from features that chance could have picked."""
    return sum(gain / design_effect for gain, sure in picked if gain / design_effect < sure)
