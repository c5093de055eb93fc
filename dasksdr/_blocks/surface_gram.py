"""The Gram matrix of a link's functions of two indices, from the moments of the polynomials.

As 2·Tᵢ·Tⱼ = Tᵢ₊ⱼ + T|ᵢ₋ⱼ|, the products of all pairs of functions span only about four times as
many functions. Summing those over the rows costs far less than summing every pair.
"""

from typing import Any

import numpy as np

from .basis import Basis
from .jit import In1, In2, Integers, Out2, kernel, subroutine

MIN_FUNCTIONS = 90  # with fewer, the plain product is as fast


def is_surface(basis: Basis) -> bool:
    return len(basis) >= MIN_FUNCTIONS and len(basis.centre) == 2


def surface_gram(basis: Basis, indices: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Σ weight·function·function' over the rows."""
    first, second = (np.empty((2 * top + 1, len(weight))) for top in basis.degrees.max(axis=0))
    scaled = (indices - basis.centre[:, None]) / basis.scale[:, None]
    _polynomials(scaled[0], np.ascontiguousarray(weight), first)
    _polynomials(scaled[1], np.ones(len(weight)), second)
    gram, means = np.empty((len(basis), len(basis))), np.hstack([np.zeros((2, 1)), basis.means])
    _expand(first @ second.T, means, basis.degrees.ravel(), gram)
    return gram


@kernel
def _polynomials(scaled: In1, factor: In1, out: Out2) -> None:
    """Fill `out` with factor·Tⱼ, from degree 0."""
    t = np.empty(len(scaled))
    for i in range(len(t)):
        t[i] = scaled[i] / np.sqrt(1 + scaled[i] * scaled[i])
        out[0, i], out[1, i] = factor[i], factor[i] * t[i]
    for j in range(2, len(out)):
        row, last, before = out[j], out[j - 1], out[j - 2]
        for i in range(len(t)):
            row[i] = 2 * t[i] * last[i] - before[i]


@subroutine
def _product(moments: Any, means: Any, i: Any, j: Any) -> Any:
    """The sum of (Tᵢ − meanᵢ)·(Tⱼ − meanⱼ), from those of the polynomials."""
    plain = (moments[i + j] + moments[abs(i - j)]) / 2
    return plain - means[j] * moments[i] - means[i] * (moments[j] - means[j] * moments[0])


@kernel
def _expand(moments: In2, means: In2, degrees: Integers, gram: Out2) -> None:
    size = moments.shape[1] // 2 + 1
    by_second = np.empty((size, size, len(moments)))
    for i in range(size):
        for j in range(size):
            for a in range(len(moments)):
                by_second[i, j, a] = _product(moments[a], means[1], i, j)
    for f in range(len(gram)):
        for g in range(f + 1):
            own = by_second[degrees[2 * f + 1], degrees[2 * g + 1]]
            gram[f, g] = gram[g, f] = _product(own, means[0], degrees[2 * f], degrees[2 * g])
