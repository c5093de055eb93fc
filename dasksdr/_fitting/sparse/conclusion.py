"""From the last round on a working set to a model that knows only the features kept."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..._blocks.moments import Moments
from ..._solvers.anchors import identity_on, pivot_anchors
from ..._solvers.lasso import Chart, LassoStep, Path, Penalty
from ..._solvers.linalg import kron
from ..._solvers.quadratic import polar
from ..errors.loadings_covariance import loadings_inference
from ..index.preparation import Prepared
from ..stages.plan import Fit, Tuned, conclude
from ..stages.rounds import Finished
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale, whiten
from .step import onto, whitening
from .working_set import WorkingSet


@dataclass(frozen=True)
class SparseFit:
    """Arrays run over all the columns."""

    fit: Fit
    coefficients: np.ndarray  # (d, p) in the user's units, with an identity block on the anchors
    anchors: np.ndarray
    penalty: Penalty  # the one that was used
    path: Path  # of standardised coefficients


def conclude_sparse(
    working: WorkingSet, tuned: Tuned, step: LassoStep | None, finished: Finished, penalty: Penalty
) -> SparseFit:
    _, prepared, choice = working.start
    found, p = working.found, len(working.found.mean)
    covariance = covariance_of(prepared, finished)
    redundant = _redundant(found, prepared.redundant, given_columns(prepared), finished.extra[1])
    if step is None:
        fit = conclude(found, prepared, choice, tuned, finished, covariance=covariance)
        empty = Path(np.zeros(1), np.zeros((1, 0, p)), np.zeros(1))
        used = penalty._replace(alpha=penalty.alpha or 0.0)
        return SparseFit(
            replace(fit, redundant=redundant), fit.directions, redundant[:0], used, empty
        )

    chart, descent, active = step.chart, finished.descent, step.coefficients != 0
    kept = np.isin(chart.feature_of, chart.feature_of[active.any(axis=0)])

    def concluded(coefficients: np.ndarray) -> Fit:
        point = onto(descent.point, coefficients @ chart.root)
        moved = finished._replace(descent=replace(descent, point=point))
        free = _changes(chart, point.directions, active)
        fit = conclude(found, prepared, choice._replace(rivals=[]), tuned, moved, free, covariance)
        return _restricted(
            fit, found, prepared.features[kept], polar(chart.root[kept]), choice.n_supported
        )

    fit = concluded(step.coefficients)
    if not penalty.adaptive:
        # The plain Lasso shrinks by several standard errors, so intervals centre on a refit.
        fit = replace(fit, inference=concluded(step.unshrunk()).inference)

    scale = feature_scale(found.variance)
    coding = chart.root @ whitening(prepared) * (chart.feature_of == chart.feature_of[:, None])
    path = np.zeros((1 + len(step.path.alphas), len(active), p))
    path[..., prepared.features] = np.array([step.coefficients, *step.path.coefficients]) @ coding
    path *= scale
    anchors = prepared.features[_coded_anchors(chart, path[0][:, prepared.features])]
    return SparseFit(
        replace(fit, redundant=redundant),
        identity_on(path[0] / scale, anchors),
        anchors,
        penalty._replace(alpha=step.alpha),
        step.path._replace(coefficients=np.array([identity_on(b, anchors) for b in path[1:]])),
    )


def given_columns(prepared: Prepared) -> np.ndarray:
    """Those whose moments a round brings."""
    return np.union1d(prepared.standardise.coordinates.columns, prepared.redundant)


def covariance_of(prepared: Prepared, finished: Finished) -> np.ndarray:
    """Of the model's columns, over all the rows."""
    among = np.searchsorted(given_columns(prepared), prepared.standardise.coordinates.columns)
    return finished.extra[1].covariance[np.ix_(among, among)]


def _restricted(
    fit: Fit, found: Survey, features: np.ndarray, span: np.ndarray, n_supported: int
) -> Fit:
    """The same fit, reading no other features. The orthonormal rows of `span` whiten them."""
    model, old = fit.model, fit.model.coordinates
    point, others = model.parameters, old.matrix[old.n_features :]
    is_kept = np.isin(old.columns, features)
    used = is_kept | others.any(axis=0)
    coordinates = replace(
        old,
        columns=old.columns[used],
        mean=old.mean[used],
        matrix=np.vstack([span @ old.features * is_kept, others])[:, used],
        n_features=len(span),
    )
    turn = kron(np.eye(len(point.directions)), span)

    def narrowed(covariance: Any) -> np.ndarray:
        change = block_diag(np.eye(len(covariance) - turn.shape[1]), turn)
        return change @ covariance @ change.T

    wider = model.allowance
    model = replace(
        model,
        coordinates=coordinates,
        parameters=replace(point, directions=point.directions @ span.T),
        covariance=narrowed(model.covariance),
        allowance=wider and replace(wider, covariance=narrowed(wider.covariance)),
    )
    return replace(
        fit,
        model=model,
        inference=loadings_inference(
            model, fit.slopes, feature_scale(found.variance), n_supported, []
        ),
        directions=fit.directions * np.isin(np.arange(len(found.mean)), features),
    )


def _changes(chart: Chart, directions: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Orthonormal columns: the changes of the directions that move the subspace but no zero."""
    basis, active = polar(directions), active.copy()
    active[:, chart.anchors] = False
    mixing = kron(directions @ basis.T, np.eye(basis.shape[1]))
    return np.linalg.qr(mixing @ chart.jacobian(basis)[:, active.ravel()])[0]


def _coded_anchors(chart: Chart, coefficients: np.ndarray) -> np.ndarray:
    """Where a factor's effect is an anchor, one of its levels stands for it."""
    anchors, features = chart.anchors.copy(), chart.feature_of[chart.anchors]
    for feature in np.unique(features):
        own, rows = np.flatnonzero(chart.feature_of == feature), features == feature
        anchors[rows] = own[pivot_anchors(coefficients[rows][:, own])]
    return anchors


def _redundant(
    found: Survey, suspects: np.ndarray, given: np.ndarray, summary: Moments
) -> np.ndarray:
    """The constants, and those of the pilot's suspects that all the rows confirm."""
    constant = np.flatnonzero(found.variance == 0)
    if not len(suspects):
        return constant
    order = np.argsort(np.isin(given, suspects), kind="stable")
    linear = whiten(summary.mean[order], summary.covariance[np.ix_(order, order)]).redundant
    return np.union1d(constant, np.intersect1d(given[order][linear], suspects))
