import functools
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import fastpr
from fastpr.features import FeatureSelector, _exact, _forms, select, separability
from fastpr.features._classes import NAMES, Classes
from fastpr.features._select import SEARCHES
from tests import class_oracles as oracle
from tests.conftest import allocated

MONOTONE = [*_forms.SCATTER_FORMS, *_forms.DENSITY_FORMS, "total_scatter", "between_scatter"]


def scorer(X, y, name):
    sign = -1 if name == "entropy" else 1
    score = functools.cache(lambda columns: sign * oracle.separability(X[:, columns], y, name))
    return lambda subset: score(tuple(sorted(subset)))


@pytest.mark.parametrize("name", NAMES)
def test_toggles_equal_fresh_scores(rng, name, monkeypatch):
    monkeypatch.setattr(_forms, "_LEVEL_BYTES", 2000)  # so that deep levels are overwritten
    X, y = oracle.classes(rng, width=9)
    criterion, score = Classes(X, y, name).criterion(np.arange(9)), scorer(X, y, name)
    for _ in range(4):
        subset = rng.permutation(9) < rng.integers(2, 9)
        found = criterion.shown(criterion.toggled(subset[None], np.ones((1, 9), bool))[0])
        true = [abs(score(set(np.flatnonzero(subset)) ^ {column})) for column in range(9)]
        assert_allclose(found, true, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_exhaustive_finds_the_best(rng, name):
    X, y = oracle.classes(rng, width=7)
    best = select(X, y, 2, name, "exhaustive")
    assert tuple(best.features) == max(combinations(range(7), 2), key=scorer(X, y, name))
    assert best.optimal
    assert_allclose(best.score, oracle.separability(X[:, best.features], y, name))


@given(st.sampled_from(MONOTONE), st.integers(0, 999), st.integers(2, 13), st.integers(0, 2))
def test_branch_and_bound_equals_exhaustive_from_a_poor_start(name, seed, size, n_forced):
    X, y = oracle.classes(np.random.default_rng(seed), 150, 14, 2 + seed % 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_exact, "_ROUND_COST", 0)  # so that subtrees change hands often
        patch.setattr(_exact, "float_up", lambda run: None)
        patch.setattr(_exact, "greedy_start", lambda run: run.record(np.arange(14) < size, 0))
        found, true = (
            select(X, y, size, name, search, include=[9, 4][:n_forced])
            for search in ("branch_and_bound", "exhaustive")
        )
    assert found.optimal
    assert_array_equal(found.features, true.features)
    assert_allclose(found.score, true.score)


@pytest.mark.parametrize("name", MONOTONE)
@pytest.mark.parametrize(("load", "size"), [(load_wine, 6), (load_breast_cancer, 9)])
def test_branch_and_bound_on_real_data(name, load, size):
    X, y = load(return_X_y=True)
    found, true = (select(X[:, :18], y, size, name, s) for s in ("branch_and_bound", "exhaustive"))
    assert_array_equal(found.features, true.features)


@pytest.mark.parametrize("noise", [0, 1e-8, 1e-4, 3e-3])
def test_collinear_columns_never_give_a_wrong_optimum(rng, noise):
    X, y = oracle.classes(rng, width=10)
    X = np.column_stack([X, X[:, :3] - X[:, 3:6] + noise * rng.normal(size=(300, 3)), X[:, 0] * 0])
    found = select(X, y, 6, "fisher", "branch_and_bound")
    independent = (s for s in combinations(range(13), 6) if np.linalg.cond(X[:, s]) < 1e7)
    assert_allclose(found.score, max(map(scorer(X, y, "fisher"), independent)), rtol=1e-6)


def test_a_large_singular_search_names_the_cure(rng):
    X, y = oracle.classes(rng, width=34)
    X[:, 20] = X[:, 3] * 2
    with pytest.raises(ValueError, match=r"exclude=\[(3|20)\]"):
        select(X, y, 17, search="branch_and_bound")
    assert select(X, y, 17, search="branch_and_bound", exclude=[20]).optimal
    with pytest.raises(ValueError, match="20 rows"):
        select(X[:20], y[:20], 15, search="branch_and_bound")


@pytest.mark.parametrize("size", [None, 1, 3])
def test_a_column_that_separates_without_error_is_taken_first(rng, size):
    X, y = oracle.classes(rng)
    found = select(
        np.column_stack([X, y]), y, size, search="branch_and_bound" if size else "forward"
    )
    others = select(X, y, 2).features.tolist() if size == 3 else []
    assert (found.features.tolist(), found.score) == ([*others, 8], np.inf)


@pytest.mark.parametrize("search", ["genetic", "annealing", "tabu"])
def test_the_time_limit_covers_the_start(rng, search):
    calls = []
    select(*oracle.classes(rng), 4, lambda X, y: calls.append(1) or X.sum(), search, time_limit=0)
    assert len(calls) == 8 + 1


def test_ties_do_not_make_the_search_endless(rng):
    noise = rng.normal(size=(200, 60))
    X, y = np.vstack([noise, noise]), np.repeat([0, 1], 200)
    assert select(X, y, 30, search="branch_and_bound", time_limit=60).optimal


@pytest.mark.parametrize(
    "search", ["branch_and_bound", "exhaustive", "genetic", "annealing", "tabu"]
)
def test_a_time_limit_gives_an_unproved_subset(rng, search):
    X, y = rng.normal(size=(900, 120)), np.arange(900) % 4
    found = select(X, y, 40, search=search, time_limit=0)
    assert not found.optimal
    assert len(found.features) == 40
    assert_allclose(found.score, separability(X[:, found.features], y))


@pytest.mark.parametrize("name", ["fisher", "jeffries_matusita", "entropy"])
def test_sequential_searches_follow_their_rules(rng, name):
    X, y = oracle.classes(rng, width=9)
    score, everything = scorer(X, y, name), set(range(9))
    for search, options, start, moves in [
        ("forward", {}, set(), [1] * 4),
        ("backward", {}, everything, [0] * 5),
        ("plus_minus", {"plus": 4, "minus": 1}, set(), [1, 1, 1, 1, 0, 1, 1, 0]),
        ("plus_minus", {"plus": 1, "minus": 2}, everything, [0, 0, 1] * 5),
    ]:
        found = select(X, y, 4, name, search, **options)
        assert found.features.tolist() == oracle.follow(score, 9, start, moves)
        assert_array_equal(np.diff(found.history["size"])[-3:] > 0, moves[-3:])
        assert not found.optimal
    singles = sorted(range(9), key=lambda column: -score({column}))
    assert select(X, y, 4, name, "individual").features.tolist() == sorted(singles[:4])


@pytest.mark.parametrize("seed", range(4))
def test_floating_follows_its_rule(seed):
    X, y = oracle.classes(np.random.default_rng(seed), 80, 14, 2)
    found = select(X, y, 5, lambda X, y: oracle.separability(X, y, "fisher"))
    assert found.features.tolist() == oracle.floating(scorer(X, y, "fisher"), 14, 5)


def test_backward_from_many_columns_walks_the_inverse(rng):
    X, y = oracle.classes(rng, 600, 90)
    history = select(X, y, 70, "bhattacharyya", "backward").history
    assert_allclose(
        history["score"], [separability(X[:, s], y, "bhattacharyya") for s in history["support"]]
    )


@pytest.mark.parametrize("search", ["floating", "genetic", "annealing", "tabu"])
def test_heuristics_come_near_the_optimum_where_forward_does_not(search):
    X, y = load_breast_cancer(return_X_y=True)
    best = select(X, y, 5, search="branch_and_bound").score
    assert select(X, y, 5, search="forward").score < 0.999 * best
    assert select(X, y, 5, search=search, random_state=0).score > 0.9999 * best


@pytest.mark.parametrize("search", SEARCHES)
def test_every_search_obeys_include_and_exclude_on_any_threads(search):
    X, y = load_wine(return_X_y=True, as_frame=True)
    X.insert(0, "flat", 1.0)
    X.insert(1, "kept", 2.0)
    options = {"include": ["magnesium", 1], "exclude": "flavanoids", "random_state": 0}
    found = select(X, y, 6, "bhattacharyya", search, **options)
    assert len(found.names) == 6
    assert {"magnesium", "kept", "flat", "flavanoids"} & set(found.names) == {"magnesium", "kept"}
    assert_allclose(found.score, separability(X[found.names], y, "bhattacharyya"))
    with fastpr.threads(1):
        assert select(X, y, 6, "bhattacharyya", search, **options).score == found.score


@pytest.mark.parametrize("search", ["individual", "forward", "backward", "plus_minus", "floating"])
def test_sequential_searches_choose_the_count(rng, search):
    X, y = rng.normal(size=(20_000, 12)), np.arange(20_000) % 2
    X[:, [2, 5, 7]] += y[:, None]
    assert select(X, y, search=search).features.tolist() == [2, 5, 7]


def test_backward_keeps_features_that_work_only_together():
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (10, 1)), np.tile([0, 1, 1, 0], 10)
    assert select(X, y, None, KNeighborsClassifier(1), "backward").features.tolist() == [0, 1]


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_a_classifier_selects_as_in_scikit_learn(rng, n_jobs):
    (X, y), tree = oracle.classes(rng, 120, 5), DecisionTreeClassifier(random_state=0)
    options = {"cv": 3, "scoring": "f1_macro"}
    ours = FeatureSelector(2, tree, "forward", n_jobs=n_jobs, **options).fit(X, y)
    peer = SequentialFeatureSelector(tree, n_features_to_select=2, **options).fit(X, y)
    assert_array_equal(ours.transform(X), peer.transform(X))
    assert ours.score_ == cross_val_score(tree, peer.transform(X), y, **options).mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "entropy", "search": "branch_and_bound"}, "monotone.*floating"),
        ({"criterion": KNeighborsClassifier(), "search": "branch_and_bound"}, "monotone"),
        ({"n_features": 41}, "cannot choose 41"),
        ({"n_features": 0}, "at least 1"),
        ({"n_features": None, "search": "tabu"}, "needs n_features"),
        ({"n_features": 20, "search": "exhaustive"}, r"10\^11 subsets"),
        ({"search": "greedy"}, "one of"),
        ({"search": "plus_minus", "plus": 1}, "never arrive"),
        ({"tenure": 3}, "not tenure"),
        ({"include": {1, 2, 3, 4}}, "more than n_features"),
        ({"cv": 3}, "only with an estimator"),
        ({"time_limit": 1}, "no time_limit"),
        ({"include": [40]}, "none of the 40"),
        ({"include": [1], "exclude": [1]}, "in both"),
        ({"criterion": lambda X, y: np.nan}, "gave nan"),
        ({"criterion": KNeighborsClassifier}, "a name, a function or an estimator"),
    ],
)
def test_bad_arguments(rng, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        select(*oracle.classes(rng, width=40), **{"n_features": 3} | options)


@pytest.mark.parametrize("name", ["fisher", "pillai", "wilks"])
@pytest.mark.parametrize("options", [{}, {"include": [0, 70], "exclude": [5, 9]}, {"ridge": 2}])
def test_ranking_wide_data_scores_only_the_best_columns_together(rng, name, options):
    y = np.arange(200) % 3
    X = rng.normal(size=(200, 80)) + np.linspace(1, 0, 80) * y[:, None]
    X[:, 0], X[:, 9], X[:, 30] = 4, X[:, 9] + 3 * y, 3 * X[:, 2]
    assert not any(select(X, y, n, name, "individual").optimal for n in (4, 5, 30))
    X[:, 40] = y if "ridge" in options else X[:, 40]
    found = select(X, y, 6, name, "individual", **options)
    general = select(X, y, 6, name, "individual", priors=np.bincount(y) / 200, **options)
    assert found.features.tolist() == general.features.tolist()
    assert (found.history["support"] == general.history["support"]).all()
    assert found.history["score"] == pytest.approx(general.history["score"])


@pytest.mark.parametrize(("search", "size"), [("forward", 80), ("backward", 50)])
def test_a_run_of_steps_equals_single_steps(rng, search, size):
    """The searches cross the size at which the walk turns to the columns left out."""
    X, y = rng.normal(size=(400, 84)), np.arange(400) % 3
    found = select(X, y, size, search=search, include=[5], exclude=[9])
    single = select(X, y, size, search=search, include=[5], exclude=[9], verbose=True)
    assert_array_equal(found.history["support"], single.history["support"])
    true = [oracle.separability(X[:, flags], y, "fisher") for flags in found.history["support"]]
    assert_allclose(found.history["score"], true, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_rows", "width"), [(1, 3), (70, 5), (50_001, 7), (9, 900), (131, 2500)])
def test_transform_of_every_shape_checks_every_value(rng, dtype, n_rows, width):
    selector = FeatureSelector(2, search="individual")
    selector.fit(rng.normal(size=(30, width)), np.arange(30) % 2)
    X = (rng.uniform(0.5, 1, (n_rows, width)) * np.finfo(dtype).max).astype(dtype)
    assert_array_equal(selector.transform(X), X[:, selector.support_], strict=True)
    for at, bad in (0, np.nan), (X.size // 2, np.inf), (X.size - 1, -np.inf):
        spoilt = np.ones_like(X)
        spoilt.flat[at] = bad
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            selector.transform(spoilt)


@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", "u4", ">i4", "i2"])
@pytest.mark.parametrize(("n_rows", "width", "count"), [(1, 3, 2), (20_001, 7, 2), (9, 400, 300)])
def test_transform_of_every_shape_keeps_each_bit_of_integers(rng, dtype, n_rows, width, count):
    selector = FeatureSelector(count, search="individual")
    selector.fit(rng.normal(size=(700, width)), np.arange(700) % 2)
    shape = n_rows, width * np.dtype(dtype).itemsize
    X = rng.choice(np.uint8([1, 127, 160, 240, 255]), shape).view(dtype)  # as floats, many are NaN
    X.setflags(write=False)
    assert_array_equal(selector.transform(X), X[:, selector.support_], strict=True)


@pytest.mark.parametrize("dtype", [float, int])
def test_features_set_by_hand_are_checked(rng, dtype):
    X = rng.integers(99, size=(30, 4)).astype(dtype)
    selector = FeatureSelector(2).fit(X, np.arange(30) % 2)
    for selector.features_ in [0, -1], np.arange(4)[::2], np.arange(0):
        assert_array_equal(selector.transform(X), X[:, selector.features_])
    for selector.features_ in [0, 4], np.array([10**9]):
        with pytest.raises(IndexError, match="out of bounds"):
            selector.transform(X)


def test_columns_are_taken_without_a_copy_of_the_rest(rng):
    X, y = np.asfortranarray(rng.integers(9, size=(5000, 100))), np.arange(5000) % 2
    selector, spare = FeatureSelector(2, search="forward").fit(X, y), []
    assert allocated(lambda: selector.transform(X)) < X.nbytes / 10

    def criterion(rows, _):
        spare.append(np.subtract(*tracemalloc.get_traced_memory()[::-1]))
        tracemalloc.reset_peak()
        return rows[0].sum()

    allocated(lambda: select(X, y, 1, criterion, "forward"))
    assert max(spare[-50:]) < X.nbytes / 10
