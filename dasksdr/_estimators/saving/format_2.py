"""Write and read model format 2, whose contents `schema` lists.

The JSON attributes `parameters` and `state` describe the estimator. In them, an object with a
`type` stands for a value that JSON has no form for, and may point into the Dataset's variables.
"""

import json
import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .schema import ATTRIBUTES, PARTS, RECORDS, Dims
from .stand_ins import UnsavedParameter, known


def to_dataset(model: Any, estimators: dict[str, type]) -> xr.Dataset:
    encoder = _Encoder(estimators)
    kind = encoder.kind_of(model)
    state = {
        name: encoder.whole(getattr(model, name), name.strip("_"), dims)
        for name, dims in ATTRIBUTES.items()
        if hasattr(model, name)
    }
    parameters = {}
    for key in _parameter_names(kind):
        name, value = f"parameter_{key}", _without_code(key, getattr(model, key), estimators)
        axes = tuple(f"{name}_axis{i}" for i in range(value.ndim)) if _is_numeric(value) else None
        parameters[key] = encoder.whole(value, name, axes)
    attrs = {
        "format": 2,
        "estimator": kind.__name__,
        "parameters": json.dumps(parameters),
        "state": json.dumps(state),
    }
    coords = {"component": np.arange(model.n_components_), "feature": model.columns_.copy()}
    return xr.Dataset(encoder.variables, coords, attrs)


class _Encoder:
    """Turns values into what JSON can hold, and collects their numbers in variables."""

    def __init__(self, estimators: dict[str, type]) -> None:
        self.estimators = estimators
        self.variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
        self._pack: list[np.ndarray] = []
        self._pack_name, self._pack_size = "", 0

    def kind_of(self, model: Any) -> type:
        return next(cls for cls in type(model).__mro__ if cls in self.estimators.values())

    def whole(self, value: Any, name: str, dims: Dims) -> Any:
        """An attribute or a parameter. Its arrays that have no dimensions share one variable."""
        self._pack, self._pack_name, self._pack_size = [], f"{name}_values", 0
        entry = self._encode(value, name, dims)
        if self._pack:
            self._add(self._pack_name, np.concatenate(self._pack), (f"{name}_position",))
        return entry

    def _encode(self, value: Any, name: str = "", dims: Dims = None) -> Any:
        match value:
            case int() | float() | np.number() | np.bool_() if dims is not None:
                return {"type": "number", "variable": self._add(name, value, ())}
            case np.datetime64() | np.timedelta64():
                return self._encode(pd.Index([value])[0])
            case np.generic():
                return self._encode(value.item())
            case None | str() | int() | float():
                return value
            case np.ndarray():
                return self._array(value, name, dims)
            case pd.DataFrame():
                return self._table(value, name, dims)
        for label, record in RECORDS.items():
            if isinstance(value, record.kind):
                keys = record.fields.split()
                parts = record.parts(value) if record.parts else [getattr(value, k) for k in keys]
                fields = {
                    key: self._encode(part, f"{name}_{key}", PARTS.get(f"{name}_{key}"))
                    for key, part in zip(keys, parts, strict=True)
                }
                return {"type": label, "fields": fields}
        match value:
            case _ if isinstance(value, tuple(self.estimators.values())):
                return self._estimator(value)
            case _ if type(value).__module__.startswith("dasksdr."):
                raise TypeError(f"{type(value).__name__} is not among the schema's RECORDS.")
            case list():
                return [self._encode(item) for item in value]
            case tuple():
                return {"type": "tuple", "items": self._encode(list(value))}
            case dict():
                return {"type": "dict", "items": self._encode(list(map(list, value.items())))}
        return str(value)

    def _estimator(self, model: Any) -> dict[str, Any]:
        """One that is another's parameter."""
        kind = self.kind_of(model)
        parameters = {
            key: self._encode(_without_code(key, getattr(model, key), self.estimators))
            for key in _parameter_names(kind)
        }
        state = {k: self._encode(getattr(model, k)) for k in ATTRIBUTES if hasattr(model, k)}
        return {
            "type": "estimator",
            "name": kind.__name__,
            "parameters": parameters,
            "state": state,
        }

    def _array(self, array: np.ndarray, name: str = "", dims: Dims = None) -> dict[str, Any]:
        # The order in memory decides how a product rounds.
        order: Any = "F" if np.isfortran(array) else "C"
        entry = {"type": "array", "dtype": array.dtype.str, "shape": array.shape, "order": order}
        if dims is not None:
            return entry | {"variable": self._add(name, array, dims)}
        flat = array.ravel()
        if flat.dtype.kind in "mM":
            flat = flat.view(np.int64)
        if _is_numeric(flat) and (flat.dtype.kind == "f" or (np.abs(flat * 1.0) < 2**53).all()):
            start, self._pack_size = self._pack_size, self._pack_size + flat.size
            self._pack.append(flat.astype(np.float64))
            return entry | {"variable": self._pack_name, "start": start}
        return entry | {"items": self._encode(flat.tolist())}

    def _table(self, table: pd.DataFrame, name: str, dims: Dims) -> dict[str, Any]:
        def column(values: Any, variable: str) -> list[Any]:
            array = self._array(values.to_numpy(), variable, dims)
            return [self._encode(values.name), array, str(values.dtype)]

        columns = [column(values, f"{name}_{label}") for label, values in table.items()]
        index = column(table.index, dims[0] if dims else "")
        return {"type": "table", "index": index, "columns": columns}

    def _add(self, name: str, values: Any, dims: tuple[str, ...]) -> str:
        self.variables[name] = (dims, np.array(values))
        return name


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _parameter_names(kind: type) -> list[str]:
    return list(kind().get_params(deep=False))


def _without_code(name: str, value: Any, estimators: dict[str, type]) -> Any:
    """A parameter as data, as far as it is data."""
    if isinstance(value, (UnsavedParameter, pd.DataFrame, np.generic, *estimators.values())):
        return value
    if hasattr(value, "components_"):  # all that a fitted start contributes
        names = getattr(value, "feature_names_in_", None)
        return value.components_ if names is None else pd.DataFrame(value.components_, None, names)
    if callable(value) or hasattr(value, "fit"):
        return UnsavedParameter(f"its {name} ({getattr(value, '__name__', type(value).__name__)})")
    if name == "init" and isinstance(value, pd.Series | xr.DataArray):
        # As a table, since its labels say which feature is which.
        table = value.to_pandas() if isinstance(value, xr.DataArray) else value
        return table.to_frame().T if table.ndim == 1 else table
    if hasattr(value, "__array__"):
        return np.asarray(value)
    is_plain = isinstance(value, str | tuple | dict) or not hasattr(value, "__len__")
    return value if is_plain else list(value)


def read(dataset: xr.Dataset, estimators: dict[str, type]) -> Any:
    def estimator(name: str, parameters: dict[str, Any], state: dict[str, Any]) -> Any:
        model = known(name, estimators)()
        for values, allowed in (parameters, model.get_params(deep=False)), (state, ATTRIBUTES):
            for key, value in values.items():
                known(key, allowed)
                setattr(model, key, value)
        return model

    def array(entry: dict[str, Any]) -> np.ndarray:
        dtype, size = np.dtype(entry["dtype"]), math.prod(entry["shape"])
        if "items" in entry:
            flat = np.fromiter(entry["items"], object, size)
        else:
            flat = dataset[entry["variable"]].values.ravel()[entry.get("start", 0) :][:size]
        if dtype.kind in "mM":
            flat = flat.astype(np.int64)
        return flat.reshape(entry["shape"]).astype(dtype, order=entry["order"])

    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"type": "number", "variable": name}:
                return dataset[name].item()
            case {"type": "array"}:
                return array(entry)
            case {"type": "tuple", "items": items}:
                return tuple(items)
            case {"type": "dict", "items": items}:
                return dict(items)
            case {"type": "table", "index": (label, labels, dtype), "columns": columns}:
                series = [pd.Series(values, dtype=kind, name=key) for key, values, kind in columns]
                index = pd.Index(labels, dtype=dtype, name=label)
                return pd.concat(series, axis=1).set_axis(index)
            case {"type": "estimator", "name": name, "parameters": parameters, "state": state}:
                return estimator(name, parameters, state)
            case {"type": name}:
                record = known(name, RECORDS)
                for key in entry["fields"]:
                    known(key, dict.fromkeys(record.fields.split()))
                return (record.build or record.kind)(**entry["fields"])
        return entry

    parameters, state = (
        json.loads(dataset.attrs[key], object_hook=decode) for key in ("parameters", "state")
    )
    return estimator(dataset.attrs["estimator"], parameters, state)
