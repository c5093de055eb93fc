"""Containers to aligned row blocks, labels, Zarr stores and map-reduce."""
