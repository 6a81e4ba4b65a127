"""What the linear extractors share."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastpr._core.checks import FLOAT32, FLOAT64, Array, as_table, result_type
from fastpr._core.discriminants import evaluate, linear
from fastpr._core.estimator import Estimator


def project(rows: Any, centre: Array, weights: Array, constants: Any = 0.0) -> Any:
    """float32 rows give float32, and are computed in it where that is quicker and safe."""
    dtype = result_type(rows)
    if is_narrow := dtype == FLOAT32 and len(weights) > 8:
        peaks = abs(weights).max(axis=1)
        is_narrow = peaks.max() < 1e20 and peaks.min() > 1e-20
    model = linear(centre, weights, constants, FLOAT32 if is_narrow else FLOAT64)
    return evaluate(model, rows, dtype=dtype)


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    components_: Array
    mean_: Array

    def _components(self, count: int | None = None) -> Array:
        """Users do assign their own. Some methods need the `count` of the fit."""
        table, width = as_table(self.components_, "components_"), self.n_features_in_
        if table.shape != (count or len(table) or 1, width):
            raise ValueError(f"components_ must be ({count or 'm'}, {width}), got {table.shape}")
        return table

    def _weights(self) -> tuple[Array, Array]:
        return self.mean_, self._components()

    def transform(self, X: ArrayLike) -> Any:
        """Each row's coordinates. A Dask array gives a lazy result."""
        return project(self._new_rows(X), *self._weights())

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
