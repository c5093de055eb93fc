"""scikit-learn's estimator checks, on all the estimators with their defaults."""

import numpy as np
import pytest
from sklearn.utils import estimator_checks as checks

import dasksdr
from dasksdr._estimators import ESTIMATOR_MODULES


def as_times(y):
    """The checks make one column of y, which here becomes uncensored times."""
    if y is None or np.asarray(y).dtype.kind not in "iufO":
        return y
    time = np.exp(np.asarray(y, dtype=float) / 100)
    return np.column_stack([time, np.ones(len(time))])


class SurvivalOfOneColumn(dasksdr.SurvivalSDR):
    def fit(self, X, y, sample_weight=None, groups=None):
        return super().fit(X, as_times(y), sample_weight, groups)

    def score(self, X, y, sample_weight=None):
        return super().score(X, as_times(y), sample_weight)


ESTIMATORS = [
    SurvivalOfOneColumn() if name == "SurvivalSDR" else getattr(dasksdr, name)()
    for name in ESTIMATOR_MODULES
]

pytestmark = pytest.mark.filterwarnings(
    "ignore::dasksdr.NoSignalWarning", "ignore::dasksdr.RedundantFeatureWarning"
)


def expected_failures(estimator):
    if hasattr(estimator, "predict"):
        reason = "weights are sampling weights: a row is left out whole, unlike one of its repeats"
    elif isinstance(estimator, dasksdr.LassoSIR):
        reason = "weights are sampling weights: unlike repeats, they add no evidence to a test"
    else:
        reason = "the check has more features than rows, which a dense method refuses"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_standard_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_get_feature_names_out_error,
        checks.check_global_output_transform_pandas,
        checks.check_param_validation,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_checks_that_the_standard_set_leaves_out(estimator, check):
    check(type(estimator).__name__, estimator)
