"""Prediction of a quantity."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from .._fitting.index.settings import Settings
from .._fitting.scoring import r_squared
from .._fitting.survey.first_read import Survey
from .index import IndexSDR


class IndexRegressor(RegressorMixin, IndexSDR):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **IndexSDR._parameter_constraints,
        "subspace": [StrOptions({"mean", "central"})],
    }

    subspace: str

    def predict(self, X: Any) -> Any:
        """Estimate E[y | x] by the fitted link. A curved one is constant beyond the training range.

        The result is the kind of container that came in, and lazy if that was.
        """
        check_is_fitted(self)
        names = self.response_names_
        if names is None:
            names = np.array([f"y{i}" for i in range(self.n_responses_)], dtype=object)
        return self._map_rows(
            X,
            self.predictor_,
            name="predict",
            output_names=None if self.y_is_1d_ else names,
            output_dim="response",
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the responses, in one read of the data."""
        check_is_fitted(self)
        rows = self._as_rows(X, y, sample_weight, self._keeps_sparse)
        return r_squared(rows, self._with_constants(self.predictor_), self.missing)

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        return replace(super()._settings(found, announce), central=self.subspace == "central")
