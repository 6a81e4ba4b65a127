"""Small Euclidean trees in one compiled call, which runs the matrix route's own kernels."""

import sys
from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT64, Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, fan_out, scratch
from fastpr._core.terms import Squared
from fastpr.cluster._hierarchy.matrix import State, merge_some, search_rows
from fastpr.cluster._hierarchy.merges import Merges, by_height, linkage_matrix, number_clusters
from fastpr.cluster._hierarchy.prim import grown_tree
from fastpr.cluster._hierarchy.recurrence import CENTROID, FLEXIBLE, MEDIAN, SINGLE, WARD, Method
from fastpr.distance._small import are_moderate, fill_serially, plain_floats

_MOST_ROWS, _MOST_WORK = 400, 1 << 22
_LEAST_GROWN, _MOST_GROWN_COLUMNS = 100, 16  # where Prim's method is the quicker
_search, _merge = search_rows.body, merge_some.body
_number = number_clusters.body
_CEILING = sys.float_info.max


@kernel
def _link(job: Job, rows: Array, method: Method, pairs: Array, sets: Array, Z: Array) -> None:
    n, Z[0, 3] = len(rows), 0
    if not are_moderate(job, rows, rows):
        return
    distances, floats = scratch(job, n * (n - 1) // 2, np.float64), scratch(job, 4 * n, np.float64)
    numbers, is_squared = scratch(job, 3 * n + 1, np.int64), CENTROID <= method.kind <= WARD
    fill_serially(Squared(None, not is_squared, 1.0), n > 0, rows, rows, distances)
    sizes, gone, keys = floats[:n], floats[n : 2 * n], floats[2 * n : 3 * n]
    offsets, live, partners = numbers[:n], numbers[n : 2 * n], numbers[2 * n : 3 * n]
    for row in range(n):
        offsets[row], live[row], partners[row] = row * n - (row + 1) * (row + 2) // 2, row, row
        sizes[row], gone[row] = 1, 0
    state = State(distances, offsets, sizes, gone, live, keys, partners)
    merges, done, numbers[3 * n] = Merges(pairs, floats[3 * n : -1]), numbers[3 * n :], 0
    fan_out((0, 1), _search, (n + 15) // 16, (state,))
    fan_out((0, 1), _merge, 1, ((0, 1), state, method, (n - 1, _CEILING), merges, done))
    if done[0] == n - 1:
        for step in range(n - 1):
            height = merges.heights[step]
            height = np.sqrt(max(height, 0)) if is_squared else height
            # Rounding can put a merge just below the one before it.
            is_ordered = step > 0 and method.kind != CENTROID and method.kind != MEDIAN
            is_ordered &= method.kind < FLEXIBLE
            merges.heights[step] = max(height, merges.heights[step - 1]) if is_ordered else height
        fan_out((0, 1), _number, 1, (merges, sets, Z))


def small_tree(y: Any, method: Method) -> Array | None:
    """The linkage matrix, or None if this route does not serve."""
    rows = plain_floats(y, FLOAT64)
    if rows is None or (n := len(rows)) < 2 or n * rows.size > _MOST_WORK:
        return None
    if n == rows.shape[1]:  # it may be a distance matrix
        return None
    if method.kind == SINGLE and n >= _LEAST_GROWN and rows.shape[1] <= _MOST_GROWN_COLUMNS:
        edges = grown_tree(frozen(rows))
        return None if edges is None else linkage_matrix(by_height(edges))
    if n > _MOST_ROWS:
        return None
    Z = np.empty((n - 1, 4))
    _link(1, 0, frozen(rows), method, np.empty((n - 1, 2), np.int64), np.empty((n, 3), np.int32), Z)
    return Z if Z.item(3) and Z.item(-2) <= _CEILING else None
