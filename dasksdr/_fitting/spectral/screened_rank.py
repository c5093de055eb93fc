"""SIR's tests for Lasso-SIR. Of many features, half the rows pick a few and the rest test them."""

from dataclasses import replace

import numpy as np

from ..._blocks.inverse_moments import Encoder
from ..._blocks.moments import moments
from ..._data.graph.block import Block
from ..survey.first_read import Survey
from ..survey.whitening import Whitening, whiten
from .rank import (
    CLEAR,
    Rank,
    all_folds,
    fold_reader,
    pilot_folds,
    pilot_units,
    rank_on_all_rows,
    retracted,
    sample_rank,
)
from .rank_tests import MAX_DIMENSION, FoldReader, FoldSums, IndexedSample, fold_labels
from .slice_screening import MIN_SCREENED, Margins, screen_block
from .spectrum import MomentMethod, decompose, sample_spectrum

_TEST_ROWS = 15  # for each column and each slice in a test: more of these would only dilute it
_MAX_TESTED = 1_000  # columns, which are whitened


def screened_pilot_rank(
    found: Survey, margins: Margins, method: MomentMethod, encode: Encoder
) -> tuple[Rank, FoldReader | None]:
    """The tests on the pilot, and how to read all the rows if further tests need them."""
    sample, units, p = found.pilot, pilot_units(found, encode), len(found.mean)
    columns, coarse_encode, limit = np.arange(p), encode, _limit(found.pilot)
    labels = fold_labels(units, pilot_folds(method, encode, min(p, limit)), sample)
    if _is_wide(sample):
        picks = (np.arange(len(sample)) if labels is None else labels) % 2 == 0
        picking, sample = sample.take(picks), sample.take(~picks)
        labels = None if labels is None else labels[~picks]
        coarse = replace(method, n_slices=min(method.n_slices or limit, limit))
        ranking, n_screened = screen_block(
            picking, margins.feature_of, method, coarse.encoder(picking)
        )
        columns = margins.columns(margins.leading(ranking[:n_screened], limit))
        sample, coarse_encode = replace(sample, X=sample.X[:, columns]), coarse.encoder(sample)
    spectrum = sample_spectrum(sample, method, coarse_encode)
    indexed = IndexedSample.of(sample, labels, spectrum)
    rank = sample_rank(indexed, method, coarse_encode, spectrum)
    if nothing := retracted(rank, units, sample, spectrum):
        return nothing, None
    clear = _on_all_columns(spectrum.directions[:, : rank.count(CLEAR)], columns, p)
    return rank, fold_reader(found, units, method, encode, indexed, clear)


def screened_rank_on_all_rows(
    rank: Rank,
    sums: FoldSums,
    reader: FoldReader,
    found: Survey,
    margins: Margins,
    held: np.ndarray,
    cross: np.ndarray,
) -> Rank:
    """The further tests. `cross` has the sums of products of all columns with the `held` ones."""
    columns = np.arange(len(found.mean))
    if _is_wide(found.pilot):
        picking = {fold: sums[fold] for fold in list(sums)[::2]}
        sums = {fold: sums[fold] for fold in sums if fold not in picking}
        share = _weight(picking) / margins.total_weight
        half = replace(margins, total_weight=_weight(picking), size=share * margins.size)
        ranking, n_screened = half.screen(half.slice_means(all_folds(picking)), MAX_DIMENSION)
        columns = margins.columns(margins.leading(ranking[:n_screened], _limit(found.pilot)))
    whitening, k = _whitening(found, columns, held, cross), margins.n_responses
    spectrum = decompose(all_folds(sums), _weight(sums), k, whitening, reader.method)
    return rank_on_all_rows(rank, sums, reader, found.pilot, spectrum)


def _is_wide(pilot: Block) -> bool:
    return pilot.X.shape[1] > min(MIN_SCREENED, len(pilot) / 4)


def _limit(pilot: Block) -> int:
    return min(max(len(pilot) // 2 // _TEST_ROWS, 2), _MAX_TESTED)


def _weight(sums: FoldSums) -> float:
    return sum(controlled.gram[0, 0] for _, controlled in sums.values())


def _whitening(
    found: Survey, columns: np.ndarray, held: np.ndarray, cross: np.ndarray
) -> Whitening:
    """Of the given columns. The pilot supplies only what the held ones leave unexplained."""
    inside = np.isin(columns, held)
    exact = cross[np.ix_(columns, np.searchsorted(held, columns[inside]))] / found.total_weight
    root = whiten(found.mean[columns[inside]], exact[inside]).matrix if inside.any() else np.eye(0)
    loadings = exact @ root
    covariance = loadings @ loadings.T
    if not inside.all():
        X = found.pilot.X
        left = X[:, columns[~inside]] - X[:, columns[inside]] @ (root @ loadings[~inside].T)
        covariance[np.ix_(~inside, ~inside)] += moments(left, found.pilot.weight).covariance
    whitening = whiten(found.mean[columns], covariance)
    matrix = _on_all_columns(whitening.matrix, columns, len(found.mean))
    return replace(whitening, mean=found.mean, matrix=matrix)


def _on_all_columns(directions: np.ndarray, columns: np.ndarray, p: int) -> np.ndarray:
    padded = np.zeros((p, directions.shape[1]))
    padded[columns] = directions
    return padded
