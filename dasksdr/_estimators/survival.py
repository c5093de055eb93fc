"""The semiparametric model for censored times."""

from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from .._data.inputs.censored import time_and_event
from .._fitting.censoring.checks import check_cohort, check_width
from .._fitting.censoring.cohort import prepare_cohort
from .._fitting.censoring.concordance import concordance
from .._fitting.index.settings import Settings
from .._fitting.stages.plan import Fit, fit_index_model
from .._fitting.survey.first_read import Survey
from .._model.curves import period_edges, risk, survival
from .._solvers.anchors import identity_on
from .inferring import InferringSDR, Scale


class SurvivalSDR(InferringSDR):
    """The few linear combinations of x that carry the hazard of a censored time.

    The hazard is h(t)·exp(m(β'x) + γ'z), with both h and m unknown. Where the data show no curve,
    it is Cox's model. Censoring may depend on X in any way. `effects` and `control_summary` are
    on the scale of the log hazard ratio.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on held-out rows, from 0 to 10.
    {controls}
    subspace : {"proportional", "central"}, default="proportional"
        Whether hazards are proportional, or the indices may shape them in any way. Under "central"
        each of a few periods of time has its own m and γ, so that hazards may cross.
    {index_parameters}
    {tol}
    {common_parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_columns)
        The subspace, with an identity block on the anchors.
    n_events_ : int
        The rows whose event was seen. With weights, it is their share of the weight times the rows.
    follow_up_ : float
        The longest time, rounded up to three digits.
    periods_ : IntervalIndex
        The spans of time that each have a link. There is one if hazards are proportional.
    {inference_attributes}
    {index_attributes}
    {common_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from dasksdr import SurvivalSDR
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1_000, 4))
    >>> time = rng.exponential(np.exp(-np.abs(X[:, 0] + X[:, 1])))
    >>> y = np.column_stack([np.minimum(time, 1), time < 1])
    >>> sdr = SurvivalSDR().fit(X, y)
    >>> sdr.n_components_
    1
    >>> sdr.predict_survival(X, [0.25, 0.5, 1]).shape
    (1000, 3)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **InferringSDR._parameter_constraints,
        "subspace": [StrOptions({"proportional", "central"})],
    }
    _censored: ClassVar[bool] = True
    _scale: ClassVar[Scale] = Scale("Log hazard ratio", on_link=True, relative=True)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        controls: Any = None,
        subspace: str = "proportional",
        init: Any = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 50,
        tol: float = 0.2,
        missing: str = "raise",
        sample_dims: Any = None,
        verbose: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.controls = controls
        self.subspace = subspace
        self.init = init
        self.bandwidth = bandwidth
        self.max_iter = max_iter
        self.tol = tol
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Estimate the subspace, the link, the baseline hazard and the standard errors.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features, with any controls among them.
        y : two columns in any such container, a pair of columns, or a structured array
            The time, and then 1 if it ended in the event and 0 if it was censored. In a structured
            array, as scikit-survival makes them, the boolean field is the event.
        sample_weight : one value for each row, optional
            Sampling weights, of which only the ratios matter.
        groups : one label for each row, optional
            Clusters. They are held out whole, and the standard errors are cluster-robust. With a
            label for each row, they are robust to hazards that are not as the model has them.
        """
        return self._fit(X, time_and_event(y), sample_weight, groups)

    def predict(self, X: Any) -> Any:
        """The risk score, in the kind of container that came in, and lazy if that was.

        It is the log hazard ratio m + γ'z, so a higher score means an earlier event. Under
        ``subspace="central"`` the ratio is that of cumulative hazards, averaged over time.
        """
        check_is_fitted(self)
        score = partial(risk, self.predictor_)
        return self._map_rows(X, score, name="risk", output_names=None, output_dim="risk")

    def predict_survival(self, X: Any, times: ArrayLike) -> Any:
        """The probability of no event up to and including each of the times.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features that the model was fitted on.
        times : number or sequence of numbers
            From 0 to ``follow_up_``, in the units of y.

        Returns
        -------
        array, DataFrame or DataArray
            The kind of container that came in, lazy if that was, with a column for each time.
        """
        check_is_fitted(self)
        times = np.atleast_1d(times)
        if times.ndim > 1 or not times.size or times.dtype.kind not in "iuf":
            raise ValueError("times must be a number or a sequence of numbers, in the units of y.")
        if (outside := times[~((times >= 0) & (times <= self.follow_up_))]).size:
            raise ValueError(
                f"The data say nothing about the time {outside[0]:g}. Use times from 0 to "
                f"follow_up_ = {self.follow_up_:g}."
            )
        curves = partial(survival, self.predictor_, times.astype(float))
        return self._map_rows(X, curves, name="survival", output_names=times, output_dim="time")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance: how often, of two rows, that of higher risk has its event first.

        It is exact for data in memory, and for up to a million lazy rows. For more it takes two
        reads, and comes from a table of times by risks.
        """
        check_is_fitted(self)
        rows = self._as_rows(X, time_and_event(y), sample_weight)
        return concordance(rows, partial(risk, self.predictor_), self.missing)

    @property
    def periods_(self) -> pd.IntervalIndex:
        edges = np.minimum(period_edges(self.predictor_), self.follow_up_)
        return pd.IntervalIndex.from_breaks([float(f"{t:.4g}") for t in edges], name="period")

    @property
    def _output_labels(self) -> pd.Index | None:
        return self.periods_ if len(self.periods_) > 1 else None

    def _facts(self) -> dict[str, str]:
        facts, k = super()._facts(), len(self.periods_)
        facts["Outcome"] = f"{self.n_events_:,} events, in times of up to {self.follow_up_:g}"
        facts["Family"] = "proportional hazards" if k == 1 else f"hazards in {k} periods of time"
        facts["Family"] += ", on the log hazard scale"
        if "Held-out fit" in facts:
            facts["Held-out fit"] = facts["Held-out fit"].replace("the GLM's", "Cox's")
        if not self.predictor_.n_units:
            facts["Standard errors"] = "from the information, as in Cox's model; rows independent"
        return facts

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        check_width(found.rows.n_responses)
        check_cohort(found)
        central = self.subspace == "central"
        return replace(super()._settings(found, announce), family="cox", central=central)

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        return fit_index_model(found, settings, prepare_cohort)

    def _keep(self, found: Survey, fit: Fit) -> None:
        self.n_events_ = round(found.y_mean[1] * found.n_samples)
        self.follow_up_ = _rounded_up(found.y_range[1, 0])
        super()._keep(found, fit)

    def _coefficients(self) -> np.ndarray:
        return identity_on(self.components_, self.anchors_)


def _rounded_up(time: float) -> float:
    """To three digits, so that a saved model does not hold the last row's time."""
    return float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(float(time))))
