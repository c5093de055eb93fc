"""Screen and grow: solve on a working set of features, and enlarge it while others would enter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .grouping import Features

T = TypeVar("T")


class Solved(NamedTuple, Generic[T]):
    fit: T
    # For each feature, its score over that at which it would enter the fit.
    strength: np.ndarray
    # Thins a ranking of features to those that are worth adding together.
    thin: Callable[[np.ndarray], np.ndarray] | None = None


class Grown(NamedTuple, Generic[T]):
    fit: T
    working: np.ndarray
    complete: bool  # or else a feature would enter, but there is no room for it


@dataclass(frozen=True)
class Engine:
    """Sizes are in columns. A solve may cost a read, which `spare` candidates can save."""

    features: Features
    capacity: int
    growth: int  # the working set may grow by this much at a time, or double
    spare: int = 0

    def run(self, solve: Callable[[np.ndarray], Solved[T]], working: np.ndarray) -> Grown[T]:
        while True:
            solved = solve(working)
            larger = self.enlarged(working, solved.strength, solved.thin)
            if len(larger) == len(working):
                return Grown(
                    solved.fit, working, not np.any(np.delete(solved.strength, working) > 1)
                )
            working = larger

    def enlarged(
        self,
        working: np.ndarray,
        strength: np.ndarray,
        thin: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        widths, ranking = self.features.widths, self.ranking(working, strength)
        size, passing = widths[working].sum(), strength[ranking] > 1
        room = self.capacity - size
        entering = ranking[passing & (widths[ranking] <= room)]
        if not len(entering):
            return working
        entering = entering if thin is None else thin(entering)
        n_columns = min(widths[entering].sum() + self.spare, max(self.growth, size))
        wanted = np.append(entering, ranking[~passing])
        return np.union1d(working, self.features.within(wanted, n_columns, room))

    def ranking(self, working: np.ndarray, strength: np.ndarray) -> np.ndarray:
        """The features outside the working set that vary, the strongest first."""
        outside = np.setdiff1d(np.flatnonzero(self.features.ranks), working)
        return outside[np.argsort(-strength[outside], kind="stable")]
