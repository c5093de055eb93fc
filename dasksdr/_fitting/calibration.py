"""Measure how the score really responds to a change of the basis.

Smoothing flattens the link's gradient, which makes the summed Hessian too small, and noise in the
gradient makes it too large. Either puts standard errors off by up to a fifth, and costs rounds.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._blocks.products import symmetric
from .._blocks.terms import Wanted
from .._solvers.quadratic import leading, polar
from .descent import Evaluation
from .problem import Problem

# The probe's length in standard errors, and its greatest length as a share of the bandwidth.
PROBE_ERRORS, PROBE_BANDWIDTHS = 3.0, 0.5
# A response outside these limits comes from a direction that the data hardly identify.
LIMITS = 0.6, 1.6
TYPICAL_EXCESS = 0.1


@dataclass(frozen=True)
class Calibration:
    axes: np.ndarray  # (d, d) rows
    excess: np.ndarray  # (d,) the measured response over the Hessian's, less one

    def shrunk(self, factor: float) -> "Calibration":
        return replace(self, excess=self.excess * factor)

    def __call__(self, evaluation: Evaluation) -> Evaluation:
        model = evaluation.model
        stretch = self.axes.T * np.sqrt(1 + self.excess) @ self.axes
        stretch = np.kron(stretch, np.eye(model.basis.shape[1]))
        return replace(evaluation, model=replace(model, hessian=stretch @ model.hessian @ stretch))


def calibrate(problem: Problem, at: Evaluation) -> Calibration:
    """Nudge each index once, in an arbitrary direction, and see how far the score falls."""
    model = at.model
    d, q = model.basis.shape
    axes = leading(symmetric(at.terms.curvature, d))[1]
    if not model.n_free:
        return Calibration(axes, np.zeros(d))
    excess, width = [], min(at.grid.bandwidth.min(), 0.5)
    for axis, direction in zip(axes, np.random.default_rng(0).normal(size=(d, q)), strict=True):
        probe = model.tangent(np.outer(axis, direction))
        probe /= np.linalg.norm(probe)
        error = 1 / (model.standard_errors(probe) + 1e-12)
        moved = polar(model.basis + probe * min(PROBE_ERRORS * error, PROBE_BANDWIDTHS * width))
        score = problem.evaluate(moved, at.grid, Wanted()).model.score
        change = model.tangent(moved - model.basis)
        ratio = np.vdot(model.score - score, change) / (model.curvature(change) + 1e-300)
        # The response is itself noisy, about as much as a coefficient is against the bandwidth.
        noise = error / np.sqrt(model.n_free) / width
        excess.append((np.clip(ratio, *LIMITS) - 1) / (1 + (noise / TYPICAL_EXCESS) ** 2))
    return Calibration(axes, np.array(excess))
