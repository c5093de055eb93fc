"""The log hazard ratio along each index, with its band."""

from typing import Any

import numpy as np

from .._estimators.loadings import index_title
from .._estimators.survival import SurvivalSDR
from .._estimators.wald_tables import critical_value
from .._model.curves import link_contrasts
from ._canvas import BLUE, GREY, check_model, one_or_all, panels

# In standard deviations of an index. Further out, the link rests on a few rows.
GRID = np.linspace(-3, 3, 241)


def hazard_ratio(model: Any, level: float = 0.95, *, ax: Any = None) -> Any:
    """Draw the log hazard ratio along each index of a `SurvivalSDR`, with a pointwise band.

    The ratio is to a row whose indices are all at their mean of zero, with the same controls. Each
    panel holds the other indices there, and ends where the training rows did, or at three standard
    deviations. Under ``subspace="central"`` each period has its own curve. No data are read.

    Parameters
    ----------
    model : SurvivalSDR
        Fitted.
    level : float, default=0.95
        The coverage of the band at each point.
    ax : Axes or array of Axes, optional
        One for each index.

    Returns
    -------
    Axes or ndarray of Axes
    """
    check_model(model)
    if not isinstance(model, SurvivalSDR):
        raise TypeError(f"{type(model).__name__} has no hazards. Use plot.link, or SurvivalSDR.")
    fitted, d = model.predictor_, model.n_components_
    critical, coordinates = critical_value(level, fitted.n_units), fitted.coordinates
    axes = panels(ax, d, 3, (6.0, 4.0) if d == 1 else (4.1, 3.5))

    origin = coordinates(model.mean_[None])[0]
    components = model.components_[:, coordinates.columns] * model.scale_[coordinates.columns]
    features = coordinates.features * model.scale_[coordinates.columns]
    steps = np.linalg.pinv(components @ np.linalg.pinv(features))
    for j, panel in enumerate(axes):
        x = origin + steps[:, j, None] * GRID
        indices, (low, high) = fitted.parameters.directions @ x, fitted.limits.indices[:, :, None]
        seen = np.all((low <= indices) & (indices <= high), axis=0)
        curves, stderr = link_contrasts(fitted, x[:, seen], origin)
        panel.axhline(0, color=GREY, lw=0.8)
        for period, colour, curve, margin in zip(
            model.periods_, _colours(len(curves)), curves, critical * stderr, strict=True
        ):
            panel.fill_between(GRID[seen], curve - margin, curve + margin, fc=colour, alpha=0.18)
            label = f"{period.left:g} to {period.right:g}"
            panel.plot(GRID[seen], curve, color=colour, lw=2, label=label)
        panel.set(xlabel=index_title(j), ylabel="Log hazard ratio")
    if len(model.periods_) > 1:
        axes[0].legend(title="Time", edgecolor="none", fontsize="small")
    return one_or_all(axes)


def _colours(count: int) -> Any:
    from matplotlib import colormaps

    return [BLUE] if count == 1 else colormaps["viridis"](np.linspace(0, 0.85, count))
