"""The error-correcting rules, w += rate (target - output) x: Rosenblatt's and Widrow-Hoff's (LMS).

Units learn independently, so a task is a few units that share each row while it is cached. A unit
is a row of float64: its weights, zeros up to whole vectors, and its bias in the last place.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_zeros, require_memory
from fastpr._core.noise import random_bits
from fastpr._core.pool import worker_count
from fastpr._core.simd import (
    F64,
    Memory,
    Value,
    Variable,
    full,
    loop,
    minimum,
    muladd,
    read_ahead,
    strips,
    traced,
)

_LANES = 8  # on every CPU, so that the order of a sum is fixed
_AHEAD = 8  # rows between a prefetch and its use
_TASK_ROWS = 1024
_INDEX = np.dtype(np.int64)
IN_ORDER = -1


class Lesson(NamedTuple):
    rows: Array
    targets: Array  # a column for each unit, or one of class numbers
    first_class: int  # the class of unit 0, or -1 if each unit has its column
    rate: float
    bias_rate: float
    seed: int  # of the rows' order, or IN_ORDER


class Standing(NamedTuple):
    """Of each perceptron unit. Epoch e starts from the weights that e epochs have left."""

    units: Array
    best: Array
    best_epoch: Array
    least_errors: Array
    errors: Array
    last_epoch: Array  # it only counts the errors of the final weights
    updates: Array


def as_units(weights: Array, biases: Any) -> Array:
    count, width = weights.shape
    units = aligned_zeros((count, (-(-width // _LANES) + 1) * _LANES))
    units[:, :width], units[:, -1] = weights, biases
    return units


def order_seed(random: Any) -> int:
    return int(random.random() * 2**53)


def pass_cost(rows: Array, units: Array) -> float:
    return len(rows) * len(units) * (4 + rows.shape[1] / 8)


def groups_of(units: Array) -> tuple[int, int]:
    """The number of tasks, and the units in each."""
    workers = worker_count()  # as few as keep them busy, because a task's units share a shuffle
    size = -(-len(units) // (workers * -(-len(units) // (8 * workers))))
    return -(-len(units) // size), size


@traced(types.float64)
def _net_input(units: Memory, unit: Value, rows: Memory, row: Value) -> Value:
    width, start = rows.shape[1], unit * units.shape[1]
    total = Variable(full(0, F64, _LANES))
    for at, mask in strips(width, _LANES):
        values = rows.load(row * width + at, _LANES, mask)
        total.value = muladd(values, units.load(start + at, _LANES), total.value)
    return total.value.sum() + units[start + units.shape[1] - 1]


@traced()
def _correct(units: Memory, unit: Value, rows: Memory, row: Value, step: Any) -> None:
    width, start, (gain, shift, kept) = rows.shape[1], unit * units.shape[1], step
    for at, mask in strips(width, _LANES):
        values, old = rows.load(row * width + at, _LANES, mask), units.load(start + at, _LANES)
        units.store(start + at, muladd(values.astype(F64), gain, old * kept))
    units[start + units.shape[1] - 1] += shift


@traced()
def _prefetch_row(rows: Memory, targets: Memory, row: Value) -> None:
    targets.prefetch(row * targets.shape[1])
    for at in loop(0, minimum(rows.shape[1] + 7, 128), 8):
        rows.prefetch(row * rows.shape[1] + at)


@helper
def _arrange(order: Array, seed: int, epoch: int) -> None:
    """Fisher and Yates's shuffle on a scrambled counter, so it keeps no state."""
    if seed == IN_ORDER:
        for at in range(len(order)):
            order[at] = at
        return
    for at in range(len(order)):
        bits = random_bits(seed + epoch * len(order) + at)
        other = min(at, int(np.int64(bits >> np.uint64(11)) * 2.0**-53 * (at + 1)))
        order[at] = order[other]
        order[other] = at


@helper
def _copy(source: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = source[at]


def _target_of(lesson: Lesson, row: int, unit: int) -> float:
    if lesson.first_class < 0:
        return float(lesson.targets[row, unit])
    return 1.0 if lesson.targets[row, 0] == lesson.first_class + unit else 0.0


_target = helper(_target_of, inline="always")


@helper
def _perceptron_epoch(
    lesson: Lesson, is_batch: bool, order: Array, live: Array, weights: Any, counts: Array
) -> None:
    """Counts the errors of the starting weights, and the corrections, for each live unit."""
    rows, (start, units) = lesson.rows, weights
    for at in range(len(order)):
        row = order[at]
        _prefetch_row(rows, lesson.targets, order[min(at + _AHEAD, len(order) - 1)])
        for place in range(len(live)):
            unit = live[place]
            target = _target(lesson, row, unit) > 0
            is_wrong = (_net_input(start, unit, rows, row) > 0) != target
            counts[2 * place] += is_wrong
            if not is_batch:
                is_wrong = (_net_input(units, unit, rows, row) > 0) != target
            if is_wrong:
                sign = 1.0 if target else -1.0
                _correct(units, unit, rows, row, (sign * lesson.rate, sign * lesson.bias_rate, 1.0))
                counts[2 * place + 1] += 1


@helper
def _count_errors(lesson: Lesson, live: Array, units: Array, counts: Array) -> None:
    for row in range(len(lesson.rows)):
        for place, unit in enumerate(live):
            is_on = _net_input(units, unit, lesson.rows, row) > 0
            counts[2 * place] += is_on != (_target(lesson, row, unit) > 0)


@helper
def _close_epoch(state: Standing, unit: int, epoch: int, patience: int, start: Array) -> None:
    if state.errors[unit] < state.least_errors[unit]:
        state.least_errors[unit], state.best_epoch[unit] = state.errors[unit], epoch
        _copy(start[unit], state.best[unit])
    if state.errors[unit] == 0 or epoch == state.last_epoch[unit]:
        state.last_epoch[unit] = epoch
        _copy(start[unit], state.units[unit])
    elif epoch - state.best_epoch[unit] >= patience:
        state.last_epoch[unit] = epoch + 1


@kernel
def perceptron_epochs(
    job: Job, lesson: Lesson, rule: Any, state: Standing, first: int, starts: Array, errors: Array
) -> None:
    """Writes each epoch's starting weights and their errors, up to each unit's last epoch."""
    is_batch, patience, size = rule
    order = scratch(job, len(lesson.rows), _INDEX)
    live, counts = scratch(job, size, _INDEX), scratch(job, 2 * size, _INDEX)
    for task in job:
        for slot in range(len(starts)):
            epoch, start, n_live, n_learning = first + slot, starts[slot], 0, 0
            for unit in range(task * size, min((task + 1) * size, len(state.units))):
                if epoch <= state.last_epoch[unit]:
                    live[n_live], counts[2 * n_live], counts[2 * n_live + 1] = unit, 0, 0
                    n_live, n_learning = n_live + 1, n_learning + (epoch < state.last_epoch[unit])
                    _copy(state.units[unit], start[unit])
            if not n_live:
                break
            if n_learning:
                _arrange(order, lesson.seed, epoch)
                weights = start, state.units
                _perceptron_epoch(lesson, is_batch, order, live[:n_live], weights, counts)
            else:
                _count_errors(lesson, live[:n_live], start, counts)
            for place in range(n_live):
                unit = live[place]
                errors[slot, unit] = state.errors[unit] = counts[2 * place]
                _close_epoch(state, unit, epoch, patience, start)
                if epoch < state.last_epoch[unit]:
                    state.updates[unit] += 1 if is_batch else counts[2 * place + 1]


@kernel
def lms_epochs(
    job: Job, lesson: Lesson, rule: Any, units: Array, first: int, squares: Array, worst: Array
) -> None:
    """Writes each epoch's weighted sums of squared errors, and raises `worst` to the largest."""
    (shares, kept, size), rows = rule, lesson.rows
    order, sums = scratch(job, len(rows), _INDEX), scratch(job, 2 * size, units.dtype)
    for task in job:
        low, count = task * size, min(size, len(units) - task * size)
        for slot in range(len(squares)):
            _arrange(order, lesson.seed, first + slot)
            for place in range(count):
                sums[place], sums[size + place] = 0.0, worst[low + place]
            for at in range(len(order)):
                row = order[at]
                _prefetch_row(rows, lesson.targets, order[min(at + _AHEAD, len(order) - 1)])
                for place in range(count if shares[row] else 0):
                    unit = low + place
                    error = _target(lesson, row, unit) - _net_input(units, unit, rows, row)
                    pull = shares[row] * error
                    step = pull * lesson.rate, pull * lesson.bias_rate, kept
                    _correct(units, unit, rows, row, step)
                    sums[place] += pull * error
                    sums[size + place] = max(sums[size + place], abs(error))
            for place in range(count):
                squares[slot, low + place], worst[low + place] = sums[place], sums[size + place]


@kernel
def _net_inputs(job: Job, units: Array, rows: Array, out: Array, greatest: Array) -> None:
    for task in job:
        for row in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(rows))):
            best, place = -np.inf, 0
            read_ahead(rows, row * rows.shape[1])
            for unit in range(len(units)):
                out[row, unit] = total = _net_input(units, unit, rows, row)
                best, place = max(total, best), unit if total > best else place
            greatest[row] = place


def net_inputs(units: Array, rows: Array) -> tuple[Array, Array]:
    """Each row's net inputs, and the first unit with the greatest.

    They are summed as in training, so that a row within rounding of the boundary keeps its side.
    """
    require_memory(8 * len(rows) * len(units), "the result", "Pass fewer rows.")
    found = np.empty((len(rows), len(units))), np.empty(len(rows), np.intp)
    _net_inputs(
        -(-len(rows) // _TASK_ROWS), pass_cost(rows, units) / 3, frozen(units), rows, *found
    )
    return found
