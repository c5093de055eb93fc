"""Redraw the pictures in docs/images. Run it as `python examples/figures.py`."""

from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from benchmarks import real_data
from PIL import Image

import dasksdr
from dasksdr import plot

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def save(name: str, axes: Any) -> None:
    figure, full_colour = np.ravel(axes)[0].figure, BytesIO()
    figure.savefig(full_colour, dpi=130)
    plt.close(figure)
    # A palette halves the size of the files.
    image = Image.open(full_colour).convert("RGB").quantize(256, kmeans=1)
    image.save(IMAGES / f"{name}.png", optimize=True)


def main() -> None:
    X, y, _ = dasksdr.datasets.make_example2(10_000_000, chunks=250_000)
    sdr = dasksdr.SemiparametricSDR().fit(X, y)
    save("link", plot.link(sdr, X, y))
    save("convergence", plot.convergence(sdr))

    X, y = real_data.flights()
    sdr = dasksdr.SparseSemiparametricSDR(1, missing="drop").fit(X, y)
    save("link_flights", plot.link(sdr, X, y))
    save("effect", plot.effect(sdr, X, "dep_delay"))

    X, y, _ = dasksdr.datasets.make_example2(2_500)
    save("lasso_path", plot.lasso_path(dasksdr.SparseSemiparametricSDR(2).fit(X, y)))

    sdr = dasksdr.SemiparametricSDR().fit(*real_data.concrete())
    save("loadings", plot.loadings(sdr))
    save("dimension", plot.dimension(sdr))


if __name__ == "__main__":
    main()
