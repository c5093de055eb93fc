"""The working set: the few features out of many on which a sparse fit runs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._blocks.round import screening_sums
from .._solvers.lasso import LassoStep
from .outliers import Tamed
from .plan import Fit, find_start
from .preparation import Prepared, prepare
from .reading import Reader
from .screening import marginal_evidence, residual_evidence
from .settings import Settings
from .survey.first_read import Survey
from .survey.whitening import feature_scale
from .tuning import tune

# Up to this many features, and with enough rows for each, all of them are the working set.
FEW_FEATURES, ROWS_PER_FEATURE = 24, 5
MAX_WORKING_SET = 400
# The working set starts with at least the first number, and grows by at most half of itself
# or the second.
MIN_START, MIN_GROWTH = 6, 12
MAX_GROWTH_PASSES = 12


def grow_working_set(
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
        prepared = prepare_columns(found, tamed, settings, columns)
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
        columns = grown(found, columns, wanted[: _capacity(found) - len(columns)])
    return columns, prepared, start, evidence


def _capacity(found: Survey) -> int:
    return min(MAX_WORKING_SET, max(len(found.pilot) // ROWS_PER_FEATURE, 2))


def _passing(evidence: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The features outside the working set whose evidence exceeds 1, strongest first."""
    evidence[columns] = 0
    return np.argsort(-evidence, kind="stable")[: np.sum(evidence > 1)]


def grown(found: Survey, columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    grown = np.union1d(columns, wanted[: max(MIN_GROWTH, len(columns) // 2)])
    if len(grown) > _capacity(found):
        raise ValueError(
            f"The fit would keep more than {_capacity(found)} features, the most that it can for "
            "these rows. Use a larger alpha, or a dense estimator if most features matter."
        )
    return grown


def prepare_columns(
    found: Survey, tamed: Tamed, settings: Settings, columns: np.ndarray
) -> Prepared:
    whitening = tamed.whitening(found, columns)
    if (settings.n_components or 0) > len(whitening.kept):
        raise ValueError(
            f"n_components={settings.n_components} is more than the {len(whitening.kept)} "
            "linearly independent features found. Use fewer, or 'auto'."
        )
    return prepare(found, whitening, settings, columns)


def left_out(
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
