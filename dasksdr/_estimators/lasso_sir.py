"""Sliced inverse regression that selects features."""

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._data.inputs.labelled import SampleDims
from .._fitting.spectral.pseudo_responses import fit_lasso_sir
from .._fitting.spectral.spectrum import MomentMethod
from .._fitting.survey.findings import Classes
from .._fitting.survey.first_read import Survey
from .base import BaseSDR, SelectsFeatures
from .moment_methods import BaseMomentSDR, count_classes


class LassoSIR(SelectsFeatures, BaseSDR):
    """Sparse sliced inverse regression by the Lasso (Lin, Zhao and Liu, 2019).

    `SIR` for thousands of features, or more features than rows, of which up to 1,000 matter. Like
    `SIR`, it misses directions in which y is symmetric. A factor is kept or dropped whole.

    Parameters
    ----------
    {tested_dimension}
    n_slices : int, default=10
        The most slices for each response. They hold about equal weight, and equal values of y
        always share one. Class labels (text or categorical) get a slice each, however many.
    alpha : float or "auto", default="auto"
        The penalty, for features and a transformed response of unit variance. It is on the scale
        of a correlation, so 1 removes everything. "auto" sets it for each direction just above the
        correlations that chance gives between the residuals and the features.
    {common_parameters}

    Attributes
    ----------
    eigenvalues_ : ndarray
        For each direction kept, the share of its variance that lies between slices.
    classes_ : ndarray
        The labels, if y holds classes.
    {test_evidence}
    {common_attributes}
    coef_ : ndarray of shape (n_components, n_columns)
        The Lasso solutions, which span the same subspace as ``components_``.
    alpha_ : ndarray of shape (n_components,)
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
    _dense: ClassVar[bool] = False
    _classes: ClassVar[Classes] = "auto"
    _large_pilot: ClassVar[bool] = False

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

    def _fit_survey(self, found: Survey, announce: Callable[[str], None]) -> None:
        announce("finding the directions")
        method = MomentMethod(self.n_slices, second_order=False, n_classes=count_classes(found))
        alpha = None if isinstance(self.alpha, str) else self.alpha
        fit, rank = fit_lasso_sir(found, method, self._fixed_dimension, alpha)
        d = self._fixed_dimension or 0
        if rank is not None:
            d, self.dimension_evidence_ = rank.count(), rank.evidence
        self._set_redundant(fit.redundant)

        n_found = len(fit.coef)
        if alpha is not None and n_found == 0 < d:
            raise ValueError(
                f"alpha={alpha:g} removes every feature. Use a value below "
                f"{alpha * fit.gradient.max():.3g}, or 'auto'."
            )
        if n_found < (self._fixed_dimension or 0):
            raise ValueError(
                f"n_components={d} is too many: LassoSIR finds only {n_found} direction(s) with "
                f"alpha={self.alpha!r} and the slices of this y. Lower n_components or alpha, "
                "raise n_slices if y is a number with more distinct values, or use "
                "SparseSemiparametricSDR."
            )
        self.coef_, self.alpha_, self.eigenvalues_ = fit.coef, fit.alpha, fit.eigenvalues
        self._set_components(fit.components)
