"""What the dense and the sparse semiparametric estimator share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from .._fitting.inference import Inference
from .._fitting.plan import Fit
from .._fitting.settings import Settings
from .._fitting.survey.first_read import Survey
from .smoothing import SmoothingSDR
from .tables import coefficient_table, feature_labels, feature_table

Variance = str | Callable[[np.ndarray], np.ndarray]


class EstimatingEquations(SmoothingSDR):
    """Variance weights, the paper's modes for chunks, and inference."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SmoothingSDR._parameter_constraints,
        "variance": [StrOptions({"auto", "constant", "kernel"}), callable],
        "smoothing": [StrOptions({"pooled", "per_chunk"})],
        "hessian": [StrOptions({"pooled", "first_chunk"})],
    }

    variance: Variance
    smoothing: str
    hessian: str
    inference_: Inference | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Estimate the subspace, the link and the standard errors.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features.
        y : array, Series, DataFrame or DataArray, in memory or lazy
            One response or several.
        sample_weight : like y, optional
            Sampling weights, of which only the ratios matter.
        groups : like y, optional
            Cluster labels of any type, for cluster-robust standard errors. A cluster may span
            chunks.
        """
        return self._fit(X, y, sample_weight, groups)

    def summary(
        self, anchors: Sequence[str | int] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Coefficients with standard errors and intervals, in the units of X.

        The basis has an identity block on the anchors, so component k reads "anchor k plus these
        multiples of the other features". The errors are sandwich errors: they hold whether or not
        the variance model is right, given that ``n_components_`` is. Those of the sparse estimator
        are also conditional on the entries that it kept.

        Parameters
        ----------
        anchors : sequence of feature names or positions, default=``anchors_``
            One feature for each component. They must matter to y.
        level : float, default=0.95
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            Indexed by (component, feature), for the free entries, with the columns ``coef``,
            ``stderr``, ``z``, ``p_value``, ``lower`` and ``upper``.
        """
        inference = self._fitted_inference()
        chosen = self.anchors_ if anchors is None else anchors
        return coefficient_table(inference, feature_labels(self), chosen, level)

    def feature_tests(self) -> pd.DataFrame:
        """Wald tests that a feature does not matter, that is, has no loading on any index.

        Returns
        -------
        DataFrame
            A row for each feature, with the columns ``statistic``, ``df`` and ``p_value``. A
            feature that is redundant, or that the sparse estimator left out, has no test: its
            ``df`` is 0 and the others are NaN.
        """
        return feature_table(self._fitted_inference(), feature_labels(self))

    def _fitted_inference(self) -> Inference:
        check_is_fitted(self)
        if self.inference_ is None:
            raise ValueError(
                "The fit found nothing that predicts y, so it has no loadings to test. "
                "Set n_components to get directions regardless."
            )
        return self.inference_

    @property
    def _keeps_chunks(self) -> bool:
        return self.smoothing == "per_chunk" or self.hessian == "first_chunk"

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        return replace(
            super()._settings(found, announce),
            variance=self.variance,
            per_chunk=self.smoothing == "per_chunk",
            first_chunk_hessian=self.hessian == "first_chunk",
            sandwich=True,
        )

    def _keep(self, found: Survey, fit: Fit | None) -> None:
        self.weighted_ = callable(self.variance) or (fit is not None and fit.weighted)
        if fit is None:
            self.inference_, self.anchors_ = None, np.empty(0, dtype=np.int64)
        super()._keep(found, fit)
