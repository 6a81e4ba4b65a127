"""The solvers' drivers. Each trains in place, adds to the record, and gives why it stopped."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.optimize
from scipy.linalg.lapack import dposv

from fastpr._core.checks import Array, in_range
from fastpr._core.progress import Progress
from fastpr._core.threads import serial_blas
from fastpr.neural._gauss_newton import prepare_products
from fastpr.neural._steps import ADAM, DESCEND, EPOCH, RATE, SGD, STEP
from fastpr.neural._trainer import Trainer

_FIRST_ROWS = 1024  # that epoch 0 of a stochastic solver measures
_RING = 1024  # epochs of descent in one call
_FAR_OFF = 10  # times a constant's loss. Fill values and timestamps leave training there
_BLOWN_UP = 1e12  # times the first loss


@dataclass
class Course:
    """One fit's settings, its record, and the rules for stopping that all solvers share."""

    trainer: Trainer
    options: Any
    random: Any
    validate: Callable[[Array], float] | None  # a score of some weights, where higher is better
    divisor: int  # scikit-learn reports the mean over outputs, though it descends on their sum
    progress: Progress = None
    records: list[list[float]] = field(default_factory=list)  # loss, gradient, rate; from epoch 0
    scores: list[float] = field(default_factory=list)
    best_score: float = -math.inf
    best_weights: Array | None = None
    stale: int = 0  # epochs since the last real gain
    # What `partial_fit` goes on from:
    memory: dict[str, Any] = field(default_factory=dict)

    def add(self, *records: list[float]) -> None:
        self.records += records
        (loss, gradient, _), first = records[-1], self.records[0][0]
        if self.options.solver in ("adam", "sgd"):  # their epoch 0 saw only a sample
            first = max(record[0] for record in self.records[:2])
        if not (math.isfinite(loss + gradient) and loss <= _BLOWN_UP * (first + 1)):
            cure = "lower learning_rate_init, or " if len(self.records) > 1 else ""
            raise ValueError(
                f"training diverged by epoch {len(self.records) - 1}, with a loss of {loss:.3g}: "
                f"{cure}standardise X and y"
            )
        if self.progress:
            self.progress((len(self.records) - 1) / self.options.max_iter)

    def judge(self, score: float, weights: Array, margin: float) -> None:
        self.stale = 0 if score >= self.best_score + margin else self.stale + 1
        if score > self.best_score:
            self.best_score = score
            self.best_weights = weights.copy() if self.validate else None

    def verdict(self, weights: Array) -> str | None:
        """For the full-batch solvers. A validation failure is an epoch worse than the best."""
        (loss, gradient, _), options = self.records[-1], self.options
        if self.validate:
            self.scores.append(self.validate(weights))
            self.judge(self.scores[-1], weights, 0)
        if loss <= options.goal:
            return "goal"
        if gradient < options.tol and options.solver != "lbfgs":  # SciPy has its own test
            return "gradient"
        if self.stale >= options.n_iter_no_change:
            return "validation"
        return "max_iter" if len(self.records) > options.max_iter else None


def _constant_loss(course: Course) -> float:
    """The mean squared error of the best constant or, for cross-entropy, a bound on its loss."""
    examples = course.trainer.examples
    count = course.trainer.layout.layers[-1].n_units
    targets = examples.targets
    is_coded = targets.shape[1] < count
    if examples.is_entropy:
        return math.log(count) if is_coded else count * math.log(2)
    if is_coded:
        shares = np.bincount(targets[:, 0].astype(int)) / len(targets)
        return (shares * (1 - shares)).sum() / count
    return targets.var(axis=0, dtype=float).mean()


def shortfall(course: Course, reason: str) -> str | None:
    """What to warn of, if training stopped short."""
    options, loss = course.options, course.records[-1][0]
    if reason in ("max_iter", "max_fun"):
        return f"training had not converged at {reason}={getattr(options, reason)}"
    is_stuck = reason in ("gradient", "mu_max") and not course.trainer.examples.is_entropy
    if reason == "goal":
        return None
    spread = _constant_loss(course)
    if (is_stuck and (options.goal or loss > spread / 3 > 0)) or loss > _FAR_OFF * spread > 0:
        return (
            f"training stalled ({reason}) at a loss of {loss:.3g}, where a constant gives "
            f"{spread:.3g}. Unless that is the data's noise, standardise X and y, or try another "
            "random_state"
        )
    return None


def stochastic(course: Course) -> str:
    trainer, options, memory = course.trainer, course.options, course.memory
    is_adam, order, state = options.solver == "adam", trainer.examples.order, trainer.state
    plan = trainer.plan._replace(
        mode=ADAM if is_adam else SGD,
        momentum=options.beta_1 if is_adam else options.momentum,
        beta_2=options.beta_2,
        epsilon=options.epsilon,
        is_nesterov=options.nesterovs_momentum,
    )

    def record(loss: float, penalty: float, gradient: float) -> None:
        course.add([loss / course.divisor + penalty, gradient, float(state[RATE])])

    state[RATE], state[STEP] = memory.get("rate", options.learning_rate_init), memory.get("step", 0)
    if "record" in memory:  # `partial_fit` goes on, so there is no epoch 0 to measure
        course.add(memory["record"])
    else:
        record(*trainer.measure(order[:: -(-len(order) // _FIRST_ROWS)].copy()))
        trainer.gradient.fill(0)
    for vector, parts in zip(trainer.room.vectors, memory.get("vectors", ()), strict=False):
        vector[:] = trainer.layout.packed(parts)
    if course.validate:
        course.scores.append(course.validate(trainer.weights))
    seen, reason = memory.get("seen", 0), None
    while reason is None:
        if options.shuffle:
            order[:] = order[course.random.permutation(len(order))]
        trainer.advance(plan)
        record(*trainer.means(len(order)))
        seen += len(order)
        reason = _after_epoch(course, seen)
    vectors = [trainer.layout.unpacked(vector) for vector in trainer.room.vectors[: 1 + is_adam]]
    memory.update(rate=float(state[RATE]), step=float(state[STEP]), seen=seen, vectors=vectors)
    memory["record"] = course.records[-1]
    return reason


def _after_epoch(course: Course, seen: int) -> str | None:
    options, state, loss = course.options, course.trainer.state, course.records[-1][0]
    if course.validate:
        course.scores.append(course.validate(course.trainer.weights))
    course.judge(
        course.scores[-1] if course.validate else -loss, course.trainer.weights, options.tol
    )
    if options.learning_rate == "invscaling":
        state[RATE] = options.learning_rate_init / (seen + 1) ** options.power_t
    if course.stale > options.n_iter_no_change:
        if options.learning_rate != "adaptive" or state[RATE] <= 1e-6:
            return "validation" if course.validate else "tol"
        state[RATE], course.stale = state[RATE] / 5, 0
    if 0 < options.goal >= loss:
        return "goal"
    return "max_iter" if len(course.records) > options.max_iter else None


def descent(course: Course) -> str:
    trainer, options, history = course.trainer, course.options, np.empty((_RING, 3))
    plan = trainer.plan._replace(
        mode=DESCEND,
        momentum=options.momentum * (options.solver in ("gdm", "gdx")),
        goal=options.goal,
        least_gradient=options.tol,
    )
    if options.solver in ("gda", "gdx"):
        plan = plan._replace(
            rate_up=options.lr_inc, rate_down=options.lr_dec, most_growth=options.max_perf_inc
        )
    trainer.state[RATE] = options.learning_rate_init
    accepted = trainer.room.vectors[2]
    reason = None
    while reason is None:
        done = len(course.records)
        stop = min(options.max_iter + 1, done + (1 if course.validate or not done else _RING))
        trainer.advance(plan, stop, history)
        course.add(*history[np.arange(done, int(trainer.state[EPOCH])) % _RING].tolist())
        reason = course.verdict(accepted)
    trainer.weights[:] = accepted
    return reason


@in_range("X, y or sample_weight")
def levenberg_marquardt(course: Course) -> str:
    # Taking the limit outlasts a small step, so a small fit takes it once.
    work = len(course.trainer.examples.order) * len(course.trainer.layout.places) ** 2
    with serial_blas() if work < 1e7 else contextlib.nullcontext():
        return _damped_steps(course)


def _damped_steps(course: Course) -> str:
    trainer, options, examples = course.trainer, course.options, course.trainer.examples
    weights, layout, products = trainer.weights, trainer.layout, prepare_products(trainer)
    places, mu = layout.places, options.mu
    views = enumerate(layout.views(weights))
    decay = np.concatenate(
        [np.full(view.size, options.alpha * (at % 3 == 0)) for at, view in views]
    )
    total = examples.weights[examples.order].sum() if len(examples.weights) else len(examples.order)
    loss, penalty, norm = trainer.measure()
    course.add([loss + penalty, norm, mu])
    while (reason := course.verdict(weights)) is None:
        matrix = products()
        start = weights[places]
        pull = trainer.gradient[places] * (total / trainer.plan.scale)
        diagonal = matrix.reshape(-1)[:: len(places) + 1]
        undamped = diagonal + decay
        while True:
            np.add(undamped, mu, out=diagonal)
            with serial_blas():
                step, failed = dposv(matrix.T, pull)[1:]
            if not failed:
                weights[places] = start - step
                loss, penalty, norm = trainer.measure()
                if loss + penalty < course.records[-1][0]:
                    break
            mu *= options.mu_inc
            if mu > options.mu_max:
                weights[places] = start
                return "mu_max"
        mu = max(mu * options.mu_dec, 1e-20)
        course.add([loss + penalty, norm, mu])
    return reason


def lbfgs(course: Course) -> str:
    """Its rate is the length of the step."""
    trainer, options, places = course.trainer, course.options, course.trainer.layout.places
    latest: list[float] = []
    last, reason = trainer.weights[places], None

    def objective(values: Array) -> tuple[float, Array]:
        trainer.weights[places] = values
        loss, penalty, norm = trainer.measure()
        latest[:] = loss / course.divisor + penalty, norm
        return loss + penalty, trainer.gradient[places].astype(float)

    def after_epoch(values: Array) -> None:
        nonlocal last, reason
        course.add([*latest, math.sqrt(np.square(values - last).sum())])
        last, reason = values.copy(), course.verdict(trainer.weights)
        if reason and len(course.records) > 1:
            raise StopIteration

    objective(last)
    after_epoch(last)
    if reason:
        return reason
    limits = {"maxfun": options.max_fun, "maxiter": options.max_iter + 1, "gtol": options.tol}
    with serial_blas():
        found = scipy.optimize.minimize(
            objective,
            last.astype(float),
            jac=True,
            method="L-BFGS-B",
            callback=after_epoch,
            options=limits,
        )
    trainer.weights[places] = last
    return reason or ("max_fun" if found.status == 1 else "tol")


SOLVERS: dict[str, Callable[[Course], str]] = {
    "adam": stochastic,
    "sgd": stochastic,
    "lbfgs": lbfgs,
    **dict.fromkeys(("gd", "gdm", "gda", "gdx"), descent),
    "lm": levenberg_marquardt,
}
