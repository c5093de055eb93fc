"""How the columns of X or y are labelled, in a form that can be saved and compared."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

import numpy as np

_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Headings:
    """The columns run in C order over some axes: one for a table, and any number for a field."""

    shape: tuple[int, ...]
    labels: tuple[tuple[str, ...] | None, ...]  # along each axis, as text whatever their type
    dims: tuple[str, ...] = ()  # only for a field: an xarray object whose columns have no names
    # A field's coordinates by name: their dimensions, values and dtype. Dates are held as integers.
    coords: dict[str, tuple[tuple[str, ...], np.ndarray, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, width: int, labels: Iterable[Any] | None = None) -> Self:
        return cls((width,), (None if labels is None else as_text(labels),))

    def keys(self) -> list[tuple[str, ...]] | None:
        """What identifies each column whatever the order of axes, or None if only its place."""
        if all(labels is None or _are_positions(labels) for labels in self.labels):
            return None
        return [tuple(sorted(cell)) for cell in self._cells()]

    def cell_names(self) -> list[str]:
        return [", ".join(cell) for cell in self._cells()]

    def _cells(self) -> Iterable[tuple[str, ...]]:
        prefixes = [f"{dim}=" for dim in self.dims] if len(self.dims) > 1 else [""]
        axes = zip(prefixes, self.labels, self.shape, strict=True)
        return product(*([f"{dim}{x}" for x in labels or range(n)] for dim, labels, n in axes))

    def check(self, given: "Headings", role: str) -> None:
        """Refuse columns that are labelled otherwise. Those with no labels go by position."""
        if len(given.shape) != len(self.shape):
            return
        for axis, (ours, theirs) in enumerate(zip(self.labels, given.labels, strict=True)):
            place = f"along {self.dims[axis]!r}" if self.dims else "of the columns"
            if self.shape[axis] != given.shape[axis]:
                raise ValueError(
                    f"{role} has {given.shape[axis]} labels {place}, but the fit had "
                    f"{self.shape[axis]}. Select the same ones."
                )
            if ours is None or theirs is None or ours == theirs:
                continue
            # A frame that was made from an array has 0, 1, ... and so no labels of its own.
            if set(ours).isdisjoint(theirs) and (_are_positions(ours) or _are_positions(theirs)):
                continue
            same = sorted(ours) == sorted(theirs)
            at = next(
                i for i, pair in enumerate(zip(ours, theirs, strict=True)) if len({*pair}) > 1
            )
            raise ValueError(
                f"The labels {place} of {role} are {'in another order than' if same else 'not'} "
                f"those of the fit: {_some(theirs, at)} where the fit had {_some(ours, at)}. "
                "Select them as in the fit."
            )


def as_text(labels: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(_text, labels))


def _text(label: Any) -> str:
    """Equal for equal labels, as 500 and 500.0 are, or 0.1 in single and double precision."""
    if isinstance(label, tuple):
        return f"({', '.join(as_text(label))})"
    if isinstance(label, float | np.floating):
        whole = float(label).is_integer()
        return str(int(label)) if whole else str(np.float32(label)).removesuffix(".0")
    return str(label)


def _are_positions(labels: tuple[str, ...]) -> bool:
    return all(label == str(position) for position, label in enumerate(labels))


def _some(labels: tuple[str, ...], start: int) -> str:
    shown = ["..."] * (start > 0) + list(labels[start : start + _SHOWN])
    return f"[{', '.join(shown + ['...'] * (start + _SHOWN < len(labels)))}]"
