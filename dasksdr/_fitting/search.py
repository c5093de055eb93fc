"""Find the basin of the best basis, on as few rows as will show it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from .._blocks.products import symmetric
from .._solvers.quadratic import Quadratic, leading
from .bandwidth import rule_of_thumb
from .descent import Descent, Stopping
from .guard import guarded
from .problem import Problem
from .starts import Starts

# The search takes four times the rows, up to the last figure, until its estimate is this exact.
FIRST_ROWS, ROWS_PER_FEATURE, MAX_ROWS = 2_000, 100, 32_000
GOOD_ERROR = 0.35
NODES_PER_ROW = 2  # a coarse grid is enough to tell basins apart
POLISH = Stopping(max_rounds=10, tol=0.5)
# While the best starts disagree, more are tried: this many rows' worth, and no more than 8.
EXTRA_START_ROWS, MAX_EXTRA_STARTS = 16_000, 8


def search(problem: Problem, d: int, smaller: np.ndarray | None = None) -> Descent:
    """The best of several polished starts. `smaller` is the estimate for d − 1, if known."""
    problem = replace(problem, nodes_per_row=NODES_PER_ROW)
    q = problem.whitening.matrix.shape[1]
    first = max(FIRST_ROWS, ROWS_PER_FEATURE * q)
    if d == q:
        return problem.head(first).descend(np.eye(q), rule_of_thumb(first, d), POLISH)
    n = first
    known: list[np.ndarray] = []
    while True:
        best = _best_start(problem.head(n), d, known, smaller)
        if (
            n >= min(len(problem), max(MAX_ROWS, first))
            or model_error(best.last.model) < GOOD_ERROR
        ):
            return best
        n, known = 4 * n, [best.basis]


def model_error(model: Quadratic) -> float:
    """The expected distance between projections, if the weights are right."""
    d = len(model.basis)
    inside = np.kron(np.eye(d), model.basis.T @ model.basis)
    hessian = model.damped_hessian()
    variances = np.linalg.inv(hessian + inside * np.trace(hessian) * 1e6).diagonal()
    return np.sqrt(2 * model.dispersion * max(variances.sum(), 0))


def by_importance(found: Descent) -> np.ndarray:
    """The rotation that orders the indices by the mean squared slope of the link along them."""
    return leading(symmetric(found.last.terms.curvature, len(found.basis)))[1]


def _best_start(
    problem: Problem, d: int, known: list[np.ndarray], smaller: np.ndarray | None
) -> Descent:
    starts, bandwidth = Starts(problem), rule_of_thumb(len(problem), d)
    found: list[Descent] = []

    def extend(basis: np.ndarray) -> Iterator[np.ndarray]:
        if not len(basis):
            return starts.extensions(basis, starts.y)
        fit = problem.fit_at(basis, rule_of_thumb(len(problem), len(basis)))
        emphasis = problem.sample.emphasis
        return starts.extensions(basis, fit.residual * fit.trust * np.sqrt(emphasis)[:, None])

    def second_thoughts() -> Iterator[np.ndarray]:
        """The best basis so far, with its weakest direction replaced."""
        if count := min(EXTRA_START_ROWS // len(problem), MAX_EXTRA_STARTS):
            yield from islice(extend((by_importance(found[0]) @ found[0].basis)[:-1]), count)

    nested = [] if smaller is None else islice(extend(smaller), 1)
    for basis in chain(known, nested, starts.bases(d), second_thoughts()):
        if not found:
            problem = guarded(problem, problem.unguarded().fit_at(basis, bandwidth))
        found.append(problem.descend(basis, bandwidth, POLISH))
        found.sort(key=lambda descent: descent.last.loss)
        if len(found) > 1 + len(known) and _agree(*found[:2]):
            break
    return found[0]


def _agree(best: Descent, second: Descent) -> bool:
    change = best.last.model.tangent(second.basis)
    return bool(np.linalg.norm(change) < 0.2)
