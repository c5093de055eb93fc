"""Kernel sums in linear time: bin rows onto a grid, blur it, and interpolate back.

The three steps together weigh two rows by a symmetric, compact and roughly Gaussian kernel.
Binned sums add across blocks, which is what lets one smoother pool all the data. A row is shared
among the d + 1 corners of the simplex around it, not the 2^d of its cell, so any d is cheap.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..jit import In1, In2, Integers, Nodes, Number, Out2, Out3, kernel

# Positions are warped into (-WARP_BOUND, WARP_BOUND) robust standard deviations. That bounds the
# grid under heavy tails, and widens the kernel about as fast as normal data thin out.
WARP_BOUND = 3.5
# The kernel's variance in squared steps: binning and interpolating each give 1/6, and the blur up
# to 1/2. A grid that cannot be as fine as it should be is blurred less.
BINNING_VARIANCE, BLUR_VARIANCE = 1 / 3, 1 / 2
# Beyond this many indices, the link is taken as locally linear along the rest: one node each.
MAX_RESOLVED_AXES = 6
EXTENT_ROWS = 1000
# In the scale, a value counts as no further out than this many times the range of the bulk.
GROSS = 5.0


class Placement(NamedTuple):
    """Where rows fall on a grid."""

    nodes: np.ndarray  # (corners, n)
    shares: np.ndarray  # (corners, n), summing to one over the corners

    def gather(self, table: np.ndarray) -> np.ndarray:
        """Interpolate a table (nodes, channels) at the rows, as (n, channels)."""
        values = np.zeros((self.nodes.shape[1], table.shape[1]))
        _gather(self.nodes, self.shares, np.ascontiguousarray(table), values)
        return values


@dataclass(frozen=True)
class Extent:
    """The centre, robust scale and warped range of each index.

    The scale takes the sign of the skew, so that flipping an index changes nothing.
    """

    centre: np.ndarray
    scale: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, indices: np.ndarray, n_rows: int = 0) -> "Extent":
        """The extent of shuffled indices (d, n), or what to expect of `n_rows` rows like them."""
        ordered = np.sort(indices[:, :EXTENT_ROWS])
        count = ordered.shape[1]
        centre = (ordered[:, count // 2] + ordered[:, (count - 1) // 2]) / 2
        offsets = indices - centre[:, None]
        # A mean absolute deviation, which unlike a quantile is not zero for discrete indices.
        bound = GROSS * (ordered[:, -1 - count // 50] - ordered[:, count // 50])[:, None]
        bound[bound == 0] = np.inf
        bulk = np.clip(offsets, -bound, bound)
        scale = np.maximum(np.abs(bulk).mean(axis=1) * math.sqrt(math.pi / 2), 1e-8)
        scale = np.copysign(scale, bulk.sum(axis=1))
        ends = np.sort(np.array([offsets.min(axis=1), offsets.max(axis=1)]) / scale, axis=0)
        if n_rows > indices.shape[1]:
            ends *= 1.1 * math.sqrt(math.log(n_rows) / math.log(indices.shape[1]))
        lower, upper = ends / np.sqrt(1 + (ends / WARP_BOUND) ** 2)
        return cls(centre, scale, lower, upper)

    def grid(self, bandwidth: np.ndarray, max_nodes: int) -> "Grid":
        """The grid for these bandwidths, all widened alike if no grid of this size can do them."""
        variance = BINNING_VARIANCE + BLUR_VARIANCE
        step = bandwidth / math.sqrt(variance)
        resolved = np.argsort(step, kind="stable")[:MAX_RESOLVED_AXES]
        cells = ((self.upper - self.lower) / step)[resolved].tolist()
        coarser, max_nodes = 1.0, max(max_nodes, 3 ** len(cells))
        while math.prod(lengths := [max(math.ceil(c / coarser), 1) + 1 for c in cells]) > max_nodes:
            coarser *= 1.02
        step, shape = step * coarser, np.ones(len(step), dtype=np.int64)
        shape[resolved] = lengths
        first = (self.lower + self.upper - step * (shape - 1)) / 2
        blur_variance = max(variance / coarser**2 - BINNING_VARIANCE, 0.0)
        return Grid(self.centre, self.scale, first, step, shape, blur_variance)


@dataclass(frozen=True)
class Grid:
    """Evenly spaced nodes over the warped indices. Rows beyond it count at its edge."""

    centre: np.ndarray
    scale: np.ndarray
    first: np.ndarray
    step: np.ndarray
    shape: np.ndarray
    blur_variance: float = BLUR_VARIANCE

    @property
    def size(self) -> int:
        return math.prod(self.shape.tolist())

    @property
    def bandwidth(self) -> np.ndarray:
        """The kernel's standard deviation at the centre, in robust standard deviations."""
        return self.step * math.sqrt(BINNING_VARIANCE + self.blur_variance)

    @property
    def tap(self) -> float:
        """The blur's weight on a neighbouring node, against 1 on the node itself."""
        return self.blur_variance / (2 - 2 * self.blur_variance)

    def place(self, indices: np.ndarray) -> Placement:
        """Locate indices (d, n)."""
        size = (1 + np.count_nonzero(self.shape > 1), indices.shape[1])
        found = Placement(np.empty(size, np.uint32), np.empty(size))
        _place(indices, self.centre, self.scale, self.first, self.step, self.shape, *found)
        return found

    def blur(self, sums: np.ndarray) -> np.ndarray:
        """Convolve sums (nodes, channels) with (tap, 1, tap) along each axis."""
        table, before = sums.copy(), 1
        for length in self.shape.tolist() if self.tap else []:
            _blur(table.reshape(before, length, -1), self.tap)
            before *= length
        return table


@kernel
def _place(
    indices: In2,
    centre: In1,
    scale: In1,
    first: In1,
    step: In1,
    shape: Integers,
    nodes: Nodes,
    shares: Out2,
) -> None:
    # The simplex starts at the cell's lowest corner and steps along one axis after another, the
    # largest fraction first. Until the end, row c of the outputs holds the c-th largest fraction
    # and the stride of its axis.
    n = indices.shape[1]
    # Each loop touches few arrays, of one type: otherwise it would not be vectorised.
    for corner in range(len(nodes)):
        node, share, whole = nodes[corner], shares[corner], 1.0 if corner == 0 else 0.0
        for i in range(n):
            node[i] = 0
        for i in range(n):
            share[i] = whole
    axes, stride = 0, np.uint32(1)
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] == 1:
            continue
        axes += 1
        index, base, strides, fractions = indices[axis], nodes[0], nodes[axes], shares[axes]
        middle, per_scale, per_step = centre[axis], 1 / scale[axis], 1 / step[axis]
        origin, last = first[axis], shape[axis] - 1 - 1e-9
        for i in range(n):
            offset = (index[i] - middle) * per_scale
            warped = offset / np.sqrt(1 + offset * offset * (1 / (WARP_BOUND * WARP_BOUND)))
            position = (warped - origin) * per_step
            position = position if position > 0 else 0.0
            fractions[i] = position if position < last else last
        for i in range(n):
            base[i] += np.uint32(np.int32(fractions[i])) * stride
        for i in range(n):
            fractions[i] -= np.floor(fractions[i])
        for i in range(n):
            strides[i] = stride
        for c in range(axes, 1, -1):
            upper, lower = shares[c - 1], shares[c]
            upper_stride, lower_stride = nodes[c - 1], nodes[c]
            for i in range(n):
                swap = (upper_stride[i] ^ lower_stride[i]) * np.uint32(lower[i] > upper[i])
                upper_stride[i] ^= swap
                lower_stride[i] ^= swap
            for i in range(n):
                a, b = upper[i], lower[i]
                upper[i], lower[i] = b if b > a else a, a if b > a else b
        stride = np.uint32(stride * shape[axis])
    for c in range(1, axes + 1):
        node, before, share, share_before = nodes[c], nodes[c - 1], shares[c], shares[c - 1]
        for i in range(n):
            node[i] += before[i]
        for i in range(n):
            share_before[i] -= share[i]


@kernel
def _gather(nodes: Nodes, shares: In2, table: In2, values: Out2) -> None:
    for i in range(len(values)):
        for corner in range(len(nodes)):
            node, share = nodes[corner, i], shares[corner, i]
            for j in range(table.shape[1]):
                values[i, j] += share * table[node, j]


@kernel
def _blur(table: Out3, tap: Number) -> None:
    """Blur along the middle axis, in place."""
    length, width = table.shape[1:]
    previous = np.empty(width)
    for outer in range(len(table)):
        for j in range(width):
            previous[j] = 0.0
        for node in range(length - 1):
            here, following = table[outer, node], table[outer, node + 1]
            for j in range(width):
                value = here[j]
                here[j] = value + tap * (previous[j] + following[j])
                previous[j] = value
        for j in range(width):
            table[outer, length - 1, j] += tap * previous[j]
