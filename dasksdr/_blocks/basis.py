"""The functions of the indices in which a curved link is expanded.

Each index u is mapped to t = v / √(1 + v²) with v = (u − centre) / scale, and each function is a
product of Chebyshev polynomials in up to three of the t. These are bounded however far out a row
lies, and resolve the bulk of the rows more finely than the tails.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .jit import In1, In2, Integers, Out2, Out3, kernel, subroutine

MAX_ORDER = 3  # indices in one product
MAX_DEGREE = 48
# The map's scale, in standard deviations. Less would leave the tails too few functions, and more
# would spend them where there are no rows.
REACH = 2.5
# Rows worked on side by side: the inner loops run over them, and their tables stay in the cache.
LANES = 256


@dataclass(frozen=True)
class Basis:
    centre: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)
    means: np.ndarray  # (d, MAX_DEGREE) taken off each polynomial, to keep the orders apart
    degrees: np.ndarray  # (functions, d)

    @classmethod
    def empty(cls, d: int) -> "Basis":
        """That of a flat link."""
        return cls(np.zeros(d), np.ones(d), np.zeros((d, MAX_DEGREE)), np.empty((0, d), np.int64))

    @classmethod
    def over(cls, indices: np.ndarray) -> "Basis":
        """A map that suits a sample of indices (d, n), with no functions yet."""
        centre = np.median(indices, axis=1)
        # A mean absolute deviation, which unlike a quantile is not zero for discrete indices.
        spread = np.abs(indices - centre[:, None]).mean(axis=1) * np.sqrt(np.pi / 2)
        d, n = indices.shape
        alone = np.kron(np.eye(d, dtype=np.int64), np.arange(1, MAX_DEGREE + 1)[:, None])
        basis = cls(centre, REACH * spread.clip(1e-3), np.zeros((d, MAX_DEGREE)), alone)
        means = basis.totals(indices, np.full((1, n), 1 / n)).reshape(d, MAX_DEGREE)
        return replace(basis, means=means, degrees=alone[:0])

    def __len__(self) -> int:
        return len(self.degrees)

    def add_sums(
        self, indices: np.ndarray, coefficients: np.ndarray, eta: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add k sums of the functions to `eta` (k, n), and theirs to `gradient` (k, d or 0, n)."""
        _add_sums(*self._arguments(indices), np.ascontiguousarray(coefficients), eta, gradient)

    def totals(self, indices: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Σ factor·function over the rows, as (k, functions), for a factor (k, n)."""
        totals = np.zeros((len(factor), len(self)))
        _totals(*self._arguments(indices), np.ascontiguousarray(factor), totals)
        return totals

    def fill(self, indices: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` (functions, n) with factor·function, for a factor (n,)."""
        _fill(*self._arguments(indices), np.ascontiguousarray(factor), out)

    def bending(
        self, indices: np.ndarray, coefficients: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The functions' derivatives (entries, n), and Σ factor·(a sum's Hessian) as (d, d, n).

        `entries` names the derivatives. Only the Hessian's upper triangle is filled.
        """
        (d, n), mixed = indices.shape, np.ascontiguousarray(coefficients.T @ factor)
        slopes, bends = np.empty((len(self.entries[0]), n)), np.zeros((d, d, n))
        _bending(*self._arguments(indices), mixed, slopes, bends)
        return slopes, bends

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The function and the axis of each first derivative that is not zero."""
        places = np.flatnonzero(self._layout[1] >= 0)
        return places // MAX_ORDER, self._layout[1][places] // MAX_DEGREE

    def _arguments(self, indices: np.ndarray) -> tuple[Any, Any, Any, Any, Any]:
        scaled = (indices - self.centre[:, None]) / self.scale[:, None]
        return scaled, 1 / self.scale, self.means, *self._layout

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Each axis's highest degree, and each function's rows of the table, padded with −1."""
        d = self.degrees.shape[1]
        rows = np.full((len(self), d + MAX_ORDER), -1)
        rows[:, :d] = np.where(self.degrees, np.arange(d) * MAX_DEGREE + self.degrees - 1, -1)
        return self.degrees.max(axis=0, initial=0), -np.sort(-rows, axis=1)[:, :MAX_ORDER].ravel()


@subroutine
def _tabulate(
    scaled: In2, start: Any, lanes: Any, rates: In1, means: In2, tops: Integers, table: Out3
) -> None:
    """Fill table[derivative, axis·MAX_DEGREE + degree − 1] for some rows."""
    # With t = cos θ, the polynomial of degree j is cos jθ. Turning (cos jθ, sin jθ) by θ gives the
    # next, and the sine gives the derivatives.
    work = np.empty((4, LANES))
    for a in range(len(tops)):
        rate = rates[a]
        for i in range(lanes):
            v = scaled[a, np.uint64(start + i)]
            sine = 1 / np.sqrt(1 + v * v)
            work[0, i], work[1, i], work[2, i], work[3, i] = v * sine, sine, 1.0, 0.0
        for j in range(tops[a]):
            row, mean, speed = np.uint64(a * MAX_DEGREE + j), means[a, j], (j + 1) * rate
            for i in range(lanes):
                real = work[2, i] * work[0, i] - work[3, i] * work[1, i]
                work[3, i] = work[3, i] * work[0, i] + work[2, i] * work[1, i]
                work[2, i] = real
            for i in range(lanes):
                table[0, row, i] = work[2, i] - mean
            for i in range(lanes if len(table) > 1 else 0):
                table[1, row, i] = speed * work[1, i] * work[1, i] * work[3, i]
            for i in range(lanes if len(table) > 2 else 0):
                inner = speed * work[2, i] * work[1, i] + 2 * rate * work[3, i] * work[0, i]
                table[2, row, i] = -speed * work[1, i] * work[1, i] * work[1, i] * inner


@subroutine
def _new_table(derivatives: Any, d: Any) -> Any:
    """Its last row is the factor 1, which is where a padding of −1 points."""
    table = np.empty((1 + derivatives, d * MAX_DEGREE + 1, LANES))
    for order in range(1 + derivatives):
        for i in range(LANES):
            table[order, -1, i] = order == 0
    return table


@kernel
def _add_sums(
    scaled: In2,
    rates: In1,
    means: In2,
    tops: Integers,
    factors: Integers,
    coefficients: In2,
    eta: Out2,
    gradient: Out3,
) -> None:
    d, n = scaled.shape
    sloped = gradient.shape[1] > 0
    table = _new_table(np.int64(sloped), d)
    # The sum's derivative in each polynomial, from which the chain rule gives the gradient.
    partial, total = np.empty((d * MAX_DEGREE + 1, LANES)), np.empty(LANES)
    values = table[0]
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, table)
        for c in range(len(coefficients)):
            for i in range(lanes):
                total[i] = 0.0
            for a in range(d if sloped else 0):
                for row in range(a * MAX_DEGREE, a * MAX_DEGREE + tops[a]):
                    for i in range(lanes):
                        partial[row, i] = 0.0
            for f in range(coefficients.shape[1]):
                size, one, two, three = (
                    coefficients[c, f],
                    factors[3 * f],
                    factors[3 * f + 1],
                    factors[3 * f + 2],
                )
                if three < 0 and sloped:  # by far the most common case, so it has its own loop
                    for i in range(lanes):
                        first, second = size * values[one, i], values[two, i]
                        total[i] += first * second
                        partial[one, i] += size * second
                    for i in range(lanes if two >= 0 else 0):
                        partial[two, i] += size * values[one, i]
                    continue
                for i in range(lanes):
                    total[i] += size * values[one, i] * values[two, i] * values[three, i]
                for _ in range(3 if sloped else 0):
                    for i in range(lanes if one >= 0 else 0):
                        partial[one, i] += size * values[two, i] * values[three, i]
                    one, two, three = two, three, one
            for i in range(lanes):
                eta[c, np.uint64(start + i)] += total[i]
            for a in range(d if sloped else 0):
                for row in range(a * MAX_DEGREE, a * MAX_DEGREE + tops[a]):
                    for i in range(lanes):
                        gradient[c, a, np.uint64(start + i)] += partial[row, i] * table[1, row, i]


@kernel
def _totals(
    scaled: In2,
    rates: In1,
    means: In2,
    tops: Integers,
    factors: Integers,
    factor: In2,
    totals: Out2,
) -> None:
    d, n = scaled.shape
    table = _new_table(np.int64(0), d)
    values = table[0]
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, table)
        for c in range(len(factor)):
            for f in range(totals.shape[1]):
                one, two, three, total = factors[3 * f], factors[3 * f + 1], factors[3 * f + 2], 0.0
                for i in range(lanes):
                    total += (
                        factor[c, np.uint64(start + i)]
                        * values[one, i]
                        * values[two, i]
                        * values[three, i]
                    )
                totals[c, f] += total


@kernel
def _fill(
    scaled: In2, rates: In1, means: In2, tops: Integers, factors: Integers, factor: In1, out: Out2
) -> None:
    d, n = scaled.shape
    table = _new_table(np.int64(0), d)
    values = table[0]
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, table)
        for f in range(len(out)):
            one, two, three = factors[3 * f], factors[3 * f + 1], factors[3 * f + 2]
            for i in range(lanes):
                at = np.uint64(start + i)
                out[f, at] = factor[at] * values[one, i] * values[two, i] * values[three, i]


@kernel
def _bending(
    scaled: In2,
    rates: In1,
    means: In2,
    tops: Integers,
    factors: Integers,
    mixed: In2,
    slopes: Out2,
    bends: Out3,
) -> None:
    d, n = scaled.shape
    table = _new_table(np.int64(2), d)
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, table)
        entry = 0
        for f in range(len(mixed)):
            one, two, three = factors[3 * f], factors[3 * f + 1], factors[3 * f + 2]
            for _ in range(3):
                a, b = one // MAX_DEGREE, two // MAX_DEGREE
                for i in range(lanes if one >= 0 else 0):
                    slopes[entry, np.uint64(start + i)] = (
                        table[1, one, i] * table[0, two, i] * table[0, three, i]
                    )
                for i in range(lanes if one >= 0 else 0):
                    at = np.uint64(start + i)
                    bends[a, a, at] += (
                        mixed[f, at] * table[2, one, i] * table[0, two, i] * table[0, three, i]
                    )
                for i in range(lanes if min(one, two) >= 0 else 0):
                    at = np.uint64(start + i)
                    bends[min(a, b), max(a, b), at] += (
                        mixed[f, at] * table[1, one, i] * table[1, two, i] * table[0, three, i]
                    )
                entry += one >= 0
                one, two, three = two, three, one
