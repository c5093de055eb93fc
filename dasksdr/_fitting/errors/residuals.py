"""Summarise the pilot's residuals, for the intervals of new observations."""

from dataclasses import replace

import numpy as np

from ..._blocks.predictor import Design
from ..._model.model import Model
from ..._model.noise import MISSES, Noise, Symmetriser
from ..index.responses import MAX_OUTPUTS, is_a_class
from ..selection.variance import ramp_weights
from ..survey.first_read import Survey

# These rows fix the coverage of a 95% interval to about a tenth of a point.
MAX_ROWS, MIN_ROWS, MAX_VALUES = 40_000, 2_000, 5_000_000
ROWS_PER_KNOT, MAX_KNOTS = 500, 16
# Beyond its last few rows, a tail is taken as exponential. So no quantile is an extreme row's own.
TAIL_ROWS = 4


def summarise_noise(found: Survey, model: Model) -> Noise | None:
    """None for classes, whose scatter follows from their mean."""
    outcome, pilot = model.outcome, found.pilot
    if is_a_class(found, outcome):
        return None
    k, rng = pilot.y.shape[1], np.random.default_rng(0)
    most = min(MAX_ROWS // int(np.sqrt(k)), MAX_VALUES // (len(model.coordinates.matrix) + 1))
    if len(pilot) > (most := max(most, MIN_ROWS)):
        pilot = pilot.take(np.sort(rng.choice(len(pilot), most, replace=False)))
    weight = np.ones(len(pilot)) if pilot.weight is None else pilot.weight
    x, z, offset = model.coordinates(pilot.X)
    design = model.limits.design(model.parameters, x, z, offset)
    etas, means = outcome.by_response(design.eta), outcome.mean(design.eta)
    # A fitted row's residual is smaller than its noise by its leverage, and the link has about a
    # degree of freedom for every three functions.
    point = model.parameters
    freedom = point.curved.start + len(point.basis) / 3 + point.directions.size
    inflation = 1 / np.sqrt(max(1 - freedom / found.n_samples, 0.25))

    whole = np.all(pilot.y == np.round(pilot.y), axis=0) & (outcome.family.name != "binomial")
    ends = _ends(found, outcome.family.name)
    n_knots = int(np.clip(len(pilot) // ROWS_PER_KNOT, 1, MAX_KNOTS))
    noise = Noise(
        whole,
        ends,
        np.empty((0, 1 + len(x) + len(z))),
        np.empty((0, 4)),
        np.empty(0, np.int64),
        np.empty((k, n_knots)),
        np.empty((k, len(MISSES), 2, n_knots)),
    )
    order = rng.permutation(len(pilot))  # the search for ramps takes its knots from the first rows
    for c, (y, eta, mean) in enumerate(zip(pilot.y.T, etas, means, strict=True)):
        symmetrise, draw = Symmetriser.of(outcome, c, whole[c]), rng.random(len(y))
        centre = symmetrise(mean)
        residual = (symmetrise(y, draw) - centre) * inflation
        if k <= MAX_OUTPUTS:
            noise = _with_ramps(noise, c, design, eta, residual, order)
        spread = noise.spread(c, eta, x, z)
        residual /= spread
        # Where rows pile up at an end of y's range, a quantile must fall beyond it, not near it.
        outwards = (y == ends[c, 1]) * 1.0 - (y == ends[c, 0])
        if not whole[c]:
            residual += outwards * draw * residual.std()
        # The quantiles past which an interval reaches an end, and so can miss nothing there.
        inner = symmetrise(np.nan_to_num(ends[c], posinf=1e100, neginf=-1e100))
        reach = (inner[:, None] - centre) / spread
        ranking = order[np.argsort(eta[order], kind="stable")]
        for j, rows in enumerate(np.array_split(ranking, n_knots)):
            noise.knots[c, j] = eta[rows].mean()
            noise.quantiles[c, :, :, j] = _intervals(residual[rows], weight[rows], reach[:, rows])
    return noise


def _ends(found: Survey, family: str) -> np.ndarray:
    """The family's own, or a least or greatest value that many rows share."""
    own = {"poisson": (0, np.inf), "binomial": (0, 1)}.get(family, (-np.inf, np.inf))
    y, seen = found.pilot.y, found.y_range
    shared = np.array([np.count_nonzero(y == end, axis=0) for end in seen])
    return np.where(shared > max(0.01 * len(y), 10), seen, np.array(own)[:, None]).T


def _with_ramps(
    noise: Noise,
    response: int,
    design: Design,
    eta: np.ndarray,
    residual: np.ndarray,
    order: np.ndarray,
) -> Noise:
    values = np.vstack([eta, design.x, design.z]).take(order, axis=1)
    values = np.round(values * 256) / 256  # so that no knot is a row's own value
    directions = design.parameters.directions
    given = np.zeros((1 + len(directions), len(values)))
    given[0, 0], given[1:, 1 : 1 + len(design.x)] = 1, directions
    # Absolute residuals, of which a heavy tail leaves more to learn from than of their squares.
    sizes = np.abs(residual[order] - np.median(residual))
    sizes = np.maximum(sizes / (sizes.mean() + 1e-300), 1e-12)
    found = ramp_weights(values, given, np.eye(len(values))[1:], sizes)
    if found is None:
        return noise
    ramps = np.vstack([found.ramps, [0, 1, 1, found.intercept]])
    ramps[:, 0] += len(noise.covariates)
    return replace(
        noise,
        covariates=np.vstack([noise.covariates, found.covariates]),
        ramps=np.vstack([noise.ramps, ramps]),
        owners=np.append(noise.owners, [response] * len(ramps)),
    )


def _intervals(residual: np.ndarray, weight: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """(MISSES, 2), with equal tails, but where one end can miss nothing the other takes it all."""
    order = np.argsort(residual)
    below, above = (residual[order], weight[order]), (-residual[order[::-1]], weight[order[::-1]])
    lower, upper = _lower_quantiles(*below, MISSES / 2), -_lower_quantiles(*above, MISSES / 2)
    share = weight / weight.sum()
    spare = np.array([(upper[:, None] >= reach[1]) @ share, (lower[:, None] <= reach[0]) @ share])
    tails = np.minimum(MISSES / 2 * (1 + spare * (1 - spare[::-1])), 0.5)
    return np.column_stack(
        [_lower_quantiles(*below, tails[0]), -_lower_quantiles(*above, tails[1])]
    )


def _lower_quantiles(ordered: np.ndarray, weight: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The i-th of n rows stands at i / (n + 1), the chance that a new row falls below it."""
    places = (np.cumsum(weight) + (weight.mean() - weight) / 2) / (weight.sum() + weight.mean())
    first = min(TAIL_ROWS, len(ordered) // 2) - 1
    tail = ordered[: 3 * first + 3]
    rate = tail[-1] - tail[:-1].mean()
    beyond = np.log(np.maximum(places[first] / shares, 1))
    return np.interp(shares, places[first:], ordered[first:]) - rate * beyond
