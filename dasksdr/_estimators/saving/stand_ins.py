"""What the readers of all formats build in place of code, and how they refuse the unknown."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

T = TypeVar("T")

_BIT_GENERATORS: dict[str, type] = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class UnsavedParameter(BaseEstimator):
    """Stands in for a function or an outside estimator. Only a new fit would need it."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __call__(self, *_: Any, **__: Any) -> None:
        raise ValueError(
            f"The model was saved without {self.description}, as stores hold no code. "
            "Set that parameter again with set_params before refitting."
        )

    fit = __call__


def random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(known(state["bit_generator"], _BIT_GENERATORS)())
    generator.set_state(state)
    return generator


def known(name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise ValueError(f"The store holds a {name!r}, which is unknown here. Upgrade dasksdr.")
    return table[name]
