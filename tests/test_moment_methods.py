import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso
from statsmodels.regression import dimred

from dasksdr import PHD, SAVE, SIR, LassoSIR, NoSignalWarning, RedundantFeatureWarning
from dasksdr._blocks.slices import make_slices
from dasksdr._fitting.survey import pilot
from dasksdr._solvers.group_lasso import GroupLasso
from dasksdr.datasets import make_example1, make_example2, make_model20, make_model21
from dasksdr.metrics import subspace_distance

DENSE = [SIR, SAVE, PHD]
ALL = [*DENSE, LassoSIR]


def lazy(*arrays, chunks):
    return [da.from_array(a, (chunks, *a.shape[1:])) for a in arrays]


def slice_labels(y, n_slices, weight=None):
    return make_slices(y[:, None], weight, n_slices).labels(y[:, None])[:, 0]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 30), min_size=2, max_size=200), st.integers(2, 12))
def test_slices_are_ordered_and_keep_ties_together(values, n_slices):
    y = np.array(values, dtype=float) // 3 * np.array(values)
    members = make_slices(y[:, None], None, n_slices)(np.sort(y)[:, None]).toarray().T
    assert np.all(members.sum(axis=0) == 1)
    assert np.all(np.diff(members.argmax(axis=0)) >= 0)
    if np.ptp(y):
        assert 2 <= len(members) <= n_slices
        assert members.any(axis=1).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_tie_takes_only_one_slice(sign):
    y = sign * np.r_[np.zeros(8_200), np.arange(1, 1_801)]
    assert list(np.bincount(slice_labels(y, 10))[::sign]) == [8_200] + [200] * 9


@pytest.mark.parametrize(
    ("ours", "theirs", "eigenvalue_factor"),
    [
        (SIR(2, n_slices=8), dimred.SIR, lambda y: 1),
        (SAVE(2, n_slices=8), dimred.SAVE, lambda y: 250),
        (PHD(2), dimred.PHD, lambda y: y.std() * (1 - 1 / len(y))),
    ],
)
def test_agrees_with_statsmodels(ours, theirs, eigenvalue_factor):
    X, y, _ = make_example2(2_000)
    X = X @ (np.eye(16) + 0.2)
    expected = theirs(y, X).fit(slice_n=250)
    ours.fit(X, y)
    assert subspace_distance(ours, expected.params[:, :2].T.real) < 1e-9
    eigenvalues = ours.eigenvalues_ * eigenvalue_factor(y)
    np.testing.assert_allclose(eigenvalues, np.abs(expected.eigs), atol=1e-9)


def naive_kernel(method, Z, y, w):
    if method is PHD:
        deviation = (y - w @ y) / np.sqrt(w @ (y - w @ y) ** 2)
        hessian = np.einsum("i,ij,ik->jk", w * deviation, Z, Z)
        return hessian @ hessian
    kernel, labels = 0, slice_labels(y, method().n_slices, w)
    for rows in (labels == label for label in np.unique(labels)):
        mean = np.average(Z[rows], 0, w[rows])
        within = np.cov(Z[rows].T, aweights=w[rows], bias=True) * rows.sum() / (rows.sum() - 1)
        gap = np.eye(Z.shape[1]) - within
        kernel += w[rows].sum() * (np.outer(mean, mean) if method is SIR else gap @ gap)
    return kernel


@pytest.mark.parametrize("method", DENSE)
def test_weights_and_several_responses_agree_with_a_naive_version(method):
    X, y, _ = make_model21(600)
    Y = np.column_stack([y, 100 * np.round(X[:, 0] * X[:, 5]).clip(-1, 1)])
    w = np.random.default_rng(1).uniform(0.1, 3, len(X))
    fitted = method(3).fit(X, Y, w)
    w /= w.sum()
    root = np.linalg.inv(np.linalg.cholesky(np.cov(X.T, aweights=w, bias=True)))
    Z = (X - w @ X) @ root.T
    vectors = np.linalg.eigh(sum(naive_kernel(method, Z, column, w) for column in Y.T))[1]
    assert subspace_distance(fitted, vectors[:, -3:].T @ root) < 1e-9
    indices = fitted.transform(X)
    np.testing.assert_allclose(indices.T @ (w[:, None] * indices), np.eye(3), atol=1e-10)


@pytest.mark.parametrize("method", [SIR, PHD])
def test_whole_weights_are_repeated_rows(method):
    X, y, _ = make_model20(500)
    w = np.random.default_rng(1).integers(4, size=len(X))
    weighted, repeated = method(2).fit(X, y, w), method(2).fit(X.repeat(w, 0), y.repeat(w))
    np.testing.assert_allclose(weighted.components_, repeated.components_, atol=1e-10)


@pytest.mark.parametrize("method", ALL)
def test_units_chunks_and_row_order_do_not_matter(method):
    X, y, _ = make_model20(3_000)
    y = np.round(y, 1)
    expected = method().fit(X, y)
    order, units = np.argsort(X[:, 3]), 10.0 ** np.linspace(-8, 8, 7)
    fitted = method().fit(*lazy((X[order] + 50) * units, 7 * y[order] + 1e4, chunks=700))
    np.testing.assert_allclose(fitted.components_ * units, expected.components_, atol=1e-7)
    largest = np.abs(expected.components_).argmax(axis=1)
    assert np.all(expected.components_[np.arange(len(largest)), largest] > 0)


@pytest.fixture(scope="module")
def beyond_the_pilot():
    X, y, basis = make_model20(150_000, n_features=4)
    assert len(X) > pilot.PILOT_ROWS
    return X, y, basis


@pytest.mark.parametrize("method", ALL)
def test_large_data_take_two_reads(method, beyond_the_pilot, count_computes):
    X, y, basis = beyond_the_pilot
    with count_computes() as computes:
        fitted = method().fit(*lazy(X, y, chunks=40_000))
        indices = fitted.transform(*lazy(X, chunks=40_000))
    assert computes.count == 2
    assert isinstance(indices, da.Array)
    assert subspace_distance(fitted, basis) < 0.05
    np.testing.assert_allclose(fitted.components_, method().fit(X, y).components_, atol=1e-8)


@pytest.mark.parametrize("method", ALL)
def test_a_cluster_gives_the_same_answer(method, client):
    X, y, _ = make_model20(120_000, n_features=3, chunks=40_000)
    fitted, expected = method(2).fit(X, y), method(2).fit(*da.compute(X, y, scheduler="sync"))
    np.testing.assert_allclose(fitted.components_, expected.components_, atol=1e-8)


@pytest.mark.parametrize("method", ALL)
def test_a_pilot_that_shows_no_variation_finds_no_signal(method):
    X, y = np.zeros((400_000, 1)), np.arange(400_000.0) % 7
    X[7] = 1
    with pytest.warns(NoSignalWarning):
        assert method().fit(X, y).n_components_ == 0


def test_a_rare_event_that_the_pilot_misses_still_has_its_slice():
    slices = make_slices(np.zeros((100, 1)), None, 10)
    assert len(np.unique(slices.labels(np.array([[-1.0], [0], [1]])))) == 3


@pytest.mark.parametrize("method", ALL)
def test_the_first_test_holds_its_level_on_skewed_features_and_a_sorted_binary_y(method):
    rng = np.random.default_rng(0)
    y = np.arange(400) >= 300
    with pytest.warns(NoSignalWarning):
        fits = [method().fit(rng.lognormal(size=(400, 5)), y) for _ in range(60)]
    p_values = np.array([fit.dimension_evidence_.loc[1, "p_value"] for fit in fits])
    assert np.sum(p_values < 0.05) <= 7
    assert 0.35 < p_values.mean() < 0.65
    empty = fits[p_values.argmax()]
    assert (empty.n_components_, empty.components_.shape) == (0, (0, 5))
    assert empty.transform(np.ones((3, 5))).shape == (3, 0)


def elliptical_square(n, random_state):
    rng = np.random.default_rng(random_state)
    X = rng.normal(size=(n, 6)) / np.sqrt(rng.chisquare(8, (n, 1)) / 8)
    return X, X[:, 0] ** 2 + 0.5 * rng.normal(size=n), np.eye(1, 6)


@pytest.mark.parametrize(
    ("method", "make"),
    [
        (SIR, make_example1),
        (SIR, make_example2),
        (LassoSIR, make_example2),
        (SAVE, make_model21),
        (SAVE, elliptical_square),
        (PHD, make_model20),
        (PHD, elliptical_square),
    ],
)
def test_auto_finds_the_dimension(method, make):
    draws = [make(2_500, random_state=seed) for seed in range(10)]
    assert sum(method().fit(X, y).n_components_ == len(basis) for X, y, basis in draws) >= 9


def naive_lasso_sir(X, y, d, alpha):
    Z, labels = (X - X.mean(0)) / X.std(0), slice_labels(y, 10)
    smoothed = np.array([Z[labels == label].mean(0) for label in range(10)])[labels]
    variation = np.sum(smoothed**2, axis=0)
    smoothed = smoothed[:, np.argsort(-variation)[:50]]
    responses = smoothed @ np.linalg.eigh(smoothed.T @ smoothed)[1][:, ::-1][:, :d]
    return Lasso(alpha, tol=1e-12).fit(Z, responses / responses.std(0)).coef_ / X.std(0)


@pytest.mark.parametrize(("n", "p", "alpha"), [(1_000, 16, 0.02), (300, 600, 0.04)])
def test_lasso_sir_agrees_with_a_naive_version(n, p, alpha):
    X, y, _ = make_example2(n, n_features=p)
    fitted, expected = LassoSIR(2, alpha=alpha).fit(X, y), naive_lasso_sir(X, y, 2, alpha)
    np.testing.assert_allclose(np.abs(fitted.coef_), np.abs(expected), atol=1e-6)
    assert subspace_distance(fitted, expected) < 1e-5
    np.testing.assert_allclose(np.cov(fitted.transform(X).T, bias=True), np.eye(2), atol=1e-9)


def test_lasso_sir_tells_signal_from_noise_with_more_features_than_rows():
    X, y, _ = make_example1(200, n_features=1_000)
    fitted = LassoSIR().fit(X, y)
    assert fitted.n_components_ == 1
    assert {0, 1, 3} <= set(fitted.get_support(indices=True)) <= {0, 1, 2, 3}
    with pytest.warns(NoSignalWarning):
        assert not LassoSIR().fit(X, y[::-1]).get_support().any()


def test_lasso_sir_finds_a_feature_with_no_marginal_effect_in_two_reads(count_computes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((110_000, 120), dtype=np.float32)
    y = X[:, 70] + 0.3 * rng.normal(size=len(X))
    X[:, 70] += X[:, 119]
    X[:, :119] += 0.02 * y[:, None]
    with count_computes() as computes:
        fitted = LassoSIR(alpha=0.05).fit(*lazy(X, y, chunks=30_000))
    assert computes.count == 2
    assert list(fitted.get_support(indices=True)) == [70, 119]


@pytest.mark.parametrize("method", ALL)
def test_redundant_columns_and_missing_rows_change_nothing(method):
    X, y, _ = make_model20(2_000)
    table = pd.DataFrame(X, columns=list("abcdefg")).assign(one=1.0, copy=lambda t: 2 * t.a)
    table.iloc[:10, 2] = np.nan
    with pytest.warns(RedundantFeatureWarning, match="'one', 'copy'"):
        fitted = method(2, missing="drop").fit(table, y)
    assert (fitted.n_samples_, fitted.n_dropped_) == (1_990, 10)
    assert list(fitted.redundant_features_) == [7, 8]
    indices = pickle.loads(pickle.dumps(fitted)).transform(table)
    assert list(indices.columns) == list(fitted.get_feature_names_out())
    assert indices[:10].isna().all(axis=None)
    np.testing.assert_allclose(indices[10:], method(2).fit_transform(X[10:], y[10:]), atol=1e-7)


def test_transform_remembers_which_dimension_held_the_features():
    X, y, _ = make_model20(700)
    cube = xr.DataArray(X.reshape(100, 7, 7), dims=("time", "site", "band"))
    cube = cube.transpose("band", ...).chunk(time=30)
    fitted = SIR(2).fit(cube, xr.DataArray(y.reshape(100, 7), dims=("time", "site")))
    indices = fitted.transform(cube)
    assert indices.dims == ("time", "site", "component")
    assert indices.chunks
    np.testing.assert_allclose(indices.values.reshape(700, 2), SIR(2).fit_transform(X, y))


def test_impossible_requests_are_refused_before_any_read(count_computes):
    X, y, _ = make_example1(1_000, n_features=3_000, chunks=100)
    with count_computes() as computes:
        with pytest.raises(ValueError, match="SparseSemiparametricSDR or LassoSIR"):
            SIR().fit(X, y)
        with pytest.raises(ValueError, match="more than the 4 feature"):
            PHD(5).fit(X[:, :4], y)
        with pytest.raises(ValueError, match="'n_slices' parameter"):
            SAVE(n_slices=1).fit(X, y)
    assert computes.count == 0


@pytest.mark.parametrize(
    ("estimator", "n", "message"),
    [
        (SIR(2), 200, "at most 1 direction"),
        (LassoSIR(2), 200, "only 1 direction"),
        (LassoSIR(alpha=1.0), 200, r"removes every feature. Use a value below 0\.\d+"),
        (PHD(1), 7, "Too few rows.*LassoSIR"),
    ],
)
def test_a_fit_that_the_data_do_not_allow_leaves_no_model(estimator, n, message):
    X, y, _ = make_model20(n)
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y > np.median(y))
    with pytest.raises(NotFittedError):
        estimator.transform(X)


def test_the_group_lasso_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    starts, weights = np.array([0, 1, 4, 6, 9]), np.array([1, 1.5, 1.2, 1.5])
    groups = np.split(rng.normal(size=(50, 9)) + rng.normal(size=(50, 1)), starts[1:-1], axis=1)
    X = np.hstack([np.linalg.qr(group)[0] for group in groups])
    target = X.T @ (X[:, :4].sum(axis=1) + 0.05 * rng.normal(size=50))
    solution = GroupLasso(X.T @ X, target, starts, weights).solve(0.2)
    gradient = (target - X.T @ X @ solution) / 0.2
    kept = [part.any() for part in np.split(solution, starts[1:-1])]
    assert any(kept) and not all(kept)  # so that both conditions are checked
    for b, g, weight in zip(
        *(np.split(a, starts[1:-1]) for a in (solution, gradient)), weights, strict=True
    ):
        if b.any():
            np.testing.assert_allclose(g, weight * b / np.linalg.norm(b), atol=1e-6)
        else:
            assert np.linalg.norm(g) <= weight


@pytest.mark.parametrize("method", [SIR, SAVE, LassoSIR])
def test_each_class_gets_a_slice_whatever_it_is_called(method):
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=6_000)
    X = rng.normal(size=(6_000, 6))
    X[:, :2] += rng.normal(size=(40, 2))[codes]
    names = np.array([f"class {i}" for i in rng.permutation(40)])
    fitted = method().fit(X, names[codes])
    assert (fitted.n_components_, len(fitted.classes_)) == (2, 40)
    expected = method(2, n_slices=40).fit(X, codes)
    np.testing.assert_allclose(fitted.components_, expected.components_, atol=1e-7)
    categorical = method(2).fit(X, pd.Series(codes, dtype="category"))
    np.testing.assert_allclose(categorical.components_, expected.components_, atol=1e-7)
    if method is SIR:
        discriminants = LinearDiscriminantAnalysis().fit(X, codes).scalings_[:, :2]
        assert subspace_distance(fitted, discriminants.T) < 1e-9


@pytest.mark.parametrize(("n_noise", "pilot_rows"), [(3, 4_000), (150, 4_000), (150, 1_000)])
def test_lasso_sir_takes_a_factor_whole_with_any_reference(n_noise, pilot_rows, monkeypatch):
    monkeypatch.setattr(pilot, "PILOT_ROWS", pilot_rows)
    rng, n = np.random.default_rng(0), 4_000
    table = pd.DataFrame(rng.normal(size=(n, n_noise + 1))).add_prefix("x")
    region, idle = rng.choice(5, n, p=[0.5, 0.3, 0.1, 0.07, 0.03]), rng.integers(30, size=n)
    y = table["x0"] + 1.5 * (region == 2) + rng.normal(size=n)

    def fit(step):
        frame = table.assign(
            region=pd.Categorical(region, range(5)[::step]),
            idle=pd.Categorical(idle, range(30)[::step]),
        )
        fitted = LassoSIR().fit(frame, y)
        assert list(frame.columns[fitted.get_support()]) == ["x0", "region"]
        assert np.count_nonzero(fitted.components_) == 1 + 4
        return fitted.transform(frame), fitted.dimension_evidence_

    for first, second in zip(fit(1), fit(-1), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-6)
