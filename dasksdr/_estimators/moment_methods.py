"""The classical estimators that need only moments: SIR, SAVE and PHD."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval

from .._data.inputs.labelled import SampleDims
from .._fitting.spectral.rank import choose_rank
from .._fitting.spectral.spectrum import MomentMethod, fit_spectrum
from .._fitting.survey.findings import Classes
from .._fitting.survey.first_read import Survey
from .base import BaseSDR

_MAX_SUMS = 50_000_000  # 400 MB leave every block, and the fit holds a few copies


def count_classes(found: Survey) -> int | None:
    return None if found.classes is None else len(found.classes)


class BaseMomentSDR(BaseSDR):
    """A fit that is one eigendecomposition."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSDR._parameter_constraints,
        "n_slices": [Interval(Integral, 2, None, closed="left")],
    }
    _classes: ClassVar[Classes] = "auto"
    _large_pilot: ClassVar[bool] = False

    def _method(self, n_classes: int | None) -> MomentMethod:
        raise NotImplementedError

    def _fit_survey(self, found: Survey, announce: Callable[[str], None]) -> None:
        announce("finding the directions")
        method = self._method(count_classes(found))
        encode, whitening = method.encoder(found.pilot, found.y_mean), self._whiten(found)
        self._check_size(encode.size, method.n_moments(len(found.mean)))
        d = self._fixed_dimension
        if d is None:
            spectrum, rank = choose_rank(found, whitening, method, encode)
            d, self.dimension_evidence_ = rank.count(), rank.evidence
        else:
            spectrum = fit_spectrum(found, whitening, method, encode)
        if d > spectrum.max_rank:
            raise ValueError(
                f"n_components={d} is too many: the slices of this y give {type(self).__name__} "
                f"at most {spectrum.max_rank} direction(s). Raise n_slices if y is a number with "
                "more distinct values, or use SAVE or SemiparametricSDR."
            )
        self.eigenvalues_ = spectrum.eigenvalues
        self._set_components(spectrum.directions[:, :d].T)

    def _check_size(self, n_codes: int, n_moments: int) -> None:
        if n_codes * n_moments > _MAX_SUMS:
            raise ValueError(
                f"{type(self).__name__} would keep {n_moments:,} sums for each of {n_codes:,} "
                f"slices or responses, and its limit is {_MAX_SUMS:,} in all. Use fewer features, "
                "responses, classes or slices."
            )


class SIR(BaseMomentSDR):
    """Sliced inverse regression (Li, 1991).

    Finds the directions in which the mean of x varies across slices of y. It misses directions in
    which y is symmetric, finds at most one fewer than there are slices, and assumes that the
    features are linear in each other, as normal ones are. It takes up to 2,000 features.

    Parameters
    ----------
    {tested_dimension}
    n_slices : int, default=10
        The most slices for each response. They hold about equal weight, and equal values of y
        always share one. Class labels (text or categorical) get a slice each, however many.
    {common_parameters}

    Attributes
    ----------
    eigenvalues_ : ndarray
        For every direction, kept or not, the share of its variance that lies between slices.
    classes_ : ndarray
        The labels, if y holds classes.
    {test_evidence}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import SIR, datasets, metrics
    >>> X, y, basis = datasets.make_example1(5_000)
    >>> sir = SIR().fit(X, y)
    >>> sir.n_components_, metrics.subspace_distance(sir, basis) < 0.1
    (1, True)
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        n_slices: int = 10,
        missing: str = "raise",
        sample_dims: SampleDims = None,
        verbose: bool | str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def _method(self, n_classes: int | None) -> MomentMethod:
        return MomentMethod(self.n_slices, second_order=False, n_classes=n_classes)


class SAVE(BaseMomentSDR):
    """Sliced average variance estimation (Cook and Weisberg, 1991).

    Finds the directions in which the covariance of x varies across slices of y. It sees the
    symmetric links that `SIR` misses, but needs more rows and features closer to normal. It takes
    up to 500 features.

    Parameters
    ----------
    {tested_dimension}
    n_slices : int, default=5
        The most slices for each response. They hold about equal weight, and equal values of y
        always share one. Class labels (text or categorical) get a slice each, however many.
    {common_parameters}

    Attributes
    ----------
    eigenvalues_ : ndarray
        For every direction, kept or not, those of the mean of (I − slice covariance)².
    classes_ : ndarray
        The labels, if y holds classes.
    {test_evidence}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import SAVE, datasets, metrics
    >>> X, y, basis = datasets.make_model21(5_000)
    >>> save = SAVE().fit(X, y)
    >>> save.n_components_, metrics.subspace_distance(save, basis) < 0.2
    (2, True)
    """

    _max_dense_features = 500  # a p × p array for every slice leaves each chunk

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        n_slices: int = 5,
        missing: str = "raise",
        sample_dims: SampleDims = None,
        verbose: bool | str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def _method(self, n_classes: int | None) -> MomentMethod:
        return MomentMethod(self.n_slices, second_order=True, n_classes=n_classes)


class PHD(BaseMomentSDR):
    """Principal Hessian directions (Li, 1992), from y itself rather than from residuals.

    Finds the directions in which the mean of y curves, on average. It misses linear trends, and
    assumes features close to normal. It takes up to 2,000 features.

    Parameters
    ----------
    {tested_dimension}
    {common_parameters}

    Attributes
    ----------
    eigenvalues_ : ndarray
        For every direction, kept or not, the absolute curvature in standard deviations of y.
    {test_evidence}
    {common_attributes}

    Examples
    --------
    >>> from dasksdr import PHD, datasets, metrics
    >>> X, y, basis = datasets.make_model21(5_000)  # curved in the first direction only
    >>> phd = PHD().fit(X, y)
    >>> phd.n_components_, metrics.subspace_distance(phd, basis[:1]) < 0.2
    (1, True)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = BaseSDR._parameter_constraints
    _classes: ClassVar[Classes] = False

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        missing: str = "raise",
        sample_dims: SampleDims = None,
        verbose: bool | str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.missing = missing
        self.sample_dims = sample_dims
        self.verbose = verbose
        self.random_state = random_state

    def _method(self, n_classes: int | None) -> MomentMethod:
        return MomentMethod(n_slices=None, second_order=True)
