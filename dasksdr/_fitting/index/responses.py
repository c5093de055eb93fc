"""Choose the family, and the responses that it scores."""

from dataclasses import replace

import numpy as np

from ..._blocks.families import FAMILIES, Poisson
from ..._blocks.moments import moments
from ..._blocks.outcome import Outcome
from ..._solvers.quadratic import leading
from ..survey.first_read import Survey
from ..survey.whitening import feature_scale, whiten
from .settings import Settings
from .time_cells import set_clock

# The central subspace is the mean subspace of ramps between these quantiles of y.
RAMP_QUANTILES = np.array([0.01, 0.1, 0.25, 0.42, 0.58, 0.75, 0.9, 0.99])
# Each output has a link of its own, and the cost grows with the square of their number. Functions
# of a few indices span few dimensions, so more responses are cut to this many components.
MAX_OUTPUTS = 24
MAX_CLASSES = 100
# A y that is never negative is crowded against zero if its standard deviation is this share of
# its mean: a normal one would be negative in a tenth of the rows.
CROWDED = 0.78


def choose_outcome(found: Survey, settings: Settings) -> Outcome:
    y, (lowest, highest) = found.pilot.y, found.y_range
    if settings.family == "cox":
        clock = set_clock(found.pilot, proportional=not settings.central)
        zero = np.zeros((len(clock.hazards), 1))
        return Outcome(FAMILIES["cox"], zero, zero + 1, clock=clock)
    if settings.central and len(settings.controls):
        raise ValueError(
            "Controls add to the mean of y, so they cannot be used with subspace='central'. "
            "Leave them among the features, or use subspace='mean'."
        )
    zero, one = np.zeros((y.shape[1], 1)), np.ones((y.shape[1], 1))
    if found.classes is not None and not settings.central:
        if len(found.classes) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found.classes):,} classes, and at most {MAX_CLASSES} can be fitted. "
                "Merge the rare ones, or use SemiparametricSDR if y is a quantity."
            )
        if len(found.classes) > 2:
            return Outcome(FAMILIES["multinomial"], zero, one, len(found.classes))
        return Outcome(FAMILIES["binomial"], zero, one)

    name = _family_of(found, settings) if settings.family == "auto" else settings.family
    family = FAMILIES[name]
    if name == "gaussian":
        scale = feature_scale(np.diag(found.y_covariance))
        outcome = Outcome(family, found.y_mean[:, None], scale[:, None])
        return _mixed(outcome, y, settings.central)
    if settings.central or y.shape[1] > MAX_OUTPUTS:
        cause = "subspace='central'" if settings.central else f"over {MAX_OUTPUTS} responses"
        raise ValueError(f"family={name!r} cannot be used with {cause}. Use family='gaussian'.")
    if name == "binomial" and settings.family == "auto" and _has_two_values(found):
        return Outcome(family, lowest[:, None], (highest - lowest)[:, None])
    if lowest.min() < 0 or (name == "binomial" and highest.max() > 1):
        wanted = "shares between 0 and 1" if name == "binomial" else "no negative values"
        raise ValueError(
            f"family={name!r} needs y to have {wanted}, but it runs from {lowest.min():g} to "
            f"{highest.max():g}. Recode y, or use family='gaussian'."
        )
    if name == "binomial":
        return Outcome(family, zero, one)
    scale = feature_scale(found.y_mean**2)
    return Outcome(Poisson(ceiling=2 * np.max(highest / scale, initial=1)), zero, scale[:, None])


def is_a_class(found: Survey, outcome: Outcome) -> bool:
    """Whether y's variance follows from its mean."""
    return outcome.family.name in ("multinomial", "cox") or (
        outcome.family.name == "binomial" and _has_two_values(found)
    )


def _has_two_values(found: Survey) -> bool:
    (lowest, highest), y = found.y_range, found.pilot.y
    return bool(np.all((y == lowest) | (y == highest)) and np.all(lowest < highest))


def _family_of(found: Survey, settings: Settings) -> str:
    (lowest, highest), y = found.y_range, found.pilot.y
    if settings.central or callable(settings.variance) or y.shape[1] > MAX_OUTPUTS:
        return "gaussian"
    if _has_two_values(found):
        return "binomial"
    if lowest.min() < 0 or np.any(lowest == highest):
        return "gaussian"
    if np.all((highest <= 1) & (highest > 0.5)):
        return "binomial"
    crowded = np.diag(found.y_covariance) > (CROWDED * found.y_mean) ** 2
    return "poisson" if np.all(crowded | np.all(y == np.round(y), axis=0)) else "gaussian"


def _mixed(outcome: Outcome, y: np.ndarray, central: bool) -> Outcome:
    """With ramps for the central subspace, and with no more than `MAX_OUTPUTS`."""
    k = y.shape[1]
    if not central and k <= MAX_OUTPUTS:
        return outcome
    if central:
        outcome = replace(outcome, knots=_knots(outcome(y))[:, :, None])
    # A few thousand rows show the leading components, and very many would not fit in memory.
    summary = moments(np.ascontiguousarray(outcome(y[:: len(y) * k // 1_000_000 + 1]).T))
    covariance = summary.covariance
    mixing = np.eye(k, len(covariance))
    if k > MAX_OUTPUTS:
        mixing = leading(covariance[:k, :k])[1][:MAX_OUTPUTS] @ mixing
    unmixing = mixing[:, :k].T
    mixing = mixing / feature_scale(np.diag(mixing @ covariance @ mixing.T))[:, None]
    unmixing = unmixing / np.linalg.norm(mixing, axis=1)
    if central:
        ramps = covariance[k:, k:]
        if len(ramps) <= MAX_OUTPUTS:
            rows = whiten(summary.mean[k:], ramps).matrix.T
        else:
            scale = feature_scale(ramps.diagonal())
            values, vectors = leading(ramps / scale / scale[:, None])
            rows = (vectors / scale / feature_scale(values)[:, None])[:MAX_OUTPUTS]
        mixing = np.vstack([mixing, np.pad(rows, [(0, 0), (k, 0)])])
        unmixing = np.pad(unmixing, [(0, 0), (0, len(rows))])
    shift = -mixing[:, k:] @ summary.mean[k:]
    return replace(outcome, mixing=np.column_stack([shift, mixing]), unmixing=unmixing)


def _knots(responses: np.ndarray) -> np.ndarray:
    """Ties merge knots, and so ramps."""
    knots = np.quantile(responses, RAMP_QUANTILES, axis=1, method="inverted_cdf").T
    # Rare values, such as a class of under 1%, still need a ramp.
    rare = knots[:, 0] == knots[:, -1]
    knots[rare, 0], knots[rare, -1] = responses.min(axis=1)[rare], responses.max(axis=1)[rare]
    return knots
