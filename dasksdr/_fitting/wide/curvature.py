"""A further direction, along which the residuals curve: Li's principal Hessian direction."""

import numpy as np
from scipy.linalg import eigh
from scipy.special import stdtr

from ..._blocks.predictor import Sample
from .ridge import Ridge, Solution

# The search is among this many leading directions of the span, as far as the rows allow.
WIDTHS = 4, 16, 64, 256, 1024
MIN_ROWS_PER_DIRECTION, MAX_ROWS_PER_DIRECTION = 4, 32
ENOUGH_ROWS = 10_000
# Fits may rank this many directions differently, if they curve about as much.
TIED = 3


def agreement(rows: Sample, residual: np.ndarray, prediction: np.ndarray) -> float:
    """The p-value of the test that held-out predictions (k, n) of weighted residuals are noise.

    Each pair of folds predicts each other, which doubles the variance of the sum of products.
    """
    products = (residual * prediction).sum(axis=0)
    if rows.units is not None:
        products = np.bincount(rows.units, products)
    stderr = np.sqrt(2 * len(products)) * products.std() + 1e-300
    return float(stdtr(max(len(products) - 1, 1), -products.sum() / stderr))


def principal_hessian(ridge: Ridge, solution: Solution) -> tuple[np.ndarray, float]:
    """Loadings (1, F, m), and the p-value of their curvature on held-out rows."""
    span, sample, fits = ridge.span, ridge.problem.sample, ridge.n_fits
    n, eta = len(sample), ridge.eta(solution)[0]
    most = min(span.size, max(n // MIN_ROWS_PER_DIRECTION, solution.d + 1))
    widths = sorted({min(max(width, solution.d + 1), most) for width in WIDTHS})
    residual = ridge.working(eta).residual.reshape(-1, fits, n)
    spread = 3 * residual.std(axis=2, keepdims=True)
    residual = np.clip(residual, -spread, spread) / (spread.max() + 1e-300)  # to fit in float32
    rows = slice(0, n, n // max(MAX_ROWS_PER_DIRECTION * widths[-1], ENOUGH_ROWS) + 1)
    known = solution.loadings * np.sqrt(span.variances)

    loadings = np.zeros((len(widths), TIED, fits, span.size))
    curvatures = np.zeros((len(widths), len(residual), fits, 1))
    for fit in range(fits):
        x = span.whitened(fit, widths[-1], rows).astype(np.float32)
        own = residual[:, fit, rows].astype(np.float32)
        hessians = np.array([(x * r) @ x.T - r.sum() * np.eye(len(x)) for r in own])
        for i, width in enumerate(widths):
            inside = np.linalg.qr(known[:, fit, :width].T)[0]
            parts = hessians[:, :width, :width]
            squares = (parts @ parts).sum(axis=0)
            squares -= inside @ (inside.T @ squares)
            squares -= squares @ inside @ inside.T + inside @ inside.T
            top = eigh(squares, subset_by_index=[max(width - TIED, 0), width - 1])[1].T[::-1]
            loadings[i, : len(top), fit, :width] = top / np.sqrt(span.variances[fit, :width])
            curvatures[i, :, fit, 0] = parts @ top[0] @ top[0]

    left = ridge.problem.likelihood.working(sample, ridge.held_out(eta)).residual
    p_values = []
    for tied, curvature in zip(loadings, curvatures, strict=True):
        squares = np.square(ridge.held_out(span.indices(tied[:1])))
        sizes = curvature[:, ridge.folds[0], 0]
        p_values.append(agreement(sample, left, sizes * (squares - squares.mean())))
    tied = loadings[np.argmin(p_values)]
    # One link is to serve all fits, so each turns to face the last.
    indices = span.indices(tied)
    facing = indices @ indices[0, -1] + 1e-300
    facing /= np.abs(facing).max(axis=0)
    facing /= np.linalg.norm(facing, axis=0)
    return (facing[:, :, None] * tied).sum(axis=0)[None], min(p_values) * len(widths)
