"""Write a Zarr store, fit on it with a local Dask cluster, and print the result."""

from tempfile import TemporaryDirectory

from dask.distributed import Client

import dasksdr


def main() -> None:
    with (
        TemporaryDirectory() as folder,
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None),
    ):
        # y depends on the 16 features only through two linear combinations of them.
        X, y, truth = dasksdr.datasets.make_example2(1_000_000, chunks=100_000)
        dasksdr.to_zarr(X, y, f"{folder}/example.zarr")

        X, y = dasksdr.open_zarr(f"{folder}/example.zarr")
        sdr = dasksdr.SemiparametricSDR().fit(X, y)

        print(sdr.summary().round(4))
        print(f"Found {sdr.n_components_} directions; {len(y):,} rows, {sdr.n_reads_} read(s).")
        print(f"Distance to the true subspace: {dasksdr.metrics.subspace_distance(sdr, truth):.4f}")
        print(f"R²: {sdr.score(X, y):.3f}")


if __name__ == "__main__":  # each worker process imports this file
    main()
