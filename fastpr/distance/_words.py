"""Euclidean distances between rows of small whole numbers, such as pixels, from 16-bit products.

They are exact, and come at twice the rate of float32 differences and four times that of float64.
A row of A becomes (-2a, |a|^2, 1) and one of B (b, 1, |b|^2), so their product is |a - b|^2. A
32-bit word holds two values, or one norm as two digits.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.simd import (
    F32,
    F64,
    I16,
    I32,
    Field,
    Memory,
    Value,
    Variable,
    call,
    full,
    iota,
    muladd,
    strips,
    traced,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.terms import PairProduct, Squared, Term, Walk
from fastpr._core.tile import row_strip

_NORM_LIMIT = 2**28  # below it, twice a value fits in 16 bits, and a squared distance in 31
_DIGITS = 1 - 2**31  # what a norm's two digits are worth: 1 and -2**15
_TASK_ITEMS, _LEAST_TERMS = 1 << 15, 1 << 22
_MOST_BYTES = 256e6  # of the copies


class Worded(NamedTuple):
    """The term `squared`, between rows from `as_words`."""

    squared: Field
    scales: Field = None

    def reduce(self, walk: Walk) -> list[Value]:
        return PairProduct().reduce(walk)

    def finish(self, total: Value) -> Value:
        return self.squared.finish(total if total.is_float else total.astype(F32))


@traced(types.boolean)
def _write_row(rows: Memory, row: Value, is_left: Value, out: Memory) -> Value:
    """Gives whether the words hold it."""
    start, pairs, read = row * out.shape[1], out.shape[1] - 2, row_strip(rows, row, in_order=True)
    loss, squares = (Variable(full(0, F64, 2 * LANES_64)) for _ in range(2))
    for at, mask in strips(rows.shape[1], 2 * LANES_64):
        values = read(at, 2 * LANES_64, mask).astype(F64)
        loss.value += abs(values - call("llvm.rint", values))
        squares.value = muladd(values, values, squares.value)
        words = (values.astype(I32).astype(I16) * where(is_left, -2, 1)).view(I32)
        inside = None if mask is None else iota(I32, LANES_64) < pairs - at // 2
        out.store(start + at // 2, words, inside)
    norm = squares.value.sum()
    digits = norm.astype(I32) & 0x7FFF | -(norm.astype(I32) >> 15) << 16
    out[start + pairs] = where(is_left, digits, _DIGITS)
    out[start + pairs + 1] = where(is_left, _DIGITS, digits)
    return loss.value.sum().equals(0) & (norm < _NORM_LIMIT)


@kernel
def _write(job: Job, rows: Array, is_left: bool, size: int, out: Array, failed: Array) -> None:
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(rows))):
            if failed[0] or not _write_row(rows, row, is_left, out):
                failed[0] = True
                break


def _word_count(rows: Array) -> int:
    return (rows.shape[1] + 1) // 2 + 2


def _may_pay(term: Term, A: Array, B: Array) -> bool:
    """Whether each row meets enough others to repay its copy, and words hold the last ones."""
    if not isinstance(term, Squared) or term.scales is not None:
        return False
    is_worth = A.shape[1] >= 8 and min(len(A), len(B)) >= 64 and len(A) * B.size >= _LEAST_TERMS
    if not is_worth or 4 * _word_count(A) * (len(A) + len(B)) > _MOST_BYTES:
        return False
    last = np.array([A[-1], B[-1]], float).clip(-_NORM_LIMIT, _NORM_LIMIT)
    return bool((np.rint(last) == last).all() and np.square(last).sum(axis=1).max() < _NORM_LIMIT)


def as_words(term: Term, A: Array, B: Array) -> tuple[Term, Array, Array] | None:
    """The same distances in words, if those hold the rows and are quicker."""
    if not _may_pay(term, A, B):
        return None
    size, failed, tables = max(1, _TASK_ITEMS // A.shape[1]), np.zeros(1, bool), []
    for rows, is_left in (A, True), (B, False):
        out = np.empty((len(rows), _word_count(rows)), np.int32)
        _write(-(-len(rows) // size), rows.size / 5, rows, is_left, size, out, failed)
        tables.append(frozen(out))
    return None if failed[0] else (Worded(term), tables[0], tables[1])
