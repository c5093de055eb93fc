"""The semiparametric estimators of Zhu, Xu and Zhu."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from .._fitting.inference import Inference
from .._fitting.plan import Fit
from .._fitting.settings import Settings
from .._fitting.sparse import Penalty, fit_sparse
from .._fitting.survey import Survey
from .._solvers.cayley import cayley_step
from .._solvers.lasso import identity_on, pivot_anchors
from .._solvers.newton import newton_step
from .smoothing import SmoothingSDR
from .tables import coefficient_table, feature_labels, feature_table

Variance = str | Callable[[np.ndarray], np.ndarray]


class EstimatingEquations(SmoothingSDR):
    """What the dense and the sparse estimator share: weights, the paper's modes, inference."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SmoothingSDR._parameter_constraints,
        "variance": [StrOptions({"auto", "constant", "kernel"}), callable],
        "smoothing": [StrOptions({"pooled", "per_chunk"})],
        "hessian": [StrOptions({"pooled", "first_chunk"})],
    }

    variance: Variance
    smoothing: str
    hessian: str
    inference_: Inference | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Estimate the subspace, the link and the standard errors.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features.
        y : array, Series, DataFrame or DataArray, in memory or lazy
            One response or several.
        sample_weight : like y, optional
            Sampling weights, of which only the ratios matter.
        groups : like y, optional
            Cluster labels of any type, for cluster-robust standard errors. A cluster may span
            chunks.
        """
        return self._fit(X, y, sample_weight, groups)

    def summary(
        self, anchors: Sequence[str | int] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Coefficients with standard errors and intervals, in the units of X.

        The basis has an identity block on the anchors, so component k reads "anchor k plus these
        multiples of the other features". The errors are sandwich errors: they hold whether or not
        the variance model is right, given that ``n_components_`` is. Those of the sparse estimator
        are also conditional on the entries that it kept.

        Parameters
        ----------
        anchors : sequence of feature names or positions, default=``anchors_``
            One feature for each component. They must matter to y.
        level : float, default=0.95
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            Indexed by (component, feature), for the free entries, with the columns ``coef``,
            ``stderr``, ``z``, ``p_value``, ``lower`` and ``upper``.
        """
        inference = self._fitted_inference()
        chosen = self.anchors_ if anchors is None else anchors
        return coefficient_table(inference, feature_labels(self), chosen, level)

    def feature_tests(self) -> pd.DataFrame:
        """Wald tests that a feature does not matter, that is, has no loading on any index.

        Returns
        -------
        DataFrame
            A row for each feature, with the columns ``statistic``, ``df`` and ``p_value``. A
            feature that is redundant, or that the sparse estimator left out, has no test: its
            ``df`` is 0 and the others are NaN.
        """
        return feature_table(self._fitted_inference(), feature_labels(self))

    def _fitted_inference(self) -> Inference:
        check_is_fitted(self)
        if self.inference_ is None:
            raise ValueError(
                "The fit found nothing that predicts y, so it has no loadings to test. "
                "Set n_components to get directions regardless."
            )
        return self.inference_

    @property
    def _keeps_chunks(self) -> bool:
        return self.smoothing == "per_chunk" or self.hessian == "first_chunk"

    def _settings(self, found: Survey, announce: Callable[[str], None]) -> Settings:
        return replace(
            super()._settings(found, announce),
            variance=self.variance,
            per_chunk=self.smoothing == "per_chunk",
            first_chunk_hessian=self.hessian == "first_chunk",
            sandwich=True,
        )

    def _keep(self, found: Survey, fit: Fit | None) -> None:
        self.weighted_ = callable(self.variance) or (fit is not None and fit.weighted)
        if fit is None:
            self.inference_, self.anchors_ = None, np.empty(0, dtype=np.int64)
        super()._keep(found, fit)


class SemiparametricSDR(EstimatingEquations):
    """The central mean subspace, by efficient semiparametric estimating equations.

    Finds the few linear combinations of x that carry E[y | x], with no assumed link and no
    conditions on the distribution of x. Algorithms 1 and 3 of Zhu, Xu and Zhu.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of indices. "auto" chooses it on the pilot sample, from 0 to 6.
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
    {common}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components_, n_features)
        The subspace in the solver's own form.
    anchors_ : ndarray of shape (n_components_,)
        The positions of the features that carry the identity block in `summary`.
    weighted_ : bool
        Whether the rows were weighed by a variance model.
    {attributes}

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
        **EstimatingEquations._parameter_constraints,
        "solver": [StrOptions({"newton", "cayley"})],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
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

    def _estimate(self, found: Survey, settings: Settings) -> Fit | None:
        if (fit := super()._estimate(found, settings)) is not None:
            self.inference_ = Inference.dense(fit)
            self.anchors_ = self.inference_.features[pivot_anchors(self.inference_.estimate)]
        return fit

    def _coefficients(self) -> np.ndarray:
        if self.solver == "cayley":
            return super()._coefficients()
        return identity_on(self.components_, self.anchors_)


class SparseSemiparametricSDR(EstimatingEquations):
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
    {common}

    Attributes
    ----------
    coef_ : ndarray of shape (n_components_, n_features)
        The sparse basis, with an identity block on the anchors.
    anchors_ : ndarray of shape (n_components_,)
        The positions of the anchors, chosen by pivoting.
    alpha_ : float
        The weight of the penalty that was used.
    alphas_, bic_path_ : ndarray of shape (n_knots,)
        The knots of the Lasso path, and the extended BIC at each.
    coef_path_ : ndarray of shape (n_knots, n_components_, n_features)
        The standardised coefficients at each knot. The path is linear between knots.
    weighted_ : bool
        Whether the rows were weighed by a variance model.
    {attributes}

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

    def get_support(self, indices: bool = False) -> np.ndarray:
        """A mask of the features kept, or with `indices` their positions."""
        check_is_fitted(self)
        mask = self.components_.any(axis=0)
        return np.flatnonzero(mask) if indices else mask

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
