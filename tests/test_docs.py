"""Run the Python code of the README and of every page of the manual."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dasksdr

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, users_files):
    namespace = dict(users_files)
    try:
        for block in code_of(page):
            exec(compile(block, page.name, "exec"), namespace)
    finally:
        if "client" in namespace:
            namespace["client"].close()
    assert any(
        value is not users_files.get(name)
        for name, value in namespace.items()
        if name != "__builtins__"
    )
