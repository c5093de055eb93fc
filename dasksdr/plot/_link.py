"""The responses against the indices, as a density with the fitted link."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._blocks.centring import project
from .._blocks.histogram import Histogram
from .._estimators.loadings import index_title
from .._fitting.density import View, bin_rows
from ._canvas import ORANGE, check_model, literal, one_or_all, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_ROWS_FOR_A_MEAN = 10
_DENSITY_COLOURS = ["#dfeaf5", "#a3c6e3", "#5b9bcc", "#2a67a8", "#12305e"]


def link(model: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Any = None) -> Any:
    """Draw y against each index as a density of all rows, with binned means and the fitted link.

    With several indices, the line is the mean prediction in each bin, and a last panel maps the
    mean of y over the first two, with the link's contours if there are only two. Moment methods
    have no link, so they show the means alone. The axes leave out far tails, and say how many
    rows that is.

    Memory does not grow with the rows. The data are read twice, or once if they fit in the pilot
    sample.

    Parameters
    ----------
    model : estimator
        Fitted. Its ``missing`` and ``sample_dims`` apply to the data.
    X, y, sample_weight
        Anything that ``fit`` takes: the training rows or others.
    ax : Axes or array of Axes, optional
        For each response in turn: one axes if there is one index, and else ``n_components_ + 1``.

    Returns
    -------
    Axes or ndarray of Axes
        With several responses, the array has a row for each.
    """
    check_model(model)
    rows = model._as_rows(X, y, sample_weight)
    d, k = model.n_components_, model.n_responses_
    count = d + (d > 1)
    size = (6.0, 4.0) if count * k == 1 else (4.1, 3.5)
    columns = count if k > 1 and d > 1 else 2 if count * k == 4 else 3
    axes = panels(ax, count * k, columns, size).reshape(k, count)

    to_indices = partial(project, mean=model.mean_, directions=model.components_.T)
    predict = model._with_constants(model.predictor_) if hasattr(model, "predictor_") else None
    histograms, n_rows = bin_rows(rows, to_indices, predict, model.missing)
    row_weight = histograms[View("density", 0, 0)].total_weight / n_rows

    for response, row in enumerate(axes):
        name = "y" if k == 1 else f"y{response}"
        name = name if rows.response_names is None else literal(rows.response_names[response])
        densities = [histograms[View("density", response, j)] for j in range(d)]
        _draw_densities(row[:d], densities, row_weight)
        for j, panel in enumerate(row[:d]):
            profile = histograms[View("profile", response, j)]
            _draw_profile(panel, model, response, profile, row_weight)
            panel.set(xlabel=index_title(j), ylabel=name)
        if d > 1:
            _draw_plane(row[d], model, response, histograms[View("plane", response, 0)], name)
    corner = _emptiest_corner(histograms[View("density", 0, 0)])
    axes[0, 0].legend(loc=corner, edgecolor="none", fontsize="small", handlelength=1.2)
    return one_or_all(axes[0] if k == 1 else axes)


def _draw_densities(axes: np.ndarray, densities: list[Histogram], row_weight: float) -> None:
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    most = max(density.weight.max() for density in densities) / row_weight
    # Where most cells hold a row or two, the palest shade would hide the data.
    shades = _DENSITY_COLOURS if most > 100 else _DENSITY_COLOURS[1:]
    colours = LinearSegmentedColormap.from_list("density", shades)
    norm = LogNorm(1, max(most, 10))
    for ax, density in zip(axes, densities, strict=True):
        across, up = (bins.edges for bins in density.bins)
        counts = np.ma.masked_equal(density.weight.T / row_weight, 0)
        mesh = ax.pcolormesh(across, up, counts, cmap=colours, norm=norm, rasterized=True)
        ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
        _note_rows_outside(ax, density)
    bar = _colour_bar(axes[-1], mesh, "Rows per cell")
    bar.ax.yaxis.set_major_formatter("{x:,.0f}")
    bar.minorticks_off()


def _draw_profile(
    ax: "Axes", model: Any, response: int, profile: Histogram, row_weight: float
) -> None:
    # In a tiny sample, no bin may have that many rows.
    enough = min(MIN_ROWS_FOR_A_MEAN * row_weight, profile.weight.max() / 4)
    index, mean, *fitted = profile.means[:, profile.weight >= enough]
    if fitted and model.n_components_ == 1:
        grid = np.linspace(index[0], index[-1], 400)  # further out, the link rests on a few rows
        curve = _link_at(model, grid[:, None])[:, response]
        ax.plot(grid, curve, color=ORANGE, lw=2, label="Fitted link")
    elif fitted:
        ax.plot(index, fitted[0], color=ORANGE, lw=2, label="Mean prediction")
    ax.plot(index, mean, "o", ms=3.5, mfc="white", mec="0.1", mew=0.8, label="Binned mean")


def _draw_plane(ax: "Axes", model: Any, response: int, plane: Histogram, name: str) -> None:
    means = np.ma.masked_invalid(plane.means[0].T)
    low, high = np.quantile(means.compressed(), [0.02, 0.98])
    edges = (bins.edges for bins in plane.bins)
    mesh = ax.pcolormesh(*edges, means, cmap="viridis", vmin=low, vmax=high, rasterized=True)
    ax.set(xlabel=index_title(0), ylabel=index_title(1))
    _note_rows_outside(ax, plane)
    bar = _colour_bar(ax, mesh, f"Mean of {name}")
    if model.n_components_ == 2 and hasattr(model, "predictor_"):
        across, up = (bins.centres for bins in plane.bins)
        # A line at a time, as each point is a row of every feature.
        lines = [np.column_stack([across, np.full_like(across, height)]) for height in up]
        surface = [_link_at(model, line)[:, response] for line in lines]
        known = np.ma.masked_where(plane.weight.T == 0, surface)  # elsewhere the link is a guess
        levels = np.unique(np.linspace(low, high, 8)[1:-1])
        style: dict[str, Any] = {"colors": "white", "linewidths": 0.8, "linestyles": "solid"}
        bar.add_lines(ax.contour(across, up, known, levels, **style))


def _link_at(model: Any, indices: np.ndarray) -> np.ndarray:
    """Predictions (n, k) at indices (n, d), through features that have those indices."""
    directions = np.linalg.pinv(model.components_ * model.scale_).T * model.scale_
    return model._with_constants(model.predictor_)(model.mean_ + indices @ directions)


def _colour_bar(ax: "Axes", mesh: Any, label: str) -> Any:
    bar: Any = ax.figure.colorbar(mesh, ax=ax, label=label, aspect=30, pad=0.02)
    bar.outline.set_visible(False)
    return bar


def _note_rows_outside(ax: "Axes", histogram: Histogram) -> None:
    share = 1 - histogram.weight.sum() / histogram.total_weight
    if share > 1e-12:
        amount = "< 0.1%" if share < 0.001 else f"{share:.1%}"
        ax.set_title(f"{amount} of rows lie outside", loc="right", fontsize="x-small", color="0.45")


def _emptiest_corner(density: Histogram) -> str:
    """matplotlib's own search for the best place does not look at a mesh."""
    filled = density.weight > 0
    width, height = filled.shape[0] // 2, filled.shape[1] // 4
    corners = {
        "upper left": filled[:width, -height:],
        "upper right": filled[-width:, -height:],
        "lower right": filled[-width:, :height],
        "lower left": filled[:width, :height],
        "center left": filled[:width, 3 * height // 2 :][:, :height],
    }
    return min(corners, key=lambda corner: corners[corner].sum())
