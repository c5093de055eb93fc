"""Check that the features given to a fitted model are those it was fitted on.

The wording is scikit-learn's, which users and its estimator checks expect.
"""

import warnings

import numpy as np

from .encoding import Encoding
from .headings import Headings


def check_features(
    names: np.ndarray | None, headings: Headings, fitted: Encoding, owner: str
) -> None:
    """Raise for other or reordered features; warn if only one side has names."""
    expected_names, count, n_features = fitted.names, np.prod(headings.shape), fitted.n_features
    if names is not None and expected_names is not None:
        if list(names) != list(expected_names):
            raise ValueError(_describe_difference(set(names), set(expected_names)))
    elif names is not None:
        warnings.warn(
            f"X has feature names, but {owner} was fitted without feature names", stacklevel=4
        )
    elif expected_names is not None:
        warnings.warn(
            f"X does not have valid feature names, but {owner} was fitted with feature names",
            stacklevel=4,
        )
    if count != n_features:
        raise ValueError(
            f"X has {count} features, but {owner} is expecting {n_features} features as input."
        )
    fitted.headings.check(headings, "X")


def _describe_difference(names: set[str], expected: set[str]) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    for heading, found in (
        ("Feature names unseen at fit time:", sorted(names - expected)),
        ("Feature names seen at fit time, yet now missing:", sorted(expected - names)),
    ):
        if found:
            lines += [heading, *(f"- {name}" for name in found[:5]), *["- ..."] * (len(found) > 5)]
    if names == expected:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join([*lines, "Select the features in the order of feature_names_in_."])
