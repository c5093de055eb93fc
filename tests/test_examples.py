"""The example scripts, run whole: `pytest -m examples`, and `.ci/slurm pytest -m slurm`."""

import runpy
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import Client
from numpy.testing import assert_array_equal

import dasksdr

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(script, *arguments, folder):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=600)


@pytest.mark.examples
def test_quickstart(tmp_path):
    output = run("quickstart.py", folder=tmp_path)
    assert "Found 2 directions" in output
    assert float(output.partition("true subspace:")[2].split()[0]) < 0.005
    assert not any(tmp_path.iterdir())


@pytest.mark.examples
@pytest.mark.parametrize(
    ("script", "name", "least_r2"),
    [("flights_parquet.py", "flights", 0.8), ("sea_temperature_netcdf.py", "sea", 0.9)],
)
def test_from_a_raw_file_to_a_saved_model(tmp_path, script, name, least_r2):
    output = run(script, folder=tmp_path)
    model = dasksdr.load(tmp_path / f"{name}_model.zarr")
    assert f"{model.n_samples_:,} complete rows" in output
    assert model.converged_
    assert model.score(*dasksdr.open_zarr(tmp_path / f"{name}.zarr")) > least_r2


@pytest.fixture
def data(tmp_path):
    X, y, _ = dasksdr.datasets.make_example1(500_000)
    dasksdr.to_zarr(X, y, tmp_path / "data.zarr")
    return dasksdr.open_zarr(tmp_path / "data.zarr")


@pytest.mark.slurm
def test_a_fit_on_slurm(data, tmp_path):
    resources = ["--jobs=2", "--cores=1", "--memory=1GB", "--minutes=10"]
    run("slurm_cluster.py", "data.zarr", "model.zarr", *resources, folder=tmp_path)
    expected = dasksdr.SemiparametricSDR().fit(*data)
    assert_array_equal(dasksdr.load(tmp_path / "model.zarr").components_, expected.components_)


@pytest.mark.slurm
def test_slurm_workers_retire_and_are_replaced_while_fits_go_on(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where Slurm writes the jobs' logs
    start_cluster = runpy.run_path(str(EXAMPLES / "slurm_cluster.py"))["start_cluster"]
    model = dasksdr.SemiparametricSDR(1, verbose=False)
    expected = model.fit(*data).components_
    with start_cluster(2, 1, "1GB", minutes=0.5) as cluster, Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        first, deadline = set(client.nthreads()), time.monotonic() + 300
        while not (now := set(client.nthreads())) or now & first:
            assert time.monotonic() < deadline, "the workers never retired"
            assert_array_equal(model.fit(*data).components_, expected)
        assert_array_equal(model.fit(*data).components_, expected)
    logs = [log.read_text() for log in tmp_path.glob("slurm-*.out")]
    assert sum("worker-lifetime-reached" in log for log in logs) >= 2
    assert not any("TIME LIMIT" in log for log in logs)
