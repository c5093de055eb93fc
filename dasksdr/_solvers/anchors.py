"""Write a subspace with an identity block on a few features, its anchors."""

import numpy as np
import scipy.linalg

from .quadratic import polar


def pivot_anchors(coefficients: np.ndarray, preference: np.ndarray | float = 1.0) -> np.ndarray:
    """The d features whose block of the standardised coefficients (d × p) is best conditioned."""
    pivots = scipy.linalg.qr(polar(coefficients) * preference, mode="r", pivoting=True)[1]
    return np.sort(pivots[: len(coefficients)]).astype(np.int64)


def identity_on(coefficients: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The same subspace, with an identity block on the anchors."""
    anchored = np.linalg.solve(coefficients[:, anchors], coefficients) + 0.0
    anchored[:, anchors] = np.eye(len(anchors))
    return anchored
