"""Moments of x weighted by functions t(y), the codes, on which SIR, SAVE and PHD are built."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.graph.block import Block
from .centring import centred_tiles
from .slices import Slices, rows_by_label


@dataclass(frozen=True)
class Deviations:
    """The responses themselves as codes."""

    mean: np.ndarray

    @property
    def size(self) -> int:
        return len(self.mean)

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return y - self.mean


Encoder = Slices | Deviations  # called on y (n, k), each gives the codes (n, m)


class InverseMoments(NamedTuple):
    """Sums over rows, with x centred."""

    n_rows: np.ndarray  # (m,) rows whose code is not zero
    mass: np.ndarray  # (m,) Σ w t²
    first: np.ndarray  # (m, p) Σ w t x
    second: np.ndarray  # (m, p, p) Σ w t xx', or (0, p, p) if not asked for


class ControlMoments(NamedTuple):
    """The sums that it takes to regress functions c(x), the controls, out of inverse moments."""

    gram: np.ndarray  # (c, all controls) Σ w c c'
    codes: np.ndarray  # (c, m) Σ w c t'
    first: np.ndarray  # (c, p) Σ w c x
    second: np.ndarray  # (mixtures, p, p) Σ w c xx'


def inverse_moments(
    block: Block, *, mean: np.ndarray, encode: Encoder, second_order: bool
) -> InverseMoments:
    X, weight = block.X, row_weights(block)
    if isinstance(encode, Deviations):
        codes = np.ascontiguousarray(encode(block.y).T)
        weighted = codes * weight
        count, mass = np.count_nonzero(codes, axis=1), np.vecdot(weighted, codes)
        first, second = _weighted_moments(
            X, weighted, weighted[: None if second_order else 0], mean
        )
        return InverseMoments(count, mass, first, second)

    labels = encode.labels(block.y)
    sums = encode.sums(labels, X, weight, mean)
    second = np.zeros((encode.size if second_order else 0, len(mean), len(mean)))
    for response in labels.T if second_order else ():
        for label, rows in rows_by_label(response):
            factor = None if block.weight is None else weight[rows]
            second[label] = cross_products(X.take(rows, axis=0), factor, mean)
    return InverseMoments(sums[:, 0], sums[:, 1], sums[:, 2:], second)


def control_moments(
    block: Block,
    controls: np.ndarray,
    start: int = 0,
    *,
    mean: np.ndarray,
    encode: Encoder,
    mixtures: np.ndarray,
) -> ControlMoments:
    """The sums for the controls (c, n) from `start` on.

    Those of second order cost the most, and are taken only for the given mixtures of the controls.
    """
    weighted = controls[start:] if block.weight is None else controls[start:] * block.weight
    if isinstance(encode, Deviations):
        codes = weighted @ encode(block.y)
    else:
        origin, ones = np.zeros(len(weighted)), np.ones(len(block))
        codes = encode.sums(encode.labels(block.y), weighted.T, ones, origin)[:, 2:].T
    moments = _weighted_moments(block.X, weighted, mixtures @ weighted, mean)
    return ControlMoments(weighted @ controls.T, codes, *moments)


def row_weights(block: Block) -> np.ndarray:
    return np.ones(len(block)) if block.weight is None else block.weight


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


def _weighted_moments(
    X: np.ndarray, factors: np.ndarray, second_factors: np.ndarray, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Σ f x for each of the factors (c, n), and Σ f xx' for each of the second ones."""
    p = len(mean)
    first, second = np.zeros((len(factors), p)), np.zeros((len(second_factors), p, p))
    for rows, tile in centred_tiles(X, mean):
        first += factors[:, rows] @ tile
        if len(second):
            columns = np.ascontiguousarray(tile.T)  # NumPy scales long rows faster than short ones
            for total, factor in zip(second, second_factors[:, rows], strict=True):
                total += (columns * factor) @ tile
    return first, second
