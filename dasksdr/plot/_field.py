"""The loadings of a field or a spectrum, on its own coordinates."""

from typing import Any

import numpy as np
import xarray as xr

from .._estimators.fields import field_coords, unflatten
from .._estimators.loadings import index_title
from ._canvas import BLUE, GREY, literal, one_or_all, panels

MAX_MAPS = 24
_LABEL = "Loading per s.d."


def draw_field(model: Any, ax: Any) -> Any:
    headings, coords = model.encoding_.headings, field_coords(model.encoding_)
    values = unflatten(model.components_ * model.scale_, model.encoding_)
    if len(headings.dims) == 1:
        axes = panels(ax, len(values), 1, (6.0, 2.4))
        for k, panel in enumerate(axes):
            places = _places(coords, headings.dims[0], headings.shape[0])
            order = np.argsort(places)
            panel.axhline(0, color=GREY, lw=0.8)
            panel.plot(places[order], values[k, order], color=BLUE, lw=1.5)
            panel.set(xlabel=literal(headings.dims[0]), ylabel=_LABEL)
            panel.set_title(index_title(k), fontsize="medium")
        return one_or_all(axes)

    layers = list(np.ndindex(values.shape[:-2]))
    if len(layers) > MAX_MAPS:
        raise ValueError(
            f"These loadings would take {len(layers)} maps. Select some from model.to_xarray(), "
            "or pass max_features for the largest."
        )
    *outer, up, across = headings.dims
    (*_, height, width), axes = values.shape, panels(ax, len(layers), 3, (4.4, 3.3))
    for (k, *layer), panel in zip(layers, axes, strict=True):
        reach = np.nanmax(np.abs(values[k]))
        x, y = _places(coords, across, width), _places(coords, up, height)
        # Sorted, as a mesh needs, for longitudes that wrap around.
        cells = values[k, *layer][np.ix_(np.argsort(y), np.argsort(x))]
        style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "rasterized": True}
        mesh = panel.pcolormesh(np.sort(x), np.sort(y), cells, **style)
        panel.figure.colorbar(mesh, ax=panel, label=_LABEL, aspect=30, pad=0.02)
        panel.set(xlabel=literal(across), ylabel=literal(up), facecolor="0.8")
        where = [
            f", {dim}={i if labels is None else labels[i]}"
            for dim, labels, i in zip(outer, headings.labels, layer, strict=False)
        ]
        panel.set_title(literal(index_title(k) + "".join(where)), fontsize="medium")
    return one_or_all(axes)


def _places(coords: dict[str, xr.Variable], dim: str, length: int) -> np.ndarray:
    """Numbers and dates are drawn to scale, and other labels by position."""
    to_scale = dim in coords and coords[dim].dtype.kind in "iufM"
    return coords[dim].values if to_scale else np.arange(length)
