"""Sliced inverse regression that selects features."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from .._data.labelled import SampleDims
from .._fitting.lasso_sir import choose_sparse_dimension, fit_lasso_sir
from .._fitting.moment_kernels import MomentMethod
from .._fitting.survey import Survey
from .base import BaseSDR
from .moment_methods import BaseMomentSDR
from .progress import progress


class LassoSIR(BaseSDR):
    """Sparse sliced inverse regression by the Lasso (Lin, Zhao and Liu, 2019).

    `SIR` for thousands of features, or more features than rows, of which up to 1,000 matter. Like
    `SIR`, it misses directions in which y is symmetric.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of directions. "auto" adds directions, up to 10, for as long as a test at the
        1% level on the pilot sample finds that the method sees more.
    n_slices : int, default=10
        The most slices for each response. They hold about equal weight, and equal values of y
        always share one.
    alpha : float or "auto", default="auto"
        The penalty, for features and a transformed response of unit variance. It is on the scale
        of a correlation, so 1 removes everything. "auto" sets it for each direction just above the
        correlations that chance gives between the residuals and the features.
    missing : {"raise", "drop"}, default="raise"
        What to do with rows that hold NaN.
    sample_dims : str or sequence of str, optional
        For xarray input, the dimensions that index rows. By default, those of y.
    verbose : bool or "auto", default="auto"
        Whether to show progress. "auto" shows it once a fit has taken five seconds.
    random_state : int, RandomState or None, default=0
        Seeds the choice of the pilot sample, on which the slices and the dimension are chosen.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        The directions in the units of X. Their indices are uncorrelated and have unit variance.
    n_components_ : int
        The number of directions; 0, with a `NoSignalWarning`, if "auto" finds none.
    eigenvalues_ : ndarray
        For each direction kept, the share of its variance that lies between slices.
    dimension_evidence_ : DataFrame
        Only with "auto". For each number of directions tried, the test that it is no better than
        one fewer.
    mean_, scale_ : ndarray of shape (n_features_in_,)
        The means and standard deviations of the features.
    redundant_features_ : ndarray
        The positions of features that are constant, or candidates linear in earlier ones.
    n_samples_, n_dropped_ : int
        The rows used, and those left out for holding NaN.
    coef_ : ndarray of shape (n_components_, n_features_in_)
        The Lasso solutions, which span the same subspace as ``components_``.
    alpha_ : ndarray of shape (n_components_,)
        The penalty for each row of ``coef_``.

    Examples
    --------
    >>> from dasksdr import LassoSIR, datasets
    >>> X, y, _ = datasets.make_example1(1_000, n_features=2_000)
    >>> LassoSIR().fit(X, y).get_support(indices=True)
    array([0, 1, 2, 3])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMomentSDR._parameter_constraints,
        "alpha": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        n_slices: int = 10,
        alpha: float | str = "auto",
        missing: str = "raise",
        sample_dims: SampleDims = None,
        verbose: bool | str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.alpha = alpha
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the directions, in two reads, or more if features enter that the pilot overlooked.

        Parameters
        ----------
        X : array, DataFrame, DataArray or Dataset, in memory or lazy
            The features.
        y : array, Series, DataFrame or DataArray
            One response, or several as columns.
        sample_weight : array, optional
            A weight of zero or more for each row. Only their ratios matter.

        Returns
        -------
        self
        """
        with progress(type(self).__name__, self.verbose) as announce:
            found = self._survey(X, y, sample_weight, covariance=False)
            announce("finding the directions")
            return self._fit(found)

    def _fit(self, found: Survey) -> Self:
        method = MomentMethod(self.n_slices, second_order=False)
        d = self._fixed_dimension
        if d is None:
            d, self.dimension_evidence_ = choose_sparse_dimension(found.pilot, method)
        alpha = None if isinstance(self.alpha, str) else self.alpha
        fit = fit_lasso_sir(found, method, d, alpha)
        self._set_redundant(fit.redundant)

        n_found = len(fit.coef)
        if alpha is not None and n_found == 0 < d:
            raise ValueError(
                f"alpha={alpha:g} removes every feature. Use a value below "
                f"{alpha * fit.pull.max():.3g}, or 'auto'."
            )
        if n_found < (self._fixed_dimension or 0):
            raise ValueError(
                f"n_components={d} is too many: LassoSIR finds only {n_found} direction(s) with "
                f"alpha={self.alpha!r} and the slices of this y. Lower n_components or alpha, "
                "raise n_slices if y has more distinct values, or use SparseSemiparametricSDR."
            )
        self.coef_, self.alpha_, self.eigenvalues_ = fit.coef, fit.alpha, fit.eigenvalues
        self._set_components(fit.components)
        return self

    def get_support(self, indices: bool = False) -> np.ndarray:
        """The features that are kept.

        Parameters
        ----------
        indices : bool, default=False
            Whether to return positions rather than a mask.

        Returns
        -------
        ndarray
        """
        check_is_fitted(self)
        mask = np.count_nonzero(self.coef_, axis=0) > 0
        return np.flatnonzero(mask) if indices else mask
