"""`DecisionRule`: the Bayes decision rules, on any classifier's posteriors."""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from fastpr._core.by_class import vector_by_class
from fastpr._core.checks import REAL, Array, as_choice, as_loss, as_number, as_weights
from fastpr._core.labels import as_labels
from fastpr.classify import _thresholds as thresholds
from fastpr.classify._changes import FollowsChanges
from fastpr.classify._folds import is_count
from fastpr.classify._held_out import Routed, cross_validated, median_posteriors, unseen_by
from fastpr.classify._outcomes import outcomes_of

_REJECTIONS = ("reject", "error_rate", "reject_rate")
_RATES = ("error_rate", "reject_rate", "false_alarm_rate")
_OPTIONS = {
    "minimum_error": (*_REJECTIONS, "reject_label", "confidence"),
    "minimum_risk": (*_REJECTIONS, "reject_label", "confidence", "loss"),
    "neyman_pearson": ("false_alarm_rate", "pos_label", "confidence"),
    "minimax": ("loss",),
}
_ALL_OPTIONS = (*_OPTIONS["minimum_risk"], *_OPTIONS["neyman_pearson"])


class DecisionRule(ClassifierMixin, MetaEstimatorMixin, FollowsChanges):
    """Decide from a classifier's posteriors, with costs, rejection or a fixed false-alarm rate.

    Ties go to the first class, and in the Neyman-Pearson rule to the negative one.

    Parameters
    ----------
    estimator : classifier, optional
        Anything with `predict_proba`. By default, ``GaussianBayes()``.
    rule : {"minimum_error", "minimum_risk", "neyman_pearson", "minimax"}
        Neyman-Pearson takes two classes, and the others any number.
    loss : array of shape (n_classes, n_classes), DataFrame or dict of dicts, optional
        For minimum risk and minimax. ``loss[j, i]`` is the cost of deciding ``classes_[i]`` when
        the truth is ``classes_[j]``. By default every error costs 1. Labels, where it has them,
        name the classes, in any order.
    reject : float, optional
        Reject a row if its least conditional risk is above this cost. For minimum error that risk
        is 1 minus the largest posterior.
    error_rate : float, optional
        Instead, reject just enough that at most this share of all rows get a wrong class.
    reject_rate : float, optional
        Instead, reject the riskiest rows, up to this share.
    reject_label : scalar, optional
        What `predict` gives for a rejection, in a plain array. By default it masks them.
    false_alarm_rate : float
        For Neyman-Pearson: the largest share of negative rows to call positive.
    pos_label : scalar, optional
        For Neyman-Pearson: the class to detect. By default, ``classes_[1]``.
    confidence : float, optional
        The probability with which a rate must hold. By default it holds on average over fits.
    cv : int, splitter, iterable or "prefit", optional
        The source of held-out predictions: by default 5 folds, if the rule needs them. A count
        gives stratified folds, shuffled alike in every fit, that keep a group or a row's copies
        together. With "prefit" or a `FrozenEstimator` the predictions are those for the rows
        given to `fit`, which the estimator must not have seen.
    n_jobs : int, optional
        Folds to fit at once.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on all the rows, unless it came fitted.
    deciders_ : list of classifiers
        That one or, where folds set a threshold, the folds' own.
    classes_ : ndarray
    loss_, reject_threshold_, odds_threshold_, class_weight_, prior_
        None where the rule has none. A row is rejected if its risk is above `reject_threshold_`,
        and positive if its posterior odds are above `odds_threshold_`. Minimax multiplies the
        posteriors by `class_weight_`, and `prior_` is that times the classes' frequencies.
    outcomes_ : ndarray
        The classes and, with rejection, the label that stands for it.
    positive_index_ : int
        With two classes, the place of the positive one.
    held_out_proba_, held_out_codes_ : ndarray or None
        The held-out posteriors, and their true classes as places in `classes_`.
    n_features_in_, feature_names_in_
        The estimator's, if it has them.

    Notes
    -----
    A threshold, `loss_` or `class_weight_` that the rule decides by can be assigned, and the other
    attributes cannot. An option that is set after the fit holds from the next prediction, which
    raises ValueError if it would take a new fit.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fastpr.classify import DecisionRule
    >>> rule = DecisionRule(GaussianNB(), reject=0.1).fit([[0], [2], [4], [6]], list("aabb"))
    >>> rule.predict([[1], [3], [5]]).tolist()
    ['a', None, 'b']
    """

    __module__ = "fastpr.classify"  # a pickle names only public modules
    _guarded = (
        *("estimator_", "deciders_", "classes_", "outcomes_", "positive_index_", "prior_"),
        *("loss_", "class_weight_", "reject_threshold_", "odds_threshold_"),
    )
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}  # the splitter asks
    _by_logs = False  # whether the posteriors come from their logarithms

    def __init__(
        self,
        estimator: Any = None,
        rule: str = "minimum_error",
        *,
        loss: Any = None,
        reject: float | None = None,
        error_rate: float | None = None,
        reject_rate: float | None = None,
        reject_label: Any = None,
        false_alarm_rate: float | None = None,
        pos_label: Any = None,
        confidence: float | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: Any, y: Any, groups: Any = None, **fit_params: Any) -> Self:
        """Fit the classifier and set the thresholds.

        `groups` goes to the splitter. Other arguments, such as `sample_weight`, go to the
        classifier, and are refused where rows are held out, because rates count rows. Under
        metadata routing each goes where it is requested, in the folds too.
        """
        self._check_options()
        y = self._class_targets(y)
        routed = self._routed(groups, fit_params)
        with self._draft() as fitted:
            fitted._fit_classifier(X, y, routed)
            fitted._fit_rule()
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict(self, X: Any) -> Array:
        """Each row's class. With rejection and no `reject_label`, a masked array."""
        self._require_fitted()
        codes = self._decide(self.predict_proba(X))
        labels = self.outcomes_.take(codes)
        if self.reject_threshold_ is None or self.reject_label is not None:
            return labels
        rejected = codes == len(self.classes_)
        return np.ma.MaskedArray(labels, rejected, fill_value=self.outcomes_[-1])

    def predict_proba(self, X: Any) -> Any:
        """The posteriors that the rule decides by: the median over `deciders_`."""
        self._require_fitted()
        return median_posteriors(self.deciders_, self.classes_, X, self._by_logs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of all rows that get the right class. A rejected row does not."""
        self._require_fitted()
        codes = self._decide(self.predict_proba(X))
        truth = as_labels(y, len(codes), "y")
        # As objects, labels of different types compare without being converted.
        same = self.classes_.astype(object)[:, None] == truth.names.astype(object)
        if not same.any():
            raise ValueError("none of the labels in y is a class of the fit")
        right = np.vstack([same, np.zeros_like(same[0])])[codes, truth.codes]
        if sample_weight is not None:
            sample_weight = as_weights(sample_weight, len(codes), "sample_weight")
        return float(np.average(right, weights=sample_weight))

    def _decide(self, proba: Array) -> Array:
        """Places in `outcomes_`."""
        if self.odds_threshold_ is not None:
            alarms = thresholds.odds_of(proba, self.positive_index_) > self.odds_threshold_
            return (alarms if self.positive_index_ else ~alarms).view(np.uint8)
        if self.class_weight_ is not None:
            return thresholds.least_risk(proba, self.class_weight_[:, None] * self.loss_)[0]
        codes, risks = thresholds.least_risk(proba, self.loss_)
        if self.reject_threshold_ is not None:
            rejected = risks > thresholds.highest_accepted(self.reject_threshold_)
            np.maximum(codes, rejected * len(self.classes_), out=codes)
        return codes

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _check_options(self) -> None:
        allowed = _OPTIONS[as_choice(self.rule, "rule", _OPTIONS)]
        for name in self._given(*_ALL_OPTIONS):
            if name not in allowed:
                rules = " or ".join(repr(rule) for rule in _OPTIONS if name in _OPTIONS[rule])
                raise ValueError(f"{name} is for rule={rules}, but rule is {self.rule!r}")
        if len(self._given(*_REJECTIONS)) > 1:
            raise ValueError("give only one of reject, error_rate and reject_rate")
        if self.rule == "neyman_pearson" and self.false_alarm_rate is None:
            raise ValueError("rule='neyman_pearson' needs a false_alarm_rate, such as 0.05")
        for name, needs in (("reject_label", _REJECTIONS), ("confidence", _RATES)):
            if self._given(name) and not self._given(*needs):
                raise ValueError(f"{name} has no effect without one of {', '.join(needs)}")
        for name in self._given(*_RATES, "confidence"):
            value = getattr(self, name)
            if not (isinstance(value, REAL) and 0 < float(value) < 1):
                raise ValueError(f"{name} must be above 0 and below 1, got {value!r}")
        if isinstance(self.reject, bool):
            raise ValueError(f"reject is the cost of a rejection, such as 0.1, got {self.reject}")
        if self.reject is not None:
            as_number(self.reject, "reject", 1 if self.rule == "minimum_error" else math.inf)

    def _classifier(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        from fastpr.classify import GaussianBayes

        return GaussianBayes()

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) or isinstance(self.estimator, FrozenEstimator)

    def _measures(self) -> bool:
        """Whether held-out rows set a threshold."""
        return self.rule == "minimax" or bool(self._given(*_RATES))

    def _has_folds(self) -> bool:
        return not self._is_prefit() and (self._measures() or self.cv is not None)

    def get_metadata_routing(self) -> Any:
        """Where `fit` sends its other arguments under scikit-learn's metadata routing.

        The default classifier requests `sample_weight`, and the default folds request `groups`.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if not self._is_prefit():
            model = self._classifier()
            if self.estimator is None:
                with config_context(enable_metadata_routing=True):
                    model.set_fit_request(sample_weight=True)
            to_fit = MethodMapping().add(caller="fit", callee="fit")
            router.add(estimator=model, method_mapping=to_fit)
        if self._has_folds():
            splitter = StratifiedGroupKFold() if is_count(self.cv) else self.cv
            to_split = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=splitter, method_mapping=to_split)
        return router

    def _routed(self, groups: Any, fit_params: dict[str, Any]) -> Routed:
        split_params = {} if groups is None else {"groups": groups}
        if get_config()["enable_metadata_routing"] and not self._is_prefit():
            routed = process_routing(self, "fit", **fit_params, **split_params)
            return Routed(routed.estimator.fit, routed.splitter.split if self._has_folds() else {})
        if fit_params and (self._is_prefit() or self._has_folds()):
            raise ValueError(
                f"{', '.join(fit_params)} cannot be used with held-out rows: fit the classifier "
                "first, and pass it in a FrozenEstimator"
            )
        return Routed(fit_params, split_params)

    def _fit_classifier(self, X: Any, y: Any, routed: Routed) -> None:
        model = self._classifier()
        if not hasattr(model, "predict_proba"):
            raise TypeError(f"{model!r} has no predict_proba: wrap it in CalibratedClassifierCV")
        if isinstance(self.cv, str):
            as_choice(self.cv, "cv", ["prefit"])
        elif isinstance(model, FrozenEstimator) and self.cv is not None:
            raise ValueError("a frozen estimator is not cross-validated: leave cv out")
        is_prefit, has_folds = self._is_prefit(), self._has_folds()
        if not has_folds and (routed.split or self.n_jobs is not None):
            raise ValueError("groups and n_jobs are for cross-validation, and this fit has none")
        if is_prefit:
            check_is_fitted(model, msg="cv='prefit' needs a fitted %(name)s: use FrozenEstimator")
        self.estimator_ = model if is_prefit else clone(model).fit(X, y, **routed.fit)
        self._note_classes(np.asarray(self.estimator_.classes_))
        self.deciders_ = [self.estimator_]
        self._by_logs = False
        self.held_out_proba_: Any = None
        self.held_out_codes_: Any = None
        if is_prefit or has_folds:
            given = model, X, y, self.classes_, self._measures()
            folds = self.cv, routed, self.n_jobs
            held = unseen_by(*given) if is_prefit else cross_validated(*given, *folds)
            self.held_out_proba_, self.held_out_codes_, models, self._by_logs = held
            # A threshold holds for the models that it was measured on. A refit can score far apart.
            self.deciders_ = models or self.deciders_

    def _note_classes(self, classes: Array) -> None:
        """Checks the options that depend on the classes, before any fold is fitted."""
        if len(classes) < 2:
            raise ValueError("a decision needs at least two classes, but there is only one class")
        if self.rule == "neyman_pearson" and len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported by rule='neyman_pearson', but there are "
                f"{len(classes)} classes: fit on y == the class to detect"
            )
        self.classes_, self.outcomes_, self.positive_index_ = classes, classes, 1
        if self.pos_label is not None:
            if self.pos_label not in list(classes):
                raise ValueError(f"pos_label={self.pos_label!r} is not in {classes.tolist()}")
            self.positive_index_ = list(classes).index(self.pos_label)
        if self._given(*_REJECTIONS):
            self.outcomes_ = outcomes_of(classes, self.reject_label)
        self.loss_: Any = None if self.loss is None else as_loss(self.loss, classes)
        if self.rule == "minimax":
            if self.loss_ is None:
                self.loss_ = thresholds.zero_one(len(classes))
            if np.count_nonzero(self.loss_ <= self.loss_.diagonal()[:, None]) > len(classes):
                raise ValueError("minimax needs each error to cost more than its row's diagonal")

    def _fit_rule(self) -> None:
        self.reject_threshold_ = None if self.reject is None else float(self.reject)
        self.odds_threshold_: float | None = None
        self.class_weight_: Array | None = None
        self.prior_: Array | None = None
        proba, truth = self.held_out_proba_, self.held_out_codes_
        if self.rule == "minimax":
            self._fit_minimax(proba, truth)
        elif self.rule == "neyman_pearson":
            self._fit_neyman_pearson(proba, truth)
        elif self._given(*_RATES):
            self._fit_rejection(proba, truth)

    def _allowed_count(self, n_rows: int) -> int:
        [name] = self._given(*_RATES)
        return thresholds.allowed_count(float(getattr(self, name)), n_rows, self.confidence, name)

    def _fit_rejection(self, proba: Array, truth: Array) -> None:
        codes, risks = thresholds.least_risk(proba, self.loss_)
        count = self._allowed_count(len(truth))
        if self.reject_rate is not None:
            self.reject_threshold_ = thresholds.exceeded_by(risks, count)
            return
        self.reject_threshold_ = thresholds.accepting_at_most(risks[codes != truth], count)
        if self.reject_threshold_ < risks.min():
            _warn_too_coarse("rejects every held-out row", "error_rate")

    def _fit_neyman_pearson(self, proba: Array, truth: Array) -> None:
        odds = thresholds.odds_of(proba, self.positive_index_)
        negatives = odds[truth != self.positive_index_]
        count = self._allowed_count(len(negatives))
        self.odds_threshold_ = thresholds.exceeded_by(negatives, count)
        if self.odds_threshold_ >= odds.max() and (truth == self.positive_index_).any():
            _warn_too_coarse("calls no held-out row positive", "false_alarm_rate")

    def _fit_minimax(self, proba: Array, truth: Array) -> None:
        counts = np.bincount(truth, minlength=len(self.classes_))
        if not counts.all():
            missing = self.classes_[counts == 0].tolist()
            raise ValueError(f"minimax needs held-out rows of every class, and lacks {missing}")
        if len(counts) == 2:
            odds = thresholds.odds_of(proba, 1)
            self.odds_threshold_ = thresholds.minimax_odds(odds, truth, self.loss_)
            self.class_weight_ = thresholds.weights_for_odds(self.odds_threshold_, self.loss_)
        else:
            self.class_weight_ = thresholds.minimax_weights(proba, truth, self.loss_)
        self.prior_ = self.class_weight_ * counts / (self.class_weight_ * counts).sum()

    def _require_fitted(self) -> None:
        if not hasattr(self, "estimator_"):  # a classifier of texts has no n_features_in_
            check_is_fitted(self, "estimator_")
        self._follow_changes()

    def _follow(self, changed: list[str], before: Self) -> None:
        """The options need only the held-out posteriors, if the fit kept those that they need."""
        self._check_options()
        needs_fit = [name for name in changed if name not in ("rule", "n_jobs", *_ALL_OPTIONS)]
        if self._is_prefit():  # the estimator is the user's own, and follows its own parameters
            needs_fit = [name for name in needs_fit if not name.startswith("estimator__")]
        elif self._measures() != before._measures():
            needs_fit = changed
        if needs_fit:
            raise ValueError(f"{', '.join(needs_fit)} changed after the fit: call fit again")
        if changed != ["n_jobs"]:
            self._note_classes(self.classes_)
            self._fit_rule()

    def _assigned(self, name: str, value: Any) -> Any:
        has_odds = self.odds_threshold_ is not None
        rejects = len(self.outcomes_) > len(self.classes_)
        if name == "odds_threshold_" and has_odds:
            return as_number(value, name, math.inf, -math.inf)
        if name == "reject_threshold_" and rejects:
            return None if value is None else as_number(value, name, math.inf, -math.inf)
        if name == "loss_" and not has_odds:
            return as_loss(value, self.classes_)
        if name == "class_weight_" and self.class_weight_ is not None and not has_odds:
            weights = vector_by_class(value, self.classes_, name)
            return as_weights(weights, len(self.classes_), name).copy()
        raise AttributeError(
            f"{name} cannot be assigned, since this rule would not decide by it: set the "
            "parameters that it comes from"
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.rule != "neyman_pearson"
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _warn_too_coarse(effect: str, name: str) -> None:
    warnings.warn(
        f"To hold {name}, the rule {effect}: the classifier is too often wrong where it is "
        "surest. Allow a higher rate, or use finer posteriors, as from more neighbours or trees",
        stacklevel=5,
    )
