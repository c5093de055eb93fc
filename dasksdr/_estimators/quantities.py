"""What the dense and the sparse semiparametric regression share."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from .._fitting.index.settings import Settings
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .intervals import IntervalSDR
from .regression import IndexRegressor

Variance = str | Callable[[np.ndarray], np.ndarray]


class SemiparametricRegressor(IndexRegressor, IntervalSDR):
    """Families, an offset, variance weights, and the paper's modes for chunks."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **IndexRegressor._parameter_constraints,
        **IntervalSDR._parameter_constraints,
        "family": [StrOptions({"auto", "gaussian", "binomial", "poisson"})],
        "offset": [str, Integral, None],
        "variance": [StrOptions({"auto", "constant", "kernel"}), callable],
        "smoothing": [StrOptions({"pooled", "per_chunk"})],
        "hessian": [StrOptions({"pooled", "first_chunk"})],
    }

    family: str
    offset: str | int | None
    variance: Variance
    smoothing: str
    hessian: str

    @property
    def _keeps_chunks(self) -> bool:
        return self.smoothing == "per_chunk" or self.hessian == "first_chunk"

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        return replace(
            super()._settings(found, announce),
            family=self.family,
            variance=self.variance,
            per_chunk=self.smoothing == "per_chunk",
            first_chunk_hessian=self.hessian == "first_chunk",
        )

    def _keep(self, found: Survey, fit: Fit) -> None:
        super()._keep(found, fit)
        self.weighted_ = fit.weighted or callable(self.variance)
