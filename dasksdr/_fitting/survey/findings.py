"""What the first read takes from each block."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ..._blocks.moments import Extremes, Moments
from ..._blocks.scan import Scan, scan
from ..._data.graph.block import Block
from ..._data.graph.fingerprint import ColumnSums
from ..._data.graph.reduction import add_up
from ..._data.inputs.levels import Levels, factorise
from ..._data.inputs.values import MISSING_GROUP
from . import dirty
from .extras import Extras
from .factors import LevelMoments, all_levels, factors_of, level_keys, level_moments
from .faults import Faults, Places, find_faults
from .pilot import Sampler, join_blocks

# Whether y holds class labels: never, always, or if it is text or categorical.
Classes = bool | Literal["auto"]


class Findings(NamedTuple):
    """All but the faults are of the usable rows, as they were read."""

    X: LevelMoments
    y: Moments
    X_range: Extremes | None
    y_range: Extremes | None
    levels: dict[int, Levels]
    faults: Faults
    sums: ColumnSums | None
    first_rows: list[int]  # the number of each block's first usable row
    blank: dict[tuple[int, ...], int]  # the blocks that had each set of cells with nothing but NaN
    samples: list[Block]
    extras: list[Block]


@dataclass(frozen=True)
class Inspector:
    sampler: Sampler
    extras: Extras
    places: Places = field(repr=False)
    lazy: bool  # or else the data cannot change
    diagonal: bool
    classes: Classes
    absent: tuple[int, ...] | None  # the cells to leave out; None to go by each block's own
    compiled: bool = True  # whether a kernel may be used, for which each process loads numba

    def __call__(self, block: Block) -> Findings:
        if block.y_levels:
            self._check_takes_labels(block)
        absent = _blank_cells(block.X) if self.absent is None else self.absent
        block = zero_cells(absent, block)
        picked = self.sampler.positions(block)
        faults, usable = Faults(), block
        X, y = self._scan(block)
        # Finite moments prove that all values are finite, so a clean block is never searched.
        if not (
            X.moments.is_finite()
            and y.moments.is_finite()
            and (block.weight is None or np.all(block.weight > 0))
            and (block.groups is None or np.all(block.groups != MISSING_GROUP))
        ):
            faults, mask = find_faults(block)
            picked, usable = (np.cumsum(mask) - 1)[picked[mask[picked]]], block.take(mask)
            X, y = self._scan(usable)
        sums = ColumnSums.of(usable, (X.sums, y.sums)) if self.lazy else None
        if self.classes is True and not usable.y_levels:
            usable = self._with_labels(usable)
        factors = factors_of(usable)
        everything = len(picked) == len(usable)
        totals = level_moments(usable, factors, X.moments)
        found = Findings(
            totals,
            y.moments,
            X.range,
            y.range,
            all_levels(usable),
            faults,
            sums,
            first_rows=[] if usable.numbers is None else usable.numbers[:1].tolist(),
            blank={absent: 1} if absent or len(usable) else {},
            samples=[usable if everything else usable.take(picked)] if len(picked) else [],
            extras=[] if self.sampler.takes_all else self.extras.offer(usable, totals, factors),
        )
        self._check_sizes(found)
        return found

    def combine(self, parts: list[Findings]) -> Findings:
        found = add_up(parts)
        self._check_sizes(found)
        if not found.extras:
            return found
        extras = [kept for part in found.extras for kept in self.extras.offer(part, found.X)]
        return found._replace(extras=[join_blocks(extras)] if extras else [])

    def _scan(self, block: Block) -> tuple[Scan, Scan]:
        first = np.ascontiguousarray(block.y[:, 0])
        X = scan(block.X, block.weight, first, diagonal=self.diagonal, compiled=self.compiled)
        return X, scan(block.y, block.weight, first, compiled=self.compiled)

    def _check_takes_labels(self, block: Block) -> None:
        column, levels = next(iter(block.y_levels.items()))
        if self.classes and block.y.shape[1] == 1:
            return
        place = self.places.y(column)
        if len(levels):
            dirty.refuse_disguised(place, levels)
        remedy = (
            "Pass one column of labels."
            if self.classes
            else "Use SDRClassifier, SIR, SAVE or LassoSIR for classes, give two classes as "
            "y == label, or convert categories that are numbers with .astype(float)."
        )
        raise ValueError(
            f"y must hold numbers here, but {'it' if place == 'y' else place} has labels such as "
            f"{levels.labels[:3].tolist()}. {remedy}"
        )

    def _with_labels(self, block: Block) -> Block:
        y = block.y[:, 0]
        if (fractional := y != np.round(y)).any():
            raise ValueError(
                f"Unknown label type: continuous. y has values such as {y[fractional][0]:g}, but "
                "classes are needed. Use SemiparametricSDR, or .astype('category') for labels."
            )
        codes, levels = factorise(y)
        return replace(block, y=codes[:, None], y_levels={0: levels})

    def _check_sizes(self, found: Findings) -> None:
        """Stop at once for an identifier, whose labels could fill the memory."""
        for column, levels in found.levels.items():
            if len(levels) > dirty.MAX_LEVELS:
                used = levels.take(found.X.locate(level_keys(column, levels)) >= 0)
                if len(used) > dirty.MAX_LEVELS:
                    dirty.refuse_disguised(self.places[column], used.take(np.arange(1_000)))
                    dirty.refuse_too_many(self.places[column], used)


def _blank_cells(X: np.ndarray) -> tuple[int, ...]:
    """The columns with nothing but NaN, unless all are so: those rows are simply missing."""
    if not np.isnan(X[:1]).any():
        return ()
    blank = np.isnan(X).all(axis=0)
    return () if blank.all() else tuple(np.flatnonzero(blank).tolist())


def zero_cells(absent: tuple[int, ...], block: Block) -> Block:
    if not absent:
        return block
    present = np.ones(block.X.shape[1], dtype=bool)
    present[list(absent)] = False
    return replace(block, X=np.where(present, block.X, 0.0))
