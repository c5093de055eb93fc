"""What makes one round enough: which Hessian it needs, from how many rows, and what it leaves."""

from dataclasses import replace

import numpy as np

from ..._blocks.predictor import Design, Parameters, Sample
from ..._blocks.sums import running_total
from ..._blocks.thinning import Thinning
from ..errors.sandwich import inverse_factor
from ..index.evaluation import Evaluation
from ..index.problem import Problem, State

# A Hessian from a share f of the rows leaves √(coefficients / (f·pilot rows)) standard errors of
# the step from the pilot, and more as the rows outgrow it, since its link is too smooth for them.
# The share is set to leave this many.
HESSIAN_ERROR = 0.16
# Noise of more than this share of the Hessian could hide a lack of fit that matters.
HIDDEN = 0.045
MEAT_ROWS = 40_000  # give standard errors to within about one per cent


def thinning_for(at: Evaluation, n_rows: int, exact: bool) -> Thinning:
    """For a round over `n_rows` rows that starts from the estimate of those of `at`."""
    sums, size = at.sums, at.basis.size
    share = (at.freedom.sum() + size) / sums.rows / HESSIAN_ERROR**2
    share *= np.cbrt(n_rows / sums.rows)
    share = min(max(share, MEAT_ROWS / n_rows), 1.0)
    information = np.trace(sums.gram[-size:, -size:]) / at.basis.shape[1] if size else 0.0
    totals = sums.information.sum(), information, sums.squares.sum()
    weight, information, variance = np.array(totals) / sums.rows + 1e-300
    return Thinning(share, MEAT_ROWS / n_rows / 2, weight, information, variance, n_rows, exact)


def is_bent(problem: Problem, state: State) -> tuple[Evaluation, bool]:
    """An evaluation, and whether lack of fit makes the exact Hessian differ from Gauss-Newton's.

    Otherwise the difference is only noise, and a step is better without it. The two halves of the
    rows agree on what is real.
    """
    point = state.parameters
    halves = [half.sums(point, exact=not point.is_flat) for half in _halves(problem)]
    at = state.evaluation(point, running_total(halves))
    if point.is_flat or not at.outside.size:  # Fisher scoring is Newton's method for a GLM
        return at, False
    split = point.coefficients.size
    moves = inverse_factor(at, at.expected, at.outside)[split:]
    first, second = (moves @ half.bending @ moves[:, split:].T for half in halves)
    mixed = [moves[:, :split] @ half.bending[:split] @ moves[:, split:].T for half in halves]
    first, second = first + mixed[0].T, second + mixed[1].T
    real, noise = 4 * np.vdot(first, second), np.sum(np.square(first - second))
    return at, bool(real > noise or noise > HIDDEN**2 * len(first))


def _halves(problem: Problem) -> list[Problem]:
    return [problem.with_sample(problem.sample.take(slice(i, None, 2))) for i in (0, 1)]


def contraction_of(pilot: Problem, at: Evaluation, point: Parameters, thinning: Thinning) -> float:
    """The share of the step to `point` that a further round would still find.

    Part of it is the error of a thinned Hessian. The rest is how far the mean is from linear over
    the step, which the pilot shows. Its two halves are multiplied, so that its own noise cancels.
    """
    before, split = at.parameters, at.parameters.coefficients.size
    change = np.append(
        point.coefficients - before.coefficients, point.directions - before.directions
    )
    root = inverse_factor(at, at.expected, at.free_changes)
    middle = replace(
        before,
        coefficients=(before.coefficients + point.coefficients) / 2,
        directions=(before.directions + point.directions) / 2,
    )

    def remainder(rows: Sample) -> np.ndarray:
        """The part of the score's change over the step that is of second order."""
        designs = [
            Design.of(p, rows, thinning.exact or p is before) for p in (before, middle, point)
        ]
        start, centre, end = (pilot.likelihood.working(rows, d.eta).residual for d in designs)
        if thinning.exact:
            return 2 * (
                designs[0].total(start) + designs[2].total(end) - 2 * designs[1].total(centre)
            )
        # Where the model fits, only the change of the mean counts: all else multiplies noise.
        return designs[0].total(3 * start + 2 * end - 4 * centre) - designs[0].total(start)

    left = []
    for half in _halves(pilot):
        summed = running_total(map(remainder, half.sample.tiles))
        left.append(root @ summed * at.n_rows / len(half))
    if thinning.exact:  # a few far rows may hold all of it, and lie in one half
        left = [(left[0] + left[1]) / 2] * 2
    length = change @ at.sums.gram @ change + 1e-300
    # A step is measured in its directions, unless it hardly has any.
    size = len(root) - split
    curved = max(left[0][split:] @ left[1][split:] / max(size, 1), left[0] @ left[1] / len(root), 0)
    thinned = (1 / thinning.hessian - 1) * (at.freedom.sum() + size) / at.n_rows
    return float(np.sqrt(curved * (at.freedom.sum() + size) / length + thinned))
