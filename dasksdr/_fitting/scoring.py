"""R² and accuracy, in one read."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._blocks.moments import Moments, moments
from .._data.graph.block import Block
from .._data.graph.rows import Rows
from .survey.faults import Faults, find_faults, refuse_faults

Predict = Callable[[np.ndarray], np.ndarray]


def r_squared(rows: Rows, predict: Predict, missing: str) -> float:
    faults, sums = rows.reduce(partial(_errors, predict), name="score")
    refuse_faults(faults, rows, missing)
    y_variance, error_variance = np.split(sums.covariance, 2)
    errors = error_variance + np.split(sums.mean, 2)[1] ** 2
    # For a constant y, scikit-learn's convention: 1 if it is predicted exactly, and else 0.
    unexplained = np.divide(errors, y_variance, out=np.sign(errors), where=y_variance > 0)
    return float(1 - unexplained.mean())


def _errors(predict: Predict, block: Block) -> tuple[Faults, Moments]:
    faults, usable = find_faults(block)
    block = block if usable.all() else block.take(usable)
    values = np.hstack([block.y, block.y - predict(block.X)])
    return faults, moments(values, block.weight, diagonal=True)


def accuracy(rows: Rows, predict: Predict, missing: str) -> float:
    faults, hits = rows.reduce(partial(_hits, predict), name="score")
    refuse_faults(faults, rows, missing)
    return float(hits.mean[0])


def _hits(predict: Predict, block: Block) -> tuple[Faults, Moments]:
    faults, usable = find_faults(block)
    block = block if usable.all() else block.take(usable)
    return faults, moments(1.0 * (block.y == predict(block.X)[:, None]), block.weight)
