"""The responses against the indices, as a density with the fitted link."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._blocks.centring import project
from .._blocks.histogram import Histogram
from .._estimators.loadings import all_loadings
from .._estimators.wald_tables import critical_value
from .._fitting.density import Binned, View, bin_rows, is_binary
from .._fitting.effects import mean_stderr
from .._model.bands import Band
from ._canvas import ORANGE, check_model, literal, one_or_all, panels
from ._outcomes import Outcomes, outcome_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_ROWS_FOR_A_MEAN = 10
ROWS_FOR_A_BAND = 1_000  # of each bin
# A response is skewed if its middle 95% reaches this many times as far on one side of the median.
SKEW = 2.0
_DENSITY_COLOURS = ["#dfeaf5", "#a3c6e3", "#5b9bcc", "#2a67a8", "#12305e"]
_STRIP = 0.04  # the height of the strips of a binary response, as a share of the panel's


def link(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    anchors: Sequence[str | int] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw y against each index as a density of all rows, with binned means and the fitted link.

    The indices are those of `transform` and of `loadings`. With several, the line is the mean
    prediction in each bin, and a last panel maps the mean of y over the first two, with the link's
    contours if there are only two. The line has a pointwise band if the model has standard errors.
    Moment methods have no link, so they show the means alone. With controls or an offset, y and the
    link are adjusted to their means. For a binary, count or skewed y, the axis fits the curve.

    Memory does not grow with the rows. The data are read twice, or once if they fit in the pilot
    sample.

    Parameters
    ----------
    model : estimator
        Fitted. Its ``missing`` and ``sample_dims`` apply to the data.
    X, y, sample_weight
        Anything that ``fit`` takes: the training rows or others.
    anchors : sequence of names or positions, optional
        Use the indices of ``summary(anchors)``, in standard deviations of each anchor.
    level : float, default=0.95
        The coverage of the band, and of the bars on the means.
    ax : Axes or array of Axes, optional
        For each response in turn: one axes if there is one index, and else ``n_components_ + 1``.

    Returns
    -------
    Axes or ndarray of Axes
        With several responses, or more than two classes, the array has a row for each.
    """
    check_model(model)
    if model._censored:
        raise TypeError("Censored times have no mean to draw. Use plot.hazard_ratio.")
    rows, loadings = model._as_rows(X, y, sample_weight), all_loadings(model, anchors, level)
    shown, names = zip(*outcome_names(model, of_mean=False, varying=True), strict=True)
    outcomes, d, k = Outcomes.of(model, list(shown)), model.n_components_, len(shown)
    critical = critical_value(
        level, 0 if outcomes.predictor is None else outcomes.predictor.n_units
    )
    count = d + (d > 1)
    size = (6.0, 4.0) if count * k == 1 else (4.1, 3.5)
    columns = count if k > 1 and d > 1 else 2 if count * k == 4 else 3
    axes = panels(ax, count * k, columns, size).reshape(k, count)

    directions = np.nan_to_num(loadings.value) / model.scale_
    to_indices = partial(project, mean=model.mean_, directions=directions.T)
    binned = bin_rows(rows, to_indices, outcomes, model.missing)
    picture = _Picture(outcomes, binned, directions, model.scale_, critical)
    titles = [literal(title) for title in loadings.titles]
    for response, (name, row) in enumerate(zip(names, axes, strict=True)):
        label = literal(name) + ", adjusted" * bool(len(outcomes.held))
        picture.draw_indices(row[:d], response)
        for title, panel in zip(titles, row, strict=False):
            panel.set(xlabel=title, ylabel=label)
        if d > 1:
            picture.draw_plane(row[d], response, label if outcomes.is_class else f"Mean of {label}")
            row[d].set(xlabel=titles[0], ylabel=titles[1])
    corner = "best"
    if not picture.fits_the_curve(0):
        corner = _emptiest_corner(binned.histograms[View("density", 0, 0)])
    legend = axes[0, 0].legend(loc=corner, edgecolor="none", fontsize="small", handlelength=1.2)
    if is_binary(binned.responses[0]):
        legend.set_bbox_to_anchor((0, _STRIP, 1, 1 - 2 * _STRIP))
    return one_or_all(axes[0] if k == 1 else axes)


@dataclass(frozen=True)
class _Picture:
    outcomes: Outcomes
    binned: Binned
    directions: np.ndarray  # (d, p)
    scale: np.ndarray
    critical: float

    def draw_indices(self, axes: np.ndarray, response: int) -> None:
        densities = [self._histogram("density", response, j) for j in range(len(axes))]
        binary = is_binary(self.binned.responses[response])
        cropped = self.fits_the_curve(response)
        _draw_densities(axes, densities, self._row_weight, binary, pale=cropped and not binary)
        heights = [self._draw_profile(ax, response, j) for j, ax in enumerate(axes)]
        low, high = np.min(heights), np.max(heights)
        for ax, density in zip(axes, densities, strict=True):
            if cropped and low < high:
                margin = 0.1 * (high - low)
                ax.set_ylim(low - margin, high + margin)
            _note_rows_outside(ax, density, cropped=not binary)

    def fits_the_curve(self, response: int) -> bool:
        """Whether the spread of y itself would squeeze its mean into a corner."""
        values = self.binned.responses[response]
        if is_binary(values) or self.outcomes.is_rate:
            return True
        below, above = np.diff(np.quantile(values, [0.025, 0.5, 0.975]))
        return bool(max(below, above) >= SKEW * min(below, above))

    def draw_plane(self, ax: "Axes", response: int, label: str) -> None:
        plane = self._histogram("plane", response, 0)
        means = np.ma.masked_invalid(plane.means[0].T)
        low, high = np.quantile(means.compressed(), [0.02, 0.98])
        edges = (bins.edges for bins in plane.bins)
        mesh = ax.pcolormesh(*edges, means, cmap="viridis", vmin=low, vmax=high, rasterized=True)
        _note_rows_outside(ax, plane, cropped=False)
        bar = _colour_bar(ax, mesh, label)
        if len(self.directions) == 2 and (predictor := self.outcomes.predictor) is not None:
            across, up = (bins.centres for bins in plane.bins)
            # A line at a time, as each point is a row of every feature.
            lines = [np.column_stack([across, np.full_like(across, height)]) for height in up]
            surface = [predictor(self._rows_at(line))[:, response] for line in lines]
            known = np.ma.masked_where(plane.weight.T == 0, surface)  # elsewhere it is a guess
            levels = np.unique(np.linspace(low, high, 8)[1:-1])
            style: dict[str, Any] = {"colors": "white", "linewidths": 0.8, "linestyles": "solid"}
            bar.add_lines(ax.contour(across, up, known, levels, **style))

    def _draw_profile(self, ax: "Axes", response: int, component: int) -> tuple[float, float]:
        """Gives the heights between which the line and the means lie."""
        profile, predictor = (
            self._histogram("profile", response, component),
            self.outcomes.predictor,
        )
        # In a tiny sample, no bin may have that many rows.
        full = profile.weight >= min(
            MIN_ROWS_FOR_A_MEAN * self._row_weight, profile.weight.max() / 4
        )
        index, mean, *fitted = profile.means[:, full]
        heights = [mean]
        if predictor is not None:
            grid, curve, label, ends = index, fitted[0], "Mean prediction", None
            if len(self.directions) == 1:
                # Further out, the link rests on a few rows.
                grid, label = np.linspace(index[0], index[-1], 400), "Fitted link"
                rows = self._rows_at(grid[:, None])
                curve = predictor(rows)[:, response]
                if predictor.covariance is not None:
                    ends = Band(predictor, self.critical)(rows)[:, response]
            elif predictor.covariance is not None:
                ends = self._bin_bands[component][:, response, full]
            ax.plot(grid, curve, color=ORANGE, lw=2, label=label)
            heights.append(curve)
            if ends is not None:
                ax.fill_between(grid, *ends, color=ORANGE, alpha=0.3, lw=0)
                # The band flares at its ends, which must not set the scale.
                heights += [
                    *ends.clip(curve.min() - np.ptp(curve) / 4, curve.max() + np.ptp(curve) / 4)
                ]
        ax.vlines(index, *self._bars(response, component)[:, full], color="0.1", lw=0.8)
        ax.plot(index, mean, "o", ms=3.5, mfc="white", mec="0.1", mew=0.8, label="Binned mean")
        return min(map(np.nanmin, heights)), max(map(np.nanmax, heights))

    def _bars(self, response: int, component: int) -> np.ndarray:
        """For a binary response they are Wilson's, so that a bin with no events has one too."""
        profile, values = self._histogram("profile", response, component), self.binned.responses
        mean, margin = profile.means[1], self.critical * self.binned.stderr(response, component)
        if not is_binary(values[response]):
            return np.array([mean - margin, mean + margin])
        low, high = values[response].min(), values[response].max()
        squares = self._histogram("scatter", response, component).weight
        prior = self.critical**2 * squares / np.maximum(profile.weight**2, 1e-300)
        centre, margin = mean + prior * (low + high) / 2, np.hypot(margin, prior * (high - low) / 2)
        ends = np.array([centre - margin, centre + margin]) / (1 + prior)
        return ends.clip(low, np.inf if self.outcomes.is_rate else high)

    @cached_property
    def _bin_bands(self) -> list[np.ndarray]:
        """For each index, the band (2, outcomes, bins) of the mean prediction in each bin."""
        pilot, predictor, bands = self.binned.pilot, self.outcomes.predictor, []
        assert predictor is not None
        weight = np.ones(len(pilot)) if pilot.weight is None else pilot.weight
        for j, index in enumerate(project(pilot.X, self.outcomes.mean, self.directions.T).T):
            profiles = [self._histogram("profile", c, j) for c in range(len(self.outcomes.shown))]
            means = np.array([profile.means[2] for profile in profiles])
            places, stderr = profiles[0].bins[0].locate(index) - 1, np.full_like(means, np.nan)
            for place in np.intersect1d(places, range(means.shape[1])):
                rows = np.flatnonzero(places == place)
                rows = rows[:: len(rows) // ROWS_FOR_A_BAND + 1]
                X = self.outcomes.at_mean_controls(pilot.X[rows])
                stderr[:, place] = mean_stderr(predictor, X, weight[rows])
            bands.append(predictor.outcome.interval(means, self.critical * stderr))
        return bands

    def _rows_at(self, indices: np.ndarray) -> np.ndarray:
        """Encoded rows that have these indices (n, d), and the mean of every control."""
        return self.outcomes.mean + indices @ self._lifting

    @cached_property
    def _lifting(self) -> np.ndarray:
        return np.linalg.pinv(self.directions * self.scale).T * self.scale

    @cached_property
    def _row_weight(self) -> float:
        return self._histogram("density", 0, 0).total_weight / self.binned.n_rows

    def _histogram(self, kind: str, response: int, component: int) -> Histogram:
        return self.binned.histograms[View(kind, response, component)]


def _draw_densities(
    axes: np.ndarray, densities: list[Histogram], row_weight: float, binary: bool, pale: bool
) -> None:
    """The two values of a binary response are strips along the foot and the head of a panel."""
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    most = max(density.weight.max() for density in densities) / row_weight
    # Where most cells hold a row or two, the palest shade would hide the data.
    shades = _DENSITY_COLOURS if most > 100 else _DENSITY_COLOURS[1:]
    if pale:  # the rows fill the panel, and are only a backdrop to the means
        shades = _DENSITY_COLOURS[:3]
    style = {
        "cmap": LinearSegmentedColormap.from_list("density", shades),
        "norm": LogNorm(1, max(most, 10)),
        "rasterized": True,
    }
    for ax, density in zip(axes, densities, strict=True):
        (across, up), counts = (bins.edges for bins in density.bins), density.weight.T / row_weight
        heights = up
        if binary:
            lower, upper = (half.sum(axis=0) for half in np.array_split(counts, 2))
            counts = np.array([lower, 0 * lower, upper])
            heights = np.array([0, _STRIP, 1 - _STRIP, 1])
            style["transform"] = ax.get_xaxis_transform()
        mesh = ax.pcolormesh(across, heights, np.ma.masked_equal(counts, 0), **style)
        ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    bar = _colour_bar(axes[-1], mesh, "Rows per cell")
    bar.ax.yaxis.set_major_formatter("{x:,.0f}")
    bar.minorticks_off()


def _colour_bar(ax: "Axes", mesh: Any, label: str) -> Any:
    bar: Any = ax.figure.colorbar(mesh, ax=ax, label=label, aspect=30, pad=0.02)
    bar.outline.set_visible(False)
    return bar


def _note_rows_outside(ax: "Axes", histogram: Histogram, cropped: bool) -> None:
    (low, high), edges = ax.get_ylim(), histogram.bins[1].edges
    visible = (edges[1:] > low) & (edges[:-1] < high) if cropped else slice(None)
    share = 1 - histogram.weight[:, visible].sum() / histogram.total_weight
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
