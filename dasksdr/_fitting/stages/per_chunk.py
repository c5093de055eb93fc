"""The modes of Zhu, Xu and Zhu, in which a round sends only a few numbers from most chunks."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._blocks.coordinates import Standardiser
from ..._blocks.predictor import Parameters
from ..._blocks.sums import Likelihood
from ..._data.graph.block import Block
from ..._solvers.quadratic import Quadratic
from ..index.evaluation import Evaluation
from ..index.loop import Move, Progress, Stopping, descend
from ..index.problem import Problem, State
from ..index.settings import Settings
from .rounds import Finished, Reader

CLOSING = Stopping(max_rounds=3, tol=1.0)
SCORING_STEPS = 8  # for a chunk's own link, at the most


class ChunkSums(NamedTuple):
    """In the directions alone."""

    rows: int
    loss: float
    score: np.ndarray
    hessian: Any
    hessian_rows: int


@dataclass(frozen=True)
class ChunkRound:
    standardise: Standardiser
    likelihood: Likelihood
    state: State
    following: np.ndarray | None  # how the pooled link follows the directions, if there is one
    hessian_chunk: int | None  # the only chunk to compute a Hessian, if not all do

    def __call__(self, block: Block) -> Any:
        if not len(block):
            return None
        problem, point = Problem(self.standardise(block), self.likelihood), self.state.parameters
        wanted = self.hessian_chunk in (None, block.chunk)
        hessian: Any
        if self.following is None:
            at = self._own_link(problem)
            loss, (_, score, hessian) = at.loss, at.expected
        else:
            sums = problem.sums(point, hessian=wanted)
            efficient = np.vstack([-self.following, np.eye(self.following.shape[1])])
            loss, score = sums.deviance, sums.score @ efficient
            hessian = efficient.T @ sums.gram @ efficient if wanted else None
        return ChunkSums(len(block), loss, score, hessian if wanted else None, len(block) * wanted)

    def _own_link(self, problem: Problem) -> Evaluation:
        point = self.state.parameters
        for _ in range(SCORING_STEPS):
            at = self.state.evaluation(point, problem.sums(point))
            if at.link_score @ at.link_step < at.dispersion / 100:
                break
            point = replace(point, coefficients=at.best_coefficients)
        return at


@dataclass(frozen=True)
class ChunkEvaluation:
    """The chunks give the model of the subspace, and the pilot how the link follows it."""

    model: Quadratic
    loss: float
    n_rows: int
    pilot: Evaluation
    rough = True

    def move(self, basis: np.ndarray, length: float) -> Move:
        return Move(self.pilot.move(basis, length).point)


def _hold(model: Quadratic) -> np.ndarray:
    return model.basis


def finish_by_chunks(reader: Reader, state: State, settings: Settings, step: Any) -> Finished:
    """Rounds in the paper's mode, and then one that gathers the link and the errors."""
    found, pilot = reader.found, reader.tuning
    sizes = np.array(found.rows.block_sizes)
    if settings.per_chunk and sizes @ sizes / sizes.sum() < 4 * state.parameters.curved.start:
        raise ValueError(
            "The chunks have too few rows to smooth one by one. Use larger chunks, or "
            "smoothing='pooled'."
        )

    def evaluate(point: Parameters, _: Any, rounds: list[Progress]) -> ChunkEvaluation:
        reader.announce(f"round {len(rounds) + 1}")
        point = replace(
            point, coefficients=state.evaluation(point, pilot.sums(point)).best_coefficients
        )
        at = state.evaluation(point, pilot.sums(point))
        job = ChunkRound(
            reader.standardise,
            pilot.likelihood,
            state._replace(parameters=point),
            None if settings.per_chunk else at.expected.following,
            found.first_chunk if settings.first_chunk_hessian else None,
        )
        sums = found.rows.reduce(job, name="round")
        score = sums.score
        if not settings.per_chunk:
            score = score + (at.precision * point.coefficients).ravel() @ at.expected.following
        hessian = at.mixing.T @ sums.hessian @ at.mixing * (sums.rows / sums.hessian_rows)
        score = (score @ at.mixing).reshape(at.basis.shape)
        model = Quadratic(at.basis, score, hessian, at.dispersion, n_rows=sums.rows)
        return ChunkEvaluation(model, sums.loss, sums.rows, at)

    descent = descend(evaluate, step, state.parameters, settings.stopping)
    closing = reader.finish(
        state._replace(parameters=descent.point), CLOSING, _hold, on_pilot=False
    )
    merged = replace(closing.descent, reason=descent.reason, rounds=descent.rounds)
    return closing._replace(descent=merged)
