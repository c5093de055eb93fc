"""What the estimators of a multiple-index model share: their settings and fitted attributes."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

from .._data.graph.blas import single_threaded_blas
from .._fitting.index.loop import Progress, Stopping
from .._fitting.index.settings import Settings
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._solvers.anchors import identity_on, pivot_anchors
from .base import BaseSDR
from .warnings import warn


class IndexSDR(BaseSDR):
    """Subclasses add to `_settings`, and fit in `_estimate`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSDR._parameter_constraints,
        "init": [StrOptions({"auto"}), "array-like", HasMethods(["fit"])],
        "bandwidth": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
    }
    # Every round sends (p·d)² numbers from each chunk, and costs as much for each row.
    _max_dense_features: ClassVar[int] = 500

    init: Any
    bandwidth: float | str
    max_iter: int
    tol: Any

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

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        raise NotImplementedError

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        init = self._initial_directions(found)
        return Settings(
            n_components=self._fixed_dimension if init is None else len(init),
            init=init,
            bandwidth=None if isinstance(self.bandwidth, str) else float(self.bandwidth),
            stopping=Stopping(self.max_iter, self.tol),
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

    def _keep(self, found: Survey, fit: Fit) -> None:
        """Set the fitted attributes."""
        self._set_redundant(fit.redundant)
        d = len(fit.directions)
        stages = {"pilot": fit.pilot_rounds, "final": fit.rounds} if d else {}
        self.history_ = pd.DataFrame(
            [(stage, *record) for stage, records in stages.items() for record in records],
            columns=["stage", *Progress._fields],
        ).rename_axis("round")
        self.n_iter_ = len(fit.rounds) if d else 0
        self.stop_reason_, self.converged_ = fit.reason, fit.reason == "tol" or not d
        self.bandwidth_ = float(f"{fit.bandwidth:.12g}") if d else np.nan
        self.dimension_evidence_, self.predictor_ = fit.evidence, fit.model
        self.importance_, components = fit.components()
        self._set_components(components)
        self.coef_ = self._coefficients() if d else components

    def _coefficients(self) -> np.ndarray:
        """Orthonormal rows, by row operations alone: an SVD would lose features of tiny scale."""
        anchored = identity_on(self.components_, pivot_anchors(self.components_))
        return np.linalg.solve(np.linalg.cholesky(anchored @ anchored.T), anchored)
