"""How smooth the link is: its penalty, and the functions that it needs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._blocks.basis import Basis
from ..._blocks.predictor import Parameters
from ..._solvers.newton import newton_step
from ..index.evaluation import Evaluation
from ..index.loop import Descent, Stopping
from ..index.prior import Prior
from ..index.problem import MIN_DISPERSION, Problem, State

# A link has at least this many functions for each index, and fewer on few rows.
FUNCTIONS_PER_INDEX = 26
# Neighbouring degrees are much alike, so it takes this many functions for a degree of freedom.
ROOM = 2.2
# These bound the time, which grows with their square.
MAX_FUNCTIONS, MAX_COEFFICIENTS = 400, 1200
ROUGH = Stopping(max_rounds=6, tol=1.0)
MAX_PASSES = 8


class Retuned(NamedTuple):
    prior: Prior  # with the functions that it now wants
    at: Evaluation  # the same sums under that prior, with the unwanted functions held at zero

    def state(self, parameters: Parameters) -> State:
        return State(parameters.with_functions(self.prior.degrees), self.prior, self.at.dispersion)

    @property
    def held(self) -> State:
        """With the best link on the same directions."""
        return self.state(replace(self.at.parameters, coefficients=self.at.best_coefficients))


def most_functions(n_rows: float, d: int, k: int, freedom: float = 0.0) -> int:
    """More for more rows and indices, and more if the link uses most of those that it has."""
    wanted = max(d * FUNCTIONS_PER_INDEX * min(n_rows / 2000, 1) ** 0.25, ROOM * freedom)
    return int(min(wanted, MAX_FUNCTIONS, MAX_COEFFICIENTS / k))


def information(at: Evaluation) -> float:
    """The precision with which the rows tell a constant."""
    return at.sums.information.mean() / at.dispersion


def retune(problem: Problem, prior: Prior, at: Evaluation, steps: int = 2) -> Retuned:
    """The penalty that the sums of a round call for."""
    point, sums = at.parameters, at.sums
    if point.is_flat:
        return Retuned(prior, State(point, prior, problem.dispersion(at)).evaluation(point, sums))
    for _ in range(steps):
        if problem.bandwidth is None:
            squares = at.best_coefficients[:, point.curved] ** 2
            prior = prior.updated(squares, at.freedom[:, point.curved])
        else:
            prior = prior.at_bandwidth(problem.bandwidth, information(at))
        at = State(point, prior, problem.dispersion(at)).evaluation(point, sums)
    most = most_functions(
        sums.rows, prior.d, problem.n_outputs, at.freedom[:, point.curved].sum(axis=1).max()
    )
    wanted = prior.choosing(information(at), most)
    precision = at.precision.copy()
    precision[:, point.curved][:, ~np.isin(prior.chosen, wanted.chosen)] += (
        1e6 * sums.information.max()
    )
    return Retuned(wanted, replace(at, precision=precision))


def relinked(problem: Problem, directions: np.ndarray, eta: np.ndarray, steps: int = 2) -> State:
    """A curved link on these directions, by one scoring step from the predictor `eta`."""
    sample, d, k = problem.sample, len(directions), problem.n_outputs
    if problem.loading_precision is not None:
        # A start knows nothing of rare features, and could leave their rows in a wrong basin.
        shrinking = np.eye(problem.n_features) + problem.loading_precision
        directions = np.linalg.solve(shrinking, directions.T).T
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    prior = Prior.flat(d, k).choosing(1e300, most_functions(len(problem), d, k))
    prior = replace(prior, loadings=problem.loading_precision)
    basis = replace(Basis.over(directions @ sample.x[:, :2000]), degrees=prior.degrees)
    point = Parameters(directions, basis, np.zeros((k, 1 + len(sample.z) + d + len(basis))))
    point.coefficients[:, 0] = (eta if sample.offset is None else eta - sample.offset).mean(axis=1)
    sums = problem.link_sums(point, eta)
    dispersion = max(sums.squares.sum() / sums.information.sum(), MIN_DISPERSION)
    at = State(point, prior, dispersion).evaluation(point, sums)
    at = State(point, prior, problem.dispersion(at)).evaluation(point, sums)
    return retune(problem, prior, at, steps).held


def carried(state: State, at: Evaluation, n_rows: int) -> State:
    """With the further functions that more rows than those of `at` could tell. None is lost."""
    point, prior, growth = state.parameters, state.prior, n_rows / at.n_rows
    if point.is_flat or growth <= 1:
        return state
    # A smooth link's degrees of freedom grow as a small power of the rows.
    freedom = at.freedom[:, at.parameters.curved].sum(axis=1).max() * growth ** (1 / 12)
    most = most_functions(n_rows, state.d, len(prior.shifts), freedom)
    wanted = prior.choosing(information(at) * growth, most)
    prior = replace(prior, chosen=np.union1d(prior.chosen, wanted.chosen))
    return State(point.with_functions(prior.degrees), prior, state.dispersion)


def settle(
    problem: Problem, state: State, passes: int = MAX_PASSES, rough: Stopping = ROUGH
) -> tuple[State, Descent[Evaluation]]:
    """Alternate penalty and directions: with little noise, each lets the other get much finer."""
    for _ in range(passes):
        descent = problem.descend(state, rough)
        before, found = descent.last, retune(problem, state.prior, descent.last)
        state = found.held
        if descent.converged:
            state = found.state(found.at.move(newton_step(found.at.model)).point)
        change = found.at.link_step - before.link_step
        moved = change @ before.sums.gram[: len(change), : len(change)] @ change / state.dispersion
        if (
            moved < before.freedom.sum() / 2
            and state.dispersion > 0.9 * before.dispersion
            and descent.converged
        ):
            break
    return state, descent
