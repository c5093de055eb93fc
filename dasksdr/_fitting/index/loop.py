"""The one loop: evaluate a quadratic model, let a solver step on it, and safeguard the step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..._solvers.quadratic import Quadratic, Step

STALLED = 5.0
CREEPING = 0.7  # of the last step


class Move(NamedTuple):
    """Where a step of the basis leads, and what the other parameters do on the way."""

    point: Any
    gain: float = 0.0  # the fall in the loss that they add
    size: float = 0.0  # how far they move by themselves, in standard errors


class Evaluated(Protocol):
    """What one round learned about one point."""

    @property
    def model(self) -> Quadratic: ...

    @property
    def loss(self) -> float: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def rough(self) -> bool:
        """Whether the Hessian is only a guess, and the score not quite the loss's gradient."""

    def move(self, basis: np.ndarray, length: float) -> Move:
        """To this basis, with this share of the step that all other parameters want."""


E = TypeVar("E", bound=Evaluated)


class Progress(NamedTuple):
    n_rows: int
    loss: float
    step: float  # the step proposed after this round, in standard errors
    distance: float  # the same step, as a Frobenius distance between projections
    accepted: bool


class Stopping(NamedTuple):
    max_rounds: int
    tol: float
    in_standard_errors: bool = True  # or else as a distance between projections

    def reason(self, rounds: list[Progress], contraction: float) -> str | None:
        """Why to stop after the last step, given the share of it that will still be left."""
        size = rounds[-1].step if self.in_standard_errors else rounds[-1].distance
        if size * contraction <= self.tol:
            return "tol"
        return "max_iter" if len(rounds) >= self.max_rounds else None


class Damping(NamedTuple):
    """Levenberg and Marquardt's ridge on the basis, and the step length of all else."""

    ridge: float = 0.0
    length: float = 1.0

    def relaxed(self, model: Quadratic) -> "Damping":
        ridge = self.ridge / 4 if self.ridge > model.dispersion * model.n_free else 0.0
        return Damping(ridge, min(3 * self.length, 1.0))

    def tightened(self, model: Quadratic, change: np.ndarray, times: float) -> "Damping":
        """Enough that this step would have been that many times shorter."""
        stiffness = model.curvature(change) / (np.vdot(change, change) + 1e-300) + self.ridge
        return Damping(self.ridge + stiffness * (times - 1), self.length / times)


@dataclass(frozen=True)
class Descent(Generic[E]):
    point: Any  # after the final step
    last: E  # the accepted evaluation that the final step started from
    reason: str  # why it stopped: "tol", "max_iter", or "stalled" if no step lowered the loss
    rounds: list[Progress]

    @property
    def converged(self) -> bool:
        return self.reason == "tol"


def descend(
    evaluate: Callable[[Any, E | None, list[Progress]], E],
    step: Step,
    start: Any,
    stopping: Stopping,
    contraction: Callable[[E, Any], float] | None = None,
) -> Descent[E]:
    """Take damped Newton steps until what is left to move is under the tolerance.

    `evaluate` takes a point, the evaluation that the step to it came from, and the rounds so far.
    `contraction` measures the share of the first step that will be left, which can save a round.
    """
    rounds: list[Progress] = []
    current = latest = evaluate(start, None, rounds)
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    damping, other_size = Damping(), np.inf
    while True:
        model = replace(current.model.corrected(secants), damping=damping.ridge)
        basis = step(model)
        change, move = model.tangent(basis - model.basis), current.move(basis, damping.length)
        # With almost no noise, the link creeps along functions that rounding barely tells apart.
        # Under a standard error a round, that is not worth reads once the directions have settled.
        creeping = damping == Damping() and CREEPING * other_size < move.size < min(other_size, 1)
        size, other_size = max(model.standard_errors(change), move.size * (not creeping)), move.size
        # Damping has no hold on the step to a Lasso's new zeros, which is taken unless it is wild.
        insists = latest is not current and abs(size - rounds[-1].step) < 0.01 * size
        if insists and latest.loss < current.loss + abs(current.loss):
            current, damping = latest, Damping()
            continue
        distance, n_rows = np.sqrt(2) * np.linalg.norm(change), latest.n_rows
        rounds.append(Progress(n_rows, latest.loss / n_rows, size, distance, latest is current))

        # A damped step is short whether or not the optimum is near. Only one that has had to be
        # cut far below the tolerance shows that no step can gain.
        share = STALLED
        if damping == Damping():
            share = _observed_contraction(rounds)
            if contraction is not None and len(rounds) == 1 and size * share > stopping.tol:
                share = min(share, contraction(current, move.point))
        if reason := "stalled" if insists else stopping.reason(rounds, share):
            if latest is current:
                return Descent(move.point, current, reason, rounds)
            # After a failed step, another is no safer. It was an optimum only if the loss is level.
            if reason == "tol" and not latest.loss - current.loss < model.dispersion * (
                model.n_free + 1
            ):
                reason = "stalled"
            return Descent(current.move(model.basis, 0.0).point, current, reason, rounds)

        latest = evaluate(move.point, current, rounds)
        if latest.rough:
            secants.append((change, current.model.score - latest.model.score))
        predicted = model.gain(change) + move.gain
        accepted, as_predicted = _judge(current, latest, change, predicted, size)
        if as_predicted:
            damping = damping.relaxed(model)
        else:
            damping = damping.tightened(model, change, 2 if accepted else 3)
        current = latest if accepted else current


def _observed_contraction(rounds: list[Progress]) -> float:
    """Steps that shrink geometrically tell how much will be left after the last one."""
    rate = rounds[-1].step / rounds[-2].step if len(rounds) > 1 and rounds[-2].step else 1.0
    return rate / (1 - rate) if rate < 0.5 else 1.0


def _judge(
    before: Evaluated, after: Evaluated, change: np.ndarray, predicted: float, size: float
) -> tuple[bool, bool]:
    """Whether to accept a step, and whether it gained a fair part of what the model predicted."""
    gain, model = before.loss - after.loss, before.model
    # A penalised solver may give up some loss on purpose.
    slack = max(-2 * predicted, 0) + model.dispersion / 10
    if not after.rough:
        return gain > -slack, gain > predicted - 0.75 * abs(predicted) - max(-2 * predicted, 0)
    # The loss can only catch gross failures, so the gain is that of the trapezoid rule.
    accepted = gain > -slack - 2 * size * model.dispersion * model.n_free - abs(before.loss) / 50
    gain = np.vdot(model.score + after.model.score, change)
    return accepted, accepted and gain > predicted - 0.75 * abs(predicted)
