import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastpr._core import blocks
from fastpr._core.checks import frozen
from fastpr._core.pieces import Reading
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.screen import frame_for
from fastpr.cluster import _lloyd, _passes, kmeans
from fastpr.cluster._predict import inertia_of, nearest_centers
from fastpr.cluster._seeding import greedy_rows
from tests import oracles
from tests.conftest import allocated

# Rows, features and clusters: exact or screened, with one group or several.
SHAPES = [(500, 3, 5), (3000, 2, 260), (3000, 24, 30), (1500, 130, 90)]


def col(*values):
    return np.array(values, float)[:, None]


def assert_is_lloyds(X, init, max_iter=25, weights=None, metric="euclidean"):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        found = kmeans(
            X, len(init), init=init, max_iter=max_iter, tol=0, sample_weight=weights, metric=metric
        )
    centers, labels, inertia, n_iter = oracles.lloyd(X, init, max_iter, weights, metric == "cosine")
    assert_array_equal(found.labels, labels)
    assert_allclose(found.centers, centers, rtol=1e-12, atol=1e-14)
    assert found.inertia == pytest.approx(inertia, rel=1e-6, abs=1e-20)
    assert found.n_iter == n_iter


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_equals_lloyd(rng, n, d, k, metric, dtype):
    X = oracles.blobs(rng, n, d, dtype=dtype)
    assert_is_lloyds(X, X[:k], metric=metric)


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_weights_equal_lloyd(rng, n, d, k):
    X = oracles.blobs(rng, n, d)
    assert_is_lloyds(X, X[:k], weights=rng.random(n) * (rng.random(n) > 0.2))


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_near_ties_are_settled_in_full(rng, n, d, k):
    """Clumps so far apart that the screen cannot tell the centres within one apart."""
    X = oracles.blobs(rng, n, d) + 1e7 * rng.normal(size=(3, d))[rng.integers(3, size=n)]
    assert_is_lloyds(X, X[:k])


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_exact_ties_go_to_the_lowest_centre(rng, n, d, k):
    """With one iteration to make and each centre a mean of equal rows, nothing is rounded."""
    centers = rng.integers(4, size=(k, d)) * 2.0
    X = np.vstack([centers, rng.integers(8, size=(n, d))])
    assert_is_lloyds(X, centers, weights=(np.arange(len(X)) < k) * 1.0)


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_empty_clusters_take_the_worst_rows(rng, n, d, k):
    X = oracles.blobs(rng, n, d)
    init = X[:k].copy()
    init[1], init[3] = init[0], 1e6
    assert_is_lloyds(X, init)


@given(
    st.integers(1, 400),
    st.sampled_from([1, 2, 5, 8, 9, 31, 64]),
    st.integers(1, 150),
    st.sampled_from([np.float32, np.float64]),
    st.booleans(),
    st.sampled_from([8, 24, 1000]),
)
def test_no_strategy_changes_the_result(n, d, k, dtype, screened, group_size):
    rng = np.random.default_rng(n)
    X = oracles.blobs(rng, n, d, dtype=dtype) * rng.choice([1, 1, 1, 1000], (n, 1)).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_passes, "screen_pays", lambda *_: screened)
        patch.setattr(_lloyd, "group_size_for", lambda *_: group_size)
        assert_is_lloyds(X, X[:k], max_iter=8)


@pytest.mark.parametrize("forgetful", [False, True])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_many_blocks_with_or_without_their_state(rng, monkeypatch, n, d, k, forgetful):
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 411)
    plain_reduce = blocks.RowBlocks.reduce

    def forget_and_reduce(source, *args):
        source.blocks[-1].state = None
        return plain_reduce(source, *args)

    if forgetful:
        monkeypatch.setattr(blocks.RowBlocks, "reduce", forget_and_reduce)
    X = oracles.blobs(rng, n, d)
    assert_is_lloyds(X, np.vstack([X[: k - 1], X[:1]]), max_iter=10, weights=rng.random(n))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("spread", [0, 1e5])
@pytest.mark.parametrize(("n", "d", "k"), [*SHAPES, (3000, 2, 1100)])
def test_seeding_is_the_exact_greedy_choice(rng, n, d, k, spread, weighted):
    X = frozen(oracles.blobs(rng, n, d) + spread * rng.integers(2, size=(n, 1)))
    weights = frozen(rng.random(n) * (rng.random(n) > 0.2)) if weighted else None
    frame, random = frame_for(Points(X).central_row(), abs(X).max()), np.random.RandomState(1)
    rows = greedy_rows(Points(X), NO_FLOATS if weights is None else weights, frame, k, random, None)
    assert_array_equal(rows, oracles.greedy_seeds(X, k, 1, weights))


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**-200, 2.0**300, 2.0**500])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES[::2])
def test_rescaling_changes_only_the_unit(rng, n, d, k, scale):
    X = oracles.blobs(rng, n, d)
    plain, scaled = (kmeans(rows, k, random_state=0) for rows in (X, X * scale))
    assert_array_equal(scaled.labels, plain.labels)
    assert_array_equal(scaled.centers, plain.centers * scale)
    assert scaled.inertia == plain.inertia * scale * scale


def test_shifting_changes_nothing(rng):
    X = (oracles.blobs(rng, 3000, 24) * 1024).round()
    plain, shifted = (kmeans(rows, 30, random_state=0) for rows in (X, X + 1.7e9))
    assert_array_equal(shifted.labels, plain.labels)
    assert shifted.n_iter == plain.n_iter


def test_many_rows_of_few_clusters_equal_lloyd(rng):
    """Here threads share out the rows, and their changes to the sums are merged."""
    X = oracles.blobs(rng, 130_000, 3)
    assert_is_lloyds(X, np.vstack([X[:4], X[:1]]), max_iter=4, weights=rng.random(len(X)))


def test_long_float32_sums():
    X = np.repeat(np.float32([100.1, -100.1]), 2**20)[:, None]
    assert_array_equal(kmeans(X, 2, init=col(90, -90)).centers, X[[0, -1]])


def test_an_outlier_leaves_no_trace_in_the_sums():
    found = kmeans(col(0.1, 0.2, 0.3, 1e30, 3e30, 3e30), 2, init=col(1e30, 4e30), tol=0)
    assert found.labels.tolist() == [0, 0, 0, 0, 1, 1]
    found = kmeans(col(0.1, 0.2, 0.3, 2e30, 3e30), 2, init=col(1e30, 4e30), tol=0)
    assert found.centers[0] == pytest.approx(0.2, rel=1e-15)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("weights", [None, [0.1, 0.7, 0.3, 0.9, 0.2, 0.6]])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_too_few_distinct_rows(init, weights, scale):
    X = col(2, 2, 2, 9, 9, 9) * scale
    with pytest.warns(UserWarning, match=r"distinct clusters \(2\)"):
        found = kmeans(X, 4, init=init, sample_weight=weights, random_state=0)
    assert np.isfinite(found.centers).all()
    assert found.inertia == 0
    assert found.n_iter < 5


def test_a_masked_row_is_left_out():
    found = kmeans(np.ma.masked_equal(col(1, 3, -9999), -9999), 1)
    assert (found.centers.item(), found.labels.tolist()) == (2, [0, 0, -1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES[::2])
def test_masking_rows_equals_dropping_them(rng, n, d, k, metric):
    X, weights, dropped = oracles.blobs(rng, n, d), rng.random(n), rng.random(n) < 0.3
    X[dropped, 1] = np.nan
    options = {"metric": metric, "random_state": 0}
    masked = kmeans(np.ma.masked_invalid(X), k, sample_weight=weights, **options)
    plain = kmeans(X[~dropped], k, sample_weight=weights[~dropped], **options)
    assert_array_equal(masked.centers, plain.centers)
    assert_array_equal(masked.labels[~dropped], plain.labels)
    assert (masked.labels[dropped] == -1).all()


def test_integer_weights_equal_repeats(rng):
    X, counts = oracles.blobs(rng, 300, 3), rng.integers(4, size=300)
    weighted = kmeans(X, 6, init=X[:6], tol=0, sample_weight=counts)
    repeated = kmeans(X.repeat(counts, axis=0), 6, init=X[:6], tol=0)
    assert_array_equal(weighted.centers, repeated.centers)
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-12)


def test_n_init_keeps_the_best_run(rng):
    X, random = oracles.blobs(rng, 400, 2), np.random.RandomState(5)
    inertias = [kmeans(X, 12, random_state=random).inertia for _ in range(6)]
    assert kmeans(X, 12, n_init=6, random_state=5).inertia == min(inertias) < max(inertias)


def test_a_function_as_init_gets_the_rows_as_given(rng):
    X, calls = oracles.blobs(rng, 100, 2) + 50, []

    def first_rows(rows, n_clusters, random_state):
        calls.append(random_state.randint(1000))
        assert_array_equal(rows, X)
        return rows[:n_clusters]

    found = kmeans(X, 3, init=first_rows, random_state=0)
    assert_array_equal(found.centers, kmeans(X, 3, init=X[:3]).centers)
    assert len(calls) == 10


def test_a_huge_outlier_does_not_blur_the_other_rows():
    found = kmeans(col(0, 1, 10, 11, 1e200), 3, init=col(0, 10, 1e200), tol=0)
    assert (found.labels.tolist(), found.inertia) == ([0, 0, 1, 1, 2], 1)
    tiny = kmeans(col(0, 1e-200, 1e-199, 1.1e-199, 1), 3, init=col(0, 1e-199, 1), tol=0)
    assert tiny.labels.tolist() == [0, 0, 1, 1, 2]
    with pytest.raises(OverflowError, match="missing data"):
        kmeans(col(0, 1, 10, 11, -1.79e308), 3)


def test_a_masked_rows_weight_is_not_looked_at():
    X = np.ma.masked_equal(col(1, 5, -9999), -9999)
    for weights in np.ma.masked_equal([3, 1, -9999], -9999), [3, 1, np.nan]:
        assert kmeans(X, 1, sample_weight=weights).centers == 2
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is nan"):
        kmeans(X, 1, sample_weight=np.ma.masked_equal([3, 1, 1], 3))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype", "share"),
    [
        (150_000, 2, 2500, "f4", 1),
        (40_000, 200, 200, "f4", 1),
        (300, 9000, 2, "f4", 1),
        (20_000, 200, 20, "f8", 0.5),
    ],
)
def test_memory_is_at_most_the_input_plus_100_bytes_a_row(rng, n, d, k, dtype, share, metric):
    """With float64, staying under half of the input shows that it is not copied."""
    X, weights = oracles.blobs(rng, n, d, dtype=dtype), rng.random(n)
    X[0, 0] = 1e-200
    X = np.ma.array(X, mask=np.arange(X.size).reshape(n, d) == d)
    options = {"sample_weight": weights, "metric": metric, "n_init": 2, "max_iter": 3}
    assert allocated(lambda: kmeans(X, k, random_state=0, **options)) <= share * X.nbytes + 100 * n


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_refining_escapes_a_poor_start(rng, metric):
    means = np.column_stack([np.indices((6, 6)).reshape(2, -1).T, np.full(36, 9)])
    X = means.repeat(40, axis=0) + 0.03 * rng.normal(size=(1440, 3))
    options = {"metric": metric, "sample_weight": rng.random(1440) + 1, "random_state": 0}
    best = kmeans(X, 36, init=means, **options).inertia
    assert kmeans(X, 36, init=X[:36], **options).inertia > 2 * best
    assert kmeans(X, 36, init=X[:36], refine=True, **options).inertia == pytest.approx(best)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@given(
    st.integers(1, 120), st.sampled_from([1, 3, 20]), st.integers(1, 12), st.sampled_from([2, 99])
)
def test_refining_is_never_worse_and_ends_on_true_labels(n, d, k, levels):
    X, k = np.random.default_rng(n).integers(levels, size=(n, d)) * 1.0, min(k, n)
    plain, refined = (kmeans(X, k, refine=refine, random_state=0) for refine in (False, True))
    assert refined.inertia <= plain.inertia * (1 + 1e-12)
    table = oracles.squared_distances(X, refined.centers)
    assert_allclose(table[np.arange(n), refined.labels], table.min(axis=1), atol=1e-12)
    assert refined.inertia == pytest.approx(table.min(axis=1).sum())
    assert_array_equal(refined.sizes, np.bincount(refined.labels, minlength=k))


def test_history():
    found = kmeans(col(0, 2, 10, 12), 2, init=col(0, 1), tol=0)
    assert found.history["moved"].tolist() == [4, 1, 0]
    assert_allclose(found.history["shift"], [7, 10**0.5, 0])


def test_float32_at_its_limit():
    found = kmeans(np.float32(col(-3e38, -2e38, 2e38, 3e38)), 2, random_state=0)
    assert_allclose(np.sort(found.centers.ravel()), [-2.5e38, 2.5e38], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 2.0}, "n_clusters"),
        ({"n_clusters": 4}, "n_samples=3"),
        ({"max_iter": 0}, "max_iter"),
        ({"n_init": "many"}, "n_init"),
        ({"tol": -1}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"init": "best"}, "init must be"),
        ({"init": np.zeros((2, 2))}, "shape"),
        ({"init": col(0, np.nan)}, "init contains NaN"),
        ({"init": col(0, 1e300)}, "overflow"),
        ({"init": lambda X, k, random_state: X}, "shape"),
        ({"metric": "cityblock"}, "metric"),
        ({"metric": "cosine"}, "row 0 of X is all zero"),
        ({"random_state": -1}, "random_state"),
        ({"sample_weight": [1, -1, 1]}, "non-negative"),
        ({"sample_weight": [1, 1]}, "shape"),
        ({"sample_weight": [0, 0, 0]}, "zero"),
        ({"X": col(-1e200, 0, 1e200)}, "overflow"),
        ({"X": np.ma.masked_all((3, 1))}, "not masked"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, OverflowError), match=message):
        kmeans(**{"X": col(0, 1, 2), "n_clusters": 2} | options)


@pytest.mark.parametrize(("n", "d", "k"), [(3, 9, 40), (77, 1, 2), (1501, 13, 4), (701, 67, 11)])
def test_few_centres_in_every_shape(rng, n, d, k):
    X, centers = rng.integers(3, size=(n, d)), rng.integers(3, size=(k, d)).astype(float)
    squares = oracles.squared_distances(X, centers)  # whole numbers, with many ties
    for rows in X, X.astype(float):
        assert_array_equal(nearest_centers(rows, centers, Reading()), squares.argmin(axis=1))
        assert inertia_of(rows, None, centers, Reading()) == squares.min(axis=1).sum()
    rows[-1, 0] = np.nan
    for call in (
        lambda: nearest_centers(rows, centers, Reading()),
        lambda: inertia_of(rows, None, centers, Reading()),
    ):
        with pytest.raises(ValueError, match=f"NaN at row {n - 1},"):
            call()


@pytest.mark.parametrize("width", range(1, 10))
def test_many_narrow_rows_in_every_shape(rng, width):
    X, centers = rng.integers(4, size=(20_003, width)), rng.integers(4, size=(7, width))
    true = oracles.squared_distances(X, centers).argmin(axis=1)
    for rows in X.astype(np.float32), X.astype(float):
        assert_array_equal(nearest_centers(rows, centers, Reading()), true)
        found = nearest_centers(rows, centers, Reading((3.0,)))
        assert_array_equal(found, np.where((X == 3).any(axis=1), -1, true))


def test_a_large_batch_with_extreme_values_is_labelled_as_a_small_one(rng):
    X, centers = rng.normal(size=(50_000, 3)), np.eye(3)
    X[0, 0], X[1, 1] = 1e130, 1e-300
    large, small = (nearest_centers(rows, centers, Reading()) for rows in (X, X[:99]))
    assert_array_equal(large[:99], small)
