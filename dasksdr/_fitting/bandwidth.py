"""Bandwidths by leave-one-out cross-validation, in robust standard deviations of each index."""

import functools

import numpy as np

from .._blocks.grid import Extent
from .._blocks.local_linear import LocalFit
from .._blocks.smoother import information
from .._solvers.quadratic import leading
from .problem import Problem

# Beyond this the kernel covers all the data, and the link is a plane.
MAX_BANDWIDTH = 4.0
SEARCH_FACTOR = 1.5
# The kernel is at most this many times longer than wide. More would blur interactions away.
MAX_ELONGATION = 3.5
# The score also rests on the link's gradient, which wants more smoothing than the link does.
GRADIENT_ALLOWANCE = 1.15


def rule_of_thumb(n_rows: int, d: int) -> np.ndarray:
    return rescale(np.full(d, 1.1), 1, n_rows)


def rescale(bandwidth: np.ndarray, from_rows: int, to_rows: int) -> np.ndarray:
    """Carry a bandwidth to another sample size, at the rate that is best for the link."""
    return bandwidth * (from_rows / to_rows) ** (1 / (4 + len(bandwidth)))


def shape_kernel(
    problem: Problem, basis: np.ndarray, bandwidth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn the basis and stretch the kernel along the directions in which the slope varies least.

    Both stay as they are unless that lowers the leave-one-out loss.
    """
    if len(basis) == 1:
        return basis, bandwidth
    fit = problem.fit(basis, problem.grid(basis, bandwidth))
    weight = problem.sample.weight * fit.trust + 1e-300
    variation, rotation = leading(
        sum(
            emphasis * np.cov(gradient, aweights=weight, ddof=0)
            for emphasis, gradient in zip(problem.sample.emphasis, fit.gradient, strict=True)
        )
    )
    stretch = np.maximum(variation / (variation[0] + 1e-300), MAX_ELONGATION**-2) ** -0.5
    turned, shaped = rotation @ basis, stretch * gmean(bandwidth) / gmean(stretch)
    if problem.loss(problem.fit(turned, problem.grid(turned, shaped))) < problem.loss(fit):
        return turned, shaped
    return basis, bandwidth


def gmean(values: np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def cross_validate(problem: Problem, basis: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The multiple of `guess` that does best on rows left out one at a time."""
    extent = Extent.of(problem.indices(basis))
    max_nodes = problem.max_nodes(len(basis), len(problem))
    guess = extent.grid(guess, max_nodes).bandwidth
    unguarded = problem.with_sample(max_information=np.inf)

    @functools.cache
    def fit(power: int) -> tuple[float, LocalFit]:
        """The log of the nearest multiple that the grid allows, and the link there."""
        grid = extent.grid(guess * SEARCH_FACTOR**power, max_nodes)
        multiple = np.log(grid.bandwidth[0] / guess[0])
        if power < 0 and multiple > fit(power + 1)[0] - 0.05:
            return fit(power + 1)
        return multiple, unguarded.fit(basis, grid)

    # A bandwidth must not win by changing which rows count. So the guard on steep rows is held
    # fixed, and the loss is charged for any of their information that goes untrusted.
    stakes = information(fit(0)[1], problem.sample) * (fit(0)[1].trust > 0.01) + 1e-300
    guard = 1 / np.maximum(stakes / problem.sample.max_information, 1)
    stakes *= guard / (stakes @ guard)

    @functools.cache
    def loss(power: int) -> float:
        link = fit(power)[1]
        trust, kept = link.trust * guard, link.trust @ stakes
        return trust @ problem.row_losses(link) / (trust.sum() * kept) if kept > 0 else np.inf

    best = 0
    while loss(best - 1) < loss(best):
        best -= 1
    while loss(best + 1) <= loss(best) and guess.min() * SEARCH_FACTOR**best < MAX_BANDWIDTH:
        best += 1
    logs, losses = np.transpose([(fit(best + i)[0], loss(best + i)) for i in (-1, 0, 1)])
    # Where the grid's size is the limit, the kernel is already wider than it should be.
    allowance = GRADIENT_ALLOWANCE if logs[0] < logs[1] else 1
    return guess * np.exp(_lowest_point(logs, losses)) * allowance


def _lowest_point(x: np.ndarray, y: np.ndarray) -> float:
    """The bottom of the parabola through three points, or else the lowest of them."""
    if not (y[0] > y[1] < y[2] and x[0] < x[1] < x[2] and np.isfinite(y).all()):
        return x[np.argmin(y)]
    falling, rising = np.diff(y) / np.diff(x)
    return (x[0] + x[1]) / 2 + (x[2] - x[0]) / 2 * falling / (falling - rising)
