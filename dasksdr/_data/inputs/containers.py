"""Take X, y, weights and groups in the containers that users hold them in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np

from ..graph import chunking
from ..graph.lazy import has_unknown_length
from ..graph.rows import ReadCount, Rows
from ..graph.tiling import tile
from ..stores.attached import with_attached
from ..stores.summary import find_summary
from .labelled import SampleDims, dims_of, find_sample_dims, labelled_table, sample_sizes
from .table import LABELLED, Table, plain_table

WITHOUT_Y = object()  # in place of y, to read X alone; the blocks' y is then zero


def as_rows(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    sample_dims: SampleDims = None,
    keep_chunks: bool = False,
    keep_sparse: bool = False,
    feature_dims: Sequence[str] = (),
) -> Rows:
    """Align the arguments row by row, in blocks.

    Nothing is read, except to count the rows of Dask DataFrames and of arrays with unknown chunks.
    With `keep_chunks`, each chunk or partition of X is one block; otherwise small ones are merged
    and huge ones split. X decides where the work runs: beside an X in memory, the other arguments
    are loaded. A field whose other dimensions are `feature_dims` is flattened in their order.
    With `keep_sparse`, the blocks of a sparse X are `SparseRows` where that is cheaper.
    """
    if X is None:
        raise ValueError("Expected 2D array for X, got None.")
    if y is None:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    sample_weight = with_attached("sample_weight", sample_weight, X, y)
    groups = with_attached("groups", groups, X, y)
    y = None if y is WITHOUT_Y else y
    given = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
    given = {role: data for role, data in given.items() if data is not None}
    tables = _describe(given, sample_dims, feature_dims)
    for table in tables:
        if table.role not in ("X", "y") and table.width != 1:
            raise ValueError(f"{table.role} must have one value for each row, not {table.width}.")
    if not tables[0].lazy:
        tables = [_load(table) if table.lazy else table for table in tables]

    if keep_sparse:
        tables[0] = tables[0].staying_sparse()
    tiling = tile(tables, keep_chunks=keep_chunks)
    features = tables[0]
    responses = plain_table(np.zeros(0), "y") if y is None else tables[1]
    counted = any(part.lazy and has_unknown_length(part.data) for t in tables for part in t.parts)
    dims = find_sample_dims(X, sample_dims, y) if isinstance(X, LABELLED) else ()
    declared = {"X": features.parts[0].reader.declared, "y": responses.parts[0].reader.declared}
    summary = find_summary(given, declared, dims) if features.lazy and not feature_dims else None
    return Rows(
        n_features=features.width,
        n_responses=responses.width,
        feature_names=features.names,
        response_names=responses.names,
        y_is_1d=responses.is_1d,
        lazy=features.lazy,
        block_sizes=tuple(
            math.prod(chunking.box_shape(box)) for box in chunking.boxes(tiling.chunks)
        ),
        single_precision=features.single_precision,
        tiling=tiling,
        headings=features.headings,
        y_headings=responses.headings,
        numeric=all(part.is_numeric for part in features.parts),
        y_dtype=_number_type(responses),
        dims=dims,
        keep_chunks=keep_chunks,
        sparse_width=features.sparse_width,
        reads=ReadCount(int(counted)),
        summary=summary,
    )


def _describe(
    arguments: dict[str, Any], sample_dims: SampleDims, order: Sequence[str]
) -> list[Table]:
    X = arguments["X"]
    labelled = {role: data for role, data in arguments.items() if isinstance(data, LABELLED)}
    if "X" in labelled:
        sizes = sample_sizes(find_sample_dims(X, sample_dims, arguments.get("y")), labelled)
        return [
            labelled_table(data, role, sizes, order)
            if role in labelled
            else plain_table(data, role, sample_ndim=len(sizes))
            for role, data in arguments.items()
        ]
    # Beside a plain X, the rows of an xarray object lie along its first dimension.
    return [
        labelled_table(data, role, {dim: data.sizes[dim] for dim in dims_of(data)[:1]})
        if role in labelled
        else plain_table(data, role)
        for role, data in arguments.items()
    ]


def _number_type(y: Table) -> np.dtype | None:
    dtype = y.parts[0].dtypes[0]
    return getattr(dtype, "numpy_dtype", dtype) if y.parts[0].is_numeric else None


def _load(table: Table) -> Table:
    loaded = dask.compute(*(part.data if part.lazy else None for part in table.parts))
    parts = tuple(
        replace(part, data=np.asanyarray(data) if np.isscalar(data) else data)
        if part.lazy
        else part
        for part, data in zip(table.parts, loaded, strict=True)
    )
    shape = table.shape
    if np.isnan(shape[0]):
        shape = (parts[0].data.shape[0], *shape[1:])
    return replace(table, parts=parts, shape=shape)
