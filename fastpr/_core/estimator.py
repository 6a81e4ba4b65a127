"""What the estimators share. Only their own modules import this, because it loads scikit-learn."""

import numbers
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fastpr._core.checks import FLOAT64, Array, as_floats, as_weights, finite_extent, in_range
from fastpr._core.dask_input import collected, is_lazy
from fastpr._core.data import whole_rows
from fastpr._core.frames import as_array
from fastpr._core.labels import (
    as_labels,
    checked_lazily,
    codes_in,
    is_label_matrix,
    label_array,
    label_matrix,
    looked_up,
    require_countable,
    shared_classes,
)
from fastpr._core.moments import residual_and_spread


def _header(X: Any) -> Any:
    """What scikit-learn can read the columns' names from. It does not know Dask's frames."""
    return X.dtypes.to_frame().T if is_lazy(X) and hasattr(X, "columns") else X


def _discrete_labels(y: Any) -> Any:
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        raise ValueError("y has missing values (masked): drop those rows")
    labels = as_array(y)
    if labels.dtype.kind in "US" and labels.ndim == 1:  # a list may hide numbers among its text
        return y if isinstance(y, list | tuple) else labels
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if labels.dtype == object and len(labels) and isinstance(labels[0], numbers.Real | np.bool_):
        names, codes, _ = as_labels(labels, None, "y")
        labels = names.take(codes)
    require_countable(labels)
    if labels.dtype.kind in "fc" and not (labels == np.round(labels.real)).all():
        check_classification_targets(labels)
    return labels


class Estimator(BaseEstimator):
    def _keep_params(self, arguments: dict[str, Any]) -> None:
        """For a constructor, given its `locals()`."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

    def _is_plain(self, X: Any) -> bool:
        """Whether there are no names to check. scikit-learn's checks outlast a small call."""
        return type(X) is np.ndarray and not hasattr(self, "feature_names_in_")

    def _note_columns(self, X: Any, width: int) -> None:
        """Call once a fit has succeeded, so that a failed one leaves the model as it was."""
        if not self._is_plain(X):
            validate_data(self, _header(X), skip_check_array=True)
        self.n_features_in_ = width

    def _require_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self, "n_features_in_")

    def _new_rows(self, X: Any, width: int | None = None, read: Any = whole_rows) -> Any:
        """`read(X)`, with the columns of the fit or, if given, `width` of them."""
        if width is None:
            self._require_fitted()
            width = self.n_features_in_
        rows = read(X)
        if not self._is_plain(X):
            validate_data(self, _header(X), skip_check_array=True, reset=False)
        if rows.shape[1] != width:
            expected = f"{type(self).__name__} is expecting {width} features as input"
            raise ValueError(f"X has {rows.shape[1]} features, but {expected}")
        return rows

    def _require_target(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")

    def _class_targets(self, y: Any) -> Any:
        """Labels for `as_labels`, with scikit-learn's refusal of a continuous target."""
        self._require_target(y)
        return checked_lazily(y, _discrete_labels) if is_lazy(y) else _discrete_labels(y)

    def _real_targets(self, y: Any, n_rows: int) -> tuple[Array, bool]:
        """Finite float64 columns, and whether `y` was flat."""
        self._require_target(y)
        y = collected(y, "y")
        values = np.ma.filled(y.astype(float), np.nan) if np.ma.isMaskedArray(y) else as_array(y)
        if values.ndim not in (1, 2) or len(values) != n_rows or 0 in values.shape[1:]:
            raise ValueError(f"y must have one entry or row for each of the {n_rows} rows of X")
        table = as_floats(values[:, None] if values.ndim == 1 else values, FLOAT64, "y")
        finite_extent(table, "y")
        return table, values.ndim == 1


class Classifier(ClassifierMixin, Estimator):
    classes_: Array

    def _named(self, codes: Any) -> Any:
        return looked_up(self.classes_, codes)

    def _known_codes(self, y: Any, rows: Any, classes: Any) -> tuple[Array, Any]:
        """For `partial_fit`: all the classes, and each row's number among them."""
        known = getattr(self, "classes_", None)
        if classes is not None:
            given = as_labels(classes, len(classes)).names
            if known is not None and not np.array_equal(given, known):
                raise ValueError(f"classes={given} is not the same as on the last call, {known}")
            known = given
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        return known, codes_in(known, self._class_targets(y), rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that are predicted right, in all their columns."""
        found, y = np.asarray(self.predict(X)), collected(y, "y")
        if not len(found):
            raise ValueError("X has no rows to score")
        right = _are_right_in_all(y, found) if is_label_matrix(y) else _are_right(y, found)
        if sample_weight is None:
            return float(np.count_nonzero(right) / len(right))
        return float(np.average(right, weights=_score_weights(sample_weight, found)))


def _are_right_in_all(y: Any, found: Array) -> Array:
    true = label_matrix(y, len(found))
    if true.shape != found.shape:
        raise ValueError(f"y has shape {true.shape}, but the predictions have {found.shape}")
    return np.asarray((true == found).all(axis=1))


def _are_right(y: Any, found: Array) -> Array:
    true = label_array(y, len(found), "y")
    is_alike = found.shape == true.shape and found.dtype.kind == true.dtype.kind in "iubU"
    if is_alike and not np.ma.isMaskedArray(y):
        return found == true
    given = as_labels(y if np.ma.isMaskedArray(y) else true, None, "y")
    _discrete_labels(given.names)
    decided = as_labels(found, len(found), "the predictions")
    _, places, own = shared_classes(given.names, decided.names, "y and the predictions")
    return places.take(given.codes) == own.take(decided.codes)


class Regressor(RegressorMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination of the predictions."""
        found = np.asarray(self.predict(X))
        true = self._real_targets(y, len(found))[0]
        return determination(true, found, _score_weights(sample_weight, found))


def determination(true: Array, found: Array, weights: Array | None) -> float:
    """scikit-learn's `r2_score`, whose checks outlast a prediction. `true` has columns."""
    with in_range("X, y or sample_weight"):
        if weights is None and len(true) > 1 and true.shape[1] == 1 and found.size == true.size:
            residual, spread = residual_and_spread(true.ravel(), found.ravel())
            if 0 < spread < np.inf and residual < np.inf:
                return float(1 - residual / spread)
        from sklearn.metrics import r2_score

        return float(r2_score(true, found.astype(float), sample_weight=weights))


def _score_weights(weights: Any, found: Array) -> Array | None:
    return None if weights is None else as_weights(weights, len(found), "sample_weight")
