"""Sums of rows over cells of the indices and responses, for pictures of any number of rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Bins(NamedTuple):
    """Equal bins, numbered from 1. Numbers 0 and `size` + 1 take what lies below and above."""

    start: float
    width: float
    size: int

    @classmethod
    def covering(cls, values: np.ndarray, size: int) -> "Bins":
        """About `size` bins over a sample, less the tails that would squeeze its bulk."""
        least, rare_low, low, high, rare_high, most = np.quantile(
            values, [0, 0.001, 0.05, 0.95, 0.999, 1]
        )
        if bulk := high - low:
            least = max(least, low - bulk, rare_low - bulk / 4)
            most = min(most, high + bulk, rare_high + bulk / 4)
        span = most - least or 1.0
        width = span / size
        if np.array_equal(values, np.round(values)):
            # Bins that hold unequal numbers of integers would draw stripes. A few levels, as of a
            # binary y, become narrow bands with room for the link between them.
            width = np.ceil(width) if span > 8 else 1 / np.ceil(16 / span)
            start = np.floor(least) - min(width, 1) / 2
        else:
            start = least - width / 2
        return cls(start, width, int((most - start) / width) + 1)

    @property
    def edges(self) -> np.ndarray:
        return self.start + self.width * np.arange(self.size + 1)

    @property
    def centres(self) -> np.ndarray:
        return self.edges[:-1] + self.width / 2

    def locate(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.start) / self.width + 1, 0, self.size + 1).astype(np.intp)


@dataclass(frozen=True)
class Histogram:
    """For each cell, the weight of its rows and then their weighted sum of each value."""

    bins: tuple[Bins, ...]
    sums: np.ndarray  # (1 + values, *cells), with the cells beyond both ends

    @classmethod
    def of(
        cls,
        bins: tuple[Bins, ...],
        positions: list[np.ndarray],
        weight: np.ndarray,
        values: list[np.ndarray],
    ) -> "Histogram":
        shape = [axis.size + 2 for axis in bins]
        located = [axis.locate(position) for axis, position in zip(bins, positions, strict=True)]
        cells = np.ravel_multi_index(located, shape)
        terms = [weight, *(weight * value for value in values)]
        sums = [np.bincount(cells, term, int(np.prod(shape))) for term in terms]
        return cls(bins, np.reshape(sums, (-1, *shape)))

    @classmethod
    def merge(cls, parts: list["Histogram"]) -> "Histogram":
        return cls(parts[0].bins, np.sum([part.sums for part in parts], axis=0))

    @property
    def _inside(self) -> np.ndarray:
        return self.sums[:, *[slice(1, -1)] * len(self.bins)]

    @property
    def weight(self) -> np.ndarray:
        return self._inside[0]

    @property
    def total_weight(self) -> float:
        """Of all rows, inside the bins or not."""
        return self.sums[0].sum()

    @property
    def means(self) -> np.ndarray:
        """(values, *cells), with NaN where there are no rows."""
        return self._inside[1:] / np.where(self.weight > 0, self.weight, np.nan)
