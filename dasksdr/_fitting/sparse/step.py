"""Set up the Lasso step for a working set."""

import numpy as np
from scipy.special import chdtrc

from ..._solvers.lasso import Chart, LassoStep, Penalty
from ..index.plan import Tuned
from ..index.preparation import Prepared
from .screening import Screener

FALSE_ENTRIES = 0.01  # expected in a fit


def lasso_step(screener: Screener, prepared: Prepared, tuned: Tuned, penalty: Penalty) -> LassoStep:
    directions = tuned.state.parameters.directions
    feature_of = np.unique(screener.features.feature_of[prepared.features], return_inverse=True)[1]
    chart = Chart.around(directions, np.linalg.inv(whitening(prepared)), feature_of)
    # BIC, extended so that false entries stay rare however many features there are.
    level = min(
        chdtrc(1, np.log(screener.found.n_samples)),
        FALSE_ENTRIES / (len(directions) * len(screener.candidates)),
    )
    return LassoStep(chart, penalty, level, _variance_ratios(screener, tuned, chart))


def whitening(prepared: Prepared) -> np.ndarray:
    """(q, q): from the features' columns to the whitened ones."""
    coordinates = prepared.standardise.coordinates
    return coordinates.features[:, np.searchsorted(coordinates.columns, prepared.features)]


def _variance_ratios(screener: Screener, tuned: Tuned, chart: Chart) -> np.ndarray:
    """For each feature, the sandwich variance of its loadings over what the model says.

    Uneven noise raises it, and so do dependent rows for the features that they share.
    """
    problem, state = tuned.reader.tuning, tuned.state
    fitted, units = problem.fitted(state.parameters), problem.sample.units
    own = np.linalg.solve(chart.root.T, problem.sample.x)  # each column less the others
    pulls = np.einsum("kn,kdn->dn", fitted.working.residual, fitted.gradient)
    information = np.einsum("kn,kdn,kdn->n", fitted.working.weight, *2 * [fitted.gradient])

    def per_feature(values: np.ndarray) -> np.ndarray:
        return np.bincount(chart.feature_of, values) + 1e-300

    alone = per_feature(own**2 @ np.square(pulls).sum(axis=0))
    expected = per_feature(own**2 @ information) * state.dispersion / problem.design_effect
    ratios = np.maximum(alone / expected, 1)
    if units is None:
        return ratios
    together = per_feature(
        np.array([sum(np.square(np.bincount(units, x * f)).sum() for f in pulls) for x in own])
    )
    growth = screener.found.n_samples / len(problem)  # more rows share a unit
    effects = 1 + np.maximum(together / alone - 1, 0) * growth
    return ratios * effects / (1 + (problem.design_effect - 1) * growth)
