"""The pilot as a cohort: the index model's problem, with a baseline hazard to fit as well."""

from dataclasses import dataclass, replace

import numpy as np

from ..._blocks.clock import Baseline
from ..._blocks.families import Working
from ..._blocks.hazards import (
    Cohort,
    CohortStandardiser,
    HazardDesign,
    HazardLikelihood,
    baseline_terms,
)
from ..._blocks.predictor import Design, Parameters, tiles_of
from ..._blocks.sums import Sums, running_total
from ..index.preparation import Prepared, prepare
from ..index.problem import Fitted, Problem
from ..index.settings import Settings
from ..survey.first_read import Survey


def prepare_cohort(found: Survey, settings: Settings, features: np.ndarray) -> Prepared:
    """As `prepare`, with a control of zeros for each term of the baseline."""
    prepared = prepare(found, settings, features)
    problem, standardise = prepared.problem, prepared.standardise
    clock, coordinates, bound = (
        standardise.outcome.clock,
        standardise.coordinates,
        standardise.bound,
    )
    assert clock is not None
    count = clock.ramps.shape[1]
    places = np.full(count, coordinates.n_features)
    coordinates = replace(
        coordinates,
        matrix=np.insert(coordinates.matrix, places, 0, axis=0),
        n_controls=coordinates.n_controls + count,
    )
    bound = replace(bound, counted=np.insert(bound.counted, places, 0))
    sample = replace(problem.sample, z=np.pad(problem.sample.z, [(count, 0), (0, 0)]))
    problem = replace(
        problem,
        sample=Cohort.of(sample, clock, found.pilot.y[prepared.order]),
        likelihood=HazardLikelihood(**vars(problem.likelihood)),
    )
    return replace(
        prepared,
        problem=CohortProblem(**vars(problem)),
        standardise=CohortStandardiser(
            **vars(replace(standardise, coordinates=coordinates, bound=bound))
        ),
        singles=np.insert(prepared.singles, places, 0, axis=1),
    )


@dataclass(frozen=True)
class CohortProblem(Problem):
    """A bare η is a log relative hazard. It is judged with the baseline that suits it best."""

    sample: Cohort

    def eta(self, parameters: Parameters) -> np.ndarray:
        tiles = self.sample.tiles
        return np.hstack([Design(parameters, t.x, t.z, t.offset, False).eta for t in tiles])

    def fitted(self, parameters: Parameters) -> Fitted:
        return super().fitted(parameters)._replace(eta=self.eta(parameters))

    def working(self, eta: np.ndarray) -> Working:
        rows, baseline = self.sample, self._breslow(eta)
        cumulative = baseline.cumulative(rows.periods)
        working = self.likelihood.working(rows, eta + np.log(cumulative))
        deviance = working.deviance.sum(axis=0) + rows.timing(baseline.hazards, cumulative)
        return working._replace(deviance=deviance[None])

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The expected events of each row."""
        return self.likelihood.family.mean(eta) * self._breslow(eta).cumulative(self.sample.periods)

    def r_squared(self, eta: np.ndarray) -> float:
        """Cox and Snell's, by the event and not by the row, so that censoring hardly moves it."""
        gain = self.working(0 * eta).deviance.sum() - self.working(eta).deviance.sum()
        return float(-np.expm1(-max(gain / self.sample.deaths.sum(), -50)))

    def link_sums(self, parameters: Parameters, eta: np.ndarray) -> Sums:
        """Expanded about η, and about the smooth baseline that is nearest to Breslow's for it."""
        clock, coefficients = self.sample.clock, parameters.coefficients.copy()
        shift = self._smoothed(self._breslow(eta))
        coefficients[:, baseline_terms(clock)] = shift[:, 1:]
        held = Parameters(parameters.directions[:, :0], parameters.basis, coefficients)

        def of_tile(rows: Cohort, where: slice) -> Sums:
            design = HazardDesign(held, rows, False, parameters.directions @ rows.x)
            about = eta[:, where] + shift[:, :1] + np.log(design.cumulative)
            working = self.likelihood.working(rows, about)
            working = working._replace(weight=_secant(working.weight, rows.y * rows.weight))
            gram, moved = design.gram(working.weight), working.moved(design.eta - about)
            return self.likelihood.sums(rows, design, moved)._replace(gram=gram)

        sums = running_total(map(of_tile, self.sample.tiles, tiles_of(len(self))))
        back = (parameters.coefficients - coefficients).ravel()
        fall = sums.gram @ back
        return sums._replace(
            deviance=sums.deviance + back @ (fall - 2 * sums.score), score=sums.score - fall
        )

    def _breslow(self, eta: np.ndarray) -> Baseline:
        rows = self.sample
        risk = rows.clock.at_risk(rows.periods, self.likelihood.family.mean(eta) * rows.weight)
        return Baseline(rows.clock, rows.deaths / (risk + 1e-300))

    def _smoothed(self, baseline: Baseline) -> np.ndarray:
        """The intercept and the ramps' coefficients (periods, 1 + terms), by least squares."""
        clock = baseline.clock
        terms = np.column_stack([np.ones(len(clock.ramps)), clock.ramps])
        logs = np.log((baseline.hazards + 1e-300) / (clock.hazards + 1e-300))
        weighted = terms.T * self.sample.deaths[:, None]
        gram = weighted @ terms + 0.01 * np.eye(terms.shape[1])
        return np.linalg.solve(gram, weighted @ logs[..., None])[..., 0]


def _secant(expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Working weights with which an unexpected event asks for a step of log(1 / μ), not 1 / μ."""
    ratio = np.maximum(seen / expected, 1 + 1e-9)
    return expected * (ratio - 1) / np.log(ratio)
