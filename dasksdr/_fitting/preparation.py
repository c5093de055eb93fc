"""Turn the pilot into a problem, by a map that the rest of the data can follow."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._blocks.moments import moments
from .._blocks.round import Preparation
from .._blocks.sample import Projection, Responses
from .._blocks.variance import weights_from_variance
from .problem import Problem
from .rare import PINNING, rare_precision
from .settings import Settings
from .survey.first_read import Survey
from .survey.whitening import Whitening, whiten

# The central subspace is the mean subspace of ramps between these quantiles of y.
RAMP_QUANTILES = np.array([0.01, 0.1, 0.25, 0.42, 0.58, 0.75, 0.9, 0.99])


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    preparation: Preparation
    order: np.ndarray  # the position in the pilot of each row of the problem


def prepare(
    found: Survey, whitening: Whitening, settings: Settings, columns: np.ndarray | None = None
) -> Prepared:
    responses = Responses(found.y_mean[:, None], np.sqrt(np.diag(found.y_covariance))[:, None])
    emphasis = np.ones(len(found.y_mean))
    if settings.central:
        responses = with_ramps(responses, found.pilot.y)
        # y itself comes along only so that the link can predict it.
        emphasis = np.pad(
            np.ones(len(responses(found.pilot.y[:1])) - len(emphasis)), (len(emphasis), 0)
        )
    given = (
        partial(weights_from_variance, settings.variance) if callable(settings.variance) else None
    )
    preparation = Preparation(responses, emphasis / emphasis.sum(), columns, given)

    sample = preparation(found.pilot)
    scale = 1 / sample.weight.mean()
    order = _shuffle(sample.x, sample.y, whitening, settings.seed)
    sample = sample.take(order).reweighted(np.array(scale))
    prior = rare_precision(sample.x, whitening.scale)
    problem = Problem(
        sample, whitening, settings.method, None if prior is None else PINNING * prior
    )
    if not found.pilot_is_everything:
        problem = problem.as_subsample()
    return Prepared(problem, replace(preparation, weight_scale=scale), order)


def with_ramps(
    responses: Responses, y: np.ndarray, quantiles: np.ndarray = RAMP_QUANTILES
) -> Responses:
    """Add uncorrelated piecewise-linear functions of y. Ties merge knots, and so ramps."""
    knots = np.quantile(y, quantiles, axis=0, method="inverted_cdf").T
    # Rare values, such as a class of under 1%, still need a ramp.
    rare = knots[:, 0] == knots[:, -1]
    knots[rare, 0], knots[rare, -1] = y.min(axis=0)[rare], y.max(axis=0)[rare]
    responses = replace(responses, knots=knots[:, :, None])
    ramps = moments(np.ascontiguousarray(responses.ramps(y)))
    white = whiten(ramps.mean, ramps.covariance)
    return replace(responses, mixing=Projection.about(white.mean, white.matrix.T))


def _shuffle(x: np.ndarray, y: np.ndarray, whitening: Whitening, seed: int) -> np.ndarray:
    """A random order that depends on the rows' values, not on their order, units or signs."""
    mix = np.zeros(x.shape[1])
    mix[whitening.kept] = np.sqrt(np.arange(2, len(whitening.kept) + 2))
    key = np.square(y[0]) + np.square(x - whitening.mean) @ (mix / whitening.scale**2)
    # Single precision hides the rounding that chunking leaves in the mean and the scale.
    ranking = np.argsort(key.astype(np.float32), kind="stable")
    return np.random.default_rng(seed).permutation(ranking)
