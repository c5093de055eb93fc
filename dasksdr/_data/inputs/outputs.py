"""Apply a function to every row, and give back the kind of container that came in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef

from ..graph import chunking
from ..graph.blas import single_threaded_blas
from ..graph.gather import Gathered
from ..graph.lazy import array_from_tasks
from ..graph.sparse_rows import SparseRows, not_finite
from ..graph.tiling import tile
from .encoding import Encoding
from .features import check_features
from .labelled import (
    Dims,
    SampleDims,
    dims_of,
    find_sample_dims,
    index_of,
    labelled_table,
    sample_sizes,
)
from .levels import Levels
from .table import LABELLED, Table, plain_table
from .values import ChunkReader, rows_with_nan


def map_rows(
    X: Any,
    func: Callable[[np.ndarray], np.ndarray],
    *,
    name: str,
    output_names: Sequence[str] | np.ndarray | None,
    output_dim: str,
    encoding: Encoding,
    owner: str,
    sample_dims: SampleDims = None,
    allow_nan: bool = False,
    keep_sparse: bool = False,
) -> Any:
    """Apply `func`, from (n, p) encoded columns to (n, m), to X. Lazy input gives lazy output.

    With `output_names=None` there is one output and no axis for it. `func` sees only finite rows,
    and at least one. Errors about the values of lazy input come when the output is computed.
    """
    if isinstance(X, LABELLED):
        dims = sample_dims_for(X, sample_dims, encoding)
        table = labelled_table(X, "X", sample_sizes(dims, {"X": X}), encoding.headings.dims)
    else:
        table = plain_table(X, "X")
    check_features(table.names, table.headings, encoding, owner)

    columns = None if output_names is None else list(output_names)
    mapper = _Mapper(func, columns, name, encoding, table.parts[0].reader, allow_nan)
    if isinstance(X, dd.DataFrame):
        meta = mapper.frame(np.empty((0, *mapper.tail)), dd.utils.make_meta(X).index)
        return X.map_partitions(_map_frame, _once(mapper), meta=meta, enforce_metadata=False)
    if np.isnan(table.shape[0]):
        return _map_unknown_chunks(table.parts[0].data, mapper)

    values = _map_blocks(
        table.staying_sparse() if keep_sparse and encoding.is_plain else table, mapper
    )
    if isinstance(X, pd.DataFrame):
        return mapper.frame(values, X.index)
    if not isinstance(X, LABELLED):
        return values
    coords = X.coords.to_dataset()
    kept = coords.drop_dims([dim for dim in coords.dims if dim not in dims]).coords
    if columns is None:
        return xr.DataArray(values, kept, dims, name=name)
    while output_dim in dims or output_dim in kept:
        output_dim += "_"
    return xr.DataArray(values, kept, (*dims, output_dim), name=name).assign_coords(
        {output_dim: columns}
    )


def sample_dims_for(X: xr.DataArray | xr.Dataset, given: SampleDims, encoding: Encoding) -> Dims:
    """Those of new data for a fitted model."""
    field = encoding.headings.dims
    samples = tuple(dim for dim in dims_of(X) if str(dim) not in field)
    if field and len(samples) < len(dims_of(X)):
        if not samples:
            raise ValueError(f"X has only the dimensions {field}. Add one with expand_dims.")
        return samples
    if given is not None or isinstance(X, xr.Dataset):
        return find_sample_dims(X, given)
    indexes = {dim: index for dim in X.dims if (index := index_of(X, dim)) is not None}
    text = [dim for dim, index in indexes.items() if index.inferred_type == "string"]
    candidates = [dim for dim in text if set(encoding.names or ()) & set(indexes[dim])]
    candidates = candidates or [dim for dim in X.dims if X.sizes[dim] == encoding.n_features]
    if len(candidates) > 1:
        raise ValueError(
            f"Any of the dimensions {candidates} of X could hold the features. Set sample_dims, "
            "or give the feature dimension a coordinate with the names of the features."
        )
    feature_dim = (candidates or text or X.dims)[-1]  # with no candidate, the feature check fails
    return tuple(dim for dim in X.dims if dim != feature_dim)


@dataclass(frozen=True, eq=False)
class _Mapper:
    func: Callable[[np.ndarray], np.ndarray]
    columns: list[str] | None
    name: str
    encoding: Encoding
    reader: ChunkReader
    allow_nan: bool

    @property
    def tail(self) -> tuple[int, ...]:
        return () if self.columns is None else (len(self.columns),)

    def __call__(self, X: np.ndarray, levels: dict[int, Levels]) -> np.ndarray:
        width = len(self.encoding.feature_of)
        size = chunking.IN_MEMORY_BYTES // (8 * width) + 1
        if isinstance(X, SparseRows) and (len(X) <= size or not len(not_finite(X)[0])):
            return self._apply(np.asarray(X) if len(not_finite(X)[0]) else X)
        if (width <= X.shape[1] and not isinstance(X, SparseRows)) or len(X) <= size:
            return self._apply(self.encoding.encode(X, levels))
        return np.concatenate([self(X[i : i + size], levels) for i in range(0, len(X), size)])

    def _apply(self, X: np.ndarray) -> np.ndarray:
        shape = (len(X), *self.tail)
        with single_threaded_blas():
            if len(X) and (isinstance(X, SparseRows) or np.isfinite(X).all()):
                return np.asarray(self.func(X), dtype=np.float64).reshape(shape)
            self._refuse(np.isinf(X), "infinity", "Replace those values or drop their rows.")
            if not self.allow_nan:
                remedy = "Fill them in, or use missing='drop' to get NaN for those rows."
                self._refuse(np.isnan(X), "NaN", remedy)
            result = np.full(shape, np.nan)
            complete = ~rows_with_nan(X)
            if complete.any():
                result[complete] = self.func(X[complete]).reshape(-1, *self.tail)
            return result

    def _refuse(self, bad: np.ndarray, what: str, remedy: str) -> None:
        if bad.any():
            names, features = self.encoding.names, self.encoding.feature_of[bad.any(axis=0)]
            columns = [j if names is None else names[j] for j in np.unique(features).tolist()]
            listed = ", ".join(map(repr, columns[:10])) + ", ..." * (len(columns) > 10)
            raise ValueError(f"Input X contains {what} in column(s) {listed}. {remedy}")

    def frame(self, values: np.ndarray, index: pd.Index) -> pd.DataFrame | pd.Series:
        if self.columns is None:
            return pd.Series(values, index, name=self.name, copy=False)
        return pd.DataFrame(values, index, self.columns, copy=False)


def _once(mapper: _Mapper) -> Delayed:
    """The mapper as one node of the graph, under a fresh key so that Dask need not hash it."""
    key = f"{mapper.name}-parameters-{uuid4().hex}"
    return Delayed(key, {key: DataNode(key, mapper)})


def _map_chunk(chunk: Any, mapper: _Mapper) -> np.ndarray:
    values, levels = mapper.reader(chunk, 1)
    return mapper(np.require(values, np.float64, ["C", "A"]), levels)


def _map_frame(frame: pd.DataFrame, mapper: _Mapper) -> pd.DataFrame | pd.Series:
    return mapper.frame(_map_chunk(frame, mapper), frame.index)


def _map_box(mapper: _Mapper, gathered: Gathered, shape: tuple[int, ...]) -> np.ndarray:
    return mapper(gathered.values, gathered.levels).reshape(*shape, *mapper.tail)


def _map_unknown_chunks(X: da.Array, mapper: _Mapper) -> da.Array:
    new_axes = dict(zip("k", mapper.tail, strict=False))
    return da.blockwise(
        _map_chunk,
        "i" + "".join(new_axes),
        *(X, "ij", _once(mapper), None),
        new_axes=new_axes,
        concatenate=True,
        token=mapper.name,
        meta=np.empty((0, *mapper.tail)),
    )


def _map_blocks(table: Table, mapper: _Mapper) -> Any:
    """The outputs on the grid of samples: a Dask array if the table is lazy, else NumPy's."""
    tiling = tile([table])
    if not table.lazy and len(tiling.loads) == 1:
        return _map_box(mapper, tiling.loads[0][0]({}), table.shape)

    parameters = _once(mapper)
    graph = {**tiling.graph, **parameters.dask}
    name = f"{mapper.name}-{uuid4().hex}"
    chunks = (*tiling.chunks, *((width,) for width in mapper.tail))
    tasks = [
        Task(None, _map_box, TaskRef(parameters.key), load, chunking.box_shape(box))
        for box, (load,) in zip(chunking.boxes(tiling.chunks), tiling.loads, strict=True)
    ]
    outputs = array_from_tasks(name, tasks, graph, chunks)
    return outputs if table.lazy else outputs.compute(scheduler="threads", optimize_graph=False)
