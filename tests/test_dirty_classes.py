"""Gaussian classes, their criteria, selection and projections on dirty data."""

import copy
import functools
import pickle
from itertools import combinations, permutations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastpr._core import blocks
from fastpr._core.class_moments import class_moments
from fastpr.classify import GaussianBayes
from fastpr.features import (
    PCA,
    DiscriminantProjection,
    FeatureSelector,
    Fuzzifier,
    error_bounds,
    fuzzy_index,
    pairwise_separability,
    select,
    separability,
)
from fastpr.features._classes import NAMES
from fastpr.features._forms import DENSITY_FORMS, SCATTER_FORMS
from tests import class_oracles, dirty
from tests import dirty_classes as oracle

COVARIANCES = ["full", "pooled", "diagonal"]
INVARIANT = [*SCATTER_FORMS, *DENSITY_FORMS, "entropy"]


def _filled_rows(X, y):
    X[[3, 50, 51]] = dirty.NETCDF_FILL


def _two_fills(X, y):
    _filled_rows(X, y)
    X[[12, 20, 21]] = 1e20


def _filled_pairs(X, y):
    X[::3, :2] = 1e20


def _fills_by_class(X, y):
    X[np.flatnonzero(y == 0)[4], :2] = 1e20
    X[np.flatnonzero(y == 1)[4], 1:3] = 1e20
    X[np.flatnonzero(y == 1)[5], 0] = 1e20


def _filled_timestamps(X, y):
    X[:, 0] = 1.7e9 + dirty.YEAR * np.random.default_rng(1).random(len(X))
    X[:, 1] += X[:, 0] + 20 + 4 * y
    _filled_rows(X, y)


def _far_class(X, y):
    X[y == 0] += 1e9 * np.arange(1, 1 + X.shape[1])


def _collinear_in_one_class(X, y):
    X[y == 1, 1] = X[y == 1, 0] + 1e-8 * X[y == 1, 1]


SPOILERS = {
    spoil.__name__[1:]: spoil
    for spoil in (
        _filled_rows,
        _two_fills,
        _filled_pairs,
        _fills_by_class,
        _filled_timestamps,
        _far_class,
        _collinear_in_one_class,
    )
}
KINDS = [*dirty.KINDS, *SPOILERS]
# Far from zero, these values have only some six digits of their spread.
BLUNT = {"tight_and_far": 1e-4, "far_class": 1e-5}


def labelled(kind, n=150, d=4, seed=0):
    if kind in dirty.KINDS:
        return dirty.labelled(kind, n, d, 3, seed)
    X, y = class_oracles.classes(np.random.default_rng(seed), n, d)
    SPOILERS[kind](X, y)
    return X, y


@pytest.fixture(autouse=True)
def _extended_precision():
    with dirty.precise():
        yield


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("kind", KINDS)
def test_posteriors_equal_the_oracles_on_every_route(kind, covariance, monkeypatch):
    X, y = labelled(kind)
    true, tolerance = oracle.posteriors(X, y, covariance), BLUNT.get(kind, 1e-6)
    model = GaussianBayes(covariance)
    assert_allclose(model.fit(X, y).predict_proba(X), true, atol=tolerance)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), true, atol=tolerance)
    lazy = da.from_array(X, (80, 4))
    assert_allclose(model.fit(lazy, y).predict_proba(lazy), true, atol=tolerance)
    model = GaussianBayes(covariance)
    for part in np.split(np.arange(len(X)), [2, 40, 41, 100]):
        model.partial_fit(X[part], y[part], [0, 1, 2])
    assert_allclose(model.predict_proba(X), true, atol=10 * tolerance)
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 64)
    weighted = model.fit(X, y, np.full(len(X), 0.3))
    assert_allclose(weighted.predict_proba(X), true, atol=tolerance)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", KINDS)
def test_criteria_equal_the_oracles(kind, name):
    X, y = labelled(kind, d=4)
    X = X[:, :2] if name == "determinant_ratio" else X
    true = oracle.separability(X, y, name)
    assert separability(X, y, name) == pytest.approx(true, rel=BLUNT.get(kind, 1e-6), abs=1e-12)


@pytest.mark.parametrize("name", ["bhattacharyya", "divergence"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_pair_keeps_its_digits(kind, name):
    X, y = labelled(kind)
    _, means, covariances = oracle.moments(X, y)
    table = pairwise_separability(X[:, [0, 1, 2, 3, 1]], y, name).table
    for i, j in combinations(range(3), 2):
        true = oracle.distance(name, means[i] - means[j], covariances[i], covariances[j])
        assert table[i, j] == pytest.approx(float(true), rel=BLUNT.get(kind, 1e-6))


@pytest.mark.parametrize("name", ["fisher", "pillai", "bhattacharyya", "entropy"])
@pytest.mark.parametrize("kind", KINDS)
def test_searches_find_the_oracles_subset(kind, name):
    X, y = labelled(kind, 90, 4)
    score = functools.cache(lambda subset: oracle.separability(X[:, subset], y, name))
    choose = min if name == "entropy" else max
    best, tolerance = choose(map(score, combinations(range(4), 3))), BLUNT.get(kind, 1e-6)
    searches = ["exhaustive", "backward", "floating"] + ["branch_and_bound"] * (name != "entropy")
    for search in searches:
        found = select(X, y, 3, name, search)
        assert score(tuple(found.features)) == pytest.approx(best, rel=tolerance, abs=1e-12)
        for flags, value in zip(found.history["support"], found.history["score"], strict=True):
            true = score(tuple(np.flatnonzero(flags)))
            assert value == pytest.approx(true, rel=tolerance, abs=1e-12)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("kind", KINDS)
def test_selection_by_bayes_gives_what_refitting_gives(kind, covariance):
    (X, y), model = labelled(kind, 120, 5), GaussianBayes(covariance)
    found = select(X, y, 3, model, "plus_minus", cv=2)
    plain = select(X, y, 3, model, "plus_minus", cv=2, scoring=lambda m, X, y: m.score(X, y))
    assert_array_equal(found.history["support"], plain.history["support"])
    assert_allclose(found.history["score"], plain.history["score"])


@pytest.mark.parametrize("form", ["covariance", "autocorrelation"])
@pytest.mark.parametrize("kind", KINDS)
def test_principal_components_equal_the_oracles(kind, form):
    X, tolerance = labelled(kind)[0], BLUNT.get(kind, 1e-7)
    variances, coordinates = oracle.principal_components(X, form == "covariance")
    for rows, count in (X, 4), (X, 2), (da.from_array(X, (80, 4)), 3):
        pca = PCA(count, whiten=True, form=form).fit(rows)
        assert_allclose(pca.explained_variance_, variances[:count], rtol=tolerance)
        whitened = coordinates[:, :count] / np.sqrt(variances[:count])
        assert_allclose(abs(pca.transform(rows)), abs(whitened), atol=100 * tolerance)
        spreads = np.where(
            np.arange(4) < count, variances, variances[count:].sum() / max(1, 4 - count)
        )
        logs = -(coordinates**2 / spreads + np.log(2 * np.pi * spreads)).sum(axis=1) / 2
        assert_allclose(pca.score_samples(X), logs, atol=1000 * tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_principal_components_of_few_rows_equal_the_oracles(kind):
    X = labelled(kind, 60, 10)[0][[0, 3, 5, 6, 9, 12, 20, 50]]
    if kind == "fill_in_rows":
        X[[1, 4]] = 999999999
    if kind in ("fill_in_cells", "fills_by_class"):
        X *= 1 + np.arange(10) / 7  # equal fills in separate cells would give axes that tie
    variances, coordinates = oracle.principal_components(X)
    count = len(np.unique(X, axis=0)) - 2
    pca, tolerance = PCA(count).fit(X), BLUNT.get(kind, 1e-6)
    assert_allclose(pca.explained_variance_, variances[:count], rtol=tolerance)
    # With few rows, a coordinate is right to the rounding of its row's own length.
    errors = abs(abs(pca.transform(X)) - abs(coordinates[:, :count]))
    allowed = tolerance * np.sqrt(variances[:count]) + 1e-14 * abs(X).max(axis=1, keepdims=True)
    assert (errors <= allowed).all()


@pytest.mark.parametrize("kind", KINDS)
def test_fishers_directions_equal_the_oracles(kind):
    X, y = labelled(kind)
    tolerance = BLUNT.get(kind, 1e-6)
    within, between = oracle.scatters(*oracle.moments(X, y))
    ratios = oracle.inverse(within) @ between
    total, squares = np.trace(ratios), np.trace(ratios @ ratios)
    root = (2 * squares - total**2).sqrt()
    model = DiscriminantProjection().fit(X, y)
    assert_allclose(model.eigenvalues_, dirty.rounded([total + root, total - root]) / 2, tolerance)
    found = class_oracles.scatters(model.transform(X), y)[0]
    assert_allclose(found, np.eye(2), atol=10 * tolerance)


@pytest.mark.parametrize("fill", [999999999, dirty.NETCDF_FILL])
def test_a_filled_row_among_few_is_not_taken_for_redundancy(rng, fill):
    X, y = rng.normal(size=(20, 50)), np.arange(20) % 2
    X[0] = fill
    found = DiscriminantProjection().fit(X, y)
    general = DiscriminantProjection().fit(X, y, np.ones(20))  # weights take the general route
    assert_array_equal(found.shrinkage_, general.shrinkage_)
    assert_allclose(found.components_, general.components_, rtol=1e-6)


def _answers(X, y):
    found = [GaussianBayes(own).fit(X, y).predict_proba(X) for own in ("full", "pooled")]
    found += [np.log([separability(X, y, name, ridge=None) for name in ("fisher", "pillai")])]
    return [*found, np.log(DiscriminantProjection().fit(X, y).eigenvalues_)]


@pytest.mark.parametrize("n_rows", [24, 150])
@pytest.mark.parametrize("kind", KINDS)
def test_units_origin_and_order_change_nothing(kind, n_rows):
    X, y = labelled(kind)
    X, moved = dirty.other_origin(X[:n_rows])
    y, tolerance = y[:n_rows], 10 * BLUNT.get(kind, 1e-6)
    if len(np.unique(y)) < 3:
        y = np.arange(n_rows) % 3
    true = _answers(X, y)
    changes = [dirty.other_units(X)[0], dirty.other_order(X)[0], X[:, ::-1]]
    for changed in changes + [moved] * ("fill" not in kind):
        for found, expected in zip(_answers(changed, y), true, strict=True):
            assert_allclose(found, expected, atol=tolerance)


def events(rng, n=2000):
    """(start, duration) and the classes, which are durations of 10 or 30 seconds."""
    y = np.arange(n) % 2
    start = np.rint(1.7e9 + dirty.YEAR * rng.random(n))
    return np.column_stack([start, np.rint(10 + 20 * y + 3 * rng.normal(size=n))]), y


@pytest.mark.parametrize("more", ["nothing", "duration", "copy", "flag", "separator", "few"])
@pytest.mark.parametrize("covariance", ["full", "pooled"])
def test_a_duration_is_found_between_its_timestamps(rng, covariance, more):
    (plain, y), n = events(rng), 22 if more == "few" else 1000
    columns = {
        "duration": plain[:, 1],
        "copy": plain.sum(axis=1),
        "flag": (y == 0) * (rng.random(len(y)) < 0.1),
        "separator": np.arange(len(y)) % 7 == 0,
        "few": rng.normal(size=(len(y), 6)),
    }
    X = np.column_stack([plain.cumsum(axis=1), columns.get(more, np.empty((len(y), 0)))])
    y = np.where(columns["separator"], 2, y) if more == "separator" else y
    assert GaussianBayes(covariance).fit(X[:n], y[:n]).score(X[n:], y[n:]) > 0.95


@pytest.mark.parametrize("width", [30, 70])
def test_a_duration_is_found_in_fewer_rows_than_columns(rng, width):
    plain, y = events(rng)
    X = np.column_stack([plain.cumsum(axis=1), rng.normal(size=(len(y), width))])
    for covariance in "full", "pooled":
        true = GaussianBayes(covariance).fit(X[:30], y[:30]).predict_proba(X)
        assert (true.argmax(axis=1) == y).mean() > 0.95
        found = GaussianBayes(covariance).fit(X[:30, ::-1], y[:30]).predict_proba(X[:, ::-1])
        assert_allclose(found, true, atol=1e-6)
    assert separability(DiscriminantProjection().fit(X[:30], y[:30]).transform(X), y) > 3


@pytest.mark.parametrize("fill", [1e13, 1e14, 1e15, 1e16])
@pytest.mark.parametrize("unit", [0.1, 0.003])
def test_short_durations_stand_beside_modest_fills(rng, fill, unit):
    X, y = dirty.brief_events(rng, unit, fill)
    assert separability(X, y) == pytest.approx(oracle.separability(X, y, "fisher"), rel=1e-4)
    assert_allclose(PCA().fit(X).explained_variance_, oracle.principal_components(X)[0], rtol=1e-4)
    for covariance in "full", "pooled":
        true, model = oracle.posteriors(X, y, covariance), GaussianBayes(covariance)
        for part in np.array_split(np.arange(len(X)), 3):
            model.partial_fit(X[part], y[part], [0, 1])
        assert_allclose(model.predict_proba(X), true, atol=1e-4)
        assert_allclose(model.fit(X, y).predict_proba(X), true, atol=1e-4)


@pytest.mark.parametrize("fill", [-9999, 9999999, 999999999])
@pytest.mark.parametrize("seed", range(6))
def test_a_column_that_was_computed_from_fills_adds_nothing(seed, fill):
    X, wider, signal = dirty.with_computed_column(np.random.default_rng(seed), fill)
    y = signal > 0
    assert separability(wider, y) == pytest.approx(separability(X, y), rel=1e-4)
    true = GaussianBayes().fit(X, y).predict_proba(X)
    assert_allclose(GaussianBayes().fit(wider, y).predict_proba(wider), true, atol=1e-4)
    assert np.count_nonzero(PCA().fit(wider).explained_variance_) == X.shape[1]


def test_batches_that_no_shear_can_join_are_refused(rng):
    X, y = rng.normal(size=(120, 4)), np.arange(120) % 2
    X[[4, 5], 1:3] = 1e30
    X[[70, 71], 2:] = 1e30
    model = GaussianBayes("pooled").partial_fit(X[:60], y[:60], [0, 1])
    before = model.predict_proba(X[:60])
    with pytest.raises(ValueError, match="Use fit on all the rows"):
        model.partial_fit(X[60:], y[60:])
    assert_array_equal(model.predict_proba(X[:60]), before)
    assert_allclose(model.fit(X, y).predict_proba(X), oracle.posteriors(X, y, "pooled"), atol=1e-9)


def test_moments_that_were_never_resolved_take_redundant_rows_but_not_faint_ones(rng):
    plain, y = events(rng)
    X = np.column_stack([plain, plain[:, 1] * 3])
    model = GaussianBayes(shrinkage=0.1).fit(X[:1000], y[:1000]).set_params(shrinkage=None)
    found = model.partial_fit(X[1000:], y[1000:]).predict_proba(X)
    assert_allclose(found, GaussianBayes().fit(X, y).predict_proba(X), atol=1e-6)
    X = plain.cumsum(axis=1)
    model = GaussianBayes(shrinkage=0.1).fit(X[:1000], y[:1000]).set_params(shrinkage=None)
    with pytest.raises(ValueError, match="Use fit on all the rows"):
        model.partial_fit(X[1000:], y[1000:])


@pytest.mark.parametrize("search", ["exhaustive", "branch_and_bound", "backward", "tabu"])
def test_two_timestamps_are_selected_among_redundant_columns(rng, search):
    plain, y = events(rng)
    noise = rng.normal(size=(len(y), 3))
    X = np.column_stack([plain.cumsum(axis=1), noise, noise[:, 0], plain.sum(axis=1)])
    found = select(X, y, 2, search=search, random_state=0)
    assert found.features.tolist() in ([0, 1], [0, 6])
    assert found.score == pytest.approx(separability(plain, y), rel=1e-8)
    assert error_bounds(X[:, :2], y) == pytest.approx(error_bounds(plain, y), rel=1e-6)


@pytest.mark.parametrize("name", ["pillai", "bhattacharyya"])
def test_a_multiple_of_a_timestamp_adds_nothing_beside_both(rng, name):
    plain, y = events(rng)
    X = np.column_stack([plain.cumsum(axis=1), 0.3 * plain[:, 0], 0.7 * plain.sum(axis=1)])
    history = select(X, y, 4, name, "forward", include=[0, 1]).history
    assert_allclose(history["score"], separability(plain, y, name), rtol=1e-6)
    for order in permutations(range(4)):
        found = select(X[:, order], y, 2, name, "backward")
        assert found.score == pytest.approx(separability(plain, y, name), rel=1e-6)


def test_a_hopeless_bound_does_not_advise_dropping_a_timestamp(rng):
    plain, y = events(rng, 400)
    X = np.column_stack([plain.cumsum(axis=1), rng.normal(size=(400, 32))])
    with pytest.raises(ValueError, match="by its difference") as error:
        select(X, y, 17, search="branch_and_bound")
    assert "exclude" not in str(error.value)


@pytest.mark.parametrize("n_rows", [21, 300])
@pytest.mark.parametrize("covariance", ["full", "pooled"])
def test_no_column_is_singled_out_as_redundant(rng, covariance, n_rows):
    X, y = class_oracles.classes(rng, n_rows, 4)
    X[y == 0, 3] = 0
    X = np.column_stack([X, X[:, 0] + X[:, 1], X[:, 2] - 3 * X[:, 3] + 5])
    queries = X + rng.normal(size=X.shape) / 2  # these break the relations
    true = GaussianBayes(covariance).fit(X, y).predict_proba(queries)
    for order in [5, 4, 3, 2, 1, 0], [4, 0, 5, 2, 1, 3]:
        found = (
            GaussianBayes(covariance).fit(10 * X[:, order], y).predict_proba(10 * queries[:, order])
        )
        assert_allclose(found, true, atol=1e-8)


def test_few_rows_are_shrunk_unless_that_is_refused(rng):
    y = np.arange(2070) % 2
    X = rng.normal(size=(2070, 30)) + 0.5 * y[:, None]
    shrunk, plain = (GaussianBayes(shrinkage=own).fit(X[:70], y[:70]) for own in (None, 0))
    assert not plain.shrinkage_.any()
    assert shrunk.score(X[70:], y[70:]) > plain.score(X[70:], y[70:]) + 0.1
    assert not GaussianBayes().fit(X[:180], y[:180]).shrinkage_.any()


def test_whole_weights_count_as_rows_at_any_scale(rng):
    X, y = class_oracles.classes(rng, 30, 6)
    copies = rng.integers(3, size=30)
    true = GaussianBayes().fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert true.shrinkage_.all()
    for unit in 1, 1000, 0.25:
        found = GaussianBayes().fit(X, y, copies * unit)
        assert_allclose(found.predict_proba(X), true.predict_proba(X), atol=1e-9)


def test_a_far_row_that_hardly_counts_costs_no_digit(rng):
    X, weights = rng.normal(size=(900, 3)), np.ones(900)
    X[:300], weights[:300] = 1e20, 1e-80
    found = class_moments(X, "pooled", sample_weight=weights)
    assert_allclose(found.scatters[0], 599 * np.cov(X[300:].T), rtol=1e-12)
    assert_allclose(found.means[0], X[300:].mean(axis=0), rtol=1e-12)


@pytest.mark.parametrize("fill", [-9999, 1e12, 1e15, dirty.NETCDF_FILL])
@pytest.mark.parametrize("coding", ["missing", "present", "dummies"])
def test_flags_for_the_filled_rows_uncover_the_others(rng, fill, coding):
    y, group = np.arange(200) % 2, rng.integers(4, size=200)
    values = np.where(group == 0, fill, rng.normal(size=200) + y)
    flags = {"missing": group == 0, "present": group > 0, "dummies": np.eye(4)[group, 1:]}[coding]
    X = np.column_stack([values, flags, rng.normal(size=200)])
    assert separability(X, y) == pytest.approx(oracle.separability(X, y, "fisher"), rel=1e-5)
    true, model = oracle.posteriors(X, y, "pooled"), GaussianBayes("pooled")
    assert_allclose(model.fit(X, y).predict_proba(X), true, atol=1e-5)
    model = GaussianBayes("pooled").partial_fit(X[:100], y[:100], [0, 1])
    assert_allclose(model.partial_fit(X[100:], y[100:]).predict_proba(X), true, atol=1e-5)
    assert_allclose(PCA().fit(X).explained_variance_, oracle.principal_components(X)[0], rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_whole_set_of_dummies_beside_fills_adds_nothing_to_all_but_one(seed):
    rng = np.random.default_rng(seed)
    y, group = np.arange(200) % 2, rng.integers(5, size=200)
    values = np.where(group == 0, 1e20, rng.normal(size=200) + y)
    X = np.column_stack([values, rng.normal(size=200), np.eye(5)[group]])
    for name in "fisher", "pillai":
        assert separability(X, y, name) == pytest.approx(oracle.separability(X[:, :-1], y, name))


def test_coefficients_and_later_batches_allow_for_flags(rng):
    plain, y = events(rng)
    X = np.column_stack([plain.cumsum(axis=1), 5 + (rng.random(len(y)) < 0.3 + 0.4 * y)])
    model = GaussianBayes("pooled").fit(X, y)
    assert_allclose(X @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-5)
    X[:50, 1] += 1e5 * rng.normal(size=50)  # the first batch needs no shear, and the whole does
    weights = np.where(np.arange(len(y)) < 50, 1e-9, 1)
    batched = GaussianBayes().partial_fit(X[:50], y[:50], [0, 1], weights[:50])
    found = batched.partial_fit(X[50:], y[50:], None, weights[50:]).predict_proba(X[50:])
    assert_allclose(found, GaussianBayes().fit(X, y, weights).predict_proba(X[50:]), atol=1e-7)


def test_digits_that_no_shear_can_keep_are_refused(rng):
    X, y = rng.normal(size=(300, 2)), np.arange(300) % 3
    X[y == 0, 1] += 1e10
    X[[0, 3]] = dirty.NETCDF_FILL
    with pytest.raises(ValueError, match="cannot tell them from none"):
        GaussianBayes().fit(X, y)


@pytest.mark.parametrize("container", [*dirty.containers(np.eye(3, dtype=int)), "dask"])
def test_large_integers_keep_their_digits(container):
    small, large = dirty.large_integers(90, 4)
    y = (small[:, 0] > np.median(small[:, 0])).astype(int)
    X = da.from_array(large, (40, 4)) if container == "dask" else dirty.containers(large)[container]
    for model in PCA(3), DiscriminantProjection(), Fuzzifier():
        assert_allclose(model.fit(X, y).transform(X), model.fit_transform(small, y), atol=1e-9)
    for model in map(GaussianBayes, COVARIANCES):
        found = model.fit(X, y).predict_proba(X)
        assert_allclose(model.means_[:, 0], dirty.NANOSECONDS)
        assert_allclose(found, model.fit(small, y).predict_proba(small), atol=1e-9)
    for name in "fisher", "entropy", "total_scatter":
        assert separability(X, y, name) == pytest.approx(separability(small, y, name))
    selector = FeatureSelector(2, include=[0, 3]).fit(X, y)
    assert np.asarray(selector.transform(X)).astype(object).tolist() == large[:, [0, 3]].tolist()
    assert_allclose(fuzzy_index(X, y), fuzzy_index(small, y))
    found, true = (select(rows, y, 2, GaussianBayes(), "forward", cv=2) for rows in (X, small))
    assert (found.features.tolist(), found.score) == (true.features.tolist(), true.score)


def test_three_large_integers_have_their_variance():
    X = np.array([[0], [1], [3]]) + dirty.NANOSECONDS
    assert_allclose(PCA().fit(X).explained_variance_, [7 / 3])
    assert_allclose(PCA(1).fit(np.tile(X, 5)).explained_variance_, [35 / 3])


def test_priors_are_aligned_by_label_and_can_be_assigned(rng):
    X, y = class_oracles.classes(rng, n_classes=2)
    y, priors = np.array(["ok", "faulty"])[y], pd.Series({"ok": 0.9, "faulty": 0.1})
    true = GaussianBayes("pooled", priors=[0.1, 0.9]).fit(X, y).predict_proba(X)
    assert_allclose(GaussianBayes("pooled", priors=priors).fit(X, y).predict_proba(X), true)
    assert separability(X, y, priors=priors) == separability(X, y, priors=[0.1, 0.9])
    model = GaussianBayes("pooled").fit(X, y)
    model.priors_ = priors
    assert_allclose(model.predict_proba(X), true)


def test_what_only_describes_a_fit_cannot_be_changed(rng):
    model = GaussianBayes("pooled").fit(*class_oracles.classes(rng))
    for own in model, copy.deepcopy(model):
        for name in "means_", "class_count_", "shrinkage_", "covariance_", "coef_":
            with pytest.raises(AttributeError):
                setattr(own, name, getattr(own, name))
        for name in "means_", "priors_", "covariance_", "coef_":
            with pytest.raises(ValueError, match="read-only"):
                getattr(own, name)[0] = 0


@pytest.mark.parametrize("kind", ["sorted_rows", "timestamps"])
def test_a_projections_assigned_attributes_are_used(kind):
    X, y = labelled(kind)
    for model in PCA(2).fit(X), DiscriminantProjection().fit(X, y):
        model.mean_ = X[0]
        assert not model.transform(X[:1]).any()
        model.fit(X, y).components_[:] = np.eye(2, 4)
        assert_allclose(model.transform(X), (X - model.mean_)[:, :2])
    pca = PCA(2, whiten=True).fit(X)
    before = pca.transform(X)
    pca.explained_variance_ *= 4
    assert_allclose(pca.transform(X), before / 2)


def test_a_selectors_support_and_features_agree(rng):
    X, y = class_oracles.classes(rng, width=4)
    selector = FeatureSelector(2).fit(X, y)
    selector.support_ = [True, False, False, True]
    assert_array_equal(selector.transform(X), X[:, [0, 3]])
    selector.features_ = [1]
    assert selector.get_support().tolist() == [False, True, False, False]


def test_a_pipeline_that_picks_columns_gets_a_frame(rng):
    y = np.arange(120) % 2
    X = pd.DataFrame({"noise": rng.normal(size=120), "size": rng.normal(size=120) + 2 * y})
    X["colour"] = pd.Categorical(np.where((rng.random(120) < 0.8) == y, "red", "blue"))
    encode = OneHotEncoder(sparse_output=False), make_column_selector(dtype_include="category")
    model = make_pipeline(make_column_transformer(encode, remainder="passthrough"), GaussianBayes())
    found = select(X, y, 2, model, "forward")
    assert found.names.tolist() == ["size", "colour"]
    assert found.score == pytest.approx(cross_val_score(model, X[found.names], y).mean())
    selector = FeatureSelector(2, model, "forward").set_output(transform="pandas")
    pd.testing.assert_frame_equal(selector.fit_transform(X, y), X[found.names])
