"""Match the directions that a user gives as a start to the columns of a fit."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._data.inputs.encoding import Encoding
from .._data.inputs.headings import Headings


def aligned_components(init: Any, encoding: Encoding) -> Any:
    """By label if both sides have labels, and else as they come."""
    if isinstance(init, xr.DataArray) and init.ndim <= 2:
        init = init.to_pandas()
    if isinstance(init, pd.Series):
        init = init.to_frame().T
    components, theirs = getattr(init, "components_", init), None
    if hasattr(init, "encoding_"):
        theirs = _keys(init.encoding_)
    elif (labels := getattr(init, "feature_names_in_", getattr(init, "columns", None))) is not None:
        theirs = _keys(Encoding(Headings.of(len(labels), labels)))
    ours = _keys(encoding)
    if ours is None or theirs is None or ours == theirs:
        return components
    if set(ours) != set(theirs) or len(set(theirs)) < len(theirs):
        odd = [", ".join(key) for key in sorted(set(ours) ^ set(theirs))[:5]]
        raise ValueError(
            f"init has other columns than X: {odd or 'repeated labels'} cannot be matched. Fit it "
            "on the same features, or pass an array in the order of X's columns."
        )
    position: dict[Hashable, int] = {key: j for j, key in enumerate(theirs)}
    return np.asarray(components)[:, [position[key] for key in ours]]


def _keys(encoding: Encoding) -> list[tuple[str, ...]] | None:
    if encoding.names is not None:
        return [(name,) for name in encoding.columns]
    keys = encoding.headings.keys()
    if keys is None:
        return None
    columns = zip(encoding.feature_of, encoding.columns, encoding.is_level, strict=True)
    return [(*keys[j], name.partition("[")[2]) if level else keys[j] for j, name, level in columns]
