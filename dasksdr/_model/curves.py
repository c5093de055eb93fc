"""Risk scores and survival curves, from a model of censored times."""

import numpy as np

from .._blocks.clock import Baseline
from .._blocks.hazards import baseline_terms
from .._blocks.predictor import Design
from .model import Model


def risk(model: Model, X: np.ndarray) -> np.ndarray:
    """The log hazard ratio (n,) to the cohort's baseline.

    Where hazards may cross, it is the ratio of the cumulative hazards, each summed over the times
    of the cohort's events, as in a random survival forest.
    """
    ratios, hazards = model(X), _baseline(model).hazards
    # The cells hold about equal numbers of events, so this many come after each.
    later = np.arange(hazards.size, 0, -1).reshape(hazards.shape)
    shares = (hazards * later).sum(axis=1)
    return np.log(ratios @ (shares / shares.sum()))


def survival(model: Model, times: np.ndarray, X: np.ndarray) -> np.ndarray:
    """P(T > t | x), as (n, times)."""
    baseline = _baseline(model)
    clock = baseline.clock
    return np.exp(-model(X) @ baseline.cumulative(clock.by_period(clock.exits(times))))


def period_edges(model: Model) -> np.ndarray:
    """(periods + 1,) from 0 to infinity."""
    clock = _baseline(model).clock
    length = clock.hazards.shape[1]
    return np.concatenate([[0], clock.ends[length - 1 : -1 : length], [np.inf]])


def _baseline(model: Model) -> Baseline:
    clock = model.outcome.clock
    assert clock is not None
    return clock.baseline(model.parameters.coefficients[:, baseline_terms(clock)])


def link_contrasts(
    model: Model, x: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log hazard ratios (periods, n) of whitened features (q, n) to `origin`, with errors."""
    model, x = model.widened, np.column_stack([x, origin])
    assert model.covariance is not None
    controls = np.zeros((model.coordinates.n_controls, x.shape[1]))
    design, variances = Design(model.parameters, x, controls, None), []
    for period in range(len(design.eta)):
        positions, derivatives = design.of_output(period, np.ones(x.shape[1]))
        change = derivatives[:, :-1] - derivatives[:, -1:]
        variances.append((model.covariance[np.ix_(positions, positions)] @ change * change).sum(0))
    return design.eta[:, :-1] - design.eta[:, -1:], np.sqrt(np.maximum(variances, 0))
