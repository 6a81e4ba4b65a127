"""Distances, neighbours and trees of dirty data, against oracles in extended precision."""

import copy
import functools
import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

from fastpr._core.checks import frozen
from fastpr._core.kdtree import build_tree
from fastpr._core.tree_search import visited_share
from fastpr.classify import KNeighborsClassifier
from fastpr.cluster import AgglomerativeClustering, linkage
from fastpr.cluster._hierarchy import geometric, members, routes, spanning
from fastpr.cluster._hierarchy.centers import Centers
from fastpr.distance import _search, cdist, nearest, pdist
from fastpr.distance._metrics import problem_among
from fastpr.metrics import silhouette_samples
from tests import dirty, oracles
from tests.conftest import allocated
from tests.test_distance import ANGLES, METRICS, assert_accurate
from tests.test_linkage import BOUNDED, METHODS, SCIPYS, assert_same_tree, least_memory

pytestmark = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="the oracles need a long double"
)
FILL = dirty.NETCDF_FILL


def year_of_nanoseconds(n, d):
    """Bursts of events a few nanoseconds apart, over far more than 2**53 of them."""
    small, rng = dirty.large_integers(n, d)[0], np.random.default_rng(0)
    bursts = dirty.NANOSECONDS + rng.integers(dirty.YEAR * 10**9, size=5)
    small[:, 0] = 9 * small[:, 0] + rng.choice(bursts, n)
    return small


def markers(n, d):
    """Small codes stand for missing times."""
    large = dirty.large_integers(n, d)[1]
    large[::7, 0] = 0
    large[1::7, 0] = 3
    return large


INTEGERS = {
    "nanoseconds": lambda n, d: dirty.large_integers(n, d)[1],
    "year_of_nanoseconds": year_of_nanoseconds,
    "markers": markers,
}
KINDS = [*dirty.KINDS, *INTEGERS]
kinds = pytest.mark.parametrize("kind", KINDS)


def table(kind, n, d):
    return INTEGERS[kind](n, d) if kind in INTEGERS else dirty.rows(kind, n, d)


@functools.cache
def case(kind, n, d, metric="euclidean"):
    X = table(kind, n, d)
    return X, oracles.precise_distances(X, X, metric)


@pytest.fixture
def calls(monkeypatch):
    """The names of the routes that have run."""
    names = set()

    def watch(owner, name):
        function = getattr(owner, name)

        def watched(*args, **options):
            names.add(name)
            return function(*args, **options)

        monkeypatch.setattr(owner, name, watched)

    for owner, listed in {
        _search: "search_tree search_screened search_tiles search_strips",
        routes: "_by_matrix",
        spanning: "TreeFinder ScreenFinder StripFinder",
        geometric: "search_by_rule _merge_pairs merge_in_order",
        members.Members: "search_by_tree search_by_tiles",
    }.items():
        for name in listed.split():
            watch(owner, name)
    return names


@pytest.fixture
def without_matrix(monkeypatch):
    """Small jobs take the routes of large ones, and Ward's rounds go on for longer."""
    monkeypatch.setattr(routes.Task, "matrix_fits", False)
    monkeypatch.setattr(geometric, "_FEWEST_PAIRS", 0)
    return lambda X, *args, **options: linkage(
        X, *args, max_memory=least_memory(np.tile(X, 2)), **options
    )


@kinds
@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_matrices(kind, metric, options):
    X = table(kind, 40, 4)
    if kind == "fill_in_rows" and "correlation" in metric:
        with pytest.raises(ValueError, match="is constant"):
            pdist(X, metric)
        return
    true = oracles.precise_distances(X, X, metric, **options).astype(float)
    for rows in X, X.tolist():  # an array takes the small route, and a list the general one
        assert_accurate(pdist(rows, metric, **options), true[np.triu_indices(40, 1)], metric)
        assert_accurate(cdist(rows[:9], rows[9:], metric, **options), true[:9, 9:], metric)


@kinds
def test_weighted_pairs_of_wide_rows(kind):
    X, w = table(kind, 12, 37), np.arange(37) % 5 * 0.3
    for metric in "euclidean", "cityblock", "hamming":
        true = oracles.precise_distances(X[:2], X, metric, w=w[::-1])
        assert_accurate(cdist(X[:2], X, metric, w=w[::-1]), true.astype(float))


@pytest.mark.parametrize("kind", dirty.KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "seuclidean", "cosine"])
def test_float32(kind, metric):
    X = dirty.rows(kind, 300, 5).astype(np.float32)
    true = oracles.precise_distances(X[:40], X, metric).astype(float)
    assert_accurate(pdist(X, metric)[:299], true[0, 1:], metric)
    assert_accurate(nearest(X, X[:40], 3, metric)[0], np.sort(true)[:, :3], metric)


@pytest.mark.parametrize("kind", dirty.KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "mahalanobis"])
def test_units_origin_and_order_change_no_distance(kind, metric):
    X = dirty.rows(kind, 60, 4)
    same = [(X, dirty.other_order(X)[0]), dirty.other_origin(X)]
    if metric != "euclidean":
        same.append((X, dirty.other_units(X)[0]))
    for rows, changed in same:
        assert_allclose(pdist(changed, metric), pdist(rows, metric), rtol=2e-10)


@kinds
@pytest.mark.parametrize(
    ("route", "m", "d", "metric"),
    [
        ("search_tree", 300, 3, "euclidean"),
        ("search_tree", 300, 3, "chebyshev"),
        ("search_tree", 300, 3, "mahalanobis"),
        ("search_screened", 40, 12, "euclidean"),
        ("search_screened", 40, 12, "seuclidean"),
        ("search_tiles", 40, 12, "cityblock"),
        ("search_strips", 5, 12, "euclidean"),
    ],
)
def test_neighbours(calls, kind, route, m, d, metric):
    X, true = case(kind, 300, d, metric)
    distances, rows = nearest(X, X[:m], 4, metric)
    if route == "search_screened" and kind in ("year_of_nanoseconds", "markers"):
        route = "search_tiles"  # the screen does not take extended rows
    assert route in calls
    assert_accurate(distances, np.sort(true[:m])[:, :4].astype(float))
    assert_accurate(distances, np.take_along_axis(true[:m], rows, axis=1).astype(float))


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_kept_codes_of_wide_rows(calls, kind):
    X = dirty.rows(kind, 200, 270)
    model = KNeighborsClassifier(2).fit(X[40:], np.arange(160) % 2)
    true = oracles.precise_distances(X[:40], X[40:]).astype(float)
    assert_accurate(model.kneighbors(X[:40])[0], np.sort(true)[:, :2])
    assert calls == {"search_screened"}


@kinds
@pytest.mark.parametrize("method", METHODS)
def test_trees_on_a_matrix(kind, method):
    for n in 40, 120:  # Prim's method takes the second
        X, true = case(kind, n, 3)
        oracles.replay(linkage(X, method), true, method)
    oracles.replay(linkage(X, method, squared=True), true, method, squared=True)


@kinds
@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize("method", SCIPYS)
def test_trees_without_a_matrix(without_matrix, calls, kind, method, d):
    X, true = case(kind, 300, d)
    oracles.replay(without_matrix(X, method), true, method)
    assert "_by_matrix" not in calls
    if kind != "repeats":  # its distinct rows are too few for a tree
        on_tree = calls & {"TreeFinder", "search_by_rule", "search_by_tree"}
        assert bool(on_tree) == (d == 3)
        assert ("_merge_pairs" in calls) == (method == "ward")


@kinds
@pytest.mark.parametrize(
    ("method", "metric", "d"),
    [
        ("ward", "seuclidean", 3),
        ("ward", "seuclidean", 12),
        ("centroid", "seuclidean", 3),
        ("average", "seuclidean", 3),
        ("complete", "chebyshev", 3),
        ("single", "cityblock", 12),
    ],
)
def test_weighted_trees_in_other_metrics(without_matrix, rng, kind, method, metric, d):
    X, true = case(kind, 300, d, metric)
    weights = 10 ** rng.uniform(0, 6, 300)
    Z = without_matrix(X, method, metric, sample_weight=weights)
    oracles.replay(Z, true, method, weights=weights)


@kinds
def test_mahalanobis_trees(without_matrix, kind):
    X, true = case(kind, 300, 3, "mahalanobis")
    oracles.replay(linkage(X, "ward", "mahalanobis"), true, "ward")
    for method in "single", "average":
        oracles.replay(without_matrix(X, method, "mahalanobis"), true, method)


def test_mahalanobis_trees_take_the_quickest_form_that_is_accurate(without_matrix, rng):
    X = rng.normal(size=(300, 3)).repeat(2, axis=0)[:300]
    assert problem_among(X, "X", "mahalanobis", {}).B.shape == (300, 3)
    X[1, 0] += 1e-12
    assert problem_among(X, "X", "mahalanobis", {}).B.shape == (300, 6)
    true = oracles.precise_distances(X, X, "mahalanobis")
    oracles.replay(without_matrix(X, "ward", "mahalanobis"), true, "ward")
    X[:2, 0] = 0, 1e-60
    assert not problem_among(X, "X", "mahalanobis", {}).has_term
    true = oracles.precise_distances(X, X, "mahalanobis")
    oracles.replay(linkage(X, "ward", "mahalanobis"), true, "ward")


@pytest.mark.parametrize("kind", dirty.KINDS)
@pytest.mark.parametrize("method", ["single", "average", "ward"])
def test_units_origin_and_order_change_no_height(without_matrix, kind, method):
    """Heights far above the rest tie in float64, so only the first half are compared."""
    X = dirty.rows(kind, 300, 3)
    same = [(X, dirty.other_order(X)[0]), dirty.other_origin(X), (X, dirty.other_units(X)[0])]
    for rows, changed in same:
        first, second = (without_matrix(one, method, "seuclidean") for one in (rows, changed))
        assert_allclose(first[:150, 2], second[:150, 2], rtol=1e-10)


@kinds
def test_rounded_centres_still_prune(monkeypatch, kind):
    offered, search = [], Centers.nearest

    def counted(centers, queries, k):
        offered.append(len(queries) * k)
        return search(centers, queries, k)

    monkeypatch.setattr(Centers, "nearest", counted)
    X = table(kind, 4000, 3)
    linkage(X, "average", max_memory=least_memory(np.tile(X, 2)))
    assert 0 < sum(offered) < 100 * len(X)


def test_a_fill_value_hides_no_fault_in_a_precomputed_matrix(rng):
    square = case("fill_in_one_column", 40, 3)[1].astype(float)
    row, column = np.argwhere((square > 0) & (square < 100))[0]
    linkage(square * (1 + 1e-9 * rng.normal(size=square.shape)), metric="precomputed")
    for value, message in (2 * square[row, column], "mirror image"), (-9999, "Negative"):
        square[row, column] = value
        with pytest.raises(ValueError, match=message):
            linkage(square, metric="precomputed")


@pytest.mark.parametrize("method", BOUNDED)
def test_a_fill_value_in_a_large_table(rng, method):
    X = rng.normal(size=(4000, 3))
    X[rng.random(4000) < 0.3, 0] = FILL
    assert_same_tree(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", SCIPYS)
@pytest.mark.parametrize("d", [2, 12])
def test_gaps_of_a_few_last_digits(without_matrix, rng, method, d):
    """Centres round by a good part of the distances between them, and many of those tie."""
    X = rng.integers(40, size=(300, d)) + rng.choice([0, 2.0**52, -(2.0**51)], (300, 1))
    oracles.replay(without_matrix(X, method), oracles.precise_distances(X, X), method)


@pytest.mark.parametrize("d", [1, 12])
def test_wards_rounds_settle_a_near_tie(without_matrix, rng, d):
    """The first two rows' centroid rounds toward the rival that costs 1e-7 more."""
    X, weights = np.zeros((304, d)), np.ones(304)
    X[:4, 0] = 2.0**30 + 64 + np.array([0, 2.0**-22, -4, 4])
    X[4:] = 1e3 * rng.normal(size=(300, d))
    weights[:3] = 2, 1, 1 - 1e-8
    Z = without_matrix(X, "ward", sample_weight=weights)
    oracles.replay(Z, oracles.precise_distances(X, X), "ward", weights=weights)


def test_a_light_row_does_not_blur_a_heavy_centroid(without_matrix, rng):
    pairs = np.arange(100)[:, None] * 100.0 + [1.1, 0, 0]
    pairs[:, 1:] += 1e-9 * (1 + rng.random((100, 2))) * [1, -1]
    X, weights = pairs.reshape(-1, 1), np.tile([1, 1e22, 1e22], 100)
    Z = without_matrix(X, "ward", sample_weight=weights)
    oracles.replay(Z, oracles.precise_distances(X, X), "ward", weights=weights)


@pytest.mark.parametrize("method", ["single", *BOUNDED])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_squares_beyond_the_float_range(without_matrix, method, metric):
    X = dirty.rows("tight_and_far", 600, 2)
    X[0, 0] = 1e-300
    true = oracles.precise_distances(X, X, metric)
    oracles.replay(without_matrix(X, method, metric), true, method)


def test_tiny_precomputed_distances_are_squared_safely(rng):
    X = rng.normal(size=(450, 2)) * 1e-200
    X[0] = 1
    true = oracles.precise_distances(X, X)
    Z = linkage(true.astype(float), "average", "precomputed", squared=True, max_memory=3e5)
    oracles.replay(Z, true, "average", squared=True)


@pytest.mark.parametrize("kind", ["timestamps", "nearly_collinear", "mixed_scales"])
def test_an_ill_conditioned_VI_is_taken_as_given(kind):
    X = dirty.rows(kind, 40, 4)
    VI = np.linalg.inv(np.cov(X.T) * (1 + 1e-14 * np.eye(4)))
    true = oracles.precise_distances(X, X, "mahalanobis", VI=VI)
    assert_accurate(cdist(X, X, "mahalanobis", VI=VI), true.astype(float))


def test_VI_may_ignore_a_column_of_fill_values():
    X, VI = dirty.rows("fill_in_one_column", 40, 3), np.zeros((3, 3))
    VI[1:, 1:] = [[2, 1], [1, 2]]
    assert_accurate(pdist(X, "mahalanobis", VI=VI), pdist(X[:, 1:], "mahalanobis", VI=VI[1:, 1:]))


@pytest.mark.parametrize("fill", [-9999, 1e12, 1e20])
def test_mahalanobis_beside_a_row_of_fill_values(rng, fill):
    X = rng.normal(size=(60, 4))
    X[0] = fill
    true = oracles.precise_distances(X, X, "mahalanobis").astype(float)
    assert_accurate(pdist(X, "mahalanobis"), true[np.triu_indices(60, 1)])


@pytest.mark.parametrize("cells", [np.s_[0], np.s_[12:], np.s_[::5, :2]], ids=str)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_mahalanobis_beside_fill_values_past_two_floats(rng, cells, dtype):
    X = rng.normal(20, 1, size=(40, 4)).astype(dtype)
    X[cells] = FILL
    true = oracles.precise_distances(X, X, "mahalanobis").astype(float)
    rtol = 1e-10 if dtype is np.float64 else 1e-5
    assert_allclose(pdist(X, "mahalanobis"), true[np.triu_indices(40, 1)], rtol=rtol)
    assert_allclose(nearest(X, X[:9], 3, "mahalanobis")[0], np.sort(true[:9])[:, :3], rtol=rtol)


@pytest.mark.parametrize("width", [1, 2])
def test_mahalanobis_refuses_equal_rows(width):
    with pytest.raises(ValueError, match="column 0 is constant"):
        pdist(np.ones((9, width)), "mahalanobis")


@pytest.mark.parametrize(
    ("metric", "key"), [("cityblock", "w"), ("seuclidean", "V"), ("mahalanobis", "VI")]
)
def test_labelled_options_follow_a_frames_columns(rng, metric, key):
    frame = pd.DataFrame(rng.normal(size=(30, 3)) * [1, 5, 25], columns=["a", "b", "c"])
    X, y, order = frame.to_numpy(), np.arange(30) % 3, ["c", "a", "b"]
    option = frame.cov() if key == "VI" else frame.var()
    plain = {key: option.to_numpy()}
    labelled = {key: option.loc[order, order[::-1]] if key == "VI" else option[order]}
    assert_array_equal(cdist(frame, X, metric, **labelled), cdist(X, X, metric, **plain))
    for call in (
        lambda rows, options: linkage(rows, "average", metric, **options),
        lambda rows, options: silhouette_samples(rows, y - 1, metric=metric, **options).filled(0),
    ):
        assert_array_equal(call(frame, labelled), call(X, plain))
    model = KNeighborsClassifier(metric=metric, metric_params=labelled).fit(frame, y)
    for twin in model, pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.kneighbors(frame)[0], nearest(X, X, 5, metric, **plain)[0])
    with pytest.raises(ValueError, match=f"of {key} are labelled"):
        pdist(frame, metric, **{key: option.rename({"a": "z"})})


def test_mahalanobis_refuses_what_it_cannot_measure(rng):
    X = rng.normal(size=(200, 3))
    summed = np.column_stack([X, X.sum(axis=1)])
    filled = np.vstack([summed, [FILL, FILL, FILL, 3 * FILL]])
    whole = np.column_stack([X.round(), X.round().sum(axis=1)])
    for rows in filled, summed, summed.astype(np.float32), summed + 1e6, whole:
        with pytest.raises(ValueError, match=r"column \d is a linear combination.*fill values"):
            pdist(rows, "mahalanobis")


@pytest.mark.parametrize("first", [FILL, 999999999, 1e300])
def test_variances_after_a_far_first_row(rng, first):
    X = rng.normal(size=(9000, 2)) * [1, 1e-10]
    X[0, 0] = first
    true = oracles.precise_distances(X[:2], X, "seuclidean", sample=X).astype(float)
    assert_accurate(nearest(X, X[:2], 3, "seuclidean")[0], np.sort(true)[:, :3])


@pytest.mark.parametrize(("metric", "_"), ANGLES)
def test_angles_of_large_integers_and_of_light_fill_values(rng, metric, _):
    X = rng.integers(100, size=(20, 5)) + dirty.NANOSECONDS + 10**17 * np.arange(20)[:, None]
    assert_accurate(cdist(X, X, metric), oracles.precise_distances(X, X, metric), metric)
    X, w = rng.normal(size=(20, 5)), [1e-50, 1, 2, 1, 1]
    X[::2, 0] = 1e20
    assert_accurate(cdist(X, X, metric, w=w), oracles.precise_distances(X, X, metric, w=w), metric)


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("form", dirty.containers(np.eye(3, dtype=int)))
def test_large_integers_in_every_container(kind, form):
    X, true = case(kind, 40, 3)
    rows, labels = dirty.containers(X)[form], np.arange(40) % 3
    for metric in "euclidean", "seuclidean", "mahalanobis", "correlation", "hamming":
        expected = case(kind, 40, 3, metric)[1][np.triu_indices(40, 1)].astype(float)
        assert_accurate(pdist(rows, metric), expected, metric)
    assert_accurate(cdist(rows, X), true.astype(float))
    assert_array_equal(cdist(rows, X.astype(object), "hamming"), cdist(X, X, "hamming"))
    oracles.replay(AgglomerativeClustering().fit(rows).linkage_, true, "ward")
    assert_allclose(silhouette_samples(rows, labels), oracles.silhouettes(true, labels), atol=1e-12)
    model = pickle.loads(pickle.dumps(KNeighborsClassifier(2).fit(rows, labels)))
    assert_accurate(model.kneighbors(rows)[0], np.sort(true)[:, :2].astype(float))


@pytest.mark.parametrize("kind", INTEGERS)
def test_floats_meet_large_integers(kind):
    X = table(kind, 40, 3)
    floats = X.astype(float)
    floats[0] = 0.25
    for A, B in (X, floats), (floats, X):
        true = oracles.precise_distances(A, B).astype(float)
        assert_accurate(cdist(A, B), true)
        model = KNeighborsClassifier(3).fit(B, np.arange(40) % 2)
        assert_accurate(model.kneighbors(A)[0], np.sort(true)[:, :3])


def test_only_integers_that_no_origin_suits_are_extended():
    for kind, width in ("nanoseconds", 3), ("year_of_nanoseconds", 6), ("markers", 6):
        assert problem_among(table(kind, 40, 3), "X", "euclidean", {}).B.shape[1] == width


def test_a_late_large_integer_keeps_its_digits():
    X = np.zeros((5000, 1), np.int64)
    X[[1, 3], 0] = dirty.NANOSECONDS + 1, dirty.NANOSECONDS + 4
    assert nearest(X)[0][[1, 3], 0].tolist() == [3, 3]


def test_integers_past_64_bits():
    assert pdist([[10**25], [10**25 + 3], [0]]).tolist() == [3, 1e25, 1e25]
    assert pdist([[10**40], [3 * 10**40]]) == pytest.approx(2e40)
    with pytest.raises(ValueError, match="column 0 of X has integers of over 31 digits"):
        pdist([[10**40], [10**40 + 3]])


def test_a_users_function_gets_every_digit_or_is_refused():
    def gap(a, b):
        return abs(a[0] - b[0])

    X = np.array([[0], [1], [3]]) + dirty.NANOSECONDS
    assert pdist(X, gap).tolist() == pdist(X.astype(np.uint64), gap).tolist() == [1, 3, 2]
    with pytest.raises(ValueError, match=r"integers past 2\*\*53"):
        pdist(X, numba.njit(gap))


def test_the_tree_prunes_extended_rows(rng):
    X = dirty.NANOSECONDS + rng.integers(10**6, size=(20_000, 1))
    X[::2] += dirty.YEAR * 10**9
    problem = problem_among(X, "X", "euclidean", {})
    assert problem.B.shape[1] == 2
    assert visited_share(problem.term, build_tree(problem.B), frozen(problem.B), 5) < 0.01


def test_optimal_ordering_gets_the_memory_that_it_asks_for(rng, monkeypatch):
    X = rng.normal(size=(1500, 5))
    with pytest.raises(MemoryError, match="leave optimal_ordering out") as refusal:
        linkage(X, "average", optimal_ordering=True, max_memory=2e7)
    needed = float(str(refusal.value).split()[6].replace(",", ""))
    peak = allocated(lambda: linkage(X[:300], "average", optimal_ordering=True))
    assert needed / 2 < 25 * peak < 1.1 * needed
    monkeypatch.setattr(hierarchy, "optimal_leaf_ordering", lambda Z, _: "ordered")  # it is slow
    for memory in None, needed:
        assert linkage(X, "average", optimal_ordering=True, max_memory=memory) == "ordered"


def test_a_few_wide_rows_keep_to_max_memory(rng):
    X = rng.normal(size=(450, 1500))
    memory = routes.whole_matrix_bytes(*X.shape)
    assert allocated(lambda: linkage(X, "ward", "seuclidean", max_memory=memory)) <= memory


@pytest.mark.parametrize("unit", [2.0**-200, 2.0**40, 2.0**200])
def test_the_unit_does_not_change_the_leaves_order(rng, unit):
    X = rng.normal(size=(60, 3))
    Z = linkage(X * unit, "average", optimal_ordering=True)
    assert_same_tree(Z / [1, 1, unit, 1], linkage(X, "average", optimal_ordering=True))


@pytest.mark.parametrize(("n", "d"), [(4200, 2), (600, 9)])
@pytest.mark.parametrize(
    "change",
    [
        {"p": 1},
        {"metric": "cosine"},
        {"metric_params": {"p": np.inf}},
        {"n_neighbors": 1},
        {"weights": "distance"},
    ],
    ids=str,
)
def test_a_parameter_set_after_fit_applies_to_the_model_and_its_copies(rng, change, n, d):
    X, y, queries = rng.normal(size=(n, d)), rng.integers(3, size=n), rng.normal(size=(99, d))
    model = KNeighborsClassifier().fit(X, y)
    before = model.predict_proba(queries)  # it keeps a tree or codes
    true = KNeighborsClassifier(**change).fit(X, y).predict_proba(queries)
    assert not np.array_equal(before, true)
    model.set_params(**change)
    for twin in model, copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.predict_proba(queries), true)


@pytest.mark.parametrize("change", [{"weights": "inverse"}, {"p": -1}, {"metric": "near"}], ids=str)
def test_a_bad_parameter_set_after_fit_is_refused(change):
    model = KNeighborsClassifier(1).fit([[0], [1]], [0, 1]).set_params(**change)
    for twin in model, pickle.loads(pickle.dumps(model)):
        with pytest.raises(ValueError, match=next(iter(change))):
            twin.predict([[0]])


def test_assigned_attributes_are_used_or_refused():
    X = [[0], [1], [5]]
    model = KNeighborsClassifier(1).fit(X, [0, 1, 2])
    model.classes_ = ["c", "b", "a"]
    assert model.predict(X).tolist() == copy.copy(model).predict(X).tolist() == ["c", "b", "a"]
    model.classes_ = np.array([0, 1])
    for twin in model, copy.copy(model):
        with pytest.raises(ValueError, match="must name the 3 classes"):
            twin.predict_proba(X)
    with pytest.raises(AttributeError):
        model.n_samples_fit_ = 2
    tree = AgglomerativeClustering().fit(X)
    for name in "children_", "distances_", "n_leaves_":
        with pytest.raises(AttributeError, match="cannot be assigned"):
            setattr(tree, name, getattr(tree, name))
    tree.set_params(n_clusters=3, linkage="single")
    for twin in tree, copy.deepcopy(tree), pickle.loads(pickle.dumps(tree)):
        assert twin.labels_.tolist() == twin.cut(2).tolist() == [0, 0, 1]
        assert twin.linkage_.flags.writeable
        assert not twin.distances_.flags.writeable
    tree.linkage_ = linkage([[0], [4], [5]])
    assert tree.cut(2).tolist() == [0, 1, 1]


@pytest.mark.parametrize("labels", [[7, 3, 7], ["b", "a", "b"], [True, False, True]])
def test_labels_of_dtype_object(labels):
    X, y = [[0], [1], [5]], np.array(labels, object)
    model = KNeighborsClassifier(1).fit(X, y)
    assert model.predict(X).tolist() == labels
    assert model.score(X, y) == 1
