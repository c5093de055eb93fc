"""Notice rows that depend on each other, and make folds that hold out whole units."""

import math
from itertools import combinations_with_replacement, islice
from typing import Annotated

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from ..._blocks.jit import In1, In2, Integers, Out2, Out3, kernel
from ..._blocks.units import Units, sketched
from ..._data.graph.block import Block

# The chance that each of the tests here takes independent rows for dependent ones.
LEVEL = 0.001
# A weaker correlation between neighbours widens an interval by under a tenth.
MIN_CORRELATION = 0.1
# Fewer units can be neither held out nor give a covariance.
MIN_UNITS = 32
# Runs are this many times as long as the memory, so that their ends lose a few percent of variance.
MEMORIES = 8
# The most terms that stand for lack of fit. Their cost grows with the square of this.
MAX_TERMS = 128

_Counts = Annotated[np.ndarray, "int64[::1]"]


def find_units(
    pilot: Block, residual: np.ndarray, shape: tuple[int, ...], dims: tuple[str, ...] = ()
) -> Units:
    """The units to hold out and to sum scores over.

    `pilot` is in the order of the data, whose samples form a grid of the given shape, and
    `residual` (k, n) may still hold smooth lack of fit.
    """
    if pilot.groups is not None:
        return Units("groups")
    if len(pilot) < 2 * MIN_UNITS:
        return Units()
    pilot, residual = sketched(pilot), residual - residual.mean(axis=1, keepdims=True)
    codes = Units("repeated rows", tuple(range(pilot.X.shape[1])))(pilot)
    assert codes is not None
    if not _twins_agree(pilot, residual, codes, math.prod(shape) / len(pilot)):
        return _runs(pilot, residual, shape, dims)
    # Twins that lie together look like a series. Runs win if they hold the twins, and more.
    _, first, unit = np.unique(codes, return_index=True, return_inverse=True)
    distinct = np.sort(first)
    runs = _runs(pilot.take(distinct), residual[:, distinct], shape, dims)
    run = runs(pilot)
    if run is not None and np.sum(run != run[first[unit]]) < (len(pilot) - len(first)) / 2:
        return runs
    # Label the columns by what they hold, so that the codes do not depend on their order.
    bits = (pilot.X + 0.0).view(np.uint64)
    labels = np.argsort(np.argsort((bits ^ (bits >> np.uint64(32))).sum(axis=0), kind="stable"))
    return Units("repeated rows", tuple(labels.tolist()))


def folds(codes: np.ndarray | None, n_rows: int, n_folds: int) -> np.ndarray:
    """The fold (n,) of each row, for rows in random order. No unit is split."""
    if codes is None:
        return np.arange(n_rows) % n_folds
    _, first, unit, sizes = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    fold = np.empty(len(sizes), np.int64)
    _deal(np.lexsort((first, -sizes)), sizes, np.zeros(n_folds, np.int64), fold)
    return fold[unit]


def runs_are_dependent(run_scores: np.ndarray, row_variance: float) -> bool:
    """Whether the score sums (runs, m) of equal, consecutive runs vary more than rows explain.

    Independent rows would give each sum the variance `row_variance` in every direction. Sorting
    adds a trend that grows with the runs' length, and a few jumps. Third differences remove the
    first, and counting how many exceed their median ignores the second.
    """
    if len(run_scores) < MIN_UNITS:
        return False
    squares = np.diff(run_scores, 3, axis=0) ** 2 / math.comb(6, 3)
    n, m = squares.shape
    each = np.mean(squares > row_variance * chdtri(1, 0.5), axis=0)
    together = np.mean(squares.sum(axis=1) > row_variance * chdtri(m, 0.5))
    # The differences overlap, which about doubles the binomial variance of 1 / 4n.
    return bool(max(each.max(), together) > 0.5 + _critical(m + 1) / math.sqrt(2 * n))


def _critical(n_tests: int) -> float:
    return -ndtri(LEVEL / n_tests)


def _twins_agree(pilot: Block, residual: np.ndarray, codes: np.ndarray, spacing: float) -> bool:
    """Whether rows with identical features have clearly correlated residuals."""
    n, p = pilot.X.shape
    if not MIN_UNITS + p <= 1 + np.count_nonzero(np.diff(np.sort(codes))) < n:
        return False
    _, first, unit, sizes = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    repeated = sizes > 1
    size = sizes[repeated]
    # Thinning keeps as few as one in spacing² of the rows' twins, if these lie together.
    share = min(1.0, size.sum() / n * spacing**2)
    # A few pairs prove nothing by their correlation, but copies of y may be beyond chance.
    copies = np.array_equal(pilot.y, pilot.y[first[unit]]) and (
        np.mean(np.all(pilot.y == _shuffled(pilot.y), axis=1)) ** len(size) < LEVEL
    )

    def agree(r: np.ndarray) -> bool:
        sums, squares = np.bincount(unit, r)[repeated], np.bincount(unit, r * r)[repeated]
        products = (sums**2 - squares) / (size * (size - 1))  # the mean over a unit's pairs
        variance = max(np.mean(r * r), np.mean(squares / size))
        clear = copies or products.sum() > _critical(len(residual)) * np.linalg.norm(products)
        return bool(clear and share * products.mean() > MIN_CORRELATION * variance)

    # Twins also share their lack of fit, which is no dependence.
    return any(map(agree, residual)) and any(
        map(agree, unexplained(_smooth_terms(pilot.X.T, len(sizes)), residual))
    )


def _runs(
    pilot: Block, residual: np.ndarray, shape: tuple[int, ...], dims: tuple[str, ...]
) -> Units:
    """Blocks of the grid that are long beside the scores' memory along each axis."""
    sizes = np.array(shape)
    memory = np.array([_memory_along(pilot, residual, shape, axis) for axis in range(len(shape))])
    if not memory.any():
        return Units()
    longest = np.maximum(MEMORIES * memory, 1)
    counts = np.maximum(sizes // longest, 1)
    while True:
        units = Units("runs", (), tuple(shape), tuple(counts.tolist()), tuple(dims))
        if counts.prod() >= MIN_UNITS and len(np.unique(np.asarray(units(pilot)))) >= MIN_UNITS:
            return units
        # Cut where that loses least: across the axis whose blocks hold the most memories.
        axis = np.argmax(np.where(counts < sizes, sizes / counts / longest, 0))
        counts[axis] = min(counts[axis] + 1 + counts[axis] // MIN_UNITS, sizes[axis])


def _memory_along(pilot: Block, residual: np.ndarray, shape: tuple[int, ...], axis: int) -> int:
    """The scores' memory along an axis, or 0 if they have none but what sorting explains."""
    assert pilot.numbers is not None
    order, places = _along(pilot.numbers, shape, axis)
    memory = _memory(_scores(pilot.X, residual, order), places, shape[axis])
    if not memory or shape[axis] < math.prod(shape):  # only a table can be sorted
        return memory
    # A y that only grows is a series if a clock runs beside it, and otherwise a sort key.
    has_clock = np.any(np.abs(np.sign(np.diff(pilot.X, axis=0)).sum(axis=0)) == len(pilot) - 1)
    if not has_clock and any(map(_is_sorted_in_pieces, pilot.y.T)):
        return 0
    keys = _sort_keys(np.hstack([pilot.X, pilot.y]))
    if not len(keys):
        return memory
    terms = _smooth_terms(keys, len(pilot))
    scores = _scores(pilot.X, unexplained(terms, residual), order)
    scores = np.ascontiguousarray(unexplained(terms, scores.T).T)
    return _memory(scores, places, shape[axis]) if _is_rough(scores) else 0


def _scores(x: np.ndarray, residual: np.ndarray, order: np.ndarray) -> np.ndarray:
    n, p = x.shape
    scores = np.empty((n, len(residual) * (p + 1)))
    _fill_scores(x, np.full(n, 1 / n) @ x, np.ascontiguousarray(residual), order, scores)
    return scores


def _along(numbers: np.ndarray, shape: tuple[int, ...], axis: int) -> tuple[np.ndarray, np.ndarray]:
    """An order that walks each line along an axis, and places that keep the lines far apart."""
    size, stride = shape[axis], math.prod(shape[axis + 1 :])
    if size == math.prod(shape):
        return np.arange(len(numbers)), numbers
    line = numbers // (size * stride) * stride + numbers % stride
    places = (line << int(size).bit_length() + 1) + numbers // stride % size
    order = np.argsort(places)
    return order, places[order]


def _memory(scores: np.ndarray, places: np.ndarray, size: int) -> int:
    """The greatest of the lengths 1, 2, 4, ... at which neighbouring sums correlate, or else 0.

    The scores are overwritten.
    """
    if size == 1:
        return 0
    sums = np.zeros((int(size - 1).bit_length(), 3, scores.shape[1]))
    _neighbour_sums(scores, places.copy(), sums)
    products, squared_products, squares = sums.transpose(1, 0, 2)
    # Judged by their own spread, products are not misled by heavy tails or changing variance.
    clear = products > _critical(products.size) * np.sqrt(squared_products)
    (levels,) = np.nonzero(np.any(clear & (products > MIN_CORRELATION * squares), axis=1))
    return 2 ** int(levels[-1]) if len(levels) else 0


def _shuffled(values: np.ndarray) -> np.ndarray:
    return values[np.random.default_rng(0).permutation(len(values))]


def _is_sorted_in_pieces(y: np.ndarray) -> bool:
    """Whether y moves one way through long pieces. Such an order says nothing of dependence."""
    steps = np.diff(y)
    against, along = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    # A series turns down about as often as up, and short rising pieces are growth curves.
    return bool(8 * against < along and MIN_UNITS * against < len(y))


def _sort_keys(columns: np.ndarray) -> np.ndarray:
    """The columns (keys, n) that hardly ever turn back, except where an earlier key changes."""
    steps = np.diff(columns, axis=0)
    ups, downs, differ = steps > 0, steps < 0, (columns != _shuffled(columns))[1:]
    keys = np.zeros(columns.shape[1], bool)
    while True:
        up, down = ups.sum(axis=0), downs.sum(axis=0)
        against = np.minimum(up, down)
        # The last condition leaves out rare values, which seldom change in any order.
        new = (up + down > 0) & (against < MIN_UNITS) & (MIN_UNITS * against < differ.sum(axis=0))
        if not new.any():
            return columns.T[keys]
        keys |= new
        tied = ~np.any(ups[:, new] | downs[:, new], axis=1)
        ups, downs, differ = ups[tied], downs[tied], differ[tied]


def _smooth_terms(columns: np.ndarray, n_distinct: int) -> np.ndarray:
    """Functions (terms, n) of the columns (q, n) that can stand for lack of fit.

    These are polynomials and a broken line in each column. A family is taken whole or not at all,
    whatever the columns' order, and the terms stay too few to follow single rows.
    """
    most = min(MAX_TERMS, n_distinct // 4)
    terms = [np.ones(columns.shape[1])]
    if len(columns) > most:
        return np.array(terms)
    columns = columns[np.ptp(columns, axis=1) > 0]
    columns = columns - columns.mean(axis=1, keepdims=True)
    columns /= np.abs(columns).max(axis=1, keepdims=True)
    shares = np.r_[0, ndtr(np.linspace(-3, 3, 21)), 1]  # dense in the tails, where links bend most
    knots = [np.unique(np.quantile(column, shares, method="nearest")) for column in columns]
    bends = [(j, knot) for j in range(len(columns)) for knot in knots[j][1:-1]]
    for degree in range(1, 6):  # higher powers are nearly collinear
        powers = combinations_with_replacement(range(len(columns)), degree)
        useful = (js for js in powers if all(js.count(j) < len(knots[j]) for j in js))
        family = list(islice(useful, most))
        if len(terms) + len(family) > most:
            break
        terms += [columns[list(js)].prod(axis=0) for js in family]
        if degree == 1 and len(terms) + len(bends) <= most:
            terms += [np.maximum(columns[j], knot) for j, knot in bends]
    return np.array(terms)


def unexplained(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The residuals of values (k, n) from least squares on the terms."""
    return values - np.linalg.lstsq(terms @ terms.T, terms @ values.T)[0].T @ terms


def _is_rough(scores: np.ndarray) -> bool:
    """Whether the variogram rises from lag 1 to a short lag in most stretches of the data.

    What is left of a trend is confined to a few stretches, such as the tails of a key.
    """
    n_stretches = 2 * MIN_UNITS
    lag = max(len(scores) // n_stretches, 2)
    near, far = (scores[1 : 1 - lag] - scores[:-lag]) ** 2, (scores[lag:] - scores[:-lag]) ** 2
    starts = np.arange(n_stretches) * len(far) // n_stretches
    near, far = np.add.reduceat(near, starts), np.add.reduceat(far, starts)
    rises = np.sum(near < (1 - MIN_CORRELATION / 2) * far, axis=0)
    return bool(2 * rises.max() > n_stretches + _critical(len(rises)) * math.sqrt(n_stretches))


@kernel
def _fill_scores(x: In2, mean: In1, residual: In2, order: Integers, scores: Out2) -> None:
    """Centred residual × (1, x − mean) for each response, with the rows in the given order."""
    p = len(mean)
    total = np.zeros(scores.shape[1])
    for i, row in enumerate(order):
        for k in range(len(residual)):
            r, out = residual[k, row], scores[i, k * (p + 1) :]
            for j in range(p):
                out[j] = r * (x[row, j] - mean[j])
            out[p] = r
        for j in range(len(total)):
            total[j] += scores[i, j]
    total /= len(order)
    for i in range(len(order)):
        for j in range(len(total)):
            scores[i, j] -= total[j]


@kernel
def _neighbour_sums(scores: Out2, places: _Counts, sums: Out3) -> None:
    """Sum ab, (ab)² and (a² + b²) / 2 over neighbours, merge them in pairs, and repeat.

    A thinned pilot has few neighbours, which may miss all of a rare event and so look alike. The
    last sum is therefore at least what as many of all the rows would give. The scores and the
    places are overwritten.
    """
    n, m = scores.shape
    for level in range(len(sums)):
        pairs, squares = 0, np.zeros(m)
        for i in range(n):
            for j in range(m):
                squares[j] += scores[i, j] * scores[i, j]
            if i + 1 < n and places[i + 1] == places[i] + 1:
                pairs += 1
                for j in range(m):
                    a, b = scores[i, j], scores[i + 1, j]
                    sums[level, 0, j] += a * b
                    sums[level, 1, j] += (a * b) ** 2
                    sums[level, 2, j] += (a * a + b * b) / 2
        for j in range(m):
            sums[level, 2, j] = max(sums[level, 2, j], squares[j] * pairs / n)
        kept = 0
        for i in range(n):
            place = places[i] >> 1
            if kept and places[kept - 1] == place:
                for j in range(m):
                    scores[kept - 1, j] += scores[i, j]
            else:
                for j in range(m):
                    scores[kept, j] = scores[i, j]
                places[kept] = place
                kept += 1
        n = kept


@kernel
def _deal(order: Integers, sizes: Integers, loads: _Counts, fold: _Counts) -> None:
    """Give each unit in turn to the fold with the fewest rows."""
    for unit in order:
        fold[unit] = np.argmin(loads)
        loads[fold[unit]] += sizes[unit]
