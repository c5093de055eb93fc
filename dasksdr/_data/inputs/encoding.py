"""From the features that users give to the columns that are fitted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..graph.block import Block
from .headings import Headings
from .levels import Levels, factorise
from .values import rows_with_nan


@dataclass(frozen=True, eq=False)
class Encoding:
    """Columns follow the features' order. A factor has one for each level but its reference.

    So a feature may have no column: a factor of one level, or a cell of a field that is absent.
    """

    headings: Headings
    names: tuple[str, ...] | None = None  # the features', if they are text
    levels: dict[int, tuple[Any, ...]] = field(default_factory=dict)  # by feature, reference first
    absent: tuple[int, ...] = ()  # the features that are always NaN
    # By column: the lower and the higher value of each numeric one that has just two.
    dummies: dict[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def n_features(self) -> int:
        return int(np.prod(self.headings.shape))

    @cached_property
    def features(self) -> np.ndarray:
        """The features' names, or scikit-learn's x0, x1, ... if they have none."""
        if self.names is None and len(self.headings.dims) > 1:
            return np.array(self.headings.cell_names(), dtype=object)
        return np.array(self.names or [f"x{j}" for j in range(self.n_features)], dtype=object)

    @cached_property
    def feature_of(self) -> np.ndarray:
        """For each column, the position of its feature."""
        widths = np.ones(self.n_features, dtype=np.intp)
        widths[list(self.absent)] = 0
        widths[list(self.levels)] = [len(labels) - 1 for labels in self.levels.values()]
        return np.repeat(np.arange(self.n_features), widths)

    @cached_property
    def columns(self) -> np.ndarray:
        """The columns' names, such as ``region[west]``."""
        names = self.features[self.feature_of]
        for j, labels in self.levels.items():
            names[self.feature_of == j] = [f"{self.features[j]}[{label}]" for label in labels[1:]]
        return names

    @cached_property
    def is_level(self) -> np.ndarray:
        """A mask of the columns that come from factors."""
        return np.isin(self.feature_of, list(self.levels))

    @property
    def is_plain(self) -> bool:
        """Whether the columns are the features themselves."""
        return not self.levels and not self.absent

    @property
    def is_discrete(self) -> np.ndarray:
        """A mask of the columns that have just two values: levels and dummies."""
        return self.is_level | np.isin(np.arange(len(self.feature_of)), list(self.dummies))

    def encode(
        self,
        X: np.ndarray,
        found: dict[int, Levels],
        unused: Callable[[], np.ndarray | bool] = lambda: False,
    ) -> np.ndarray:
        """The columns, from features as they were read, with codes in the columns of `found`.

        A missing label gives NaN. So does an unknown one in a row that has NaN or is `unused`.
        """
        if stray := found.keys() - self.levels.keys():
            X = X.copy()
            for j in stray:
                X[:, j] = self._as_numbers(j, X[:, j], found[j])
        if not self.levels:
            return X.take(self.feature_of, axis=1) if self.absent else X

        encoded = np.zeros((len(X), len(self.feature_of)))
        for columns, features in self._numeric_runs:
            encoded[:, columns] = X[:, features]
        row_starts = np.arange(len(X)) * encoded.shape[1]
        for j, known in self._known.items():
            # Categories that are numbers may come back as plain numbers.
            codes, seen = (X[:, j], found[j]) if j in found else factorise(X[:, j])
            positions = known.positions(codes)
            first = np.searchsorted(self.feature_of, j)
            if (unknown := positions < 0).any():
                new = unknown & ~rows_with_nan(X) & np.logical_not(unused())
                if new.any():
                    raise unseen_level(f"X column {self.features[j]!r}", codes[new], seen, known)
                encoded[unknown, first : first + len(known) - 1] = np.nan
            rows = np.flatnonzero(positions > 0)
            encoded.ravel()[row_starts[rows] + positions[rows] + (first - 1)] = 1
        return encoded

    def __call__(self, block: Block) -> Block:
        def unused() -> np.ndarray:
            weightless = block.weight is not None and ~(block.weight > 0)
            return rows_with_nan(block.y) | weightless

        if block.y_levels:
            label = next(iter(block.y_levels.values())).labels[:1].tolist()
            raise ValueError(f"y held numbers in the fit, but now has labels such as {label}.")
        return replace(block, X=self.encode(block.X, block.levels, unused), levels={})

    @cached_property
    def _known(self) -> dict[int, Levels]:
        return {j: Levels.of(labels) for j, labels in self.levels.items()}

    @cached_property
    def _numeric_runs(self) -> list[tuple[slice, slice]]:
        """Adjacent numeric columns and their features, as slices are much faster than indices."""
        columns = np.flatnonzero(~self.is_level)
        features = self.feature_of[columns]
        breaks = np.flatnonzero((np.diff(columns) > 1) | (np.diff(features) > 1)) + 1
        runs = zip(np.split(columns, breaks), np.split(features, breaks), strict=True)
        return [(slice(c[0], c[-1] + 1), slice(f[0], f[-1] + 1)) for c, f in runs if len(c)]

    def _as_numbers(self, feature: int, codes: np.ndarray, found: Levels) -> np.ndarray:
        numbers = np.array([v if isinstance(v, int | float) else np.nan for v in found.labels])
        positions = found.positions(codes)
        values = np.append(numbers, np.nan)[positions]
        if (text := np.isnan(values) & (positions >= 0)).any():
            raise ValueError(
                f"X column {self.features[feature]!r} held numbers in the fit, but now has "
                f"{found.labels[positions[text][0]]!r}. Convert it with pandas.to_numeric."
            )
        return values


def encode_classes(classes: np.ndarray, block: Block) -> Block:
    """y as positions among the classes. Rows of no weight may have other labels, and get 0."""
    known = Levels.of(classes.tolist())
    y = block.y[:, 0]
    codes, seen = (y, block.y_levels[0]) if block.y_levels else factorise(y)
    positions = known.positions(codes)
    new = (positions < 0) & ~np.isnan(codes) & (block.weight is None or block.weight > 0)
    if new.any() and (new := new & ~rows_with_nan(block.X)).any():
        raise unseen_level("y", codes[new], seen, known)
    y = np.where(np.isnan(codes), np.nan, np.maximum(positions, 0))
    return replace(block, y=y[:, None], y_levels={})


def unseen_level(place: str, codes: np.ndarray, seen: Levels, known: Levels) -> ValueError:
    label = seen.labels[seen.positions(codes[:1])[0]]
    listed = ", ".join(map(repr, known.labels[:10])) + ", ..." * (len(known) > 10)
    return ValueError(
        f"{place} has the level {label!r}, which the fit did not see. Its levels are {listed}. "
        "Replace it with one of those, leave out its rows, or fit on data that have it."
    )
