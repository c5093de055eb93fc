"""Decide whether a fit shrinks."""

import numpy as np

from ..index.settings import Settings
from ..stages.plan import Fit, fit_index_model
from ..survey.first_read import Survey
from .shrinking import fit_shrunken

# Without shrinking, every round sends (p·d)² numbers from each chunk.
MAX_FEATURES = 500
# Rows for each slope of the GLM. Under the first a fit must shrink, and from the last it never
# does. Between them it is tried both ways, unless the slopes are many and have under the middle.
TOO_FEW, FEW, AMPLE = 2, 5, 10
# Shrinking gains little on fewer slopes than the first, and is far faster on more than the second.
FEW_SLOPES, MANY_SLOPES = 20, 200
# Shrinking costs the standard errors, so it must remove this share of the held-out deviance that is
# left, and this share of all.
MIN_GAIN_OF_REST, MIN_GAIN_OF_ALL = 0.1, 0.01


def fit_at_any_width(found: Survey, settings: Settings) -> Fit:
    features = settings.features(len(found.mean))
    features = features[found.variance[features] > 0]
    n, q = found.n_samples, len(features)
    slopes = q * (1 if found.classes is None else len(found.classes) - 1)
    must = found.covariance is None or q > MAX_FEATURES or n - len(settings.controls) < TOO_FEW * q
    if q and must:
        _check_settings(settings, n, q)
        return fit_shrunken(found, settings, features).fit
    if (
        slopes < FEW_SLOPES
        or len(found.pilot) < n
        or _telling_rows(found) >= AMPLE * slopes
        or _unshrunken_only(settings)
    ):
        return fit_index_model(found, settings)
    shrunken, ascent = fit_shrunken(found, settings, features)
    if slopes > MANY_SLOPES and n < FEW * slopes:
        return shrunken
    plain = fit_index_model(found, settings)
    explained = plain.held_out[0]
    if found.classes is not None and plain.model.parameters.is_flat:
        # Its folds are refitted by one step, which does not undo a separation of the classes.
        explained = min(explained, ascent.explained_unshrunken())
    gain, rest = shrunken.held_out[0] - explained, 1 - explained
    is_better = gain > max(MIN_GAIN_OF_REST * rest, MIN_GAIN_OF_ALL) or not len(plain.directions)
    return shrunken if len(shrunken.directions) and is_better else plain


def _telling_rows(found: Survey) -> float:
    """The rows of one class tell only as much as there are others to set them against."""
    if found.class_weights is None:
        return found.n_samples
    return found.n_samples * min(
        2 * (1 - found.class_weights.max() / np.sum(found.class_weights)), 1
    )


def _unshrunken_only(settings: Settings) -> list[str]:
    asked = {
        "smoothing='per_chunk'": settings.per_chunk,
        "hessian='first_chunk'": settings.first_chunk_hessian,
        "variance='kernel'": settings.variance == "kernel",
    }
    return [name for name, given in asked.items() if given]


def _check_settings(settings: Settings, n_rows: int, n_features: int) -> None:
    if names := _unshrunken_only(settings):
        raise ValueError(
            f"{names[0]} needs at most {MAX_FEATURES} features, and {TOO_FEW} rows for each, but X "
            f"has {n_features:,} and {n_rows:,} rows. Leave it at its default, and the fit shrinks."
        )
    if len(settings.controls) and n_rows < TOO_FEW * (len(settings.controls) + 1):
        raise ValueError(
            f"Too few rows: controls are not shrunk, and {len(settings.controls):,} of them "
            f"need {TOO_FEW * (len(settings.controls) + 1):,} rows, but n_samples={n_rows}. Leave "
            "some among the features."
        )
