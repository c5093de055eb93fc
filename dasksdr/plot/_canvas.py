"""What all figures share: their axes, their colours, and the checks on the model."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._estimators.base import BaseSDR

BLUE, ORANGE, GREY = "#1f5fa6", "#e0561a", "#8c8c8c"


def check_model(model: Any, *, components: bool = True) -> None:
    if not isinstance(model, BaseSDR):
        raise TypeError(
            f"Expected a fitted dasksdr estimator, not {type(model).__name__}. "
            "From a pipeline or a search, pass that step or best_estimator_."
        )
    check_is_fitted(model)
    if components and not model.n_components_:
        raise ValueError(
            "The fit found nothing that predicts y, so it has no components to draw. "
            "See plot.dimension, or set n_components to get directions regardless."
        )


def panels(ax: Any, count: int, columns: int, size: tuple[float, float]) -> np.ndarray:
    """A flat array of `count` axes: the user's, or those of a new figure with panels of `size`."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "dasksdr.plot needs matplotlib. Install it with `pip install matplotlib`."
        ) from error
    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(
                f"This plot has {count} panel(s), but ax holds {np.size(ax)}. "
                f"Pass {count} axes, or leave ax out."
            )
        return np.ravel(ax)
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return axes


def one_or_all(axes: np.ndarray) -> Any:
    return axes.item() if axes.size == 1 else axes


def literal(text: Any) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")
