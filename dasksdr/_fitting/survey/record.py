"""The findings of the first read as `to_zarr` records them, and as a fit recalls them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._blocks.moments import Extremes, Moments
from ..._data.graph.block import Block
from ..._data.graph.fingerprint import ColumnSums, Fingerprint
from ..._data.graph.reduction import add_up
from ..._data.graph.rows import Rows
from ..._data.stores.summary import Numbers, Summary
from .extras import Extras
from .factors import LevelMoments, all_levels
from .faults import Faults, Places, find_faults
from .findings import Findings, Inspector, zero_cells
from .pilot import Sampler, join_blocks, pilot_size

# To be raised when the findings, or the rows that a seed picks, change. Older records are ignored.
REVISION = 1
DEFAULT_SEED = int(np.random.RandomState(0).randint(2**31 - 1))  # what random_state=0 gives
# Beyond this, the covariance would double the time of the write, so only the variances are kept.
MAX_COVARIANCE_FEATURES = 256
_CHEAP_PILOT_BYTES = 100_000_000
_MAX_PILOT_SHARE = 0.25

_BLOCK_FIELDS = ("X", "y", "weight", "groups", "numbers")


class _Seen(NamedTuple):
    found: Findings  # without the even sample
    digest: int  # of that sample
    picked: list[Block]  # its rows as they are stored, with the unusable ones


@dataclass(frozen=True)
class Recorder:
    """Makes the first read of a default fit on the blocks that are being written.

    It gives None for data that it cannot describe, which a fit then reads, and perhaps refuses.
    """

    inspector: Inspector

    @classmethod
    def of(cls, rows: Rows) -> "Recorder":
        width = rows.n_features + rows.n_responses
        size = pilot_size(width, rows.n_rows)
        # A large copy of much of the table would slow the write by more than it spares a fit.
        costly = 8 * width * size > _CHEAP_PILOT_BYTES and size > _MAX_PILOT_SHARE * rows.n_rows
        size = rows.n_rows if costly else size
        return cls(
            Inspector(
                Sampler((rows.block_sizes,), size, DEFAULT_SEED),
                Extras(size, DEFAULT_SEED),
                Places.of(rows),
                lazy=True,
                diagonal=rows.n_features > MAX_COVARIANCE_FEATURES or size >= rows.n_rows,
                classes="auto",
                absent=None if rows.feature_names is None else (),  # as it will be opened
                compiled=False,  # loading numba would add 100 MB to each worker
            )
        )

    @np.errstate(all="ignore")
    def __call__(self, block: Block) -> _Seen | None:
        try:
            found = self.inspector(block)
        except ValueError:
            return None
        sampler, without = self.inspector.sampler, found._replace(samples=[])
        if sampler.takes_all:  # the record then serves only to check a read
            return _Seen(without, 0, [])
        picked = replace(block.take(sampler.positions(block)), levels={}, y_levels={})
        return _Seen(without, sum(map(_digest, found.samples)), [picked])

    @np.errstate(all="ignore")
    def combine(self, parts: list[_Seen | None]) -> _Seen | None:
        seen = [part for part in parts if part is not None]
        if len(seen) < len(parts):
            return None
        try:
            found = self.inspector.combine([part.found for part in seen])
        except ValueError:
            return None
        if len(found.blank) > 1 or sum(map(len, found.extras)) > self.inspector.extras.size:
            return None  # a fit must read again in any case, or the rare levels fill the memory
        return _Seen(found, *add_up([part[1:] for part in seen]))

    def conclude(self, seen: _Seen | None) -> tuple[Numbers, Block | None]:
        if seen is None or seen.found.X_range is None or seen.found.sums is None:
            return {}, None
        found, inspector = seen.found, self.inspector
        assert found.sums is not None
        extras = join_blocks(found.extras).arrays() if found.extras else {}
        numbers = {
            "recipe": [REVISION, DEFAULT_SEED, inspector.extras.size, inspector.absent is None],
            "digest": np.uint64(seen.digest % 2**64),
            "first_row": min(found.first_rows),
            "absent": np.array(next(iter(found.blank)), np.int64),
            "level_keys": found.X.keys,
            "level_counts": found.X.counts,
            "X_range": found.X_range,
            "y_range": found.y_range,
            "sums": found.sums,
            **{f"X_{name}": value for name, value in vars(found.X.moments).items()},
            **{f"y_{name}": value for name, value in vars(found.y).items()},
            **{f"fault_{name}": value for name, value in vars(found.faults).items()},
            **{f"extra_{name}": value for name, value in extras.items()},
        }
        arrays = {name: np.array(value, order="C") for name, value in numbers.items()}
        return arrays, join_blocks(seen.picked) if seen.picked else None


@dataclass(frozen=True)
class StoredFindings:
    """What `to_zarr` found in the very rows that a fit was given."""

    summary: Summary
    numbers: Numbers
    rows: Rows

    @classmethod
    def of(cls, rows: Rows, absent: tuple[int, ...] | None) -> "StoredFindings | None":
        if rows.summary is None:
            return None
        record = cls(rows.summary, rows.summary.numbers(), rows)
        revision, _, _, as_field = record.numbers["recipe"][:4].tolist()
        levels = [own for role in rows.summary.declared.values() for own in role.values()]
        if revision != REVISION or not all(own.has_own_codes() for own in levels):
            return None
        # Whether the columns are the cells of a field matters only if there are gaps.
        gaps = len(record.numbers["absent"]) or record.numbers["fault_incomplete_rows"]
        return None if gaps and as_field != (absent is None) else record

    @property
    def fingerprint(self) -> Fingerprint:
        least, greatest = self.numbers["y_range"][:, 0]
        expected = Fingerprint.of(ColumnSums(*self.numbers["sums"]), least, greatest)
        return replace(expected, error=self.summary.altered)

    def recall(self, inspector: Inspector) -> Findings | None:
        """What the inspector would find, or None if only a read can tell."""
        numbers, rows = self.numbers, self.rows
        X, y = (Moments(*self._fields(role, ("weight", "mean", "scatter"))) for role in "Xy")
        faults = Faults(*self._fields("fault", tuple(vars(Faults()))))
        levels, y_levels = self.summary.declared["X"], self.summary.declared["y"]
        if (
            numbers["recipe"][1:3].tolist() != [inspector.extras.seed, inspector.extras.size]
            or inspector.sampler.takes_all
            or (X.scatter.ndim == 1 and not inspector.diagonal)
            or inspector.classes not in ("auto", bool(y_levels))
        ):
            return None

        absent = tuple(numbers["absent"].tolist())
        sampler = Sampler((rows.shape,), inspector.extras.size, inspector.extras.seed)
        even = replace(
            self.summary.pilot(), numbers=sampler.pick(0)[1], levels=levels, y_levels=y_levels
        )
        even = zero_cells(absent, even)
        n_unusable = faults.incomplete_rows + faults.weightless_rows + faults.negative_weights
        if n_unusable:
            even = even.take(find_faults(even)[1])
        if _digest(even) % 2**64 != int(numbers["digest"]):
            raise self.summary.altered()
        extra = {name: numbers.get(f"extra_{name}") for name in _BLOCK_FIELDS}
        extras = [replace(even, **extra)] if "extra_X" in numbers else []  # type: ignore[arg-type]
        if len(even) + sum(map(len, extras)) >= rows.n_rows - n_unusable:
            return None  # the fit might hold every row, and never look at the chunks
        X = replace(X, scatter=X.squares) if inspector.diagonal else X
        return Findings(
            X=LevelMoments(X, numbers["level_keys"], numbers["level_counts"]),
            y=y,
            X_range=Extremes(*numbers["X_range"]),
            y_range=Extremes(*numbers["y_range"]),
            levels=all_levels(even),
            faults=faults,
            sums=ColumnSums(*numbers["sums"]),
            first_rows=[int(numbers["first_row"])],
            blank={absent: 1},
            samples=[even] if len(even) else [],
            extras=extras,
        )

    def _fields(self, prefix: str, names: tuple[str, ...]) -> list:
        found = (self.numbers[f"{prefix}_{name}"] for name in names)
        return [values if values.ndim else values.item() for values in found]


def _digest(block: Block) -> int:
    """A sum of the values' bits, modulo 2⁶⁴, that ties each row to its number."""
    assert block.numbers is not None
    bits = sum(
        np.einsum("ij->i", values.reshape(len(block), -1).view(np.uint64))
        for values in block.arrays().values()
        if len(block)
    )
    return int(np.sum(bits * (2 * block.numbers + 1).view(np.uint64), dtype=np.uint64))
