import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_moons
from sklearn.metrics import r2_score
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from fastpr.classify import LeastSquaresClassifier
from fastpr.regress import LeastSquaresRegressor, _bases, _by_rows
from tests import class_oracles as oracle


def solve(X, Y, weights, ridge, intercept):
    x, y = (np.average(Z, axis=0, weights=weights) * intercept for Z in (X, Y))
    roots, width = np.sqrt(weights)[:, None], X.shape[1]
    stacked = np.vstack([(X - x) * roots, np.eye(width) * ridge**0.5])
    slopes = np.linalg.pinv(stacked, rcond=1e-11)[:, : len(X)] @ ((Y - y) * roots)
    return slopes.T, y - x @ slopes


@given(
    st.integers(3, 700),
    st.sampled_from([1, 5, 16, 31]),
    st.sampled_from([0, 2.5]),
    st.booleans(),
    st.booleans(),
)
def test_every_shape_equals_the_pseudo_inverse(n_rows, width, ridge, intercept, is_dependent):
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, width)) + 2
    Y = rng.normal(size=(n_rows, 2))
    y = np.arange(n_rows) % 3
    X = np.column_stack([X, 3 * X[:, 0], np.full(n_rows, 0.1)]) if is_dependent else X
    weights, options = rng.random(n_rows) + 0.1, {"ridge": ridge, "fit_intercept": intercept}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_bases, "_BLOCK_ITEMS", 1)
        patch.setattr(_by_rows, "_QR_ITEMS", 1)
        models = (
            LeastSquaresRegressor(**options).fit(X, Y, weights),
            LeastSquaresClassifier(**options).fit(X, y, weights),
        )
    for model, targets in zip(models, (Y, np.eye(3)[y]), strict=True):
        slopes, levels = solve(X, targets, weights, ridge, intercept)
        assert_allclose(model.coef_, slopes, atol=1e-8)
        assert_allclose(model.intercept_, levels, atol=1e-7)


def test_the_solve_is_stable_where_the_normal_equations_are_not():
    X = np.linspace(0, 1, 200)[:, None] ** np.arange(1, 12)
    assert_allclose(LeastSquaresRegressor().fit(X, X.sum(axis=1)).coef_, 1, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_units_and_offsets_cost_no_digits(rng, unit):
    X = rng.integers(100, size=(90, 3)) * [1, 2**-40, 1] + [2**45, 0, 0]
    y = (X - X[0]) @ [1, 2**40, -2]
    scale = 2.0 ** round(np.log2(unit))
    assert_allclose(LeastSquaresRegressor().fit(X * scale, y).predict(X * scale), y, atol=1e-2)
    assert_allclose(LeastSquaresRegressor().fit(X, y * scale).coef_ / scale, [1, 2**40, -2])


@pytest.mark.parametrize("intercept", [False, True])
def test_the_polynomial_basis_spans_the_monomials(rng, intercept):
    X, y = rng.normal(size=(90, 3)) + 1, rng.normal(size=90)
    model = LeastSquaresRegressor("polynomial", degree=3, fit_intercept=intercept).fit(X, y)
    peer = LeastSquaresRegressor(PolynomialFeatures(3, include_bias=False), fit_intercept=intercept)
    assert_allclose(model.predict(X + 1), peer.fit(X, y).predict(X + 1), atol=1e-7)
    assert_allclose(model.expand(X) @ model.weights_[0] + model.bias_, model.predict(X))


def test_columns_that_differ_by_the_rounding_of_an_offset_are_dependent(rng):
    start, length = 1.7e9 + rng.uniform(0, 1e5, 500), rng.uniform(0, 100, 500)
    X, y = np.column_stack([start, length, start + length]), length + rng.normal(size=500)
    assert_allclose(LeastSquaresRegressor().fit(X, y).coef_, [-1 / 3, 2 / 3, 1 / 3], atol=0.01)


def test_a_high_degree_in_years_stays_exact():
    years = np.arange(1990.0, 2030)[:, None]
    y = np.polynomial.Chebyshev.basis(12, [1990, 2029])(years[:, 0])
    assert_allclose(
        LeastSquaresRegressor("polynomial", degree=12).fit(years, y).predict(years), y, atol=1e-9
    )


@pytest.mark.parametrize("basis", ["radial", "sigmoidal"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_curved_bases_work_untuned(basis, unit):
    X, y = make_moons(900, noise=0.15, random_state=0)
    model = LeastSquaresClassifier(basis, random_state=0).fit(X[:400] * unit, y[:400])
    assert model.score(X[400:] * unit, y[400:]) > 0.96


def test_a_transformer_may_choose_columns_by_name():
    X = pd.DataFrame({"town": list("abcabc"), "size": [1, 2, 3, 5, 7, 4]}, index=range(9, 3, -1))
    y = 2 * X["size"] + X["town"].map({"a": 0, "b": 5, "c": -1})
    basis = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    assert_allclose(LeastSquaresRegressor(basis).fit(X, y).predict(X), y, atol=1e-10)


def test_two_classes_give_fishers_direction(rng):
    X, y = oracle.classes(rng, n_classes=2)
    fisher = np.linalg.solve(oracle.scatters(X, y)[0], np.diff(oracle.moments(X, y)[1], axis=0)[0])
    ratios = LeastSquaresClassifier().fit(X, y).coef_[0] / fisher
    assert_allclose(ratios, abs(ratios[0]))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"degree": 3}, "belongs to basis='polynomial'"),
        ({"basis": "cubic"}, "one of"),
        ({"basis": "polynomial", "degree": 90}, "Lower the degree"),
        ({"basis": "radial", "width": -1}, "positive"),
        ({"ridge": -1}, "ridge must"),
    ],
)
def test_bad_parameters(rng, options, error):
    with pytest.raises((ValueError, MemoryError), match=error):
        LeastSquaresRegressor(**options).fit(*oracle.classes(rng))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 2.5])
@pytest.mark.parametrize("n_rows", [1, 2, 25, 60])
def test_fewer_rows_than_terms_give_the_least_norm(rng, n_rows, ridge, fit_intercept):
    X, y = rng.normal(size=(n_rows, 60)) + 3, rng.normal(size=(n_rows, 2))
    model = LeastSquaresRegressor(ridge=ridge, fit_intercept=fit_intercept).fit(X, y)
    centre, level = X.mean(axis=0) * fit_intercept, y.mean(axis=0) * fit_intercept
    terms = np.vstack([X - centre, ridge**0.5 * np.eye(60)])
    slopes = np.linalg.pinv(terms, rcond=1e-10)[:, :n_rows] @ (y - level)
    np.testing.assert_allclose(model.coef_, slopes.T, atol=1e-8)
    np.testing.assert_allclose(model.intercept_, level - centre @ slopes, atol=1e-7)


@pytest.mark.parametrize(("x_scale", "y_scales"), [(1e118, [1e-95, 1e-95]), (1e60, [1, 1e-200])])
def test_wide_fits_follow_a_change_of_units(rng, x_scale, y_scales):
    X, y = rng.normal(size=(5, 20)), rng.normal(size=(5, 2))
    scaled = LeastSquaresRegressor().fit(X * x_scale, y * y_scales).coef_.T * x_scale / y_scales
    np.testing.assert_allclose(scaled, LeastSquaresRegressor().fit(X, y).coef_.T, atol=1e-12)


@pytest.mark.parametrize("basis", ["linear", "polynomial"])
def test_float32_rows_give_float32_unless_it_would_overflow(rng, basis):
    X = rng.normal(size=(70, 3)).astype(np.float32)
    for scale, dtype in (1, np.float32), (1e60, np.float64):
        y = X[:, 0].astype(float) * scale
        found = LeastSquaresRegressor(basis).fit(X, y).predict(X)
        assert found.dtype == dtype
        assert_allclose(found, y, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [2, 7, 33, 1003])
def test_the_score_of_every_shape_equals_scikit_learns(rng, n_rows, dtype):
    X, y = rng.normal(size=(1003, 2)).astype(dtype), rng.normal(1000, size=1003)
    model, X, y = LeastSquaresRegressor().fit(X, y), X[:n_rows], y[:n_rows]
    assert_allclose(model.score(X, y), r2_score(y, model.predict(X).astype(float)), atol=1e-12)
    with pytest.raises(OverflowError, match="y"):
        model.score(X, y * 1e200)
    huge = np.resize([1.2e154, -1.2e154], n_rows) / n_rows**0.5  # each sum is only just finite
    assert_allclose(model.score(X, huge), r2_score(huge, 0 * huge), atol=1e-12)
