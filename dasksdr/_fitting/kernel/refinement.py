"""Take the directions of the smooth link to the solution of a kernel method's own equations.

The smooth link also supplies what is not part of such a method: the units, the number of
directions, and the predictions.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..._blocks.kernel.binning import Binning, BinningRound, bounded, row_information
from ..._blocks.kernel.grid import Extent, Grid
from ..._blocks.predictor import Parameters
from ..._solvers.quadratic import Quadratic, leading, polar
from ..index.linalg import complement, kron
from ..index.loop import Descent, Move, Record, Stopping, descend
from ..index.plan import Fit, conclude, fit_index_model, tune
from ..index.preparation import prepare
from ..index.problem import Problem, State
from ..index.rounds import PILOT_TOL, Finished, Reader
from ..index.settings import Settings
from ..selection.choice import choose_model
from ..selection.smoothness import retune
from ..survey.first_read import Survey
from .methods import LocalFits, Method, mave_hessian
from .window import Window, cross_validate, max_nodes, shaped

# The information is spread over at least this many rows for each loading, and a tenth at most.
ROWS_PER_LOADING = int(os.environ.get("RL", 6))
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
    link: Finished | None = None  # the smooth link's part of a read

    @property
    def rough(self) -> bool:
        return True

    def move(self, basis: np.ndarray, length: float) -> Move:
        return Move(basis)


def fit_kernel_model(found: Survey, settings: Settings, method: Method) -> Fit:
    prepared = prepare(found, settings, settings.features(len(found.mean)))
    prepared, choice = choose_model(found, prepared, settings)
    tuned = tune(found, prepared, choice, settings)
    reader, state = tuned.reader, tuned.state
    if not state.d:
        finished = reader.finish(state, settings.stopping, settings.step, False)
        return conclude(found, prepared, choice, tuned, finished)

    pilot = replace(prepared.problem, likelihood=reader.tuning.likelihood)
    smoothing = Smoothing.tuned(reader.tuning, pilot, state, method, settings)
    if len(pilot) == found.n_samples:
        first, descent = [], smoothing.on_pilot(settings.stopping)
        finished = _link_round(reader, _facing(state, descent.point))
    else:
        first, basis = [], smoothing.window.basis
        if tuned.on_pilot:
            rough = smoothing.on_pilot(Stopping(settings.stopping.max_rounds, PILOT_TOL))
            first, basis = rough.rounds, rough.point
        descent = smoothing.by_reads(replace(reader, tuning=pilot), basis)
        assert descent.last.link is not None
        finished = descent.last.link
        point = finished.descent.last.move(_aligned(descent.point, finished.state)).point
        finished = finished._replace(descent=replace(finished.descent, point=point))

    fit = conclude(found, prepared, choice, tuned, finished)
    return replace(
        fit,
        model=replace(fit.model, covariance=None),
        inference=None,
        bandwidth=float(np.exp(np.log(descent.last.fits.binning.grid.bandwidth).mean())),
        reason=descent.reason,
        pilot_rounds=first,
        rounds=descent.rounds,
    )


@dataclass(frozen=True)
class Smoothing:
    """A method, with the kernel and the weights that its rounds keep fixed."""

    method: Method
    settings: Settings
    state: State  # of the smooth link
    pilot: Problem  # with the information of its rows bounded
    max_information: float
    window: Window  # for the pilot's rows

    @classmethod
    def tuned(
        cls, tuning: Problem, pilot: Problem, state: State, method: Method, settings: Settings
    ) -> "Smoothing":
        """`tuning` is the first rows of the pilot."""
        directions, fit = state.parameters.directions, pilot.fitted(state.parameters)
        basis, information = polar(directions), row_information(fit.gradient, fit.working)
        most = _max_information(information, ROWS_PER_LOADING * basis.size)
        sample = bounded(pilot.sample, information, most)
        if settings.bandwidth is None:
            gradient = basis @ directions.T @ fit.gradient
            window = shaped(basis, gradient, pilot.likelihood.precision * sample.weight)
            window = cross_validate(tuning.with_sample(sample.take(slice(len(tuning)))), window)
            growth = len(pilot) / len(tuning) * tuning.design_effect / pilot.design_effect
            window = window.for_more_rows(growth)
        else:
            window = Window(basis, np.full(len(basis), settings.bandwidth))
        return cls(method, settings, state, pilot.with_sample(sample), most, window)

    def on_pilot(self, stopping: Stopping) -> Descent[Smoothed]:
        grid, rows = self._grid(self.window, len(self.pilot)), self.pilot.sample

        def evaluate(basis: np.ndarray, *_: Any) -> Smoothed:
            binning = self._binning(grid, basis)
            fits = LocalFits(binning, binning(rows.tiles))
            return self._smoothed(fits, partial(mave_hessian, fits, rows), self.state, len(rows))

        return descend(evaluate, self.settings.step, self.window.basis, stopping)

    def by_reads(self, reader: Reader, start: np.ndarray) -> Descent[Smoothed]:
        """A read gives the exact score, and a Hessian from the smooth link's share of the rows."""
        n_rows, window = reader.found.n_samples, self.window._replace(basis=start)
        growth = n_rows / len(self.pilot)
        if self.settings.bandwidth is None:
            effect = self.pilot.design_effect
            window = window.for_more_rows(growth * effect / (1 + (effect - 1) * growth))
        grid = self._grid(window, n_rows)
        state = _relinked(reader.tuning, _facing(self.state, start))

        def evaluate(basis: np.ndarray, last: Smoothed | None, rounds: list[Record]) -> Smoothed:
            self.settings.announce(f"round {len(rounds) + 1}")
            binning = self._binning(grid, basis)
            binner = _Binner(**vars(reader), binning=binning, max_information=self.max_information)
            link = _link_round(binner, _facing(state, basis))
            fits = LocalFits(binning, link.extra)
            found = self._smoothed(fits, partial(_scaled_hessian, fits, link), link.state, n_rows)
            return found._replace(link=link)

        def contraction(last: Smoothed, basis: np.ndarray) -> float:
            return 1.0

        return descend(evaluate, self.settings.step, start, self.settings.stopping, contraction)

    def _grid(self, window: Window, n_rows: int) -> Grid:
        (d, q), extent = window.basis.shape, Extent.of(window.basis @ self.pilot.sample.x, n_rows)
        most = max_nodes(self.method.products(d, self.pilot.n_outputs, q), n_rows)
        if self.method.full and self.settings.bandwidth is None:
            most = min(most, 2**d * n_rows // (ROWS_PER_SLOPE * (q + 1)))
        return extent.grid(window.bandwidth, most)

    def _binning(self, grid: Grid, basis: np.ndarray) -> Binning:
        products = self.method.products(len(basis), self.pilot.n_outputs, basis.shape[1])
        frame = np.vstack([basis, complement(basis.T).T])
        return Binning(grid, products, frame, np.sqrt(self.pilot.likelihood.precision))

    def _smoothed(self, fits: LocalFits, hessian: Any, state: State, n_rows: int) -> Smoothed:
        if self.settings.bandwidth is not None and fits.trusted < MIN_TRUST:
            raise ValueError(
                f"With bandwidth={self.settings.bandwidth}, most rows have too few neighbours to "
                "smooth. Use a larger one, or 'auto'."
            )
        # With little noise, the planes' lack of fit is what limits the accuracy.
        loss = fits.loss
        dispersion = max(state.dispersion, loss / n_rows / self.pilot.n_outputs)
        model = Quadratic(fits.binning.basis, *self.method.equations(fits, hessian), dispersion)
        return Smoothed(model, loss, n_rows, fits)


@dataclass(frozen=True, kw_only=True)
class _Binner(Reader):
    binning: Binning
    max_information: float

    def _round(self, *args: Any, **kwargs: Any) -> Any:
        return BinningRound(super()._round(*args, **kwargs), self.binning, self.max_information)


def _link_round(reader: Reader, state: State) -> Finished:
    """One round in which the smooth link moves, and its subspace does not."""
    quiet = replace(reader, announce=lambda _: None)
    return quiet.finish(state, Stopping(1, np.inf), lambda model: model.basis, False)


def _aligned(basis: np.ndarray, state: State) -> np.ndarray:
    return polar(state.parameters.directions @ basis.T) @ basis


def _facing(state: State, basis: np.ndarray) -> State:
    """With the link's axes turned into this subspace."""
    directions = state.parameters.directions @ basis.T @ basis
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return state._replace(parameters=replace(state.parameters, directions=directions))


def _relinked(problem: Problem, state: State) -> State:
    point = state.parameters
    at = state.evaluation(point, problem.link_sums(point, problem.eta(point)))
    return retune(problem, state.prior, at).held


def _max_information(information: np.ndarray, rows: int) -> float:
    """The bound under which no row has more than one part in `rows` of the total.

    Under a link that grows fast, a few rows would have nearly all. They are in the tail, just where
    the planes fit worst, and the basis would bend to them.
    """
    rows, ordered = min(rows, len(information) // 10), np.sort(information)
    # The bound if the largest 0, 1, 2, ... are at it.
    bounds = np.cumsum(ordered)[::-1][:rows] / np.arange(rows, 0, -1)
    count = np.count_nonzero(ordered[::-1][:rows] > bounds)
    return bounds[count] if 0 < count < rows and bounds[count] > 0 else np.inf


def _scaled_hessian(fits: LocalFits, link: Finished) -> np.ndarray:
    """The smooth link's Hessian, for slopes of the size that the planes have."""
    at, basis, others = link.descent.last, fits.binning.basis, fits.binning.others
    axes, turn = basis @ at.parameters.directions.T, kron(basis @ at.basis.T, np.eye(basis.shape[1]))
    # Where the link has no slope, the features are taken as independent of the indices.
    own = fits.slopes
    floor = 1e-3 * own + 1e-300 * np.eye(len(own))
    hessian = turn @ at.model.hessian @ turn.T + kron(floor, others.T @ others)
    smooth = axes @ link.spread.slopes @ axes.T + floor
    if os.environ.get("DBG"):
        print(np.linalg.eigvals(np.linalg.solve(smooth, own + floor)))
    if os.environ.get("NS"):
        return hessian
    scale = kron(_root(own + floor) @ np.linalg.inv(_root(smooth)), np.eye(basis.shape[1]))
    return scale @ hessian @ scale.T


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = leading(matrix)
    return vectors.T * np.sqrt(np.maximum(values, 1e-15 * values[0])) @ vectors
