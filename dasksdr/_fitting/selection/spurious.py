"""Tell a real relation between long-memory series from a spurious one (Granger and Newbold 1974).

Unrelated random walks predict each other's levels, even in held-out runs, as no run is long beside
their memory. They do not predict each other's changes.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from ..._blocks.units import Units
from ..index.preparation import Prepared
from ..index.problem import State
from .dependence import MIN_UNITS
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
    eta = problem.eta(below.parameters)
    signal = problem.eta(above.parameters) - eta if isinstance(above, State) else above
    z = changes_score(problem.working(eta).residual[:, in_order], signal[:, in_order])
    if ndtr(-z) < SCORE_LEVEL:
        return None
    return Comparison(z * abs(z) * below.dispersion, abs(z) * below.dispersion + 1e-300)


def persists(residual: np.ndarray) -> bool:
    """Whether neighbours in a series (k, n) are alike, as they are after a spurious fit."""
    centred = residual - residual.mean(axis=1, keepdims=True)
    products = np.einsum("kn,kn->n", centred[:, 1:], centred[:, :-1])
    return bool(products.sum() > -ndtri(SCORE_LEVEL) * np.linalg.norm(products))


def changes_score(y: np.ndarray, predicted: np.ndarray) -> float:
    """A normal score for whether two series (k, n) change together, at the best of all scales.

    The changes are Haar's: differences between the sums of neighbouring spans of 1, 2, 4, ... rows.
    """
    series, scores = np.array([y, predicted]), []
    while (count := series.shape[-1] // 2) >= MIN_UNITS:
        first, second = series[..., : 2 * count : 2], series[..., 1 : 2 * count : 2]
        products = np.einsum("kn,kn->n", *(first - second))
        scores.append(products.sum() / (np.linalg.norm(products) + 1e-300))
        series = first + second
    return float(ndtri(max(ndtr(max(scores)) ** len(scores), 1e-9)))
