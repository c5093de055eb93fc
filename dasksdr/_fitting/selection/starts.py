"""Rough bases to start from. No single one sees every kind of link, so there are several."""

from collections.abc import Iterator

import numpy as np

from ..._blocks.kernel.planes import Products
from ..._blocks.slices import make_slices, rows_by_label
from ..._solvers.quadratic import leading

CENTRES = 64
# Local regressions cost the square of the dimension, so wider data are first cut to this many.
MAX_LOCAL_DIMENSION = 24
# Each pass of the annealing: the share of rows around a centre, and how sharply the metric
# prefers the directions found so far.
ANNEALING = [(0.35, 0.5), (0.25, 0.7), (0.15, 1.0), (0.1, 1.5), (0.08, 2.0)]
SLICES = 5


class Starts:
    """Starting bases for one sample, in whitened coordinates."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weight: np.ndarray, singles: np.ndarray
    ) -> None:
        """From whitened features (q, n) and what is left of the responses (k, n)."""
        self.z, self.singles = np.ascontiguousarray(x.T), singles[:, : len(x)]
        # Starts need to be robust, not exact, so extremes of y and of z count for less.
        low, high = np.quantile(y, [0.01, 0.99], axis=1, keepdims=True)
        self.y = np.where(low < high, np.clip(y, low, high), y)
        radius = np.einsum("nq,nq->n", self.z, self.z)
        self.weight = weight / np.maximum(radius / (3 * np.median(radius) + 5), 1)
        self.linear, self.curved = self._polynomial_fit(self.y)
        self.inverse = self._inverse_moments()

    def bases(self, d: int) -> Iterator[np.ndarray]:
        yield self.annealed_gradients(d)[:d]
        yield leading(self.inverse)[1][:d]
        yield leading(self.linear + self.curved)[1][:d]

    def extensions(self, basis: np.ndarray, residual: np.ndarray) -> Iterator[np.ndarray]:
        """`basis` with one more row, the most promising first."""
        outside = np.eye(basis.shape[1]) - np.linalg.pinv(basis) @ basis
        spread = 3 * residual.std(axis=1, keepdims=True)
        linear, curved = self._polynomial_fit(np.clip(residual, -spread, spread))
        suggestions = [
            leading(outside @ matrix @ outside)[1][rank]
            for rank in range(min(2, basis.shape[1] - len(basis)))
            for matrix in (linear + curved, self.inverse)
        ]
        # In real tables a single feature often acts alone, in a way that no moment shows.
        features = self.singles @ outside
        features = features[np.argsort(-((features @ (linear + curved)) * features).sum(axis=1))]
        for direction in [*suggestions, *features]:
            direction = direction @ outside
            if (length := np.linalg.norm(direction)) > 0.3:
                yield np.vstack([basis, direction / length])

    def annealed_gradients(self, d: int) -> np.ndarray:
        """Outer products of local gradients, under a metric that narrows from q to d directions."""
        frame = leading(
            self.inverse / np.trace(self.inverse) + _unit_trace(self.linear + self.curved)
        )[1]
        frame = frame[: max(MAX_LOCAL_DIMENSION, d)]
        z, (n, q) = frame @ self.z.T, (len(self.z), len(frame))
        products = Products.of_indices(q, len(self.y))
        moments = products.by_row(np.vstack([z, self.y]), self.weight)
        stretched, vectors = z, np.eye(q)
        for share, sharpness in ANNEALING:
            kernel = _nearest_kernel(stretched, min(max(share, 8 * q / n), 1.0))
            gradients = products.planes(kernel @ moments, 3.0).slopes
            values, vectors = leading(np.einsum("cka,ckb->ab", gradients, gradients))
            relative = np.clip(values / max(values[d - 1], 1e-300), 1e-12, 1)
            stretched = (vectors * relative[:, None] ** (sharpness / 2)) @ z
        return vectors @ frame

    def _polynomial_fit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gradient outer products of a linear and of a quadratic fit, exact for normal features."""
        weight = self.weight / self.weight.sum()
        z, y = self.z - weight @ self.z, y - (y @ weight)[:, None]
        weighted = z.T * weight
        covariance = weighted @ z + 1e-3 * np.eye(z.shape[1])
        slopes = np.linalg.solve(covariance, weighted @ y.T)
        hessians = [(weighted * residual) @ z for residual in y - slopes.T @ z.T]
        return slopes @ slopes.T, np.sum([hessian @ hessian for hessian in hessians], axis=0)

    def _inverse_moments(self) -> np.ndarray:
        """How the first two moments of z change over slices of y, as in directional regression."""
        z = np.column_stack([self.z, np.ones(len(self.z))]) * np.sqrt(self.weight)[:, None]
        overall = z.T @ z / self.weight.sum()
        total = np.zeros_like(overall[:-1, :-1])
        for labels in make_slices(self.y.T, None, SLICES).labels(self.y.T).T:
            for _, members in rows_by_label(labels):
                rows = z[members]
                gram = rows.T @ rows
                change = (gram / gram[-1, -1] - overall)[:-1]
                total += gram[-1, -1] * (change @ change.T + np.outer(change[:, -1], change[:, -1]))
        return total + 1e-300 * np.eye(len(total))


def _unit_trace(matrix: np.ndarray) -> np.ndarray:
    return matrix / (np.trace(matrix) + 1e-300)


def _nearest_kernel(z: np.ndarray, share: float) -> np.ndarray:
    """Epanechnikov weights (centres, n) that reach the nearest `share` of the rows."""
    norms = np.einsum("qn,qn->n", z, z)
    distances = (-2 * z[:, :CENTRES].T) @ z
    distances += norms
    sampled = distances[:, -400:]
    rank = int(share * (sampled.shape[1] - 1))
    reach = np.partition(sampled, rank, axis=1)[:, rank, None] + 1e-6
    kernel = np.subtract(reach, distances, out=distances)
    kernel /= reach + norms[:CENTRES, None]
    return np.maximum(kernel, 0, out=kernel)
