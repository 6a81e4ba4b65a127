"""The associative memories, against their definitions."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastpr
from fastpr.neural import ContinuousHopfield, HeteroAssociator, Hopfield
from fastpr.plot._memories import recall as plot_recall

RULES = ["hebb", "projection", "storkey"]
pytestmark = pytest.mark.filterwarnings("ignore:.*holds only 0 and 1")


def spins(rng, *shape):
    return rng.choice([-1, 1], shape)


def flipped(rng, patterns, share):
    return np.where(rng.random(patterns.shape) < share, -patterns, patterns)


def symmetric(rng, n):
    upper = np.triu(rng.standard_normal((n, n)), 1)
    return upper + upper.T


def oracle_weights(rule, X):
    n = X.shape[1]
    if rule != "storkey":
        W = X.T @ X / n if rule == "hebb" else X.T @ np.linalg.pinv(X.T, 1e-10)
        return W * (1 - np.eye(n))
    W = np.zeros((n, n))
    for x in X:
        h = (W @ x)[:, None] - W * x  # h[i, j] leaves out units i and j
        W = (W + (np.outer(x, x) - x[:, None] * h.T - h * x) / n) * (1 - np.eye(n))
    return W


def oracle_recall(W, thresholds, cue, update):
    """Every state from the cue to the one that repeats."""
    path = [cue.astype(float)]
    while not any(np.array_equal(path[-1], earlier) for earlier in path[-3:-1]):
        state = path[-1].copy()
        for unit in range(len(W)):
            field = W[unit] @ (state if update == "async" else path[-1]) - thresholds[unit]
            state[unit] = np.sign(field) if abs(field) > 1e-11 else state[unit]
        path.append(state)
    return np.array(path)


@pytest.mark.parametrize("update", ["async", "sync"])
@pytest.mark.parametrize("rule", [*RULES, "given"])
@pytest.mark.parametrize(
    ("n", "p", "q"), [(1, 1, 2), (2, 1, 9), (6, 4, 40), (8, 20, 9), (33, 7, 35), (70, 37, 17)]
)
def test_recall_follows_the_oracle_step_by_step(rng, rule, update, n, p, q):
    X, cues = spins(rng, p, n), rng.choice([-1, 0, 1], (q, n), p=[0.4, 0.2, 0.4])
    W = symmetric(rng, n) if rule == "given" else oracle_weights(rule, X)
    for thresholds in (np.zeros(n), rng.integers(-2, 3, n) / n):
        model = Hopfield("hebb" if rule == "given" else rule, update, thresholds=thresholds)
        model = model.set_weights(W) if rule == "given" else model.fit(X)
        np.testing.assert_allclose(model.weights_, W, atol=1e-12)
        found = model.recall(cues, details=True)
        np.testing.assert_array_equal(model.recall(cues), found.states)
        for cue, state, n_sweeps, converged, cycled, trace in zip(cues, *found, strict=True):
            path = oracle_recall(W, thresholds, cue, update)
            np.testing.assert_array_equal(state, path[-1])
            assert n_sweeps == len(path) - 1
            assert converged == np.array_equal(path[-1], path[-2]) != cycled
            energies = path @ thresholds - ((path @ W) * path).sum(axis=1) / 2
            padded = np.pad(energies, (0, len(trace) - len(path)), "edge")
            np.testing.assert_allclose(trace, padded, atol=1e-10)
        np.testing.assert_array_equal(model.energy(found.states), found.energies[:, -1])


@given(st.sampled_from(RULES), st.integers(1, 40), st.integers(1, 45), st.integers(0, 999))
def test_energy_falls_with_every_asynchronous_change(rule, n, p, seed):
    rng = np.random.default_rng(seed)
    X = spins(rng, p, n)[rng.integers(p, size=p)]
    model = Hopfield(rule, order="random", random_state=seed).fit(X)
    found = model.recall(spins(rng, 20, n), details=True)
    assert found.converged.all()
    drops = -np.diff(found.energies)
    np.testing.assert_array_equal(
        np.sign(drops), np.arange(len(drops.T)) < found.n_sweeps[:, None] - 1
    )
    assert (found.states * (found.states @ model.weights_) > -1e-9).all()


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_field_that_is_zero_but_for_rounding_keeps_the_state(scale):
    W = np.zeros((4, 4))
    W[0, 1:], W[1:, 1:] = [0.1, 0.2, -0.3], 1 - np.eye(3)
    cues = np.array([[-1, 1, 1, 1], [1, -1, -1, -1]])
    np.testing.assert_array_equal(Hopfield().set_weights((W + W.T) * scale).recall(cues), cues)


def test_patterns_that_span_everything_leave_every_state_fixed(rng):
    cues = spins(rng, 50, 120)
    model = Hopfield("projection").fit(spins(rng, 120, 120))
    np.testing.assert_array_equal(model.recall(cues), cues)


@pytest.mark.parametrize("update", ["async", "sync"])
@pytest.mark.parametrize("n", [2**15 - 1, 2**15, 70_001])
def test_overlaps_do_not_wrap(rng, n, update):
    X = spins(rng, 3, n)
    both = np.vstack([X, -X])
    model = Hopfield("hebb", update).fit(X)
    np.testing.assert_array_equal(model.recall(flipped(rng, both, 0.2)), both)
    exact = Fraction(3 * n - int(((X @ X[0]) ** 2).sum()), 2 * n)
    assert model.energy(X[0]) == float(exact)


def test_capacity_follows_the_theory(rng):
    def wrong(rule, load):
        X = spins(rng, round(load * 1000), 1000)
        return Hopfield(rule, max_sweeps=500).fit(X).recall(X[:64]) != X[:64]

    assert not wrong("hebb", 1 / (4 * np.log(1000))).any()
    assert wrong("hebb", 1 / (2 * np.log(1000))).any(axis=1).mean() < 0.25
    assert 0 < wrong("hebb", 0.12).mean() < 0.016
    assert wrong("hebb", 0.2).mean() > 0.2
    assert wrong("storkey", 1 / np.sqrt(2 * np.log(1000))).mean() < 1e-3
    assert wrong("storkey", 0.6).mean() > 0.1
    assert not wrong("projection", 0.9).any()


@pytest.mark.parametrize("rule", ["hebb", "storkey"])
def test_stochastic_updates_sample_boltzmanns_distribution(rng, rule):
    model = Hopfield(rule, thresholds=[0.2, 0, -0.3, 0], temperature=0.8, max_sweeps=30)
    model.set_params(random_state=0).fit(spins(rng, 3, 4))
    states = np.array(list(itertools.product([-1, 1], repeat=4)))
    odds = np.exp(-model.energy(states) / 0.8)
    codes = (model.recall(np.ones((40_000, 4))) > 0) @ [8, 4, 2, 1]
    np.testing.assert_allclose(np.bincount(codes) / 40_000, odds / odds.sum(), atol=0.008)


@pytest.mark.parametrize("rule", RULES)
def test_noise_depends_only_on_the_seed_and_the_row(rng, rule):
    model = Hopfield(rule, order="random", temperature=[2, 1, 0.5], random_state=1)
    cues = spins(rng, 300, 200)
    found = model.fit(spins(rng, 9, 200)).recall(cues, details=True)
    assert found.converged.all()
    assert found.n_sweeps.min() > 3
    with fastpr.threads(1):
        np.testing.assert_array_equal(model.recall(cues[:77]), found.states[:77])
    assert (model.set_params(random_state=2).recall(cues) != found.states).any()


def test_every_form_of_input(rng):
    X = spins(rng, 3, 70)
    cues, hidden = flipped(rng, X, 0.1), rng.random(X.shape) < 0.3
    forms = [list, np.asfortranarray, lambda a: a > 0]
    forms += [lambda a, kind=kind: a.astype(kind) for kind in ("i1", "i4", "f2", "f4", ">f8")]
    for form in forms:
        np.testing.assert_array_equal(Hopfield().fit(form(X)).recall(form(cues)), X)
    model = pickle.loads(saved := pickle.dumps(Hopfield().fit(X)))
    assert b"neural._" not in saved
    for values in (cues > 0, np.where(hidden, np.nan, cues)):
        masked = np.ma.array(values, mask=hidden)
        np.testing.assert_array_equal(model.energy(masked), model.energy(cues * ~hidden))
    assert model.recall(cues[0].astype("f4")).dtype == np.float32
    assert model.recall(cues[0], details=True).states.shape == (70,)
    assert model.recall(cues[:0]).shape == (0, 70)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Hopfield().fit([[0, 1]]), "convert 0/1 patterns"),
        (lambda: Hopfield().fit([[1, np.nan]]), "nan at row 0, column 1"),
        (lambda: Hopfield().fit(np.ones((0, 2))), "no rows"),
        (lambda: Hopfield().fit(np.ones((2, 2, 2))), "reshape"),
        (lambda: Hopfield().fit([[1, -1]]).recall([[1, 2]]), "2 at row 0"),
        (lambda: Hopfield().fit([[1, -1]]).recall([[1]]), "1 units"),
        (lambda: Hopfield("oja").fit([[1]]), "rule"),
        (lambda: Hopfield(update="sync", order="random").fit([[1]]), "order"),
        (lambda: Hopfield(temperature=-1).fit([[1]]), "temperature"),
        (lambda: Hopfield(temperature=[1, 1], max_sweeps=1).fit([[1]]), "max_sweeps"),
        (lambda: Hopfield(thresholds=[1, 2]).fit([[1]]), "thresholds"),
        (lambda: Hopfield(thresholds=np.inf).fit([[1]]), "infinity"),
        (lambda: Hopfield().set_weights([[0, 1], [2, 0]]), "symmetric"),
        (lambda: Hopfield().set_weights([[1]]), "diagonal"),
        (lambda: Hopfield().set_weights([[0, 1]]), "square"),
        (lambda: HeteroAssociator().fit([[1], [-1]], [1, -1]), "pair up"),
        (lambda: ContinuousHopfield([[0]]).relax([-0.5]), "from 0 to 1"),
        (lambda: ContinuousHopfield([[0]]).relax([np.nan]), "NaN"),
        (lambda: ContinuousHopfield([[0]], width=0).relax([0.5]), "width"),
        (lambda: ContinuousHopfield([[0]], step=2).relax([0.5]), "step"),
        (lambda: plot_recall([[1, 1]], [[1, 1]], (3, 1)), "shape"),
        (lambda: plot_recall([[1], [1]], [[1]]), "rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_warnings_and_limits():
    with pytest.raises(NotFittedError):
        Hopfield().recall([1])
    with pytest.raises(MemoryError, match="Storkey"):
        Hopfield("storkey").fit(np.ones((1, 10**6), bool))
    with pytest.warns(UserWarning, match="0 means unknown"):
        Hopfield().fit([[1, -1]]).recall([1, 0])
    with pytest.warns(ConvergenceWarning, match="max_sweeps"):
        Hopfield(max_sweeps=1).fit([[1, -1]]).recall([1, 1])
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        ContinuousHopfield([[-1]], max_steps=1).relax([0.9])


@pytest.mark.parametrize("rule", ["hebb", "projection"])
@pytest.mark.parametrize(("n_in", "n_out", "p"), [(4, 70, 2), (6, 3, 11), (100, 33, 9), (1, 1, 1)])
def test_the_associator_equals_its_oracle(rng, rule, n_in, n_out, p):
    X, Y, cues = spins(rng, p, n_in), spins(rng, p, n_out), rng.integers(-1, 2, (50, n_in))
    W = Y.T @ X / n_in if rule == "hebb" else Y.T @ np.linalg.pinv(X.T, 1e-10)
    model = HeteroAssociator(rule).fit(X, Y)
    np.testing.assert_allclose(model.weights_, W, atol=1e-12)
    np.testing.assert_array_equal(model.recall(cues), np.sign((cues @ W.T).round(10)))


@pytest.mark.parametrize(
    ("activation", "centre", "radius"), [("sigmoid", 0.5, 0.5), ("tanh", 0, 1)]
)
def test_the_continuous_network_takes_the_oracles_steps(rng, activation, centre, radius):
    W, inputs, u = symmetric(rng, 13), rng.standard_normal(13), rng.standard_normal((19, 13)) / 3
    starts = centre + radius * np.tanh(u / 0.7)
    model = ContinuousHopfield(W, inputs, activation=activation, width=0.7, tau=2, step=0.05)
    for _ in range(30):
        u = u + 0.05 * (-u / 2 + (centre + radius * np.tanh(u / 0.7)) @ W + inputs)
    found = model.set_params(max_steps=30).relax(starts, details=True)
    np.testing.assert_allclose(found.states, centre + radius * np.tanh(u / 0.7), atol=1e-12)
    assert (found.n_steps == 30).all()
    assert not found.converged.any()

    nudges = 1e-6 * np.eye(13)
    slope = (model.energy(starts[0] + nudges) - model.energy(starts[0] - nudges)) / 2e-6
    potentials = 0.7 * np.arctanh((starts[0] - centre) / radius)
    np.testing.assert_allclose(slope, potentials / 2 - W @ starts[0] - inputs, atol=1e-6)

    model.set_params(step=None)
    path = [model.set_params(max_steps=k).relax(starts, details=True).states for k in range(1, 40)]
    assert np.diff([model.energy(states) for states in [starts, *path]], axis=0).max() < 1e-12
    ends = model.set_params(max_steps=10**5).relax(starts)
    at_rest = centre + radius * np.tanh(2 * (ends @ W + inputs) / 0.7)
    np.testing.assert_allclose(ends, at_rest, atol=1e-5)
    np.testing.assert_array_equal(model.relax(starts[7]), ends[7])


def test_the_salesman_gets_valid_and_short_tours(rng):
    cities, same = rng.random((7, 2)), np.eye(7)
    distances = np.linalg.norm(cities[:, None] - cities, axis=2)
    W = -np.kron(same, 1 - same) - np.kron(1 - same, same)
    W -= 0.7 * np.kron(distances / distances.max(), np.roll(same, 1, 0) + np.roll(same, -1, 0))
    grids = ContinuousHopfield(W, 1.2).relax(rng.uniform(0, 0.2, (64, 49))).reshape(-1, 7, 7) > 0.5
    valid = grids[(grids.sum(axis=1) == 1).all(axis=1) & (grids.sum(axis=2) == 1).all(axis=1)]

    def shortest(tours):
        return distances[tours, np.roll(tours, 1, axis=1)].sum(axis=1).min()

    assert len(valid) > 32
    every_tour = np.array(list(itertools.permutations(range(7))))
    assert shortest(valid.argmax(axis=1)) < 1.05 * shortest(every_tour)


@pytest.mark.usefixtures("figures")
def test_the_plot_puts_each_cue_beside_its_recall():
    cue = np.ma.array([True, False, True, True], mask=[0, 0, 1, 0])
    left, right = plot_recall(cue, [1, -1, -1, 1]).images
    assert left.get_array().tolist() == [[1, -1], [0, 1]]
    assert right.get_array().tolist() == [[1, -1], [-1, 1]]
    assert left.get_extent()[1] < right.get_extent()[0]


@pytest.mark.parametrize("update", ["sync", "async"])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_fields_too_small_for_the_screen_still_decide(rng, update, scale):
    """Large weights cancel in pairs, and leave the decision to weights a billion times smaller."""
    large, small = rng.normal(size=(2, 35, 35))
    W = (
        np.kron(large + large.T, [[1, -1], [-1, 1]])
        + np.kron(small + small.T, np.ones((2, 2))) / 1e9
    )
    W *= np.kron(1 - np.eye(35), np.ones((2, 2)))
    cues = rng.choice([-1.0, 1.0], (40, 35)).repeat(2, axis=1)
    expected = np.sign(cues @ W) if update == "sync" else cues.copy()
    for unit in range(70 * (update == "async")):
        expected[:, unit] = np.sign(expected @ W[unit])
    model = Hopfield(update=update, max_sweeps=1).set_weights(W * scale)
    np.testing.assert_array_equal(model.recall(cues, details=True).states, expected)


@pytest.mark.parametrize("density", [0.02, 0.2, 1])
def test_a_start_relaxes_alike_alone_and_among_many(rng, density):
    W = np.triu(rng.normal(size=(45, 45)) * (rng.random((45, 45)) < density), 1)
    network, starts = ContinuousHopfield(W + W.T, 0.1, width=0.5), rng.random((33, 45))
    together = network.relax(starts, details=True)
    assert together.converged.all()
    v = together.states
    np.testing.assert_allclose(v, (1 + np.tanh((v @ (W + W.T) + 0.1) / 0.5)) / 2, atol=1e-5)
    for row in 0, 32:
        alone = network.relax(starts[row], details=True)
        np.testing.assert_array_equal(alone.states, v[row])
        assert alone.n_steps == together.n_steps[row]


def test_storkey_refuses_weights_that_leave_no_room_for_sums(rng):
    with pytest.raises(OverflowError, match="far too many"):
        Hopfield("storkey").fit(rng.choice([-1, 1], (9200, 8)))


@pytest.mark.parametrize("share", [1, 0.05])
def test_threads_share_one_start(rng, share):
    W = symmetric(rng, 1001) * (rng.random((1001, 1001)) < share)
    W, start = W + W.T, rng.random(1001)
    network = ContinuousHopfield(W, width=2, step=0.01, max_steps=9, activation="tanh")
    found, u = network.relax(start, details=True).states, 2 * np.arctanh(start)
    for _ in range(9):
        u += 0.01 * (W @ np.tanh(u / 2) - u)
    np.testing.assert_allclose(found, np.tanh(u / 2), atol=1e-12)
    with fastpr.threads(1):
        assert (network.relax(start, details=True).states == found).all()


@pytest.mark.parametrize("n", [2, 8, 13, 33])
def test_given_weights_in_every_shape(rng, n):
    W = symmetric(rng, n) * (1 + 1e-10 * rng.random((n, n)))
    assert (Hopfield().set_weights(W).weights_ == (W + W.T) / 2).all()
    W[-1, n // 2 - 1] += 0.01
    with pytest.raises(ValueError, match="symmetric"):
        Hopfield().set_weights(W)
