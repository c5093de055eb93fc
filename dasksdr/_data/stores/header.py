"""The one file that says what a store holds, and whether it is complete."""

import json
import zlib
from typing import Any

from .location import Location

HEADER = "dasksdr"  # among the group's attributes
METADATA = "zarr.json"


def read_attributes(location: Location) -> dict[str, Any]:
    """The group's attributes as they are on disk now; none if there is no group."""
    content = (location / METADATA).read()
    try:
        return {} if content is None else json.loads(content).get("attributes", {})
    except (ValueError, AttributeError) as error:
        raise damaged_store(location, f"{METADATA} cannot be parsed") from error


def read_header(location: Location) -> dict[str, Any]:
    return read_attributes(location).get(HEADER, {})


def write_group(
    location: Location, attrs: dict[str, Any], arrays: dict[str, Any] | None = None
) -> None:
    """Write the group's metadata, with those of its `arrays` where xarray looks for them."""
    group: dict[str, Any] = {"attributes": attrs, "zarr_format": 3, "node_type": "group"}
    if arrays is not None:
        inline = {"kind": "inline", "must_understand": False, "metadata": arrays}
        group["consolidated_metadata"] = inline
    (location / METADATA).write(json.dumps(group, indent=2).encode())


def read_arrays(location: Location, names: list[str]) -> dict[str, Any]:
    """The metadata of each array. A ValueError says that some are lost or cannot be parsed."""
    return {name: json.loads((location / name / METADATA).read() or "") for name in names}


def checksum(attrs: dict[str, Any], arrays: dict[str, Any]) -> int:
    header = {key: value for key, value in attrs[HEADER].items() if key != "checksum"}
    covered = [{**attrs, HEADER: header}, list(arrays.values())]
    return zlib.crc32(json.dumps(covered, sort_keys=True).encode())


def damaged_store(location: Location, reason: str) -> OSError:
    return OSError(f"The store {location} is damaged: {reason}. Restore it or write it again.")
