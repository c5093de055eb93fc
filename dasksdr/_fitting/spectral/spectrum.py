"""SIR, SAVE and PHD: the leading eigenvectors of a matrix made of whitened inverse moments.

With several responses, the matrix is the mean of those for each response alone.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._blocks.inverse_moments import Deviations, Encoder, InverseMoments, inverse_moments
from ..._blocks.moments import moments
from ..._blocks.slices import Slices, make_slices
from ..._data.graph.blas import single_threaded_blas
from ..._data.graph.block import Block
from ..survey.first_read import Survey
from ..survey.whitening import Whitening, whiten


@dataclass(frozen=True)
class MomentMethod:
    """SIR is sliced and of first order, SAVE sliced and of second, PHD of second and not sliced."""

    n_slices: int | None
    second_order: bool
    n_classes: int | None = None  # if y holds codes of class labels, each of which gets a slice

    def encoder(self, sample: Block, y_mean: np.ndarray | None = None) -> Encoder:
        """The functions of y, set from a sample and from the mean of all rows if that is known."""
        if self.n_classes is not None:
            return Slices.of_classes(self.n_classes)
        if self.n_slices is not None:
            return make_slices(sample.y, sample.weight, self.n_slices)
        return Deviations(np.average(sample.y, 0, sample.weight) if y_mean is None else y_mean)

    def sums(self, block: Block, *, mean: np.ndarray, encode: Encoder) -> InverseMoments:
        return inverse_moments(block, mean=mean, encode=encode, second_order=self.second_order)

    def n_moments(self, p: int) -> int:
        """The number of sums for each code."""
        return p * (1 + p * self.second_order)


@dataclass(frozen=True)
class Spectrum:
    """The eigendecomposition of a method's matrix."""

    eigenvalues: np.ndarray  # (q,) descending
    mean: np.ndarray  # (p,)
    directions: np.ndarray  # (p, q) in X's units; the indices z have identity covariance
    max_rank: int  # directions beyond this many are arbitrary


@single_threaded_blas()
def fit_spectrum(
    found: Survey, whitening: Whitening, method: MomentMethod, encode: Encoder
) -> Spectrum:
    """The method on all the data, in at most one read."""
    sums = found.rows.reduce(partial(method.sums, mean=found.mean, encode=encode), name="moments")
    return decompose(sums, found.total_weight, found.rows.n_responses, whitening, method)


def sample_spectrum(sample: Block, method: MomentMethod, encode: Encoder) -> Spectrum:
    """The method on rows in memory."""
    X = moments(sample.X, sample.weight)
    sums = method.sums(sample, mean=X.mean, encode=encode)
    return decompose(sums, X.weight, sample.y.shape[1], whiten(X.mean, X.covariance), method)


def standardise(sums: InverseMoments, total_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """The factors that give each code t a mean square of 1, and E[t x] after them."""
    scale = np.sqrt(total_weight / np.where(sums.mass > 0, sums.mass, np.inf))
    return scale, sums.first * (scale / total_weight)[:, None]


def max_sliced_rank(sums: InverseMoments, n_responses: int) -> int:
    """The slice means of each response average to zero, which costs one dimension."""
    return int(np.count_nonzero(sums.n_rows)) - n_responses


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
    if not method.second_order:
        factor, max_rank = first, min(q, max_sliced_rank(sums, n_responses))
    else:
        second = matrix.T @ sums.second @ matrix * (scale / total_weight)[:, None, None]
        terms = (
            second if method.n_slices is None else _save_terms(sums.n_rows, scale, first, second)
        )
        factor, max_rank = np.vstack([np.empty((0, q)), *terms]), q

    values, vectors = np.linalg.eigh(factor.T @ factor / n_responses)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    return Spectrum(
        # PHD's matrix was squared, to put its eigenvalues of both signs in order of size.
        eigenvalues=np.sqrt(values) if method.n_slices is None else values,
        mean=whitening.mean,
        directions=matrix @ vectors,
        max_rank=max_rank,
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
