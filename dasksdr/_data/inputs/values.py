"""Turn values in memory into numbers, or into codes for group labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

Dtypes = Iterable[tuple[Any, Any]]  # (column name, dtype); the name is None for a whole array

MISSING_GROUP = np.uint64(0)  # the code of None, NaN, NaT and NA; all other codes are odd

# What pandas calls the contents of an object array that we read as numbers.
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


def check_dtypes(role: str, dtypes: Dtypes) -> None:
    """Refuse columns that cannot hold numbers."""
    refused = {name: dtype for name, dtype in dtypes if not _may_be_numeric(dtype)}
    if refused:
        raise _not_numeric(role, refused)


def fit_float32(dtypes: Dtypes) -> bool:
    return all(isinstance(d, np.dtype) and np.can_cast(d, np.float32) for _, d in dtypes)


def _may_be_numeric(dtype: Any) -> bool:
    # Objects and categories, such as Parquet's partition columns, are judged when they are read.
    return dtype.kind in "biuf" or str(dtype).startswith(("object", "category", "decimal"))


def _not_numeric(role: str, kinds: dict[Any, Any]) -> ValueError:
    found = ", ".join(
        f"values of type {kind}" if name is None else f"column {name!r} ({kind})"
        for name, kind in kinds.items()
    )
    if any("complex" in str(kind) for kind in kinds.values()):
        return ValueError(f"Complex data not supported: {role} has {found}.")
    example = " A two-class y can be given as y == 'yes'." if role == "y" else ""
    return ValueError(
        f"{role} must hold numbers, but it has {found}. Drop text and dates or encode them, "
        f"for example with pandas.get_dummies or as days since a fixed date.{example}"
    )


def as_numbers(values: Any, role: str, name: Any = None) -> np.ndarray:
    """A dense array of any numeric dtype, with NaN for missing values; a view if possible."""
    if isinstance(values, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in values.dtypes):
            return values.to_numpy()
        return np.array([as_numbers(column, role) for _, column in values.items()]).T
    if isinstance(values, pd.Series):
        check_dtypes(role, [(values.name, values.dtype)])
        if values.dtype.kind in "biuf":
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        return as_numbers(values.to_numpy(), role, values.name)
    if sparse.issparse(values):
        return values.toarray(order="C")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_numbers(values.data, role, name))
    values = np.asarray(values)
    check_dtypes(role, [(name, values.dtype)])
    if values.dtype != object:
        return values
    values = np.where(pd.isna(values), np.nan, values)
    kind = pd.api.types.infer_dtype(values.ravel())
    # NumPy would parse text such as "007". Other objects that are not numbers raise by themselves.
    if kind not in _NUMERIC_OBJECTS and (
        not kind.startswith("mixed") or any(isinstance(v, str | bytes) for v in values.flat)
    ):
        raise _not_numeric(role, {name: kind})
    return values.astype(np.float64)


def as_codes(labels: Any) -> np.ndarray:
    """A uint64 for each label that depends on nothing else, so that all chunks agree on it."""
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
    codes = np.append(_hash(np.asarray(distinct)) | np.uint64(1), MISSING_GROUP)
    return codes[positions].reshape(shape)


def _hash(labels: np.ndarray) -> np.ndarray:
    """Equal labels hash alike in any dtype: one NaN turns a partition's integers into floats."""
    if labels.dtype.kind in "biu":
        return pd.util.hash_array(labels.astype(np.int64))
    if labels.dtype.kind == "f":
        whole = (labels == np.round(labels)) & (np.abs(labels) < 2.0**63)
        integers = np.where(whole, labels, 0).astype(np.int64)
        return np.where(whole, _hash(integers), pd.util.hash_array(labels.astype(np.float64)))
    if labels.dtype.kind in "mM":
        return _hash(labels.astype(f"{labels.dtype.kind}8[ns]").view(np.int64))
    text = np.array([str(label) for label in labels], dtype=object)
    codes = pd.util.hash_array(text, categorize=False)
    for types, dtype in ((int | np.integer, np.int64), (float | np.floating, np.float64)):
        numeric = np.array([isinstance(v, types) and abs(v) < 2**63 for v in labels], dtype=bool)
        codes[numeric] = _hash(labels[numeric].astype(dtype))
    return codes
