"""One description for every container: columns over a grid of samples."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy import sparse

from ..stores.stored import from_zarr, guard_stores
from .arrow import arrow_columns, is_arrow
from .headings import Headings
from .values import ChunkReader, check_dtypes, fit_float32, holds_labels, objects_as_numbers

FRAMES = (pd.DataFrame, dd.DataFrame)
SERIES = (pd.Series, dd.Series)
LABELLED = (xr.DataArray, xr.Dataset)
# Below this width or above this share of nonzero values, dense arithmetic is about as fast.
MIN_SPARSE_WIDTH, MAX_DENSITY = 100, 0.1


@dataclass(frozen=True, eq=False)
class Part:
    """Some adjacent columns, in the user's own array or frame."""

    data: Any
    # The axis of `data` for each sample axis and then for the columns; None where it has none.
    axes: tuple[int | None, ...]
    width: int
    reader: ChunkReader

    @property
    def dtypes(self) -> list[Any]:
        return list(self.data.dtypes) if isinstance(self.data, FRAMES) else [self.data.dtype]

    @property
    def is_numeric(self) -> bool:
        return all(dtype.kind in "biuf" for dtype in self.dtypes) and not self.reader.declared

    @property
    def lazy(self) -> bool:
        return dask.is_dask_collection(self.data)


@dataclass(frozen=True)
class Table:
    """One argument of a call, such as X or y."""

    role: str
    parts: tuple[Part, ...]
    shape: tuple[Any, ...]  # of the samples; NaN stands for a length that takes a read to learn
    names: np.ndarray | None = None
    is_1d: bool = False
    single_precision: bool = False
    labelled: Headings | None = None
    sparse_width: int | None = None  # if its blocks stay sparse, the dense width of as many bytes

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def staying_sparse(self) -> "Table":
        """If it is sparse, and that is cheaper."""
        return replace(self, sparse_width=_stored_width(self.parts[0].data))

    @property
    def headings(self) -> Headings:
        return self.labelled or Headings.of(self.width, self.names)

    @property
    def lazy(self) -> bool:
        return any(part.lazy for part in self.parts)


def text_names(labels: Iterable[Any]) -> np.ndarray | None:
    """Column labels count as names only if all are text, as in scikit-learn."""
    labels = list(labels)
    is_text = [isinstance(label, str) for label in labels]
    if not any(is_text):
        return None
    if not all(is_text):
        raise TypeError(
            "Feature names are only supported if all input features have string names. "
            "Convert them, for example with X.columns = X.columns.astype(str)."
        )
    return np.array([str(label) for label in labels], dtype=object)


def plain_table(data: Any, role: str, sample_ndim: int = 1) -> Table:
    """Describe anything but xarray: the samples come first, then at most one axis of columns."""
    headings, reader = None, ChunkReader(role)
    if isinstance(data, FRAMES):
        names, dtypes = text_names(data.columns), list(data.dtypes.items())
        headings = Headings.of(len(data.columns), data.columns)
        reader = ChunkReader(role, columns=data.columns)
    elif isinstance(data, SERIES):
        names, dtypes = text_names([data.name]), [(data.name, data.dtype)]
    elif is_arrow(data):
        return _arrow_table(data, role)
    else:
        names = text_names(getattr(data, "columns", ()))
        data = _as_array(data, role)
        dtypes = [(None, data.dtype)]
    if role != "groups":
        check_dtypes(role, dtypes)

    shape = data.shape
    if isinstance(data, dd.DataFrame | dd.Series):
        shape = (np.nan, *shape[1:])
    if role == "X" and (len(shape) != 2 or shape[1] == 0):
        _refuse_shape(shape)
    is_1d = len(shape) <= sample_ndim
    if len(shape) == 0 or len(shape) > sample_ndim + 1:
        raise ValueError(f"{role} has shape {shape}, but it needs one row for each row of X.")
    if not is_1d and np.isnan(shape[-1]):
        raise ValueError(f"The width of {role} is unknown. Call its compute_chunk_sizes() first.")
    if is_1d:
        return Table(role, (Part(data, (*range(len(shape)), None), 1, reader),), shape, names, True)
    part = Part(data, tuple(range(len(shape))), shape[-1], reader)
    return Table(role, (part,), shape[:-1], names, False, fit_float32(dtypes), headings)


def _arrow_table(data: Any, role: str) -> Table:
    columns, is_1d = arrow_columns(data, role)
    dtypes = [(name, values.dtype) for name, values in columns]
    if role == "X" and (is_1d or not columns):
        _refuse_shape((len(data),) if is_1d else (len(data), 0))
    if role != "groups":
        check_dtypes(role, dtypes)
    parts = tuple(Part(values, (0, None), 1, ChunkReader(role, name)) for name, values in columns)
    names = text_names(name for name, _ in columns)
    return Table(role, parts, (len(data),), names, is_1d, fit_float32(dtypes))


def _as_array(data: Any, role: str) -> Any:
    if isinstance(data, zarr.Array):
        return from_zarr(data)
    if isinstance(data, da.Array):
        return guard_stores(data)
    if sparse.issparse(data):
        return data.tocsr() if data.ndim == 2 else data.toarray()
    if role == "groups":
        # NumPy would turn a NaN among strings into the label "nan".
        return pd.Series(data).to_numpy() if isinstance(data, list | tuple) else np.asanyarray(data)
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data).array
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        return np.array(data, dtype=object)  # or numbers and NaN among text would become text
    if array.dtype == object and not np.ma.isMaskedArray(array) and not holds_labels(array):
        return objects_as_numbers(array, role)
    return array


def _stored_width(data: Any) -> int | None:
    """The float64 values that take as much room as a row, if the data had better stay sparse.

    A Dask array is judged by its first rows of chunks.
    """
    if not sparse.issparse(da.utils.meta_from_array(data) if isinstance(data, da.Array) else data):
        return None
    if data.shape[1] < MIN_SPARSE_WIDTH:
        return None
    pieces = da.compute(*data.to_delayed()[0]) if isinstance(data, da.Array) else [data]
    entries = sum(sparse.coo_array(piece).nnz for piece in pieces) / max(pieces[0].shape[0], 1)
    if not pieces[0].shape[0] or entries > MAX_DENSITY * data.shape[1]:
        return None
    return int(1.5 * entries) + 1


def _refuse_shape(shape: tuple[Any, ...]) -> None:
    """In scikit-learn's words; its check_array would load lazy data and drop masks."""
    if len(shape) > 2:
        raise ValueError(
            f"Found array with dim {len(shape)}, while X must have 2. Reshape it to (samples, "
            "features), or wrap it in an xarray.DataArray and pass sample_dims."
        )
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead. Reshape your data with "
            "X.reshape(-1, 1) or X.to_frame() if it has a single feature, or X.reshape(1, -1) if "
            "it is a single sample."
        )
    raise ValueError(
        f"Found array with 0 feature(s) (shape={shape}) while a minimum of 1 is required."
    )
