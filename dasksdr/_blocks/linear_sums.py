"""What rows contribute to a linear predictor on some of many columns, for one response."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data.graph.block import Block
from .._data.graph.sparse_rows import SparseRows
from .coordinates import Standardiser
from .families import Working
from .predictor import tiles_of
from .sums import Likelihood, running_total

TILE_ROWS = 4096


class LinearSums(NamedTuple):
    rows: int
    deviance: float
    squares: float  # Σ (w·residual)²
    information: float
    score: np.ndarray  # of the intercept and the controls
    slopes: np.ndarray  # (p,) the score of every column
    gram: Any  # of the intercept, the controls and the model's columns

    @property
    def dispersion(self) -> float:
        return self.squares / (self.information + 1e-300) + 1e-300


@dataclass(frozen=True)
class LinearRound:
    standardise: Standardiser
    likelihood: Likelihood
    mean: np.ndarray  # (p,) zero for sparse rows, which stay so
    columns: np.ndarray  # (m,) ascending
    coefficients: np.ndarray  # of 1, the whitened controls, and the columns less their means
    with_gram: bool = True

    @property
    def slopes(self) -> np.ndarray:
        slopes = np.zeros(len(self.mean))
        slopes[self.columns] = self.coefficients[len(self.coefficients) - len(self.columns) :]
        return slopes

    def on(self, columns: np.ndarray) -> "LinearRound":
        others = self.coefficients[: len(self.coefficients) - len(self.columns)]
        return replace(self, columns=columns, coefficients=np.append(others, self.slopes[columns]))

    def tiles(self, block: Block) -> Iterator[tuple[Block, Any, Working]]:
        """Each with the terms that the coefficients multiply."""
        for where in tiles_of(len(block), TILE_ROWS):
            rows = self.standardise(part := block.take(where))
            if isinstance(part.X, SparseRows):
                others = np.vstack([np.ones(len(rows)), rows.z])
                terms = sparse.vstack(
                    [sparse.csr_array(others), part.X.matrix[:, self.columns].T], "csr"
                )
            else:
                values = part.X.take(self.columns, axis=1) - self.mean[self.columns]
                terms = np.column_stack([np.ones(len(rows)), rows.z.T, values]).T
            eta = self.coefficients @ terms + (0 if rows.offset is None else rows.offset)
            yield part, terms, self.likelihood.working(rows, eta[None])

    def __call__(self, block: Block) -> Any:
        return (
            running_total(self._sums(*tile) for tile in self.tiles(block)) if len(block) else None
        )

    def _sums(self, part: Block, terms: Any, working: Working) -> LinearSums:
        residual, gram = working.residual[0], None
        score = terms[: terms.shape[0] - len(self.columns)] @ residual
        if self.with_gram:
            terms = terms * np.sqrt(working.weight)
            gram = terms @ terms.T
        return LinearSums(
            len(part),
            working.deviance.sum(),
            residual @ residual,
            working.weight.sum(),
            score,
            residual @ part.X - score[0] * self.mean,
            gram,
        )
