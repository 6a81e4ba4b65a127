import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from fastpr.neural import (
    ContinuousHopfield,
    HeteroAssociator,
    Hopfield,
    MLPClassifier,
    MLPRegressor,
    Perceptron,
)
from tests import dirty

NAMES = list("abcd")


@pytest.fixture
def unconverged():
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_the_forward_pass_is_within_rounding_of_the_exact_one(rng, kind):
    X = dirty.rows(kind, 40, 4)
    coefs = [rng.normal(size=shape) for shape in [(4, 5), (5, 1)]]
    biases = [rng.normal(size=size) for size in (5, 1)]
    model = MLPRegressor(5).set_weights(coefs, biases)
    with dirty.precise():
        hidden = np.maximum(dirty.exact(X) @ dirty.exact(coefs[0]) + dirty.exact(biases[0]), 0)
        true = dirty.rounded(hidden @ dirty.exact(coefs[1]) + dirty.exact(biases[1]))
    sizes = (1 + abs(X) @ abs(coefs[0])) @ abs(coefs[1])
    assert (abs(model.outputs(X) - true) <= 8 * np.finfo(float).eps * sizes).all()


@pytest.mark.parametrize("kind", dirty.KINDS)
@pytest.mark.parametrize("solver", ["adam", "lbfgs", "gdx", "lm"])
def test_training_is_finite_and_reports_its_true_loss(unconverged, kind, solver):
    X, y = dirty.labelled(kind, 60, 3)
    model = MLPRegressor(3, "tanh", solver=solver, alpha=0, max_iter=5, random_state=0).fit(X, y)
    error = np.square(model.predict(X) - y).mean()
    assert np.isfinite(error)
    if solver != "adam":  # whose loss is a mean over the epoch
        assert_allclose(model.loss_ * (2 if solver == "lbfgs" else 1), error, rtol=1e-6)


@pytest.mark.parametrize("network", [MLPClassifier, MLPRegressor])
def test_training_that_ends_far_above_a_constant_says_so(network):
    X, y = dirty.labelled("timestamps", 200, 3)
    with pytest.warns(ConvergenceWarning, match="standardise"):
        network(3, tol=1e20, random_state=0).fit(X, y)


def test_a_float32_sum_that_overflows_midway_keeps_its_sign(unconverged):
    model = MLPRegressor(1, "tanh", max_iter=1).fit(np.eye(3, dtype=np.float32), [0, 1, 2])
    model.coefs_ = [np.float32([[2], [-1.5], [-1.5]]), np.float32([[1]])]
    model.intercepts_ = [np.float32([0]), np.float32([0])]
    found = model.predict(np.full((1, 3), np.finfo(np.float32).min))
    assert (found.tolist(), found.dtype) == ([1], np.float32)


def test_large_integers_are_refused_in_training_and_exact_in_predictions():
    small, large = dirty.large_integers(30, 3)
    y = small[:, 0] > 0
    for table in dirty.containers(large).values():
        for model in Perceptron(), MLPClassifier():
            with pytest.raises(ValueError, match=r"column 0.* subtract"):
                model.fit(table, y)
    with pytest.raises(ValueError, match="of y has integers"):
        MLPRegressor().fit(small, large[:, 0])
    bias = [-float(dirty.NANOSECONDS)]
    network = MLPRegressor(()).set_weights([[[1], [0], [0]]], [bias])
    unit = Perceptron().fit(np.eye(3), [0, 1, 1])
    unit.coef_, unit.intercept_ = [[1, 0, 0]], bias
    assert_array_equal(network.predict(large), small[:, 0] + 77)
    assert_array_equal(unit.decision_function(large), small[:, 0] + 77)


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_the_perceptron_follows_the_exact_rule_or_refuses(unconverged, kind):
    X, y = dirty.labelled(kind, 60, 3)
    model = Perceptron(max_iter=2, shuffle=False)
    if kind in ("fill_in_one_column", "fill_in_cells"):
        with pytest.raises(ValueError, match="corrections round away"):
            model.fit(X, y)
        return
    with dirty.precise():
        rows = dirty.exact(np.c_[X, np.ones(60)])
        weights = 0 * rows[0]
        for row, target in 2 * list(zip(rows, y.tolist(), strict=True)):
            weights += (target - int(weights @ row > 0)) * row
    found = np.c_[model.fit(X, y).coef_, model.intercept_][0]
    assert (abs(found - dirty.rounded(weights)) <= 1e-13 * abs(np.c_[X, y]).max(axis=0)).all()


def test_the_perceptron_may_separate_rows_by_their_fill_values(rng):
    X = np.abs(rng.normal(size=(40, 2)))
    X[::2, 0] = dirty.NETCDF_FILL
    X[1::2, 0] *= -1
    assert Perceptron(random_state=0).fit(X, np.arange(40) % 2).converged_


def test_the_perceptrons_weights_are_aligned_by_label(unconverged, rng):
    X = pd.DataFrame(rng.normal(size=(30, 4)), columns=NAMES)
    y = np.resize(list("xyz"), 30)
    coef = pd.DataFrame(rng.normal(size=(3, 4)), list("xyz"), NAMES)
    biases = pd.Series([1.0, 2, 3], list("xyz"))
    plain = Perceptron(max_iter=1, shuffle=False).fit(X, y, coef.to_numpy(), biases.to_numpy())
    model = Perceptron(max_iter=1, shuffle=False).fit(X, y, coef.iloc[::-1, ::-1], biases[::-1])
    assert_array_equal(model.decision_function(X), plain.decision_function(X))
    model.coef_, model.intercept_ = coef.iloc[::-1, ::-1], biases[::-1]
    assert_allclose(model.decision_function(X), X @ coef.T + biases)


def test_a_networks_assigned_attributes_are_used_or_refused(unconverged):
    X, y = dirty.labelled("repeats", 40, 2)
    model = MLPClassifier(3, "prelu", max_iter=2, random_state=0).fit(X, y.astype(object))
    assert model.score(X, y.astype(object)) == model.score(X, y)
    posteriors = model.outputs(X)
    model.out_activation_ = "identity"
    assert_allclose(1 / (1 + np.exp(-model.outputs(X))), posteriors)
    model.coefs_[1][:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).outputs(X), model.intercepts_[1][0])
    model.slopes_ = [np.ones(2), np.ones(0)]
    with pytest.raises(ValueError, match="slopes_"):
        model.predict(X)


def symmetric(values):
    return np.triu(values, 1) + np.triu(values, 1).T


GIANT_WEIGHTS = {
    "one": {(2, 9): dirty.NETCDF_FILL},
    "moderate": {(2, 9): 1e13},
    "graded": {(2, 9): dirty.NETCDF_FILL, (2, 11): 1e20, (2, 12): -1e15},
    "every_unit": {(unit, unit + 12): 1e20 for unit in range(12)},
}


@pytest.mark.parametrize(
    "kind", [kind for kind in dirty.KINDS if "fill" not in kind] + list(GIANT_WEIGHTS)
)
@pytest.mark.parametrize("spins", [[-1, 1], [-1, 0, 0, 1]])
def test_a_sweep_of_given_weights_equals_the_exact_one(rng, kind, spins):
    weights = symmetric(dirty.rows("repeats" if kind in GIANT_WEIGHTS else kind, 24, 24))
    for pair, weight in GIANT_WEIGHTS.get(kind, {}).items():
        weights[pair] = weights[pair[::-1]] = weight
    cues = rng.choice(spins, (200, 24))
    found = Hopfield(max_sweeps=1).set_weights(weights).recall(cues, details=True).states
    with dirty.precise():
        for unit, row in enumerate(dirty.exact(weights)):
            fields = dirty.rounded(cues.astype(object) @ row)
            cues[:, unit] = np.where(fields == 0, cues[:, unit], np.sign(fields))
    assert_array_equal(found, cues)


def test_giant_weights_hide_neither_fields_nor_asymmetry(rng):
    weights = symmetric(rng.normal(size=(12, 12)))
    weights[0, 1] = weights[1, 0] = 1e20
    lopsided = weights.copy()
    lopsided[4, 5] += 1
    with pytest.raises(ValueError, match="symmetric"):
        Hopfield().set_weights(lopsided)
    with pytest.raises(ValueError, match="unit 0 has a threshold"):
        Hopfield(thresholds=1e20).set_weights(weights)
    weights[0, 2] = weights[2, 0] = 1e20
    with pytest.raises(ValueError, match="unit 0 has weights"):
        Hopfield().set_weights(weights)
    ring = np.roll(np.eye(12), 1, axis=0)
    with pytest.raises(ValueError, match="unit 0 has weights"):
        Hopfield().set_weights(np.where(ring + ring.T, 1e20, weights))


def test_the_rounding_of_zero_weights_is_no_field(rng):
    ring = np.roll(np.eye(12), 1, axis=0)
    memory = Hopfield(max_sweeps=1, update="sync")
    memory.set_weights(ring + ring.T + 1e-17 * symmetric(rng.normal(size=(12, 12))))
    cue = np.tile([1, 1, -1, -1], 3)
    assert_array_equal(memory.recall(cue), cue)


@pytest.mark.parametrize("kind", [Hopfield, HeteroAssociator])
def test_a_memory_refuses_fill_values_and_changes_that_it_would_ignore(rng, kind):
    patterns = rng.choice([-1, 1], (2, 8))
    memory = kind().fit(patterns, patterns)
    with pytest.raises(ValueError, match="must hold"):
        memory.recall(np.where(patterns > 0, 2**32 + 1, -1))
    with pytest.raises(ValueError, match="read-only"):
        memory.weights_[0] = 0
    with pytest.raises(ValueError, match="fit it again"):
        memory.set_params(rule="projection").recall(patterns)


def test_units_are_aligned_by_label(rng):
    weights = pd.DataFrame(symmetric(rng.normal(size=(4, 4))), NAMES, NAMES)
    levels = pd.Series(rng.normal(size=4), NAMES)
    state = pd.Series([1, -1, -1, -1], NAMES)
    true = -state @ weights @ state / 2 + levels @ state
    memory = Hopfield(thresholds=levels[::-1]).set_weights(weights[::-1])
    assert_allclose(memory.energy(state[::-1]), true)
    plain = ContinuousHopfield(weights.to_numpy(), levels.to_numpy(), activation="tanh")
    labelled = ContinuousHopfield(weights[::-1], levels[::-1], activation="tanh")
    assert_allclose(labelled.energy(state[::-1] / 2), plain.energy(state.to_numpy() / 2))
    with pytest.raises(ValueError, match="entries of thresholds"):
        memory.set_params(thresholds=levels.set_axis(list("abcz"))).recall(state)
