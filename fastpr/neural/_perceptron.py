"""Rosenblatt's perceptron, which also keeps its best weights, as Gallant's pocket does."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastpr._core.by_name import by_name, names_of, rows_by_name
from fastpr._core.checks import (
    FLOAT64,
    Array,
    Extent,
    as_choice,
    as_count,
    as_flag,
    as_floats,
    as_number,
    as_table,
    finite_extent,
    frozen,
    require_samples,
    single_pass_type,
    storage_type,
)
from fastpr._core.column_names import column_text
from fastpr._core.estimator import Classifier
from fastpr._core.jit import paced
from fastpr._core.labels import as_labels, is_label_matrix, label_matrix
from fastpr._core.memory import require_memory
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import random_source
from fastpr.neural._corrections import (
    IN_ORDER,
    Lesson,
    Standing,
    as_units,
    groups_of,
    net_inputs,
    order_seed,
    pass_cost,
    perceptron_epochs,
)
from fastpr.regress._digits import require_float_digits, with_origin_in_biases
from fastpr.regress._ordinary import spaced, typical_sizes

_HISTORY_ITEMS, _ENDLESS = 1 << 20, 1 << 62
_ABSORBING = 1e13  # a sum with a value so many times another keeps three digits of that


class _History:
    """Every epoch while they fit, then every second, every fourth and so on, and the last."""

    def __init__(self, limit: int) -> None:
        self.limit, self.stride = limit, 1
        self.parts: list[list[Array]] = []

    def add(self, state: Standing, first: int, starts: Array, errors: Array) -> None:
        epochs = np.arange(first, min(first + len(starts), state.last_epoch.max() + 1))
        starts, errors = starts[: len(epochs)], errors[: len(epochs)]
        slots, units = np.nonzero(epochs[:, None] > state.last_epoch)
        starts[slots, units], errors[slots, units] = state.units[units], state.errors[units]
        new, stride = [epochs, starts, errors], self.stride
        while -(-epochs[-1] // self.stride) >= self.limit:
            self.stride *= 2
        if stride != self.stride:
            self.parts = [self._thinned(part, -1) for part in self.parts]
        self.parts.append(self._thinned(new, state.last_epoch.max()))
        size = min(self.limit, epochs[-1] + 1) * state.units.nbytes
        require_memory(2 * int(size), "the history", "Lower max_history.")

    def _thinned(self, part: list[Array], last: int) -> list[Array]:
        is_kept = (part[0] % self.stride == 0) | (part[0] == last)
        return [column[is_kept] for column in part]

    def record(self, width: int) -> dict[str, Array]:
        epochs, units, errors = map(np.concatenate, zip(*self.parts, strict=True))
        coef, intercept = _unpacked(units, width)
        return {"epoch": epochs, "coef": coef, "intercept": intercept, "errors": errors}


def _unpacked(units: Array, width: int) -> tuple[Array, Array]:
    return units[..., :width].copy(), units[..., -1].copy()


def _as_given(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """Zeros for None. A single unit's values need no axis for the units."""
    given = np.zeros(shape) if values is None else as_floats(np.asarray(values), FLOAT64, name)
    if given.shape != shape and (1, *given.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, got {given.shape}")
    if not np.isfinite(given).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return given.reshape(shape)


def _read(X: Any) -> Array:
    table = as_table(X, "X")
    require_float_digits(table, "X", "the perceptron")
    return as_floats(table, storage_type(table), "X")


def _aligned(coef: Any, intercept: Any, columns: Any, classes: Array) -> tuple[Any, Any]:
    """Labelled weights, in the order of the columns and, if each has a unit, of the classes."""
    units = classes if len(classes) > 2 else None
    coef = by_name(rows_by_name(coef, units, "the weights"), columns, "the weights")
    return coef, by_name(intercept, units, "the biases")


def _require_small_corrections(rows: Array) -> None:
    """A giant value absorbs a weight's other corrections, which are gone once it is taken out."""
    peaks = np.maximum(rows.max(axis=0), -rows.min(axis=0))
    typical = typical_sizes(rows[spaced(len(rows), None)])
    for at in np.flatnonzero((typical > 0) & (peaks / _ABSORBING > typical)):
        raise ValueError(
            f"{column_text(rows, int(at))} of X has {peaks[at]:.3g} at row "
            f"{np.abs(rows[:, at]).argmax()}, beside which the other rows' corrections round away. "
            "If it marks missing data, drop or fill it"
        )


def _checked_extent(lesson: Lesson, units: Array, epochs: int) -> Extent:
    """So that the kernels need not look for overflow."""
    rows, rate = lesson.rows, lesson.rate
    extent = finite_extent(rows, "X")
    largest = extent.largest
    weight = float(np.abs(units).max()) + rate * len(rows) * epochs * max(largest, 1)
    if weight * max(largest * rows.shape[1], 1) > 1e305:
        raise OverflowError("overflow: X, eta0 or the initial weights are too large: scale them")
    if largest and rate * largest * largest < 1e-290:
        raise ValueError("X or eta0 is so small that a correction would underflow: scale it up")
    return extent


class Perceptron(Classifier):
    """Threshold units, trained by correcting their errors until they make none.

    A unit outputs 1 if ``w @ x + b > 0``, and otherwise 0. Two classes share one unit. More have
    one each, trained against the rest, and the greatest net input wins, or the first that ties.
    A `y` with several columns of 0 and 1 has a unit for each, and `predict` gives such a matrix.

    Parameters
    ----------
    rule : {"online", "batch"}, default "online"
        Correct after each wrong row, or once an epoch by the sum over the wrong rows.
    eta0 : float, default 1
        The learning rate.
    max_iter : int, default 1000
        The most epochs. If errors remain, `fit` gives a `ConvergenceWarning`.
    tol : float, optional
        scikit-learn's switch for stopping early: it makes `n_iter_no_change` default to 5. The loss
        here is the count of errors, so it must be below 1, and any fall counts.
    n_iter_no_change : int, optional
        Also stop a unit once this many epochs have not bettered its best weights.
    fit_intercept : bool, default True
        If False, the bias is frozen at `fit`'s `intercept_init`, or at zero.
    shuffle : bool, default True
        Take the rows in a new order in each epoch. No order changes the batch rule's sums.
    predict_with : {"last", "best"}, default "last"
        Whether predictions use `coef_` or `best_coef_`.
    max_history : int, optional
        The most epochs in `history_`, from 2. By default, as many as fit in 8 MB.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default False
        Show a progress bar.
    warm_start : bool, default False
        Whether `fit` goes on from the present weights.

    Attributes
    ----------
    coef_ : ndarray of shape (n_units, n_features)
    intercept_ : ndarray of shape (n_units,)
    n_errors_ : ndarray of shape (n_units,)
        The training rows that these last weights get wrong.
    best_coef_, best_intercept_, best_n_errors_
        Each unit's first weights with the fewest errors, of the initial ones and each epoch's last.
    converged_ : bool
        Whether every unit separates the training rows.
    n_iter_ : int
        The epochs run, with the one that found no error.
    n_updates_ : ndarray of shape (n_units,)
        The corrections: one for each wrong row, or for each batch.
    history_ : dict of ndarray
        "epoch", and the "coef", "intercept" and "errors" after that many epochs, from 0. A run
        too long for `max_history` keeps evenly spaced epochs, and the last.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fastpr.neural import Perceptron
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = Perceptron(shuffle=False).fit(X, [0, 0, 0, 1])
    >>> model.converged_, model.coef_, model.intercept_
    (True, array([[2., 1.]]), array([-2.]))
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules

    def __init__(
        self,
        rule: str = "online",
        *,
        eta0: float = 1.0,
        max_iter: int = 1000,
        tol: float | None = None,
        n_iter_no_change: int | None = None,
        fit_intercept: bool = True,
        shuffle: bool = True,
        predict_with: str = "last",
        max_history: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
        warm_start: bool = False,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None) -> Any:
        """Train from the given weights and biases, or from zeros."""
        rows, epochs = _read(X), min(as_count(self.max_iter, "max_iter"), _ENDLESS)
        if is_label_matrix(y):
            targets = label_matrix(y, len(rows))
            classes = np.arange(targets.shape[1])
        else:
            classes, codes, _ = as_labels(self._class_targets(y), len(rows), "y")
            targets = codes[:, None]
        if as_flag(self.warm_start, "warm_start") and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        start = _aligned(coef_init, intercept_init, names_of(X), classes)
        self._train(rows, targets, classes, start, epochs)
        self._note_columns(X, rows.shape[1])
        if not self.converged_:
            warnings.warn(
                f"the perceptron did not separate the classes in {self.n_iter_} epochs. Errors "
                f"left: {self.n_errors_.sum()}, or {self.best_n_errors_.sum()} with best_coef_. "
                "Either no hyperplane separates them, or it needs scaled columns or more epochs",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Any:
        """One more epoch, on these rows. The errors, best weights and history are of this call.

        The first call needs all the `classes`, unless `y` is a matrix.
        """
        is_first = not hasattr(self, "n_features_in_")
        rows = _read(X) if is_first else self._new_rows(X, None, _read)
        if is_label_matrix(y):
            targets = label_matrix(y, len(rows), classes)
            known = np.arange(targets.shape[1])
        else:
            known, codes = self._known_codes(y, rows, classes)
            targets = codes[:, None]
        if not is_first and targets.shape[1] != self._n_columns:
            raise ValueError(f"y must have {self._n_columns} column(s), as it had before")
        start = (None, None) if is_first else self._present("")
        self._train(rows, targets, known, start, 1)
        if is_first:
            self._note_columns(X, rows.shape[1])
        return self

    def _lesson(self, rows: Array, targets: Array, n_classes: int) -> Lesson:
        require_samples(rows)
        if n_classes < 2:
            raise ValueError("y has one class, and a perceptron needs two or more")
        if not (rate := as_number(self.eta0, "eta0", 1e300)):
            raise ValueError("eta0 must be positive")
        is_online = as_choice(self.rule, "rule", ("online", "batch")) == "online"
        random, is_shuffled = random_source(self.random_state), as_flag(self.shuffle, "shuffle")
        seed = order_seed(random) if is_shuffled and is_online else IN_ORDER
        first_class = -1 if targets.shape[1] > 1 else int(n_classes == 2)
        bias_rate = rate * as_flag(self.fit_intercept, "fit_intercept")
        return Lesson(rows, frozen(targets), first_class, rate, bias_rate, seed)

    def _train(self, rows: Array, targets: Array, classes: Array, start: Any, epochs: int) -> None:
        as_choice(self.predict_with, "predict_with", ("last", "best"))
        lesson, width = self._lesson(rows, targets, len(classes)), rows.shape[1]
        count = len(classes) - (lesson.first_class == 1)
        require_memory(64 * count * (width + 16), "the weights", "Use fewer classes or columns.")
        weights = _as_given(start[0], (count, width), "coef_init")
        units = as_units(weights, _as_given(start[1], (count,), "intercept_init"))
        extent = _checked_extent(lesson, units, epochs)
        counters = (np.full(count, value, np.int64) for value in (0, _ENDLESS, 0, epochs, 0))
        state = Standing(units, units.copy(), *counters)
        history = self._run(lesson, state, epochs)
        # Weights that separate the rows are right, whatever was rounded on the way to them.
        if state.errors.any() and extent.largest / _ABSORBING > extent.smallest:
            _require_small_corrections(rows)
        self.history_ = history.record(width)
        self.classes_, self._n_columns = classes, targets.shape[1]
        self.coef_, self.intercept_ = _unpacked(units, width)
        self.best_coef_, self.best_intercept_ = _unpacked(state.best, width)
        self.n_errors_, self.best_n_errors_ = state.errors, state.least_errors
        self.n_updates_, self.converged_ = state.updates, not state.errors.any()
        self.n_iter_ = min(epochs, int((state.last_epoch + (state.errors == 0)).max()))

    def _run(self, lesson: Lesson, state: Standing, epochs: int) -> _History:
        units, patience, limit = state.units, self.n_iter_no_change, self.max_history
        if self.tol is not None:
            as_number(self.tol, "tol", 0.999)
            patience = 5 if patience is None else patience
        patience = epochs if patience is None else as_count(patience, "n_iter_no_change")
        room, (tasks, size) = max(2, _HISTORY_ITEMS // units.size), groups_of(units)
        history = _History(room if limit is None else as_count(limit, "max_history", 2))
        rule = self.rule == "batch", min(patience, epochs), size
        cost = pass_cost(lesson.rows, units)
        with progress_bar("perceptron", self.verbose) as progress:
            for start, stop in paced(epochs + 1, 5e7 / cost):
                for first in range(start, stop, room):
                    starts = np.empty((min(room, stop - first), *units.shape))
                    errors = np.empty(starts.shape[:2], np.int64)
                    work = lesson, rule, state, first, starts, errors
                    perceptron_epochs(tasks, cost * len(starts), *work)
                    history.add(state, first, starts, errors)
                    if first + len(starts) > state.last_epoch.max():
                        return history
                if progress:
                    progress(stop / (epochs + 1))
        return history

    def _present(self, prefix: str) -> tuple[Array, Array]:
        """The last or the best weights and biases. Users may have set them."""
        names = f"{prefix}coef_", f"{prefix}intercept_"
        coef, intercept = (getattr(self, name) for name in names)
        if not type(coef) is type(intercept) is np.ndarray:
            columns = getattr(self, "feature_names_in_", None)
            coef, intercept = _aligned(coef, intercept, columns, self.classes_)
        shape = len(self.n_errors_), self.n_features_in_
        return _as_given(coef, shape, names[0]), _as_given(intercept, shape[:1], names[1])

    def _weights(self) -> tuple[Array, Array]:
        """Those that predict."""
        is_best = as_choice(self.predict_with, "predict_with", ("last", "best")) == "best"
        return self._present("best_" if is_best else "")

    def _net_inputs(self, X: Any) -> tuple[Array, Array]:
        table = self._new_rows(X, None, lambda X: as_table(X, "X"))
        weights, biases = self._weights()
        table, biases = with_origin_in_biases(table, weights.T, biases)
        rows = as_floats(table, single_pass_type(table), "X")
        sums, greatest = net_inputs(as_units(weights, biases), rows)
        if not np.isfinite(sums).all():
            finite_extent(rows, "X")
            raise OverflowError("overflow: X has a row too far from the training data")
        return sums[:, 0] if sums.shape[1] == 1 else sums, greatest

    def decision_function(self, X: Any) -> Array:
        """Each unit's net input ``w @ x + b``. It is flat for two classes."""
        return self._net_inputs(X)[0]

    def predict(self, X: Any) -> Array:
        """The classes or, if `y` was a matrix, each unit's 0 or 1."""
        sums, greatest = self._net_inputs(X)
        if self._n_columns > 1:
            return (sums > 0).astype(int)
        return self._named((sums > 0).astype(np.intp) if sums.ndim == 1 else greatest)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
