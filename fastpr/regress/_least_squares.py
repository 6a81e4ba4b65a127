"""`LeastSquaresRegressor`."""

from typing import Any

from fastpr.regress._machine import PhiMachine, RegressorMachine


class LeastSquaresRegressor(RegressorMachine, PhiMachine):
    """Multiple regression on the columns, or on functions of them.

    The solve is stable, and takes memory only for the terms squared. If the terms are dependent,
    it gives the weights of least norm. Fill values, timestamps and large integers cost the other
    values no digits.

    Parameters
    ----------
    basis : str or transformer, default "linear"
        "polynomial" has every product of the standardised columns up to `degree`. "radial" has
        Gaussians on K-means centres. "sigmoidal" has logistic functions of random hyperplanes. A
        scikit-learn transformer is cloned and fitted.
    degree : int, default 2
    n_units : int, optional
        Of radial or sigmoidal functions. By default one for five rows, and at most 100.
    width : {"neighbors", "global"} or float, default "neighbors"
        Of the Gaussians: each centre's RMS distance to its ten nearest, or the greatest distance
        of two over the root of twice their number.
    ridge : float or "auto", default "auto"
        The penalty on the weights' sum of squares, as scikit-learn's ``alpha``. "auto" chooses it
        by leave-one-out error for the radial and sigmoidal bases, and is 0 for the others.
    fit_intercept : bool, default True
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    coef_, intercept_
        Only for the linear basis, in scikit-learn's shapes.
    weights_ : ndarray of shape (n_targets, n_terms)
    bias_ : ndarray of shape (n_targets,)
        The outputs are ``expand(X) @ weights_.T + bias_``.
        These four are read-only.
    ridge_ : float
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.regress import LeastSquaresRegressor
    >>> model = LeastSquaresRegressor("polynomial").fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> model.predict([[10]]).round(9)
    array([100.])
    """

    __module__ = "fastpr.regress"  # a pickle names only public modules

    def _coefficients(self) -> tuple[Any, Any]:
        self._require_linear()
        weights, bias = self.weights_, self.bias_
        return (weights[0], bias[0]) if self._is_flat else (weights, bias)
