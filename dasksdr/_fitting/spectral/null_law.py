"""The χ² law that matches the squared norm of a sum of independent terms ψ with mean zero.

That norm has mean Σ‖ψᵢ‖² and, if the terms' signs are random, variance 2 Σ_{i≠j} (ψᵢ'ψⱼ)². Taking
both from the terms themselves allows for skewness, heavy tails, unequal variances and weights. The
terms belong to single rows, or to folds of rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.special import chdtrc
from sklearn.utils import gen_batches

from ..._blocks.inverse_moments import Encoder

_PAIRED_ROWS = 256  # their pairs give the degrees of freedom to within a few percent
_TILE = 8_192  # rows whose residuals are held at a time
_EPSILON = np.finfo(float).eps


class RankTest(NamedTuple):
    statistic: float
    df: float
    p_value: float


_NOTHING_LEFT = RankTest(0.0, 0.0, 1.0)  # the controls explain y exactly


@dataclass(frozen=True)
class CodeResiduals:
    """Each row's t = (I − UU')(scale · codes − slopes · controls)."""

    y: np.ndarray
    encode: Encoder
    scale: np.ndarray  # (m,)
    slopes: np.ndarray  # (m, c)
    controls: np.ndarray  # (c, n)
    fitted: np.ndarray  # (m, d) U, the orthonormal combinations of codes that are not tested

    def norms(self, rows: slice) -> np.ndarray:
        """‖t‖², expanded so that its cost does not grow with the number of slices."""
        codes, controls, d = self.encode(self.y[rows]), self.controls[:, rows], self.fitted.shape[1]
        slopes = self.slopes - self.fitted @ (self.fitted.T @ self.slopes)
        products = (codes @ (self.scale[:, None] * np.hstack([self.fitted, 2 * slopes]))).T
        norms = codes**2 @ self.scale**2 - np.einsum("ji,ji->i", products[:d], products[:d])
        norms += np.einsum("ji,ji->i", controls, slopes.T @ slopes @ controls - products[d:])
        # What is below the rounding error of the expansion is zero.
        return np.where(norms > 1e3 * _EPSILON * len(self.scale), norms, 0)

    def products(self, rows: np.ndarray) -> np.ndarray:
        """The inner products of t between rows."""
        codes = self.encode(self.y[rows]) @ diags_array(self.scale)
        t = codes - (self.slopes @ self.controls[:, rows]).T
        t -= t @ self.fitted @ self.fitted.T
        return t @ t.T


@dataclass(frozen=True)
class FirstOrder:
    """Each row's f = z − E[z | u]."""

    z: np.ndarray  # (n, q − d)
    controls: np.ndarray  # (c, n)
    slopes: np.ndarray  # (c, q − d)

    def f(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.z[rows] - self.controls[:, rows].T @ self.slopes

    def norms(self, rows: slice) -> np.ndarray:
        return _squared_norms(self.f(rows))

    def products(self, rows: np.ndarray) -> np.ndarray:
        f = self.f(rows)
        return f @ f.T


@dataclass(frozen=True)
class SecondOrder:
    """Each row's f = zz' − spread(u) · I, which is never formed."""

    z: np.ndarray  # (n, q − d)
    spread: np.ndarray  # (n,)

    def norms(self, rows: slice) -> np.ndarray:
        z, spread = self.z[rows], self.spread[rows]
        return (_squared_norms(z) - spread) ** 2 + (z.shape[1] - 1) * spread**2

    def products(self, rows: np.ndarray) -> np.ndarray:
        z, spread = self.z[rows], self.spread[rows]
        half = np.outer(spread, _squared_norms(z) - z.shape[1] * spread / 2)
        return (z @ z.T) ** 2 - half - half.T


def calibrate_on_rows(
    total: np.ndarray, t: CodeResiduals, f: FirstOrder | SecondOrder, weight: np.ndarray
) -> RankTest:
    """Test the total of ψ = weight · t ⊗ f over independent rows."""
    norms = np.concatenate([t.norms(i) * f.norms(i) for i in gen_batches(len(weight), _TILE)])
    cumulative = np.cumsum(weight**2 * norms)
    expected = cumulative[-1]
    if expected < _EPSILON * (weight @ weight):
        return _NOTHING_LEFT
    # Among rows drawn in proportion to ‖ψ‖², the mean squared cosine is 1 / df.
    rows = np.searchsorted(cumulative, expected * (np.arange(_PAIRED_ROWS) + 0.5) / _PAIRED_ROWS)
    rows, repeats = np.unique(rows, return_counts=True)
    products = t.products(rows) * f.products(rows)
    np.fill_diagonal(products, 0)
    shares = repeats / norms[rows]
    mean_square = shares @ products**2 @ shares / (_PAIRED_ROWS * (_PAIRED_ROWS - 1))
    return _matched(np.sum(total**2) / expected, mean_square, total.size)


def calibrate_on_folds(terms: np.ndarray) -> RankTest:
    """Test the total of the terms (folds, ...) of independent folds."""
    flat = terms.reshape(len(terms), -1)
    products = flat @ flat.T
    total, expected = products.sum(), np.trace(products)
    if expected < _EPSILON:
        return _NOTHING_LEFT
    np.fill_diagonal(products, 0)
    return _matched(total / expected, np.sum(products**2) / expected**2, flat.shape[1])


def _matched(ratio: float, mean_squared_cosine: float, size: int) -> RankTest:
    df = 1 / max(mean_squared_cosine, 1 / size)
    return RankTest(df * ratio, df, chdtrc(df, df * ratio))


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)
