import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance as scipy_distance

from fastpr._core.checks import frozen
from fastpr._core.terms import Squared
from fastpr.distance import cdist, pdist
from fastpr.distance._fill import Grid, place_of
from fastpr.distance._words import as_words
from tests import oracles

NORMS = [
    ("euclidean", {}),
    ("sqeuclidean", {}),
    ("cityblock", {}),
    ("chebyshev", {}),
    ("minkowski", {"p": 2.5}),
    ("minkowski", {"p": 0.3}),
    ("minkowski", {"p": 200}),
]
ANGLES = [("cosine", {}), ("correlation", {}), ("abs_correlation", {})]
WEIGHTED = [*NORMS, *ANGLES, ("hamming", {})]
METRICS = [*WEIGHTED, ("seuclidean", {}), ("mahalanobis", {})]
FLOATS = [np.float32, np.float64]


def assert_accurate(found, true, metric="euclidean"):
    tolerance = 1e-5 if found.dtype == np.float32 else 1e-10
    if (metric, {}) in ANGLES:
        assert_allclose(found, true, rtol=0, atol=tolerance)
    else:
        assert_allclose(found, true, rtol=tolerance, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_equals_the_oracle(rng, metric, options, dtype):
    A, B = (rng.normal(size=(n, 11)).round(1).astype(dtype) for n in (43, 70))
    found = cdist(A, B, metric, **options)
    assert found.dtype == dtype
    assert_accurate(found, oracles.distances(A, B, metric, **options), metric)
    true = oracles.distances(B, B, metric, sample=B, **options)[np.triu_indices(len(B), 1)]
    assert_accurate(pdist(B, metric, **options), true, metric)


@pytest.mark.parametrize(("metric", "options"), WEIGHTED)
def test_weights_equal_the_oracle_and_scipy(rng, metric, options):
    A, B = rng.normal(size=(2, 20, 6)).round(1)
    w = np.array([0.5, 0, 3, 1, 1e-3, 7])
    found = cdist(A, B, metric, w=w, **options)
    assert_accurate(found, oracles.distances(A, B, metric, w=w, **options), metric)
    if metric != "abs_correlation":
        assert_allclose(found, scipy_distance.cdist(A, B, metric, w=w, **options), atol=1e-12)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_scales_are_scipys(rng, metric):
    A, B = rng.normal(size=(2, 30, 4)) * [1, 10, 100, 0.1]
    assert_allclose(cdist(A, B, metric), scipy_distance.cdist(A, B, metric), rtol=1e-10)
    assert_allclose(cdist(A, A, metric), scipy_distance.cdist(A, A, metric), rtol=1e-10)
    assert_allclose(pdist(A, metric), scipy_distance.pdist(A, metric), rtol=1e-10)
    given = {"V": [1, 2, 3, 4]} if metric == "seuclidean" else {"VI": np.cov(B.T)}
    assert_allclose(pdist(A, metric, **given), scipy_distance.pdist(A, metric, **given), rtol=1e-10)


def test_a_singular_VI_is_a_projection():
    assert_allclose(cdist([[0, 0]], [[3, 4]], "mahalanobis", VI=[[1, 1], [1, 1]]), 7)


@given(
    st.integers(0, 70),
    st.integers(0, 70),
    st.sampled_from([1, 2, 7, 8, 9, 16, 17, 33, 127, 129, 300]),
    st.sampled_from(FLOATS),
    st.sampled_from(NORMS[:5]),
)
def test_any_shape_around_the_tile_edges(m, n, d, dtype, case):
    metric, options = case
    X = np.random.default_rng(d).normal(size=(m + n + 1, d)).astype(dtype)
    true = oracles.distances(X, X, metric, **options)
    assert_accurate(cdist(X[:m], X[m:-1], metric, **options), true[:m, m:-1])
    assert_accurate(pdist(X[:m], metric, **options), true[np.triu_indices(m, 1)])


@pytest.mark.parametrize(
    ("m", "n", "d"), [(1500, 1301, 3), (300, 900, 200), (1, 40_000, 5), (9000, 1, 40)]
)
def test_many_tasks(rng, m, n, d):
    A, B = rng.normal(size=(m, d)), rng.normal(size=(n, d))
    assert_allclose(cdist(A, B), scipy_distance.cdist(A, B), rtol=1e-12)
    assert_allclose(pdist(B[:1400]), scipy_distance.pdist(B[:1400]), rtol=1e-12)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_equal_rows_give_exactly_zero(rng, metric, options, dtype):
    X = (rng.normal(size=(50, 9)) + 1000).astype(dtype)
    assert not cdist(X, X[::-1], metric, **options)[::-1].diagonal().any()


@pytest.mark.parametrize(("metric", "options"), METRICS)
def test_close_rows_far_from_the_origin(rng, metric, options):
    A = rng.normal(size=(40, 5)) * 1e3 + 1.7e9
    B = A + rng.normal(size=A.shape) * 1e-5
    assert_accurate(
        cdist(A, B, metric, **options), oracles.distances(A, B, metric, **options), metric
    )


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 2.0**-100), ("f4", 2.0**100), ("f8", 2.0**-900), ("f8", 2.0**900)]
)
@pytest.mark.parametrize(("metric", "options"), [m for m in METRICS if m[0] != "sqeuclidean"])
def test_rescaling_changes_only_the_unit(rng, metric, options, dtype, scale):
    X = rng.normal(size=(20, 4)).astype(dtype)
    unit = scale if (metric, options) in NORMS else 1
    true = pdist(X.astype(float), metric, **options)
    assert_accurate(pdist(X * scale, metric, **options) / unit, true, metric)


@pytest.mark.parametrize(("dtype", "gap"), [("f4", 1e-30), ("f8", 1e-200)])
def test_a_tiny_gap_beside_large_values(dtype, gap):
    X = np.array([[1, 3 * gap, 0], [1, 0, 4 * gap]], dtype)
    assert_accurate(pdist(X), [5 * gap])


@pytest.mark.parametrize("d", [4096, 100_000])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock"])
def test_long_float32_sums(metric, d):
    A, B = np.full((9, d), 0.1, np.float32), np.zeros((9, d), np.float32)
    assert_accurate(cdist(A, B, metric), oracles.distances(A[:1], B[:1], metric).item())


def test_known_faults_elsewhere():
    assert cdist([[1.7e9, 0]], [[1.7e9 + 3, 4]]) == 5
    pixels = np.array([[10, 200], [40, 160]], np.uint8)
    assert (pdist(pixels), pdist(pixels, "cityblock")) == (50, 70)
    assert_accurate(pdist(np.array([[0, 0], [3e19, 4e19]], np.float32)), [5e19])
    assert cdist([[0.1, 0.7, 0.3]], [[0.1, 0.7, 0.3]], "cosine") == 0
    with pytest.raises(ValueError, match="row 0 of X is all zero"):
        pdist([[0, 0], [1, 2], [2, 1]], "cosine")


def test_condensed_places_pass_32_bits():
    place = numba.njit(lambda grid, i, j, n: place_of(grid, i, j, n))
    assert place(Grid(True, 0, 0), 65535, 65536, np.int32(65537)) == 2147516415


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_beyond_float64_keep_their_digits(dtype):
    X = np.array([[0, 0], [3, 4], [0, 1]], dtype) + dtype(2**62)
    assert_array_equal(pdist(X, "sqeuclidean"), [25, 1, 18])
    assert_array_equal(pdist(X, "hamming"), [1, 0.5, 1])


def test_the_widest_integers_do_not_wrap():
    assert pdist(np.array([[-(2**63)], [2**63 - 1]])) == 2.0**64
    assert cdist(np.uint64([[2**60 + 1]]), np.int64([[2**60]])) == 1
    assert cdist(np.uint64([[2**64 - 1]]), np.int64([[-(2**63)]])) == 1.5 * 2**64


@pytest.mark.parametrize(
    ("X", "metric"),
    [
        (np.array([[-3e38], [3e38]], np.float32), "euclidean"),
        (np.array([[0], [1e20]], np.float32), "sqeuclidean"),
        (np.array([[-1e308], [1e308]]), "euclidean"),
        (np.array([[-1e308], [1e308]]), "chebyshev"),
        (np.array([[0], [1e200]]), "sqeuclidean"),
        (np.array([[0, 0], [1e308, 1e308]]), "cityblock"),
    ],
)
def test_overflow_is_named(X, metric):
    with pytest.raises(OverflowError, match="overflow"):
        pdist(X, metric)


@pytest.mark.parametrize("dtype", [str, object, bytes, np.dtypes.StringDType()])
def test_hamming_on_strings(dtype):
    A = np.array([["a", "x"], ["bb", "x"]], dtype)
    B = np.array([["bb", "y"], ["a", "x"], ["new", "a"]], dtype)
    assert_array_equal(cdist(A, B, "hamming"), [[1, 0, 1], [0.5, 0.5, 1]])


def test_hamming_on_a_mixed_data_frame():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"colour": ["red", "red", "blue"], "legs": [4, 2, 2]})
    assert_array_equal(pdist(frame, "hamming"), [0.5, 1, 0.5])
    frame.loc[1, "colour"] = None
    with pytest.raises(ValueError, match="missing value at row 1, column 0"):
        pdist(frame, "hamming")


def _gap_power(a, b, power=1.0):
    return (np.abs(a - b) ** power).sum()


@pytest.mark.parametrize("function", [_gap_power, numba.njit(_gap_power)])
def test_a_users_function(rng, function):
    A, B = rng.integers(256, size=(2, 37, 3), dtype=np.uint8)
    assert_allclose(cdist(A, B, function), oracles.distances(A, B, "cityblock"))
    assert_allclose(pdist(A, function, power=2.0), pdist(A, "sqeuclidean"))


def test_compiled_functions_of_other_kinds():
    typed = numba.njit("float64(float64[:], float64[:])")(lambda a, b: abs(a[0] - b[0]))
    assert pdist([[1], [4]], typed) == 3
    assert pdist([[1], [4]], numba.njit(lambda a, b, *, p=1.0: abs(a[0] - b[0]) ** p), p=2.0) == 9
    assert pdist([[True, True], [True, False]], numba.njit(lambda a, b: (a & b).sum())) == 1


def test_lists_keep_their_values_and_masks():
    assert pdist([["a", 1], ["a", 1.0]], "hamming") == 0
    with pytest.raises(ValueError, match="missing value"):
        pdist([["a", math.nan], ["a", math.nan]], "hamming")
    with pytest.raises(ValueError, match="masked"):
        cdist([np.ma.array([1, -9999], mask=[0, 1])], [[1, 0]])


def test_an_error_in_a_compiled_function_reaches_the_caller():
    @numba.njit
    def picky(a, b):
        if a[0] == 400:
            raise ZeroDivisionError("row 400")
        return 0.0

    with pytest.raises(ZeroDivisionError, match="row 400"):
        pdist(np.arange(500)[:, None], picky)


def test_out_takes_a_memmap(rng, tmp_path):
    X = rng.normal(size=(50, 3)).astype(np.float32)
    out = np.lib.format.open_memmap(tmp_path / "d.npy", "w+", np.float64, (50, 50))
    assert cdist(X, X, out=out) is out
    out.flush()
    assert_accurate(np.load(tmp_path / "d.npy"), oracles.distances(X, X))
    narrow = np.empty(math.comb(50, 2), np.float32)
    assert_accurate(pdist(X.astype(float), out=narrow), pdist(X.astype(float)))


SQUARE = np.array([[1.0, 2.0], [3.0, 5.0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": np.empty((2, 3))}, "shape"),
        ({"out": np.empty((2, 2), int)}, "float32 or float64"),
        ({"out": np.empty((2, 4))[:, ::2]}, "C-contiguous"),
        ({"out": np.frombuffer(bytes(32)).reshape(2, 2)}, "writable"),
        ({"out": SQUARE}, "share memory"),
        ({"out": [[0, 0], [0, 0]]}, "NumPy array"),
        ({"metric": "jaccard"}, "unknown metric"),
        ({"p": 3}, "not p"),
        ({"metric": "minkowski", "p": 0}, "above 0"),
        ({"metric": "minkowski", "p": math.nan}, "above 0"),
        ({"w": [1, -1]}, r"w\[1\]"),
        ({"w": [1, 1, 1]}, "shape"),
        ({"w": [0, 0]}, "all zero"),
        ({"metric": "seuclidean", "V": [1, 0]}, "column 1 has zero variance"),
        ({"metric": "mahalanobis"}, "singular"),
        ({"metric": "mahalanobis", "VI": [[1, 0], [0, -1]]}, "positive semi-definite"),
        ({"metric": "mahalanobis", "VI": np.eye(3)}, "shape"),
        ({"metric": "correlation", "w": [1, 0]}, "row 0 of XA is constant"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cdist(SQUARE, SQUARE, **options)


def test_a_matrix_too_big_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"need 35,999,988,000,000 bytes.*memmap"):
        pdist(np.zeros((3_000_000, 1)))


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize(
    "metric",
    ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "hamming", "cosine", "correlation"],
)
def test_small_calls_give_the_bits_of_the_general_route(rng, metric, dtype):
    for m, n, width in (1, 2, 3), (19, 37, 7), (9, 5, 150):
        A, B = (rng.uniform(1, 250, (rows, width)).astype(dtype) for rows in (m, n))
        general = cdist(A, B, metric, out=np.empty((m, n), "f4" if dtype == "f4" else "f8"))
        assert_array_equal(cdist(A, B, metric), general, strict=True)
        assert_array_equal(pdist(B, metric), pdist(B, metric, out=np.empty_like(pdist(B))))


def test_one_far_integer_leaves_the_others_their_distances():
    X = np.array([[-(2**63), 2**62], [0, 2**62 + 4], [3, 2**62]])
    assert pdist(X)[-1] == 5


def test_small_standardised_calls_equal_the_general_route(rng):
    A, B = rng.normal(size=(7, 5)) + 1e9, rng.normal(size=(9, 5)) + 1e9
    assert_allclose(cdist(A, B, "seuclidean"), cdist(A.tolist(), B, "seuclidean"), rtol=1e-12)
    assert_allclose(pdist(A, "seuclidean"), pdist(A.tolist(), "seuclidean"), rtol=1e-12)


def test_the_first_integer_that_float64_rounds():
    assert cdist(np.array([[2**53 + 1]]), np.array([[2**53]]), "cityblock").tolist() == [[1]]


def is_worded(A, B):
    return as_words(Squared(), frozen(A), frozen(B)) is not None


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("m", "n", "width"), [(741, 750, 8), (530, 471, 17), (65, 67, 1031)])
def test_whole_numbers_are_summed_exactly(rng, m, n, width, dtype):
    most = int(16383 / math.sqrt(width))
    A, B = (rng.integers(-most, most + 1, (count, width)).astype(dtype) for count in (m, n))
    A[:3], B[:2] = 0, 0
    A[0], B[0], A[1, -1], B[1, -1] = most, -most, 16383, -16383  # the greatest that words hold
    assert is_worded(A, B)
    true = scipy_distance.cdist(A, B, "sqeuclidean").astype(dtype)
    assert_array_equal(cdist(A, B, "sqeuclidean"), true, strict=True)
    assert_array_equal(cdist(A, B), np.sqrt(true), strict=True)
    X = np.vstack([A, B])
    assert_array_equal(
        pdist(X, "sqeuclidean"), scipy_distance.pdist(X, "sqeuclidean").astype(dtype)
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("stray", [0.5, 2.0**-40, 16384, -16384, 2.0**32])
@pytest.mark.parametrize("place", [(0, 0, 0), (0, 150, 70), (1, 33, 64), (1, 299, 5)])
def test_one_value_among_whole_numbers_is_not_rounded(dtype, stray, place):
    tables = np.zeros((2, 300, 71), dtype)
    assert is_worded(*tables)
    tables[place] = stray
    assert_array_equal(cdist(*tables), scipy_distance.cdist(*tables))


def test_whole_numbers_keep_their_weights(rng):
    X, w = rng.integers(256, size=(300, 64), dtype=np.uint8), rng.random(64)
    assert_accurate(cdist(X, X, w=w), scipy_distance.cdist(X, X, w=w))
