"""The outer product of gradients, of Xia et al. (2002)."""

from typing import Any, ClassVar

from .._fitting.index.settings import Settings
from .._fitting.kernel.refinement import fit_kernel_model
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .regression import IndexRegressor


class OPG(IndexRegressor):
    """The outer product of gradients, with a kernel on the current indices.

    The subspace is that of the leading eigenvectors of the mean outer product of local gradients,
    each from a regression on all the features. It takes at most 100 features.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on held-out rows, from 0 to 10.
    {kernel_parameters}
    {subspace}
    {tol}
    {common_parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_columns)
        The subspace, with orthonormal rows.
    {index_attributes}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import OPG, datasets, metrics
    >>> X, y, truth = datasets.make_model21(400)
    >>> metrics.subspace_distance(OPG(2).fit(X, y).components_, truth) < 0.1
    True
    """

    # Every node of the grid holds a p × p matrix.
    _max_dense_features: ClassVar[int] = 100

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        init: Any = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 50,
        tol: float = 0.2,
        subspace: str = "mean",
        missing: str = "raise",
        sample_dims: Any = None,
        verbose: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.bandwidth = bandwidth
        self.max_iter = max_iter
        self.tol = tol
        self.subspace = subspace
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        return fit_kernel_model(found, settings, "opg")
