"""Read model format 1, which dasksdr 0.1 wrote, as today's estimators.

That format held the link as sums of rows on a grid, and left the rest to constants in the code.
Those constants are frozen here.
"""

import json
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..._blocks.basis import Basis
from ..._blocks.coordinates import Coordinates
from ..._blocks.families import FAMILIES
from ..._blocks.outcome import Outcome
from ..._blocks.predictor import Parameters
from ..._data.inputs.encoding import Encoding
from ..._data.inputs.headings import Headings
from ..._model.migrated import NodeLink, TurningInference
from ..._model.model import Limits, Model
from .stand_ins import UnsavedParameter, known, random_state

RECORDS = dict.fromkeys(["Grid", "Inference", "Link", "Predictor", "Projection"], SimpleNamespace)
WARP_BOUND, BINNING_VARIANCE, WIDENING_BLUR_VARIANCE = 3.5, 1 / 3, 1 / 2
BORROWED_ROWS, WIDENING_BLURS, RIDGE_ROWS = 0.05, 4, 0.03
# The link is rounded to this many binary digits, so that the sums cannot be worked out again.
BITS = 12


def read(dataset: xr.Dataset, estimators: dict[str, type]) -> Any:
    def column(label: Any, variable: str, dtype: str) -> pd.Series:
        return pd.Series(dataset[variable].values, dtype=dtype, name=label, copy=True)

    def estimator(kind: str, parameters: dict[str, Any], state: dict[str, Any]) -> Any:
        model = known(kind, estimators)(**parameters)
        if "family" in model.get_params(deep=False):
            model.family = "gaussian"  # so that a refit is of the same model
        for name, value in (_migrated(state) if "components_" in state else state).items():
            if (name.endswith("_") and name[0] != "_") or name == "_sklearn_output_config":
                setattr(model, name, value)
        return model

    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"type": "number", "variable": name}:
                return dataset[name].item()
            case {"type": "array", "variable": name, "order": order}:
                return np.array(dataset[name].values, order=order)
            case {"type": "objects", "items": items}:
                return np.array(items, dtype=object)
            case {"type": "tuple", "items": items}:
                return tuple(items)
            case {"type": "dict", "items": items}:
                return dict(items)
            case {"type": "table", "index": index, "columns": columns}:
                table = pd.concat([column(*described) for described in columns], axis=1)
                return table.set_axis(pd.Index(column(*index)))
            case {"type": "random", "state": state}:
                return random_state(state)
            case {"type": "unsaved", "description": description}:
                return UnsavedParameter(description)
            case {"type": kind, "fields": fields, "state": state}:
                return estimator(kind, fields, state)
            case {"type": kind}:
                return known(kind, RECORDS)(**entry["fields"])
        return entry

    parameters, state = (
        json.loads(dataset.attrs[key], object_hook=decode) for key in ("parameters", "state")
    )
    if "penalty" in parameters:
        state["penalty_"] = parameters["penalty"]
    return estimator(dataset.attrs["estimator"], parameters, state)


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Today's fitted attributes. The features were all numeric, and the responses all varied."""
    p, names = state["n_features_in_"], state.get("feature_names_in_")
    state = state | {
        "encoding_": Encoding(Headings.of(p, names), None if names is None else tuple(names)),
        "response_headings_": Headings.of(state["n_responses_"], state["response_names_"]),
        "constant_responses_": {},
    }
    state.setdefault("n_reads_", np.nan)  # the moment methods did not count them
    n_groups = state["inference_"].n_groups if state.get("inference_") else 0
    if "predictor_" in state:
        state["predictor_"] = _model(state["predictor_"], state["mean_"], n_groups)
        state["stop_reason_"] = "tol" if state["converged_"] else "max_iter"
    if "inference_" in state:
        state["inference_"] = state["inference_"] and _inference(state["inference_"], p)
        state["family_"], state["held_out_"] = "gaussian", np.full(2, np.nan)
        state["shrinkage_"] = None
        state["units_"] = "the given groups" if n_groups else "independent rows"
    return state


def _inference(old: SimpleNamespace, p: int) -> TurningInference:
    d, m = old.estimate.shape
    turning = np.eye(m) - np.linalg.pinv(old.estimate) @ old.estimate
    covariance = np.einsum("akbj,kl->albj", old.covariance @ turning, turning, optimize=True)
    n_tested = d if d < p else 0  # nothing can turn the whole space
    return TurningInference(
        old.features, old.scale, old.estimate, covariance.copy(), old.n_groups, d, n_tested
    )


def _model(old: SimpleNamespace, mean: np.ndarray, n_groups: int) -> Model:
    k, p = len(old.y_mean), len(mean)
    outcome = Outcome(FAMILIES["gaussian"], old.y_mean[:, None], old.y_scale[:, None])
    basis: Any
    if old.link is None:
        directions, centre = np.empty((0, p)), np.empty(0)
        basis, limits = Basis.empty(0), Limits(np.empty((2, 0)), np.zeros((2, k)))
    else:
        directions = old.project.directions
        centre = old.project.offset[:, 0] - directions @ mean
        basis, limits = _link(old.link, centre)
    d = len(directions)
    columns = np.flatnonzero(directions.any(axis=0)) if d else np.arange(1)
    # The coordinates are the indices, and a blank one that stands for the rest of X.
    q = min(d + 1, p)
    matrix = np.eye(q, d) @ directions[:, columns]
    coefficients = np.hstack([np.zeros((k, 1 + d)), np.eye(k, len(basis))])
    parameters = Parameters(np.eye(d, q), basis, coefficients)
    coordinates = Coordinates(columns, mean[columns], matrix, q, 0)
    return Model(coordinates, outcome, parameters, limits, None, n_groups)


def _link(old: SimpleNamespace, shift: np.ndarray) -> tuple[NodeLink, Limits]:
    """The local-linear fit at each node, as a function of the old indices plus `shift`."""
    grid, table = old.grid, _kernel_sums(old.grid, old.binned)
    n, d = len(table), len(grid.shape)
    # The sums are of 1, then w times 1, u, the lower triangle of uu', and each y times (1, u).
    rows, weight = table[:, 0], table[:, 1]
    anchor, products, of_y = np.split(table[:, 2:] / weight[:, None], [d, d * (d + 3) // 2], axis=1)
    of_y = of_y.reshape(n, -1, d + 1).transpose(0, 2, 1)
    value, lower = of_y[:, 0], np.tril_indices(d)
    ridge = RIDGE_ROWS * grid.step**2 * (BINNING_VARIANCE + grid.blur_variance)
    covariance = np.empty((n, d, d))
    covariance[:, *lower] = covariance[:, *lower[::-1]] = products
    covariance *= 1 + 1e-14 * np.eye(d)  # outweighs the rounding in the next line
    covariance -= anchor[:, :, None] * anchor[:, None]
    covariance += np.diag(ridge) / rows[:, None, None]
    slope = np.linalg.solve(covariance, of_y[:, 1:] - anchor[:, :, None] * value[:, None])
    root = np.linalg.cholesky(covariance)

    # Each index in steps that suit the node's thinnest direction, and each response its spread.
    thinnest = np.einsum("naa->na", root).min(axis=1, keepdims=True)
    moved = _rounded(anchor + shift, thinnest)
    value = value + np.einsum("na,nak->nk", moved - shift - anchor, slope)
    middle = np.quantile(value, 0.5, axis=0, weights=rows, method="inverted_cdf")
    spread = np.average(np.abs(value - middle), axis=0, weights=rows)
    link = NodeLink(
        grid.centre + shift,
        grid.scale,
        WARP_BOUND,
        grid.first,
        grid.step,
        grid.shape,
        ridge,
        _rounded(rows, rows),
        _rounded(weight, weight),
        moved,
        _rounded(root[:, *lower], thinnest),
        _rounded(value, spread),
        _rounded(slope, slope),
    )
    indices = _inside(old.index_range[:, :, 0] + shift[None], thinnest.min())
    return link, Limits(indices, _inside(old.response_range[:, :, 0], spread))


def _kernel_sums(grid: SimpleNamespace, binned: np.ndarray) -> np.ndarray:
    """Where data are thin, each node borrows a little from a much wider neighbourhood."""
    table = wide = _blurred(binned, grid.shape, grid.blur_variance)
    for _ in range(WIDENING_BLURS):
        wide = _blurred(wide, grid.shape, WIDENING_BLUR_VARIANCE) / 2 ** (grid.shape > 1).sum()
    wide = wide + 1e-9 * binned.sum(axis=0) / binned[:, 0].sum()
    return table + BORROWED_ROWS * wide / wide[:, :1]


def _blurred(sums: np.ndarray, shape: np.ndarray, variance: float) -> np.ndarray:
    sums, tap = sums.copy(), variance / (2 - 2 * variance)
    for axis, length in enumerate(shape):
        along = sums.reshape(shape[:axis].prod(), length, -1)
        neighbours = tap * along
        along[:, 1:] += neighbours[:, :-1]
        along[:, :-1] += neighbours[:, 1:]
    return sums


def _step(size: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.frexp(size)[1] - BITS)


def _rounded(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.round(values / _step(size)) * _step(size)


def _inside(ends: np.ndarray, size: np.ndarray) -> np.ndarray:
    """A range a little narrower, as its ends were those of single rows."""
    return _rounded(ends, size) + np.array([[1], [-1]]) * _step(size)
