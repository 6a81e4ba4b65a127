"""`GaussianBayes`: quadratic and linear discriminant analysis, and naive Bayes."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    Array,
    as_choice,
    as_number,
    as_priors,
    result_type,
    unscaled_squares,
)
from fastpr._core.class_moments import ClassMoments, class_moments, merge_moments
from fastpr._core.data import whole_rows
from fastpr._core.discriminants import (
    LABELS,
    LOG_POSTERIORS,
    POSTERIORS,
    Diagonal,
    Linear,
    Model,
    Quadratic,
    evaluate,
)
from fastpr._core.estimator import Classifier
from fastpr._core.gaussians import gaussian_model
from fastpr._core.labels import class_codes
from fastpr._core.linear import HasCoefficients, coefficients, decisions

_KINDS = "full", "pooled", "diagonal"


class GaussianBayes(HasCoefficients, Classifier):
    """The Bayes classifier for Gaussian classes, fitted in one pass.

    Posteriors do not depend on the columns' units. Constant columns are left out, and so are
    redundant ones, unless the covariance is diagonal or you ask for shrinkage. Of classes that
    tie, the first is predicted. Dask input gives lazy output.

    Parameters
    ----------
    covariance : {"full", "pooled", "diagonal"}, default "full"
        One for each class (QDA), one for all (LDA), or only each class's variances (naive Bayes).
        The divisor is n, and pooling weighs the classes by their rows, whatever the priors.
    priors : array-like of shape (n_classes,), optional
        By default, the classes' shares of the weight.
    shrinkage : float, optional
        From 0 to 1: moves each covariance toward a multiple of the pooled variances. By default
        only a singular one is moved, by the share of its directions that are flat, kept within
        0.05 and 0.5. Any that are nearly singular are then moved by 0.05, to keep them comparable.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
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

    def __init__(
        self, covariance: str = "full", *, priors: Any = None, shrinkage: float | None = None
    ) -> None:
        self._keep_params(locals())

    def _learn(self, X: Any, rows: Any, labels: Any, weights: Any, is_more: bool) -> Self:
        kind, (classes, codes) = as_choice(self.covariance, "covariance", _KINDS), labels
        shrinkage = as_number(0 if self.shrinkage is None else self.shrinkage, "shrinkage", 1)
        if is_more and kind != self._kind:
            raise ValueError(
                f"covariance was {self._kind!r} on the last call: use fit to change it"
            )
        moments = class_moments(rows, kind, codes, len(classes), weights)
        moments = merge_moments(ClassMoments(*self._moments), moments) if is_more else moments
        priors = moments.shares if self.priors is None else as_priors(self.priors, len(classes))
        if not (priors * moments.weights).any():
            raise ValueError("every class that has rows has a prior of zero")
        model, amounts = gaussian_model(moments, priors, kind, shrinkage)
        if not is_more:
            self._note_columns(X, rows.shape[1])
        self._kind: str = kind
        self._moments: tuple[Any, ...] = tuple(moments)
        self._discriminants, self.shrinkage_ = tuple(model), amounts
        self.classes_, self.priors_, self.means_ = classes, priors, moments.means / moments.scale
        self.class_count_ = moments.weights / moments.weight_scale
        return self

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the classes. `X` may be a memmap or a Dask array."""
        rows = whole_rows(X)
        return self._learn(X, rows, class_codes(self._class_targets(y), rows), sample_weight, False)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add rows, with the result of one fit to them all. The first call needs every class."""
        is_more = hasattr(self, "classes_")
        rows = self._new_rows(X) if is_more else whole_rows(X)
        return self._learn(X, rows, self._known_codes(y, rows, classes), sample_weight, is_more)

    def _model(self) -> Model:
        centre, weights, constants = self._discriminants
        kind: Any = Linear if centre.ndim == 1 else Quadratic if weights.ndim == 3 else Diagonal
        return kind(centre, weights, constants)

    def _evaluate(self, X: Any, mode: int) -> Any:
        rows = self._new_rows(X)
        return evaluate(self._model(), rows, mode, result_type(rows))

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
        return decisions(self._model(), rows)

    @property
    def covariance_(self) -> Array:
        moments = ClassMoments(*self._moments)
        weights = np.where(moments.weights > 0, moments.weights, 1)
        if self._kind == "pooled":
            return unscaled_squares(moments.scatters[0] / moments.weights.sum(), moments.scale)
        return unscaled_squares((moments.scatters.T / weights).T, moments.scale)

    def _coefficients(self) -> tuple[Array, Array]:
        if self._kind != "pooled":
            raise AttributeError("only covariance='pooled' is linear, and has coef_ and intercept_")
        return coefficients(Linear(*self._discriminants))
