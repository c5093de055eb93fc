"""Bandwidths by leave-one-out cross-validation, in robust standard deviations of each index."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._blocks.grid import Extent, Grid
from .._blocks.local_linear import LocalFit
from .._blocks.sample import Sample
from .._blocks.smoother import information
from .._solvers.quadratic import leading
from .problem import Problem

# Beyond this the kernel covers all the data, and the link is a plane.
MAX_BANDWIDTH = 4.0
SEARCH_FACTOR = 1.5
# The kernel is at most this many times longer than wide. More would blur interactions away.
MAX_ELONGATION = 3.5
# The score also rests on the link's gradient, which wants more smoothing than the link does.
GRADIENT_ALLOWANCE = 1.1
# In noise variances for each coefficient, as the bandwidth falls by a factor of e.
OPTIMISM = 1.0
# Leaving out clusters is noisier than leaving out rows, so it decides only if it differs this much.
CLUSTERED_RATIO = 2.0


class Choice(NamedTuple):
    basis: np.ndarray
    bandwidth: np.ndarray
    clustered: bool  # whether the number of clusters, not of rows, limits the bandwidth


def rule_of_thumb(n_rows: int, d: int) -> np.ndarray:
    return rescale(np.full(d, 1.1), 1, n_rows)


def rescale(bandwidth: np.ndarray, from_rows: int, to_rows: int) -> np.ndarray:
    """Carry a bandwidth to another sample size, at the rate that is best for the link."""
    return bandwidth * (from_rows / to_rows) ** (1 / (4 + len(bandwidth)))


def gmean(values: np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def cross_validate(
    problem: Problem, basis: np.ndarray, guess: np.ndarray, fit: LocalFit, reshape: bool
) -> Choice:
    """Bandwidths that do well on rows left out one at a time, and the basis turned to suit them.

    `fit` is the unguarded link at `guess`.
    """
    # A bandwidth must not win by changing which rows count. So the guard on steep rows is held
    # fixed, and the loss is charged for any of their information that goes untrusted.
    stakes = information(fit, problem.sample) * (fit.trust > 0.01) + 1e-300
    guard = 1 / np.maximum(stakes / problem.sample.max_information, 1)
    stakes *= guard / (stakes @ guard)
    problem = problem.unguarded()

    def loss(link: LocalFit) -> float:
        trust, kept = link.trust * guard, link.trust @ stakes
        return trust @ problem.row_losses(link) / (trust.sum() * kept) if kept > 0 else np.inf

    at_guess = loss(fit)
    if reshape and len(basis) > 1:
        rotation, stretch = _kernel_shape(fit, problem.sample, guard)
        turned, shaped = rotation @ basis, stretch * gmean(guess) / gmean(stretch)
        if (at_shaped := loss(problem.fit_at(turned, shaped))) < at_guess:
            basis, guess, at_guess = turned, shaped, at_shaped

    bandwidth = _walk_downhill(
        problem, basis, guess, lambda grid: loss(problem.fit(basis, grid)), at_guess
    )
    if problem.sample.groups is None:
        return Choice(basis, bandwidth, clustered=False)
    # A narrow kernel can learn the clusters' own errors, which leaving out single rows rewards.
    wide = rule_of_thumb(len(np.unique(problem.sample.groups)), len(basis)) * guess / gmean(guess)
    across = _walk_downhill(
        problem, basis, wide, lambda grid: loss(problem.fit_across_clusters(basis, grid))
    )
    clustered = bool(across[0] > CLUSTERED_RATIO * bandwidth[0])
    return Choice(basis, across if clustered else bandwidth, clustered)


def _walk_downhill(
    problem: Problem,
    basis: np.ndarray,
    guess: np.ndarray,
    loss: Callable[[Grid], float],
    at_guess: float | None = None,
) -> np.ndarray:
    """The multiple of `guess` with the least loss."""
    extent = Extent.of(problem.indices(basis))
    max_nodes = problem.max_nodes(len(basis), len(problem))
    guess = extent.grid(guess, max_nodes).bandwidth
    # The basis was fitted to these rows, and gains more from their noise under a narrow kernel.
    optimism = min(OPTIMISM * len(basis) * (basis.shape[1] - len(basis)) / len(problem), 0.2)

    @functools.cache
    def attempt(power: int) -> tuple[float, float]:
        """The log of the nearest multiple of the guess that the grid allows, and its loss."""
        if power == 0 and at_guess is not None:
            return 0.0, at_guess
        grid = extent.grid(guess * SEARCH_FACTOR**power, max_nodes)
        multiple = np.log(grid.bandwidth[0] / guess[0])
        if power < 0 and multiple > attempt(power + 1)[0] - 0.05:
            return attempt(power + 1)
        return multiple, loss(grid) * np.exp(-optimism * multiple)

    best = 0
    while attempt(best - 1)[1] < attempt(best)[1]:
        best -= 1
    widest = np.log(MAX_BANDWIDTH / guess.min())
    while attempt(best + 1)[1] <= attempt(best)[1] and attempt(best + 1)[0] < widest:
        best += 1
    logs, losses = np.transpose([attempt(best + i) for i in (-1, 0, 1)])
    # Where the grid's size is the limit, the kernel is already wider than it should be.
    allowance = GRADIENT_ALLOWANCE if logs[0] < logs[1] else 1
    return guess * np.exp(min(_lowest_point(logs, losses) + np.log(allowance), widest))


def _kernel_shape(
    fit: LocalFit, sample: Sample, guard: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Axes, and a stretch that is greatest along those on which the link's slope varies least."""
    weight = sample.weight * fit.trust * guard + 1e-300
    spread = np.zeros((fit.gradient.shape[1],) * 2)
    for emphasis, gradient in zip(sample.emphasis, fit.gradient, strict=True):
        centred = gradient - (gradient @ weight / weight.sum())[:, None]
        spread += emphasis * (centred * weight) @ centred.T
    variation, axes = leading(spread)
    return axes, np.maximum(variation / (variation[0] + 1e-300), MAX_ELONGATION**-2) ** -0.5


def _lowest_point(x: np.ndarray, y: np.ndarray) -> float:
    """The bottom of the parabola through three points, or else the lowest of them."""
    if not (y[0] > y[1] < y[2] and x[0] < x[1] < x[2] and np.isfinite(y).all()):
        return x[np.argmin(y)]
    falling, rising = np.diff(y) / np.diff(x)
    return (x[0] + x[1]) / 2 + (x[2] - x[0]) / 2 * falling / (falling - rising)
