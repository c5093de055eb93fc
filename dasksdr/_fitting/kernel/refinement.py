"""Take the directions of the smooth link to the solution of a kernel method's own equations.

The smooth link also supplies what is not part of such a method: the units, the number of
directions, and the predictions.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._blocks.kernel.binning import Binning, BinningRound
from ..._blocks.kernel.grid import Extent, Grid
from ..._blocks.kernel.steepness import SlopeBound
from ..._solvers.quadratic import Quadratic, leading, polar
from ..index.linalg import complement, kron
from ..index.loop import Descent, Move, Record, Stopping, descend
from ..index.plan import Fit, conclude, tune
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
ROWS_PER_LOADING = 6
# A regression on all the features needs this many rows for each slope, at the average node.
ROWS_PER_SLOPE = 2
# With less of the rows trusted than this, a bandwidth that the user fixed is a mistake.
MIN_TRUST = 0.2
# Scaling takes the kernel's flattening of the link out of the Hessian, but for this share.
UNEVEN = 0.25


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
        descent = smoothing.by_reads(reader, basis)
        assert descent.last.link is not None
        finished = descent.last.link
        point = finished.descent.last.move(_aligned(descent.point, finished.state)).point
        finished = finished._replace(descent=replace(finished.descent, point=point))

    fit = conclude(found, prepared, choice, tuned, finished)
    return replace(
        fit,
        model=replace(fit.model, covariance=None, allowance=None),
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
    pilot: Problem  # with the bound's weights
    bound: SlopeBound
    window: Window  # for the pilot's rows

    @classmethod
    def tuned(
        cls, tuning: Problem, pilot: Problem, state: State, method: Method, settings: Settings
    ) -> "Smoothing":
        """`tuning` is the first rows of the pilot."""
        directions, precision = state.parameters.directions, pilot.likelihood.precision
        basis, gradient = polar(directions), pilot.fitted(state.parameters).gradient
        rows = min(ROWS_PER_LOADING * basis.size, len(pilot) // 10)
        bound = SlopeBound(state.parameters, precision).spread_over(rows, gradient)
        sample = replace(pilot.sample, weight=pilot.sample.weight * bound.weights(gradient))
        if settings.bandwidth is None:
            window = shaped(basis, basis @ directions.T @ gradient, precision * sample.weight)
            window = cross_validate(tuning.with_sample(sample.take(slice(len(tuning)))), window)
            growth = len(pilot) / len(tuning) * tuning.design_effect / pilot.design_effect
            window = window.for_more_rows(growth)
        else:
            window = Window(basis, np.full(len(basis), settings.bandwidth))
        return cls(method, settings, state, pilot.with_sample(sample), bound, window)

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
        state = _relinked(self.pilot, _facing(self.state, start))
        bound = self.bound if self.bound.limit < np.inf else None
        standardise = replace(reader.standardise, fitted_weights=bound)
        reader = replace(reader, tuning=self.pilot, standardise=standardise)

        def evaluate(basis: np.ndarray, last: Smoothed | None, rounds: list[Record]) -> Smoothed:
            self.settings.announce(f"round {len(rounds) + 1}")
            binning = self._binning(grid, basis)
            binner = _Binner(**vars(reader), binning=binning)
            link = _link_round(binner, _facing(state, basis))
            fits = LocalFits(binning, link.extra)
            found = self._smoothed(fits, partial(_scaled_hessian, fits, link), link.state, n_rows)
            return found._replace(link=link)

        contraction = None if self.method.full else _contraction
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
        basis, (score, hessian) = fits.binning.basis, self.method.equations(fits, hessian)
        if self.pilot.loading_precision is not None:
            outside = fits.binning.others.T @ fits.binning.others
            pull = dispersion * self.pilot.loading_precision @ outside
            score, hessian = (
                score - basis @ pull,
                hessian + kron(np.eye(len(basis)), outside @ pull),
            )
        model = Quadratic(basis, score, hessian, dispersion)
        return Smoothed(model, loss, n_rows, fits)


@dataclass(frozen=True, kw_only=True)
class _Binner(Reader):
    binning: Binning

    def _round(self, *args: Any, **kwargs: Any) -> Any:
        return BinningRound(super()._round(*args, **kwargs), self.binning)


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


def _scaled_hessian(fits: LocalFits, link: Finished) -> np.ndarray:
    """The smooth link's Hessian, for slopes of the size that the planes have."""
    at, basis, others = link.descent.last, fits.binning.basis, fits.binning.others
    turn = kron(basis @ at.basis.T, np.eye(basis.shape[1]))
    hessian = turn @ replace(at, loadings=None).model.hessian @ turn.T
    floor, ratio = _slope_ratio(fits, link)
    scale = kron(ratio, np.eye(basis.shape[1]))
    return scale @ (hessian + kron(floor, others.T @ others)) @ scale.T


def _slope_ratio(fits: LocalFits, link: Finished) -> tuple[np.ndarray, np.ndarray]:
    """A floor under the link's squared slopes, and the map from its slopes to the planes'.

    Along an index in which the link is flat, the floor takes the features as independent of it.
    """
    axes, own = fits.binning.basis @ link.descent.last.parameters.directions.T, fits.slopes
    floor = 1e-3 * own + (1e-12 * np.trace(own) + 1e-100) * np.eye(len(own))
    smooth = axes @ link.spread.slopes @ axes.T
    return floor, _root(own + floor) @ np.linalg.inv(_root(smooth + floor))


def _contraction(last: Smoothed, basis: np.ndarray) -> float:
    """The share of MAVE's step to `basis` that a further read would still find.

    To that of the smooth link it adds the two errors of scaling its Hessian: the noise in the
    planes' slopes, and that the kernel flattens some parts of the link more than others.
    """
    fits, link = last.fits, last.link
    assert link is not None and link.contraction is not None
    at, ratio = link.descent.last, _slope_ratio(fits, link)[1]
    flattening = np.linalg.norm(ratio @ ratio.T - np.eye(len(basis)), 2)
    # A local slope has the variance σ²·∫u²K² / (rows·h⁴), here for a Gaussian kernel.
    variance = at.dispersion * fits.share.sum() / 2 ** (1 + len(basis) / 2)
    variance *= len(at.precision) / fits.binning.grid.bandwidth**2
    noise = variance @ np.linalg.pinv(fits.slopes).diagonal() / len(basis)
    own = link.contraction(at.move(_aligned(basis, link.state), 0.0).point)
    return float(np.linalg.norm([own, noise, UNEVEN * flattening]))


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = leading(matrix)
    return vectors.T * np.sqrt(np.abs(values)) @ vectors
