import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

from fastpr._core.jit import Kernel
from fastpr.cluster import linkage
from fastpr.cluster._hierarchy import members, routes
from tests import oracles
from tests.conftest import allocated

SCIPYS = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
METHODS = [*SCIPYS, "flexible", "flexible_average"]
BOUNDED = ["complete", "average", "weighted"]


def col(*values):
    return np.array(values, float)[:, None]


def least_memory(X):
    """Forces the routes without a whole matrix, with their smallest working tables."""
    return routes.linear_bytes(*np.shape(X))


def assert_same_tree(Z, true):
    assert_array_equal(Z[:, [0, 1, 3]], true[:, [0, 1, 3]])
    assert_allclose(Z[:, 2], true[:, 2], rtol=1e-10)


@pytest.mark.parametrize("method", SCIPYS)
@pytest.mark.parametrize(
    ("n", "d", "tight"),
    [
        (2, 1, False),
        (90, 3, False),
        (3300, 2, False),
        (2100, 20, False),
        (900, 2, True),
        (700, 40, True),
    ],
)
def test_equals_scipy(rng, method, n, d, tight):
    X = oracles.blobs(rng, n, d)
    Z = linkage(X, method, max_memory=least_memory(X) if tight else None)
    assert_same_tree(Z, hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", SCIPYS)
@pytest.mark.parametrize("form", ["condensed", "square", "float32"])
def test_precomputed_equals_scipy(rng, method, form):
    condensed = pdist(oracles.blobs(rng, 600, 4))
    condensed = condensed.astype(np.float32) if form == "float32" else condensed
    y = squareform(condensed) if form == "square" else condensed.copy()
    Z, true = linkage(y, method, "precomputed"), hierarchy.linkage(condensed, method)
    assert_same_tree(Z, true)
    assert_array_equal(squareform(y) if form == "square" else y, condensed)
    if method in BOUNDED:
        assert_same_tree(linkage(y, method, "precomputed", max_memory=4e5), true)


@given(
    st.sampled_from(METHODS),
    st.integers(2, 260),
    st.sampled_from([1, 2, 3, 9, 40]),
    st.sampled_from([1, 2, 4, 30]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_any_tied_data_replays(method, n, d, levels, tight, squared, weighted):
    rng, is_flexible = np.random.default_rng(n), method.startswith("flexible")
    X = rng.integers(levels, size=(n, d)) + 1
    weights = rng.integers(1, 5, n) / 2 if weighted and not is_flexible else None
    options = {"squared": squared, "sample_weight": weights}
    Z = linkage(
        X, method, max_memory=least_memory(X) if tight and not is_flexible else None, **options
    )
    oracles.replay(Z, cdist(X, X), method, squared=squared, weights=weights)


AWKWARD = {
    "grid": np.indices((24, 24)).reshape(2, -1).T,
    "cube": np.indices((2,) * 9).reshape(9, -1).T,
    "simplex": np.eye(300)[:, :-1],
    "squares": np.arange(500)[:, None] ** 2,
    "geometric": 1.02 ** np.arange(500)[:, None] * np.ones(12),
    "equal": np.ones((500, 2)),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("X", AWKWARD.values(), ids=AWKWARD)
def test_data_with_ties_or_few_pairs_replays(monkeypatch, X, method):
    if not method.startswith("flexible"):
        monkeypatch.setattr(routes.Task, "matrix_fits", False)
    Z = linkage(X, method, max_memory=None if "flexible" in method else least_memory(X))
    oracles.replay(Z, cdist(X, X), method)


@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("cityblock", {}),
        ("sqeuclidean", {"w": 2}),
        ("minkowski", {"p": 0.5}),
        ("cosine", {}),
        ("abs_correlation", {}),
        ("mahalanobis", {}),
        ("hamming", {}),
    ],
)
def test_other_metrics_replay(rng, metric, options, d, method, tight):
    X = oracles.blobs(rng, 420, d).round(0 if metric == "hamming" else 9)
    options = {"w": rng.random(d)} if "w" in options else options
    Z = linkage(X, method, metric, max_memory=least_memory(X) if tight else None, **options)
    true = oracles.distances(X, X, metric, sample=X, **options).clip(0)
    oracles.replay(Z, true, method, floor=1e-13 * true.max())


@pytest.mark.parametrize("method", ["single", "average"])
def test_a_users_function_and_strings(rng, method):
    X, function = rng.normal(size=(300, 2)), numba.njit(lambda a, b: np.abs(a - b).sum())
    for memory in None, least_memory(X):
        assert_same_tree(
            linkage(X, method, function, max_memory=memory), linkage(X, method, "cityblock")
        )
    assert linkage([["a", "b"], ["a", "c"], ["a", "b"]], method, "hamming")[:, 2].tolist() == [
        0,
        0.5,
    ]


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_ward_takes_any_euclidean_metric(rng, metric):
    X = oracles.blobs(rng, 600, 3) * [1, 100, 1e-3]
    assert_same_tree(linkage(X, "ward", metric), hierarchy.linkage(pdist(X, metric), "ward"))


@pytest.mark.parametrize("method", SCIPYS)
@pytest.mark.parametrize(("n", "d"), [(50, 2), (900, 2), (2100, 12)])
def test_a_weight_counts_a_row_as_repeated(rng, method, n, d):
    X, counts = oracles.blobs(rng, n, d), rng.integers(1, 3, n)
    Z = linkage(X, method, sample_weight=counts)
    assert_allclose(
        Z[:, 2], hierarchy.linkage(X.repeat(counts, axis=0), method)[1 - n :, 2], rtol=1e-9
    )
    assert Z[-1, 3] == n


@pytest.mark.parametrize("method", SCIPYS)
@pytest.mark.parametrize("d", [2, 12])
def test_heights_keep_their_digits_far_from_the_origin(rng, method, d):
    X = rng.normal(size=(600, d)) + 1.7e9
    assert_same_tree(linkage(X, method, max_memory=least_memory(X)), hierarchy.linkage(X, method))
    X[::2] -= 1.699e9
    assert_same_tree(linkage(X, method, max_memory=least_memory(X)), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
@pytest.mark.parametrize("tight", [False, True])
def test_rescaling_changes_only_the_unit(rng, method, scale, tight):
    X = rng.normal(size=(300, 2))
    memory = least_memory(X) if tight and "flexible" not in method else None
    Z = linkage(X * scale, method, squared=True, max_memory=memory)
    assert_same_tree(Z / [1, 1, scale, 1], linkage(X, method, squared=True))


@pytest.mark.parametrize("method", ["centroid", "median", "ward"])
@pytest.mark.parametrize(("d", "offset"), [(2, 1.7e12), (20, 1e13)])
@pytest.mark.parametrize("far", [slice(1, None), slice(0, None, 2)])
def test_far_apart_groups_in_one_column(rng, method, d, offset, far):
    X = rng.normal(size=(2100, d))
    X[far, 0] += offset
    assert_same_tree(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", BOUNDED)
def test_large_clusters_are_measured_on_tiles(rng, monkeypatch, method):
    monkeypatch.setattr(members, "_MOST_SCALAR_PAIRS", 3)
    monkeypatch.setattr(
        members, "_try_candidates", Kernel(members._try_candidates.body.py_func, True)
    )
    X = oracles.blobs(rng, 500, 2)
    assert_same_tree(
        linkage(X, method, squared=True, max_memory=least_memory(X)),
        linkage(X, method, squared=True),
    )


def test_a_matrix_with_rounding_below_zero(rng):
    X = rng.normal(size=(60, 3)).repeat(2, axis=0)
    D = oracles.distances(X, X, "cosine")
    assert D.min() < 0
    oracles.replay(linkage(D, "average", "precomputed"), D.clip(0), "average")


def test_known_faults_elsewhere():
    assert linkage(col(0, 1, 10, 12), "flexible")[-1, 2] == 15.59375
    assert linkage(col(0, 4), "ward", sample_weight=[3, 1])[0, 2] == pytest.approx(24**0.5)
    assert_allclose(linkage([[0, 0], [2, 0], [1, 1.8]], "centroid")[:, 2], [2, 1.8])
    square = [[0, 1, 5], [1, 0, 4], [5, 4, 0]]
    assert linkage(square, metric="precomputed")[:, 2].tolist() == [1, 4]
    with pytest.warns(UserWarning, match="metric='precomputed'"):
        linkage(square)
    with pytest.raises(ValueError, match="row 0 of y is all zero"):
        linkage([[0, 0], [1, 2], [2, 1]], "average", "cosine")


@pytest.mark.parametrize("method", ["flexible", "flexible_average"])
@pytest.mark.parametrize("beta", [-1.5, -0.1, 0, 0.6])
def test_flexible_methods_keep_duplicates_apart(rng, method, beta):
    X = rng.normal(size=(40, 2)).repeat(3, axis=0)
    oracles.replay(linkage(X, method, beta=beta), cdist(X, X), method, beta)


def test_scipys_tools_take_the_result(rng):
    X = oracles.blobs(rng, 60, 3)
    Z = linkage(X, "flexible")
    assert hierarchy.is_valid_linkage(Z, throw=True)
    assert sorted(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == list(range(60))
    assert hierarchy.fcluster(Z, 4, "maxclust").max() == 4
    assert hierarchy.cophenet(Z).max() == Z[-1, 2]
    assert_same_tree(
        linkage(X, "ward", optimal_ordering=True),
        hierarchy.linkage(X, "ward", optimal_ordering=True),
    )


@pytest.mark.parametrize("method", SCIPYS)
@pytest.mark.parametrize(
    ("n", "d", "spare"), [(20_000, 1, 0), (20_000, 3, 3e6), (3000, 60, 0), (5000, 12, 2e7)]
)
def test_max_memory_is_kept(rng, method, n, d, spare):
    X = oracles.blobs(rng, n, d, dtype=np.float32) + 1000
    X[0], memory = X[1], least_memory(X) + spare
    assert allocated(lambda: linkage(X, method, max_memory=memory)) <= memory


def test_a_job_that_cannot_fit_is_refused():
    X = np.zeros((3_000_000, 1))
    with pytest.raises(MemoryError, match=r"needs 36,000,\d{3},\d{3},\d{3} bytes.*use average"):
        linkage(X, "flexible")
    with pytest.raises(MemoryError, match="max_memory is 1,000,000"):
        linkage(X, "ward", max_memory=1e6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [2, 600])
def test_overflow_is_named(method, n):
    X = np.linspace(1, 1.7, n)[:, None] * 1e308
    X[::2] *= -1
    with pytest.raises(OverflowError, match="overflow"):
        linkage(X, method, max_memory=None if "flexible" in method else least_memory(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nearest"}, "method must be"),
        ({"method": "ward", "metric": "cosine"}, "needs a Euclidean metric"),
        ({"method": "median", "metric": lambda a, b: 1.0}, "needs a Euclidean metric"),
        ({"beta": 0.1}, "beta is for"),
        ({"method": "flexible", "beta": 1}, "below 1"),
        ({"method": "flexible", "sample_weight": [1, 1, 1]}, "no sample_weight"),
        ({"sample_weight": [1, 0, 1]}, r"sample_weight\[1\] is zero"),
        ({"max_memory": "1GB"}, "max_memory"),
        ({"squared": "yes"}, "squared"),
        ({"p": 3}, "not p"),
        ({"metric": lambda a, b: math.nan}, "gave nan"),
        ({"metric": lambda a, b: -1}, "gave -1"),
        ({"y": [[1, 2]]}, "at least 2 rows"),
        ({"y": []}, "at least 2 rows"),
        ({"y": [1, 2]}, "condensed"),
        ({"y": [1, -2, 3]}, "Negative"),
        ({"y": [1, math.nan, 3]}, "NaN"),
        ({"y": [1, 2, 3], "metric": "cosine"}, "cannot apply"),
        ({"metric": "precomputed"}, "square"),
        ({"y": [[0, 1], [2, 0]], "metric": "precomputed"}, r"y\[0, 1\] differs"),
        ({"y": [[0, 1], [1, 1]], "metric": "precomputed"}, r"y\[1, 1\] is not 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        linkage(**{"y": col(1, 2, 4)} | options)


@pytest.mark.parametrize(("n", "d"), [(100, 1), (113, 16), (517, 3)])
def test_small_single_linkage_in_every_shape(rng, n, d):
    X = rng.normal(size=(n, d))
    assert_same_tree(linkage(X, "single"), hierarchy.linkage(X, "single"))
    tied = X.round()
    true = hierarchy.cophenet(hierarchy.linkage(tied, "single"))
    assert_allclose(hierarchy.cophenet(linkage(tied, "single")), true)
    assert_allclose(linkage(X * 1e200)[:, 2], linkage(X)[:, 2] * 1e200)
