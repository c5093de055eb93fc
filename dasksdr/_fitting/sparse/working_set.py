"""The working set: the few features out of many on which the link and the indices are fitted."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..index.preparation import Prepared, prepare
from ..index.problem import State
from ..selection.flat import SCORE_LEVEL
from ..selection.smoothness import settle
from ..stages.choice import Choice, choose_model
from .engine import Engine, Solved
from .screening import FALSE_ENTRIES, Given, Screener, Statistics

# Up to this many columns, and with enough rows for each, all of them are the working set.
FEW_COLUMNS, ROWS_PER_COLUMN = 24, 5
MAX_COLUMNS, GROWTH = 400, 12
MAX_LADDERS = 4
MAX_FALSE = 3  # useless features that pass the screening of independent rows, but for rare draws


class Start(NamedTuple):
    """A model without a penalty on a working set."""

    features: np.ndarray
    prepared: Prepared
    choice: Choice


class WorkingSet:
    """Grows on the pilot until its residuals point to no further feature. `start` is its model."""

    def __init__(self, screener: Screener) -> None:
        self.screener, self.found, self.settings = screener, screener.found, screener.settings
        rows = len(self.found.pilot) // ROWS_PER_COLUMN
        capacity = min(MAX_COLUMNS, max(rows, 2, self.settings.n_components or 0))
        self.engine = Engine(screener.features, capacity, GROWTH)
        # The χ² with which each feature last passed, and that which would put it beyond doubt.
        self.passed_with, self.sure = np.zeros((2, len(screener.features.widths)))
        self.start = self.climb(self._first_features())
        for _ in range(MAX_LADDERS - 1):
            before = self.start.features
            if self.is_whole or self.start.choice.beyond_pilot:
                break
            if len(features := self.engine.run(self._on_pilot, before).working) == len(before):
                break
            self.start = self.climb(features)

    @property
    def is_whole(self) -> bool:
        return bool(np.isin(self.screener.candidates, self.start.features).all())

    def climb(self, features: np.ndarray) -> Start:
        """Choose the model afresh."""
        handicap = partial(_chance_gain, self.passed_with[features], self.sure[features])
        settings = replace(self.settings, handicap=handicap)
        return Start(features, *choose_model(self.found, self._prepare(features), settings))

    def carry(self, features: np.ndarray, state: State) -> Start:
        """Fit the same kind of model on more features, from this one."""
        old, choice = self.start.prepared, self.start.choice
        new = with_units_of(old, self._prepare(features))
        point, coordinates = state.parameters, new.standardise.coordinates
        directions = old.directions(point.directions, len(self.found.mean))
        directions = directions[:, coordinates.columns] @ np.linalg.pinv(coordinates.features)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        loadings = None if point.is_flat else new.problem.loading_precision
        prior = replace(state.prior, loadings=loadings)
        state = State(replace(point, directions=directions), prior, state.dispersion)
        if state.d and not choice.beyond_pilot:
            state = settle(new.problem.head(choice.n_rows), state)[0]
        return Start(features, new, choice._replace(state=state, rivals=[]))

    def judge(
        self, evidence: Statistics, given: Given, false_entries: float, inside: np.ndarray
    ) -> Solved[None]:
        """How strongly each feature asks to join those `inside`."""
        outside = np.setdiff1d(self.screener.candidates, inside)
        self.passed_with[outside] = evidence.statistic[outside]
        self.sure[outside] = self.screener.bars(SCORE_LEVEL, evidence.n_tests)[outside]
        strength = evidence.statistic / self.screener.bars(false_entries, evidence.n_tests)
        return Solved(None, strength, partial(given.distinct, count=max(GROWTH, len(inside))))

    def _on_pilot(self, features: np.ndarray) -> Solved[None]:
        if len(features) > len(self.start.features):
            self.start = self.carry(features, self.start.choice.state)
        evidence, given = self.screener.beside(self.start.prepared, self.start.choice.state)
        return self.judge(evidence, given, FALSE_ENTRIES, features)

    def _prepare(self, features: np.ndarray) -> Prepared:
        return prepare(self.found, self.settings, self.screener.features.columns(features))

    def _first_features(self) -> np.ndarray:
        settings, features = self.settings, self.screener.features
        if features.ranks.sum() <= min(FEW_COLUMNS, self.engine.capacity):
            return self.screener.candidates
        settings.announce("screening the features")
        named = np.empty(0, np.int64)
        if settings.init is not None:
            loadings = features.per_feature(settings.init**2 * features.variance).max(axis=0)
            ranking = np.argsort(-loadings, kind="stable")[: np.count_nonzero(loadings)]
            named = np.sort(features.leading(ranking, max(FEW_COLUMNS, len(settings.init))))
        evidence, given = self.screener.marginal()
        _, strength, thin = self.judge(evidence, given, FALSE_ENTRIES, named)
        first, least = self.engine.enlarged(named, strength, thin), settings.n_components or 1
        if (lacking := least - features.ranks[first].sum()) > 0:
            ranking = self.engine.ranking(first, strength)
            ranking = ranking[np.argsort(features.widths[ranking] > MAX_COLUMNS, kind="stable")]
            ranking = np.append(distinct := given.distinct(ranking, least), ranking)
            ranking = distinct if len(distinct) >= lacking else ranking[len(distinct) :]
            first = np.union1d(first, features.leading(ranking, lacking))
        return first


def with_units_of(old: Prepared, new: Prepared) -> Prepared:
    units = old.problem.sample.units
    if units is not None:
        units = units[np.argsort(old.order)][new.order]
    sample = replace(new.problem.sample, units=units)
    return replace(
        new,
        problem=replace(
            new.problem,
            sample=sample,
            design_effect=old.problem.design_effect,
            weight_effect=old.problem.weight_effect,
        ),
        standardise=replace(new.standardise, units=old.standardise.units),
    )


def _chance_gain(statistics: np.ndarray, sure: np.ndarray, design_effect: float) -> float:
    """The noise variances that a model may gain from features that chance could have picked."""
    gains = statistics / design_effect
    # Dependent rows let many more through the screen.
    return float(np.sort(gains[gains < sure])[::-1][: round(MAX_FALSE * design_effect**2)].sum())
