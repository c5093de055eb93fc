"""Sufficient dimension reduction for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._estimators import ESTIMATOR_MODULES

if TYPE_CHECKING:
    from . import datasets, metrics, plot
    from ._data.stores.store import open_zarr
    from ._estimators.base import load
    from ._estimators.classifier import SDRClassifier
    from ._estimators.lasso_sir import LassoSIR
    from ._estimators.mave import MAVE
    from ._estimators.moment_methods import PHD, SAVE, SIR
    from ._estimators.opg import OPG
    from ._estimators.semiparametric import SemiparametricSDR
    from ._estimators.sparse import SparseSemiparametricSDR
    from ._estimators.survival import SurvivalSDR
    from ._estimators.warnings import NoSignalWarning, RedundantFeatureWarning
    from ._fitting.survey.storing import to_zarr

__all__ = [
    "MAVE",
    "OPG",
    "PHD",
    "SAVE",
    "SIR",
    "LassoSIR",
    "NoSignalWarning",
    "RedundantFeatureWarning",
    "SDRClassifier",
    "SemiparametricSDR",
    "SparseSemiparametricSDR",
    "SurvivalSDR",
    "datasets",
    "load",
    "metrics",
    "open_zarr",
    "plot",
    "to_zarr",
]

# Names are imported on first use. Workers import this package for its kernels alone, and
# scikit-learn would add a second to their start and 60 MB to each.
_MODULES = {name: f"._estimators.{module}" for name, module in ESTIMATOR_MODULES.items()} | {
    "NoSignalWarning": "._estimators.warnings",
    "RedundantFeatureWarning": "._estimators.warnings",
    "load": "._estimators.base",
    "open_zarr": "._data.stores.store",
    "to_zarr": "._fitting.survey.storing",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
