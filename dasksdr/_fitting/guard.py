"""Keep a few rows from holding all the information about the basis.

Under a link that grows fast, they are in the tail, just where the smoother is worst, and the basis
would bend to fit them.
"""

import numpy as np

from .._blocks.local_linear import LocalFit
from .._blocks.smoother import information
from .problem import Problem

# The information is spread over at least this many rows, but no more than a tenth of them all.
ROWS_PER_COEFFICIENT, MIN_ROWS = 6, 60


def guarded(problem: Problem, fit: LocalFit) -> Problem:
    """The problem with a cap on each row's information, given a fit that had none."""
    n_coefficients = fit.gradient.shape[1] * problem.whitening.matrix.shape[1]
    rows = min(max(ROWS_PER_COEFFICIENT * n_coefficients, MIN_ROWS), len(problem) // 10)
    shares = np.sort(information(fit, problem.sample) * fit.trust)
    # The cap if the largest 0, 1, 2, ... shares are at it, and it is one part in `rows` of the sum.
    caps = np.cumsum(shares)[::-1][:rows] / np.arange(rows, 0, -1)
    capped = np.count_nonzero(shares[::-1][:rows] > caps)
    binds = 0 < capped < rows and caps[capped] > 0
    return problem.with_sample(max_information=caps[capped] if binds else np.inf)
