"""The linear-time kernels against sums over all pairs of rows."""

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dasksdr._blocks.grid import Extent
from dasksdr._blocks.local_linear import RIDGE_ROWS
from dasksdr._blocks.mave import MaveSmoother
from dasksdr._blocks.products import kronecker_sum
from dasksdr._blocks.sample import Sample
from dasksdr._blocks.smoother import Smoother, bin_tiles, place
from dasksdr._blocks.terms import Wanted

quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def kernel_matrix(grid, indices):
    nodes, shares, _ = grid.place(indices)
    n = indices.shape[1]
    binning = np.zeros((grid.size, n))
    np.add.at(binning, (nodes, np.broadcast_to(np.arange(n), nodes.shape)), shares)
    return binning.T @ grid.blur(binning)


def make_tile(seed, n, p, d, k, bandwidth, groups=None):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, (n, p)) + 5
    indices = np.ascontiguousarray(X[:, :d].T - 5)
    y = np.sin(rng.normal(size=(k, d)) @ indices) + 0.2 * rng.normal(size=(k, n))
    rows = Sample(X, y, rng.uniform(0.5, 2, n), rng.uniform(0.5, 1, k), groups)
    grid = Extent.of(indices).grid(np.full(d, bandwidth), 5_000)
    return grid, place(grid, rows, indices)


@quick
@given(st.integers(0, 99), st.integers(1, 8), st.floats(0.1, 2), st.sampled_from([100, 5_000]))
def test_the_kernel_is_symmetric_and_knows_each_rows_own_weight(seed, d, bandwidth, max_nodes):
    indices = np.random.default_rng(seed).standard_t(2, (d, 60))
    grid = Extent.of(indices).grid(np.full(d, bandwidth), max_nodes)
    kernel, placement = kernel_matrix(grid, indices), grid.place(indices)
    assert grid.size <= max(max_nodes, 3**6)
    assert placement.shares.min() >= 0
    assert_allclose(placement.shares.sum(axis=0), 1)
    assert_allclose(kernel, kernel.T, atol=1e-14)
    assert_allclose(kernel.diagonal(), placement.own)


@pytest.mark.parametrize("max_nodes", [10_000, 40])
def test_the_bandwidth_is_the_kernels_standard_deviation(max_nodes):
    indices = np.linspace(-1, 1, 801)[None] * 1.6
    grid = Extent.of(indices).grid(np.array([0.06]), max_nodes)
    kernel, offsets = kernel_matrix(grid, indices)[360:440], indices - indices.T[360:440]
    spread = np.sqrt((kernel * offsets**2).sum() / kernel.sum()) / abs(grid.scale)
    assert_allclose(spread, grid.bandwidth, rtol=0.03)
    assert_allclose(grid.bandwidth, 0.06)


@quick
@given(st.integers(0, 99), st.integers(1, 4), st.integers(0, 3), st.integers(1, 3), st.booleans())
def test_score_hessian_and_sandwich_follow_the_papers_equations(seed, d, spare, k, clustered):
    n, p = 250, d + spare
    groups = np.arange(n, dtype=np.uint64) % 7 if clustered else None
    grid, tile = make_tile(seed, n, p, d, k, 0.3 + 0.25 * d, groups)
    rows, kernel = tile.rows, kernel_matrix(grid, tile.indices)
    trust = Smoother.of(grid, [tile]).fit(tile).trust
    terms = Smoother.own_terms(grid, [tile], Wanted(sandwich=True))

    ridges = np.outer(kernel @ rows.weight / kernel.sum(axis=1), RIDGE_ROWS * grid.bandwidth**2)
    scores, hessian, loss = np.zeros((n, d * p)), 0, 0
    for y, emphasis in zip(rows.y, rows.emphasis, strict=True):
        r, g, centred = naive.row_terms(rows.x, y, tile.indices.T, rows.weight, kernel, ridges)
        design = (g[:, :, None] * centred[:, None]).reshape(n, -1)
        w = rows.weight * trust * emphasis
        scores += design * (w * r)[:, None]
        hessian, loss = hessian + design.T * w @ design, loss + w @ r**2

    assert trust.mean() > 0.9
    assert_allclose(terms.loss, loss)
    assert_allclose(terms.score.ravel(), scores.sum(axis=0), atol=1e-8)
    assert_allclose(kronecker_sum(terms.hessian, d, np.eye(p)), hessian, atol=1e-8)
    if clustered:
        expected = [scores[groups == group].sum(axis=0) for group in range(7)]
        assert_allclose(terms.group_scores.scores.reshape(7, -1), expected, atol=1e-8)
    else:
        assert_allclose(kronecker_sum(terms.meat, d, np.eye(p)), scores.T @ scores, atol=1e-8)


@quick
@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 299))
def test_binned_sums_add_across_any_split(seed, d, cut):
    grid, tile = make_tile(seed, 300, 6, d, 2, 0.5)
    parts = [
        place(grid, tile.rows.take(rows), np.ascontiguousarray(tile.indices[:, rows]))
        for rows in (slice(cut), slice(cut, None))
    ]
    separately = sum(bin_tiles(grid, [part], with_features=True) for part in parts)
    assert_allclose(separately, bin_tiles(grid, [tile], with_features=True), atol=1e-11)


def test_a_row_with_no_neighbours_is_not_trusted():
    indices = np.append(np.random.default_rng(0).normal(size=300), 40)[None]
    rows = Sample(indices.T.copy(), indices**2, np.ones(301), np.ones(1))
    grid = Extent.of(indices).grid(np.array([0.1]), 1_000)
    tile = place(grid, rows, indices)
    trust = Smoother.of(grid, [tile]).fit(tile).trust
    assert trust[-1] < 1e-12
    assert np.median(trust) > 0.99


def test_maves_sums_are_those_of_the_paper():
    grid, tile = make_tile(0, 2_000, 4, 2, 1, 0.27)
    X, (y,) = tile.rows.x, tile.rows.y
    y = y + 0.3 * X[:, 2]  # so that there is a step to take
    rows = Sample(X, y[None], np.ones(len(y)), np.ones(1))
    terms = MaveSmoother.own_terms(grid, [place(grid, rows, tile.indices)], Wanted())
    G, H = naive.mave_sums(X, y, np.eye(4, 2), 0.27)
    free = np.ix_(*[[2, 3, 6, 7]] * 2)
    residual = (G - H @ np.eye(2, 4).ravel())[free[0].ravel()]
    assert_allclose(terms.score[:, 2:].ravel(), residual, atol=0.1 * np.abs(residual).max())
    # Centring on the local mean instead of on row j halves H and leaves the fixed point.
    assert_allclose(
        2 * kronecker_sum(terms.hessian, 2, np.eye(4))[free], H[free], atol=0.1 * H.max()
    )
