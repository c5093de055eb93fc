"""The penalised model's sums, fit and errors, against the same written out naively."""

from dataclasses import replace
from functools import cache
from unittest import mock

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, null_space
from scipy.optimize import minimize
from scipy.special import expit, softmax
from statsmodels.tools.numdiff import approx_fprime, approx_fprime_cs

from dasksdr import SDRClassifier, SemiparametricSDR
from dasksdr._blocks import gram
from dasksdr._blocks.basis import LANES, MAX_DEGREE, Basis
from dasksdr._blocks.families import FAMILIES
from dasksdr._blocks.predictor import TILE_ROWS, Design, Parameters, Sample, tiles_of
from dasksdr._blocks.reading import Round
from dasksdr._blocks.spread import UnitScores, row_meat
from dasksdr._blocks.sums import Likelihood
from dasksdr._blocks.surface_gram import is_surface
from dasksdr._fitting.index.problem import Problem
from dasksdr._fitting.stages import plan
from dasksdr._fitting.stages.one_step import thinning_for

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)

LINKS = {
    "none": np.empty((0, 0), np.int64),
    "flat": np.empty((0, 2), np.int64),
    "one index": np.array([[1], [2], [7]]),
    "three indices": np.array([[2, 0, 0], [0, 0, 3], [1, 2, 0], [0, 1, 1], [1, 1, 2], [2, 1, 1]]),
}
NAMES = ["gaussian", "binomial", "poisson", "multinomial"]
OUTPUTS = [*((family, k) for family in NAMES[:3] for k in (1, 2)), ("multinomial", 3)]
each_model = pytest.mark.parametrize(
    ("family", "k", "link"), [(*outputs, link) for outputs in OUTPUTS for link in LINKS]
)


def draw_y(rng, family, eta):
    if family == "multinomial":
        return rng.multinomial(1, softmax(eta, axis=0).T).T.astype(float)
    if family == "gaussian":
        return eta + 0.3 * rng.normal(size=eta.shape)
    return 1.0 * (rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta)))


@cache
def any_point(family, k, link, n=LANES + 11):
    """Weighted rows with controls and an offset, and parameters far from their optimum."""
    rng, degrees = np.random.default_rng(0), LINKS[link]
    x, z, d = rng.normal(size=(4, n)), rng.normal(size=(2, n)), degrees.shape[1]
    y = draw_y(rng, family, rng.normal(size=(k, n)))
    rows = Sample(x, z, rng.normal(size=n) / 3, y, rng.uniform(0.2, 2, n))
    directions = rng.normal(size=(d, 4)) / 2
    basis = replace(Basis.over(directions @ x), degrees=degrees) if d else Basis.empty(0)
    point = Parameters(directions, basis, rng.normal(size=(k, 3 + d + len(degrees))) / 4)
    precision = np.ones((k, 1)) if family == "multinomial" else rng.uniform(0.5, 2, (k, 1))
    return Problem(rows, Likelihood(FAMILIES[family], precision)), point


def at(point, theta):
    coefficients, directions = np.split(theta, [point.coefficients.size])
    return Parameters(
        directions.reshape(point.directions.shape),
        point.basis,
        coefficients.reshape(point.coefficients.shape),
    )


def naive_scores(problem, point):
    """(n, parameters)"""
    arguments = point, problem.sample, problem.likelihood
    return -approx_fprime_cs(naive.flattened(point), naive.row_losses, args=arguments)


def hessian_by_differences(problem, point):
    """Of the score, which has a test of its own."""

    def score(theta):
        return problem.sums(at(point, theta), hessian=False).score

    return -approx_fprime(naive.flattened(point), score, 1e-5, centered=True)


def exact_hessian(sums):
    hessian, split = sums.gram.copy(), len(sums.gram) - sums.bending.shape[1]
    hessian[:, split:] -= sums.bending
    hessian[split:, :split] -= sums.bending[:split].T
    return hessian


@pytest.mark.parametrize("tops", [(14, 9), (3, 40), (MAX_DEGREE, 2)])
def test_a_link_of_many_functions_in_two_indices(tops):
    problem, point = any_point("poisson", 1, "flat")
    degrees = np.argwhere(np.ones(np.add(tops, 1)))[1:]
    point = point.with_functions(np.random.default_rng(0).permutation(degrees)[: len(degrees) - 5])
    point.coefficients[:, point.curved] = np.random.default_rng(1).normal(0, 0.03, len(point.basis))
    assert is_surface(point.basis)
    theta, rows, sums = naive.flattened(point), problem.sample, problem.sums(point)
    assert_allclose(problem.eta(point), naive.predictor(theta, point, rows), atol=1e-11)
    assert_allclose(sums.score, naive_scores(problem, point).sum(axis=0), atol=1e-8)
    design = approx_fprime_cs(theta, lambda t: naive.predictor(t, point, rows)[0])
    weight = problem.working(problem.eta(point)).weight
    assert_allclose(sums.gram, design.T * weight @ design, atol=1e-7)


@each_model
def test_the_predictor_the_deviance_and_the_scores(family, k, link):
    problem, point = any_point(family, k, link)
    rows, theta = problem.sample, naive.flattened(point)
    assert_allclose(problem.eta(point), naive.predictor(theta, point, rows), atol=1e-12)

    fall = problem.sums(point).deviance - problem.sums(at(point, theta / 2)).deviance
    one, other = (naive.row_losses(t, point, rows, problem.likelihood) for t in (theta, theta / 2))
    assert fall == pytest.approx(2 * np.sum(one - other))

    scores = naive_scores(problem, point)
    assert_allclose(Design.of(point, rows).scores(problem.residual(point)), scores.T, atol=1e-10)
    assert_allclose(problem.sums(point).score, scores.sum(axis=0), atol=1e-9)


@each_model
def test_the_exact_and_the_gauss_newton_hessian(family, k, link):
    problem, point = any_point(family, k, link)
    sums = problem.sums(point, exact=True)
    assert_allclose(exact_hessian(sums), hessian_by_differences(problem, point), atol=1e-4)
    # Gauss-Newton's is the exact one for responses that the model fits without a residual.
    fitted = problem.with_sample(replace(problem.sample, y=problem.mean(problem.eta(point))))
    assert_allclose(sums.gram, hessian_by_differences(fitted, point), atol=1e-4)


@pytest.mark.parametrize(("family", "k"), OUTPUTS)
def test_without_leverage_the_meat_is_that_of_the_rows_or_their_units(family, k):
    problem, point = any_point(family, k, "one index")
    rows, scores = problem.sample, naive_scores(problem, point)
    design, working = Design.of(point, rows), problem.working(problem.eta(point))
    meat = row_meat(rows, design, working, np.zeros(len(rows)), 1.0)
    assert_allclose(meat, scores.T @ scores, atol=1e-8)

    codes, columns = np.arange(len(rows), dtype=np.uint64) % 7, np.ascontiguousarray(scores.T)
    halves = [UnitScores.of(codes[part], *2 * [columns[:, part].copy()]) for part in np.s_[:4, 4:]]
    expected = [scores[codes == code].sum(axis=0) for code in range(7)]
    assert_allclose(UnitScores.merge(halves).scores.T, expected, atol=1e-10)


@pytest.mark.parametrize(("family", "k"), OUTPUTS)
def test_a_deviance_is_zero_only_at_y_and_finite_at_any_predictor(family, k):
    y, family = any_point(family, k, "flat")[0].sample.y, FAMILIES[family]
    assert_allclose(family.working(y, family.saturated(y).clip(-50, 50)).deviance, 0, atol=1e-9)
    wild = np.random.default_rng(0).choice([-1e6, 1e6], y.shape)
    deviance, residual, weight, _ = family.working(y, wild)
    assert np.isfinite([*deviance, *residual, *weight]).all()
    assert deviance.min() >= 0 < weight.min()


@quick
@given(st.integers(1, 40) | st.just(gram.MAX_ROWS + 1), st.integers(0, 2 * gram.STRIP + 9))
def test_the_gram_matrix_of_any_shape(size, n):
    rows = np.random.default_rng(0).normal(size=(size, n))
    assert_allclose(gram.gram_of(rows), rows @ rows.T, atol=1e-9)


@quick
@given(st.integers(0, 10_000), st.integers(1, 3_000))
def test_tiles_cover_each_row_once(n, most):
    tiles = [range(n)[rows] for rows in tiles_of(n, most)]
    assert [row for tile in tiles for row in tile] == list(range(n))
    assert all(0 < len(tile) <= most for tile in tiles)


@quick
@given(
    st.lists(st.lists(st.integers(0, MAX_DEGREE), min_size=3, max_size=3).filter(any), max_size=5),
    st.floats(-1e12, 1e12),
)
def test_functions_of_any_degree_are_right_and_bounded_however_far_out(degrees, far):
    indices = np.random.default_rng(0).normal(size=(3, 20))
    basis = replace(Basis.over(indices), degrees=np.array([*degrees, [1, 0, 0]]))
    indices[:, 0], values = [far, -far, 1], np.empty((len(basis), 20))
    basis.fill(indices, np.ones(20), values)
    assert_allclose(values, naive.chebyshev_products(basis, indices), atol=1e-10)
    assert np.abs(values).max() <= 2**3


@quick
@given(st.sampled_from(OUTPUTS), st.integers(1, TILE_ROWS + 99))
def test_sums_add_up_over_any_cut_and_weights_are_copies(outputs, cut):
    problem, point = any_point(*outputs, "one index", TILE_ROWS + 100)
    rows = problem.sample
    doubled = problem.with_weight(rows.weight * (1 + (np.arange(len(rows)) < cut)))
    parts = [problem.with_sample(part) for part in (rows, rows.take(slice(cut)))]
    whole, *parts = (one.sums(point, exact=True) for one in (doubled, *parts))
    for name in ("deviance", "score", "information", "gram", "bending"):
        assert_allclose(getattr(whole, name), sum(getattr(p, name) for p in parts), atol=1e-8)


def test_other_functions_keep_the_link():
    problem, point = any_point("gaussian", 2, "one index")
    wider = point.with_functions(np.array([[7], [3], [1], [2], [40]]))
    assert_allclose(problem.eta(wider), problem.eta(point), atol=1e-12)


@cache
def whole_fit(family, n=1_500, clustered=False):
    """A curved fit with a control, the rows as it saw them, and the evaluation that it ended on."""
    rng = np.random.default_rng(1)
    groups = rng.integers(150, size=n)
    X = rng.uniform(-1.7, 1.7, (n, 4))
    u = X[:, 0] + 0.5 * X[:, 1]
    X[:, 3] += u / 2
    eta = np.array([1.5 * np.sin(1.5 * u) + 0.5 * X[:, 3], 1 - u**2 / 2, 0 * u])
    eta += clustered * 0.3 * rng.normal(size=150)[groups] * X[:, 2]
    if family == "multinomial":
        model, y = SDRClassifier(1), draw_y(rng, family, eta).argmax(axis=0)
    else:
        model, y = SemiparametricSDR(1, family=family), draw_y(rng, family, eta[0])
    with mock.patch.object(plan, "conclude", wraps=plan.conclude) as conclude:
        model.set_params(controls=[3], tol=0.001).fit(X, y, groups=groups if clustered else None)
    *_, tuned, finished = conclude.call_args.args
    assert model.converged_ and not model.predictor_.parameters.is_flat
    return model, tuned.reader, finished.descent.last


def free_changes(point):
    """Columns: any change of the coefficients, and those that turn the one direction."""
    return block_diag(np.eye(point.coefficients.size), null_space(point.directions))


@pytest.mark.parametrize("family", NAMES)
def test_a_fit_minimises_the_penalised_deviance(family):
    model, reader, last = whole_fit(family)
    problem, point = reader.tuning, model.predictor_.parameters
    free, fitted = free_changes(point), naive.flattened(point)
    penalty = np.pad(last.precision.ravel(), (0, point.directions.size))
    # In these units the Hessian is about the identity, and a standard error about 1.
    hessian = free.T @ (last.sums.gram + np.diag(penalty)) @ free / last.dispersion
    free = free @ np.linalg.inv(np.linalg.cholesky(hessian)).T

    def objective(change):
        theta = fitted + free @ change
        loss = naive.row_losses(theta, point, problem.sample, problem.likelihood).sum()
        return (loss + penalty @ theta**2 / 2) / last.dispersion

    start = np.random.default_rng(0).normal(size=free.shape[1])
    found = minimize(objective, start, method="L-BFGS-B", options={"eps": 1e-5, "ftol": 1e-9})
    assert objective(0 * start) < found.fun + 1e-3
    assert np.abs(found.x).max() < 0.03


@pytest.mark.parametrize(
    ("family", "clustered"),
    [*((name, False) for name in NAMES), ("gaussian", True)],
)
def test_the_errors_are_the_sandwich_with_a_little_for_leverage(family, clustered):
    model, reader, last = whole_fit(family, clustered=clustered)
    problem, point = reader.tuning, model.predictor_.parameters
    free, scores = free_changes(point), naive_scores(problem, point)
    if clustered:
        units = problem.sample.units
        scores = np.array([scores[units == unit].sum(axis=0) for unit in np.unique(units)])
    penalty = np.diag(np.pad(last.precision.ravel(), (0, point.directions.size)))
    hessian = hessian_by_differences(problem, point) + penalty
    bread = free @ np.linalg.solve(free.T @ hessian @ free, free.T)
    covariance = bread @ (scores.T @ scores + last.dispersion * penalty) @ bread

    def gamma_and_ratios(theta):
        moved = replace(model.predictor_, parameters=at(point, theta))
        loadings = (moved.parameters.directions @ moved.coordinates.features)[0]
        return np.append(moved.control_coefficients()[1], loadings[1:3] / loadings[0])

    jacobian = approx_fprime(naive.flattened(point), gamma_and_ratios, centered=True)
    expected = np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))
    stderr = np.append(model.control_summary()["stderr"], model.summary(anchors=[0])["stderr"])
    # A class's variance is taken from the model, and so differs from its residuals' by chance.
    assert_allclose(stderr, expected, rtol=0.08 if problem.likelihood.exact else 0.04)


def one_round(family, share):
    """A thinned round over the rows of a fit, the sums of all of them, and those rows."""
    model, reader, last = whole_fit(family, 8_000)
    block, point = reader.found.pilot, model.predictor_.parameters
    thinning = thinning_for(last, len(block), exact=True)._replace(hessian=share, meat=share)
    job = Round(reader.standardise, reader.tuning.likelihood, point, thinning, 1_000, False)
    return job, block, Problem(reader.standardise(block), job.likelihood)


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_a_round_that_draws_every_row_has_the_exact_sums(family):
    job, block, problem = one_round(family, 1.0)
    read = job(block)
    for found, exact in zip(read.sums, problem.sums(job.parameters, exact=True), strict=True):
        assert_allclose(found, exact, rtol=1e-9, atol=1e-8)
    assert [size for size, _ in read.runs.values()] == [1_000] * 8
    assert_allclose(sum(score for _, score in read.runs.values()), read.sums.score, atol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_a_thinned_round_has_the_exact_score_and_unbiased_matrices(family):
    job, block, problem = one_round(family, 0.1)
    exact, full = problem.sums(job.parameters), one_round(family, 1.0)[0](block)
    reads = [job(replace(block, numbers=block.numbers + 8_000 * i)) for i in range(16)]
    assert_allclose(reads[0].sums.score, exact.score, atol=1e-8)
    for matrices, wanted in [
        ([read.sums.gram for read in reads], exact.gram),
        ([read.spread.meat for read in reads], full.spread.meat),
    ]:
        scale = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
        assert 0.005 < np.abs((matrices[0] - wanted) / scale).max() < 0.2
        assert np.abs((np.mean(matrices, axis=0) - wanted) / scale).max() < 0.04


def test_the_rows_drawn_do_not_depend_on_the_blocks():
    job, block, _ = one_round("poisson", 0.1)
    whole, parts = job(block), [job(block.take(rows)) for rows in np.s_[:3, 3:2_500, 2_500:]]
    assert_allclose(sum(part.sums.gram for part in parts), whole.sums.gram, atol=1e-8)
    assert_allclose(sum(part.spread.meat for part in parts), whole.spread.meat, atol=1e-8)
    assert job(block.take(slice(0))) is None
