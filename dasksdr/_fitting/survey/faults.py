"""Count the values that a fit cannot use, and tell the user what to do about them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._data.graph.block import Block
from ..._data.graph.rows import Rows
from ..._data.graph.sparse_rows import not_finite
from ..._data.inputs.encoding import Encoding
from ..._data.inputs.levels import CODES
from ..._data.inputs.values import MISSING_GROUP

_MAX_LISTED = 10


@dataclass(frozen=True)
class Faults:
    """Counts that add across blocks. The arrays run over X's columns, y's, weights and groups."""

    nan: np.ndarray | int = 0
    infinite: np.ndarray | int = 0
    negative_weights: int = 0
    incomplete_rows: int = 0
    weightless_rows: int = 0  # complete, but of zero weight


@dataclass(frozen=True)
class Places:
    """What messages call the columns of X and y. By index, those of y follow those of X."""

    n_features: int
    n_responses: int
    feature_names: np.ndarray | None
    response_names: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows) -> "Places":
        return cls(rows.n_features, rows.n_responses, rows.feature_names, rows.response_names)

    def X(self, column: int) -> str:
        return f"X column {_label(column, self.feature_names)}"

    def y(self, column: int) -> str:
        return "y" if self.n_responses == 1 else f"y column {_label(column, self.response_names)}"

    def __getitem__(self, column: int) -> str:
        return self.X(column) if column < self.n_features else self.y(column - self.n_features)


def find_faults(block: Block) -> tuple[Faults, np.ndarray]:
    """The faults of a block, and a mask of the rows that have none."""
    weight = np.ones(len(block)) if block.weight is None else block.weight
    groups = np.zeros(len(block))
    if block.groups is not None:
        groups[block.groups == MISSING_GROUP] = np.nan
    complete = np.ones(len(block), dtype=bool)
    nan, infinite = [], []
    for values in (block.X, block.y, weight[:, None], groups[:, None]):
        width = values.shape[1]
        rows, columns, bad = not_finite(values)
        is_nan = np.isnan(bad)
        nan.append(np.bincount(columns[is_nan], minlength=width))
        infinite.append(np.bincount(columns[~is_nan], minlength=width))
        complete[rows] = False
    faults = Faults(
        np.concatenate(nan),
        np.concatenate(infinite),
        negative_weights=int(np.sum(weight < 0)),
        incomplete_rows=int(np.sum(~complete)),
        weightless_rows=int(np.sum(complete & (weight == 0))),
    )
    return faults, complete & (weight > 0)


def refuse_faults(faults: Faults, rows: Rows, missing: str) -> None:
    """Raise unless the faults can be left out, and some rows remain."""
    if np.any(faults.infinite):
        raise ValueError(
            f"Input contains infinity: {_locate(faults.infinite, rows)}. Replace those values, "
            "or set them to NaN and use missing='drop'."
        )
    if faults.negative_weights:
        raise ValueError(
            f"Negative values in sample_weight, in {faults.negative_weights:,} row(s). "
            "Weights must be positive, or zero to leave a row out."
        )
    if faults.incomplete_rows and missing == "raise":
        raise ValueError(
            f"Input contains NaN: {_locate(faults.nan, rows)}. Fill them in, or use "
            f"missing='drop' to leave out {faults.incomplete_rows:,} of the {rows.n_rows:,} rows."
        )
    if faults.incomplete_rows == rows.n_rows:
        raise ValueError(
            f"No rows are left, as all {rows.n_rows:,} contain NaN: {_locate(faults.nan, rows)}. "
            "Remove or fill in the columns that are mostly missing."
        )
    if faults.incomplete_rows + faults.weightless_rows == rows.n_rows:
        raise ValueError(
            "No rows are left, as sample_weight is zero for every complete row. "
            "Give some rows a positive weight."
        )


def refuse_bare_codes(place: Callable[[int], str], ranges: np.ndarray) -> None:
    """For numeric columns with these `ranges` (2, p)."""
    for j in np.flatnonzero((ranges[0] >= CODES[0]) & (ranges[1] < CODES[1])).tolist():
        raise ValueError(
            f"{place(j)} holds the codes of a stored factor without their labels, as .values and "
            ".data give them. Pass the DataArray from open_zarr itself, with its 'levels' "
            "coordinate; .compute() loads it and keeps that."
        )


def refuse_degenerate(
    places: Places,
    encoding: Encoding,
    n_samples: int,
    X_squares: np.ndarray,
    y_squares: np.ndarray,
    classes: np.ndarray | None,
) -> None:
    """Raise unless X and y vary, by these sums of squares about their means."""
    if n_samples == 1:
        raise ValueError("Found only 1 sample that can be used. A fit needs more rows.")
    for role, values, positions, names in [
        ("X", X_squares, encoding.feature_of, places.feature_names),
        ("y", y_squares, np.arange(len(y_squares)), places.response_names),
    ]:
        if not np.isfinite(values).all():
            columns = name_columns(positions[~np.isfinite(values)], names)
            raise ValueError(
                f"The values in column(s) {columns} of {role} are too large to square in float64. "
                "Rescale them, or set them to NaN if they stand for missing values."
            )
    if not y_squares.any():
        state = (
            "is constant" if classes is None else f"has only one class, {classes.tolist()[0]!r},"
        )
        raise ValueError(
            f"y {state} over the {n_samples:,} rows used, so there is nothing to predict. "
            "Pass a response that varies."
        )
    if not X_squares.any():
        raise ValueError(
            f"Every column of X is constant over the {n_samples:,} rows used. "
            "Pass features that vary."
        )


def name_columns(positions: np.ndarray, names: np.ndarray | None) -> str:
    """A short list of columns for a message, by name where they have names."""
    return _shorten([_label(position, names) for position in positions])


def _locate(counts: np.ndarray | int, rows: Rows) -> str:
    named = Places.of(rows)
    places = [named[j] for j in range(rows.n_features + rows.n_responses)]
    places += ["sample_weight", "groups"]
    counts = np.asarray(counts)
    worst_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return _shorten([f"{counts[j]:,} in {places[j]}" for j in worst_first])


def _label(position: int, names: np.ndarray | None) -> str:
    return str(position) if names is None else repr(str(names[position]))


def _shorten(items: list[str]) -> str:
    rest = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
