"""Minimum average variance estimation, of Xia et al. (2002) and Ma, Jiang and Ku."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

from sklearn.utils._param_validation import Interval, StrOptions

from .._fitting.index.loop import Stopping
from .._fitting.index.settings import Settings
from .._fitting.kernel.refinement import fit_kernel_model
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._solvers.admm import admm_step
from .._solvers.newton import newton_step
from .regression import IndexRegressor

AUTO_TOL = 0.2  # standard errors


class MAVE(IndexRegressor):
    """Minimum average variance estimation, by the ADMM of Ma, Jiang and Ku.

    Minimises the residuals of local planes in the indices. It weighs all rows alike and has no
    standard errors; `SemiparametricSDR` is as accurate, and more so when the noise is uneven.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on held-out rows, from 0 to 10.
    solver : {"admm", "alternating"}, default="admm"
        How the basis is updated from each round's planes: by ADMM under the orthogonality
        constraint, or by least squares and then orthonormalising, as in Xia et al. (2002).
    rho : float, default=1.0
        ADMM's penalty, relative to the mean curvature of the loss. It changes the number of
        inner iterations, not the estimate.
    tol : float or "auto", default="auto"
        Stop when the projection on the whitened features moves by less than this, in Frobenius
        norm. "auto" is a fifth of the estimate's statistical error.
    {kernel_parameters}
    {subspace}
    {common_parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_columns)
        The subspace, with orthonormal rows.
    {index_attributes}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import MAVE, datasets, metrics
    >>> X, y, truth = datasets.make_model21(400)
    >>> metrics.subspace_distance(MAVE(2).fit(X, y).components_, truth) < 0.05
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **IndexRegressor._parameter_constraints,
        "solver": [StrOptions({"admm", "alternating"})],
        "rho": [Interval(Real, 0, None, closed="neither")],
        "tol": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        solver: str = "admm",
        rho: float = 1.0,
        init: Any = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 50,
        tol: float | str = "auto",
        subspace: str = "mean",
        missing: str = "raise",
        sample_dims: Any = None,
        verbose: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.rho = rho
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
        auto = self.tol == "auto"
        return replace(
            super()._settings(found, announce),
            step=partial(admm_step, rho=self.rho) if self.solver == "admm" else newton_step,
            stopping=Stopping(self.max_iter, AUTO_TOL if auto else self.tol, auto),
        )

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        return fit_kernel_model(found, settings, "mave")
