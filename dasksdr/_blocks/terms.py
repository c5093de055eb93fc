"""The sums that a block of rows contributes to a round."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np


class Wanted(NamedTuple):
    """Which of the costlier sums a round needs."""

    hessian: bool = True
    sandwich: bool = False
    feature_moments: bool = False


class GroupScores(NamedTuple):
    """Sums within each cluster. With t the trace of a row's curvature, they give its leverage."""

    codes: np.ndarray  # (groups,)
    scores: np.ndarray  # (groups, d, p)
    centroids: np.ndarray  # (groups, p) Σ t·x̃
    mass: np.ndarray  # (groups,) Σ t

    @classmethod
    def of(cls, codes: np.ndarray, *sums: np.ndarray) -> "GroupScores":
        order = np.argsort(codes, kind="stable")
        distinct, starts = np.unique(codes[order], return_index=True)
        return cls(distinct, *(np.add.reduceat(values[order], starts) for values in sums))


class Ranges(NamedTuple):
    """The least and greatest values seen, of the indices and then the responses."""

    lower: np.ndarray  # (d + k,)
    upper: np.ndarray

    @classmethod
    def of(cls, *arrays: np.ndarray) -> "Ranges":
        values = np.concatenate(arrays)
        return cls(values.min(axis=1), values.max(axis=1))

    def __add__(self, other: Any) -> "Ranges":
        return Ranges(np.minimum(self.lower, other.lower), np.maximum(self.upper, other.upper))


@dataclass
class Terms:
    """Sums over rows, in the user's units; None where nothing was gathered.

    With x̃ = x − E[wx|u] / E[w|u], a row has a pull (d) and a curvature C (d × d). For the
    semiparametric score they are w·r·g and w·gg', with residual r and link gradient g.
    """

    rows: float = 0
    trust: float = 0
    loss: float = 0  # Σ trust·w·r²
    pull_squares: float = 0  # Σ |pull|²
    score: Any = None  # (d, p) Σ pull ⊗ x̃
    curvature: Any = None  # (pairs,) Σ C
    hessian: Any = None  # (pairs, p, p) Σ C ⊗ x̃x̃'
    hessian_rows: float = 0
    meat: Any = None  # (pairs, p, p) Σ pull·pull' ⊗ x̃x̃'
    group_scores: GroupScores | None = None
    binned: Any = None  # (nodes, channels) moments for the next smoother
    ranges: Any = None
    screening: Any = None  # (2, d, all features) sums and squares of pull ⊗ x
    feature_moments: Any = None  # of the working set
    gradient_moments: Any = None  # (nodes, channels) for regressions on all the features


_SUMMED = [field.name for field in fields(Terms) if field.name != "group_scores"]


def add_terms(parts: Iterable[Terms]) -> Terms:
    total, grouped = Terms(), []
    for part in parts:
        for name in _SUMMED:
            if (value := getattr(part, name)) is not None:
                before = getattr(total, name)
                setattr(total, name, value if before is None else before + value)
        if part.group_scores is not None:
            grouped.append(part.group_scores)
    if grouped:
        total.group_scores = GroupScores.of(*map(np.concatenate, zip(*grouped, strict=True)))
    return total
