"""Write any supported input once as a 2-D Zarr store that is fast to fit on."""

from typing import Any

import numpy as np
import xarray as xr

from ..graph.rows import Rows
from ..inputs.labelled import LEVELS, declared_levels
from .attached import COORDINATES, STORED_GROUPS, STORED_WEIGHT
from .columns import read_coordinates, write_labels, write_levels
from .location import Location, PathLike
from .sealed import open_sealed, writing
from .summary import Summary, write_numbers
from .writer import Observer, write_rows

CHUNK_BYTES = 16_000_000
_OPTIONAL = {"weight": (STORED_WEIGHT, "float64"), "groups": (STORED_GROUPS, "uint64")}


def write_table(
    location: Location, rows: Rows, fields: list[str], observer: Observer, *, overwrite: bool
) -> None:
    """Write X, y and these other `fields` of the blocks, and what the `observer` makes of them."""
    n, p, k = rows.n_rows, rows.n_features, rows.n_responses
    size = min(n, max(1, CHUNK_BYTES // (8 * (p + k))))
    extras = {field: _OPTIONAL[field] for field in fields}
    # With this attribute, xarray too attaches them to X and y.
    attrs = {"coordinates": " ".join(name for name, _ in extras.values())} if extras else {}
    with writing(location, "data", attrs, overwrite=overwrite) as sealed:
        dtype = np.float32 if rows.single_precision else np.float64
        arrays = {"X": sealed.create("X", ("sample", "feature"), (n, p), dtype, (size, p), {})}
        write_labels(sealed, "feature", rows.feature_names, rows.headings)
        if rows.y_is_1d:
            named = {} if rows.response_names is None else {"long_name": rows.response_names[0]}
            arrays["y"] = sealed.create("y", ("sample",), (n,), np.float64, (size,), named)
        else:
            dims = ("sample", "response")
            arrays["y"] = sealed.create("y", dims, (n, k), np.float64, (size, k), {})
            write_labels(sealed, "response", rows.response_names, rows.y_headings)
        for field, (name, kind) in extras.items():
            arrays[field] = sealed.create(name, ("sample",), (n,), kind, (size,), {})

        contents, numbers = write_rows(rows, sealed, arrays, observer)
        if numbers:
            write_numbers(sealed, numbers)
        write_levels(sealed, "feature", (p,), contents["X"].levels)
        write_levels(sealed, "response", arrays["y"].shape[1:], contents["y"].levels)
        if contents["X"].levels:
            sealed.attrs["coordinates"] = f"{attrs.get('coordinates', '')} {LEVELS}".strip()
        # Whole numbers and truth values may be class labels, which a classifier gives back.
        if (
            k == 1
            and rows.y_dtype is not None
            and not contents["y"].gaps
            and rows.y_dtype.kind != "f"
        ):
            sealed.attrs["y_type"] = "bool" if rows.y_dtype.kind == "b" else "int64"


def open_zarr(
    store: PathLike,
    *,
    sample_weight: bool = True,
    groups: bool = True,
    storage_options: dict[str, Any] | None = None,
) -> tuple[xr.DataArray, xr.DataArray]:
    """Open a store written by `to_zarr` as lazy ``(X, y)``.

    X has dimensions ``(sample, feature)``, and y ``(sample,)`` or ``(sample, response)``. An
    interrupted write is an error here; a lost or corrupt chunk is one when it is read.

    Factors and class labels come as codes, with their labels in the coordinate ``levels``. A field
    with several dimensions of features has those in place of ``feature``.

    Stored weights and groups are the coordinates ``stored_weight`` and ``stored_groups`` of both X
    and y. They follow any selection of rows, and ``fit`` uses them.

    Parameters
    ----------
    store
        A path or fsspec URL that every worker can reach.
    sample_weight, groups
        False leaves out the stored weights or groups.
    storage_options
        Passed to the fsspec file system.
    """
    arrays, attrs = open_sealed(Location.of(store, storage_options), "data")
    wanted = {"sample_weight": sample_weight, "groups": groups}
    attached = {
        name: ("sample", arrays[name].to_dask())
        for role, name in COORDINATES.items()
        if wanted[role] and name in arrays
    }

    def labelled(name: str, axis: str, field: Any = None, dtype: str | None = None) -> xr.DataArray:
        array = arrays[name]
        sizes = dict(field or zip(array.dims[1:], array.shape[1:], strict=True))
        values = array.to_dask()
        values = values.reshape(-1, *sizes.values()) if field else values
        values = values.astype(dtype) if dtype else values
        coords = read_coordinates(arrays, axis, sizes) | attached
        result = xr.DataArray(values, coords, ("sample", *sizes))
        result.name = array.attrs.get("long_name")  # xarray would take the name of the Dask array
        return result

    X = labelled("X", "feature", field=attrs.get("field"))
    y = labelled("y", "response", dtype=attrs.get("y_type"))
    # What was left out has no name, so the summary then matches no arguments.
    names = {"X": X.data.name, "y": y.data.name} | {
        role: attached[name][1].name if name in attached else ""
        for role, name in COORDINATES.items()
        if name in arrays
    }
    declared = {"X": declared_levels(X, X.dims[1:]), "y": declared_levels(y, y.dims[1:])}
    arrays["X"].summary = Summary.of(arrays, names, declared)
    return X, y
