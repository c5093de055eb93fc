"""Families, controls and class labels, beside R gplsim and logistic regression.

Choose models or tables with --only.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import r_peers
import real_data
from harness import mean_and_error, print_table, repeat, run, selected
from scipy import special
from scipy.linalg import toeplitz
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dasksdr
from dasksdr.metrics import subspace_distance

ROWS = 1_000
PEER_DRAWS = 20


class Draw(NamedTuple):
    """link(E[y]) = m(basis · x) + gamma · z."""

    X: np.ndarray
    Z: np.ndarray
    y: np.ndarray
    basis: np.ndarray
    gamma: np.ndarray


def _outcome(rng: np.random.Generator, eta: np.ndarray, family: str, noise: float) -> np.ndarray:
    if family == "gaussian":
        return eta + noise * rng.standard_normal(len(eta))
    return 1.0 * (
        rng.binomial(1, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    )


def sine_bump(seed: int, family: str) -> Draw:
    """The model of Carroll, Fan, Gijbels and Wand (1997), with one control that alternates."""
    rng = np.random.default_rng(seed)
    X, Z = rng.random((ROWS, 3)), np.arange(ROWS)[:, None] % 2.0
    basis, gamma = np.ones((1, 3)) / np.sqrt(3), np.array([0.3])
    eta = np.sin(np.pi * (X @ basis[0] - 0.3912) / (1.3409 - 0.3912)) + Z @ gamma
    return Draw(X, Z, _outcome(rng, eta, family, 0.1), basis, gamma)


def confounded(seed: int, family: str, link: Callable[[np.ndarray], np.ndarray]) -> Draw:
    """A strong dummy and a continuous control that depend on the index, and a skewed one."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((ROWS, 4)) @ np.linalg.cholesky(toeplitz(0.3 ** np.arange(4))).T
    basis, gamma = np.array([[2.0, 1, -1, 0]]) / np.sqrt(6), np.array([2.0, -0.4, 0.2])
    u = X @ basis[0]
    dummy, curved = rng.binomial(1, special.expit(u - 0.5)), np.abs(u) + rng.standard_normal(ROWS)
    Z = np.column_stack([dummy, curved + 0.5 * X[:, 3], rng.exponential(size=ROWS)])
    return Draw(X, Z, _outcome(rng, link(u) + Z @ gamma - 0.7, family, 0.5), basis, gamma)


MODELS: dict[str, Callable[[int, str], Draw]] = {
    "sine_bump": sine_bump,
    "confounded_step": partial(confounded, link=lambda u: 1.2 * np.tanh(2 * u)),
    "confounded_wave": partial(confounded, link=lambda u: np.sin(1.5 * u) + 0.3 * u),
}


def cases() -> list[tuple[str, str]]:
    families = ("gaussian", "binomial", "poisson")
    return [(name, family) for name in selected(MODELS) for family in families]


def _errors(draw: Draw, basis: np.ndarray, gamma: np.ndarray) -> list[float]:
    return [subspace_distance(basis, draw.basis), float(np.linalg.norm(gamma - draw.gamma))]


def peer_fit(seed: int, name: str, family: str) -> list[float]:
    """The errors of β and of γ, and the CPU seconds."""
    draw = MODELS[name](seed, family)
    basis, gamma, seconds = r_peers.gplsim(draw.X, draw.y, draw.Z, family)
    return [*_errors(draw, basis, gamma), seconds]


def our_fit(seed: int, name: str, family: str) -> list[float]:
    """As `peer_fit`, then the share of γ's intervals that cover and whether the family is right."""
    draw = MODELS[name](seed, family)
    p, features = draw.X.shape[1], np.hstack([draw.X, draw.Z])
    model = dasksdr.SemiparametricSDR(1, controls=list(range(p, features.shape[1])), verbose=False)
    started = time.process_time()
    model.fit(features, draw.y)
    seconds = time.process_time() - started
    table = model.control_summary()
    covers = (table["lower"] <= draw.gamma) & (draw.gamma <= table["upper"])
    errors = _errors(draw, model.components_[:, :p], table["coef"].to_numpy())
    return [*errors, seconds, covers.mean(), model.family_ == family]


def against_gplsim() -> None:
    if not r_peers.available("gplsim"):
        print("\nR's gplsim is not installed.")
        return

    def rows() -> Iterator[list[Any]]:
        for case in cases():
            ours, peer = (repeat(fit, PEER_DRAWS, *case).T for fit in (our_fit, peer_fit))
            cells = [*case, ours.shape[1]]
            for mine, theirs in zip(ours[:2], peer[:2], strict=True):
                ratio = f"{mine.mean() / theirs.mean():.2f}"
                cells += [mean_and_error(mine), mean_and_error(theirs), ratio]
            yield [*cells, f"{np.median(peer[2]) / np.median(ours[2]):.0f}×"]

    errors = ["Error of β", "gplsim", "Ratio", "Error of γ", "gplsim", "Ratio"]
    header = ["Model", "Family", "Draws", *errors, "Faster by"]
    print_table("One index and controls, N = 1,000, on the same draws", header, rows())


def control_coverage() -> None:
    def rows() -> Iterator[list[Any]]:
        for case in cases():
            *_, covers, right = repeat(our_fit, 300, *case).T
            yield [*case, len(covers), mean_and_error(100 * covers), f"{right.mean():.0%}"]

    header = ["Model", "Family", "Draws", "95% intervals cover, %", "Family found"]
    print_table("Intervals of the controls, N = 1,000", header, rows())


def risk_ratios(seed: int, n: int, intercept: float) -> tuple[float, float, float]:
    """The rate of events, and the mean predicted risk over it on the fitted and on new rows."""
    rng = np.random.default_rng(seed)
    X, new = rng.standard_normal((2, n, 30))
    y = rng.random(n) < special.expit(X[:, 0] + 0.3 * X[:, 1] + intercept)
    model = dasksdr.SemiparametricSDR(verbose=False).fit(X, y)
    return y.mean(), model.predict(X).mean() / y.mean(), model.predict(new).mean() / y.mean()


def rare_events() -> None:
    def rows() -> Iterator[list[Any]]:
        for n in (3_000, 10_000, 200_000):
            for intercept in (-3.95, -3.4):
                rate, *ratios = repeat(risk_ratios, 20, n, intercept).T
                yield [f"{n:,}", f"{rate.mean():.1%}", *map(mean_and_error, ratios)]

    header = ["N", "Events", "On the fitted rows", "On new rows"]
    print_table("Logistic data, 30 features: mean predicted risk ÷ observed rate", header, rows())


LABELLED: dict[str, Callable[[], real_data.Table]] = {
    "digits": partial(load_digits, return_X_y=True, as_frame=True),
    "computing_jobs": real_data.computing_jobs,
}


def _split(seed: int, X: pd.DataFrame, y: pd.Series) -> list[Any]:
    return train_test_split(X, y, test_size=0.25, stratify=y, random_state=seed)


def logistic_loss(seed: int, name: str) -> float:
    X, y = LABELLED[name]()
    X_train, X_test, y_train, y_test = _split(seed, pd.get_dummies(X, dtype=float), y)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2_000))
    penalties = {"logisticregression__C": np.logspace(-2, 3, 11)}
    tuned = GridSearchCV(model, penalties, scoring="neg_log_loss").fit(X_train, y_train)
    return log_loss(y_test, tuned.predict_proba(X_test))


def our_loss(seed: int, name: str) -> tuple[float, int]:
    X_train, X_test, y_train, y_test = _split(seed, *LABELLED[name]())
    model = dasksdr.SDRClassifier(verbose=False).fit(X_train, y_train)
    return log_loss(y_test, model.predict_proba(X_test)), model.n_components_


def classes() -> None:
    def rows() -> Iterator[list[Any]]:
        for name in selected(LABELLED):
            (ours, d), peer = repeat(our_loss, 5, name).T, repeat(logistic_loss, 5, name)
            losses = [mean_and_error(ours), mean_and_error(peer)]
            yield [name, f"{np.median(d):g}", *losses, f"{ours.mean() / peer.mean():.2f}"]

    header = ["Table", "Median d", "SDRClassifier", "Tuned logistic regression", "Ratio"]
    print_table("Log loss on a held-out quarter of the rows", header, rows())


if __name__ == "__main__":
    run(__doc__, against_gplsim, control_coverage, rare_events, classes)
