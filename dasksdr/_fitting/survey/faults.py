"""Count the values that a fit cannot use, and tell the user what to do about them."""

from dataclasses import dataclass

import numpy as np

from ..._data.graph.block import Block
from ..._data.graph.rows import Rows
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
        rows, columns = np.divmod(np.flatnonzero(~np.isfinite(values)), width)
        is_nan = np.isnan(values[rows, columns])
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


def name_columns(positions: np.ndarray, names: np.ndarray | None) -> str:
    """A short list of columns for a message, by name where they have names."""
    return _shorten([_label(position, names) for position in positions])


def _locate(counts: np.ndarray | int, rows: Rows) -> str:
    places = [f"X column {_label(j, rows.feature_names)}" for j in range(rows.n_features)]
    places += [
        "y" if rows.n_responses == 1 else f"y column {_label(j, rows.response_names)}"
        for j in range(rows.n_responses)
    ]
    places += ["sample_weight", "groups"]
    counts = np.asarray(counts)
    worst_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return _shorten([f"{counts[j]:,} in {places[j]}" for j in worst_first])


def _label(position: int, names: np.ndarray | None) -> str:
    return str(position) if names is None else repr(str(names[position]))


def _shorten(items: list[str]) -> str:
    rest = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
