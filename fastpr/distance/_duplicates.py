"""Finds equal rows by hashing, in O(n d)."""

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.simd import I64, Value, prefetch, traced

_TASK_ROWS = 4096
_MIXER = -0x61C8864680B583EB  # 2**64 over the golden ratio, which is odd


@traced(types.int64)
def _mix(state: Value, value: Value) -> Value:
    mixed = (state + (value + 0.0).view(I64)) * _MIXER  # adding 0.0 turns -0.0 into 0.0
    mixed = (mixed + (mixed >> 32)) * _MIXER
    return mixed + (mixed >> 29)


@kernel
def _hash_rows(job: Job, rows: Array, hashes: Array) -> None:
    for task in job:
        for row in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(rows))):
            state = 0
            for column in range(rows.shape[1]):  # a sum, so that the columns' mixing overlaps
                state += _mix((column + 1) * _MIXER, rows[row, column])
            hashes[row] = state


@kernel
def _match_rows(job: Job, rows: Array, hashes: Array, table: Array, firsts: Array) -> None:
    """`table` is open-addressed, and holds each distinct row met so far."""
    mask = len(table) - 1
    for _ in job:
        for row in range(len(rows)):
            prefetch(table, (hashes[min(row + 16, len(rows) - 1)] >> 24) & mask)
            slot, same = hashes[row] >> 24, False
            while not same:
                slot = (slot + 1) & mask
                if table[slot] < 0:
                    table[slot] = row
                firsts[row] = other = table[slot]
                same = hashes[other] == hashes[row]
                for column in range(rows.shape[1] if same and other != row else 0):
                    same &= rows[other, column] == rows[row, column]


def first_equals(rows: Array) -> Array:
    """For each float64 row, the lowest row that equals it."""
    hashes, firsts = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    _hash_rows(-(-len(rows) // _TASK_ROWS), rows.size * 2, frozen(rows), hashes)
    _match_rows(1, 0, frozen(rows), hashes, np.full(2 << len(rows).bit_length(), -1), firsts)
    return firsts
