"""Intervals for the mean at each row, by the delta method, and for a new observation."""

import numpy as np
from scipy.special import expit

from .._blocks.predictor import Design, tiles_of
from .model import Model
from .noise import Symmetriser
from .variances import QuadraticForm, triangular_factor, variance_of

TILE_ROWS = 8192


class Band:
    """Maps encoded rows to the ends (2, responses, n) of the intervals for their means.

    It is symmetric on the scale of the link, which for a class is the log odds against all others.
    """

    def __init__(self, model: Model, critical: float) -> None:
        self.model, self.critical = model.widened, critical
        self.outcome, self.n_features = model.outcome, model.coordinates.n_features
        assert self.model.covariance is not None
        if self.outcome.n_classes:
            self.form = QuadraticForm(triangular_factor(self.model.covariance))
        else:
            self.variance = variance_of(self.model)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        ends = np.empty((2, self.outcome.n_classes or len(self.outcome.centre), len(X)))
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
        outcome, variance = self.outcome, self.variance(design)
        centre = outcome.by_response(design.eta)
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
            centre[c], variance[c] = np.log(mean[c] / rest), self.form(design.by_row(factor))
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
            scatter = np.array([curve(eta) for curve in self.quantiles[c]])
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
