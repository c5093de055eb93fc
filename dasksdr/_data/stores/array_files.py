"""The files of one array, as Zarr wants to see them."""

import asyncio
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import Store

from .location import Location


class LostChunk(Exception):
    """Holds the chunk's key."""


class ArrayFiles(Store):
    """Whole files only. When reading, a chunk that is not there is an error, not the fill value."""

    supports_writes = True
    supports_deletes = False
    supports_listing = False

    def __init__(self, location: Location, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self.location = location

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayFiles) and self.location == other.location

    def __repr__(self) -> str:
        return repr(self.location)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: Any = None
    ) -> Buffer | None:
        assert byte_range is None  # only shards are read in parts
        content = await asyncio.to_thread((self.location / key).read)
        if content is None and self.read_only:
            raise LostChunk(key)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread((self.location / key).write, value.as_numpy_array().data)

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.location / key).read) is not None

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    get_partial_values = delete = list = list_prefix = list_dir = _unused
