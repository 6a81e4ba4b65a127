import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn import neural_network
from sklearn.datasets import load_iris, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastpr
from fastpr.neural import MLPClassifier, MLPRegressor, _trainer
from tests import net_oracles as oracle
from tests.class_oracles import classes
from tests.midges import MIDGES, SPECIES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
HIDDEN = list(oracle.UNITS)[:-1]
SOLVERS = ["adam", "sgd", "lbfgs", "gd", "gdm", "gda", "gdx", "lm"]


def started(model, X, y):
    """With its first weights, ready to train on from them."""
    return model.set_params(goal=1e300, warm_start=True).fit(X, y).set_params(goal=0.0)


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", HIDDEN)
@pytest.mark.parametrize("loss", ["squared", "binary", "softmax", "multilabel"])
def test_gradients_match_finite_differences(rng, kind, loss):
    X, weights, codes = rng.normal(size=(13, 3)), rng.random(13), np.arange(13) % 3
    T = {"squared": rng.normal(size=(13, 2)), "binary": codes[:, None] % 2}.get(
        loss, np.eye(3)[codes]
    )
    y = {"softmax": codes, "binary": codes % 2}.get(loss, T)
    kinds = [kind, kind, {"squared": kind, "softmax": "softmax"}.get(loss, "logistic")]
    options = {
        "solver": "gd",
        "alpha": 0.3,
        "max_iter": 1,
        "learning_rate_init": 1e-3,
        "init": "glorot",
        "random_state": 0,
    }
    model = (
        MLPRegressor((9, 4), kinds, **options)
        if loss == "squared"
        else MLPClassifier((9, 4), kinds, loss="log_loss", **options)
    )
    first = oracle.flat(started(model, X, y))

    def error(values):
        A, squares = oracle.forward(model, kinds, values, X)
        if loss == "squared":
            return (weights @ np.square(A - T).sum(axis=1) + 0.3 * squares) / weights.sum() / 2
        each = T * np.log(A) + (0 if loss == "softmax" else (1 - T) * np.log1p(-A))
        return (0.15 * squares - weights @ each.sum(axis=1)) / weights.sum()

    true = oracle.derivative(error, first)
    model.fit(X, y, weights)
    assert_allclose((first - oracle.flat(model)) / 1e-3, true, atol=1e-7)
    assert_allclose(model.loss_, error(oracle.flat(model)))


@pytest.mark.parametrize("solver", ["gd", "gdm", "gda", "gdx"])
def test_the_descents_step_by_step(solver):
    rate = 0.1 if solver in ("gd", "gdm") else 1.5
    model = MLPRegressor(
        5,
        ["logsig", "purelin"],
        solver=solver,
        learning_rate_init=rate,
        max_iter=60,
        random_state=0,
    )
    first = oracle.flat(started(model, MIDGES, SPECIES))

    def error(values):
        return np.square(
            oracle.forward(model, ["logistic", "identity"], values, MIDGES)[0][:, 0] - SPECIES
        ).mean()

    values, (errors, rates) = oracle.descend(error, first, solver, 60, rate)
    history = model.fit(MIDGES, SPECIES).history_
    assert_allclose(oracle.flat(model), values, atol=1e-5)
    assert_allclose([history["loss"], history["rate"]], [errors, rates], atol=1e-6)
    assert_allclose(
        history["gradient"][-1], np.linalg.norm(oracle.derivative(error, values)), atol=1e-5
    )
    assert model.loss_curve_ == history["loss"][1:].tolist()
    assert (np.diff(rates) < 0).any() == (solver in ("gda", "gdx"))


def test_gdx_reaches_the_midge_goal_from_most_starts():
    model = MLPClassifier(
        5, ["logsig", "purelin"], solver="gdx", learning_rate_init=0.1, goal=0.01, max_iter=300
    )
    reached = [
        model.set_params(random_state=seed).fit(MIDGES, SPECIES).stop_reason_ == "goal"
        for seed in range(200)
    ]
    assert np.mean(reached) > 0.5


@pytest.mark.parametrize("kind", ["tanh", "prelu", "maxout"])
def test_levenberg_marquardt_step_by_step(rng, kind):
    X, T, weights = rng.normal(size=(300, 2)), rng.normal(size=(300, 2)), rng.random(300)
    model = MLPRegressor((3, 2), kind, solver="lm", max_iter=3, random_state=1)
    first = oracle.flat(started(model, X, T))

    def residuals(values):
        outputs = oracle.forward(model, [kind, kind, "identity"], values, X)[0]
        return ((outputs - T) * np.sqrt(weights)[:, None]).ravel()

    values, mu = oracle.marquardt(residuals, first, 3)
    assert_allclose(oracle.flat(model.fit(X, T, weights)), values, atol=1e-3)
    assert_allclose(model.history_["rate"][-1], mu)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"early_stopping": True, "activation": "logistic", "n_iter_no_change": 2},
        {"solver": "sgd", "learning_rate": "invscaling", "batch_size": 7, "activation": "tanh"},
        {
            "solver": "sgd",
            "learning_rate": "adaptive",
            "nesterovs_momentum": False,
            "tol": 9,
            "n_iter_no_change": 1,
        },
    ],
)
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_one_seed_trains_as_in_scikit_learn(rng, options, n_classes):
    X, y = classes(rng, 450, 17, n_classes or 2)
    X, y = X / X.std(axis=0), np.array(["no", "yes", "z"])[y] if n_classes else np.tanh(X[:, :2])
    name = "MLPClassifier" if n_classes else "MLPRegressor"
    options = options | {"max_iter": 8, "random_state": 0}
    ours = getattr(fastpr.neural, name)((33, 16), **options).fit(X, y)
    peer = getattr(neural_network, name)(hidden_layer_sizes=(33, 16), **options)
    peer.fit(X, np.unique(y, return_inverse=True)[1] if n_classes else y)
    assert_allclose(ours.loss_curve_, peer.loss_curve_)
    for found, true in zip(ours.coefs_, peer.coefs_, strict=True):
        assert_allclose(found, true, atol=1e-9)
    if n_classes:
        assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-9)
        assert_array_equal(ours.predict(X), ours.classes_[peer.predict(X)])


@given(
    st.integers(1, 300),
    st.integers(1, 40),
    st.lists(st.integers(1, 40), max_size=3),
    st.sampled_from(HIDDEN),
    st.booleans(),
)
def test_networks_of_every_shape(n_rows, width, sizes, kind, is_narrow):
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, width)).astype("f4" if is_narrow else "f8")
    model = MLPRegressor(sizes, kind, max_iter=2, random_state=0).fit(X, X[:, :3])
    true = oracle.forward(model, [kind] * len(sizes) + ["identity"], oracle.flat(model), X)[0]
    assert model.outputs(X).dtype == X.dtype
    assert_allclose(model.outputs(X), true, atol=1e-4 if is_narrow else 1e-12)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_solver_learns_and_keeps_its_best_weights(solver, dtype):
    X, y = make_moons(600, noise=0.2, random_state=0)
    options = {"adam": 0.03, "sgd": 0.3, "gd": 0.1, "gdm": 0.1}
    model = MLPClassifier(
        12,
        "tanh",
        solver=solver,
        learning_rate_init=options.get(solver),
        random_state=0,
        early_stopping=True,
        n_iter_no_change=40,
        validation_fraction=0.3,
    )
    assert model.fit(X.astype(dtype), y).score(X, y) > 0.93
    assert model.best_validation_score_ >= max(model.validation_scores_)
    assert len(model.loss_curve_) == model.n_iter_ == len(model.history_["rate"]) - 1


@pytest.mark.parametrize("solver", ["adam", "gdx", "lm"])
def test_threads_and_slices_do_not_change_the_weights(rng, solver, monkeypatch):
    X, y = classes(rng, 3000, 20)

    def fit():
        size = 4 if solver == "lm" else (90, 70)
        return oracle.flat(
            MLPClassifier(size, "tanh", solver=solver, max_iter=3, random_state=0).fit(X, y)
        )

    with fastpr.threads(1):
        alone = fit()
    assert_array_equal(fit(), alone)
    monkeypatch.setattr(_trainer, "_CALL_COST", 1)
    assert_allclose(fit(), alone, atol=1e-8)


def test_partial_fits_through_pickles_equal_one_fit(rng):
    X, y = classes(rng)
    model = MLPClassifier(9, "prelu", shuffle=False, max_iter=4, random_state=0)
    whole = pickle.loads(pickle.dumps(model)).fit(X, y)
    for _ in range(4):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, y, [0, 1, 2])))
    assert_array_equal(oracle.flat(model), oracle.flat(whole))
    assert model.loss_curve_ == whole.loss_curve_
    assert_array_equal(model.predict(da.from_array(X, (70, 8))).compute(), whole.predict(X))


def test_nguyen_widrow_spreads_the_units_over_the_inputs(rng):
    X = rng.random((99, 3)) * [5, 0, 1e-3] + 7
    model = started(MLPRegressor(9, "logistic", solver="gd", random_state=0), X, X[:, 0])
    weights, length = model.coefs_[0] * np.ptp(X, axis=0)[:, None] / 2, 4 * 0.7 * 3
    biases = model.intercepts_[0] + (X.min(axis=0) + X.max(axis=0)) / 2 @ model.coefs_[0]
    assert_allclose(np.linalg.norm(weights, axis=0), length)
    assert_allclose(biases * np.sign(weights[0]), np.linspace(-length, length, 9), atol=1e-8)


@pytest.mark.parametrize("solver", ["sgd", "gd", "gdm"])
def test_divergence_names_the_cure_and_leaves_the_model(rng, solver):
    X = rng.normal(size=(99, 3))
    model = MLPRegressor(9, "identity", solver=solver, max_iter=30, random_state=0).fit(X, X[:, 0])
    before = oracle.flat(model)
    with pytest.raises(ValueError, match=r"diverged.*lower learning_rate_init"):
        model.set_params(learning_rate_init=50, warm_start=True).fit(X, X[:, 0])
    assert_array_equal(oracle.flat(model), before)


@pytest.mark.parametrize("seed", range(5))
def test_the_defaults_of_lm_learn_unscaled_classes(seed):
    X, y = load_iris(return_X_y=True)
    assert (
        MLPClassifier(10, solver="lm", max_iter=50, random_state=seed).fit(X, y).score(X, y) > 0.95
    )


def test_a_stall_warns(rng):
    with pytest.warns(ConvergenceWarning, match="stalled"):
        MLPRegressor((), solver="lm").fit(rng.normal(size=(99, 2)), rng.normal(size=99))


def test_one_huge_target_is_not_divergence(rng):
    assert (
        MLPRegressor(max_iter=2)
        .fit(rng.normal(size=(5000, 2)), np.eye(1, 5000, 1)[0] * 2e8)
        .n_iter_
        == 2
    )


def test_partial_fit_takes_a_new_rate():
    model = MLPRegressor().partial_fit(MIDGES, SPECIES).set_params(learning_rate_init=1e-6)
    assert model.partial_fit(MIDGES, SPECIES).history_["rate"].tolist() == [1e-3, 1e-3, 1e-6]


def test_the_epoch_limit_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        MLPClassifier(max_iter=2).fit(MIDGES, SPECIES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "lm", "momentum": 0.5}, "does not use momentum"),
        ({"solver": "lm", "loss": "log_loss"}, "loss must be"),
        ({"activation": "threshold"}, "no gradient"),
        ({"activation": ["relu"] * 3}, "3 names"),
        ({"activation": ["relu", "tanh"]}, "pass loss='squared_error'"),
        ({"hidden_layer_sizes": (0,)}, "at least 1"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "fewer units"),
        ({"hidden_layer_sizes": (10**5,), "solver": "lm"}, "Use solver"),
        ({"beta_1": 1}, "beta_1 must"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        MLPClassifier(**options).fit(MIDGES, SPECIES)


def test_weights_of_the_wrong_shape_are_refused():
    model = MLPRegressor(3, max_iter=1).fit(MIDGES, SPECIES)
    model.coefs_[1] = np.ones((4, 1))
    with pytest.raises(ValueError, match=r"shapes \[\(2, 3\), \(3, 1\)\]"):
        model.predict(MIDGES)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_row_of_several_labels_is_right_only_if_all_are(rng):
    X = rng.normal(size=(40, 3))
    Y = (X > 0).astype(int)
    model = MLPClassifier(4, max_iter=5, learning_rate_init=0.05, random_state=0).fit(X, Y)
    right = model.predict(X) == Y
    assert right.all(axis=1).mean() < right.mean()
    for form in Y, Y > 0, csr_matrix(Y):
        assert model.score(X, form) == right.all(axis=1).mean()
    with pytest.raises(ValueError, match="its columns"):
        MLPClassifier().partial_fit(X, Y, classes=[7, 8, 9])
    with pytest.raises(ValueError, match="n_pieces"):
        MLPClassifier(n_pieces=5).fit(X, Y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_fit_reads_leftover_memory(rng, solver, monkeypatch):
    X, y = rng.normal(size=(203, 41)), rng.normal(size=203)
    model = MLPRegressor((30, 5), "prelu", solver=solver, max_iter=3, random_state=0)
    true = model.fit(X, y).predict(X)
    monkeypatch.setattr(_trainer, "aligned_empty", lambda shape, kind: np.full(shape, np.nan, kind))
    assert_array_equal(model.fit(X, y).predict(X), true)
