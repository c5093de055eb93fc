"""Sufficient dimension reduction for data larger than memory."""

from . import datasets, metrics
from ._data.store import open_zarr, to_zarr
from ._estimators.lasso_sir import LassoSIR
from ._estimators.moment_methods import PHD, SAVE, SIR
from ._estimators.warnings import NoSignalWarning, RedundantFeatureWarning

__all__ = [
    "PHD",
    "SAVE",
    "SIR",
    "LassoSIR",
    "NoSignalWarning",
    "RedundantFeatureWarning",
    "datasets",
    "metrics",
    "open_zarr",
    "to_zarr",
]
