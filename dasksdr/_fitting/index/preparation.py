"""Turn the pilot into a problem, by a map that the rest of the data can follow."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._blocks.coordinates import Coordinates, LeverageBound, Standardiser
from ..._blocks.moments import moments
from ..._blocks.outcome import Outcome
from ..._blocks.predictor import Sample, tiles_of
from ..._blocks.sums import Likelihood
from ..._blocks.weights import weights_from_variance
from ..._data.graph.threads import on_threads
from ..._solvers.quadratic import polar
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale, whiten
from .problem import Problem
from .responses import choose_outcome, is_a_class
from .settings import Settings

# A row counts for less once it is about this many standard deviations out, whatever the number of
# rows, so that a sample and the whole table estimate the same thing.
FAR = 10.0
# A class or a share has bounded residuals, so its rows count this many times farther out. Without
# them, a heavy tail would be predicted with a certainty that nothing had checked.
FARTHER = 4.0
# The bulk of a column lies between these quantiles. The search for far rows starts without those
# that are this many times its width outside it.
BULK, FENCE = [0.1, 0.9], 10.0
# How far one unusual row is expected to lie from the others, in standard deviations of an index.
# The prior that says so is negligible for a value that this many rows share.
SHIFT, MANY_ROWS = 1.5, 50


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    standardise: Standardiser
    order: np.ndarray  # the position in the pilot of each row of the problem
    features: np.ndarray  # (q,) the columns behind the whitened features
    redundant: np.ndarray  # columns that are constant, or linear in controls and earlier features
    singles: np.ndarray  # (·, q + r) each column and each reference level, in working coordinates

    def directions(self, whitened: np.ndarray, n_columns: int) -> np.ndarray:
        """From (d, q) to the user's units."""
        coordinates = self.standardise.coordinates
        directions = np.zeros((len(whitened), n_columns))
        directions[:, coordinates.columns] = whitened @ coordinates.features
        return directions

    def whitened(self, directions: np.ndarray, found: Survey) -> np.ndarray:
        """Orthonormal rows whose indices are nearest to those of directions (d, p)."""
        rows = self.order[: 100 * len(self.features)]
        x = self.problem.sample.x[:, : len(rows)]
        indices = directions @ (found.pilot.X[rows] - found.mean).T
        design = np.vstack([x, np.ones(len(rows))]).T
        return polar(np.linalg.lstsq(design, indices.T)[0][:-1].T)


def prepare(found: Survey, settings: Settings, features: np.ndarray) -> Prepared:
    """On these columns as the features."""
    outcome = choose_outcome(found, settings)
    given = np.concatenate([settings.controls, features])
    covariance = _covariance(found, given)
    independent = whiten(found.mean[given], covariance).kept
    kept, r = given[independent], int(np.sum(independent < len(settings.controls)))
    # The features come first from here on.
    kept, independent = np.roll(kept, -r), np.roll(independent, -r)
    covariance = covariance[np.ix_(independent, independent)]
    _check_features(len(kept) - r, settings)

    mean, covariance, matrix, bound = _working_scale(found, kept, covariance, len(kept) - r)
    if outcome.family.name in ("binomial", "multinomial"):
        bound = replace(bound, limit=FARTHER**2 * bound.limit)
    coordinates = _coordinates(found, settings, kept, mean, matrix, r, outcome)
    standardise = _standardiser(coordinates, outcome, bound, settings)
    sample = standardise(found.pilot)
    scale = 1 / sample.weight.mean()
    order = shuffle(sample.x, sample.y)
    for values in sample.x:  # in place, as fresh memory for a copy costs more than the shuffle
        values[:] = values[order]
    others = replace(sample, x=sample.x[:0], weight=sample.weight * scale).take(order)
    sample = replace(others, x=sample.x)
    likelihood = Likelihood(outcome.family, np.ones((len(sample.y), 1)), is_a_class(found, outcome))
    q = len(kept) - r
    rarity = _rarity(found, sample, kept[:q], matrix[:q, :q])
    return Prepared(
        Problem(sample, likelihood, settings.bandwidth, rarity),
        replace(standardise, weight_scale=scale),
        order,
        kept[:q],
        np.setdiff1d(given, kept),
        _singles(found, kept, covariance, np.linalg.inv(matrix)),
    )


def prepare_controls(found: Survey, settings: Settings) -> Standardiser:
    """The map of all but the features, for a fit that has its own way with those."""
    outcome, kept, matrix = choose_outcome(found, settings), settings.controls, np.empty((0, 0))
    if found.variance[kept].any():
        whitening = whiten(found.mean[kept], _covariance(found, kept))
        kept, matrix = kept[whitening.kept], whitening.matrix[whitening.kept].T
    kept = kept[: len(matrix)]
    coordinates = _coordinates(found, settings, kept, found.mean[kept], matrix, len(kept), outcome)
    return _standardiser(coordinates, outcome, LeverageBound(np.zeros(len(kept)), 1.0), settings)


def _covariance(found: Survey, columns: np.ndarray) -> np.ndarray:
    if found.covariance is not None:
        return found.covariance[np.ix_(columns, columns)]
    covariance = moments(found.pilot.X.take(columns, axis=1), found.pilot.weight).covariance
    return covariance + np.diag(found.variance[columns] * (covariance.diagonal() == 0))


def _standardiser(
    coordinates: Coordinates, outcome: Outcome, bound: LeverageBound, settings: Settings
) -> Standardiser:
    variance = settings.variance
    weights = partial(weights_from_variance, variance) if callable(variance) else None
    return Standardiser(coordinates, outcome, bound, given_weights=weights)


def _check_features(q: int, settings: Settings) -> None:
    if not q:
        raise ValueError(
            "No feature is left for an index, as all are controls, the offset, constant, or linear "
            "in the controls. Name fewer controls."
        )
    if (settings.n_components or 0) > q:
        raise ValueError(
            f"n_components={settings.n_components} is more than the {q} feature(s) that are left "
            f"without controls and without those constant or linear in earlier columns. Use at "
            f"most {q}, or 'auto'."
        )


def _working_scale(
    found: Survey, kept: np.ndarray, exact: np.ndarray, q: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, LeverageBound]:
    """The mean, covariance and whitening of all but the far rows, and the bound that finds those.

    In a standard deviation that a few gross values have set, all other rows would look alike.
    """
    pilot = found.pilot
    X = pilot.X if np.array_equal(kept, range(pilot.X.shape[1])) else pilot.X.take(kept, axis=1)
    low, high = np.quantile(X[:: len(X) // 1000 + 1], BULK, axis=0)
    # Rare values of a dummy, or of a column that is nearly always zero, are what it is for.
    counted = (high > low) & ~found.encoding.is_discrete[kept]
    limit = 5 * len(kept) + FAR**2
    bound = LeverageBound(counted.astype(float), limit)
    reach = np.where(counted, (FENCE + 0.5) * (high - low), np.inf)
    fences = (low + high) / 2 - reach, (low + high) / 2 + reach
    weight = np.ones(len(X))
    weight[np.flatnonzero((fences[0] > X) | (fences[1] < X)) // len(kept)] = 0
    mean, covariance = found.mean[kept], exact
    for _ in range(3):
        if weight.min() < 1 or len(pilot) < found.n_samples:
            bulk = moments(X, weight if pilot.weight is None else weight * pilot.weight)
            # One row's worth of the exact covariance keeps apart columns that the pilot confuses.
            shrink = np.where(counted, np.sqrt(bulk.covariance.diagonal() / exact.diagonal()), 1)
            mean, covariance = (
                bulk.mean,
                bulk.covariance + exact * np.outer(shrink, shrink) / len(X),
            )
            # The pilot may have missed the rare values of a column that is not counted.
            covariance += np.diag(~counted * np.maximum(exact - covariance, 0).diagonal())
        matrix = np.zeros_like(covariance)
        for part in slice(q), slice(q, None):
            matrix[part, part] = _inverse_root(covariance[part, part])
        coordinates = Coordinates(np.arange(len(kept)), mean, matrix, q, len(kept) - q)
        before, weight = weight, _bounded_weights(X, coordinates, bound)
        if np.abs(weight - before).max() < 0.5:
            break
    return mean, covariance, matrix, bound


def _bounded_weights(X: np.ndarray, coordinates: Coordinates, bound: LeverageBound) -> np.ndarray:
    def of_tile(rows: slice) -> np.ndarray:
        return bound(*coordinates(X[rows])[:2])

    return np.hstack([*on_threads(of_tile, tiles_of(len(X)), X.size * X.shape[1])])


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    """Through the symmetric root of the correlations, which no change of units moves."""
    scale = feature_scale(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    return vectors / np.sqrt(np.maximum(values, np.finfo(float).eps)) @ vectors.T / scale


def _coordinates(
    found: Survey,
    settings: Settings,
    kept: np.ndarray,
    mean: np.ndarray,
    matrix: np.ndarray,
    n_controls: int,
    outcome: Outcome,
) -> Coordinates:
    q = len(kept) - n_controls
    if settings.offset is not None:
        if outcome.family.name == "gaussian" and (len(outcome.scale) > 1 or settings.central):
            raise ValueError(
                "An offset cannot be shared by several Gaussian responses, or be used with "
                "subspace='central'. "
                "Subtract it from y, or pass it as a control."
            )
        # Only the identity link carries y's units.
        unit = outcome.scale[0, 0] if outcome.family.name == "gaussian" else 1.0
        kept, mean = np.append(kept, settings.offset), np.append(mean, found.mean[settings.offset])
        matrix = np.pad(matrix, (0, 1))
        matrix[-1, -1] = 1 / unit
    order = np.argsort(kept)
    return Coordinates(
        kept[order], mean[order], np.ascontiguousarray(matrix[:, order]), q, n_controls
    )


def _singles(
    found: Survey, kept: np.ndarray, covariance: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """With the reference levels among them, nothing depends on which those are."""
    feature = found.encoding.feature_of[kept]
    factors = np.unique(feature[found.encoding.is_level[kept]])
    references = (feature == factors[:, None]).astype(float)
    columns = np.vstack([np.eye(len(kept)), references[references.sum(axis=1) > 1]])
    return columns @ root / np.sqrt(((columns @ covariance) * columns).sum(axis=1))[:, None]


def _rarity(
    found: Survey, sample: Sample, features: np.ndarray, matrix: np.ndarray
) -> np.ndarray | None:
    """A prior precision (q, q) on the loadings of features that vary in only a few rows.

    Those rows alone set such a loading, and a curved link could throw them anywhere. If m rows
    carry a feature, its kurtosis is about N / m, and their shift gets the variance m·SHIFT².
    """
    x, n_rows = sample.x, found.n_samples
    distance = np.einsum("qn,qn->n", x, x) * sample.weight
    limit = max(10 * len(x), n_rows / MANY_ROWS)
    far = distance > limit
    shifts = _unusual_part(x[:, far], matrix, found.encoding.feature_of[features], limit / 2)
    kurtosis = shifts * distance[far] @ shifts.T / len(sample)
    for j in np.flatnonzero(found.encoding.is_discrete[features]):
        if x[j].var() < 0.5:  # the pilot has missed its rare value
            low, high = found.encoding.dummies.get(features[j], (0, 1))
            kurtosis[j, j] = (high - low) ** 2 / found.variance[features[j]]
    return kurtosis @ kurtosis / (n_rows * SHIFT**2) if kurtosis.any() else None


def _unusual_part(
    x: np.ndarray, matrix: np.ndarray, feature_of: np.ndarray, limit: float
) -> np.ndarray:
    """Of rows (q, n) whitened by `matrix`, what is due to features that alone are this far out.

    A row's ordinary features still place it on the link. One with no such feature is kept whole.
    """
    if not x.size:
        return x
    root, unusual = np.linalg.inv(matrix), np.zeros(x.shape, bool)
    values = root @ x
    for feature in np.unique(feature_of):
        own = feature_of == feature
        scaled = np.linalg.solve(root[own] @ root[own].T, values[own])
        unusual[own] = (values[own] * scaled).sum(axis=0) > limit
    return matrix @ (values * (unusual | ~unusual.any(axis=0)))


def shuffle(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A random order that depends on the rows' values, not on their order or on the columns'."""
    key = np.einsum("qn,qn->n", x, x) + np.sqrt(2) * np.einsum("kn,kn->n", y, y)
    # Single precision hides the rounding that chunking leaves in the mean and the scale.
    ranking = np.argsort(key.astype(np.float32), kind="stable")
    order = np.random.default_rng(0).permutation(ranking)
    # A model tuned on first rows that lack a class or event would be far too sure of its absence.
    firsts = np.union1d(0, [np.argmax((values != values[order[0]])[order]) for values in y])
    return np.append(order[firsts], np.delete(order, firsts))
