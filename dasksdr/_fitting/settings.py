"""What an estimator asks of a fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._blocks.smoother import Smoother
from .._solvers.newton import newton_step
from .._solvers.quadratic import Step
from .descent import Stopping


@dataclass(frozen=True)
class Settings:
    n_components: int | None  # None to choose it
    init: np.ndarray | None  # (d, p) in the user's units
    bandwidth: float | None
    central: bool
    stopping: Stopping
    seed: int
    announce: Callable[[str], None]  # told what the fit is about to do
    method: type[Smoother] = Smoother
    step: Step = newton_step
    variance: str | Callable[[np.ndarray], np.ndarray] = "constant"
    per_chunk: bool = False
    first_chunk_hessian: bool = False
    sandwich: bool = False
