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
CONVERGED = 8  # steps of the penalty, from one that is far off
# In noise variances for each degree of freedom, of which Mallows's Cp would ask two.
WORTH_DETAIL, LOOSENINGS = 6.0, (0, 2, 4, 8, 12)
ROUGH = Stopping(max_rounds=6, tol=1.0)
MAX_PASSES = 8
# A scoring step has failed if the deviance is this share over what it promised.
MISSED, MAX_SCORINGS, MAX_HALVINGS = 0.03, 8, 20
# In noise variances for each angle, of which chance gives one.
WORTH_TURNING = 4.0
# Until the other loadings have settled, the prior on rare ones is this much stronger. Otherwise
# their few rows would absorb the errors of the start, and stay wherever that threw them.
PINNING = 100.0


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
            squares = at.best_coefficients[:, point.curved] ** 2 / problem.caution
            prior = prior.updated(squares, at.freedom[:, point.curved])
        else:
            prior = prior.at_bandwidth(problem.bandwidth, information(at))
        at = State(point, prior, problem.dispersion(at)).evaluation(point, sums)
    most = most_functions(
        sums.rows, prior.d, problem.n_outputs, at.freedom[:, point.curved].sum(axis=1).max()
    )
    wanted = prior.choosing(information(at) * problem.caution, most)
    precision = at.precision.copy()
    precision[:, point.curved][:, ~np.isin(prior.chosen, wanted.chosen)] += (
        1e6 * sums.information.max()
    )
    return Retuned(wanted, replace(at, precision=precision))


def refined(problem: Problem, state: State, at: Evaluation, fits: bool) -> State:
    """With the penalty for far more rows than it was tuned on, and the same functions.

    Many rows can show detail that no decay of the variances describes. So if the model `fits`, the
    likeliest penalty is loosened while each degree of freedom clearly lowers the deviance. Under
    lack of fit, the link would only chase clumps of rows.
    """
    point, (prior, tuned) = at.parameters, retune(problem, state.prior, at, CONVERGED)
    state = State(point, state.prior, tuned.dispersion)
    if point.is_flat:
        return state

    def criterion(trial: State) -> float:
        fit = trial.evaluation(point, at.sums)
        return WORTH_DETAIL * problem.caution * fit.freedom.sum() - fit.link_gain / fit.dispersion

    prior = replace(prior, chosen=state.prior.chosen)
    shifts = LOOSENINGS if fits and problem.bandwidth is None else [0]
    trials = (state._replace(prior=replace(prior, shifts=prior.shifts + s)) for s in shifts)
    best = min(trials, key=criterion)
    return best if _is_foreseen(problem, best.evaluation(point, at.sums)) else state


def _is_foreseen(problem: Problem, at: Evaluation) -> bool:
    """Whether the deviance is about quadratic over the link's step, as tuning assumes.

    It is not when new rows hold a rare class where the model had ruled it out.
    """
    if problem.likelihood.family.name == "gaussian":
        return True
    before = problem.eta(at.parameters)
    after = problem.eta(replace(at.parameters, coefficients=at.best_coefficients))
    promised = problem.working(before).moved(after - before).deviance.sum()
    deviance = problem.working(after).deviance.sum()
    return abs(deviance - promised) < MISSED * abs(deviance)


def relinked(
    problem: Problem,
    directions: np.ndarray,
    eta: np.ndarray,
    steps: int = 2,
    prior: Prior | None = None,
) -> State:
    """A curved link on these directions, by one scoring step from the predictor `eta`."""
    sample, d, k = problem.sample, len(directions), problem.n_outputs
    if problem.loading_precision is not None:
        shrinking = np.eye(problem.n_features) + problem.loading_precision
        directions = np.linalg.solve(shrinking, directions.T).T
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    prior = prior or Prior.flat(d, k).choosing(1e300, most_functions(len(problem), d, k))
    if problem.loading_precision is not None:
        prior = replace(prior, loadings=PINNING * problem.loading_precision)
    basis = replace(Basis.over(directions @ sample.x[:, :2000]), degrees=prior.degrees)
    point = Parameters(directions, basis, np.zeros((k, 1 + len(sample.z) + d + len(basis))))
    point.coefficients[:, 0] = (eta if sample.offset is None else eta - sample.offset).mean(axis=1)
    sums = problem.link_sums(point, eta)
    dispersion = max(sums.squares.sum() / sums.information.sum(), MIN_DISPERSION)
    at = State(point, prior, dispersion).evaluation(point, sums)
    at = State(point, prior, problem.dispersion(at)).evaluation(point, sums)
    return scored(problem, retune(problem, prior, at, steps))


def scored(problem: Problem, found: Retuned) -> State:
    """With the best link on the same directions.

    One step finds it only for least squares. Where rows have little working weight, a step can
    throw them anywhere, so it is halved and repeated until the deviance is about as promised.
    """
    state, at = found.held, found.at
    if problem.likelihood.family.name == "gaussian":
        return state
    start = found.state(at.parameters).parameters

    def evaluated(point: Parameters) -> Evaluation:
        return state.evaluation(point, problem.sums(point, hessian=False))

    for _ in range(MAX_SCORINGS):
        promised = at.sums.deviance - at.link_gain
        best = evaluated(state.parameters)
        if best.sums.deviance < promised + MISSED * abs(promised):
            break
        for _ in range(MAX_HALVINGS):
            middle = (start.coefficients + best.parameters.coefficients) / 2
            shorter = evaluated(replace(start, coefficients=middle))
            if shorter.loss >= best.loss < np.inf:
                break
            best = shorter
        start = best.parameters
        at = state.evaluation(start, problem.link_sums(start, problem.eta(start)))
        state = state._replace(parameters=replace(start, coefficients=at.best_coefficients))
    else:
        state = state._replace(parameters=start)
    return state


def released(problem: Problem, state: State) -> State:
    """Without the pinning of rare loadings."""
    if state.parameters.is_flat:
        return state
    return state._replace(prior=replace(state.prior, loadings=problem.loading_precision))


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
    """Alternate directions, penalty and axes: with little noise, each lets the others get finer."""
    for _ in range(passes):
        descent = problem.descend(state, rough)
        checked = state._replace(parameters=descent.last.parameters)
        # Far from the optimum, only least squares can tell what the coefficients will be.
        foreseen = descent.converged or problem.likelihood.family.name == "gaussian"
        before, found = descent.last, retune(problem, state.prior, descent.last, 2 * foreseen)
        state = found.held if foreseen else scored(problem, found)
        free = replace(found.at, may_turn=True)
        if foreseen and free.turns.size and free.turn_gain > WORTH_TURNING * free.turns.shape[1]:
            # The link on turned axes is far from linear in the turn, so it is fitted afresh.
            directions = free.move(newton_step(free.model)).point.directions
            state = relinked(problem, directions, problem.eta(state.parameters), 1, found.prior)
            continue
        if found.at.distance_left < 2 * rough.tol:
            state = found.state(found.at.move(newton_step(found.at.model)).point)
        if problem.is_thrown(state.parameters, before):
            return checked, descent
        change = found.at.link_step - before.link_step
        moved = change @ before.sums.gram[: len(change), : len(change)] @ change / state.dispersion
        steady = moved < before.freedom.sum() / 2 and state.dispersion > 0.9 * before.dispersion
        if steady and descent.converged:
            break
    return state, descent
