"""The directions that a shrunken fit may combine, and their values at the rows.

Each fold has its own fit, to the rows of the other folds, and a last one is to all the rows. Arrays
have these fits along an axis of length F.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

# A smaller share of the largest variance is rounding error.
NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class Span:
    """Orthonormal directions whose indices are uncorrelated, by falling variance.

    So a ridge on their m coefficients is one on the loadings, and has a nearly diagonal Hessian.
    """

    shared: np.ndarray  # (·, n) along directions that were found without y
    own: np.ndarray  # (F, ·, n) along those that each fit found from the y of its own rows
    axes: np.ndarray | None  # (F, m, m) combinations of both that are uncorrelated, if they are not
    variances: np.ndarray  # (F, m)
    combine: Callable[[np.ndarray], np.ndarray]  # coefficients of both, to scaled features
    description: str

    @classmethod
    def of(
        cls,
        shared: np.ndarray,
        own: np.ndarray,
        weight: np.ndarray,
        combine: Callable[[np.ndarray], np.ndarray],
        description: str,
    ) -> "Span":
        """From the indices of orthonormal directions."""
        root = np.sqrt(weight / weight.sum())
        stacked = (np.vstack([shared, part]) * root for part in own)
        values, vectors = np.linalg.eigh([rows @ rows.T for rows in stacked])
        values = np.maximum(values, NEGLIGIBLE * values.max())
        axes = np.ascontiguousarray(vectors.mT[:, ::-1])
        return cls(shared, own, axes, values[:, ::-1], combine, description)

    @property
    def size(self) -> int:
        return self.variances.shape[1]

    def for_fits(self, n_fits: int) -> "Span":
        """The span of one fit, for so many."""
        own, variances = (np.repeat(part, n_fits, axis=0) for part in (self.own, self.variances))
        return replace(self, own=own, variances=variances)

    def indices(self, loadings: np.ndarray) -> np.ndarray:
        """(d, F, n) from loadings (d, F, m)."""
        shared, own = np.split(self._unrotated(loadings), [len(self.shared)], axis=2)
        (d, fits, m), n = shared.shape, self.own.shape[2]
        indices = (shared.reshape(d * fits, m) @ self.shared).reshape(d, fits, n)
        return indices + _by_fit(own, self.own) if own.size else indices

    def totals(self, factor: np.ndarray) -> np.ndarray:
        """Σ factor·index over the rows, as (d, F, m), for a factor (d, F, n)."""
        d, fits, n = factor.shape
        shared = (factor.reshape(-1, n) @ self.shared.T).reshape(d, fits, len(self.shared))
        totals = np.concatenate([shared, _by_fit(factor, self.own.mT)], axis=2)
        return totals if self.axes is None else _by_fit(totals, self.axes.mT)

    def whitened(self, fit: int, count: int, rows: slice) -> np.ndarray:
        """The leading indices (count, rows) of one fit, with unit variance."""
        if self.axes is None:
            values = self.shared[:count, rows]
        else:
            values = self.axes[fit, :count] @ np.vstack(
                [self.shared[:, rows], self.own[fit][:, rows]]
            )
        return values / np.sqrt(self.variances[fit, :count, None])

    def directions(self, loadings: np.ndarray) -> np.ndarray:
        """(d, F, scaled features)."""
        return self.combine(self._unrotated(loadings))

    def _unrotated(self, loadings: np.ndarray) -> np.ndarray:
        return loadings if self.axes is None else _by_fit(loadings, self.axes)


def principal_span(x: np.ndarray, weight: np.ndarray) -> Span:
    """All principal directions of scaled features (p, n), from the smaller Gram matrix."""
    root = np.sqrt(weight / weight.sum())
    rows = x if np.ptp(root) == 0 else x * (root / root.max())
    is_wide = len(x) > x.shape[1]
    values, vectors = np.linalg.eigh(rows.T @ rows if is_wide else rows @ rows.T)
    kept = np.flatnonzero(values > NEGLIGIBLE * values[-1])[::-1]
    values, vectors = values[kept], np.ascontiguousarray(vectors.T[kept])

    def combine(loadings: np.ndarray) -> np.ndarray:
        flat = loadings.reshape(-1, len(values))
        directions = flat / np.sqrt(values) @ vectors @ rows.T if is_wide else flat @ vectors
        return directions.reshape(*loadings.shape[:2], len(x))

    if not is_wide:
        scores = vectors @ x
    elif rows is x:
        scores = vectors * np.sqrt(values)[:, None]
    else:  # dividing by tiny weights would magnify rounding errors
        scores = vectors / np.sqrt(values)[:, None] @ (rows.T @ x)
    variances = values[None] * root.max() ** 2
    return Span(scores, np.empty((1, 0, len(weight))), None, variances, combine, "")


def screened_span(x: np.ndarray, weight: np.ndarray, chosen: np.ndarray) -> Span:
    """The features (F, m) that each fit has chosen."""

    def combine(loadings: np.ndarray) -> np.ndarray:
        directions = np.zeros((*loadings.shape[:2], len(x)))
        np.put_along_axis(directions, chosen[None], loadings, axis=2)
        return directions

    description = f", on the {chosen.shape[1]} column(s) most correlated with y"
    return Span.of(x[:0], x[chosen], weight, combine, description)


def _by_fit(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """(d, F, a) times (F, a, b)."""
    return (np.ascontiguousarray(values.swapaxes(0, 1)) @ matrices).swapaxes(0, 1)
