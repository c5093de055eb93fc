"""The outcomes that get a panel each, and their values with the controls held at their means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._model.model import Model


def outcome_names(model: Any, of_mean: bool, varying: bool = False) -> list[tuple[int, str]]:
    """The position and the label of each response or class. Of two classes, the second will do."""
    given, k = model.response_names_, model.n_responses_
    names = ["y" if k == 1 else f"y{j}" for j in range(k)] if given is None else list(given)
    if hasattr(model, "classes_"):
        labels = [f"P({names[0]} = {label})" for label in model.classes_]
        return list(enumerate(labels))[len(labels) == 2 :]
    return [
        (j, f"Mean of {name}" if of_mean else str(name))
        for j, name in enumerate(names)
        if not (varying and j in model.constant_responses_)
    ]


@dataclass(frozen=True)
class Outcomes:
    """Maps encoded rows to y, y adjusted, its exposure and any prediction, each (n, outcomes)."""

    predictor: Model | None
    mean: np.ndarray  # of the encoded columns
    held: np.ndarray  # the columns of the controls and the offset
    shown: np.ndarray  # the positions of the outcomes
    is_class: bool

    @classmethod
    def of(cls, model: Any, shown: list[int]) -> "Outcomes":
        predictor, held = getattr(model, "predictor_", None), np.empty(0, np.intp)
        if predictor is not None:
            coordinates = predictor.coordinates
            held = coordinates.columns[coordinates.matrix[coordinates.n_features :].any(axis=0)]
        return cls(predictor, model.mean_, held, np.array(shown), hasattr(model, "classes_"))

    @property
    def is_rate(self) -> bool:
        return self.predictor is not None and self.predictor.outcome.family.name == "poisson"

    def at_mean_controls(self, X: np.ndarray) -> np.ndarray:
        if len(self.held):
            X = X.copy()
            X[:, self.held] = self.mean[self.held]
        return X

    def __call__(self, X: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        y = 1.0 * (y == self.shown) if self.is_class else y[:, self.shown]
        if self.predictor is None:
            return [y, y, np.ones_like(y)]
        own = self.predictor(X)
        if not len(self.held):
            return [y, y, np.ones_like(y), own]
        held = self.predictor(self.at_mean_controls(X))
        if not self.is_rate:
            return [y, y + held - own, np.ones_like(y), held]
        # A mean rate is all events over all exposure. Rows that end early would skew a plain mean.
        return [y, y * (held / own), own / held, held]
