"""Moments of x weighted by functions t(y), the codes, on which SIR, SAVE and PHD are built."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .centring import centred_tiles

_STRIP = 2**14  # rows whose codes are held at a time

Encoder = Callable[[np.ndarray], np.ndarray]  # y (n, k) to codes (m, n), boolean for slices


@dataclass(frozen=True)
class InverseMoments:
    """Sums over rows, with x centred. Adding two gives those of all their rows."""

    count: np.ndarray  # (m,) rows whose code is not zero
    mass: np.ndarray  # (m,) Σ w t²
    first: np.ndarray  # (m, p) Σ w t x
    second: np.ndarray  # (m, p, p) Σ w t xx', or (m, 0, 0) if not asked for

    def __add__(self, other: "InverseMoments") -> "InverseMoments":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return InverseMoments(*(a + b for a, b in pairs))


def inverse_moments(
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
    *,
    mean: np.ndarray,
    encode: Encoder,
    second_order: bool,
) -> InverseMoments:
    m, p = len(encode(y[:0])), len(mean)
    count, mass, first = np.zeros(m), np.zeros(m), np.zeros((m, p))
    second = np.zeros((m, p, p) if second_order else (m, 0, 0))
    for start in range(0, len(X), _STRIP):
        strip = slice(start, start + _STRIP)
        codes = encode(y[strip])
        weighted = codes.astype(float) if weight is None else codes * weight[strip]
        count += [np.count_nonzero(code) for code in codes]
        mass += weighted.sum(axis=1) if codes.dtype == bool else np.vecdot(weighted, codes)
        for rows, tile in centred_tiles(X[strip], mean):
            first += weighted[:, rows] @ tile
        if second_order:
            for total, code, factor in zip(second, codes, weighted, strict=True):
                members = np.flatnonzero(code) if codes.dtype == bool else slice(None)
                total += cross_products(X[strip][members], factor[members], mean)
    return InverseMoments(count, mass, first, second)


def cross_products(
    X: np.ndarray,
    factor: np.ndarray | None,
    mean: np.ndarray,
    columns: np.ndarray | slice = slice(None),
) -> np.ndarray:
    """The given columns of Σ factor · (x − mean)(x − mean)', for factors of either sign."""
    total = np.zeros((len(mean), len(mean[columns])))
    for rows, tile in centred_tiles(X, mean):
        chosen = tile[:, columns]
        total += tile.T @ (chosen if factor is None else chosen * factor[rows, None])
    return total
