"""Quasi-likelihoods with their canonical links: how a predictor η is scored against y.

Arrays are (outputs, rows).
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

# Keeps a probability off exactly 0 and 1, and a rate off exactly 0 and infinity.
MAX_LOGIT, MAX_LOG = 34.0, 200.0
CERTAIN = 7.0  # log odds of a thousand to one


class Working(NamedTuple):
    """Each row's deviance, with half its first two derivatives in η."""

    deviance: np.ndarray  # (1 or k, n)
    residual: np.ndarray  # (k, n) y − μ, minus the first derivative
    weight: np.ndarray  # (k, n) the working weight, on the diagonal of the second
    coupling: np.ndarray | None = None  # (k, n) v, if the second derivative also has −vv'

    def moved(self, change: np.ndarray) -> "Working":
        """The same at η + change, were the deviance quadratic."""
        fall = self.weight * change
        if self.coupling is not None:
            fall -= self.coupling * (self.coupling * change).sum(axis=0)
        rise = ((fall - 2 * self.residual) * change).sum(axis=0)
        return self._replace(
            deviance=self.deviance.sum(axis=0) + rise, residual=self.residual - fall
        )


class Family:
    name: ClassVar[str]
    redundant_outputs: ClassVar[int] = 0  # how many follow from the others

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The inverse link."""
        raise NotImplementedError

    def link(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def working(self, y: np.ndarray, eta: np.ndarray) -> Working:
        raise NotImplementedError

    def weight(self, mean: np.ndarray) -> np.ndarray:
        """The working weight, which is also the slope of the mean in η."""
        return mean

    def start(self, mean: np.ndarray, n_rows: int) -> np.ndarray:
        """The intercepts (k,), kept finite for a class that the rows lack."""
        return self.link(mean + (0.5 - mean) / (n_rows + 1))

    def saturated(self, y: np.ndarray) -> np.ndarray:
        """The η that fits each row exactly, which is infinite at the ends of the family's range."""
        with np.errstate(divide="ignore"):
            return self.link(y)

    def link_range(self, y: np.ndarray, adjustment: np.ndarray) -> np.ndarray:
        """(2, k): the least and greatest link that any row asks for, given γ'z + offset."""
        link = self.saturated(y) - adjustment
        return np.array([link.min(axis=1), link.max(axis=1)])


class Gaussian(Family):
    name = "gaussian"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def weight(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def working(self, y: np.ndarray, eta: np.ndarray) -> Working:
        residual = y - eta
        return Working(residual * residual, residual, np.ones_like(residual))


class Binomial(Family):
    name = "binomial"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-eta.clip(-MAX_LOGIT, MAX_LOGIT)))

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean) - np.log1p(-mean)

    def weight(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def working(self, y: np.ndarray, eta: np.ndarray) -> Working:
        mean = self.mean(eta)
        deviance = 2 * (_entropy_term(y, mean) + _entropy_term(1 - y, 1 - mean))
        return _with_refuted(Working(deviance, y - mean, self.weight(mean)), np.abs(eta))


@dataclass(frozen=True)
class Poisson(Family):
    """In a fit, the deviance goes on as a parabola once the mean passes a ceiling.

    Otherwise one far row would outweigh all others, and Newton's method would come down the
    exponential by one unit a round.
    """

    name = "poisson"
    ceiling: float = np.exp(MAX_LOG)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta.clip(-MAX_LOG, MAX_LOG))

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def working(self, y: np.ndarray, eta: np.ndarray) -> Working:
        top = np.log(self.ceiling)
        mean = np.exp(eta.clip(-MAX_LOG, top))
        residual = y - mean
        deviance = 2 * (_entropy_term(y, mean) - residual)
        if eta.max(initial=0) > top:
            beyond = np.maximum(eta - top, 0)
            deviance += (mean * beyond - 2 * residual) * beyond
            residual -= mean * beyond
        return Working(deviance, residual, mean)


@dataclass(frozen=True)
class Cox(Poisson):
    """y is whether a row's event was seen, and η its log relative hazard. See `hazards`."""

    name = "cox"
    ceiling: float = 20.0  # a row outlives this cumulative hazard with a chance of 2e-9

    def start(self, mean: np.ndarray, n_rows: int) -> np.ndarray:
        return np.zeros_like(mean)  # the cohort's own hazard

    def link_range(self, y: np.ndarray, adjustment: np.ndarray) -> np.ndarray:
        return np.outer([-np.inf, np.inf], np.ones(len(y)))


class Multinomial(Family):
    """One output for each class, none of them a reference; y holds their indicators."""

    name = "multinomial"
    redundant_outputs = 1

    def mean(self, eta: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(eta - eta.max(axis=0), -MAX_LOGIT))
        return odds / odds.sum(axis=0)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean) - np.log(mean).mean(axis=0)

    def saturated(self, y: np.ndarray) -> np.ndarray:
        return np.where(y > 0, np.inf, -np.inf)

    def working(self, y: np.ndarray, eta: np.ndarray) -> Working:
        mean = self.mean(eta)
        working = Working(-2 * np.log((y * mean).sum(axis=0))[None], y - mean, mean, mean)
        return _with_refuted(working, (eta.max(axis=0) - (y * eta).sum(axis=0))[None])


def _with_refuted(working: Working, logit: np.ndarray) -> Working:
    """For rows that these log odds had all but ruled out.

    Their deviance goes on rising where the mean is clipped. It has no curvature, so that a Newton
    step would have no bound: they get about enough to bring them back to even odds.
    """
    if not logit.max(initial=0) > CERTAIN:
        return working
    miss, beyond = np.abs(working.residual), np.maximum(logit - CERTAIN, 0)
    rise = 2 * miss.max(axis=0) if working.coupling is not None else 2 * miss
    return working._replace(
        deviance=working.deviance + rise * np.maximum(logit - MAX_LOGIT, 0),
        weight=working.weight + miss * beyond / np.square(CERTAIN + beyond),
    )


def _entropy_term(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """y·log(y / μ), which is 0 at y = 0."""
    return y * np.log(np.where(y > 0, y / mean, 1.0))


FAMILIES = {family.name: family() for family in (Gaussian, Binomial, Poisson, Cox, Multinomial)}
