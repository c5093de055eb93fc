"""Find the basin of the best directions, on as few rows as will show it."""

from collections.abc import Iterator
from itertools import chain, combinations, islice, product
from typing import Any, NamedTuple

import numpy as np

from ..._solvers.linalg import cholesky, inverse_root
from ..._solvers.quadratic import Quadratic, leading, polar
from ..index.evaluation import Evaluation
from ..index.loop import Stopping
from ..index.problem import Problem, State
from .lack_of_fit import hidden_ridge, shows_lack_of_fit
from .smoothness import relinked, settle
from .starts import Starts

# The search takes four times the rows until its estimate is this exact.
GOOD_ERROR = 0.35
ROWS_PER_FEATURE, FIRST_ROWS, MOST_FIRST_ROWS = 100, 2_000, 20_000
POLISH, POLISH_PASSES = Stopping(max_rounds=3, tol=1.5), 4
# While the best starts disagree, more are tried: this many rows' worth, and no more than 6.
EXTRA_START_ROWS, MAX_EXTRA_STARTS = 12_000, 6
# Beyond this many directions no start sees them all, so they are found one at a time.
MAX_DIRECT = 4
RIVALLED = 5  # the fewest starts under lack of fit
# A direction needs no held-out test if leaving it out would cost this many noise variances for each
# feature. A spurious one, found by search, gains up to about five.
BEYOND_DOUBT = 12
# Axes are clear if their variances differ by this ratio, and are there already at this cosine.
DISTINCT, ALIGNED = 1.5, 0.995
# Optima this near may be one, and those whose criteria are within this ratio fit about as well.
NEAR, CLOSE = 0.3, 1.03


class Optimum(NamedTuple):
    state: State
    at: Evaluation

    @classmethod
    def settled(cls, problem: Problem, state: State, *limits: Any) -> "Optimum":
        state, descent = settle(problem, state, *limits)
        return cls(state, descent.last)

    @property
    def criterion(self) -> float:
        """Generalised cross-validation."""
        used = self.at.freedom.sum() / len(self.at.freedom) / self.at.n_rows
        return self.at.sums.deviance / max(1 - used, 0.1) ** 2


def search(problem: Problem, d: int, base: State, singles: np.ndarray) -> list[Optimum]:
    """Polished starts for d directions, the best first. `base` is a model with no more."""
    first = min(max(ROWS_PER_FEATURE * problem.n_features, FIRST_ROWS), MOST_FIRST_ROWS)
    n, known = problem.rows_worth(first), None
    real = base  # the most directions that are beyond doubt, which more rows need not find again
    while True:
        head, below = problem.head(n), real
        while MAX_DIRECT < d > below.d + 1:
            more = max(below.d + 1, MAX_DIRECT)
            hint = _with_ridge(problem, below) if more == below.d + 1 else None
            below, at = _polish_starts(head, more, below, hint, singles, on_the_way=True)[0]
            real = below if beyond_doubt(at) else real
        if known is None and d == below.d + 1:
            known = _with_ridge(problem, below)
        found = _polish_starts(head, d, below, known, singles)
        if n >= len(problem) or model_error(found[0].at.model) < GOOD_ERROR:
            return found
        # A spurious direction would never become exact, so more rows must show something.
        if base.d == d - 1 > 0 and not has_more_to_show(problem, base):
            return found
        n, known = 4 * n, found[0].state.parameters.directions if d <= MAX_DIRECT else None


def _with_ridge(problem: Problem, state: State) -> np.ndarray | None:
    """The directions and one more, if all the rows show a wave that the starts would miss."""
    point = state.parameters
    ridge = hidden_ridge(problem, problem.eta(point), point.directions) if state.d else None
    return None if ridge is None else np.vstack([point.directions, ridge])


def has_more_to_show(problem: Problem, state: State) -> bool:
    return shows_lack_of_fit(problem, problem.eta(state.parameters), len(problem))


def model_error(model: Quadratic) -> float:
    """The expected distance between projections, if the weights are right."""
    root = inverse_root(cholesky(model.hessian, np.full(len(model.hessian), model.ridge)))
    errors = model.tangent(root.reshape(-1, model.basis.shape[1]))
    return float(np.sqrt(2 * model.dispersion) * np.linalg.norm(errors))


def beyond_doubt(at: Evaluation) -> bool:
    """Whether the link clearly needs each of its axes, and each direction is well determined."""
    point = at.parameters
    k, width = point.coefficients.shape
    inverse = np.linalg.inv(at.link_factor @ at.link_factor.T)
    bar = BEYOND_DOUBT * (at.basis.shape[1] + 3 * k) * at.dispersion
    for axis in range(len(at.basis)):
        terms = point.curved.start + np.flatnonzero(point.basis.degrees[:, axis])
        terms = np.append(terms, point.linear.start + axis) + width * np.arange(k)[:, None]
        own = at.best_coefficients.ravel()[terms.ravel()]
        if own @ np.linalg.lstsq(inverse[np.ix_(terms.ravel(), terms.ravel())], own)[0] < bar:
            return False
    return model_error(at.model) ** 2 < 2 / BEYOND_DOUBT


def without_weakest(at: Evaluation) -> np.ndarray:
    """The directions, less the one along which the link has the least slope."""
    (d, q), directions = at.basis.shape, at.parameters.directions
    slopes = np.einsum("aibi->ab", at.sums.gram[-d * q :, -d * q :].reshape(d, q, d, q))
    mixing = directions @ at.basis.T
    return leading(mixing.T @ slopes @ mixing)[1][:-1] @ at.basis


def _polish_starts(
    problem: Problem,
    d: int,
    base: State,
    known: np.ndarray | None,
    singles: np.ndarray,
    on_the_way: bool = False,
) -> list[Optimum]:
    """`on_the_way` to more directions, any real ones will do."""
    sample, point = problem.sample, base.parameters
    eta = problem.eta(point)
    # The starts look for all d directions, so they see y less the controls alone.
    rest = point.adjustment(sample.z, sample.offset)
    rest = rest + (eta - rest).mean(axis=1, keepdims=True)
    starts = Starts(sample.x, _residuals(problem, rest), sample.weight, singles)
    found: list[Optimum] = []

    def nested() -> Iterator[np.ndarray]:
        if d == problem.n_features and d > base.d + 1:
            yield np.eye(d)
        elif base.d == d:
            yield point.directions
        elif base.d == d - 1 > 0:
            yield from islice(starts.extensions(point.directions, _residuals(problem, eta)), 1)

    def second_thoughts() -> Iterator[np.ndarray]:
        """The best directions so far, with the weakest replaced."""
        count = min(EXTRA_START_ROWS // len(problem), MAX_EXTRA_STARTS)
        if base.d and not shows_lack_of_fit(problem, eta):
            count = min(count, 1)
        if count:
            kept = without_weakest(found[0].at)
            left = problem.eta(relinked(problem, kept, eta).parameters) if len(kept) else rest
            yield from islice(starts.extensions(kept, _residuals(problem, left)), count)

    earlier = [] if known is None else [known]
    needed, candidates = 2 + len(earlier), (earlier, nested(), starts.bases(d), second_thoughts())
    for count, directions in enumerate(chain(*candidates), 1):
        optimum = Optimum.settled(problem, relinked(problem, directions, eta), 1, POLISH)
        if len(found) > len(earlier) and _leads_to(optimum, found[0]):
            if count >= needed:
                break
            continue
        state = optimum.state if d > MAX_DIRECT else _on_principal_axes(problem, optimum.state)
        found.append(Optimum.settled(problem, state, POLISH_PASSES, POLISH))
        found.sort(key=lambda optimum: optimum.criterion)
        # If every direction is real and nothing else is left to find, this is the basin.
        if on_the_way and beyond_doubt(found[0].at):
            break
        if len(found) == 1 and d > 1 and not on_the_way:
            if shows_lack_of_fit(problem, problem.eta(found[0].state.parameters)):
                # No d directions hold everything, so several sets may compete.
                needed = RIVALLED if d < MAX_DIRECT else needed
            elif beyond_doubt(found[0].at):
                break
        if count >= needed and len(found) > 1 and agree(*found[:2]):
            break
    return found


def _on_principal_axes(problem: Problem, state: State) -> State:
    """Turned to the axes along which the link's slope varies most and least, if those are clear.

    A link is simplest on such axes, and Newton steps would take many passes to find them.
    """
    if state.d < 2:
        return state
    fit, directions = problem.fitted(state.parameters), state.parameters.directions
    weight, basis = fit.working.weight[:, None], polar(directions)
    gradient = basis @ directions.T @ fit.gradient
    centred = gradient - (gradient * weight).sum(axis=2, keepdims=True) / weight.sum(
        2, keepdims=True
    )
    variation, axes = leading(np.einsum("kan,kbn->ab", centred * weight, centred))
    aligned = np.abs(axes @ basis @ directions.T).max(axis=1).min() > ALIGNED
    if aligned or np.any(variation[:-1] < DISTINCT * variation[1:]):
        return state
    return relinked(problem, axes @ basis, fit.eta)


def on_other_axes(problem: Problem, found: Optimum) -> Optimum:
    """The best optimum from the same subspace with two of its axes turned far, or else `found`."""
    point, best = found.state.parameters, found
    basis, eta = polar(point.directions), problem.eta(point)
    for pair, angle in product(combinations(range(len(basis)), 2), (np.pi / 6, np.pi / 3)):
        cos, sin, turned = np.cos(angle), np.sin(angle), basis.copy()
        turned[list(pair)] = np.array([[cos, sin], [-sin, cos]]) @ basis[list(pair)]
        other = Optimum.settled(problem, relinked(problem, turned, eta), POLISH_PASSES, POLISH)
        best = min(best, other, key=lambda optimum: optimum.criterion)
    return best


def _residuals(problem: Problem, eta: np.ndarray) -> np.ndarray:
    return (problem.sample.y - problem.mean(eta)) * np.sqrt(problem.likelihood.precision)


def distinct_from(best: Optimum, others: list[Optimum]) -> list[Optimum]:
    """The first two other optima that fit about as well."""
    close = [best]
    for other in others:
        if other.criterion < CLOSE * best.criterion and not any(agree(c, other) for c in close):
            close.append(other)
    return close[1:3]


def _leads_to(rough: Optimum, best: Optimum) -> bool:
    """Whether a start is at the best optimum, or near it and still fits clearly worse."""
    near = np.linalg.norm(best.at.model.tangent(polar(rough.state.parameters.directions))) < NEAR
    return (near and rough.criterion > CLOSE * best.criterion) or agree(best, rough)


def agree(best: Optimum, other: Optimum) -> bool:
    """Whether two optima are one, to within how far they were polished."""
    model, (own, second) = (
        best.at.model,
        (polar(o.state.parameters.directions) for o in (best, other)),
    )
    change = model.tangent(
        polar(model.basis @ second.T) @ second - polar(model.basis @ own.T) @ own
    )
    return bool(np.linalg.norm(change) < NEAR and model.standard_errors(change) < 2)
