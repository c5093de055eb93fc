"""Tell a real relation between long-memory series from a spurious one (Granger and Newbold 1974).

Unrelated random walks predict each other's levels, even in held-out runs, as no run is long beside
their memory. They do not predict each other's changes, and the residuals keep their memory.
"""

import numpy as np
from scipy.special import ndtri

from ..._blocks.units import Units
from ..index.preparation import Prepared
from ..index.problem import State
from .dependence import MIN_UNITS, unexplained
from .flat import SCORE_LEVEL
from .held_out import Comparison


def has_long_memory(units: Units) -> bool:
    """Whether the rows form one series, whose runs are as few as they may be."""
    return units.kind == "runs" and len(units.counts) == 1 and units.counts[0] <= MIN_UNITS + 1


def doubted(prepared: Prepared, below: State, above: State | np.ndarray) -> Comparison | None:
    """The evidence of the changes for a model or an index (1, n), if it is needed and weak."""
    if not has_long_memory(prepared.standardise.units):
        return None
    problem, in_order = prepared.problem, np.argsort(prepared.order)
    before = problem.residual(below.parameters)
    if isinstance(above, State):
        after, overfits = problem.residual(above.parameters), not above.parameters.is_flat
    else:
        after, overfits = unexplained(np.vander(above[0], 2).T, before), False
    if not (p_value := doubt(before[:, in_order], after[:, in_order], overfits)):
        return None
    z = -ndtri(min(p_value, 1 - 1e-9))
    return Comparison(z * abs(z) * below.dispersion, abs(z) * below.dispersion + 1e-300)


def doubt(before: np.ndarray, after: np.ndarray, overfits: bool = False) -> float:
    """The p-value of the changes if a step may be spurious, or else 0.

    It takes the residuals (k, n). Small ones after a step prove nothing if the step `overfits`, as
    a curved link can learn a few dozen levels of a series by heart.
    """
    if not (overfits or _persists(after)):
        return 0.0
    p_value = _changes_p_value(before, after, overfits)
    return p_value if p_value >= SCORE_LEVEL else 0.0


def _persists(series: np.ndarray) -> bool:
    """Whether neighbours are clearly correlated, in any of the series (k, n)."""
    centred = series - series.mean(axis=1, keepdims=True)
    products = centred[:, 1:] * centred[:, :-1]
    bars = -ndtri(SCORE_LEVEL) * np.linalg.norm(products, axis=1)
    return bool(np.any(products.sum(axis=1) > bars))


def _changes_p_value(before: np.ndarray, after: np.ndarray, overfits: bool) -> float:
    """That what a step explains does not change with the residuals, at the best of all scales.

    The changes are Haar's: differences between the sums of neighbouring spans of 1, 2, 4, ... rows.
    """
    series, scores = np.array([before, after]), []
    while (count := series.shape[-1] // 2) >= MIN_UNITS:
        first, second = series[..., : 2 * count : 2], series[..., 1 : 2 * count : 2]
        changes, left = first - second
        products = np.einsum("kn,kn->n", changes, changes - left)
        # A few jumps, as between the members of a panel, can hide the rest from all but the signs.
        score, by_signs = (
            Comparison(terms.sum(), np.linalg.norm(terms) + 1e-300)
            for terms in (products, np.sign(products))
        )
        if not overfits:
            score = score.by_residuals(np.vdot(left, left), np.vdot(changes, changes))
        scores += [score.p_value, by_signs.p_value]
        series = first + second
    return 1 - (1 - min(scores)) ** len(scores)
