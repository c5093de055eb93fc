"""Intervals for the mean at each row, by the delta method, and for a new observation."""

from itertools import pairwise

import numpy as np
from scipy.special import expit

from .._blocks.predictor import Design, tiles_of
from .model import Model
from .noise import Symmetriser

TILE_ROWS = 4096
# A triangular factor is multiplied in strips of about this many rows, which skips its zeros.
STRIP = 32


class QuadraticForm:
    """g'Σg for many columns g. As a sum of squares, it is accurate in single precision."""

    def __init__(self, covariance: np.ndarray) -> None:
        scale = np.sqrt(np.abs(covariance.diagonal())) + 1e-150
        values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        kept = values > 1e-14 * values[-1]
        factor = np.linalg.qr((vectors[:, kept] * np.sqrt(values[kept])).T, mode="r") * scale
        edges = [rows.start for rows in tiles_of(len(factor), STRIP)] + [len(factor)]
        self.strips = [factor[a:b, a:].astype(np.float32) for a, b in pairwise(edges)]

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        columns, total = columns.astype(np.float32), np.zeros(columns.shape[1])
        for strip in self.strips:
            product = strip @ columns[-strip.shape[1] :]
            total += np.einsum("rn,rn->n", product, product)
        return total


class Band:
    """Maps encoded rows to the ends (2, responses, n) of the intervals for their means.

    It is symmetric on the scale of the link, which for a class is the log odds against all others.
    """

    def __init__(self, model: Model, critical: float) -> None:
        self.model, self.critical = model.widened, critical
        self.outcome, self.n_features = model.outcome, model.coordinates.n_features
        covariance = self.model.covariance
        parts = [covariance] if self.outcome.n_classes else _by_response(self.model)
        self.forms = [QuadraticForm(part) for part in parts]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        ends = np.empty((2, len(self.forms) * max(self.outcome.n_classes, 1), len(X)))
        for rows in tiles_of(len(X), TILE_ROWS):
            ends[:, :, rows] = self._ends(
                *self.model.extrapolated(*self.model.coordinates(X[rows]))
            )
        return ends

    def _ends(self, design: Design, doubt: np.ndarray | None) -> np.ndarray:
        if self.outcome.n_classes:
            centre, variance = self._log_odds(design, doubt)
            return expit(centre + self._margins(variance))
        outcome, (centre, variance) = self.outcome, self._predictor(design, doubt)
        return (
            outcome.family.mean(centre + self._margins(variance)) * outcome.scale + outcome.centre
        )

    def _predictor(self, design: Design, doubt: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each response's η, and its variance."""
        outcome, ones = self.outcome, np.ones(design.x.shape[1])
        centre, gradient = outcome.by_response(design.eta), outcome.by_response(design.gradient)
        rows, variance = design.of_output(0, ones)[1], np.empty_like(centre)
        turning = rows[design.parameters.coefficients.shape[1] :]
        for c, form in enumerate(self.forms):
            if c or outcome.unmixing is not None:
                turning[:] = (gradient[c, :, None] * design.x).reshape(turning.shape)
            variance[c] = form(rows)
        if doubt is not None:
            variance += np.square(outcome.by_response(doubt)).sum(axis=1)
        return centre, variance

    def _margins(self, variance: np.ndarray) -> np.ndarray:
        return np.multiply.outer([-self.critical, self.critical], np.sqrt(variance))

    def _log_odds(self, design: Design, doubt: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        mean = self.outcome.family.mean(design.eta)
        centre, variance = np.empty_like(mean), np.empty_like(mean)
        for c in range(len(mean)):
            rest = np.delete(mean, c, axis=0).sum(axis=0)
            factor = -mean / rest
            factor[c] = 1
            centre[c], variance[c] = np.log(mean[c] / rest), self.forms[0](design.by_row(factor))
            if doubt is not None:
                gap, drift = doubt[:, 0] * factor, doubt[:, 1] * np.abs(factor)
                variance[c] += np.square(gap.sum(axis=0)) + np.square(drift.sum(axis=0))
        return centre, variance


class ObservationBand(Band):
    """The same for a new y. The errors of the mean and the noise add as independent ones do."""

    def __init__(self, model: Model, critical: float, level: float) -> None:
        super().__init__(model, critical)
        self.noise, self.level = model.noise, level
        self.quantiles = None if self.noise is None else self.noise.at_level(level)

    def _ends(self, design: Design, doubt: np.ndarray | None) -> np.ndarray:
        outcome, noise = self.outcome, self.noise
        if noise is None or self.quantiles is None:
            return self._classes(design, doubt)
        ends, x, z = super()._ends(design, doubt), design.x, design.z
        if len(x) < self.n_features:
            z, x = np.split(z, [-self.n_features])  # the widened model has them together
        etas, means = outcome.by_response(design.eta), outcome.mean(design.eta)
        for c, (eta, mean) in enumerate(zip(etas, means, strict=True)):
            symmetrise = Symmetriser.of(outcome, c, noise.whole[c])
            centre = symmetrise(mean)
            scatter = np.array([np.interp(eta, noise.knots[c], row) for row in self.quantiles[c]])
            scatter *= noise.spread(c, eta, x, z)
            margins = np.sqrt(np.square(symmetrise(ends[:, c]) - centre) + np.square(scatter[1:]))
            margins[0] *= -1
            own = symmetrise.inverse(centre + scatter[0] + margins)
            if noise.whole[c]:
                # The whole numbers between the ends, or else the two on either side of them.
                inside = np.ceil(own[0]), np.floor(own[1])
                own = np.array([np.minimum(*inside), np.maximum(*inside)])
            ends[:, c] = own.clip(*noise.ends[c]) + 0.0
        return ends

    def _classes(self, design: Design, doubt: np.ndarray | None) -> np.ndarray:
        """The ends of each class's indicator, over the fewest classes that hold enough chance."""
        outcome = self.outcome
        if outcome.n_classes:
            centre, variance = self._log_odds(design, doubt)
            chances = _predictive(centre, variance)
            possible = _likeliest(chances / chances.sum(axis=0), self.level)
            return 1.0 * np.array([possible & (possible.sum(axis=0) == 1), possible])
        chance = _predictive(*self._predictor(design, doubt))
        low, high = _likeliest(np.array([1 - chance, chance]), self.level)
        return np.array([~low, high]) * outcome.scale + outcome.centre


def _predictive(log_odds: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The chance averaged over normal log odds, by the probit approximation."""
    return expit(log_odds / np.sqrt(1 + np.pi / 8 * variance))


def _likeliest(chances: np.ndarray, level: float) -> np.ndarray:
    """A mask of the fewest classes, along the first axis, whose chances add up to the level."""
    ordered = -np.sort(-chances, axis=0)
    last = (np.cumsum(ordered, axis=0)[:-1] < level).sum(axis=0, keepdims=True)
    return chances >= np.take_along_axis(ordered, last, axis=0)


def _by_response(model: Model) -> list[np.ndarray]:
    """The covariance of each response's own coefficients and the directions."""
    k, width = model.parameters.coefficients.shape
    split, whole = k * width, model.covariance
    within = whole[:split, :split].reshape(k, width, k, width)
    crossed = whole[:split, split:].reshape(k, width, len(whole) - split)
    parts = []
    for mix in model.outcome.by_response(np.eye(k)):
        own, side = mix @ np.tensordot(mix, within, 1), np.tensordot(mix, crossed, 1)
        parts.append(np.block([[own, side], [side.T, whole[split:, split:]]]))
    return parts
