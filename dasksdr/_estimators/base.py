"""What all estimators share: the first read, the common fitted attributes, and `transform`."""

from collections.abc import Callable
from copy import copy
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import Any, ClassVar, Self

import dask
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._blocks.centring import project
from .._data.graph.rows import Rows
from .._data.inputs.containers import WITHOUT_Y, as_rows
from .._data.inputs.encoding import Encoding
from .._data.inputs.features import check_features
from .._data.inputs.labelled import SampleDims
from .._data.inputs.outputs import map_rows, sample_dims_for
from .._data.inputs.table import LABELLED
from .._data.stores.attached import refuse_attached_groups
from .._data.stores.location import PathLike
from .._data.stores.model_store import read_model, write_model
from .._fitting.survey.faults import name_columns
from .._fitting.survey.findings import Classes
from .._fitting.survey.first_read import Survey, survey, varying_responses
from .._fitting.survey.whitening import Whitening, feature_scale, whiten
from . import ESTIMATOR_MODULES
from .alignment import aligned_components
from .docstrings import with_common_parts
from .facts import fitted_facts
from .fields import on_field
from .progress import progress
from .report import Report
from .saving import from_dataset, to_dataset
from .sections import fitted_sections
from .warnings import NoSignalWarning, RedundantFeatureWarning, warn
from .wording import printable

RowMap = Callable[[np.ndarray], np.ndarray]

_TIE = 1e-3  # loadings within this share of each other count as equally large


class BaseSDR(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A subclass's `_fit_survey` calls `_whiten` if it is dense, and `_set_components`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "missing": [StrOptions({"raise", "drop"})],
        "sample_dims": [str, list, tuple, None],
        "verbose": ["verbose", StrOptions({"auto"})],
        "random_state": ["random_state"],
    }
    # A dense method needs the covariance, so a p × p array leaves every chunk and p is limited.
    _dense: ClassVar[bool] = True
    _max_dense_features: ClassVar[int] = 2_000
    # Whether it shrinks its loadings beyond that limit, or with few rows, and so takes any X.
    _shrinks: ClassVar[bool] = False
    # Whether y holds class labels: never, always, or ("auto") if it is text or categorical.
    _classes: ClassVar[Classes] = False
    # Whether y is a time and an event. Censoring can look like a constant or like a fill value.
    _censored: ClassVar[bool] = False
    # Whether the pilot grows with the data, as it must for a method that starts from its estimate.
    _large_pilot: ClassVar[bool] = True

    n_components: int | str
    missing: str
    verbose: bool | str
    sample_dims: SampleDims
    random_state: int | np.random.RandomState | None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = with_common_parts(cls.__doc__ or "")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the subspace.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features.
        y : array, Series, DataFrame or DataArray, in memory or lazy
            One response or several.
        sample_weight : like y, optional
            Sampling weights, of which only the ratios matter.
        """
        return self._fit(X, y, sample_weight, None)

    def transform(self, X: Any) -> Any:
        """Compute the indices ``(X - mean_) @ components_.T``.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features that the model was fitted on, in the same order.

        Returns
        -------
        array, DataFrame or DataArray
            The kind of container that came in, lazy if that was, with ``n_components_`` columns.
            Under ``missing="drop"``, rows that contain NaN give NaN.
        """
        check_is_fitted(self)
        indices = self._map_rows(
            X,
            partial(project, mean=self.mean_, directions=self.components_.T),
            name="transform",
            output_names=self.get_feature_names_out(),
            output_dim="component",
        )
        # Under set_output scikit-learn wants the result in memory, as an array or a frame.
        wrapped = _get_output_config("transform", self)["dense"] != "default"
        if not wrapped:
            return indices
        indices = indices.compute() if dask.is_dask_collection(indices) else indices
        return indices.values if isinstance(indices, xr.DataArray) else indices

    @property
    def columns_(self) -> np.ndarray:
        """The names of the encoded columns, which ``components_`` runs over."""
        return self.encoding_.columns

    def report(self, level: float = 0.95, *, max_rows: int = 20) -> Report:
        """What was fitted, how well, and its tables. A notebook shows it for a fitted model.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals.
        max_rows : int, default=20
            The most rows in a table. A longer one keeps those with the clearest evidence.

        Returns
        -------
        Report
            It prints as text and displays as HTML, which ``to_html()`` returns.
        """
        check_is_fitted(self)
        if max_rows < 1:
            raise ValueError(f"max_rows must be at least 1, not {max_rows}.")
        title = printable(" ".join(repr(self).split()), 300)
        return Report(title, self._facts(), list(fitted_sections(self, level, max_rows)))

    def _facts(self) -> dict[str, str]:
        return fitted_facts(self)

    def to_xarray(self) -> xr.Dataset:
        """The whole fitted model as a Dataset, labelled by ``component`` and ``feature``.

        Its variables are the fitted arrays, without their trailing underscores. If X was a
        field, its own dimensions and coordinates take the place of ``feature``.
        """
        check_is_fitted(self)
        return on_field(to_dataset(self, _estimator_classes()), self.encoding_)

    def save(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Write the fitted model as a small Zarr store, for `dasksdr.load`.

        Parameters
        ----------
        path : path or fsspec URL
            Where to write.
        overwrite : bool, default=False
            Whether to replace a model that is already there. A failure leaves that one whole.
        storage_options : dict, optional
            Passed to the fsspec file system.
        """
        check_is_fitted(self)
        dataset = to_dataset(self, _estimator_classes())
        write_model(dataset, path, overwrite=overwrite, storage_options=storage_options)

    def _html_repr(self) -> str:
        """What scikit-learn's notebook display shows."""
        return self.report().to_html() if self.__sklearn_is_fitted__() else super()._html_repr()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _fixed_dimension(self) -> int | None:
        """`n_components`, or None if the data are to decide."""
        return None if isinstance(self.n_components, str) else int(self.n_components)

    @property
    def _keeps_chunks(self) -> bool:
        """Whether the user's chunks are part of the method, and so must not be merged or split."""
        return False

    @property
    def _keeps_sparse(self) -> bool:
        """Whether the method works on the blocks of a sparse X as they are."""
        return False

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        self._validate_params()
        if not has_fit_parameter(self, "groups"):
            refuse_attached_groups(X, y, type(self).__name__)
        # A copy is fitted, so that a fit that fails or is interrupted leaves this model as it was.
        trial = copy(self)
        for name in [name for name in vars(trial) if name.endswith("_") and name[0] != "_"]:
            delattr(trial, name)
        with progress(type(self).__name__, self.verbose) as announce:
            found = trial._survey(X, y, sample_weight, groups)
            trial._fit_survey(found, announce)
            if not found.rows.n_reads:  # all came from a store's summary; its chunks must be whole
                found.rows.reduce(len, name="check")
        trial.n_reads_ = found.rows.n_reads
        del trial._pilot
        self.__dict__ = trial.__dict__
        return self

    def _fit_survey(self, found: Survey, announce: Callable[[str], None]) -> None:
        raise NotImplementedError

    def _survey(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Survey:
        """Check the data, in one read, and set the attributes that describe them."""
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))

        rows = as_rows(
            X,
            y,
            sample_weight,
            groups,
            sample_dims=self.sample_dims,
            keep_chunks=self._keeps_chunks,
            keep_sparse=self._keeps_sparse,
        )
        # Before the read, as far as can be told: levels only add columns.
        (self._check_columns if rows.numeric else self._check_width)(rows.n_features)
        found = survey(
            rows,
            missing=self.missing,
            covariance=self._dense and rows.n_features <= self._max_dense_features,
            or_variances=self._shrinks,
            seed=self._seed,
            classes=self._classes,
            check_y=not self._censored,
            large_pilot=self._large_pilot,
        )
        self._check_columns(len(found.mean))
        self._check_length(found)

        self.encoding_ = found.encoding
        if single := [j for j, labels in found.encoding.levels.items() if len(labels) == 1]:
            columns = name_columns(np.array(single), rows.feature_names)
            warn(
                f"Column(s) {columns} of X have one level, and are left out.",
                RedundantFeatureWarning,
            )
        if found.classes is not None:
            self.classes_ = found.classes
        constant = np.flatnonzero((np.diag(found.y_covariance) == 0) & (not self._censored))
        self.constant_responses_ = {int(j): float(found.y_mean[j]) for j in constant}
        self.response_headings_ = rows.y_headings
        self.n_features_in_ = rows.n_features
        if rows.feature_names is not None:
            self.feature_names_in_ = rows.feature_names
        self.n_responses_ = rows.n_responses
        self.response_names_ = rows.response_names
        self.y_is_1d_ = rows.y_is_1d
        self.sample_dims_ = rows.dims
        self.n_samples_ = found.n_samples
        self.n_dropped_ = found.n_dropped
        self.dimension_evidence_: pd.DataFrame | None = None
        self.mean_ = found.mean
        self.scale_ = feature_scale(found.variance)
        found = varying_responses(found) if len(constant) else found
        self._pilot = found.pilot  # only while the fit lasts
        return found

    def _check_columns(self, p: int) -> None:
        if (self._fixed_dimension or 0) > p:
            raise ValueError(
                f"n_components={self.n_components} is more than the {p} feature(s) of X. "
                f"Use at most {p}, or 'auto'."
            )
        self._check_width(p)

    @property
    def _for_wide_data(self) -> str:
        """What takes this estimator's y with any number of features."""
        if self._censored:
            return "fewer features, such as their leading principal components"
        labels = " (for class labels, SDRClassifier)" if self._classes else ""
        return (
            f"SemiparametricSDR{labels}, which shrinks the loadings, or SparseSemiparametricSDR "
            "or LassoSIR, which select features"
        )

    def _check_width(self, p: int) -> None:
        if self._dense and not self._shrinks and p > self._max_dense_features:
            raise ValueError(
                f"{type(self).__name__} takes at most {self._max_dense_features:,} features, but "
                f"X has {p:,}, counting any factors' levels. Use {self._for_wide_data}."
            )

    def _check_length(self, found: Survey) -> None:
        dense = self._dense and not self._shrinks
        # With fewer rows, the features' covariance is singular.
        needed = max(
            (np.count_nonzero(found.variance) if dense else self._fixed_dimension or 1) + 1, 3
        )
        if found.n_samples < needed:
            dropped = f" after dropping {found.n_dropped:,}" if found.n_dropped else ""
            raise ValueError(
                f"Too few rows: {type(self).__name__} needs at least {needed:,} here, but "
                f"n_samples={found.n_samples}{dropped}. Add rows"
                + (f", or use {self._for_wide_data}." if dense else ".")
            )

    def _whiten(self, found: Survey) -> Whitening:
        """Whiten the features, and tell the user which of them are redundant."""
        assert found.covariance is not None
        whitening = whiten(found.mean, found.covariance)
        self._set_redundant(whitening.redundant)
        return whitening

    def _set_redundant(self, positions: np.ndarray) -> None:
        """Keep and report the positions of the features that add nothing to earlier ones."""
        self.redundant_features_ = positions
        if len(positions) == 0:
            return
        columns = name_columns(positions, None if self.encoding_.names is None else self.columns_)
        cause = f"Column(s) {columns} of X are constant or linear in earlier columns"
        n_kept = len(self.mean_) - len(positions)
        if (self._fixed_dimension or 0) > n_kept:
            raise ValueError(
                f"{cause}, which leaves too few for n_components={self.n_components}. "
                f"Use at most {n_kept}, or 'auto'."
            )
        warn(
            f"{cause}. They get zero loadings, and redundant_features_ has their positions.",
            RedundantFeatureWarning,
        )

    def _set_components(self, components: ArrayLike) -> np.ndarray:
        """Keep d × p components, and return the signs that their rows were multiplied by.

        The largest loading of each, in standard deviations, is made positive. If a negative one
        is as large, the index is made to rise with y. With d = 0 this gives the
        `NoSignalWarning`.
        """
        components = np.asarray(components, dtype=float)
        loadings = components * self.scale_
        high, low = loadings.max(axis=1), loadings.min(axis=1)
        lean = high + low
        if (tied := np.abs(lean) < _TIE * high).any():
            X, y = self._pilot.X, self._pilot.y[:, 0]
            weight = 1 if self._pilot.weight is None else self._pilot.weight
            trend = weight * (y - np.average(y, weights=self._pilot.weight))
            lean[tied] = trend @ project(X, self.mean_, components[tied].T)
        signs = np.where(lean < 0, -1.0, 1.0)
        self.components_ = components * signs[:, None] + 0.0  # adding zero turns -0.0 into 0.0
        self.n_components_ = len(components)
        if self.n_components_ == 0:
            warn(
                f"{type(self).__name__} found no direction of X that predicts y, so n_components_ "
                "is 0. See dimension_evidence_, or set n_components to get directions regardless. "
                "If y has gross outliers, transform it first. Rows that resemble their neighbours "
                "count as a series, which needs more evidence.",
                NoSignalWarning,
            )
        return signs

    def _map_rows(
        self,
        X: Any,
        func: Callable[[np.ndarray], np.ndarray],
        *,
        name: str,
        output_names: np.ndarray | None,
        output_dim: str,
    ) -> Any:
        """Check X against the fit and apply `func` to its encoded rows, keeping its container.

        Along the `output_dim` "response", `func` gives only the responses that were fitted.
        """
        return map_rows(
            X,
            self._with_constants(func) if output_dim == "response" else func,
            name=name,
            output_names=output_names,
            output_dim=output_dim,
            encoding=self.encoding_,
            owner=type(self).__name__,
            sample_dims=self._sample_dims_of(X),
            allow_nan=self.missing == "drop",
            keep_sparse=self._keeps_sparse and name in ("predict", "transform"),
        )

    def _feature_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        """Check X against the fit, and encode it. y is zero, and incomplete rows are there."""
        return self._checked_rows(X, WITHOUT_Y, sample_weight).encoded(self.encoding_)

    def _as_rows(
        self, X: Any, y: Any, sample_weight: Any = None, keep_sparse: bool = False
    ) -> Rows:
        """Check X and y against the fit, and encode them. Incomplete rows are still there."""
        rows = self._checked_rows(X, y, sample_weight, keep_sparse and self.encoding_.is_plain)
        if rows.n_responses != self.n_responses_:
            raise ValueError(
                f"y has {rows.n_responses} column(s), but the fit had {self.n_responses_}."
            )
        if self.n_responses_ > 1:
            self.response_headings_.check(rows.y_headings, "y")
        return rows.encoded(self.encoding_, getattr(self, "classes_", None))

    def _checked_rows(self, X: Any, y: Any, sample_weight: Any, keep_sparse: bool = False) -> Rows:
        dims, field = self.sample_dims, self.encoding_.headings.dims
        if isinstance(X, LABELLED) and (field or not isinstance(y, LABELLED)):
            dims = sample_dims_for(X, self._sample_dims_of(X), self.encoding_)
        rows = as_rows(
            X, y, sample_weight, sample_dims=dims, feature_dims=field, keep_sparse=keep_sparse
        )
        check_features(rows.feature_names, rows.headings, self.encoding_, type(self).__name__)
        return rows

    def _with_constants(self, predict: RowMap) -> RowMap:
        """`predict` for all responses. The constant ones are left out of a fit."""
        constants = self.constant_responses_
        return partial(_insert_constants, predict, constants) if constants else predict

    def _components_of(self, init: Any) -> Any:
        """The directions of a fitted estimator or a labelled table, in our columns' order."""
        return aligned_components(init, self.encoding_)

    def _sample_dims_of(self, X: Any) -> SampleDims:
        if isinstance(X, xr.DataArray) and len(set(X.dims) - set(self.sample_dims_)) == 1:
            return tuple(dim for dim in X.dims if dim in self.sample_dims_)
        return self.sample_dims


def _insert_constants(predict: RowMap, constants: dict[int, float], X: np.ndarray) -> np.ndarray:
    before = [position - count for count, position in enumerate(constants)]
    return np.insert(predict(X).reshape(len(X), -1), before, list(constants.values()), axis=1)


class SelectsFeatures:
    """For estimators whose components are zero on most features."""

    components_: np.ndarray
    encoding_: Encoding

    def get_support(self, indices: bool = False) -> np.ndarray:
        """A mask of the features kept, or with `indices` their positions."""
        check_is_fitted(self)
        kept = self.encoding_.feature_of[self.components_.any(axis=0)]
        mask = np.isin(np.arange(self.encoding_.n_features), kept)
        return np.flatnonzero(mask) if indices else mask


def load(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> Any:
    """Read a model that `save` wrote. No code in the store is run.

    Parameters
    ----------
    path : path or fsspec URL
        The store.
    storage_options : dict, optional
        Passed to the fsspec file system.

    Returns
    -------
    estimator
        Fitted, with the same parameters and the same predictions.
    """
    return from_dataset(read_model(path, storage_options=storage_options), _estimator_classes())


def _estimator_classes() -> dict[str, type]:
    return {
        name: getattr(import_module(f"{__package__}.{module}"), name)
        for name, module in ESTIMATOR_MODULES.items()
    }
