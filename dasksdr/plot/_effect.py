"""The mean of y along one feature, with all else as it is in the rows."""

from typing import Any

import numpy as np

from .._estimators.inferring import Scale
from .._estimators.roles import columns_of
from .._estimators.wald_tables import critical_value
from .._fitting.effects import adjusted_means, levels_of, sample_column
from .._model.averages import Scenarios
from ._canvas import BLUE, GREY, check_model, literal, one_or_all, panels
from ._outcomes import outcome_names

GRID_POINTS, TAIL = 33, 0.01


def effect(
    model: Any,
    X: Any,
    feature: str | int,
    *,
    level: float = 0.95,
    sample_weight: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the adjusted mean of y along one feature, with its pointwise band.

    Each point is the mean prediction over all of X's rows, had they that value of the feature.
    A number runs from its 1st to its 99th percentile, over a histogram of its values, and takes two
    reads of X. A factor or a dummy has a point for each level, and takes one.

    Parameters
    ----------
    model : estimator
        Fitted, with a link. One without standard errors gets no band.
    X : array, DataFrame, DataArray or Dataset, in memory or lazy
        The rows to average over.
    feature : name or position
        A column of X, which may be a control.
    level : float, default=0.95
        The coverage of the band.
    sample_weight : one value for each row, optional
        Weights for the average.
    ax : Axes or array of Axes, optional
        One for each response, or for each of more than two classes.

    Returns
    -------
    Axes or ndarray of Axes
    """
    check_model(model, components=False)
    if not hasattr(model, "predictor_"):
        raise ValueError(
            f"{type(model).__name__} has no link, and so predicts nothing. Fit a SemiparametricSDR."
        )
    encoding, scale = model.encoding_, getattr(model, "_scale", Scale())
    columns = columns_of(encoding, [feature], "feature")
    if not len(columns):
        raise ValueError(f"The feature {feature!r} never varied in the fit, so it has no effect.")
    position, predictor = encoding.feature_of[columns[0]], scale.of(model.predictor_)
    critical, rows = critical_value(level, predictor.n_units), model._feature_rows(X, sample_weight)
    if scale.on_link:
        names = model._output_labels
        names = [scale.label] if names is None else [f"{scale.label}, {name}" for name in names]
    else:
        names = [name for _, name in outcome_names(model, of_mean=True, varying=True)]
    axes = panels(ax, len(names), 3, (5.2, 3.7) if len(names) == 1 else (4.1, 3.3))

    scenarios, seen = levels_of(encoding, position), None
    if scenarios is None:
        seen = sample_column(rows, columns[0], model.missing)
        # The first is where a relative scale is zero.
        values = np.append(np.quantile(seen, 0.5, method="lower"), _grid(seen))
        scenarios = Scenarios(columns, values[:, None])
    found = adjusted_means(predictor, scenarios, rows, model.missing, scale.relative)
    lower, upper = predictor.outcome.interval(found.value, critical * found.stderr)

    for panel, name, mean, low, high in zip(axes, names, found.value, lower, upper, strict=True):
        panel.set(xlabel=literal(encoding.features[position]), ylabel=literal(name))
        if scale.relative:
            panel.axhline(0, color=GREY, lw=0.8)
        if seen is None:
            labels = encoding.levels.get(position) or [f"{v:g}" for v in scenarios.values[:, 0]]
            _draw_levels(panel, [literal(label) for label in labels], mean, low, high)
        else:
            _draw_curve(panel, scenarios.values[1:, 0], mean[1:], low[1:], high[1:], seen)
    return one_or_all(axes)


def _grid(seen: np.ndarray) -> np.ndarray:
    """The values themselves if they are few."""
    if len(distinct := np.unique(seen)) <= GRID_POINTS // 2:
        return distinct
    low, high = np.quantile(seen, [TAIL, 1 - TAIL])
    if low == high:
        low, high = distinct[[0, -1]]
    # Half are evenly spaced, and half follow the rows, for a feature that is skewed.
    inside = seen[(seen >= low) & (seen <= high)]
    by_rows = np.quantile(inside, np.linspace(0, 1, GRID_POINTS // 2)[1:-1])
    return np.union1d(np.linspace(low, high, GRID_POINTS - len(by_rows)), by_rows)


def _draw_levels(
    ax: Any, labels: list[str], mean: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    places = np.arange(len(labels))
    ax.plot(places, mean, "o", ms=5, color=BLUE, label="Adjusted mean")
    if np.isfinite(low).any():
        ax.vlines(places, low, high, color=BLUE, lw=1.5)
    crowded = len(labels) * max(map(len, labels)) > 45
    size = min(10.0, 280 / len(labels))
    ax.set_xticks(places, labels, rotation=90 * crowded, fontsize=size)
    ax.set_xlim(-0.6, len(labels) - 0.4)


def _draw_curve(
    ax: Any, grid: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray, seen: np.ndarray
) -> None:
    few = len(grid) <= GRID_POINTS // 2 and np.isin(seen, grid).all()
    ax.plot(grid, mean, "o-" if few else "-", ms=4, color=BLUE, lw=2, label="Adjusted mean")
    if np.isfinite(low).any():
        ax.fill_between(grid, low, high, color=BLUE, alpha=0.2, lw=0)
    # Where the rows are, along the foot of the panel.
    bottom, top = np.fmin(low, mean).min(), np.fmax(high, mean).max()
    ax.update_datalim([(grid[0], bottom - 0.12 * (top - bottom))])
    foot = {"transform": ax.get_xaxis_transform(), "color": GREY, "alpha": 0.5}
    if few:
        counts = np.bincount(np.searchsorted(grid, seen))
        ax.vlines(grid, 0, 0.1 * counts / counts.max(), lw=4, **foot)
    else:
        width = (grid[-1] - grid[0]) / 40
        whole = np.array_equal(seen, np.round(seen))  # bins must hold equally many whole numbers
        start, width = (np.floor(grid[0]) - 0.5, np.ceil(width)) if whole else (grid[0], width)
        counts, edges = np.histogram(seen, np.arange(start, grid[-1] + width * 0.99, width))
        ax.stairs(0.1 * counts / counts.max(), edges, fill=True, lw=0, **foot)
    ax.autoscale_view()
