"""The rounds of MAVE and OPG, on the pilot and on all the data."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._blocks.coordinates import Standardiser
from ..._blocks.kernel.binning import Binning, BinningRound
from ..._blocks.kernel.grid import BLUR_VARIANCE, Extent, Grid
from ..._blocks.kernel.planes import Products
from ..._blocks.kernel.steepness import SlopeBound
from ..._blocks.predictor import Parameters, Sample
from ..._blocks.spread import Range
from ..._solvers.linalg import complement, kron
from ..._solvers.quadratic import Quadratic, polar
from ..index.loop import Descent, Move, Progress, Stopping, descend
from ..index.problem import Problem, State
from ..index.settings import Settings
from ..stages.plan import FLAT_BANDWIDTH
from ..survey.first_read import Survey
from .methods import LocalFits, mave_hessian, mave_score, opg_equations
from .window import Window, cross_validate, max_nodes, shaped

Method = Literal["mave", "opg"]

# The information is spread over at least this many rows for each loading, or a tenth of them all.
ROWS_PER_LOADING = 6
# A regression on all the features needs this many rows for each slope, at the average node.
ROWS_PER_SLOPE = 2
# With less of the rows trusted than this, a bandwidth that the user fixed is a mistake.
MIN_TRUST = 0.2


class Smoothed(NamedTuple):
    """What one round learned about one basis."""

    model: Quadratic
    loss: float
    n_rows: int
    fits: LocalFits
    halves: list[np.ndarray]  # MAVE's Hessian, from each part of the pilot
    ends: Range | None = None  # after a read
    rough: bool = True

    def move(self, basis: np.ndarray, length: float) -> Move:
        return Move(basis)


@dataclass(frozen=True)
class Smoothing:
    """A method, with the kernel and the weights that its rounds keep fixed."""

    method: Method
    settings: Settings
    state: State  # of the smooth link
    pilot: Problem  # with the bound's weights
    bound: SlopeBound
    window: Window  # for the pilot's rows

    @classmethod
    def tuned(
        cls, method: Method, settings: Settings, state: State, pilot: Problem, n_rows: int
    ) -> "Smoothing":
        """On the first rows of the pilot."""
        tuning, sample = pilot.head(n_rows), pilot.sample
        directions, precision = state.parameters.directions, pilot.likelihood.precision
        basis, gradient = polar(directions), tuning.fitted(state.parameters).gradient
        rows = min(ROWS_PER_LOADING * basis.size, len(tuning) // 10)
        bound = SlopeBound(state.parameters, precision).spread_over(rows, gradient)
        if bound.binds:
            weights = np.hstack([bound(tile.x, tile.z) for tile in sample.tiles])
            pilot = pilot.with_weight(sample.weight * weights)
            tuning = pilot.head(n_rows)
        if settings.bandwidth is None and not state.parameters.is_flat:
            gradient = basis @ directions.T @ gradient
            window = shaped(basis, gradient, precision * tuning.sample.weight)
            growth = len(pilot) / len(tuning) * tuning.design_effect / pilot.design_effect
            window = cross_validate(tuning, window).for_more_rows(growth)
        else:
            window = Window(basis, np.full(len(basis), settings.bandwidth or FLAT_BANDWIDTH))
        return cls(method, settings, state, pilot, bound, window)

    def on_pilot(self, stopping: Stopping) -> Descent[Smoothed]:
        grid, rows = self._grid(self.window, len(self.pilot)), self.pilot.sample

        def evaluate(basis: np.ndarray, *_: Any) -> Smoothed:
            binning = self._binning(grid, basis)
            return self._smoothed(LocalFits(binning, binning(rows.tiles)), len(rows), [rows])

        return descend(evaluate, self.settings.step, self.window.basis, stopping)

    def by_reads(
        self, found: Survey, standardise: Standardiser, start: np.ndarray
    ) -> Descent[Smoothed]:
        """A read gives the exact score at a basis. The pilot's rows give the Hessian."""
        pilot, window = self.pilot, self.window._replace(basis=start)
        if self.settings.bandwidth is None:
            growth = found.n_samples / pilot.effect_at(found.n_samples)
            window = window.for_more_rows(growth * pilot.design_effect / len(pilot))
        grid = self._grid(window, found.n_samples)
        standardise = replace(standardise, fitted_weights=self.bound if self.bound.binds else None)
        halves = [pilot.sample.take(rows) for rows in np.s_[: len(pilot) // 2, len(pilot) // 2 :]]

        def evaluate(basis: np.ndarray, _: Smoothed | None, rounds: list[Progress]) -> Smoothed:
            self.settings.announce(f"round {len(rounds) + 1}")
            binning, axes = self._binning(grid, basis), turned(self.state, basis).directions
            read: Any = found.rows.reduce(BinningRound(standardise, binning, axes), name="round")
            smoothed = self._smoothed(LocalFits(binning, read.sums), found.n_samples, halves)
            return smoothed._replace(ends=read.ends)

        measure = partial(self._contraction, halves) if self.method == "mave" else None
        return descend(evaluate, self.settings.step, start, self.settings.stopping, measure)

    def _contraction(self, halves: list[Sample], last: Smoothed, basis: np.ndarray) -> float:
        """The share of MAVE's step to `basis` that a further read would still find.

        The Hessian has a sampling error, which the difference between the pilot's halves shows. And
        it is the score's slope only at the start, and only if the model is exact. So each half
        compares the fall in its score with that slope. Their product cancels their own noise.
        """
        model, start = last.model, last.model.basis
        grid, link = self._grid(self.window, len(self.pilot)), turned(self.state, start)
        change = model.tangent(basis - start)

        def fall(rows: Sample, share: float) -> np.ndarray:
            ends = (self._binning(grid, at) for at in (start, polar(start + share * change)))
            before, after = (mave_score(LocalFits(end, end(rows.tiles))) for end in ends)
            growth = last.fits.mass.sum() / rows.weight.sum()
            return model.tangent(before - after).ravel() * growth / share

        exact = (replace(rows, y=self.pilot.with_sample(rows).eta(link)) for rows in halves)
        missed = [fall(rows, 1) - fall(e, 0.1) for rows, e in zip(halves, exact, strict=True)]
        sampling = (last.halves[0] - last.halves[1]) @ change.ravel()
        inverse = np.linalg.inv(model.damped_hessian())
        left = sampling @ inverse @ sampling + max(missed[0] @ inverse @ missed[1], 0)
        return float(np.sqrt(left / (model.curvature(change) + 1e-300)))

    def _products(self, basis: np.ndarray) -> Products:
        (d, q), kind = basis.shape, Products.of_all if self.method == "opg" else Products.of_indices
        return kind(d, self.pilot.n_outputs, q - d)

    def _grid(self, window: Window, n_rows: int) -> Grid:
        (d, q), extent = window.basis.shape, Extent.of(window.basis @ self.pilot.sample.x, n_rows)
        most = max_nodes(self._products(window.basis), n_rows)
        if self.method == "mave" or self.settings.bandwidth is not None:
            return extent.grid(window.bandwidth, most)
        # It is the rows under the kernel that OPG needs, so a coarser grid is blurred no less.
        most = min(most, 2**d * n_rows // (ROWS_PER_SLOPE * (q + 1)))
        return replace(extent.grid(window.bandwidth, most), blur_variance=BLUR_VARIANCE)

    def _binning(self, grid: Grid, basis: np.ndarray) -> Binning:
        frame = np.vstack([basis, complement(basis.T).T])
        return Binning(grid, self._products(basis), frame, np.sqrt(self.pilot.likelihood.precision))

    def _smoothed(self, fits: LocalFits, n_rows: int, parts: list[Sample]) -> Smoothed:
        if self.settings.bandwidth is not None and fits.trusted < MIN_TRUST:
            raise ValueError(
                f"With bandwidth={self.settings.bandwidth}, most rows have too few neighbours to "
                "smooth. Use a larger one, or 'auto'."
            )
        basis, others, loss = fits.binning.basis, fits.binning.others, fits.loss
        if self.method == "opg":
            hessians, (score, hessian) = [], opg_equations(fits)
        else:
            growth = fits.mass.sum() / self.pilot.sample.weight.sum()
            hessians = [growth * mave_hessian(fits, rows) for rows in parts]
            score, hessian = mave_score(fits), np.sum(hessians, axis=0)
        # With little noise, the planes' lack of fit is what limits the accuracy.
        dispersion = max(self.state.dispersion, loss / n_rows / self.pilot.n_outputs)
        if self.pilot.loading_precision is not None:
            pull = dispersion * self.pilot.loading_precision @ others.T @ others
            score = score - basis @ pull
            hessian = hessian + kron(np.eye(len(basis)), others.T @ others @ pull)
        return Smoothed(Quadratic(basis, score, hessian, dispersion), loss, n_rows, fits, hessians)


def turned(state: State, basis: np.ndarray) -> Parameters:
    """The smooth link, with its axes turned into this subspace."""
    directions = state.parameters.directions @ basis.T @ basis
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return replace(state.parameters, directions=directions)
