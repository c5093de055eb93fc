"""Lasso-SIR (Lin, Zhao and Liu, 2019) from slice means and a few columns of the covariance.

Each leading principal component of the slice means defines a function of y, a pseudo-response,
whose Lasso regression on x is one direction. Features and pseudo-responses have unit variance here.
The Lasso is solved on a working set, which grows until no feature outside it would enter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import chdtri, ndtri
from sklearn.linear_model import lasso_path

from ..._blocks.inverse_moments import Encoder, InverseMoments, cross_products
from ..._blocks.moments import moments
from ..._data.graph.blas import single_threaded_blas
from ..._data.graph.block import Block
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale, whiten
from .rank_tests import choose_dimension
from .spectrum import MomentMethod, add_up, max_sliced_rank, standardise

_BATCH = 100  # features that join the working set at a time, at least
_MAX_WORKING_SET = 1_000
_MIN_SCREENED = 50  # this many features add little noise to the slice means, and are always kept
_TEST_ROWS = 15  # for each feature and each slice in a test of the dimension
_FALSE_SELECTION_RATE = 0.05  # alpha="auto" lets in any feature that does not matter this often
_MIN_ALPHA = 1e-6


@dataclass(frozen=True)
class SparseFit:
    """Directions in X's units."""

    coef: np.ndarray  # (d, p) the Lasso solutions
    components: np.ndarray  # (d, p) the same subspace, as uncorrelated indices in order
    eigenvalues: np.ndarray  # (d,)
    alpha: np.ndarray  # (d,)
    redundant: np.ndarray  # constants, and members of the working set linear in earlier ones
    pull: np.ndarray  # (p,) gradient over penalty: 1 for the selected features, and less for others


@dataclass(frozen=True)
class _Sums:
    slices: InverseMoments
    cross: np.ndarray  # (p, working set)

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.slices + other.slices, self.cross + other.cross)


@dataclass(frozen=True)
class _Sample:
    """Rows to fit: the pilot, or all of them."""

    add_up: Callable[[Callable[[Block], _Sums]], _Sums]
    mean: np.ndarray
    variance: np.ndarray
    total_weight: float
    size: float  # the number of equally weighted rows that would be as informative
    n_responses: int


@single_threaded_blas()
def choose_sparse_dimension(pilot: Block, method: MomentMethod) -> tuple[int, pd.DataFrame]:
    """SIR's tests. Of many features, half the rows pick a few and the other half test them."""
    n, p = pilot.X.shape
    if p <= min(_MIN_SCREENED, n / 4):
        return choose_dimension(pilot, method)
    picking, testing = pilot.take(slice(0, None, 2)), pilot.take(slice(1, None, 2))
    # On few rows, more features or finer slices would only dilute the test.
    limit = min(max(len(testing) // _TEST_ROWS, 2), _MAX_WORKING_SET)
    method = replace(method, n_slices=min(method.n_slices or limit, limit))
    ranking, n_screened = _rank_features(picking, method)
    columns = np.sort(ranking[: min(n_screened, limit)])
    return choose_dimension(replace(testing, X=testing.X[:, columns]), method)


@single_threaded_blas()
def fit_lasso_sir(found: Survey, method: MomentMethod, d: int, alpha: float | None) -> SparseFit:
    """Up to d directions: fewer if alpha or the data allow no more. None chooses alpha.

    The pilot proposes the working set, so that one read of the data is usually enough.
    """
    pilot, p = found.pilot, len(found.mean)
    encode = method.encoder(pilot)
    size = _effective_size(pilot) * found.n_samples / len(pilot)
    read = partial(add_up, found, name="lasso-sir")
    data = _Sample(read, found.mean, found.variance, found.total_weight, size, len(found.y_mean))

    working = np.arange(p)
    if p > _BATCH:
        working = np.sort(_rank_features(pilot, method)[0][:_BATCH])
        if not found.pilot_is_everything:
            sample = _in_memory(pilot)
            trial = _fit(sample, method, encode, working, d, None)
            n_wanted = np.count_nonzero(trial.coef.any(axis=0)) + _BATCH
            working = np.sort(np.argsort(-trial.pull, kind="stable")[:n_wanted])
    return _fit(data, method, encode, working, d, alpha)


def _effective_size(block: Block) -> float:
    weight = block.weight
    return len(block) if weight is None else weight.sum() ** 2 / (weight @ weight)


def _in_memory(block: Block) -> _Sample:
    X = moments(block.X, block.weight, diagonal=True)
    size, k = _effective_size(block), block.y.shape[1]
    return _Sample(lambda sums: sums(block), X.mean, X.covariance, X.weight, size, k)


def _slice_means(sums: InverseMoments, sample: _Sample) -> np.ndarray:
    """(slices, p): the standardised slice means, times the roots of the slices' shares."""
    return standardise(sums, sample.total_weight)[1] / feature_scale(sample.variance)


def _rank_features(block: Block, method: MomentMethod) -> tuple[np.ndarray, int]:
    sample = _in_memory(block)
    sums = method.sums(block, mean=sample.mean, encode=method.encoder(block))
    return _screen(_slice_means(sums, sample), sample)


def _screen(means: np.ndarray, sample: _Sample) -> tuple[np.ndarray, int]:
    """The features by how much their slice means vary, and how many of them are worth keeping."""
    m, p = means.shape
    statistics = sample.size * np.sum(means**2, axis=0)
    n_significant = np.count_nonzero(statistics > chdtri(m - sample.n_responses, 1 / p))
    return np.argsort(-statistics, kind="stable"), max(int(n_significant), _MIN_SCREENED)


def _block_sums(
    block: Block, *, method: MomentMethod, mean: np.ndarray, encode: Encoder, working: np.ndarray
) -> _Sums:
    columns = working if len(working) < len(mean) else slice(None)
    cross = cross_products(block.X, block.weight, mean, columns)
    return _Sums(method.sums(block, mean=mean, encode=encode), cross)


def _fit(
    sample: _Sample,
    method: MomentMethod,
    encode: Encoder,
    working: np.ndarray,
    d: int,
    alpha: float | None,
) -> SparseFit:
    while True:
        sums = sample.add_up(
            partial(_block_sums, method=method, mean=sample.mean, encode=encode, working=working)
        )
        fit = _fit_working_set(sums, sample, working, d, alpha)
        outside = np.delete(np.arange(len(fit.pull)), working)
        n_entering = np.count_nonzero(fit.pull[outside] > 1)
        if n_entering == 0:
            return fit
        room = _MAX_WORKING_SET - len(working)
        if room <= 0:
            raise ValueError(
                f"LassoSIR holds at most {_MAX_WORKING_SET:,} candidate features, and these data "
                "need more. Use a larger alpha, or SIR if most features matter."
            )
        n_added = min(n_entering + _BATCH, 2 * len(working), room)
        working = np.union1d(working, outside[np.argsort(-fit.pull[outside])[:n_added]])


def _fit_working_set(
    sums: _Sums, sample: _Sample, working: np.ndarray, d: int, alpha: float | None
) -> SparseFit:
    p, scale = len(sample.mean), feature_scale(sample.variance)
    cross = sums.cross / sample.total_weight / scale[:, None] / scale[working]
    usable = sample.variance > 0
    if sample.size > 2 * len(working):  # with fewer rows, columns are collinear by accident
        offset = (sample.mean / scale)[working]
        usable[working[whiten(offset, cross[working]).redundant]] = False
    cross, working = cross[:, usable[working]], working[usable[working]]
    gram = cross[working]

    means = _slice_means(sums.slices, sample) * usable
    ranking, n_screened = _screen(means, sample)
    d = min(d, max_sliced_rank(sums.slices, sample.n_responses), len(working))
    responses = np.linalg.svd(means[:, ranking[:n_screened]], full_matrices=False)[0][:, :d]
    targets = responses.T @ means  # the covariances of the pseudo-responses with the features

    # The size of the largest of p chance correlations.
    chance = -ndtri(_FALSE_SELECTION_RATE / 2 / np.count_nonzero(usable)) / np.sqrt(sample.size)
    solutions, penalties, pull = np.zeros((0, len(working))), [], np.zeros(p)
    for target in targets:
        lasso = _Lasso.from_moments(gram, target[working])
        penalty = lasso.scaled_penalty(chance) if alpha is None else alpha
        while True:
            solution = lasso.solve(penalty)
            is_new = np.linalg.matrix_rank(np.vstack([solutions, solution])) > len(solutions)
            # A direction that was asked for is due even when it is no stronger than chance.
            if is_new or alpha is not None or penalty < _MIN_ALPHA:
                break
            penalty /= 2
        pull = np.maximum(pull, usable * np.abs(target - cross @ solution) / penalty)
        if is_new:
            solutions = np.vstack([solutions, solution])
            penalties.append(penalty)

    # SIR within the subspace puts the indices in order and makes them uncorrelated.
    explained = means[:, working] @ solutions.T
    values, vectors = eigh(explained.T @ explained, solutions @ gram @ solutions.T)
    coef = np.zeros((len(solutions), p))
    coef[:, working] = solutions / scale[working]
    return SparseFit(
        coef=coef,
        components=vectors.T[::-1] @ coef,
        eigenvalues=values[::-1] / sample.n_responses,
        alpha=np.array(penalties),
        redundant=np.flatnonzero(~usable),
        pull=pull,
    )


@dataclass(frozen=True)
class _Lasso:
    """A few artificial rows with the same sums of products as the real ones."""

    X: np.ndarray
    y: np.ndarray

    @classmethod
    def from_moments(cls, gram: np.ndarray, target: np.ndarray) -> "_Lasso":
        values, vectors = np.linalg.eigh(gram)
        kept = values > len(gram) * np.finfo(float).eps * values[-1]
        root, vectors = np.sqrt(values[kept]), vectors[:, kept]
        return cls(root[:, None] * vectors.T, target @ vectors / root)

    def solve(self, alpha: float) -> np.ndarray:
        # scikit-learn divides the squared error by the number of rows.
        path = lasso_path(self.X, self.y, alphas=[alpha / len(self.X)], tol=1e-10, max_iter=10**6)
        return path[1][:, 0]

    def scaled_penalty(self, chance: float) -> float:
        """`chance` times the residual standard deviation that this very penalty leaves."""
        penalty, unexplained = chance, max(1 - self.y @ self.y, 0)
        while penalty > _MIN_ALPHA:
            misfit = self.y - self.X @ self.solve(penalty)
            penalty, previous = chance * np.sqrt(unexplained + misfit @ misfit), penalty
            if penalty > 0.99 * previous:
                break
        return max(penalty, _MIN_ALPHA)
