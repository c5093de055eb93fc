"""Standard errors and tests for the loadings."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from .._solvers.anchors import identity_on, pivot_anchors
from .._solvers.quadratic import polar

# An anchor counts in full once it is about this many standard errors from zero, and one that takes
# only two values for this share.
CLEAR, DUMMY_SHARE = 5.0, 0.2
# In standardised units, what is smaller than this is zero by construction, not by estimation.
ROUNDING = 1e-10
MAX_SWAPS = 20  # columns tried in the place of a doubtful anchor


@dataclass(frozen=True)
class Inference:
    """A basis and its covariance on the columns in use, in their standard deviations.

    The covariance includes that of the indices' scale, which is large where the link hardly rises.
    It cancels from ratios, but a test that a loading is zero needs it.
    """

    features: np.ndarray  # (m,) positions
    scale: np.ndarray  # (m,) those standard deviations
    estimate: np.ndarray  # (d, m), the most important index first
    covariance: np.ndarray  # (d, m, d, m)
    n_groups: int  # 0 for independent rows
    n_supported: int  # the indices for which there is evidence
    n_tested: int  # those whose loadings can be tested: the supported ones, and that of a GLM
    # Without what other optima and refits add, which widens intervals but leaves them bounded.
    sandwich: np.ndarray | None = None
    rivals: np.ndarray | None = None  # (r, d, m) shifts to other optima, whose squares it includes

    def default_anchors(self, discrete: np.ndarray) -> np.ndarray:
        """The best-conditioned columns among those that clearly matter, continuous if possible."""
        variances = np.einsum("ajaj->j", self.covariance)
        squares = np.square(self.estimate).sum(axis=0)
        clear = squares / (squares + CLEAR**2 * variances + 1e-300)
        preference = (clear * np.where(discrete, DUMMY_SHARE, 1)) ** 2
        anchors = pivot_anchors(polar(self.estimate), preference)
        # Collinear columns may each matter, and yet not tell the indices apart.
        others = np.argsort(-preference, kind="stable")[:MAX_SWAPS]
        for slot in range(len(anchors)):
            if self._doubt(anchors) * CLEAR**2 > 1:
                trials = [np.r_[anchors[:slot], j, anchors[slot + 1 :]] for j in others]
                costs = [
                    self._doubt(t) / DUMMY_SHARE ** discrete[t].sum() for t in (anchors, *trials)
                ]
                anchors = (anchors, *trials)[np.argmin(costs)]
        return np.sort(anchors)

    def anchored(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients with an identity block on `anchors`, and their covariance (d, m, d, m)."""
        coefficients = identity_on(self.estimate, anchors)
        left = np.linalg.inv(self.estimate[:, anchors])
        right = np.eye(len(self.features))
        right[:, anchors] -= coefficients.T
        blocks = np.einsum("ca,eb,akbl->cekl", left, left, self.covariance, optimize=True)
        return coefficients, (right @ blocks @ right.T).transpose(0, 2, 1, 3)

    def stderr_of(self, basis: np.ndarray) -> np.ndarray:
        """(d, m) for another basis of the subspace, whose axes within it are taken as given."""
        mixing = basis @ np.linalg.pinv(self.estimate)
        blocks = np.einsum("ajbj->jab", self.covariance)
        return np.sqrt(np.maximum(np.einsum("ca,jab,cb->cj", mixing, blocks, mixing), 0))

    def identifies(self, anchors: np.ndarray, critical: float) -> bool:
        """Whether ratios to these anchors have bounded intervals.

        As in Fieller's theorem, they do not if the anchors' block could be singular.
        """
        return self.n_supported == len(anchors) and self._doubt(anchors) * critical**2 < 1

    def _doubt(self, anchors: np.ndarray) -> float:
        """The variance of the log determinant of the anchors' block."""
        if np.linalg.svd(self.estimate[:, anchors])[1][-1] < ROUNDING:
            return np.inf
        left = np.linalg.inv(self.estimate[:, anchors])
        covariance = self.covariance if self.sandwich is None else self.sandwich
        block = covariance[:, anchors][:, :, :, anchors]
        return abs(float(np.einsum("ja,ajbl,lb->", left, block, left)))

    def test(self, columns: np.ndarray) -> tuple[float, int, float]:
        """That these columns have no loadings."""
        d = max(self.n_tested, 1)
        loadings = self.estimate[:d, columns] * (self.n_tested > 0)
        covariance = self.covariance[:d, columns][:, :, :d, columns]
        for shift in () if self.rivals is None else self.rivals[:, :d, columns]:
            # Only an optimum with smaller loadings, of either sign, casts doubt on them.
            nearer = min(shift, -2 * loadings - shift, key=np.linalg.norm)
            covariance = covariance - np.multiply.outer(shift, shift)
            if np.vdot(nearer, loadings) <= 0:
                covariance = covariance + np.multiply.outer(nearer, nearer)
        return wald_test(loadings, covariance, self.n_groups)


def wald_test(values: np.ndarray, covariance: np.ndarray, n_units: int) -> tuple[float, int, float]:
    """The statistic that all the values are zero, its degrees of freedom and its p-value."""
    covariance = covariance.reshape(values.size, values.size)
    # What the Lasso set to zero has no variance, and is not tested.
    scale = np.sqrt(np.abs(covariance.diagonal())) + 1e-300
    free = (values.ravel() != 0) | (scale > 1e-7 * scale.max())
    correlation = (covariance / scale / scale[:, None])[free][:, free]
    variances, axes = np.linalg.eigh(correlation)
    tested = variances > 1e-12
    df = int(np.count_nonzero(tested))
    if not df:
        return np.nan, 0, np.nan
    statistic = float(
        np.sum(((values.ravel() / scale)[free] @ axes[:, tested]) ** 2 / variances[tested])
    )
    if not n_units:
        return statistic, df, stats.chi2.sf(statistic, df)
    # Hotelling's T², as the covariance rests on few units.
    spare = max(n_units - df, 1)
    return statistic, df, stats.f.sf(statistic * spare / (df * (n_units - 1)), df, spare)
