"""How features enter as the penalty falls."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import isotonic_regression

from ._canvas import GREY, check_model, literal, one_or_all, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Those of matplotlib but for its grey, which here means a feature without a name.
_COLOURS = ["C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9"]


def lasso_path(model: Any, *, ax: Any = None) -> Any:
    """Draw the standardised coefficients against the penalty, a panel a component.

    A dashed line marks ``alpha_``. The nine largest features that were kept are named, and the
    rest are grey. Anchors, which are fixed at 1, are in the titles.

    Parameters
    ----------
    model : SparseSemiparametricSDR
        Fitted.
    ax : Axes or array of Axes, optional
        One for each component.

    Returns
    -------
    Axes or ndarray of Axes
    """
    check_model(model)
    if not hasattr(model, "coef_path_"):
        raise ValueError(
            f"{type(model).__name__} keeps no Lasso path. Fit a SparseSemiparametricSDR, "
            "or use plot.loadings."
        )
    knots, path, labels = model.alphas_, model.coef_path_, model.columns_
    if not (knots > 0).any():
        raise ValueError("The Lasso path is empty, as the fit has no features but its anchors.")
    axes = panels(ax, model.n_components_, 3, (4.8, 3.6))

    marks = np.append(knots, model.alpha_)
    marks = marks[marks > 0]
    # A decade past the last knot, the path to a penalty of zero has all but ended.
    lowest = marks.min() / (10 if knots[-1] == 0 else 1)
    # The path is straight between knots, so curved on a logarithmic axis.
    alphas = np.union1d(np.geomspace(lowest, 2 * marks.max(), 200), marks)
    size = np.abs(model.coef_ * model.scale_ / model.scale_[model.anchors_, None])
    size[:, model.anchors_] = 0
    largest = np.argsort(-size.max(axis=0), kind="stable")
    colours = dict(zip(largest, _COLOURS, strict=False))

    for k, panel in enumerate(axes):
        ends = {}
        for j in np.setdiff1d(np.flatnonzero(path[:, k].any(axis=0)), model.anchors_):
            curve = np.interp(alphas, knots[::-1], path[::-1, k, j])
            if size[k, j] and j in colours:
                panel.plot(alphas, curve, color=colours[j], lw=1.6, zorder=3)
                ends[literal(labels[j]), colours[j]] = curve[0]
            else:
                panel.plot(alphas, curve, color=GREY, lw=0.7, alpha=0.5)
        if model.alpha_ > 0:
            panel.axvline(model.alpha_, color=GREY, lw=1, ls="--")
        panel.set(xscale="log", xlim=alphas[[-1, 0]], xlabel="Penalty α", ylabel="Loading per s.d.")
        panel.set_title(f"Relative to {literal(labels[model.anchors_[k]])}", fontsize="medium")
        _name_ends(panel, ends)
    return one_or_all(axes)


def _name_ends(ax: "Axes", ends: dict[tuple[str, str], float]) -> None:
    """Write each (name, colour) beside its height, moved as little as keeps the names apart."""
    names = sorted(ends, key=ends.__getitem__)
    low, high = ax.get_ylim()
    gaps = 0.055 * (high - low) * np.arange(len(names))
    heights = isotonic_regression([ends[name] for name in names] - gaps).x + gaps
    for (name, colour), height in zip(names, heights, strict=True):
        place = ax.get_yaxis_transform()
        ax.text(1.02, height, name, color=colour, va="center", fontsize="small", transform=place)
