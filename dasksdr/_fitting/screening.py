"""Pick a working set out of many features, at a cost linear in their number."""

import numpy as np
from scipy.stats import chi2

from .._blocks.centring import centred_tiles
from .._blocks.moments import moments
from .._blocks.sample import Responses
from .preparation import Prepared, with_ramps
from .survey.first_read import Survey
from .survey.whitening import feature_scale, whiten
from .tuning import Tuned, link_fit

# Screening errs towards keeping: this many useless features pass each test, on average.
FALSE_ENTRIES = 0.3
# Features are clipped at this many standard deviations, so that no single row can get one in.
CLIP = 4.0
COARSE_QUANTILES = np.array([0.01, 0.3, 0.7, 0.99])


def marginal_evidence(found: Survey) -> np.ndarray:
    """Whether y moves a feature's mean or its spread. Symmetric links show only in the spread."""
    y = found.pilot.y
    ramps = with_ramps(Responses(np.zeros((1, 1)), np.ones((1, 1))), y, COARSE_QUANTILES)(y)
    return _evidence(found, ramps[y.shape[1] :], ramps[y.shape[1] :])


def residual_evidence(found: Survey, prepared: Prepared, tuned: Tuned) -> np.ndarray:
    """Whether a feature would join an index, or start one by a slope, a curve or an interaction."""
    fit, sample = link_fit(tuned), tuned.problem.sample
    scored = sample.emphasis > 0
    residual = (fit.residual * sample.weight * fit.trust)[scored]
    pull = np.einsum("k,kn,kdn->dn", sample.emphasis[scored], residual, fit.gradient[scored])
    interactions = residual[:, None] * np.clip(tuned.problem.indices(tuned.basis), -CLIP, CLIP)
    linear = np.vstack([pull, residual, *interactions])
    in_pilot_order = np.argsort(prepared.order)
    return _evidence(found, linear[:, in_pilot_order], residual[:, in_pilot_order])


def _evidence(found: Survey, against_x: np.ndarray, against_square: np.ndarray) -> np.ndarray:
    """For each feature, its best chi-square of two over the threshold for entry."""
    X = found.pilot.X
    signals = [_decorrelated(against_x), _decorrelated(against_square)]
    products = [np.zeros((len(signal), X.shape[1])) for signal in signals]
    powers = np.zeros((2, 2, X.shape[1]))
    inverse_scale = 1 / feature_scale(found.variance)
    for rows, tile in centred_tiles(X, found.mean):
        np.clip(np.multiply(tile, inverse_scale, out=tile), -CLIP, CLIP, out=tile)
        for signal, product, power in zip(signals, products, powers, strict=True):
            product += signal[:, rows] @ tile
            power[0] += tile.sum(axis=0)
            power[1] += np.square(tile, out=tile).sum(axis=0)
    # The square of a balanced dummy is constant, hence the floor.
    scatter = np.maximum(powers[:, 1] - powers[:, 0] ** 2 / len(X), 1e-9 * len(X))
    level = min(FALSE_ENTRIES / X.shape[1], 0.05)
    ratios = [
        np.square(product).sum(axis=0) / spread / chi2.isf(level, max(len(product), 1))
        for product, spread in zip(products, scatter, strict=True)
    ]
    return np.where(found.variance > 0, np.maximum(*ratios), -np.inf)


def _decorrelated(signals: np.ndarray) -> np.ndarray:
    summary = moments(np.ascontiguousarray(signals.T))
    if not summary.scatter.any():
        return signals[:0]
    return whiten(summary.mean, summary.covariance).matrix.T @ (signals - summary.mean[:, None])
