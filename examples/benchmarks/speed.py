"""The time of every public operation, as a ratio to a peer or to one plain Dask pass for X'X.

Run it on an otherwise idle machine.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import r_peers
import real_data
import xarray as xr
from harness import print_table, run, simulate
from matplotlib.figure import Figure
from statsmodels.regression import dimred
from stores import (
    CHUNK_ROWS,
    cluster,
    example_store,
    peak_megabytes,
    plain_pass,
    reset_peak,
    seconds,
)
from threadpoolctl import threadpool_limits

import dasksdr
from dasksdr import MAVE, OPG, PHD, SAVE, SIR, LassoSIR, SemiparametricSDR, SparseSemiparametricSDR
from dasksdr.metrics import subspace_distance

ESTIMATORS = [SemiparametricSDR, SparseSemiparametricSDR, MAVE, OPG, SIR, SAVE, PHD, LassoSIR]
SCHEDULERS = {"threads": nullcontext, "cluster": cluster}


def cpu_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    with threadpool_limits(1):
        return seconds(work, repeats, time.process_time)


def warm_up(X: Any, y: Any) -> None:
    """Load the compiled kernels wherever the work will run."""
    SemiparametricSDR(2, verbose=False).fit(X[: 4 * CHUNK_ROWS], y[: 4 * CHUNK_ROWS])


def against_r() -> None:
    cases = [("example2", n, SemiparametricSDR, {}) for n in (400, 2_500, 10_000)]
    cases += [("example2", 10_000, SemiparametricSDR, {"solver": "cayley"})]
    cases += [("example2", 10_000, MAVE, {})]
    others = ["binary_response", "dependent_features", "four_indices"]
    cases += [(name, 10_000, SemiparametricSDR, {}) for name in others]
    peer_seconds: dict[tuple[str, int], float] = {}

    def rows() -> Iterator[list[Any]]:
        for name, n, estimator, options in cases:
            X, y, truth = simulate(name, n, 100)
            ours = cpu_seconds(partial(estimator(len(truth), verbose=False, **options).fit, X, y))
            row = [
                name,
                f"{n:,}",
                len(truth),
                options.get("solver", estimator.__name__),
                f"{ours:.3f}",
            ]
            if not r_peers.available("MAVE"):
                yield [*row, "not installed", ""]
                continue
            if (name, n) not in peer_seconds:
                peer_seconds[name, n] = r_peers.mave(X, y, len(truth))[1]
            yield [*row, f"{peer_seconds[name, n]:.1f}", f"{peer_seconds[name, n] / ours:.0f}×"]

    header = ["Model", "N", "d", "Estimator", "Ours", "R MAVE", "Faster by"]
    print_table("CPU seconds against R MAVE, d given", header, rows())


def against_statsmodels() -> None:
    peers = {
        SIR: dimred.SlicedInverseReg,
        SAVE: dimred.SlicedAverageVarianceEstimation,
        PHD: dimred.PHD,
    }

    def rows() -> Iterator[list[Any]]:
        for n in (100_000, 1_000_000):
            X, y, _ = simulate("example2", n, 100)
            for ours, theirs in peers.items():
                size = {"slice_n": n // ours().n_slices} if ours is not PHD else {}
                early, late = (size, {}) if ours is SAVE else ({}, size)
                peer = cpu_seconds(lambda: theirs(y, X, **early).fit(**late))  # noqa: B023
                times = [cpu_seconds(partial(ours(d).fit, X, y)) for d in (2, "auto")]
                yield [ours.__name__, f"{n:,}", f"{peer:.3f}", *(f"{t / peer:.2f}×" for t in times)]

    header = ["Method", "N", "statsmodels, CPU s", "Ours, d given", "Ours, d chosen"]
    print_table("Moment methods in memory, as a multiple of statsmodels' time", header, rows())


def total(values: Any) -> None:
    """Compute a result without keeping it."""
    values = values.data if isinstance(values, xr.DataArray) else values
    if hasattr(values, "compute"):
        values.sum().compute()


def operations(X: Any, y: Any, folder: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    model = SemiparametricSDR(2, verbose=False)
    yield "`SemiparametricSDR`", partial(model.fit, X, y)
    yield "the same, d chosen", partial(SemiparametricSDR(verbose=False).fit, X, y)
    for estimator in ESTIMATORS[1:]:
        d = 1 if estimator is LassoSIR else 2
        yield f"`{estimator.__name__}`", partial(estimator(d, verbose=False).fit, X, y)
    yield "`transform`", lambda: total(model.transform(X))
    yield "`predict`", lambda: total(model.predict(X))
    yield "`predict_interval`", lambda: total(model.predict_interval(X)[0])
    yield "`effects`", partial(model.effects, X)
    yield "`score`", partial(model.score, X, y)
    yield "`plot.link`", partial(dasksdr.plot.link, model, X, y, ax=Figure().subplots(1, 3))
    yield "`to_zarr`", partial(dasksdr.to_zarr, X, y, Path(folder, "copy"), overwrite=True)
    yield "a fit of that copy", lambda: model.fit(*dasksdr.open_zarr(Path(folder, "copy")))


def store() -> None:
    cells: dict[str, list[Any]] = {}
    with example_store(2) as (X, y, _), tempfile.TemporaryDirectory() as folder:
        for scheduler in SCHEDULERS.values():
            with scheduler() as client:
                warm_up(X, y)
                plain_pass(X)
                for name, work in operations(X, y, folder):
                    # The yardstick is taken beside each operation, as the machine's speed drifts.
                    before = seconds(partial(plain_pass, X))
                    client.run(reset_peak) if client else reset_peak()
                    start, result = time.perf_counter(), work()
                    took = time.perf_counter() - start
                    peak = max(client.run(peak_megabytes).values()) if client else peak_megabytes()
                    row = cells.setdefault(name, [getattr(result, "n_reads_", "")])
                    row += [f"{took:.1f}", f"{took / before:.1f}×", peak]
    header = [
        "Operation",
        "Reads",
        "Threads, s",
        "Passes",
        "Peak MB",
        "Cluster, s",
        "Passes",
        "Worker MB",
    ]
    print_table(
        "A 2 GB store with Zarr's default codec", header, ([k, *v] for k, v in cells.items())
    )


def containers(folder: str, n: int) -> dict[str, tuple[Any, Any]]:
    X, y, _ = simulate("example2", n, 100)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    dd.from_pandas(frame, chunksize=CHUNK_ROWS).to_parquet(Path(folder, "table"))
    table = dd.read_parquet(Path(folder, "table"))
    cube = xr.Dataset(
        {name: (("time", "site"), frame[name].to_numpy().reshape(-1, 500)) for name in frame}
    )
    cube.chunk(time=CHUNK_ROWS // 500).to_zarr(Path(folder, "cube"), consolidated=False)
    cube = xr.open_zarr(Path(folder, "cube"), consolidated=False)
    dasksdr.to_zarr(X, y, Path(folder, "store"))
    return {
        "NumPy": (X, y),
        "pandas": (frame.drop(columns="y"), frame["y"]),
        "Dask array": simulate("example2", n, 100, chunks=CHUNK_ROWS)[:2],
        "Zarr": dasksdr.open_zarr(Path(folder, "store")),
        "Parquet": (table.drop(columns="y"), table["y"]),
        "Dataset": (cube.drop_vars("y"), cube["y"]),
    }


def interfaces() -> None:
    cells: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        inputs = containers(folder, 1_000_000)
        warm_up(*inputs["Zarr"])
        for X, y in inputs.values():
            for name, work in operations(X, y, folder):
                cells.setdefault(name, []).append(f"{seconds(work):.2f}")
    title = "Seconds for a million rows in each container, on threads"
    print_table(title, ["Operation", *inputs], ([name, *row] for name, row in cells.items()))


def small_operations() -> None:
    X, y, _ = simulate("example2", 10_000, 100)
    model = SparseSemiparametricSDR().fit(X, y)
    works: dict[str, Callable[[], Any]] = {
        "summary": model.summary,
        "feature_tests": model.feature_tests,
    }
    for name in ("loadings", "dimension", "lasso_path", "convergence"):
        works[f"plot.{name}"] = lambda name=name: getattr(dasksdr.plot, name)(
            model, ax=Figure().subplots(1, 2 if name in ("loadings", "lasso_path") else 1)
        )
    with tempfile.TemporaryDirectory() as folder:
        works["save"] = partial(model.save, Path(folder, "model"), overwrite=True)
        works["load"] = partial(dasksdr.load, Path(folder, "model"))
        rows = [[f"`{name}`", f"{1000 * seconds(work, 3):.0f}"] for name, work in works.items()]
    print_table("Operations that read no data", ["Operation", "Milliseconds"], rows)


def additive(n: int, p: int, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    shapes = [np.tanh, np.cos, np.abs, np.sin, lambda u: u**2 / 3][:d]
    y = sum(shape(1.5 * X[:, j]) for j, shape in enumerate(shapes)) + 0.5 * rng.standard_normal(n)
    return X, y, np.eye(d, p)


def one_round() -> None:
    """Whether `converged_` is truthful: what a further round would have moved."""

    def rows() -> Iterator[list[Any]]:
        cases = [("example2", 1_000_000), ("example2", 15_625_000)]
        cases += [
            (name, 2_000_000)
            for name in ("example1", "binary_response", "dependent_features", "three_additive")
        ]
        for name, n in cases:
            X, y, truth = simulate(name, n, 100)
            model = SemiparametricSDR(len(truth), verbose=False).fit(X, y)
            further = SemiparametricSDR(
                len(truth), tol=0, max_iter=model.n_iter_ + 1, verbose=False
            )
            with warnings.catch_warnings(action="ignore"):
                further.fit(X, y)
            ours, theirs = model.summary(), further.summary(model.anchors_)
            moved = np.sqrt(np.mean(((ours["coef"] - theirs["coef"]) / ours["stderr"]) ** 2))
            yield [name, f"{n:,}", model.n_reads_, model.converged_, f"{moved:.2f}"]

    header = ["Model", "N", "Reads", "Converged", "Further move, standard errors"]
    print_table("What another round would change", header, rows())


def cohort(n: int, seed: int) -> pd.DataFrame:
    """Eight features, three controls, a factor of 50 levels, and a rare event."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((n, 11))).add_prefix("x")
    site = rng.integers(50, size=n)
    u = table["x0"] + table["x1"] / 2
    eta = u + np.sin(u) + table["x8"] / 2 + np.sin(site) / 2 - 3
    sites = pd.Categorical.from_codes(site, [f"site {i:02}" for i in range(50)])
    return table.assign(site=sites, y=1.0 * (rng.logistic(size=n) < eta))


def binomial() -> None:
    """Beside dask-glm's plain logistic regression on the same store, if that is installed."""
    controls = ["x8", "x9", "x10", "site"]

    def rows(folder: str) -> Iterator[list[Any]]:
        dd.from_map(partial(cohort, 250_000), range(40)).to_parquet(Path(folder, "table"))
        table = dd.read_parquet(Path(folder, "table"))
        parquet = table.drop(columns="y"), table["y"]
        dasksdr.to_zarr(*parquet, Path(folder, "store"))
        X, y = dasksdr.open_zarr(Path(folder, "store"))
        for name, data in [("Parquet", parquet), ("`to_zarr`", (X, y))]:
            for family in ("gaussian", "binomial"):
                model = SemiparametricSDR(1, family=family, controls=controls, verbose=False)
                reset_peak()
                took = seconds(partial(model.fit, *data))
                yield [name, family, f"{took:.1f}", model.n_reads_, peak_megabytes()]
        numeric = X.drop_sel(feature="site")
        model = SemiparametricSDR(1, controls=controls[:3], verbose=False)
        took = seconds(partial(model.fit, numeric, y))
        yield ["the same without the factor", "binomial", f"{took:.1f}", model.n_reads_, ""]
        if importlib.util.find_spec("dask_glm"):
            from dask_glm.estimators import LogisticRegression

            took = seconds(partial(LogisticRegression(solver="newton").fit, numeric.data, y.data))
            yield ["the same, by dask-glm's Newton solver", "binomial", f"{took:.1f}", "", ""]

    with tempfile.TemporaryDirectory() as folder:
        header = ["Data", "Family", "Seconds", "Reads", "Peak MB"]
        print_table("Ten million rows with controls and a factor", header, rows(folder))


def shapes() -> None:
    cases = [(SemiparametricSDR, 1_000_000, 16, d) for d in range(1, 6)]
    cases += [(SemiparametricSDR, n, 16, 2) for n in (400, 10_000, 100_000)]
    cases += [(SemiparametricSDR, 100_000, p, 2) for p in (6, 100, 500)]
    cases += [(SparseSemiparametricSDR, n, p, 2) for n, p in [(100_000, 500), (10_000, 3_000)]]

    def rows() -> Iterator[list[Any]]:
        for estimator, n, p, d in cases:
            X, y, truth = additive(n, p, d)
            model = estimator(d, verbose=False)
            took = seconds(partial(model.fit, X, y), repeats=2 if p < 500 else 1)
            figures = [f"{took:.2f}", model.n_reads_, f"{subspace_distance(model, truth):.4f}"]
            yield [estimator.__name__, f"{n:,}", f"{p:,}", d, *figures]

    header = ["Estimator", "N", "p", "d", "Seconds", "Reads", "Distance"]
    print_table("An additive model of normal features, in memory", header, rows())


def real() -> None:
    def rows() -> Iterator[list[Any]]:
        sea = real_data.sea_temperature({})
        for name, (X, y) in [
            *((name, load()) for name, load in real_data.TABLES.items()),
            ("sea", sea),
        ]:
            cells = []
            for d in (1, 2, 3, "auto"):
                model = SemiparametricSDR(d, missing="drop", verbose=False)
                took = seconds(partial(model.fit, X, y))
                notes = ("" if model.converged_ else ", not converged") + (
                    f", d = {model.n_components_}" if d == "auto" else ""
                )
                cells.append(f"{took:.2f} ({model.n_reads_}{notes})")
            yield [name, f"{model.n_samples_:,}", model.n_features_in_, *cells]

    header = ["Data", "Complete rows", "p", "d = 1", "d = 2", "d = 3", "d chosen"]
    print_table("Seconds (and reads) on real data", header, rows())


def scaling() -> None:
    def measure(X: da.Array, y: da.Array, n_workers: int) -> list[Any]:
        with cluster(n_workers) as client:
            warm_up(X, y)
            model = SemiparametricSDR(2, verbose=False)
            took = seconds(partial(model.fit, X, y))
            peak = max(client.run(peak_megabytes).values())
        return [f"{len(y):,}", n_workers, f"{took:.1f}", model.n_reads_, peak]

    with example_store(6.4) as (X, y, _):
        cases = [(5_000_000, 2), (50_000_000, 2)]
        rows = (measure(X[:n], y[:n], n_workers) for n, n_workers in cases)
        print_table("Rows and workers", ["Rows", "Workers", "Seconds", "Reads", "Worker MB"], rows)


FIRST_FIT = """
import time
import dask.array, dask.dataframe, numba, scipy.stats, sklearn.linear_model, xarray, zarr
start = time.perf_counter()
import dasksdr
imported = time.perf_counter()
dasksdr.SemiparametricSDR(verbose=False).fit(*dasksdr.datasets.make_example2(2500)[:2])
print(f"{imported - start:.3f} {time.perf_counter() - imported:.1f}")
"""


def first_fit() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command, env = [sys.executable, "-c", FIRST_FIT], os.environ | {"NUMBA_CACHE_DIR": folder}
        rows = [
            [when, *subprocess.check_output(command, env=env, text=True).split()]
            for when in ("after installing", "in a later process")
        ]
    header = ["When", "`import dasksdr`", "First fit"]
    print_table("Seconds beyond importing the dependencies", header, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dasksdr.NoSignalWarning)
    sections = [against_r, against_statsmodels, store, interfaces, small_operations]
    run(__doc__, *sections, one_round, binomial, shapes, real, scaling, first_fit)
