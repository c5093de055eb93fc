"""Zarr groups that are either read back exactly as they were written, or not at all.

Every chunk is written and has a checksum. The header, in the group's attributes, gets a checksum of
all metadata as the last step of a write, which marks the store as complete.
"""

import json
import warnings
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from ..graph.chunking import Box
from .location import Location
from .stored import Stored, changed_store, unseen_store

HEADER = "dasksdr"
VERSIONS = {"data": 1, "model": 1}


@dataclass(frozen=True)
class Sealed:
    """One write of a store."""

    location: Location
    id: str

    def check_unchanged(self) -> None:
        header = _attributes(self.location).get(HEADER)
        if header is None:
            raise unseen_store(self.location)
        if header.get("id") != self.id:
            raise changed_store(self.location)

    def create(
        self,
        name: str,
        dims: Sequence[Hashable],
        shape: tuple[int, ...],
        dtype: Any,
        chunks: tuple[int, ...],
        attrs: dict[str, Any],
    ) -> zarr.Array:
        return zarr.create_array(
            self.location.zarr_store(read_only=False),
            name=name,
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

    def open(self, name: str) -> "SealedArray":
        store = self.location.zarr_store(read_only=True)
        return SealedArray(self, zarr.open_array(store, path=name, mode="r", zarr_format=3))


class SealedArray(Stored):
    """An array of a sealed store, in which a lost or damaged chunk is an error."""

    def __init__(self, store: Sealed, array: zarr.Array) -> None:
        super().__init__(array, array.chunks)
        self.store = store
        self.dims: Any = array.metadata.to_dict().get("dimension_names", ())
        self.attrs = array.attrs.asdict()

    def __getitem__(self, box: Box) -> np.ndarray:
        location, name = self.store.location, self.values.path
        try:
            values = super().__getitem__(box)
        except (ValueError, RuntimeError) as error:  # from the checksum or a codec
            self.store.check_unchanged()
            raise _damaged(location, f"a chunk of {name} is corrupt") from error
        # Checked after the read, so that a store replaced during it is noticed too.
        self.store.check_unchanged()
        for chunk in self._chunks_in(box):
            key = f"{name}/{self.values.metadata.encode_chunk_key(chunk)}"
            if not location.holds(key):
                raise _damaged(location, f"the chunk {key} is missing")
        return values

    def _chunks_in(self, box: Any) -> Iterator[tuple[int, ...]]:
        touched = []
        for span, length, size in zip(box, self.shape, self.unit, strict=True):
            rows = range(length)[span if isinstance(span, slice) else slice(span, span + 1 or None)]
            ends = sorted([rows[0] // size, rows[-1] // size]) if rows else [0, -1]
            touched.append(range(ends[0], ends[1] + 1))
        return product(*touched)

    def load(self) -> np.ndarray:
        """All values, with text as Python strings."""
        values = self[(slice(None),) * self.ndim]
        return values.astype(object) if self.dtype.kind == "T" else values


@contextmanager
def writing(
    location: Location, kind: str, attrs: dict[str, Any], *, overwrite: bool
) -> Iterator[Sealed]:
    """Give a new store to fill, then seal it. An old one is replaced only after that."""
    replacing = not location.is_free()
    if replacing:
        _check_replaceable(location, kind, overwrite)
    header: dict[str, Any] = {"kind": kind, "version": VERSIONS[kind], "id": uuid4().hex}
    # Encoded first, so that attributes that JSON cannot hold fail before anything is written.
    attrs = json.loads(json.dumps({**attrs, HEADER: header}))
    target = location.sibling(f"new-{header['id']}") if replacing else location
    try:
        group = zarr.create_group(target.zarr_store(read_only=False), attributes=attrs)
        yield Sealed(target, header["id"])
        _seal(target, group, attrs)
        if replacing:
            location.replace_with(target, backup=location.sibling(f"old-{header['id']}"))
    except BaseException:
        if replacing:
            with suppress(OSError):  # tasks may still be writing; the first error matters more
                target.remove()
        raise


def _check_replaceable(location: Location, kind: str, overwrite: bool) -> None:
    found = None
    with suppress(OSError):
        found = _attributes(location).get(HEADER, {}).get("kind")
    if found != kind:
        raise FileExistsError(
            f"{location} exists and is not a dasksdr {kind} store, so it is never overwritten. "
            "Choose another path or delete it yourself."
        )
    if not overwrite:
        raise FileExistsError(f"{location} exists. Pass overwrite=True to replace it.")


def _seal(location: Location, group: zarr.Group, attrs: dict[str, Any]) -> None:
    with warnings.catch_warnings():
        # xarray looks for consolidated metadata, which Zarr warns is not yet in its specification.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        group = zarr.consolidate_metadata(group.store)
    attrs[HEADER]["arrays"] = sorted(group.array_keys())
    attrs[HEADER]["checksum"] = _checksum(location, attrs)
    group.update_attributes(attrs)


def _checksum(location: Location, attrs: dict[str, Any]) -> int:
    header = {key: value for key, value in attrs[HEADER].items() if key != "checksum"}
    arrays = [json.loads(location.read(f"{name}/zarr.json")) for name in header["arrays"]]
    return zlib.crc32(json.dumps([{**attrs, HEADER: header}, arrays], sort_keys=True).encode())


def open_sealed(location: Location, kind: str) -> tuple[dict[str, SealedArray], dict[str, Any]]:
    """The arrays and attributes of a store that is complete, intact and of a known version."""
    if location.is_free():
        raise FileNotFoundError(f"There is no store at {location}.")
    attrs = _attributes(location)
    header = attrs.get(HEADER, {})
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
    if "checksum" not in header:
        raise OSError(
            f"{location} is incomplete: its write was interrupted or is still running. "
            "Write it again with overwrite=True."
        )
    try:
        intact = header["checksum"] == _checksum(location, attrs)
    except (FileNotFoundError, KeyError, ValueError):
        intact = False
    if not intact:
        raise _damaged(location, "its metadata do not match their checksum")
    store = Sealed(location, header["id"])
    del attrs[HEADER]
    return {name: store.open(name) for name in header["arrays"]}, attrs


def _attributes(location: Location) -> dict[str, Any]:
    """The group's attributes as they are on disk now; none if there is no group."""
    try:
        return json.loads(location.read("zarr.json")).get("attributes", {})
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise _damaged(location, "zarr.json cannot be parsed") from error


def _damaged(location: Location, reason: str) -> OSError:
    return OSError(f"The store {location} is damaged: {reason}. Restore it or write it again.")
