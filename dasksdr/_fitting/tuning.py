"""From a start to the bandwidths and weights that the final rounds keep fixed."""

from dataclasses import dataclass, replace

import numpy as np

from .._blocks.local_linear import LocalFit
from .._blocks.variance import Weights
from .._solvers.quadratic import polar
from .bandwidth import cross_validate, rescale, rule_of_thumb, shape_kernel
from .descent import Descent, Record, Stopping
from .problem import Problem, projection
from .settings import Settings
from .variance import VarianceFit, fit_kernel, fit_ramps

# More rows than this would not improve the variance model by enough to matter.
TUNING_ROWS = 20_000
ROUGH = Stopping(max_rounds=15, tol=0.3)
MAX_PASSES = 4
# Weights are dropped if they cost this many times the unweighted loss that chance explains, and
# also this much R². Then the residuals hold lack of fit, and weights change what is estimated.
MISFIT_RATIO, MISFIT_R2 = 3.0, 0.002


@dataclass(frozen=True)
class Tuned:
    problem: Problem  # with the fitted weights
    basis: np.ndarray
    bandwidth: np.ndarray
    weights: Weights | None
    rounds: list[Record]


def rough(settings: Settings) -> Stopping:
    return ROUGH._replace(max_rounds=min(ROUGH.max_rounds, settings.stopping.max_rounds))


def retune(tuned: Tuned, settings: Settings) -> Tuned:
    """Set the guard again, and the bandwidths unless the user has fixed them."""
    tuned = replace(tuned, problem=tuned.problem.guarded(tuned.basis, tuned.bandwidth))
    if settings.bandwidth is not None:
        return tuned
    basis, bandwidth = shape_kernel(tuned.problem, tuned.basis, tuned.bandwidth)
    return replace(tuned, basis=basis, bandwidth=cross_validate(tuned.problem, basis, bandwidth))


def improve(tuned: Tuned, settings: Settings) -> tuple[Tuned, Descent]:
    descent = tuned.problem.descend(tuned.basis, tuned.bandwidth, rough(settings), settings.step)
    return replace(tuned, basis=descent.basis, rounds=tuned.rounds + descent.rounds), descent


def settle(problem: Problem, basis: np.ndarray, settings: Settings) -> tuple[Tuned, Descent]:
    """Alternate bandwidth and basis: with little noise, each lets the other get much finer."""
    d = len(basis)
    guess = np.full(d, settings.bandwidth or rule_of_thumb(len(problem), d)[0] / 1.3)
    tuned = Tuned(problem, basis, guess, None, [])
    for _ in range(MAX_PASSES):
        tuned, descent = improve(retune(tuned, settings), settings)
        if descent.rounds[0].step < 5:
            break
    return tuned, descent


def tune(problem: Problem, basis: np.ndarray, settings: Settings) -> Tuned:
    """Tune on the first rows of the pilot, and carry the result over to all of it."""
    rows = max(TUNING_ROWS, 100 * basis.shape[1])
    tuned, descent = settle(problem.head(rows), basis, settings)
    if np.count_nonzero(problem.sample.emphasis) > 1:
        tuned, descent = improve(retune(_balance_responses(tuned), settings), settings)
    if settings.variance in ("auto", "kernel"):
        tuned = _weigh(tuned, descent, settings)
    if len(problem) <= rows:
        return tuned

    problem = problem.with_sample(emphasis=tuned.problem.sample.emphasis)
    if tuned.weights is not None:
        problem = problem.reweighted(tuned.weights(problem.sample.x))
    if tuned.problem.sample.max_information < np.inf:
        problem = problem.guarded(tuned.basis, tuned.bandwidth)
    tuned = replace(tuned, problem=problem)
    if settings.bandwidth is not None:
        return tuned
    guess = rescale(tuned.bandwidth, rows, len(problem))
    return replace(tuned, bandwidth=cross_validate(problem, tuned.basis, guess))


def link_fit(tuned: Tuned) -> LocalFit:
    return tuned.problem.fit(tuned.basis, tuned.problem.grid(tuned.basis, tuned.bandwidth))


def _balance_responses(tuned: Tuned) -> Tuned:
    """Weigh each response by its precision."""
    fit, sample = link_fit(tuned), tuned.problem.sample
    noise = np.square(fit.residual) @ (sample.weight * fit.trust)
    emphasis = (sample.emphasis > 0) / (noise + 1e-12 * len(sample))
    return replace(tuned, problem=tuned.problem.with_sample(emphasis=emphasis / emphasis.sum()))


def _weigh(plain: Tuned, descent: Descent, settings: Settings) -> Tuned:
    """Estimate the variance, refit, and estimate it once more from the better residuals."""
    problem, tuned = plain.problem, plain

    def estimate(tuned: Tuned, descent: Descent) -> VarianceFit | None:
        fit, last = link_fit(tuned), descent.last
        if settings.variance == "kernel":
            return fit_kernel(problem, fit)
        link = problem.link(last.model.basis, last.grid, last.terms.binned)
        return fit_ramps(problem, fit, (projection(problem.whitening, last.model.basis), link))

    latest = descent
    for last_pass in (False, True):
        if (variance := estimate(tuned, latest)) is None:
            return plain
        weighted = problem.reweighted(variance.own_weights)
        tuned = retune(replace(tuned, problem=weighted, weights=variance.weights), settings)
        if last_pass:
            break
        tuned, latest = improve(tuned, settings)
        if settings.variance == "auto" and _misfit(plain, descent, tuned.basis):
            return plain
    return tuned


def _misfit(plain: Tuned, descent: Descent, weighted_basis: np.ndarray) -> bool:
    """Whether the weighted estimate is too far from the unweighted one, as in a Hausman test."""
    # Turned to face the unweighted basis, whose kernel is not round.
    aligned = polar(plain.basis @ weighted_basis.T) @ weighted_basis
    problem, model = plain.problem, descent.last.model
    cost = problem.loss(problem.fit(aligned, descent.last.grid)) - descent.last.loss
    return cost > max(MISFIT_RATIO * model.dispersion * model.n_free, MISFIT_R2 * len(problem))
