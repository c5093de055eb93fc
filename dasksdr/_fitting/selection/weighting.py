"""Weigh the responses and the rows by their precision, where the model fits well enough for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._blocks.weights import Weights
from ..index.loop import Stopping
from ..index.problem import Problem, State
from .lack_of_fit import shows_lack_of_fit
from .smoothness import settle
from .variance import VarianceFit, fit_kernel, fit_ramps

# No response counts for more than this many times another. An exact one would count infinitely.
MAX_PRECISION = 1e4
# Weights are dropped if they cost this many times the unweighted loss that chance explains. Then
# the residuals hold lack of fit, and weights change what is estimated, as in Hausman's test.
MISFIT = 3.0
# That test has no power against weights that vary little, and they gain little.
MIN_SAVING = 0.2
# Weights move the estimate by a standard error or two, which one step covers.
NEARBY = Stopping(max_rounds=6, tol=2.0)


class Weighted(NamedTuple):
    problem: Problem
    state: State
    weights: Weights | None = None


def balance_responses(problem: Problem, state: State) -> Weighted:
    likelihood = problem.likelihood
    if problem.n_outputs == 1 or likelihood.exact:
        return Weighted(problem, state)
    sums = problem.sums(state.parameters, hessian=False)
    noise = (sums.squares / (sums.information + 1e-300))[:, None] / likelihood.precision
    precision = noise.max() / np.maximum(noise, noise.max() / MAX_PRECISION + 1e-300)
    problem = replace(problem, likelihood=replace(likelihood, precision=precision))
    return Weighted(problem, settle(problem, state)[0])


def weigh_rows(problem: Problem, state: State, variance: object, singles: np.ndarray) -> Weighted:
    """Estimate the variance and refit; and estimate it again if the fit changed much."""
    plain = found = Weighted(problem, state)
    if variance not in ("auto", "kernel") or problem.likelihood.exact or not state.d:
        return plain
    sample, fit = problem.sample, problem.fitted(state.parameters)
    unweighted = fit.working.deviance.sum()
    model: VarianceFit | None
    for _ in range(2):
        if variance == "kernel":
            model = fit_kernel(sample, fit)
        elif not (model := fit_ramps(sample, fit, found.state.parameters.directions, singles)):
            return plain
        # The share of the estimate's variance that these weights would remove.
        saving = 1 - 1 / (model.own_weights.mean() * (1 / model.own_weights).mean())
        if variance == "auto" and saving < MIN_SAVING:
            return plain
        weighted = problem.with_weight(sample.weight * model.own_weights)
        # With no noise, rounding can leave a row's deviance below zero.
        deviance = np.abs(fit.working.deviance).sum(axis=0) + 1e-300
        before = deviance @ model.own_weights
        dispersion = state.dispersion * before / deviance.sum()
        refitted, descent = settle(
            weighted, found.state._replace(dispersion=dispersion), rough=NEARBY
        )
        found, fit = (
            Weighted(weighted, refitted, model.weights),
            problem.fitted(refitted.parameters),
        )
        chance = (
            saving * state.dispersion * (descent.last.freedom.sum() + descent.last.model.n_free)
        )
        if variance == "auto" and fit.working.deviance.sum() - unweighted > MISFIT * chance:
            return plain
        if descent.last.sums.deviance > 0.95 * before:
            break
    misfit = variance == "auto" and shows_lack_of_fit(weighted, problem.eta(refitted.parameters))
    return plain if misfit else found
