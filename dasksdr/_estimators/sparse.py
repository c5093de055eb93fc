"""Algorithm 2 of Zhu, Xu and Zhu."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._fitting.index.settings import Settings
from .._fitting.sparse.selecting import fit_sparse
from .._fitting.stages.plan import Fit
from .._fitting.survey.first_read import Survey
from .._solvers.lasso import Penalty
from .base import SelectsFeatures
from .quantities import SemiparametricRegressor, Variance


class SparseSemiparametricSDR(SelectsFeatures, SemiparametricRegressor):
    """The central mean subspace on a few features out of many, by proximal Lasso steps.

    Algorithm 2 of Zhu, Xu and Zhu. It works on a set of features that grows by screening, so
    there may be thousands of features, and more than there are rows. A factor is kept or dropped
    whole. Controls are always in the model, and never penalised. SciPy and Dask sparse matrices
    stay sparse where that is cheaper.

    By default it keeps the features that are clearly needed. If many weak ones together predict
    one response clearly better, it takes the plain Lasso of the generalised linear model instead,
    with a link on that one index; ``penalty_`` is then "lasso".

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on held-out rows, from 0 to 10.
    alpha : float or "auto", default="auto"
        The weight of the penalty against half the mean deviance, with y and the features
        standardised. "auto" takes the point of the path with the least extended BIC, or for many
        weak features that with the least generalised cross-validation.
    penalty : {"adaptive", "lasso"}, default="adaptive"
        "adaptive" divides each coefficient's size by its unpenalised estimate, and fits those that
        it keeps without shrinkage. The anchors are never penalised.
    {family}
    {controls}
    variance, smoothing, hessian
        As in `SemiparametricSDR`.
    {index_parameters}
    {subspace}
    {tol}
    {common_parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_columns)
        The sparse basis, with an identity block on the anchors.
    alpha_, penalty_ : float, str
        The penalty that was used. Its weight is 0 if "auto" found no direction.
    alphas_, bic_path_ : ndarray of shape (n_alphas,)
        The points of the Lasso path, and at each the criterion that chose ``alpha_``.
    coef_path_ : ndarray of shape (n_alphas, n_components, n_columns)
        The standardised coefficients at each point, as the penalty shrinks them.
    {inference_attributes}
    {index_attributes}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import SparseSemiparametricSDR, datasets
    >>> X, y, _ = datasets.make_example2(5_000, n_features=200)
    >>> SparseSemiparametricSDR(2).fit(X, y).get_support(indices=True)
    array([0, 1, 2, 3])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SemiparametricRegressor._parameter_constraints,
        "alpha": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "penalty": [StrOptions({"adaptive", "lasso"})],
    }
    _dense: ClassVar[bool] = False

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        alpha: float | str = "auto",
        penalty: str = "adaptive",
        family: str = "auto",
        controls: Any = None,
        offset: str | int | None = None,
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
        self.alpha = alpha
        self.penalty = penalty
        self.family = family
        self.controls = controls
        self.offset = offset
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

    @property
    def _keeps_sparse(self) -> bool:
        # The user's own variance function and an estimator to start from get dense rows.
        return not callable(self.variance) and isinstance(self.init, str)

    def _estimate(self, found: Survey, settings: Settings) -> Fit:
        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        sparse = fit_sparse(found, settings, Penalty(alpha, self.penalty == "adaptive"))
        self.coef_, self.anchors_ = sparse.coefficients, sparse.anchors
        self.alpha_ = sparse.penalty.alpha
        self.penalty_ = "adaptive" if sparse.penalty.adaptive else "lasso"
        self.alphas_, self.coef_path_, self.bic_path_ = sparse.path
        return sparse.fit

    def _default_anchors(self, found: Survey, fit: Fit) -> np.ndarray:
        return self.anchors_

    def _coefficients(self) -> np.ndarray:
        return self.coef_
