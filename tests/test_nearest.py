import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from fastpr._core.checks import frozen
from fastpr._core.kdtree import build_tree
from fastpr._core.terms import Squared
from fastpr._core.tree_search import search_tree, visited_share
from fastpr.distance import nearest
from tests import oracles
from tests.conftest import allocated
from tests.test_distance import METRICS, assert_accurate

# Rows, queries and features that lead to the tree, the screen, tiles and strips.
ROUTES = [(700, 3000, 3), (700, 70, 20), (200, 40, 5), (700, 3, 40)]


def assert_first_k(X, queries, k, found):
    """For data whose distances are computed without rounding, or have no near ties."""
    true = cdist(queries.astype(float), X.astype(float))
    order = np.argsort(true, axis=1, kind="stable")[:, :k]
    assert_array_equal(found[1], order)
    assert_accurate(found[0], np.take_along_axis(true, order, axis=1))


@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_every_metric_on_every_route(rng, metric, options):
    for n, m, d in ROUTES:
        X, queries = rng.normal(size=(n, d)).round(2), rng.normal(size=(m, d)).round(2)
        distances, rows = nearest(X, queries, 5, metric, **options)
        true = oracles.distances(queries[:99], X, metric, sample=X, **options)
        assert_accurate(distances[:99], np.sort(true, axis=1)[:, :5], metric)
        assert_accurate(distances[:99], np.take_along_axis(true, rows[:99], axis=1), metric)
        assert (np.diff(np.sort(rows, axis=1)) > 0).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [1, 9, 120, 200])
@pytest.mark.parametrize(("n", "m", "d"), ROUTES)
def test_ties_go_to_the_lowest_row(rng, n, m, d, k, dtype):
    X, queries = (rng.integers(3, size=(size, d)).astype(dtype) for size in (n, m))
    assert_first_k(X, queries, k, nearest(X, queries, k))


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 5), st.integers(1, 40), st.data())
def test_the_tree_on_any_shape(n, m, d, levels, data):
    rng, k = np.random.default_rng(n), data.draw(st.integers(1, n))
    X, queries = (frozen(rng.integers(levels, size=(size, d)) * 1.0) for size in (n, m))
    totals, rows = search_tree(Squared(), build_tree(X), queries, k)
    assert_first_k(X, queries, k, (np.sqrt(totals), rows))


@pytest.mark.parametrize("make", [np.zeros, lambda shape: np.indices(shape)[0] ** 2.0])
def test_the_tree_prunes_awkward_data(make):
    X = frozen(make((50_000, 2)))
    assert visited_share(Squared(), build_tree(X), X, 10) < 0.01


@pytest.mark.parametrize(
    ("n", "m", "d"), [(40_000, 5000, 2), (30_000, 5000, 6), (30_000, 40, 24), (99_000, 5, 8)]
)
def test_large_inputs_equal_scipy(rng, n, m, d):
    X, queries = rng.normal(size=(n, d)), rng.normal(size=(m, d))
    for metric, p in ("euclidean", 2), ("cityblock", 1):
        true, (distances, rows) = KDTree(X).query(queries, 4, p=p), nearest(X, queries, 4, metric)
        assert_array_equal(rows, true[1])
        assert_allclose(distances, true[0], rtol=1e-12)


@pytest.mark.parametrize(("n", "m", "d"), ROUTES)
def test_gaps_too_fine_for_the_screen(rng, n, m, d):
    far = 1e9 * rng.normal(size=(4, d))
    X, queries = (far[rng.integers(4, size=size)] + rng.normal(size=(size, d)) for size in (n, m))
    assert_first_k(X, queries, 3, nearest(X, queries, 3))


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**-300, 2.0**300, 2.0**900])
@pytest.mark.parametrize(("n", "m", "d"), ROUTES)
def test_rescaling_keeps_the_neighbours(rng, n, m, d, scale):
    X, queries = rng.normal(size=(n, d)), rng.normal(size=(m, d))
    distances, rows = nearest(X * scale, queries * scale, 3)
    assert_first_k(X, queries, 3, (distances / scale, rows))


def test_a_large_offset_does_not_cancel():
    X = 1.7e9 + np.array([[0.0], [4], [9]])
    assert nearest(X, X + 1)[1].ravel().tolist() == [0, 1, 2]


def test_float32_squares_do_not_overflow():
    distances, rows = nearest(np.float32([[3e19, 4e19]]), np.float32([[0, 0]]))
    assert_accurate(distances, [[5e19]])
    assert rows == 0
    with pytest.raises(OverflowError):
        nearest(np.float32([[3e38]]), np.float32([[-3e38]]))


def test_without_queries_a_row_is_not_its_own_neighbour():
    distances, rows = nearest([[0], [0], [0], [5]])
    assert rows.ravel().tolist() == [1, 0, 0, 0]
    assert distances.ravel().tolist() == [0, 0, 0, 5]


def test_a_users_function(rng):
    X, queries = rng.normal(size=(300, 3)), rng.normal(size=(20, 3))

    def euclidean(a, b):
        return np.sqrt(np.sum((a - b) ** 2))

    for function in euclidean, numba.njit(euclidean):
        assert_first_k(X, queries, 4, nearest(X, queries, 4, function))
    with pytest.raises(ValueError, match="NaN for query 0 and row 0"):
        nearest(X, queries, 1, lambda a, b: np.nan)


def test_strings():
    distances, rows = nearest([["a", "b"], ["c", "d"]], [["c", "z"]], 1, "hamming")
    assert (distances, rows) == (0.5, 1)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_the_matrix_is_never_held(rng, metric):
    X = rng.normal(size=(4000, 16))
    assert allocated(lambda: nearest(X, k=3, metric=metric)) < len(X) ** 2 / 4


def test_mahalanobis_ranks_rows_that_whitening_cannot_tell_apart(rng):
    X = np.float32([[-3.4e38]] * 40 + [[3], [2], [1]])
    assert nearest(X, np.float32([[0]]), 1, "mahalanobis", VI=[[1]]) == (1, 42)
    X = rng.normal(size=(100, 3)).repeat(5, axis=0) * (1 + 2e-16 * rng.integers(9, size=(500, 3)))
    true = np.sort(oracles.distances(X, X, "mahalanobis", sample=X), axis=1)[:, :3]
    assert_accurate(nearest(X, X, 3, "mahalanobis")[0], true)


def test_float32_cosine_is_ranked_in_float64(rng):
    X = (1 + 1e-6 * rng.normal(size=(500, 6))).astype(np.float32)
    assert_array_equal(nearest(X, metric="cosine")[1], nearest(X.astype(float), metric="cosine")[1])


def test_no_queries():
    assert [part.shape for part in nearest(np.eye(3), np.empty((0, 3)), 2)] == [(0, 2)] * 2


@pytest.mark.parametrize(("k", "message"), [(0, "at least 1"), (1.5, "integer"), (4, "the 3 rows")])
def test_a_bad_k_is_named(k, message):
    with pytest.raises(ValueError, match=message):
        nearest(np.eye(3), np.eye(3), k)


@pytest.mark.parametrize("k", [1, 7])
def test_wide_rows_in_every_shape(rng, k):
    X = rng.integers(2, size=(901, 700)).astype(float)  # two slabs, and many ties
    X[100:150] = X[7]
    assert_first_k(X, X[:45], k, nearest(X, X[:45], k))
    assert_first_k(X[:170] * 0, X[:33], k, nearest(X[:170] * 0, X[:33], k))
