"""Harrell's concordance: exact for rows that fit in memory, and else from a table of bins."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._blocks.moments import Extremes
from ..._blocks.pairs import binned_pairs, exact_pairs
from ..._data.graph.block import Block
from ..._data.graph.rows import Rows
from ..scoring import Predict
from ..survey.faults import Faults, find_faults, refuse_faults
from ..survey.pilot import lots
from .checks import check_times

EXACT_ROWS = 1_000_000
# Of more lazy rows than that, about this many set the bins.
SAMPLED_ROWS = 100_000
N_BINS = 128


class Scored(NamedTuple):
    faults: Faults
    y_range: Extremes | None
    n_between: int  # events that are neither 0 nor 1
    rows: list[np.ndarray]  # (4, n) time, event, risk and weight


def concordance(rows: Rows, risk: Predict, missing: str) -> float:
    """In one read, or in two if the rows are lazy and more than `EXACT_ROWS`."""
    share = SAMPLED_ROWS / rows.n_rows if rows.lazy and rows.n_rows > EXACT_ROWS else 1.0
    found = rows.reduce(partial(_sample, risk, share), name="score")
    refuse_faults(found.faults, rows, missing)
    assert found.y_range is not None
    check_times(np.array(found.y_range), not found.n_between)
    sample = np.hstack(found.rows)
    if share == 1:
        concordant, comparable = exact_pairs(*sample)
    else:
        time, event, score, _ = sample
        ends = _edges(time[event > 0] if event.any() else time)
        table = rows.reduce(partial(_tabulate, risk, ends, _edges(score)), name="score")
        tied = np.nextafter(ends[:-1], np.inf) == ends[1:]
        concordant, comparable = binned_pairs(table, np.pad(tied, 1))
    if not comparable:
        raise ValueError(
            "No pair of rows is comparable, as no row outlives another's event. Score more rows."
        )
    return float(concordant / comparable)


def _edges(values: np.ndarray) -> np.ndarray:
    """The upper ends of bins. Each quantile has a bin to itself, for the rows tied at it."""
    quantiles = np.quantile(values, np.linspace(0, 1, N_BINS + 1), method="lower")
    return np.union1d(quantiles, np.nextafter(quantiles, -np.inf))


def _scored(risk: Predict, block: Block) -> np.ndarray:
    weight = np.ones(len(block)) if block.weight is None else block.weight
    return np.vstack([block.y.T, risk(block.X), weight])


def _sample(risk: Predict, share: float, block: Block) -> Scored:
    faults, usable = find_faults(block)
    block = block if usable.all() else block.take(usable)
    drawn = block if share == 1 else block.take(lots(block, 0) < share)
    n_between = int(np.count_nonzero(block.y[:, 1] % 1))
    return Scored(faults, Extremes.of(block.y), n_between, [_scored(risk, drawn)])


def _tabulate(risk: Predict, ends: np.ndarray, edges: np.ndarray, block: Block) -> np.ndarray:
    time, event, score, weight = _scored(risk, block.take(find_faults(block)[1]))
    shape = 2, len(ends) + 1, len(edges) + 1
    bins = event.astype(np.intp), np.searchsorted(ends, time), np.searchsorted(edges, score)
    return np.bincount(np.ravel_multi_index(bins, shape), weight, np.prod(shape)).reshape(shape)
