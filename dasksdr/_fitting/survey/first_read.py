"""The first read of the data: moments, bad values and a pilot sample."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._blocks.moments import Moments, moments
from ..._data.graph.block import Block
from ..._data.graph.rows import Rows
from ..._data.inputs.values import MISSING_GROUP
from .faults import Faults, find_faults, name_columns, refuse_faults
from .pilot import Sampler, join_picked, pilot_size

# Dropped rows thin the pilot. Below this share of its intended size, it is worth another read.
_MIN_PILOT_SHARE = 0.25


@dataclass(frozen=True)
class Survey:
    """What one read tells about the usable rows. Moments are weighted, with no degrees lost."""

    rows: Rows  # without the incomplete rows and those of zero weight
    n_samples: int
    n_dropped: int  # incomplete rows; those of zero weight are not counted
    total_weight: float
    mean: np.ndarray  # (p,)
    variance: np.ndarray  # (p,), exactly zero for a constant column
    covariance: np.ndarray | None  # (p, p)
    y_mean: np.ndarray  # (k,)
    y_covariance: np.ndarray  # (k, k)
    first_chunk: int  # the first block with usable rows
    pilot: Block  # in the order of the data, which for a cube is C order
    pilot_is_everything: bool


@dataclass(frozen=True)
class _Findings:
    X: Moments
    y: Moments
    faults: Faults
    usable_chunks: list[int]
    samples: list[Block]


def survey(rows: Rows, *, missing: str, covariance: bool, seed: int) -> Survey:
    """Read the data, and raise if they cannot be fitted. Without `covariance`, nothing is p × p."""

    def read(n_runs: int) -> _Findings:
        sampler = Sampler(rows.tiling.chunks, n_runs, seed)
        inspect = partial(_inspect, sampler=sampler, diagonal=not covariance)
        return rows.reduce(inspect, name="survey")

    wanted = pilot_size(rows.n_features + rows.n_responses)
    found = read(wanted)
    faults = found.faults
    refuse_faults(faults, rows, missing)
    n_samples = rows.n_rows - faults.incomplete_rows - faults.weightless_rows
    variance = np.diag(found.X.covariance).copy() if covariance else found.X.covariance
    _refuse_degenerate(rows, n_samples, variance, np.diag(found.y.covariance))

    samples = found.samples
    if sum(len(sample) for sample in samples) < min(_MIN_PILOT_SHARE * wanted, n_samples):
        samples = read(wanted * rows.n_rows // n_samples).samples
    pilot = join_picked(samples)

    usable = rows.complete() if faults.incomplete_rows else rows
    usable = usable.map(_drop_weightless) if faults.weightless_rows else usable
    return Survey(
        rows=usable.holding(pilot) if len(pilot) == n_samples else usable,
        n_samples=n_samples,
        n_dropped=faults.incomplete_rows,
        total_weight=found.X.weight,
        mean=found.X.mean,
        variance=variance,
        covariance=found.X.covariance if covariance else None,
        y_mean=found.y.mean,
        y_covariance=found.y.covariance,
        first_chunk=found.usable_chunks[0],
        pilot=pilot,
        pilot_is_everything=len(pilot) == n_samples,
    )


def _inspect(block: Block, *, sampler: Sampler, diagonal: bool) -> _Findings:
    def summarise(block: Block) -> tuple[Moments, Moments]:
        return moments(block.X, block.weight, diagonal=diagonal), moments(block.y, block.weight)

    picked, _ = sampler.pick(block.chunk)
    faults, usable = Faults(), block
    X, y = summarise(block)
    # Finite moments prove that all values are finite, so a clean block is never searched.
    if not (
        X.is_finite()
        and y.is_finite()
        and (block.weight is None or np.all(block.weight > 0))
        and (block.groups is None or np.all(block.groups != MISSING_GROUP))
    ):
        faults, mask = find_faults(block)
        picked, usable = picked[mask[picked]], block.take(mask)
        X, y = summarise(usable)
    sample = usable if len(picked) == len(usable) else block.take(picked)
    samples = [sample] if sample else []
    return _Findings(X, y, faults, [block.chunk] if len(usable) else [], samples)


def _drop_weightless(block: Block) -> Block:
    assert block.weight is not None
    return block if block.weight.all() else block.take(block.weight > 0)


def _refuse_degenerate(
    rows: Rows, n_samples: int, variance: np.ndarray, y_variance: np.ndarray
) -> None:
    if n_samples == 1:
        raise ValueError("Found only 1 sample that can be used. A fit needs more rows.")
    for role, values, names in [
        ("X", variance, rows.feature_names),
        ("y", y_variance, rows.response_names),
    ]:
        if not np.isfinite(values).all():
            columns = name_columns(np.flatnonzero(~np.isfinite(values)), names)
            raise ValueError(
                f"The values in column(s) {columns} of {role} are too large to square in float64. "
                "Rescale them, or set them to NaN if they stand for missing values."
            )
    if not y_variance.all():
        columns = name_columns(np.flatnonzero(y_variance == 0), rows.response_names)
        subject = "y" if rows.n_responses == 1 else f"Column(s) {columns} of y"
        raise ValueError(
            f"{subject} is constant over the {n_samples:,} rows used, so there is nothing to "
            "predict. Pass only responses that vary."
        )
    if not variance.any():
        raise ValueError(
            f"Every column of X is constant over the {n_samples:,} rows used. "
            "Pass features that vary."
        )
