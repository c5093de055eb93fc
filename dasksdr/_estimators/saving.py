"""A fitted estimator as an xarray Dataset and back, without pickle.

Arrays become variables. Everything else goes into two JSON attributes, `parameters` and `state`,
in which an object with a `type` stands for a value that JSON has no form for. Only the classes
listed here are ever built from a store, so their names and fields are part of the format.
"""

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._blocks.grid import Grid
from .._blocks.link import Link
from .._blocks.prediction import Predictor
from .._blocks.sample import Projection
from .._fitting.inference import Inference
from .tables import feature_labels

_RECORDS: dict[str, Any] = {
    record.__name__: record for record in (Grid, Inference, Link, Predictor, Projection)
}
_DIMENSIONS = {
    "components": ("component", "feature"),
    "coef": ("component", "feature"),
    "importance": ("component",),
    "anchors": ("component",),
    "mean": ("feature",),
    "scale": ("feature",),
    "alphas": ("knot",),
    "bic_path": ("knot",),
    "coef_path": ("knot", "component", "feature"),
}


@dataclasses.dataclass(frozen=True)
class UnsavedParameter:
    """Stands in for a function or an outside estimator. Only a new fit would need it."""

    description: str

    def __call__(self, *_: Any) -> None:
        raise ValueError(
            f"The model was saved without {self.description}, as stores hold no code. "
            "Set that parameter again with set_params before refitting."
        )

    fit = __call__


def to_dataset(model: Any, estimators: dict[str, type]) -> xr.Dataset:
    variables: dict[str, Any] = {}

    def encode(value: Any, name: str) -> Any:
        kind = type(value).__name__
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | bool | int | float):
            return value
        if isinstance(value, np.ndarray) and value.dtype == object:
            return {"type": "text", "values": value.tolist()}
        if isinstance(value, np.ndarray):
            dims = _DIMENSIONS.get(name, [f"{name}_axis{i}" for i in range(value.ndim)])
            variables[name] = (dims, value.copy())
            return {"type": "array", "variable": name}
        if isinstance(value, pd.DataFrame) and name in ("history", "dimension_evidence"):
            columns = value.reset_index()
            return {"type": "table", "columns": columns.to_dict("list"), "index": value.index.name}
        if _RECORDS.get(kind) is type(value):
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
            return {
                "type": kind,
                "fields": {f: encode(getattr(value, f), f"{name}_{f}") for f in names},
            }
        if isinstance(value, list | tuple):
            return {"type": kind, "items": [encode(v, f"{name}_{i}") for i, v in enumerate(value)]}
        if hasattr(value, "components_"):
            return encode(value.components_, name)  # all that a fitted start contributes
        if estimators.get(kind) is type(value):
            return {"type": kind, "fields": encode_all(value.get_params(deep=False), f"{name}_")}
        if isinstance(value, np.random.RandomState):
            return None
        if isinstance(value, UnsavedParameter):
            return {"type": "unsaved", "description": value.description}
        if callable(value) or hasattr(value, "fit"):
            return {
                "type": "unsaved",
                "description": f"its {name} ({getattr(value, '__name__', kind)})",
            }
        return encode(np.asarray(value, dtype=float), name)

    def encode_all(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {key: encode(value, prefix + key.rstrip("_")) for key, value in values.items()}

    fitted = {key: value for key, value in vars(model).items() if _is_fitted_attribute(key)}
    attrs = {
        "estimator": next(c.__name__ for c in type(model).__mro__ if c in estimators.values()),
        "parameters": json.dumps(encode_all(model.get_params(deep=False))),
        "state": json.dumps(encode_all(fitted)),
    }
    coords = {"feature": feature_labels(model).tolist(), "component": range(model.n_components_)}
    return xr.Dataset(variables, coords, attrs)


def from_dataset(dataset: xr.Dataset, estimators: dict[str, type]) -> Any:
    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"type": "array", "variable": name}:
                return np.ascontiguousarray(dataset[name].values)
            case {"type": "text", "values": values}:
                return np.array(values, dtype=object)
            case {"type": "table", "columns": columns, "index": index}:
                return pd.DataFrame(columns).set_index(index)
            case {"type": "list" | "tuple" as kind, "items": items}:
                return items if kind == "list" else tuple(items)
            case {"type": "unsaved", "description": description}:
                return UnsavedParameter(description)
            case {"type": str(kind), "fields": fields}:
                return _known(kind, _RECORDS | estimators)(**fields)
        return entry

    parameters, state = (
        json.loads(dataset.attrs[key], object_hook=decode) for key in ("parameters", "state")
    )
    model = _known(dataset.attrs["estimator"], estimators)(**parameters)
    vars(model).update({key: value for key, value in state.items() if _is_fitted_attribute(key)})
    return model


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _known(name: str, classes: dict[str, Any]) -> Any:
    if name not in classes:
        raise ValueError(f"The store holds a {name!r}, which is unknown here. Upgrade dasksdr.")
    return classes[name]
