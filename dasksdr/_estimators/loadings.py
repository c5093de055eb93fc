"""The largest loadings of a fitted model on one scale, for its HTML summary and its plot."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .tables import feature_labels


@dataclass(frozen=True)
class Loadings:
    """Arrays are (components, features shown), per standard deviation, largest feature first."""

    features: list[str]
    titles: list[str]
    value: np.ndarray  # NaN where the loading is zero by construction
    stderr: np.ndarray  # this and the interval are NaN where there is none
    lower: np.ndarray
    upper: np.ndarray
    anchored: bool
    n_in_use: int  # the features with any loading, shown or not


def index_title(component: int) -> str:
    return f"Index {component + 1}"


def main_loadings(
    model: Any, limit: int, anchors: Sequence[str | int] | None = None, level: float = 0.95
) -> Loadings:
    """Those of `summary` if the model has one, and else those of ``components_``."""
    model = _with_distinct_names(model)
    labels, d = feature_labels(model), model.n_components_
    table = np.full((4, d, len(labels)), np.nan)
    if anchored := hasattr(model, "summary"):
        summary = model.summary(anchors, level)
        names = summary.attrs["anchors"]
        positions = labels.get_indexer(names)
        components = summary.index.get_level_values("component")
        features = labels.get_indexer(summary.index.get_level_values("feature"))
        table[:, components, features] = summary[["coef", "stderr", "lower", "upper"]].to_numpy().T
        table[0, range(d), positions] = 1
        table *= model.scale_ / model.scale_[positions, None]
        titles = [f"Relative to {name}" for name in names]
    else:
        table[0] = np.where(model.components_ == 0, np.nan, model.components_ * model.scale_)
        titles = [index_title(component) for component in range(d)]
    size = np.nan_to_num(np.abs(table[0])).max(axis=0)
    n_in_use = int(np.count_nonzero(size))
    # Rounded, so that the anchors tie and keep their order.
    shown = np.argsort(-size.astype(np.float32), kind="stable")[: min(limit, n_in_use)]
    value, stderr, lower, upper = table[:, :, shown]
    names = [str(name) for name in labels[shown]]
    return Loadings(names, titles, value, stderr, lower, upper, anchored, n_in_use)


def _with_distinct_names(model: Any) -> Any:
    """A repeated name gains its position, as the rows of `summary` are found by name."""
    encoding = model.encoding_
    repeated = pd.Index(encoding.features).duplicated(keep=False)
    names = [f"{name} ({j})" if repeated[j] else name for j, name in enumerate(encoding.features)]
    model = copy(model)
    model.encoding_ = replace(encoding, names=tuple(names))
    return model
