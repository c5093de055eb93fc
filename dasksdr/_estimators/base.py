"""What all estimators share: the first read, the common fitted attributes, and `transform`."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import Any, ClassVar, Self

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted

from .._blocks.centring import project
from .._data.inputs.containers import as_rows
from .._data.inputs.labelled import SampleDims
from .._data.inputs.outputs import map_rows
from .._data.stores.location import PathLike
from .._data.stores.model_store import read_model, write_model
from .._fitting.survey.faults import name_columns
from .._fitting.survey.first_read import Survey, survey
from .._fitting.survey.whitening import Whitening, feature_scale, whiten
from . import ESTIMATOR_MODULES
from .docstrings import with_common_parts
from .html import model_html
from .progress import progress
from .saving import from_dataset, to_dataset
from .warnings import NoSignalWarning, RedundantFeatureWarning, warn

_FOR_WIDE_DATA = "SparseSemiparametricSDR or LassoSIR, which select features"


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
        # Under set_output scikit-learn loads the result, in a way that loses a lazy frame's index.
        wrapped = _get_output_config("transform", self)["dense"] != "default"
        return indices.compute() if wrapped and isinstance(indices, dd.DataFrame) else indices

    def to_xarray(self) -> xr.Dataset:
        """The whole fitted model as a Dataset, labelled by ``component`` and ``feature``.

        Its variables are the fitted arrays, without their trailing underscores.
        """
        check_is_fitted(self)
        return to_dataset(self, _estimator_classes())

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
        write_model(self.to_xarray(), path, overwrite=overwrite, storage_options=storage_options)

    def _html_repr(self) -> str:
        """What scikit-learn's notebook display shows."""
        return model_html(self) if self.__sklearn_is_fitted__() else super()._html_repr()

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

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        self._validate_params()
        with progress(type(self).__name__, self.verbose) as announce:
            found = self._survey(X, y, sample_weight, groups)
            self._fit_survey(found, announce)
        self.n_reads_ = found.rows.n_reads
        return self

    def _fit_survey(self, found: Survey, announce: Callable[[str], None]) -> None:
        raise NotImplementedError

    def _survey(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Survey:
        """Check the data, in one read, and set the attributes that describe them."""
        # A fit that fails must not leave a mixture of two models behind.
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))

        rows = as_rows(
            X,
            y,
            sample_weight,
            groups,
            sample_dims=self.sample_dims,
            keep_chunks=self._keeps_chunks,
        )
        self._check_width(rows.n_features)
        found = survey(rows, missing=self.missing, covariance=self._dense, seed=self._seed)
        self._check_length(found)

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
        return found

    def _check_width(self, p: int) -> None:
        if (self._fixed_dimension or 0) > p:
            raise ValueError(
                f"n_components={self.n_components} is more than the {p} feature(s) of X. "
                f"Use at most {p}, or 'auto'."
            )
        if self._dense and p > self._max_dense_features:
            raise ValueError(
                f"{type(self).__name__} takes at most {self._max_dense_features:,} features, but "
                f"X has {p:,}. Use {_FOR_WIDE_DATA}."
            )

    def _check_length(self, found: Survey) -> None:
        dense = self._dense
        # With fewer rows, the features' covariance is singular.
        needed = max(
            (np.count_nonzero(found.variance) if dense else self._fixed_dimension or 1) + 1, 3
        )
        if found.n_samples < needed:
            dropped = f" after dropping {found.n_dropped:,}" if found.n_dropped else ""
            raise ValueError(
                f"Too few rows: {type(self).__name__} needs at least {needed:,} here, but "
                f"n_samples={found.n_samples}{dropped}. Add rows"
                + (f", or use {_FOR_WIDE_DATA}." if dense else ".")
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
        columns = name_columns(positions, getattr(self, "feature_names_in_", None))
        cause = f"Column(s) {columns} of X are constant or linear in earlier columns"
        n_kept = self.n_features_in_ - len(positions)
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

        The largest loading of each, in standard deviations, is made positive. With d = 0 this
        gives the `NoSignalWarning`.
        """
        components = np.asarray(components, dtype=float)
        largest = np.abs(components * self.scale_).argmax(axis=1)
        signs = np.where(components[np.arange(len(components)), largest] < 0, -1.0, 1.0)
        self.components_ = components * signs[:, None] + 0.0  # adding zero turns -0.0 into 0.0
        self.n_components_ = len(components)
        if self.n_components_ == 0:
            warn(
                f"{type(self).__name__} found no direction of X that predicts y, so n_components_ "
                "is 0. See dimension_evidence_, or set n_components to get directions regardless. "
                "If y has gross outliers, transform it first.",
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
        """Check X against the fit and apply `func` to its rows, keeping its container."""
        sample_dims = self.sample_dims
        if isinstance(X, xr.DataArray) and len(set(X.dims) - set(self.sample_dims_)) == 1:
            sample_dims = tuple(dim for dim in X.dims if dim in self.sample_dims_)
        return map_rows(
            X,
            func,
            name=name,
            output_names=output_names,
            output_dim=output_dim,
            expected_names=getattr(self, "feature_names_in_", None),
            n_features=self.n_features_in_,
            owner=type(self).__name__,
            sample_dims=sample_dims,
            allow_nan=self.missing == "drop",
        )


class SelectsFeatures:
    """For estimators whose components are zero on most features."""

    components_: np.ndarray

    def get_support(self, indices: bool = False) -> np.ndarray:
        """A mask of the features kept, or with `indices` their positions."""
        check_is_fitted(self)
        mask = np.count_nonzero(self.components_, axis=0) > 0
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
