"""Intervals about predictions."""

from dataclasses import replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

from .._fitting.errors.residuals import summarise_noise
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._model.bands import Band, ObservationBand
from .inferring import InferringSDR
from .wald_tables import critical_value


class IntervalSDR(InferringSDR):
    """For the estimators that predict a mean: of a quantity, or of the classes' indicators."""

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "mean") -> tuple[Any, Any]:
        """An interval at each row, for E[y | x] or for a new y.

        It counts the errors of the directions, the controls and the link, and allows for the bias
        of smoothing. Beyond the indices that the fit saw, it widens with the distance.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features that the model was fitted on.
        level : float, default=0.95
            The coverage, on average over rows.
        kind : {"mean", "observation"}, default="mean"
            An observation's interval follows the spread and the skew of the residuals. For counts
            its ends are whole numbers. For classes it covers the fewest that have this much
            probability together: a class is among them if its upper end is 1.

        Returns
        -------
        lower, upper
            Each shaped like ``predict(X)``, or for a classifier like ``predict_proba(X)``, and lazy
            if that is. ``dask.compute(lower, upper)`` gets both in one read.
        """
        if kind not in ("mean", "observation"):
            raise ValueError(f"kind must be 'mean' or 'observation', not {kind!r}.")
        model = self._model_with_errors()
        critical = critical_value(level, model.n_units)
        band = Band(model, critical) if kind == "mean" else ObservationBand(model, critical, level)
        labels = self._predicted_labels
        width = 1 if labels is None else len(labels)
        both = self._map_rows(
            X,
            _BothEnds(band, self.constant_responses_, width),
            name="interval",
            output_names=np.arange(2 * width),
            output_dim="end",
        )
        return _part(both, 0, labels, "lower"), _part(both, width, labels, "upper")

    def _keep(self, found: Survey, fit: Fit) -> None:
        if fit.model.covariance is not None:
            fit = replace(fit, model=replace(fit.model, noise=summarise_noise(found, fit.model)))
        super()._keep(found, fit)

    @property
    def _predicted_labels(self) -> pd.Index | None:
        """Of the columns of a prediction, if it has any."""
        if hasattr(self, "classes_"):
            return pd.Index(self.classes_, name="class")
        return None if self.y_is_1d_ else self._response_labels


class _BothEnds:
    """The lower ends and then the upper ones, with the outputs that have no link put back."""

    def __init__(self, band: Band, constants: dict[int, float], width: int) -> None:
        self.band, self.constants, self.width = band, constants, width

    def __call__(self, X: np.ndarray) -> np.ndarray:
        ends = self.band(X)
        if self.constants:
            before = [position - count for count, position in enumerate(self.constants)]
            ends = np.insert(ends, before, np.array([*self.constants.values()])[:, None], axis=1)
        elif ends.shape[1] < self.width:
            ends = np.hstack([1 - ends[::-1], ends])  # the first of two classes
        return ends.reshape(-1, len(X)).T


def _part(both: Any, start: int, labels: pd.Index | None, name: str) -> Any:
    """The columns from `start`, in the form of a prediction."""
    columns = start if labels is None else slice(start, start + len(labels))
    if isinstance(both, pd.DataFrame | dd.DataFrame):
        if labels is None:
            return both[start].rename(name)
        return both[list(both.columns[columns])].rename(columns=dict(enumerate(labels, start)))
    if not isinstance(both, xr.DataArray):
        return both[..., columns]
    end = both.dims[-1]
    part = both.drop_vars([end])[..., columns].rename(name)
    if labels is None:
        return part
    dim = str(labels.name)
    while dim in part.dims or dim in part.coords:
        dim += "_"
    return part.rename({end: dim}).assign_coords({dim: labels.tolist()})
