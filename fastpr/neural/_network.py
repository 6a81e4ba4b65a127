"""What the two multilayer perceptrons share: the fit, and the forward pass."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_count,
    as_floats,
    as_table,
    as_weights,
    finite_extent,
    frozen,
    in_range,
    is_finite,
    require_samples,
    result_type,
)
from fastpr._core.data import is_dask
from fastpr._core.estimator import Estimator
from fastpr._core.integers import may_round
from fastpr._core.memory import require_memory
from fastpr._core.points import NO_FLOATS
from fastpr._core.progress import progress_bar
from fastpr._core.seeds import random_source
from fastpr.neural._activations import Examples
from fastpr.neural._layout import Layout, layout_for
from fastpr.neural._propagate import outputs
from fastpr.neural._settings import (
    MATLAB,
    activation_name,
    architecture,
    checked_weights,
    first_weights,
    require_slopes,
    settings,
)
from fastpr.neural._solvers import SOLVERS, Course, shortfall
from fastpr.neural._trainer import Trainer
from fastpr.regress._digits import require_float_digits, with_origin_in_biases

_OF_TRAINING = (
    *("_records", "_memory", "loss_", "loss_curve_", "best_loss_", "n_iter_", "t_"),
    *("stop_reason_", "validation_scores_", "best_validation_score_"),
)
_FLOAT32_LARGEST = 1e30  # of the inputs. It leaves room for the weights
_Method = TypeVar("_Method")
is_stochastic: Callable[[_Method], _Method] = available_if(
    lambda model: model.solver in ("adam", "sgd")
)


def _checked_rows(table: Array, dtype: Any) -> Array:
    rows = as_floats(table, dtype, "X")
    finite_extent(rows, "X")
    return rows


def _examples(rows: Array, targets: Array, sample_weight: Any, loss: str) -> Examples:
    weights = NO_FLOATS
    if sample_weight is not None:
        weights = frozen(as_weights(sample_weight, len(rows), "sample_weight"))
    targets = as_floats(targets, rows.dtype, "y")
    return Examples(rows, targets, weights, np.arange(len(rows)), loss == "log_loss")


def _outputs(network: tuple[Any, ...], given: tuple[Any, ...], table: Array) -> Array:
    layout = layout_for(*network)  # here, because a Dask worker may have another CPU
    require_memory(8 * len(table) * layout.layers[-1].n_units, "the outputs", "Pass fewer rows.")
    weights = checked_weights(layout, *given)
    if may_round(table.dtype):
        first, biases = layout.views(weights)[:2]
        table, moved = with_origin_in_biases(table, first.reshape(len(first), -1), biases.ravel())
        biases[...] = moved.reshape(biases.shape)
    rows = as_floats(table, layout.dtype, "X")
    if finite_extent(rows, "X").largest > _FLOAT32_LARGEST and layout.dtype != FLOAT64:
        # A sum that overflowed midway could saturate a unit on the wrong side, with no trace.
        with np.errstate(over="ignore"):
            found = _outputs((*network[:-1], FLOAT64), given, rows).astype(layout.dtype)
    else:
        found = outputs(layout, weights, rows)
    if not is_finite(found):
        raise OverflowError(f"overflow: the outputs are not finite in {layout.dtype}: scale X down")
    return found


def _by_kind(layout: Layout, weights: Array) -> tuple[list[Array], list[Array], list[Array]]:
    """The layers' matrices, their biases and their slopes."""
    parts = layout.unpacked(weights)
    return parts[::3], parts[1::3], parts[2::3]


def first_layer(coefs: Any) -> Array:
    if not len(coefs):
        raise ValueError("coefs must have a matrix for each layer, and has none")
    return as_table(coefs[0], "coefs")


class Network(Estimator):
    _usual_loss: str
    coefs_: list[Array]
    intercepts_: list[Array]
    slopes_: list[Array]

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: Any = None,
        *,
        solver: str = "adam",
        loss: str | None = None,
        alpha: float | None = None,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float | None = None,
        power_t: float = 0.5,
        max_iter: int | None = None,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float | None = None,
        goal: float = 0.0,
        verbose: bool = False,
        warm_start: bool = False,
        init: str | None = None,
        n_pieces: int = 2,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int | None = None,
        max_fun: int = 15000,
        lr_inc: float = 1.05,
        lr_dec: float = 0.7,
        max_perf_inc: float = 1.04,
        mu: float = 1e-3,
        mu_dec: float = 0.1,
        mu_inc: float = 10.0,
        mu_max: float = 1e10,
    ) -> None:
        self._keep_params(locals())

    def _targets(
        self, y: Any, rows: Array, goes_on: bool, classes: Any
    ) -> tuple[Array, int, dict[str, Any]]:
        """As `Examples` has them; the number of outputs; and attributes to set after the fit."""
        raise NotImplementedError

    def _usual_output(self, options: Any, is_coded: bool) -> str:
        return "identity"

    def _validation_score(self, found: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _given(self) -> tuple[Any, ...]:
        """The present weights, which users may have set."""
        return self.coefs_, self.intercepts_, getattr(self, "slopes_", None)

    def _held_out(
        self, examples: Examples, n_outputs: int, options: Any, random: Any
    ) -> tuple[Array, Array]:
        from sklearn.model_selection import train_test_split

        is_stratified = self._usual_loss == "log_loss" and n_outputs == 1  # as in scikit-learn
        strata = examples.targets[:, 0] if is_stratified else None
        seed = random if isinstance(random, np.random.RandomState) else int(random.integers(2**32))
        try:
            return train_test_split(
                examples.order,
                test_size=options.validation_fraction,
                stratify=strata,
                random_state=seed,
            )
        except ValueError as error:
            raise ValueError(f"early_stopping cannot hold rows out of so few: {error}") from error

    def _validator(self, trainer: Trainer, held: Array, solver: str) -> Any:
        """MATLAB's solvers watch the error, and the others the score."""
        rows, targets, weights, *_ = trainer.examples
        if solver in MATLAB:
            judge = Trainer(
                trainer.layout,
                np.zeros_like(trainer.weights),
                trainer.examples._replace(order=held),
                len(held),
                0.0,
                trainer.plan.scale,
            )

            def minus_error(values: Array) -> float:
                judge.weights[:] = values
                return -judge.measure()[0]

            return minus_error
        truth = targets[held], weights[held] if len(weights) else None
        return lambda values: self._validation_score(
            outputs(trainer.layout, values, rows, held), *truth
        )

    def _layout(
        self, options: Any, rows: Array, n_outputs: int, is_coded: bool
    ) -> tuple[Layout, tuple[str, ...]]:
        sizes, kinds = architecture(options, self._usual_output(options, is_coded))
        if {"threshold", "bipolar"} & set(kinds):
            raise ValueError("threshold units have no gradient: use set_weights, or Perceptron")
        sizes = (rows.shape[1], *sizes, n_outputs)
        return layout_for(sizes, kinds, options.n_pieces, rows.dtype), kinds

    def _start(self, layout: Layout, init: str, rows: Array, goes_on: bool, random: Any) -> Array:
        if goes_on:
            return checked_weights(layout, *self._given())
        with in_range("X"):
            return layout.packed(first_weights(layout, init, rows, random))

    def _train(
        self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any = None
    ) -> Self:
        options = settings(self, Network, self._usual_loss)
        goes_on = hasattr(self, "coefs_") and (is_partial or options.warm_start)
        table = as_table(self._new_rows(X, len(first_layer(self.coefs_))) if goes_on else X, "X")
        require_samples(table)
        require_float_digits(table, "X", "the network")
        if is_partial and options.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        rows = _checked_rows(table, FLOAT64 if options.solver == "lm" else result_type(table))
        targets, n_outputs, found = self._targets(y, rows, goes_on, classes)
        layout, kinds = self._layout(options, rows, n_outputs, targets.shape[1] < n_outputs)
        examples = _examples(rows, targets, sample_weight, options.loss)
        random = random_source(self.random_state, private=False)
        start = self._start(layout, options.init, rows, goes_on, random)
        course = self._course(layout, start, examples, options, random)
        course.memory["of"] = options.solver, options.learning_rate_init, kinds
        if is_partial:
            options.max_iter = 1
            if getattr(self, "_memory", {}).get("of") == course.memory["of"]:
                course.memory = dict(self._memory)
        with progress_bar(options.solver, options.verbose) as course.progress:
            reason = SOLVERS[options.solver](course)
        self._keep_fit(course, reason, goes_on)
        if not goes_on:
            self._note_columns(X, rows.shape[1])
        self._keep_network(layout, kinds, options, found)
        if not is_partial and (message := shortfall(course, reason)):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _course(
        self, layout: Layout, weights: Array, examples: Examples, options: Any, random: Any
    ) -> Course:
        held, n_outputs = None, 1 if examples.is_entropy else layout.layers[-1].n_units
        if options.early_stopping:
            order, held = self._held_out(examples, layout.layers[-1].n_units, options, random)
            examples = examples._replace(order=order)
            if len(examples.weights) and not examples.weights[held].any():
                raise ValueError("every row that early_stopping held out has a weight of zero")
        batch_rows, is_matlab = len(examples.order), options.solver in MATLAB
        if options.solver in ("adam", "sgd"):
            wanted = (
                200 if options.batch_size == "auto" else as_count(options.batch_size, "batch_size")
            )
            batch_rows = min(batch_rows, wanted)
        scale = 2 / n_outputs if is_matlab and not examples.is_entropy else 1.0
        trainer = Trainer(layout, weights, examples, batch_rows, options.alpha, scale)
        validate = None if held is None else self._validator(trainer, held, options.solver)
        return Course(trainer, options, random, validate, 1 if is_matlab else n_outputs)

    def _keep_fit(self, course: Course, reason: str, goes_on: bool) -> None:
        trainer, is_more = course.trainer, goes_on and hasattr(self, "_records")
        weights = trainer.weights if course.best_weights is None else course.best_weights
        if not is_finite(weights):
            raise ValueError("training diverged: lower learning_rate_init, or standardise X and y")
        self.coefs_, self.intercepts_, self.slopes_ = _by_kind(trainer.layout, weights)
        if not is_more:
            self._records: list[list[float]] = course.records[:1]
            self.loss_curve_: list[float] = []
            self.t_, self.best_loss_ = 0, math.inf
        losses = [record[0] for record in course.records]
        self._records += course.records[1:]
        self.loss_curve_ += losses[1:]
        self.n_iter_, self.loss_, self.stop_reason_ = len(losses) - 1, losses[-1], reason
        self.best_loss_ = min(self.best_loss_, *(losses[1:] or losses))
        self.t_ += self.n_iter_ * len(trainer.examples.order)
        self._memory: dict[str, Any] = course.memory
        self.validation_scores_ = course.scores[1:] if course.validate else None
        self.best_validation_score_ = course.best_score if course.validate else None

    def _keep_network(
        self, layout: Layout, kinds: tuple[str, ...], options: Any, found: dict[str, Any]
    ) -> None:
        self.n_features_in_ = layout.layers[0].n_inputs
        self._sizes = (self.n_features_in_, *(layer.n_units for layer in layout.layers))
        self._kinds, self._pieces, self.out_activation_ = kinds, options.n_pieces, kinds[-1]
        self.n_layers_, self.n_outputs_ = len(self._sizes), self._sizes[-1]
        for name, value in found.items():
            setattr(self, name, value)

    def _set_weights(
        self, coefs: Any, intercepts: Any, n_outputs: int, found: dict[str, Any]
    ) -> Self:
        options = settings(self, Network, self._usual_loss)
        coefs = [as_table(part, "coefs") for part in coefs]
        sizes, kinds = architecture(options, self._usual_output(options, n_outputs > 1))
        layout = layout_for(
            (len(first_layer(coefs)), *sizes, n_outputs), kinds, options.n_pieces, FLOAT64
        )
        weights = checked_weights(layout, coefs, intercepts, None)
        self.coefs_, self.intercepts_, self.slopes_ = _by_kind(layout, weights)
        for name in _OF_TRAINING:
            self.__dict__.pop(name, None)
        self._note_columns(coefs[0].T, len(coefs[0]))
        self._keep_network(layout, kinds, options, found)
        return self

    @property
    def history_(self) -> dict[str, Array]:
        return dict(zip(("loss", "gradient", "rate"), np.array(self._records).T, strict=True))

    def outputs(self, X: Any) -> Any:
        """The last layer's values, of shape (n, n_outputs). A Dask array gives a lazy result."""
        rows = self._new_rows(X)
        dtype = result_type(rows, first_layer(self.coefs_))
        kinds = *self._kinds[:-1], activation_name(self.out_activation_)
        network = self._sizes, kinds, self._pieces, dtype
        if "prelu" in kinds:
            require_slopes(layout_for(*network), self._given()[2])
        if is_dask(rows):
            from fastpr._core.dask_arrays import map_rows

            layout = layout_for(*network)
            given = _by_kind(layout, checked_weights(layout, *self._given()))
            forward = functools.partial(_outputs, network, given)
            return map_rows(forward, rows, self.n_outputs_, dtype)
        return _outputs(network, self._given(), rows)
