"""Fits of stores far larger than the workers' memory. They need that much free disk."""

import os
from typing import Any

import harness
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


def fit_store(gigabytes: int, solver: str) -> list[Any]:
    with example_store(gigabytes) as (X, y, truth), cluster(memory_limit="800MB") as client:
        workers = client.run(os.getpid)
        plain_pass(X[: 4 * CHUNK_ROWS])  # so that the workers have imported what they need
        yardstick = seconds(lambda: plain_pass(X))
        model = SemiparametricSDR(2, solver=solver, verbose=False)
        reset_peak()
        took = seconds(lambda: model.fit(X, y))
        return [
            f"{gigabytes} GB, {len(y):,} rows",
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


def thirty_gb() -> None:
    """--share scales the store."""
    header = ["Store", "Solver", "Seconds", "Passes", "Reads", "Converged", "Distance"]
    header += ["Worker MB", "Client MB", "Restarts"]
    print_table(
        "Two workers of 800 MB", header, [fit_store(round(30 * harness.draws_share), "newton")]
    )


if __name__ == "__main__":
    run(__doc__, thirty_gb)
