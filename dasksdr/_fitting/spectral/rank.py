"""Choose a moment method's dimension: clear directions from the pilot, the rest from all rows.

Only the read itself can show how far its sums vary, since a thin pilot misses rare values and the
dependence between close neighbours. So it keeps the sums of a few folds of units apart.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

import numpy as np
import pandas as pd

from ..._blocks.centring import project
from ..._blocks.inverse_moments import Deviations, Encoder, InverseMoments
from ..._blocks.units import Units
from ..._data.graph.blas import single_threaded_blas
from ..._data.graph.block import Block
from ..._data.graph.reduction import add_up
from ..selection.dependence import find_units, unexplained
from ..selection.spurious import doubt, has_long_memory
from ..survey.first_read import Survey
from ..survey.whitening import Whitening, feature_scale
from .null_law import RankTest
from .rank_tests import (
    MAX_DIMENSION,
    FoldReader,
    FoldSums,
    IndexedSample,
    dimensions_to_test,
    fold_labels,
    tests_on_all_rows,
)
from .spectrum import MomentMethod, Spectrum, decompose, fit_spectrum, sample_spectrum

LEVEL = 0.01
# What the pilot finds at this level is not tested again, so that two tries add little to LEVEL.
CLEAR = LEVEL / 10
# With fewer folds even a strong direction is barely significant, and more gain little power.
_FOLDS = 16, 32
_FOLD_VALUES = 2**22  # the most numbers that the folds' sums may take, as they leave every block
# Dependence that the pilot does not show is shorter than its spacing. Runs are this many spacings.
_RUN_SPACINGS = 64
_WATCHED_RESPONSES = 2  # of many, the leading principal components are searched for dependence


@dataclass(frozen=True)
class Rank:
    """The tests for one direction after another, up to the first that is not significant."""

    tests: tuple[RankTest, ...] = ()
    eigenvalues: tuple[float, ...] = ()

    def count(self, level: float = LEVEL) -> int:
        return sum(1 for _ in takewhile(lambda test: test.p_value <= level, self.tests))

    def continued(self, start: int, tests: Iterable[RankTest], of: Spectrum) -> Self:
        """The first `start` tests, followed by as many of the given ones as it takes."""
        kept = list(self.tests[:start])
        for test in tests:
            kept.append(test)
            if test.p_value > LEVEL:
                break
        eigenvalues = *self.eigenvalues[:start], *of.eigenvalues[start : len(kept)]
        return replace(self, tests=tuple(kept), eigenvalues=eigenvalues)

    @property
    def evidence(self) -> pd.DataFrame:
        table = np.column_stack([self.eigenvalues, np.reshape(self.tests, (-1, 3))])
        index = pd.RangeIndex(1, len(table) + 1, name="n_components")
        return pd.DataFrame(table, index, ["eigenvalue", *RankTest._fields])


@single_threaded_blas()
def choose_rank(
    found: Survey, whitening: Whitening, method: MomentMethod, encode: Encoder
) -> tuple[Spectrum, Rank]:
    """The method on all the data and its tests, in at most one read."""
    pilot, units = found.pilot, pilot_units(found, encode)
    labels = fold_labels(units, pilot_folds(method, encode, len(found.mean)), pilot)
    if len(pilot) == found.n_samples:
        spectrum = fit_spectrum(found, whitening, method, encode)
        sample = IndexedSample.of(pilot, labels, spectrum)
        rank = sample_rank(sample, method, encode, spectrum)
        return spectrum, retracted(rank, units, pilot, spectrum) or rank

    coarse = sample_spectrum(pilot, method, encode)
    sample = IndexedSample.of(pilot, labels, coarse)
    rank = sample_rank(sample, method, encode, coarse)
    clear = coarse.directions[:, : rank.count(CLEAR)]
    reader = fold_reader(found, units, method, encode, sample, clear)
    if reader is None:
        spectrum = fit_spectrum(found, whitening, method, encode)
    else:
        sums, k = found.rows.reduce(reader, name="moments"), found.rows.n_responses
        spectrum = decompose(all_folds(sums), found.total_weight, k, whitening, method)
        rank = rank_on_all_rows(rank, sums, reader, pilot, spectrum)
    rank = retracted(rank, units, pilot, spectrum) or rank
    return spectrum, replace(rank, eigenvalues=tuple(spectrum.eigenvalues[: len(rank.tests)]))


def retracted(rank: Rank, units: Units, sample: Block, of: Spectrum) -> Rank | None:
    """No direction, if the first may be spurious. A cubic in it stands for the link."""
    if not (rank.count() and has_long_memory(units)):
        return None
    y = (sample.y - sample.y.mean(axis=0)) / feature_scale(sample.y.var(axis=0))
    index = project(sample.X, of.mean, of.directions[:, :1])[:, 0]
    signals = np.hstack([y, np.abs(y)]).T
    if not (p_value := doubt(signals, unexplained(np.vander(np.tanh(index / 2), 4).T, signals))):
        return None
    return Rank((rank.tests[0]._replace(p_value=p_value),), rank.eigenvalues[:1])


def sample_rank(sample: IndexedSample, method: MomentMethod, encode: Encoder, of: Spectrum) -> Rank:
    return Rank().continued(0, sample.tests(method, encode, dimensions_to_test(of)), of)


def rank_on_all_rows(
    rank: Rank, sums: FoldSums, reader: FoldReader, pilot: Block, of: Spectrum
) -> Rank:
    return rank.continued(rank.count(CLEAR), tests_on_all_rows(sums, reader, pilot, of), of)


def all_folds(sums: FoldSums) -> InverseMoments:
    return add_up([codes for codes, _ in sums.values()])


def pilot_units(found: Survey, encode: Encoder) -> Units:
    """The rows that depend on each other, as far as the codes of y are concerned."""
    pilot = found.pilot
    if found.classes is not None:
        # Number the classes as they appear, so that rows grouped by class count as sorted.
        _, first, seen = np.unique(pilot.y, return_index=True, return_inverse=True)
        pilot = replace(pilot, y=np.argsort(np.argsort(first))[seen].astype(float))
    values = pilot.y if isinstance(encode, Deviations) else encode.labels(pilot.y)
    values = (values - values.mean(axis=0)) / feature_scale(values.var(axis=0))
    if values.shape[1] > _WATCHED_RESPONSES:
        values = values @ np.linalg.eigh(values.T @ values)[1][:, -_WATCHED_RESPONSES:]
    # Slices also see the spread of y, which can persist where its level does not.
    residual = np.vstack([values.T, np.abs(values.T)])
    return find_units(pilot, residual, found.rows.shape)


def pilot_folds(method: MomentMethod, encode: Encoder, p: int) -> int:
    return max(_affordable_folds(method, encode, p, 0), _FOLDS[0])


def fold_reader(
    found: Survey,
    units: Units,
    method: MomentMethod,
    encode: Encoder,
    sample: IndexedSample,
    directions: np.ndarray,
) -> FoldReader | None:
    """How to read for tests beyond the sample's first directions, or None if they cannot be had."""
    p, d = directions.shape
    most = p if method.second_order else min(p, encode.size - found.rows.n_responses)
    n_folds = _affordable_folds(method, encode, p, d)
    if len(found.pilot) == found.n_samples or d >= min(most, MAX_DIMENSION) or n_folds < _FOLDS[0]:
        return None
    # Features that break the method's assumptions echo each strong direction in faint ones. With
    # enough rows all the echoes are significant, and a faint real direction is lost among them.
    if 0 < d < sample.rows.X.shape[1] and sample.test_of_features(method, d).p_value < CLEAR:
        return None
    if units.kind == "rows":
        length = _RUN_SPACINGS * found.n_samples // len(found.pilot)
        n_rows = math.prod(found.rows.shape)
        units = Units.equal_runs(n_rows, max(n_rows // length, n_folds))
    mixtures = sample.mixtures(method, encode, d)
    return FoldReader(method, encode, found.mean, directions, mixtures, units, n_folds)


def _affordable_folds(method: MomentMethod, encode: Encoder, p: int, d: int) -> int:
    return min(_FOLD_VALUES // ((encode.size + 2 * d + 1) * method.n_moments(p)), _FOLDS[1])
