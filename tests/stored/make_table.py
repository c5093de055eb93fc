"""Write the example table of a new format version. That of a released one must never change."""

from pathlib import Path

import pandas as pd

import dasksdr
from dasksdr._data.stores.sealed import VERSIONS

if __name__ == "__main__":
    X = pd.DataFrame(
        {
            "höhe": [1.5, None, 3, 4],
            "region": ["west", "east", None, "west"],
            "size": pd.Categorical([2, 1, 1, 2], categories=[2, 1]),
        }
    )
    dasksdr.to_zarr(
        X,
        pd.Series(["no", "yes", "yes", "no"], name="bought"),
        Path(__file__).with_name(f"data_v{VERSIONS['data']}.zarr"),
        sample_weight=[1, 2, 0.5, 1],
        groups=["a", "a", "b", None],
    )
