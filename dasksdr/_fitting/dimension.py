"""Choose the number of indices: add one for as long as it predicts better than chance would."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from .._blocks.grid import MAX_RESOLVED_AXES
from .._blocks.local_linear import LocalFit
from .problem import Problem
from .search import search
from .settings import Settings
from .tuning import link_fit, settle

LEVEL = 0.025
# A useless index still gains about 2 noise variances for each coefficient, since the coefficients
# are not left out with the row. Searching for the best of many local optima gains some more.
OPTIMISM = 2.5
# On many rows tiny gains are significant. A further index must also gain this share of the variance
# explained so far, or of the variance left if that is less.
MIN_GAIN = 0.002


class Candidate(NamedTuple):
    basis: np.ndarray
    fit: LocalFit


def choose_dimension(
    problem: Problem, settings: Settings, selection_cost: float = 0.0
) -> tuple[np.ndarray, pd.DataFrame]:
    """The basis for the chosen d, and the evidence for every d that was tried.

    `selection_cost` is the optimism, in noise variances, of features that were picked from many.
    """
    sample, q = problem.sample, problem.whitening.matrix.shape[1]
    centred = sample.y - np.average(sample.y, axis=1, weights=sample.weight, keepdims=True)
    no_link = LocalFit(centred, np.empty((len(centred), 0, len(sample))), np.ones(len(sample)))
    chosen, total = Candidate(np.empty((0, q)), no_link), problem.loss(no_link)
    evidence = [(0, 0.0, np.nan, np.nan, np.nan)]
    for d in range(1, min(q, MAX_RESOLVED_AXES) + 1):
        settings.announce(f"trying {d} direction(s)")
        start = search(problem, d, chosen.basis if d > 1 else None).basis
        tuned, _ = settle(problem, start, replace(settings, bandwidth=None))
        candidate = Candidate(tuned.basis, link_fit(tuned))
        optimism = OPTIMISM * (q - d) + selection_cost
        gain, stderr = _compare(problem, chosen.fit, candidate.fit, optimism)
        p_value = ndtr(-gain / stderr)
        evidence.append(
            (d, 1 - problem.loss(candidate.fit) / total, gain / total, stderr / total, p_value)
        )
        explained = evidence[-2][1]
        if p_value > LEVEL or gain / total < MIN_GAIN * min(explained, 1 - explained):
            break
        chosen = candidate
    columns = ["n_components", "r2", "gain", "stderr", "p_value"]
    return chosen.basis, pd.DataFrame(evidence, columns=columns).set_index("n_components")


def _compare(
    problem: Problem, smaller: LocalFit, larger: LocalFit, optimism: float
) -> tuple[float, float]:
    """The paired fall in leave-one-out loss, less its optimism, and its standard error."""
    sample = problem.sample
    trust = np.minimum(smaller.trust, larger.trust)
    # A few rows where the two links part widely would hide a real gain in its standard error.
    # Capping them looks only at the predictions, so the comparison stays fair.
    gap = sample.emphasis @ np.square(smaller.residual - larger.residual) + 1e-300
    trust = trust * np.minimum(np.quantile(gap, 0.99) / gap, 1)
    losses = trust * problem.row_losses(larger)
    gains = trust * problem.row_losses(smaller) - losses
    gain = gains.sum() - optimism * losses.mean()
    if sample.groups is not None:
        gains = np.bincount(np.unique(sample.groups, return_inverse=True)[1], gains)
    return gain, np.sqrt(len(gains)) * gains.std() + 1e-12 * len(sample)
