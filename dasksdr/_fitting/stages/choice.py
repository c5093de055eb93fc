"""Choose the units, the shape of the link and the number of directions."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..index.preparation import Prepared
from ..index.problem import State
from ..index.settings import Settings
from ..selection.dependence import find_units
from ..selection.flat import (
    SCORE_LEVEL,
    as_controls,
    fit_glm,
    fit_null,
    max_rank,
    of_rank,
    score_test,
)
from ..selection.ladder import MAX_DIMENSION, Ladder
from ..selection.probe import curved_direction, residual_sums
from ..selection.rival import Rival
from ..selection.search import beyond_doubt, has_more_to_show
from ..selection.smoothness import relinked
from ..selection.spurious import doubted
from ..survey.first_read import Survey
from .rounds import Reader

# The ladder starts on this many rows, and takes the second number only if it might then go higher.
LADDER_ROWS, MAX_LADDER_ROWS = 20_000, 100_000


class Choice(NamedTuple):
    state: State
    n_rows: int  # of the pilot, on which it was fitted
    n_supported: int  # the directions for which there is evidence
    rivals: list[Rival]
    evidence: pd.DataFrame | None
    held_out: tuple[float, float]
    beyond_pilot: bool = False  # whether a direction shows only in all the rows


def choose_model(found: Survey, prepared: Prepared, settings: Settings) -> tuple[Prepared, Choice]:
    """Also gives the problem again, now with its units."""
    settings.announce("searching for a start")
    rows = prepared.problem.rows_worth(LADDER_ROWS)
    null = fit_null(prepared.problem.head(rows))
    glm = fit_glm(as_controls(prepared.problem.head(rows)), null)
    prepared = with_units(found, prepared, as_controls(prepared.problem).residual(glm.parameters))
    pilot, d = prepared.problem, settings.n_components
    problem = pilot.head(rows)
    init = None if settings.init is None else prepared.whitened(settings.init, found)

    rules = init, settings.handicap(pilot.design_effect), partial(doubted, prepared)
    ladder = Ladder(problem, null, prepared.singles, settings.announce, *rules)
    if d is not None and d > max_rank(problem):
        # Only a curved link can have this many directions, so the ladder may have nothing to tell.
        rung = ladder.curved(d, null)
        if beyond_doubt(rung.at) and not doubted(prepared, null, rung.state):
            ladder.best = rung
            ladder.weigh_rivals()
            best, explained = ladder.best, ladder.explained(glm)
            return prepared, Choice(best.state, len(problem), d, best.rivals, None, explained)

    top = d or MAX_DIMENSION
    ladder.climb_flat(glm, score_test(as_controls(problem), null), top)
    ladder.climb_curved(top)
    if len(problem) < len(pilot) and ladder.best.state.d < top and ladder.might_rise():
        more = pilot.head(max(rows, MAX_LADDER_ROWS))
        if not ladder.best.state.d or has_more_to_show(more, ladder.best.state):
            problem, ladder = more, ladder.on(more)
            if not ladder.best.state.d:
                glm = fit_glm(as_controls(problem), null)
                ladder.climb_flat(glm, score_test(as_controls(problem), null), top)
            ladder.climb_curved(top, max(ladder.best.state.d, 1))

    ladder.weigh_rivals()
    in_pilot = ladder.best.state.d
    if len(problem) < found.n_samples and in_pilot < (d or 1) and not ladder.has_doubts:
        _ask_all_rows(found, prepared, settings, ladder, d or 1)
    n_supported = ladder.best.state.d
    if n_supported < (d or 0):
        ladder.force(top, glm)
    evidence, explained = ladder.table() if d is None else None, ladder.explained(glm)
    state = ladder.best.state
    beyond = in_pilot < n_supported == state.d
    return prepared, Choice(
        state, len(problem), n_supported, ladder.best.rivals, evidence, explained, beyond
    )


def with_units(found: Survey, prepared: Prepared, residual: np.ndarray) -> Prepared:
    """With the units that these weighted residuals (k, n) of the problem's rows call for."""
    in_data_order = np.empty_like(residual)
    in_data_order[:, prepared.order] = residual
    units = find_units(
        found.pilot, in_data_order, found.rows.shape, tuple(map(str, found.rows.dims))
    )
    codes = units(found.pilot)
    problem = prepared.problem.with_units(
        None if codes is None else codes[prepared.order], residual
    )
    return replace(
        prepared, problem=problem, standardise=replace(prepared.standardise, units=units)
    )


def _ask_all_rows(
    found: Survey, prepared: Prepared, settings: Settings, ladder: Ladder, wanted: int
) -> None:
    """Add the directions that all the rows show, though the pilot does not."""
    pilot, state = prepared.problem, ladder.best.state
    reader = Reader(found, prepared.standardise, pilot, settings.announce)
    while state.d < wanted:
        if state.d:
            # The pilot's own error would hide anything weaker.
            state = reader.finish(state, settings.stopping, settings.step, on_pilot=False).state
        settings.announce("looking for a weak direction")
        job = partial(
            residual_sums,
            standardise=prepared.standardise,
            likelihood=pilot.likelihood,
            parameters=state.parameters,
        )
        sums = found.rows.reduce(job, name="probe")
        if not state.d:
            test = score_test(as_controls(pilot), state, (sums.rows, sums.slopes.ravel()))
            if test.p_value < SCORE_LEVEL and ladder.beats_chance(
                test.gain, len(pilot) / sums.rows
            ):
                state = of_rank(pilot, test.glm, 1, refit=False)
                ladder.add(state, test.comparison)
                continue
        if (weak := curved_direction(pilot, state, sums)) is None:
            break
        directions = np.vstack([state.parameters.directions, weak[0]])
        state = relinked(pilot, directions, pilot.eta(state.parameters), steps=0)
        ladder.add(state, weak[1])
