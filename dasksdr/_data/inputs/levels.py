"""Text and categories as numbers that all blocks agree on, and the labels behind them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

# Codes lie where no measurements do, so that they are known even without their labels.
CODES = (-(2.0**53), -(2.0**52))
_MAX_TABLED = 500  # levels, for which a table of positions stays in the cache


@dataclass(frozen=True, eq=False)
class Levels:
    """The labels of one column, and the number that stands for each."""

    labels: np.ndarray  # (L,) objects
    codes: np.ndarray  # (L,) float64
    categorical: bool = False  # whether the user declared them, and so their order

    @classmethod
    def of(cls, labels: Sequence[Any], categorical: bool = False) -> Self:
        objects = np.fromiter(labels, dtype=object, count=len(labels))
        # A float64 holds 52 bits exactly. Two of 10,000 labels share them once in 10⁸ times.
        codes = (hash_labels(objects) >> np.uint64(12)).astype(np.float64) + CODES[0]
        return cls(objects, codes, categorical)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        """Categories keep their order if one part has them all."""
        longest = max(parts, key=len)
        codes, first = np.unique(np.concatenate([part.codes for part in parts]), return_index=True)
        categorical = all(part.categorical for part in parts)
        if len(codes) == len(longest) and categorical == longest.categorical:
            return longest
        labels = np.concatenate([part.labels for part in parts])[first]
        return cls(labels, codes, categorical).sorted()

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, which: np.ndarray | list[int]) -> Self:
        return type(self)(self.labels[which], self.codes[which], self.categorical)

    def sorted(self) -> Self:
        try:
            return self.take(np.argsort(self.labels, kind="stable"))
        except TypeError:  # numbers among text
            return self.take(np.argsort(self.labels.astype(str), kind="stable"))

    def positions(self, codes: np.ndarray) -> np.ndarray:
        """Which level each code is, or −1."""
        if not 0 < len(self) <= _MAX_TABLED < len(codes):
            return pd.Index(self.codes).get_indexer(codes)
        # Codes are hashes already, so their last bits tell nearly all of them apart.
        codes = np.ascontiguousarray(codes, np.float64)
        mask = 2 ** (len(self).bit_length() + 7) - 1
        table = np.zeros(mask + 1, np.intp)
        table[self.codes.view(np.int64) & mask] = np.arange(len(self))
        positions = table.take(codes.view(np.int64) & mask)
        rest = np.flatnonzero(self.codes.take(positions) != codes)
        if len(rest):
            positions[rest] = pd.Index(self.codes).get_indexer(codes[rest])
        return positions

    def has_own_codes(self) -> bool:
        """Whether the codes are those that the labels would be given."""
        return np.array_equal(self.codes, Levels.of(self.labels.tolist()).codes)

    def to_json(self) -> str:
        labels, codes = [plain(label) for label in self.labels], self.codes.astype(int).tolist()
        return json.dumps({"labels": labels, "codes": codes, "categorical": self.categorical})

    @classmethod
    def from_json(cls, text: str) -> Self:
        found = json.loads(text)
        labels = np.array(found["labels"], dtype=object)
        return cls(labels, np.array(found["codes"], dtype=np.float64), found["categorical"])


def factorise(column: Any) -> tuple[np.ndarray, Levels]:
    """The code of each label in a NumPy or pandas array of one axis; NaN for a missing one."""
    if categorical := isinstance(column, pd.Categorical):
        positions, distinct = column.codes, column.categories
    else:
        positions, distinct = pd.factorize(column)
    labels = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in distinct.tolist()]
    levels = Levels.of(labels, categorical)
    return np.append(levels.codes, np.nan)[positions], levels


def plain(label: Any) -> str | int | float:
    """A label as JSON can hold it, with the same code. Intervals and dates become their text."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def hash_labels(labels: np.ndarray) -> np.ndarray:
    """Equal labels hash alike in any dtype: one NaN turns a partition's integers into floats."""
    if labels.dtype.kind in "biu":
        return pd.util.hash_array(labels.astype(np.int64))
    if labels.dtype.kind == "f":
        whole = (labels == np.round(labels)) & (np.abs(labels) < 2.0**63)
        integers = hash_labels(np.where(whole, labels, 0).astype(np.int64))
        return np.where(whole, integers, pd.util.hash_array(labels.astype(np.float64)))
    if labels.dtype.kind in "mM":
        return hash_labels(labels.astype(f"{labels.dtype.kind}8[ns]").view(np.int64))
    text = np.array([str(label) for label in labels], dtype=object)
    codes = pd.util.hash_array(text, categorize=False)
    integers_and_floats = (int | np.integer | np.bool_, np.int64), (float | np.floating, np.float64)
    for types, dtype in integers_and_floats:
        numeric = np.array([isinstance(v, types) and abs(float(v)) < 2**63 for v in labels], bool)
        if numeric.any():
            codes[numeric] = hash_labels(labels[numeric].astype(dtype))
    return codes
