"""What is particular to MAVE and OPG. `test_smoothing_estimators` has what they share."""

import functools

import dask.array as da
import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_references import BANDWIDTH, assert_agree, make_data

from dasksdr import MAVE, OPG, NoSignalWarning, SemiparametricSDR, datasets
from dasksdr.metrics import subspace_distance

each_method = pytest.mark.parametrize("cls", [MAVE, OPG])


@functools.cache
def naive_mave():
    return naive.mave_admm(*make_data(600), BANDWIDTH)[0]


@pytest.mark.parametrize("solver", ["admm", "alternating"])
def test_mave(solver):
    (X, y, truth), reference = make_data(600), naive_mave()
    assert_agree(MAVE(2, solver=solver, bandwidth=BANDWIDTH, tol=1e-4).fit(X, y), reference, truth)


def test_opg():
    X, y, truth = make_data(600)
    reference = naive.opg(X, y, truth, BANDWIDTH)
    assert_agree(OPG(2, bandwidth=BANDWIDTH, tol=0.02).fit(X, y), reference, truth)


def test_the_multiplier_update_as_printed_does_not_close_the_gap():
    X, y, truth = datasets.make_model21(120)
    gaps = [
        np.linalg.norm(np.subtract(*naive.mave_admm(X, y, truth.T, 0.5, multiplier_sign=sign)))
        for sign in (1, -1)
    ]
    assert gaps[0] < 1e-3 < 1 < gaps[1]


@each_method
def test_a_bandwidth_that_leaves_rows_alone_names_the_remedy(cls):
    with pytest.raises(ValueError, match="too few neighbours"):
        cls(2, bandwidth=1e-4).fit(*datasets.make_model21(300)[:2])


@each_method
def test_the_loss_is_the_variance_about_the_local_planes(cls):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(5_000, 5)), rng.normal(size=5_000)
    y = X[:, 0] + np.sin(X[:, 0]) + noise
    losses = cls(1, tol=1e-4).fit(X, y).history_["loss"]
    assert losses.is_unique
    assert_allclose(losses, noise.var() / y.var(), rtol=0.02)


def test_one_round_is_enough_only_where_another_would_not_move_mave():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400_000, 5))
    y = np.sin(1.5 * X[:, 0]) + 0.3 * rng.normal(size=len(X))
    # What one index cannot fit here changes the slope of the score.
    misfit = 0.5 * X[:, 1] ** 2 * (1 + np.cos(2 * X[:, 0])) + 0.3 * X[:, 0] * X[:, 2] ** 2
    for response, fits in (y, True), (y + misfit, False):
        model = MAVE(1).fit(da.from_array(X, (100_000, -1)), response)
        longer = MAVE(1, tol=1e-5).fit(X, response)
        first = longer.history_.query("stage == 'final'").iloc[0]
        assert model.converged_
        assert (model.n_reads_ == 2) == fits
        assert subspace_distance(model, longer) < 0.2 * first["distance"] / first["step"]


@each_method
def test_the_link_learns_from_the_rows_beyond_the_pilot(cls):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500_000, 1))
    mean = np.sin(2 * X[:, 0])
    model = cls(1).fit(X, mean + rng.normal(size=len(X)))
    # Ten degrees of freedom would leave 1e-4 on 100,000 rows.
    assert np.mean((model.predict(X[:20_000]) - mean[:20_000]) ** 2) < 3e-5


def test_a_coarse_grid_does_not_flatten_the_predictions():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (400_000, 3))
    mean = X[:, 0] ** 2 + np.sin(X[:, 1])
    model = MAVE(2, bandwidth=0.6).fit(X, mean + 0.1 * rng.normal(size=len(X)))
    assert np.mean((model.predict(X[:20_000]) - mean[:20_000]) ** 2) < 1e-4


@each_method
def test_repeated_rows_do_not_narrow_the_kernel(cls):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(1_000, 5)), rng.normal(size=1_000)
    y = np.sin(X[:, 0] + X[:, 1]) + noise
    once, repeated = (cls(1).fit(X.repeat(n, axis=0), y.repeat(n)) for n in (1, 4))
    assert repeated.bandwidth_ > 0.7 * once.bandwidth_
    assert subspace_distance(repeated, once) < 0.05
    with pytest.warns(NoSignalWarning):
        cls().fit(X.repeat(3, axis=0), noise.repeat(3))


@each_method
def test_neither_the_seed_nor_the_order_of_the_columns_matters(cls):
    X, y, _ = datasets.make_model20(400)
    reversed_ = cls(2, random_state=5).fit(X[:, ::-1], y)
    assert subspace_distance(reversed_.components_[:, ::-1], cls(2).fit(X, y)) < 1e-6


@each_method
def test_a_strong_dummy_keeps_its_loading(cls):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 3_000), rng.uniform(-1, 1, (3_000, 3))])
    mean = X @ [5, 1, 0.5, 0]
    y = mean + rng.normal(size=3_000)
    # The narrow kernel never sees both values of the dummy.
    models = SemiparametricSDR(1), cls(1), cls(1, bandwidth=0.2)
    flat, *own = (np.mean((model.fit(X, y).predict(X) - mean) ** 2) for model in models)
    assert max(own) < flat + 0.01
