"""Take the smoothest link that held-out units cannot tell from the best.

Where features take few values, an index falls on a lattice. A link that wiggles between its points
costs nothing at the rows, but its slopes there make any feature look well determined.
"""

from dataclasses import replace

import numpy as np

from ..index.problem import Problem, State
from .held_out import Folds
from .rival import Rival
from .smoothness import settle

CAUTIONS = 10.0, 100.0, 1000.0
TOLERATED = 3.0  # standard errors of the paired held-out loss
GLANCE_ROWS = 200


def has_ties(X: np.ndarray, columns: np.ndarray) -> bool:
    """Whether most values of some column are shared with other rows."""
    glance = np.sort(X[:: len(X) // GLANCE_ROWS + 1][:, columns], axis=0)
    return bool(np.any(np.mean(glance[1:] == glance[:-1], axis=0) > 0.5))


def smoothest(problem: Problem, state: State) -> tuple[Problem, State]:
    if state.parameters.is_flat or problem.bandwidth is not None:
        return problem, state
    folds = Folds(problem)
    best = folds.predict(folds.refit(state))
    for caution in CAUTIONS:
        cautious = replace(problem, caution=caution)
        smoother = settle(cautious, state)[0]
        loss, stderr = folds.compare(folds.predict(folds.refit(smoother)), best)
        if loss > TOLERATED * stderr:
            break
        problem, state = cautious, smoother
    return problem, state


def forgone(problem: Problem, best: State, cautious: State, n_rows: int) -> list[Rival]:
    """The link that caution gave up, whose detail the bands of a fit to `n_rows` must allow for."""
    if problem.caution == 1:
        return []
    gap = problem.eta(best.parameters) - problem.eta(cautious.parameters)
    directions = cautious.parameters.directions
    return [Rival(directions, directions, len(problem) / n_rows, gap)]
