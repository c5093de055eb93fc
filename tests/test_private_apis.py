"""What we use of our libraries beyond their public interfaces, where nothing public serves.

When one of these fails after an upgrade, the module that it names needs a look.
"""

import ast
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from dask.base import collections_to_expr
from sklearn import config_context
from sklearn.utils._set_output import _get_output_config

import dasksdr
from dasksdr._data.stores.stored import guard_stores, stored_source

X = np.arange(24.0).reshape(8, 3)

PRIVATE_IMPORTS = {
    "sklearn.utils._param_validation",  # the errors for bad parameters that its checks expect
    "sklearn.utils._set_output",  # whether transform's result will be converted
}


def test_no_other_private_module_or_name_is_imported():
    found = set()
    for file in Path(dasksdr.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                private = "._" in node.module
                found |= {node.module if private else f"{node.module}.{a.name}" for a in node.names}
    assert {name for name in found if "._" in name} == PRIVATE_IMPORTS


@pytest.mark.parametrize("through_xarray", [False, True])
def test_stored_finds_the_zarr_array_behind_a_dask_array(tmp_path, through_xarray):
    """It rests on the layers and getters of `from_array`, and on xarray's chain of wrappers."""
    xr.Dataset({"X": (("a", "b"), X)}).to_zarr(tmp_path, consolidated=False)
    if through_xarray:
        array = xr.open_zarr(tmp_path, consolidated=False).X.data
    else:
        array = da.from_zarr(tmp_path / "X")
    assert isinstance(stored_source(guard_stores(array)).array, zarr.Array)


def test_stored_finds_the_netcdf_file_behind_a_dask_array(tmp_path):
    xr.Dataset({"X": (("a", "b"), X)}).to_netcdf(tmp_path / "x.nc")
    with xr.open_dataset(tmp_path / "x.nc", chunks={"a": 2}) as dataset:
        assert (stored_source(guard_stores(dataset.X.data))[1:4, :] == X[1:4]).all()


def test_lazy_runs_all_of_dasks_stages_for_frames_but_tuning(tmp_path):
    dd.from_pandas(pd.DataFrame(X, columns=[*"abc"]), npartitions=4).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    together = collections_to_expr([frame[["a", "b"]] + 1, frame.c])
    with dask.config.set({"optimization.tune.active": False}):
        expected = together.optimize().__dask_keys__()
    assert together.simplify().lower_completely().simplify().__dask_keys__() == expected
    assert [len(keys) for keys in expected] == [4, 4]


def test_base_validates_displays_and_names_through_scikit_learns_hooks():
    with pytest.raises(ValueError, match="The 'missing' parameter of SIR must be"):
        dasksdr.SIR(missing="keep").fit(X, X[:, 0])
    model = dasksdr.SIR(1).fit(*dasksdr.datasets.make_example1(200)[:2])
    assert model._repr_html_() == model._html_repr()
    assert list(model.get_feature_names_out()) == ["sir0"]


def test_base_and_saving_know_where_scikit_learn_keeps_the_choice_of_output():
    assert _get_output_config("transform", dasksdr.SIR())["dense"] == "default"
    with config_context(transform_output="pandas"):
        assert _get_output_config("transform", dasksdr.SIR())["dense"] == "pandas"
    model = dasksdr.SIR().set_output(transform="pandas")
    assert model._sklearn_output_config == {"transform": "pandas"}


def test_kernel_cache_can_ask_numba_for_the_kind_of_cpu():
    """It would otherwise go without a cache, silently. `test_good_guest` checks the file names."""
    dispatcher = numba.njit(lambda: None)
    assert len(dispatcher.targetctx.codegen().magic_tuple()) == 3
    assert {"cache_path", "cache_misses"} <= set(dispatcher.stats._fields)
