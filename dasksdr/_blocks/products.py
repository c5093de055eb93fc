"""The per-row products behind scores, Hessians and sandwich covariances."""

import functools

import numpy as np

from .jit import In2, Out3, kernel

# Rows multiplied at a time, few enough to stay in the first-level cache.
STRIP = 160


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


def weighted_grams(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ w·xx' for features (p, n) and each row of weights (m, n)."""
    grams = np.zeros((len(weights), len(features), len(features)))
    _weighted_grams(features, weights, grams)
    return grams


def kronecker_sum(grams: np.ndarray, d: int, transform: np.ndarray) -> np.ndarray:
    """Σ C ⊗ zz' for z = transform'x, from the Gram matrices weighted by C's `index_pairs`."""
    blocks = symmetric(transform.T @ grams @ transform, d)
    size = d * transform.shape[1]
    return blocks.transpose(0, 2, 1, 3).reshape(size, size)


@kernel
def _weighted_grams(features: In2, weights: In2, grams: Out3) -> None:
    # Three weights by two features at a time fills the registers, and skipping the lower triangle
    # halves the work of a BLAS product.
    (p, n), m = features.shape, len(weights)
    scaled = np.zeros((3, STRIP))
    for start in range(0, n, STRIP):
        rows = slice(start, min(start + STRIP, n))
        for first in range(0, m, 3):
            count = min(3, m - first)
            for a in range(p):
                feature = features[a, rows]
                for c in range(count):
                    weight = weights[first + c, rows]
                    for i in range(len(feature)):
                        scaled[c, i] = weight[i] * feature[i]
                for b in range(p - 1, a - 1, -2):
                    left, right = features[max(b - 1, 0), rows], features[b, rows]
                    l0 = l1 = l2 = r0 = r1 = r2 = 0.0
                    for i in range(len(feature)):
                        l0 += scaled[0, i] * left[i]
                        l1 += scaled[1, i] * left[i]
                        l2 += scaled[2, i] * left[i]
                        r0 += scaled[0, i] * right[i]
                        r1 += scaled[1, i] * right[i]
                        r2 += scaled[2, i] * right[i]
                    for c in range(count):
                        grams[first + c, a, b] += (r0, r1, r2)[c]
                        if b > a:
                            grams[first + c, a, b - 1] += (l0, l1, l2)[c]
    for c in range(m):
        for a in range(p):
            for b in range(a):
                grams[c, a, b] = grams[c, b, a]
