"""The fitted model: link(E[y | x, z]) = m(β'x) + γ'z + offset."""

from dataclasses import dataclass

import numpy as np

from .._blocks.coordinates import Coordinates
from .._blocks.outcome import Outcome
from .._blocks.predictor import Design, Parameters, tiles_of

TILE_ROWS = 8192


@dataclass(frozen=True)
class Limits:
    """A curved link is held constant beyond the indices that it has seen, and within y's range."""

    indices: np.ndarray  # (2, d)
    link: np.ndarray  # (2, outputs)

    def design(
        self,
        parameters: Parameters,
        x: np.ndarray,
        z: np.ndarray,
        offset: np.ndarray | None,
        sloped: bool = False,
    ) -> Design:
        if parameters.is_flat:
            return Design(parameters, x, z, offset, sloped)
        indices = np.clip(parameters.directions @ x, *self.indices[:, :, None])
        design = Design(parameters, x, z, offset, sloped, indices)
        design.eta = np.clip(design.eta, *self.link[:, :, None] + design.adjustment)
        return design


@dataclass(frozen=True)
class Model:
    coordinates: Coordinates
    outcome: Outcome
    parameters: Parameters
    limits: Limits
    # Of the parameters as one vector. It counts the penalty as a prior, which allows for the bias
    # of smoothing (Wahba 1983; Nychka 1988). None if the fit did not estimate it.
    covariance: np.ndarray | None
    n_units: int  # 0 for independent rows

    def design(self, X: np.ndarray, sloped: bool = False) -> Design:
        return self.limits.design(self.parameters, *self.coordinates(X), sloped)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """E[y] (n, k) at encoded features (n, p), or the probabilities of the classes."""
        tiles = tiles_of(len(X), TILE_ROWS)
        parts = [self.outcome.mean(self.design(X[rows]).eta) for rows in tiles]
        width = self.outcome.n_classes or len(self.outcome.centre)
        return np.hstack([np.empty((width, 0)), *parts]).T

    def control_coefficients(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The controls' columns, γ (responses, columns), and its covariance with those axes twice.

        Classes are each compared with the first.
        """
        outcome, own, matrix = self.outcome, self.parameters.controls, self.coordinates.controls
        k, width = self.parameters.coefficients.shape
        contrasts = np.eye(k) if outcome.unmixing is None else outcome.unmixing
        if outcome.n_classes:
            contrasts = contrasts[1:] - contrasts[0]
        elif outcome.family.name == "gaussian":
            contrasts = contrasts * outcome.scale
        used = matrix.any(axis=0)
        matrix = matrix[:, used]
        gamma = contrasts @ self.parameters.coefficients[:, own] @ matrix
        if self.covariance is None:
            return self.coordinates.columns[used], gamma, np.full(gamma.shape * 2, np.nan)
        covariance = self.covariance[: k * width, : k * width].reshape(k, width, k, width)
        jacobian, size = np.kron(contrasts, matrix.T), k * len(matrix)
        covariance = jacobian @ covariance[:, own, :, own].reshape(size, size) @ jacobian.T
        return self.coordinates.columns[used], gamma, covariance.reshape(gamma.shape * 2)
