"""The plan of a fit: a start and tuning on the pilot, then rounds over all the data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._blocks.link import Link
from .._blocks.products import symmetric
from .._solvers.quadratic import Step, leading, polar
from .calibration import calibrate
from .descent import Descent, Evaluation, Record, descend
from .dimension import choose_dimension
from .preparation import Prepared
from .problem import Problem
from .rare import PINNING
from .reading import Reader
from .search import search
from .settings import Settings
from .survey.first_read import Survey
from .survey.whitening import Whitening
from .tuning import improve, tune

# With less of the data trusted than this, a bandwidth that the user fixed is a mistake.
MIN_TRUST = 0.2


@dataclass(frozen=True)
class Fit:
    basis: np.ndarray  # (d, q) orthonormal rows, in the pilot's whitened coordinates
    directions: np.ndarray  # (d, p) the same in the user's units, as the link takes them
    offset: np.ndarray  # (d, 1) what the link subtracts from x times the directions
    index_covariance: np.ndarray  # (d, d) over all the rows
    whitening: Whitening
    prior: np.ndarray | None
    last: Evaluation
    link: Link
    bandwidth: np.ndarray
    weighted: bool  # whether a variance model was estimated and kept
    converged: bool
    pilot_rounds: list[Record]
    rounds: list[Record]
    reads: int  # after the survey

    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """Each index's share of the link's mean squared slope, and directions in that order."""
        root = np.linalg.cholesky(self.index_covariance)
        slopes = root.T @ symmetric(self.last.terms.curvature, len(root)) @ root
        importance, rotation = leading(slopes)
        share = importance / max(importance.sum(), np.finfo(float).tiny)
        return share, rotation @ np.linalg.solve(root, self.directions)


def find_start(
    problem: Problem, settings: Settings, selection_cost: float = 0.0
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """A starting basis, with no rows if nothing predicts y; and the evidence if d was chosen."""
    if settings.init is not None:
        return basis_like(settings.init, problem), None
    if settings.n_components is None:
        return choose_dimension(problem, settings, selection_cost)
    settings.announce("searching for a start")
    return search(problem, settings.n_components).basis, None


def basis_like(directions: np.ndarray, problem: Problem) -> np.ndarray:
    """The basis with the same indices as directions (d, p), which may load on redundant columns."""
    whitening, kept = problem.whitening, problem.whitening.kept
    if directions[:, whitening.redundant].any():
        indices = (problem.sample.x - whitening.mean) @ directions.T
        return polar(np.linalg.lstsq(problem.whitened(), indices)[0].T)
    return polar(np.linalg.solve(whitening.matrix[kept], directions[:, kept].T).T)


def tune_on_pilot(
    found: Survey, prepared: Prepared, start: np.ndarray, settings: Settings
) -> Reader:
    settings.announce("tuning on the pilot")
    tuned = tune(prepared.problem, start, settings)
    preparation = replace(
        prepared.preparation,
        emphasis=tuned.problem.sample.emphasis,
        max_information=tuned.problem.sample.max_information,
        fitted_weights=tuned.weights,
    )
    calibration = None
    if not found.pilot_is_everything or settings.per_chunk or settings.first_chunk_hessian:
        tuned, descent = improve(tuned, settings)
        calibration = None if settings.per_chunk else calibrate(tuned.problem, descent.last)
    if tuned.problem.prior is not None:
        tuned = replace(tuned, problem=replace(tuned.problem, prior=tuned.problem.prior / PINNING))
    return Reader(found, preparation, tuned, settings, calibration)


def final_rounds(reader: Reader, step: Step) -> Fit:
    tuned, settings = reader.tuned, reader.settings
    if reader.found.pilot_is_everything and not reader.needs_closing:
        descent = tuned.problem.descend(
            tuned.basis, tuned.bandwidth, settings.stopping, step, settings.sandwich
        )
        last = descent.last
        if settings.sandwich:
            last = calibrate(tuned.problem, last)(last)
        link = tuned.problem.link(last.model.basis, last.grid, last.terms.binned)
    else:
        descent = descend(reader, step, tuned.basis, settings.stopping)
        last = descent.last
        no_sandwich = last.terms.meat is None and last.terms.group_scores is None
        if reader.needs_closing or (settings.sandwich and no_sandwich):
            last = reader.closing(descent.basis, last)
        link = Link.of(last.grid, last.terms.binned, last.terms.ranges)
    _check_trust(last, settings)
    grid = reader.chunk_grid if settings.per_chunk else last.grid
    return finish(reader, replace(descent, last=last), link, grid.bandwidth)


def finish(reader: Reader, descent: Descent, link: Link, bandwidth: np.ndarray) -> Fit:
    tuned, covariance = reader.tuned, reader.found.covariance
    directions = descent.basis @ tuned.problem.whitening.matrix.T
    return Fit(
        descent.basis,
        directions,
        (directions @ tuned.problem.whitening.mean)[:, None],
        np.eye(len(directions)) if covariance is None else directions @ covariance @ directions.T,
        tuned.problem.whitening,
        tuned.problem.prior,
        descent.last,
        link.first(len(reader.found.y_mean)),
        bandwidth,
        tuned.weights is not None,
        descent.converged,
        tuned.rounds,
        descent.rounds,
        reader.reads,
    )


def _check_trust(last: Evaluation, settings: Settings) -> None:
    if last.terms.trust >= MIN_TRUST * last.terms.rows:
        return
    if settings.bandwidth is not None:
        raise ValueError(
            f"With bandwidth={settings.bandwidth}, most rows have too few neighbours to smooth. "
            "Use a larger one, or 'auto'."
        )
    if settings.per_chunk:
        raise ValueError(
            "The chunks have too few rows to smooth one by one. Use larger chunks, or "
            "smoothing='pooled'."
        )
