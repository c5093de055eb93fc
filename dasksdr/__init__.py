"""Sufficient dimension reduction for data larger than memory."""

from . import datasets, metrics, plot
from ._data.store import open_zarr, to_zarr
from ._estimators.base import load
from ._estimators.lasso_sir import LassoSIR
from ._estimators.mave import MAVE, OPG
from ._estimators.moment_methods import PHD, SAVE, SIR
from ._estimators.semiparametric import SemiparametricSDR, SparseSemiparametricSDR
from ._estimators.warnings import NoSignalWarning, RedundantFeatureWarning

__all__ = [
    "MAVE",
    "OPG",
    "PHD",
    "SAVE",
    "SIR",
    "LassoSIR",
    "NoSignalWarning",
    "RedundantFeatureWarning",
    "SemiparametricSDR",
    "SparseSemiparametricSDR",
    "datasets",
    "load",
    "metrics",
    "open_zarr",
    "plot",
    "to_zarr",
]
