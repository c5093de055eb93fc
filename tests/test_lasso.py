"""The group Lasso, the Lasso step on random quadratics, and the engine that grows working sets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import lars_path_gram
from test_solvers import quadratics, quick

from dasksdr._fitting.sparse.engine import Engine, Solved
from dasksdr._fitting.sparse.grouping import Features
from dasksdr._solvers.group_lasso import GroupLasso
from dasksdr._solvers.lasso import Chart, LassoStep, Penalty
from dasksdr.metrics import subspace_distance


def plain_lasso(X, y):
    return GroupLasso(X.T @ X, X.T @ y, np.arange(X.shape[1] + 1), np.ones(X.shape[1]))


@quick
@given(quadratics(), st.booleans(), st.sampled_from([None, 1e-4, 1e-6]), st.sampled_from([1, 2]))
def test_the_lasso_step_meets_its_optimality_conditions(model, adaptive, alpha, width):
    q = model.basis.shape[1]
    columns, feature_of = np.eye(q) + 0.1 * np.eye(q, k=1), np.arange(q) // width
    chart = Chart.around(model.basis, columns, feature_of)
    step = LassoStep(chart, Penalty(alpha, adaptive), 0.002, np.ones(feature_of[-1] + 1))
    proposal = step(model)
    parts = (np.split(a, step.starts[1:-1]) for a in (step.solution, step.gradient()[chart.free]))
    for b, pull, weight in zip(*parts, step.weights, strict=True):
        penalty = 0 if adaptive else step.alpha * weight
        if b.any():
            assert_allclose(pull, penalty * b / np.linalg.norm(b), rtol=1e-4, atol=1e-5)
        elif not adaptive:
            assert np.linalg.norm(pull) <= penalty * (1 + 1e-4)
    assert_allclose(step.coefficients[:, chart.anchors], np.eye(len(proposal)))
    assert subspace_distance(proposal, step.coefficients @ chart.root) < 1e-10


@quick
@given(quadratics())
def test_the_chart_turns_changes_of_coefficients_into_changes_of_the_basis(model):
    q = model.basis.shape[1]
    chart = Chart.around(model.basis, np.eye(q) + 0.2 * np.eye(q, k=1), np.arange(q))
    nudge = 1e-7 * np.random.default_rng(0).normal(size=model.basis.shape)
    moved = (chart.coefficients(model.basis) + nudge) @ chart.root
    predicted = model.basis + (chart.jacobian(model.basis) @ nudge.ravel()).reshape(nudge.shape)
    assert subspace_distance(moved, predicted) < 1e-11


def test_the_lasso_on_smooth_spectra_is_that_of_least_angle_regression():
    rng = np.random.default_rng(0)
    peaks = np.exp(-(np.subtract.outer(np.linspace(0, 1, 8), np.linspace(0, 1, 60)) ** 2) / 0.1)
    X = rng.normal(size=(100, 8)) @ peaks + 1e-3 * rng.normal(size=(100, 60))
    lasso = plain_lasso(X, X[:, 20] - X[:, 25] + 0.01 * rng.normal(size=100))
    knots, _, path = lars_path_gram(lasso.target, lasso.gram, n_samples=1, method="lasso")
    for penalty, expected in zip(knots[1:40:6], path.T[1:40:6], strict=True):
        assert_allclose(lasso.solve(penalty), expected, atol=1e-3)


def test_the_degrees_of_freedom_are_the_divergence_of_the_fit():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 9)), rng.normal(size=30)

    def lasso(y):
        return GroupLasso(X.T @ X, X.T @ y, np.array([0, 1, 5, 6, 9]), np.array([0, 2, 1, 1.5]))

    solution = lasso(y).solve(2.0)
    moved = np.array([lasso(y + 1e-3 * row).solve(2.0) for row in np.eye(30)])
    assert_allclose(lasso(y).freedom(solution, 2.0), np.vdot(X, moved - solution) / 1e-3, rtol=1e-2)


@pytest.mark.parametrize(("capacity", "complete"), [(300, True), (10, False)])
def test_the_engine_ends_at_the_solution_on_all_the_features(capacity, complete):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 300)) + rng.normal(size=(100, 1))
    y = X[:, :20] @ rng.normal(size=20)

    def solve(working):
        solution = np.zeros(300)
        solution[working] = plain_lasso(X[:, working], y).solve(60.0)
        return Solved(solution, np.abs((y - X @ solution) @ X) / 60)

    engine = Engine(Features(np.arange(300), np.zeros(300), np.ones(300)), capacity, growth=4)
    grown = engine.run(solve, np.array([299]))
    assert grown.complete == complete
    assert len(grown.working) <= min(capacity, 150)
    assert np.allclose(grown.fit, plain_lasso(X, y).solve(60.0), atol=1e-5) == complete
