"""Run the Python code of the README and of every page of the manual."""

import ast
import re
from pathlib import Path

import dask
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import BaseEstimator

import dasksdr
from dasksdr.metrics import subspace_distance

ROOT = Path(__file__).parents[1]


def code_of(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    # The Slurm block is examples/slurm_cluster.py, which CI runs on a real Slurm.
    return [block for block in blocks if "dask_jobqueue" not in block]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """The files and variables that the pages take as given."""
    monkeypatch.chdir(tmp_path)
    X, y, _ = dasksdr.datasets.make_model19(2_000)
    Path("flights").mkdir()
    table = pd.DataFrame(X, columns=["distance", "dep_delay", "temp"]).assign(arr_delay=y)
    table.to_parquet("flights/part.parquet")
    walk = np.random.default_rng(0).normal(size=(36, 8, 10)).cumsum(axis=0)
    xr.Dataset({"sst": (("time", "lat", "lon"), walk)}).to_netcdf("sst.nc")
    plt.switch_backend("agg")
    X = pd.DataFrame(X, columns=["price", "size", "age"])
    yield {"dasksdr": dasksdr, "X": X, "y": y, "sdr": dasksdr.SemiparametricSDR(1).fit(X, y)}
    plt.close("all")


def run_and_check(blocks, namespace):
    """Run the code, hold it to what it says, and count the checks.

    A comment that starts with a number gives the value of its line, and one that starts with "lazy"
    says so of the result. Every new model must have converged, on `truth` if its block has one.
    """
    checks = 0
    seen = [model.components_ for model in fitted_models(namespace)]
    for block in blocks:
        namespace.pop("truth", None)
        for statement in ast.parse(block).body:
            line = block.splitlines()[statement.end_lineno - 1]
            comment = line.partition("  # ")[2]
            value = run_statement(statement, namespace)
            checks += isinstance(statement, ast.Assert)
            if number := re.match(r"\d+(\.\d+)?(?=$|[,:;])", comment):
                assert round(value, len(number[1] or ".") - 1) == float(number[0]), line
                checks += 1
            if comment.startswith("lazy"):
                results = value if isinstance(value, tuple) else [value]
                assert all(map(dask.is_dask_collection, results)), line
                checks += 1
            for model in fitted_models(namespace):
                if not any(model.components_ is components for components in seen):
                    seen.append(model.components_)
                    assert model.components_.any() and np.isfinite(model.components_).all(), line
                    assert getattr(model, "converged_", True), line
                    if "truth" in namespace:
                        assert subspace_distance(model, namespace["truth"]) < 0.2, line
                    checks += 1
    return checks


def run_statement(statement, namespace):
    """The value of an expression, or the one that is assigned."""
    if isinstance(statement, ast.Expr):
        return eval(ast.unparse(statement), namespace)
    exec(ast.unparse(statement), namespace)
    if isinstance(statement, ast.Assign):
        return eval(ast.unparse(statement.targets[0]), namespace)


def fitted_models(namespace):
    estimators = [value for value in namespace.values() if isinstance(value, BaseEstimator)]
    return [model for model in estimators if hasattr(model, "components_")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_does_what_it_says(page, users_files):
    try:
        assert run_and_check(code_of(page), users_files), "Fit a model, or state a result."
    finally:
        if "client" in users_files:
            users_files["client"].close()


@pytest.mark.parametrize(
    "untruth",
    [
        "1 + 1  # 3, a sum",
        "Z = [1.0]  # lazy",
        "X, y, truth = datasets.make_example1(200)\ntruth = truth[:, ::-1]\nm = SIR(1).fit(X, y)",
    ],
)
def test_a_page_that_is_wrong_fails(untruth):
    with pytest.raises(AssertionError):
        run_and_check([untruth], {"datasets": dasksdr.datasets, "SIR": dasksdr.SIR})
    assert run_and_check(["a = 1"], {}) == 0
