"""Any method on a condensed matrix, merging in global order: O(n^2) time in practice.

This is Müllner's generic algorithm. Each cluster has a key that is at most its distance to any
later cluster, and a partner that may attain it. The least key is merged if it is attained, and
otherwise searched again. Every merge's update runs across the cores.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, fan_out
from fastpr._core.pool import pool
from fastpr._core.progress import Progress
from fastpr._core.simd import Field, Memory, Value, argmin, prefetch, strips, traced, where
from fastpr._core.target import PANEL_64
from fastpr.cluster._hierarchy.merges import Merges, blank_merges
from fastpr.cluster._hierarchy.recurrence import WARD, Method, coefficients, recur

_TASK_CLUSTERS = 512
_THREADED_CLUSTERS = 1500  # with fewer, an update is quicker than waking the team
_AHEAD = 48  # a column has one entry a cache line, so each is fetched this many turns early
_CACHED_CLUSTERS = 500  # with no more, the matrix is in the cache already
_CALL_ENTRIES = 1 << 24


class State(NamedTuple):
    distances: Field
    offsets: Field  # entry (i, j), for i < j, is at offsets[i] + j
    sizes: Field
    gone: Field  # 0 for a live cluster and infinity for a merged one, to add to a row
    live: Field  # ascending
    keys: Field
    partners: Field


def matrix_bytes(n_clusters: int) -> int:
    return 8 * math.comb(n_clusters, 2) + 72 * n_clusters


@traced(types.int64)
def _least(values: Memory, start: Value, gone: Memory, first: Value) -> Value:
    """The live cluster, from `first` on, whose value is least. Cluster i's is at start + i."""

    def values_at(at: Value, mask: Value | None) -> Value:
        return values.load(start + first + at, PANEL_64, mask) + gone.load(
            first + at, PANEL_64, mask
        )

    return first + argmin(gone.size - first, values_at, PANEL_64)


@traced(types.int64)
def _least_key(keys: Memory) -> Value:
    return argmin(keys.size, lambda at, mask: keys.load(at, PANEL_64, mask), PANEL_64)


@helper
def _search_row(state: State, row: int) -> None:
    state.keys[row] = math.inf
    if row + 1 < len(state.keys):
        partner = _least(state.distances, state.offsets[row], state.gone, row + 1)
        state.partners[row] = partner
        state.keys[row] = state.distances[state.offsets[row] + partner] + state.gone[partner]


@kernel
def search_rows(job: Job, state: State) -> None:
    for task in job:
        for row in range(task * 16, min(task * 16 + 16, len(state.keys))):
            _search_row(state, row)


@helper
def _merge_entry(distances: Array, sizes: Array, merge: Any, k: int, to_a: int, to_b: int) -> float:
    """Unsigned indices spare numba's test for negative ones."""
    method, size_a, size_b, gap, factors = merge
    if method.kind == WARD:
        factors = coefficients(method, size_a, size_b, sizes[np.uint64(k)])
    merged = recur(factors, distances[np.uint64(to_a)], distances[np.uint64(to_b)], gap)
    distances[np.uint64(to_a)] = merged
    return merged


@helper
def _update(job: Job, state: State, method: Method, a: int, b: int, n_live: int) -> None:
    """Give slot a the distances of a and b merged. a < b, and b has left `live`.

    The clusters before a, between the two and after b each have a loop, with few branches.
    """
    distances, offsets, live, sizes = state.distances, state.offsets, state.live, state.sizes
    row_a, row_b, is_far = offsets[a], offsets[b], len(live) > _CACHED_CLUSTERS
    factors = coefficients(method, sizes[a], sizes[b], 0.0)
    merge = method, sizes[a], sizes[b], distances[row_a + b], factors
    for task in job:
        at, stop = task * _TASK_CLUSTERS, min((task + 1) * _TASK_CLUSTERS, n_live)
        while at < stop and live[np.uint64(at)] < a:
            k = live[np.uint64(at)]
            if is_far:
                ahead = offsets[live[min(at + _AHEAD, n_live - 1)]]
                prefetch(distances, ahead + a)
                prefetch(distances, ahead + b)
            row_k = offsets[np.uint64(k)]
            merged = _merge_entry(distances, sizes, merge, k, row_k + a, row_k + b)
            if merged < state.keys[np.uint64(k)]:
                state.keys[k], state.partners[k] = merged, a
            at += 1
        at += at < stop and live[at] == a
        while at < stop and live[np.uint64(at)] < b:
            k = live[np.uint64(at)]
            if is_far:
                prefetch(distances, offsets[live[min(at + _AHEAD, n_live - 1)]] + b)
            _merge_entry(distances, sizes, merge, k, row_a + k, offsets[np.uint64(k)] + b)
            at += 1
        for rest in range(at, stop):
            k = live[np.uint64(rest)]
            _merge_entry(distances, sizes, merge, k, row_a + k, row_b + k)


@kernel
def merge_some(
    job: Job,
    team: tuple[int, int],
    state: State,
    method: Method,
    limits: tuple[int, float],
    merges: Merges,
    done: Array,
) -> None:
    """Go on until `limits[0]` merges are done, or the next would be higher than `limits[1]`."""
    keys, live = state.keys, state.live
    for _ in job:
        while done[0] < limits[0]:
            a = _least_key(keys)
            b = state.partners[a]
            if not keys[a] <= limits[1]:
                break
            if state.gone[b] or state.distances[state.offsets[a] + b] != keys[a]:
                _search_row(state, a)
                continue
            step, n_live = done[0], len(live) - done[0] - 1
            merges.pairs[step, 0], merges.pairs[step, 1], merges.heights[step] = a, b, keys[a]
            _remove(live, n_live, b)
            workers = team if n_live > _THREADED_CLUSTERS else (0, 1)
            fan_out(workers, _update, -(-n_live // _TASK_CLUSTERS), (state, method, a, b, n_live))
            state.sizes[a] += state.sizes[b]
            state.gone[b] = keys[b] = math.inf
            _search_row(state, a)
            done[0] += 1


@traced()
def _remove(live: Memory, count: Value, cluster: Value) -> None:
    """Take a cluster out of an ascending list, which then has `count`."""
    for at, mask in strips(count, PANEL_64):
        here = live.load(at, PANEL_64, mask)
        live.store(at, where(here < cluster, here, live.load(at + 1, PANEL_64, mask)), mask)


def merge_matrix(
    distances: Array,
    sizes: Array,
    method: Method,
    ceiling: float = sys.float_info.max,
    progress: Progress = None,
) -> Merges:
    """The merges up to `ceiling`, in order. It overwrites the float64 condensed `distances`."""
    n = len(sizes)
    live = np.arange(n)
    offsets = live * n - (live + 1) * (live + 2) // 2
    state = State(distances, offsets, sizes.copy(), np.zeros(n), live, np.empty(n), live.copy())
    search_rows(-(-n // 16), distances.size / 3, state)
    merges, done, goal = blank_merges(n - 1), np.zeros(1, np.int64), 0
    while goal == done[0] < n - 1:
        goal = min(n - 1, goal + max(1, _CALL_ENTRIES // n))
        with pool.team(n // _TASK_CLUSTERS if n > _THREADED_CLUSTERS else 1) as team:
            merge_some(1, 0, team, state, method, (goal, ceiling), merges, done)
        if progress:
            progress(goal / n)
    return merges.first(int(done[0]))
