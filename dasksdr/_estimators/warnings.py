"""The warnings that a fit can give, as classes that users can filter."""

import inspect
import warnings


class NoSignalWarning(UserWarning):
    """No direction of X was found to predict y, so the fit has no components."""


class RedundantFeatureWarning(UserWarning):
    """Some features are constant or linear in earlier ones, and get zero loadings."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package, however deep the fit has gone."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
