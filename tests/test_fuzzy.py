import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import fastpr
from fastpr.features import Fuzzifier, fuzzy_index

KINDS = ["entropy", "linear", "quadratic"]
SHAPES = ["pi", "triangular", "trapezoidal", "gaussian", "s"]


def s_function(x, a, c):
    u = np.clip((x - a) / (c - a), 0, 1)
    return np.where(u <= 0.5, 2 * u**2, 1 - 2 * (1 - u) ** 2)


def fuzziness(x, kind):
    b = x.mean()
    h = np.abs(x - b).max()
    mu = s_function(x, b - h, b + h) if np.ptp(x) else np.full(len(x), 0.5)
    if kind == "entropy":
        return np.mean(entr(mu) + entr(1 - mu)) / np.log(2)
    lesser = np.minimum(mu, 1 - mu)
    return 2 * lesser.mean() if kind == "linear" else 2 * np.sqrt(np.mean(lesser**2))


def true_index(X, y, kind):
    indices, weights = [], []
    for j, k in itertools.combinations(np.unique(y), 2):
        groups = (y == j) | (y == k), y == j, y == k
        both, a, b = np.array([[fuzziness(x[rows], kind) for x in X.T] for rows in groups])
        indices.append(both / (a + b))
        weights.append(np.mean(y == j) * np.mean(y == k))
    return np.average(indices, axis=0, weights=weights)


def true_membership(x, c, r, shape):
    return {
        "pi": s_function(r - np.abs(x - c), 0, r),
        "triangular": np.interp(x, [c - r, c, c + r], [0, 1, 0]),
        "trapezoidal": np.interp(x, c + r * np.array([-3, -1, 1, 3]) / 4, [0, 1, 1, 0]),
        "gaussian": np.exp(-np.log(2) * ((x - c) / (r / 2)) ** 2),
        "s": s_function(x, c - r, c + r),
    }[shape]


def classes(rng, n_rows, width, n_classes):
    y = np.r_[np.arange(3 * n_classes) % n_classes, rng.integers(n_classes, size=n_rows)]
    return rng.normal(size=(len(y), width)) + 2 * rng.normal(size=(n_classes, width))[y], y


@given(
    st.sampled_from([0, 30, 1100, 2500]),
    st.sampled_from([1, 3, 32, 33]),
    st.integers(2, 4),
    st.sampled_from(KINDS),
)
def test_the_index_is_the_definition(n_rows, width, n_classes, kind):
    X, y = classes(np.random.default_rng(n_rows), n_rows, width, n_classes)
    assert_allclose(fuzzy_index(X, y, kind), true_index(X, y, kind), rtol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_constant_and_crisp_classes(kind):
    columns = [[0.1] * 4, [0.1, 0.1, 0.7, 0.7], [0.1, 0.7, 0.1, 0.7], [0.1, 0.7, 1.3, 2.9]]
    X, y = np.tile(np.transpose(columns), (333, 1)), list("aabb") * 333
    assert_allclose(fuzzy_index(X, y, kind), [0.5, 0, 0.5, np.inf])


@pytest.mark.parametrize(("scale", "shift"), [(2.0**-1060, 0), (2.0**1014, 0), (1, 2.0**50)])
def test_units_change_nothing(rng, scale, shift):
    X, y = rng.integers(-1000, 1000, (700, 3)).astype(float), rng.integers(3, size=700)
    moved = X * scale + shift
    assert_allclose(fuzzy_index(moved, y), true_index(X, y, "entropy"), rtol=1e-12)
    assert_array_equal(Fuzzifier().fit_transform(moved), Fuzzifier().fit_transform(X))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1", "i8"])
def test_any_array_works(rng, dtype):
    X, y = rng.integers(256, size=(90, 8)).astype(dtype)[::-1, ::2], np.arange(90) % 2
    index, table = fuzzy_index(X, y), Fuzzifier().fit_transform(X)
    assert index.dtype == table.dtype == ("f4" if dtype in ("f2", "f4") else "f8")
    assert_allclose(index, true_index(X.astype(float), y, "entropy"), rtol=1e-6)
    assert_allclose(table, Fuzzifier().fit_transform(X.astype(float)), rtol=1e-6)


def test_masked_rows_are_left_out(rng):
    X, y = classes(rng, 90, 2, 3)
    X[y == 1, 0] = np.nan
    masked, kept = np.ma.masked_invalid(X), y != 1
    assert_allclose(fuzzy_index(masked, y), true_index(X[kept], y[kept], "entropy"))
    table = Fuzzifier().fit_transform(masked)
    assert_array_equal(table.mask.all(axis=1), ~kept)
    assert_array_equal(table.data[kept], Fuzzifier().fit_transform(X[kept]))


def test_dask_chunks_may_lack_a_class(rng):
    array = pytest.importorskip("dask.array")
    X, y = classes(rng, 300, 4, 3)
    X, y = X[y.argsort()], np.sort(y)
    lazy = array.from_array(X, chunks=(70, 3))
    for rows in lazy, lazy[lazy[:, 0] < np.inf]:
        assert_allclose(fuzzy_index(rows, y), true_index(X, y, "entropy"))
        assert_array_equal(Fuzzifier().fit_transform(rows).compute(), Fuzzifier().fit_transform(X))


def test_threads_change_no_bit(rng):
    X, y = classes(rng, 20_000, 9, 3)
    with fastpr.threads(1):
        index, table = fuzzy_index(X, y), Fuzzifier().fit_transform(X)
    assert_array_equal(fuzzy_index(X, y), index)
    assert_array_equal(Fuzzifier().fit_transform(X), table)
    assert_allclose(table.reshape(-1, 3).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (([[0], [1]], [0, 1], "cubic"), "kind must be"),
        (([[0], [1]], [0, 0]), "1 class"),
        (([[0], [1]], [0, 1, 1]), "one for each row"),
        (([[0], [np.nan]], [0, 1]), "NaN at row 1"),
        (([0, 1], [0, 1]), "2D"),
        ((np.empty((0, 2)), []), "no rows"),
    ],
)
def test_the_index_refuses_bad_input(args, message):
    with pytest.raises(ValueError, match=message):
        fuzzy_index(*args)


def test_jobs_too_big_are_refused():
    with pytest.raises(MemoryError, match="1000000 classes"):
        fuzzy_index(np.zeros((10**6, 1)), np.arange(10**6))
    with pytest.raises(MemoryError, match="fewer sets"):
        Fuzzifier(10**6).fit([[0]]).transform(np.zeros((10**6, 1)))


@pytest.mark.parametrize("shape", SHAPES)
@given(st.sampled_from([1, 2, 3, 8, 11]), st.sampled_from([0.4, 1, 2.5]), st.booleans())
def test_memberships_are_the_definition(shape, n_sets, radius, clip):
    X = np.random.default_rng(n_sets).normal(size=(200, 3)) * [1, 10, 100]
    model, columns = Fuzzifier(n_sets, shape, radius=radius, clip=clip).fit(X[:9]), []
    for x, own in zip(X.T, model.centers_, strict=True):
        low, high = x[:9].min(), x[:9].max()
        centers = np.linspace(low, high, n_sets) if n_sets > 1 else [(low + high) / 2]
        r = radius * (centers[1] - low if n_sets > 1 else (high - low) / 2)
        columns += [true_membership(x.clip(low, high) if clip else x, c, r, shape) for c in centers]
        assert_allclose(own, centers)
    assert_allclose(model.transform(X), np.transpose(columns), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_far_values_do_not_overflow(shape):
    model = Fuzzifier(shape=shape, clip=False).fit([[0], [1e-300]])
    assert_array_equal(model.transform([[-1e308], [1e308]]), [[0] * 3, [shape == "s"] * 3])


def test_a_constant_column_is_medium():
    assert_array_equal(Fuzzifier().fit([[7], [7]]).transform([[7], [-1e308]]), [[0, 1, 0]] * 2)


def test_names_carry_through():
    X = pytest.importorskip("pandas").DataFrame({"age": [1, 2], "size": [3, 4]})
    table = Fuzzifier(2).set_output(transform="pandas").fit_transform(X)
    assert list(table) == ["age_low", "age_high", "size_low", "size_high"]
    assert Fuzzifier(6).fit(X.values).get_feature_names_out()[-1] == "x1_set5"
    assert Fuzzifier(2, set_names=["young", "old"]).fit(X).get_feature_names_out()[1] == "age_old"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *itertools.product(["n_sets", "radius"], [0, np.nan, "3"]),
        *itertools.product(["set_names"], ["abc", ["a"], ["a", "a", "b"]]),
        ("shape", "bell"),
        ("clip", "no"),
    ],
)
def test_bad_parameters_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        Fuzzifier(**{name: value}).fit([[0], [1]])


def test_fitted_state():
    with pytest.raises(NotFittedError):
        Fuzzifier().get_feature_names_out()
    model = Fuzzifier().fit([[0, 0], [1, 1]])
    assert b"_fuzzifier" not in pickle.dumps(model)
    model.data_max_ = [2, 1]
    assert_array_equal(model.transform([[1, 1]]), [[0, 1, 0, 0, 0, 1]])
    for bad in [2], [-1, 1], [np.inf, 1]:
        model.data_max_ = bad
        with pytest.raises(ValueError, match="finite range"):
            model.transform([[1, 1]])


@estimator_checks.parametrize_with_checks([Fuzzifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
