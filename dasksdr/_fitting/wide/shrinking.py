"""The plan of a shrunken fit: a span of directions, then a ridge within it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._blocks.coordinates import Standardiser
from ..._blocks.predictor import Sample
from ..._blocks.sums import Likelihood
from ..index.preparation import prepare_controls, shuffle
from ..index.problem import Problem
from ..index.responses import is_a_class
from ..index.settings import Settings
from ..selection.flat import fit_null
from ..selection.spurious import has_long_memory
from ..stages.plan import Fit
from ..survey.first_read import Survey
from .ascent import Ascent
from .dealing import Dealer, unit_codes, units_of
from .krylov import Sweep, learn_span, n_principal
from .ridge import Ridge, Trial
from .scaling import Scaling
from .shrunken_model import shrunken_fit
from .span import Span, principal_span, screened_span

# The largest Gram matrix, of rows or of features, that is decomposed.
MAX_GRAM = 2_000
# A pilot that is only a start needs no more rows for each feature.
PILOT_ROWS_PER_FEATURE = 30
# Dependence between rows is looked for along this many principal directions.
UNIT_DIRECTIONS = 10
# With fewer rows than twice the features, a ridge over all cannot single out a few that carry y.
# So it is also tried on this many.
SCREENS = 1, 4, 16


class Shrunken(NamedTuple):
    fit: Fit
    ascent: Ascent


def fit_shrunken(found: Survey, settings: Settings, features: np.ndarray) -> Shrunken:
    """On these columns as the features, all of which vary."""
    settings.announce("shrinking on the pilot")
    standardise, scaling = prepare_controls(found, settings), Scaling.of(found, features)
    if len(scaling.gross):
        weights = partial(scaling.weights, standardise.given_weights)
        standardise = replace(standardise, given_weights=weights)
    pilot, outcome = found.pilot, standardise.outcome
    x, sample = scaling(pilot.X), standardise(pilot)
    likelihood = Likelihood(outcome.family, np.ones((len(sample.y), 1)), is_a_class(found, outcome))
    problem = Problem(sample, likelihood, settings.bandwidth)

    is_whole = len(pilot) == found.n_samples and min(x.shape) <= MAX_GRAM
    most = MAX_GRAM if len(x) > MAX_GRAM else PILOT_ROWS_PER_FEATURE * len(x)
    order = shuffle(x, sample.y)[: None if is_whole else most]
    if not is_whole:
        kept = np.sort(order)
        pilot, x, order = pilot.take(kept), x[:, kept], np.searchsorted(kept, order)
        problem = problem.with_sample(sample := sample.take(kept))

    span = principal_span(x, sample.weight)
    residual = problem.residual(fit_null(problem).parameters)
    units = units_of(found, pilot, span.shared[:UNIT_DIRECTIONS], residual)
    dealer = Dealer.of(units, unit_codes(units, pilot)[order], found.n_samples)
    codes, folds = dealer(pilot)
    problem = _with_units(problem, replace(sample, units=codes))
    init = None if settings.init is None else settings.init @ (pilot.X - scaling.mean).T

    least = settings.n_components or 1
    _check_span(span, least)
    screens = partial(_screened, x, least if len(pilot) < 2 * len(x) else len(x))
    ridge = Ridge(problem, span.for_fits(dealer.n_folds + 1), folds)
    ascent = Ascent.on_best_span(ridge, screens, settings.announce, has_long_memory(units))
    ascent.climb(settings.n_components, init)
    if not is_whole:
        ascent = _on_all_rows(found, settings, scaling, standardise, dealer, span, ascent)
    has_twins = len(np.unique(codes)) < len(codes) or units.kind != "repeated rows"
    standardise = replace(standardise, units=units) if has_twins else standardise
    return Shrunken(shrunken_fit(found, settings, scaling, standardise, ascent), ascent)


def _on_all_rows(
    found: Survey,
    settings: Settings,
    scaling: Scaling,
    standardise: Standardiser,
    dealer: Dealer,
    span: Span,
    start: Ascent,
) -> Ascent:
    """Climb again, in a span that all the rows have improved on the pilot's estimate."""
    problem, none = start.ridge.problem, np.empty((0, len(found.mean)))
    solutions = [start.glm.solution] + [start.best.solution] * (start.best.state is not None)
    estimates = start.ridge.span.directions(np.concatenate([s.loadings for s in solutions]))
    count = min(max(n_principal(len(found.mean)), settings.n_components or 1), span.size)
    principal = span.directions(np.eye(count, span.size)[:, None])[:, 0]
    principal = np.linalg.qr(principal.T)[0].T  # the weakest have lost digits
    sweep = Sweep(
        standardise, problem.likelihood, dealer, scaling.mean, none, none, tuple(solutions)
    )
    sample, folds, span, init = learn_span(
        found, scaling, sweep, principal, estimates, settings.init, settings.announce
    )
    settings.announce("shrinking on all the rows")
    ridge = Ridge(_with_units(problem, sample), span, folds)
    ascent = Ascent.on_best_span(ridge, lambda *_: [], settings.announce, start.long_memory)
    ascent.climb(settings.n_components, init, start.best.d)
    return ascent


def _with_units(problem: Problem, sample: Sample) -> Problem:
    """On these rows, with a mean weight of 1."""
    assert sample.units is not None
    units, distinct = pd.factorize(sample.units)
    weight = sample.weight / sample.weight.mean()
    return problem.with_sample(
        replace(sample, weight=weight, units=units if len(distinct) < len(units) else None)
    )


def _screened(x: np.ndarray, least: int, ridge: Ridge, null: Trial) -> list[Span]:
    """Spans of `least` or more features that each fit finds most correlated with its residuals."""
    sizes = [size for size in SCREENS if least <= size < min(len(x), x.shape[1] / 2)]
    if not sizes:
        return []
    residual = ridge.working(ridge.eta(null.solution)[0]).residual
    scores = (residual.reshape(-1, x.shape[1]) @ x.T).reshape(-1, ridge.n_fits, len(x))
    ranking = np.argsort(-np.square(scores).sum(axis=0), axis=1, kind="stable")
    return [screened_span(x, ridge.problem.sample.weight, ranking[:, :size]) for size in sizes]


def _check_span(span: Span, n_components: int) -> None:
    if n_components > span.size:
        raise ValueError(
            f"n_components={n_components} is more than the {span.size} direction(s) in which the "
            f"rows of X vary. Use at most {span.size}, or 'auto'."
        )
