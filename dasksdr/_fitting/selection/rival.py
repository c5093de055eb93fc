"""What the choice of a model leaves in doubt, for the standard errors to allow for."""

from typing import NamedTuple

import numpy as np

from ..._solvers.quadratic import polar


class Rival(NamedTuple):
    """Other directions that fit about as well, so that other rows might have led to them."""

    chosen: np.ndarray  # (d, q)
    other: np.ndarray
    chance: float
    gap: np.ndarray | None = None  # (k, n) its η less the chosen one's, if it was fitted

    def shift(self, basis: np.ndarray) -> np.ndarray:
        """The same move from a basis near the chosen one, which is unbounded at a right angle."""
        chosen, other = polar(self.chosen), polar(self.other)
        facing = other @ chosen.T + 1e-9 * np.eye(len(basis))
        return basis @ chosen.T @ (np.linalg.solve(facing, other) - chosen)
