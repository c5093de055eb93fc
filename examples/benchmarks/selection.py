"""How well SparseSemiparametricSDR finds the features that matter, with the true d."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import mean_and_error, print_table, repeat, run, simulate

from dasksdr import SparseSemiparametricSDR
from dasksdr.metrics import subspace_distance

CASES = [
    ("example2", 2_500, 16, 200),
    ("example1", 2_500, 16, 200),
    ("example2", 10_000, 1_000, 30),
    ("example1", 10_000, 3_000, 30),
    ("model21", 10_000, 200, 30),
    ("example2", 1_000, 2_000, 30),
]


def draw(seed: int, name: str, n: int, p: int) -> tuple[float, bool, float]:
    X, y, truth = simulate(name, n, seed, n_features=p)
    shuffled = np.random.default_rng(seed).permutation(p)
    X, truth = X.take(shuffled, axis=1), truth[:, shuffled]
    started = time.perf_counter()
    model = SparseSemiparametricSDR(len(truth), verbose=False).fit(X, y)
    seconds = time.perf_counter() - started
    exact = np.array_equal(model.get_support(), truth.any(axis=0))
    return subspace_distance(model, truth), exact, seconds


def support() -> None:
    def rows() -> Iterator[list[Any]]:
        for name, n, p, count in CASES:
            distances, exact, seconds = repeat(draw, count, name, n, p).T
            figures = [
                mean_and_error(distances),
                f"{exact.mean():.0%}",
                f"{np.median(seconds):.2f}",
            ]
            yield [name, f"{n:,}", f"{p:,}", len(exact), *figures]

    header = ["Model", "N", "p", "Draws", "Distance", "Exact features", "Median seconds"]
    print_table("Sparse fits, columns shuffled", header, rows())


if __name__ == "__main__":
    run(__doc__, support)
