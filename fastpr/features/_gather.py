"""Some columns of a table, copied during the one read that checks all of it."""

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.simd import (
    Memory,
    Value,
    Variable,
    full,
    loop,
    muladd,
    register_lanes,
    strips,
    traced,
    when,
)

_RUN_ITEMS, _TASK_RUNS = 1 << 11, 64  # a run is still in the nearest cache when it is copied from


@traced(types.float64)
def _times_zero(rows: Memory, start: Value, count: Value) -> Value:
    """0, or NaN if any value is not finite."""
    lanes = 4 * register_lanes(rows.element)
    total = Variable(full(0, rows.element, lanes))
    for at, mask in strips(count, lanes):
        total.value = muladd(rows.load(start + at, lanes, mask), 0, total.value)
    return total.value.sum()


@traced()
def _copy(rows: Memory, first: Value, stop: Value, columns: Memory, out: Memory) -> None:
    """The longer loop goes inside."""
    width, count = rows.shape[1], columns.size
    with when(stop - first > count):
        for at in loop(0, count):
            column = columns[at]
            for row in loop(first, stop):
                out[row * count + at] = rows[row * width + column]
    with when(stop - first <= count):
        for row in loop(first, stop):
            for at in loop(0, count):
                out[row * count + at] = rows[row * width + columns[at]]


@kernel
def _gather(job: Job, rows: Array, columns: Array, run: int, out: Array, zeros: Array) -> None:
    n_rows, width = rows.shape
    for task in job:
        total = 0.0
        for first in range(
            task * _TASK_RUNS * run, min((task + 1) * _TASK_RUNS * run, n_rows), run
        ):
            stop = min(first + run, n_rows)
            total += _times_zero(rows, first * width, (stop - first) * width)
            _copy(rows, first, stop, columns, out)
        zeros[task] = total


def columns_if_finite(rows: Array, columns: Array) -> Array | None:
    """Of C-ordered float32 or float64 rows. None if any value, chosen or not, is not finite."""
    run = max(1, _RUN_ITEMS // rows.shape[1])
    zeros = np.empty(-(-len(rows) // (run * _TASK_RUNS)))
    out = np.empty((len(rows), len(columns)), rows.dtype)
    _gather(len(zeros), rows.nbytes / 25 + out.size, frozen(rows), frozen(columns), run, out, zeros)
    return None if any(zeros.tolist()) else out
