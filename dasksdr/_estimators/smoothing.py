"""What the estimators that smooth a link share: the fit, its attributes, and prediction."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from .._blocks.prediction import Predictor
from .._blocks.sample import Projection
from .._data.graph.blas import single_threaded_blas
from .._fitting.bandwidth import gmean
from .._fitting.descent import Record, Stopping
from .._fitting.outliers import working_whitening
from .._fitting.plan import Fit, final_rounds, find_start, tune_on_pilot
from .._fitting.preparation import prepare
from .._fitting.reading import Reader
from .._fitting.scoring import r_squared
from .._fitting.settings import Settings
from .._fitting.survey.first_read import Survey
from .._solvers.anchors import identity_on, pivot_anchors
from .base import BaseSDR
from .warnings import warn


class SmoothingSDR(RegressorMixin, BaseSDR):
    """Subclasses choose the terms and the step in `_settings`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSDR._parameter_constraints,
        "init": [StrOptions({"auto"}), "array-like", HasMethods(["fit"])],
        "bandwidth": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "subspace": [StrOptions({"mean", "central"})],
    }
    # Every round sends (p·d)² numbers from each chunk, and costs as much for each row.
    _max_dense_features: ClassVar[int] = 500

    init: Any
    bandwidth: float | str
    subspace: str
    max_iter: int
    tol: Any

    def predict(self, X: Any) -> Any:
        """Estimate E[y | x] by the fitted link, which is constant beyond the training range.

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
        rows = self._as_rows(X, y, sample_weight)
        return r_squared(rows, self._with_constants(self.predictor_), self.missing)

    def _fit_survey(self, found: Survey, announce: Callable[[str], None]) -> None:
        with single_threaded_blas():
            self._keep(found, self._estimate(found, self._settings(found, announce)))
        if not self.converged_:
            warn(
                f"{type(self).__name__} was still moving by {self.history_['step'].iloc[-1]:.2g} "
                f"standard errors after {self.n_iter_} round(s). Raise max_iter or tol, or lower "
                "n_components; history_ shows the steps.",
                ConvergenceWarning,
            )

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        init = self._initial_directions(found)
        return Settings(
            n_components=self._fixed_dimension if init is None else len(init),
            init=init,
            bandwidth=None if isinstance(self.bandwidth, str) else float(self.bandwidth),
            central=self.subspace == "central",
            stopping=Stopping(self.max_iter, self.tol),
            seed=self._seed,
            announce=announce,
        )

    def _initial_directions(self, found: Survey) -> np.ndarray | None:
        """`init` as a d × p array. An estimator that is not yet fitted is fitted to the pilot."""
        init, d = self.init, self._fixed_dimension
        if isinstance(init, str):
            return None
        if hasattr(init, "fit"):
            if not hasattr(init, "components_"):
                init, pilot = clone(init), found.pilot
                if d is not None and init.get_params().get("n_components") == "auto":
                    init.set_params(n_components=d)
                weights = {} if pilot.weight is None else {"sample_weight": pilot.weight}
                init.fit(pilot.X, pilot.y[:, 0] if self.y_is_1d_ else pilot.y, **weights)
            if not len(init.components_):
                return None  # it found nothing, which the default search may yet do
        init = self._components_of(init)
        directions = check_array(np.atleast_2d(init), dtype=np.float64, input_name="init")
        expected = (d or len(directions), len(self.mean_))
        if directions.shape != expected:
            raise ValueError(
                f"init must have the shape (n_components, n_features) = {expected}, "
                f"not {directions.shape}."
            )
        standardised = directions * np.sqrt(found.variance)
        lengths = np.linalg.norm(standardised, axis=1, keepdims=True)
        if not lengths.all() or np.linalg.matrix_rank(standardised / lengths) < len(directions):
            raise ValueError(
                "The rows of init must be linearly independent, on features that vary."
            )
        return directions / lengths

    def _estimate(self, found: Survey, settings: Settings) -> Fit | None:
        """None if nothing predicts y."""
        prepared = prepare(found, working_whitening(found, self._whiten(found)), settings)
        start, self.dimension_evidence_ = find_start(prepared.problem, settings)
        return self._rounds(tune_on_pilot(found, prepared, start, settings)) if len(start) else None

    def _rounds(self, reader: Reader) -> Fit:
        return final_rounds(reader, reader.settings.step)

    def _keep(self, found: Survey, fit: Fit | None) -> None:
        """Set the fitted attributes."""
        y_scale = np.sqrt(np.diag(found.y_covariance))
        stages = {"pilot": fit.pilot_rounds, "final": fit.rounds} if fit else {}
        self.history_ = pd.DataFrame(
            [(stage, *record) for stage, records in stages.items() for record in records],
            columns=["stage", *Record._fields],
        ).rename_axis("round")
        self.n_iter_ = len(fit.rounds) if fit else 0
        self.converged_ = fit.converged if fit else True
        self.bandwidth_ = float(f"{gmean(fit.bandwidth):.12g}") if fit else np.nan
        if fit is None:
            self.predictor_ = Predictor(found.y_mean, y_scale)
            self.importance_, self.coef_ = np.empty(0), np.empty((0, len(self.mean_)))
            self._set_components(self.coef_)
            return
        project = Projection(fit.directions, fit.offset)
        self.predictor_ = Predictor(found.y_mean, y_scale, project, fit.link)
        self.importance_, components = fit.components()
        self._set_components(components)
        self.coef_ = self._coefficients()

    def _coefficients(self) -> np.ndarray:
        """Orthonormal rows, by row operations alone: an SVD would lose features of tiny scale."""
        anchored = identity_on(self.components_, pivot_anchors(self.components_))
        return np.linalg.solve(np.linalg.cholesky(anchored @ anchored.T), anchored)
