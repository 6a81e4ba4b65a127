"""What the models that are linear in a basis share: the fit by least squares, and the output."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from fastpr._core.checks import (
    FLOAT32,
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
    frozen,
    require_samples,
    result_type,
    storage_type,
)
from fastpr._core.discriminants import LABELS, Linear, evaluate
from fastpr._core.estimator import Classifier, Estimator, Regressor, determination
from fastpr._core.frames import as_array
from fastpr._core.integers import find_origin, less_origin, plus_origin
from fastpr._core.labels import as_labels
from fastpr._core.linear import HasCoefficients, decisions
from fastpr._core.seeds import random_source
from fastpr.cluster._representatives import representatives
from fastpr.regress._bases import (
    CURVED,
    Basis,
    expanded,
    polynomial,
    radial,
    sigmoidal,
    snapped,
    transformed,
)
from fastpr.regress._digits import narrowest_type, require_float_digits
from fastpr.regress._elimination import Pivots
from fastpr.regress._problem import Fit, Solution
from fastpr.regress._ridge import with_best_ridge
from fastpr.regress._solve import least_squares

_OWN_OPTIONS = {"degree": ("polynomial",), "n_units": ("radial", "sigmoidal"), "width": ("radial",)}


class Training(NamedTuple):
    """What a basis is fitted to."""

    X: Any
    y: Any
    rows: Any  # less the origin
    origin: Array | None
    weights: Array | None


def checked_weights(sample_weight: Any, n_rows: int) -> Array | None:
    return None if sample_weight is None else as_weights(sample_weight, n_rows, "sample_weight")


def _finite_copy(terms: Array) -> Array:
    finite_extent(as_floats(terms, storage_type(terms), "the terms"), "the terms")
    return np.array(terms)


class Machine(Estimator):
    """Its outputs are `weights_ @ terms + bias_`. Its fitted arrays are shown read-only."""

    # Models that release 0.1 stored have none of these.
    _origin: Array | None = None
    _target_origin: Array | None = None
    _eliminated: tuple[tuple[Array, ...], ...] | None = None

    def _read(self, X: Any) -> Any:
        return as_table(X, "X")

    def _find_origin(self, rows: Any) -> Array | None:
        return find_origin(rows)

    def _fit_basis(self, training: Training) -> Basis:
        raise NotImplementedError

    def _targets(self, y: Any, n_rows: int) -> tuple[Array, int, dict[str, Any]]:
        """As `Fit` has them, and the attributes to set once the fit has succeeded."""
        raise NotImplementedError

    def _has_intercept(self) -> bool:
        return as_flag(self.fit_intercept, "fit_intercept")

    def _ridge(self) -> float:
        """Zero for "auto", which `_solve` settles."""
        if isinstance(self.ridge, str) and self.ridge == "auto":
            return 0.0
        return as_number(self.ridge, "ridge", 1e300)

    def _solve(self, fit: Fit) -> Solution:
        raise NotImplementedError

    def _training(self, X: Any, y: Any, rows: Any, sample_weight: Any) -> Training:
        require_samples(rows)
        weights = checked_weights(sample_weight, len(rows))
        origin = self._find_origin(rows)
        return Training(X, y, less_origin(rows, origin), origin, weights)

    def _keep(self, solution: Solution, found: dict[str, Any]) -> None:
        """As plain tuples, so that a pickle names only public modules."""
        self._basis = solution.basis
        self._linear = tuple(solution.model)
        self._eliminated = solution.eliminated and tuple(map(tuple, solution.eliminated))
        self.__dict__.update(found, ridge_=solution.ridge)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit the basis, and then the weights."""
        rows = self._read(X)
        options = self._ridge(), self._has_intercept()
        targets, n_targets, found = self._targets(y, len(rows))
        training = self._training(X, y, rows, sample_weight)
        basis = self._fit_basis(training)
        fit = Fit(basis, training.rows, targets, n_targets, training.weights, *options)
        solution = self._solve(fit)
        self._note_columns(X, rows.shape[1])
        self._keep(solution, found | {"_origin": training.origin})
        return self

    def _inputs(self, X: Any) -> Any:
        """New rows as the fitted basis takes them, whatever the parameters have become."""
        self._require_fitted()
        is_frame = self._basis["kind"] == "transformer" and hasattr(X, "columns")
        rows = self._new_rows(X, None, lambda X: X if is_frame else as_table(X, "X"))
        return less_origin(rows, self._origin)

    def _by_runs(self, rows: Any, function: Callable[[Array], Array]) -> Array:
        """The function of each run's terms, joined."""
        try:
            parts = [function(terms) for _, terms in expanded(self._basis, rows)]
        except (ValueError, OverflowError) as error:
            if self._basis["kind"] == "transformer":
                raise
            # This names the row in the whole, and not in its run.
            finite_extent(as_floats(rows, storage_type(rows), "X"), "X")
            raise OverflowError("overflow: X has a row too far from the training data") from error
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _outputs(self, X: Any, function: Callable[[Linear, Array], Array]) -> Array:
        rows = self._inputs(X)
        model = Linear(*self._linear)
        if self._eliminated is not None:
            pivots = Pivots(*self._eliminated[0])
            reduced = Linear(*self._eliminated[1])
            return self._by_runs(
                rows, lambda terms: function(reduced, pivots.of_terms(terms, model.centre))
            )
        if self._basis["kind"] == "linear":  # no terms to hold, so no runs to join
            return function(model, rows)
        return self._by_runs(rows, functools.partial(function, model))

    def _term_origin(self) -> Array | None:
        return self._origin if self._basis["kind"] == "linear" else self._basis.get("term_origin")

    def expand(self, X: Any) -> Array:
        """Each row's terms."""
        return plus_origin(self._by_runs(self._inputs(X), _finite_copy), self._term_origin())

    def _shown_model(self) -> Linear:
        """In the user's coordinates."""
        centre, weights, constants = self._linear
        centre = plus_origin(centre, self._term_origin())
        return Linear(centre, weights, plus_origin(constants, self._target_origin))

    @property
    def ridge_(self) -> float:
        self._require_fitted()
        return vars(self).get("ridge_", self.ridge)  # release 0.1 did not always store it

    @property
    def weights_(self) -> Array:
        return frozen(self._linear[1])

    @property
    def bias_(self) -> Array:
        centre, weights, constants = self._shown_model()
        return frozen(constants - (weights * centre).sum(axis=1))


class RegressorMachine(Regressor, Machine):
    _is_flat: bool
    _narrowest: np.dtype[Any] = FLOAT32  # of the predictions

    def _targets_less(self, y: Any, n_rows: int, origin: Array | None) -> Array:
        targets = self._real_targets(y, n_rows)[0]
        if origin is None or len(origin) != targets.shape[1]:  # the caller refuses other widths
            return targets
        return frozen(less_origin(as_array(y).reshape(targets.shape), origin))

    def _targets(self, y: Any, n_rows: int) -> tuple[Array, int, dict[str, Any]]:
        targets, is_flat = self._real_targets(y, n_rows)
        origin = None
        if self._has_intercept():
            origin = find_origin(as_array(y).reshape(targets.shape), name="y")
        if origin is not None:
            targets = self._targets_less(y, n_rows, origin)
        found = {"_is_flat": is_flat, "_target_origin": origin}
        return targets, targets.shape[1], found | {"_narrowest": narrowest_type(targets, origin)}

    def predict(self, X: Any) -> Array:
        """The fitted function at each row, in a type that keeps the targets' differences."""
        may_be_narrow = isinstance(X, np.ndarray) and self._narrowest == FLOAT32
        dtype = result_type(X) if may_be_narrow else FLOAT64
        try:
            values = self._outputs(X, functools.partial(evaluate, dtype=dtype))
        except OverflowError:  # float64 may hold what float32 cannot
            values = self._outputs(X, evaluate)
        if self._target_origin is not None:
            values = values.astype(self._narrowest) + self._target_origin
        return values[:, 0] if self._is_flat else values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination of the predictions."""
        if self._target_origin is None:
            return super().score(X, y, sample_weight)
        found = self._outputs(X, evaluate)
        true = self._targets_less(y, len(found), self._target_origin)
        return determination(true, found, checked_weights(sample_weight, len(found)))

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
        ridge: float | str = "auto",
        fit_intercept: bool = True,
        random_state: Any = None,
    ) -> None:
        self._keep_params(locals())

    def _read(self, X: Any) -> Any:
        """A transformer may choose columns by name."""
        return X if hasattr(self.basis, "fit") and hasattr(X, "columns") else as_table(X, "X")

    def _find_origin(self, rows: Any) -> Array | None:
        if hasattr(self.basis, "fit"):
            return None
        if self.basis in ("linear", "polynomial") and not self._has_intercept():
            require_float_digits(rows, "X", "a fit with no intercept")
            return None
        return find_origin(rows)

    def _fit_basis(self, training: Training) -> Basis:
        _, y, rows, _, weights = training
        for name, owners in _OWN_OPTIONS.items():
            if getattr(self, name) is not None and self.basis not in owners:
                raise ValueError(f"{name} belongs to basis={owners[0]!r}, not to {self.basis!r}")
        if hasattr(self.basis, "fit"):
            return transformed(clone(self.basis).fit(rows, y), rows, self._has_intercept())
        kind = as_choice(self.basis, "basis", ("linear", "polynomial", "radial", "sigmoidal"))
        if kind == "linear":
            return {"kind": kind, "size": rows.shape[1]}
        if kind == "polynomial":
            degree = 2 if self.degree is None else self.degree
            return polynomial(rows, weights, degree, self._has_intercept())
        n_rows = len(rows) if weights is None else int(np.count_nonzero(weights))
        usual = min(100, max(2, n_rows // 5))
        count = usual if self.n_units is None else as_count(self.n_units, "n_units")
        random = random_source(self.random_state, private=False)
        if kind == "sigmoidal":
            return sigmoidal(rows, weights, count, random)
        centers = snapped(representatives(rows, count, weights, random), rows)
        return radial(centers, "gaussian", "neighbors" if self.width is None else self.width, 10)

    def _solve(self, fit: Fit) -> Solution:
        if isinstance(self.ridge, str) and fit.basis["kind"] in CURVED:
            rows = as_floats(fit.rows, storage_type(fit.rows), "X")
            fit = with_best_ridge(fit._replace(rows=rows), is_fine=True)
        return least_squares(fit)

    def _require_linear(self) -> None:
        if self._basis["kind"] != "linear":
            raise AttributeError("only the linear basis has coef_ and intercept_: see weights_")
