"""Algorithms 1 and 3 of Zhu, Xu and Zhu."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from .._fitting.index.settings import Settings
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._fitting.wide.width import fit_at_any_width
from .._solvers.anchors import identity_on
from .._solvers.cayley import cayley_step
from .._solvers.newton import newton_step
from .quantities import SemiparametricRegressor, Variance


class SemiparametricSDR(SemiparametricRegressor):
    """The central mean subspace, by efficient semiparametric estimating equations.

    Finds the few linear combinations β'x (the indices) that carry E[y | x], with no conditions on
    the distribution of x. The function m of the indices (the link) is estimated too. Where the
    data show no curve, the fit is a generalised linear model. Algorithms 1 and 3 of Zhu, Xu and
    Zhu.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on held-out rows, from 0 to 10.
    {family}
    {controls}
    solver : {"newton", "cayley"}, default="newton"
        Newton steps, or descent along Cayley curves. They find the same subspace; ``coef_`` has an
        identity block under the first and orthonormal rows under the second.
    variance : {"auto", "constant", "kernel"} or callable, default="auto"
        The model of var(y | x), whose inverse weighs the rows. "auto" is a sparse additive model of
        its logarithm, kept only where the data support it. "kernel" smooths over all of x. A
        callable maps an (n, p) array of raw X to n variances. The estimate is consistent with any.
    smoothing : {"pooled", "per_chunk"}, default="pooled"
        Whether the link is smoothed over all rows or, as in the paper, within each chunk. The
        latter needs rows that are spread over the chunks at random.
    hessian : {"pooled", "first_chunk"}, default="pooled"
        Whether the Hessian is summed over all chunks or, as in the paper, taken from the first.
    {index_parameters}
    {subspace}
    {tol}
    {common_parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_columns)
        A basis with an identity block on the anchors, or under "cayley" with orthonormal rows.
    {inference_attributes}
    {index_attributes}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import SemiparametricSDR, datasets, metrics
    >>> X, y, truth = datasets.make_example2(10_000)
    >>> sdr = SemiparametricSDR().fit(X, y)
    >>> sdr.n_components_
    2
    >>> metrics.subspace_distance(sdr.components_, truth) < 0.05
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SemiparametricRegressor._parameter_constraints,
        "solver": [StrOptions({"newton", "cayley"})],
    }
    _shrinks: ClassVar[bool] = True

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        family: str = "auto",
        controls: Any = None,
        offset: str | int | None = None,
        solver: str = "newton",
        variance: Variance = "auto",
        smoothing: str = "pooled",
        hessian: str = "pooled",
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
        self.family = family
        self.controls = controls
        self.offset = offset
        self.solver = solver
        self.variance = variance
        self.smoothing = smoothing
        self.hessian = hessian
        self.init = init
        self.bandwidth = bandwidth
        self.max_iter = max_iter
        self.tol = tol
        self.subspace = subspace
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        step = newton_step if self.solver == "newton" else cayley_step
        return replace(super()._settings(found, announce), step=step)

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        return fit_at_any_width(found, settings)

    def _coefficients(self) -> np.ndarray:
        if self.solver == "cayley":
            return super()._coefficients()
        return identity_on(self.components_, self.anchors_)
