"""The covariance of an estimated basis, valid whether or not the variance model is right."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from .._blocks.products import kronecker_sum
from .._blocks.terms import GroupScores
from .._solvers.quadratic import Quadratic
from .descent import Evaluation
from .problem import tangent_map
from .survey.whitening import Whitening

# A direction whose score varies less than this share of what its Hessian implies is being fitted
# exactly, as by a dummy that is 1 once. Its residuals say nothing, so the Hessian has to serve.
EXACT_FIT = 0.03
MAX_LEVERAGE = 0.8


class Sandwich(NamedTuple):
    covariance: np.ndarray  # (free, free)
    n_groups: int  # 0 for independent rows


def sandwich(last: Evaluation, whitening: Whitening, directions: np.ndarray) -> Sandwich:
    """The covariance of how far the basis moved along each of the columns of `directions`."""
    model, terms = last.model, last.terms
    d, n_free = len(model.basis), directions.shape[1]
    to_tangent = tangent_map(whitening, model.basis)
    # The ridge leaves a direction that the data do not identify with a wide interval.
    prior = model.dispersion * directions.T @ directions / 10
    bread = directions.T @ model.hessian @ directions + prior
    bread += 1e-13 * np.diag(np.diag(bread))
    if terms.group_scores is None:
        meat = directions.T @ kronecker_sum(terms.meat, d, to_tangent) @ directions
        meat, n_groups = meat * terms.rows / max(terms.rows - n_free, 1), 0
    else:
        scores = _jackknifed(terms.group_scores, model, to_tangent) @ directions
        meat, n_groups = scores.T @ scores, len(scores)
    if not n_free:
        return Sandwich(np.zeros((0, 0)), n_groups)
    ratios, axes = scipy.linalg.eigh(meat / model.dispersion + prior, bread)
    ratios = np.maximum(ratios, 0)
    if not n_groups:
        ratios += np.exp(-((ratios / EXACT_FIT) ** 2))
    return Sandwich(model.dispersion * (axes * ratios) @ axes.T, n_groups)


def _jackknifed(groups: GroupScores, model: Quadratic, to_tangent: np.ndarray) -> np.ndarray:
    """Each cluster's score (groups, d·q), about as it would be had the cluster been left out.

    The fit has pulled a cluster's score towards zero by its leverage. With few clusters, ignoring
    that makes intervals too short.
    """
    (d, q), count = model.basis.shape, len(groups.codes)
    if count < d + 2:
        raise ValueError(
            f"groups has {count} distinct label(s), too few for cluster-robust errors. "
            f"Use at least {d + 2}, and for reliable errors some dozens."
        )
    scatter = np.einsum("aiaj->ij", model.damped_hessian().reshape(d, q, d, q))
    centroids = groups.centroids @ to_tangent
    distance = np.einsum("gi,ig->g", centroids, np.linalg.solve(scatter, centroids.T))
    leverage = groups.mass / (groups.mass.sum() + 1e-300) + distance / (groups.mass + 1e-300)
    inflation = np.sqrt(1 - 1 / count) / (1 - np.minimum(leverage, MAX_LEVERAGE))
    return inflation[:, None] * model.cluster_scores
