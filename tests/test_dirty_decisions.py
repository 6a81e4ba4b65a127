"""A rule's folds on sorted, repeated and grouped rows, its routing, and changes after its fit."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from fastpr.classify import DecisionRule, GaussianBayes
from fastpr.classify._folds import splits_for
from tests import dirty
from tests.test_decision_rule import ALARM, LOSS, SMALL, gaussians

NEAR = KNeighborsClassifier(15, weights="distance")


def rates(rule, X, y):
    alarms = rule.predict(X)
    return alarms[y == 0].mean(), alarms[y == 1].mean()


@pytest.mark.parametrize("cv", [None, 4])
def test_sorted_rows_give_the_rule_that_shuffled_ones_do(cv):
    X, y = gaussians(2000, 0)
    order, fresh = X[:, 0].argsort(), gaussians(5000, 1)
    rule = DecisionRule(GaussianNB(), **ALARM, cv=cv).fit(X[order], y[order])
    assert rates(rule, *fresh) == pytest.approx((0.1, 0.76), abs=0.02)
    assert_array_equal(clone(rule).fit(X[order], y[order]).held_out_proba_, rule.held_out_proba_)
    assert rule.odds_threshold_ == pytest.approx(clone(rule).fit(X, y).odds_threshold_, rel=0.05)


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("rows", [np.arange(1800) // 3, np.arange(1800) % 600])
def test_copies_of_a_row_stay_in_one_fold(rows, noise):
    X, y = gaussians(600, 0, noise=noise)
    rule = DecisionRule(NEAR, **ALARM).fit(X[rows], y[rows])
    assert rates(rule, *gaussians(4000, 1, noise=noise))[0] == pytest.approx(0.1, abs=0.04)


def test_equal_rows_of_discrete_features_are_no_copies(rng):
    X = rng.integers(2, size=(1500, 5))
    y = X.sum(axis=1) % 2
    rule = DecisionRule(DecisionTreeClassifier(random_state=0), error_rate=0.01).fit(X, y)
    assert rule.score(X, y) == 1


def test_groups_stay_in_one_fold(rng):
    X, y = gaussians(600, 0, noise=2)
    groups = np.arange(1800) % 600
    near_copies = X[groups] + 1e-6 * rng.normal(size=(1800, 3))
    rule = DecisionRule(NEAR, **ALARM).fit(near_copies, y[groups], groups=groups)
    assert rates(rule, *gaussians(4000, 1, noise=2))[0] == pytest.approx(0.1, abs=0.04)
    assert len(rule.fit(X, y, groups=np.arange(600) % 3).deciders_) == 3


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_folds_are_stratified_whatever_the_units_and_order(kind):
    X, y = dirty.labelled(kind, 200, 4, 3)
    splits = splits_for(None, X, y, {})
    assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(200))
    assert np.ptp([np.bincount(y[test]) for _, test in splits], axis=0).max() <= 1
    for other in dirty.other_units(X)[0], dirty.other_order(X)[0]:
        assert_array_equal(splits_for(None, other, y, {})[0][1], splits[0][1])


@pytest.mark.parametrize("kind", dirty.KINDS)
def test_the_false_alarm_rate_holds_on_dirty_rows(kind):
    X, y = dirty.labelled(kind, 6000, 4)
    rule = DecisionRule(**ALARM).fit(X[::2], y[::2])
    least = 0.01 if kind == "repeats" else 0.065  # a third of those rows tie, on the safe side
    assert least < rates(rule, X[1::2], y[1::2])[0] < 0.135


def test_classes_may_have_fewer_rows_than_there_are_folds():
    X, y = np.array([[0], [1], [2], [3], [10], [11], [12], [13]]), np.arange(8) // 4
    assert DecisionRule(GaussianNB(), "minimax").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("option", ["error_rate", "reject_rate"])
def test_gains_in_the_loss_change_no_decision(option):
    X, y = SMALL
    rules = [
        DecisionRule(GaussianNB(), "minimum_risk", loss=loss, **{option: 0.05}).fit(X, y)
        for loss in (LOSS, LOSS - 8)
    ]
    assert rules[1].predict(X).tolist() == rules[0].predict(X).tolist()


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("options", [{}, ALARM])
def test_routed_weights_reach_every_fit(options):
    X, y = SMALL
    rule = DecisionRule(GaussianNB().set_fit_request(sample_weight="trust"), **options)
    make_pipeline(rule).fit(X, y, trust=1 + 1e3 * y)
    assert all(model.class_prior_[1] > 0.99 for model in [rule.estimator_, *rule.deciders_])
    default = make_pipeline(DecisionRule(**options)).fit(X, y, sample_weight=1 + 1e3 * y)
    assert default[0].estimator_.priors_[1] > 0.99
    with pytest.raises(ValueError, match="not explicitly set as requested"):
        DecisionRule(GaussianNB(), **options).fit(X, y, sample_weight=y)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_routed_groups_reach_the_folds(cv):
    rule, groups = DecisionRule(GaussianNB(), **ALARM, cv=cv), np.arange(300) % 3
    found = cross_validate(rule, *SMALL, cv=2, params={"groups": groups}, return_estimator=True)
    assert [len(fitted.deciders_) for fitted in found["estimator"]] == [3, 3]


def reloaded(rule):
    return pickle.loads(pickle.dumps(rule))


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({}, {"reject": 0.2}),
        ({"reject": 0.2}, {"reject_label": 7}),
        ({"reject": 0.2}, {"reject": None, "rule": "minimum_risk", "loss": LOSS}),
        (ALARM, {"false_alarm_rate": 0.3, "pos_label": 0}),
        ({"error_rate": 0.05}, {"error_rate": None, "rule": "minimax"}),
    ],
)
def test_options_set_after_the_fit_are_used(options, changes):
    rule = DecisionRule(GaussianNB(), **options).fit(*SMALL).set_params(**changes)
    true = clone(rule).fit(*SMALL).predict(SMALL[0]).tolist()
    assert reloaded(rule).predict(SMALL[0]).tolist() == true
    assert rule.predict(SMALL[0]).tolist() == true


@pytest.mark.parametrize("changes", [ALARM, {"cv": 3}, {"estimator__var_smoothing": 1}])
def test_parameters_that_need_a_fit_ask_for_one(changes):
    rule = DecisionRule(GaussianNB()).fit(*SMALL)
    rule.set_params(**rule.get_params()).predict(SMALL[0])
    for changed in rule.set_params(**changes), reloaded(rule):
        with pytest.raises(ValueError, match="changed after the fit"):
            changed.predict(SMALL[0])
        changed.fit(*SMALL).predict(SMALL[0])


def test_an_assigned_attribute_is_used_or_refused():
    X, y = SMALL
    plain, alarm = DecisionRule(GaussianNB()).fit(X, y), DecisionRule(**ALARM).fit(X, y)
    plain.loss_, alarm.odds_threshold_ = {1: [1e9, 0], 0: [0, 1e-9]}, np.inf
    assert reloaded(plain).predict(X).all()
    assert not reloaded(alarm).predict(X).any()
    with pytest.raises(ValueError, match="shape"):
        plain.loss_ = np.ones((9, 9))
    for name in "estimator_", "classes_", "prior_", "class_weight_", "reject_threshold_", "loss_":
        with pytest.raises(AttributeError, match="cannot be assigned"):
            setattr(alarm, name, getattr(plain, name))


def far_tails(rng, dtype):
    """A tenth of class 0 lies so far out that its posterior underflows. Class 1 lies further."""
    y = rng.integers(2, size=4000)
    sizes = np.where(y == 1, 1e6, 1.0)
    model = GaussianBayes().fit((rng.normal(size=4000) * sizes)[:, None].astype(dtype), y)
    sizes[(y == 0) & (rng.random(4000) < 0.1)] = 1000
    return model, (rng.normal(size=4000) * sizes)[:, None].astype(dtype), y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {"rule": "neyman_pearson", "false_alarm_rate": 0.01},
        {"rule": "minimax"},
        {"error_rate": 0.01},
    ],
)
def test_posteriors_that_underflow_still_rank_the_rows(rng, options, dtype):
    model, X, y = far_tails(rng, dtype)
    found = DecisionRule(model, cv="prefit", **options).fit(X, y).predict(X)
    decided = np.ma.filled(found, -1)
    assert (decided[y == 1] == 1).mean() > 0.99
    assert (decided[y == 0] == 1).mean() <= 0.02


def test_the_folds_rank_by_logarithms_where_columns_repeat_the_evidence(rng):
    y = rng.integers(2, size=2000)
    column = rng.normal(2 * y)[:, None].astype(np.float32)
    rule = DecisionRule(GaussianBayes("diagonal"), "neyman_pearson", false_alarm_rate=0.02)
    expected = clone(rule).fit(column, y).predict(column)
    X = np.tile(column, 100)
    assert (rule.fit(X, y).predict(X) == expected).mean() > 0.99
