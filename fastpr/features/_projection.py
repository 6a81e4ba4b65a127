"""What the linear extractors share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastpr._core.checks import FLOAT32, FLOAT64, Array, as_floats, as_table, in_range, result_type
from fastpr._core.discriminants import VALUES, evaluate, linear
from fastpr._core.estimator import Estimator
from fastpr._core.integers import plus_origin
from fastpr._core.staged import StagedModel


def project(
    rows: Any, centre: Array, weights: Array, constants: Any = 0.0, origin: Array | None = None
) -> Any:
    """float32 rows give float32, and are computed in it where that is quicker and safe."""
    dtype = result_type(rows)
    if is_narrow := dtype == FLOAT32 and len(weights) > 8 and origin is None:
        peaks = abs(weights).max(axis=1)
        is_narrow = peaks.max() < 1e20 and peaks.min() > 1e-20
    model = linear(centre, weights, constants, FLOAT32 if is_narrow else FLOAT64)
    return evaluate(model, rows, dtype=dtype, origin=origin)


def is_unchanged(shown: Any, exact: Array) -> bool:
    """Whether an attribute still holds a fitted value, which it may have rounded to float32."""
    if not isinstance(shown, np.ndarray) or shown.dtype.kind != "f" or shown.shape != exact.shape:
        return False
    return shown.tobytes() == exact.astype(shown.dtype, copy=False).tobytes()


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The fit may keep more digits than `mean_` and `components_` hold, until either is changed."""

    components_: Array
    mean_: Array
    _centre: Array | None = None  # less the origin
    _origin: Array | None = None
    _exact: tuple[Array, tuple[Any, ...]] | None = None  # the components, and a `StagedModel`

    def _keep_map(
        self,
        centre: Array,
        origin: Array | None,
        components: Array,
        exact: StagedModel | None,
        dtype: Any = FLOAT64,
    ) -> None:
        self._centre = centre
        self._origin = origin
        self._exact = None if exact is None else (components, (*exact,))
        self.mean_ = plus_origin(centre, origin).astype(dtype)
        self.components_ = components.astype(dtype, copy=exact is not None)

    def _has_fitted_mean(self) -> bool:
        centre = self._centre
        return centre is not None and is_unchanged(self.mean_, plus_origin(centre, self._origin))

    def _mean(self) -> tuple[Array, Array | None]:
        """Less any origin, and that origin."""
        if self._centre is not None and self._has_fitted_mean():
            return self._centre, self._origin
        return self._vector("mean_", self.n_features_in_), None

    def _vector(self, name: str, size: int) -> Array:
        """An attribute that the user may have assigned."""
        values = as_floats(np.asarray(getattr(self, name)), FLOAT64, name)
        if values.shape != (size,) or not np.isfinite(values).all():
            raise ValueError(f"{name} must be {size} finite numbers, got shape {values.shape}")
        return values

    def _exact_model(self) -> StagedModel | None:
        """Its first outputs are the components' coordinates."""
        if self._exact is None or not self._has_fitted_mean():
            return None
        components, model = self._exact
        return StagedModel(*model) if is_unchanged(self.components_, components) else None

    def _components(self, count: int | None = None) -> Array:
        """Users do assign their own. Some methods need the `count` of the fit."""
        table, width = as_table(self.components_, "components_"), self.n_features_in_
        if table.shape != (count or len(table) or 1, width):
            raise ValueError(f"components_ must be ({count or 'm'}, {width}), got {table.shape}")
        return table

    def _gains(self) -> Array | None:
        """A factor for each coordinate."""
        return None

    def transform(self, X: ArrayLike) -> Any:
        """Each row's coordinates. A Dask array gives a lazy result."""
        rows, gains, exact = self._new_rows(X), self._gains(), self._exact_model()
        if exact is None:
            centre, origin = self._mean()
            weights = self._components(None if gains is None else len(gains))
            with in_range("X"):
                weights = weights if gains is None else weights * gains[:, None]
            return project(rows, centre, weights, origin=origin)
        centre, weights, constants = exact.discriminants
        gains = np.ones(len(self.components_)) if gains is None else gains
        with in_range("X"):
            parts = centre, weights[: len(gains)] * gains[:, None], constants[: len(gains)] * gains
        return exact._replace(discriminants=parts).evaluate(
            rows, VALUES, result_type(rows), self._origin
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
