"""A weak prior on the loadings of features that hardly ever vary.

A dummy that is 1 in a few rows has a loading set by those rows alone. If the link is flat where
they lie, a step throws them far outside the data, where nothing would ever pull them back.
"""

from dataclasses import replace

import numpy as np

from .._blocks.products import index_pairs
from .._blocks.terms import Terms

# A feature is rare if no more than this many rows of the pilot, and this share, are unusual.
MAX_ROWS, MAX_SHARE = 10, 0.02
# The prior's standard deviation for how far an unusual value moves an index of unit variance.
PRIOR_SHIFT = 1.5
# Until the other loadings have settled, the prior is this much stronger.
PINNING = 1e4


def rare_precision(x: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
    """The prior precision of each feature's loading in the user's units, if any feature is rare."""
    usual = np.sort(x[: 2 * MAX_ROWS + 1], axis=0)[min(MAX_ROWS, len(x) // 2)]
    most = min(MAX_ROWS, int(MAX_SHARE * len(x)))
    precision = np.zeros(x.shape[1])
    for j in np.flatnonzero(np.sum(x[: 10 * MAX_ROWS] != usual, axis=0) <= most):
        if (count := np.count_nonzero(x[:, j] != usual[j])) <= most:
            precision[j] = scale[j] ** 2 * len(x) / max(count, 1) / PRIOR_SHIFT**2
    return precision if precision.any() else None


def with_prior(
    terms: Terms, directions: np.ndarray, precision: np.ndarray, dispersion: float
) -> Terms:
    """The terms with one more observation for each loading, which says that it is zero."""
    pull = dispersion * precision * directions
    gram = np.multiply.outer(
        np.equal(*index_pairs(len(directions))), np.diag(dispersion * precision)
    )
    return replace(
        terms,
        loss=terms.loss + np.vdot(pull, directions),
        score=terms.score - pull,
        hessian=terms.hessian + gram * terms.hessian_rows / terms.rows,
        meat=None if terms.meat is None else terms.meat + dispersion * gram,
    )


def rare_doubt(precision: np.ndarray, n_rows: float) -> np.ndarray:
    """Variance to add to standardised loadings: the prior's for one unusual row, falling fast.

    A handful of rows cannot support a normal approximation.
    """
    return precision * (PRIOR_SHIFT**2 / n_rows) ** 2
