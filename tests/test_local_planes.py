"""The linear-time kernels against sums over all pairs of rows."""

from dataclasses import replace

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dasksdr._blocks.kernel.binning import Binning
from dasksdr._blocks.kernel.grid import Extent
from dasksdr._blocks.kernel.planes import RIDGE_ROWS, Products
from dasksdr._blocks.predictor import Sample
from dasksdr._fitting.kernel.methods import LocalFits, mave_hessian, mave_score

quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def node_shares(grid, indices):
    """(nodes, n)"""
    nodes, shares = grid.place(indices)
    n = indices.shape[1]
    binning = np.zeros((grid.size, n))
    np.add.at(binning, (nodes, np.broadcast_to(np.arange(n), nodes.shape)), shares)
    return binning


def kernel_matrix(grid, indices):
    shares = node_shares(grid, indices)
    return shares.T @ grid.blur(shares)


def make_rows(seed, n, p, d, k):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.7, 1.7, (p, n))
    y = np.sin(rng.normal(size=(k, d)) @ x[:d]) + 0.2 * rng.normal(size=(k, n))
    return Sample(x, x[:0], None, y, rng.uniform(0.5, 2, n))


def binning_of(rows, d, bandwidth, kind=Products.of_indices):
    """On the first d features."""
    (p, k), grid = (
        (len(rows.x), len(rows.y)),
        Extent.of(rows.x[:d]).grid(np.full(d, bandwidth), 500),
    )
    return Binning(grid, kind(d, k, p - d), np.eye(p), np.linspace(1, 0.5, k)[:, None])


@quick
@given(st.integers(0, 99), st.integers(1, 8), st.floats(0.1, 2), st.sampled_from([100, 5_000]))
def test_the_kernel_is_symmetric_and_shares_out_each_row(seed, d, bandwidth, max_nodes):
    indices = np.random.default_rng(seed).standard_t(2, (d, 60))
    grid = Extent.of(indices).grid(np.full(d, bandwidth), max_nodes)
    kernel, placement = kernel_matrix(grid, indices), grid.place(indices)
    assert grid.size <= max(max_nodes, 3**6)
    assert placement.shares.min() >= 0
    assert_allclose(placement.shares.sum(axis=0), 1)
    assert_allclose(kernel, kernel.T, atol=1e-14)
    table = np.random.default_rng(0).normal(size=(grid.size, 3))
    assert_allclose(placement.gather(table), node_shares(grid, indices).T @ table, atol=1e-12)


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
def test_planes_loss_and_score_follow_the_papers_equations(seed, d, spare, k, full):
    rows = make_rows(seed, 250, d + spare, d, k)
    binning = binning_of(rows, d, 0.3 + 0.25 * d, Products.of_all if full else Products.of_indices)
    grid, fits = binning.grid, LocalFits(binning, binning([rows]))
    shares = node_shares(grid, rows.x[:d])
    regressors, spread = rows.x[: None if full else d].T, grid.bandwidth[0]
    planes = binning.products.planes(fits.sums, spread, fits.planes if full else None)

    loss, score = 0, np.zeros((d, d + spare))
    for at, kernel in enumerate(grid.blur(shares)[fits.nodes] * rows.weight):
        ridge = RIDGE_ROWS * spread**2 * (kernel @ rows.weight) / kernel.sum()
        share = fits.planes.trust[at] * (shares[fits.nodes[at]] @ rows.weight) / kernel.sum()
        for j, y in enumerate(rows.y * binning.scale):
            level, slope = naive.local_plane(rows.x[:d].T, y, 0, kernel, ridge)
            residual = y - level - slope @ rows.x[:d]
            change = naive.local_plane(regressors, residual, 0, kernel, ridge)[1] * full
            assert_allclose(planes.slopes[at, j, :d], slope + change[:d], atol=1e-7)
            assert_allclose(planes.slopes[at, j, d:], change[d:], atol=1e-7)
            loss += share * kernel @ residual**2
            score[:, d:] += share * np.outer(slope, rows.x[d:] @ (kernel * residual))

    assert fits.trusted > 0.9
    assert_allclose(fits.loss * fits.trusted, loss)
    assert_allclose(mave_score(fits), score, atol=1e-8)


@quick
@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 299))
def test_binned_sums_add_across_any_split(seed, d, cut):
    rows = make_rows(seed, 300, 6, d, 2)
    binning, parts = binning_of(rows, d, 0.5), [rows.take(slice(cut)), rows.take(slice(cut, None))]
    whole = binning([rows])
    assert_allclose(sum(binning([part]) for part in parts), whole, atol=1e-11)
    terms = np.vstack([rows.x[:d], rows.y * binning.scale, rows.x[d:]])
    by_row = binning.products.by_row(terms, rows.weight)
    assert_allclose(node_shares(binning.grid, rows.x[:d]) @ by_row, whole, atol=1e-11)


def test_a_row_with_no_neighbours_is_not_trusted():
    x = np.append(np.random.default_rng(0).normal(size=300), 40)[None]
    rows = Sample(x, x[:0], None, x**2, np.ones(301))
    binning = binning_of(rows, 1, 0.1)
    fits = LocalFits(binning, binning([rows]))
    trust = fits.planes.trust @ node_shares(binning.grid, x)[fits.nodes]
    assert trust[-1] < 1e-12
    assert np.median(trust) > 0.99


def test_maves_sums_are_those_of_the_paper():
    rows = make_rows(0, 2_000, 4, 2, 1)
    # So that there is a step to take.
    rows = replace(rows, y=rows.y + 0.3 * rows.x[2], weight=np.ones(2_000))
    binning = binning_of(rows, 2, 0.27)
    fits = LocalFits(binning, binning([rows]))
    G, H = naive.mave_sums(rows.x.T, rows.y[0], np.eye(4, 2), 0.27)
    free = np.ix_(*[[2, 3, 6, 7]] * 2)
    residual = (G - H @ np.eye(2, 4).ravel())[free[0].ravel()]
    assert_allclose(mave_score(fits)[:, 2:].ravel(), residual, atol=0.1 * np.abs(residual).max())
    # Centring on the local mean instead of on row j halves H and leaves the fixed point.
    assert_allclose(2 * mave_hessian(fits, rows)[free], H[free], atol=0.1 * H.max())
