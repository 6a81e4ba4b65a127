import contextlib
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpr.classify import DecisionRule
from fastpr.plot._decisions import error_reject, risk_prior, roc

PRIOR, LOSS = 0.3, np.array([[0.2, 1], [4, 0.5]])
ALARM = {"rule": "neyman_pearson", "false_alarm_rate": 0.1}


def gaussians(n, seed, priors=(1 - PRIOR, PRIOR), means=(0, 2), noise=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(priors), n, p=priors)
    X = rng.normal(size=(n, 1 + noise))
    X[:, 0] += np.take(means, y)
    return X, y


TRAIN, FRESH, SMALL = gaussians(40_000, 0), gaussians(200_000, 1), gaussians(300, 2)


class Echo(ClassifierMixin, BaseEstimator):
    """Its rows are its posteriors."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.asarray(X)


def where_posterior_is(p):
    return 1 + np.log(p / (1 - p) * (1 - PRIOR) / PRIOR) / 2


def exact(low, high):
    """Shares of all rows by truth and decision: 0, 1, or rejected for x in (low, high)."""
    below, above = norm.cdf(low, [0, 2]), norm.sf(high, [0, 2])
    return np.column_stack([below, above, 1 - below - above]) * [[1 - PRIOR], [PRIOR]]


def measured(rule, X, y):
    return pd.crosstab(y, np.ma.filled(rule.predict(X), 2)).reindex(columns=range(3), fill_value=0)


def chow(t):
    return exact(where_posterior_is(t), where_posterior_is(1 - t))


def cut(x):
    return exact(x, x)


def risks_at(x, loss):
    return (cut(x)[:, :2] * loss).sum(axis=1) / [1 - PRIOR, PRIOR]


MINIMAX = brentq(lambda x: np.diff(risks_at(x, LOSS))[0], -3, 3)
CLOSED_FORMS = [
    ({}, cut(where_posterior_is(0.5))),
    ({"reject": 0.2}, chow(0.2)),
    ({"reject": 0.5}, chow(0.5)),
    ({"reject_rate": 0.2}, chow(brentq(lambda t: chow(t)[:, 2].sum() - 0.2, 0.01, 0.5))),
    ({"error_rate": 0.04}, chow(brentq(lambda t: chow(t)[[0, 1], [1, 0]].sum() - 0.04, 0.01, 0.5))),
    ({"rule": "minimum_risk", "loss": LOSS}, cut(where_posterior_is(0.8 / 4.3))),
    (
        {"rule": "minimum_risk", "loss": LOSS, "reject": 0.7},
        exact(where_posterior_is(0.5 / 3.8), where_posterior_is(0.6)),
    ),
    (ALARM, cut(norm.isf(0.1))),
    ({**ALARM, "pos_label": 0}, cut(norm.ppf(0.1, 2))),
    ({"rule": "minimax"}, cut(1)),
    ({"rule": "minimax", "loss": LOSS}, cut(MINIMAX)),
]


@pytest.mark.parametrize(("options", "expected"), CLOSED_FORMS)
def test_closed_forms(options, expected):
    """The table fixes the error, the reject rate and the risk."""
    rule = DecisionRule(LDA(), **options).fit(*TRAIN)
    np.testing.assert_allclose(measured(rule, *FRESH) / len(FRESH[1]), expected, atol=0.008)
    assert rule.score(*FRESH) == pytest.approx(np.trace(expected), abs=0.008)


def test_minimax_finds_the_least_favourable_prior():
    rule = DecisionRule(LDA(), "minimax", loss=LOSS).fit(*TRAIN)
    odds = 0.8 / 3.5 / np.exp(2 * MINIMAX - 2)
    assert rule.prior_[1] == pytest.approx(odds / (1 + odds), abs=0.02)


def risks_of(decided, y, loss):
    return np.array([loss[code, decided[y == code]].mean() for code in range(len(loss))])


@pytest.mark.parametrize(
    ("priors", "means", "loss"),
    [
        ((0.7, 0.3), (0, 2), LOSS),
        ((0.6, 0.1, 0.3), (0, 2, 5), 1 - np.eye(3)),
        ((0.6, 0.1, 0.3), (0, 2, 4), np.array([[0, 1, 2], [2, 0, 2], [4, 3, 0]])),
        ((0.3, 0.1, 0.2, 0.1, 0.3), (0, 2, 5, 7, 10), 1 - np.eye(5)),
    ],
)
def test_minimax_equalises_risks_on_fresh_data(priors, means, loss):
    rule = DecisionRule(LDA(), "minimax", loss=loss).fit(*gaussians(30_000, 0, priors, means))
    X, y = gaussians(100_000, 1, priors, means)
    risks = risks_of(rule.predict(X), y, loss)
    np.testing.assert_allclose(risks, risks.mean(), rtol=0.1)
    assert risks.max() < 0.8 * risks_of(rule.estimator_.predict(X), y, loss).max()


@pytest.mark.parametrize("means", [(0, 1, 2), (0, 1, 7)])
def test_minimax_matches_a_grid_of_weights(means):
    X, y = gaussians(1500, 3, (0.6, 0.1, 0.3), means)
    model, loss = LDA().fit(X, y), 1 - np.eye(3)
    rule, proba = DecisionRule(model, "minimax", cv="prefit").fit(X, y), model.predict_proba(X)
    grid = itertools.product([1], *[np.exp(np.linspace(-3, 3, 40))] * 2)
    least = min(risks_of((proba * weights).argmax(axis=1), y, loss).max() for weights in grid)
    assert risks_of(rule.predict(X), y, loss).max() <= least + 0.005


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(20, random_state=0),
        KNeighborsClassifier(7),
        KNeighborsClassifier(7, weights="distance"),
    ],
)
def test_false_alarms_hold_for_overfitting_and_discrete_scores(model):
    X, y = gaussians(10_000, 9, noise=2)
    rules = [DecisionRule(model, **ALARM).fit(*gaussians(1000, seed, noise=2)) for seed in range(4)]
    alarms = np.mean([rule.predict(X) for rule in rules], axis=0)
    assert 0.05 < alarms[y == 0].mean() < 0.11
    assert alarms[y == 1].mean() > 0.55


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_few_held_out_rows_still_hold_the_rate(confidence, rng):
    model, rates = Echo().fit(None, [0, 1]), []
    for scores in rng.random((600, 39)):
        rule = DecisionRule(model, **ALARM, cv="prefit", confidence=confidence)
        odds = rule.fit(np.column_stack([1 - scores, scores]), [0] * 39).odds_threshold_
        rates.append(1 / (1 + odds))
    if confidence:
        assert 0.04 < np.mean(np.array(rates) > 0.1) < 0.11
    else:
        assert np.mean(rates) == pytest.approx(0.1, abs=0.006)


@pytest.mark.parametrize("options", [ALARM, {"error_rate": 0.02}])
def test_scores_too_coarse_for_the_rate_warn(options):
    with pytest.warns(UserWarning, match="finer posteriors") as caught:
        rule = DecisionRule(KNeighborsClassifier(1), **options).fit(*gaussians(2000, 0))
    assert caught[0].filename == __file__
    assert not (np.asarray(rule.predict(SMALL[0])) == 1).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [2, 3, 9])
def test_decisions_follow_the_definitions(n_classes, dtype, rng):
    proba = (rng.multinomial(16, np.ones(n_classes) / n_classes, 9000) / 16).astype(dtype)
    loss, y = rng.integers(0, 5, (n_classes, n_classes)), np.arange(n_classes)
    for options, table in [({}, 1 - np.eye(n_classes)), ({"loss": loss}, loss)]:
        risks = proba @ table
        t = np.median(risks.min(axis=1))
        rule = DecisionRule(Echo(), "minimum_risk", reject=t, **options).fit(None, y)
        expected = np.where(risks.min(axis=1) > t, -1, risks.argmin(axis=1))
        np.testing.assert_array_equal(rule.predict(proba).filled(), expected)


def test_rounding_does_not_reject():
    assert DecisionRule(Echo(), reject=0.3).fit(None, range(3)).predict([[0.1, 0.2, 0.7]])[0] == 2


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([0, 255], np.uint8),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([-2, -1], np.int8),
        np.array([-1, 999999]),
        np.array([-1.0, 1.0]),
        np.array(["a", "r"]),
        np.array(["N/A", "rejected"]),
        np.array(["a", "rejected"], object),
        np.array([b"a", b"r"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=str,
)
def test_a_rejection_is_never_a_class(classes):
    X = [[1, 0], [0.5, 0.5], [0, 1]]
    rule = pickle.loads(pickle.dumps(DecisionRule(Echo(), reject=0.1).fit(None, classes)))
    decided, y = rule.predict(X), classes[[0, 0, 1]]
    assert decided.mask.tolist() == [False, True, False]
    for plain in (np.asarray(decided), decided.filled()):
        assert plain[::2].tolist() == classes.tolist()
        assert plain.tolist()[1] not in classes.tolist()
    assert pd.Series(decided).isna().tolist() == [False, True, False]
    assert rule.score(X, y) == pytest.approx(2 / 3)
    assert rule.score(X, y, sample_weight=[1, 2, 1]) == 0.5
    if classes.dtype.kind not in "SM" and classes.dtype != np.uint64:
        assert accuracy_score(y, decided.filled()) == pytest.approx(2 / 3)
        with contextlib.suppress(TypeError):  # some versions refuse a masked array
            assert accuracy_score(y, decided) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("classes", "good", "bad"),
    [
        ([False, True], [-1, 2], [0, True, "no", 0.5]),
        (np.array([0, 255], np.uint8), [-1, 256, 7], [255, 255.0, 0.5, np.nan, "7", [7]]),
        (np.array([0, 1], np.float32), [-1, 0.5], [0.1, 1, 1e60, "x"]),
        (["a", "b"], ["ask a person", ""], ["a", -1, "a\0", b"c"]),
    ],
)
def test_reject_label(classes, good, bad):
    for label in good:
        rule = DecisionRule(Echo(), reject=0.1, reject_label=label).fit(None, classes)
        decided = rule.predict([[0, 1], [0.5, 0.5]])
        assert type(decided) is np.ndarray
        assert decided.tolist() == [classes[1], label]
    for label in bad:
        with pytest.raises(ValueError, match="reject_label"):
            DecisionRule(Echo(), reject=0.1, reject_label=label).fit(None, classes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "best"}, "rule must be"),
        ({"loss": LOSS}, "loss is for"),
        ({"rule": "minimax", "reject": 0.1}, "reject is for"),
        ({"rule": "minimax", "loss": np.eye(2)}, "cost more"),
        ({"rule": "minimum_risk", "loss": np.eye(3)}, "shape"),
        ({"rule": "minimum_risk", "loss": LOSS * np.nan}, "finite"),
        ({"rule": "neyman_pearson"}, "needs a false_alarm_rate"),
        ({**ALARM, "false_alarm_rate": 0.001}, "at least 999"),
        ({**ALARM, "pos_label": 2}, "pos_label"),
        ({"reject": 0.1, "reject_rate": 0.1}, "only one"),
        ({"reject": True}, "cost of a rejection"),
        ({"reject": np.nan}, "from 0 to 1"),
        ({"error_rate": 5}, "below 1"),
        ({"reject_label": -1}, "no effect"),
        ({"confidence": 0.9}, "no effect"),
        ({"n_jobs": 2}, "has none"),
        ({"cv": "prefit"}, "needs a fitted"),
        ({"cv": RepeatedKFold(n_repeats=2)}, "twice"),
        ({"cv": [(np.arange(300), np.arange(9))]}, "training rows"),
        ({"estimator": LinearSVC()}, "no predict_proba"),
    ],
)
def test_bad_options_leave_the_model_unfitted(options, message):
    rule = DecisionRule(LDA()).set_params(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        rule.fit(*SMALL)
    assert not hasattr(rule, "classes_")


def test_bad_posteriors():
    rule = DecisionRule(Echo()).fit(None, [0, 1])
    for row in ([np.nan, 1], [np.inf, 0], [0, 0], [-1, 2]):
        with pytest.raises(ValueError, match="row 5000"):
            rule.predict([[0, 1]] * 5000 + [row])
    with pytest.raises(ValueError, match="one column"):
        rule.predict([[1, 0, 0]])


def test_frozen_estimators_use_the_given_rows():
    model, (X, y) = LDA().fit(*TRAIN), SMALL
    rule = DecisionRule(FrozenEstimator(model), **ALARM).fit(X, y)
    np.testing.assert_array_equal(rule.predict_proba(X), model.predict_proba(X))
    assert rule.predict(X[y == 0]).sum() == ((y == 0).sum() + 1) // 10 - 1
    with pytest.raises(ValueError, match="label 2, which is not in classes"):
        rule.fit(X, y + 1)


def test_the_classifier_gets_its_input_untouched():
    X, y = SMALL
    named = LogisticRegression(class_weight={"a": 1, "b": 3})
    rule = DecisionRule(named, "minimax", cv=GroupKFold(3))
    rule.fit(pd.DataFrame(X, columns=["x"]), np.array(["a", "b"])[y], groups=np.arange(300) % 7)
    assert rule.feature_names_in_.tolist() == ["x"]
    texts = DecisionRule(make_pipeline(CountVectorizer(), MultinomialNB()), "minimax")
    assert texts.fit(["cat", "dog"] * 9, [0, 1] * 9).predict(["dog"]) == 1
    rules = [
        DecisionRule(KNeighborsClassifier(9, metric=metric), **ALARM).fit(rows, y)
        for metric, rows in [("precomputed", abs(X - X.T)), ("euclidean", X)]
    ]
    np.testing.assert_array_equal(rules[0].held_out_proba_, rules[1].held_out_proba_)
    weighted = DecisionRule(GaussianNB()).fit(X, y, sample_weight=1 + 1e6 * y)
    assert weighted.estimator_.class_prior_[1] > 0.99
    with pytest.raises(ValueError, match="sample_weight cannot"):
        DecisionRule(GaussianNB(), **ALARM).fit(X, y, sample_weight=y)


def test_pipeline_in_a_parallel_search():
    pipeline = make_pipeline(StandardScaler(), DecisionRule(LDA()))
    grid = {"decisionrule__reject_rate": [0.5, 0.1]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, error_score="raise").fit(*SMALL)
    assert search.best_params_ == {"decisionrule__reject_rate": 0.1}
    assert search.predict(SMALL[0]).mask.mean() == pytest.approx(0.1, abs=0.03)


def expected_failures(rule):
    if rule.rule in ("minimum_error", "minimum_risk"):
        return {}
    return {"check_classifiers_train": "the decision is not always the largest posterior"}


@pytest.mark.filterwarnings("ignore:To hold", "ignore:The least populated")
@parametrize_with_checks(
    [
        DecisionRule(LogisticRegression()),
        DecisionRule(LogisticRegression(), "minimum_risk", reject=0.9),
        DecisionRule(GaussianNB(), "neyman_pearson", false_alarm_rate=0.3, cv=2),
        DecisionRule(GaussianNB(), "minimax", cv=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("figures")
def test_plots_match_the_closed_forms():
    curve, point = error_reject(DecisionRule(LDA(), reject=0.2).fit(*TRAIN), *FRESH).lines
    expected = [chow(0.2)[:, 2].sum(), chow(0.2)[[0, 1], [1, 0]].sum()]
    np.testing.assert_allclose(point.get_xydata()[0], expected, atol=0.005)
    assert abs(curve.get_xydata() - point.get_xydata()).sum(axis=1).min() < 1e-9
    curve, _, point = roc(DecisionRule(LDA(), **ALARM, pos_label=0).fit(*TRAIN)).lines
    np.testing.assert_allclose(point.get_xydata()[0], [0.1, norm.sf(norm.isf(0.1) - 2)], atol=0.01)
    assert np.interp(0.1, *curve.get_data()) == pytest.approx(point.get_ydata()[0], abs=0.002)
    _, line, point = risk_prior(DecisionRule(LDA(), "minimax", loss=LOSS).fit(*TRAIN)).lines
    heights = [*line.get_ydata(), *point.get_ydata()]
    np.testing.assert_allclose(heights, risks_at(MINIMAX, LOSS)[0], atol=0.01)


@pytest.mark.usefixtures("figures")
def test_plots_keep_text_plain_and_refuse_what_they_cannot_draw():
    X, y = SMALL[0], np.array(["$\\a$", "$\\b$"])[SMALL[1]]
    rule = DecisionRule(KNeighborsClassifier()).fit(X, y)
    for draw in (error_reject, roc, risk_prior):
        draw(rule, X, y).figure.canvas.draw()
        with pytest.raises(ValueError, match="held no rows out"):
            draw(rule)
    with pytest.raises(ValueError, match="two classes"):
        roc(DecisionRule(LDA(), cv=2).fit(X, np.arange(300) % 3))
