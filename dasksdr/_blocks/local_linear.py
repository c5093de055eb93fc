"""Local-linear regression from kernel-weighted moments.

A row's moments are, in order: a count of 1, then w times 1, u_a, u_a·u_b (b ≤ a), and for each
response y and y·u_a. Kernel sums of these give the link and its gradient anywhere. They may be
followed by w·x, whose kernel sums give the local mean E[wx|u] / E[w|u].
"""

from typing import NamedTuple

import numpy as np

from .grid import Placement, interpolate
from .jit import In1, In2, Nodes, Out1, Out2, Out3, kernel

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


def add_moments(
    binned: np.ndarray,
    placement: Placement,
    indices: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    x: np.ndarray | None = None,
) -> None:
    """Bin the moments of rows with indices (d, n), responses (k, n) and features x (n, p)."""
    x = np.empty((len(weight), 0)) if x is None else x
    _add_moments(placement.nodes, placement.shares, indices, y, weight, x, binned)


def local_fit(
    table: np.ndarray,
    placement: Placement,
    indices: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    bandwidth: np.ndarray,
) -> LocalFit:
    """Fit at each row from a table of kernel sums, leaving out the row, which has this weight."""
    (d, n), k = indices.shape, len(y)
    fit = LocalFit(np.empty((k, n)), np.empty((k, d, n)), np.empty(n))
    nodes, shares, own = placement
    _local_fit(nodes, shares, table, indices, y, own * weight, RIDGE_ROWS * bandwidth**2, *fit)
    return fit


def fit_at_means(sums: np.ndarray, d: int, k: int, bandwidth: np.ndarray) -> LocalFit:
    """Fit each row of kernel sums at its own mean index, with no row to leave out.

    The residual is that of y = 0, so it is minus the fitted value.
    """
    n = len(sums)
    means = np.ascontiguousarray(sums[:, 2 : 2 + d].T / (sums[:, 1] + 1e-30))
    return local_fit(sums, Placement.one_to_one(n), means, np.zeros((k, n)), np.zeros(n), bandwidth)


@kernel
def _add_moments(
    nodes: Nodes, shares: In2, indices: In2, y: In2, weight: In1, x: In2, binned: Out2
) -> None:
    d, n = indices.shape
    moments = np.empty((LANES, binned.shape[1]))
    first_x = np.uint64(binned.shape[1] - x.shape[1])
    for start in range(0, n, LANES):
        rows = slice(start, min(start + LANES, n))
        w, features = weight[rows], x[rows]
        for i in range(len(w)):
            moments[i, 0], moments[i, 1] = 1.0, w[i]
            for j in range(x.shape[1]):
                moments[i, first_x + np.uint64(j)] = w[i] * features[i, j]
        channel = 2 + d
        for a in range(d):
            index = indices[a, rows]
            for i in range(len(w)):
                moments[i, 2 + a] = w[i] * index[i]
            for b in range(a + 1):
                other = indices[b, rows]
                for i in range(len(w)):
                    moments[i, channel] = moments[i, 2 + a] * other[i]
                channel += 1
        for j in range(len(y)):
            response = y[j, rows]
            for a in range(d + 1):
                for i in range(len(w)):
                    moments[i, channel] = moments[i, 1 + a] * response[i]
                channel += 1
        for corner in range(len(nodes)):
            node, share = nodes[corner, rows], shares[corner, rows]
            for i in range(len(w)):
                target, part = node[i], share[i]
                if part != 0:
                    for j in range(binned.shape[1]):
                        binned[target, j] += part * moments[i, j]


@kernel
def _local_fit(
    nodes: Nodes,
    shares: In2,
    table: In2,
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
    sums = np.empty((LANES, len(means)))
    # Local covariance of u, then its covariance with each y, then the row's offset from the mean.
    system = np.empty((d, d + k + 1, LANES))
    offset = np.empty((d, LANES))
    leverage, inflation, factor = np.empty(LANES), np.empty(LANES), np.empty(LANES)
    for start in range(0, n, LANES):
        rows = slice(start, min(start + LANES, n))
        own_weight, trusted = own[rows], trust[rows]
        lanes = len(own_weight)
        local = sums[:lanes]
        interpolate(nodes, shares, start, table, np.int64(0), local)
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
