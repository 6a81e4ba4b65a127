"""`GaussianBayes`: quadratic and linear discriminant analysis, and naive Bayes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_choice,
    as_floats,
    as_number,
    as_priors,
    as_weights,
    finite_extent,
    frozen,
    result_type,
    unscaled_squares,
)
from fastpr._core.class_moments import ClassMoments
from fastpr._core.data import is_dask, whole_rows
from fastpr._core.discriminants import LABELS, LOG_POSTERIORS, POSTERIORS
from fastpr._core.estimator import Classifier
from fastpr._core.gaussians import gaussian_model
from fastpr._core.integers import plus_origin
from fastpr._core.labels import class_codes
from fastpr._core.linear import HasCoefficients, contrast
from fastpr._core.measured import Measured, with_origin
from fastpr._core.reports import HasReports
from fastpr._core.resolved import Resolved, from_moments, restored, scatter_weights
from fastpr._core.shrinkage import is_given
from fastpr._core.staged import StagedModel
from fastpr._core.threads import serial_blas

_KINDS = "full", "pooled", "diagonal"


class _Batch(NamedTuple):
    rows: Any
    codes: Any
    weights: Any
    origin: Array | None


class GaussianBayes(HasCoefficients, Classifier, HasReports):
    """The Bayes classifier for Gaussian classes.

    Posteriors do not depend on the columns' units, origins or order. Constant columns are left out,
    and redundant ones add nothing, unless the covariance is diagonal or you ask for shrinkage. Of
    classes that tie, the first is predicted. Dask input gives lazy output.

    Parameters
    ----------
    covariance : {"full", "pooled", "diagonal"}, default "full"
        One for each class (QDA), one for all (LDA), or only each class's variances (naive Bayes).
        The divisor is n, and pooling weighs the classes by their rows, whatever the priors.
    priors : array-like of shape (n_classes,), Series or dict, optional
        By default, the classes' shares of the weight. Labels, if they have them, name the classes.
    shrinkage : float, optional
        From 0 to 1: moves each covariance toward a multiple of the pooled variances. By default
        one is moved only if it is singular, or is not diagonal and has under three rows a column.
        With 0, only if it is singular.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
        Assign `priors_` to predict under other priors. The arrays below are read-only.
    class_count_ : ndarray of shape (n_classes,)
        The weight seen.
    means_ : ndarray of shape (n_classes, d)
    covariance_ : ndarray of shape (n_classes, d, d), (d, d) or (n_classes, d)
        Before any shrinkage.
    shrinkage_ : ndarray
        That of each covariance.
    coef_, intercept_ : ndarray
        Only if pooled. For two classes they give the log-odds of the second.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.classify import GaussianBayes
    >>> model = GaussianBayes("pooled").fit([[-1], [1], [3], [5]], ["a", "a", "b", "b"])
    >>> model.predict([[1.9], [2.1]]), model.predict_proba([[2]])
    (array(['a', 'b'], dtype='<U1'), array([[0.5, 0.5]]))
    """

    __module__ = "fastpr.classify"  # a pickle names only public modules
    _reports = ("means_", "class_count_", "shrinkage_")
    _first_rows: tuple[Array, ...] | None = None

    def __init__(
        self, covariance: str = "full", *, priors: Any = None, shrinkage: float | None = None
    ) -> None:
        self._keep_params(locals())

    def _resolve(self, batch: _Batch, n_classes: int, earlier: Resolved | None) -> Resolved:
        rows, codes, weights, origin = batch
        measured = Measured(rows, self.covariance, codes, n_classes, weights, origin, earlier)
        if is_given(self.shrinkage):  # it swamps all that a second pass would find
            with serial_blas():
                return from_moments(measured.moments)
        return measured.resolved()

    def _learn(self, batch: _Batch, classes: Array, earlier: Resolved | None = None) -> None:
        """Nothing is changed unless it succeeds."""
        kind = as_choice(self.covariance, "covariance", _KINDS)
        shrinkage = None if self.shrinkage is None else as_number(self.shrinkage, "shrinkage", 1)
        resolved = self._resolve(batch, len(classes), earlier)
        moments = resolved.moments
        priors = moments.shares if self.priors is None else as_priors(self.priors, classes)
        model, amounts = _model_of(resolved, priors, kind, shrinkage)
        self._first_rows = None
        self._kind: str = kind
        self._shrinkage: float | None = shrinkage
        self._origin: Array | None = batch.origin
        self._resolved: dict[str, Any] = resolved.stored()
        self._gaussians: tuple[Any, ...] = tuple(model)
        self._priors: Array = priors
        self.classes_ = classes
        self._report(
            means_=plus_origin(moments.means / moments.scale, batch.origin),
            class_count_=moments.weights / moments.weight_scale,
            shrinkage_=amounts,
        )

    @property
    def priors_(self) -> Array:
        return frozen(self._priors)

    @priors_.setter
    def priors_(self, priors: Any) -> None:
        self._require_fitted()
        priors = as_priors(priors, self.classes_)
        model, _ = _model_of(restored(self._resolved), priors, self._kind, self._shrinkage)
        self._gaussians = tuple(model)
        self._priors = priors

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_from_format_1(state) if "_discriminants" in state else state)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the classes. `X` may be a memmap or a Dask array."""
        rows = whole_rows(X)
        classes, codes = class_codes(self._class_targets(y), rows)
        self._learn(_Batch(*with_origin(rows, codes, sample_weight)), classes)
        self._note_columns(X, rows.shape[1])
        return self

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add rows, with the result of one fit to them all. The first call needs every class."""
        is_first = not hasattr(self, "classes_")
        rows = whole_rows(X) if is_first else self._new_rows(X)
        classes, codes = self._known_codes(y, rows, classes)
        if not is_first and self.covariance != self._kind:
            raise ValueError(
                f"covariance was {self._kind!r} on the last call: use fit to change it"
            )
        if is_first or (self._first_rows is not None and not is_dask(rows)):
            self._learn_afresh(rows, classes, codes, sample_weight)
        else:
            batch = _Batch(rows, codes, sample_weight, self._origin)
            self._learn(batch, classes, restored(self._resolved))
        if is_first:
            self._note_columns(X, rows.shape[1])
        return self

    def _learn_afresh(self, rows: Any, classes: Array, codes: Any, weights: Any) -> None:
        """The moments of very few rows cannot show what they have lost, so such rows are kept."""
        if self._first_rows is not None:
            finite_extent(as_floats(rows, FLOAT64, "X"), "X")  # an error numbers the new rows
            parts = zip(self._first_rows, _in_memory(rows, codes, weights), strict=True)
            rows, codes, weights = map(np.concatenate, parts)
        self._learn(_Batch(*with_origin(rows, codes, weights)), classes)
        if not is_dask(rows) and len(rows) <= rows.shape[1] + 2 * len(classes):
            self._first_rows = tuple(map(np.copy, _in_memory(rows, codes, weights)))

    def _evaluate(self, X: Any, mode: int) -> Any:
        rows = self._new_rows(X)
        return StagedModel(*self._gaussians).evaluate(rows, mode, result_type(rows), self._origin)

    def predict(self, X: ArrayLike) -> Any:
        """Each row's most probable class."""
        return self._named(self._evaluate(X, LABELS))

    def predict_proba(self, X: ArrayLike) -> Any:
        """The posteriors."""
        return self._evaluate(X, POSTERIORS)

    def predict_log_proba(self, X: ArrayLike) -> Any:
        """Their logarithms, which keep their digits where the posteriors underflow."""
        return self._evaluate(X, LOG_POSTERIORS)

    def decision_function(self, X: ArrayLike) -> Any:
        """The log posteriors up to a constant of each row or, for two classes, the log-odds."""
        rows = self._new_rows(X)
        model = StagedModel(*self._gaussians)
        centre, weights, constants = model.discriminants
        model = model._replace(discriminants=(centre, weights, constants.clip(-1e300)))
        return contrast(model.evaluate(rows, origin=self._origin))

    @property
    def covariance_(self) -> Array:
        moments = restored(self._resolved).moments
        weights = scatter_weights(moments)
        covariances = (moments.scatters.T / np.where(weights > 0, weights, 1)).T
        covariances = covariances[0] if self._kind == "pooled" else covariances
        return frozen(unscaled_squares(covariances, moments.scale))

    def _coefficients(self) -> tuple[Array, Array]:
        if self._kind != "pooled":
            raise AttributeError("only covariance='pooled' is linear, and has coef_ and intercept_")
        slopes, intercepts = StagedModel(*self._gaussians).coefficients(self._origin)
        return frozen(slopes), frozen(intercepts)


def _in_memory(rows: Array, codes: Any, weights: Any) -> tuple[Array, Array, Array]:
    """With a checked weight for each row."""
    if np.ndim(weights) == 0:
        weights = np.full(len(rows), 1 if weights is None else weights)
    return rows, np.asarray(codes), as_weights(weights, len(rows), "sample_weight", start=0)


def _model_of(
    resolved: Resolved, priors: Array, kind: str, shrinkage: float | None
) -> tuple[StagedModel, Array]:
    if not (priors * resolved.moments.weights).any():
        raise ValueError("every class that has rows has a prior of zero")
    return gaussian_model(resolved, priors, kind, shrinkage)


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """That format has plain moments, and does not count rows apart from their weights."""
    state = dict(state)
    moments = ClassMoments(*state.pop("_moments"))
    counts = np.ceil(moments.weights / moments.weight_scale)
    with serial_blas():
        resolved = from_moments(moments._replace(counts=counts, weight_unit=0.0))
    state["_resolved"] = resolved.stored()
    state["_gaussians"] = (state.pop("_discriminants"),)
    state["_priors"] = state.pop("priors_")
    state["_shrinkage"] = state["shrinkage"] or 0.0
    state["_origin"] = None
    return state
