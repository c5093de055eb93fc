"""The fitted model: link(E[y | x, z]) = m(β'x) + γ'z + offset."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._blocks.coordinates import Coordinates
from .._blocks.outcome import Outcome
from .._blocks.predictor import Design, Parameters, tiles_of
from .allowance import Allowance, widen
from .noise import Noise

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
        indices = self.within(parameters, parameters.directions @ x)
        design = Design(parameters, x, z, offset, sloped, indices)
        design.eta = self.held(design)
        return design

    def within(self, parameters: Parameters, indices: np.ndarray) -> np.ndarray:
        return indices if parameters.is_flat else np.clip(indices, *self.indices[:, :, None])

    def held(self, design: Design) -> np.ndarray:
        """η, with the link kept within y's range."""
        if design.parameters.is_flat:
            return design.eta
        adjustment = design.adjustment if len(design.z) or design.offset is not None else 0.0
        return np.clip(design.eta, *self.link[:, :, None] + adjustment)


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
    allowance: Allowance | None = None
    noise: Noise | None = None
    # (m, outputs, q + r) errors of η's mean slopes that hardly change η at the rows.
    slope_doubts: np.ndarray | None = None

    @cached_property
    def widened(self) -> "Model":
        """With the terms of the allowance. It predicts the same, and has the honest errors."""
        if self.allowance is None:
            return self
        coordinates, point = self.coordinates, widen(self.parameters, self.allowance.basis)
        if not len(point.directions):
            end, matrix = point.controls.stop - 1, coordinates.matrix
            matrix = np.vstack([coordinates.controls, coordinates.features, matrix[end:]])
            coordinates = replace(coordinates, matrix=matrix, n_features=0, n_controls=end)
        everywhere = np.array([[-np.inf], [np.inf]])
        limits = Limits(everywhere, everywhere)
        covariance = self.allowance.covariance
        return Model(coordinates, self.outcome, point, limits, covariance, self.n_units)

    def design(self, X: np.ndarray, sloped: bool = False) -> Design:
        return self.limits.design(self.parameters, *self.coordinates(X), sloped)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """E[y] (n, k) at encoded features (n, p), or the probabilities of the classes."""
        tiles = tiles_of(len(X), TILE_ROWS)
        parts = [self.outcome.mean(self.design(X[rows]).eta) for rows in tiles]
        width = self.outcome.n_classes or len(self.outcome.centre)
        return np.hstack([np.empty((width, 0)), *parts]).T

    def link(self, indices: np.ndarray) -> np.ndarray:
        """m at the link's own indices (d, n), as (outputs, n)."""
        return self.limits.design(self._link_alone, indices, indices[:0], None).eta

    def extrapolated(
        self, x: np.ndarray, z: np.ndarray, offset: np.ndarray | None
    ) -> tuple[Design, np.ndarray | None]:
        """The design, and if the link is held at any row, two sizes (outputs, 2, n) of its error.

        The first is the way to the link's tangent at the edge. The second is the drift of a link
        with the usual slope, which may also bend by as much in each standard deviation.
        """
        point, limits = self.parameters, self.limits
        indices = point.directions @ x
        design = Design(point, x, z, offset, True, limits.within(point, indices))
        free, design.eta = design.eta, limits.held(design)
        rows = np.flatnonzero((indices != design.indices).any(0) | (free != design.eta).any(0))
        if not len(rows):
            return design, None
        beyond, gradient = indices[:, rows] - design.indices[:, rows], design.gradient[..., rows]
        doubt = np.zeros((len(free), 2, len(free.T)))
        doubt[:, 0, rows] = (free - design.eta)[:, rows] + (gradient * beyond).sum(axis=1)
        doubt[:, 1, rows] = self._usual_slopes @ (np.abs(beyond) + np.square(beyond))
        return design, doubt

    @cached_property
    def _link_alone(self) -> Parameters:
        point = self.parameters
        coefficients = np.delete(point.coefficients, point.controls, axis=1)
        return Parameters(np.eye(len(point.directions)), point.basis, coefficients)

    @cached_property
    def _usual_slopes(self) -> np.ndarray:
        """(outputs, d) the root mean square of the link's, over normal indices."""
        indices = np.random.default_rng(0).normal(size=(len(self.parameters.directions), 256))
        design = self.limits.design(self._link_alone, indices, indices[:0], None, sloped=True)
        return np.sqrt(np.square(design.gradient).mean(axis=2))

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
