"""The class moments, and the discriminants that are evaluated on tiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from fastpr._core import blocks
from fastpr._core import discriminants as d
from fastpr._core.checks import frozen
from fastpr._core.class_moments import class_moments, merge_moments
from fastpr._core.gaussians import gaussian_model
from fastpr._core.measured import resolved_moments
from fastpr._core.outer import lower_gram
from tests import class_oracles as oracle

KINDS = ["full", "pooled", "diagonal"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_rows", "width"), [(9, 1), (700, 17), (40_000, 7), (400, 261)])
def test_moments_of_every_shape(rng, kind, n_rows, width):
    X, y = rng.normal(size=(n_rows, width)), np.arange(n_rows) % 3
    weights = rng.integers(3, size=n_rows) + (np.arange(n_rows) < 6)
    found = class_moments(X, kind, y, 4, weights)
    groups = [X[y == label].repeat(weights[y == label], axis=0) for label in range(3)]
    scatters = np.array([(g - g.mean(0)).T @ (g - g.mean(0)) for g in groups])
    true = {"full": scatters, "pooled": [scatters.sum(0)], "diagonal": scatters.diagonal(0, 1, 2)}
    assert_allclose(found.weights, [*map(len, groups), 0])
    assert_allclose(found.means[:3], [g.mean(axis=0) for g in groups], atol=1e-13)
    assert_allclose(found.scatters[:3], true[kind], atol=1e-9)


def test_an_offset_costs_no_digit_and_a_constant_has_no_scatter(rng):
    X, y = rng.integers(9, size=(50_000, 3)) * [1.0, 1, 0] + [0, 0, 0.1], np.arange(50_000) % 2
    near = class_moments(X, "full", y, 2)
    far = class_moments(X + np.array([1e15, 0, 0]), "full", y, 2)
    assert_allclose(far.scatters, near.scatters, rtol=1e-12)
    assert_allclose(far.centred(far.shares)[1], near.centred(near.shares)[1], rtol=1e-9)
    assert not far.scatters[:, 2].any()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_are_scaled_and_still_merge(rng, unit):
    X = rng.normal(size=(60, 2)) * np.repeat([1, 100], 30)[:, None]
    found = merge_moments(*(class_moments(half * unit, "pooled") for half in np.split(X, 2)))
    assert_allclose(found.scatters[0] / (found.scale * unit) ** 2, np.cov(X.T) * 59)


@pytest.mark.parametrize("shape", [(1, 5), (17, 300), (140, 150)])
def test_the_gram_matrix_of_every_shape(rng, shape):
    X, (origin, offset) = rng.normal(size=shape), rng.normal(size=(2, shape[1]))
    gaps = X - origin - offset
    assert_allclose(np.tril(lower_gram(frozen(X), origin, offset) - gaps @ gaps.T), 0, atol=1e-10)


@pytest.mark.parametrize(("n_rows", "width", "count"), [(1, 1, 1), (33, 19, 10), (70, 3, 21)])
def test_linear_discriminants_of_every_shape(rng, n_rows, width, count):
    X, W, b = (rng.normal(size=size) for size in ((n_rows, width), (count, width), count))
    model, true = d.linear(X[0], W, b), (X - X[0]) @ W.T + b
    assert_allclose(d.evaluate(model, X), true, atol=1e-13)
    assert_array_equal(d.evaluate(model, X, d.LABELS), true.argmax(axis=1))
    assert_allclose(d.evaluate(model, X, d.LOG_POSTERIORS), log_softmax(true, axis=1), atol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [1, 11])
def test_gaussian_posteriors_of_every_shape(rng, kind, width):
    X, y = oracle.classes(rng, 203, width, 5)
    priors, means, covariances = oracle.moments(X, y)
    covariances = {
        "full": covariances,
        "pooled": [oracle.scatters(X, y)[0]] * 5,
        "diagonal": covariances * np.eye(width),
    }[kind]
    model = gaussian_model(resolved_moments(X, kind, y, 5), priors, kind)[0].model()
    true = oracle.posteriors(X, priors, means, covariances)
    assert_allclose(d.evaluate(model, X, d.POSTERIORS), true, atol=1e-11)


@pytest.mark.parametrize("kind", ["full", "pooled"])
@pytest.mark.parametrize(("n_rows", "width"), [(2, 48), (255, 49), (700, 81), (3001, 130)])
@pytest.mark.parametrize("reach", [1, 255, 4095, 4096, 40_000])
def test_whole_numbers_give_the_scatters_of_exact_arithmetic(rng, kind, n_rows, width, reach):
    whole = rng.integers(-reach, reach + 1, (n_rows, width))
    whole[:, :2] = reach * (-1) ** np.arange(n_rows)[:, None]  # the most that a sum can reach
    whole[:, 2], whole[1:, 3], y = 7, 1, np.arange(n_rows) * 2 // n_rows
    X = whole + 1e9
    X[n_rows // 2, 40] += 0.5  # this chunk of this panel is not whole
    halves, expected = (2 * (X - 1e9)).astype(np.int64), []
    for rows in halves[y == 0], halves[y == 1]:
        sums = rows.sum(axis=0)
        expected.append((len(rows) * (rows.T @ rows) - np.outer(sums, sums)) / len(rows) / 4)
    expected = np.array(expected if kind == "full" else [sum(expected)])
    found, spreads = class_moments(X, kind, y, 2).scatters, np.sqrt(expected.diagonal(0, 1, 2))
    assert (abs(found - expected) <= 1e-13 * spreads[:, None] * spreads[..., None]).all()
    assert (found == found.swapaxes(1, 2)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_rows", "width"), [(20_001, 1), (3001, 13), (301, 81), (90_001, 12)])
@pytest.mark.parametrize("reach", [255, 2**40, 2**63 - 1])
def test_whole_numbers_read_in_place_give_the_bits_of_floats(rng, kind, n_rows, width, reach):
    X, y = rng.integers(-reach, reach, (n_rows, width)), np.arange(n_rows) % 3
    found, expected = (class_moments(rows, kind, y, 3) for rows in (X, X.astype(float)))
    for part, true in zip(found, expected, strict=True):
        assert_array_equal(part, true)


def test_integers_beyond_one_block_are_split(rng, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 411)
    monkeypatch.setattr("fastpr._core.class_moments._MOST_DIRECT", 0)
    X = rng.integers(-(2**40), 2**40, (3001, 13))
    found, expected = (class_moments(rows, "full") for rows in (X, X.astype(float)))
    assert_array_equal(found.scatters, expected.scatters)
    assert_allclose(found.scatters[0] / len(X), np.cov(X.T, bias=True), rtol=1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_among_whole_numbers_is_named(rng, bad):
    X = rng.integers(0, 9, (300, 64)).astype(float)
    X[200, 17] = bad
    with pytest.raises(ValueError, match="row 200, column 17"):
        class_moments(X, "pooled")


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("count", range(1, 10))
def test_linear_outputs_of_every_shape(rng, dtype, count):
    for n_rows, width in *((61 + i, i) for i in range(1, 10)), (19, 8), (41, 29), (3001, 45):
        X = (rng.normal(size=(n_rows, width)) * 99).astype(dtype)
        centre, weights = rng.normal(size=width), rng.normal(size=(count, width))
        model = d.linear(centre, weights, np.arange(count))
        found = d.evaluate(model, X)
        assert_allclose(found, (X - centre) @ weights.T + np.arange(count), atol=1e-10)
        assert_array_equal(d.evaluate(model, X[5:6]), found[5:6])
        assert_array_equal(d.evaluate(model, X, d.LABELS), found.argmax(axis=1))
        if dtype == "f4":
            narrow = d.linear(centre, weights, np.arange(count), X.dtype)
            assert_allclose(d.evaluate(narrow, X, dtype=X.dtype), found, atol=1e-2)
