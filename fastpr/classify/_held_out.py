"""A classifier's posteriors, checked, and those for rows that it was not fitted on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_method_params

from fastpr._core.checks import Array, as_floats, as_table, storage_type
from fastpr._core.labels import codes_in, label_array
from fastpr.classify._folds import splits_for
from fastpr.classify._thresholds import require_posteriors

_MOST_KEPT = 10  # folds. With more, each has nearly all the rows, and scores like the whole fit.
_LEAST_LOG = -500.0  # Log posteriors below this are squeezed into the range that float64 has left.


class HeldOut(NamedTuple):
    proba: Array
    codes: Array  # of the rows' true classes
    models: list[Any]  # that gave the posteriors, if they can decide
    by_logs: bool  # whether the posteriors come from `predict_log_proba`


def _from_logs(estimator: Any, X: Any) -> Array:
    """Posteriors that keep their order however small they are, and their values down to 1e-217."""
    with np.errstate(divide="ignore"):  # some classifiers just take the logarithm
        logs = np.asarray(estimator.predict_log_proba(X), float)
    excess = np.maximum(_LEAST_LOG - logs, 0)
    return np.exp(np.maximum(logs, _LEAST_LOG)) / (1 + excess)


def _posteriors(estimator: Any, X: Any, by_logs: bool) -> Array:
    name = "the result of predict_proba"
    table = as_table(_from_logs(estimator, X) if by_logs else estimator.predict_proba(X), name)
    proba = as_floats(table, storage_type(table), name)
    if proba.shape[1] != len(estimator.classes_):
        raise ValueError(f"{name} has shape {proba.shape}, and not one column for each class")
    require_posteriors(proba)
    return proba


def median_posteriors(models: list[Any], classes: Array, X: Any, by_logs: bool = False) -> Array:
    """Each class's median over the models. It passes a threshold where most of them do."""
    tables = []
    for model in models:
        table = _posteriors(model, X, by_logs)
        if not np.array_equal(model.classes_, classes):
            table, own = np.zeros((len(table), len(classes))), table
            table[:, codes_in(classes, model.classes_, model.classes_)] = own
        tables.append(table)
    if len(tables) == 1:
        return tables[0]
    # For so few, exchanging whole tables is far quicker than np.median.
    for last in range(len(tables) - 1, (len(tables) - 1) // 2 - 1, -1):
        for at in range(last):
            pair = tables[at], tables[at + 1]
            tables[at], tables[at + 1] = np.minimum(*pair), np.maximum(*pair)
    middle = tables[(len(tables) - 1) // 2] + tables[len(tables) // 2]
    if not (totals := np.einsum("nc->n", middle)).all():  # the models are sure, and all disagree
        middle[totals == 0] = sum(table[totals == 0] for table in tables)
    return middle / np.einsum("nc->n", middle)[:, None]


def _count_lost(proba: Array, codes: Array) -> int:
    """The rows whose true class's posterior has underflowed. They tie with right ones."""
    least = np.finfo(proba.dtype).tiny
    if proba.min() >= least:
        return 0
    return int(np.count_nonzero(proba[np.arange(len(codes)), codes] < least))


def _untied(held: HeldOut, classes: Array, parts: Iterable[Any]) -> HeldOut:
    """From log posteriors, if only those tell right rows from wrong. Each model has a part."""
    has_logs = held.models and hasattr(held.models[0], "predict_log_proba")
    if not (has_logs and (n_lost := _count_lost(held.proba, held.codes))):
        return held
    pairs = zip(held.models, parts, strict=True)
    proba = np.concatenate([median_posteriors([model], classes, X, True) for model, X in pairs])
    is_finer = _count_lost(proba, held.codes) < n_lost
    return held._replace(proba=proba, by_logs=True) if is_finer else held


def unseen_by(model: Any, X: Any, y: Any, classes: Array, ranks: bool) -> HeldOut:
    """For a model that came fitted. `ranks` is whether the posteriors' order sets a threshold."""
    proba = np.array(median_posteriors([model], classes, X))
    held = HeldOut(proba, codes_in(classes, y, proba), [model], by_logs=False)
    return _untied(held, classes, [X]) if ranks else held


class Routed(NamedTuple):
    """The arguments for the classifier's `fit` and for the splitter's `split`."""

    fit: dict[str, Any]
    split: dict[str, Any]


def _fold(
    estimator: Any,
    data: tuple[Any, Array, dict[str, Any]],
    classes: Array,
    split: tuple[Array, Array],
    keeps: bool,
) -> tuple[Any, Array]:
    X, y, fit_params = data
    train, test = split
    seen, unseen = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(estimator).input_tags.pairwise:
        seen, unseen = (_safe_indexing(part, train, axis=1) for part in (seen, unseen))
    model = clone(estimator).fit(seen, y[train], **_check_method_params(X, fit_params, train))
    return model if keeps else None, median_posteriors([model], classes, unseen)


def cross_validated(
    estimator: Any,
    X: Any,
    y: Any,
    classes: Array,
    ranks: bool,
    cv: Any,
    routed: Routed,
    n_jobs: int | None,
) -> HeldOut:
    """As `unseen_by`, from folds. Their models are kept only for a threshold.

    `cross_val_predict` would renumber the labels, which breaks a `class_weight` that names them.
    """
    X, y = indexable(X, label_array(y, name="y"))
    codes = codes_in(classes, y, y)
    splits = splits_for(cv, X, codes, routed.split)
    keeps = ranks and len(splits) <= _MOST_KEPT and not get_tags(estimator).input_tags.pairwise
    data = X, y, routed.fit
    jobs = (delayed(_fold)(estimator, data, classes, split, keeps) for split in splits)
    models, tables = zip(*Parallel(n_jobs)(jobs), strict=True)
    tested = np.concatenate([test for _, test in splits])
    held = HeldOut(np.concatenate(tables), codes[tested], list(models) if keeps else [], False)
    return _untied(held, classes, (_safe_indexing(X, test) for _, test in splits))
