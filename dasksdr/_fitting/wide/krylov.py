"""Learn a span from all the rows, when there are too many to decompose.

It holds the pilot's leading principal directions, the pilot's estimate, and the steps that
conjugate gradients would take from there, which are the directions of partial least squares. The
principal directions are deflated out of those steps, so that few are needed. Each takes one read,
and a last one brings the rows' indices.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._blocks.coordinates import Standardiser
from ..._blocks.predictor import Sample
from ..._blocks.sums import Likelihood
from ..._data.graph.block import Block
from ..survey.first_read import Survey
from ..survey.pilot import PILOT_BYTES, PILOT_ROWS, lots
from .dealing import Dealer, is_used
from .ridge import Solution, along_indices, predictor
from .scaling import Scaling
from .span import Span

# Steps cost nothing in reads if the rows are in memory.
STEPS, STEPS_IN_MEMORY = 3, 8
# The principal directions are limited by the bytes of their sums, which leave every block.
MAX_PRINCIPAL, MAX_SUM_BYTES = 256, 16_000_000
# A step adds nothing to the span if less than this share of its length lies outside it.
DEPENDENT = 1e-7


class Gathering(NamedTuple):
    """The rows that the final fit is made on."""

    sample: Sample  # with unit codes
    folds: np.ndarray
    span: Span
    init: np.ndarray | None  # (d, n) indices


@dataclass(frozen=True)
class Sweep:
    """What a block does in each read. Directions are in the user's units, as (·, F, p)."""

    standardise: Standardiser
    likelihood: Likelihood
    dealer: Dealer
    mean: np.ndarray
    shared: np.ndarray  # (·, p)
    own: np.ndarray
    solutions: tuple[Solution, ...] = ()  # whose loadings are `own`
    share: float = 1.0  # of the rows, whose indices are kept

    def scores(self, block: Block) -> Any:
        """The covariance times the shared directions, and the scores of the solutions."""
        if not len(block):
            return None
        rows, training = self._rows(block)
        indices = np.split(self._indices(self.own, block), np.cumsum([s.d for s in self.solutions]))
        pulls = []
        for solution, own in zip(self.solutions, indices, strict=False):
            eta, gradient = predictor(solution.link, own.reshape(len(own), -1))
            eta += (solution.adjustments @ np.vstack([np.ones(len(rows)), rows.z])).reshape(
                eta.shape
            )
            eta += 0 if training.offset is None else training.offset
            residual = self.likelihood.working(training, eta).residual
            pulls.append(along_indices(gradient, residual).reshape(own.shape))
        shared = self._indices(self.shared, block) * rows.weight
        return self._totals(shared, block), self._totals(np.concatenate(pulls), block)

    def products(self, block: Block) -> Any:
        """Each fit's covariance times its own directions."""
        if not len(block):
            return None
        weight = self._rows(block)[1].weight.reshape(-1, len(block))
        return self._totals(self._indices(self.own, block) * weight, block)

    def indices(self, block: Block) -> list[tuple[Any, ...]]:
        block = block if self.share >= 1 else block.take(lots(block, 0) < self.share)
        if not len(block):
            return []
        codes, folds = self.dealer(block)
        rows = replace(self.standardise(block), x=self._indices(self.shared, block), units=codes)
        return [(rows, folds, self._indices(self.own, block))]

    def _rows(self, block: Block) -> tuple[Sample, Sample]:
        """As they are, and once for each fit."""
        rows, fits = self.standardise(block), self.dealer.n_folds + 1
        used = is_used(self.dealer(block)[1], fits)
        return rows, replace(Sample.joined([rows] * fits), weight=(used * rows.weight).ravel())

    def _indices(self, directions: np.ndarray, block: Block) -> np.ndarray:
        flat = directions.reshape(-1, len(self.mean))
        indices = flat @ block.X.T - (flat @ self.mean)[:, None]
        return indices.reshape(*directions.shape[:-1], len(block))

    def _totals(self, factor: np.ndarray, block: Block) -> np.ndarray:
        flat = factor.reshape(-1, len(block))
        totals = flat @ block.X
        totals -= np.outer(flat.sum(axis=1), self.mean)
        return totals.reshape(*factor.shape[:-1], len(self.mean))


def n_principal(n_columns: int) -> int:
    return max(min(MAX_PRINCIPAL, MAX_SUM_BYTES // (8 * n_columns)), 1)


def learn_span(
    found: Survey,
    scaling: Scaling,
    sweep: Sweep,
    principal: np.ndarray,
    estimates: np.ndarray,
    init: np.ndarray | None,
    announce: Callable[[str], None],
) -> Gathering:
    """From principal directions (·, scaled features) and the estimates of `sweep.solutions`."""
    rows, none = found.rows, np.empty((0, len(found.mean)))
    announce("learning directions from all the rows")
    sweep = replace(sweep, shared=scaling.to_columns(principal), own=scaling.to_columns(estimates))
    images, step = map(scaling.from_columns, rows.reduce(sweep.scores, name="scores"))
    deflation = np.linalg.pinv(images @ principal.T, hermitian=True) @ images

    steps = estimates[:0]
    for count in range(STEPS if rows.lazy and not rows.held else STEPS_IN_MEMORY):
        if count:
            job = replace(sweep, shared=none, own=scaling.to_columns(step))
            step = scaling.from_columns(rows.reduce(job.products, name="products"))
        step = _outside(step - step @ principal.T @ deflation, principal, steps)
        steps = np.concatenate([steps, step])
        if not step.any():
            break
    own = np.concatenate([steps, _outside(estimates, principal, steps)])
    own = own[own.any(axis=(1, 2))]

    announce("reading their indices")
    shared = np.vstack([sweep.shared, none if init is None else init])
    width = len(shared) + own[:, :, 0].size
    share = min(PILOT_ROWS, PILOT_BYTES // (8 * width)) / found.n_samples
    job = replace(sweep, shared=shared, own=scaling.to_columns(own), share=share)
    samples, folds, indices = zip(*rows.reduce(job.indices, name="indices"), strict=True)
    sample = Sample.joined(samples)

    def combine(loadings: np.ndarray) -> np.ndarray:
        first, rest = np.split(loadings, [len(principal)], axis=2)
        return first @ principal + np.einsum("dfa,afp->dfp", rest, own)

    span = Span.of(
        sample.x[: len(principal)],
        np.ascontiguousarray(np.concatenate(indices, axis=2).swapaxes(0, 1)),
        sample.weight,
        combine,
        f", within {len(principal)} principal and {len(own)} partial least squares directions",
    )
    starts = None if init is None else sample.x[len(principal) :]
    return Gathering(replace(sample, x=sample.x[:0]), np.hstack(folds), span, starts)


def _outside(vectors: np.ndarray, principal: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Gram-Schmidt in each fit. A vector that adds nothing becomes zero."""
    known = earlier
    for vector in vectors:
        length = np.linalg.norm(vector, axis=1, keepdims=True)
        for _ in range(2):
            vector = vector - vector @ principal.T @ principal
            vector -= np.einsum("af,afp->fp", np.einsum("afp,fp->af", known, vector), known)
        left = np.linalg.norm(vector, axis=1, keepdims=True)
        known = np.concatenate(
            [known, [vector / np.where(left > DEPENDENT * length, left, np.inf)]]
        )
    return known[len(earlier) :]
