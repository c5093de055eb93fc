"""Turn values in memory into numbers: as they are, or as codes for labels."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..graph.sparse_rows import SparseRows
from ..stores.attached import STORED_GROUPS
from .levels import Levels, factorise, hash_labels

Dtypes = Iterable[tuple[Any, Any]]  # (column name, dtype); the name is None for a whole array
Numbers = tuple[np.ndarray, dict[int, Levels]]  # with the levels of the columns that hold codes

MISSING_GROUP = np.uint64(0)  # the code of None, NaN, NaT and NA; all other codes are odd
LABELLED_ROLES = ("X", "y")  # the arguments that may hold text or categories
DATES_REMEDY = (
    "Convert dates to numbers, such as days since a fixed date with (dates - start).dt.days, or "
    "parts such as dates.dt.month. For durations, use .dt.total_seconds()."
)

# What pandas calls the contents of an object array that we read as numbers.
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True, eq=False)
class ChunkReader:
    """What it takes to read the chunks of one array or frame."""

    role: str
    name: Hashable = None
    columns: pd.Index | None = None  # of a Dask frame, whose partitions may be in another order
    declared: dict[int, Levels] = field(default_factory=dict)  # columns that are stored as codes

    def __call__(self, piece: Any, column_axis: int | None, first_column: int = 0) -> Numbers:
        """A dense array of any numeric dtype, with NaN for missing values; a view if possible."""
        if self.role == "groups":
            return piece if self.name == STORED_GROUPS else as_codes(piece), {}
        if isinstance(piece, pd.DataFrame):
            return self._frame(piece)
        if isinstance(piece, pd.Series):
            return self._join([self._column(piece.array, piece.name)], None)
        if isinstance(piece, pd.api.extensions.ExtensionArray):
            return self._join([self._column(piece, self.name)], None)
        if sparse.issparse(piece):
            return piece.toarray(order="C"), {}
        if isinstance(piece, np.ma.MaskedArray):
            missing: Any = np.nan if piece.dtype.kind in "biuf" else None
            piece = np.where(np.ma.getmaskarray(piece), missing, piece.data)
        piece = np.asarray(piece)
        if piece.dtype.kind in "biuf" and not self.declared:
            return piece, {}
        columns = [piece] if column_axis is None else np.moveaxis(piece, column_axis, 0)
        if piece.dtype == np.float64 and self._keeps_codes:  # as stored, which needs no copy
            own = {j - first_column: levels for j, levels in self.declared.items()}
            own = {j: levels for j, levels in own.items() if 0 <= j < len(columns)}
            for j, levels in own.items():
                self._positions(columns[j].ravel(), levels)
            return piece, own
        read = [
            self._column(column.ravel(), self.name, self.declared.get(j))
            for j, column in enumerate(columns, first_column)
        ]
        return self._join([(v.reshape(columns[0].shape), found) for v, found in read], column_axis)

    def _frame(self, frame: pd.DataFrame) -> Numbers:
        if self.columns is not None and not frame.columns.equals(self.columns):
            if not frame.columns.is_unique or set(frame.columns) != set(self.columns):
                raise ValueError(
                    f"A partition of {self.role} has the columns {list(frame.columns)} where "
                    f"{list(self.columns)} were expected. Give every file the same columns."
                )
            frame = frame[self.columns]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
            return frame.to_numpy(), {}
        values, levels = self._join([self._column(c.array, name) for name, c in frame.items()], 0)
        return values.T, levels

    def _column(
        self, column: Any, name: Hashable, declared: Levels | None = None
    ) -> tuple[np.ndarray, Levels | None]:
        if declared is not None:
            return self._recode(column, declared)
        if isinstance(column, pd.arrays.NumpyExtensionArray):
            column = np.asarray(column)
        check_dtypes(self.role, [(name, column.dtype)])
        if column.dtype.kind in "biuf":
            if isinstance(column, np.ndarray):
                return column, None
            return column.to_numpy(dtype=np.float64, na_value=np.nan), None
        if self.role in LABELLED_ROLES and holds_labels(column):
            if str(column.dtype).startswith("dictionary"):
                column = column.__arrow_array__().to_pandas().array
            return factorise(column)
        return objects_as_numbers(np.asarray(column, dtype=object), self.role, name), None

    @cached_property
    def _keeps_codes(self) -> bool:
        return all(levels.has_own_codes() for levels in self.declared.values())

    def _recode(self, column: np.ndarray, declared: Levels) -> tuple[np.ndarray, Levels]:
        levels = Levels.of(declared.labels.tolist(), declared.categorical)
        return np.append(levels.codes, np.nan)[self._positions(column, declared)], levels

    def _positions(self, column: np.ndarray, declared: Levels) -> np.ndarray:
        positions = declared.positions(column)
        if np.any((positions < 0) & ~np.isnan(column)):
            raise ValueError(
                f"A column of {self.role} has values that its 'levels' coordinate does not list. "
                "Leave the codes of factors as they were stored."
            )
        return positions

    @staticmethod
    def _join(columns: list[tuple[np.ndarray, Levels | None]], axis: int | None) -> Numbers:
        arrays = [values for values, _ in columns]
        levels = {j: found for j, (_, found) in enumerate(columns) if found is not None}
        return arrays[0] if axis is None else np.stack(arrays, axis), levels


def check_dtypes(role: str, dtypes: Dtypes) -> None:
    """Refuse columns that can hold neither numbers nor labels."""
    refused = {name: dtype for name, dtype in dtypes if not _is_readable(dtype, role)}
    if refused:
        raise _not_numeric(role, refused)


def fit_float32(dtypes: Dtypes) -> bool:
    return all(isinstance(d, np.dtype) and np.can_cast(d, np.float32) for _, d in dtypes)


def _is_readable(dtype: Any, role: str) -> bool:
    # Objects and categories are judged when they are read.
    if dtype.kind in "biuf" or str(dtype).startswith(("object", "category", "decimal")):
        return True
    return role in LABELLED_ROLES and _is_text(dtype)


def _is_text(dtype: Any) -> bool:
    names = ("category", "dictionary", "str", "large_string")
    return dtype.kind in "UST" or str(dtype).startswith(names)


def holds_labels(values: Any) -> bool:
    """Whether these are categories or have any text, which is never parsed: "007" is not 7."""
    if values.dtype != object:
        return _is_text(values.dtype)
    kind = pd.api.types.infer_dtype(values.ravel())
    return kind in ("string", "bytes") or (
        kind.startswith("mixed") and any(isinstance(v, str | bytes) for v in values.flat)
    )


def objects_as_numbers(values: np.ndarray, role: str, name: Any = None) -> np.ndarray:
    values = np.where(pd.isna(values), np.nan, values)
    kind = pd.api.types.infer_dtype(values.ravel())
    # Mixed objects that are not numbers raise by themselves.
    if kind not in _NUMERIC_OBJECTS and (not kind.startswith("mixed") or holds_labels(values)):
        raise _not_numeric(role, {name: kind})
    return values.astype(np.float64)


def _not_numeric(role: str, kinds: dict[Any, Any]) -> ValueError:
    found = ", ".join(
        f"values of type {kind}" if name is None else f"column {name!r} ({kind})"
        for name, kind in kinds.items()
    )
    described = " ".join(map(str, kinds.values()))
    if "complex" in described:
        return ValueError(f"Complex data not supported: {role} has {found}.")
    dates = any(word in described for word in ("date", "time", "duration", "period"))
    wanted = "numbers, text or categories" if role in LABELLED_ROLES else "numbers"
    remedy = DATES_REMEDY if dates else "Convert or drop it."
    return ValueError(f"{role} must hold {wanted}, but it has {found}. {remedy}")


def rows_with_nan(values: np.ndarray) -> np.ndarray:
    """A mask of the rows of a 2-D array that hold NaN."""
    if isinstance(values, SparseRows):
        return values.with_values(np.isnan(values.matrix.data)) @ np.ones(values.shape[1]) > 0
    mask = np.zeros(len(values), dtype=bool)
    # Much faster than any(axis=1) on short rows.
    mask[np.flatnonzero(np.isnan(values)) // max(values.shape[1], 1)] = True
    return mask


def as_codes(labels: Any) -> np.ndarray:
    """A uint64 for each group label that depends on nothing else, so that all chunks agree."""
    if isinstance(labels, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(labels), MISSING_GROUP, as_codes(labels.data))
    shape = labels.shape
    if isinstance(labels, pd.DataFrame):
        labels = labels.iloc[:, 0]
    elif not isinstance(labels, pd.Series):
        labels = np.ravel(labels)
        if not labels.dtype.isnative:
            labels = labels.astype(labels.dtype.newbyteorder("="))
    positions, distinct = pd.factorize(labels)
    # Missing labels have position -1.
    codes = np.append(hash_labels(np.asarray(distinct)) | np.uint64(1), MISSING_GROUP)
    return codes[positions].reshape(shape)
