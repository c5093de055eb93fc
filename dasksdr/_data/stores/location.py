"""Where a store lives, and the few things that we do to its files.

Files are named one by one, as fsspec's `mv` and `rm` expand ``[]*?`` and stumble over the folders
of object storage. Reading never lists, as some servers cannot and listings are cached.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from .secrets import find_secrets, redact, split_login

PathLike = str | os.PathLike[str]

DRAFT = re.compile(r"\.new-[0-9a-f]{32}")

_REQUESTS_AT_ONCE = 16


def draft_name() -> str:
    """For a file or folder that is not in its place yet."""
    return f".new-{uuid4().hex}"


@dataclass(frozen=True, repr=False)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str  # absolute, as workers may have another working directory
    secrets: tuple[str, ...] = ()

    @staticmethod
    def of(url: PathLike, storage_options: dict[str, Any] | None) -> "Location":
        url, options = split_login(os.fspath(url), storage_options or {})
        fs, path = fsspec.url_to_fs(url, **options)
        if isinstance(fs, LocalFileSystem):
            return _Folder(fs, os.path.realpath(path))
        return Location(fs, path.rstrip("/"), find_secrets(url, options))

    def __repr__(self) -> str:
        return redact(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    def read(self) -> bytes | None:
        """The file as it is now, or None if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._request(self.fs.cat_file, self.path)
        return None

    def write(self, content: bytes | memoryview) -> None:
        """Readers see the old file or the new one, never a part."""
        self._request(self.fs.pipe_file, self.path, bytes(content))

    def children(self) -> list[str]:
        """The names of the files and folders in this folder."""
        self.fs.invalidate_cache()
        with suppress(FileNotFoundError):
            paths = self._request(self.fs.ls, self.path, detail=False)
            # Object storage may list a marker for the folder itself.
            inside = (path.rstrip("/") for path in paths if path.rstrip("/") != self.path)
            return sorted({path.rpartition("/")[2] for path in inside})
        return []

    def is_free(self) -> bool:
        """Whether nothing is here but perhaps an empty folder."""
        return not (self.children() or self._request(self.fs.isfile, self.path))

    def remove(self) -> None:
        """Delete this folder, if it is there."""
        self._for_each(self.fs.rm_file, self._files())

    def copy_to(self, target: "Location") -> None:
        def copy(file: str) -> None:
            self.fs.cp_file(file, target.path + file.removeprefix(self.path))

        self._for_each(copy, self._files())

    def _files(self) -> list[str]:
        self.fs.invalidate_cache()
        found = self._request(self.fs.find, self.path)
        return [file for file in found if file.startswith(f"{self.path}/")]

    def _for_each(self, action: Callable[[str], object], files: Iterable[str]) -> None:
        # Only the asynchronous file systems are known to take requests from several threads.
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if self.fs.async_impl else 1) as pool:
            list(pool.map(lambda file: self._request(action, file), files))

    def _request(self, action: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Errors of clients hold URLs and headers, so only their cleaned text is passed on."""
        try:
            return action(*args, **kwargs)
        except Exception as error:
            plain = isinstance(error, OSError) and type(error).__module__ == "builtins"
            kind = type(error) if plain else OSError
            cause = redact(f"{type(error).__name__}: {error}", self.secrets)
        raise kind(f"Could not access {self}. {cause}")  # out here, so that nothing is chained


class _Folder(Location):
    """A place on this machine's own or mounted disks."""

    def __repr__(self) -> str:
        return self.path

    def write(self, content: bytes | memoryview) -> None:
        partial = Path(self.path).with_name(draft_name())
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self) -> None:
        if os.path.isdir(self.path):
            shutil.rmtree(self.path)
        else:
            Path(self.path).unlink(missing_ok=True)

    def copy_to(self, target: Location) -> None:
        shutil.copytree(self.path, target.path, copy_function=_link)


def _link(source: str, target: str) -> None:
    """A copy that takes no time or room, on disks that have hard links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
