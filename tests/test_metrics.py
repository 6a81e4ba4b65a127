import math

import numba
import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist, squareform

from fastpr import metrics
from tests import oracles
from tests.conftest import allocated

SCORES = ["silhouette_score", "calinski_harabasz_score", "davies_bouldin_score"]


@given(
    st.integers(3, 150),
    st.sampled_from([1, 3, 17]),
    st.integers(2, 100),
    st.sampled_from(["euclidean", "cityblock", "hamming"]),
)
def test_silhouette_equals_the_oracle(n, d, k, metric):
    rng = np.random.default_rng(n)
    X, labels = rng.integers(3, size=(n, d)), rng.integers(k, size=n)
    labels[:3] = -1, -1, 0
    true = oracles.silhouettes(oracles.distances(X, X, metric), labels)
    found = metrics.silhouette_samples(X, labels, metric=metric, ignore_label=None)
    assert_allclose(found, true, atol=1e-12)


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(("n", "d", "k"), [(50, 2, 3), (3000, 30, 4), (2500, 3, 900)])
def test_scores_equal_scikit_learns(rng, name, n, d, k):
    X, labels = oracles.blobs(rng, n, d), rng.integers(k, size=n).astype(str)
    true = getattr(sklearn.metrics, name)(X, labels)
    assert getattr(metrics, name)(X, labels) == pytest.approx(true, rel=1e-6)


def test_silhouette_from_a_matrix_or_a_function(rng):
    X, labels = oracles.blobs(rng, 1200, 3), rng.integers(4, size=1200)
    true = sklearn.metrics.silhouette_samples(X, labels, metric="cityblock")
    function = numba.njit(lambda a, b: np.abs(a - b).sum())
    forms = [
        (X, function),
        (cdist(X, X, "cityblock"), "precomputed"),
        (pdist(X, "cityblock"), "precomputed"),
    ]
    sampled = {"sample_size": 300, "random_state": 1}
    estimate = sklearn.metrics.silhouette_score(X, labels, metric="cityblock", **sampled)
    for given_, metric in forms:
        assert_allclose(metrics.silhouette_samples(given_, labels, metric=metric), true, atol=1e-12)
        assert metrics.silhouette_score(given_, labels, metric=metric, **sampled) == pytest.approx(
            estimate
        )


def test_silhouette_never_holds_the_matrix(rng):
    X, labels = rng.normal(size=(12_000, 2)), np.arange(12_000) // 2
    assert allocated(lambda: metrics.silhouette_score(X, labels)) < 2e7


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(("scale", "shift"), [(2.0**-700, 0), (2.0**700, 0), (1, 1e14)])
def test_units_and_offsets_change_no_score(rng, name, scale, shift):
    X, labels = rng.integers(99, size=(200, 3)), rng.integers(4, size=200)
    score = getattr(metrics, name)
    assert score(X * float(scale) + shift, labels) == pytest.approx(score(X, labels), rel=1e-10)


def test_scatter_criteria_equal_their_definitions(rng):
    X, labels = oracles.blobs(rng, 30_000, 5), rng.integers(4, size=30_000)
    X[:, 0] += labels
    W = sum(np.cov(X[labels == c].T, ddof=0) * np.sum(labels == c) for c in range(4))
    B = np.cov(X.T, ddof=0) * len(X) - W
    found = metrics.scatter_criteria(X, labels)
    assert_allclose(found.within, W, rtol=1e-9)
    assert_allclose(found.between, B, atol=1e-6)
    assert found.sum_of_squares == pytest.approx(np.trace(W)) == metrics.sum_of_squares(X, labels)
    assert found.trace_between == pytest.approx(np.trace(B))
    assert found.determinant == pytest.approx(np.linalg.det(W))
    assert found.trace_ratio == pytest.approx(np.trace(np.linalg.solve(W, B)))
    mapped = metrics.scatter_criteria(
        X @ rng.normal(size=(5, 5)) * [1e-60, 1, 1, 1e90, 1e90], labels
    )
    assert mapped.trace_ratio == pytest.approx(found.trace_ratio)
    assert math.isfinite(mapped.log_determinant)


def test_degenerate_partitions():
    singular = metrics.scatter_criteria([[0, 0], [1, 2], [5, 10], [7, 14]], [0, 0, 1, 1])
    assert (singular.determinant, singular.log_determinant) == (0, -math.inf)
    with pytest.raises(ValueError, match="singular"):
        _ = singular.trace_ratio
    perfect = [[0.1]] * 3 + [[0.7]] * 3, [0] * 3 + [1] * 3
    assert [getattr(metrics, name)(*perfect) for name in SCORES] == [1, math.inf, 0]
    concentric = [[-1], [1], [-2], [2]], [0, 0, 1, 1]
    assert metrics.calinski_harabasz_score(*concentric) == 0
    assert metrics.davies_bouldin_score(*concentric) == math.inf


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0, 0], "Number of labels is 1"),
        ([0, 1, 2], "Number of labels is 3"),
        ([0, 1], "shape"),
        ([0, 0, np.nan], "missing"),
        (["a", "a", None], "missing"),
    ],
)
def test_bad_labels_are_named(name, labels, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)([[0], [1], [2]], labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming", "seuclidean", "minkowski"])
@pytest.mark.parametrize("width", [150, 250])
def test_the_silhouette_of_wide_float32_rows(rng, metric, width):
    X, labels = rng.integers(1, 5, (83, width)).astype(np.float32), rng.integers(4, size=83)
    true = oracles.silhouettes(squareform(pdist(X.astype(float), metric)), labels)
    assert_allclose(metrics.silhouette_samples(X, labels, metric=metric), true, atol=1e-12)
