"""A memory's real table, rounded to 16-bit integers for the sweep's screen."""

import math

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.simd import (
    F64,
    I16,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    call,
    full,
    iota,
    maximum,
    muladd,
    sqrt,
    strips,
    traced,
    where,
)
from fastpr._core.target import PANEL_64

_TASK_ITEMS = 1 << 15


@traced()
def _round_row(row: Memory, reach: Value, words: Memory, out: Memory) -> None:
    largest, sums, squares = (Variable(full(0, F64, PANEL_64)) for _ in range(3))
    for at, mask in strips(row.size, PANEL_64):
        sizes = abs(row.load(at, PANEL_64, mask))
        largest.value, sums.value = maximum(sizes, largest.value), sums.value + sizes
    peak, total = largest.value.fold(maximum), sums.value.sum()
    # Rounding at most doubles the row's length, which is at most sqrt(peak * total). So a product
    # with overlaps fits in int32. A power of two leaves whole weights without error.
    least = maximum(peak / (2**15 - 1), sqrt(peak) * sqrt(total) * reach / 2**30)
    step = (maximum(least, 1e-290).view(I64) & 0x7FF << 52).view(F64) * 2
    for at, mask in strips(row.size, PANEL_64):
        values = row.load(at, PANEL_64, mask)
        whole = call("llvm.rint", values * (1 / step))
        # As a bound, it must not underflow where there is any error at all.
        error = where(
            (whole * step).equals(values), 0, maximum(abs(values * (1 / step) - whole), 1e-9)
        )
        squares.value = muladd(error, error, squares.value)
        pairs = whole.astype(I32).astype(I16).view(I32)
        words.store(at // 2, pairs, iota(I32, PANEL_64 // 2) < words.size - at // 2)
    out[0], out[1], out[2] = step, sqrt(squares.value.sum()) * (reach * 1.001) * step, total


@kernel
def _round(job: Job, table: Array, reach: float, size: int, words: Array, out: Array) -> None:
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(table))):
            _round_row(table[row], reach, words[row], out[row])


def screen_of(table: Array, reach: float) -> tuple[Array, Array, Array, Array]:
    """A net's `words`, `steps` and `slacks`, and each row's sum of magnitudes.

    `reach` bounds the length of the overlaps, so Cauchy and Schwarz's inequality bounds the error.
    """
    (units, width), size = table.shape, math.ceil(_TASK_ITEMS / table.shape[1])
    words, out = np.empty((units, -(-width // 2)), np.int32), np.empty((units, 3))
    _round(-(-units // size), table.size / 2, frozen(table), float(reach), size, words, out)
    steps, slacks, sums = out.T.copy()
    return words, steps, slacks, sums
