"""How often SemiparametricSDR's choice of d, intervals and tests are right."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import r_peers
from harness import draws, mean_and_error, print_table, repeat, run, simulate
from models import MODELS, spread_only_direction

from dasksdr import SemiparametricSDR
from dasksdr.metrics import subspace_distance

OWN_MODELS = [name for name in MODELS if len(simulate(name, 10, 0)[2]) <= 3]


def finds_dimension(seed: int, name: str, n: int) -> bool:
    if name == "independent":
        X, y, _ = simulate(OWN_MODELS[seed % len(OWN_MODELS)], n, seed)
        y, d = np.random.default_rng(seed).permutation(y), 0
    else:
        X, y, truth = simulate(name, n, seed)
        d = len(truth)
    return SemiparametricSDR(verbose=False).fit(X, y).n_components_ == d


def dimension() -> None:
    cases = [("example1", 2_500), ("example2", 2_500), ("model20", 400), ("model21", 400)]
    cases += [(name, 5_000) for name in [*OWN_MODELS, "independent"]]
    rows = (
        [name, f"{n:,}"]
        + [
            f"{found.sum()} / {len(found)}"
            for found in (
                repeat(finds_dimension, 50, name, n),
                repeat(finds_dimension, 4, name, 1_000_000),
            )
        ]
        for name, n in cases
    )
    print_table("Draws with the true d", ["Model", "N", "At N", "At 1,000,000"], rows)


def errors(model: SemiparametricSDR, truth: np.ndarray) -> tuple[float, float]:
    """The shares of intervals that cover, and of idle features that the tests reject."""
    anchored = np.linalg.solve(truth[:, model.anchors_], truth)
    true = np.delete(anchored, model.anchors_, axis=1).ravel()
    table, idle = model.summary(), ~truth.any(axis=0)
    rejected = model.feature_tests()["p_value"][idle] < 0.05
    return ((table["lower"] <= true) & (true <= table["upper"])).mean(), rejected.mean()


def independent_rows(seed: int, name: str, n: int) -> tuple[float, float]:
    X, y, truth = simulate(name, n, seed)
    return errors(SemiparametricSDR(len(truth), verbose=False).fit(X, y), truth)


def clustered_rows(seed: int, name: str, n: int, use_groups: bool = True) -> tuple[float, float]:
    """50 clusters, whose effects make up 30% of the variance of the features and of the error."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(50, size=n)
    noise = np.sqrt(0.3) * rng.normal(size=(50, 11))[groups] + np.sqrt(0.7) * rng.normal(
        size=(n, 11)
    )
    X, truth = noise[:, :10], np.pad([[1, 0, 1, 1], [0, 1, -1, 1]], [(0, 0), (0, 6)]) / np.sqrt(3)
    u, v = truth @ X.T
    mean, truth = (
        (u + np.sin(2 * u), truth[:1]) if name == "d = 1" else (2 * np.tanh(u) + v**2, truth)
    )
    model = SemiparametricSDR(len(truth), verbose=False)
    return errors(
        model.fit(X, mean + 0.5 * noise[:, 10], groups=groups if use_groups else None), truth
    )


def _percentages(draws: np.ndarray) -> list[str]:
    return ["" if np.isnan(column).all() else mean_and_error(100 * column) for column in draws.T]


def coverage() -> None:
    cases = [(name, 2_500, 200) for name in ("example1", "example2", "model20", "model21")]
    cases += [(name, 5_000, 200) for name in OWN_MODELS] + [("example2", 1_000_000, 60)]
    rows = (
        [name, f"{n:,}", draws(count), *_percentages(repeat(independent_rows, count, name, n))]
        for name, n, count in cases
    )
    header = ["Model", "N", "Draws", "95% intervals cover, %", "5% tests reject, %"]
    print_table("Independent rows", header, rows)


def clusters() -> None:
    rows = (
        [name, use_groups, *_percentages(repeat(clustered_rows, 200, name, 5_000, use_groups))]
        for name in ("d = 1", "d = 2")
        for use_groups in (True, False)
    )
    header = ["Model", "groups given", "95% intervals cover, %", "5% tests reject, %"]
    print_table("50 clusters, N = 5,000", header, rows)


def spread_fit(seed: int, subspace: str) -> tuple[int, float]:
    X, y, truth = spread_only_direction(10_000, seed)
    model = SemiparametricSDR(subspace=subspace, verbose=False).fit(X, y)
    return model.n_components_, subspace_distance(model, truth[: 1 if subspace == "mean" else 2])


def spread_peer(seed: int) -> float:
    X, y, truth = spread_only_direction(10_000, seed)
    return subspace_distance(r_peers.mave(X, y, 2, "CSMAVE")[0], truth)


def central() -> None:
    def rows() -> Iterator[list[Any]]:
        for subspace, d in [("mean", 1), ("central", 2)]:
            chosen, distances = repeat(spread_fit, 30, subspace).T
            right = f"{np.sum(chosen == d)} / {len(chosen)}"
            yield [subspace, right, mean_and_error(distances), f"{distances[:3].mean():.4f}"]
        peer = (
            f"{repeat(spread_peer, 3).mean():.4f}" if r_peers.available("MAVE") else "not installed"
        )
        yield ["R CSMAVE, d = 2 given", "", "", peer]

    header = ["Subspace", "True d chosen", "Distance", "On the first 3 draws"]
    print_table("y = x₁ + exp(x₂)·ε, p = 10, N = 10,000", header, rows())


if __name__ == "__main__":
    run(__doc__, dimension, coverage, clusters, central)
