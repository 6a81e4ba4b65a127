"""What a decision rule trades away, and where it stands."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastpr._core.checks import Array
from fastpr.classify import _thresholds as thresholds
from fastpr.plot._style import NEUTRAL, PLAIN_TEXT, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastpr.classify import DecisionRule


def _evidence(rule: "DecisionRule", X: Any, y: Any) -> tuple[Array, Array]:
    """Posteriors and true codes, for the given rows or else the rule's held-out ones."""
    from fastpr._core.labels import codes_in
    from fastpr.classify import DecisionRule

    if not isinstance(rule, DecisionRule):
        raise TypeError(
            f"rule must be a fitted DecisionRule, with any pipeline inside it, got {rule!r}"
        )
    rule._require_fitted()
    if (X is None) != (y is None):
        raise ValueError("give both X and y, or neither")
    if X is not None:
        proba = rule.predict_proba(X)
        return proba, codes_in(rule.classes_, y, proba)
    if rule.held_out_proba_ is None:
        raise ValueError("this rule held no rows out: give X and y, or fit it with cv=5")
    return rule.held_out_proba_, rule.held_out_codes_


def _two_class_evidence(rule: "DecisionRule", X: Any, y: Any) -> tuple[Array, Array]:
    proba, truth = _evidence(rule, X, y)
    if len(rule.classes_) != 2 or len(np.unique(truth)) != 2:
        raise ValueError("this plot needs a rule for two classes, and rows of both")
    return proba, truth


def _mark(ax: "Axes", x: float, y: float, label: str) -> "Axes":
    ax.plot(x, y, "o", color="C3", label=label, zorder=3, clip_on=False)
    ax.legend(frameon=False)
    return ax


def error_reject(
    rule: "DecisionRule", X: Any = None, y: Any = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the error rate against the reject rate, and mark the rule's own point.

    Both are shares of all rows.

    Parameters
    ----------
    rule : DecisionRule
        Fitted, for minimum error or minimum risk.
    X, y : array, optional
        Rows to measure on. By default, the rule's held-out predictions.
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpr import classify, plot
    >>> rule = classify.DecisionRule(reject_rate=0.1).fit(*load_iris(return_X_y=True))
    >>> plot.error_reject(rule).get_xlabel()
    'reject rate'
    """
    proba, truth = _evidence(rule, X, y)
    if rule.rule not in ("minimum_error", "minimum_risk"):
        raise ValueError(f"rule={rule.rule!r} cannot reject: use roc or risk_prior")
    codes, risks = thresholds.least_risk(proba, rule.loss_)
    limits = np.append(-np.inf, thresholds.highest_accepted(np.unique(risks)))
    accepted, wrong = (
        np.sort(part).searchsorted(limits, "right") / len(truth)
        for part in (risks, risks[codes != truth])
    )
    decided = rule._decide(proba)
    rejected = decided == len(rule.classes_)
    point = float(rejected.mean()), float(np.mean((decided != truth) & ~rejected))
    ax = axes_or_new(ax)
    ax.plot(1 - accepted, wrong, label="every threshold")
    ax.set(xlabel="reject rate", ylabel="error rate")
    return _mark(ax, *point, "this rule: {:.1%} rejected, {:.1%} wrong".format(*point))


def roc(rule: "DecisionRule", X: Any = None, y: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the detection rate against the false-alarm rate, and mark the rule's own point.

    A rejected row is not an alarm.

    Parameters
    ----------
    rule : DecisionRule
        Fitted, on two classes.
    X, y, ax
        As for `error_reject`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastpr import classify, plot
    >>> rule = classify.DecisionRule(rule="neyman_pearson", false_alarm_rate=0.05, pos_label=0)
    >>> plot.roc(rule.fit(*load_breast_cancer(return_X_y=True))).get_ylabel()
    'detection rate of class 0'
    """
    from sklearn.metrics import auc, roc_curve

    proba, truth = _two_class_evidence(rule, X, y)
    positive = rule.positive_index_
    is_positive, alarms = truth == positive, rule._decide(proba) == positive
    # Ranks, because odds can be infinite.
    ranks = np.unique(thresholds.odds_of(proba, positive), return_inverse=True)[1]
    curve = roc_curve(is_positive, ranks)[:2]
    point = float(alarms[~is_positive].mean()), float(alarms[is_positive].mean())
    ax = axes_or_new(ax)
    ax.plot(*curve, label=f"every threshold: area {auc(*curve):.3f}")
    ax.plot([0, 1], [0, 1], ":", color=NEUTRAL)
    ax.set_xlabel("false-alarm rate")
    ax.set_ylabel(f"detection rate of class {rule.classes_[positive]}", **PLAIN_TEXT)
    return _mark(ax, *point, "this rule: {:.1%} false, {:.1%} detected".format(*point))


def risk_prior(
    rule: "DecisionRule", X: Any = None, y: Any = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw risk against the prior of ``classes_[1]``, and mark the minimax point.

    The curve is the least risk of any threshold at each prior, and its top is the minimax point.
    The straight line is the rule's own risk, which is level for minimax.

    Parameters
    ----------
    rule : DecisionRule
        Fitted, on two classes and without rejection.
    X, y, ax
        As for `error_reject`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastpr import classify, plot
    >>> rule = classify.DecisionRule(rule="minimax").fit(*load_breast_cancer(return_X_y=True))
    >>> plot.risk_prior(rule).get_xlabel()
    'prior of class 1'
    """
    proba, truth = _two_class_evidence(rule, X, y)
    if rule.reject_threshold_ is not None:
        raise ValueError("risk_prior needs a rule without rejection: use error_reject")
    loss = thresholds.zero_one(2) if rule.loss_ is None else rule.loss_
    risks = thresholds.risks_by_threshold(thresholds.odds_of(proba, 1), truth, loss)[1]
    priors = np.linspace(0, 1, 501)
    least = np.array([((1 - prior) * risks[0] + prior * risks[1]).min() for prior in priors])
    point = priors[least.argmax()], least.max()
    ax = axes_or_new(ax)
    ax.plot(priors, least, label="best threshold for each prior")
    ax.plot([0, 1], thresholds.class_risks(truth, rule._decide(proba), loss), label="this rule")
    ax.set_xlabel(f"prior of class {rule.classes_[1]}", **PLAIN_TEXT)
    ax.set_ylabel("risk")
    return _mark(ax, *point, "minimax: prior {:.2f}, risk {:.3g}".format(*point))
