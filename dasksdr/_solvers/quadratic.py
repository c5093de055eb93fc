"""The quadratic model that every solver minimises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Quadratic:
    """Half the loss near `basis`: −⟨score, δ⟩ + ½·δ'Hδ for a change δ (d × q), flattened by rows.

    Coordinates are whitened and `basis` has orthonormal rows. Changes within its span leave the
    subspace as it is, so the score and the Hessian have no part there.
    """

    basis: np.ndarray
    score: np.ndarray
    hessian: np.ndarray
    dispersion: float  # the variance of the score is about this times the Hessian
    damping: float = 0.0  # added to the Hessian's diagonal
    cluster_scores: np.ndarray | None = None  # (clusters, d·q) centred, if rows are clustered
    n_rows: int = 1  # behind the sums

    @property
    def n_free(self) -> int:
        d, q = self.basis.shape
        return d * (q - d)

    def tangent(self, change: np.ndarray) -> np.ndarray:
        """The part of a change that moves the subspace."""
        return change - change @ self.basis.T @ self.basis

    @property
    def ridge(self) -> float:
        """The damping, and a floor that bounds steps along flat directions."""
        floor = self.dispersion * max(self.n_free, 1) + 1e-12 * self.hessian.max(initial=0)
        return self.damping + floor

    def damped_hessian(self) -> np.ndarray:
        hessian = self.hessian.copy()
        hessian.flat[:: len(hessian) + 1] += self.ridge
        return hessian

    def curvature(self, change: np.ndarray) -> float:
        return change.ravel() @ self.hessian @ change.ravel()

    def gain(self, change: np.ndarray) -> float:
        """The fall in the loss that the model predicts."""
        return 2 * np.vdot(self.score, change) - self.curvature(change)

    def standard_errors(self, change: np.ndarray) -> float:
        """The length of a change, as a multiple of the estimate's own statistical error."""
        return np.sqrt(max(self.curvature(change), 0) / (self.dispersion * max(self.n_free, 1)))

    def in_strongest(self, count: int) -> "Quadratic":
        """The model in which only this many directions move: those with the most curvature."""
        d, q = self.basis.shape
        axes = leading(np.einsum("aibi->ab", self.hessian.reshape(d, q, d, q)))[1][:count]
        moving = np.kron(axes.T @ axes, np.eye(q))
        hessian = moving @ self.hessian @ moving
        return replace(self, score=axes.T @ axes @ self.score, hessian=hessian)

    def corrected(self, secants: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Quadratic":
        """BFGS updates from earlier changes and the falls in the score that they caused.

        The summed Hessian misses the curvature that comes from lack of fit, and one chunk's Hessian
        is noisy. Either makes plain steps crawl or diverge, and each step is a read of the data.
        """
        hessian = self.hessian
        for change, fall in secants:
            moved, observed = self.tangent(change).ravel(), self.tangent(fall).ravel()
            expected = hessian @ moved
            modelled, measured = moved @ expected, moved @ observed
            if modelled <= 0:
                continue
            # Powell's rule keeps the Hessian positive definite.
            if measured < 0.3 * modelled:
                share = 0.7 * modelled / (modelled - measured)
                observed, measured = share * observed + (1 - share) * expected, 0.3 * modelled
            update = np.stack([observed, expected])
            hessian = hessian + update.T @ (update / [[measured], [-modelled]])
        return replace(self, hessian=hessian)


Step = Callable[[Quadratic], np.ndarray]


def polar(matrix: np.ndarray) -> np.ndarray:
    """The nearest matrix with orthonormal rows. Unlike QR, it never flips a sign between rounds."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def leading(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and eigenvectors (rows) of a symmetric matrix, largest first."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1]
