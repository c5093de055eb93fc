"""The accuracy of SemiparametricSDR with default settings and the true d, beside R MAVE."""

import time
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np
import r_peers
import real_data
from harness import draws, mean_and_error, print_table, repeat, run, simulate
from models import MANY_INDICES, MODELS

from dasksdr import MAVE, SemiparametricSDR
from dasksdr.metrics import subspace_distance

SOLVERS = ["newton", "cayley"]
NO_PEER = "not installed"


def distance(
    seed: int, name: str, n: int, estimator: type = SemiparametricSDR, **options: Any
) -> float:
    X, y, truth = simulate(name, n, seed)
    return subspace_distance(estimator(len(truth), verbose=False, **options).fit(X, y), truth)


def peer_distance(seed: int, name: str, n: int) -> float:
    X, y, truth = simulate(name, n, seed)
    return subspace_distance(r_peers.mave(X, y, len(truth))[0], truth)


def examples() -> None:
    cases = [("example2", 2_500, 200), ("example1", 2_500, 200)]
    cases += [("example2", 1_000_000, 10), ("example1", 1_000_000, 10)]
    rows = (
        [name, f"{n:,}", draws(count)]
        + [mean_and_error(repeat(distance, count, name, n, solver=solver)) for solver in SOLVERS]
        for name, n, count in cases
    )
    print_table("Distance on the papers' examples", ["Model", "N", "Draws", *SOLVERS], rows)
    ours = repeat(distance, 100, "example2", 10_000, MAVE)
    print(f"\nMAVE on example2 at N = 10,000: {mean_and_error(ours)}")


def other_models() -> None:
    ratios = []

    def rows() -> Iterator[list[Any]]:
        for name in MODELS:
            ours = [repeat(distance, 20, name, 2_000, solver=solver).mean() for solver in SOLVERS]
            row = [name, len(simulate(name, 10, 0)[2]), f"{ours[0]:.4f}"]
            if not r_peers.available("MAVE"):
                yield [*row, NO_PEER, "", ""]
                continue
            peer = repeat(peer_distance, 20, name, 2_000).mean()
            ratios.append(np.divide(ours, peer))
            yield [*row, f"{peer:.4f}", *(f"{ratio:.2f}" for ratio in ratios[-1])]
        if ratios:
            yield ["mean", "", "", "", *(f"{ratio:.2f}" for ratio in np.mean(ratios, axis=0))]

    header = ["Model", "d", "Distance", "R MAVE", "Ratio, newton", "Ratio, cayley"]
    print_table("Other models, N = 2,000, the same draws", header, rows())


def many_fit(seed: int, name: str) -> list[float]:
    X, y, truth = MANY_INDICES[name](seed)
    start = time.process_time()
    error = subspace_distance(SemiparametricSDR(len(truth), verbose=False).fit(X, y), truth)
    took = time.process_time() - start
    return [error, took, SemiparametricSDR(verbose=False).fit(X, y).n_components_ == len(truth)]


def many_indices() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in MANY_INDICES:
            errors, times, right = repeat(many_fit, 5, name).T
            yield [
                name,
                mean_and_error(errors),
                f"{np.median(times):.1f}",
                f"{right.sum():.0f} / {len(right)}",
            ]

    print_table(
        "Five to eight indices", ["Model", "Distance", "CPU seconds", "True d chosen"], rows()
    )


def real_tables() -> None:
    def rows() -> Iterator[list[Any]]:
        for name, load in real_data.TABLES.items():
            X_train, _, y_train, _ = split = real_data.split(*load())
            cells = []
            for d in (1, 2, 3):
                fits = [
                    SemiparametricSDR(d, solver=s, verbose=False).fit(X_train, y_train)
                    for s in SOLVERS
                ]
                worst = min(real_data.score(fit.components_, *split) for fit in fits)
                cell = f"{worst:.3f}" + (
                    "" if all(fit.converged_ for fit in fits) else " (not converged)"
                )
                if r_peers.available("MAVE"):
                    cell += (
                        f" / {real_data.score(r_peers.mave(X_train, y_train, d)[0], *split):.3f}"
                    )
                cells.append(cell)
            yield [name, f"{len(y_train):,}", *cells]

    peer = "R MAVE" if r_peers.available("MAVE") else f"R MAVE {NO_PEER}"
    title = f"Held-out score on real data: the worse of the two solvers / {peer}"
    print_table(title, ["Table", "Rows", "d = 1", "d = 2", "d = 3"], rows())


def score_gaps(seed: int, name: str) -> list[float]:
    """Our score less R MAVE's at d = 1, 2, 3, on another random split."""
    X, y = real_data.TABLES[name]()
    order = np.random.default_rng(seed + 1).permutation(len(y))
    X_train, _, y_train, _ = split = real_data.split(X.iloc[order], y.iloc[order])
    return [
        real_data.score(
            SemiparametricSDR(d, verbose=False).fit(X_train, y_train).components_, *split
        )
        - real_data.score(r_peers.mave(X_train, y_train, d)[0], *split)
        for d in (1, 2, 3)
    ]


def other_splits() -> None:
    """On small tables, one split's score is noisier than the differences between methods."""
    if not r_peers.available("MAVE"):
        print(f"\nNo comparison over other splits: R MAVE is {NO_PEER}.")
        return
    names = ["concrete", "ames", "colleges", "doctor_visits"]
    rows = ([name, *map(mean_and_error, repeat(score_gaps, 8, name).T)] for name in names)
    header = ["Table", "d = 1", "d = 2", "d = 3"]
    print_table("Our score less R MAVE's, over 8 other splits", header, rows)


def changes(seed: int, n: int, solver: str) -> list[float]:
    """How far the estimate moves when the same data are presented in other ways."""
    X, y, truth = simulate("example2", n, seed)

    def fit(X: Any, y: Any) -> np.ndarray:
        return SemiparametricSDR(2, solver=solver, verbose=False).fit(X, y).components_

    plain = fit(X, y)
    error, rng = subspace_distance(plain, truth), np.random.default_rng(seed)
    with dask.config.set(scheduler="sync"):
        rechunked = fit(da.from_array(X, (n // 7, 5)), da.from_array(y, n // 3))
    units = 10 ** rng.uniform(-6, 6, X.shape[1]) * rng.choice([-1, 1], X.shape[1])
    others = [fit(X[order], y[order]) for order in (np.argsort(y), np.argsort(X[:, 0]))]
    others.append(fit((X + 100) * units, 1e4 * y - 7e5) * units)
    return [np.abs(rechunked - plain).max(), *(subspace_distance(o, plain) / error for o in others)]


def invariance() -> None:
    rows = (
        [f"{n:,}", solver, *(f"{value:.1e}" for value in repeat(changes, 4, n, solver).max(axis=0))]
        for n in (2_500, 1_000_000)
        for solver in SOLVERS
    )
    header = [
        "N",
        "Solver",
        "Other chunks and scheduler",
        "Sorted by y",
        "Sorted by x",
        "Other units",
    ]
    title = "Largest change in 4 draws: of components_, then as a share of the estimate's error"
    print_table(title, header, rows)


if __name__ == "__main__":
    run(__doc__, examples, other_models, many_indices, real_tables, other_splits, invariance)
