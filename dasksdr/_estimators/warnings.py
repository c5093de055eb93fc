"""The warnings that a fit can give, as classes that users can filter."""


class NoSignalWarning(UserWarning):
    """No direction of X was found to predict y, so the fit has no components."""


class RedundantFeatureWarning(UserWarning):
    """Some features are constant or linear in earlier ones, and get zero loadings."""
