"""Describe xarray objects as tables."""

import math
from collections.abc import Hashable, Sequence
from itertools import takewhile
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from ..stores.stored import guard_stores
from .headings import Headings, as_text
from .levels import Levels
from .table import LABELLED, Part, Table, text_names
from .values import ChunkReader, check_dtypes, fit_float32

Labelled = xr.DataArray | xr.Dataset
Dims = tuple[Hashable, ...]
SampleDims = Hashable | Sequence[Hashable] | None

LEVELS = "levels"  # the coordinate in which columns of codes have their `Levels`, as JSON
VARIABLE = "variable"  # the dimension along which a Dataset of fields is joined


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
        most = own if isinstance(X, xr.Dataset) else own[:-1] or own
        # Of a field, a y without labels spans only the leading dimensions.
        shape = (len(y),) if isinstance(y, list | tuple) else getattr(y, "shape", ())
        fitting = takewhile(
            lambda pair: X.sizes[pair[0]] == pair[1], zip(most, shape, strict=False)
        )
        sized = all(isinstance(length, int) for length in shape)  # not so a Dask frame
        return (sized and tuple(dim for dim, _ in fitting)) or most
    shared = tuple(dim for dim in dims_of(y) if dim in own)
    if not shared:
        raise ValueError(
            f"X has dimensions {own} and y has {dims_of(y)}, with none in common. "
            "Rename the sample dimensions of one to match the other."
        )
    return shared


def index_of(data: Labelled, dim: Hashable) -> pd.Index | None:
    """The labels along a dimension, whatever kind of index xarray keeps for them."""
    return data.coords[dim].variable.to_index() if dim in data.coords else None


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
        indexes = [(role, i) for role, data in holders if (i := index_of(data, dim)) is not None]
        differing = [(holders[0][0], role) for role, d in holders if d.sizes[dim] != sizes[dim]]
        differing += [(indexes[0][0], role) for role, i in indexes if not i.equals(indexes[0][1])]
        if differing:
            first, second = differing[0]
            raise ValueError(
                f"The coordinates of {first} and {second} do not match along {dim!r}. Align them "
                f"first, for example with xarray.align({first}, {second}, join='inner')."
            )
    return sizes


def labelled_table(
    data: Labelled, role: str, sizes: dict[Hashable, int], order: Sequence[str] = ()
) -> Table:
    """A column for each variable of a Dataset and each cell of the dimensions that are not samples.

    Those that `order` names are taken in that order.
    """
    dims, shape = tuple(sizes), tuple(sizes.values())
    others = [dim for dim in dims_of(data) if dim not in dims]
    if isinstance(data, xr.Dataset):
        if not data.data_vars:
            raise ValueError(f"{role} is a Dataset with no variables.")
        if not others:
            parts = tuple(_part(values, role, dims) for values in data.data_vars.values())
            single = fit_float32(data.dtypes.items())
            return Table(role, parts, shape, text_names(data.data_vars), single_precision=single)
        if role != "X" or len({frozenset(values.dims) for values in data.data_vars.values()}) > 1:
            raise ValueError(
                f"Variables of {role} have dimensions {others} besides the sample dimensions "
                f"{dims}. Add them to sample_dims, or give all variables the same dimensions."
            )
        data, others = data.to_dataarray(VARIABLE), [VARIABLE, *others]

    if not others and role != "X":
        return Table(role, (_part(data, role, dims),), shape, text_names([data.name]), True)
    if not others or (len(others) > 1 and role != "X"):
        raise ValueError(
            f"{role} has dimensions {data.dims}, and needs one for its columns besides the sample "
            f"dimensions {dims}. Pass sample_dims, or use expand_dims for a single feature."
        )
    if set(map(str, others)) == set(order):
        others.sort(key=lambda dim: order.index(str(dim)))
    index = index_of(data, others[0]) if len(others) == 1 else None
    names = None if index is None else text_names(index)
    return Table(
        role,
        (_part(data, role, dims, others),),
        shape,
        names,
        single_precision=fit_float32([(None, data.dtype)]),
        labelled=_field(data, others) if names is None else None,
    )


def _field(data: xr.DataArray, dims: list[Hashable]) -> Headings:
    indexes = [index_of(data, dim) for dim in dims]
    coords = {}
    for name, coord in data.coords.items():
        stacked = name in dims and isinstance(index_of(data, name), pd.MultiIndex)
        if coord.dims and set(coord.dims) <= set(dims) and name != LEVELS and not stacked:
            values = coord.values
            if values.dtype.kind not in "biufmM":
                values = np.array(as_text(values.ravel()), dtype=object).reshape(values.shape)
            held = values.view(np.int64) if values.dtype.kind in "mM" else values
            coords[str(name)] = (tuple(map(str, coord.dims)), held.copy(), str(values.dtype))
    return Headings(
        tuple(data.sizes[dim] for dim in dims),
        tuple(None if index is None else as_text(index) for index in indexes),
        tuple(map(str, dims)),
        coords,
    )


def _part(variable: xr.DataArray, role: str, dims: Dims, columns: Sequence[Hashable] = ()) -> Part:
    if role != "groups":
        check_dtypes(role, [(variable.name, variable.dtype)])
    data = variable.data
    if isinstance(data, da.Array):
        data = guard_stores(data)
    elif not isinstance(data, pd.api.extensions.ExtensionArray):
        data = variable.values
    own, width = list(variable.dims), math.prod(variable.sizes[dim] for dim in columns)
    if len(columns) > 1:
        samples = [dim for dim in own if dim not in columns]
        data = data.transpose([own.index(dim) for dim in (*samples, *columns)])
        data, own = data.reshape(*data.shape[: len(samples)], width), [*samples, columns[0]]
    axes = [own.index(dim) if dim in own else None for dim in dims]
    column_axis = own.index(columns[0]) if columns else None
    reader = ChunkReader(role, variable.name, declared=declared_levels(variable, columns))
    return Part(data, (*axes, column_axis), width, reader)


def declared_levels(variable: xr.DataArray, columns: Sequence[Hashable]) -> dict[int, Levels]:
    if LEVELS not in variable.coords or variable.coords[LEVELS].dims != tuple(columns):
        return {}
    texts = enumerate(variable.coords[LEVELS].values.ravel().tolist())
    # The name alone is not enough: pressure levels may have it too.
    return {j: Levels.from_json(text) for j, text in texts if str(text).startswith('{"labels"')}
