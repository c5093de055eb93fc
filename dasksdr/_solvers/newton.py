"""The Newton step: algorithm 1 of Zhu, Xu and Zhu, and the B-step of alternating MAVE."""

import numpy as np

from .quadratic import Quadratic, polar


def newton_change(model: Quadratic) -> np.ndarray:
    change = np.linalg.solve(model.damped_hessian(), model.score.ravel())
    return model.tangent(change.reshape(model.basis.shape))


def newton_step(model: Quadratic) -> np.ndarray:
    return polar(model.basis + newton_change(model))
