"""Whether SemiparametricSDR's defaults can be trusted on real tables, where no model is exact.

Each draw is a sample of 3,000 rows, without replacement, from a table of over 15,000. The truth
of a coefficient or an effect is the median of its estimates. Choose tables with --only.
"""

import time as clock
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import real_data
import statsmodels.api as sm
from harness import print_table, repeat, run, selected
from sklearn.model_selection import KFold

from dasksdr import SemiparametricSDR

ROWS = 3_000
SAMPLES = 60
GLM_FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}
INTERVAL_HEADER = ["Cover, %", "Finite ones cover, %", "Width ÷ exact", "Infinite, %"]


def tables() -> list[str]:
    return selected(real_data.LARGE_TABLES)


def fit(X: pd.DataFrame, y: pd.Series, d: int | str = "auto", **options: Any) -> SemiparametricSDR:
    return SemiparametricSDR(d, verbose=False, **options).fit(X, y)


def fit_sample(seed: int, name: str, d: int | str) -> SemiparametricSDR:
    return fit(*real_data.sample(name, ROWS, seed), d)


def anchor_names(model: SemiparametricSDR) -> tuple[str, ...]:
    return tuple(sorted(model.summary().attrs["anchors"]))


def judge_intervals(results: Sequence[pd.DataFrame], estimate: str) -> np.ndarray:
    """The figures of INTERVAL_HEADER, from a table of estimates and intervals for each sample.

    The exact width is that of the interval about the estimate that covers in 95% of samples.
    The ratio is the median over entries of the median width, infinite ones included, to it.
    """
    stacked = pd.concat(results, keys=range(len(results)), names=["sample"])
    value, lower, upper = (stacked[key].unstack("sample") for key in (estimate, "lower", "upper"))
    truth = value.median(axis=1)
    covers, width = lower.le(truth, axis=0) & upper.ge(truth, axis=0), upper - lower
    exact = 2 * value.sub(truth, axis=0).abs().quantile(0.95, axis=1)
    reported, finite = value.notna().to_numpy(), np.isfinite(width).to_numpy()
    return np.array(
        [
            100 * covers.to_numpy()[reported].mean(),
            100 * covers.to_numpy()[finite].mean() if finite.any() else np.nan,
            (width.median(axis=1) / exact).median(),
            100 * (1 - finite[reported].mean()),
        ]
    )


def _cells(figures: np.ndarray) -> list[str]:
    return [f"{value:.{digits}f}" for value, digits in zip(figures, (1, 1, 2, 1), strict=True)]


def _coverage_rows(given: int | str) -> Iterator[list[Any]]:
    everything = []
    for name in tables():
        models = list(repeat(fit_sample, SAMPLES, name, given))
        [(d, count)] = Counter(model.n_components_ for model in models).most_common(1)
        share = f"{count} / {len(models)}"
        if d == 0:
            yield [name, d, share, "", *[""] * len(INTERVAL_HEADER)]
            continue
        # Coefficients compare only at one d, so the samples that chose another are refitted.
        with warnings.catch_warnings(action="ignore"):
            models = [
                model if model.n_components_ == d else fit_sample(seed, name, d)
                for seed, model in enumerate(models)
            ]
        [(anchors, _)] = Counter(map(anchor_names, models)).most_common(1)
        everything.append(judge_intervals([m.summary(list(anchors)) for m in models], "coef"))
        yield [name, d, share, ", ".join(anchors), *_cells(everything[-1])]
    if everything:
        yield ["Mean", "", "", "", *_cells(np.mean(everything, axis=0))]


def coverage() -> None:
    header = ["Table", "d", "Samples with this d", "Anchors", *INTERVAL_HEADER]
    print_table("95% intervals of coefficients, d = 1", header, _coverage_rows(1))
    print_table(
        "95% intervals of coefficients, d as most often chosen", header, _coverage_rows("auto")
    )


def refit_otherwise(seed: int, name: str) -> list[float]:
    """For another seed, then another column order: whether d stays, and the largest shift."""
    X, y = real_data.sample(name, ROWS, seed)
    first, figures = fit(X, y), []
    shuffled = X.iloc[:, np.random.default_rng(seed).permutation(X.shape[1])]
    for other in (fit(X, y, random_state=seed + 1), fit(shuffled, y)):
        same, shift = other.n_components_ == first.n_components_, 0.0
        if same and first.n_components_:
            before, after = (m.summary(list(anchor_names(first))) for m in (first, other))
            shift = ((after["coef"] - before["coef"]).abs() / before["stderr"]).max()
        figures += [same, shift]
    return figures


def stability() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in tables():
            draws, cells = repeat(refit_otherwise, 10, name), [name]
            for same, shift in draws.T.reshape(2, 2, -1):
                cells += [f"{same.sum():.0f} / {len(same)}", f"{np.nanmax(shift):.2f}"]
            yield cells

    header = ["Table", "Seed: same d", "Largest shift", "Column order: same d", "Largest shift"]
    print_table("Refits of one sample; shifts of coefficients in standard errors", header, rows())


def rejects_noise(seed: int, name: str, d: int | str) -> np.ndarray:
    X, y = real_data.sample(name, ROWS, seed)
    rng = np.random.default_rng([seed, 1])
    noise = {
        "normal noise": rng.normal(size=ROWS),
        "skewed noise": rng.lognormal(size=ROWS),
        "rare noise": 1.0 * (rng.random(ROWS) < 0.03),
        "zero-heavy noise": (rng.random(ROWS) < 0.1) * rng.exponential(size=ROWS),
    }
    tests = fit(X.assign(**noise), y, d).feature_tests()
    return (tests.loc[list(noise), "p_value"] < 0.05).to_numpy()


def noise_columns() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in tables():
            for d in (1, "auto"):
                rates = 100 * repeat(rejects_noise, SAMPLES, name, d).mean(axis=0)
                yield [name, d, *(f"{rate:.1f}" for rate in (rates.mean(), *rates))]

    header = ["Table", "d", "All", "Normal", "Lognormal", "3% ones", "90% zeros"]
    print_table("Added columns of noise that the 5% tests reject, %", header, rows())


def held_out_deviances(seed: int, name: str) -> tuple[float, float]:
    """The five-fold deviance of the default fit, and of the GLM of the family that it chose."""
    X, y = real_data.sample(name, ROWS, seed)
    design = np.column_stack([np.ones(ROWS), (X - X.mean()) / X.std().replace(0, 1)])
    ours = theirs = 0.0
    for train, test in KFold(5).split(X):
        model = fit(X.iloc[train], y.iloc[train])
        family, observed = GLM_FAMILIES[model.family_], y.to_numpy()[test]
        glm = sm.GLM(y.to_numpy()[train], design[train], family).fit()
        ours += family.deviance(observed, np.asarray(model.predict(X.iloc[test])))
        theirs += family.deviance(observed, glm.predict(design[test]))
    return ours, theirs


def against_glm() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in tables():
            ratios = np.divide(*repeat(held_out_deviances, 5, name).T)
            with warnings.catch_warnings(action="ignore"):
                family = fit_sample(0, name, 1).family_
            figures = (np.median(ratios), ratios.min(), ratios.max())
            yield [name, family, len(ratios), *(f"{ratio:.3f}" for ratio in figures)]

    header = ["Table", "Family", "Samples", "Median", "Best", "Worst"]
    print_table("Five-fold deviance ÷ that of statsmodels' GLM", header, rows())


def sample_effects(seed: int, name: str) -> dict[str, pd.Series]:
    X, y = real_data.sample(name, ROWS, seed)
    # A dict, because `repeat` would turn a frame into bare numbers.
    return dict(fit(X, y).effects(X))


def effects() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in tables():
            results = [pd.DataFrame(columns) for columns in repeat(sample_effects, SAMPLES, name)]
            yield [name, *_cells(judge_intervals(results, "effect"))]

    print_table("95% intervals of average effects, d chosen", ["Table", *INTERVAL_HEADER], rows())


def _cpu_seconds(X: pd.DataFrame, y: pd.Series, d: int | str) -> float:
    started = clock.process_time()
    with warnings.catch_warnings(action="ignore"):
        fit(X, y, d)
    return clock.process_time() - started


def time() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in tables():
            whole = real_data.complete_rows(name)
            samples = [real_data.sample(name, ROWS, seed) for seed in range(3)]
            _cpu_seconds(*samples[0], "auto")  # loads the compiled kernels
            small = [
                np.median([_cpu_seconds(*part, d) for part in samples]) for d in (1, 2, "auto")
            ]
            large = [_cpu_seconds(*whole, d) for d in (1, 2, "auto")]
            yield [name, f"{len(whole[1]):,}", *(f"{seconds:.2f}" for seconds in small + large)]

    fits = [
        f"{rows}, d {d}" for rows in ("3,000 rows", "All rows") for d in ("= 1", "= 2", "chosen")
    ]
    print_table("CPU seconds of a fit", ["Table", "Rows", *fits], rows())


if __name__ == "__main__":
    run(__doc__, coverage, stability, noise_columns, against_glm, effects, time)
