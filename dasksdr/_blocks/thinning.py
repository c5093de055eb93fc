"""Draw the rows from which a round takes its Hessian and the variance of its score.

The score needs every row, but these matrices cost far more a row and need only a sample. A row's
chance rises with a cheap guess at its leverage, and whether it is drawn depends on its number
alone, so not on the chunks.
"""

from typing import NamedTuple

import numpy as np

from .families import Working
from .jit import In1, In2, In3, Integers, Out2, kernel
from .predictor import Design, Sample


class Thinning(NamedTuple):
    hessian: float  # the chance of an ordinary row
    meat: float
    weight: float  # an ordinary row's working weight
    information: float  # its weight·|gradient|²
    variance: float  # and its squared residual
    n_rows: int
    exact: bool = False  # whether the Hessian is to be the exact one

    def draw(
        self, numbers: np.ndarray, rows: Sample, design: Design, working: Working
    ) -> np.ndarray:
        """(3, n): the rows that each stands for in the Hessian and in the meat; its leverage."""
        draws = np.zeros((3, len(rows)))
        tails = design.indices[: 0 if design.parameters.is_flat else None]
        arrays = rows.x, rows.z, tails, design.gradient, working.weight, working.residual
        x, z, tails, gradient, weight, residual = map(np.ascontiguousarray, arrays)
        _draw(np.array(self[:6], float), numbers, x, z, tails, gradient, weight, residual, draws)
        return draws


@kernel
def _draw(
    typical: In1,
    numbers: Integers,
    x: In2,
    z: In2,
    indices: In2,
    gradient: In3,
    weight: In2,
    residual: In2,
    draws: Out2,
) -> None:
    hessian, meat, n_rows = typical[0], typical[1], typical[5]
    n = len(numbers)
    sums = np.zeros((5, n))  # distance, weight, information, squared residual, greatest index²
    for values in (x, z):
        for j in range(len(values)):
            for i in range(n):
                sums[0, i] += values[j, i] * values[j, i]
    for c in range(len(weight)):
        for i in range(n):
            sums[1, i] += weight[c, i]
        for i in range(n):
            sums[3, i] += residual[c, i] * residual[c, i]
        for a in range(gradient.shape[1]):
            for i in range(n):
                sums[2, i] += weight[c, i] * gradient[c, a, i] * gradient[c, a, i]
    for a in range(len(indices)):
        for i in range(n):
            sums[4, i] = max(sums[4, i], indices[a, i] * indices[a, i])
    per_distance = 1 / (2 * (len(x) + len(z)))
    per_weight, per_information, per_variance = 1 / typical[2], 1 / typical[3], 1 / typical[4]
    for i in range(n):
        # In its tails the link rests on few rows. This is about the inverse normal density.
        tail = sums[4, i] * sums[4, i] / 16
        importance = max(sums[0, i] * per_distance, sums[1, i] * per_weight, 1.0)
        importance = max(importance, sums[2, i] * per_information, tail * tail)
        # SplitMix64's multipliers.
        mixed = np.uint64(numbers[i]) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        lot = np.int64(mixed >> np.uint64(11)) * 2.0**-53
        chance = min(hessian * importance, 1.0)
        if lot < chance:
            draws[0, i] = 1 / chance
        chance = min(meat * importance * (1 + sums[3, i] * per_variance), 1.0)
        if lot < chance:
            draws[1, i] = 1 / chance
        draws[2, i] = sums[0, i] / n_rows
