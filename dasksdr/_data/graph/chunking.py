"""Choose the blocks: boxes on the grid of samples, each with a good number of bytes."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product

import numpy as np

Chunks = tuple[tuple[int, ...], ...]  # the sizes along each axis, as in Dask
Box = tuple[slice, ...]

MIN_BYTES = 8_000_000
MAX_BYTES = 64 * 2**20
IN_MEMORY_BYTES = 16 * 2**20


def plan(chunks: Chunks, row_bytes: int, max_bytes: int = MAX_BYTES) -> Chunks:
    """Merge small chunks and split huge ones.

    Merging starts at the last axis and splitting at the first, which keeps rows in C order
    wherever the chunks had them so.
    """
    planned = list(chunks)

    def layer_bytes(axis: int) -> int:
        others = (max(sizes) for other, sizes in enumerate(planned) if other != axis)
        return max(1, row_bytes * math.prod(others))

    for axis in reversed(range(len(planned))):
        planned[axis] = _merge(planned[axis], MIN_BYTES / layer_bytes(axis))
    for axis in range(len(planned)):
        planned[axis] = _split(planned[axis], max(1, max_bytes // layer_bytes(axis)))
    return tuple(planned)


def _merge(sizes: Sequence[int], target: float) -> tuple[int, ...]:
    merged = [0]
    for size in filter(None, sizes):
        # A chunk of half the target stands alone: copying it costs more than a task does.
        if merged[-1] and (merged[-1] + size / 2 > target or size >= target / 2):
            merged.append(0)
        merged[-1] += size
    return tuple(merged)


def _split(sizes: Sequence[int], limit: int) -> tuple[int, ...]:
    pieces: list[int] = []
    for size in sizes:
        count = max(1, math.ceil(size / limit))
        pieces += [size // count + (i < size % count) for i in range(count)]
    return tuple(pieces)


def regular(length: int, size: int) -> tuple[int, ...]:
    """Chunks of one size, with the remainder last."""
    return tuple(min(size, length - start) for start in range(0, length, size))


def edges(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes)]


def boxes(chunks: Chunks) -> list[Box]:
    """The box of each chunk, in C order."""
    spans = ([slice(*span) for span in pairwise(edges(sizes))] for sizes in chunks)
    return list(product(*spans))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def lines(chunk_edges: Sequence[np.ndarray], chunk: int) -> tuple[np.ndarray, int]:
    """A chunk as lines along the last axis: where each starts in C order, and their length."""
    position = np.unravel_index(chunk, [len(ends) - 1 for ends in chunk_edges])
    *outer, (start, stop) = (ends[i : i + 2] for ends, i in zip(chunk_edges, position, strict=True))
    firsts = np.ix_(*(np.arange(*span) for span in outer), np.array([start]))
    # A partition may be empty, and then starts beyond the grid if it is the last.
    shape = [ends[-1] for ends in chunk_edges]
    return np.ravel(np.ravel_multi_index(firsts, shape, mode="clip")), int(stop - start)


def overlaps(chunk_edges: list[int], span: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each chunk that meets `span`: its number, and the overlap within it and within the span."""
    for chunk in range(bisect_right(chunk_edges, span.start) - 1, len(chunk_edges) - 1):
        offset = chunk_edges[chunk]
        if offset >= span.stop:
            return
        start, stop = max(offset, span.start), min(chunk_edges[chunk + 1], span.stop)
        if start < stop:
            in_span = slice(start - span.start, stop - span.start)
            yield chunk, slice(start - offset, stop - offset), in_span
