"""Algorithm 2 of Zhu, Xu and Zhu."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._fitting.plan import Fit
from .._fitting.settings import Settings
from .._fitting.sparse import Penalty, fit_sparse
from .._fitting.survey.first_read import Survey
from .._solvers.anchors import identity_on
from .base import SelectsFeatures
from .equations import EstimatingEquations, Variance


class SparseSemiparametricSDR(SelectsFeatures, EstimatingEquations):
    """The central mean subspace on a few features out of many, by proximal Lasso steps.

    Algorithm 2 of Zhu, Xu and Zhu. It works on a set of features that grows by screening, so
    there may be thousands of features, and more than there are rows.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on the pilot sample, from 0 to 6.
    alpha : float or "auto", default="auto"
        The weight of the penalty against half the mean squared error, with y and the features
        standardised. "auto" takes the point of the path with the least extended BIC.
    penalty : {"adaptive", "lasso"}, default="adaptive"
        Whether each coefficient's size is divided by its unpenalised estimate, which removes
        nearly all the shrinkage. The anchors are never penalised.
    variance, smoothing, hessian
        As in `SemiparametricSDR`.
    {smoothing_parameters}
    {tol}
    {common_parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components, n_features)
        The sparse basis, with an identity block on the anchors.
    anchors_ : ndarray of shape (n_components,)
        The positions of the anchors, chosen by pivoting.
    alpha_ : float
        The weight of the penalty that was used.
    alphas_, bic_path_ : ndarray of shape (n_knots,)
        The knots of the Lasso path, and the extended BIC at each.
    coef_path_ : ndarray of shape (n_knots, n_components, n_features)
        The standardised coefficients at each knot. The path is linear between knots.
    weighted_ : bool
        Whether the rows were weighed by a variance model.
    {smoothing_attributes}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import SparseSemiparametricSDR, datasets
    >>> X, y, _ = datasets.make_example2(5_000, n_features=200)
    >>> SparseSemiparametricSDR(2).fit(X, y).get_support(indices=True)
    array([0, 1, 2, 3])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **EstimatingEquations._parameter_constraints,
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

    def _estimate(self, found: Survey, settings: Settings) -> Fit | None:
        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        penalty = Penalty(alpha, self.penalty == "adaptive")
        sparse, self.dimension_evidence_, redundant = fit_sparse(found, settings, penalty)
        self._set_redundant(redundant)
        if sparse is None:
            return None
        self.inference_, self.anchors_, self.alpha_ = sparse.inference, sparse.anchors, sparse.alpha
        self.alphas_, self.coef_path_, self.bic_path_ = sparse.path
        anchored = identity_on(sparse.fit.directions, self.anchors_)
        self.coef_ = np.where(sparse.nonzero, anchored, 0.0)
        return sparse.fit

    def _coefficients(self) -> np.ndarray:
        return self.coef_
