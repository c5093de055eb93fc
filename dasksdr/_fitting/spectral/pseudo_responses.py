"""Lasso-SIR (Lin, Zhao and Liu, 2019) from slice means and a few columns of the covariance.

Each leading principal component of the slice means defines a function of y, a pseudo-response,
whose Lasso regression on x is one direction. Features and pseudo-responses have unit variance here,
and a factor is penalised as a group. The Lasso is solved on a working set of features, which grows
until none outside it would enter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import chdtri

from ..._blocks.inverse_moments import Encoder, InverseMoments, cross_products
from ..._data.graph.blas import single_threaded_blas
from ..._data.graph.block import Block
from ..._solvers.group_lasso import GroupLasso
from ..sparse.engine import Engine, Solved
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale, whiten
from .rank import Rank, all_folds
from .screened_rank import screened_pilot_rank, screened_rank_on_all_rows
from .slice_screening import Margins, squared_weights
from .spectrum import MomentMethod, max_sliced_rank

_BATCH = 100  # columns that join the working set at a time, at least
_MAX_WORKING_SET = 1_000
_FALSE_SELECTION_RATE = 0.05  # alpha="auto" lets in any feature that does not matter this often
_MIN_ALPHA = 1e-6


@dataclass(frozen=True)
class SparseDirections:
    """Directions in X's units."""

    coef: np.ndarray  # (d, p) the Lasso solutions
    components: np.ndarray  # (d, p) the same subspace, as uncorrelated indices in order
    eigenvalues: np.ndarray  # (d,)
    alpha: np.ndarray  # (d,)
    redundant: np.ndarray  # columns: constants, and features of the working set linear in others
    gradient: np.ndarray  # (features,) over the penalty: 1 if selected, and less if not


class _Read(NamedTuple):
    slices: Any  # inverse moments, in all or by fold
    cross: np.ndarray  # (p, working set)
    squared_weights: float


@single_threaded_blas()
def fit_lasso_sir(
    found: Survey, method: MomentMethod, d: int | None, alpha: float | None
) -> tuple[SparseDirections, Rank | None]:
    """Up to d directions: fewer if alpha or the data allow no more. None chooses d or alpha.

    The pilot proposes the working set, so that one read of the data is usually enough.
    """
    feature_of = np.unique(found.encoding.feature_of, return_inverse=True)[1]  # without gaps
    sample, encode = Margins.of_block(found.pilot, feature_of), method.encoder(found.pilot)
    rank = reader = None
    if d is None:
        rank, reader = screened_pilot_rank(found, sample, method, encode)
        d = rank.count()
    working = _proposal(found, sample, method, encode, d)

    def read(sums: Callable[[Block], Any] | None, features: np.ndarray) -> _Read:
        both = partial(_block_sums, sums=sums, mean=found.mean, columns=sample.columns(features))
        return found.rows.reduce(both, name="lasso-sir")

    slice_sums = reader or partial(method.sums, mean=found.mean, encode=encode)
    sums, cross, squares = read(slice_sums, working)
    margins = Margins.of_survey(found, feature_of, squares)
    if rank is not None and reader is not None:
        held = margins.columns(working)
        rank = screened_rank_on_all_rows(rank, sums, reader, found, margins, held, cross)
        d, sums = rank.count(), all_folds(sums)
    return _fit(sums, cross, working, lambda more: read(None, more).cross, margins, d, alpha), rank


def _proposal(
    found: Survey, sample: Margins, method: MomentMethod, encode: Encoder, d: int
) -> np.ndarray:
    """The features that the pilot suggests for the working set, in order."""
    pilot = found.pilot
    if len(found.mean) <= _BATCH:
        return np.arange(len(sample.widths))
    sums = method.sums(pilot, mean=sample.mean, encode=encode)
    working = np.sort(
        sample.within(sample.screen(sample.slice_means(sums))[0], _BATCH, _MAX_WORKING_SET)
    )
    if d == 0 or len(pilot) == found.n_samples:
        return working

    def cross(features: np.ndarray) -> np.ndarray:
        return cross_products(pilot.X, pilot.weight, sample.mean, sample.columns(features))

    trial = _fit(sums, cross(working), working, cross, sample, d, None)
    n_columns = int(trial.coef.any(axis=0).sum()) + _BATCH
    return np.sort(
        sample.within(np.argsort(-trial.gradient, kind="stable"), n_columns, _MAX_WORKING_SET)
    )


def _block_sums(
    block: Block, *, sums: Callable[[Block], Any] | None, mean: np.ndarray, columns: np.ndarray
) -> _Read:
    chosen = columns if len(columns) < len(mean) else slice(None)
    cross = cross_products(block.X, block.weight, mean, chosen)
    return _Read(sums and sums(block), cross, squared_weights(block))


def _fit(
    sums: InverseMoments,
    cross: np.ndarray,
    working: np.ndarray,
    read_cross: Callable[[np.ndarray], np.ndarray],
    margins: Margins,
    d: int,
    alpha: float | None,
) -> SparseDirections:
    def solve(features: np.ndarray) -> Solved[SparseDirections]:
        products = cross if len(features) == len(working) else read_cross(features)
        fit = _fit_working_set(sums, products, margins, features, d, alpha)
        return Solved(fit, fit.gradient)

    fit, _, complete = Engine(margins, _MAX_WORKING_SET, 2 * _BATCH, _BATCH).run(solve, working)
    if not complete:
        raise ValueError(
            f"LassoSIR holds at most {_MAX_WORKING_SET:,} candidate columns, and these data "
            "need more. Use a larger alpha, or SIR if most features matter."
        )
    return fit


def _fit_working_set(
    sums: InverseMoments,
    cross: np.ndarray,
    margins: Margins,
    working: np.ndarray,
    d: int,
    alpha: float | None,
) -> SparseDirections:
    """`cross` holds the sums of products of all columns with those of the working set."""
    standardiser, held = margins.standardiser, margins.columns(working)
    cross = standardiser.T @ cross @ standardiser[held][:, held] / margins.total_weight
    usable = _usable_columns(cross, held, margins)
    cross, held = cross[:, usable[held]], held[usable[held]]
    gram = cross[held]

    means = margins.slice_means(sums) * usable
    ranking, n_screened = margins.screen(means)
    d = min(d, max_sliced_rank(sums, margins.n_responses), len(held))
    screened = means[:, margins.columns(ranking[:n_screened])]
    responses = np.linalg.svd(screened, full_matrices=False)[0][:, :d]
    targets = responses.T @ means  # the covariances of the pseudo-responses with the columns

    # The largest of the features' chance correlations, and how much a factor's exceeds a column's.
    level = _FALSE_SELECTION_RATE / max(int(np.sum(margins.per_feature(usable) > 0)), 1)
    chance = np.sqrt(chdtri(1, level) / margins.size)
    weights = margins.weights(level)
    features, starts = np.unique(margins.feature_of[held], return_index=True)
    solutions, penalties, gradient = np.zeros((0, len(held))), [], np.zeros(len(weights))
    for target in targets:
        lasso = GroupLasso(gram, target[held], np.append(starts, len(held)), weights[features])
        penalty = _scaled_penalty(lasso, chance) if alpha is None else alpha
        while True:
            solution = lasso.solve(penalty)
            is_new = np.linalg.matrix_rank(np.vstack([solutions, solution])) > len(solutions)
            # A direction that was asked for is due even when it is no stronger than chance.
            if is_new or alpha is not None or penalty < _MIN_ALPHA:
                break
            penalty /= 2
        norms = np.sqrt(margins.per_feature(usable * (target - cross @ solution) ** 2))
        gradient = np.maximum(gradient, norms / weights / penalty)
        if is_new:
            solutions = np.vstack([solutions, solution])
            penalties.append(penalty)

    # SIR within the subspace puts the indices in order and makes them uncorrelated.
    explained = means[:, held] @ solutions.T
    values, vectors = eigh(explained.T @ explained, solutions @ gram @ solutions.T)
    coef = np.ascontiguousarray(solutions @ standardiser[:, held].T)
    return SparseDirections(
        coef=coef,
        components=vectors.T[::-1] @ coef,
        eigenvalues=values[::-1] / margins.n_responses,
        alpha=np.array(penalties),
        redundant=np.flatnonzero(~usable),
        gradient=gradient,
    )


def _usable_columns(cross: np.ndarray, held: np.ndarray, margins: Margins) -> np.ndarray:
    """A mask without constants, and without features that add nothing to earlier ones."""
    adds = margins.varies.copy()
    if margins.size > 2 * len(held) > 0:  # with fewer rows, columns are collinear by accident
        offset = (margins.mean / feature_scale(margins.variance))[held]
        adds[held[whiten(offset, cross[held]).redundant]] = False
    # Which columns of a factor repeat earlier ones depends on its coding, so all of them stay.
    return margins.varies & (margins.per_feature(adds) > 0)[margins.feature_of]


def _scaled_penalty(lasso: GroupLasso, chance: float) -> float:
    """`chance` times the residual standard deviation that this very penalty leaves."""
    penalty, solution = chance, None
    while penalty > _MIN_ALPHA:
        solution = lasso.solve(penalty, solution)
        penalty, previous = chance * np.sqrt(max(1 - lasso.explained(solution), 0)), penalty
        if penalty > 0.99 * previous:
            break
    return max(penalty, _MIN_ALPHA)
