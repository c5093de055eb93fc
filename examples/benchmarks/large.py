"""Fits of stores far larger than the workers' memory. They need that much free disk."""

import os

from harness import print_table, run
from stores import (
    CHUNK_ROWS,
    cluster,
    example_store,
    peak_megabytes,
    plain_pass,
    reset_peak,
    seconds,
)

from dasksdr import SemiparametricSDR
from dasksdr.metrics import subspace_distance


def fit_store(gigabytes: int, solvers: list[str]) -> None:
    rows = []
    with example_store(gigabytes) as (X, y, truth), cluster(memory_limit="800MB") as client:
        workers = client.run(os.getpid)
        plain_pass(X[: 4 * CHUNK_ROWS])  # so that the workers have imported what they need
        yardstick = seconds(lambda: plain_pass(X))
        for solver in solvers:
            model = SemiparametricSDR(2, solver=solver, verbose=False)
            reset_peak()
            took = seconds(lambda model=model: model.fit(X, y))
            rows.append(
                [
                    solver,
                    f"{took:.0f}",
                    f"{took / yardstick:.1f}×",
                    model.n_reads_,
                    model.converged_,
                    f"{subspace_distance(model, truth):.5f}",
                    max(client.run(peak_megabytes).values()),
                    peak_megabytes(),
                    client.run(os.getpid) != workers,
                ]
            )
    header = ["Solver", "Seconds", "Passes", "Reads", "Converged", "Distance"]
    header += ["Worker MB", "Client MB", "Restarts"]
    title = (
        f"{gigabytes} GB, {len(y):,} rows, two workers of 800 MB; one pass takes {yardstick:.1f} s"
    )
    print_table(title, header, rows)


def eight_gb() -> None:
    fit_store(8, ["newton", "cayley"])


def thirty_gb() -> None:
    fit_store(30, ["newton"])


if __name__ == "__main__":
    run(__doc__, eight_gb, thirty_gb)
