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
LANES = 128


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
        coefficients = np.ascontiguousarray(coefficients)
        _add_sums(*self._arguments(indices), *self._series, coefficients, eta, gradient)

    def totals(self, indices: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Σ factor·function over the rows, as (k, functions), for a factor (k, n)."""
        totals = np.zeros((len(factor), len(self)))
        _totals(*self._arguments(indices), *self._series, np.ascontiguousarray(factor), totals)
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
        rates = 1 / self.scale
        return (indices - self.centre[:, None]) * rates[:, None], rates, self.means, *self._layout

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Each axis's highest degree, and each function's rows of the table, padded with −1.

        A function's first row is that of its roughest axis.
        """
        d, tops = self.degrees.shape[1], self.degrees.max(axis=0, initial=0)
        axes = np.argsort(-tops, kind="stable")
        rows, degrees = np.full((len(self), d + MAX_ORDER), -1), self.degrees[:, axes]
        rows[:, :d] = np.where(degrees, axes * MAX_DEGREE + degrees - 1, -1)
        used_first = np.argsort(rows < 0, axis=1, kind="stable")[:, :MAX_ORDER]
        return tops, rows[np.arange(len(self))[:, None], used_first].ravel()

    @cached_property
    def _series(self) -> tuple[np.ndarray, np.ndarray]:
        """An order of the functions, and the edges of runs that differ only in their first degree.

        Each run is one series in its first axis times the other factors, which halves the work.
        """
        one, two, three = self._layout[1].reshape(-1, MAX_ORDER).T
        keys = one // MAX_DEGREE + (two << 16) + (three << 32)
        order = np.argsort(keys, kind="stable")
        changes = np.flatnonzero(keys[order[1:]] != keys[order[:-1]]) + 1
        return order, np.concatenate([[0], changes, [len(self)]])[: len(self) + 1]


@subroutine
def _tabulate(
    scaled: In2,
    start: Any,
    lanes: Any,
    rates: In1,
    means: In2,
    tops: Integers,
    t: Out2,
    table: Out3,
) -> None:
    """Fill table[derivative, axis·MAX_DEGREE + degree − 1] for some rows.

    The recurrence Tⱼ₊₁ = 2t·Tⱼ − Tⱼ₋₁ gives the polynomials, and its derivatives give theirs.
    """
    for a in range(len(tops)):
        first, rate = np.uint64(a * MAX_DEGREE), rates[a]
        for i in range(lanes):
            v = scaled[a, np.uint64(start + i)]
            root = 1 / np.sqrt(1 + v * v)
            t[0, i], t[1, i] = v * root, rate * root * root * root
            t[2, i] = -3 * rate * t[0, i] * t[1, i] * root
        for order in range(len(table)):
            mean = means[a, 0] * (order == 0)
            for i in range(LANES):
                table[order, first, i] = t[order, i] - mean
        for j in range(1, tops[a]):
            row, last = first + np.uint64(j), first + np.uint64(j - 1)
            before = np.uint64(a * MAX_DEGREE + j - 2 if j > 1 else table.shape[1] - 1)
            mean, shift = means[a, j - 1], means[a, j] + means[a, max(j - 2, 0)] * (j > 1)
            for i in range(LANES):
                twice = 2 * (table[0, last, i] + mean)
                table[0, row, i] = t[0, i] * twice - table[0, before, i] - shift
            for i in range(LANES if len(table) > 1 else 0):
                half = t[1, i] * (table[0, last, i] + mean) + t[0, i] * table[1, last, i]
                table[1, row, i] = 2 * half - table[1, before, i]
            for i in range(lanes if len(table) > 2 else 0):
                half = t[2, i] * (table[0, last, i] + mean) + t[0, i] * table[2, last, i]
                table[2, row, i] = 2 * half + 4 * t[1, i] * table[1, last, i] - table[2, before, i]


@subroutine
def _new_rows(count: Any) -> Any:
    """Zeros, with each row at the start of a cache line and none in the same set as the next."""
    width = LANES + 8
    memory = np.zeros(count * width + 8)
    start = -np.int64(memory.ctypes.data) // 8 % 8
    return memory[start : start + count * width].reshape(count, width)


@subroutine
def _new_table(derivatives: Any, d: Any) -> Any:
    """With room for t and its derivatives. Its last row is 1, which is where a −1 points."""
    height = d * MAX_DEGREE + 1
    table = _new_rows((1 + derivatives) * height).reshape(1 + derivatives, height, -1)
    for i in range(LANES):
        table[0, -1, i] = 1.0
    return table, _new_rows(np.int64(3))


@subroutine
def _four(order: Integers, at: Any, end: Any) -> Any:
    """The next four functions of a run. Its last one is repeated to make up the number."""
    last = end - 1
    return order[at], order[min(at + 1, last)], order[min(at + 2, last)], order[min(at + 3, last)]


@kernel
def _add_sums(
    scaled: In2,
    rates: In1,
    means: In2,
    tops: Integers,
    factors: Integers,
    order: Integers,
    edges: Integers,
    coefficients: In2,
    eta: Out2,
    gradient: Out3,
) -> None:
    d, n = scaled.shape
    sloped = gradient.shape[1] > 0
    (table, t), series = _new_table(np.int64(sloped), d), _new_rows(np.int64(2))
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, t, table)
        for c in range(len(coefficients)):
            for run in range(len(edges) - 1):
                first, end = edges[run], edges[run + 1]
                for k in range(len(table)):
                    for i in range(LANES):
                        series[k, i] = 0.0
                    for at in range(first, end, 4):
                        e, f, g, h = _four(order, at, end)
                        ce, cf = coefficients[c, e], coefficients[c, f] * (at + 1 < end)
                        cg, ch = (
                            coefficients[c, g] * (at + 2 < end),
                            coefficients[c, h] * (at + 3 < end),
                        )
                        e, f, g, h = factors[3 * e], factors[3 * f], factors[3 * g], factors[3 * h]
                        for i in range(LANES):
                            low = ce * table[k, e, i] + cf * table[k, f, i]
                            series[k, i] += low + cg * table[k, g, i] + ch * table[k, h, i]
                f = order[first]
                a, two, three = factors[3 * f] // MAX_DEGREE, factors[3 * f + 1], factors[3 * f + 2]
                for i in range(lanes):
                    rest = table[0, two, i] * table[0, three, i]
                    eta[c, np.uint64(start + i)] += series[0, i] * rest
                for i in range(lanes if sloped else 0):
                    rest = table[0, two, i] * table[0, three, i]
                    gradient[c, a, np.uint64(start + i)] += series[1, i] * rest
                for _ in range(2):
                    a = two // MAX_DEGREE
                    for i in range(lanes if sloped and two >= 0 else 0):
                        rest = table[1, two, i] * table[0, three, i]
                        gradient[c, a, np.uint64(start + i)] += series[0, i] * rest
                    two, three = three, two


@kernel
def _totals(
    scaled: In2,
    rates: In1,
    means: In2,
    tops: Integers,
    factors: Integers,
    order: Integers,
    edges: Integers,
    factor: In2,
    totals: Out2,
) -> None:
    d, n = scaled.shape
    (table, t), rest = _new_table(np.int64(0), d), _new_rows(np.int64(1))[0]
    values = table[0]
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, t, table)
        for c in range(len(factor)):
            for run in range(len(edges) - 1):
                first, end = edges[run], edges[run + 1]
                two, three = factors[3 * order[first] + 1], factors[3 * order[first] + 2]
                for i in range(lanes, LANES):
                    rest[i] = 0.0
                for i in range(lanes):
                    rest[i] = factor[c, np.uint64(start + i)] * values[two, i] * values[three, i]
                for at in range(first, end, 4):
                    e, f, g, h = _four(order, at, end)
                    re, rf, rg, rh = factors[3 * e], factors[3 * f], factors[3 * g], factors[3 * h]
                    se = sf = sg = sh = 0.0
                    for i in range(LANES):
                        se, sf = se + rest[i] * values[re, i], sf + rest[i] * values[rf, i]
                        sg, sh = sg + rest[i] * values[rg, i], sh + rest[i] * values[rh, i]
                    totals[c, e] += se
                    totals[c, f] += sf * (at + 1 < end)
                    totals[c, g] += sg * (at + 2 < end)
                    totals[c, h] += sh * (at + 3 < end)


@kernel
def _fill(
    scaled: In2, rates: In1, means: In2, tops: Integers, factors: Integers, factor: In1, out: Out2
) -> None:
    d, n = scaled.shape
    table, t = _new_table(np.int64(0), d)
    values = table[0]
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, t, table)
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
    table, t = _new_table(np.int64(2), d)
    for start in range(0, n, LANES):
        lanes = min(LANES, n - start)
        _tabulate(scaled, start, lanes, rates, means, tops, t, table)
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
