"""The semiparametric model for class labels."""

from functools import partial
from typing import Any, ClassVar

import dask
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._fitting.index.settings import Settings
from .._fitting.scoring import accuracy
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._fitting.wide.width import fit_at_any_width
from .._model.model import Model
from .._solvers.anchors import identity_on
from .intervals import IntervalSDR
from .warnings import warn


class SDRClassifier(ClassifierMixin, IntervalSDR):
    """The few linear combinations of x that carry the probabilities of two or more classes.

    The model is that of `SemiparametricSDR` on the logit scale, with a link for each class. Where
    the data show no curve, it is logistic regression, of reduced rank for many classes.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on held-out rows, from 0 to 10.
    {controls}
    {index_parameters}
    {tol}
    {common_parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_components, n_columns)
        The subspace, with an identity block on the anchors.
    {inference_attributes}
    {index_attributes}
    {common_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from dasksdr import SDRClassifier
    >>> iris = load_iris()
    >>> sdr = SDRClassifier().fit(iris.data, iris.target_names[iris.target])
    >>> sdr.predict(iris.data[[0, -1]]).tolist()
    ['setosa', 'virginica']
    """

    _classes: ClassVar[Any] = True
    _shrinks: ClassVar[bool] = True

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        controls: Any = None,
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
        self.init = init
        self.bandwidth = bandwidth
        self.max_iter = max_iter
        self.tol = tol
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of ``classes_``, in the kind of container that came in.

        A pandas frame gives an array, which scikit-learn's scorers and calibrators need.
        """
        check_is_fitted(self)
        probabilities = self._map_rows(
            X,
            partial(_probabilities, self.predictor_),
            name="probability",
            output_names=self.classes_,
            output_dim="class",
        )
        return probabilities.to_numpy(copy=True) if isinstance(X, pd.DataFrame) else probabilities

    def predict(self, X: Any) -> Any:
        """The most probable label, in the kind of container that came in, and lazy if that was.

        Under ``missing="drop"``, a row that contains NaN gets a missing label.
        """
        check_is_fitted(self)
        best = partial(_most_probable, self.predictor_)
        codes = self._map_rows(X, best, name="predict", output_names=None, output_dim="class")
        labels = self.classes_
        if self.missing == "drop" and not (
            isinstance(codes, np.ndarray) and np.isfinite(codes).all()
        ):
            labels = np.append(
                labels if labels.dtype.kind in "iuf" else labels.astype(object), np.nan
            )
        return _relabel(codes, labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right, in one read of the data."""
        check_is_fitted(self)
        rows = self._as_rows(X, y, sample_weight)
        return accuracy(rows, partial(_most_probable, self.predictor_), self.missing)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    @property
    def _output_labels(self) -> pd.Index | None:
        return pd.Index(self.classes_[1:], name="class") if len(self.classes_) > 2 else None

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        if not self.y_is_1d_:
            # In scikit-learn's words.
            cause = "A column-vector y was passed when a 1d array was expected."
            warn(f"{cause} Please change the shape of y to (n_samples, ).", DataConversionWarning)
        return fit_at_any_width(found, settings)

    def _coefficients(self) -> np.ndarray:
        return identity_on(self.components_, self.anchors_)


def _probabilities(model: Model, X: np.ndarray) -> np.ndarray:
    """Two classes have one link, that of the second."""
    mean = model(X)
    return mean if mean.shape[1] > 1 else np.hstack([1 - mean, mean])


def _most_probable(model: Model, X: np.ndarray) -> np.ndarray:
    return _probabilities(model, X).argmax(axis=1)


def _relabel(codes: Any, labels: np.ndarray) -> Any:
    """Positions to labels, with NaN to the last of them."""
    if isinstance(codes, xr.DataArray):
        return codes.copy(data=_relabel(codes.data, labels))
    if isinstance(codes, pd.Series):
        return pd.Series(_relabel(codes.to_numpy(), labels), codes.index, name=codes.name)
    if hasattr(codes, "map_partitions"):
        return codes.map_partitions(_relabel, labels)
    if dask.is_dask_collection(codes):
        return codes.map_blocks(_relabel, labels=labels, dtype=labels.dtype)
    return labels[np.nan_to_num(codes, nan=-1).astype(np.intp)]
