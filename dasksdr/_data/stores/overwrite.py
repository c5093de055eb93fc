"""Replace a store so that, whenever the process dies, the old one or the new one opens whole.

Object storage cannot rename a folder, but it writes one file atomically. So the new store is
written as a draft inside the old one, and one write of the header then sends readers to the draft
while its arrays are copied into place. Nothing outside the store is touched.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from .header import HEADER, METADATA, read_header, write_group
from .location import DRAFT, Location, draft_name


@contextmanager
def replacing(location: Location) -> Iterator[Location]:
    """Give a place for the new store, which takes over once the block has ended without error."""
    old = read_header(location)
    _remove_drafts(location, but=old.get("draft"))
    name = draft_name()
    try:
        yield location / name
    except BaseException:
        with suppress(OSError):  # tasks may still be writing; the first error matters more
            (location / name).remove()
        raise
    try:
        _take_over(location, name, old)
    except BaseException as error:
        error.add_note(f"{location} still opens whole, with either the old data or the new.")
        raise


def _take_over(location: Location, name: str, old: dict[str, Any]) -> None:
    draft = location / name
    new = read_header(draft)
    # Only what a header lists is ours. A store at a bucket's root may have neighbours inside it.
    owned = {*old.get("arrays", ()), *new["arrays"]}
    pointer = {"kind": new["kind"], "version": new["version"], "id": uuid4().hex}
    write_group(location, {HEADER: {**pointer, "draft": name, "arrays": sorted(owned)}})
    for array in owned.intersection(location.children()):
        (location / array).remove()
    for array in new["arrays"]:
        (draft / array).copy_to(location / array)
    metadata = (draft / METADATA).read()
    if metadata is None:
        raise OSError(f"Another process is overwriting {location} too. Write it again, alone.")
    (location / METADATA).write(metadata)
    _remove_drafts(location)


def _remove_drafts(location: Location, but: str | None = None) -> None:
    for name in location.children():
        if DRAFT.fullmatch(name) and name != but:
            (location / name).remove()
