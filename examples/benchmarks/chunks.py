"""Worker memory against the rows, and client memory and time against the chunks, for whole fits.

Each case has a new Zarr store, a new client process, which also holds the scheduler, and two new
workers of one thread. Peaks are of resident memory, as Linux reports them.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

import zarr
from stores import cluster, peak_megabytes

import dasksdr
from dasksdr._data.graph import chunking

CASES = [  # chunks, and rows in each
    (10, 100_000),
    (100, 100_000),
    (1_000, 200),
    (10_000, 200),
]


def write(folder: str, n_chunks: int, chunk_rows: int) -> None:
    n = n_chunks * chunk_rows
    X, y, _ = dasksdr.datasets.make_model19(n, n_features=16, chunks=100_000)
    for name, values in {"X": X, "y": y}.items():
        layout = {"shape": values.shape, "chunks": (chunk_rows, *values.shape[1:])}
        array = zarr.create_array(f"{folder}/{name}", dtype=float, compressors=None, **layout)
        values.store(array, lock=False)


def measure(folder: str) -> dict[str, float]:
    # Left unmerged, a tiny chunk costs the client what one of a store of 100 GB would.
    chunking.MIN_BYTES = 0
    X, y = zarr.open_array(f"{folder}/X"), zarr.open_array(f"{folder}/y")
    with cluster() as client:
        sdr = dasksdr.SemiparametricSDR(1, verbose=False)
        start, cpu_start = time.perf_counter(), time.process_time()
        sdr.fit(X, y)
        return {
            "rows": X.shape[0],
            "chunks": X.nchunks,
            "reads": sdr.n_reads_,
            "wall s": round(time.perf_counter() - start, 1),
            "client CPU s": round(time.process_time() - cpu_start, 1),
            "client MB": peak_megabytes(),
            "worker MB": max(client.run(peak_megabytes).values()),
        }


if __name__ == "__main__":
    for case in CASES:
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            write(folder, *case)
            print(pool.submit(measure, folder).result(), flush=True)
