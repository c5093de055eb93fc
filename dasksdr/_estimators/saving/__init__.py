"""A fitted estimator as an xarray Dataset and back, without pickle."""

from typing import Any

import xarray as xr

from . import format_1, format_2
from .format_2 import to_dataset

__all__ = ["from_dataset", "to_dataset"]

_READERS = {1: format_1.read, 2: format_2.read}


def from_dataset(dataset: xr.Dataset, estimators: dict[str, type]) -> Any:
    # Only the store's header numbered the first format.
    return _READERS[dataset.attrs.get("format", 1)](dataset, estimators)
