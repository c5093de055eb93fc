"""Estimate var(y | x) from the residuals on the pilot."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ..._blocks.predictor import Sample
from ..._blocks.weights import KernelWeights, RampWeights, Weights
from ..index.problem import Fitted

KNOT_QUANTILES = np.array([0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999])
KNOT_ROWS = 5_000
PIECES = len(KNOT_QUANTILES) - 1
MAX_EXTRAPOLATION = 10.0  # of the log variance, beyond the outer knots
MAX_FEATURES, MAX_RAMPS, SCORING_STEPS = 6, 20, 4
# A ramp enters when its squared t statistic passes this: about one false ramp in twenty fits.
ENTRY = 14.0
# It must also be worth its time, by raising the efficiency this much.
MIN_EFFICIENCY_GAIN = 0.007
# Squared residuals count up to this many variances, so that outliers cannot bend the model.
OUTLIER = 9.0
# No row gets more than this many times the weight of a row with the typical variance.
MAX_WEIGHT = 25.0
KERNEL_CENTRES = 200


class VarianceFit(NamedTuple):
    weights: Weights
    own_weights: np.ndarray  # of the rows fitted on, free of each row's own response


def pearson_squares(sample: Sample, fit: Fitted) -> np.ndarray:
    """Each row's squared residual over the family's variance, scaled to a mean of 1."""
    working = fit.working
    squares = (np.square(working.residual) / (working.weight + 1e-300)).sum(axis=0)
    squares /= sample.weight + 1e-300
    return np.maximum(squares / (np.average(squares, weights=sample.weight) + 1e-300), 1e-12)


def fit_ramps(
    sample: Sample, fit: Fitted, directions: np.ndarray, singles: np.ndarray
) -> VarianceFit | None:
    """A sparse additive model of the log variance, or None if nothing shows it to vary."""
    squares, values = pearson_squares(sample, fit), np.vstack([sample.x, sample.z])
    directions = np.pad(directions, [(0, 0), (0, len(sample.z))])
    if (model := ramp_weights(values, directions, singles, squares)) is None:
        return None
    variances = 1 / model(sample.x, sample.z)
    # The median among rows weighed by their information: flat stretches may have no noise at all.
    first = slice(KNOT_ROWS)
    information = np.square(fit.gradient[..., first]).sum(axis=(0, 1)) ** 0.5 + 1e-300
    typical = np.quantile(variances[first], 0.5, weights=information, method="inverted_cdf")
    floor = np.log(typical / MAX_WEIGHT)
    return VarianceFit(replace(model, floor=floor), 1 / np.maximum(variances, np.exp(floor)))


def ramp_weights(
    values: np.ndarray, directions: np.ndarray, singles: np.ndarray, squares: np.ndarray
) -> RampWeights | None:
    """For the log of the squares' mean, along these directions and the likeliest of the singles."""
    directions = np.vstack([directions, _suspects(values, singles, squares)])
    covariates = directions @ values
    ordered = np.sort(covariates[:, :KNOT_ROWS])
    knots = ordered[:, (KNOT_QUANTILES * (ordered.shape[1] - 1)).round().astype(int)]
    chosen, slopes, intercept = _select_ramps(covariates, knots, squares)
    if not len(chosen):
        return None

    used, positions = np.unique(chosen[:, 0], return_inverse=True)
    knots = knots[used]
    ramps = [
        (int(j), knots[j, lower], knots[j, upper], slope)
        for j, (_, lower, upper), slope in zip(positions, chosen, slopes, strict=True)
    ]
    # Larger data reach further. A variance that rises at the edge goes on rising, up to a point.
    for outwards, end, at_end in [(-1, 0, chosen[:, 1] == 0), (1, -1, chosen[:, 2] == PIECES)]:
        for j, slope in enumerate(np.bincount(positions, slopes * at_end)):
            if slope * outwards > 0:
                edge, far = knots[j, end], knots[j, end] + MAX_EXTRAPOLATION / slope
                ramps.append((j, min(edge, far), max(edge, far), slope))
                intercept -= slope * edge
    return RampWeights(directions[used], np.array(ramps), intercept, floor=-np.inf)


def _suspects(values: np.ndarray, singles: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Directions along which the spread may change: single columns, and one blend of them all."""
    spread = np.sqrt(np.minimum(squares, OUTLIER))
    spread = (spread - spread.mean()) / (spread.std() * np.sqrt(len(spread)) + 1e-300)
    blend, columns = values @ spread, singles @ values
    rising, bowed = singles @ blend, np.abs(columns, out=columns) @ spread
    strength = rising**2 + 3 * bowed**2  # |x| has about a third of the variance of x
    directions = singles[np.argsort(-strength, kind="stable")[:MAX_FEATURES]]
    # The blend has a coefficient for every feature, so it has to beat the best single one by far.
    if blend @ blend - np.max(rising**2) > chdtri(len(blend), 1e-4):
        return np.vstack([directions, blend / np.linalg.norm(blend)])
    return directions


def _select_ramps(
    covariates: np.ndarray, knots: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Fisher scoring of a gamma regression, choosing its ramps afresh at every step.

    Returns each ramp's (covariate, lower knot, upper knot), their slopes, and the intercept.
    """
    m, n = covariates.shape
    segments = np.empty((m * PIECES, n))
    for row, (j, piece) in zip(segments, np.ndindex(m, PIECES), strict=True):
        covariates[j].clip(knots[j, piece], knots[j, piece + 1], out=row)
    means = segments.mean(axis=1)
    segments -= means[:, None]
    # A ramp is a run of consecutive segments, so their Gram matrix is all that selection needs.
    lower, upper = np.triu_indices(PIECES + 1, 1)
    runs = (lower[:, None] <= np.arange(PIECES)) & (np.arange(PIECES) < upper[:, None])
    ramps = np.kron(np.eye(m), runs)
    crossed = ramps @ (segments @ segments.T)
    entry = max(ENTRY, MIN_EFFICIENCY_GAIN * n / 2)
    level, log_variance = 0.0, np.zeros(n)
    for _ in range(SCORING_STEPS):
        excess = np.minimum(squares * np.exp(-log_variance), OUTLIER) - 1
        working = log_variance + excess
        level = working.mean()
        chosen, slopes = _forward_selection(
            ramps, crossed, segments @ working, entry * (excess.var() + 1e-12)
        )
        coefficients = slopes @ ramps[chosen]
        log_variance = level + coefficients @ segments
        if not chosen:
            break
    covariate, run = np.divmod(np.array(chosen, dtype=int), len(runs))
    # A ramp is the sum of its segments, less the knots between them.
    at_lower_knots = coefficients @ (knots[:, :-1].ravel() - means)
    intercept = level + at_lower_knots - slopes @ knots[covariate, lower[run]]
    return np.column_stack([covariate, lower[run], upper[run]]), slopes, intercept


def _forward_selection(
    ramps: np.ndarray, crossed: np.ndarray, products: np.ndarray, entry: float
) -> tuple[list[int], np.ndarray]:
    """Add ramps for as long as one lowers the residual sum of squares by more than its `entry`."""
    norms = np.einsum("rs,rs->r", crossed, ramps)
    left, unexplained = norms.copy(), ramps @ products
    chosen: list[int] = []
    factors = np.empty((0, len(ramps)))
    while len(chosen) < MAX_RAMPS:
        gains = (
            np.where(left > 1e-6 * norms + 1e-9, unexplained**2 / np.maximum(left, 1e-9), 0) / entry
        )
        # Rounded, so that ramps which differ only over tied values are not told apart by rounding.
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))
        if gains[best] <= 1:
            break
        factor = (crossed @ ramps[best] - factors[:, best] @ factors) / np.sqrt(left[best])
        unexplained = unexplained - factor * unexplained[best] / np.sqrt(left[best])
        left, factors = left - factor**2, np.vstack([factors, factor])
        chosen.append(best)
    return chosen, np.linalg.solve(crossed[chosen] @ ramps[chosen].T, ramps[chosen] @ products)


def fit_kernel(sample: Sample, fit: Fitted) -> VarianceFit:
    """The paper's kernel estimate, at the bandwidth with the best leave-one-out likelihood."""
    values = np.column_stack([pearson_squares(sample, fit) + 1e-3, np.ones(len(sample))])

    def attempt(bandwidth: float) -> VarianceFit:
        model = KernelWeights(bandwidth, sample.x[:, :KERNEL_CENTRES].T, np.empty((0, 2)))
        shares = model.shares(sample.x)
        sums = shares @ values + 1.0  # one row of average variance steadies a lonely centre
        others = shares.T @ sums - np.square(shares).sum(axis=0)[:, None] * values
        return VarianceFit(replace(model, sums=sums), others[:, 1] / others[:, 0])

    return min(
        map(attempt, [0.3, 0.6, 1.0, 1.6, 3.0]),
        key=lambda found: np.sum(values[:, 0] * found.own_weights - np.log(found.own_weights)),
    )
