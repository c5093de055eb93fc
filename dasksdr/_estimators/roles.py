"""Find the encoded columns of the features that the user names."""

from numbers import Integral
from typing import Any

import numpy as np

from .._data.inputs.encoding import Encoding

Key = str | int  # a name, or a position


def columns_of(encoding: Encoding, keys: Any, role: str) -> np.ndarray:
    """All the encoded columns of these features, in order."""
    keys = [keys] if isinstance(keys, str | Integral) else list(keys)
    names, features = list(encoding.features), []
    for key in keys:
        if isinstance(key, bool | np.bool_):
            raise ValueError(f"{role} takes names or positions, not a mask. Use np.flatnonzero.")
        if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
            features.append(int(key) % len(names))
        elif names.count(key) == 1:
            features.append(names.index(key))
        elif key in names:
            raise ValueError(f"Several features are named {key!r}. Give its position in {role}.")
        else:
            listed = ", ".join(map(repr, names[:10])) + ", ..." * (len(names) > 10)
            raise ValueError(
                f"{role} has {key!r}, which is neither the name nor the position of a column of X. "
                f"X has {listed}."
            )
    return np.flatnonzero(np.isin(encoding.feature_of, features))


def resolve_roles(encoding: Encoding, controls: Any, offset: Any) -> tuple[np.ndarray, int | None]:
    """The encoded columns of the controls, and that of the offset."""
    columns = columns_of(encoding, () if controls is None else controls, "controls")
    if offset is None:
        return columns, None
    own = columns_of(encoding, offset, "offset")
    if len(own) != 1 or encoding.is_level[own[0]]:
        raise ValueError(f"The offset {offset!r} must be a column of numbers, not a factor.")
    if own[0] in columns:
        raise ValueError(f"{offset!r} is both the offset and a control. Name it only once.")
    return columns, int(own[0])
