"""Radial basis function networks (Broomhead and Lowe, 1988; Moody and Darken, 1989)."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.utils.metaestimators import available_if

from fastpr._core.by_name import by_name, names_of
from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_choice,
    as_count,
    as_flag,
    as_floats,
    as_number,
    as_table,
    finite_extent,
    frozen,
    require_samples,
)
from fastpr._core.column_names import column_text
from fastpr._core.discriminants import evaluate
from fastpr._core.integers import less_origin, plus_origin
from fastpr._core.memory import require_memory
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import random_source
from fastpr.cluster._representatives import distinct_rows, representatives
from fastpr.neural._adaptive import Schedule, State, lms, rls
from fastpr.neural._corrections import IN_ORDER, order_seed
from fastpr.regress._bases import RADIAL, Basis, expanded, radial, robust_scales, snapped
from fastpr.regress._machine import (
    ClassifierMachine,
    Machine,
    RegressorMachine,
    Training,
    checked_weights,
)
from fastpr.regress._problem import Fit, Solution
from fastpr.regress._ridge import UNINFORMED_RIDGE, with_best_ridge
from fastpr.regress._solve import least_squares

# Each solver's own parameters, with their defaults.
_SOLVER_OPTIONS: dict[str, dict[str, Any]] = {
    "lstsq": {},
    "lms": {"eta0": None, "max_iter": None, "shuffle": True},
    "rls": {"forgetting": 1},
}
_EPOCHS = 100
# Far values that raise a deviation so many times are left out of it. Doing that for a mere long
# tail would draw too many centres into the tail.
_INFLATED = 30
_FIXED = "n_centers", "centers", "basis", "width", "n_neighbors", "standardize", "fit_intercept"
# A batch of at least so many rows is refused if this share of it is outside the first one's range.
_FEWEST_JUDGED = 16
_MOST_OUTSIDE = 0.9
_SHARED_DOC = """

    Parameters
    ----------
    n_centers : int, optional
        For "kmeans" and "sample". By default 4 sqrt(n), but at most n / 4 and 500.
    centers : {"kmeans", "sample", "all"} or array-like of shape (m, d), default "kmeans"
        K-means centres, random rows, every row, or these points. A repeated row counts once.
    basis : {"gaussian", "multiquadric", "inverse_multiquadric", "thin_plate"}, default "gaussian"
        Of r, the distance in widths: exp(-r^2 / 2), sqrt(r^2 + 1), its inverse, or r^2 ln r.
    width : {"neighbors", "global"}, float or array-like of shape (m,), default "neighbors"
        Each centre's RMS distance to its nearest centres, or the greatest distance of two over the
        root of twice their number, or as given.
    n_neighbors : int, optional
        For "neighbors". By default 10, or 2 for ``centers="all"``.
    standardize : bool or "auto", default "auto"
        Measure distances with each column over its standard deviation. "auto" does so unless
        `centers` or `width` is given in numbers. Far values, such as fill values, are left out of
        a deviation if they would raise it 30 times.
    solver : {"lstsq", "lms", "rls"}, default "lstsq"
        Least squares, the LMS rule, or recursive least squares. The last two have `partial_fit`.
    ridge : float or "auto", default "auto"
        The penalty on the weights' sum of squares. The intercept has none. "auto" chooses it by
        leave-one-out error, for "rls" on the first rows given. For "lms" it is 0.
    fit_intercept : bool, default True
    eta0 : float, optional
        The rate of "lms". By default, one that cannot diverge.
    max_iter : int, default 100
        The epochs of "lms" in `fit`.
    shuffle : bool, default True
        Whether "lms" takes the rows in a new order in each epoch.
    forgetting : float, default 1
        For "rls": each new row multiplies the weight of all before it, and the ridge, by this.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default False
        Show a progress bar for "lms" and "rls".

    Attributes
    ----------
    centers_ : ndarray of shape (m, d)
        In the units of `X`.
    scale_ : ndarray of shape (d,)
        What each column is divided by: 1 if not standardised, and infinity if it is constant.
    widths_ : ndarray of shape (m,)
        In the units of ``X / scale_``.
    weights_ : ndarray of shape (n_outputs, m)
    bias_ : ndarray of shape (n_outputs,)
        The outputs are ``expand(X) @ weights_.T + bias_``. All these arrays are read-only.
    ridge_ : float
    n_iter_ : int
        The passes over the rows in the latest call.
    loss_curve_ : ndarray of shape (n_iter_,)
        Only for "lms": each epoch's mean squared error, with each row's taken before its update.
    n_features_in_, feature_names_in_

    Examples
    --------"""


def _documented(estimator: Any) -> Any:
    if estimator.__doc__:
        head, _, example = estimator.__doc__.partition("\n\n")
        indent = "    " if example.startswith(" ") else ""  # Python 3.13 strips it
        shared = _SHARED_DOC.replace("\n    ", "\n" + indent)
        estimator.__doc__ = f"{head}{shared}\n{example}"
    return estimator


def _scaled(rows: Array, frame: Basis, name: str = "X") -> Array:
    """Always float64: the weights are large and cancel, so the terms need every digit."""
    values = as_floats(rows, FLOAT64, name)
    with np.errstate(all="ignore"):
        scaled = values - frame["origin"]
        scaled *= frame["gains"]
    if not np.isfinite(scaled).all():
        finite_extent(values, name)
        raise OverflowError(f"overflow: {name} has a row too far from the training data")
    return scaled


def _warn_unless_exact(fit: Fit, solution: Solution) -> None:
    targets = fit.as_columns(fit.targets)
    pivots, model = solution.eliminated or (None, solution.model)
    outputs = np.concatenate(
        [
            evaluate(model, run if pivots is None else pivots.of_terms(run, solution.model.centre))
            for _, run in expanded(fit.basis, fit.rows)
        ]
    )
    misses = np.abs(outputs - targets)[slice(None) if fit.weights is None else fit.weights > 0]
    if misses.max() > 1e-6 * np.abs(targets).max():
        warnings.warn(
            f"the network misses a training target by {misses.max():.3g}. Either equal rows have "
            "different targets, or the units overlap too much for float64: lower the width",
            LinAlgWarning,
            stacklevel=4,
        )


def _shows_noise(fit: Fit) -> bool:
    """Whether a first batch can choose the ridge. That of a sorted file may have one target."""
    if len(fit.rows) < 2 * fit.basis["size"]:
        return False
    targets = fit.as_columns(fit.targets)
    return bool((targets != targets[0]).any(axis=0).all())


def _require_overlap(rows: Array, lows: Array, highs: Array) -> None:
    """The centres from a sorted file's first batch cannot describe its later ones."""
    outside = ((rows < lows) | (rows > highs)).mean(axis=0)
    if len(rows) >= _FEWEST_JUDGED and outside.max() > _MOST_OUTSIDE:
        raise ValueError(
            f"the first batch placed the centres, and this one is outside its range in "
            f"{column_text(rows, int(outside.argmax()))}. If the rows are sorted, shuffle them. "
            "Otherwise give centers that cover them all"
        )


def _is_adaptive(network: Any) -> bool:
    if network.solver == "lstsq":
        raise AttributeError("partial_fit needs solver='rls' or solver='lms'")
    return True


class _Network(Machine):
    """The basis is of scaled rows. It also holds their "origin" and "gains"."""

    def __init__(
        self,
        n_centers: int | None = None,
        *,
        centers: Any = "kmeans",
        basis: str = "gaussian",
        width: Any = "neighbors",
        n_neighbors: int | None = None,
        standardize: bool | str = "auto",
        solver: str = "lstsq",
        ridge: float | str = "auto",
        fit_intercept: bool = True,
        eta0: float | None = None,
        max_iter: int | None = None,
        shuffle: bool = True,
        forgetting: float = 1.0,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep_params(locals())

    def _source(self) -> str:
        if isinstance(self.centers, str):
            return as_choice(self.centers, "centers", ("kmeans", "sample", "all"))
        return "given"

    def _check_options(self) -> None:
        solver = as_choice(self.solver, "solver", _SOLVER_OPTIONS)
        for owner, options in _SOLVER_OPTIONS.items():
            for name, default in options.items():
                if owner != solver and getattr(self, name) != default:
                    raise ValueError(f"{name} belongs to solver={owner!r}, not to {solver!r}")
        if self.n_centers is not None and self._source() in ("all", "given"):
            raise ValueError("n_centers belongs to centers='kmeans' and centers='sample'")
        is_by_neighbors = isinstance(self.width, str) and self.width == "neighbors"
        if self.n_neighbors is not None and not is_by_neighbors:
            raise ValueError("n_neighbors belongs to width='neighbors'")

    def _frame(self, rows: Array, weights: Array | None) -> Basis:
        if isinstance(self.standardize, str):
            as_choice(self.standardize, "standardize", ("auto",))
            is_scaled = isinstance(self.centers, str) and isinstance(self.width, str)
        else:
            is_scaled = as_flag(self.standardize, "standardize")
        plain = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
        origin, gains = robust_scales(rows, weights, _INFLATED) if is_scaled else plain
        return {"origin": origin, "gains": gains}

    def _given_centers(self, training: Training) -> Array:
        centers = as_table(by_name(self.centers, names_of(training.X), "centers"), "centers")
        width = training.rows.shape[1]
        if not len(centers) or centers.shape[1] != width:
            raise ValueError(f"centers must be (m, {width}), got {centers.shape}")
        return as_floats(less_origin(centers, training.origin), FLOAT64, "centers").copy()

    def _choose_centers(self, rows: Array, weights: Array | None, frame: Basis) -> Array:
        source = self._source()
        present = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)
        if source == "all":
            return distinct_rows(rows, present, len(present))
        count = max(2, min(500, len(present) // 4, round(4 * math.sqrt(len(present)))))
        if self.n_centers is not None:
            count = as_count(self.n_centers, "n_centers")
            if count > len(present):
                raise ValueError(f"n_centers={count} is more than n_samples={len(present)}")
        random = random_source(self.random_state, private=False)
        if source == "sample":
            return distinct_rows(rows, random.permutation(present), count)
        if weights is not None:
            rows, weights = rows[present], weights[present]
        centers = representatives(_scaled(rows, frame), count, weights, random)
        centers = centers / np.where(frame["gains"] > 0, frame["gains"], 1) + frame["origin"]
        return snapped(centers, rows)

    def _fit_basis(self, training: Training) -> Basis:
        self._check_options()
        curve = as_choice(self.basis, "basis", RADIAL)
        rows = as_floats(training.rows, FLOAT64, "X")
        finite_extent(rows, "X")
        usual = 2 if self._source() == "all" else 10  # wider units cannot interpolate in float64
        nearest = usual if self.n_neighbors is None else as_count(self.n_neighbors, "n_neighbors")
        frame = self._frame(rows, training.weights)
        if self._source() == "given":
            centers = self._given_centers(training)
        else:
            centers = self._choose_centers(rows, training.weights, frame)
        if self.solver != "lms":
            needed = 48 * len(centers) * min(len(centers), len(rows))
            require_memory(needed, f"a fit of {len(centers):,} centres", "Use fewer centres.")
        basis = radial(_scaled(centers, frame, "centers"), curve, self.width, nearest)
        fixed = {name: np.array(getattr(self, name)) for name in _FIXED}
        return basis | frame | {"raw_centers": centers, "fixed": fixed}

    def _schedule(self, is_partial: bool) -> Schedule:
        rate = None if self.eta0 is None else as_number(self.eta0, "eta0", 1e300)
        if rate == 0:
            raise ValueError("eta0 must be positive")
        epochs = _EPOCHS if self.max_iter is None else as_count(self.max_iter, "max_iter")
        random, is_shuffled = random_source(self.random_state), as_flag(self.shuffle, "shuffle")
        seed = order_seed(random) if is_shuffled else IN_ORDER
        return Schedule(rate, 1 if is_partial else epochs, seed)

    def _solve(self, fit: Fit, state: State | None = None) -> Solution:
        """Only `partial_fit` gives a state."""
        fit, found = fit._replace(rows=_scaled(fit.rows, fit.basis)), State()
        if not (forgetting := as_number(self.forgetting, "forgetting", 1)):
            raise ValueError("forgetting must be above 0")
        if state and self.solver == "rls" and self.ridge not in ("auto", self.ridge_):
            raise ValueError(f"'rls' took ridge={self.ridge_} at the start: fit again to change it")
        if isinstance(self.ridge, str) and self.solver != "lms":
            if state is None or (not state and _shows_noise(fit)):
                fit = with_best_ridge(fit)
            else:
                fit = fit._replace(ridge=self.ridge_ if state else UNINFORMED_RIDGE)
        if self.solver == "lstsq":
            solution = least_squares(fit)
            if self._source() == "all" and not fit.ridge:
                _warn_unless_exact(fit, solution)
        else:
            with progress_bar(self.solver, self.verbose) as progress:
                if self.solver == "lms":
                    schedule = self._schedule(state is not None)
                    model, found = lms(fit, state or {}, schedule, progress)
                else:
                    model, found = rls(fit, state or {}, forgetting, progress)
            solution = Solution(fit.basis, fit.ridge, model)
        self._state, self._solved_by = found, self.solver
        self.n_iter_ = len(found.get("losses", [0]))
        return solution

    def _batch_rows(self, X: Any) -> Array:
        self._check_options()
        if not hasattr(self, "n_features_in_"):
            return self._read(X)
        if self._solved_by != self.solver:
            raise ValueError(f"it was fitted with solver={self._solved_by!r}: fit it again")
        for name, value in self._basis.get("fixed", {}).items():
            if not np.array_equal(getattr(self, name), value):
                raise ValueError(f"the first fit fixed {name}: fit again to change it")
        rows = as_floats(super()._inputs(X), FLOAT64, "X")
        require_samples(rows)
        return rows

    def _first_basis(self, training: Training) -> Basis:
        basis = self._fit_basis(training)
        if self._source() == "given":
            return basis
        if basis["size"] < 2:
            raise ValueError("the first batch places the centres: give it more rows, or centers")
        rows = as_floats(training.rows, FLOAT64, "X")
        return basis | {"range": (rows.min(axis=0), rows.max(axis=0))}

    def _learn(
        self, X: Any, rows: Array, taught: tuple[Array, int, dict[str, Any]], sample_weight: Any
    ) -> None:
        """`taught` is what `_targets` gives."""
        targets, n_targets, found = taught
        options = self._ridge(), self._has_intercept()
        if hasattr(self, "n_features_in_"):
            if "range" in self._basis:
                _require_overlap(rows, *self._basis["range"])
            weights = checked_weights(sample_weight, len(rows))
            fit = Fit(self._basis, rows, targets, n_targets, weights, *options)
            self._keep(self._solve(fit, self._state), found)
            return
        training = self._training(X, None, rows, sample_weight)
        basis = self._first_basis(training)
        fit = Fit(basis, training.rows, targets, n_targets, training.weights, *options)
        self._keep(self._solve(fit, {}), found | {"_origin": training.origin})
        self._note_columns(X, rows.shape[1])

    def _inputs(self, X: Any) -> Any:
        return _scaled(super()._inputs(X), self._basis)

    @property
    def centers_(self) -> Array:
        return frozen(plus_origin(self._basis["raw_centers"], self._origin))

    @property
    def widths_(self) -> Array:
        return frozen(self._basis["widths"])

    @property
    def scale_(self) -> Array:
        with np.errstate(divide="ignore"):
            return frozen(1 / self._basis["gains"])

    @property
    def loss_curve_(self) -> Array:
        if "losses" not in self._state:
            raise AttributeError("only solver='lms' has a loss_curve_")
        return self._state["losses"]


@_documented
class RBFRegressor(RegressorMachine, _Network):
    """A weighted sum of functions of the distances to some centres, for one target or several.

    >>> from fastpr.neural import RBFRegressor
    >>> X, y = [[0], [1], [2], [3]], [2, 7, 1, 8]
    >>> RBFRegressor(centers="all", ridge=0).fit(X, y).predict(X).round(9)
    array([2., 7., 1., 8.])
    """

    __module__ = "fastpr.neural"  # a pickle names only public modules

    @available_if(_is_adaptive)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """One pass over more rows. The first call fixes the scale, centres and widths."""
        rows = self._batch_rows(X)
        if hasattr(self, "n_features_in_"):
            targets = self._targets_less(y, len(rows), self._target_origin)
            if targets.shape[1] != len(self.weights_):
                raise ValueError(f"y must have {len(self.weights_)} column(s), as it had before")
            self._learn(X, rows, (targets, targets.shape[1], {}), sample_weight)
        else:
            self._learn(X, rows, self._targets(y, len(rows)), sample_weight)
        return self


@_documented
class RBFClassifier(ClassifierMachine, _Network):
    """A radial basis function network with an output for each class, fitted to 1 or 0.

    >>> from fastpr.neural import RBFClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    >>> RBFClassifier(centers=[[0, 0], [1, 1]], width="global").fit(X, y).predict(X).tolist()
    ['even', 'odd', 'odd', 'even']
    """

    __module__ = "fastpr.neural"

    @available_if(_is_adaptive)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Any:
        """One pass over more rows. The first call needs all the `classes`, and fixes the basis."""
        rows = self._batch_rows(X)
        known, codes = self._known_codes(y, rows, classes)
        self._learn(X, rows, (codes, len(known), {"classes_": known}), sample_weight)
        return self
