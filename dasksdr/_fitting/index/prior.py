"""The penalty on the link, as a normal prior on its coefficients.

A function with degrees j₁ … j_d has the variance exp(τ − Σ αₐ·(jₐ − 1)), over its degrees that are
not zero. There is a level τ for each set of indices, so that interactions that do not exist are
shrunk away, and a decay α for each index, so that one can be rough and another nearly linear.
"""

import functools
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from ..._blocks.basis import MAX_DEGREE, MAX_ORDER, REACH
from ..._blocks.predictor import Parameters

# The variance of a linear coefficient, for standardised y or on the log or logit scale. It only
# keeps separated classes finite.
LINEAR_VARIANCE = 100.0
# The hyperprior, as (mean, standard deviation). A parabola of unit variance has a level near 2, and
# each further index in a product lowers the expected level by as much.
LEVEL, DECAY = (2.0, 4.0), (0.7, 0.5)
# The highest degree along one index, in products of one, two and three.
DEGREES = MAX_DEGREE, 24, 8
MAX_AXES_FOR_TRIPLES = 4
# A Gaussian kernel of unit bandwidth halves the polynomial of this degree.
HALVED = REACH * np.sqrt(2 * np.log(2))


class Candidates(NamedTuple):
    """All the functions of d indices that a link may use."""

    degrees: np.ndarray  # (functions, d)
    covariates: np.ndarray  # (functions, hyperparameters) whose product is the log variance
    mean: np.ndarray  # (hyperparameters,) of the hyperprior
    spread: np.ndarray


@functools.cache
def candidates(d: int) -> Candidates:
    orders = range(1, min(MAX_ORDER if d <= MAX_AXES_FOR_TRIPLES else 2, d) + 1)
    supports = [axes for order in orders for axes in combinations(range(d), order)]
    blocks = [np.empty((0, d), np.int64)]
    for axes in supports:
        top = DEGREES[len(axes) - 1]
        chosen = [j for j in product(range(1, top + 1), repeat=len(axes)) if sum(j) < top + len(j)]
        blocks.append(np.zeros((len(chosen), d), np.int64))
        blocks[-1][:, axes] = chosen
    degrees = np.concatenate(blocks)
    groups = np.repeat(np.eye(len(supports)), [len(block) for block in blocks[1:]], axis=0)
    return Candidates(
        degrees,
        np.hstack([groups, -np.maximum(degrees - 1, 0)]),
        np.array([LEVEL[0] * (2 - len(axes)) for axes in supports] + [DECAY[0]] * d),
        np.array([LEVEL[1]] * len(supports) + [DECAY[1]] * d),
    )


@dataclass(frozen=True)
class Prior:
    """A sum of the hyperparameters and of one shift for each output gives the log variances."""

    d: int
    hyperparameters: np.ndarray  # the levels, then the decays
    shifts: np.ndarray  # (k,)
    chosen: np.ndarray  # the positions among the candidates of the functions in use
    loadings: np.ndarray | None = None  # (q, q) the precision of each direction

    @classmethod
    def flat(cls, d: int, k: int) -> "Prior":
        return cls(d, candidates(d).mean, np.zeros(k), np.empty(0, np.int64))

    @property
    def degrees(self) -> np.ndarray:
        return candidates(self.d).degrees[self.chosen]

    def precision(self, parameters: Parameters) -> np.ndarray:
        """Of each coefficient, for a dispersion of 1."""
        precision = np.full(parameters.coefficients.shape, 1 / LINEAR_VARIANCE)
        precision[:, 0] /= 1e6  # enough to centre the intercepts of classes
        log_variance = candidates(self.d).covariates[self.chosen] @ self.hyperparameters
        precision[:, parameters.curved] = np.exp(-(log_variance + self.shifts[:, None]).clip(-80))
        return precision

    def choosing(self, information: float, most: int) -> "Prior":
        """With the functions that rows of this much information could tell from zero.

        The lowest of each set of indices always stays, so that its level can still be learned.
        """
        degrees, covariates, _, _ = candidates(self.d)
        signal = covariates @ self.hyperparameters + self.shifts.max() + np.log(information)
        signal[degrees.max(axis=1, initial=0) == 1] = np.inf
        count = min(np.count_nonzero(signal > 0), max(most, np.isinf(signal).sum()))
        return replace(self, chosen=np.sort(np.argsort(-signal, kind="stable")[:count]))

    def bandwidth(self, information: float) -> float:
        """Of the Gaussian kernel that halves the same wavelength, averaged over the indices."""
        levels, decays = self.hyperparameters[: self.d], self.hyperparameters[-self.d :]
        reach = (levels + self.shifts.max() + np.log(information)) / np.maximum(decays, 1e-9)
        highest = self.degrees.max(axis=0, initial=1)
        return float(np.exp(np.log(HALVED / np.clip(1 + reach, 1, highest)).mean()))

    def at_bandwidth(self, bandwidth: float, information: float) -> "Prior":
        level = DECAY[0] * (min(HALVED / bandwidth, MAX_DEGREE) - 1) - np.log(information)
        fixed = np.append(np.full(len(self.hyperparameters) - self.d, level), [DECAY[0]] * self.d)
        return replace(self, hyperparameters=fixed)

    def updated(self, squares: np.ndarray, freedom: np.ndarray) -> "Prior":
        """MacKay's (1992) step on the marginal likelihood.

        It minimises Σ f·log s + c²/s over the variances s, given the squared coefficients c² and
        their degrees of freedom f, both (k, functions).
        """
        _, covariates, mean, spread = candidates(self.d)
        covariates, values, k = covariates[self.chosen], self.hyperparameters, len(squares)
        if k > 1:
            outputs = np.repeat(np.eye(k), len(covariates), axis=0)
            covariates = np.hstack([np.tile(covariates, (k, 1)), outputs])
            values, mean = np.append(values, self.shifts), np.append(mean, np.zeros(k))
            spread = np.append(spread, np.full(k, LEVEL[1]))
        stiffness, squares, freedom = 2 / spread**2, squares.ravel(), freedom.ravel()
        for _ in range(3):
            ratio = np.minimum(squares * np.exp(-(covariates @ values).clip(-80)), 1e6)
            # Newton's weight is the ratio alone, which overshoots where that is small.
            weight = (ratio + freedom) / 2
            hessian = covariates.T * weight @ covariates + np.diag(stiffness)
            slope = (ratio - freedom) @ covariates - stiffness * (values - mean)
            values = values + np.linalg.solve(hessian, slope).clip(-3, 3)
        own, shifts = np.split(values, [len(self.hyperparameters)])
        own[-self.d :] = np.maximum(own[-self.d :], 0)
        return replace(self, hyperparameters=own, shifts=shifts if k > 1 else self.shifts)
