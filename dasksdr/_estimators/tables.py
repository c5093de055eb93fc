"""Inference as labelled tables, in the user's units."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from .._fitting.inference import Inference

# In standardised units, what is smaller than this is zero by construction, not by estimation.
ROUNDING = 1e-10


def feature_labels(model: Any) -> pd.Index:
    """The names of the encoded columns."""
    return pd.Index(model.columns_, name="feature")


def coefficient_table(
    inference: Inference,
    labels: pd.Index,
    anchors: Sequence[str | int] | np.ndarray,
    level: float,
) -> pd.DataFrame:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    positions = _anchor_positions(inference, labels, anchors)
    coef, stderr = inference.anchored(positions)
    free = (np.abs(coef) > ROUNDING) | (stderr > 1e-6 * stderr.max())
    free[:, positions] = False
    component, feature = np.nonzero(free)
    units = inference.scale[positions][component] / inference.scale[feature]
    coef, stderr = coef[free] * units, stderr[free] * units
    reference = stats.t(inference.degrees_of_freedom)
    margin = reference.isf((1 - level) / 2) * stderr
    index = pd.MultiIndex.from_arrays(
        [component, labels[inference.features[feature]]], names=["component", "feature"]
    )
    columns = {
        "coef": coef,
        "stderr": stderr,
        "z": coef / stderr,
        "p_value": 2 * reference.sf(np.abs(coef / stderr)),
        "lower": coef - margin,
        "upper": coef + margin,
    }
    table = pd.DataFrame(columns, index)
    table.attrs = {"anchors": labels[inference.features[positions]].tolist(), "level": level}
    return table


def feature_table(inference: Inference, labels: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame({"statistic": np.nan, "df": 0, "p_value": np.nan}, labels)
    if len(inference.features) > len(inference.estimate) or len(inference.features) < len(labels):
        for column, values in enumerate(inference.feature_tests()):
            table.iloc[inference.features, column] = values
    return table


def _anchor_positions(
    inference: Inference, labels: pd.Index, anchors: Sequence[str | int] | np.ndarray
) -> np.ndarray:
    """Where the anchors are among the features in use."""
    given = [anchors] if isinstance(anchors, str | Integral) else list(anchors)
    d, names, used = len(inference.estimate), labels.tolist(), inference.features.tolist()
    if len(set(given)) != d or len(given) != d:
        raise ValueError(f"anchors must be {d} different feature(s), one a component, not {given}.")
    positions = []
    for anchor in given:
        if names.count(anchor) > 1:
            raise ValueError(f"Several features are named {anchor!r}. Give the anchor's position.")
        by_name = names.index(anchor) if anchor in names else -1
        position = int(anchor) if isinstance(anchor, Integral) else by_name
        if not 0 <= position < len(names):
            raise ValueError(f"The anchor {anchor!r} is neither a feature's name nor its position.")
        if position not in used:
            raise ValueError(
                f"The anchor {anchor!r} has no loadings, as it is redundant or was not selected. "
                "Choose another, or leave anchors out."
            )
        positions.append(used.index(position))
    if np.linalg.svd(inference.estimate[:, positions])[1][-1] < ROUNDING:
        raise ValueError(
            f"The anchors {given} do not tell the components apart. "
            "Choose others, or leave anchors out."
        )
    return np.array(positions)
