"""Kernel sums in linear time: bin rows onto a grid, blur it, and interpolate back.

The three steps together weigh two rows by a symmetric, compact and nearly Gaussian kernel.
Binned sums add across blocks, which is what lets one smoother pool all the data.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .jit import In1, In2, Integers, Nodes, Out1, Out2, Out3, kernel

# Positions are warped into (-WARP_BOUND, WARP_BOUND) robust standard deviations. That bounds the
# grid under heavy tails, and widens the kernel about as fast as normal data thin out.
WARP_BOUND = 3.5
# In squared steps, binning and interpolating each add 1/6 to the kernel's variance; the blur 1/2.
STEPS_PER_BANDWIDTH = math.sqrt(5 / 6)
# A row touches 2^axes nodes, so only this many axes are resolved. The rest have a single node.
MAX_RESOLVED_AXES = 6


class Placement(NamedTuple):
    """Where rows fall on a grid."""

    nodes: np.ndarray  # (corners, n)
    shares: np.ndarray  # (corners, n), summing to one over the corners
    own: np.ndarray  # (n,) the kernel weight that each row gives itself

    def scatter(self, values: np.ndarray, sums: np.ndarray) -> None:
        """Add values (n, channels) into sums (nodes, channels)."""
        _scatter(self.nodes, self.shares, values, sums)

    def gather(self, table: np.ndarray) -> np.ndarray:
        """Interpolate a table (nodes, channels) at the rows."""
        values = np.empty((len(self.own), table.shape[1]))
        _gather(self.nodes, self.shares, table, values)
        return values


@dataclass(frozen=True)
class Extent:
    """The centre, robust scale and warped range of each index."""

    centre: np.ndarray
    scale: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, indices: np.ndarray, n_rows: int = 0) -> "Extent":
        """The extent of indices (d, n), or what to expect of `n_rows` rows like them."""
        centre = np.median(indices, axis=1)
        offsets = indices - centre[:, None]
        scale = np.maximum(np.abs(offsets).mean(axis=1) * math.sqrt(math.pi / 2), 1e-8)
        ends = np.stack([offsets.min(axis=1), offsets.max(axis=1)]) / scale
        if n_rows > indices.shape[1]:
            ends *= 1.1 * math.sqrt(math.log(n_rows) / math.log(indices.shape[1]))
        lower, upper = ends / np.sqrt(1 + (ends / WARP_BOUND) ** 2)
        return cls(centre, scale, lower, upper)

    def grid(self, bandwidth: np.ndarray, max_nodes: int) -> "Grid":
        """The grid for these bandwidths, all widened alike if it would be too large."""
        step = np.asarray(bandwidth / STEPS_PER_BANDWIDTH)
        unresolved = np.argsort(step, kind="stable")[MAX_RESOLVED_AXES:]
        while True:
            shape = np.maximum(np.ceil((self.upper - self.lower) / step), 1).astype(np.int64) + 1
            shape[unresolved] = 1
            if math.prod(shape.tolist()) <= max(max_nodes, 3 ** min(len(step), MAX_RESOLVED_AXES)):
                break
            step = step * 1.03
        # Centred, so that flipping the sign of an index changes nothing.
        first = (self.lower + self.upper - step * (shape - 1)) / 2
        return Grid(self.centre, self.scale, first, step, shape)


@dataclass(frozen=True)
class Grid:
    """Evenly spaced nodes over the warped indices. Rows beyond it count at its edge."""

    centre: np.ndarray
    scale: np.ndarray
    first: np.ndarray
    step: np.ndarray
    shape: np.ndarray

    @property
    def size(self) -> int:
        return math.prod(self.shape.tolist())

    @property
    def bandwidth(self) -> np.ndarray:
        """The kernel's standard deviation at the centre, in robust standard deviations."""
        return self.step * STEPS_PER_BANDWIDTH

    def place(self, indices: np.ndarray) -> Placement:
        """Locate indices (d, n)."""
        corners, n = 2 ** min(len(self.shape), MAX_RESOLVED_AXES), indices.shape[1]
        placement = Placement(
            np.empty((corners, n), np.uint32), np.empty((corners, n)), np.empty(n)
        )
        _place(indices, self.centre, self.scale, self.first, self.step, self.shape, *placement)
        return placement

    def blur(self, sums: np.ndarray) -> np.ndarray:
        """Convolve sums (nodes, channels) with (1/2, 1, 1/2) along each axis."""
        table, before = sums.copy(), 1
        for length in self.shape.tolist():
            _blur(table.reshape(before, length, -1))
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
    own: Out1,
) -> None:
    n = indices.shape[1]
    cell, fraction = np.empty(n, np.int32), np.empty(n)
    for i in range(n):
        nodes[0, i], shares[0, i], own[i] = 0, 1.0, 1.0
    corners = 1
    for axis in range(len(shape)):
        length = np.int32(shape[axis])
        if length == 1:
            continue
        middle, per_step = centre[axis], 1 / step[axis]
        squared_scale, origin, last = scale[axis] ** 2, first[axis], length - 1 - 1e-9
        for i in range(n):
            offset = indices[axis, i] - middle
            warped = offset / np.sqrt(squared_scale + offset * offset * WARP_BOUND**-2)
            position = min(max((warped - origin) * per_step, 0.0), last)
            cell[i] = np.int32(position)
            fraction[i] = position - cell[i]
            own[i] *= 1 - fraction[i] * (1 - fraction[i])
        # Each corner so far splits in two along this axis.
        for corner in range(corners):
            low_nodes, high_nodes = nodes[corner], nodes[corner + corners]
            low_shares, high_shares = shares[corner], shares[corner + corners]
            for i in range(n):
                low_nodes[i] = low_nodes[i] * length + cell[i]
                high_nodes[i] = low_nodes[i] + 1
            for i in range(n):
                high_shares[i] = low_shares[i] * fraction[i]
                low_shares[i] -= high_shares[i]
        corners *= 2


@kernel
def _scatter(nodes: Nodes, shares: In2, values: In2, sums: Out2) -> None:
    for i in range(len(values)):
        for corner in range(len(nodes)):
            node, share = nodes[corner, i], shares[corner, i]
            for channel in range(values.shape[1]):
                sums[node, channel] += share * values[i, channel]


@kernel
def _gather(nodes: Nodes, shares: In2, table: In2, values: Out2) -> None:
    for i in range(len(values)):
        low, high = nodes[0, i], nodes[1, i]
        low_share, high_share = shares[0, i], shares[1, i]
        for channel in range(values.shape[1]):
            values[i, channel] = low_share * table[low, channel] + high_share * table[high, channel]
        for corner in range(2, len(nodes), 2):
            low, high = nodes[corner, i], nodes[corner + 1, i]
            low_share, high_share = shares[corner, i], shares[corner + 1, i]
            for channel in range(values.shape[1]):
                values[i, channel] += (
                    low_share * table[low, channel] + high_share * table[high, channel]
                )


@kernel
def _blur(table: Out3) -> None:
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
                here[j] = value + 0.5 * (previous[j] + following[j])
                previous[j] = value
        for j in range(width):
            table[outer, length - 1, j] += 0.5 * previous[j]
