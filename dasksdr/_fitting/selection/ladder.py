"""Climb from no signal to a flat link, a curved one and more directions, on clear evidence.

The first step is a robust score test. Each later one must predict held-out units better.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..index.problem import Problem, State
from .flat import SCORE_LEVEL, ScoreTest, max_rank, of_rank
from .held_out import Comparison, Folds, Refits
from .rival import Rival
from .search import (
    MAX_DIRECT,
    Optimum,
    agree,
    beyond_doubt,
    distinct_from,
    has_more_to_show,
    on_other_axes,
    search,
    without_weakest,
)
from .smoothness import carried, relinked, settle

MAX_DIMENSION = 10
# Chance alone makes a held-out gain negative, so its test is far stricter than this level.
LEVEL = 0.002
# A curved link is shrunk towards the flat one, so it risks little and needs fewer standard errors.
CURVING = 1.5
# On many rows tiny gains are significant. A further index must also gain this share of the deviance
# explained so far, or of the deviance left if that is less, for each index that there already is.
MIN_GAIN = 0.005


@dataclass
class Rung:
    state: State
    folds: Folds
    at: Any = None  # the last evaluation of a curved link
    others: list[Optimum] = field(default_factory=list)  # that fit about as well in the search
    rivals: list[Rival] = field(default_factory=list)

    @cached_property
    def refits(self) -> Refits:
        return self.folds.refit(self.state)

    @cached_property
    def eta(self) -> np.ndarray:
        """Held out."""
        return self.folds.predict(self.refits)

    @cached_property
    def loss(self) -> float:
        return self.folds.losses(self.eta).sum()

    @property
    def expected_loss(self) -> float:
        """What the held-out deviance is to first order: Mallows's Cp."""
        problem, point = self.folds.problem, self.state.parameters
        if self.at is None:
            deviance, used = self.folds.losses(problem.eta(point)).sum(), point.size
        else:
            deviance, used = self.at.sums.deviance, self.at.freedom.sum() + point.directions.size
        return deviance + 2 * used * self.state.dispersion


class Evidence(NamedTuple):
    """A model of some dimension against the best one with fewer directions."""

    rung: Rung
    comparison: Comparison


class Ladder:
    """`best` is the highest rung that the evidence has reached."""

    def __init__(
        self,
        problem: Problem,
        null: State,
        singles: np.ndarray,
        announce: Callable[[str], None],
        init: np.ndarray | None,
        handicap: float = 0.0,
        doubted: Callable[[State, State], Comparison | None] = lambda below, above: None,
    ) -> None:
        """`doubted` may put weaker evidence from elsewhere in the place of a step's own."""
        self.handicap, self.doubted, self.has_doubts = handicap, doubted, False
        self.problem, self.singles, self.announce = problem, singles, announce
        self.init, self.folds = init, Folds(problem)
        self.flats: dict[int, Rung] = {}
        self.curves: dict[int, Rung] = {}
        self.best = self.null = Rung(null, self.folds)
        self.tried: dict[int, Evidence] = {}

    def climb_flat(self, glm: State, test: ScoreTest, top: int) -> None:
        """Through the ranks of the GLM's slopes, of which one response has only one."""
        first = self.flats[1] = Rung(of_rank(self.problem, glm, 1), self.folds)
        comparison = test.comparison
        if test.p_value > SCORE_LEVEL:
            comparison = comparison.by_residuals(first.loss, self.null.loss)
        is_clear = comparison.p_value <= SCORE_LEVEL and self.beats_chance(test.gain)
        doubt = self._doubt(first) if is_clear else None
        self.tried[1] = Evidence(first, doubt or comparison)
        if doubt or not is_clear:
            return
        self.best = first
        for d in range(2, min(max_rank(self.problem), top) + 1):
            self.flats[d] = Rung(of_rank(self.problem, glm, d), self.folds)
            if not self._step_up(self.flats[d]):
                break

    def climb_curved(self, top: int, first: int | None = None) -> None:
        rank = self.best.state.d
        # A curved link on a few directions cannot stand in for a flat one on many.
        first = first or (rank if rank > MAX_DIRECT else 1)
        below = self.best.state if first >= rank else self.null.state
        for d in range(first, min(top, self.problem.n_features) + 1):
            self.announce(f"trying {d} direction(s)")
            rung = self.curved(d, below)
            if d > self.best.state.d:
                if not self._step_up(rung):
                    break
            elif d == self.best.state.d:
                self._choose_shape(self.best, rung)
            elif not self._is_better(self.best, rung):
                self._replace(rung)
            below = rung.state

    def curved(self, d: int, below: State) -> Rung:
        """The best of the optima that the starts lead to."""
        problem, others = self.problem, []
        if self.init is not None and len(self.init) == d:
            start = relinked(problem, self.init, problem.eta(below.parameters))
            best = Optimum.settled(problem, start)
        else:
            best, *others = search(problem, d, below, self.singles)
            is_hopeless = best.at.n_rows < len(problem) and below.d == d - 1 > 0
            if is_hopeless and not beyond_doubt(best.at) and not has_more_to_show(problem, below):
                # The folds' own Newton step is enough to show it.
                self.curves[d] = Rung(best.state, self.folds, best.at)
                return self.curves[d]
            others = distinct_from(best, others) if d < MAX_DIRECT else []
            first, best = best, self._on_all_rows(best)
            # On the wrong axes a link needs many products, and ever more as the rows grow.
            growth = best.at.freedom.sum() / first.at.freedom.sum()
            if 1 < d < MAX_DIRECT and growth > np.cbrt(len(problem) / first.at.n_rows) > 1:
                turned = on_other_axes(problem.head(first.at.n_rows), first)
                if turned is not first:
                    best = min(best, self._on_all_rows(turned), key=lambda found: found.criterion)
        known = self.curves.get(d)  # from other starts
        if known is None or best.criterion < Optimum(known.state, known.at).criterion:
            self.curves[d] = Rung(best.state, self.folds, best.at, others)
        return self.curves[d]

    def weigh_rivals(self) -> None:
        """Follow the best rung's other optima to all the rows. One of them may win there."""
        rung = self.best
        if not rung.others:
            return
        found = [Optimum(rung.state, rung.at), *map(self._on_all_rows, rung.others)]
        best, *others = sorted(found, key=lambda optimum: optimum.criterion)
        if best is not found[0]:
            self.best = Rung(best.state, self.folds, best.at)
            if best.state.d in self.tried:
                self.tried[best.state.d] = self.tried[best.state.d]._replace(rung=self.best)
        for other in others:
            if not agree(best, other):
                self._note_rival(self.best, Rung(other.state, self.folds), 0.0)

    def _on_all_rows(self, found: Optimum) -> Optimum:
        return Optimum.settled(self.problem, carried(found.state, found.at, len(self.problem)))

    def _note_rival(self, rung: Rung, other: Rung, handicap: float) -> None:
        """With the chance that other rows would reverse a choice that needed this lead."""
        gain, stderr = self.folds.compare(other.eta, rung.eta)
        chance = np.exp(-((gain / stderr - handicap) ** 2) / 2)
        if chance > 0.05:
            own, rival = rung.state.parameters, other.state.parameters
            gap = self.problem.eta(rival) - self.problem.eta(own)
            rung.rivals.append(Rival(own.directions, rival.directions, chance, gap))

    def on(self, problem: Problem) -> "Ladder":
        """As far as this one has come, on more rows."""
        rules = self.init, self.handicap, self.doubted
        ladder = Ladder(problem, self.null.state, self.singles, self.announce, *rules)
        state = carried(self.best.state, self.best.refits.at, len(problem))
        ladder.best = Rung(settle(problem, state)[0], ladder.folds, rivals=self.best.rivals)
        scale = len(problem) / len(self.problem)
        for d, (rung, (gain, stderr)) in self.tried.items():
            rung = ladder.best if rung is self.best else rung
            ladder.tried[d] = Evidence(rung, Comparison(gain * scale, stderr * scale))
        return ladder

    def add(self, state: State, comparison: Comparison) -> None:
        """A rung for which there is evidence from elsewhere."""
        self.best = Rung(state, self.folds)
        self.tried[state.d] = Evidence(self.best, comparison)

    def force(self, d: int, glm: State) -> None:
        """Take d directions without the evidence: a flat link if possible, unless curving gains."""
        below, rung = self.best, self.curves.get(d)
        if d <= max_rank(self.problem) and below.state.parameters.is_flat:
            flat = Rung(of_rank(self.problem, glm, d), self.folds)
            if rung is None or not self._is_better(rung, flat, level=0.25):
                rung = flat
        self.best = rung or self.curved(d, below.state)

    def explained(self, glm: State) -> tuple[float, float]:
        """The share of the held-out deviance explained by the best model, and by the GLM."""
        rank = max_rank(self.problem)
        flat = self.flats.get(rank) or Rung(of_rank(self.problem, glm, rank), self.folds)
        if self.tried:
            null, best, linear = (rung.loss for rung in (self.null, self.best, flat))
        else:  # no fold has been refitted, and this figure alone is not worth it
            null, best, linear = (rung.expected_loss for rung in (self.null, self.best, flat))
        return 1 - best / (null + 1e-300), 1 - linear / (null + 1e-300)

    def beats_chance(self, gain: float, share: float = 1.0) -> bool:
        """Whether a gain, scaled to this share of its rows, is more than the handicap."""
        return not self.handicap or gain > share * self.handicap * self.best.state.dispersion

    def might_rise(self) -> bool:
        """Whether these rows are too few to rule out a gain that would be worth a direction."""
        # A direction shows once it gains about this many noise variances for each feature.
        hidden = 10 * self.problem.n_features * self.best.loss / len(self.problem)
        return hidden * self.problem.design_effect > self._worthwhile()

    def table(self) -> pd.DataFrame:
        total = self.null.loss + 1e-300
        rows = [(0, self.folds.r_squared(self.null.eta), np.nan, np.nan, np.nan)]
        for d, (rung, comparison) in sorted(self.tried.items()):
            gain, stderr = comparison.gain / total, comparison.stderr / total
            rows.append((d, rung.folds.r_squared(rung.eta), gain, stderr, comparison.p_value))
        columns = ["n_components", "r2", "gain", "stderr", "p_value"]
        return pd.DataFrame(rows, columns=columns).set_index("n_components")

    def _worthwhile(self) -> float:
        return MIN_GAIN * self.best.state.d * min(self.best.loss, self.null.loss - self.best.loss)

    def _is_better(self, rung: Rung, than: Rung, level: float = LEVEL) -> bool:
        return self.folds.compare(than.eta, rung.eta).p_value < level

    def _choose_shape(self, flat: Rung, curved: Rung) -> None:
        gain, stderr = self.folds.compare(flat.eta, curved.eta)
        # A link that is shrunk almost flat has a tiny gain with a tinier error.
        stderr = max(stderr, flat.state.dispersion)
        if gain > CURVING * stderr or self.problem.bandwidth is not None:
            self._note_rival(curved, flat, CURVING)
            self._replace(curved)
        elif gain > 0:
            self._note_rival(flat, curved, -CURVING)

    def _step_up(self, rung: Rung) -> bool:
        comparison = self.folds.compare(self.best.eta, rung.eta)
        if self.best is self.null:
            comparison = comparison.by_residuals(rung.loss, self.null.loss)
        if (
            self._is_worthwhile(comparison)
            and rung.state.d > 1
            and not rung.state.parameters.is_flat
        ):
            # A further axis also makes the link more supple, and is a second try at the basin. So
            # the same link must lose clearly when the weakest direction is taken out of x.
            kept = without_weakest(rung.refits.at)
            direct = self.folds.compare(self.folds.predict(rung.refits, kept), rung.eta)
            if not self._is_worthwhile(direct):
                comparison = direct
                state = settle(
                    self.problem,
                    relinked(self.problem, kept, self.problem.eta(rung.state.parameters)),
                )[0]
                if self._is_better(again := Rung(state, self.folds), self.best):
                    self._replace(again)
        if self._is_worthwhile(comparison):
            comparison = self._doubt(rung) or comparison
        self.tried[rung.state.d] = Evidence(rung, comparison)
        if worthwhile := self._is_worthwhile(comparison):
            self.best = rung
        return worthwhile

    def _doubt(self, rung: Rung) -> Comparison | None:
        doubt = self.doubted(self.best.state, rung.state)
        self.has_doubts |= doubt is not None
        return doubt

    def _is_worthwhile(self, comparison: Comparison) -> bool:
        clear = comparison.p_value < LEVEL and self.beats_chance(comparison.gain)
        return clear and comparison.gain > self._worthwhile()

    def _replace(self, rung: Rung) -> None:
        """By a model with no more directions. Its row of the table is against the one below."""
        d = rung.state.d
        below = self.tried[d - 1].rung if d > 1 else self.null
        if below.folds is not self.folds:  # it was fitted to fewer rows
            below = Rung(below.state, self.folds)
        comparison = self.folds.compare(below.eta, rung.eta)
        if d in self.tried and self.tried[d].comparison.p_value < comparison.p_value > LEVEL:
            comparison = self.tried[d].comparison
        self.best = rung
        self.tried = {lower: row for lower, row in self.tried.items() if lower < d}
        self.tried[d] = Evidence(rung, comparison)
