"""Choose the number of indices: add one for as long as it predicts better than chance would."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr

from .._blocks.grid import MAX_RESOLVED_AXES
from .._blocks.local_linear import LocalFit
from .._blocks.terms import Wanted
from .._data.graph.block import Block
from .problem import Problem
from .search import search
from .settings import Settings
from .spectral.rank_tests import IndexedSample
from .spectral.spectrum import MomentMethod, sample_spectrum
from .tuning import Tuned, improve, link_fit, settle, tune

LEVEL, CLASS_LEVEL = 0.025, 0.005
# A useless index still gains about 2 noise variances for each coefficient, since the coefficients
# are not left out with the row. Searching for the best of many local optima gains some more.
OPTIMISM = 2.5
# On many rows tiny gains are significant. A further index must also gain this share of the variance
# explained so far, or of the variance left if that is less.
MIN_GAIN = 0.005
# The shares of rows that count in full in a comparison, and in a second one for a heavy-tailed y.
UNCAPPED_SHARES = 0.99, 0.9


def choose_dimension(
    problem: Problem, settings: Settings, selection_cost: float = 0.0
) -> tuple[np.ndarray, pd.DataFrame]:
    """The basis for the chosen d, and the evidence for every d that was tried.

    `selection_cost` is the optimism, in noise variances, of features that were picked from many.
    """
    settings = replace(settings, bandwidth=None, variance="auto")
    sample, q = problem.sample, problem.whitening.matrix.shape[1]
    centred = sample.y - np.average(sample.y, axis=1, weights=sample.weight, keepdims=True)
    no_link = LocalFit(centred, np.empty((len(centred), 0, len(sample))), np.ones(len(sample)))
    basis, fit, weighted = np.empty((0, q)), no_link, problem
    evidence = [(0, 0.0, np.nan, np.nan, np.nan)]
    for d in range(1, min(q, MAX_RESOLVED_AXES) + 1):
        settings.announce(f"trying {d} direction(s)")
        # Both links are judged under the smaller one's weights. Without them, a few noisy or steep
        # rows would set its basis, and a further index would gain by making up for that.
        start = search(weighted, d, basis if d > 1 else None).basis
        larger = settle(weighted, start, settings)[0]
        larger_fit = _held_out_fit(larger)
        # The noise variance is itself too low by what the coefficients have taken from it.
        spare_rows = len(sample) - 2 * d * (q - d) - selection_cost
        optimism = (OPTIMISM * (q - d) + selection_cost) * len(sample) / max(spare_rows, 1)
        optimism *= _design_effect(larger)
        for uncapped in UNCAPPED_SHARES:
            gain, stderr = _compare(weighted, fit, larger_fit, optimism, uncapped)
            if ndtr(-gain / stderr) <= LEVEL:
                break
        gain = gain if spare_rows > 0 else min(gain, 0.0)
        total, p_value = weighted.loss(no_link), ndtr(-gain / stderr)
        if d == 1 and p_value > LEVEL and (classes_differ := _class_test(problem)) < CLASS_LEVEL:
            p_value = classes_differ
        r2 = 1 - problem.loss(larger_fit) / problem.loss(no_link)
        evidence.append((d, r2, gain / total, stderr / total, p_value))
        left = weighted.loss(fit)
        if p_value > LEVEL or (d > 1 and gain < MIN_GAIN * min(left, total - left)):
            break
        chosen, _ = improve(tune(problem, larger.basis, settings), settings)
        basis, fit = chosen.basis, _held_out_fit(chosen)
        weighted = problem.reweighted(chosen.problem.sample.weight / sample.weight)
    columns = ["n_components", "r2", "gain", "stderr", "p_value"]
    return basis, pd.DataFrame(evidence, columns=columns).set_index("n_components")


def _held_out_fit(tuned: Tuned) -> LocalFit:
    if tuned.problem.sample.groups is None:
        return link_fit(tuned)
    grid = tuned.problem.grid(tuned.basis, tuned.bandwidth)
    return tuned.problem.fit_across_clusters(tuned.basis, grid)


def _design_effect(tuned: Tuned) -> float:
    """How many times more noise a coefficient fits because the rows are clustered."""
    if tuned.problem.sample.groups is None:
        return 1.0
    grid = tuned.problem.grid(tuned.basis, tuned.bandwidth)
    model = tuned.problem.evaluate(tuned.basis, grid, Wanted(sandwich=True)).model
    assert model.cluster_scores is not None
    gains = np.vdot(
        model.cluster_scores.T, np.linalg.solve(model.damped_hessian(), model.cluster_scores.T)
    )
    return max(float(gains) / (model.dispersion * max(model.n_free, 1)), 1.0)


def _class_test(problem: Problem) -> float:
    """For a y of two values, the p-value for its classes having the same mean of x; otherwise 1.

    When one class is rare, a gain in squared error is far harder to show than this.
    """
    sample = problem.sample
    y = sample.y[0]
    if (
        sample.groups is not None
        or not np.all((y == y.min()) | (y == y.max()))
        or y.min() == y.max()
    ):
        return 1.0
    rows = Block(sample.x, y[:, None], sample.weight)
    method = MomentMethod(2, second_order=False)
    encode = method.encoder(rows)
    indexed = IndexedSample.of(rows, None, sample_spectrum(rows, method, encode))
    return next(indexed.tests(method, encode, range(1))).p_value


def _compare(
    problem: Problem, smaller: LocalFit, larger: LocalFit, optimism: float, uncapped: float
) -> tuple[float, float]:
    """The paired fall in leave-one-out loss, less its optimism, and its standard error."""
    sample = problem.sample
    trust = np.minimum(smaller.trust, larger.trust)
    # A few rows where the two links part widely would hide a real gain in its standard error.
    # Capping them looks only at the predictions, so the comparison stays fair.
    gap = sample.emphasis @ np.square(smaller.residual - larger.residual) + 1e-300
    trust = trust * np.minimum(np.quantile(gap, uncapped) / gap, 1)
    losses = trust * problem.row_losses(larger)
    gains = trust * problem.row_losses(smaller) - losses
    gain = gains.sum() - optimism * losses.mean()
    if sample.groups is not None:
        gains = np.bincount(np.unique(sample.groups, return_inverse=True)[1], gains)
    return gain, np.sqrt(len(gains)) * gains.std() + 1e-12 * len(sample)
