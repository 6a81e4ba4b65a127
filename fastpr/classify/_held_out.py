"""A classifier's posteriors, checked, and those for rows that it was not fitted on."""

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


def posteriors(estimator: Any, X: Any) -> Array:
    name = "the result of predict_proba"
    table = as_table(estimator.predict_proba(X), name)
    proba = as_floats(table, storage_type(table), name)
    if proba.shape[1] != len(estimator.classes_):
        raise ValueError(f"{name} has shape {proba.shape}, and not one column for each class")
    require_posteriors(proba)
    return proba


def median_posteriors(models: list[Any], classes: Array, X: Any) -> Array:
    """Each class's median over the models. It passes a threshold where most of them do."""
    tables = []
    for model in models:
        table = posteriors(model, X)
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
    estimator: Any, X: Any, y: Any, classes: Array, cv: Any, routed: Routed, n_jobs: int | None
) -> tuple[Array, Array, list[Any]]:
    """Held-out posteriors, their rows' true codes, and the folds' models if they can decide.

    `cross_val_predict` would renumber the labels, which breaks a `class_weight` that names them.
    """
    X, y = indexable(X, label_array(y, name="y"))
    codes = codes_in(classes, y, y)
    splits = splits_for(cv, X, codes, routed.split)
    keeps = len(splits) <= _MOST_KEPT and not get_tags(estimator).input_tags.pairwise
    data = X, y, routed.fit
    jobs = (delayed(_fold)(estimator, data, classes, split, keeps) for split in splits)
    models, tables = zip(*Parallel(n_jobs)(jobs), strict=True)
    tested = np.concatenate([test for _, test in splits])
    return np.concatenate(tables), codes[tested], list(models) if keeps else []
