"""SIR, SAVE and PHD: the leading eigenvectors of a matrix made of whitened inverse moments.

With several responses, the matrix is the mean of those for each response alone.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from ..._blocks.inverse_moments import Encoder, InverseMoments, inverse_moments
from ..._blocks.slices import make_slices
from ..._data.graph.blas import single_threaded_blas
from ..._data.graph.block import Block
from ..survey.first_read import Survey
from ..survey.whitening import Whitening

T = TypeVar("T")


@dataclass(frozen=True)
class MomentMethod:
    """SIR is sliced and of first order, SAVE sliced and of second, PHD of second and not sliced."""

    n_slices: int | None
    second_order: bool

    def encoder(self, sample: Block) -> Encoder:
        """The functions of y, set from a sample."""
        if self.n_slices is not None:
            return make_slices(sample.y, sample.weight, self.n_slices)
        return partial(_deviations, mean=np.average(sample.y, 0, sample.weight))

    def sums(self, block: Block, *, mean: np.ndarray, encode: Encoder) -> InverseMoments:
        return inverse_moments(
            block.X, block.y, block.weight, mean=mean, encode=encode, second_order=self.second_order
        )


@dataclass(frozen=True)
class Spectrum:
    """An eigendecomposition, and the moments behind it in the coordinates of its eigenvectors."""

    eigenvalues: np.ndarray  # (q,) descending
    mean: np.ndarray  # (p,)
    directions: np.ndarray  # (p, q) in X's units; the indices z have identity covariance
    max_rank: int  # directions beyond this many are arbitrary
    code_scale: np.ndarray  # (m,) factors that give each code t a mean square of 1, or 0 if empty
    first: np.ndarray  # (m, q) E[t z]
    second: np.ndarray | None  # (m, q, q) E[t zz']


def _deviations(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return (y - mean).T


def add_up(found: Survey, sums: Callable[[Block], T], *, name: str) -> T:
    """Σ `sums` over the blocks, which takes no read when the pilot holds every row."""
    if found.pilot_is_everything:
        return sums(found.pilot)
    return found.rows.reduce(sums, partial(reduce, operator.add), name=name)


@single_threaded_blas()
def fit_spectrum(found: Survey, whitening: Whitening, method: MomentMethod) -> Spectrum:
    """The method on all the data, in at most one read."""
    sliced = method.n_slices is not None
    encode = method.encoder(found.pilot) if sliced else partial(_deviations, mean=found.y_mean)
    sums = add_up(found, partial(method.sums, mean=found.mean, encode=encode), name="moments")
    return decompose(sums, found.total_weight, found.rows.n_responses, whitening, method)


def standardise(sums: InverseMoments, total_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """The factors that give each code t a mean square of 1, and E[t x] after them."""
    scale = np.sqrt(total_weight / np.where(sums.mass > 0, sums.mass, np.inf))
    return scale, sums.first * (scale / total_weight)[:, None]


def max_sliced_rank(sums: InverseMoments, n_responses: int) -> int:
    """The slice means of each response average to zero, which costs one dimension."""
    return int(np.count_nonzero(sums.count)) - n_responses


def decompose(
    sums: InverseMoments,
    total_weight: float,
    n_responses: int,
    whitening: Whitening,
    method: MomentMethod,
) -> Spectrum:
    matrix, q = whitening.matrix, len(whitening.kept)
    scale, first = standardise(sums, total_weight)
    first = first @ matrix
    second = None
    if not method.second_order:
        factor, max_rank = first, min(q, max_sliced_rank(sums, n_responses))
    else:
        second = matrix.T @ sums.second @ matrix * (scale / total_weight)[:, None, None]
        terms = second if method.n_slices is None else _save_terms(sums.count, scale, first, second)
        factor, max_rank = np.vstack([np.empty((0, q)), *terms]), q

    values, vectors = np.linalg.eigh(factor.T @ factor / n_responses)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    return Spectrum(
        # PHD's matrix was squared, to put its eigenvalues of both signs in order of size.
        eigenvalues=np.sqrt(values) if method.n_slices is None else values,
        mean=whitening.mean,
        directions=matrix @ vectors,
        max_rank=max_rank,
        code_scale=scale,
        first=first @ vectors,
        second=None if second is None else vectors.T @ second @ vectors,
    )


def slice_mean_products(scale: np.ndarray, first: np.ndarray) -> np.ndarray:
    """What E[t zz'] loses when z is centred within the slice that t marks."""
    return scale[:, None, None] * first[:, :, None] * first[:, None, :]


def _save_terms(
    count: np.ndarray, scale: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """√share · (I − covariance) for each slice that has enough rows for a covariance."""
    count, scale, first, second = (a[count > 1] for a in (count, scale, first, second))
    within = (second - slice_mean_products(scale, first)) * (count / (count - 1))[:, None, None]
    return np.eye(first.shape[1]) / scale[:, None, None] - within
