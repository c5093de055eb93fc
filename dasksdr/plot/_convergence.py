"""How the rounds of a fit settled."""

from typing import Any

import numpy as np

from ._canvas import BLUE, GREY, ORANGE, check_model, panels

_STAGES = {"pilot": ("Pilot sample", GREY), "final": ("All rows", BLUE)}


def convergence(model: Any, *, ax: Any = None) -> Any:
    """Draw ``history_``: the step that each round proposed, in standard errors.

    Parameters
    ----------
    model : estimator
        A fitted `SemiparametricSDR`, `SparseSemiparametricSDR`, `MAVE` or `OPG`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    check_model(model)
    if not hasattr(model, "history_"):
        raise ValueError(
            f"{type(model).__name__} keeps no history_ of rounds. Only SemiparametricSDR, "
            "SparseSemiparametricSDR, MAVE and OPG do."
        )
    (ax,) = panels(ax, 1, 1, (4.8, 3.4))
    history = model.history_.set_axis(model.history_.index + 1)
    for stage, rounds in history.groupby("stage", sort=False):
        label, colour = _STAGES[stage]
        ax.plot(rounds["step"], "o-", ms=4, color=colour, label=label)
    if len(rejected := history[~history["accepted"]]):
        ax.plot(rejected["step"], "x", ms=8, color=ORANGE, label="Last step undone")
    # With as many components as features, there is nowhere to step.
    if (history["step"] > 0).any():
        ax.set_yscale("log", nonpositive="mask")
        ax.yaxis.set_major_formatter("{x:g}")
        # Whole decades, so that the few rounds of a quick fit have ticks too.
        low, high = np.log10(ax.get_ylim())
        ax.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
        ax.tick_params(axis="y", which="minor", labelleft=False)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="Round", ylabel="Next step, in standard errors")
    ax.set_title("Converged" if model.converged_ else "Not converged", fontsize="medium")
    ax.legend(frameon=False)
    return ax
