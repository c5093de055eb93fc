"""Refined OPG (Xia et al. 2002): regress on all the features near each value of the indices."""

import numpy as np

from .._blocks.grid import Extent, Grid
from .._blocks.link import Link
from .._blocks.local_linear import fit_at_means, n_moments
from .._blocks.mave import node_trust
from .._blocks.round import GradientRound
from .._blocks.terms import Wanted
from .._solvers.newton import newton_step
from .._solvers.quadratic import Quadratic
from .descent import Evaluation, descend
from .plan import Fit, finish
from .problem import MAX_GRID_VALUES, projection
from .reading import Reader
from .tuning import link_fit

# A node needs enough rows for q slopes, not just d: this many for each, on average.
ROWS_PER_SLOPE = 2
# Even without noise, the gradients are only this exact against the variance of y.
MIN_NOISE = 1e-8


def opg_rounds(reader: Reader) -> Fit:
    """Each round is one step of the power method on the gradients' mean outer product."""
    found, tuned, settings = reader.found, reader.tuned, reader.settings
    problem, (d, q) = tuned.problem, tuned.basis.shape
    whitening, emphasis = problem.whitening, problem.sample.emphasis
    max_nodes = MAX_GRID_VALUES // n_moments(q, len(emphasis))
    if settings.bandwidth is None:
        max_nodes = min(max_nodes, 2**d * found.n_samples // (ROWS_PER_SLOPE * (q + 1)))
    grid = Extent.of(problem.indices(tuned.basis), found.n_samples).grid(
        reader.pooled_grid.bandwidth, max_nodes
    )
    noise = problem.loss(link_fit(tuned)) / len(problem) + MIN_NOISE

    def evaluate(basis: np.ndarray, _: Evaluation | None) -> Evaluation:
        job = GradientRound(
            reader.preparation,
            projection(whitening, basis),
            grid,
            Wanted(),
            mean=whitening.mean,
            whiten=whitening.matrix,
            link_grid=reader.pooled_grid,
        )
        terms = job(found.pilot) if found.pilot_is_everything else reader.read(job)
        outer = gradient_products(terms.gradient_moments, grid, q, emphasis)
        within = basis @ outer @ basis.T
        outside = np.eye(q) - basis.T @ basis
        terms.curvature = within[np.triu_indices(d)]
        model = Quadratic(basis, basis @ outer @ outside, np.kron(within, outside), noise)
        # There is no loss to safeguard, so steps are judged by the score as in lagged rounds.
        return Evaluation(model, noise * terms.rows, terms, reader.pooled_grid, lagged=True)

    descent = descend(evaluate, newton_step, tuned.basis, settings.stopping)
    terms = descent.last.terms
    return finish(
        reader, descent, Link.of(reader.pooled_grid, terms.binned, terms.ranges), grid.bandwidth
    )


def gradient_products(binned: np.ndarray, grid: Grid, q: int, emphasis: np.ndarray) -> np.ndarray:
    """Σ gg' over the nodes, each counted as often as it has rows."""
    occupied = np.flatnonzero(binned[:, 0])
    sums = grid.blur(binned)[occupied]
    ridge = np.full(q, grid.bandwidth.min())
    gradients = fit_at_means(sums, q, len(emphasis), ridge).gradient
    mass = binned[occupied, 1] * node_trust(sums[:, 0], q)
    return np.einsum("k,kan,kbn->ab", emphasis, gradients * mass, gradients, optimize=True)
