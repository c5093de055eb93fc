"""The forms in which people hold censored times, as two columns."""

from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

NAMES = "time", "event"


def time_and_event(y: Any) -> Any:
    """A structured array or a pair (time, event) as one table. Anything else is left as it is."""
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        if len(fields) != 2:
            raise ValueError(f"y must have two fields, a time and an event, but it has {fields}.")
        # scikit-survival puts the event first.
        y = tuple(y[name] for name in sorted(fields, key=lambda name: y.dtype[name].kind == "b"))
    if not (isinstance(y, tuple) and len(y) == 2):
        return y
    if all(isinstance(part, xr.DataArray) for part in y):
        return xr.Dataset(dict(zip(NAMES, xr.align(*y, join="exact"), strict=True)))
    if all(isinstance(part, dd.Series) for part in y):
        return y[0].to_frame(NAMES[0]).assign(**{NAMES[1]: y[1]})
    if any(map(dask.is_dask_collection, y)):
        return da.stack([da.asarray(part) for part in y], axis=-1, allow_unknown_chunksizes=True)
    if all(isinstance(part, pd.Series) for part in y):
        if not y[0].index.equals(y[1].index):
            raise ValueError("The times and the events in y have different indexes. Align them.")
        return pd.concat(y, axis=1, keys=NAMES)
    return np.ma.stack(y, axis=-1) if any(map(np.ma.isMaskedArray, y)) else np.stack(y, axis=-1)
