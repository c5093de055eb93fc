"""Blocks of rows, and the Dask graphs that read and reduce them."""
