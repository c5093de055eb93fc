"""Put what a fit says about each cell of a field back on the field's own grid."""

import numpy as np
import xarray as xr

from .._data.inputs.encoding import Encoding


def is_field(encoding: Encoding) -> bool:
    """Whether the features had a grid or coordinates, rather than names or nothing."""
    headings = encoding.headings
    described = len(headings.dims) > 1 or headings.coords or encoding.absent
    return bool(headings.dims and described and not encoding.levels)


def field_coords(encoding: Encoding) -> dict[str, xr.Variable]:
    coords = encoding.headings.coords.items()
    return {name: xr.Variable(dims, values.astype(dtype)) for name, (dims, values, dtype) in coords}


def unflatten(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    """From columns along the last axis to the field's shape, with NaN in the absent cells."""
    cells = np.full((*values.shape[:-1], encoding.n_features), np.nan)
    cells[..., encoding.feature_of] = values
    return cells.reshape(*values.shape[:-1], *encoding.headings.shape)


def on_field(dataset: xr.Dataset, encoding: Encoding) -> xr.Dataset:
    """With the field's dimensions in place of ``feature``. Its names win over the model's."""
    if not is_field(encoding):
        return dataset
    dims, coords = encoding.headings.dims, field_coords(encoding)
    saved_coords = [name for name in dataset.data_vars if str(name).startswith("encoding_")]
    dataset = dataset.drop_vars(["feature", *saved_coords])
    clashes = {*dims, *coords} & {*dataset.dims, *dataset.variables} - {"feature"}
    dataset = dataset.rename({name: f"{name}_" for name in clashes})
    variables = {}
    for name, variable in dataset.data_vars.variables.items():
        if "feature" in variable.dims:
            variable = variable.transpose(..., "feature")
            values = unflatten(variable.values, encoding)
            variable = xr.Variable((*variable.dims[:-1], *dims), values)
        variables[name] = variable
    return xr.Dataset(variables, {**dataset.coords.variables, **coords}, dataset.attrs)
