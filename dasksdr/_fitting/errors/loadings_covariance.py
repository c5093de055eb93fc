"""From the covariance of the parameters to that of the loadings."""

import numpy as np

from ..._model.inference import Inference
from ..._model.model import Model
from ..._solvers.linalg import kron
from ..._solvers.quadratic import leading, polar
from ..selection.rival import Rival


def loadings_inference(
    model: Model, slopes: np.ndarray, scale: np.ndarray, n_supported: int, rivals: list[Rival]
) -> Inference:
    """`slopes` is Σ weight·gradient·gradient' over the dispersion; `scale` is each column's."""
    point, matrix = model.parameters, model.coordinates.features
    (d, q), (k, width) = point.directions.shape, point.coefficients.shape
    mixing = point.directions @ polar(point.directions).T
    information, rotation = leading(mixing.T @ slopes @ mixing)
    unmixing = rotation @ np.linalg.inv(mixing)
    basis = unmixing @ point.directions

    # How the basis changes with the parameters: out of its span, and in its scale.
    jacobian = np.zeros((d * q, point.size))
    jacobian[:, k * width :] = kron(unmixing, np.eye(q) - basis.T @ basis)
    scaling = np.zeros((d * q, d * q))
    if point.is_flat:
        # Exactly as in the GLM, whose slopes are the linear coefficients times the directions.
        linear = point.coefficients[:, point.linear] @ np.linalg.inv(unmixing)
        centred = np.linalg.pinv(linear - linear.mean(axis=0) * bool(model.outcome.n_classes))
        change = np.zeros((d, q, k, width))
        change[..., point.linear] = np.einsum("ak,bq->aqkb", centred, point.directions)
        jacobian[:, : k * width] = change.reshape(d * q, -1)
    else:
        scaling = kron(np.diag(1 / np.maximum(information, 1e-9)), basis.T @ basis)
    sandwich = jacobian @ model.covariance @ jacobian.T + scaling
    shifts = np.reshape([np.sqrt(r.chance) * r.shift(basis) for r in rivals], (-1, d * q))

    optima = [i for i, rival in enumerate(rivals) if rival.gap is not None]

    used = matrix.any(axis=0)
    features = model.coordinates.columns[used]
    to_columns = matrix[:, used] * scale[features]

    def of_columns(covariance: np.ndarray) -> np.ndarray:
        blocks = covariance.reshape(d, q, d, q).transpose(0, 2, 1, 3)
        return (to_columns.T @ blocks @ to_columns).transpose(0, 2, 1, 3)

    return Inference(
        features,
        scale[features],
        basis @ to_columns,
        of_columns(sandwich + shifts.T @ shifts),
        model.n_units,
        n_supported,
        max(n_supported, point.is_flat),
        of_columns(sandwich) if rivals else None,
        shifts.reshape(-1, d, q)[optima] @ to_columns if optima else None,
    )
