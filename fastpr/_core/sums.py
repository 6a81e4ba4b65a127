"""Each cluster's weighted sum of rows, kept up to date from the rows that moved.

Sums are pairs of float64 (Knuth's two-sum), so a mean is rounded once. A pair cannot hold a fill
value beside the last digits of ordinary ones, so a third number bounds what it has lost. When
the large rows have left and that loss shows, the cluster is summed again from its rows.

A task takes rows in order, and owns either some clusters or a fixed share of the rows, so threads
change no bit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import WORTH_THREADS, helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_zeros
from fastpr._core.points import Points, point_strip, prefetch_point
from fastpr._core.pool import worker_count
from fastpr._core.simd import (
    F64,
    I32,
    I64,
    Field,
    Memory,
    Operand,
    Value,
    Variable,
    call,
    full,
    iota,
    loop,
    maximum,
    minimum,
    muladd,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_32, LANES_64

_RUN_ROWS = 8192
_ROW_TASKS = 8
_AHEAD = 6  # moved rows are scattered, so each is fetched this many turns early
_PARTS = 3  # of a sum: high, low and lost
_PADDING = 8  # a multiple of every CPU's lanes, so that totals can travel between machines
_ROUNDING = 2.0**-53  # the most that one addition loses, of its result
_MOST_LOST = 2.0**-56  # of a sum


class Totals(NamedTuple):
    sums: Field  # (clusters, parts, padded): the features and then the weight
    counts: Field  # of rows with a positive weight


def empty_totals(n_clusters: int, n_features: int) -> Totals:
    padded = (n_features // _PADDING + 1) * _PADDING
    return Totals(aligned_zeros((n_clusters, _PARTS, padded)), np.zeros(n_clusters, np.int64))


def two_sum(a: Field, b: Field) -> tuple[Field, Field]:
    """The rounded sum and its exact error, for arrays or traced values."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def add_totals(a: Totals, b: Totals) -> Totals:
    """For reading only: no row may be taken out of the result, whose losses are not complete."""
    sums = a.sums + b.sums
    sums[:, 1] += two_sum(a.sums[:, 0], b.sums[:, 0])[1]
    return Totals(sums, a.counts + b.counts)


def _accumulate(
    totals: Totals, at: Value, term: Value, residue: Value | None, lost_before: Value | None = None
) -> None:
    """Add a vector, and what rounding took from it, to the parts of the sums at `at`."""
    sums, padded = totals.sums, totals.sums.shape[2]
    high, error = two_sum(sums.load(at, LANES_64), term)
    lost = sums.load(at + 2 * padded, LANES_64)
    if lost_before is not None:
        lost += lost_before
    if residue is not None:
        error += residue
        lost = muladd(abs(error), _ROUNDING, lost)
    low = sums.load(at + padded, LANES_64) + error
    sums.store(at, high)
    sums.store(at + padded, low)
    sums.store(at + 2 * padded, muladd(abs(low), _ROUNDING, lost))


def _add_row(
    points: Points, row: Value, weight: Value | int, totals: Totals, cluster: Value
) -> None:
    width, padded = points.values.shape[1], totals.sums.shape[2]
    read, start = point_strip(points, row), _PARTS * padded * cluster

    def add(at: Value, values: Value) -> None:
        term = values * weight
        residue = call("llvm.fma", values, weight, -term) if isinstance(weight, Value) else None
        _accumulate(totals, start + at, term, residue)

    last = width - width % LANES_64
    for at in loop(0, last, LANES_64):
        add(at, read(at, LANES_64, None))
    lane = iota(I32, LANES_64)
    add(last, where(lane.equals(width - last), 1, read(last, LANES_64, lane < width - last)))


@traced(types.int64)
def _move_rows(
    data: tuple[Points, Memory],
    labels: tuple[Memory, Memory],
    rows: tuple[Value, Value],
    clusters: tuple[Value, Value],
    totals: Totals,
    moved: Memory,
) -> Value:
    """Apply the moves into and out of these clusters, and count those into them."""
    (points, weights), (start, stop), arrivals = data, rows, Variable(full(0, I64))
    for sign, side in zip((1, -1), labels, strict=True):
        count = Variable(full(0, I64))
        for offset, mask in strips(stop - start, LANES_32):
            new, old, own = (
                memory.load(start + offset, LANES_32, mask) for memory in (*labels, side)
            )
            mine = new.differs(old) & (own >= clusters[0]) & (own < clusters[1])
            moved.append(count, iota(I32, LANES_32) + (start + offset), mine)
        for at in loop(0, count.value):
            row = moved[at].astype(I64)
            prefetch_point(points, moved[minimum(at + _AHEAD, count.value - 1)].astype(I64))
            cluster, weight = side[row], weights.get(row, 1)
            with when(weight.equals(1)):
                _add_row(points, row, sign, totals, cluster)
            with when(weight.differs(1)):
                _add_row(points, row, weight * sign, totals, cluster)
            totals.counts[cluster] += (weight > 0).astype(I64) * sign
        if sign > 0:
            arrivals.value = count.value
    return arrivals.value


@helper
def _move_span(
    data: tuple[Points, Array],
    labels: tuple[Array, Array],
    rows: tuple[int, int],
    clusters: tuple[int, int],
    totals: Totals,
    moved: Array,
) -> int:
    count = 0
    for start in range(rows[0], rows[1], _RUN_ROWS):
        count += _move_rows(
            data, labels, (start, min(start + _RUN_ROWS, rows[1])), clusters, totals, moved
        )
    return count


@traced(types.boolean)
def _has_lost_digits(totals: Totals, cluster: Value) -> Value:
    sums, padded = totals.sums, totals.sums.shape[2]
    start = _PARTS * padded * cluster
    excess = Variable(full(0, F64, LANES_64))
    for at in loop(start, start + padded, LANES_64):
        high, low, lost = (sums.load(at + part * padded, LANES_64) for part in range(_PARTS))
        excess.value = maximum(muladd(abs(high + low), -_MOST_LOST, lost), excess.value)
    return (excess.value > 0).any()


@helper
def _close_update(totals: Totals, cluster: int, change: int, spoilt: Array) -> None:
    """Count the cluster's rows, and note whether its sums must be made again."""
    totals.counts[cluster] += change
    if not totals.counts[cluster]:  # so that no rounding outlives the rows it came from
        for part in range(_PARTS):
            for at in range(totals.sums.shape[2]):
                totals.sums[cluster, part, at] = 0
    spoilt[cluster] = _has_lost_digits(totals, cluster)


@kernel
def _update_by_clusters(
    job: Job,
    data: tuple[Points, Array],
    labels: tuple[Array, Array],
    n_rows: int,
    totals: Totals,
    arrivals: Array,
    spoilt: Array,
) -> None:
    moved = scratch(job, _RUN_ROWS + LANES_32, np.int32)
    n_clusters, tasks = len(totals.counts), len(arrivals)
    # Counted apart, because neighbouring tasks' counts share a cache line.
    own = Totals(totals.sums, scratch(job, n_clusters, np.int64))
    for task in job:
        first, last = task * n_clusters // tasks, (task + 1) * n_clusters // tasks
        for cluster in range(first, last):
            own.counts[cluster] = 0
        arrivals[task] = _move_span(data, labels, (0, n_rows), (first, last), own, moved)
        for cluster in range(first, last):
            _close_update(totals, cluster, own.counts[cluster], spoilt)


@kernel
def _update_by_rows(
    job: Job,
    data: tuple[Points, Array],
    labels: tuple[Array, Array],
    n_rows: int,
    changes: Totals,
    arrivals: Array,
) -> None:
    """`changes` has zeroed totals for each task."""
    moved, tasks = scratch(job, _RUN_ROWS + LANES_32, np.int32), len(arrivals)
    for task in job:
        rows = task * n_rows // tasks, (task + 1) * n_rows // tasks
        own = Totals(changes.sums[task], changes.counts[task])
        arrivals[task] = _move_span(data, labels, rows, (0, len(own.sums)), own, moved)


@traced()
def _take_change(totals: Totals, change: Memory, cluster: Value) -> None:
    padded = totals.sums.shape[2]
    start = _PARTS * padded * cluster
    for at in loop(start, start + padded, LANES_64):
        high, low, lost = (change.load(at + part * padded, LANES_64) for part in range(_PARTS))
        _accumulate(totals, at, high, low, lost)
        for part in range(_PARTS):
            change.store(at + part * padded, full(0, change.element, LANES_64))


@kernel
def _take_changes(job: Job, totals: Totals, changes: Totals, spoilt: Array) -> None:
    for _ in job:
        for cluster in range(len(totals.counts)):
            count = 0
            for task in range(len(changes.counts)):
                _take_change(totals, changes.sums[task], cluster)
                count, changes.counts[task, cluster] = count + changes.counts[task, cluster], 0
            _close_update(totals, cluster, count, spoilt)


def _prepare_moves(
    points: Points, weights: Array, labels: Array, previous: Array, totals: Totals, spoilt: Array
) -> Callable[[], int]:
    n_rows, n_clusters = points.n_rows, len(totals.counts)
    cost = n_rows * (0.3 + points.n_features / 60)  # with a twentieth of the rows moving
    args = (points, weights), (labels, previous), n_rows
    # Sharing out the rows keeps each thread to those that it assigned, but needs totals a task.
    if (
        cost > WORTH_THREADS
        and _ROW_TASKS * totals.sums.size * 8 < n_rows * (points.n_features + 8) / 4
    ):
        arrivals = np.empty(_ROW_TASKS, np.int64)
        changes = Totals(
            aligned_zeros((_ROW_TASKS, *totals.sums.shape)),
            np.zeros((_ROW_TASKS, n_clusters + 8), np.int64),
        )
        steps = [
            _update_by_rows.prepare(_ROW_TASKS, cost, *args, changes, arrivals),
            _take_changes.prepare(1, 0, totals, changes, spoilt),
        ]
    else:
        arrivals = np.empty(
            min(worker_count(), n_clusters) if cost > WORTH_THREADS else 1, np.int64
        )
        steps = [_update_by_clusters.prepare(len(arrivals), cost, *args, totals, arrivals, spoilt)]
    counted = arrivals.data  # reading through NumPy would outlast a small update

    def move() -> int:
        for step in steps:
            step()
        return sum(counted)

    return move


def prepare_update(
    points: Points, weights: Array, labels: Array, previous: Array, totals: Totals
) -> Callable[[], int]:
    """A call that moves the rows whose label changed, and counts them. -1 is no cluster.

    `totals` must be those of these points under `previous`.
    """
    spoilt = np.zeros(len(totals.counts), np.bool_)
    move = _prepare_moves(points, weights, labels, previous, totals, spoilt)

    def update() -> int:
        moved = move()
        if moved and np.count_nonzero(spoilt):
            totals.sums[spoilt] = 0
            totals.counts[spoilt] = 0
            outside = np.where(spoilt[labels], -1, labels)
            _prepare_moves(points, weights, labels, outside, totals, spoilt)()
        return moved

    return update


def write_mean(totals: Totals, cluster: Value, width: Value, out: Memory, place: Operand) -> None:
    """Write the cluster's mean, rounded once, so that equal rows give their own value."""
    sums, padded = totals.sums, totals.sums.shape[2]
    start = _PARTS * padded * cluster
    weight, weight_error = two_sum(sums[start + width], sums[start + padded + width])
    for at, mask in strips(width, LANES_64):
        high, low = two_sum(*(sums.load(start + at + part, LANES_64) for part in (0, padded)))
        rough = high * (1 / weight)
        remainder = call("llvm.fma", -rough, weight, high) + muladd(-rough, weight_error, low)
        out.store(at + place, muladd(remainder, 1 / weight, rough), mask)


_write_mean = traced()(write_mean)


@kernel
def _write_means(job: Job, totals: Totals, out: Array) -> None:
    for cluster in job:
        if totals.counts[cluster]:
            _write_mean(totals, cluster, out.shape[1], out, cluster * out.shape[1])


def totals_by_label(points: Points, weights: Array, labels: Array, n_clusters: int) -> Totals:
    totals = empty_totals(n_clusters, points.n_features)
    prepare_update(points, weights, labels, np.full_like(labels, -1), totals)()
    return totals


def means_of(totals: Totals, n_features: int) -> Array:
    """An empty cluster gets zeros."""
    out = np.zeros((len(totals.counts), n_features))
    _write_means(len(out), 0, totals, out)
    return frozen(out)


def weights_of(totals: Totals, n_features: int) -> Array:
    return totals.sums[:, 0, n_features] + totals.sums[:, 1, n_features]
