"""What the models that are linear in a basis share: the fit by least squares, and the output."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_choice,
    as_count,
    as_flag,
    as_floats,
    as_number,
    as_table,
    as_weights,
    finite_extent,
    require_samples,
    result_type,
    storage_type,
)
from fastpr._core.discriminants import LABELS, Linear, evaluate
from fastpr._core.estimator import Classifier, Estimator, Regressor
from fastpr._core.labels import as_labels
from fastpr._core.linear import HasCoefficients, decisions
from fastpr._core.seeds import random_source
from fastpr.cluster._representatives import representatives
from fastpr.regress._bases import Basis, expanded, polynomial, radial, sigmoidal
from fastpr.regress._solve import Fit, least_squares

_OWN_OPTIONS = {"degree": ("polynomial",), "n_units": ("radial", "sigmoidal"), "width": ("radial",)}


def _finite_copy(terms: Array) -> Array:
    finite_extent(as_floats(terms, storage_type(terms), "the terms"), "the terms")
    return np.array(terms)


class Machine(Estimator):
    """Its outputs are `weights_ @ terms + bias_`."""

    def _read(self, X: Any) -> Any:
        return as_table(X, "X")

    def _fit_basis(self, rows: Any, y: Any, weights: Array | None) -> Basis:
        raise NotImplementedError

    def _targets(self, y: Any, n_rows: int) -> tuple[Array, int, dict[str, Any]]:
        """As `Fit` has them, and the attributes to set once the fit has succeeded."""
        raise NotImplementedError

    def _ridge(self) -> float:
        return as_number(self.ridge, "ridge", 1e300)

    def _solve(self, fit: Fit) -> Linear:
        return least_squares(fit)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit the basis, and then the weights."""
        rows, ridge = self._read(X), self._ridge()
        targets, n_targets, found = self._targets(y, len(rows))
        require_samples(rows)
        weights = (
            None if sample_weight is None else as_weights(sample_weight, len(rows), "sample_weight")
        )
        basis = self._fit_basis(rows, y, weights)
        has_intercept = as_flag(self.fit_intercept, "fit_intercept")
        model = self._solve(Fit(basis, rows, targets, n_targets, weights, ridge, has_intercept))
        self._note_columns(X, rows.shape[1])
        self._basis, self._linear = basis, tuple(model)
        for name, value in found.items():
            setattr(self, name, value)
        return self

    def _outputs(self, X: Any, function: Callable[[Linear, Array], Array]) -> Array:
        rows, model = self._new_rows(X, None, self._read), Linear(*self._linear)
        try:
            if self._basis["kind"] == "linear":  # no terms to hold, so no runs to join
                return function(model, rows)
            parts = [function(model, terms) for _, terms in expanded(self._basis, rows)]
        except (ValueError, OverflowError) as error:
            if self._basis["kind"] == "transformer":
                raise
            finite_extent(
                as_floats(rows, storage_type(rows), "X"), "X"
            )  # names the row in the whole
            raise OverflowError("overflow: X has a row too far from the training data") from error
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def expand(self, X: Any) -> Array:
        """Each row's terms."""
        return self._outputs(X, lambda _, terms: _finite_copy(terms))

    @property
    def weights_(self) -> Array:
        return self._linear[1]

    @property
    def bias_(self) -> Array:
        centre, weights, constants = self._linear
        return constants - (weights * centre).sum(axis=1)


class RegressorMachine(Regressor, Machine):
    _is_flat: bool

    def _targets(self, y: Any, n_rows: int) -> tuple[Array, int, dict[str, Any]]:
        targets, is_flat = self._real_targets(y, n_rows)
        return targets, targets.shape[1], {"_is_flat": is_flat}

    def predict(self, X: Any) -> Array:
        """The fitted function at each row."""
        dtype = result_type(X) if isinstance(X, np.ndarray) else FLOAT64
        try:
            values = self._outputs(X, functools.partial(evaluate, dtype=dtype))
        except OverflowError:  # float64 may hold what float32 cannot
            values = self._outputs(X, evaluate)
        return values[:, 0] if self._is_flat else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class ClassifierMachine(Classifier, Machine):
    def _targets(self, y: Any, n_rows: int) -> tuple[Array, int, dict[str, Any]]:
        classes, codes, _ = as_labels(self._class_targets(y), n_rows)
        return codes, len(classes), {"classes_": classes}

    def predict(self, X: Any) -> Array:
        """The class with the greatest output, the first of any that tie."""
        return self._named(self._outputs(X, lambda model, terms: evaluate(model, terms, LABELS)))

    def outputs(self, X: Any) -> Array:
        """The fit to each class's target of 1 or 0. They sum to 1, but can leave that range."""
        return self._outputs(X, evaluate)

    def decision_function(self, X: Any) -> Array:
        """The outputs or, for two classes, the second less the first."""
        return self._outputs(X, decisions)


class PhiMachine(HasCoefficients, Machine):
    def __init__(
        self,
        basis: Any = "linear",
        *,
        degree: int | None = None,
        n_units: int | None = None,
        width: Any = None,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        random_state: Any = None,
    ) -> None:
        self._keep_params(locals())

    def _read(self, X: Any) -> Any:
        """A transformer may choose columns by name."""
        return X if hasattr(self.basis, "fit") and hasattr(X, "columns") else as_table(X, "X")

    def _fit_basis(self, rows: Any, y: Any, weights: Array | None) -> Basis:
        for name, owners in _OWN_OPTIONS.items():
            if getattr(self, name) is not None and self.basis not in owners:
                raise ValueError(f"{name} belongs to basis={owners[0]!r}, not to {self.basis!r}")
        if hasattr(self.basis, "fit"):
            basis = {
                "kind": "transformer",
                "transformer": clone(self.basis).fit(rows, y),
                "size": 1,
            }
            return basis | {"size": next(expanded(basis, rows[:1]))[1].shape[1]}
        kind = as_choice(self.basis, "basis", ("linear", "polynomial", "radial", "sigmoidal"))
        if kind == "linear":
            return {"kind": kind, "size": rows.shape[1]}
        if kind == "polynomial":
            degree = 2 if self.degree is None else self.degree
            return polynomial(rows, weights, degree, bool(self.fit_intercept))
        usual = min(100, max(2, len(rows) // 5))
        count = usual if self.n_units is None else as_count(self.n_units, "n_units")
        random = random_source(self.random_state, private=False)
        if kind == "sigmoidal":
            return sigmoidal(rows, weights, count, random)
        centers = representatives(rows, count, weights, random)
        return radial(centers, "gaussian", "neighbors" if self.width is None else self.width, 10)

    def _linear_model(self) -> Linear:
        if self._basis["kind"] != "linear":
            raise AttributeError("only the linear basis has coef_ and intercept_: see weights_")
        return Linear(*self._linear)
