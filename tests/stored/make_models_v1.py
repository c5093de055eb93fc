"""How dasksdr 0.1.0 wrote the further examples of model format 1. They must never change."""

import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import dasksdr
from dasksdr import MAVE, OPG, PHD, SAVE, SIR, LassoSIR, SemiparametricSDR, SparseSemiparametricSDR

N = 400


def cases(rng):
    """By name: an estimator, 2·N rows of which it sees the first N, y, and any groups."""
    normal, noise = rng.normal(size=(2 * N, 8)), 0.3 * rng.normal(size=N)
    X, heavy = normal[:, :4], rng.standard_t(2, size=(2 * N, 4))
    discrete = rng.integers(3, size=(2 * N, 4)).astype(float)

    def response(X, d=2):
        u = X[:N, :d] + 0.5 * X[:N, -1:]
        return u[:, 0] + np.abs(u).sum(axis=1) + noise

    y, groups = response(X), np.arange(N) // 10
    several = np.column_stack([y, 1000 * X[:N, 2] + 300 * rng.normal(size=N)])
    many = {
        f"d{d}": (SemiparametricSDR(d, bandwidth=d / 3, max_iter=3), normal, response(normal, d))
        for d in range(3, 8)
    }
    return many | {
        "d0": (SemiparametricSDR(), X, noise),
        "d1": (SemiparametricSDR(1), X, response(X, 1)),
        "d2": (SemiparametricSDR(2), X, y),
        "one_feature": (SemiparametricSDR(1), X[:, :1], y),
        "no_reduction": (SemiparametricSDR(2), X[:, :2], y),
        "redundant": (SemiparametricSDR(1), X * [1, 0, 1, 1] + 1e6, y),
        "responses": (SemiparametricSDR(2), X, several),
        "central": (SemiparametricSDR(2, subspace="central"), X, y),
        "groups": (SemiparametricSDR(2), X, y, groups),
        "heavy_tails": (SemiparametricSDR(2), heavy, response(heavy)),
        "discrete": (SemiparametricSDR(2), discrete, response(discrete)),
        "binary": (SemiparametricSDR(1), X, (y > 2).astype(float)),
        "fitted_start": (SemiparametricSDR(1, init=MAVE(1).fit(X[:N], y)), X, y),
        "sparse": (SparseSemiparametricSDR(2), normal, response(normal), groups),
        "sparse_d0": (SparseSemiparametricSDR(), X, noise),
        "sparse_axes": (SparseSemiparametricSDR(2), X, 2 * X[:N, 0] + X[:N, 1] ** 2 + noise),
        "MAVE": (MAVE(2), X, several),
        "OPG": (OPG(2, subspace="central"), X, y),
        **{kind.__name__: (kind(), X, y) for kind in (SIR, SAVE, PHD, LassoSIR)},
    }


def main() -> None:
    assert not hasattr(dasksdr, "SDRClassifier"), "this is not dasksdr 0.1.0"
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder:
        for name, (model, X, y, *groups) in cases(np.random.default_rng(0)).items():
            model.fit(X[:N], y, None, *groups).save(f"{folder}/{name}")
            rows = X[N - 100 : N + 100]
            found = {"X": rows, "y": y, "transform": model.transform(rows)}
            if hasattr(model, "predict"):
                found["predict"] = model.predict(rows)
            if getattr(model, "inference_", None):
                if model.n_components_ < X.shape[1]:
                    found["summary"] = model.summary()
                found["feature_tests"] = model.feature_tests()
            np.savez(f"{folder}/{name}.npz", **found)
        shutil.make_archive(str(Path(__file__).with_name("more_models_v1")), "xztar", folder)


if __name__ == "__main__":
    main()
