"""The four tables of the two papers, with our mean distances beside theirs."""

from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
from harness import mean_and_error, print_table, repeat, run, simulate

from dasksdr import MAVE, SemiparametricSDR, SparseSemiparametricSDR, datasets
from dasksdr.metrics import subspace_distance, trace_correlation

ALGORITHMS = {
    1: (SemiparametricSDR, {"solver": "newton"}),
    2: (SparseSemiparametricSDR, {}),
    3: (SemiparametricSDR, {"solver": "cayley"}),
}
CHUNK_ROWS = [500, 250, 100]
# Zhu, Xu and Zhu, Table 1: pooled; then by chunk size with true weights, and with constant ones.
ZHU = {
    ("example1", 1): (0.224, [0.236, 0.245, 0.261], [0.249, 0.252, 0.273]),
    ("example1", 2): (0.144, [0.157, 0.169, 0.178], [0.163, 0.184, 0.197]),
    ("example1", 3): (0.219, [0.226, 0.238, 0.255], [0.234, 0.243, 0.264]),
    ("example2", 1): (0.304, [0.315, 0.322, 0.341], [0.323, 0.334, 0.358]),
    ("example2", 2): (0.169, [0.177, 0.182, 0.189], [0.188, 0.194, 0.205]),
    ("example2", 3): (0.291, [0.299, 0.316, 0.322], [0.314, 0.327, 0.349]),
}
# Ma, Jiang and Ku, Tables 1 and 2: distance and trace correlation, for ADMM and then for Xia et al.
MA = {
    ("model18", 100): (0.1338, 0.9861, 0.1321, 0.9865),
    ("model18", 200): (0.0941, 0.9931, 0.0950, 0.9931),
    ("model18", 400): (0.0678, 0.9964, 0.0697, 0.9963),
    ("model19", 100): (0.0676, 0.9971, 0.0698, 0.9970),
    ("model19", 200): (0.0444, 0.9987, 0.0483, 0.9985),
    ("model19", 400): (0.0318, 0.9993, 0.0322, 0.9993),
    ("model20", 100): (0.5964, 0.8984, 0.6020, 0.8960),
    ("model20", 200): (0.3297, 0.9704, 0.3307, 0.9700),
    ("model20", 400): (0.2045, 0.9887, 0.2086, 0.9884),
    ("model21", 100): (0.0684, 0.9987, 0.0693, 0.9987),
    ("model21", 200): (0.0356, 0.9997, 0.0353, 0.9997),
    ("model21", 400): (0.0203, 0.9999, 0.0204, 0.9999),
}
# Their Table 3, at n = 200.
RHOS = [0.01, 0.5, 5, 10, 20, 50]
MA_BY_RHO = {
    "model19": [0.0451, 0.0462, 0.0467, 0.0466, 0.0472, 0.0459],
    "model20": [0.3303, 0.3350, 0.3348, 0.3408, 0.3548, 0.3714],
}


def zhu_draw(seed: int, name: str, algorithm: int, weighted: bool, chunk: int | None) -> float:
    X, y, truth = simulate(name, 2_500, seed)
    estimator, options = ALGORITHMS[algorithm]
    variance = getattr(datasets, f"{name}_variance") if weighted else "constant"
    model = estimator(len(truth), variance=variance, verbose=False, **options)
    if chunk is not None:
        X, y = da.from_array(X, (chunk, -1)), da.from_array(y, chunk)
        model.set_params(smoothing="per_chunk", hessian="first_chunk")
    with dask.config.set(scheduler="sync"):
        return subspace_distance(model.fit(X, y), truth)


def zhu_xu_zhu() -> None:
    def cell(theirs: float, *case: Any) -> str:
        return f"{mean_and_error(repeat(zhu_draw, 40, *case))} / {theirs:.3f}"

    def rows() -> Iterator[list[Any]]:
        for case, (pooled, *by_weights) in ZHU.items():
            for weighted, figures in zip((True, False), by_weights, strict=True):
                first = cell(pooled, *case, True, None) if weighted else ""
                cells = [
                    cell(x, *case, weighted, n) for x, n in zip(figures, CHUNK_ROWS, strict=True)
                ]
                yield [*case, "true" if weighted else "constant", first, *cells]

    header = ["Model", "Algorithm", "Weights", "Pooled", "(500, 5)", "(250, 10)", "(100, 25)"]
    print_table("Zhu, Xu and Zhu, Table 1: ours / theirs", header, rows())


def ma_draw(seed: int, name: str, n: int, **options: Any) -> tuple[float, float]:
    X, y, truth = simulate(name, n, seed)
    model = MAVE(len(truth), verbose=False, **options).fit(X, y)
    return subspace_distance(model, truth), trace_correlation(model, truth)


def ma_jiang_ku() -> None:
    def rows() -> Iterator[list[Any]]:
        for case, theirs in MA.items():
            cells = []
            for solver, figures in [("admm", theirs[:2]), ("alternating", theirs[2:])]:
                distances, correlations = repeat(ma_draw, 400, *case, solver=solver).T
                cells.append(f"{mean_and_error(distances)} / {figures[0]:.4f}")
                cells.append(f"{correlations.mean():.4f} / {figures[1]:.4f}")
            yield [*case, *cells]

    header = [
        "Model",
        "n",
        "ADMM distance",
        "ADMM trace",
        "Alternating distance",
        "Alternating trace",
    ]
    print_table("Ma, Jiang and Ku, Tables 1 and 2: ours / theirs", header, rows())


def penalty_parameter() -> None:
    rows = (
        [rho]
        + [
            f"{mean_and_error(repeat(ma_draw, 200, name, 200, rho=rho)[:, 0])} / {theirs[i]:.4f}"
            for name, theirs in MA_BY_RHO.items()
        ]
        for i, rho in enumerate(RHOS)
    )
    print_table("Ma, Jiang and Ku, Table 3: ours / theirs", ["ρ", *MA_BY_RHO], rows)


if __name__ == "__main__":
    run(__doc__, zhu_xu_zhu, ma_jiang_ku, penalty_parameter)
