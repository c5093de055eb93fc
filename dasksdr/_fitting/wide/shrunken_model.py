"""From the ladder of a shrunken fit to a model that predicts."""

from dataclasses import replace

import numpy as np

from ..._blocks.coordinates import Coordinates, Standardiser
from ..._blocks.predictor import Design, Parameters
from ..._blocks.spread import spread_of
from ..._model.model import Model
from ..index.loop import Progress
from ..index.settings import Settings
from ..selection.smoothness import information
from ..stages.plan import FLAT_BANDWIDTH, Fit, limits_of, with_rounded_knots
from ..survey.first_read import Survey
from .ascent import Ascent, Stage, mixed, whitener
from .scaling import Scaling


def shrunken_fit(
    found: Survey, settings: Settings, scaling: Scaling, standardise: Standardiser, ascent: Ascent
) -> Fit:
    """The model is the last fit, to all the rows. Its working features are the indices."""
    step, span, weight = ascent.finished(), ascent.ridge.span, ascent.ridge.problem.sample.weight
    (link, loadings, adjustments, _), d = step.solution, step.d
    coefficients = link.coefficients[:, 1:]
    if step.state is None:
        white = whitener(span.indices(loadings)[:, -1], weight)
        loadings, coefficients = mixed(white, loadings), coefficients @ np.linalg.inv(white)
    point = Parameters(np.eye(d), link.basis, np.hstack([adjustments[:, -1], coefficients]))
    directions = scaling.to_columns(span.directions(loadings)[:, -1])

    problem = ascent.with_indices(span.indices(loadings)[:, -1])
    rows = replace(problem.sample, units=None)
    design = Design.of(point, rows)
    spread = spread_of(problem.likelihood.family, rows, design, problem.working(design.eta))
    coordinates = _with_features(standardise.coordinates, directions, scaling.mean)
    bandwidth = FLAT_BANDWIDTH
    if step.state is not None:
        at = step.state.evaluation(point, problem.sums(point))
        bandwidth = step.state.prior.bandwidth(information(at))
    remaining, others = step.solved.remaining, settings.features(len(found.mean))
    idle = np.setdiff1d(settings.controls, standardise.coordinates.columns)
    return Fit(
        model=Model(
            coordinates, with_rounded_knots(standardise.outcome), point, limits_of(spread), None, 0
        ),
        inference=None,
        directions=directions,
        slopes=spread.slopes,
        index_covariance=rows.x * weight @ rows.x.T / weight.sum() + 1e-12 * np.eye(d),
        evidence=None if settings.n_components else ascent.table(),
        held_out=ascent.explained(),
        redundant=np.union1d(idle, np.setdiff1d(others, scaling.matrix.indices)),
        units=standardise.units,
        bandwidth=bandwidth,
        weighted=False,
        reason="tol" if remaining <= max(settings.stopping.tol, 1e-3) else "max_iter",
        pilot_rounds=[],
        rounds=[Progress(len(rows), step.loss / len(rows), remaining, np.nan, True)],
        shrinkage=_description(scaling, ascent, step),
    )


def _with_features(controls: Coordinates, directions: np.ndarray, mean: np.ndarray) -> Coordinates:
    matrix, mean = np.zeros((len(controls.matrix), len(mean))), mean.copy()
    matrix[:, controls.columns], mean[controls.columns] = controls.matrix, controls.mean
    matrix = np.vstack([directions, matrix])
    return Coordinates(np.arange(len(mean)), mean, matrix, len(directions), controls.n_controls)


def _description(scaling: Scaling, ascent: Ascent, step: Stage) -> str:
    ridge, p = ascent.ridge, len(np.unique(scaling.matrix.indices))
    solved = step.solved if step.d else ascent.glm
    # Directions that were learned from y have used degrees of freedom that are not counted here.
    freedom = f", which leaves about {ridge.freedom(solved):,.0f} degrees of freedom"
    return (
        f"A ridge on the loadings of {p:,} standardised columns{ridge.span.description}. "
        f"Its penalty was chosen on {ridge.n_fits - 1} folds of held-out units"
        f"{'' if ridge.span.own.size else freedom}."
    )
