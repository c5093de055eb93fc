"""The covariance of an estimated basis, valid whether or not the variance model is right."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from .._blocks.products import kronecker_sum
from .descent import Evaluation
from .problem import tangent_map
from .whitening import Whitening

# A direction whose score varies less than this share of what its Hessian implies is being fitted
# exactly, as by a dummy that is 1 once. Its residuals say nothing, so the Hessian has to serve.
EXACT_FIT = 0.03


class Sandwich(NamedTuple):
    covariance: np.ndarray  # (d·q, d·q) in whitened coordinates
    n_groups: int  # 0 for independent rows


def free_directions(basis: np.ndarray) -> np.ndarray:
    """All the changes that move the subspace, as orthonormal columns."""
    return np.kron(np.eye(len(basis)), scipy.linalg.null_space(basis))


def sandwich(last: Evaluation, whitening: Whitening, directions: np.ndarray) -> Sandwich:
    """The covariance of a basis that was free to move along the columns of `directions`."""
    model, terms = last.model, last.terms
    d, n_free = len(model.basis), directions.shape[1]
    to_tangent = tangent_map(whitening, model.basis)
    # The ridge leaves a direction that the data do not identify with a wide interval.
    prior = model.dispersion * directions.T @ directions / 10
    bread = directions.T @ model.hessian @ directions + prior
    bread += 1e-13 * np.diag(np.diag(bread))
    if terms.group_scores is None:
        meat = directions.T @ kronecker_sum(terms.meat, d, to_tangent) @ directions
        units, n_groups = terms.rows, 0
    else:
        scores = terms.group_scores.scores @ to_tangent
        n_groups = units = len(scores)
        scores = scores.reshape(n_groups, -1) @ directions
        scores -= scores.mean(axis=0)
        meat = scores.T @ scores
    if not n_free:
        return Sandwich(np.zeros((len(directions),) * 2), n_groups)
    ratios, axes = scipy.linalg.eigh(meat / model.dispersion + prior, bread)
    ratios = np.maximum(ratios, 0) * units / max(units - (1 if n_groups else n_free), 1)
    if not n_groups:
        ratios += np.exp(-((ratios / EXACT_FIT) ** 2))
    axes = directions @ axes
    return Sandwich(model.dispersion * (axes * ratios) @ axes.T, n_groups)
