"""Whether effects, bands and intervals for observations cover, and what they cost.

Every fit has the default settings but for its controls. Choose models with --only.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import statsmodels.api as sm
from harness import print_table, repeat, run, selected
from scipy import special
from stores import example_store, plain_pass, seconds

from dasksdr import SDRClassifier, SemiparametricSDR

SIZES = {2_500: 200, 30_000: 100, 1_000_000: 40}  # the rows, and the draws
NEW_ROWS = 20_000
COLUMNS = ["x0", "x1", "x2", "x3", "x4", "skewed", "dummy", "control"]
Values = np.ndarray


class Design(NamedTuple):
    mean: Callable[[Values, Values, Values], Values]  # of two indices and the control
    draw: Callable[[np.random.Generator, Values, Values], Values]  # from the mean and X


def normal(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return rng.normal(mean)


def uneven(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return mean + np.exp(0.5 * X[:, 4] + 0.2 * X[:, 0]) * (rng.exponential(size=len(X)) - 1)


def binary(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return rng.binomial(1, mean)


def shares(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return rng.beta(8 * mean, 8 * (1 - mean))


def counts(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return rng.poisson(mean)


def costs(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return (rng.random(len(X)) < 0.7) * rng.gamma(1.5, mean / 1.5 / 0.7)


def classes(rng: np.random.Generator, mean: Values, X: Values) -> Values:
    return rng.multinomial(1, mean).argmax(axis=1)


MODELS = {
    "linear": Design(lambda u, v, z: u + z, normal),
    "nearly_linear": Design(lambda u, v, z: u + 0.025 * u**2 + z, normal),
    "wave": Design(lambda u, v, z: u + 2 * np.sin(2 * u) + z, normal),
    "uneven": Design(lambda u, v, z: u + u**2 / 2 + z, uneven),
    "product": Design(lambda u, v, z: u * (1 + v) + v + z, normal),
    "ratio": Design(lambda u, v, z: 3 * u / (1 + (1 + v) ** 2) + z, uneven),
    "logit": Design(lambda u, v, z: special.expit(u + z - 1), binary),
    "probit_like": Design(lambda u, v, z: special.expit(u + 0.07 * u**2 + z), binary),
    "binary_bump": Design(
        lambda u, v, z: special.expit(3 * np.exp(-((u - 0.5) ** 2)) - 2 + z), binary
    ),
    "binary_two": Design(lambda u, v, z: special.expit(1.5 * u + v**2 - 1 + z), binary),
    "shares": Design(lambda u, v, z: special.expit(1.5 * np.sin(u) + z), shares),
    "log_linear": Design(lambda u, v, z: np.exp(u / 2 + z), counts),
    "counts": Design(lambda u, v, z: np.exp(1 + np.sin(u) + z), counts),
    "counts_two": Design(lambda u, v, z: np.exp(np.tanh(u) + np.cos(1.5 * v) + z), counts),
    "costs": Design(lambda u, v, z: 100 * np.exp(np.tanh(u) + z), costs),
    "classes": Design(
        lambda u, v, z: special.softmax(np.c_[0 * u, u + z, v**2 - 1], axis=1), classes
    ),
}
GLMS = {
    "linear": sm.families.Gaussian(),
    "logit": sm.families.Binomial(),
    "log_linear": sm.families.Poisson(),
}


def features(rng: np.random.Generator, n: int) -> Values:
    """Correlated, with a skewed feature, a dummy, and a control that confounds the first index."""
    X = rng.normal(size=(n, len(COLUMNS)))
    X[:, 1:5] = 0.9 * X[:, 1:5] + 0.4 * X[:, :4]
    X[:, 5], X[:, 6] = rng.gamma(4, 0.5, n) - 2, X[:, 6] + 0.3 * X[:, 1] > 0.5
    X[:, 7] += 0.5 * X[:, 0]
    return X


def true_mean(name: str, X: Values) -> Values:
    u, v = X[:, :7] @ [0.6, 0.4, 0, 0, 0, 0.4, 0.5], X[:, :7] @ [0, -0.4, 0.8, 0.4, 0, 0, 0]
    return MODELS[name].mean(u, v, 0.3 * X[:, 7])


def true_effects(name: str, X: Values) -> Values:
    effects = []
    for j, column in enumerate(COLUMNS):
        low, high = X.copy(), X.copy()
        low[:, j], high[:, j] = (0, 1) if column == "dummy" else (X[:, j] - 1e-5, X[:, j] + 1e-5)
        change = true_mean(name, high).mean(axis=0) - true_mean(name, low).mean(axis=0)
        effects.append(change / (high[0, j] - low[0, j]))
    return np.transpose(effects).ravel()


def sample(name: str, n: int, rng: np.random.Generator) -> tuple[Values, Values]:
    X = features(rng, n)
    return X, MODELS[name].draw(rng, true_mean(name, X), X)


def fit(name: str, X: Values, y: Values) -> Any:
    estimator = SDRClassifier if name == "classes" else SemiparametricSDR
    return estimator(controls=[7], verbose=False).fit(X, y)


def covers(ends: Any, truth: Values) -> Values:
    return (np.asarray(ends[0]) <= truth) & (truth <= np.asarray(ends[1]))


def one_fit(seed: int, name: str, n: int) -> list[float]:
    rng = np.random.default_rng([seed, n])
    model, (X, y) = fit(name, *sample(name, n, rng)), sample(name, NEW_ROWS, rng)
    effects, mean = model.effects(X), true_mean(name, X)
    y, along = (np.eye(3)[y], mean[:, 1]) if name == "classes" else (y, model.predict(X))
    inside = covers(model.predict_interval(X, kind="observation"), y).reshape(len(X), -1).all(1)
    return [
        model.n_components_,
        100 * covers((effects["lower"], effects["upper"]), true_effects(name, X)).mean(),
        100 * covers(model.predict_interval(X), mean).mean(),
        100 * inside.mean(),
        *(100 * third.mean() for third in np.array_split(inside[np.argsort(along)], 3)),
    ]


def _coverage(n: int) -> None:
    def rows() -> Iterator[list[Any]]:
        for name in selected(MODELS):
            draws = repeat(one_fit, SIZES[n], name, n)
            d, *shares = draws.mean(axis=0)
            figures = (f"{share:.1f}" for share in (*shares[:3], min(shares[3:])))
            yield [name, len(draws), f"{d:.2f}", *figures]

    header = ["Model", "Draws", "Mean d", "Effects", "Mean", "Observation", "Its worst third"]
    print_table(f"Coverage of 95% intervals at new rows, %, N = {n:,}", header, rows())


def small() -> None:
    _coverage(2_500)


def medium() -> None:
    _coverage(30_000)


def large() -> None:
    _coverage(1_000_000)


def beside_margeff(seed: int, name: str, n: int) -> list[float]:
    X, y = sample(name, n, np.random.default_rng([seed, n]))
    ours = fit(name, X, y).effects(X)
    theirs = sm.GLM(y, sm.add_constant(X), GLMS[name]).fit().get_margeff(dummy=True)
    gaps = np.abs(ours["effect"] - theirs.margeff) / theirs.margeff_se
    widths = ours["stderr"] / theirs.margeff_se
    return [gaps.max(), widths.mean(), widths.max()]


def margeff() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in selected(GLMS):
            for n, count in SIZES.items():
                draws = repeat(beside_margeff, count // 2, name, n)
                figures = np.median(draws[:, 0]), draws[:, 1].mean(), draws[:, 2].max()
                yield [name, f"{n:,}", len(draws), *(f"{figure:.2f}" for figure in figures)]

    header = ["Model", "N", "Draws", "Largest gap in s.e., median", "Width ratio, mean", "Largest"]
    print_table("Effects against statsmodels' get_margeff, where the GLM is true", header, rows())


def both_ends(model: Any, X: Any, kind: str) -> None:
    dask.compute(*(end.sum() for end in model.predict_interval(X, kind=kind)))


def speed() -> None:
    def rows() -> Iterator[list[Any]]:
        with example_store(2) as (X, y, _):
            for d in (1, 2):
                model = SemiparametricSDR(d, verbose=False).fit(X, y)
                work = {
                    "`predict_interval`": partial(both_ends, model, X, "mean"),
                    'the same, `kind="observation"`': partial(both_ends, model, X, "observation"),
                    "`effects`": partial(model.effects, X),
                }
                for label, call in work.items():
                    times = [
                        seconds(call, 2, clock) / seconds(partial(plain_pass, X), 2, clock)
                        for clock in (time.perf_counter, time.process_time)
                    ]
                    yield [label, d, *(f"{ratio:.1f}×" for ratio in times)]

    print_table("A 2 GB store, in plain passes", ["Operation", "d", "Wall", "CPU"], rows())


if __name__ == "__main__":
    run(__doc__, small, medium, large, margeff, speed)
