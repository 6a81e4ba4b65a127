import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import FunctionTransformer

import fastpr
from fastpr.classify import LeastSquaresClassifier
from fastpr.neural import RBFClassifier, RBFRegressor
from fastpr.regress import LeastSquaresRegressor, _by_rows, _least_norm, _solve
from tests import dirty
from tests.least_squares_oracles import FILL, PROBLEMS, exact_fit, problem

# Here the answer moves that much with the last digit of one value.
ILL_POSED = {"timestamps": 1e-5, "nearly_collinear": 1e-5, "tight_and_far": 1e-4}
CURVED = {
    "rbf": lambda: RBFRegressor(random_state=0),
    "rls": lambda: RBFRegressor(solver="rls", random_state=0),
    "radial": lambda: LeastSquaresRegressor("radial", random_state=0),
    "sigmoidal": lambda: LeastSquaresRegressor("sigmoidal", random_state=0),
}


def assert_near(found, true, kind):
    tolerance = ILL_POSED.get(kind, 1e-9)
    assert_allclose(found.reshape(true.shape), true, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=["as chosen", "by rows"])
def route(request, monkeypatch):
    if request.param == "by rows":
        monkeypatch.setattr(_solve, "_quickly", lambda fit: (None, None))
        monkeypatch.setattr(_by_rows, "_QR_ITEMS", 1)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize(("ridge", "intercept"), [(0, True), (0, False), (2, True)])
def test_the_linear_basis_equals_the_exact_fit(route, kind, ridge, intercept):
    X, y, weights = problem(kind, 100, 5)
    codes = y.argsort().argsort() * 3 // len(y)
    values, slopes = exact_fit(X, np.c_[y, np.eye(3)[codes]], weights, ridge, intercept)
    counts = slice(None) if weights is None else weights > 0
    options = {"ridge": ridge, "fit_intercept": intercept}
    regressor = LeastSquaresRegressor(**options).fit(X, y, weights)
    assert_near(regressor.predict(X[counts]), values[counts, 0], kind)
    assert_near(
        regressor.coef_ / abs(slopes[0]).max(), slopes[0] / abs(slopes[0]).max(), "tight_and_far"
    )
    classifier = LeastSquaresClassifier(**options).fit(X, codes, weights)
    assert_near(classifier.outputs(X[counts]), values[counts, 1:], kind)


@pytest.mark.parametrize("fills", ["one", "by row", "by column"])
@pytest.mark.parametrize("variant", ["plain", "far origin", "graded weights", "filled targets"])
def test_overlapping_patterns_of_fill_values_give_the_exact_fit(route, fills, variant):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 6))
        y = X.sum(axis=1) + rng.normal(0, 0.1, 60)
        X += 1e9 * (variant == "far origin")
        choices = rng.permutation([FILL, -3.4e38, 1e30, 1e20, 1e15, 1e12])
        for row in range(6):
            fill = {"one": choices[0], "by row": choices[row], "by column": choices}[fills]
            is_filled = rng.random(6) < 0.5
            is_filled[0] |= variant == "filled targets" and row == 0
            X[row] = np.where(is_filled, fill, X[row])
        if variant == "filled targets":
            y = np.where(abs(X[:, 0]) > 1e9, X[:, 0], y)
        weights = np.exp(-40 * rng.random(60)) if variant == "graded weights" else None
        found = LeastSquaresRegressor().fit(X, y, weights).predict(X)
        assert_allclose(found, exact_fit(X, y, weights)[0][:, 0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("ridge", [0, 2])
def test_fewer_rows_than_terms_give_the_exact_slopes(kind, ridge):
    X, y, weights = problem(kind, 11, 14)
    slopes = exact_fit(X, y, weights, ridge)[1][0]
    found = LeastSquaresRegressor(ridge=ridge).fit(X, y, weights).coef_
    assert_allclose(found, slopes, atol=1e-5 * abs(slopes).max())


@pytest.mark.parametrize("kind", ["two_cells", "whole_rows", "mixed_scales", "heavy_rows"])
def test_a_ridge_on_very_many_terms(monkeypatch, kind):
    monkeypatch.setattr(_least_norm, "_MOST_STACKED", 0)
    X, y, weights = problem(kind, 11, 14)
    found = LeastSquaresRegressor(ridge=2).fit(X, y, weights).predict(X)
    assert_near(found, exact_fit(X, y, weights, 2)[0], kind)


@pytest.mark.parametrize("kind", PROBLEMS)
def test_the_polynomial_basis_reaches_the_exact_fit(kind):
    X, y, weights = problem(kind, 100, 4)
    counts = slice(None) if weights is None else weights > 0
    found = LeastSquaresRegressor("polynomial").fit(X, y, weights).predict(X)
    # Its exact fit rests on more digits of the terms than float64 has.
    if kind == "tight_and_far":
        line = exact_fit(X, y)[0][:, 0]
        assert np.square(found - y).sum() < np.square(line - y).sum()
    else:
        assert_near(found[counts], exact_fit(X, y, weights, degree=2)[0][counts], kind)


@pytest.mark.parametrize("filled", [[], [2, 7]])
def test_a_power_of_the_time_between_two_timestamps(filled):
    X = dirty.rows("timestamps", 400, 3)
    y = (X[:, 1] - X[:, 0] - 20) ** 2
    X[filled, :2] = FILL
    y[filled] = 0
    model = LeastSquaresRegressor("polynomial").fit(X[:200], y[:200])
    assert_allclose(model.predict(X[200:]), y[200:], atol=1e-4)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("basis", ["linear", FunctionTransformer()])
def test_units_origin_and_order_change_no_prediction(kind, basis):
    X, y, weights = problem(kind, 100, 5)
    counts = slice(None) if weights is None else weights > 0

    def fitted(rows):
        return LeastSquaresRegressor(basis).fit(rows, y, weights).predict(rows[counts])

    assert_near(fitted(dirty.other_units(X)[0]), fitted(X), kind)
    assert_near(fitted(dirty.other_order(X)[0]), fitted(X), kind)
    if kind != "twins_of_far_scales":  # rounding would make its twins differ
        assert_near(*map(fitted, dirty.other_origin(X)), "tight_and_far" * (kind in ILL_POSED))


FLAGS = {
    "missing": lambda groups: groups == 0,
    "present": lambda groups: groups > 0,
    "standardised": lambda groups: ((groups == 0) - 0.2) / 0.4,
    "dummies": lambda groups: np.eye(5)[groups],
    "dummies but the first": lambda groups: np.eye(5)[groups][:, 1:],
}


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("fills", [[1e12], [FILL], [FILL, 1e20]])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_flag_for_the_filled_rows_does_not_hide_their_column(rng, flags, fills, intercept):
    groups = np.arange(200) % 5
    X = np.column_stack([rng.normal(size=(200, 3)), FLAGS[flags](groups)])
    y = X[:, :3].sum(axis=1) + rng.normal(0, 0.1, 200)
    X[groups == 0, : len(fills)] = fills
    values, slopes = exact_fit(X, y, intercept=intercept)
    model = LeastSquaresRegressor(fit_intercept=intercept).fit(X, y)
    assert_allclose(model.predict(X), values[:, 0], atol=1e-7)
    assert_allclose(model.coef_[:3], slopes[0, :3], atol=1e-7)


def test_a_flag_beside_a_float32_fill_value(rng):
    X = rng.normal(size=(200, 3)).astype(np.float32)
    y = X.sum(axis=1)
    X[:, 2] = np.arange(200) % 5 == 0
    X[::5, 0] = 999999999
    assert_allclose(
        LeastSquaresRegressor().fit(X, y).predict(X), exact_fit(X, y)[0][:, 0], atol=1e-5
    )


def test_fill_values_in_columns_that_are_nearly_all_zero(rng):
    X = np.column_stack([rng.normal(size=(1000, 2)), np.zeros((1000, 2))])
    X[[501, 778], 2] = X[[33, 901], 3] = 1
    y = X.sum(axis=1) + rng.normal(0, 0.1, 1000)
    X[3, 2:] = 1e20
    assert_near(LeastSquaresRegressor().fit(X, y).predict(X), exact_fit(X, y)[0], "sparse")


def test_a_heavy_row_of_a_rare_class(rng):
    X = rng.normal(size=(1000, 3))
    codes = (X[:, 0] > 0).astype(int)
    weights = np.ones(1000)
    codes[5] = 2
    weights[[4, 5]] = 1e41, 1e40
    found = LeastSquaresClassifier().fit(X, codes, weights).outputs(X)
    assert_near(found, exact_fit(X, np.eye(3)[codes], weights)[0], "heavy_rows")


def test_a_moderate_fill_value_in_timestamps_with_no_intercept():
    X, y, _ = problem("timestamps", 100, 4)
    X[:3, :2] = 1e15
    found = LeastSquaresRegressor(fit_intercept=False).fit(X, y).predict(X)
    assert_near(found, exact_fit(X, y, intercept=False)[0], "timestamps")


def test_one_giant_row_among_many(rng):
    X = rng.normal(size=(2000, 5))
    y = X @ [1, -1, 2, 0, 1] + rng.normal(size=2000)
    X[7, :2] = 1e20
    model = LeastSquaresRegressor().fit(X, y)
    assert model.score(X, y) > 0.85
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert b"fastpr.regress._" not in pickle.dumps(model)
    with fastpr.threads(1):
        assert_array_equal(LeastSquaresRegressor().fit(X, y).predict(X), model.predict(X))
    X[1500, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1500, column 3"):
        model.predict(X)


def test_microseconds_between_timestamps_outlast_the_rounding_of_many_rows(rng):
    starts = 1_700_000_000_000_000 + rng.integers(dirty.YEAR * 10**6, size=50_000)
    durations = rng.integers(10, 31, len(starts))
    X = np.column_stack([starts, starts + durations, np.eye(2)[starts % 2]])
    model = LeastSquaresRegressor().fit(X, durations)
    assert model.score(X, durations) > 0.999
    assert_allclose(model.coef_, [-1, 1, 0, 0], atol=0.05)


@pytest.mark.parametrize("basis", ["radial", "sigmoidal"])
def test_the_default_ridge_takes_one_row_and_float32_fill_values(rng, basis):
    assert LeastSquaresRegressor(basis).fit([[1, 2]], [3]).predict([[0, 0]]) == [3]
    X = rng.normal(size=(300, 2)).astype(np.float32)
    y = X.sum(axis=1)
    X[0] = np.finfo(np.float32).min
    assert LeastSquaresRegressor(basis, random_state=0).fit(X, y).score(X[1:], y[1:]) > 0.95


def test_clean_data_takes_the_quick_route(rng, monkeypatch):
    monkeypatch.delattr(_solve, "by_rows")
    X = rng.normal(size=(300, 4)) + 1e9
    for y in X[:, 0] - 1e9, rng.poisson(1, 300), X[:, 1]:
        for basis in "linear", "polynomial":
            LeastSquaresRegressor(basis).fit(X, y, rng.random(300))


@pytest.mark.parametrize("n_rows", [4, 90])
def test_the_rounding_of_a_far_mean_is_put_back(rng, n_rows):
    X = rng.integers(100, size=(n_rows, 5)) + 2.0**40
    y = (X - 2.0**40) @ [1, 2, 3, 4, 5]
    assert_allclose(LeastSquaresRegressor().fit(X, y).predict(X), y, atol=1e-8)


def test_a_column_that_is_constant_but_for_rounding_hides_no_other(rng):
    X = rng.normal(size=(200, 3))
    rows = np.column_stack([X, X[:, 0], 2.0**60 + 256 * (rng.random((200, 4)) < 0.02)])
    assert LeastSquaresRegressor().fit(rows, X.sum(axis=1)).score(rows, X.sum(axis=1)) > 0.999


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("basis", ["gaussian", "multiquadric", "thin_plate", "radial", "sigmoidal"])
@pytest.mark.parametrize("ridge", ["auto", 0])
def test_curved_bases_are_never_worse_than_the_mean(kind, basis, ridge):
    X, y, weights = problem(kind, 100, 4)
    if basis in ("radial", "sigmoidal"):
        model = LeastSquaresRegressor(basis, n_units=10, ridge=ridge, random_state=0)
    else:
        model = RBFRegressor(10, basis=basis, ridge=ridge, random_state=0)
    assert model.fit(X, y, weights).score(X, y, weights) > -1e-9


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("solver", ["lstsq", "rls"])
def test_a_network_equals_the_exact_fit_of_its_terms(kind, solver):
    X, y, weights = problem(kind, 100, 4)
    model = RBFRegressor(8, ridge=0.01, solver=solver, random_state=0)
    if solver == "rls" and kind in ("heavy_rows", "graded_weights"):
        with pytest.raises(ValueError, match="swamp the others"):
            model.fit(X, y, weights)
        return
    true = exact_fit(model.fit(X, y, weights).expand(X), y, weights, 0.01)[0][:, 0]
    assert_allclose(model.predict(X), true, atol=1e-6 * abs(true).max())


@pytest.mark.parametrize("solver", ["lms", "rls"])
def test_recursive_solvers_refuse_giant_terms(solver):
    X, y, _ = problem("whole_rows", 100, 4)
    with pytest.raises(ValueError, match="row 0 of X is so far"):
        RBFRegressor(centers=X[10:20], basis="multiquadric", solver=solver).fit(X, y)


@pytest.mark.parametrize("name", CURVED)
@pytest.mark.parametrize("fill", [-9999, 1e20, FILL])
def test_fill_values_leave_the_other_rows_a_good_model(rng, name, fill):
    X = rng.normal(size=(900, 2))
    y = np.sin(X[:, 0]) + X[:, 1]
    X[:600][rng.random((600, 2)) < 0.02] = fill
    assert CURVED[name]().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9


@pytest.mark.parametrize("name", ["rbf", "radial"])
def test_a_row_with_a_fill_value_is_predicted_from_its_other_columns(rng, name):
    X = rng.normal(size=(900, 2))
    X[::3, 0] = FILL
    model = CURVED[name]().fit(X[:600], np.sin(X[:600, 1]))
    assert model.score(X[600::3], np.sin(X[600::3, 1])) > 0.9


@pytest.mark.parametrize("name", CURVED)
@pytest.mark.parametrize(("n_rows", "width", "tail"), [(40, 2, 1), (100, 1, 3), (200, 1, 2)])
def test_the_defaults_suit_few_skewed_sorted_rows(name, n_rows, width, tail):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(0, tail, (n_rows + 300, width))
        y = np.log(X).sum(axis=1)
        y += rng.normal(0, 0.3 * y.std(), len(y))
        order = X[:n_rows, 0].argsort()
        assert CURVED[name]().fit(X[order], y[order]).score(X[n_rows:], y[n_rows:]) > 0


@pytest.mark.parametrize("name", CURVED)
def test_copies_of_rows_do_not_pass_for_a_lack_of_noise(rng, name):
    X = rng.normal(size=(340, 2))
    y = np.sin(X).sum(axis=1) + rng.normal(0, 0.3, 340)
    copies = np.tile(np.arange(40), 6)
    assert CURVED[name]().fit(X[copies], y[copies]).score(X[40:], y[40:]) > 0.6
    cases = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (30, 1))
    parity = cases.sum(axis=1) % 2
    assert CURVED[name]().fit(cases, parity).score(cases, parity) > 0.99


@pytest.mark.parametrize("basis", ["radial", "sigmoidal"])
def test_the_default_ridge_leaves_noise_free_data_exact(rng, basis):
    X = rng.uniform(0, 6, (400, 1))
    model = LeastSquaresRegressor(basis, random_state=0).fit(X, np.sin(X[:, 0]))
    grid = np.linspace(0.2, 5.8, 99)
    assert_allclose(model.predict(grid[:, None]), np.sin(grid), atol=1e-7)
    assert LeastSquaresRegressor(basis, ridge=0).fit(X, X).ridge_ == 0


@pytest.mark.parametrize("basis", ["radial", "sigmoidal"])
def test_the_default_ridge_suits_classes_of_a_skewed_column(rng, basis):
    X = rng.lognormal(0, 2, (1200, 1))
    y = np.log(X[:, 0]) + rng.normal(size=1200) > 0
    assert LeastSquaresClassifier(basis, random_state=0).fit(X[:200], y[:200]).score(X, y) > 0.8


@pytest.mark.parametrize("name", CURVED)
def test_the_scale_of_the_weights_changes_no_default_fit(name):
    X, y, _ = problem("repeats", 150, 2)
    plain, light = (CURVED[name]().fit(X, y, np.full(150, by)).predict(X) for by in (1, 2.0**-120))
    assert_allclose(light, plain, atol=1e-6)


@pytest.mark.parametrize("fill", [1e11, 1e12, 1e13, 1e15])
def test_short_durations_stand_beside_modest_fills(rng, fill):
    X, _ = dirty.brief_events(rng, 0.003, fill)
    durations = X[:, 1] - X[:, 0]
    # A fill of 1e12 is too near the timestamps to be kept apart, and leaves its own rounding.
    tolerance = np.spacing(fill) / 2 if fill == 1e12 else 1e-5
    found = LeastSquaresRegressor().fit(X, durations).predict(X)
    assert_allclose(found, durations, atol=tolerance)


@pytest.mark.parametrize("fill", [-9999, 999999, 9999999, 999999999])
@pytest.mark.parametrize("seed", range(6))
def test_a_column_that_was_computed_from_fills_adds_nothing(seed, fill):
    X, wider, y = dirty.with_computed_column(np.random.default_rng(seed), fill)
    true = LeastSquaresRegressor().fit(X, y).predict(X)
    assert_allclose(LeastSquaresRegressor().fit(wider, y).predict(wider), true, atol=1e-4)


def test_a_sorted_stream_is_refused_or_keeps_a_small_ridge(rng):
    X = np.sort(rng.normal(size=(400, 1)), axis=0)
    stream = RBFRegressor(solver="rls").partial_fit(X[:100], X[:100, 0])
    with pytest.raises(ValueError, match="shuffle them"):
        stream.partial_fit(X[100:200], X[100:200, 0])
    y = (np.abs(X[:, 0]) < 0.4).astype(int)
    stream = RBFClassifier(centers=X[::40], solver="rls")
    for rows in np.split(np.arange(400), 4):
        stream.partial_fit(X[rows], y[rows], [0, 1])
    assert stream.score(X, y) > 0.9


MODELS = CURVED | {
    "linear": LeastSquaresRegressor,
    "polynomial": lambda: LeastSquaresRegressor("polynomial"),
    "transformer": lambda: LeastSquaresRegressor(FunctionTransformer()),
    "lms": lambda: RBFRegressor(solver="lms", max_iter=3, random_state=0),
}


@pytest.mark.parametrize("name", MODELS)
def test_large_integers_keep_their_digits(name):
    small, large = dirty.large_integers(80, 3)
    y = small[:, 0] - 2 * small[:, 2] + np.arange(80) % 7
    plain = MODELS[name]().fit(small, y)
    for table in dirty.containers(large).values():
        model = MODELS[name]().fit(table, y + dirty.NANOSECONDS)
        assert_allclose(model.score(table, y + dirty.NANOSECONDS), plain.score(small, y), atol=1e-7)
        if dirty.NANOSECONDS + np.longdouble(1) > dirty.NANOSECONDS:
            gaps = model.predict(table) - np.longdouble(dirty.NANOSECONDS)
            assert_allclose(gaps.astype(float), plain.predict(small), atol=0.07)


def test_large_integers_are_shown_in_the_users_coordinates():
    small, large = dirty.large_integers(80, 3)
    y = small[:, 0] > 0
    line, plain = (LeastSquaresClassifier().fit(rows, y) for rows in (large, small))
    assert_allclose(line.decision_function(large), plain.decision_function(small), atol=1e-9)
    assert_allclose(line.intercept_, plain.intercept_ - plain.coef_ @ (large - small)[0])
    assert_allclose(line.expand(large), large.astype(float))
    streams = [RBFClassifier(centers=rows[:9], solver="rls", ridge=1) for rows in (large, small)]
    for stream, rows in zip(streams, (large, small), strict=True):
        stream.partial_fit(rows[:1], y[:1], [False, True]).partial_fit(rows[1:], y[1:])
    assert_allclose(streams[0].outputs(large), streams[1].outputs(small), atol=1e-9)
    assert_allclose(streams[0].centers_, large[:9].astype(float))
    with pytest.raises(ValueError, match="column 0 of X has integers"):
        LeastSquaresClassifier(fit_intercept=False).fit(large, y)


def test_float32_rows_do_not_round_targets_far_from_zero(rng):
    X = rng.normal(size=(50, 2)).astype(np.float32)
    y = 1.7e9 + X[:, 0].astype(float)
    assert_allclose(LeastSquaresRegressor().fit(X, y).predict(X) - 1.7e9, X[:, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (LeastSquaresRegressor(), "coef_ intercept_ weights_ bias_ ridge_"),
        (LeastSquaresClassifier(), "coef_ intercept_ weights_ bias_ ridge_"),
        (RBFClassifier(), "centers_ widths_ scale_ weights_ bias_ ridge_"),
    ],
)
def test_fitted_attributes_refuse_changes(model, names):
    model.fit(*dirty.labelled("repeats", 40, 2))
    for fitted in model, pickle.loads(pickle.dumps(model)):
        for name in names.split():
            value = getattr(fitted, name)
            with pytest.raises(AttributeError):
                setattr(fitted, name, value)
            assert np.isscalar(value) or not value.flags.writeable


@pytest.mark.parametrize(
    "change", [{"width": 2}, {"basis": "thin_plate"}, {"n_centers": 3}, {"fit_intercept": False}]
)
def test_a_stream_refuses_parameters_that_its_first_batch_fixed(change):
    X, y, _ = problem("repeats", 40, 2)
    stream = pickle.loads(pickle.dumps(RBFRegressor(solver="rls").partial_fit(X, y)))
    with pytest.raises(ValueError, match=f"fixed {next(iter(change))}"):
        stream.partial_fit(X, y).set_params(**change).partial_fit(X, y)


def test_parameters_wait_for_the_next_fit():
    X, y, _ = problem("repeats", 40, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = LeastSquaresRegressor().fit(frame, y)
    before = model.predict(frame)
    assert_array_equal(model.set_params(basis=FunctionTransformer()).predict(frame), before)


def test_centres_are_aligned_by_name():
    X, y, _ = problem("repeats", 40, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert_array_equal(RBFRegressor(centers=frame[["b", "a"]][:5]).fit(frame, y).centers_, X[:5])
    with pytest.raises(ValueError, match="columns of centers"):
        RBFRegressor(centers=frame.set_axis(["a", "c"], axis=1)).fit(frame, y)


@pytest.mark.parametrize("model", [LeastSquaresClassifier(), RBFClassifier(random_state=0)])
def test_labels_may_be_objects(model):
    X, y = dirty.labelled("repeats", 60, 2)
    score = model.fit(X, y).score(X, y)
    assert model.fit(X, y.astype(object)).score(X, y.astype(object)) == score
