"""From features to predicted responses, in the user's units."""

from dataclasses import dataclass

import numpy as np

from .link import Link
from .sample import Projection, tile_slices


@dataclass(frozen=True)
class Predictor:
    """Without a link, it predicts the mean."""

    y_mean: np.ndarray
    y_scale: np.ndarray
    project: Projection | None = None  # to the link's own indices, a rotation of the components
    link: Link | None = None

    def __call__(self, X: np.ndarray) -> np.ndarray:
        predictions = np.zeros((len(self.y_mean), len(X)))
        if self.project is not None and self.link is not None:
            for rows in tile_slices(len(X), 0):
                predictions[:, rows] = self.link(self.project(X[rows]))
        return (predictions * self.y_scale[:, None] + self.y_mean[:, None]).T
