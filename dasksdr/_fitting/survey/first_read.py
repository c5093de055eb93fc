"""The first read of the data: their encoding, moments, bad values and a pilot sample."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._blocks.moments import Moments, moments
from ..._data.graph.block import Block
from ..._data.graph.fingerprint import Fingerprint
from ..._data.graph.rows import Rows
from ..._data.graph.sparse_rows import SparseRows
from ..._data.inputs.encoding import Encoding, encode_classes
from ..._data.inputs.levels import Levels, plain
from . import dirty
from .extras import Extras
from .factors import MAX_DENSE_LEVELS, level_keys
from .faults import Places, refuse_bare_codes, refuse_degenerate, refuse_faults
from .fill_values import refuse_fill_values
from .findings import Classes, Findings, Inspector, zero_cells
from .pilot import Sampler, join_blocks, lots, pilot_size
from .record import StoredFindings

# Dropped rows thin the pilot. Below this share of its intended size, it is worth another read.
_MIN_PILOT_SHARE = 0.25


@dataclass(frozen=True)
class Survey:
    """What one read tells about the usable rows, all in encoded columns.

    Moments are weighted, with no degrees lost.
    """

    rows: Rows  # without the incomplete rows and those of zero weight
    n_samples: int
    n_dropped: int  # incomplete rows; those of zero weight are not counted
    total_weight: float
    mean: np.ndarray  # (p,)
    variance: np.ndarray  # (p,), exactly zero for a constant column
    covariance: np.ndarray | None  # (p, p)
    y_mean: np.ndarray  # (k,)
    y_covariance: np.ndarray  # (k, k)
    y_range: np.ndarray  # (2, k) least and greatest
    first_chunk: int  # the first block with usable rows
    pilot: Block  # in the order of the data; with weights of its own if rows were drawn unevenly
    encoding: Encoding
    classes: np.ndarray | None  # sorted; y holds positions among them
    class_weights: np.ndarray | None  # the total weight of each


def survey(
    rows: Rows,
    *,
    missing: str,
    covariance: bool,
    or_variances: bool = False,
    seed: int,
    classes: Classes = False,
    check_fill_values: bool = True,
    check_y: bool = True,
    large_pilot: bool = True,
) -> Survey:
    """Read the data, and raise if they cannot be fitted. Without `covariance`, nothing is p × p.

    With `or_variances`, levels that are too many for a covariance are no error. Without
    `large_pilot`, the pilot is thinned to the size that it has for few rows.
    """
    places, p = Places.of(rows), rows.n_features
    if classes is True and rows.n_responses > 1:
        raise ValueError(f"y should be a 1d array of labels, but has {rows.n_responses} columns.")
    size = pilot_size((rows.sparse_width or p) + rows.n_responses, rows.n_rows)

    cells = None if rows.headings.dims else ()
    record = StoredFindings.of(rows, cells)

    def read(n_runs: int, absent: tuple[int, ...] | None) -> Findings:
        sampler, extras = Sampler(rows.tiling.chunks, n_runs, seed), Extras(size, seed)
        inspector = Inspector(sampler, extras, places, rows.lazy, not covariance, classes, absent)
        recalled = record.recall(inspector) if record and n_runs == size else None
        return recalled or rows.reduce(inspector, inspector.combine, name="survey")

    found = read(size, cells)
    absent = tuple(sorted(set.intersection(*map(set, found.blank or [()]))))
    if len(found.blank) > 1:  # some blocks took a gap for a cell that is never there
        found = read(size, absent)
    if record and found.sums:
        record.fingerprint.check_first(found.sums)
    refuse_faults(found.faults, rows, missing)
    n_samples = rows.n_rows - found.faults.incomplete_rows - found.faults.weightless_rows
    if sum(map(len, found.samples)) < min(_MIN_PILOT_SHARE * size, n_samples):
        found = read(size * rows.n_rows // n_samples, absent)

    levels = _checked_levels(found, places, n_samples, classes)
    y_levels = levels.pop(p, None)
    encoding = Encoding(
        rows.headings,
        None if rows.feature_names is None else tuple(rows.feature_names),
        {j: tuple(map(plain, found.labels)) for j, found in levels.items()},
        absent,
    )
    X = _encoded_moments(found, encoding, levels, places, covariance and not or_variances)
    width = rows.sparse_width or len(X.mean)
    wanted = pilot_size(width + rows.n_responses, rows.n_rows if large_pilot else 0)
    pilot = _pilot(found, wanted, size, n_samples, seed)

    assert found.X_range is not None and found.y_range is not None
    X_range, y_range, y = np.array(found.X_range), np.array(found.y_range), found.y
    X_range[:, list(levels)] = 0
    refuse_bare_codes(places.X, X_range)
    if y_levels is None:
        refuse_bare_codes(places.y, y_range)
    if check_fill_values:
        refuse_fill_values(places.X, X_range, pilot.X)
    if check_fill_values and check_y and y_levels is None:
        refuse_fill_values(places.y, y_range, pilot.y)
    labels = class_weights = None
    if y_levels is not None:
        labels, class_weights = _typed(y_levels, rows), found.X.weights(level_keys(p, y_levels))
        y = moments(np.arange(len(labels), dtype=float)[:, None], class_weights)
        y_range = np.array([[0.0], [len(labels) - 1]])
        pilot = encode_classes(labels, pilot)
    refuse_degenerate(places, encoding, n_samples, X.squares, y.squares, labels)

    pilot = encoding(pilot)
    encoding = replace(encoding, dummies=_dummies(X, X_range[:, encoding.feature_of], pilot.X))
    usable = _usable_rows(rows, found, absent, record).encoded(encoding, labels)
    return Survey(
        rows=usable.holding(pilot) if len(pilot) == n_samples else usable,
        n_samples=n_samples,
        n_dropped=found.faults.incomplete_rows,
        total_weight=X.weight,
        mean=X.mean,
        variance=X.squares / X.weight,
        covariance=X.covariance if X.scatter.ndim == 2 else None,
        y_mean=y.mean,
        y_covariance=y.covariance,
        y_range=y_range,
        first_chunk=int(rows.chunks_of(np.array(found.first_rows)).min()),
        pilot=pilot,
        encoding=encoding,
        classes=labels,
        class_weights=class_weights,
    )


def varying_responses(found: Survey) -> Survey:
    """Without the constant responses, which say nothing about the directions."""
    kept = np.flatnonzero(np.diag(found.y_covariance))
    if len(kept) == len(found.y_mean):
        return found
    step = partial(_select_responses, kept)
    return replace(
        found,
        rows=replace(found.rows.map(step), n_responses=len(kept), response_names=None),
        pilot=step(found.pilot),
        y_mean=found.y_mean[kept],
        y_covariance=found.y_covariance[np.ix_(kept, kept)],
        y_range=found.y_range[:, kept],
    )


def _select_responses(kept: np.ndarray, block: Block) -> Block:
    return replace(block, y=block.y.take(kept, axis=1))


def _checked_levels(
    found: Findings, places: Places, n_samples: int, classes: Classes
) -> dict[int, Levels]:
    """The levels that the usable rows have, in their order, for X's factors and then y."""
    checked = {}
    for column, levels in sorted(found.levels.items()):
        place, is_y = places[column], column == places.n_features
        among = found.X.locate(level_keys(column, levels))
        levels = levels.take(among >= 0)
        if not len(levels):
            continue  # only rows that were dropped had text
        levels = levels if levels.categorical and not is_y else levels.sorted()
        if found.X.counts[among[among >= 0]].sum() < n_samples:  # other blocks had numbers
            raise dirty.dirty_numbers(place, levels)
        if not (is_y and classes is True):
            if not (is_y and all(str(label).isdecimal() for label in levels.labels)):
                dirty.refuse_disguised(place, levels)
            dirty.refuse_identifier(place, levels, n_samples)
        dirty.refuse_near_duplicates(place, levels)
        checked[column] = levels
    return checked


def _typed(levels: Levels, rows: Rows) -> np.ndarray:
    """Class labels in the type that y had."""
    labels = levels.labels
    if not all(isinstance(label, int | float) for label in labels):
        return labels
    # Numbers that came as objects were read as floats, and are whole.
    untyped = None if levels.categorical else np.int64
    return np.array(labels.tolist(), dtype=untyped if rows.y_dtype is None else rows.y_dtype)


def _encoded_moments(
    found: Findings, encoding: Encoding, levels: dict[int, Levels], places: Places, dense: bool
) -> Moments:
    joint, p = found.X.moments, encoding.n_features
    if dense and joint.scatter.ndim == 1:
        column = max(found.levels, key=lambda j: len(found.levels[j]))
        raise ValueError(
            f"The factors have over {MAX_DENSE_LEVELS:,} levels in all, of which "
            f"{places[column]} has {len(found.levels[column]):,}. Merge rare levels, or use "
            "SparseSemiparametricSDR or LassoSIR, which select features."
        )
    if not len(found.X.keys) and not encoding.absent:
        return joint
    columns = encoding.feature_of.copy()
    for j, own in levels.items():
        columns[encoding.feature_of == j] = p + found.X.locate(level_keys(j, own)[1:])
    scatter = joint.scatter[np.ix_(*[columns] * joint.scatter.ndim)]
    return Moments(joint.weight, joint.mean[columns], scatter)


def _pilot(found: Findings, size: int, size_as_read: int, n_samples: int, seed: int) -> Block:
    """Not yet encoded. Its `size` may be less than was read, as when levels widen the rows."""
    even = join_blocks(found.samples)
    offered = found.extras
    if len(even) > size and size < size_as_read:
        offered = [*offered, even]
        even = even.take(lots(even, seed + 2) < size / len(even))
    if len(even) == n_samples:
        return even
    return Extras(min(size, size_as_read), seed).complete(even, offered, found.X, n_samples)


def _dummies(X: Moments, ranges: np.ndarray, sample: np.ndarray) -> dict[int, tuple[float, float]]:
    """Only with two values is the variance as large as the mean and the range allow."""
    low, high = ranges
    with np.errstate(over="ignore"):
        bound = (X.mean - low) * (high - X.mean) * X.weight
    found = np.flatnonzero((low < high) & np.isclose(X.squares, bound, rtol=1e-6, atol=0))
    if isinstance(sample, SparseRows):
        values, columns = sample.matrix.data, sample.matrix.indices
        found = np.setdiff1d(found, columns[(values != low[columns]) & (values != high[columns])])
    else:
        found = found[[np.all((sample[:, j] == low[j]) | (sample[:, j] == high[j])) for j in found]]
    return {int(j): (float(low[j]), float(high[j])) for j in found}


def _usable_rows(
    rows: Rows, found: Findings, absent: tuple[int, ...], record: StoredFindings | None
) -> Rows:
    rows = rows.map(partial(zero_cells, absent)) if absent else rows
    rows = rows.complete() if found.faults.incomplete_rows else rows
    rows = rows.map(_drop_weightless) if found.faults.weightless_rows else rows
    if record:
        return rows.expecting(record.fingerprint)
    if found.sums is None or found.y_range is None:
        return rows
    least, greatest = found.y_range
    return rows.expecting(Fingerprint.of(found.sums, least[0], greatest[0]))


def _drop_weightless(block: Block) -> Block:
    assert block.weight is not None
    return block if block.weight.all() else block.take(block.weight > 0)
