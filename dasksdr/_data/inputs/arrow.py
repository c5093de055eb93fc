"""Columns of pyarrow, polars and whatever else speaks Arrow, as NumPy or pandas arrays."""

from typing import Any

import numpy as np
import pandas as pd

# The methods that load polars' lazy frames, and pyarrow's datasets and readers.
_LOADERS = ("collect", "to_table", "read_all")


def is_arrow(data: Any) -> bool:
    names = ("__arrow_c_stream__", "__arrow_c_array__", *_LOADERS)
    return any(hasattr(data, name) for name in names)


def arrow_columns(data: Any, role: str) -> tuple[list[tuple[str | None, Any]], bool]:
    """The names and values, without a copy where possible; and whether it is a lone column."""
    import pyarrow as pa  # it comes with Dask's frames

    if loader := next((name for name in _LOADERS if hasattr(data, name)), None):
        raise ValueError(
            f"{role} is a {type(data).__name__}, which cannot be read a block at a time. Pass "
            f"{role}.{loader}() if it fits in memory, or write it to Parquet and open that with "
            "dask.dataframe.read_parquet."
        )
    # The order of polars' plain categories is only that in which it met them.
    arbitrary_order = type(data).__module__.startswith("polars")
    if hasattr(data, "columns") or hasattr(data, "schema"):
        table = pa.table(data)
        named = zip(table.column_names, table.columns, strict=True)
        return [(name, _values(column, arbitrary_order)) for name, column in named], False
    column = data if isinstance(data, pa.Array) else pa.chunked_array(data)
    return [(getattr(data, "name", None) or None, _values(column, arbitrary_order))], True


def _values(column: Any, arbitrary_order: bool) -> Any:
    values = column.to_pandas().array
    if isinstance(values, pd.Categorical) and arbitrary_order and not values.ordered:
        return values.reorder_categories(values.categories.sort_values())
    return np.asarray(values) if isinstance(values, pd.arrays.NumpyExtensionArray) else values
