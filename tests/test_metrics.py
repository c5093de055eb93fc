import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from dasksdr.metrics import subspace_distance, trace_correlation


@pytest.mark.parametrize(("d_a", "d_b"), [(1, 1), (3, 3), (2, 4), (0, 2)])
def test_metrics_match_their_definitions(d_a, d_b):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(d_a, 7)), rng.normal(size=(d_b, 7))
    P, Q = np.linalg.pinv(a) @ a, np.linalg.pinv(b) @ b
    assert subspace_distance(a, b) == pytest.approx(np.linalg.norm(P - Q))
    assert trace_correlation(a, b) == pytest.approx(np.trace(P @ Q) / d_b)


@pytest.mark.parametrize("angle", [1e-4, 1e-8, 1e-12])
def test_tiny_distances_are_resolved(angle):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    a, b = np.eye(2, 3) @ rotation, np.array([[1, 1, 0], [0, 1, 0]]) @ rotation
    b += angle * rotation[2]
    assert subspace_distance(a, b) == pytest.approx(np.sqrt(2) * angle, rel=2e-3, abs=0)


def test_the_lengths_of_the_rows_do_not_matter():
    assert subspace_distance([[1e10, 0, 0], [0, 1e-10, 0]], np.eye(2, 3)) < 1e-15


def test_estimators_stand_for_their_components():
    pca = PCA(2)
    with pytest.raises(NotFittedError):
        subspace_distance(pca, np.eye(2, 4))
    pca.fit(np.random.default_rng(0).normal(size=(20, 4)))
    assert trace_correlation(pca, pca.components_) == pytest.approx(1)


def test_a_transposed_basis_is_refused():
    with pytest.raises(ValueError, match="d × p"):
        subspace_distance(np.eye(2, 5), np.eye(5, 2))
