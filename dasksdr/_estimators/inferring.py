"""Controls, clusters and the tables of inference, for any outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._blocks.families import FAMILIES
from .._fitting.effects import average_effects
from .._fitting.index.settings import Settings
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._model.inference import Inference
from .._model.model import Model
from .._solvers.anchors import pivot_anchors
from .index import IndexSDR
from .roles import Key, columns_of, resolve_roles
from .wald_tables import Anchored, control_table, critical_value, effect_table, test_table


class Scale(NamedTuple):
    """What `effects` and `plot.effect` average over the rows."""

    label: str = ""  # of the plot's axis, if it is not the mean of y
    on_link: bool = False  # whether it is η, and not the mean
    relative: bool = False  # whether only its changes have a meaning

    def of(self, model: Model) -> Model:
        """The model whose mean is on this scale."""
        if not self.on_link:
            return model
        ones = np.ones((len(model.parameters.coefficients), 1))
        outcome = replace(model.outcome, family=FAMILIES["gaussian"], centre=0 * ones, scale=ones)
        return replace(model, outcome=outcome)


class InferringSDR(IndexSDR):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **IndexSDR._parameter_constraints,
        "controls": ["array-like", str, Integral, None],
    }

    _scale: ClassVar[Scale] = Scale()

    controls: Any
    inference_: Inference | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Estimate the subspace, the link and the standard errors.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features, with any controls and offset among them.
        y : array, Series, DataFrame or DataArray, in memory or lazy
            The outcome.
        sample_weight : like y, optional
            Sampling weights, of which only the ratios matter.
        groups : like y, optional
            Cluster labels of any type. Whole clusters are held out, and the standard errors are
            cluster-robust. Without them, the fit looks for repeated rows and serial dependence.
        """
        return self._fit(X, y, sample_weight, groups)

    def summary(self, anchors: Sequence[Key] | None = None, level: float = 0.95) -> pd.DataFrame:
        """Coefficients with standard errors and intervals, in the units of X.

        The basis has an identity block on the anchors, so component k reads "anchor k plus these
        multiples of the other columns". The errors are sandwich errors, which hold whether or not
        the link and the variance model are right. For a y of two values, classes or censored times,
        they take the variance from the model unless the rows are clustered. They are infinite if
        the data do not identify the ratios: when an anchor may not matter, or there is no evidence
        for one of the directions. Those of the sparse estimator are conditional on the entries that
        it kept.

        Parameters
        ----------
        anchors : sequence of names or positions in ``columns_``, default=``anchors_``
            One column for each component.
        level : float, default=0.95
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            Indexed by (component, feature), for the free entries, with the columns ``coef``,
            ``stderr``, ``z``, ``p_value``, ``lower`` and ``upper``.
        """
        return self._anchored(anchors).table(level)

    def covariance(self, anchors: Sequence[Key] | None = None) -> pd.DataFrame:
        """The covariance of the coefficients in `summary`, with its index along both axes."""
        return self._anchored(anchors).covariance_table()

    def feature_tests(self, sets: Mapping[Any, Sequence[Key]] | None = None) -> pd.DataFrame:
        """Wald tests that a feature does not matter, that is, has no loading on any index.

        Parameters
        ----------
        sets : mapping from a label to names or positions of features, optional
            Test each set jointly, in place of each feature alone.

        Returns
        -------
        DataFrame
            A row for each feature or set, with the columns ``statistic``, ``df`` and ``p_value``.
            A factor has one joint test, and a control that of its γ. A feature that is redundant,
            the offset, or left out by the sparse estimator has no test: its ``df`` is 0 and the
            others are NaN. With no component, only the controls have tests.
        """
        self._check_inference()
        inference, encoding = self.inference_, self.encoding_
        if sets is None:
            labels = pd.Index(encoding.features, name="feature")
            members = np.split(
                np.arange(len(encoding.feature_of)),
                np.searchsorted(encoding.feature_of, range(1, len(labels))),
            )
        elif not isinstance(sets, Mapping):
            raise TypeError(f"sets must map labels to features, as in {{'label': {sets!r}}}.")
        else:
            labels = pd.Index(list(sets), name="set", tupleize_cols=False)
            members = [columns_of(encoding, keys, f"sets[{name!r}]") for name, keys in sets.items()]
        return test_table(inference, self.predictor_, labels, members)

    def control_summary(self, level: float = 0.95) -> pd.DataFrame:
        """The controls' coefficients γ, on the scale of the family and in the units of X.

        Returns
        -------
        DataFrame
            A row for each encoded column, with the columns of `summary`. Several responses, or the
            classes against the first, are an outer level of the index.
        """
        model = self._model_with_errors()
        return control_table(model, self._column_labels, self._output_labels, level)

    def effects(self, X: Any, level: float = 0.95, *, sample_weight: Any = None) -> pd.DataFrame:
        """The change in E[y] for a change in each column, averaged over X's rows, in one read.

        For a number it is the slope, per unit. For a column that had only two values it is the
        change from the lower to the higher, and for a factor that from the reference level. The
        errors are those of the fitted model, with the rows of X taken as given.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The rows to average over: the training rows, a subgroup, or any others.
        level : float, default=0.95
            The coverage of the intervals.
        sample_weight : one value for each row, optional
            Weights for the average.

        Returns
        -------
        DataFrame
            A row for each of ``columns_``, with the columns ``effect``, ``stderr``, ``z``,
            ``p_value``, ``lower`` and ``upper``. Several responses, or more than two classes, are
            an outer level of the index; of two classes, it is the probability of the second. A
            column that is redundant, or left out by the sparse estimator, has 0 and then NaN.
        """
        model = self._scale.of(self._model_with_errors())
        critical_value(level, model.n_units)  # a bad level must not cost a read
        rows = self._feature_rows(X, sample_weight)
        found = average_effects(model, self.encoding_, rows, self.missing)
        found.stderr[:, ~self._columns_in_use] = np.nan
        found.value[:, ~self._columns_in_use] = 0
        return effect_table(found, self._column_labels, self._averaged_labels, level, model.n_units)

    def _model_with_errors(self) -> Model:
        self._check_inference()
        if self.predictor_.covariance is None:
            raise ValueError(
                "A model from dasksdr 0.1 has no standard errors for its link. Refit it."
            )
        return self.predictor_

    @property
    def _averaged_labels(self) -> pd.Index | None:
        if self.predictor_.outcome.n_classes:
            return pd.Index(self.classes_, name="class")
        return self._output_labels

    @property
    def _columns_in_use(self) -> np.ndarray:
        """A mask. Without an index, any feature that the fit saw might have mattered."""
        coordinates, used = self.predictor_.coordinates, self.components_.any(axis=0)
        others = coordinates.matrix[coordinates.n_features if self.n_components_ else 0 :]
        used[coordinates.columns[others.any(axis=0)]] = True
        return used

    @property
    def _column_labels(self) -> pd.Index:
        return pd.Index(self.columns_, name="feature")

    @property
    def _output_labels(self) -> pd.Index | None:
        """Of the sets of γ, if there are several."""
        if self.n_responses_ == 1:
            return None
        return self._response_labels.delete(list(self.constant_responses_))

    @property
    def _response_labels(self) -> pd.Index:
        names = self.response_names_
        labels = [f"y{i}" for i in range(self.n_responses_)] if names is None else names
        return pd.Index(labels, name="response")

    def _anchored(self, anchors: Sequence[Key] | None) -> Anchored:
        inference = self._fitted_inference()
        return Anchored(
            inference, self._column_labels, self.anchors_ if anchors is None else anchors
        )

    def _check_inference(self) -> None:
        check_is_fitted(self)
        if self.shrinkage_ is not None:
            raise ValueError(
                "The loadings were shrunk (see shrinkage_), which biases them and the controls' "
                "coefficients by an unknown amount, so there are no valid standard errors, tests "
                "or intervals. For those, fit at most 500 features, with ten rows (of every class) "
                "for each. Choose them without y: leading principal components, for example."
            )

    def _fitted_inference(self) -> Inference:
        self._check_inference()
        if self.inference_ is None:
            raise ValueError(
                "The fit found nothing that predicts y, so it has no loadings to test. "
                "Set n_components to get directions regardless."
            )
        return self.inference_

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        controls, offset = resolve_roles(
            found.encoding, self.controls, getattr(self, "offset", None)
        )
        return replace(super()._settings(found, announce), controls=controls, offset=offset)

    def _keep(self, found: Survey, fit: Fit) -> None:
        self.family_ = fit.model.outcome.family.name
        self.units_, self.weighted_ = fit.units.description, fit.weighted
        self.held_out_, self.shrinkage_ = np.array(fit.held_out), fit.shrinkage
        self.inference_, self.anchors_ = fit.inference, self._default_anchors(found, fit)
        super()._keep(found, fit)

    def _default_anchors(self, found: Survey, fit: Fit) -> np.ndarray:
        if not len(fit.directions):
            return np.empty(0, dtype=np.int64)
        if fit.inference is None:
            return pivot_anchors(fit.directions * self.scale_)
        columns = fit.inference.features
        return columns[fit.inference.default_anchors(found.encoding.is_discrete[columns])]
