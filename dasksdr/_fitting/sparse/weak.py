"""Many weak features: none is clearly needed, but together they are.

The plain Lasso keeps them, shrunken. Its index gets a link of its own, and that model takes the
place of the one on a few clear features if it predicts clearly better.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from ..._blocks.coordinates import Coordinates, LeverageBound
from ..._blocks.predictor import tiles_of
from ..._blocks.screen_sums import index_moments
from ..._solvers.anchors import identity_on, pivot_anchors
from ..._solvers.lasso import LassoStep, Path, Penalty
from ..._solvers.linalg import cholesky, solve
from ..._solvers.newton import newton_step
from ..index.loop import Stopping
from ..index.preparation import Prepared, prepare
from ..index.problem import Problem
from ..index.settings import Settings
from ..selection.flat import as_controls, fit_glm, fit_null, score_test
from ..selection.ladder import MIN_GAIN, Ladder
from ..selection.spurious import doubted
from ..stages.choice import Choice
from ..stages.plan import Tuned, conclude
from ..stages.rounds import Finished, Reader
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale
from .conclusion import SparseFit
from .linear import Chosen, LeftOut, LinearLasso, optimism
from .step import entry_level
from .working_set import MAX_COLUMNS, WorkingSet, with_units_of

# Standard errors are those of a refit, which needs the columns to be fewer than the pilot's rows.
MAX_SHARE = 0.8


def with_weak_features(
    few: SparseFit,
    working: WorkingSet,
    step: LassoStep | None,
    finished: Finished,
    statistics: np.ndarray,
) -> SparseFit:
    """`statistics` has the χ² of each feature outside the working set."""
    screener, found, settings = working.screener, working.found, working.settings
    prepared, point = working.start.prepared, finished.descent.point
    if prepared.problem.n_outputs > 1 or (settings.n_components or 1) > 1:
        return few
    # Together the weak features must pay what one feature does, and gain enough to matter.
    entry_cost = chdtri(1, entry_level(screener, 1))
    effect = prepared.problem.effect_at(found.n_samples)
    bar = max(entry_cost, MIN_GAIN * found.n_samples / effect)
    promise = _soft_gain(statistics, screener.features.ranks) + (step.left_over if step else 0)
    in_memory = len(found.pilot) == found.n_samples
    if promise < bar and not (in_memory and point.is_flat):
        return few

    settings.announce("trying many weak features")
    lasso = LinearLasso(screener, prepared)
    chosen = lasso.on_pilot()
    chosen = chosen if in_memory else lasso.on_all_rows(chosen.best)
    risk, dispersion = _risk(few, working, step, finished)
    noise = dispersion * effect / found.n_samples
    if in_memory and chosen.risks[0] - chosen.risks.min() < bar * noise:
        return few
    # It needs no refits if nothing points to it, and even its own hopeful estimate is no better.
    if not chosen.best.job.slopes.any() or (
        promise < bar / 2 and chosen.risks.min() * len(found.pilot) > risk
    ):
        return few
    index = lasso.left_out(chosen.best)
    held_out = (index.fitted - index.optimism)[prepared.order]
    if doubted(prepared, fit_null(prepared.problem), held_out[None]):
        return few
    choice, loss = _with_link(prepared.problem, held_out / held_out.std(), settings)
    if not choice.n_supported or risk - loss < bar * noise * len(found.pilot):
        return few
    return _conclude(working, chosen, index, few.fit.redundant)


def _soft_gain(statistics: np.ndarray, ranks: np.ndarray) -> float:
    """Stein's estimate of what the best soft threshold gains on independent χ² statistics."""
    ratios = statistics / np.maximum(ranks, 1)
    order = np.argsort(-ratios)
    columns = np.cumsum(ranks[order])
    gains = np.cumsum(statistics[order]) - columns * (2 + np.append(ratios[order][1:], 0))
    # A factor is shrunk as a whole, which costs less than its columns would one by one.
    factors = np.maximum(statistics - 1.5 * ranks, 0) @ (ranks > 1)
    return max(gains.max(), factors)


def _with_link(
    problem: Problem, index: np.ndarray, settings: Settings, forced: bool = False
) -> tuple[Choice, float]:
    """A flat or curved link on an index of held-out values, and its held-out deviance."""
    sample = replace(problem.sample, x=index[None])
    problem = replace(problem, sample=sample, loading_precision=None)
    null = fit_null(problem)
    glm = fit_glm(as_controls(problem), null)
    ladder = Ladder(problem, null, np.ones((1, 1)), lambda _: None, np.ones((1, 1)))
    ladder.climb_flat(glm, score_test(as_controls(problem), null), 1)
    if ladder.best.state.d:
        ladder.climb_curved(1)
    elif forced:
        ladder.force(1, glm)
    state, evidence = ladder.best.state, None if settings.n_components else ladder.table()
    return Choice(
        state, len(problem), state.d, [], evidence, ladder.explained(glm)
    ), ladder.best.loss


def _risk(
    few: SparseFit, working: WorkingSet, step: LassoStep | None, finished: Finished
) -> tuple[float, float]:
    """The deviance that the model would have on new rows like the pilot's, and its dispersion."""
    found, prepared = working.found, working.start.prepared
    problem, X = prepared.problem, found.pilot.X
    eta = np.hstack(
        [few.fit.model.design(X[rows]).eta for rows in tiles_of(len(found.pilot), 8192)]
    )
    fitted = problem.working(eta[:, prepared.order])
    dispersion = np.square(fitted.residual).sum() / (fitted.weight.sum() + 1e-300)
    freedom = finished.descent.last.freedom.sum()
    freedom += step.freedom() if step else 0
    share = len(problem) / found.n_samples
    freedom *= problem.effect_at(found.n_samples)
    return fitted.deviance.sum() + dispersion * optimism(
        freedom, found.n_samples
    ) * share, dispersion


def _conclude(
    working: WorkingSet, chosen: Chosen, index: LeftOut, redundant: np.ndarray
) -> SparseFit:
    """One round on the columns kept gives the errors, unless those are too many."""
    found, settings, slopes = working.found, working.settings, chosen.best.job.slopes
    columns = np.flatnonzero(slopes)
    has_errors = len(columns) <= min(MAX_COLUMNS, MAX_SHARE * len(found.pilot))
    if has_errors:
        prepared = prepare(found, settings, columns)
    else:
        prepared = _on_index(found, working.start.prepared, slopes / index.fitted.std())
    prepared = with_units_of(working.start.prepared, prepared)
    problem, fitted = prepared.problem, index.fitted[prepared.order]
    x = problem.sample.x - problem.sample.x.mean(axis=1, keepdims=True)
    direction = solve(cholesky(x @ x.T, np.zeros(len(x))), x @ fitted)
    held_out = direction @ problem.sample.x - index.optimism[prepared.order]
    length = np.linalg.norm(direction)
    choice = _with_link(problem, held_out / length, settings, forced=True)[0]
    point = choice.state.parameters
    state = choice.state._replace(
        parameters=replace(point, directions=point.directions * direction / length)
    )

    reader = Reader(found, prepared.standardise, problem, settings.announce, index_moments)
    finished = reader.finish(state, Stopping(1, np.inf), lambda model: model.basis, on_pilot=False)
    at, unused = finished.descent.last, np.eye(len(prepared.standardise.coordinates.columns))
    refit = replace(finished.descent, point=at.move(newton_step(at.model)).point)
    tuned, finished = Tuned(reader, state, True), finished._replace(descent=refit)
    fit = conclude(found, prepared, choice, tuned, finished, None, unused)
    directions = prepared.directions(at.parameters.directions, len(slopes))
    fit = replace(
        fit,
        model=replace(fit.model, parameters=at.parameters),
        directions=directions,
        index_covariance=finished.extra.covariance,
        redundant=redundant[directions[0, redundant] == 0],
    )

    if not has_errors:
        model = replace(fit.model, covariance=None, allowance=None)
        shrinkage = f"The Lasso keeps {len(columns):,} columns, at alpha={chosen.best.alpha:.3g}."
        fit = replace(fit, model=model, inference=None, shrinkage=shrinkage)

    scale = feature_scale(found.variance)
    anchors = pivot_anchors(directions * scale)
    path = chosen.slopes * scale / (slopes * scale)[anchors]
    criterion = (chosen.risks - chosen.risks.min()) * found.n_samples / at.dispersion
    return SparseFit(
        fit,
        identity_on(directions, anchors),
        anchors,
        Penalty(chosen.best.alpha, adaptive=False),
        Path(chosen.alphas, path[:, None], criterion),
    )


def _on_index(found: Survey, prepared: Prepared, slopes: np.ndarray) -> Prepared:
    """With this combination of the columns as the only feature."""
    old = prepared.standardise.coordinates
    matrix, mean = np.zeros((1 + len(old.matrix) - old.n_features, len(slopes))), found.mean.copy()
    matrix[0], matrix[1:, old.columns], mean[old.columns] = (
        slopes,
        old.matrix[old.n_features :],
        old.mean,
    )
    used = np.flatnonzero(matrix.any(axis=0))
    standardise = replace(
        prepared.standardise,
        coordinates=Coordinates(used, mean[used], matrix[:, used], 1, old.n_controls),
        bound=LeverageBound(np.zeros(1 + old.n_controls), 1.0),
    )
    sample = standardise(found.pilot).take(prepared.order)
    problem = replace(prepared.problem, sample=sample, loading_precision=None)
    return replace(prepared, problem=problem, standardise=standardise)
