"""Some columns of a table, copied during the one read that checks it, if it holds floats."""

import numpy as np
from numba import types

from fastpr._core.checks import Array, columns_of, frozen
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
_RUN_CELLS = 256  # of integers, only the chosen cells are read, and so many can be on their way


@traced(types.float64)
def _times_zero(rows: Memory, start: Value, count: Value) -> Value:
    """0, or NaN if any value is not finite."""
    lanes = 4 * register_lanes(rows.element)
    total = Variable(full(0, rows.element, lanes))
    for at, mask in strips(count, lanes):
        rows.read_ahead(start + at, lanes)
        total.value = muladd(rows.load(start + at, lanes, mask), 0, total.value)
    return total.value.sum()


@traced()
def _copy(rows: Memory, first: Value, stop: Value, columns: Memory, out: Memory) -> None:
    """The longer loop goes inside. The next run's cells are fetched meanwhile."""
    width, count = rows.shape[1], columns.size

    def copy_cell(row: Value, at: Value, column: Value) -> None:
        rows.prefetch((row + stop - first) * width + column)
        out[row * count + at] = rows[row * width + column]

    with when(stop - first > count):
        for at in loop(0, count):
            column = columns[at]
            for row in loop(first, stop):
                copy_cell(row, at, column)
    with when(stop - first <= count):
        for row in loop(first, stop):
            for at in loop(0, count):
                copy_cell(row, at, columns[at])


@kernel
def _gather(
    job: Job, rows: Array, columns: Array, run: int, is_float: bool, out: Array, zeros: Array
) -> None:
    n_rows, width = rows.shape
    for task in job:
        total = 0.0
        for first in range(
            task * _TASK_RUNS * run, min((task + 1) * _TASK_RUNS * run, n_rows), run
        ):
            stop = min(first + run, n_rows)
            if is_float:
                total += _times_zero(rows, first * width, (stop - first) * width)
            _copy(rows, first, stop, columns, out)
        zeros[task] = total


def columns_if_finite(rows: Array, columns: Array) -> Array | None:
    """Of numbers. None if any, chosen or not, is not finite, or if the kernel cannot scan them."""
    columns = np.arange(rows.shape[1])[columns]  # users may have set them, and kernels do not check
    is_float, is_plain = rows.dtype.kind == "f", rows.flags.c_contiguous and rows.flags.aligned
    if not (is_plain and rows.itemsize in (4, 8) and rows.dtype.isnative):
        return None if is_float else columns_of(rows, columns)
    run = max(1, _RUN_ITEMS // rows.shape[1] if is_float else _RUN_CELLS // max(1, len(columns)))
    zeros = np.empty(-(-len(rows) // (run * _TASK_RUNS)))
    bits = frozen(rows.view(f"f{rows.itemsize}"))  # so that integers need no kernel of their own
    out = np.empty((len(rows), len(columns)), bits.dtype)
    cost = is_float * rows.nbytes / 25 + out.size
    _gather(len(zeros), cost, bits, frozen(columns), run, is_float, out, zeros)
    return None if any(zeros.tolist()) else out.view(rows.dtype)
