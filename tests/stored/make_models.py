"""Write the example models of the current format. Those of a released one must never change.

Run it from the repository's root: python tests/stored/make_models.py
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import dasksdr
from dasksdr import MAVE, SIR, LassoSIR, SDRClassifier, SemiparametricSDR, SparseSemiparametricSDR
from dasksdr._data.stores.sealed import VERSIONS

HERE = Path(__file__).parent
# The arguments that follow X, or None if the method takes no rows.
METHODS = {
    "transform": [],
    "predict": [],
    "predict_proba": [],
    "predict_survival": [[0.5, 2.0]],
    "predict_interval": [0.9, "observation"],
    "effects": [],
    "summary": None,
    "feature_tests": None,
    "control_summary": None,
}


def examples():
    """The features, and by name a fitted model."""
    rng, n = np.random.default_rng(0), 600
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    X["site"] = rng.choice(["north", "south", "west"], n)
    u = X.a + X.b / 2 + (X.site == "west")
    y = u + np.sin(2 * u) + X.c**2 + 0.3 * rng.normal(size=n)
    counts = rng.poisson(np.exp(np.sin(X.a + X.b) + X.c / 2 + (X.site == "west") + X.d))
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [0, 2])]
    follow_up = pd.DataFrame({"time": rng.exponential(np.exp(-u)), "event": rng.random(n) < 0.7})
    with_controls = SemiparametricSDR(1, controls=["c", "site"], offset="d")
    return X, {
        "factors": SemiparametricSDR(2).fit(X, y, groups=np.arange(n) // 5),
        "controls": with_controls.fit(X, counts),
        "central": SemiparametricSDR(1, subspace="central").fit(X, y),
        "flat": SemiparametricSDR(1).fit(X, (u + rng.logistic(size=n) > 0) * 1.0),
        "classifier": SDRClassifier(1, controls="d").fit(X, labels),
        "sparse": SparseSemiparametricSDR(2).fit(X, y),
        "MAVE": MAVE(1).fit(X, pd.DataFrame({"y": y, "z": u + rng.normal(size=n)})),
        "survival": dasksdr.SurvivalSDR(1, controls="d").fit(X, follow_up),
        "SIR": SIR().fit(X, labels),
        "LassoSIR": LassoSIR().fit(X, y),
    }


def main() -> None:
    X, models = examples()
    X = X[:8].assign(e=X.a[8:16].to_numpy())  # the migrated model has a feature e
    with TemporaryDirectory() as folder:
        shutil.unpack_archive(HERE / "models_v1.zip", folder)
        models["migrated"] = dasksdr.load(f"{folder}/SemiparametricSDR")
    target, calls = HERE / f"models_v{VERSIONS['model']}", {name: [] for name in models}
    with TemporaryDirectory() as folder:
        for name, model in models.items():
            model.save(f"{folder}/{name}")
            methods = [method for method in METHODS if hasattr(model, method)]
            if name == "migrated":
                methods = ["transform", "predict", "summary", "feature_tests"]
            for method in methods:
                rest = METHODS[method]
                if (name, method) == ("classifier", "predict_interval"):
                    rest = []
                arguments = [] if rest is None else [X[model.feature_names_in_], *rest]
                found = np.asarray(getattr(model, method)(*arguments)).tolist()
                calls[name].append([method, rest, found])
        shutil.make_archive(str(target), "xztar", folder)
    expected = {"X": X.to_dict("list"), "calls": calls}
    target.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
