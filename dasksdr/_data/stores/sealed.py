"""Zarr groups that are either read back exactly as they were written, or not at all.

Every chunk is written and has a checksum. The header, in the group's attributes, gets a checksum of
all metadata as the last step of a write, which marks the store as complete.
"""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import StorePath

from ..graph.chunking import Box
from .array_files import ArrayFiles, LostChunk
from .header import (
    HEADER,
    checksum,
    damaged_store,
    read_arrays,
    read_attributes,
    read_header,
    write_group,
)
from .location import Location
from .overwrite import replacing
from .stored import Stored, changed_store, unseen_store

VERSIONS = {"data": 2, "model": 2}


@dataclass(frozen=True)
class Sealed:
    """One write of a store."""

    location: Location
    id: str

    def check_unchanged(self) -> None:
        header = read_header(self.location)
        if not header:
            raise unseen_store(self.location)
        if header.get("id") != self.id:
            raise changed_store(self.location)


@dataclass(frozen=True)
class Unsealed(Sealed):
    """A store that is being filled."""

    attrs: dict[str, Any]

    def create(
        self,
        name: str,
        dims: Sequence[Hashable],
        shape: tuple[int, ...],
        dtype: Any,
        chunks: tuple[int, ...],
        attrs: dict[str, Any],
    ) -> zarr.Array:
        # Listed before it exists, so that an overwrite can clear up after an interrupted write.
        self.attrs[HEADER]["arrays"] = sorted([*self.attrs[HEADER]["arrays"], name])
        write_group(self.location, self.attrs)
        return zarr.create_array(
            ArrayFiles(self.location / name, read_only=False),
            shape=shape,
            dtype=dtype,
            chunks=tuple(max(1, size) for size in chunks),
            dimension_names=[str(dim) for dim in dims],
            attributes=attrs,
            # Other readers then show a lost chunk as missing values, not as zeros.
            fill_value=np.nan if np.dtype(dtype).kind == "f" else None,
            compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
            config={"write_empty_chunks": True},
            zarr_format=3,
        )

    def write(
        self, name: str, dims: Sequence[Hashable], values: np.ndarray, attrs: dict[str, Any]
    ) -> None:
        """Write a small array as one chunk."""
        if values.dtype.kind in "OU":  # Zarr specifies only text of variable length
            values = values.astype(np.dtypes.StringDType(coerce=False))
        dtype = str if values.dtype.kind == "T" else values.dtype
        array = self.create(name, dims, values.shape, dtype, values.shape, attrs)
        if values.size:
            array[...] = values

    def seal(self) -> None:
        self.check_unchanged()
        arrays = read_arrays(self.location, self.attrs[HEADER]["arrays"])
        self.attrs[HEADER]["checksum"] = checksum(self.attrs, arrays)
        write_group(self.location, self.attrs, arrays)


class SealedArray(Stored):
    """An array of a sealed store, in which a lost or damaged chunk is an error."""

    def __init__(self, store: Sealed, folder: Location, name: str, metadata: Any) -> None:
        files = StorePath(ArrayFiles(folder / name, read_only=True))
        array = zarr.Array.from_dict(files, metadata)
        super().__init__(array, array.chunks)
        self.store, self.name = store, name
        self.dims: Any = tuple(metadata.get("dimension_names") or ())
        self.attrs: dict[str, Any] = array.attrs.asdict()
        self.summary: Any = None  # of the table, if this is its X

    def __getitem__(self, box: Box) -> np.ndarray:
        location = self.store.location
        try:
            values = super().__getitem__(box)
        except LostChunk as lost:
            self.store.check_unchanged()
            raise damaged_store(location, f"the chunk {self.name}/{lost} is missing") from None
        except (ValueError, RuntimeError) as error:  # from the checksum or a codec
            self.store.check_unchanged()
            raise damaged_store(location, f"a chunk of {self.name} is corrupt") from error
        # Checked after the read, so that a store replaced during it is noticed too.
        self.store.check_unchanged()
        return values

    def load(self) -> np.ndarray:
        """All values, with text as Python strings."""
        values = self[(slice(None),) * self.ndim]
        return values.astype(object) if self.dtype.kind == "T" else values


@contextmanager
def writing(
    location: Location, kind: str, attrs: dict[str, Any], *, overwrite: bool
) -> Iterator[Unsealed]:
    """Give a new store to fill, then seal it. An old one is replaced only after that."""
    free = location.is_free()
    if not free:
        _check_replaceable(location, kind, overwrite)
    header: dict[str, Any] = {"kind": kind, "version": VERSIONS[kind], "id": uuid4().hex}
    # Encoded first, so that attributes that JSON cannot hold fail before anything is written.
    attrs = json.loads(json.dumps({**attrs, HEADER: {**header, "arrays": []}}))
    with nullcontext(location) if free else replacing(location) as target:
        store = Unsealed(target, header["id"], attrs)
        yield store
        store.seal()


def _check_replaceable(location: Location, kind: str, overwrite: bool) -> None:
    found = None
    with suppress(OSError):
        found = read_header(location).get("kind")
    if found != kind:
        raise FileExistsError(
            f"{location} exists and is not a dasksdr {kind} store, so it is never overwritten. "
            "Choose another path or delete it yourself."
        )
    if not overwrite:
        raise FileExistsError(f"{location} exists. Pass overwrite=True to replace it.")


def open_sealed(location: Location, kind: str) -> tuple[dict[str, SealedArray], dict[str, Any]]:
    """The arrays and attributes of a store that is complete, intact and of a known version."""
    attrs = read_attributes(location)
    header = attrs.get(HEADER, {})
    if not attrs and _seems_free(location):
        raise FileNotFoundError(f"There is no store at {location}.")
    if header.get("kind") != kind:
        raise ValueError(
            f"{location} is not a dasksdr {kind} store. Use dasksdr.open_zarr for stores from "
            "to_zarr, dasksdr.load for saved models, and xarray or Zarr for any other."
        )
    if header.get("version", 0) > VERSIONS[kind]:
        raise ValueError(
            f"{location} has format version {header['version']}, but this dasksdr reads up to "
            f"version {VERSIONS[kind]}. Upgrade dasksdr."
        )
    store, folder = Sealed(location, header.get("id")), location
    if "draft" in header:  # an overwrite has not moved its arrays into place
        folder = location / header["draft"]
        attrs = read_attributes(folder)
        header = attrs.get(HEADER, {})
    if "checksum" not in header:
        raise OSError(
            f"{location} is incomplete: its write was interrupted or is still running. "
            "Write it again with overwrite=True."
        )
    try:
        arrays = read_arrays(folder, header["arrays"])
        intact = header["checksum"] == checksum(attrs, arrays)
    except (KeyError, ValueError):
        intact = False
    if not intact:
        store.check_unchanged()
        raise damaged_store(location, "its metadata do not match their checksum")
    del attrs[HEADER]
    return {name: SealedArray(store, folder, name, found) for name, found in arrays.items()}, attrs


def _seems_free(location: Location) -> bool:
    with suppress(OSError):  # not every server can list
        return location.is_free()
    return True
