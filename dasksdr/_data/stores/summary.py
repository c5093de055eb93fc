"""What a table's store keeps of the first read, and whether some arguments are that very table.

Dask gives a new name to the result of every operation, assignment included. So an array that still
has the name that `open_zarr` gave it holds the stored values, all of them and in their order.
"""

import math
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from ..graph.block import Block
from ..inputs.levels import Levels
from .attached import STORED_GROUPS
from .header import damaged_store
from .sealed import SealedArray, Unsealed
from .stored import sources_of

FIRST_READ = "first_read"
PILOT = {name: f"pilot_{name}" for name in ("X", "y", "weight", "groups")}

Numbers = dict[str, np.ndarray]  # of types that have 8 bytes
Declared = dict[str, dict[int, Levels]]  # by role and column


def write_numbers(store: Unsealed, numbers: Numbers) -> None:
    """End to end in one array, as each array of a store costs milliseconds and requests."""
    words = np.concatenate([values.ravel().view(np.uint64) for values in numbers.values()])
    layout = [[name, values.dtype.name, values.shape] for name, values in numbers.items()]
    store.write(FIRST_READ, ("word",), words, {"layout": layout, "crc32": _crc(words)})


@dataclass(frozen=True)
class Summary:
    """It rides on the source of X, and so is in the graph of every array made from that."""

    arrays: dict[str, SealedArray]
    names: dict[str, str]  # of the Dask array of each argument of `fit` that the store has
    levels_crc: int
    declared: Declared = field(default_factory=dict)  # set by `find_summary`, to keep graphs small

    @classmethod
    def of(cls, arrays: dict[str, SealedArray], names: dict[str, str], declared: Declared) -> Any:
        own = {name: arrays[name] for name in (FIRST_READ, *PILOT.values()) if name in arrays}
        return cls(own, names, _levels_crc(declared)) if FIRST_READ in own else None

    def numbers(self) -> Numbers:
        array = self.arrays[FIRST_READ]
        words, numbers = array.load(), {}
        if _crc(words) != array.attrs["crc32"]:
            raise self.altered()
        for name, dtype, shape in array.attrs["layout"]:
            own, words = np.split(words, [math.prod(shape)])
            numbers[name] = own.view(dtype).reshape(shape)
        return numbers

    def pilot(self) -> Block:
        """The rows that were picked, usable or not, without their numbers and levels."""
        fields: dict[str, Any] = {
            key: np.require(self.arrays[name].load(), None if key == "groups" else float, "C")
            for key, name in PILOT.items()
            if name in self.arrays
        }
        return Block(**fields)

    def altered(self) -> OSError:
        location = self.arrays[FIRST_READ].store.location
        return damaged_store(location, "its values are not those that were written")


def find_summary(arguments: dict[str, Any], declared: Declared, dims: tuple) -> Summary | None:
    """The store's summary, if these are all its arrays, untouched and read as they were written."""
    labelled = {role: data for role, data in arguments.items() if isinstance(data, xr.DataArray)}
    arrays = arguments | {role: data.variable.data for role, data in labelled.items()}
    sources = [source for source in sources_of(arrays["X"]) if isinstance(source, SealedArray)]
    summary = sources[0].summary if sources else None
    if summary is None:
        return None
    names = {role: getattr(array, "name", None) for role, array in arrays.items()}
    same = (
        names == summary.names
        and all(type(array) is type(arrays["X"]) for array in arrays.values())
        and all(data.dims[:1] == dims for data in labelled.values() if dims)
        and ("groups" not in names or arguments["groups"].name == STORED_GROUPS)
        and _levels_crc(declared) == summary.levels_crc
    )
    return replace(summary, declared=declared) if same else None


def _crc(words: np.ndarray) -> int:
    return zlib.crc32(words.astype("<u8", copy=False).data)


def _levels_crc(declared: Declared) -> int:
    texts = [(role, j, levels.to_json()) for role in "Xy" for j, levels in declared[role].items()]
    return zlib.crc32(repr(texts).encode())
