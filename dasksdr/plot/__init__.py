"""Figures of a fitted model, on matplotlib, which is imported when the first one is drawn.

Each function takes ``ax=`` and returns the axes that it drew on: one, or an array for panels.
"""

from ._convergence import convergence
from ._dimension import dimension
from ._effect import effect
from ._hazard_ratio import hazard_ratio
from ._lasso_path import lasso_path
from ._link import link
from ._loadings import loadings

__all__ = ["convergence", "dimension", "effect", "hazard_ratio", "lasso_path", "link", "loadings"]
