"""The moments, ranges and sums of a block's columns, in one pass over its memory."""

import math
from typing import NamedTuple

import numpy as np

from .gram import MAX_ROWS, gram_of
from .jit import In1, In2, Out2, kernel
from .moments import Extremes, Moments, about_mean, moments, origin_of

_TILE_VALUES = 2**15  # a tile stays in the second-level cache
_MIN_TILE_ROWS = 512
_STRIP = 64  # rows transposed at a time, which stay in the first-level cache
_MAGNITUDE = 2**63 - 1  # the bits of a float64 but its sign


class Scan(NamedTuple):
    """If the moments are not finite, the rest means nothing."""

    moments: Moments
    range: Extremes | None
    sums: np.ndarray | None  # (2, p) unweighted, times 1 and the multiplier, if they came free


@np.errstate(invalid="ignore", over="ignore")
def scan(
    X: np.ndarray,
    weight: np.ndarray | None,
    multiplier: np.ndarray,
    *,
    diagonal: bool = False,
    compiled: bool = True,
) -> Scan:
    n, p = X.shape
    total = float(n if weight is None else weight.sum())
    # NumPy is as fast on long rows, and a small block is not worth loading a kernel for.
    if (
        not compiled
        or p > MAX_ROWS
        or not isinstance(X, np.ndarray)
        or X.size <= _TILE_VALUES
        or total == 0
    ):
        return Scan(moments(X, weight, diagonal=diagonal), Extremes.of(X), None)
    size = min(n, max(_TILE_VALUES // p, _MIN_TILE_ROWS))
    origin, ones, buffer = origin_of(X), np.ones(size), np.empty(p * size)
    sums, gram = np.zeros((4, p)), np.zeros((p, p))
    extremes = np.array([X[0], X[0]])
    _flip(extremes)
    for start in range(0, n, size):
        rows = slice(start, start + size)
        tile = buffer[: X[rows].size].reshape(p, -1)
        root = ones if weight is None else np.sqrt(weight[rows])
        _scan_tile(X[rows], multiplier[rows], root, origin, tile, sums, extremes)
        if not math.isfinite(sums[2].sum()):
            break  # the result already shows that there are bad values
        if not diagonal and p > 1:
            gram += gram_of(tile)
    _flip(extremes)
    squares = sums[3] if diagonal else gram if p > 1 else sums[3:]
    return Scan(about_mean(total, origin, sums[2], squares), Extremes(*extremes), sums[:2])


def _flip(values: np.ndarray) -> None:
    """To and from bits that, as integers, are in the order of the floats."""
    bits = values.view(np.int64)
    bits ^= (bits >> 63) & _MAGNITUDE


@kernel
def _scan_tile(
    X: In2, multiplier: In1, root: In1, origin: In1, tile: Out2, sums: Out2, extremes: Out2
) -> None:
    """Leaves root·(X − origin)' in the tile. The `extremes` are flipped."""
    n, p = X.shape
    for start in range(0, n, _STRIP):
        for a in range(p):
            for lane in range(min(_STRIP, n - start)):
                at = np.uint64(start + lane)
                tile[a, at] = X[at, a]
    # The least of integers is vectorised, but that of floats only if NaN is assumed away.
    bits, ends = tile.view(np.int64), extremes.view(np.int64)
    for a in range(p):
        least, greatest = ends[0, a], ends[1, a]
        for i in range(n):
            key = bits[a, i] ^ ((bits[a, i] >> 63) & _MAGNITUDE)
            least, greatest = min(least, key), max(greatest, key)
        ends[0, a], ends[1, a] = least, greatest
        plain = product = first = second = 0.0
        centre = origin[a]
        for i in range(n):
            value = tile[a, i]
            scaled = (value - centre) * root[i]
            plain, product = plain + value, product + value * multiplier[i]
            first, second = first + scaled * root[i], second + scaled * scaled
            tile[a, i] = scaled
        for row, total in enumerate((plain, product, first, second)):
            sums[row, a] += total
