"""A classifier's posteriors, checked, and those for rows that it was not fitted on."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from fastpr._core.checks import Array, as_floats, as_table, storage_type
from fastpr._core.labels import as_labels
from fastpr.classify._thresholds import require_posteriors


def posteriors(estimator: Any, X: Any) -> Array:
    name = "the result of predict_proba"
    table = as_table(estimator.predict_proba(X), name)
    proba = as_floats(table, storage_type(table), name)
    if proba.shape[1] != len(estimator.classes_):
        raise ValueError(f"{name} has shape {proba.shape}, and not one column for each class")
    require_posteriors(proba)
    return proba


def codes_in(classes: Array, y: Any, n_rows: int) -> Array:
    """Each label's place in `classes`, which need not be sorted."""
    labels = as_labels(y, n_rows)
    places = {name: place for place, name in enumerate(classes.tolist())}
    try:
        return np.array([places[name] for name in labels.names.tolist()], np.intp)[labels.codes]
    except KeyError as error:
        raise ValueError(f"y has the label {error}, which is not a class of the fit") from None


def _fold(estimator: Any, X: Any, y: Array, classes: Array, train: Array, test: Array) -> Array:
    seen, unseen = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(estimator).input_tags.pairwise:
        seen, unseen = (_safe_indexing(part, train, axis=1) for part in (seen, unseen))
    model = clone(estimator).fit(seen, y[train])
    proba = np.zeros((len(test), len(classes)))
    proba[:, codes_in(classes, model.classes_, len(model.classes_))] = posteriors(model, unseen)
    return proba


def cross_validated(
    estimator: Any, X: Any, y: Array, classes: Array, cv: Any, groups: Any, n_jobs: int | None
) -> tuple[Array, Array]:
    """Held-out posteriors, and their rows' true codes.

    `cross_val_predict` would renumber the labels, which breaks a `class_weight` that names them.
    """
    X, y, groups = indexable(X, y, groups)
    codes = codes_in(classes, y, len(y))
    splits = list(check_cv(cv, codes, classifier=True).split(X, codes, groups))
    if not splits or any(np.isin(test, train).any() for train, test in splits):
        raise ValueError("cv must give at least one split, and none may test on its training rows")
    tested = np.concatenate([test for _, test in splits])
    if len(np.unique(tested)) < len(tested):
        raise ValueError("cv holds a row out twice, which overstates the evidence: use k folds")
    folds = Parallel(n_jobs)(delayed(_fold)(estimator, X, y, classes, *split) for split in splits)
    return np.concatenate(folds), codes[tested]
