"""The parts that the estimators' docstrings have in common, each written there as {name}."""

import inspect

_PARTS = {
    "kernel_parameters": """\
init : "auto", array of shape (n_components, n_columns), or estimator, default="auto"
    The directions to start from. They are first improved under the link of `SemiparametricSDR`.
    An estimator gives its ``components_``; one not yet fitted is fitted to the pilot sample.
bandwidth : float or "auto", default="auto"
    The kernel's standard deviation, in standard deviations of the indices. "auto" chooses it on
    held-out rows. Either is widened if so fine a grid of kernel sums would take over 16 MB.
max_iter : int, default=50
    The most iterations (rounds). Each reads the data once if they exceed the pilot sample, the
    100,000 or so rows that are held in memory.""",
    "controls": """\
controls : names or positions of columns of X, optional
    Columns z that enter linearly, as γ'z, and never in an index. `control_summary` gives γ.""",
    "family": """\
family : {"auto", "gaussian", "binomial", "poisson"}, default="auto"
    Sets g in g(E[y]) = m(β'x) + γ'z + offset: the identity, the logit or the log. All are
    quasi-likelihoods, so "poisson" takes any y ≥ 0 and "binomial" any share in [0, 1]. "auto" is
    "binomial" for two values or shares; "poisson" for a y ≥ 0 of whole numbers, or with a standard
    deviation of over 0.78 times its mean; and else "gaussian".
offset : name or position of a column of X, optional
    A column whose coefficient is fixed at 1, such as the logarithm of an exposure.""",
    "index_parameters": """\
init : "auto", array of shape (n_components, n_columns), or estimator, default="auto"
    Where to start. "auto" tries several starts on the pilot sample and keeps the best. An
    estimator gives its ``components_``; one that is not yet fitted is fitted to the pilot.
bandwidth : float or "auto", default="auto"
    The penalty on the link m, given as the width of a Gaussian kernel that would smooth as much,
    in standard deviations of the indices. "auto" chooses a penalty for each index and interaction
    by marginal likelihood, and takes a straight link if the data show no curve.
max_iter : int, default=50
    The most iterations (rounds). Each reads the data once if they exceed the pilot sample, the
    100,000 or so rows that are held in memory.""",
    "subspace": """\
subspace : {"mean", "central"}, default="mean"
    Whether to find what drives the mean of y, or its whole distribution.""",
    "inference_attributes": """\
anchors_ : ndarray of shape (n_components,)
    The positions of the columns that `summary` measures the others against. Each has the
    coefficient 1 in its own component, and 0 in the others.
family_ : str
    The family that was used.
units_ : str
    What cross-validation and the standard errors treat as independent: rows, the given groups,
    sets of repeated rows, or runs of neighbouring rows.
shrinkage_ : str or None
    How the loadings were shrunk, if the rows were few for the features or there were over 500 of
    those. Such a fit has no standard errors.
held_out_ : ndarray of shape (2,)
    The share of the held-out deviance that the model explains, and that which the generalised
    linear model does.
weighted_ : bool
    Whether the rows were weighed by the inverse of a model of var(y | x).""",
    "index_attributes": """\
importance_ : ndarray of shape (n_components,)
    Each index's share of the link's mean squared slope, which orders the components.
dimension_evidence_ : DataFrame or None
    If the number was chosen, a row for each one tried: its held-out ``r2``, the ``gain`` over one
    fewer as a share of the deviance, and the gain's ``stderr`` and ``p_value``.
bandwidth_ : float
    The smoothness of the link, in the units of ``bandwidth``. It is 4 for a straight link.
converged_, stop_reason_ : bool, str
    Whether the tolerance was met within ``max_iter`` rounds: "tol" if so, and else "max_iter", or
    "stalled" if no step could lower the loss.
n_iter_, n_reads_ : int
    The iterations on all the rows, and the passes over the data that the whole fit made.
history_ : DataFrame
    A row for each round: its ``stage``, ``n_rows`` and ``loss``, whether it was ``accepted``, and
    the next ``step`` in standard errors and as a ``distance`` between projections.""",
    "tol": """\
tol : float, default=0.2
    Stop when further iterations would move the directions by under this many standard errors.""",
    "tested_dimension": """\
n_components : int or "auto", default="auto"
    The number of directions. "auto" adds directions, up to 10, for as long as a test at the 1%
    level finds that the method sees more.""",
    "common_parameters": """\
missing : {"raise", "drop"}, default="raise"
    What to do about rows that contain NaN.
sample_dims : str or sequence of str, optional
    For xarray input, the dimensions that index rows. By default, those of y.
verbose : bool or "auto", default="auto"
    Whether to show progress. "auto" shows it once a fit has taken five seconds.
random_state : int, RandomState or None, default=0
    Seeds the choice of the pilot sample, so it matters only for data larger than that.""",
    "test_evidence": """\
dimension_evidence_ : DataFrame or None
    If the number of directions was chosen, a row for each one tried, with the test that it is no
    better than one fewer.""",
    "common_attributes": """\
components_ : ndarray of shape (n_components, n_columns)
    Directions in the units of X. Their indices are uncorrelated and have unit variance.
n_components_ : int
    The number of indices: 0 if "auto" found nothing that predicts y.
n_samples_, n_dropped_ : int
    The rows used, and those left out for containing NaN.
columns_ : ndarray of shape (n_columns,)
    The names of the encoded columns: a numeric feature's own, and ``region[west]`` for a level.
mean_, scale_ : ndarray of shape (n_columns,)
    The columns' means and standard deviations.
redundant_features_ : ndarray
    The positions of columns that are constant or linear in earlier ones.
feature_names_in_ : ndarray of shape (n_features,)
    The features' names, if they had any.""",
}


def with_common_parts(docstring: str) -> str:
    docstring = inspect.cleandoc(docstring)
    for name, text in _PARTS.items():
        docstring = docstring.replace(f"{{{name}}}", text)
    return docstring
