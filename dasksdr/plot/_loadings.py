"""Which features make up each component."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._estimators.fields import is_field
from .._estimators.loadings import main_loadings
from ._canvas import BLUE, GREY, check_model, literal, one_or_all, panels
from ._field import draw_field


def loadings(
    model: Any,
    *,
    max_features: int | None = None,
    anchors: Sequence[str | int] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw the largest loadings, per standard deviation of each feature, a panel a component.

    They are those of ``components_``, whose indices `link` draws, with intervals if the model has
    standard errors. Features with no loading are left out.

    If X was a field or a spectrum, all of ``components_`` is drawn on its coordinates: as a curve
    along one dimension, and as a map over two. A field of more has a map for each of the others'
    labels. Pass ``max_features`` or ``anchors`` to get the largest loadings instead.

    Parameters
    ----------
    model : estimator
        Fitted.
    max_features : int, optional
        The most features to show: 20 by default.
    anchors : sequence of names or positions, optional
        Show the basis of ``summary(anchors)`` instead, with each anchor drawn hollow.
    level : float, default=0.95
        The coverage of the intervals.
    ax : Axes or array of Axes, optional
        One for each component.

    Returns
    -------
    Axes or ndarray of Axes
    """
    check_model(model)
    if max_features is None and anchors is None and is_field(model.encoding_):
        return draw_field(model, ax)
    max_features = 20 if max_features is None else max_features
    if max_features < 1:
        raise ValueError(f"max_features must be at least 1, not {max_features}.")
    table = main_loadings(model, max_features, anchors, level)
    d, n = table.value.shape
    columns = d if d <= 4 else 3
    axes = panels(ax, d, columns, (2.6 + 2.2 / columns, 1.3 + 0.24 * n))
    rows, has_intervals = np.arange(n), not np.isnan(table.lower).all()
    for k, panel in enumerate(axes):
        value = table.value[k]
        fixed = np.isnan(table.lower[k]) & (anchors is not None)
        panel.axvline(0, color=GREY, lw=0.8)
        if has_intervals:
            panel.hlines(rows, table.lower[k], table.upper[k], color=BLUE, lw=1.5)
        for row in np.flatnonzero(np.isinf(table.upper[k])):
            panel.axhline(row, color=BLUE, lw=1.5, ls=":")  # an interval without ends
        if anchors is not None:
            reach = np.nan_to_num(np.abs([table.lower[k], table.upper[k]])).max()
            for row in np.flatnonzero(fixed & ~np.isnan(value)):
                _draw_anchor(panel, int(row), off_scale=0 < reach < 0.25)
        panel.plot(value[~fixed], rows[~fixed], "o", ms=4, color=BLUE)
        panel.set_yticks(rows, [literal(name) for name in table.features])
        panel.tick_params(axis="y", length=0, labelleft=ax is not None or k % columns == 0)
        panel.grid(axis="y", color=GREY, alpha=0.2, lw=0.6)
        interval = f", {100 * level:g}% interval" if has_intervals else ""
        panel.set(ylim=(n - 0.4, -0.6), xlabel=f"Loading per s.d.{interval}")
        panel.set_title(literal(table.titles[k]), fontsize="medium")
    if n < table.n_in_use:
        axes[0].set_ylabel(f"Largest {n} of {table.n_in_use:,}")
    return one_or_all(axes)


def _draw_anchor(ax: Any, row: int, *, off_scale: bool) -> None:
    """An anchor that dwarfs the other features would squeeze their intervals out of sight."""
    if off_scale:
        ax.text(
            1, row, "1 →", color=BLUE, ha="right", va="center", transform=ax.get_yaxis_transform()
        )
    else:
        ax.plot(1, row, "o", ms=5, color=BLUE, mfc="none")
