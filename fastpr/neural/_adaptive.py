"""Output weights that learn as rows arrive: by LMS, or by recursive least squares.

Each takes the state that the last call gave, or an empty one, and does not change it.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.linalg

from fastpr._core.checks import Array, extent_of, frozen, in_range
from fastpr._core.discriminants import Linear
from fastpr._core.jit import paced
from fastpr._core.linalg import lengths_of
from fastpr._core.memory import require_memory
from fastpr._core.progress import Progress
from fastpr._core.threads import serial_blas
from fastpr.neural._corrections import Lesson, as_units, groups_of, lms_epochs, pass_cost
from fastpr.regress._bases import expanded
from fastpr.regress._elimination import no_pivots
from fastpr.regress._least_norm import Triangle, best_slopes
from fastpr.regress._problem import Fit

State: TypeAlias = dict[str, Any]
_DIVERGED = 100  # an error this many times the largest target
_SAFE_RATE = 0.25  # of the rate that would cancel the longest row's error in one step
_BLOCK_ITEMS = 1 << 16
_SWAMPING = 1e9  # times a usual row, from which the updates leave the other rows too few digits


class Schedule(NamedTuple):
    rate: float | None
    epochs: int
    seed: int


def _require_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise OverflowError("overflow: y is too large, or X has a row too many widths away")


@in_range("X or sample_weight")
def _lms_lesson(fit: Fit, state: State, schedule: Schedule, shares: Array) -> Lesson:
    shape = len(fit.rows), fit.basis["size"]
    require_memory(8 * shape[0] * shape[1], "LMS", "Give the rows to partial_fit in batches.")
    terms = np.empty(shape)
    for span, run in expanded(fit.basis, fit.rows):
        _require_even_terms(run, span.start)
        terms[span] = run
    lengths = (np.einsum("ij,ij->i", terms, terms) + fit.has_intercept) * shares
    _require_finite(lengths)
    # An automatic rate only ever falls, so that it is safe for every row so far.
    safe = min(state.get("rate", np.inf), _SAFE_RATE / (float(lengths.max()) or 1))
    rate, is_real = schedule.rate or safe, fit.targets.ndim == 2
    targets = frozen(fit.targets if is_real else fit.targets[:, None])
    return Lesson(frozen(terms), targets, -is_real, rate, rate * fit.has_intercept, schedule.seed)


def lms(fit: Fit, state: State, schedule: Schedule, progress: Progress) -> tuple[Linear, State]:
    """The ridge is a decay of the weights, spread over the rows of each epoch."""
    size, shares = fit.basis["size"], np.ones(len(fit.rows)) if fit.weights is None else fit.weights
    _require_even_weights(fit.weights)
    lesson = _lms_lesson(fit, state, schedule, shares)
    is_real = fit.targets.ndim == 2 and fit.has_intercept  # then the targets' offset is the start
    first_bias = np.average(fit.targets, axis=0, weights=shares) if is_real else 0
    units = as_units(*state.get("weights", (np.zeros((fit.n_targets, size)), first_bias)))
    largest = float(np.abs(fit.targets).max()) if fit.targets.ndim == 2 else 1.0
    largest, worst = max(largest, state.get("largest", 0.0)), np.zeros(len(units))
    (tasks, group), cost, losses = groups_of(units), pass_cost(lesson.rows, units), []
    rule = frozen(shares), 1 / (1 + lesson.rate * fit.ridge / np.count_nonzero(shares)), group
    for first, stop in paced(schedule.epochs, min(1000, 5e7 / cost)):
        squares = np.empty((stop - first, len(units)))
        lms_epochs(tasks, cost * len(squares), lesson, rule, units, first, squares, worst)
        if not (worst.max() <= _DIVERGED * largest and np.isfinite(units).all()):
            raise ValueError(
                f"LMS diverged at eta0={lesson.rate:.3g}: lower eta0, leave it as None for a "
                "stable rate, or use solver='rls'"
            )
        losses.append(squares.mean(axis=1) / shares.sum())
        if progress:
            progress(stop / schedule.epochs)
    weights = units[:, :size].copy(), units[:, -1].copy()
    found = {"weights": weights, "rate": lesson.rate, "largest": largest}
    return Linear(np.zeros(size), *weights), found | {"losses": np.concatenate(losses)}


def _require_even_terms(terms: Array, first_row: int) -> None:
    """Recursive updates cannot go back to the rows, as least squares does beside a giant one."""
    if _SWAMPING < extent_of(frozen(terms)).largest < np.inf:
        row = first_row + int(np.abs(terms).max(axis=1).argmax())
        raise ValueError(
            f"row {row} of X is so far from a centre that its terms would swamp the other rows'. "
            "If a huge value marks missing data, drop those rows. Otherwise use basis='gaussian' "
            "or solver='lstsq'"
        )


def _require_even_weights(weights: Array | None) -> None:
    if weights is not None and weights.max() / _SWAMPING**2 > np.median(weights[weights > 0]):
        raise ValueError(
            f"sample_weight[{weights.argmax()}] is so large that its row would swamp the others: "
            "lower it, or use solver='lstsq'"
        )


def _solved(factor: Array, size: int) -> Linear:
    means = factor[0, 1:] / (factor[0, 0] or 1)  # all zero without an intercept
    square, sides = factor[1 : 1 + size, 1 : 1 + size], factor[1 : 1 + size, 1 + size :]
    pivots, noise = np.abs(square.diagonal()), 8 * size * np.finfo(float).eps
    if pivots.min() > noise * np.abs(factor[:, 1 : 1 + size]).max():
        slopes = scipy.linalg.solve_triangular(square, sides, check_finite=False)
    else:  # there is no ridge, or it has been forgotten
        grain = noise * lengths_of(factor[:, 1 : 1 + size])
        slopes = best_slopes(Triangle(square, sides, grain, size, no_pivots(len(means))))
    return Linear(means[:size], slopes.T, means[size:])


def rls(fit: Fit, state: State, forgetting: float, progress: Progress) -> tuple[Linear, State]:
    """In square-root form: rows update R, the triangular factor of [1, terms, targets].

    The textbook's P is the inverse of R'R. Updating P itself loses twice the digits, overflows
    when it forgets, and cannot leave the intercept unpenalised.
    """
    size, n_rows = fit.basis["size"], len(fit.rows)
    width = 1 + size + fit.n_targets
    require_memory(32 * width**2, f"a fit of {size:,} centres", "Use fewer.")
    _require_even_weights(fit.weights)
    prior = np.repeat([0, fit.ridge**0.5, 0], [1, size, fit.n_targets])
    factor = np.array(state["factor"] if state else np.diag(prior), order="F")
    height = max(256, _BLOCK_ITEMS // width)
    with serial_blas(), in_range("y or sample_weight"):
        for span, terms in expanded(fit.basis, fit.rows):
            _require_even_terms(terms, span.start)
            targets = fit.as_columns(fit.targets[span])
            table = np.hstack([np.full((len(terms), 1), fit.has_intercept), terms, targets])
            if fit.weights is not None:
                table *= np.sqrt(fit.weights[span, None])
            for block in np.split(table, range(height, len(table), height)):
                if forgetting < 1:
                    block *= forgetting ** (np.arange(len(block))[::-1, None] / 2)
                    factor *= forgetting ** (len(block) / 2)
                factor = scipy.linalg.lapack.dtpqrt(0, min(width, 8), factor, block, 1)[0]
            if progress:
                progress(min(1, span.stop / n_rows))
        _require_finite(factor)
        return _solved(factor, size), {"factor": factor}
