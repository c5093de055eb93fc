"""The one loop: evaluate a quadratic model, let a solver step on it, and safeguard the step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._blocks.grid import Grid
from .._blocks.terms import Terms
from .._solvers.quadratic import Quadratic, Step

SECANTS_KEPT = 6
# The score is not exactly the gradient of the leave-one-out loss, so a step towards its root may
# raise the loss a little. This much disagreement, in standard errors, passes as noise.
DISAGREEMENT = 1.0
# A loss from the previous round's smoother is only good for catching gross failures.
LAGGED_LOSS_SLACK = 0.02
# Reads that go on past the first number are crawling along a valley that the data hardly determine.
# The tolerance then grows by itself with each, up to the second number of times. By default that is
# one standard error: a step that gains no more than fitting noise alone would.
PROMPT_ROUNDS, MAX_ALLOWANCE = 3, 5


@dataclass(frozen=True)
class Evaluation:
    """What one round learned about one basis."""

    model: Quadratic
    loss: float
    terms: Terms
    grid: Grid  # on which `terms.binned` lies
    lagged: bool = False  # whether the smoother came from an earlier basis
    provisional: bool = False  # whether it came from the pilot, whose loss is not comparable


# Takes a basis and the evaluation that the step to it came from.
Evaluate = Callable[[np.ndarray, Evaluation | None], Evaluation]


class Record(NamedTuple):
    n_rows: int
    loss: float
    step: float  # the step proposed after this round, in standard errors
    distance: float  # the same step, as a Frobenius distance between projections
    accepted: bool


class Stopping(NamedTuple):
    max_rounds: int
    tol: float
    in_standard_errors: bool = True  # or else as a distance between projections


@dataclass(frozen=True)
class Descent:
    basis: np.ndarray
    last: Evaluation  # the accepted evaluation that the final step started from
    converged: bool
    rounds: list[Record]


def descend(evaluate: Evaluate, step: Step, basis: np.ndarray, stopping: Stopping) -> Descent:
    """Take damped quasi-Newton steps until what is left to move is under the tolerance."""
    current = latest = evaluate(basis, None)
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    rounds: list[Record] = []
    damping, previous_size = 0.0, np.inf
    while True:
        model = replace(current.model.corrected(secants[-SECANTS_KEPT:]), damping=damping)
        proposal = step(model)
        change = model.tangent(proposal - model.basis)
        size, distance = model.standard_errors(change), np.sqrt(2) * np.linalg.norm(change)
        n_rows = int(latest.terms.rows)
        rounds.append(Record(n_rows, latest.loss / n_rows, size, distance, latest is current))

        # Steps that shrink geometrically tell how much will be left after this one.
        rate = size / previous_size if len(rounds) > 1 and not damping else 1.0
        left = size if stopping.in_standard_errors else distance
        left *= rate / (1 - rate) if rate < 0.5 else 1
        if current.lagged:
            left /= np.clip(1 + len(rounds) - PROMPT_ROUNDS, 1, MAX_ALLOWANCE)
        converged = left <= stopping.tol
        if converged or len(rounds) >= stopping.max_rounds:
            return Descent(proposal, current, bool(converged), rounds)

        latest = evaluate(proposal, current)
        secants.append((change, current.model.score - latest.model.score))
        predicted = model.gain(change)
        slack = 2 * DISAGREEMENT * size * model.dispersion * model.n_free + max(-2 * predicted, 0)
        gain = current.loss - latest.loss
        accepted = gain > -slack
        if latest.lagged:
            accepted = current.provisional or gain > -slack - LAGGED_LOSS_SLACK * current.loss
            gain = np.vdot(current.model.score + latest.model.score, change)  # trapezoid rule
        if gain > predicted - 0.75 * abs(predicted) and accepted:
            damping = damping / 4 if damping > model.dispersion * model.n_free else 0.0
        elif not accepted or size > 0.7 * previous_size:
            # This much damping would have cut the step to a half, or a third if it failed.
            stiffness = model.curvature(change) / np.vdot(change, change) + damping
            damping += stiffness * (1 if accepted else 2)
        current, previous_size = latest if accepted else current, size
