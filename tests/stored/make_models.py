"""Write the example models of a new format version. Those of a released one must never change."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import dasksdr
from dasksdr._data.stores.sealed import VERSIONS

ESTIMATORS = [
    dasksdr.SemiparametricSDR(2),
    dasksdr.SparseSemiparametricSDR(2),
    dasksdr.MAVE(1),
    dasksdr.SIR(),
]
METHODS = {"transform": True, "predict": True, "summary": False, "feature_tests": False}


def main() -> None:
    features, y, _ = dasksdr.datasets.make_example2(400, n_features=5)
    X = pd.DataFrame(features, columns=list("abcde"))
    expected = {"X": X[:5].to_dict("list")}
    target = Path(__file__).with_name(f"models_v{VERSIONS['model']}")
    with TemporaryDirectory() as folder:
        for model in ESTIMATORS:
            name = type(model).__name__
            model.fit(X, y).save(f"{folder}/{name}")
            expected[name] = {
                method: np.asarray(pd.DataFrame(call(*[X[:5]] * takes_rows))).tolist()
                for method, takes_rows in METHODS.items()
                if (call := getattr(model, method, None))
            }
        shutil.make_archive(str(target), "zip", folder)
    target.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
