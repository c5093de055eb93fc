"""Each step on random quadratics, and the loop around them."""

from dataclasses import replace
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dasksdr._fitting.index.loop import Move, Stopping, descend
from dasksdr._solvers.admm import scaled_sums, solve_admm
from dasksdr._solvers.cayley import cayley_curve, cayley_step
from dasksdr._solvers.newton import newton_change, newton_step
from dasksdr._solvers.quadratic import Quadratic, polar
from dasksdr.metrics import subspace_distance

quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)


@st.composite
def quadratics(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    d = draw(st.integers(1, 3))
    q, n = d + draw(st.integers(2, 8)), draw(st.sampled_from([3_000, 10**6]))
    basis = polar(rng.normal(size=(d, q)) * (rng.random((d, q)) < 0.5) + np.eye(d, q))
    outside = np.kron(np.eye(d), np.eye(q) - basis.T @ basis)
    design = rng.normal(size=(200, d * q)) * np.repeat(rng.uniform(0.3, 1, d), q) @ outside
    design *= np.sqrt(n / 200)
    return Quadratic(basis, (rng.normal(size=200) @ design).reshape(d, q), design.T @ design, 1.0)


@quick
@given(quadratics())
def test_newton_zeroes_the_score(model):
    change = newton_change(model)
    assert_allclose(model.damped_hessian() @ change.ravel(), model.score.ravel(), atol=1e-6)
    assert_allclose(change @ model.basis.T, 0, atol=1e-12)
    assert model.gain(change) > 0


@quick
@given(quadratics(), st.floats(1e-4, 10))
def test_the_low_rank_cayley_curve_is_the_papers(model, length):
    gradient = np.random.default_rng(0).normal(size=model.basis.shape)
    moved = cayley_curve(model.basis, gradient, length)
    assert_allclose(moved, naive.cayley(model.basis.T, gradient.T, length).T, atol=1e-10)
    assert_allclose(moved @ moved.T, np.eye(len(moved)), atol=1e-10)


@quick
@given(quadratics())
def test_cayley_and_newton_take_the_same_step(model):
    newton, cayley = newton_step(model), cayley_step(model)
    assert_allclose(cayley @ cayley.T, np.eye(len(cayley)), atol=1e-12)
    assert subspace_distance(cayley, newton) < 0.05 * subspace_distance(newton, model.basis)


@quick
@given(quadratics(), st.sampled_from([0.01, 1.0, 5.0]))
def test_admm_ends_at_a_stationary_point(model, rho):
    B, A, theta = solve_admm(model, rho, reduction=1e-8)
    G, H = scaled_sums(model)
    gradient = (H @ B.ravel() - G).reshape(B.shape)
    tolerance = 1e-3 * np.linalg.norm(A - model.basis)
    assert_allclose(A @ A.T, np.eye(len(A)), atol=1e-12)
    assert_allclose(A, B, atol=tolerance)
    assert_allclose(gradient, theta, atol=tolerance)
    # What is left of the gradient is normal to the orthonormal matrices.
    assert_allclose(gradient, (gradient @ A.T + A @ gradient.T) / 2 @ A, atol=tolerance)


@quick
@given(quadratics(), st.floats(0.4, 5))
def test_a_secant_corrects_the_curvature_along_it(model, factor):
    change = newton_change(model)
    fall = factor * (model.hessian @ change.ravel()).reshape(change.shape)
    corrected = model.corrected([(change, fall)])
    assert_allclose(corrected.curvature(change), factor * model.curvature(change))


@pytest.mark.parametrize(
    ("hessian_error", "rough"), [(1.0, False), (0.1, True), (0.4, True), (1.0, True), (3.0, True)]
)
def test_the_loop_converges_with_a_hessian_that_would_make_newton_diverge(hessian_error, rough):
    target, n = polar(np.array([[1.0, 0.3, -0.2, 0.1]])), 1e5

    def evaluate(basis, *_):
        outside = np.eye(4) - basis.T @ basis
        score = n * (basis @ target.T) @ target @ outside
        model = Quadratic(basis, score, n * outside * hessian_error, 1.0)
        loss = n * (2 - (basis @ target.T).item() ** 2)
        return SimpleNamespace(
            model=model, loss=loss, n_rows=n, rough=rough, move=lambda basis, _: Move(basis)
        )

    descent = descend(evaluate, newton_step, np.eye(1, 4), Stopping(15, 0.01))
    assert descent.converged
    assert subspace_distance(descent.point, target) < 0.1 * np.sqrt(6 / n)
    assert not descend(evaluate, newton_step, np.eye(1, 4), Stopping(1, 0.01)).converged


def test_damping_shortens_the_step():
    model = Quadratic(np.eye(1, 3), np.array([[0, 50.0, 0]]), np.diag([0, 1e3, 1e3]), 1e-9)
    assert_allclose(newton_change(replace(model, damping=1e3)), newton_change(model) / 2)
