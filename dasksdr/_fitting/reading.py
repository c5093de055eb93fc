"""Evaluate a basis on all the data, at one read each."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._blocks.grid import Grid
from .._blocks.round import PerChunkRound, PooledRound, Preparation, Round
from .._blocks.terms import Terms, Wanted, add_terms
from .bandwidth import rescale
from .calibration import Calibration
from .descent import Evaluation
from .problem import projection
from .settings import Settings
from .survey.first_read import Survey
from .tuning import Tuned

# The second round is usually the last. If the first step was under this many bandwidths, the sums
# binned before it are as good as new ones, and binning is skipped.
SMALL_MOVE = 0.3


@dataclass
class Reader:
    """Sends rounds over the data, with the tuning that the pilot gave."""

    found: Survey
    preparation: Preparation
    tuned: Tuned
    settings: Settings
    calibration: Calibration | None
    reads: int = field(default=0, init=False)
    feature_moments: Any = field(default=None, init=False)  # of a working set, over all rows

    @cached_property
    def pooled_grid(self) -> Grid:
        return self.grid_for(self.found.n_samples)

    @cached_property
    def pilot_grid(self) -> Grid:
        everything = self.found.pilot_is_everything
        return self.pooled_grid if everything else self.grid_for(len(self.tuned.problem))

    @cached_property
    def chunk_grid(self) -> Grid:
        """For the size of the chunk that the typical row is in."""
        sizes = np.array(self.found.rows.block_sizes, dtype=float)
        usable = self.found.n_samples / sizes.sum()
        return self.grid_for(max(int(usable * (sizes @ sizes) / sizes.sum()), 1))

    def grid_for(self, n_rows: int) -> Grid:
        problem, bandwidth = self.tuned.problem, self.tuned.bandwidth
        if self.settings.bandwidth is None and not (self.tuned.clustered and n_rows > len(problem)):
            bandwidth = rescale(bandwidth, len(problem), n_rows)
        return problem.grid(self.tuned.basis, bandwidth, n_rows)

    def read(self, job: Round) -> Terms:
        self.reads += 1
        self.settings.announce(f"round {self.reads}")
        return self.found.rows.reduce(job, add_terms, name="round")

    def __call__(self, basis: np.ndarray, previous: Evaluation | None) -> Evaluation:
        # The first step from the pilot is hardly ever the last, so it needs no sandwich,
        # except that the Lasso selects by the scores of clusters.
        early = previous is None and self.found.pilot.groups is None
        sandwich = self.settings.sandwich and not early and not self.needs_closing
        return self._evaluate(self._job(basis, previous, sandwich, closing=False), basis, previous)

    @property
    def needs_closing(self) -> bool:
        """Whether rounds are kept too small to carry the pooled link and the sandwich."""
        return self.settings.per_chunk or self.settings.first_chunk_hessian

    def closing(self, basis: np.ndarray, previous: Evaluation) -> Evaluation:
        """A round that gathers all that prediction and inference need."""
        job = self._job(basis, previous, self.settings.sandwich, closing=True)
        return self._evaluate(job, basis, previous)

    def _evaluate(self, job: Round, basis: np.ndarray, previous: Evaluation | None) -> Evaluation:
        terms = self.read(job)
        self.feature_moments = terms.feature_moments or self.feature_moments
        lagged = not (self.settings.per_chunk or self.found.pilot_is_everything)
        if lagged and previous is not None and terms.binned is None:
            terms.binned, terms.ranges = previous.terms.binned, previous.terms.ranges
        found = replace(self.tuned.problem, spread=None).evaluation(terms, basis, self.pooled_grid)
        found = replace(found, lagged=lagged, provisional=lagged and previous is None)
        if self.calibration is None:
            return found
        # Both of the Hessian's errors fall with the square of the bandwidth.
        narrowing = np.mean(self.pooled_grid.bandwidth / self.pilot_grid.bandwidth)
        return self.calibration.shrunk(1 if previous is None else narrowing**2)(found)

    def _job(
        self, basis: np.ndarray, previous: Evaluation | None, sandwich: bool, closing: bool
    ) -> Round:
        pilot, found = self.tuned.problem, self.found
        screened = len(pilot.whitening.mean) < len(found.mean)
        lacks_moments = found.covariance is None and not (self.reads or found.pilot_is_everything)
        one_hessian = self.settings.first_chunk_hessian and not closing
        shared: dict[str, Any] = {
            "prepare": self.preparation,
            "project": projection(pilot.whitening, basis),
            "wanted": Wanted(sandwich=sandwich, feature_moments=lacks_moments),
            "hessian_chunk": found.first_chunk if one_hessian else None,
            "feature_mean": found.mean if screened else None,
        }
        if self.settings.per_chunk:
            link_grid = self.pooled_grid if closing else None
            return PerChunkRound(
                **shared, grid=self.chunk_grid, method=pilot.method, link_grid=link_grid
            )
        if previous is None or found.pilot_is_everything:
            smoother = pilot.method.of(self.pilot_grid, pilot.placed(basis, self.pilot_grid))
            return PooledRound(**shared, grid=self.pooled_grid, smoother=smoother)
        smoother = pilot.method(self.pooled_grid, previous.terms.binned, self.preparation.emphasis)
        moved = np.linalg.norm(basis - previous.model.basis) / self.pooled_grid.bandwidth.min()
        settled = previous.provisional and moved < SMALL_MOVE
        return PooledRound(**shared, grid=self.pooled_grid, smoother=smoother, rebin=not settled)
