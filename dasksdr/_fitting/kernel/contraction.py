"""The share of MAVE's step after a read that a further read would still find."""

import numpy as np

from ..._blocks.kernel.binning import Binning
from ..._blocks.predictor import Sample
from ..._solvers.quadratic import Quadratic
from .methods import LocalFits, mave_hessian, mave_score


def contraction(
    model: Quadratic,
    fits: LocalFits,
    hessians: list[np.ndarray],
    halves: list[Sample],
    before: Binning,
    after: Binning,
) -> float:
    """From the two halves of the pilot, and their parts of the Hessian that the step used.

    The halves' difference shows that Hessian's sampling error. It also misses what lack of fit adds
    to the score's slope, and how the score bends over the step. Each half shows those by its own
    score at the two ends, and their product cancels the halves' noise.
    """
    change = model.tangent(after.basis - before.basis).ravel()
    inverse, missed = np.linalg.inv(model.damped_hessian()), []
    for rows in halves:
        start, end = (LocalFits(binning, binning(rows.tiles)) for binning in (before, after))
        fall = model.tangent(mave_score(start) - mave_score(end)).ravel()
        missed.append((fall - mave_hessian(start, rows) @ change) * fits.mass.sum() / start.mass.sum())
    sampling = (hessians[0] - hessians[1]) @ change
    print("C", np.sqrt(sampling @ inverse @ sampling/model.curvature(change)), (lambda v:np.sign(v)*abs(v)**.5)(missed[0] @ inverse @ missed[1]/model.curvature(change)))
    left = sampling @ inverse @ sampling + max(missed[0] @ inverse @ missed[1], 0)
    return float(np.sqrt(left / (model.curvature(change) + 1e-300)))
