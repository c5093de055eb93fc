"""The indices that reports and plots show, and their largest loadings on one scale."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .wald_tables import critical_value

Anchors = Sequence[str | int] | None


@dataclass(frozen=True)
class Loadings:
    """Arrays are (components, features shown), per standard deviation."""

    features: list[str]
    titles: list[str]
    value: np.ndarray  # NaN where the loading is zero by construction
    lower: np.ndarray  # NaN where there is no interval
    upper: np.ndarray
    n_in_use: int  # the features with any loading, shown or not


def index_title(component: int) -> str:
    return f"Index {component + 1}"


def all_loadings(model: Any, anchors: Anchors = None, level: float = 0.95) -> Loadings:
    """Those of ``components_``, or given anchors, those of `summary`."""
    model = with_distinct_names(model)
    labels, d = pd.Index(model.columns_), model.n_components_
    table = np.full((3, d, len(labels)), np.nan)
    if anchors is None:
        table[0] = np.where(model.components_ == 0, np.nan, model.components_ * model.scale_)
        titles = [index_title(component) for component in range(d)]
        if (inference := getattr(model, "inference_", None)) is not None:
            own = table[0][:, inference.features]
            stderr = inference.stderr_of(np.nan_to_num(own))
            margin = critical_value(level, inference.n_groups) * stderr
            table[1:, :, inference.features] = own - margin, own + margin
    elif hasattr(model, "summary"):
        summary = model.summary(anchors, level)
        names = summary.attrs["anchors"]
        positions = labels.get_indexer(names)
        components = summary.index.get_level_values("component")
        features = labels.get_indexer(summary.index.get_level_values("feature"))
        table[:, components, features] = summary[["coef", "lower", "upper"]].to_numpy().T
        table[0, range(d), positions] = 1
        table *= model.scale_ / model.scale_[positions, None]
        titles = [f"Relative to {name}" for name in names]
    else:
        raise ValueError(f"{type(model).__name__} has no summary and no anchors. Leave them out.")
    value, lower, upper = table
    n_in_use = int(np.count_nonzero(np.nan_to_num(value).any(axis=0)))
    return Loadings([str(label) for label in labels], titles, value, lower, upper, n_in_use)


def main_loadings(model: Any, limit: int, anchors: Anchors = None, level: float = 0.95) -> Loadings:
    """The same, with the largest feature first."""
    whole = all_loadings(model, anchors, level)
    size = np.nan_to_num(np.abs(whole.value)).max(axis=0)
    # Rounded, so that the anchors tie and keep their order.
    shown = np.argsort(-size.astype(np.float32), kind="stable")[: min(limit, whole.n_in_use)]
    value, lower, upper = (part[:, shown] for part in (whole.value, whole.lower, whole.upper))
    features = [whole.features[j] for j in shown]
    return Loadings(features, whole.titles, value, lower, upper, whole.n_in_use)


def with_distinct_names(model: Any) -> Any:
    """A repeated name gains its position, as the rows of `summary` are found by name."""
    encoding = model.encoding_
    repeated = pd.Index(encoding.features).duplicated(keep=False)
    names = [f"{name} ({j})" if repeated[j] else name for j, name in enumerate(encoding.features)]
    model = copy(model)
    model.encoding_ = replace(encoding, names=tuple(names))
    return model
