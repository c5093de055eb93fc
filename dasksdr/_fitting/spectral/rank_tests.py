"""Choose the dimension of a moment method by a sequence of tests.

After d indices u, the method's moments of the other indices z must vanish. Each is a sum of terms
ψ = w · t(y) ⊗ f(z) over rows, where f(z) is z or zz'. The classical tests compare its squared norm
with a χ² law that needs normal x. Two changes lift most of that need:

- u and u² are regressed out of t(y), so the mean and variance of z may be quadratic in u, as the
  variance is for multivariate t features;
- the scale and degrees of freedom of the χ² law come from the terms themselves, which allows for
  skewness, heavy tails, unequal variances and weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import pinvh
from scipy.special import chdtrc
from sklearn.utils import gen_batches

from ..._blocks.centring import project
from ..._blocks.moments import moments
from ..._data.graph.blas import single_threaded_blas
from ..._data.graph.block import Block
from ..survey.whitening import whiten
from .spectrum import MomentMethod, Spectrum, decompose, slice_mean_products

LEVEL = 0.01
MAX_DIMENSION = 10
_PAIRED_ROWS = 256  # their pairs give the degrees of freedom to within a few percent
_TILE = 2_048  # rows whose residuals are held at a time

_Test = tuple[float, float, float]  # statistic, degrees of freedom, p-value


@single_threaded_blas()
def choose_dimension(
    sample: Block, method: MomentMethod, spectrum: Spectrum | None = None
) -> tuple[int, pd.DataFrame]:
    """The number of directions, and the tests up to the first that is not significant.

    Pass the spectrum if that of this very sample is at hand.
    """
    encode = method.encoder(sample)
    weight = np.ones(len(sample)) if sample.weight is None else sample.weight
    weight = weight / weight.sum()
    if spectrum is None:
        X = moments(sample.X, sample.weight)
        sums = method.sums(sample, mean=X.mean, encode=encode)
        whitening = whiten(X.mean, X.covariance)
        spectrum = decompose(sums, X.weight, sample.y.shape[1], whitening, method)
    indices = project(sample.X, spectrum.mean, spectrum.directions)
    codes = encode(sample.y) * spectrum.code_scale[:, None]

    tests: list[_Test] = []
    for test in _tests(indices, codes, weight, spectrum, method):
        tests.append(test)
        if test[2] > LEVEL:
            break
    index = pd.RangeIndex(1, len(tests) + 1, name="n_components")
    table = np.column_stack([spectrum.eigenvalues[: len(tests)], np.reshape(tests, (-1, 3))])
    evidence = pd.DataFrame(table, index, ["eigenvalue", "statistic", "df", "p_value"])
    return sum(p_value <= LEVEL for *_, p_value in tests), evidence


def _tests(
    indices: np.ndarray,
    codes: np.ndarray,
    weight: np.ndarray,
    spectrum: Spectrum,
    method: MomentMethod,
) -> Iterator[_Test]:
    """For d = 0, 1, ...: does anything remain after d of the (n, q) indices?"""
    n, q = indices.shape
    # Room for every control c, and for its moments E[c c'], E[c t], E[c z] and E[c zz'].
    size = 2 * min(q, MAX_DIMENSION) + 1
    all_controls, gram = np.empty((size, n)), np.eye(size)
    all_controls[0] = 1
    with_codes, with_indices, with_squares = (codes @ weight)[None], np.zeros((1, q)), [np.eye(q)]
    for d in range(min(spectrum.max_rank, MAX_DIMENSION)):
        known, new = slice(2 * d + 1), slice(2 * d - 1, 2 * d + 1)
        controls = all_controls[known]
        if d:
            u = indices[:, d - 1].copy()
            controls[new] = u, u**2
            weighted = controls[new] * weight
            gram[new, known] = weighted @ controls.T
            with_codes = np.vstack([with_codes, weighted @ codes.T])
            with_indices = np.vstack([with_indices, weighted @ indices])
            if spectrum.second is not None:
                with_squares += [_weighted_squares(indices, factor) for factor in weighted]
        inverse = pinvh(gram[known, known], lower=True, rtol=1e-10)
        code_slopes = with_codes.T @ inverse
        first = (spectrum.first - code_slopes @ with_indices)[:, d:]

        terms: _Terms
        if spectrum.second is None:
            # The combinations of codes that go with the first d indices were fitted, not tested.
            free = np.linalg.svd(spectrum.first[:, :d])[0][:, d:].T
            total, z_slopes = free @ first, with_indices[:, d:].T @ inverse
            terms = _FirstOrder(codes, free, code_slopes, controls, indices[:, d:], z_slopes)
        else:
            squares = np.array(with_squares)[:, d:, d:]
            total = spectrum.second[:, d:, d:] - np.tensordot(code_slopes, squares, 1)
            if method.n_slices is not None:
                total -= slice_mean_products(spectrum.code_scale, first)
            free, z_slopes = np.eye(len(codes)), np.einsum("cjj->c", squares) @ inverse / (q - d)
            terms = _SecondOrder(codes, free, code_slopes, controls, indices[:, d:], z_slopes)
        yield _calibrate(total, terms, weight)


@dataclass(frozen=True)
class _Terms:
    """The factors t and f of ψ, less their regressions on the controls, a few rows at a time."""

    codes: np.ndarray  # (m, n)
    free: np.ndarray  # the combinations of codes that are tested
    code_slopes: np.ndarray
    controls: np.ndarray  # (c, n)
    z: np.ndarray  # (n, q − d)
    z_slopes: np.ndarray

    def t(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.free @ (self.codes[:, rows] - self.code_slopes @ self.controls[:, rows])

    def f_norms(self, rows: slice) -> np.ndarray:
        """‖f‖² for each row."""
        raise NotImplementedError

    def f_products(self, rows: np.ndarray) -> np.ndarray:
        """The inner products of f between rows."""
        raise NotImplementedError


class _FirstOrder(_Terms):
    """f = z − E[z | u]."""

    def f(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.z[rows] - self.controls[:, rows].T @ self.z_slopes.T

    def f_norms(self, rows: slice) -> np.ndarray:
        return _squared_norms(self.f(rows))

    def f_products(self, rows: np.ndarray) -> np.ndarray:
        f = self.f(rows)
        return f @ f.T


class _SecondOrder(_Terms):
    """f = zz' − spread(u) · I, which is never formed."""

    def f_norms(self, rows: slice) -> np.ndarray:
        spread = self.z_slopes @ self.controls[:, rows]
        return (_squared_norms(self.z[rows]) - spread) ** 2 + (self.z.shape[1] - 1) * spread**2

    def f_products(self, rows: np.ndarray) -> np.ndarray:
        z, spread = self.z[rows], self.z_slopes @ self.controls[:, rows]
        half = np.outer(spread, _squared_norms(z) - z.shape[1] * spread / 2)
        return (z @ z.T) ** 2 - half - half.T


def _calibrate(total: np.ndarray, terms: _Terms, weight: np.ndarray) -> _Test:
    """Match a χ² law to the null mean Σ‖ψᵢ‖² and variance 2 Σ_{i≠j} (ψᵢ'ψⱼ)² of ‖Σψᵢ‖²."""
    tiles = gen_batches(len(weight), _TILE)
    norms = np.concatenate([_squared_norms(terms.t(i).T) * terms.f_norms(i) for i in tiles])
    cumulative = np.cumsum(weight**2 * norms)
    expected = cumulative[-1]
    if expected < np.finfo(float).eps * (weight @ weight):  # the controls explain y exactly
        return 0.0, 0.0, 1.0
    # Among rows drawn in proportion to ‖ψ‖², the mean squared cosine is 1 / df.
    rows = np.searchsorted(cumulative, expected * (np.arange(_PAIRED_ROWS) + 0.5) / _PAIRED_ROWS)
    rows, repeats = np.unique(rows, return_counts=True)
    t = terms.t(rows)
    products = (t.T @ t) * terms.f_products(rows)
    np.fill_diagonal(products, 0)
    shares = repeats / norms[rows]
    mean_square = shares @ products**2 @ shares / (_PAIRED_ROWS * (_PAIRED_ROWS - 1))
    df = 1 / max(mean_square, 1 / total.size)
    statistic = df * np.sum(total**2) / expected
    return statistic, df, chdtrc(df, statistic)


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _weighted_squares(z: np.ndarray, factor: np.ndarray) -> np.ndarray:
    tiles = (z[i].T @ (z[i] * factor[i, None]) for i in gen_batches(len(z), _TILE))
    return sum(tiles, np.zeros((z.shape[1],) * 2))
