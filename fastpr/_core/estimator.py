"""What the estimators share. Only their own modules import this, because it loads scikit-learn."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fastpr._core.data import is_dask, whole_rows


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
            validate_data(self, X, skip_check_array=True)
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
            validate_data(self, X, skip_check_array=True, reset=False)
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
        if is_dask(y) or isinstance(y, np.ma.MaskedArray):
            return y
        labels = np.asarray(y)
        if labels.ndim != 1:
            labels = column_or_1d(labels, warn=True)
        if labels.dtype.kind in "fc" and not (labels == np.round(labels.real)).all():
            if np.isnan(labels).any():
                raise ValueError("y contains NaN: drop those rows")
            check_classification_targets(labels)
        if labels.dtype.kind == "f" and np.isinf(labels).any():
            raise ValueError("y contains infinity: drop those rows")
        return labels
