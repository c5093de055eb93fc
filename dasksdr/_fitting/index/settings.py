"""What an estimator asks of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..._solvers.newton import newton_step
from ..._solvers.quadratic import Step
from .loop import Stopping


@dataclass(frozen=True)
class Settings:
    n_components: int | None  # None to choose it
    init: np.ndarray | None  # (d, p) in the user's units
    bandwidth: float | None
    stopping: Stopping
    announce: Callable[[str], None]  # told what the fit is about to do
    central: bool = False
    family: str = "gaussian"
    controls: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # encoded columns
    offset: int | None = None
    step: Step = newton_step
    variance: str | Callable[[np.ndarray], np.ndarray] = "constant"
    per_chunk: bool = False
    first_chunk_hessian: bool = False
    # Features that were picked from many fit noise better than others would. This gives the noise
    # variances that a direction may gain by that alone, from the design effect.
    handicap: Callable[[float], float] = lambda design_effect: 0.0

    def features(self, n_columns: int) -> np.ndarray:
        """The columns that may enter an index."""
        others = [*self.controls, *([] if self.offset is None else [self.offset])]
        return np.delete(np.arange(n_columns), np.array(others, dtype=np.int64))
