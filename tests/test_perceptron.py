import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastpr
from fastpr.neural import Perceptron, _perceptron
from fastpr.plot._perceptron import perceptron

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def numbers(text):
    return np.array(text.split(), float)


POINTS = np.column_stack(
    [numbers("-.5 -.5 .3 .1 -.1 .8 .2 .3"), numbers(".3 -.2 -.6 .1 -.5 1 .3 .9")]
)
A, B = [0, 0, 0, 1, 0, 1, 1, 1], [1, 0, 0, 1, 0, 1, 0, 0]
FRUIT = np.column_stack(
    [
        numbers("3.6 9.3 7.1 4.0 4.2 2.8 7.1 9.2 8.1 2.9 9.3 4.2"),
        numbers("6.6 6.3 8.1 4.1 4.2 2.9 7.3 7.6 7.8 4.9 8.2 3.5"),
    ]
)
BASKETS = np.repeat([0, 1], 6)


def trace(targets, bias, **options):
    options = {"max_iter": 20, "fit_intercept": False} | options
    return Perceptron("batch", **options).fit(POINTS, targets, [-0.1, 0.2], bias)


def oracle(X, targets, rule, rate, has_bias, epochs):
    """One unit's weights, with the bias last, and their errors after each epoch."""
    rows, steps = np.c_[X, np.ones(len(X))], rate * np.c_[X, np.full(len(X), has_bias)]
    path = [np.zeros(rows.shape[1])]
    for _ in range(epochs):
        w = path[-1]
        for row, step, target in zip(rows, steps, targets, strict=True):
            w = w + (int(target) - int(row @ (w if rule == "online" else path[-1]) > 0)) * step
        path.append(w)
    return np.array(path), ((np.array(path) @ rows.T > 0) != targets).sum(axis=1)


@parametrize_with_checks([Perceptron(max_iter=50), Perceptron("batch", predict_with="best")])
def test_conforms(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("error")
def test_the_separable_trace():
    model = trace(A, 0.9003)
    w1 = "0.7 1.5 1.7 2.2 2.4 2.6 2.8 3.3 3.5 3.7 4.2 3.9 4.4 4.1 4.6 4.3 4.8"
    w2 = "1.2 2.2 2.5 2.2 2.5 2.8 3.1 2.8 3.1 3.4 3.1 3.7 3.4 4.0 3.7 4.3 4.0"
    assert_allclose(model.history_["coef"][1:, 0].T, [numbers(w1), numbers(w2)], atol=1e-12)
    assert (model.converged_, model.n_updates_[0], model.intercept_[0]) == (True, 17, 0.9003)
    free = trace(A, 0.9003, fit_intercept=True)
    assert_allclose([*free.coef_[0], *free.intercept_, *free.n_updates_], [2.6, 3.2, -0.0997, 3])


def test_the_inseparable_trace():
    with pytest.warns(ConvergenceWarning, match="Errors left: 3"):
        model = trace(B, -0.5377)
    w1 = ".3 -.6 0 -.7 -.3 -.5 -.7 -.3 -.5 -.4 -.6 -.2 -.6 0 -.7 -.3 -.7 -.1 -.8 .1"
    w2 = "1.6 .8 1 .5 1.9 1.1 .3 1.7 .9 1.4 .6 2 .9 1.1 .6 2 .9 1.1 .6 1.7"
    assert_allclose(model.history_["coef"][1:, 0].T, [numbers(w1), numbers(w2)], atol=1e-12)
    assert (model.converged_, model.n_iter_, model.n_errors_[0]) == (False, 20, 3)


def test_the_fruit():
    assert not Perceptron().fit(FRUIT, BASKETS).converged_
    X = np.sort(FRUIT, axis=0)
    online, batch = (Perceptron(r, shuffle=False).fit(X, BASKETS) for r in ("online", "batch"))
    assert (online.n_updates_[0], online.n_iter_, batch.n_updates_[0]) == (22, 9, 43)
    assert_allclose([*online.coef_[0], *online.intercept_], [5.1, -3.4, -8])
    assert_allclose([*batch.coef_[0], *batch.intercept_], [90.9, -69.3, -78])


@given(
    st.integers(9, 40),
    st.sampled_from([1, 7, 8, 9, 33]),
    st.sampled_from([2, 3, 9, "matrix"]),
    st.sampled_from(["online", "batch"]),
    st.booleans(),
    st.sampled_from([np.float64, np.float32]),
)
def test_every_epoch_equals_the_oracle_ties_and_all(n_rows, width, kind, rule, has_bias, dtype):
    rng = np.random.default_rng(n_rows)
    X = rng.integers(-3, 4, (n_rows, width)).astype(dtype)
    y = rng.integers(2, size=(n_rows, 2)) if kind == "matrix" else np.arange(n_rows) % kind
    targets = y if kind == "matrix" else np.eye(kind)[y][:, int(kind == 2) :]
    model = Perceptron(rule, eta0=0.5, max_iter=9, fit_intercept=has_bias, shuffle=False).fit(X, y)
    history = model.history_
    for unit, column in enumerate(targets.T):
        path, errors = oracle(X, column, rule, 0.5, has_bias, 9)
        found = np.c_[history["coef"][:, unit], history["intercept"][:, unit]]
        assert_array_equal(found, path[history["epoch"]])
        assert_array_equal(history["errors"][:, unit], errors[history["epoch"]])
        assert_array_equal(np.r_[model.coef_[unit], model.intercept_[unit]], path[-1])
        best = np.r_[model.best_coef_[unit], model.best_intercept_[unit]]
        assert_array_equal(best, path[errors.argmin()])
    for choice, errors in ("last", model.n_errors_), ("best", model.best_n_errors_):
        fired = model.set_params(predict_with=choice).decision_function(X) > 0
        assert_array_equal((fired.reshape(targets.shape) != targets).sum(axis=0), errors)


def test_it_equals_scikit_learn_away_from_ties(rng):
    X, y, start = rng.normal(size=(200, 5)), rng.choice(list("abcd"), 200), rng.normal(size=(4, 5))
    ours = Perceptron(max_iter=7, shuffle=False).fit(X, y, start)
    peer = linear_model.Perceptron(max_iter=7, shuffle=False, tol=None).fit(X, y, start.copy())
    assert_allclose(ours.coef_, peer.coef_)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), peer.predict(X))
    stream = Perceptron(shuffle=False)
    for rows in np.split(np.arange(200), 10):
        stream.partial_fit(X[rows], y[rows], list("dcba"))
    assert_array_equal(stream.coef_, Perceptron(max_iter=1, shuffle=False).fit(X, y).coef_)


def test_a_shuffled_epoch_takes_each_row_once_on_any_number_of_threads(rng):
    y = np.arange(99) % 2
    model = Perceptron(max_iter=1, fit_intercept=False, random_state=0)
    assert_array_equal(model.fit(np.eye(99), y, 0.5 - y).coef_[0], y - 0.5)
    X, y = rng.normal(size=(900, 5)), rng.integers(11, size=900)
    with fastpr.threads(1):
        alone = Perceptron(max_iter=9, random_state=0).fit(X, y).coef_
    assert_array_equal(Perceptron(max_iter=9, random_state=0).fit(X, y).coef_, alone)
    assert (Perceptron(max_iter=9, random_state=1).fit(X, y).coef_ != alone).any()


@pytest.mark.parametrize("limit", [2, 3, 10, None])
def test_a_long_history_is_thinned(monkeypatch, limit):
    whole = trace(B, -0.5377, max_iter=101).history_
    monkeypatch.setattr(_perceptron, "_HISTORY_ITEMS", 7 * 16)
    thin = trace(B, -0.5377, max_iter=101, max_history=limit).history_
    assert (limit or 7) / 2 <= len(thin["epoch"]) <= (limit or 7)
    assert thin["epoch"][[0, -1]].tolist() == [0, 101]
    for name, values in thin.items():
        assert_array_equal(values, whole[name][thin["epoch"]])


def test_it_can_give_up_early_and_scores_whole_rows():
    model = trace(B, -0.5377, max_iter=10**12, n_iter_no_change=5)
    assert model.n_iter_ == model.history_["errors"].argmin() + 6
    y = np.c_[A, B]
    model = Perceptron(random_state=0).fit(POINTS, y)
    assert model.score(POINTS, y) == 1 - model.n_errors_[1] / 8


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"eta0": 0}, (POINTS, A), "eta0"),
        ({"rule": "both"}, (POINTS, A), "rule"),
        ({"max_history": 1}, (POINTS, A), "max_history"),
        ({}, (POINTS, A, [1, 2, 3]), "coef_init"),
        ({}, (POINTS, A, None, np.nan), "intercept_init"),
        ({}, (POINTS, np.c_[A, B] * 2), "only 0 and 1"),
        ({}, (POINTS, np.c_[A, B][1:]), "8 rows"),
        ({}, (POINTS * 1e200, A), "overflow"),
        ({}, (POINTS * 1e-200, A), "underflow"),
    ],
)
def test_bad_input(options, arguments, message):
    with pytest.raises((ValueError, OverflowError), match=message):
        Perceptron(**options).fit(*arguments)


def test_partial_fit_keeps_the_form_of_its_targets():
    with pytest.raises(ValueError, match="2 column"):
        Perceptron().partial_fit(POINTS, np.c_[A, B]).partial_fit(POINTS, A)


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("y", [A, B, np.c_[A, B], list("abcabcab")])
def test_the_plot_draws_each_boundary(y):
    model = Perceptron(max_iter=200, random_state=0).fit(POINTS, y)
    ax = perceptron(model, POINTS, y, history=True)
    last = [line for line in ax.lines if line.get_label() == "last"]
    for line, weights, bias in zip(last, model.coef_, model.intercept_, strict=True):
        assert_allclose(line.get_xydata() @ weights + bias, 0, atol=1e-12)
    assert len(last) < len(ax.lines) <= 52 * len(last)
    assert len(ax.collections[0].get_offsets()) == 8
    with pytest.raises(ValueError, match="two features"):
        perceptron(model, np.c_[POINTS, POINTS], y)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("width", [7, 8, 101])
@pytest.mark.parametrize("reach", [255, 2**63 - 1])
def test_many_integer_rows_give_the_net_inputs_of_floats(rng, order, width, reach):
    X = rng.integers(-reach, reach, (3001, width)).copy(order)
    model = Perceptron(max_iter=2, random_state=0).fit(X, np.arange(len(X)) % 3)
    found, true = model.decision_function(X), X @ model.coef_.T + model.intercept_
    assert_array_equal(found, model.decision_function(X.astype(float)))
    assert_allclose(found, true, atol=1e-13 * abs(true).max())
