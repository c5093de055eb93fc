"""Keep what is known of a table's columns: their names or other labels, and factors' levels."""

from collections import UserString
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..inputs.headings import Headings, as_text
from ..inputs.labelled import LEVELS
from ..inputs.levels import Levels
from .sealed import SealedArray, Unsealed

_LEVEL_ARRAYS = {"feature": LEVELS, "response": f"response_{LEVELS}"}
_ANY_LABEL = "label"  # in place of a dtype, for labels that we have only the text of


def write_labels(store: Unsealed, axis: str, names: np.ndarray | None, headings: Headings) -> None:
    """Label the columns along `axis`, which is "feature" or "response"."""
    if names is not None:
        store.write(axis, (axis,), names, {})
        return
    field = len(headings.shape) > 1
    dims = headings.dims if field else (axis,)
    rename = dict(zip(headings.dims, dims, strict=False))
    coords = {
        rename.get(name, name): (tuple(rename[dim] for dim in along), values, dtype)
        for name, (along, values, dtype) in headings.coords.items()
    }
    for dim, labels in zip(dims, headings.labels, strict=True):
        exact = dim in coords and coords[dim][1].dtype != object
        if labels is not None and not exact and headings.keys() is not None:
            coords[dim] = ((dim,), np.array(labels, object), "object" if field else _ANY_LABEL)
    if field:
        store.attrs["field"] = list(zip(dims, headings.shape, strict=True))
    # Numbered, as arrays are folders and the user's names could be anything.
    for number, (name, (along, values, dtype)) in enumerate(coords.items()):
        store.write(f"{axis}_label_{number}", along, values, {"name": name, "type": dtype})


def write_levels(
    store: Unsealed, axis: str, shape: tuple[int, ...], levels: dict[int, Levels]
) -> None:
    """The shape is () for a y of one dimension."""
    if levels:
        texts = np.full(shape, "", dtype=object)
        for column, own in levels.items():
            texts.flat[column] = own.to_json()
        store.write(_LEVEL_ARRAYS[axis], (axis,) * len(shape), texts, {})


def read_coordinates(
    arrays: dict[str, SealedArray], axis: str, sizes: dict[str, int]
) -> dict[str, Any]:
    """The coordinates of the columns along `axis`, which come back with the dimensions `sizes`."""
    coords: dict[str, Any] = {}
    for key, array in arrays.items():
        if key == axis:
            coords[axis] = (axis, array.load())
        elif key == _LEVEL_ARRAYS[axis]:
            coords[LEVELS] = (tuple(sizes), array.load().reshape(tuple(sizes.values())))
        elif key.startswith(f"{axis}_label_"):
            values, dtype = array.load(), array.attrs["type"]
            values = _parse(values) if dtype == _ANY_LABEL else values.astype(dtype)
            coords[array.attrs["name"]] = (array.dims, values)
    return coords


def _parse(texts: np.ndarray) -> np.ndarray:
    """Labels that read as these texts but are not text, which would make them feature names."""
    for parse in (pd.to_numeric, lambda values: pd.to_datetime(values, format="ISO8601")):
        with suppress(ValueError):
            if as_text(labels := parse(texts)) == tuple(texts):
                return np.asarray(labels)
    return np.fromiter(map(UserString, texts), object, len(texts))
