"""What the estimators whose model is a set of centres share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastpr._core.checks import Array, as_floats, as_table, finite_extent, result_type, storage_type
from fastpr._core.data import as_rows, is_dask
from fastpr._core.estimator import Estimator
from fastpr._core.nodata import as_nodata
from fastpr._core.norms import inverse_norms, require_directions
from fastpr._core.pieces import Reading
from fastpr.cluster._positions import Shifted, positions_in_use
from fastpr.cluster._predict import distances_to, inertia_of, nearest_centers

_UNIT_ROUNDING = 8  # in the last places of a squared length


def _unit_rows(centers: Array) -> Array:
    """Centres that were assigned, or fitted under another metric, may have any length."""
    values = as_floats(centers, storage_type(centers), "cluster_centers_")
    squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    if np.abs(squares - 1).max() <= _UNIT_ROUNDING * np.finfo(values.dtype).eps:
        return centers
    finite_extent(values, "cluster_centers_")
    values, gains = inverse_norms(values)
    require_directions(gains, "cluster_centers_")
    return (values * gains[:, None]).astype(result_type(centers))


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    nodata: Any
    _shifted: Shifted = None

    def _reading(self) -> Reading:
        return Reading(as_nodata(self.nodata))

    def _keep(self, X: Any, result: Any) -> None:
        self._note_columns(X, result.centers.shape[1])
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self._shifted = result._shifted
        self.inertia_, self.n_iter_, self.history_ = result.inertia, result.n_iter, result.history

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are left out: they refer to the training data, and to its cluster."""
        state = super().__getstate__()
        return {
            name: value
            for name, value in state.items()
            if not (name == "labels_" and is_dask(value))
        }

    def _checked(self, X: Any) -> tuple[Any, Array, Reading]:
        """The rows, the centres and the reading, as the attributes and parameters now stand."""
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        # Kernels trust the width, and users do assign centres of their own.
        shown = as_table(self.cluster_centers_, "cluster_centers_")
        rows = self._new_rows(X, shown.shape[1], as_rows)
        if not len(shown):
            raise ValueError("cluster_centers_ has no rows")
        reading = self._reading()
        if reading.spherical:
            return rows, _unit_rows(shown), reading
        centers, origin = positions_in_use(shown, self._shifted, "cluster_centers_", rows.dtype)
        return rows, centers, reading if origin is None else reading._replace(origin=origin)

    def predict(self, X: ArrayLike) -> Array:
        """Each row's nearest centre, the lowest of any that tie. A row left out gets -1."""
        return nearest_centers(*self._checked(X))

    def transform(self, X: ArrayLike) -> Array:
        """Each row's distance to each centre. Rows left out give masked rows of NaN."""
        return distances_to(*self._checked(X))

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the inertia of `X` about the fitted centres."""
        rows, centers, reading = self._checked(X)
        return -inertia_of(rows, sample_weight, centers, reading)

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
        tags.input_tags.allow_nan = any(value != value for value in as_nodata(self.nodata))
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
