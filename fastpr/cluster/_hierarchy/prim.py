"""The Euclidean spanning tree of a few narrow rows, by Prim's method with no matrix."""

import math

from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import aligned_zeros
from fastpr._core.simd import (
    F64,
    Memory,
    Value,
    Variable,
    argmin,
    full,
    loop,
    muladd,
    traced,
    where,
)
from fastpr._core.target import PANEL_64
from fastpr.cluster._hierarchy.merges import Merges, blank_merges
from fastpr.distance._small import are_moderate

# The last rows of the table, after the features: the squared distance to the tree, the tree's
# nearest row, and the row's own number.
_GAP, _OWNER, _NUMBER = -3, -2, -1


@traced(types.int64)
def _nearest_outside(table: Memory, count: Value) -> Value:
    """Of the first `count` columns, now that the one after them has joined the tree."""
    height, side = table.shape
    gaps, owners, numbers = ((height + row) * side for row in (_GAP, _OWNER, _NUMBER))

    def gaps_at(at: Value, mask: Value | None) -> Value:
        total = Variable(full(0, F64, PANEL_64))
        for start in loop(0, gaps, side):
            step = table.load(start + at, PANEL_64) - table[start + count]
            total.value = muladd(step, step, total.value)
        old, owner = (table.load(start + at, PANEL_64) for start in (gaps, owners))
        is_nearer = total.value < old
        table.store(owners + at, where(is_nearer, table[numbers + count], owner))
        table.store(gaps + at, new := where(is_nearer, total.value, old))
        return new

    return argmin(count, gaps_at, PANEL_64)


@kernel
def _grow(job: Job, rows: Array, table: Array, edges: Merges) -> None:
    (n, width), edges.heights[0] = rows.shape, -1
    if not are_moderate(job, rows, rows):
        return
    for row in range(n):
        for feature in range(width):
            table[feature, row] = rows[row, feature]
        table[_GAP, row], table[_NUMBER, row] = math.inf, row
    at = 0
    for step in range(n - 1):
        count = n - 1 - step
        for line in table:
            line[at], line[count] = line[count], line[at]
        at = _nearest_outside(table, count)
        edges.pairs[step, 0], edges.pairs[step, 1] = table[_OWNER, at], table[_NUMBER, at]
        edges.heights[step] = math.sqrt(table[_GAP, at])


def grown_tree(rows: Array) -> Merges | None:
    """The edges, in no order. None if the values are out of the ordinary."""
    edges, side = blank_merges(len(rows) - 1), -(-len(rows) // PANEL_64) * PANEL_64
    _grow(1, 0, rows, aligned_zeros((rows.shape[1] + 3, side)), edges)
    return edges if edges.heights.item(0) >= 0 else None
