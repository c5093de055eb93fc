"""The plan of a sparse fit: grow a working set, then take Lasso steps on it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri

from .._blocks.moments import moments
from .._blocks.round import screening_sums
from .._solvers.lasso import LassoStep, Path, pivot_anchors
from .inference import Inference
from .outliers import Tamed
from .plan import Fit, basis_like, final_rounds, find_start, tune_on_pilot
from .preparation import Prepared, prepare
from .problem import standardised
from .reading import Reader
from .screening import marginal_evidence, residual_evidence
from .settings import Settings
from .survey import Survey
from .tuning import tune
from .whitening import feature_scale

# Up to this many features, and with enough rows for each, all of them are the working set.
FEW_FEATURES, ROWS_PER_FEATURE = 24, 5
MAX_WORKING_SET = 400
FALSE_ENTRIES = 0.01  # expected in a fit
# The working set starts with at least the first number, and grows by at most half of itself
# or the second.
MIN_START, MIN_GROWTH = 6, 12
MAX_GROWTH_PASSES, MAX_REFITS = 12, 8


class Penalty(NamedTuple):
    alpha: float | None  # None to choose it
    adaptive: bool


@dataclass(frozen=True)
class SparseFit:
    """Arrays run over all the features, and hold standardised coefficients."""

    fit: Fit
    inference: Inference
    anchors: np.ndarray
    nonzero: np.ndarray  # (d, p)
    alpha: float
    path: Path


def fit_sparse(
    found: Survey, settings: Settings, penalty: Penalty
) -> tuple[SparseFit | None, pd.DataFrame | None, np.ndarray]:
    """The fit, unless nothing predicts y; the evidence for d; and the redundant columns seen."""
    tamed = Tamed.of(found)
    found = replace(found, mean=tamed.mean, variance=tamed.variance)
    columns, prepared, start, evidence = _grow_working_set(found, tamed, settings)
    reads = 0
    for refit in range(MAX_REFITS + 1):
        whitening = prepared.problem.whitening
        redundant = np.union1d(columns[whitening.redundant], np.flatnonzero(found.variance == 0))
        if not len(start):
            return None, evidence, redundant
        reader = tune_on_pilot(found, prepared, start, settings)
        step = _lasso_step(found, reader, penalty)
        fit = final_rounds(reader, step)
        fit = replace(fit, reads=(reads := reads + fit.reads))
        missed = _left_out(found, prepared, reader, fit, step, columns)
        if not len(missed) or refit == MAX_REFITS:
            break
        directions = _widen(fit.directions, columns, len(found.mean))
        columns = _grown(found, columns, missed)
        prepared = _prepare(found, tamed, settings, columns)
        start = basis_like(directions[:, columns], prepared.problem)
    fit = replace(fit, converged=fit.converged and not len(missed))
    return _conclude(found, reader, fit, step, columns), evidence, redundant


def _grow_working_set(
    found: Survey, tamed: Tamed, settings: Settings
) -> tuple[np.ndarray, Prepared, np.ndarray, pd.DataFrame | None]:
    """Add the features that the residuals point to, until they point to none."""
    p = len(found.mean)
    columns = np.arange(p)
    if p > min(FEW_FEATURES, _capacity(found)):
        settings.announce("screening the features")
        marginal = marginal_evidence(found)
        count = int(np.clip(np.sum(marginal > 1), MIN_START, FEW_FEATURES))
        count = max(min(count, _capacity(found)), 2 * (settings.n_components or 1))
        columns = np.sort(np.argsort(-marginal, kind="stable")[:count])
        if settings.init is not None:
            loadings = np.abs(settings.init * np.sqrt(found.variance)).max(axis=0)
            largest = np.argsort(-loadings, kind="stable")[: max(FEW_FEATURES, len(settings.init))]
            columns = np.union1d(columns, largest[loadings[largest] > 0])

    for growth in range(MAX_GROWTH_PASSES + 1):
        prepared = _prepare(found, tamed, settings, columns)
        init = None if settings.init is None else settings.init[:, columns]
        # Features that were picked from many fit noise better than others would.
        cost = 2 * len(columns) * np.log(p / len(columns))
        start, evidence = find_start(prepared.problem, replace(settings, init=init), cost)
        if (
            len(columns) >= min(p, _capacity(found))
            or not len(start)
            or growth == MAX_GROWTH_PASSES
        ):
            break
        tuned = tune(prepared.problem, start, settings)
        start = tuned.basis
        wanted = _passing(residual_evidence(found, prepared, tuned), columns)
        if not len(wanted):
            break
        columns = _grown(found, columns, wanted[: _capacity(found) - len(columns)])
    return columns, prepared, start, evidence


def _capacity(found: Survey) -> int:
    return min(MAX_WORKING_SET, max(len(found.pilot) // ROWS_PER_FEATURE, 2))


def _passing(evidence: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The features outside the working set whose evidence exceeds 1, strongest first."""
    evidence[columns] = 0
    return np.argsort(-evidence, kind="stable")[: np.sum(evidence > 1)]


def _grown(found: Survey, columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    grown = np.union1d(columns, wanted[: max(MIN_GROWTH, len(columns) // 2)])
    if len(grown) > _capacity(found):
        raise ValueError(
            f"The fit would keep more than {_capacity(found)} features, the most that it can for "
            "these rows. Use a larger alpha, or a dense estimator if most features matter."
        )
    return grown


def _prepare(found: Survey, tamed: Tamed, settings: Settings, columns: np.ndarray) -> Prepared:
    whitening = tamed.whitening(found, columns)
    if (settings.n_components or 0) > len(whitening.kept):
        raise ValueError(
            f"n_components={settings.n_components} is more than the {len(whitening.kept)} "
            "linearly independent features found. Use fewer, or 'auto'."
        )
    return prepare(found, whitening, settings, columns)


def _lasso_step(found: Survey, reader: Reader, penalty: Penalty) -> LassoStep:
    problem = reader.tuned.problem
    whiten = standardised(problem.whitening)
    n_entries = len(reader.tuned.basis) * len(found.mean)
    return LassoStep(
        whiten,
        pivot_anchors(reader.tuned.basis @ whiten.T),
        total_weight=found.n_samples * problem.sample.weight.mean(),
        # BIC, extended so that false entries stay rare however many features there are.
        entry_cost=max(np.log(found.n_samples), chdtri(1, FALSE_ENTRIES / n_entries)),
        adaptive=penalty.adaptive,
        given_alpha=penalty.alpha,
    )


def _left_out(
    found: Survey,
    prepared: Prepared,
    reader: Reader,
    fit: Fit,
    step: LassoStep,
    columns: np.ndarray,
) -> np.ndarray:
    """Features outside the working set whose score says that the Lasso would take them."""
    if len(columns) == len(found.mean) or (
        step.given_alpha is None and len(columns) >= _capacity(found)
    ):
        return columns[:0]
    screening, basis = fit.last.terms.screening, fit.last.model.basis
    if screening is None:
        problem = reader.tuned.problem
        tiles = problem.placed(basis, fit.last.grid)
        smoother = problem.method.of(fit.last.grid, tiles)
        pull = np.hstack([smoother.pulls(tile, smoother.fit(tile))[0] for tile in tiles])
        screening = screening_sums(found.pilot.X, found.mean, pull[:, np.argsort(prepared.order)])
    score, squares = screening
    if step.adaptive or step.given_alpha is None:
        evidence = (score**2 / (squares + 1e-300)).max(axis=0) / step.entry_cost
        return _passing(evidence, columns)[: _capacity(found) - len(columns)]
    gradient = (basis @ step.whiten.T)[:, step.anchors].T @ score / feature_scale(found.variance)
    return _passing(
        np.abs(gradient).max(axis=0) / (step.alpha * step.total_weight + 1e-300), columns
    )


def _widen(values: np.ndarray, positions: np.ndarray, p: int) -> np.ndarray:
    wide = np.zeros((*values.shape[:-1], p), dtype=values.dtype)
    wide[..., positions] = values
    return wide


def _conclude(
    found: Survey, reader: Reader, fit: Fit, step: LassoStep, columns: np.ndarray
) -> SparseFit:
    p, features = len(found.mean), columns[fit.whitening.kept]
    exact = reader.feature_moments or moments(
        found.pilot.X.take(columns, axis=1), found.pilot.weight
    )
    nonzero = _widen(step.coefficients != 0, features, p)
    directions = _widen(fit.directions, columns, p) * nonzero.any(axis=0)
    return SparseFit(
        replace(
            fit,
            directions=directions,
            index_covariance=fit.directions @ exact.covariance @ fit.directions.T,
        ),
        Inference.sparse(fit, step, features),
        features[step.anchors],
        nonzero,
        step.alpha,
        step.path._replace(coefficients=_widen(step.path.coefficients, features, p)),
    )
