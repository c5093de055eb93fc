"""What the four estimators that smooth a link promise."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from dasksdr import (
    MAVE,
    OPG,
    SIR,
    NoSignalWarning,
    SemiparametricSDR,
    SparseSemiparametricSDR,
    datasets,
)
from dasksdr._fitting.stages.per_chunk import ChunkRound
from dasksdr.metrics import subspace_distance

each_estimator = pytest.mark.parametrize(
    "cls", [SemiparametricSDR, SparseSemiparametricSDR, MAVE, OPG]
)


@pytest.fixture(scope="module")
def large():
    """More rows than the pilot holds."""
    return datasets.make_example2(250_000, n_features=8)


def normal(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.normal(size=n)


@pytest.mark.parametrize("solver", ["newton", "cayley"])
@pytest.mark.parametrize(("name", "target"), [("example2", 0.072), ("example1", 0.004)])
def test_accuracy_on_the_papers_examples(name, target, solver):
    draws = (getattr(datasets, f"make_{name}")(2_500, random_state=seed) for seed in range(12))
    distances = [
        subspace_distance(SemiparametricSDR(len(truth), solver=solver).fit(X, y), truth)
        for X, y, truth in draws
    ]
    assert np.mean(distances) < target


@each_estimator
def test_a_large_fit_takes_few_reads_and_ignores_chunking(cls, large, count_computes):
    X, y, truth = large
    with count_computes() as computes:
        model = cls(2).fit(da.from_array(X, (60_000, -1)), da.from_array(y, 45_000))
    assert model.converged_
    assert computes.count == model.n_reads_ <= 4
    assert subspace_distance(model, truth) < 0.012
    assert_allclose(cls(2).fit(X, y).components_, model.components_, atol=1e-6)
    assert_allclose(np.cov(model.transform(X).T, ddof=0), np.eye(2), atol=1e-9)


def test_row_order_and_units_hardly_move_a_large_fit(large):
    X, y, truth = large
    plain = SemiparametricSDR(2).fit(X, y)
    error, order = subspace_distance(plain, truth), np.argsort(y)
    units = np.array([1e-7, -3, 1e6, 1, -1e-2, 40, 1, 1])
    rescaled = SemiparametricSDR(2).fit((X + 50) * units, 3e5 - 1e3 * y)
    assert subspace_distance(SemiparametricSDR(2).fit(X[order], y[order]), plain) < 0.5 * error
    assert subspace_distance(rescaled.components_ * units, plain) < 0.05 * error


@pytest.mark.parametrize(
    "link",
    [
        lambda u, v: np.cos(3 * u) + np.abs(v),
        lambda u, v: u * v,
        lambda u, v: np.sin(1.5 * np.hypot(u, v)),
        lambda u, v: np.sign(u) + np.sin(2 * v),
    ],
)
def test_the_start_sees_symmetric_and_oscillating_links(link):
    X, noise = normal(4_000, 8)
    truth = np.linalg.qr(normal(8, 2, seed=1)[0])[0].T
    model = SemiparametricSDR(2).fit(X, link(*truth @ X.T) + 0.3 * noise)
    assert subspace_distance(model, truth) < 0.08


@pytest.mark.parametrize(
    ("cls", "options"), [(SemiparametricSDR, {"variance": "constant"}), (MAVE, {})]
)
def test_a_few_steep_rows_do_not_bend_an_unweighted_fit(cls, options):
    for seed in (7, 15, 71, 78):
        X, y, truth = datasets.make_example1(2_500, random_state=seed)
        assert subspace_distance(cls(1, **options).fit(X, y), truth) < 0.004


@each_estimator
@pytest.mark.parametrize(("n", "value"), [(5_000, 1e4), (200_000, 1e6)])
def test_gross_values_in_a_feature_do_not_hide_it(cls, n, value):
    X, y, truth = datasets.make_example2(n, n_features=6)
    clean = subspace_distance(cls(2).fit(X, y), truth)
    X[[5, 6, 900], 0] = value
    model = cls(2).fit(X, y)
    assert subspace_distance(model, truth) < 1.5 * clean + 0.5 / np.sqrt(n)
    assert_allclose(np.cov(model.transform(X).T, ddof=0), np.eye(2), atol=1e-4)
    assert model.score(X, y) > 0.5


@each_estimator
@pytest.mark.parametrize("d", [1, 4, 7, 8])
def test_any_dimension_up_to_p_works(cls, d):
    X, noise = normal(1_500, 8)
    y = X[:, 0] + np.sin(X[:, 0]) + 0.2 * noise
    model = cls(d).fit(X, y)
    assert_allclose(np.cov(model.transform(X).T, ddof=0), np.eye(d), atol=1e-9)
    assert abs(np.corrcoef(model.transform(X)[:, 0], X[:, 0])[0, 1]) > 0.99
    assert model.score(X, y) > 0.95


def test_five_dimensions_are_found():
    X, noise = normal(20_000, 9)
    y = X[:, 0] * X[:, 1] + 2 * np.cos(X[:, 2]) + 2 * np.tanh(X[:, 3]) + X[:, 4] ** 2 + 0.3 * noise
    assert subspace_distance(SemiparametricSDR(5).fit(X, y), np.eye(5, 9)) < 0.04


def test_the_fitted_forms_of_the_basis():
    X, noise = normal(3_000, 5)
    y = 4 * X[:, 3] + 0.4 * X[:, 1] ** 2 + 0.2 * noise
    X = X * [1, 100, 1, 0.01, 1] + 7
    newton, cayley = (SemiparametricSDR(2, solver=s).fit(X, y) for s in ("newton", "cayley"))
    assert_array_equal(newton.anchors_, [1, 3])
    assert_array_equal(newton.coef_[:, [1, 3]], np.eye(2))
    assert_allclose(cayley.coef_ @ cayley.coef_.T, np.eye(2), atol=1e-12)
    for model in (newton, cayley):
        assert subspace_distance(model.coef_, model.components_) < 1e-9
        assert_allclose(model.components_ * model.scale_, np.eye(5)[[3, 1]], atol=0.05)
        assert_allclose(model.transform(X), (X - model.mean_) @ model.components_.T)
        assert model.importance_[0] > 0.9


@each_estimator
def test_a_fit_that_is_cut_short_says_so(cls):
    X, y, _ = datasets.make_example2(2_000)
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        model = cls(2, max_iter=1, tol=1e-9).fit(X, y)
    assert (model.converged_, model.n_iter_) == (False, 1)
    assert caught[0].filename == __file__


@each_estimator
def test_the_dimension_is_chosen_by_default(cls):
    for make, n in [(datasets.make_model21, 400), (datasets.make_example1, 2_500)]:
        X, y, truth = make(n)
        model = cls().fit(X, y)
        assert model.n_components_ == len(truth)
        assert model.dimension_evidence_.index.tolist() == list(range(len(truth) + 2))


def test_a_rare_class_is_not_taken_for_no_signal():
    for seed in range(5):
        X, noise = normal(5_000, 8, seed)
        y = 0.4 * (X[:, 0] + X[:, 1]) + noise > 2.8  # about 35 events
        assert SemiparametricSDR().fit(X, y).n_components_ == 1


@each_estimator
def test_no_signal_is_reported(cls):
    X, y = normal(2_000, 6)
    with pytest.warns(NoSignalWarning):
        model = cls().fit(X, y)
    assert model.components_.shape == (0, 6)
    assert_allclose(model.predict(X), y.mean())


@each_estimator
def test_predictions_are_good_inside_the_data_and_bounded_outside(cls):
    X, y, _ = datasets.make_model21(3_000)
    new, new_y, _ = datasets.make_model21(2_000, random_state=1)
    model, weights = cls(2).fit(X, y), np.linspace(0, 1, 2_000)
    assert model.score(new, new_y) > 0.98
    expected = r2_score(new_y, model.predict(new), sample_weight=weights)
    assert_allclose(model.score(da.from_array(new, 700), new_y, weights), expected)
    far = model.predict(np.vstack([new * 3, new * 1e6, new * 1e200]))
    assert y.min() - 1e-9 <= far.min() <= far.max() <= y.max() + 1e-9
    assert np.corrcoef(far[:2_000], new_y)[0, 1] > 0.6


@pytest.mark.parametrize(
    ("variance", "rival", "ratio", "n_draws"),
    [("auto", datasets.example2_variance, 1.1, 20), ("kernel", "constant", 0.85, 12)],
)
def test_estimated_variances_come_close_to_the_true_ones(variance, rival, ratio, n_draws):
    distances = np.zeros(2)
    for seed in range(n_draws):
        X, y, truth = datasets.make_example2(4_000, n_features=8, random_state=seed)
        fits = (SemiparametricSDR(2, variance=kind).fit(X, y) for kind in (variance, rival))
        distances += [subspace_distance(fit, truth) for fit in fits]
    assert distances[0] < ratio * distances[1]


def test_weights_are_dropped_where_residuals_hold_lack_of_fit():
    X, noise = normal(20_000, 5)
    y = 2 * X[:, 0] + X[:, 1] * np.exp(X[:, 2] / 2) + 0.2 * noise
    assert not SemiparametricSDR(1).fit(X, y).weighted_
    assert SemiparametricSDR(1).fit(X, X[:, 0] + noise * np.exp(X[:, 2] / 2)).weighted_
    assert not SemiparametricSDR(1).fit(X, X[:, 0] + noise).weighted_


@each_estimator
def test_sample_weights_choose_the_population(cls):
    X, noise = normal(6_000, 5)
    first = np.arange(6_000) < 3_000
    y = np.where(first, X[:, 0] + X[:, 1], X[:, 2] + X[:, 3]) + 0.3 * noise
    model = cls(1).fit(X, y, sample_weight=np.where(first, 1, 1e-4))
    assert subspace_distance(model, [[1, 1, 0, 0, 0]]) < 0.03
    scaled = cls(1).fit(X, y, sample_weight=np.where(first, 1e9, 1e5))
    assert_allclose(scaled.components_, model.components_, atol=1e-7)
    zeroed = cls(1).fit(X, y, sample_weight=first * 1.0)
    assert_allclose(zeroed.components_, cls(1).fit(X[first], y[first]).components_, atol=1e-7)


@each_estimator
def test_several_responses_share_one_subspace(cls):
    X, noise = normal(4_000, 7)
    Y = np.column_stack([1e3 * (X[:, 0] ** 2 + 0.3 * noise), np.sin(X[:, 1]) + 0.3 * noise[::-1]])
    model = cls().fit(X, Y)
    assert subspace_distance(model, np.eye(2, 7)) < 0.06
    assert np.all(r2_score(Y, model.predict(X), multioutput="raw_values") > 0.8)


@each_estimator
def test_only_the_central_subspace_holds_a_direction_of_spread(cls):
    X, noise = normal(10_000, 10)
    y = X[:, 0] + np.exp(X[:, 1]) * noise
    assert subspace_distance(cls().fit(X, y), np.eye(1, 10)) < 0.2
    central = cls(subspace="central").fit(X, y)
    assert subspace_distance(central, np.eye(2, 10)) < 0.09
    assert np.median(np.abs(central.predict(X) - X[:, 0])) < 0.15


@pytest.mark.parametrize("init", ["array", SIR(), MAVE(), "fitted"])
def test_starts_from_the_user(init):
    X, y, truth = datasets.make_example1(2_000)
    init = {"array": truth + 0.05, "fitted": SIR(1).fit(X, y)}.get(init, init)
    assert subspace_distance(SemiparametricSDR(init=init).fit(X, y), truth) < 0.004


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 7}, "more than the 6 feature"),
        ({"n_components": 2, "init": np.ones((1, 6))}, "must have the shape"),
        ({"init": np.ones((2, 6))}, "linearly independent"),
        ({"variance": lambda X: -(X[:, 0] ** 2)}, "positive variance"),
        ({"variance": lambda X: X}, "one value for each row"),
    ],
)
def test_impossible_requests_name_the_remedy(options, message):
    X, y, _ = datasets.make_model21(300)
    with pytest.raises(ValueError, match=message):
        SemiparametricSDR(**options).fit(X, y)


def test_a_tiny_bandwidth_gives_the_roughest_link_there_is():
    X, y, truth = datasets.make_model21(1_000)
    tiny, tinier, usual = (SemiparametricSDR(2, bandwidth=h).fit(X, y) for h in (1e-4, 1e-9, 0.5))
    assert_allclose(tiny.predict(X), tinier.predict(X))
    assert tiny.bandwidth_ < usual.bandwidth_
    assert tiny.score(X, y) > usual.score(X, y)
    assert subspace_distance(tiny, truth) < 0.05


def test_a_dense_fit_refuses_wide_data_before_reading_it(count_computes):
    with count_computes() as computes, pytest.raises(ValueError, match="SparseSemiparametricSDR"):
        MAVE(1).fit(da.ones((10**6, 3_000)), da.ones(10**6))
    assert computes.count == 0


@pytest.mark.parametrize("cls", [SemiparametricSDR, SparseSemiparametricSDR])
def test_the_papers_mode_sends_only_vectors_from_all_chunks_but_the_first(cls, monkeypatch):
    X, y, truth = datasets.make_example2(2_500)
    sizes, call = [[] for _ in range(25)], ChunkRound.__call__

    def noting(job, block):
        sums = call(job, block)
        sizes[block.chunk].append(sum(np.size(value) for value in sums if value is not None))
        return sums

    monkeypatch.setattr(ChunkRound, "__call__", noting)
    model = cls(2, variance="constant", smoothing="per_chunk", hessian="first_chunk")
    model.fit(da.from_array(X, (100, -1)), da.from_array(y, 100))
    assert model.converged_
    assert [len(sent) for sent in sizes] == [model.n_iter_] * 25
    assert np.max(sizes[1:]) <= 2 * 16 + 3 < np.min(sizes[0])
    assert subspace_distance(model, truth) < 0.205
