"""Where a store lives, and how a new one safely takes the place of an old one."""

import os
from dataclasses import dataclass, replace
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str  # absolute, as workers may have another working directory

    @classmethod
    def of(cls, url: PathLike, storage_options: dict[str, Any] | None) -> "Location":
        fs, path = fsspec.url_to_fs(os.fspath(url), **(storage_options or {}))
        # A link to a store should still lead to it after an overwrite.
        return cls(fs, os.path.realpath(path) if isinstance(fs, LocalFileSystem) else path)

    def __str__(self) -> str:
        local = isinstance(self.fs, LocalFileSystem)
        return self.path if local else self.fs.unstrip_protocol(self.path)

    def zarr_store(self, *, read_only: bool) -> Store:
        if isinstance(self.fs, LocalFileSystem):  # faster, and it writes each file atomically
            return LocalStore(self.path, read_only=read_only)
        return FsspecStore.from_mapper(self.fs.get_mapper(self.path), read_only=read_only)

    def read(self, key: str) -> bytes:
        return self.fs.cat_file(f"{self.path}/{key}")

    def holds(self, key: str) -> bool:
        return self.fs.exists(f"{self.path}/{key}")

    def is_free(self) -> bool:
        """Whether nothing is here but perhaps an empty folder."""
        fs, path = self.fs, self.path
        return not fs.exists(path) or (fs.isdir(path) and not fs.ls(path))

    def sibling(self, suffix: str) -> "Location":
        return replace(self, path=f"{self.path.rstrip('/')}.{suffix}")

    def remove(self) -> None:
        if self.fs.exists(self.path):
            self.fs.rm(self.path, recursive=True)

    def replace_with(self, new: "Location", backup: "Location") -> None:
        """Swap by two moves, between which the old store is whole at `backup`."""
        try:
            self.fs.mv(self.path, backup.path, recursive=True)
        except BaseException as error:
            # In object storage a move is a copy and then a deletion, and either may have failed.
            error.add_note(f"The old store is whole at {self} or at {backup}.")
            raise
        try:
            self.fs.mv(new.path, self.path, recursive=True)
        except BaseException:
            self.remove()
            self.fs.mv(backup.path, self.path, recursive=True)
            raise
        backup.remove()
