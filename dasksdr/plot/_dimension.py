"""The evidence for the number of components."""

from typing import Any

from .._estimators.wording import format_p_value
from ._canvas import BLUE, GREY, ORANGE, check_model, panels


def dimension(model: Any, *, ax: Any = None) -> Any:
    """Draw ``dimension_evidence_``: each number of components tried, and the one chosen.

    The height is the held-out R², or for a moment method the eigenvalue. Each p-value tests
    that number against one fewer.

    Parameters
    ----------
    model : estimator
        Fitted with ``n_components="auto"``.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    check_model(model, components=False)
    evidence = getattr(model, "dimension_evidence_", None)
    if evidence is None:
        raise ValueError(
            "The number of components was given, by n_components or init, so there is no "
            "evidence to draw. Fit with n_components='auto'."
        )
    (ax,) = panels(ax, 1, 1, (4.8, 3.4))
    column, label = ("r2", "Held-out R²") if "r2" in evidence else ("eigenvalue", "Eigenvalue")
    tried, chosen = evidence.loc[1:], model.n_components_
    colours = [ORANGE if d == chosen else BLUE if d < chosen else GREY for d in tried.index]
    bars = ax.bar(tried.index, tried[column], width=0.6, color=colours)
    p_values = [format_p_value(p_value) for p_value in tried["p_value"]]
    notes = [
        f"{height:z.3f}\np {p_value if '<' in p_value else f'= {p_value}'}"
        for height, p_value in zip(tried[column], p_values, strict=True)
    ]
    ax.bar_label(bars, notes, padding=3, fontsize="small" if len(tried) < 6 else "xx-small")
    ax.margins(y=0.2)
    ax.set(xticks=tried.index, xlim=(0.3, len(tried) + 0.7), xlabel="Components", ylabel=label)
    ax.set_title(f"{chosen or 'None'} chosen", fontsize="medium")
    return ax
