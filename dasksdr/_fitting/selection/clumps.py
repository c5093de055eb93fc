"""What is not identified when a column of few values cuts the indices into separate clumps.

A curved link is then free between the clumps. Only its smoothness says how far apart they are, and
within each it may follow any direction that chance favours.
"""

import numpy as np

from ..._solvers.quadratic import polar
from ..index.problem import Problem, State
from .rival import Rival

# Clumps this many of their own standard deviations apart share hardly any rows.
APART = 3.5
MAX_VALUES = 20


def clumping(problem: Problem, state: State, singles: np.ndarray) -> list[Rival]:
    """For each such column, the directions with the clumps twice as far apart."""
    if state.parameters.is_flat:
        return []
    x, basis = problem.sample.x[:, :2000], polar(state.parameters.directions)
    columns, indices, rivals = singles[:, : len(x)], basis @ x, []
    # Only a column that holds most of some index can do it.
    for column in columns[np.square(columns @ basis.T).sum(axis=1) > 0.5]:
        values = column @ x
        levels = np.unique(values.round(6))
        if not 1 < len(levels) <= MAX_VALUES:
            continue
        centred = values - values.mean()
        slope = indices @ centred / (centred @ centred)
        within = np.atleast_2d(np.cov(indices - np.outer(slope, values)))
        gap = slope * np.median(np.diff(levels))
        if gap @ np.linalg.solve(within + 1e-12 * np.eye(len(gap)), gap) > APART**2:
            rivals.append(Rival(basis, basis + np.outer(slope, column), 1.0))
    return rivals
