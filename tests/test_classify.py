import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpr.classify import (
    DecisionRule,
    GaussianBayes,
    KNeighborsClassifier,
    LeastSquaresClassifier,
    PrototypeClassifier,
)
from fastpr.distance import nearest
from fastpr.features import PCA, select
from fastpr.regress import LeastSquaresRegressor
from tests import class_oracles as oracle
from tests.conftest import allocated
from tests.midges import MIDGES, SPECIES, UNKNOWN

KINDS = ["full", "pooled", "diagonal"]


@parametrize_with_checks(
    [
        *map(GaussianBayes, KINDS),
        KNeighborsClassifier(),
        PrototypeClassifier(),
        LeastSquaresClassifier(),
        LeastSquaresRegressor(),
        LeastSquaresRegressor("polynomial", ridge=1),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_grid_search_in_two_processes(rng):
    X, y = oracle.classes(rng)
    models = [
        GaussianBayes(),
        KNeighborsClassifier(),
        PrototypeClassifier(),
        LeastSquaresClassifier(),
    ]
    pipeline, grid = make_pipeline(PCA(4), models[0]), {"gaussianbayes": models}
    apart, together = (GridSearchCV(pipeline, grid, n_jobs=n).fit(X, y) for n in (2, None))
    assert_array_equal(*(found.cv_results_["mean_test_score"] for found in (apart, together)))
    assert apart.best_score_ > 0.6


@pytest.mark.parametrize("n_classes", [2, 4])
def test_bayes_equals_its_peers(rng, n_classes):
    X, y = oracle.classes(rng, n_classes=n_classes)
    for kind, peer in (
        ("pooled", LinearDiscriminantAnalysis("lsqr")),
        ("diagonal", GaussianNB(var_smoothing=0)),
    ):
        ours, peer = GaussianBayes(kind).fit(X, y), peer.fit(X, y)
        assert_allclose(ours.predict_log_proba(X), peer.predict_log_proba(X), atol=1e-9)
        assert_allclose(ours.covariance_, peer.covariance_ if kind == "pooled" else peer.var_)
    ours = GaussianBayes("pooled").fit(X, y)
    assert_allclose(np.squeeze(X @ ours.coef_.T + ours.intercept_), ours.decision_function(X))


def test_the_midges():
    model = GaussianBayes("pooled", priors=[0.5, 0.5]).fit(MIDGES, SPECIES)
    assert_allclose(model.decision_function(UNKNOWN), [-2.4969, -1.5656, -2.2849], atol=5e-5)
    assert model.score(MIDGES, SPECIES) == 1
    outputs = LeastSquaresClassifier().fit(MIDGES, SPECIES).outputs(UNKNOWN)
    assert_allclose(outputs[:, 1], [0.4058, 0.4480, 0.4154], atol=5e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_singular_class_works(kind):
    X = [[0, 0], [1, 0], [2, 0], [3, 0], [0, 5], [1, 7], [2, 4], [3, 6], [9, 9]]
    y = [0] * 4 + [1] * 4 + [2]
    model = GaussianBayes(kind).fit(X, y)
    assert model.predict(X).tolist() == y
    assert_allclose(model.predict_proba([[1e9, -1e9], [0, 0]]).sum(axis=1), 1)


@given(
    st.sampled_from(KINDS), st.sampled_from([None, 0.3]), st.integers(6, 60), st.integers(-200, 200)
)
def test_posteriors_do_not_depend_on_units(kind, shrinkage, n_rows, power):
    X, y = oracle.classes(np.random.default_rng(n_rows), n_rows, 5)
    moved = np.column_stack([(X + 9) * [1e-8, 1, 1e8, -3, 1], np.ones(n_rows)]) * 10.0**power
    found = (
        GaussianBayes(kind, shrinkage=shrinkage).fit(Z, y).predict_proba(Z) for Z in (X, moved)
    )
    assert_allclose(*found, atol=1e-6)


def test_a_class_that_only_just_has_full_rank_keeps_its_rows(rng):
    X, y = rng.normal(size=(2059, 30)), np.r_[[0] * 31, [1] * 28, [0, 1] * 1000]
    X += 0.7 * y[:, None]
    assert GaussianBayes().fit(X[:59], y[:59]).score(X[59:], y[59:]) > 0.65


def test_the_scale_of_the_weights_changes_nothing(rng):
    X, y = oracle.classes(rng)
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    assert_allclose(
        *(GaussianBayes().fit(X, y, w).predict_proba(X) for w in (None, 1 / 300)), atol=1e-9
    )


def test_false_alarms_hold_where_the_folds_differ_from_the_whole_fit(rng):
    rates = []
    for _ in range(30):
        X, y = rng.normal(size=(1075, 30)), np.r_[[0] * 33, [1] * 42, [0] * 1000]
        X += 0.5 * y[:, None]
        rule = DecisionRule(rule="neyman_pearson", false_alarm_rate=0.1).fit(X[:75], y[:75])
        rates.append(rule.predict(X[75:]).mean())
    assert 0.02 < np.mean(rates) < 0.12


def test_shrinkage_moves_toward_the_pooled_variances(rng):
    X, y = oracle.classes(rng)
    (priors, means, covariances), pooled = oracle.moments(X, y), oracle.scatters(X, y)[0].diagonal()
    shrunk = [0.6 * S + 0.4 * np.diag(pooled) * (S.diagonal() / pooled).mean() for S in covariances]
    found = GaussianBayes(shrinkage=0.4).fit(X, y).predict_proba(X)
    assert_allclose(found, oracle.posteriors(X, priors, means, shrunk), atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_and_dask_give_the_whole_fit(rng, kind):
    (X, y), weights, model = oracle.classes(rng), rng.random(300), GaussianBayes(kind)
    y = np.array(list("abc"))[y]
    true = GaussianBayes(kind).fit(X, y, weights).predict_proba(X)
    for part in np.split(y.argsort(), [1, 5, 200]):
        model.partial_fit(X[part], y[part], ["c", "a", "b"], weights[part])
        assert model.predict(X[part[:1]]) in y[: part.max() + 1]
    assert_allclose(model.predict_proba(X), true, atol=1e-10)
    lazy = da.from_array(X, (70, 8))
    assert_allclose(
        model.fit(lazy, da.from_array(y, 90), weights).predict_proba(lazy), true, atol=1e-10
    )
    assert_array_equal(model.predict(lazy).compute(), model.predict(X))
    with pytest.raises(ValueError, match="label 'd'"):
        model.partial_fit(X[:1], ["d"])


def test_bad_rows_are_named_when_predicting(rng):
    X, y = oracle.classes(rng)
    model = GaussianBayes().fit(X, y)
    for value, error in (np.nan, "NaN at row 40, column 2"), (1e300, "overflow"):
        X[40, 2] = value
        with pytest.raises((ValueError, OverflowError), match=error):
            model.predict(X)


@pytest.mark.parametrize("weights", ["uniform", "distance", np.exp])
@pytest.mark.parametrize(("metric", "width"), [("minkowski", 2), ("manhattan", 7), ("cosine", 7)])
def test_neighbours_equal_scikit_learns(rng, weights, metric, width):
    X, y = oracle.classes(rng, 5100, width)
    ours, peer = (
        kind(4, weights=weights, metric=metric).fit(X[100:], y[100:])
        for kind in (KNeighborsClassifier, neighbors.KNeighborsClassifier)
    )
    shares = pickle.loads(pickle.dumps(ours)).predict_proba(X[:100])
    assert_allclose(shares, peer.predict_proba(X[:100]), atol=1e-9)
    assert_array_equal(ours.predict(X[:100]), shares.argmax(axis=1))
    assert_array_equal(ours.kneighbors(X[:1])[1], peer.kneighbors(X[:1])[1])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("shape", [(301, 40), (901, 700)])
def test_later_searches_in_every_shape_stay_exact(rng, shape, dtype):
    X = rng.integers(-3, 4, shape).astype(dtype)
    model = KNeighborsClassifier(4).fit(X, np.arange(len(X)) % 2)
    for scale in 1, 1e-3, 1000, 2.0**40, 1:
        queries = (rng.integers(-3, 4, (45, shape[1])) * scale).astype(np.result_type(X, "f4"))
        for ours, fresh in zip(model.kneighbors(queries), nearest(X, queries, 4), strict=True):
            assert_array_equal(ours, fresh)
        assert_allclose(model.kneighbors(queries)[0], np.sort(cdist(queries, X))[:, :4], rtol=1e-6)


def test_later_searches_do_not_code_the_rows_again(rng):
    X = rng.normal(size=(1000, 200))
    model = KNeighborsClassifier().fit(X, np.arange(1000) % 2)
    size = len(pickle.dumps(model))
    model.predict(X[:40])
    assert allocated(lambda: model.predict(X[:40])) < 2 * X.size
    assert len(pickle.dumps(model)) == size


def test_neighbours_far_from_the_origin_tied_and_nominal():
    X = 1.7e9 + np.array([[0], [4], [9]])
    for model in KNeighborsClassifier(1), PrototypeClassifier():
        assert model.fit(X, [0, 1, 2]).predict(X + 1).tolist() == [0, 1, 2]
    for labels in "ab", "ba":
        assert KNeighborsClassifier(2).fit([[0], [10]], list(labels)).predict([[1]]) == labels[0]
    model = KNeighborsClassifier(2, weights="distance", metric="hamming")
    assert model.fit([list("xy"), list("xz")], [5, 7]).predict_proba([list("xz")]).tolist() == [
        [0, 1]
    ]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("count", [1, 4, 500])
def test_prototypes_are_a_piecewise_linear_machine(rng, n_classes, count):
    X, y = oracle.classes(rng, n_classes=n_classes)
    model = PrototypeClassifier(count, random_state=0).fit(X, y)
    Z, owners = model.prototypes_, model.prototype_classes_
    assert_array_equal(np.bincount(owners), np.minimum(count, np.bincount(y)))
    assert_array_equal(model.predict(X + 0.3), owners[cdist(X + 0.3, Z).argmin(axis=1)])
    each = X @ Z.T - (Z * Z).sum(axis=1) / 2
    true = np.transpose([each[:, owners == label].max(axis=1) for label in range(n_classes)])
    true = true if n_classes > 2 else true[:, 1] - true[:, 0]
    assert_allclose(model.decision_function(X), true, atol=1e-9)
    if count == 1:
        assert_allclose(Z, oracle.moments(X, y)[1])
        assert_allclose(np.squeeze(X @ model.coef_.T + model.intercept_), true, atol=1e-9)
    else:
        assert not hasattr(model, "coef_")


@pytest.mark.parametrize("search", ["floating", "backward", "genetic"])
@pytest.mark.parametrize("grain", [0, 1, 0.3], ids=["real", "whole", "tied"])
@pytest.mark.parametrize(
    "model",
    [
        *map(GaussianBayes, KINDS),
        GaussianBayes(shrinkage=0.2, priors=[0.2, 0.3, 0.5]),
        KNeighborsClassifier(4),
        KNeighborsClassifier(3, weights="distance", p=1),
    ],
    ids=str,
)
def test_fast_wrappers_equal_the_generic_route(rng, model, grain, search):
    X, y = oracle.classes(rng, 60, 5)
    X = np.column_stack([X, X[:, 1], X[:, 2] * (y > 0)])
    X = (X / X.std(axis=0) * 2).round() * grain if grain else X
    options = {"cv": 2, "include": [3], "random_state": 0} | (
        {"max_iter": 1} if search == "genetic" else {}
    )
    fast = select(X, y, 3, model, search, **options)
    plain = select(X, y, 3, model, search, scoring=lambda m, X, y: m.score(X, y), **options)
    assert_array_equal(fast.history["support"], plain.history["support"])
    assert_allclose(fast.history["score"], plain.history["score"])


@pytest.mark.parametrize("offset", [0, 2**60])
def test_neighbors_keep_the_last_digits_of_integers(offset):
    X = np.array([[0], [3], [10]]) + offset
    model = KNeighborsClassifier(1).fit(X, [0, 1, 2])
    X += 1  # the model has its own copy
    assert model.kneighbors(X)[0].ravel().tolist() == [1, 1, 1]
    assert model.predict(X).tolist() == [0, 1, 2]
