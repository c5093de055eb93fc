"""The R packages MAVE, gplsim and orthoDr as peers, called through Rscript.

Each fit also returns the CPU seconds that it took on one thread. Set DASKSDR_BENCHMARK_CACHE to a
folder to keep the results, and their times, between runs.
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

_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RGL_USE_NULL": "true"}
_SCRIPT = """
suppressMessages(library({package}))
read <- function(name, n, p) matrix(readBin(name, "double", n * p), n, byrow = TRUE)
{inputs}
set.seed(0)
time <- system.time(fit <- {call})
writeBin(c(time[["user.self"]] + time[["sys.self"]], {result}), "result")
"""


@cache
def available(package: str) -> bool:
    """Whether R and this package are installed."""
    if shutil.which("Rscript") is None:
        return False
    command = ["Rscript", "-e", f"library({package})"]
    return not subprocess.run(
        command, env=os.environ | _ENVIRONMENT, capture_output=True
    ).returncode


def mave(X: ArrayLike, y: ArrayLike, d: int, method: str = "meanMAVE") -> tuple[np.ndarray, float]:
    """The d × p basis of the package MAVE."""
    call = f'mave.compute(x, drop(y), method = "{method}", max.dim = {d})'
    basis, seconds = _fit("MAVE", call, f"fit$dir[[{d}]]", x=X, y=y)
    return basis.reshape(d, -1), seconds


def gplsim(
    X: ArrayLike, y: ArrayLike, Z: ArrayLike, family: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """The 1 × p basis, and the coefficients of the controls Z, of the package gplsim."""
    call = f"gplsim(drop(y), x, z, family = {family}())"
    result, seconds = _fit("gplsim", call, "fit$theta, fit$gamma", x=X, y=y, z=Z)
    basis, gamma = np.split(result, [np.shape(X)[1]])
    return basis[None], gamma, seconds


def orthodr(
    X: ArrayLike, time: ArrayLike, event: ArrayLike, d: int, method: str = "dm"
) -> tuple[np.ndarray, float]:
    """The d × p basis for censored times, by "hMave" or by a method of `orthoDr_surv`."""
    call = f'orthoDr_surv(x, drop(y), drop(event), method = "{method}", ndr = {d}, ncore = 1)'
    if method == "hMave":
        call = f"hMave(x, y, event, {d})"
    basis, seconds = _fit("orthoDr", call, "fit$B", x=X, y=time, event=event)
    return basis.reshape(d, -1), seconds


def _fit(package: str, call: str, result: str, **data: ArrayLike) -> tuple[np.ndarray, float]:
    # One layout and dtype, so that the cache knows the same numbers in any container.
    matrices = {
        name: np.ascontiguousarray(np.column_stack([values]), dtype=float)
        for name, values in data.items()
    }
    inputs = "\n".join(
        f'{name} <- read("{name}", {len(a)}, {a.shape[1]})' for name, a in matrices.items()
    )
    return _run(_SCRIPT.format(package=package, inputs=inputs, call=call, result=result), matrices)


@Memory(os.environ.get("DASKSDR_BENCHMARK_CACHE"), verbose=0).cache
def _run(script: str, matrices: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    with tempfile.TemporaryDirectory() as folder:
        for name, matrix in matrices.items():
            matrix.tofile(Path(folder, name))
        Path(folder, "fit.R").write_text(script)
        subprocess.run(["Rscript", "fit.R"], cwd=folder, env=os.environ | _ENVIRONMENT, check=True)
        result = np.fromfile(Path(folder, "result"))
    return result[1:], float(result[0])
