"""The R package MAVE as a peer, called through Rscript.

Set DASKSDR_BENCHMARK_CACHE to a folder to keep its results, and their times, between runs.
"""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike

_FIT = """
arguments <- commandArgs(trailingOnly = TRUE)
shape <- as.integer(arguments[1:4])
n <- shape[1]; p <- shape[2]; k <- shape[3]; d <- shape[4]
data <- matrix(readBin("data", "double", n * (p + k)), n, byrow = TRUE)
library(MAVE)
time <- system.time(
    fit <- mave.compute(data[, 1:p], data[, p + 1:k], method = arguments[5], max.dim = d)
)
writeBin(c(time[["user.self"]] + time[["sys.self"]], fit$dir[[d]]), "result")
"""


@cache
def available() -> bool:
    """Whether R and its MAVE package are installed."""
    if shutil.which("Rscript") is None:
        return False
    return subprocess.run(["Rscript", "-e", "library(MAVE)"], capture_output=True).returncode == 0


def fit(X: ArrayLike, y: ArrayLike, d: int, method: str = "meanMAVE") -> tuple[np.ndarray, float]:
    """The d × p basis that R finds, and the CPU seconds its fit took on one thread."""
    # One layout and dtype, so that the cache knows the same numbers in any container.
    data = np.ascontiguousarray(np.column_stack([X, y]), dtype=float)
    return _run(data, np.shape(X)[1], int(d), method)


@Memory(os.environ.get("DASKSDR_BENCHMARK_CACHE"), verbose=0).cache
def _run(data: np.ndarray, p: int, d: int, method: str) -> tuple[np.ndarray, float]:
    arguments = map(str, [len(data), p, data.shape[1] - p, d, method])
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        data.tofile(Path(folder, "data"))
        Path(folder, "fit.R").write_text(_FIT)
        subprocess.run(["Rscript", "fit.R", *arguments], cwd=folder, env=one_thread, check=True)
        result = np.fromfile(Path(folder, "result"))
    return result[1:].reshape(d, p), float(result[0])
