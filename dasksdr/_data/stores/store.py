"""Write any supported input once as a 2-D Zarr store that is fast to fit on."""

from typing import Any

import numpy as np
import xarray as xr

from ..inputs.containers import as_rows
from ..inputs.labelled import SampleDims
from .attached import COORDINATES, STORED_GROUPS, STORED_WEIGHT, with_attached
from .location import Location, PathLike
from .sealed import open_sealed, writing
from .writer import write_rows

CHUNK_BYTES = 16_000_000


def to_zarr(
    X: Any,
    y: Any,
    store: PathLike,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    sample_dims: SampleDims = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write X and y as a table of rows, in bounded memory.

    A fit reads its data several times, so this pays for data that are slow to read or to compute.
    Rows with NaN are kept. Indexes and the coordinates of the samples are not stored.

    Parameters
    ----------
    X, y
        Anything that an estimator's ``fit`` takes.
    store
        A path or fsspec URL that every worker can reach.
    sample_weight, groups
        As in ``fit``. Every fit on the store then uses them, without being told.
    sample_dims
        For xarray input, the dimensions that hold the samples; by default those of y.
    overwrite
        Replace a store that this function wrote. The old one stays whole until the new one is.
    storage_options
        Passed to the fsspec file system.
    """
    location = Location.of(store, storage_options)
    sample_weight = with_attached("sample_weight", sample_weight, X, y)
    groups = with_attached("groups", groups, X, y)
    rows = as_rows(X, y, sample_weight, groups, sample_dims=sample_dims)
    n, p, k = rows.n_rows, rows.n_features, rows.n_responses
    size = min(n, max(1, CHUNK_BYTES // (8 * (p + k))))
    extras = {}
    if sample_weight is not None:
        extras["weight"] = (STORED_WEIGHT, "float64")
    if groups is not None:
        extras["groups"] = (STORED_GROUPS, "uint64")
    # With this attribute, xarray too attaches them to X and y.
    attrs = {"coordinates": " ".join(name for name, _ in extras.values())} if extras else {}
    with writing(location, "data", attrs, overwrite=overwrite) as sealed:
        dtype = np.float32 if rows.single_precision else np.float64
        features = sealed.create("X", ("sample", "feature"), (n, p), dtype, (size, p), {})
        if rows.feature_names is not None:
            sealed.write("feature", ("feature",), rows.feature_names, {})
        if rows.y_is_1d:
            attrs = {} if rows.response_names is None else {"long_name": rows.response_names[0]}
            responses = sealed.create("y", ("sample",), (n,), np.float64, (size,), attrs)
        else:
            dims = ("sample", "response")
            responses = sealed.create("y", dims, (n, k), np.float64, (size, k), {})
            if rows.response_names is not None:
                sealed.write("response", ("response",), rows.response_names, {})
        arrays = {"X": features, "y": responses}
        for field, (name, kind) in extras.items():
            arrays[field] = sealed.create(name, ("sample",), (n,), kind, (size,), {})
        write_rows(rows, sealed, arrays)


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
    arrays, _ = open_sealed(Location.of(store, storage_options), "data")
    wanted = {"sample_weight": sample_weight, "groups": groups}
    attached = {
        name: ("sample", arrays[name].to_dask())
        for role, name in COORDINATES.items()
        if wanted[role] and name in arrays
    }

    def labelled(name: str) -> xr.DataArray:
        array = arrays[name]
        coords = {dim: arrays[dim].load() for dim in array.dims if dim in arrays}
        result = xr.DataArray(array.to_dask(), {**coords, **attached}, array.dims)
        result.name = array.attrs.get("long_name")  # xarray would take the name of the Dask array
        return result

    return labelled("X"), labelled("y")
