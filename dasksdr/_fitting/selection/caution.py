"""Take the smoothest link that held-out units cannot tell from the best.

Where features take few values, an index falls on a lattice. A link that wiggles between its points
costs nothing at the rows, but its slopes there make any feature look well determined.
"""

from dataclasses import replace

import numpy as np

from ..._solvers.linalg import inverse_root
from ..._solvers.quadratic import leading, polar
from ..index.evaluation import Evaluation
from ..index.problem import Problem, State
from .held_out import Folds
from .smoothness import CONVERGED, retune, settle

CAUTIONS = 10.0, 100.0, 1000.0
TOLERATED = 3.0  # standard errors of the paired held-out loss
GLANCE_ROWS = 200


def is_on_lattice(problem: Problem, state: State, singles: np.ndarray) -> bool:
    """Whether most of some index's variance is from columns whose values are mostly shared.

    Otherwise the other columns fill the gaps between the lattice's points.
    """
    columns = singles[:, : problem.n_features]
    glance = np.sort(columns @ problem.sample.x[:, :GLANCE_ROWS], axis=1)
    tied = columns[np.mean(np.diff(glance) < 1e-9, axis=1) > 0.5]
    within = polar(state.parameters.directions) @ np.linalg.pinv(tied) @ tied
    return bool(np.linalg.norm(within, 2) ** 2 > 0.5)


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


def forgone(problem: Problem, state: State, at: Evaluation) -> np.ndarray:
    """What caution adds to the mean squared error of the parameters, by the link without it."""
    error = np.zeros((state.parameters.size,) * 2)
    if problem.caution > 1:
        bold = retune(replace(problem, caution=1.0), state.prior, at, CONVERGED).at
        gap = (bold.best_coefficients - at.best_coefficients).ravel()
        wide, narrow = (inverse_root(e.link_factor) for e in (bold, at))
        excess, axes = leading(wide.T @ wide - narrow.T @ narrow)
        variance = at.dispersion * axes.T * excess.clip(0) @ axes
        error[: len(gap), : len(gap)] = np.outer(gap, gap) + variance
    return error
