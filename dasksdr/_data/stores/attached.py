"""Weights and groups from a store travel as coordinates of X and y.

So they follow every selection of rows, and a fit cannot overlook them.
"""

from typing import Any

import xarray as xr

STORED_WEIGHT = "stored_weight"
STORED_GROUPS = "stored_groups"  # already the codes that a Block holds
COORDINATES = {"sample_weight": STORED_WEIGHT, "groups": STORED_GROUPS}


def with_attached(role: str, given: Any, X: Any, y: Any) -> Any:
    """The argument `role`, sample_weight or groups, as given or as X and y bring it along."""
    found = _attached(role, X, y)
    if not found:
        return given
    if not found[0].variable.equals(found[-1].variable):  # reads nothing if the graphs are equal
        raise ValueError(
            f"X and y carry different {found[0].name}, so they are not the same rows of one store. "
            "Select the same rows of both."
        )
    if given is not None and not found[0].variable.equals(getattr(given, "variable", None)):
        raise ValueError(
            f"{role} was passed, but the data bring their own from their store. Leave it out, or "
            f"replace the stored values by opening the store with open_zarr(..., {role}=False)."
        )
    return found[0]


def refuse_attached_groups(X: Any, y: Any, owner: str) -> None:
    """For an estimator that would treat clustered rows as independent."""
    if _attached("groups", X, y):
        raise ValueError(
            f"The data bring groups from their store, which {owner} cannot use. Use "
            "SemiparametricSDR, or open the store with open_zarr(..., groups=False) to treat the "
            "rows as independent."
        )


def _attached(role: str, X: Any, y: Any) -> list[xr.DataArray]:
    name = COORDINATES[role]
    labelled = [data for data in (X, y) if isinstance(data, xr.DataArray | xr.Dataset)]
    return [data.coords[name].reset_coords(drop=True) for data in labelled if name in data.coords]
