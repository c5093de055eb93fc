"""Take the directions of the smooth link to the solution of a kernel method's own equations.

The smooth link also supplies what is no part of such a method: the units, the number of directions,
and the predictions.
"""

from dataclasses import replace

import numpy as np

from ..._blocks.predictor import Design, Parameters, Sample
from ..._blocks.spread import Range, Spread, spread_of
from ..._blocks.sums import running_total
from ..._model.model import Model
from ..index.loop import Progress, Stopping
from ..index.preparation import prepare
from ..index.problem import Problem, State
from ..index.settings import Settings
from ..selection.smoothness import retune
from ..stages.choice import choose_model
from ..stages.plan import Fit, conclude, limits_of, take_rounds, tune, with_rounded_knots
from ..stages.rounds import PILOT_TOL
from ..survey.first_read import Survey
from .methods import LocalFits
from .smoothing import Method, Smoothing, turned


def fit_kernel_model(found: Survey, settings: Settings, method: Method) -> Fit:
    prepared = prepare(found, settings, settings.features(len(found.mean)))
    # The user's bandwidth is the kernel's, and says nothing of the smooth link.
    prepared = replace(prepared, problem=replace(prepared.problem, bandwidth=None))
    prepared, choice = choose_model(found, prepared, settings)
    tuned = tune(found, prepared, choice, settings)
    if not tuned.state.d:
        return conclude(found, prepared, choice, tuned, take_rounds(tuned, settings, settings.step))

    standardise, state = prepared.standardise, tuned.state
    pilot = replace(prepared.problem, likelihood=tuned.reader.tuning.likelihood)
    smoothing = Smoothing.tuned(method, settings, state, pilot, choice.n_rows)
    pilot_rounds: list[Progress] = []
    if len(pilot) == found.n_samples:
        descent = smoothing.on_pilot(settings.stopping)
        point = _refitted(pilot, state, turned(state, descent.point))
        spread = _spread(pilot, point)
    else:
        start = smoothing.window.basis
        if tuned.on_pilot:
            nearer = smoothing.on_pilot(Stopping(settings.stopping.max_rounds, PILOT_TOL))
            pilot_rounds, start = nearer.rounds, nearer.point
        descent = smoothing.by_reads(found, standardise, start)
        last = descent.last
        point = turned(state, last.model.basis)
        # The nodes stand for nearly all the rows. A few others keep what a coarse grid loses.
        sample = replace(smoothing.pilot.head(choice.n_rows).sample, units=None)
        nodes = _nodes_as_rows(last.fits, point, 1 - len(sample) / found.n_samples)
        point = _refitted(pilot.with_sample(Sample.joined([sample, nodes])), state, point)
        point = turned(state._replace(parameters=point), descent.point)
        assert last.ends is not None
        indices, link = map(Range, np.hsplit(last.ends.ends, [state.d]))
        spread = _spread(pilot.head(choice.n_rows), point)._replace(indices=indices, link=link)

    assert found.covariance is not None
    outcome = with_rounded_knots(standardise.outcome)
    directions = prepared.directions(point.directions, len(found.mean))
    return Fit(
        model=Model(standardise.coordinates, outcome, point, limits_of(spread), None, 0),
        inference=None,
        directions=directions,
        slopes=spread.slopes,
        index_covariance=directions @ found.covariance @ directions.T,
        evidence=choice.evidence,
        held_out=choice.held_out,
        redundant=prepared.redundant,
        units=standardise.units,
        bandwidth=float(np.exp(np.log(descent.last.fits.binning.grid.bandwidth).mean())),
        weighted=False,
        reason=descent.reason,
        pilot_rounds=pilot_rounds,
        rounds=descent.rounds,
    )


def _refitted(problem: Problem, state: State, point: Parameters) -> Parameters:
    """The best smooth link on the directions of `point`."""
    for _ in range(2):
        sums = problem.link_sums(point, problem.eta(point))
        state = retune(problem, state.prior, state.evaluation(point, sums)).held
        known, point = len(point.basis), state.parameters
        if len(point.basis) <= known:  # or else further functions have joined, at zero
            break
    return point


def _spread(problem: Problem, point: Parameters) -> Spread:
    def of_tile(rows: Sample) -> Spread:
        design = Design.of(point, rows)
        working = problem.likelihood.working(rows, design.eta)
        return spread_of(problem.likelihood.family, replace(rows, units=None), design, working)

    return running_total(map(of_tile, problem.sample.tiles))


def _nodes_as_rows(fits: LocalFits, link: Parameters, share: float) -> Sample:
    """Each node's rows as one row at their mean, with this share of their weight.

    Their mean response includes the link's curvature over their spread. That is taken out, by the
    mean of `link` over 2d points with the same spread.
    """
    binning, channels = fits.binning, fits.binning.products.channels
    d, k = binning.products.d, binning.products.k
    means = fits.binned[fits.nodes[:, None, None], channels[: 1 + d, : 1 + d + k]]
    means /= fits.mass[:, None, None]
    centre, y = means[:, 0, 1 : 1 + d], means[:, 0, 1 + d :].T / binning.scale
    variances, axes = np.linalg.eigh(means[:, 1:, 1 : 1 + d] - centre[:, None] * centre[:, :, None])
    offsets = np.moveaxis(axes * np.sqrt(d * variances.clip(0))[:, None], 2, 0)
    z = np.empty((0, len(centre)))

    def at(indices: np.ndarray) -> np.ndarray:
        return Design(link, (indices @ binning.basis).T, z, None, sloped=False).eta

    around = np.mean([at(centre + offset) for offset in (*offsets, *-offsets)], axis=0)
    return Sample((centre @ binning.basis).T, z, None, y - around + at(centre), share * fits.mass)
