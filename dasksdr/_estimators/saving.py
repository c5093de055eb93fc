"""A fitted estimator as an xarray Dataset and back, without pickle.

Arrays, table columns and fitted numbers become variables. The JSON attributes `parameters` and
`state` say how they fit together; there, an object with a `type` stands for a value that JSON has
no form for. Only the classes listed here are ever built from a store, so their names and fields
are part of the format.
"""

import inspect
import json
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator

from .._blocks.grid import Grid
from .._blocks.link import Link
from .._blocks.prediction import Predictor
from .._blocks.sample import Projection
from .._data.inputs.encoding import Encoding
from .._data.inputs.headings import Headings
from .._data.inputs.levels import plain
from .._fitting.inference import Inference
from .tables import feature_labels

_RECORDS: dict[str, type] = {
    record.__name__: record
    for record in (Encoding, Grid, Headings, Inference, Link, Predictor, Projection)
}
_BIT_GENERATORS: dict[str, type] = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}

# In the order that a Dataset lists them. An "index" is one of the fit's own rotated components.
_DIMENSIONS = {
    "components": ("component", "feature"),
    "coef": ("component", "feature"),
    "importance": ("component",),
    "anchors": ("component",),
    "eigenvalues": ("rank",),
    "alpha": ("component",),
    "mean": ("feature",),
    "scale": ("feature",),
    "redundant_features": ("redundant",),
    "alphas": ("knot",),
    "bic_path": ("knot",),
    "coef_path": ("knot", "component", "feature"),
    "inference_features": ("used",),
    "inference_scale": ("used",),
    "inference_estimate": ("index", "used"),
    "inference_covariance": ("index", "used", "other_index", "other_used"),
    "predictor_y_mean": ("response",),
    "predictor_y_scale": ("response",),
    "predictor_project_directions": ("index", "feature"),
    "predictor_project_offset": ("index", "row"),
    "predictor_link_binned": ("node", "moment"),
    "predictor_link_index_range": ("end", "index", "row"),
    "predictor_link_response_range": ("end", "response", "row"),
    **{f"predictor_link_grid_{field}": ("index",) for field in inspect.signature(Grid).parameters},
}
_TABLE_ROWS = {"history": "iteration", "dimension_evidence": "dimension"}


class UnsavedParameter(BaseEstimator):
    """Stands in for a function or an outside estimator. Only a new fit would need it."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __call__(self, *_: Any, **__: Any) -> None:
        raise ValueError(
            f"The model was saved without {self.description}, as stores hold no code. "
            "Set that parameter again with set_params before refitting."
        )

    fit = __call__


def to_dataset(model: Any, estimators: dict[str, type]) -> xr.Dataset:
    encoder = _Encoder(estimators)
    kind = next(cls for cls in type(model).__mro__ if cls in estimators.values())
    attrs = {
        "estimator": kind.__name__,
        "parameters": json.dumps(encoder.fields(model, kind, "parameter_")),
        "state": json.dumps(encoder.state(model, "")),
    }
    rank = {name: position for position, name in enumerate(_DIMENSIONS)}
    names = sorted(encoder.variables, key=lambda name: rank.get(name, len(rank)))
    coords = {
        "component": np.arange(model.n_components_),
        "feature": feature_labels(model).to_numpy(dtype=object),
    }
    return xr.Dataset({name: encoder.variables[name] for name in names}, coords, attrs)


class _Encoder:
    """Turns values into what JSON can hold, and collects their arrays as variables."""

    def __init__(self, estimators: dict[str, type]) -> None:
        self.estimators = estimators
        self.variables: dict[str, tuple[Sequence[str], np.ndarray]] = {}

    def fields(self, value: Any, kind: type, prefix: str) -> dict[str, Any]:
        """The arguments with which `kind` builds the value again."""
        names = inspect.signature(kind).parameters
        return {name: self.encode(getattr(value, name), prefix + name) for name in names}

    def state(self, model: Any, prefix: str) -> dict[str, Any]:
        state = {}
        for key, value in vars(model).items():
            if _is_state(key):
                name = prefix + key.strip("_")
                if isinstance(value, Number | np.bool_):
                    state[key] = {"type": "number", "variable": self._add(name, value, ())}
                else:
                    state[key] = self.encode(value, name)
        return state

    def encode(self, value: Any, name: str) -> Any:
        kind = type(value)
        match value:
            case np.generic():
                return value.item()
            case None | str() | int() | float():
                return value
            case np.ndarray() if value.dtype == object:
                return {"type": "objects", "items": np.frompyfunc(plain, 1, 1)(value).tolist()}
            case np.ndarray():
                dims = _DIMENSIONS.get(name, [f"{name}_axis{i}" for i in range(value.ndim)])
                # The order in memory decides how a product rounds.
                order = "F" if np.isfortran(value) else "C"
                return {"type": "array", "variable": self._add(name, value, dims), "order": order}
            case pd.DataFrame():
                return self._table(value, name)
            case _ if kind in _RECORDS.values():
                return {"type": kind.__name__, "fields": self.fields(value, kind, f"{name}_")}
            case _ if kind in self.estimators.values():
                fields = self.fields(value, kind, f"{name}_parameter_")
                state = self.state(value, f"{name}_")
                return {"type": kind.__name__, "fields": fields, "state": state}
            case list():
                return [self.encode(item, f"{name}_{i}") for i, item in enumerate(value)]
            case tuple():
                return {"type": "tuple", "items": self.encode(list(value), name)}
            case dict():
                return {"type": "dict", "items": self.encode(list(value.items()), name)}
            case np.random.RandomState():
                return {"type": "random", "state": self.encode(value.get_state(legacy=False), name)}
            case UnsavedParameter():
                return {"type": "unsaved", "description": value.description}
            case _ if hasattr(value, "components_"):
                return self.encode(value.components_, name)  # all that a fitted start contributes
            case _ if callable(value) or hasattr(value, "fit"):
                label = getattr(value, "__name__", kind.__name__)
                parameter = name.rpartition("parameter_")[2]
                return {"type": "unsaved", "description": f"its {parameter} ({label})"}
        return self.encode(np.asarray(value, dtype=float), name)

    def _table(self, table: pd.DataFrame, name: str) -> dict[str, Any]:
        rows = _TABLE_ROWS.get(name, f"{name}_row")
        columns = []
        for position, (label, column) in enumerate(table.items()):
            # The labels of a user's own table could be anything, and variables are folders.
            variable = f"{name}_{label if name in _TABLE_ROWS else position}"
            self._add(variable, column, [rows])
            columns.append([self.encode(label, variable), variable, str(column.dtype)])
        index = [table.index.name, self._add(rows, table.index, [rows]), str(table.index.dtype)]
        return {"type": "table", "index": index, "columns": columns}

    def _add(self, name: str, values: Any, dims: Sequence[str]) -> str:
        self.variables[name] = (dims, np.array(values))
        return name


def from_dataset(dataset: xr.Dataset, estimators: dict[str, type]) -> Any:
    def column(label: Any, variable: str, dtype: str) -> pd.Series:
        return pd.Series(dataset[variable].values, dtype=dtype, name=label, copy=True)

    def estimator(kind: str, parameters: dict[str, Any], state: dict[str, Any]) -> Any:
        model = _known(kind, estimators)(**parameters)
        vars(model).update({key: value for key, value in state.items() if _is_state(key)})
        if "components_" in state and "encoding_" not in state:
            _add_encoding(model)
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
                generator = np.random.RandomState(_known(state["bit_generator"], _BIT_GENERATORS)())
                generator.set_state(state)
                return generator
            case {"type": "unsaved", "description": description}:
                return UnsavedParameter(description)
            case {"type": kind, "fields": fields, "state": state}:
                return estimator(kind, fields, state)
            case {"type": kind, "fields": fields}:
                return _known(kind, _RECORDS)(**fields)
            case {"type": kind}:
                raise _unknown(kind)
        return entry

    parameters, state = (
        json.loads(dataset.attrs[key], object_hook=decode) for key in ("parameters", "state")
    )
    return estimator(dataset.attrs["estimator"], parameters, state)


def _add_encoding(model: Any) -> None:
    """Models of version 0.1 had only numeric features, and responses that varied."""
    names = getattr(model, "feature_names_in_", None)
    headings = Headings.of(model.n_features_in_, names)
    model.encoding_ = Encoding(headings, None if names is None else tuple(names))
    model.response_headings_ = Headings.of(model.n_responses_, model.response_names_)
    model.constant_responses_ = {}


def _is_state(name: str) -> bool:
    """Whether this is a fitted attribute, or the choice that `set_output` keeps."""
    return (name.endswith("_") and not name.startswith("_")) or name == "_sklearn_output_config"


def _known(name: str, classes: dict[str, type]) -> Any:
    if name not in classes:
        raise _unknown(name)
    return classes[name]


def _unknown(name: str) -> ValueError:
    return ValueError(f"The store holds a {name!r}, which is unknown here. Upgrade dasksdr.")
