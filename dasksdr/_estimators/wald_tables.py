"""Inference as labelled tables, in the user's units."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import pandas as pd
from scipy import stats

from .._fitting.effects import Estimates
from .._model.inference import ROUNDING, Inference, wald_test
from .._model.model import Model
from .roles import Key


def critical_value(level: float, n_units: int) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    return stats.t.isf((1 - level) / 2, n_units - 1 if n_units else np.inf)


def wald_table(
    name: str, value: np.ndarray, stderr: np.ndarray, index: pd.Index, level: float, n_units: int
) -> pd.DataFrame:
    margin = critical_value(level, n_units) * stderr
    z = np.divide(value, stderr, out=np.full_like(value, np.nan), where=stderr > 0)
    columns = {
        name: value,
        "stderr": stderr,
        "z": z,
        "p_value": 2 * stats.t.sf(np.abs(z), n_units - 1 if n_units else np.inf),
        "lower": value - margin,
        "upper": value + margin,
    }
    table = pd.DataFrame(columns, index)
    table.attrs = {"level": level}
    return table


class Anchored:
    """The free entries of the basis that has an identity block on some anchors."""

    def __init__(self, inference: Inference, labels: pd.Index, anchors: Sequence[Key] | np.ndarray):
        self.inference, self.positions = inference, _anchor_positions(inference, labels, anchors)
        self.names = labels[inference.features[self.positions]].tolist()
        coef, covariance = inference.anchored(self.positions)
        variance = np.einsum("ajaj->aj", covariance)
        free = (np.abs(coef) > ROUNDING) | (variance > 1e-12 * variance.max())
        free[:, self.positions] = False
        component, feature = np.nonzero(free)
        units = inference.scale[self.positions][component] / inference.scale[feature]
        self.coef = coef[free] * units
        self.covariance = covariance[free][:, free] * np.outer(units, units)
        self.index = pd.MultiIndex.from_arrays(
            [component, labels[inference.features[feature]]], names=["component", "feature"]
        )

    def table(self, level: float) -> pd.DataFrame:
        stderr = np.sqrt(np.maximum(self._covariance(level).diagonal(), 0))
        table = wald_table("coef", self.coef, stderr, self.index, level, self.inference.n_groups)
        table.attrs["anchors"] = self.names
        return table

    def covariance_table(self) -> pd.DataFrame:
        return pd.DataFrame(self._covariance(0.95), self.index, self.index)

    def _covariance(self, level: float) -> np.ndarray:
        if self.inference.identifies(
            self.positions, critical_value(level, self.inference.n_groups)
        ):
            return self.covariance
        return np.where(np.eye(len(self.coef)), np.inf, np.nan)


def test_table(
    inference: Inference | None, model: Model, labels: pd.Index, members: list[np.ndarray]
) -> pd.DataFrame:
    """A test for each set of encoded columns."""
    controls, gamma, covariance = model.control_coefficients()
    features = controls[:0] if inference is None else inference.features
    # With as many indices as features, every feature is in one.
    is_full = inference is not None and (
        1 < len(features) == len(inference.estimate) == model.coordinates.n_features
    )
    rows, in_use = [], {*controls, *features}
    for label, columns in zip(labels, members, strict=True):
        if in_use.isdisjoint(columns):
            rows.append((np.nan, 0, np.nan))
            continue
        own, loaded = np.isin(controls, columns), np.flatnonzero(np.isin(features, columns))
        if own.any() and len(loaded):
            raise ValueError(f"The set {label!r} mixes controls and features. Test them apart.")
        if own.any():
            block = covariance[:, own][..., own]
            rows.append(wald_test(gamma[:, own], block, model.n_units))
        elif inference is not None and not is_full:
            rows.append(inference.test(loaded))
        else:
            rows.append((np.nan, 0, np.nan))
    return pd.DataFrame(rows, labels, ["statistic", "df", "p_value"])


def control_table(
    model: Model, labels: pd.Index, outputs: pd.Index | None, level: float
) -> pd.DataFrame:
    columns, gamma, covariance = model.control_coefficients()
    index = labels[columns]
    if outputs is not None:
        index = pd.MultiIndex.from_product([outputs, index])
    stderr = np.sqrt(np.einsum("cjcj->cj", covariance))
    return wald_table("coef", gamma.ravel(), stderr.ravel(), index, level, model.n_units)


def effect_table(
    effects: Estimates, labels: pd.Index, outputs: pd.Index | None, level: float, n_units: int
) -> pd.DataFrame:
    index = labels if outputs is None else pd.MultiIndex.from_product([outputs, labels])
    value, stderr = effects.value.ravel() + 0.0, effects.stderr.ravel()
    return wald_table("effect", value, stderr, index, level, n_units)


def _anchor_positions(
    inference: Inference, labels: pd.Index, anchors: Sequence[Key] | np.ndarray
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
