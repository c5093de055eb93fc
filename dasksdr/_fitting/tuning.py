"""From a start to the bandwidths and weights that the final rounds keep fixed."""

from dataclasses import dataclass, replace

import numpy as np

from .._blocks.local_linear import LocalFit
from .._blocks.variance import Weights
from .._solvers.quadratic import polar
from .bandwidth import SEARCH_FACTOR, cross_validate, gmean, rescale, rule_of_thumb
from .descent import Descent, Evaluation, Record, Stopping
from .guard import guarded
from .problem import Problem, projection
from .settings import Settings
from .variance import VarianceFit, fit_kernel, fit_ramps

# More rows than this would not improve the variance model by enough to matter.
TUNING_ROWS = 20_000
ROUGH = Stopping(max_rounds=15, tol=0.3)
# Another pass follows a step of this many standard errors, or this relative fall in the loss.
MAX_PASSES, NEXT_PASS_STEP, SECOND_PASS_GAIN = 4, 5.0, 0.01
# Weights are dropped if they cost this many times the unweighted loss that chance explains, and
# also this much R². Then the residuals hold lack of fit, and weights change what is estimated.
MISFIT_RATIO, MISFIT_R2 = 3.0, 0.001


@dataclass(frozen=True)
class Tuned:
    problem: Problem  # with the fitted weights
    basis: np.ndarray
    bandwidth: np.ndarray
    weights: Weights | None
    rounds: list[Record]
    clustered: bool = False


def rough(settings: Settings) -> Stopping:
    return ROUGH._replace(max_rounds=min(ROUGH.max_rounds, settings.stopping.max_rounds))


def retune(tuned: Tuned, settings: Settings, reshape: bool = True) -> Tuned:
    """Set the guard again, and the bandwidths unless the user has fixed them."""
    basis, bandwidth = tuned.basis, tuned.bandwidth
    fit = tuned.problem.unguarded().fit_at(basis, bandwidth)
    tuned = replace(tuned, problem=guarded(tuned.problem, fit))
    if settings.bandwidth is not None:
        return tuned
    return replace(tuned, **cross_validate(tuned.problem, basis, bandwidth, fit, reshape)._asdict())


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
        if descent.rounds[0].step < NEXT_PASS_STEP:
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
    bandwidth = tuned.bandwidth
    if settings.bandwidth is None:
        bandwidth = rescale(bandwidth, rows, len(problem))
    return retune(replace(tuned, problem=problem, bandwidth=bandwidth), settings, reshape=False)


def link_fit(tuned: Tuned) -> LocalFit:
    return tuned.problem.fit_at(tuned.basis, tuned.bandwidth)


def _balance_responses(tuned: Tuned) -> Tuned:
    """Weigh each response by its precision."""
    fit, sample = link_fit(tuned), tuned.problem.sample
    noise = np.square(fit.residual) @ (sample.weight * fit.trust)
    emphasis = (sample.emphasis > 0) / (noise + 1e-12 * len(sample))
    return replace(tuned, problem=tuned.problem.with_sample(emphasis=emphasis / emphasis.sum()))


def _weigh(plain: Tuned, descent: Descent, settings: Settings) -> Tuned:
    """Estimate the variance and refit; and estimate it again if the residuals changed much."""
    problem = plain.problem

    def reweigh(tuned: Tuned, last: Evaluation) -> Tuned:
        fit, basis = link_fit(tuned), last.model.basis
        variance: VarianceFit | None
        if settings.variance == "kernel":
            variance = fit_kernel(problem, fit)
        else:
            link = problem.link(basis, last.grid, last.terms.binned)
            variance = fit_ramps(problem, fit, projection(problem.whitening, basis), link)
        if variance is None:
            return plain
        weighted = problem.reweighted(variance.own_weights)
        return retune(replace(tuned, problem=weighted, weights=variance.weights), settings)

    tuned, last = plain, descent.last
    for _ in range(2):
        if (tuned := reweigh(tuned, last)) is plain:
            break
        tuned, weighted = improve(tuned, settings)
        if settings.variance == "auto" and _misfit(plain, descent, tuned.basis):
            return plain
        last, first = weighted.last, weighted.rounds[0]
        narrowed = gmean(tuned.bandwidth) < gmean(plain.bandwidth) / SEARCH_FACTOR
        if weighted.rounds[-1].loss > (1 - SECOND_PASS_GAIN) * first.loss and not narrowed:
            break
    return tuned


def _misfit(plain: Tuned, descent: Descent, weighted_basis: np.ndarray) -> bool:
    """Whether the weighted estimate is too far from the unweighted one, as in a Hausman test."""
    # Turned to face the unweighted basis, whose kernel is not round.
    aligned = polar(plain.basis @ weighted_basis.T) @ weighted_basis
    problem, model = plain.problem, descent.last.model
    cost = problem.loss(problem.fit(aligned, descent.last.grid)) - descent.last.loss
    return cost > max(MISFIT_RATIO * model.dispersion * model.n_free, MISFIT_R2 * len(problem))
