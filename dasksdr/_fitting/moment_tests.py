"""Choose the dimension of a moment method by a sequence of tests.

After d indices u, the method's moments of the other indices z must vanish. Each is a sum of terms
ψ = w · t(y) ⊗ f(z) over rows, where f(z) is z or zz'. The classical tests compare its squared norm
with a χ² law that needs normal x. Two changes lift most of that need:

- u and u² are regressed out of t(y), so the mean and variance of z may be quadratic in u, as the
  variance is for multivariate t features;
- the scale and degrees of freedom of the χ² law come from the terms themselves, which allows for
  skewness, heavy tails, unequal variances and weights.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pandas as pd
from scipy.linalg import pinvh
from scipy.special import chdtrc

from .._blocks.centring import project
from .._blocks.inverse_moments import cross_products
from .._blocks.moments import moments
from .._data.block import Block
from .moment_kernels import MomentMethod, Spectrum, decompose, slice_mean_products
from .whitening import whiten

LEVEL = 0.01
MAX_DIMENSION = 10
_PAIRED_ROWS = 256  # their pairs give the degrees of freedom to within a few percent

_Test = tuple[float, float, float]  # statistic, degrees of freedom, p-value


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
        matrix = whiten(X.mean, X.covariance).matrix
        spectrum = decompose(sums, X.weight, sample.y.shape[1], matrix, method)
    origin = sample.X[0]
    indices = project(sample.X, origin, spectrum.directions).T
    indices -= (indices @ weight)[:, None]
    codes = encode(sample.y) * spectrum.code_scale[:, None]

    tests: list[_Test] = []
    limit = min(spectrum.max_rank, MAX_DIMENSION)
    for test in islice(_tests(indices, codes, weight, spectrum, method), limit):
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
    """For d = 0, 1, ...: does anything remain after d indices? Rows lie along the last axis."""
    q, n = indices.shape
    controls = np.ones((1, n))
    control_grams = [np.eye(q)]  # E[control · zz']
    for d in range(q):
        if d:
            added = np.stack([indices[d - 1], indices[d - 1] ** 2])
            controls = np.vstack([controls, added])
            if spectrum.second is not None:
                control_grams += [cross_products(indices.T, c * weight, np.zeros(q)) for c in added]
        weighted = controls * weight
        regress = weighted.T @ pinvh(weighted @ controls.T, rtol=1e-10)
        slopes = codes @ regress
        rest = indices[d:]
        rest_moments = weighted @ rest.T
        first = spectrum.first[:, d:] - slopes @ rest_moments
        residuals = codes - slopes @ controls

        if spectrum.second is None:
            # The combinations of codes that go with the first d indices were fitted, not tested.
            free = np.linalg.svd(spectrum.first[:, :d])[0][:, d:].T
            rest = rest - (controls.T @ (rest @ regress).T).T
            yield _first_order_test(free @ first, free @ residuals, rest, weight)
        else:
            second = (spectrum.second - np.tensordot(slopes, control_grams, 1))[:, d:, d:]
            if method.n_slices is not None:
                second = second - slice_mean_products(spectrum.code_scale, first)
            lengths = _squared_norms(rest)
            spread = (lengths @ regress) @ controls / len(rest)
            yield _second_order_test(second, residuals, rest, lengths, spread, weight)


def _first_order_test(
    total: np.ndarray, residuals: np.ndarray, z: np.ndarray, weight: np.ndarray
) -> _Test:
    def inner_products(rows: np.ndarray) -> np.ndarray:
        return z[:, rows].T @ z[:, rows]

    return _calibrate(total, residuals, _squared_norms(z), inner_products, weight)


def _second_order_test(
    total: np.ndarray,
    residuals: np.ndarray,
    z: np.ndarray,
    lengths: np.ndarray,
    spread: np.ndarray,
    weight: np.ndarray,
) -> _Test:
    """Here f(z) = zz' − spread · I, whose inner products need no q × q array for each row."""

    def inner_products(rows: np.ndarray) -> np.ndarray:
        half = np.outer(spread[rows], lengths[rows] - len(z) * spread[rows] / 2)
        return (z[:, rows].T @ z[:, rows]) ** 2 - half - half.T

    norms = (lengths - spread) ** 2 + (len(z) - 1) * spread**2
    return _calibrate(total, residuals, norms, inner_products, weight)


def _calibrate(
    total: np.ndarray,
    residuals: np.ndarray,
    f_norms: np.ndarray,
    f_products: Callable[[np.ndarray], np.ndarray],
    weight: np.ndarray,
) -> _Test:
    """Match a χ² law to the null mean Σ‖ψᵢ‖² and variance 2 Σ_{i≠j} (ψᵢ'ψⱼ)² of ‖Σψᵢ‖²."""
    norms = _squared_norms(residuals) * f_norms
    cumulative = np.cumsum(weight**2 * norms)
    expected = cumulative[-1]
    if expected < np.finfo(float).eps * (weight @ weight):  # the controls explain y exactly
        return 0.0, 0.0, 1.0
    # Among rows drawn in proportion to ‖ψ‖², the mean squared cosine is 1 / df.
    rows = np.searchsorted(cumulative, expected * (np.arange(_PAIRED_ROWS) + 0.5) / _PAIRED_ROWS)
    rows, repeats = np.unique(rows, return_counts=True)
    products = (residuals[:, rows].T @ residuals[:, rows]) * f_products(rows)
    np.fill_diagonal(products, 0)
    shares = repeats / norms[rows]
    mean_square = shares @ products**2 @ shares / (_PAIRED_ROWS * (_PAIRED_ROWS - 1))
    df = 1 / max(mean_square, 1 / total.size)
    statistic = df * np.sum(total**2) / expected
    return statistic, df, chdtrc(df, statistic)


def _squared_norms(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)
