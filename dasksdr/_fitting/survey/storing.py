"""Write a table together with the findings of its first read."""

from typing import Any

from ..._data.inputs.containers import as_rows
from ..._data.inputs.labelled import SampleDims
from ..._data.stores.attached import with_attached
from ..._data.stores.location import Location, PathLike
from ..._data.stores.store import write_table
from .record import Recorder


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

    The store also keeps what the first read of a fit gathers, so a fit from it skips that read.
    Rows with NaN are kept, and so are factors, class labels and the labels of the columns.
    Indexes and the coordinates of the samples are not stored.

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
    attached = {
        "weight": with_attached("sample_weight", sample_weight, X, y),
        "groups": with_attached("groups", groups, X, y),
    }
    rows = as_rows(X, y, *attached.values(), sample_dims=sample_dims)
    fields = [field for field, values in attached.items() if values is not None]
    write_table(location, rows, fields, Recorder.of(rows), overwrite=overwrite)
