import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import LinAlgWarning
from scipy.special import xlogy
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastpr
from fastpr.neural import RBFClassifier, RBFRegressor, _adaptive
from fastpr.regress import _bases

CURVES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "multiquadric": lambda r: np.hypot(r, 1),
    "inverse_multiquadric": lambda r: 1 / np.hypot(r, 1),
    "thin_plate": lambda r: xlogy(r**2, r),
}


def distances(A, B):
    return np.linalg.norm(A[:, None] - B, axis=2)


@parametrize_with_checks(
    [RBFClassifier(), RBFRegressor(), RBFClassifier(solver="lms"), RBFRegressor(solver="rls")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows draw other centres"
    },
)
def test_conforms(estimator, check):
    check(estimator)


@pytest.mark.parametrize("basis", CURVES)
@pytest.mark.parametrize("centers", ["kmeans", "sample"])
@pytest.mark.parametrize("rule", ["neighbors", "global"])
def test_it_equals_the_definition(rng, basis, centers, rule):
    X, y = rng.normal(size=(90, 3)) * [1, 100, 0.01], rng.normal(size=90)
    model = RBFRegressor(14, centers=centers, basis=basis, width=rule, ridge=0.1).fit(X, y)
    Z, C = X / X.std(axis=0), model.centers_ / X.std(axis=0)
    gaps = np.sort(distances(C, C))
    widths = gaps.max() / 28**0.5 if rule == "global" else (gaps[:, 1:11] ** 2).mean(axis=1) ** 0.5
    assert_allclose(model.widths_, widths)
    assert_allclose(model.scale_, X.std(axis=0))
    terms = CURVES[basis](distances(Z, C) / widths)
    assert_allclose(model.predict(X), Ridge(0.1).fit(terms, y).predict(terms), atol=1e-8)
    assert (distances(C, Z).min(axis=1) == 0).all() == (centers == "sample")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("basis", CURVES)
@pytest.mark.parametrize("width", [1, 2, 9])
def test_all_rows_interpolate(rng, basis, width):
    X, y = rng.random((60, width)), rng.normal(size=(60, 2))
    model = RBFRegressor(centers="all", basis=basis, ridge=0).fit(np.r_[X, X[:5]], np.r_[y, y[:5]])
    assert_allclose(model.predict(X), y, atol=1e-7)
    assert_array_equal(model.centers_, X)


def test_it_says_when_it_cannot_interpolate(rng):
    with pytest.warns(LinAlgWarning, match="lower the width"):
        RBFRegressor(centers="all", width=9, ridge=0).fit(rng.random((60, 1)), rng.random(60))


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("solver", ["lstsq", "lms", "rls"])
def test_the_defaults_work_in_any_units_on_any_threads(rng, load, solver):
    X, y = load(return_X_y=True)
    model = RBFClassifier(solver=solver, random_state=0)
    outputs = model.fit(X[::2], y[::2]).outputs(X)
    assert pickle.loads(pickle.dumps(model)).score(X[1::2], y[1::2]) > 0.92
    with fastpr.threads(1):
        assert_array_equal(model.fit(X[::2], y[::2]).outputs(X), outputs)
    Z = np.c_[(X + 50) * 10.0 ** rng.integers(-9, 9, X.shape[1]), np.full(len(X), 0.1)]
    assert_allclose(model.fit(Z[::2], y[::2]).outputs(Z), outputs, atol=1e-5)


@given(st.integers(20, 600), st.sampled_from([0, 1e-6, 2]), st.booleans(), st.integers(1, 5))
def test_recursive_least_squares_equals_ridge(n_rows, ridge, intercept, batches):
    rng = np.random.default_rng(n_rows)
    X, y, weights = rng.normal(size=(n_rows, 3)), np.arange(n_rows) % 3, rng.random(n_rows)
    options = {"centers": X[:9], "width": 1.5, "ridge": ridge, "fit_intercept": intercept}
    stream = RBFClassifier(solver="rls", **options)
    for rows in np.array_split(np.arange(n_rows), batches):
        stream.partial_fit(X[rows], y[rows], [0, 1, 2], weights[rows])
    whole = RBFClassifier(**options).fit(X, y, weights)
    assert_allclose(stream.outputs(X), whole.outputs(X), atol=1e-7)


def test_forgetting_follows_the_textbook_recursion(rng, monkeypatch):
    monkeypatch.setattr(_adaptive, "_BLOCK_ITEMS", 1)
    monkeypatch.setattr(_bases, "_BLOCK_ITEMS", 3000)
    X, y = rng.normal(size=(700, 2)), rng.normal(size=700)
    options = {"solver": "rls", "ridge": 3, "forgetting": 0.995, "fit_intercept": False}
    model = RBFRegressor(centers=X[:6], width=1, **options).fit(X[:-1], y[:-1])
    w, P = np.zeros(6), np.eye(6) / 3
    for terms, target in zip(np.exp(-(distances(X, X[:6]) ** 2) / 2), y, strict=True):
        gain = P @ terms / (0.995 + terms @ P @ terms)
        w, P = w + gain * (target - w @ terms), (P - np.outer(gain, terms @ P)) / 0.995
    assert_allclose(model.partial_fit(X[-1:], y[-1:]).weights_[0], w, atol=1e-8)


def test_long_forgetting_of_one_row_stays_finite(rng):
    model = RBFRegressor(centers=rng.random((5, 2)), solver="rls", forgetting=0.5)
    assert_allclose(model.fit(np.ones((5000, 2)), np.full(5000, 3)).predict([[1, 1]]), 3)


@pytest.mark.parametrize(("count", "intercept", "ridge"), [(3, True, 0), (17, False, 2)])
def test_lms_equals_the_rule(rng, count, intercept, ridge):
    X, Y, shares = rng.normal(size=(40, 2)), rng.normal(size=(40, 5)), rng.random(40)
    options = {"eta0": 0.05, "max_iter": 2, "shuffle": False, "fit_intercept": intercept}
    model = RBFRegressor(centers=X[:count], width=1, solver="lms", ridge=ridge, **options)
    model.fit(X, Y, shares).partial_fit(X, Y, shares)
    W, b, squares = np.zeros((5, count)), np.average(Y, 0, shares) * intercept, []
    for row in list(range(40)) * 3:
        terms = np.exp(-(distances(X, X[:count])[row] ** 2) / 2)
        errors = Y[row] - W @ terms - b
        W = W / (1 + 0.05 * ridge / 40) + 0.05 * shares[row] * np.outer(errors, terms)
        b += 0.05 * shares[row] * errors * intercept
        squares.append((errors**2).mean())
    assert_allclose(np.c_[model.weights_, model.bias_], np.c_[W, b], atol=1e-12)
    assert_allclose(model.loss_curve_, [np.average(squares[-40:], weights=shares)])


def test_divergence_names_the_cure_and_leaves_the_model(rng):
    X, y = rng.normal(size=(80, 2)), rng.normal(size=80)
    model = RBFRegressor(solver="lms").fit(X, y)
    before = model.predict(X)
    for train in model.set_params(eta0=5).fit, model.partial_fit:
        with pytest.raises(ValueError, match="lower eta0"):
            train(X, y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_centers": 31}, "n_samples=30"),
        ({"n_centers": 3, "centers": "all"}, "n_centers belongs"),
        ({"centers": [[1, 2, 3]]}, "centers must be"),
        ({"centers": [[1, np.nan]]}, "centers contains NaN"),
        ({"basis": "sigmoid"}, "basis"),
        ({"width": -1}, "width"),
        ({"width": 1, "n_neighbors": 3}, "n_neighbors belongs"),
        ({"eta0": 0.1}, "eta0 belongs"),
        ({"solver": "lms", "eta0": 0}, "eta0"),
        ({"solver": "rls", "forgetting": 0}, "forgetting"),
        ({"standardize": "yes"}, "standardize"),
    ],
)
def test_bad_options(rng, options, message):
    with pytest.raises(ValueError, match=message):
        RBFRegressor(**options).fit(rng.random((30, 2)), rng.random(30))


def test_partial_fit_refuses_what_it_cannot_continue(rng):
    X, model = rng.random((30, 2)), RBFRegressor(solver="rls")
    assert not hasattr(RBFRegressor(), "partial_fit")
    with pytest.raises(ValueError, match="first batch"):
        model.partial_fit(X[:1], [0])
    with pytest.raises(ValueError, match="2 column"):
        model.partial_fit(X, X).partial_fit(X, X[:, 0])
    with pytest.raises(ValueError, match="fit it again"):
        model.set_params(solver="lms").partial_fit(X, X)


def test_the_default_ridge_suits_noisy_skewed_data():
    scores = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(size=(400, 2))
        y = np.log(X).sum(axis=1) + 0.3 * rng.normal(size=400)
        scores.append(RBFRegressor(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]))
    assert np.quantile(scores, 0.2) > 0.75


def test_lms_does_not_depend_on_the_offset_of_the_targets(rng):
    X, model = rng.normal(size=(200, 2)), RBFRegressor(solver="lms", random_state=0)
    near = model.fit(X, X[:, 0]).predict(X)
    assert_allclose(model.fit(X, X[:, 0] + 1000).predict(X) - 1000, near, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1e-100, 1e100, 1e160])
def test_the_chosen_ridge_does_not_depend_on_the_targets_units(rng, scale):
    X = rng.normal(size=(200, 2))
    y = np.sin(X[:, 0]) + rng.normal(size=200) / 5
    plain, scaled = (RBFRegressor(random_state=0).fit(X, y * by) for by in (1, scale))
    assert scaled.ridge_ == pytest.approx(plain.ridge_)
    np.testing.assert_allclose(scaled.predict(X) / scale, plain.predict(X), atol=1e-7)
