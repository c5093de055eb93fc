"""The Gram matrix of a short, wide design, which is most of the time of a fit."""

import numpy as np

from .jit import In2, Out2, kernel

# BLAS first packs its operands, which for fewer rows than this costs as much as multiplying them.
MAX_ROWS = 200
STRIP = 512  # columns at a time, so that eight rows stay in the first-level cache


def gram_of(rows: np.ndarray) -> np.ndarray:
    """rows @ rows.T."""
    size = len(rows)
    if size > MAX_ROWS:
        return rows @ rows.T
    gram = np.zeros((size, size))
    _add_gram(rows, gram)
    return gram


@kernel
def _add_gram(rows: In2, gram: Out2) -> None:
    # Four rows by four fill the registers. At the end, the last row is repeated to make up four.
    size, n = rows.shape
    last = size - 1
    for start in range(0, n, STRIP):
        for i in range(0, size, 4):
            i0, i1 = np.uint64(i), np.uint64(min(i + 1, last))
            i2, i3 = np.uint64(min(i + 2, last)), np.uint64(min(i + 3, last))
            for j in range(0, i + 1, 4):
                j0, j1 = np.uint64(j), np.uint64(min(j + 1, last))
                j2, j3 = np.uint64(min(j + 2, last)), np.uint64(min(j + 3, last))
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
                for lane in range(min(STRIP, n - start)):
                    at = np.uint64(start + lane)
                    a, b, c, d = rows[i0, at], rows[i1, at], rows[i2, at], rows[i3, at]
                    e, f, g, h = rows[j0, at], rows[j1, at], rows[j2, at], rows[j3, at]
                    a0, a1, a2, a3 = a0 + a * e, a1 + a * f, a2 + a * g, a3 + a * h
                    b0, b1, b2, b3 = b0 + b * e, b1 + b * f, b2 + b * g, b3 + b * h
                    c0, c1, c2, c3 = c0 + c * e, c1 + c * f, c2 + c * g, c3 + c * h
                    d0, d1, d2, d3 = d0 + d * e, d1 + d * f, d2 + d * g, d3 + d * h
                block = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)
                for entry in range(16):
                    if i + entry // 4 < size and j + entry % 4 < size:
                        gram[i + entry // 4, j + entry % 4] += block[entry]
    for i in range(size):
        for j in range(i):
            gram[j, i] = gram[i, j]
