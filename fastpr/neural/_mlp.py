"""`MLPClassifier` and `MLPRegressor`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array
from fastpr._core.estimator import Classifier, Regressor, determination
from fastpr._core.frames import as_array
from fastpr._core.labels import as_labels, is_label_matrix, label_matrix
from fastpr.neural._network import Network, first_layer, is_stochastic
from fastpr.regress._digits import require_float_digits


class MLPClassifier(Classifier, Network):
    """A multilayer perceptron, trained by back-propagation: a drop-in for scikit-learn's.

    Defaults given as "a or b" are for "adam", "sgd" and "lbfgs", or for MATLAB's five solvers.
    A parameter that the solver does not use must keep its default.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default (100,)
    activation : str or sequence of str, default "relu" or "tanh"
        One for all the hidden layers, or one for each, perhaps with one more for the output:
        "identity" ("linear", "purelin"), "logistic" ("sigmoid", "logsig"), "tanh" ("tansig"),
        "relu" ("poslin"), "leaky_relu", "prelu", "elu" or "maxout". With `set_weights`, also
        "threshold" (1 if z > 0, else 0) and "bipolar" (else -1).
    solver : {"adam", "sgd", "lbfgs", "gd", "gdm", "gda", "gdx", "lm"}, default "adam"
        All but the first two take all the rows at once. The last five are MATLAB's.
    loss : {"log_loss", "squared_error"}, default "log_loss" or "squared_error"
        Squared error is half the mean square or, for MATLAB's solvers, the whole. Its
        output is linear unless `activation` names another.
    alpha : float, default 1e-4 or 0
        The penalty on the squared weights.
    learning_rate_init : float, default 0.001 or 0.01
    max_iter : int, default 200 or 1000
        Epochs.
    tol : float, default 1e-4 or 1e-5, and 1e-7 for "lm"
        For "adam" and "sgd" the least gain that counts, and for the others the least gradient.
    goal : float, default 0
        Training stops when the loss is this low.
    early_stopping : bool, default False
        Hold out `validation_fraction` of the rows, and keep the weights that do best on them.
    n_iter_no_change : int, default 10 or 6
    init : {"glorot", "nguyen_widrow"}, default "glorot" or "nguyen_widrow"
    n_pieces : int, default 2
        Of a maxout unit.
    batch_size, learning_rate, power_t, shuffle, momentum, nesterovs_momentum
        As in scikit-learn. The "adaptive" rate applies to "adam" too, and
        `momentum` is MATLAB's mc.
    beta_1, beta_2, epsilon, max_fun, validation_fraction, warm_start, random_state, verbose
        As in scikit-learn.
    lr_inc, lr_dec, max_perf_inc, mu, mu_dec, mu_inc, mu_max
        As in MATLAB.

    Attributes
    ----------
    coefs_, intercepts_, slopes_ : list of ndarray
        For each layer. A maxout layer has the columns of one piece after another. Only a PReLU
        layer has slopes.
    loss_curve_ : list of float
        One for each epoch run.
    history_ : dict of ndarray
        "loss", "gradient" (its length) and "rate" (mu for "lm"), from epoch 0.
    stop_reason_ : {"goal", "tol", "gradient", "validation", "mu_max", "max_iter", "max_fun"}
    validation_scores_, best_validation_score_
        With early stopping: the score or, for MATLAB's solvers, minus the error.
    classes_, loss_, best_loss_, n_iter_, t_, n_layers_, n_outputs_, out_activation_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.neural import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]
    >>> MLPClassifier(4, "tanh", solver="lm", goal=1e-4, random_state=0).fit(X, y).predict(X)
    array(['no', 'yes', 'yes', 'no'], dtype='<U3')
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules
    _usual_loss = "log_loss"
    _is_multilabel: bool

    def _targets(
        self, y: Any, rows: Array, goes_on: bool, classes: Any
    ) -> tuple[Array, int, dict[str, Any]]:
        is_matrix = is_label_matrix(y)
        if goes_on and getattr(self, "_is_multilabel", is_matrix) != is_matrix:
            raise ValueError(
                "y must have the form that it had before: labels, or columns of 0 and 1"
            )
        if is_matrix:
            table = label_matrix(y, len(rows), classes)
            found = {"classes_": np.arange(table.shape[1]), "_is_multilabel": True}
            return table, table.shape[1], found
        if classes is not None or (goes_on and hasattr(self, "classes_")):
            names, codes = self._known_codes(y, rows, classes)
        else:
            names, codes, _ = as_labels(self._class_targets(y), len(rows))
        n_outputs = 1 if len(names) <= 2 else len(names)
        return codes[:, None], n_outputs, {"classes_": names, "_is_multilabel": False}

    def _usual_output(self, options: Any, is_coded: bool) -> str:
        # Under squared error a logistic output saturates, and training stalls.
        return "identity" if options.loss != "log_loss" else "softmax" if is_coded else "logistic"

    def _validation_score(self, found: Array, targets: Array, weights: Array | None) -> float:
        is_coded = targets.shape[1] < found.shape[1]
        decided = found.argmax(axis=1)[:, None] if is_coded else found > 0.5
        return float(np.average((decided == targets).all(axis=1), weights=weights))

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train. `y` has labels, or a column of 0 and 1 for each of several."""
        return self._train(X, y, sample_weight, False)

    @is_stochastic
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train for one epoch more. The first call needs every class."""
        if classes is None and not (hasattr(self, "classes_") or is_label_matrix(y)):
            raise ValueError("classes must be passed on the first call to partial_fit")
        return self._train(X, y, sample_weight, True, classes)

    def set_weights(self, coefs: Any, intercepts: Any, classes: Any = (0, 1)) -> Self:
        """Take these as the fit. Two classes have one output. `warm_start` trains on from here."""
        names = np.asarray(classes)
        if not np.array_equal(as_labels(names, len(names)).names, names):
            raise ValueError("classes must be distinct and ascending")
        found = {"classes_": names, "_is_multilabel": False}
        return self._set_weights(coefs, intercepts, 1 if len(names) <= 2 else len(names), found)

    def predict(self, X: ArrayLike) -> Any:
        """The class with the greatest output. A single output means the second class above 1/2."""
        found = self.outputs(X)
        if self._is_multilabel:
            return (found > 0.5).astype(int)
        if self.n_outputs_ > 1:
            return self._named(found.argmax(axis=1))
        return self._named(((found[:, 0] > 0.5) & (len(self.classes_) > 1)).astype(np.intp))

    def predict_proba(self, X: ArrayLike) -> Any:
        """Under squared error, the outputs are clipped to [0, 1] and scaled to a sum of 1."""
        found = self.outputs(X)
        if self.out_activation_ == "softmax":
            return found
        found = found.clip(0, 1)
        if self._is_multilabel:
            return found
        if self.n_outputs_ == 1:
            if len(self.classes_) == 1:
                return found * 0 + 1
            # Unlike stacking, this works on Dask rows whose chunk sizes are unknown.
            return found * np.array([-1, 1], found.dtype) + np.array([1, 0], found.dtype)
        found = found + np.finfo(found.dtype).tiny
        return found / found.sum(axis=1, keepdims=True)

    def predict_log_proba(self, X: ArrayLike) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class MLPRegressor(Regressor, Network):
    """A multilayer perceptron for real targets: a drop-in for scikit-learn's.

    It has the parameters and attributes of `MLPClassifier`. The loss is the squared error, and the
    output is linear unless `activation` names another.

    Examples
    --------
    >>> from fastpr.neural import MLPRegressor
    >>> xor = MLPRegressor(2, ["threshold", "threshold"])
    >>> _ = xor.set_weights([[[1, 1], [1, 1]], [[1], [-1]]], [[-0.5, -1.5], [-0.5]])
    >>> xor.predict([[0, 0], [0, 1], [1, 0], [1, 1]])
    array([0., 1., 1., 0.])
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules
    _usual_loss = "squared_error"

    def _targets(
        self, y: Any, rows: Array, goes_on: bool, classes: Any
    ) -> tuple[Array, int, dict[str, Any]]:
        targets = self._real_targets(y, len(rows))[0]
        require_float_digits(as_array(y).reshape(targets.shape), "y", "the network")
        return targets, targets.shape[1], {}

    def _validation_score(self, found: Array, targets: Array, weights: Array | None) -> float:
        if len(targets) < 2:
            raise ValueError(
                "early_stopping needs at least 2 rows to hold out: raise validation_fraction"
            )
        return determination(targets, found, weights)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train. `y` may have several columns."""
        return self._train(X, y, sample_weight, False)

    @is_stochastic
    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> Self:
        """Train for one epoch more."""
        return self._train(X, y, sample_weight, True)

    def set_weights(self, coefs: Any, intercepts: Any) -> Self:
        """Take these as the fit. With `warm_start`, training goes on from here."""
        is_maxout = isinstance(self.activation, list | tuple) and self.activation[
            len(coefs) - 1 :
        ] in (["maxout"], ("maxout",))
        n_outputs = first_layer(coefs[-1:]).shape[1] // (self.n_pieces if is_maxout else 1)
        return self._set_weights(coefs, intercepts, n_outputs, {})

    def predict(self, X: ArrayLike) -> Any:
        """The outputs, flat if there is one."""
        found = self.outputs(X)
        return found[:, 0] if self.n_outputs_ == 1 else found

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
