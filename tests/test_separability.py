import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastpr.features import error_bounds, pairwise_separability, separability
from fastpr.features._classes import NAMES
from fastpr.features._forms import DENSITY_FORMS, SCATTER_FORMS
from tests import class_oracles as oracle

TWO_GAUSSIANS = [[-1], [1], [0], [4]], [0, 0, 1, 1]  # N(0, 1) and N(2, 4)
INVARIANT = [*SCATTER_FORMS, *DENSITY_FORMS, "entropy"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("width", "priors"), [(5, [0.3, 0.7]), (2, None), (9, [0.1, 0.2, 0.3, 0.4])]
)
def test_criteria_equal_their_definitions(rng, name, width, priors):
    X, y = oracle.classes(rng, 200, width, len(priors or "abc"))
    options = {"priors": priors} | ({"s": 0.3} if name == "chernoff" else {})
    assert_allclose(separability(X, y, name, **options), oracle.separability(X, y, name, **options))


def test_the_worked_example():
    found = [separability(*TWO_GAUSSIANS, name) for name in ("bhattacharyya", "divergence")]
    found.append(separability(*TWO_GAUSSIANS, "chernoff", s=0.3))
    assert_allclose(found, [0.311572, 3.625, 0.334035], atol=1e-6)
    lower, upper = error_bounds(*TWO_GAUSSIANS)
    assert 0.15 < lower < 0.226694 < upper < np.exp(-0.334035) / 2


@pytest.mark.parametrize("name", DENSITY_FORMS)
def test_the_table_of_pairs(rng, name):
    (X, y), s = oracle.classes(rng), {"s": 0.2} if name == "chernoff" else {}
    pairs = pairwise_separability(X[:, [*range(8), 0]], np.array(list("abc"))[y], name, **s)
    each = list(zip(*oracle.moments(X, y)[1:], strict=True))
    true = [[oracle.distance(name, a - b, A, B, **s) for b, B in each] for a, A in each]
    assert_allclose(pairs.table, true, atol=1e-10)
    assert pairs.classes.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_bounds_hold_the_bayes_error(rng, n_classes):
    X, y = oracle.classes(rng, 20_000, 4, n_classes)
    lower, upper = error_bounds(X, y)
    assert 0 < lower < 1 - oracle.posteriors(X, *oracle.moments(X, y)).max(axis=1).mean() < upper


@given(st.sampled_from(INVARIANT), st.integers(0, 99), st.sampled_from([1e-200, 1e-9, 1, 1e200]))
def test_units_offsets_and_redundant_columns_change_nothing(name, seed, unit):
    X, y = oracle.classes(np.random.default_rng(seed), 90, 4)
    more = np.column_stack([X[:, 1], X + 1e3, X[:, 0] - 3 * X[:, 2], np.full(90, 0.1)]) * unit
    assert_allclose(separability(more, y, name), separability(X, y, name), rtol=1e-7)


@pytest.mark.parametrize("name", ["fisher", "divergence", "entropy", "scatter_ratio"])
def test_weights_are_copies_and_dask_agrees(rng, name):
    (X, y), weights = oracle.classes(rng), rng.integers(3, size=300)
    true = separability(X.repeat(weights, axis=0), y.repeat(weights), name)
    assert_allclose(separability(X, y, name, sample_weight=weights), true)
    lazy = da.from_array(X, (70, 3)), da.from_array(y, 110)
    assert_allclose(separability(*lazy, name, sample_weight=weights), true)


def test_a_dask_array_is_read_once(rng):
    (X, y), reads = oracle.classes(rng), []
    lazy = da.from_array(X, (100, 8)).map_blocks(lambda part: reads.append(1) or part, meta=X[:0])
    separability(lazy, y, "bhattacharyya")
    assert len(reads) == 3


@pytest.mark.parametrize("name", ["fisher", "wilks", *DENSITY_FORMS])
def test_an_infinite_criterion_is_named_and_a_ridge_cures_it(rng, name):
    X, y = oracle.classes(rng)
    X[:, 3] = y + X[:, 0]
    with pytest.raises(ValueError, match=r"infinite.*columns \[0, 1, 2, 3\].*ridge"):
        separability(X, y, name)
    assert separability(X[:, :3], y, name) < separability(X, y, name, ridge=0.01) < np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "fischer"}, "one of 'fisher'"),
        ({"y": [0] * 4}, "one class"),
        ({"y": [0.1, 0.2, 0.3, 0.3]}, "continuous"),
        ({"y": [0, 1]}, "one for each row"),
        ({"X": [[0], [1], [np.nan], [2]]}, "NaN at row 2"),
        ({"priors": [0.5, 0.6]}, "sum to 1"),
        ({"s": 0.3}, "belongs to 'chernoff'"),
        ({"criterion": "chernoff", "s": 1}, "strictly"),
        ({"sample_weight": [0] * 4}, "all zero"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        separability(**dict(zip("Xy", TWO_GAUSSIANS, strict=True)) | options)
