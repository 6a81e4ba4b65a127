"""What the estimators whose model is a set of centres share."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastpr._core.checks import Array, as_table
from fastpr._core.data import as_rows, is_dask
from fastpr._core.estimator import Estimator
from fastpr._core.nodata import as_nodata
from fastpr._core.pieces import Reading
from fastpr.cluster._predict import distances_to, inertia_of, nearest_centers


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    nodata: Any

    def _reading(self) -> Reading:
        return Reading(as_nodata(self.nodata))

    def _keep(self, X: Any, result: Any) -> None:
        self._note_columns(X, result.centers.shape[1])
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self.inertia_, self.n_iter_, self.history_ = result.inertia, result.n_iter, result.history

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are left out: they refer to the training data, and to its cluster."""
        state = super().__getstate__()
        return {
            name: value
            for name, value in state.items()
            if not (name == "labels_" and is_dask(value))
        }

    def _checked(self, X: Any) -> Any:
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        # Kernels trust the width, and users do assign centres of their own.
        width = as_table(self.cluster_centers_, "cluster_centers_").shape[1]
        rows = self._new_rows(X, width, as_rows)
        if not len(self.cluster_centers_):
            raise ValueError("cluster_centers_ has no rows")
        return rows

    def predict(self, X: ArrayLike) -> Array:
        """Each row's nearest centre, the lowest of any that tie. A row left out gets -1."""
        rows = self._checked(X)
        return nearest_centers(rows, np.asarray(self.cluster_centers_), self._reading())

    def transform(self, X: ArrayLike) -> Array:
        """Each row's distance to each centre. Rows left out give masked rows."""
        return distances_to(self._checked(X), np.asarray(self.cluster_centers_), self._reading())

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the inertia of `X` about the fitted centres."""
        rows, centers = self._checked(X), np.asarray(self.cluster_centers_)
        return -inertia_of(rows, sample_weight, centers, self._reading())

    def fit_predict(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and give `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Fit, and give each row's distance to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.nodata is not None and any(
            map(math.isnan, as_nodata(self.nodata))
        )
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
