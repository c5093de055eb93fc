"""What a simple model leaves out, as further terms that are estimated at zero but not known."""

from dataclasses import dataclass, replace

import numpy as np

from .._blocks.basis import Basis
from .._blocks.predictor import Parameters


@dataclass(frozen=True)
class Allowance:
    """The terms are functions of a flat link's indices, or if it has none, the features."""

    basis: Basis
    covariance: np.ndarray  # the mean squared error of all the parameters, these among them


def widen(parameters: Parameters, basis: Basis) -> Parameters:
    """The same predictor with the further terms. Without indices, x follows the controls."""
    d, q = parameters.directions.shape
    if d:
        return replace(parameters, basis=replace(basis, degrees=basis.degrees[:0])).with_functions(
            basis.degrees
        )
    return Parameters(np.empty((0, 0)), basis, np.pad(parameters.coefficients, [(0, 0), (0, q)]))
