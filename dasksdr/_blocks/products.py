"""The per-row products behind scores, Hessians and sandwich covariances."""

import functools

import numpy as np

from .grid import Placement, interpolate
from .jit import In1, In2, In3, Integers, Nodes, Out2, Out3, kernel
from .local_linear import LocalFit

# Rows multiplied at a time, few enough to stay in the first-level cache.
STRIP = 224


@functools.cache
def index_pairs(d: int) -> tuple[np.ndarray, ...]:
    """The distinct entries of a symmetric d × d matrix."""
    return np.triu_indices(d)


def pair_products(vectors: np.ndarray) -> np.ndarray:
    """The `index_pairs` entries of Σ vv', for vectors (terms, d, n), as (pairs, n)."""
    d, n = vectors.shape[1:]
    products = np.empty((d * (d + 1) // 2, n))
    for out, a, b in zip(products, *index_pairs(d), strict=True):
        np.multiply(vectors[0, a], vectors[0, b], out=out)
        for vector in vectors[1:]:
            out += vector[a] * vector[b]
    return products


def symmetric(pairs: np.ndarray, d: int) -> np.ndarray:
    """Entries (pairs, ...) spread out to (d, d, ...)."""
    full = np.empty((d, d, *pairs.shape[1:]))
    first, second = index_pairs(d)
    full[first, second] = full[second, first] = pairs
    return full


def pulls_of(
    fit: LocalFit, weight: np.ndarray, emphasis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's w·r·g as (d, n) and w·gg' as (pairs, n), summed over the responses."""
    d, n = fit.gradient.shape[1:]
    pull, curvature = np.zeros((d, n)), np.zeros((d * (d + 1) // 2, n))
    _pulls(fit.residual, fit.gradient, weight * fit.trust, emphasis, pull, curvature)
    return pull, curvature


def centred_products(
    table: np.ndarray,
    placement: Placement,
    x: np.ndarray,
    weight: np.ndarray,
    pull: np.ndarray,
    gram_weights: np.ndarray,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Sums over x̃, the features less their leave-one-out local mean.

    Returns Σ pull ⊗ x̃ for each of the groups, which are numbered from 0, and Σ v·x̃x̃' for each row
    v of `gram_weights`.
    """
    p, groups = x.shape[1], np.empty(0, np.int64) if groups is None else groups
    scores = np.zeros((groups.max(initial=0) + 1, len(pull), p))
    grams = np.zeros((len(gram_weights), p, p))
    nodes, shares, own = placement
    _centred_products(
        nodes, shares, table, x, own * weight, pull, gram_weights, groups, scores, grams
    )
    return scores, grams


def kronecker_sum(grams: np.ndarray, d: int, transform: np.ndarray) -> np.ndarray:
    """Σ C ⊗ zz' for z = transform'x, from the Gram matrices weighted by C's `index_pairs`."""
    blocks = symmetric(transform.T @ grams @ transform, d)
    size = d * transform.shape[1]
    return blocks.transpose(0, 2, 1, 3).reshape(size, size)


@kernel
def _pulls(
    residual: In2, gradient: In3, weight: In1, emphasis: In1, pull: Out2, curvature: Out2
) -> None:
    k, d, n = gradient.shape
    for j in range(k):
        pair, share, error = 0, emphasis[j], residual[j]
        for a in range(d):
            slope, out = gradient[j, a], pull[a]
            for i in range(n):
                out[i] += share * weight[i] * slope[i] * error[i]
            for b in range(a, d):
                other, out = gradient[j, b], curvature[pair]
                for i in range(n):
                    out[i] += share * weight[i] * slope[i] * other[i]
                pair += 1


@kernel
def _centred_products(
    nodes: Nodes,
    shares: In2,
    table: In2,
    x: In2,
    own: In1,
    pull: In2,
    gram_weights: In2,
    groups: Integers,
    scores: Out3,
    grams: Out3,
) -> None:
    (n, p), m = x.shape, len(gram_weights)
    sums, total = np.empty((STRIP, p)), np.empty(STRIP)
    centred, scaled = np.empty((p, STRIP)), np.zeros((3, STRIP))
    for start in range(0, n, STRIP):
        rows = slice(start, min(start + STRIP, n))
        features, own_weight = x[rows], own[rows]
        count = len(features)
        interpolate(nodes, shares, start, table, table.shape[1] - p, sums[:count])
        for corner in range(len(nodes)):
            node, share = nodes[corner, rows], shares[corner, rows]
            for i in range(count):
                total[i] = share[i] * table[node[i], 1] + (total[i] if corner else 0.0)
        for i in range(count):
            # A row that all but makes up its own neighbourhood has no usable local mean.
            mass = total[i]
            scale = 1 / (mass - own_weight[i]) if mass > 1.001 * own_weight[i] else 0.0
            for a in range(p):
                sums[i, a] = (features[i, a] * mass - sums[i, a]) * scale
        for a in range(p):
            for i in range(count):
                centred[a, i] = sums[i, a]

        for c in range(len(pull)):
            force = pull[c, rows]
            for i in range(count if len(groups) else 0):
                group = np.uint64(groups[start + i])
                for a in range(p):
                    scores[group, c, a] += force[i] * sums[i, a]
            for a in range(0 if len(groups) else p):
                score = 0.0
                for i in range(count):
                    score += force[i] * centred[a, i]
                scores[0, c, a] += score

        # Three weights by two features at a time fills the registers, and skipping the lower
        # triangle halves the work of a BLAS product.
        for first in range(0, m, 3):
            used = min(3, m - first)
            for a in range(p):
                for c in range(used):
                    weight = gram_weights[first + c, rows]
                    for i in range(count):
                        scaled[c, i] = weight[i] * centred[a, i]
                for b in range(p - 1, a - 1, -2):
                    left, right = np.uint64(max(b - 1, 0)), np.uint64(b)
                    l0 = l1 = l2 = r0 = r1 = r2 = 0.0
                    for i in range(count):
                        l0 += scaled[0, i] * centred[left, i]
                        l1 += scaled[1, i] * centred[left, i]
                        l2 += scaled[2, i] * centred[left, i]
                        r0 += scaled[0, i] * centred[right, i]
                        r1 += scaled[1, i] * centred[right, i]
                        r2 += scaled[2, i] * centred[right, i]
                    for c in range(used):
                        grams[first + c, a, right] += (r0, r1, r2)[c]
                        if b > a:
                            grams[first + c, a, left] += (l0, l1, l2)[c]
    for c in range(m):
        for a in range(p):
            for b in range(a):
                grams[c, a, b] = grams[c, b, a]
