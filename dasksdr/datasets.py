"""The simulated models of Zhu, Xu and Zhu (examples 1, 2) and Ma, Jiang and Ku (models 18 to 21).

Every ``make_*`` function returns ``(X, y, basis)``, where the rows of ``basis`` (d × p) span the
central mean subspace. They share their parameters:

n_samples : int
    Number of rows.
n_features : int, default is the paper's
    Number of columns. Those beyond the ones the model uses have no effect on y.
chunks : int, optional
    Rows in a chunk. When given, X and y are lazy Dask arrays and no rows are made until they
    are computed. Each chunk has its own random stream, so the values depend on ``chunks``.
random_state : int, numpy.random.Generator or None, default=0
    The seed; None draws a fresh one.

>>> X, y, basis = make_example2(1_000_000, chunks=100_000)
>>> X.numblocks, basis.shape
((10, 1), (2, 16))
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

__all__ = [
    "example1_variance",
    "example2_variance",
    "make_example1",
    "make_example2",
    "make_model18",
    "make_model19",
    "make_model20",
    "make_model21",
]

_Seed = int | np.random.Generator | None
_Simulated = tuple[Any, Any, np.ndarray]  # X and y are both NumPy or both Dask arrays


@dataclass(frozen=True)
class _Model:
    """y = link(indices) + sqrt(variance(x)) · N(0, 1)."""

    name: str
    draw_features: Callable[[np.random.Generator, int, int], np.ndarray]
    loadings: np.ndarray  # the leading columns of the basis; the others are zero
    link: Callable[..., np.ndarray]
    variance: Callable[[np.ndarray], np.ndarray | float]

    def __reduce__(self) -> str:
        return f"_{self.name.upper()}"  # by name: pickling the lambdas for every task is slow


def _autoregressive(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Normal with covariance 0.5^|i − j|, in O(np) time rather than by a p × p factor."""
    columns = rng.standard_normal((p, n))
    columns[1:] *= np.sqrt(0.75)
    for j in range(1, p):
        columns[j] += 0.5 * columns[j - 1]
    return np.ascontiguousarray(columns.T)


def example1_variance(X: np.ndarray) -> np.ndarray:
    """var(y | x) = log{2 + (x'β)²} in example 1, for each row of X.

    The paper prints log{2 + x'β}, which is not a variance where x'β < −1.
    """
    return np.log(2 + (np.asarray(X)[:, :4] @ _EXAMPLE1.loadings[0]) ** 2)


def example2_variance(X: np.ndarray) -> np.ndarray:
    """var(y | x) = exp(x₁) in example 2, for each row of X."""
    return np.exp(np.asarray(X)[:, 0])


def _ratio(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return u / (0.5 + (1.5 + v) ** 2)


def _sine_bump(u: np.ndarray) -> np.ndarray:
    low, high = np.sqrt(3) / 2 + np.array([-1.645, 1.645]) / np.sqrt(12)
    return np.sin(np.pi * (u - low) / (high - low))


_EXAMPLE1 = _Model(
    "example1",
    _autoregressive,
    np.array([[1.0, 1, -1, 1]]),
    link=lambda u: np.sin(2 * u) + 2 * np.exp(2 + u),
    variance=example1_variance,
)
_EXAMPLE2 = _Model(
    "example2",
    lambda rng, n, p: rng.uniform(-2, 2, (n, p)),
    np.array([[1.0, 0, 1, 1], [0, 1, -1, 1]]),
    link=_ratio,
    variance=example2_variance,
)
_MODEL18 = _Model(
    "model18",
    lambda rng, n, p: rng.random((n, p)),
    np.ones((1, 2)) / np.sqrt(2),
    link=lambda u: 4 * (u - 1 / np.sqrt(2)) ** 2 + 4,
    variance=lambda X: 0.5**2,
)
_MODEL19 = _Model(
    "model19",
    lambda rng, n, p: rng.random((n, p)),
    np.ones((1, 3)) / np.sqrt(3),
    link=_sine_bump,
    variance=lambda X: 0.2**2,
)
_MODEL20 = _Model(
    "model20",
    lambda rng, n, p: rng.standard_normal((n, p)),
    np.eye(2),
    link=_ratio,
    variance=lambda X: 0.5**2,
)
_MODEL21 = _Model(
    "model21",
    lambda rng, n, p: rng.standard_normal((n, p)),
    np.repeat(np.eye(2), 3, axis=1) / np.sqrt(3),
    link=lambda u, v: u**2 + v,
    variance=lambda X: 0.1**2,
)


def _features(
    model: _Model, seed: int, sizes: tuple[int, ...], p: int, block_id: tuple[int, ...]
) -> np.ndarray:
    return model.draw_features(np.random.default_rng([seed, block_id[0]]), sizes[block_id[0]], p)


def _response(model: _Model, seed: int, X: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
    noise = np.random.default_rng([seed, block_id[0]]).standard_normal(len(X))
    indices = model.loadings @ X[:, : model.loadings.shape[1]].T
    return model.link(*indices) + np.sqrt(model.variance(X)) * noise


def _simulate(model: _Model, n: int, p: int, chunks: int | None, random_state: _Seed) -> _Simulated:
    n_used = model.loadings.shape[1]
    if p < n_used:
        raise ValueError(f"This model uses {n_used} features, but n_features={p}.")
    basis = np.pad(model.loadings, [(0, 0), (0, p - n_used)])
    feature_seed, noise_seed = np.random.default_rng(random_state).integers(2**63, size=2)
    (sizes,) = da.core.normalize_chunks(chunks or -1, (n,))
    features = partial(_features, model, int(feature_seed), sizes, p)
    response = partial(_response, model, int(noise_seed))
    if chunks is None:
        X = features((0,))
        return X, response(X, (0,)), basis
    key = f"{model.name}-{feature_seed:x}-{n}-{p}-{chunks}"
    lazy_X = da.map_blocks(features, chunks=(sizes, (p,)), meta=np.empty((0, 0)), name=f"X-{key}")
    lazy_y = lazy_X.map_blocks(response, drop_axis=1, meta=np.empty(0), name=f"y-{key}")
    return lazy_X, lazy_y, basis


def make_example1(
    n_samples: int, *, n_features: int = 16, chunks: int | None = None, random_state: _Seed = 0
) -> _Simulated:
    """Example 1 of Zhu, Xu and Zhu: one index, correlated normal features.

    The mean is sin(2u) + 2·exp(2 + u) with u = x₁ + x₂ − x₃ + x₄, and the variance is
    `example1_variance`. See `dasksdr.datasets` for the parameters and the result.
    """
    return _simulate(_EXAMPLE1, n_samples, n_features, chunks, random_state)


def make_example2(
    n_samples: int, *, n_features: int = 16, chunks: int | None = None, random_state: _Seed = 0
) -> _Simulated:
    """Example 2 of Zhu, Xu and Zhu: two indices, features uniform on [−2, 2].

    The mean is u / {0.5 + (1.5 + v)²} with u = x₁ + x₃ + x₄ and v = x₂ − x₃ + x₄, and the variance
    is `example2_variance`. See `dasksdr.datasets` for the parameters and the result.
    """
    return _simulate(_EXAMPLE2, n_samples, n_features, chunks, random_state)


def make_model18(
    n_samples: int, *, n_features: int = 2, chunks: int | None = None, random_state: _Seed = 0
) -> _Simulated:
    """Model (18) of Ma, Jiang and Ku: y = 2(x₁ + x₂ − 1)² + 4 + 0.5ε, x uniform on [0, 1].

    See `dasksdr.datasets` for the parameters and the result.
    """
    return _simulate(_MODEL18, n_samples, n_features, chunks, random_state)


def make_model19(
    n_samples: int, *, n_features: int = 3, chunks: int | None = None, random_state: _Seed = 0
) -> _Simulated:
    """Model (19) of Ma, Jiang and Ku: y = sin{π(u − A)/(B − A)} + 0.2ε, x uniform on [0, 1].

    Here u = (x₁ + x₂ + x₃)/√3, and A and B are √3/2 ∓ 1.645/√12. See `dasksdr.datasets` for the
    parameters and the result.
    """
    return _simulate(_MODEL19, n_samples, n_features, chunks, random_state)


def make_model20(
    n_samples: int, *, n_features: int = 7, chunks: int | None = None, random_state: _Seed = 0
) -> _Simulated:
    """Model (20) of Ma, Jiang and Ku: y = x₁ / {0.5 + (1.5 + x₂)²} + 0.5ε, x standard normal.

    See `dasksdr.datasets` for the parameters and the result.
    """
    return _simulate(_MODEL20, n_samples, n_features, chunks, random_state)


def make_model21(
    n_samples: int, *, n_features: int = 6, chunks: int | None = None, random_state: _Seed = 0
) -> _Simulated:
    """Model (21) of Ma, Jiang and Ku: y = u² + v + 0.1ε, x standard normal.

    Here u = (x₁ + x₂ + x₃)/√3 and v = (x₄ + x₅ + x₆)/√3. See `dasksdr.datasets` for the parameters
    and the result.
    """
    return _simulate(_MODEL21, n_samples, n_features, chunks, random_state)
