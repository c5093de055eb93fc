"""Describe xarray objects as tables."""

from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import xarray as xr

from ..stores.stored import guard_stores
from .table import LABELLED, Part, Table, text_names
from .values import check_dtypes, fit_float32

Labelled = xr.DataArray | xr.Dataset
Dims = tuple[Hashable, ...]
SampleDims = Hashable | Sequence[Hashable] | None


def dims_of(data: Labelled) -> Dims:
    """The dimensions of the values, in their order; a Dataset may have others in coordinates."""
    if isinstance(data, xr.DataArray):
        return data.dims
    by_rank = sorted(data.data_vars.values(), key=lambda variable: -variable.ndim)
    return tuple(dict.fromkeys(dim for variable in by_rank for dim in variable.dims))


def find_sample_dims(X: Labelled, sample_dims: SampleDims, y: Any = None) -> Dims:
    """The dimensions asked for, or else those that y shares with X, or else X's leading ones."""
    own = dims_of(X)
    if sample_dims is not None:
        return tuple(sample_dims) if isinstance(sample_dims, list | tuple) else (sample_dims,)
    if not isinstance(y, LABELLED):
        return own if isinstance(X, xr.Dataset) else own[:-1] or own
    shared = tuple(dim for dim in dims_of(y) if dim in own)
    if not shared:
        raise ValueError(
            f"X has dimensions {own} and y has {dims_of(y)}, with none in common. "
            "Rename the sample dimensions of one to match the other."
        )
    return shared


def sample_sizes(dims: Dims, arguments: dict[str, Labelled]) -> dict[Hashable, int]:
    """The length of each sample dimension, on whose coordinates all arguments must agree."""
    sizes = {}
    for dim in dims:
        holders = [(role, data) for role, data in arguments.items() if dim in data.dims]
        if not holders:
            raise ValueError(
                f"sample_dims names {dim!r}, but the dimensions of X are {dims_of(arguments['X'])}."
            )
        sizes[dim] = holders[0][1].sizes[dim]
        indexes = [(role, data.indexes[dim]) for role, data in holders if dim in data.indexes]
        differing = [(holders[0][0], role) for role, d in holders if d.sizes[dim] != sizes[dim]]
        differing += [(indexes[0][0], role) for role, i in indexes if not i.equals(indexes[0][1])]
        if differing:
            first, second = differing[0]
            raise ValueError(
                f"The coordinates of {first} and {second} do not match along {dim!r}. Align them "
                f"first, for example with xarray.align({first}, {second}, join='inner')."
            )
    return sizes


def labelled_table(data: Labelled, role: str, sizes: dict[Hashable, int]) -> Table:
    """A column for each variable of a Dataset, or along the one other dimension of a DataArray."""
    dims, shape = tuple(sizes), tuple(sizes.values())
    others = [dim for dim in dims_of(data) if dim not in dims]
    if isinstance(data, xr.Dataset):
        if others:
            raise ValueError(
                f"Variables of {role} have dimensions {others} besides the sample dimensions "
                f"{dims}. Add them to sample_dims, or make one variable for each feature."
            )
        if not data.data_vars:
            raise ValueError(f"{role} is a Dataset with no variables.")
        parts = tuple(_part(variable, role, (*dims, None)) for variable in data.data_vars.values())
        single = fit_float32(data.dtypes.items())
        return Table(role, parts, shape, text_names(data.data_vars), single_precision=single)

    if len(others) > 1 or (role == "X" and not others):
        raise ValueError(
            f"{role} has dimensions {data.dims}, and needs one for its columns besides the sample "
            f"dimensions {dims}. Pass sample_dims, use expand_dims for a single feature, or stack "
            "several feature dimensions into one."
        )
    if not others:
        return Table(
            role, (_part(data, role, (*dims, None)),), shape, text_names([data.name]), True
        )
    names = text_names(data.indexes.get(others[0], ()))
    part = _part(data, role, (*dims, others[0]))
    return Table(role, (part,), shape, names, single_precision=fit_float32([(None, data.dtype)]))


def _part(variable: xr.DataArray, role: str, dims: Dims) -> Part:
    if role != "groups":
        check_dtypes(role, [(variable.name, variable.dtype)])
    data = guard_stores(variable.data) if isinstance(variable.data, da.Array) else variable.values
    axes = tuple(variable.dims.index(dim) if dim in variable.dims else None for dim in dims)
    return Part(data, axes, variable.sizes.get(dims[-1], 1), variable.name)
