"""What rows contribute to a round."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._data.graph.reduction import add_up
from .families import Family, Working
from .predictor import Design, Sample

T = TypeVar("T")


class Sums(NamedTuple):
    """Sums over rows. With D the deviance, the score is −½∂D and the Hessian ½∂²D."""

    rows: int
    deviance: float
    score: np.ndarray  # (parameters,)
    squares: np.ndarray  # (k,) Σ (w·residual)², the variance of the intercept's score
    information: np.ndarray  # (k,) Σ w·working weight, what it would be for a dispersion of 1
    gram: Any = None  # (parameters, parameters) the Gauss-Newton Hessian
    bending: Any = None  # (parameters, d·q) Σ w·residual·∂²η, which the exact Hessian has less

    @classmethod
    def merge(cls, parts: Sequence["Sums"]) -> "Sums":
        """As `add_up` would, without its overhead: a fit adds thousands of these."""
        fields = (
            [value for value in field if value is not None] for field in zip(*parts, strict=True)
        )
        return cls._make(sum(field[1:], field[0]) if field else None for field in fields)

    def without(self, part: "Sums") -> "Sums":
        pairs: Iterable[tuple[Any, Any]] = zip(self, part, strict=True)
        return Sums._make(a if a is None else a - b for a, b in pairs)


def running_total(parts: Iterable[T]) -> T:
    """Holds only two parts at a time."""
    return reduce(lambda total, part: add_up([total, part]), parts)


@dataclass(frozen=True)
class Likelihood:
    """A family, and how its outputs are weighed against each other."""

    family: Family
    precision: np.ndarray  # (k, 1) inversely proportional to each response's dispersion
    exact: bool = False  # whether y is a class, whose variance follows from its mean

    def working(self, rows: Sample, eta: np.ndarray) -> Working:
        """The family's terms, times the weights of the rows and of the responses."""
        deviance, residual, weight, coupling = self.family.working(rows.y, eta)
        factor = self.precision * rows.weight
        return Working(
            deviance * factor[: len(deviance)],
            residual * factor,
            weight * factor,
            None if coupling is None else coupling * np.sqrt(factor),
        )

    def sums(self, rows: Sample, design: Design, working: Working) -> Sums:
        """All but the Hessian."""
        variance = working.weight
        if working.coupling is not None:
            variance = variance - np.square(working.coupling)
        squares = variance * rows.weight if self.exact else np.square(working.residual)
        return Sums(
            len(rows),
            working.deviance.sum(),
            design.total(working.residual),
            squares.sum(axis=1),
            variance.sum(axis=1),
        )
