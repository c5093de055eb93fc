"""What a task does to put one box of a table together from pieces of chunks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..inputs.levels import Levels, factorise
from ..inputs.values import ChunkReader
from . import chunking
from .chunking import Box
from .reduction import add_up
from .sparse_rows import SparseRows

STRIPE_ROWS = 4096


class Place(NamedTuple):
    """Where a piece comes from and where it goes."""

    source: Box | None  # within the chunk; None for all of it
    target: Box
    axes: tuple[int | None, ...]
    reader: ChunkReader
    first_column: int  # among those of its array
    length: int | None  # the rows that the chunk had when it was measured


class Gathered(NamedTuple):
    role: str
    values: np.ndarray  # (rows, columns)
    indexes: list[pd.Index]  # of the pieces that came from pandas
    levels: dict[int, Levels]  # of the columns that hold codes


def cut(chunk: Any, box: Box) -> Any:
    if isinstance(chunk, pd.DataFrame | pd.Series):
        return chunk.iloc[box[0]]
    if isinstance(chunk, pd.api.extensions.ExtensionArray):
        return chunk[box[0]]
    return chunk[box] if box else chunk  # a variable with no dimensions has no box


class Layout:
    """The plan of one box. As an object of its own, Dask does not search it for keys."""

    def __init__(self, role: str, shape: tuple[int, ...], places: list[Place]) -> None:
        self.role, self.shape, self.places = role, shape, places


def gather(layout: Layout, *chunks: Any) -> Gathered:
    """A view where one piece already has the form of a Block's arrays, and otherwise one copy."""
    role, shape = layout.role, layout.shape
    dtype = np.uint64 if role == "groups" else np.float64
    pieces, indexes = [], []
    levels: list[dict[int, Levels]] = []
    for place, chunk in zip(layout.places, chunks, strict=True):
        piece = _piece(role, place, chunk)
        if isinstance(piece, pd.DataFrame | pd.Series):
            indexes.append(piece.index)
        values, found = place.reader(piece, place.axes[-1], place.first_column)
        levels.append({place.target[-1].start + j: own for j, own in found.items()})
        pieces.append(_orient(values, place.axes))

    if len(pieces) == 1 and pieces[0].shape == shape:
        values = np.require(pieces[0], dtype, ["C", "A"])
    else:
        values = np.empty(shape, dtype)
        _fill(values, [place.target for place in layout.places], pieces)
    values = values.reshape(math.prod(shape[:-1]), shape[-1])
    merged = add_up(levels) or {}
    for j in merged if len(pieces) > 1 else ():
        merged[j] = _with_numbers(values[:, j], merged[j])
    return Gathered(role, values, indexes, merged)


def gather_sparse(layout: Layout, *chunks: Any) -> Gathered:
    places, compressed = layout.places, map(sparse.csr_array, chunks)
    pieces = [_piece(layout.role, *pair) for pair in zip(places, compressed, strict=True)]
    corners = [(place.target[0].start, place.target[1].start) for place in places]
    return Gathered(layout.role, SparseRows.of(pieces, corners, layout.shape), [], {})


def _piece(role: str, place: Place, chunk: Any) -> Any:
    if place.length is not None and chunk.shape[0] != place.length:
        raise ValueError(
            f"A chunk of {role} has {chunk.shape[0]} rows where {place.length} were expected. "
            "The data must be the same at every read: persist them or use dasksdr.to_zarr."
        )
    return chunk if place.source is None else cut(chunk, place.source)


def _with_numbers(column: np.ndarray, levels: Levels) -> Levels:
    """Where only some pieces of a column had text, make labels of the others' numbers too."""
    numbers = (levels.positions(column) < 0) & ~np.isnan(column)
    if not numbers.any():
        return levels
    column[numbers], others = factorise(column[numbers])
    return Levels.merge([levels, others])


def _fill(values: np.ndarray, targets: list[Box], pieces: list[np.ndarray]) -> None:
    """Copy a stripe of rows at a time, which stays in cache while each column is written to it."""
    height = max(1, STRIPE_ROWS // math.prod(values.shape[1:-1]))
    stripes = chunking.edges(chunking.regular(len(values), height))
    copies = []
    for target, piece in zip(targets, pieces, strict=True):
        destination = values[target]
        source = np.broadcast_to(piece, destination.shape)
        for stripe, _, rows in chunking.overlaps(stripes, target[0]):
            copies.append((stripe, destination[rows], source[rows]))
    for _, destination, source in sorted(copies, key=lambda copy: copy[0]):
        destination[...] = source


def _orient(values: np.ndarray, axes: tuple[int | None, ...]) -> np.ndarray:
    values = values.transpose([axis for axis in axes if axis is not None])
    return values[tuple(None if axis is None else slice(None) for axis in axes)]


def check_indexes(gathered: Sequence[Gathered]) -> None:
    """Rows are paired by position, so pandas indexes that differ mean that the pairs are wrong."""
    found = [(item.role, item.indexes) for item in gathered if item.indexes]
    if len(found) < 2:
        return
    (first, expected), *others = [(r, i[0].append(i[1:]) if i[1:] else i[0]) for r, i in found]
    for role, index in others:
        if not index.equals(expected):
            raise ValueError(
                f"The indexes of {first} and {role} do not match. Take both from one frame or "
                f"align them; to pair rows by position, pass {role}.values."
            )
