"""Keep a small Dataset, such as a fitted model, in a sealed Zarr store."""

from typing import Any

import xarray as xr

from .location import Location, PathLike
from .sealed import open_sealed, writing

_COORDINATES = "coordinates"  # the attribute in which xarray, too, looks for their names


def write_model(
    dataset: xr.Dataset,
    path: PathLike,
    *,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write arrays of numbers or text, and attributes that JSON can hold."""
    attrs = dict(dataset.attrs)
    if auxiliary := [str(name) for name in dataset.coords if name not in dataset.dims]:
        attrs[_COORDINATES] = " ".join(auxiliary)
    location = Location.of(path, storage_options)
    with writing(location, "model", attrs, overwrite=overwrite) as sealed:
        for name, variable in dataset.variables.items():
            sealed.write(str(name), variable.dims, variable.values, variable.attrs)


def read_model(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> xr.Dataset:
    """Read the Dataset into memory. Its variables come back in alphabetical order."""
    arrays, attrs = open_sealed(Location.of(path, storage_options), "model")
    auxiliary = attrs.pop(_COORDINATES, "").split()
    variables = {name: (array.dims, array.load(), array.attrs) for name, array in arrays.items()}
    return xr.Dataset(variables, attrs=attrs).set_coords(auxiliary)
