"""Fits of stores far larger than the workers' memory. They need that much free disk."""

import os

from harness import print_table, run
from stores import cluster, example_store, peak_megabytes, plain_pass, reset_peak, seconds

from dasksdr import SemiparametricSDR
from dasksdr.metrics import subspace_distance


def fit_store(gigabytes: int, solvers: list[str]) -> None:
    rows = []
    with example_store(gigabytes) as (X, y, truth), cluster(memory_limit="800MB") as client:
        workers = client.run(os.getpid)
        yardstick = seconds(lambda: plain_pass(X), repeats=2)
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


def thirty_two_gb() -> None:
    fit_store(32, ["newton"])


if __name__ == "__main__":
    run(__doc__, eight_gb, thirty_two_gb)
