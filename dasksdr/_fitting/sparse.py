"""The plan of a sparse fit: grow a working set, then take Lasso steps on it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri

from .._blocks.moments import moments
from .._solvers.anchors import pivot_anchors
from .._solvers.lasso import LassoStep, Path
from .inference import Inference
from .outliers import Tamed
from .plan import Fit, basis_like, final_rounds, tune_on_pilot
from .problem import standardised
from .reading import Reader
from .settings import Settings
from .survey.first_read import Survey
from .working_set import grow_working_set, grown, left_out, prepare_columns

FALSE_ENTRIES = 0.01  # expected in a fit
MAX_REFITS = 8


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
    columns, prepared, start, evidence = grow_working_set(found, tamed, settings)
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
        missed = left_out(found, prepared, reader, fit, step, columns)
        if not len(missed) or refit == MAX_REFITS:
            break
        directions = _widen(fit.directions, columns, len(found.mean))
        columns = grown(found, columns, missed)
        prepared = prepare_columns(found, tamed, settings, columns)
        start = basis_like(directions[:, columns], prepared.problem)
    fit = replace(fit, converged=fit.converged and not len(missed))
    return _conclude(found, reader, fit, step, columns), evidence, redundant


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
