"""`LeastSquaresClassifier`."""

from typing import Any

from fastpr._core.checks import frozen
from fastpr._core.linear import coefficients
from fastpr.regress._machine import ClassifierMachine, PhiMachine


class LeastSquaresClassifier(ClassifierMachine, PhiMachine):
    """Regresses a target of 1 or 0 for each class, and predicts the greatest output.

    For two classes and the linear basis, the direction is Fisher's.

    Parameters
    ----------
    basis, degree, n_units, width, ridge, fit_intercept, random_state
        As for `fastpr.regress.LeastSquaresRegressor`.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        Of `decision_function`. Only for the linear basis.
    weights_, bias_ : ndarray
        The `outputs` are ``expand(X) @ weights_.T + bias_``.
        These four are read-only.
    ridge_ : float
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.classify import LeastSquaresClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> LeastSquaresClassifier("polynomial").fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    __module__ = "fastpr.classify"  # a pickle names only public modules

    def _coefficients(self) -> tuple[Any, Any]:
        self._require_linear()
        weights, intercepts = coefficients(self._shown_model())
        return frozen(weights), frozen(intercepts)
