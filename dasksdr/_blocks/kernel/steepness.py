"""Keep a few rows from holding all the information about the basis.

Under a link that grows fast they lie in the tail, just where planes fit worst, and the basis would
bend to them.
"""

from dataclasses import dataclass

import numpy as np

from ..predictor import Design, Parameters


@dataclass(frozen=True)
class SlopeBound:
    """Weighs down the rows at which a smooth link's squared gradient is over a limit."""

    link: Parameters
    precision: np.ndarray  # (k, 1) of the responses
    limit: float = np.inf

    @property
    def binds(self) -> bool:
        return self.limit < np.inf

    def __call__(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        gradient = Design(self.link, x, z, None).gradient
        return 1 / np.maximum(self._squares(gradient) / self.limit, 1)

    def spread_over(self, rows: int, gradient: np.ndarray) -> "SlopeBound":
        """With the limit under which no row has more than one part in `rows` of the total."""
        ordered = np.sort(self._squares(gradient))
        # The limit if the largest 0, 1, 2, ... are at it.
        limits = np.cumsum(ordered)[::-1][:rows] / np.arange(rows, 0, -1)
        count = np.count_nonzero(ordered[::-1][:rows] > limits)
        binds = 0 < count < rows and limits[count] > 0
        return SlopeBound(self.link, self.precision, limits[count] if binds else np.inf)

    def _squares(self, gradient: np.ndarray) -> np.ndarray:
        return self.precision[:, 0] @ np.einsum("kdn,kdn->kn", gradient, gradient)
