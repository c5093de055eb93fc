"""The evidence for each feature outside a model, given those inside it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._blocks.inverse_moments import row_weights
from ..._blocks.predictor import Design
from ..._blocks.screen_sums import CLIP, Scores, Screen, pulls, terms_of
from ..._blocks.slices import make_slices
from ..index.preparation import BULK, FENCE, Prepared
from ..index.problem import State
from ..index.settings import Settings
from ..survey.first_read import Survey
from .grouping import Features

# Screening errs towards keeping: this many useless features pass it, on average.
FALSE_ENTRIES = 0.3
SLICES = 8
BULK_ROWS, BULK_WIDTH = 256, 4.1  # the bulk of a normal column is this many deviations wide
# A column with less than this share of its variance outside the model's is linear in them.
ROUNDING = 1e-10
# Of features that correlate by more than this, given the model, one joins it at a time.
ALIKE, ALIKE_ROWS = 0.8, 2_000


class Statistics(NamedTuple):
    """For each feature, the best of several tests."""

    statistic: np.ndarray  # χ², with a degree of freedom for each column
    n_tests: int


@dataclass(frozen=True)
class Screener:
    found: Survey
    settings: Settings

    @cached_property
    def features(self) -> Features:
        """Controls and the offset count as constant."""
        found, variance = self.found, np.zeros(len(self.found.mean))
        candidates = self.settings.features(len(variance))
        variance[candidates] = found.variance[candidates]
        feature_of = np.unique(found.encoding.feature_of, return_inverse=True)[1]
        return Features(feature_of, found.mean, variance)

    @cached_property
    def candidates(self) -> np.ndarray:
        return np.flatnonzero(self.features.ranks)

    @cached_property
    def screen(self) -> Screen:
        found, X = self.found, self.found.pilot.X
        bulk = np.sort(np.asarray(X[:: len(X) // BULK_ROWS + 1]), axis=0)
        low, high = bulk[np.round(np.multiply(BULK, len(bulk) - 1)).astype(int)]
        bounded = (high > low) & ~found.encoding.is_discrete
        centre = np.where(
            (low < found.mean) & (found.mean < high), found.mean, bulk[len(bulk) // 2]
        )
        centre = np.where(bounded, centre, found.mean)
        if found.rows.sparse_width:
            # Zeros stay zeros, so the bulk reaches from them to the values.
            low, high, centre = np.minimum(low, 0), np.maximum(high, 0), np.zeros(len(centre))
        return Screen(
            centre,
            np.where(bounded, (high - low) / BULK_WIDTH, 0.0),
            np.where(bounded, (FENCE + 0.5) * (high - low), np.inf),
        )

    def bars(self, false_entries: float, n_tests: int) -> np.ndarray:
        """The χ² of each feature that this many useless ones would pass."""
        level = min(false_entries / len(self.candidates) / n_tests, 0.05)
        return self.features.thresholds(1, level)

    def marginal(self) -> tuple[Statistics, "Given"]:
        """Whether y moves a feature's mean or its spread. Symmetric links move only the spread."""
        pilot, settings = self.found.pilot, self.settings
        weight, columns = row_weights(pilot), np.arange(len(self.found.mean))
        known = np.setdiff1d(columns, settings.features(len(columns)))
        terms = pilot.X.take(known, axis=1) - self.found.mean[known]
        terms = np.vstack([np.ones(len(pilot)), (terms / np.abs(terms).max(axis=0).clip(1e-300)).T])
        given = Given(self, terms, weight)
        residual = given.residual(pilot.y.T)
        slices = make_slices(residual.T, pilot.weight, SLICES)
        ranks = given.residual(slices.labels(residual.T).T.astype(float))
        shapes = np.vstack([ranks, given.residual(ranks**2)]) * weight
        return given.evidence(np.vstack([residual * weight, shapes]), shapes), given

    def given(self, prepared: Prepared) -> "Given":
        sample = prepared.problem.sample.take(np.argsort(prepared.order))
        return Given(self, terms_of(sample), sample.weight)

    def beside(self, prepared: Prepared, state: State) -> tuple[Statistics, "Given"]:
        """Whether a feature would join an index, or start one by a slope, curve or interaction."""
        problem, parts = prepared.problem, []
        for rows in problem.sample.tiles:
            design = Design.of(state.parameters, rows)
            working = problem.likelihood.working(rows, design.eta)
            crossed = working.residual[:, None] * design.indices.clip(-CLIP, CLIP)
            parts.append(np.vstack([working.residual, *crossed, pulls(design, working)[: state.d]]))
        signals, given = np.hstack(parts)[:, np.argsort(prepared.order)], self.given(prepared)
        return given.evidence(signals, signals[: problem.n_outputs]), given


@dataclass(frozen=True)
class Given:
    """All columns less their regressions on a model's terms, which the pilot estimates.

    Without that, features that are alike would all pass for one that matters, and the small
    differences between them would never show.
    """

    screener: Screener
    terms: np.ndarray  # (terms, n) in the pilot's order
    weight: np.ndarray

    def residual(self, values: np.ndarray) -> np.ndarray:
        return values - values * self.weight @ self.terms.T @ self._inverse @ self.terms

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.terms * self.weight @ self.terms.T, hermitian=True)

    @cached_property
    def regressions(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes (terms, p), and the share of each feature's mean square that they leave."""
        screener, features = self.screener, self.screener.features
        X, weighted = screener.found.pilot.X, self.terms * self.weight
        cross, squares = screener.screen.sums(X, weighted, self.weight[None])
        slopes, scale = self._inverse @ cross, features.standardiser
        explained = features.per_feature(((slopes @ scale) * (cross @ scale)).sum(axis=0))
        whole = features.per_feature(squares[0] * scale.diagonal() ** 2)
        whole = np.where(features.widths > 1, features.ranks * self.weight.sum(), whole)
        return slopes, 1 - explained / (whole + 1e-300)

    def scores(self, sums: Scores) -> np.ndarray:
        """(c, p) of the standardised columns."""
        partial = sums.products - sums.terms @ self.regressions[0]
        return partial @ self.screener.features.standardiser

    def statistics(self, sums: Scores) -> np.ndarray:
        """(c, features) χ². That of a single column is robust to uneven noise."""
        features, left = self.screener.features, self.regressions[1]
        variance = features.per_feature(sums.squares * features.standardiser.diagonal() ** 2)
        variance = np.where(features.widths > 1, sums.total[:, None], variance)
        squares = features.per_feature(self.scores(sums) ** 2) * (left > ROUNDING)
        return squares / (variance * left.clip(ROUNDING) + 1e-300)

    def evidence(self, against_x: np.ndarray, against_square: np.ndarray) -> Statistics:
        screen, X = self.screener.screen, self.screener.found.pilot.X
        features = self.screener.features
        curved = features.per_feature(screen.curvature(X, against_square) * features.varies)
        statistics = np.vstack([self.statistics(screen.scores(X, against_x, self.terms)), curved])
        return Statistics(statistics.max(axis=0), len(statistics))

    def distinct(self, ranking: np.ndarray, count: int) -> np.ndarray:
        """The first of some features, without those that are much like an earlier one."""
        features, X = self.screener.features, self.screener.found.pilot.X
        ranking, rows = ranking[: 8 * count], slice(None, None, len(X) // ALIKE_ROWS + 1)
        columns = np.searchsorted(features.feature_of, ranking)
        values = X[rows].take(columns, axis=1) - self.screener.screen.centre[columns]
        values -= self.terms[:, rows].T @ self.regressions[0][:, columns]
        values *= (features.widths[ranking] == 1) / (np.linalg.norm(values, axis=0) + 1e-300)
        alike, kept = np.abs(values.T @ values) > ALIKE, np.zeros(len(ranking), bool)
        for position in range(len(ranking)):
            kept[position] = not alike[position, kept].any()
        return ranking[kept]
