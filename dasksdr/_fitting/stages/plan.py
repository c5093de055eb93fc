"""The plan of a fit: all choices on the pilot, then rounds over all the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._blocks.outcome import Outcome
from ..._blocks.spread import Spread
from ..._blocks.units import Units
from ..._model.inference import Inference
from ..._model.model import Limits, Model
from ..._solvers.quadratic import Step, leading
from ..errors.concurvity import slope_doubts
from ..errors.half_samples import widening
from ..errors.loadings_covariance import loadings_inference
from ..errors.omitted import allow_for_omitted
from ..errors.sandwich import sandwich
from ..index.loop import Progress
from ..index.preparation import Prepared, prepare
from ..index.problem import State
from ..index.settings import Settings
from ..selection.caution import forgone, is_on_lattice, smoothest
from ..selection.clumps import clumping
from ..selection.smoothness import information, released
from ..selection.weighting import balance_responses, weigh_rows
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale
from .choice import Choice, choose_model
from .per_chunk import finish_by_chunks
from .rounds import Finished, Reader

# The kernel of a flat link covers all the data.
FLAT_BANDWIDTH = 4.0


@dataclass(frozen=True)
class Fit:
    model: Model
    inference: Inference | None  # None without directions
    directions: np.ndarray  # (d, p) the link's own, in the user's units
    slopes: np.ndarray  # (d, d) Σ weight·gradient·gradient' along them
    index_covariance: np.ndarray  # (d, d) over all the rows
    evidence: pd.DataFrame | None
    held_out: tuple[float, float]  # the share of the deviance explained, by the model and the GLM
    redundant: np.ndarray
    units: Units
    bandwidth: float
    weighted: bool  # whether a variance model was estimated and kept
    reason: str  # why the rounds stopped
    pilot_rounds: list[Progress]
    rounds: list[Progress]
    shrinkage: str | None = None  # how the loadings were shrunk, if they were

    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """Each index's share of the link's mean squared slope, and directions in that order."""
        root = np.linalg.cholesky(self.index_covariance)
        importance, rotation = leading(root.T @ self.slopes @ root)
        share = importance / max(importance.sum(), np.finfo(float).tiny)
        return share, rotation @ np.linalg.solve(root, self.directions)


class Tuned(NamedTuple):
    reader: Reader
    state: State
    on_pilot: bool  # whether the pilot shows every direction


def fit_index_model(
    found: Survey, settings: Settings, prepare: Callable[..., Prepared] = prepare
) -> Fit:
    prepared = prepare(found, settings, settings.features(len(found.mean)))
    prepared, choice = choose_model(found, prepared, settings)
    tuned = tune(found, prepared, choice, settings)
    finished = take_rounds(tuned, settings, _step_for(found, choice, settings.step))
    if not (tuned.on_pilot and choice.state.d):
        return conclude(found, prepared, choice, tuned, finished)
    tuning, state, at = tuned.reader.tuning, finished.state, finished.descent.last
    missed = forgone(tuning, state, at)
    if choice.n_supported == state.d:
        rivals, moves = widening(tuning, state, at, choice.rivals, found.n_samples)
        choice = choice._replace(rivals=rivals + clumping(tuning, state, prepared.singles))
        missed += moves.T @ moves
    fit = conclude(found, prepared, choice, tuned, finished)
    doubts = None if fit.model.outcome.clock else slope_doubts(tuning, state, prepared.singles)
    model = replace(fit.model, covariance=fit.model.covariance + missed, slope_doubts=doubts)
    return replace(fit, model=model)


def tune(found: Survey, prepared: Prepared, choice: Choice, settings: Settings) -> Tuned:
    """Set the weights, on the rows that the model was chosen on."""
    settings.announce("tuning on the pilot")
    problem, state, weights = prepared.problem.head(choice.n_rows), choice.state, None
    if state.d and not choice.beyond_pilot:
        if is_on_lattice(problem, state, prepared.singles):
            problem, state = smoothest(problem, state)
        problem, state, _ = balance_responses(problem, state)
        problem, state, weights = weigh_rows(problem, state, settings.variance, prepared.singles)
    state = released(problem, state)
    standardise = replace(prepared.standardise, fitted_weights=weights)
    reader = Reader(found, standardise, problem, settings.announce)
    return Tuned(reader, state, not choice.beyond_pilot)


def _step_for(found: Survey, choice: Choice, step: Step) -> Step:
    """Directions forced beyond the evidence of all the rows stay where the pilot put them.

    They have no optimum to converge to, and would cost reads only to chase noise.
    """
    point = choice.state.parameters
    if point.is_flat or choice.n_supported == len(point.directions):
        return step
    if len(found.pilot) == found.n_samples:
        return step
    return lambda model: step(model.in_strongest(choice.n_supported))


def take_rounds(tuned: Tuned, settings: Settings, step: Step) -> Finished:
    if tuned.state.d and (settings.per_chunk or settings.first_chunk_hessian):
        return finish_by_chunks(tuned.reader, tuned.state, settings, step)
    return tuned.reader.finish(tuned.state, settings.stopping, step, tuned.on_pilot)


def conclude(
    found: Survey,
    prepared: Prepared,
    choice: Choice,
    tuned: Tuned,
    finished: Finished,
    free: np.ndarray | None = None,
    covariance: np.ndarray | None = None,
) -> Fit:
    """A sparse fit gives the changes that keep its zeros, and the covariance of its columns."""
    descent, spread, standardise = finished.descent, finished.spread, tuned.reader.standardise
    point, at, coordinates = descent.point, descent.last, standardise.coordinates
    free = at.free_changes if free is None else free
    model = Model(
        coordinates,
        with_rounded_knots(standardise.outcome),
        point,
        limits_of(spread),
        sandwich(at, spread, free),
        0 if spread.units is None else len(spread.units.codes),
    )
    pilot = replace(prepared.problem, likelihood=tuned.reader.tuning.likelihood)
    allowance = allow_for_omitted(model, pilot, at.dispersion, free, found.n_samples)
    model = replace(model, allowance=allowance)
    inference, slopes = None, spread.slopes / at.dispersion
    if len(point.directions):
        scale = feature_scale(found.variance)
        inference = loadings_inference(model, slopes, scale, choice.n_supported, choice.rivals)
    if covariance is None:
        assert found.covariance is not None
        covariance = found.covariance[np.ix_(coordinates.columns, coordinates.columns)]
    directions = point.directions @ coordinates.features
    bandwidth = FLAT_BANDWIDTH if point.is_flat else finished.prior.bandwidth(information(at))
    return Fit(
        model,
        inference,
        prepared.directions(point.directions, len(found.mean)),
        slopes,
        directions @ covariance @ directions.T,
        choice.evidence,
        choice.held_out,
        prepared.redundant,
        finished.units,
        bandwidth,
        standardise.fitted_weights is not None,
        descent.reason,
        list(finished.pilot_rounds),
        descent.rounds,
    )


def limits_of(spread: Spread) -> Limits:
    return Limits(_rounded(spread.indices.ends, -1), _rounded(spread.link.ends, 1))


def _rounded(ends: np.ndarray, inwards: int) -> np.ndarray:
    """Ranges (2, m) moved a little in (1) or out (−1), so that a model holds no row's values."""
    step, sign = _step(ends[1] - ends[0]), np.array([[inwards], [-inwards]])
    return sign * (np.floor(sign * ends / step) + 1) * step


def with_rounded_knots(outcome: Outcome) -> Outcome:
    """Likewise, as each knot is some row's response."""
    if outcome.knots is None:
        return outcome
    step = _step(np.ptp(outcome.knots, axis=1, keepdims=True))
    return replace(outcome, knots=np.round(outcome.knots / step) * step)


def _step(width: np.ndarray) -> np.ndarray:
    return 2.0 ** np.floor(np.log2(np.nan_to_num(width, posinf=1.0) / 4096 + 1e-300))
