"""Sufficient dimension reduction for data larger than memory."""

from ._data.store import open_zarr, to_zarr

__all__ = ["open_zarr", "to_zarr"]
