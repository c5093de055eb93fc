"""Local-linear regression from kernel-weighted moments.

A row's moments are, in order: a count of 1, then w times 1, u_a, u_a·u_b (b ≤ a), and for each
response y and y·u_a. Kernel sums of these give the link and its gradient anywhere. They may be
followed by w·x, whose kernel sums give the local mean E[wx|u] / E[w|u].
"""

from typing import NamedTuple

import numpy as np

from .jit import In1, In2, Out1, Out2, Out3, kernel

# Slopes are shrunk as by this many rows of flat data, so that tied indices cannot blow them up.
RIDGE_ROWS = 0.03
# Rows solved side by side: the inner loops run over them, which vectorises for any d.
LANES = 120


class LocalFit(NamedTuple):
    residual: np.ndarray  # (k, n)
    gradient: np.ndarray  # (k, d, n)
    trust: np.ndarray  # (n,) falls from 1 to 0 as a row runs out of neighbours


def n_moments(d: int, k: int) -> int:
    return 1 + (d + 1) * (d + 2) // 2 + k * (d + 1)


def row_moments(
    indices: np.ndarray, y: np.ndarray, weight: np.ndarray, x: np.ndarray | None = None
) -> np.ndarray:
    """The moments (n, channels) of rows with indices (d, n), responses (k, n) and features x."""
    x = np.empty((len(weight), 0)) if x is None else x
    moments = np.empty((len(weight), n_moments(len(indices), len(y)) + x.shape[1]))
    _row_moments(indices, y, weight, x, moments)
    return moments


def centred_features(sums: np.ndarray, x: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Features less their leave-one-out local mean, as (p, n)."""
    centred = np.empty(x.shape[::-1])
    _centred_features(sums, x, own, centred)
    return centred


def local_fit(
    sums: np.ndarray, indices: np.ndarray, y: np.ndarray, own: np.ndarray, bandwidth: np.ndarray
) -> LocalFit:
    """Fit at each row from its kernel sums (n, channels), leaving out its own weight `own`."""
    (d, n), k = indices.shape, len(y)
    fit = LocalFit(np.empty((k, n)), np.empty((k, d, n)), np.empty(n))
    _local_fit(sums, indices, y, own, RIDGE_ROWS * bandwidth**2, *fit)
    return fit


def fit_at_means(sums: np.ndarray, d: int, k: int, bandwidth: np.ndarray) -> LocalFit:
    """Fit each row of sums at its own mean index, with no row to leave out.

    The residual is that of y = 0, so it is minus the fitted value.
    """
    n = len(sums)
    means = np.ascontiguousarray(sums[:, 2 : 2 + d].T / (sums[:, 1] + 1e-30))
    return local_fit(sums, means, np.zeros((k, n)), np.zeros(n), bandwidth)


@kernel
def _row_moments(indices: In2, y: In2, weight: In1, x: In2, moments: Out2) -> None:
    d, n = indices.shape
    first_x = np.uint64(moments.shape[1] - x.shape[1])
    for start in range(0, n, LANES):
        rows = slice(start, min(start + LANES, n))
        w, features, out = weight[rows], x[rows], moments[rows]
        for i in range(len(w)):
            out[i, 0], out[i, 1] = 1.0, w[i]
            for j in range(x.shape[1]):
                out[i, first_x + np.uint64(j)] = w[i] * features[i, j]
        channel = 2 + d
        for a in range(d):
            index = indices[a, rows]
            for i in range(len(w)):
                out[i, 2 + a] = w[i] * index[i]
            for b in range(a + 1):
                other = indices[b, rows]
                for i in range(len(w)):
                    out[i, channel] = out[i, 2 + a] * other[i]
                channel += 1
        for j in range(len(y)):
            response = y[j, rows]
            for a in range(d + 1):
                for i in range(len(w)):
                    out[i, channel] = out[i, 1 + a] * response[i]
                channel += 1


@kernel
def _centred_features(sums: In2, x: In2, own: In1, centred: Out2) -> None:
    n, p = x.shape
    first_x = np.uint64(sums.shape[1] - p)
    for i in range(n):
        total = sums[i, 1]
        # A row that all but makes up its own neighbourhood has no usable local mean.
        scale = 1 / (total - own[i]) if total > 1.001 * own[i] else 0.0
        for j in range(p):
            centred[j, i] = (x[i, j] * total - sums[i, first_x + np.uint64(j)]) * scale


@kernel
def _local_fit(
    sums: In2,
    indices: In2,
    y: In2,
    own: In1,
    ridge: In1,
    residual: Out2,
    gradient: Out3,
    trust: Out1,
) -> None:
    (d, n), k = indices.shape, len(y)
    first_y = 2 + d + d * (d + 1) // 2
    means = np.empty((first_y + k * (d + 1), LANES))
    # Local covariance of u, then its covariance with each y, then the row's offset from the mean.
    system = np.empty((d, d + k + 1, LANES))
    offset = np.empty((d, LANES))
    leverage, inflation, factor = np.empty(LANES), np.empty(LANES), np.empty(LANES)
    for start in range(0, n, LANES):
        rows = slice(start, min(start + LANES, n))
        local, own_weight, trusted = sums[rows], own[rows], trust[rows]
        lanes = len(own_weight)
        for i in range(lanes):
            means[0, i] = 1 / (local[i, 0] + 1e-30)
            means[1, i] = 1 / (local[i, 1] + 1e-30)
        for channel in range(2, len(means)):
            for i in range(lanes):
                means[channel, i] = local[i, channel] * means[1, i]

        for a in range(d):
            index = indices[a, rows]
            for i in range(lanes):
                offset[a, i] = system[a, d + k, i] = index[i] - means[2 + a, i]
            for b in range(a + 1):
                products = means[2 + d + a * (a + 1) // 2 + b]
                shrink = ridge[a] if a == b else 0.0
                for i in range(lanes):
                    centred = products[i] - means[2 + a, i] * means[2 + b, i]
                    system[b, a, i] = centred + shrink * means[0, i]
            for j in range(k):
                mean_y, products = (
                    means[first_y + j * (d + 1)],
                    means[first_y + j * (d + 1) + 1 + a],
                )
                for i in range(lanes):
                    system[a, d + j, i] = products[i] - means[2 + a, i] * mean_y[i]

        # Gauss-Jordan elimination on the upper triangle; the ridge keeps the pivots positive.
        for a in range(d):
            pivot = system[a, a]
            for i in range(lanes):
                pivot[i] = 1 / pivot[i]
            for b in range(d):
                if b == a:
                    continue
                entry = system[min(a, b), max(a, b)]
                for i in range(lanes):
                    factor[i] = entry[i] * pivot[i]
                for column in range(max(a + 1, b), d + k + 1):
                    source, target = system[a, column], system[b, column]
                    for i in range(lanes):
                        target[i] -= factor[i] * source[i]

        for i in range(lanes):
            leverage[i] = 1.0
        for a in range(d):
            pivot, solved = system[a, a], system[a, d + k]
            for i in range(lanes):
                solved[i] *= pivot[i]
                leverage[i] += solved[i] * offset[a, i]
        for i in range(lanes):
            factor[i] = own_weight[i] * means[1, i]
            capped = min(max(leverage[i] * factor[i], 0.0), 1.0)
            tapered = 1 - capped * capped * capped
            trusted[i] = tapered * tapered * tapered
            inflation[i] = 1 / (1 - capped + 1e-12) if capped < 1 else 0.0

        # Sherman-Morrison takes the row itself out of its residual and its gradient.
        for j in range(k):
            error, response, mean_y = residual[j, rows], y[j, rows], means[first_y + j * (d + 1)]
            for i in range(lanes):
                error[i] = response[i] - mean_y[i]
            for a in range(d):
                pivot, slope = system[a, a], system[a, d + j]
                for i in range(lanes):
                    slope[i] *= pivot[i]
                    error[i] -= slope[i] * offset[a, i]
            for i in range(lanes):
                error[i] *= inflation[i]
            for a in range(d):
                slope, solved, out = system[a, d + j], system[a, d + k], gradient[j, a, rows]
                for i in range(lanes):
                    out[i] = slope[i] - solved[i] * factor[i] * error[i]
