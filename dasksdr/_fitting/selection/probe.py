"""Ask all the rows for a direction that is too weak to show in the pilot."""

from typing import Any, NamedTuple

import numpy as np

from ..._blocks.coordinates import Standardiser
from ..._blocks.predictor import Design, Parameters, tiles_of
from ..._blocks.sums import Likelihood, running_total
from ..._data.graph.block import Block
from ..._solvers.quadratic import leading
from ..index.problem import Problem, State
from .held_out import Comparison

# The sums of squares cost q² a row, and beyond this many features more than a round.
MAX_FEATURES_FOR_CURVES = 100
# Standard errors by which a curvature must pass the largest that chance gives.
MARGIN = 4.0


class Residuals(NamedTuple):
    """Sums of the weighted residuals times 1, the controls and the features, and their squares."""

    rows: int
    slopes: np.ndarray  # (k, 1 + r + q)
    curves: np.ndarray  # (k, q, q)


def residual_sums(
    block: Block, *, standardise: Standardiser, likelihood: Likelihood, parameters: Parameters
) -> Any:
    def of_tile(where: slice) -> Residuals:
        rows = standardise(block.take(where))
        design, shape = Design.of(parameters, rows, False), parameters.coefficients.shape
        residual = likelihood.working(rows, design.eta).residual
        score = design.total(residual).reshape(shape)
        slopes = np.hstack([score[:, : parameters.linear.start], residual @ rows.x.T])
        x = rows.x if len(rows.x) <= MAX_FEATURES_FOR_CURVES else rows.x[:0]
        return Residuals(len(rows), slopes, (residual[:, None] * x) @ x.T)

    return running_total(map(of_tile, tiles_of(len(block), 4096))) if len(block) else None


def curved_direction(
    pilot: Problem, state: State, sums: Residuals
) -> tuple[np.ndarray, Comparison] | None:
    """Outside the model's span, the direction in which the residuals clearly curve or interact."""
    directions, sample = state.parameters.directions, pilot.sample
    q = directions.shape[1]
    if not sums.curves.size or state.d == q:
        return None
    outside = np.eye(q) - np.linalg.pinv(directions) @ directions
    # Each product of two features is centred, as the intercept has been fitted.
    curves = (sums.curves - sums.slopes[:, :1, None] * np.eye(q)) @ outside
    direction = leading(np.einsum("kia,kib->ab", curves, curves))[1][0]
    left, values, right = np.linalg.svd(curves @ direction, full_matrices=False)
    product = (right[0] @ sample.x) * (direction @ sample.x)
    terms = left[:, 0] @ pilot.residual(state.parameters) * (product - product.mean())
    stderr = np.sqrt(terms @ terms * pilot.design_effect * sums.rows / len(pilot))
    # Wigner's edge for the largest eigenvalue of noise, and the choice among the outputs.
    chance = 2 * np.sqrt(q) + np.sqrt(len(curves))
    z = values[0] / stderr - chance
    if z < MARGIN:
        return None
    gain = z**2 * state.dispersion * len(pilot) / sums.rows
    return direction, Comparison(gain, gain / z)
