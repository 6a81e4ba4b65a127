"""A balanced kd-tree (Friedman, Bentley and Finkel), built in O(n d log n).

Nodes are numbered from 1, with children 2i and 2i + 1, and node sizes follow from the numbers, so
there are no pointers. Each node splits its widest side at the median. The partition is stable, so
a node's first row has its lowest index, which lets a search prune among equal distances.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.neighbors import precedes
from fastpr._core.simd import (
    F64,
    I64,
    Field,
    Memory,
    Value,
    Variable,
    full,
    loop,
    maximum,
    minimum,
    strips,
    traced,
    where,
)
from fastpr._core.target import LANES_64

LEAF_ROWS = 16  # at most, and more than half of it
_SUBTREE_LEVELS = 8  # a task builds this many levels at once, in its cache
_TASK_ROWS = 4096


class KDTree(NamedTuple):
    points: Field  # (rows, features) in tree order
    rows: Field  # each point's row in the input
    boxes: Field  # (nodes, 2, features): lowest and highest corner
    first_rows: Field  # each node's lowest row
    axes: Field
    splits: Field
    depth: Field  # of the leaves


class _Workspace(NamedTuple):
    """Level l reads side l % 2 and writes the other. A node touches its own span only."""

    columns: Field  # (2, features, rows)
    rows: Field  # (2, rows)
    keys: Field  # (rows,), for finding medians
    scales: Field


@helper
def node_span(n_rows: int, node: int, level: int) -> tuple[int, int]:
    place = node - (1 << level)
    return place * n_rows >> level, (place + 1) * n_rows >> level


def leaves_at(tree: KDTree, places: Field) -> Field:
    """The leaf that holds each of the tree's own points."""
    return (((places + 1) << tree.depth) - 1) // len(tree.points) + (1 << tree.depth)


leaf_at = helper(leaves_at)


@traced()
def _measure_box(columns: Memory, start: Value, stop: Value, box: Memory) -> None:
    width, n_rows = columns.shape
    for feature in loop(0, width):
        first = feature * n_rows + start
        low, high = (Variable(full(columns[first], F64, LANES_64)) for _ in range(2))
        for at, mask in strips(stop - start, LANES_64):
            values = columns.load(first + at, LANES_64, mask)
            values = values if mask is None else where(mask, values, low.value)
            low.value, high.value = minimum(values, low.value), maximum(values, high.value)
        box[feature], box[width + feature] = low.value.fold(minimum), high.value.fold(maximum)


def _within(condition: Value, mask: Value | None) -> Value:
    return condition if mask is None else condition & mask


@traced(types.int64)
def _count_below(keys: Memory, pivot: Value, or_equal: Value) -> Value:
    count = Variable(full(0, I64, LANES_64))
    for at, mask in strips(keys.size, LANES_64):
        values = keys.load(at, LANES_64, mask)
        count.value += _within((values < pivot) | (values.equals(pivot) & or_equal), mask)
    return count.value.sum()


@traced(types.int64)
def _keep_side(keys: Memory, pivot: Value, below: Value, out: Memory) -> Value:
    """Copy the keys strictly on one side of the pivot, and count them. `out` may be `keys`."""
    count = Variable(full(0, I64))
    for at, mask in strips(keys.size, LANES_64):
        values = keys.load(at, LANES_64, mask)
        keep = _within(where(below, values < pivot, values > pivot), mask)
        out.append(count, values, keep, exact=True)
    return count.value


@helper
def _select(keys: Array, rank: int, spare: Array) -> tuple[float, int]:
    """The key of this rank, and its rank among its equals."""
    state = len(keys)
    while True:
        # Pseudo-random pivots, so that no pattern in the data is a bad case.
        state = (state * 48271 + 1) & 0x7FFFFFFF
        a, b, c = keys[0], keys[state * len(keys) >> 31], keys[len(keys) - 1]
        pivot = max(min(a, b), min(max(a, b), c)) if state & 0x300 else b
        below, through = _count_below(keys, pivot, False), _count_below(keys, pivot, True)
        if below <= rank < through:
            return pivot, rank - below
        keys = spare[: _keep_side(keys, pivot, rank < below, spare)]
        if rank >= through:
            rank -= through


@traced()
def _partition(
    cut: tuple[Memory, Value, Memory, Value],
    span: tuple[Value, Value, Value],
    source: Memory,
    target: Memory,
) -> None:
    """Move one column. Those that precede (median, tie_row) by (key, row) go left."""
    (keys, median, rows, tie_row), (start, middle, stop) = cut, span
    left, right = Variable(start), Variable(middle)
    for offset, mask in strips(stop - start, LANES_64):
        key, row, value = (m.load(start + offset, LANES_64, mask) for m in (keys, rows, source))
        goes_left = precedes(key, row, median, tie_row)
        target.append(left, value, _within(goes_left, mask), exact=True)
        target.append(right, value, _within(~goes_left, mask), exact=True)


@helper
def _build_node(tree: KDTree, work: _Workspace, node: int, level: int) -> None:
    n_rows, width = tree.points.shape
    start, stop = node_span(n_rows, node, level)
    columns, rows = work.columns[level & 1], work.rows[level & 1]
    box = tree.boxes[node]
    _measure_box(columns, start, stop, box)
    tree.first_rows[node] = rows[start]
    if level == tree.depth:
        for at in range(start, stop):
            tree.rows[at] = rows[at]
            for feature in range(width):
                tree.points[at, feature] = columns[feature, at]
        return
    axis, widest = 0, -math.inf
    for feature in range(width):
        side = (box[1, feature] - box[0, feature]) * work.scales[feature]
        if side > widest:
            axis, widest = feature, side
    keys, middle = columns[axis], node_span(n_rows, 2 * node, level + 1)[1]
    median, equals_left = _select(keys[start:stop], middle - start, work.keys[start:stop])
    tie = start
    while equals_left:
        equals_left -= keys[tie] == median
        tie += 1
    tree.axes[node], tree.splits[node] = axis, median
    cut, span, other = (keys, median, rows, rows[tie]), (start, middle, stop), ~level & 1
    _partition(cut, span, rows, work.rows[other])
    for feature in range(width):
        _partition(cut, span, columns[feature], work.columns[other, feature])


@kernel
def _build_levels(job: Job, tree: KDTree, work: _Workspace, top: int, bottom: int) -> None:
    """A task builds levels top..bottom below one node of level `top`."""
    for task in job:
        for level in range(top, bottom + 1):
            first = ((1 << top) + task) << (level - top)
            for node in range(first, first + (1 << (level - top))):
                _build_node(tree, work, node, level)


def build_tree(X: Array, scales: Array | None = None) -> KDTree:
    """`scales` weighs the features in the choice of each split's axis, and any residues alike."""
    n_rows, width = X.shape
    depth = ((n_rows - 1) // LEAF_ROWS).bit_length()
    nodes = 2 << depth
    tree = KDTree(
        np.empty((n_rows, width)),
        np.empty(n_rows, np.int64),
        np.empty((nodes, 2, width)),
        np.empty(nodes, np.int64),
        np.empty(nodes // 2, np.int64),
        np.empty(nodes // 2),
        depth,
    )
    work = _Workspace(
        np.empty((2, width, n_rows)),
        np.empty((2, n_rows), np.int64),
        np.empty(n_rows),
        np.ones(width) if scales is None else np.resize(scales, width),
    )
    work.columns[0], work.rows[0] = X.T, np.arange(n_rows)
    level_cost = n_rows * (1.5 + width / 3)
    shared = max(0, depth - _SUBTREE_LEVELS)
    for level in range(shared):
        _build_levels(1 << level, level_cost, tree, work, level, level)
    _build_levels(1 << shared, level_cost * (depth - shared + 1), tree, work, shared, depth)
    return tree


@kernel
def _descend(job: Job, tree: KDTree, queries: Array, leaves: Array) -> None:
    for task in job:
        start, stop = task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(queries))
        for query in range(start, stop):
            leaves[query] = 1
        for _ in range(tree.depth):  # outermost, so that the queries' loads overlap
            for query in range(start, stop):
                node = leaves[query]
                leaves[query] = 2 * node + (queries[query, tree.axes[node]] > tree.splits[node])


@kernel
def _sort_by_leaf(job: Job, leaves: Array, starts: Array, out: Array) -> None:
    for _ in job:
        for leaf in leaves:
            starts[leaf + 1] += 1
        for leaf in range(1, len(starts)):
            starts[leaf] += starts[leaf - 1]
        for query, leaf in enumerate(leaves):
            out[0, starts[leaf]], out[1, starts[leaf]] = leaf, query
            starts[leaf] += 1


def locate(tree: KDTree, queries: Array) -> tuple[Array, Array]:
    """The queries' leaves in ascending order, and the queries' numbers in that order."""
    leaves, out = np.empty(len(queries), np.int64), np.empty((2, len(queries)), np.int64)
    _descend(-(-len(queries) // _TASK_ROWS), len(queries) * tree.depth, tree, queries, leaves)
    _sort_by_leaf(1, 0, leaves, np.zeros(len(tree.boxes) + 1, np.int64), out)
    return out[0], out[1]
