"""The error that a flat link, or a model with no index, may have for being too simple.

The fit keeps the simpler model unless the evidence is clear, so the terms c that it leaves out may
be a few standard errors from zero. One scoring step gives their posterior, with the mean ĉ and the
covariance V. Holding them at zero costs ĉĉ' + V, of which the other parameters take up their share.
"""

from dataclasses import replace

import numpy as np

from ..._blocks.basis import Basis
from ..._model.allowance import Allowance, widen
from ..._model.model import Model
from ..index.prior import Prior
from ..index.problem import Problem, State
from ..selection.flat import as_controls
from ..selection.smoothness import retune
from .sandwich import inverse_factor

# A curve that the held-out rows could not tell from a line is a gentle one.
FUNCTIONS_PER_INDEX = 8
# With many parameters, fewer rows are used, to keep to about this many operations.
MAX_WORK, MIN_ROWS = 2e9, 5_000


def allow_for_omitted(
    model: Model, pilot: Problem, dispersion: float, free: np.ndarray, n_rows: int
) -> Allowance | None:
    """`free` holds the changes of the directions that were fitted, and `n_rows` counts all rows."""
    point = model.parameters
    if not point.is_flat:
        return None
    (d, q), k = point.directions.shape, len(point.coefficients)
    prior, basis = Prior.flat(d, k), point.basis
    if d:
        prior = prior.choosing(1e300, FUNCTIONS_PER_INDEX * d)
        indices = point.directions @ pilot.sample.x[:, :2000]
        basis = replace(Basis.over(indices), degrees=prior.degrees)
    wide = widen(point, basis)
    terms = np.zeros(wide.coefficients.shape, bool)
    terms[:, wide.curved if d else slice(-q, None)] = True
    omitted = np.append(terms, np.zeros(d * q, bool))

    pilot = pilot.head(max(int(MAX_WORK / wide.size**2), MIN_ROWS))
    problem = pilot if d else as_controls(pilot)
    at = State(wide, prior, dispersion).evaluation(wide, problem.sums(wide))
    at = retune(problem, prior, at, steps=4).at
    root = inverse_factor(at, at.expected, free)
    crossed = root.T @ root[:, omitted]
    estimate = at.sums.score @ crossed
    squares = np.outer(estimate, estimate) + at.dispersion * crossed[omitted]
    if not d:
        squares *= len(pilot) / n_rows  # the test for slopes saw all the rows
    scale = np.sqrt(crossed[omitted].diagonal())
    inverse = np.linalg.pinv(crossed[omitted] / scale / scale[:, None], hermitian=True)
    following = crossed / scale @ inverse / scale
    covariance = following @ squares @ following.T
    covariance[np.ix_(~omitted, ~omitted)] += model.covariance
    return Allowance(basis, covariance)
