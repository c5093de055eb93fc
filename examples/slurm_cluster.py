"""Fit a store from `dasksdr.to_zarr` on Slurm, with workers that retire before their walltime.

Needs the `jobqueue` extra. Run it on a node that the jobs can reach:

    python examples/slurm_cluster.py /shared/sales.zarr /shared/sales_model.zarr --jobs 8

The partition, account and network interface come from Dask's `jobqueue.slurm` configuration.
"""

import argparse
import math

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

import dasksdr


def start_cluster(jobs: int, cores: int, memory: str, minutes: float) -> SLURMCluster:
    # Slurm kills a job at its walltime. A worker that leaves earlier hands over its results, and
    # the stagger keeps all from leaving at once.
    lifetime, stagger = 0.8 * minutes, 0.1 * minutes
    cluster = SLURMCluster(
        cores=cores,
        processes=1,  # the kernels release the GIL, and threads share one copy of the imports
        memory=memory,
        walltime=str(math.ceil(minutes)),
        worker_extra_args=[f"--lifetime={lifetime}m", f"--lifetime-stagger={stagger}m"],
    )
    # Unlike scale, adapt replaces workers that retire. The minimum keeps them between two reads.
    cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
    return cluster


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a Zarr store on a Slurm cluster.")
    parser.add_argument("store", help="the data, at a path that every node can read")
    parser.add_argument("model", help="where to save the fitted model")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=4, help="of each job")
    parser.add_argument("--memory", default="4GB", help="of each job")
    parser.add_argument("--minutes", type=float, default=60, help="the walltime of each job")
    options = parser.parse_args()

    X, y = dasksdr.open_zarr(options.store)
    cluster = start_cluster(options.jobs, options.cores, options.memory, options.minutes)
    with cluster, Client(cluster):
        sdr = dasksdr.SemiparametricSDR().fit(X, y)
    sdr.save(options.model)
    print(sdr.summary().round(4))


if __name__ == "__main__":
    main()
