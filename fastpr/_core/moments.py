"""Spread about columns' means and clusters' centres, centred so that no offset cancels digits.

Runs of rows are summed about their own first row, and merged by Chan, Golub and LeVeque's formula.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from fastpr._core.blocks import Block, Source
from fastpr._core.checks import FLOAT64, Array, as_floats, frozen, storage_type
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.points import Points, point_strip
from fastpr._core.simd import (
    F64,
    Memory,
    Value,
    Variable,
    full,
    loop,
    minimum,
    muladd,
    strips,
    traced,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.terms import Squared
from fastpr._core.tile import pair, row_strip

_RUN_ROWS = 4096
_LEAST_KEPT = 1 / 64  # of a run's squares, when the square of its sum is taken off
_TASK_ITEMS = 1 << 16
_CACHED_ROWS = 16  # read column strip by column strip, so few enough to stay in cache


class Moments(NamedTuple):
    counts: Array  # (runs, 1)
    means: Array  # (runs, features), from the origin
    scatters: Array  # (runs, features): sums of squares about those means


@traced()
def _sum_run(points: Points, start: Value, stop: Value, unit: Value, out: Memory) -> None:
    width = points.values.shape[1]
    first = point_strip(points, start)
    for top in loop(start, stop, _CACHED_ROWS):
        for at, mask in strips(width, LANES_64):
            origin = first(at, LANES_64, mask) * unit
            sums, squares = (Variable(out.load(at + width * i, LANES_64, mask)) for i in (0, 1))
            for row in loop(top, minimum(top + _CACHED_ROWS, stop)):
                values = point_strip(points, row, in_order=True)(at, LANES_64, mask)
                gap = muladd(values, unit, -origin)
                sums.value += gap
                squares.value = muladd(gap, gap, squares.value)
            out.store(at, sums.value, mask)
            out.store(at + width, squares.value, mask)


@kernel
def _sum_runs(job: Job, points: Points, n_rows: int, unit: float, out: Array) -> None:
    for task in job:
        _sum_run(points, task * _RUN_ROWS, min((task + 1) * _RUN_ROWS, n_rows), unit, out[task])


def _block_moments(block: Block, origin: Array, unit: float) -> Moments:
    points = block.points
    starts = np.arange(0, points.n_rows, _RUN_ROWS)
    out = np.zeros((len(starts), 2, points.n_features))
    cost = points.n_rows * (1 + points.n_features / 6)
    _sum_runs(len(starts), cost, points, points.n_rows, unit, out)
    counts = np.minimum(points.n_rows - starts, _RUN_ROWS)[:, None]
    offsets = out[:, 0] / counts
    means = points.take(starts) * unit - origin + offsets
    scatters = out[:, 1] - offsets * out[:, 0]
    has_cancelled = scatters < _LEAST_KEPT * out[:, 1]
    for run in np.flatnonzero(has_cancelled.any(axis=1)):  # its first row was far from the others
        columns = np.flatnonzero(has_cancelled[run])
        values = points.take(slice(starts[run], starts[run] + _RUN_ROWS)).T[columns] * unit
        gaps = values - np.median(values, axis=1, keepdims=True)
        scatters[run, columns] = gaps.var(axis=1) * counts[run]
    return _pooled(Moments(counts, means, scatters))


def _pooled(*parts: Moments) -> Moments:
    """As one run."""
    counts, means, scatters = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    if len(counts) == 1:
        return Moments(counts, means, scatters)
    count = counts.sum(keepdims=True)
    mean = (counts * means).sum(axis=0) / count
    return Moments(
        count, mean, (scatters + counts * (means - mean) ** 2).sum(axis=0, keepdims=True)
    )


def column_scatter(sources: Sequence[Source], unit: float = 1.0) -> Array:
    """Each column's sum of squares about its mean, over all the rows times `unit`."""
    origin = sources[0].origin * unit
    return _pooled(
        *(source.reduce(_block_moments, _pooled, origin, unit) for source in sources)
    ).scatters[0]


def exactly_centred(rows: Array) -> Array:
    """The rows less an offset that changes no difference by a bit, so that means keep more digits.

    A column is shifted if its values are within a factor of 2 of its first (Sterbenz's lemma).
    Otherwise its spread is comparable to its size already. No copy is made if none is.
    """
    origin, half = rows[0].copy(), np.abs(rows[0]) / 2
    for size in 4, 32, len(rows):  # samples rule most columns out
        some, columns = rows[:: max(1, len(rows) // size)], origin.nonzero()[0]
        if not len(columns):
            return rows
        with np.errstate(over="ignore"):
            gaps = np.abs(some.take(columns, axis=1) - origin[columns]).max(axis=0)
        origin[columns[gaps > half[columns]]] = 0
    return frozen(rows - origin) if origin.any() else rows


def squared_distance(points: Points, row: Value, centers: Memory, center: Value) -> Value:
    read = point_strip(points, row, in_order=True)
    return pair(Squared(), centers.shape[1], read, row_strip(centers, center))


_squared_distance = traced(types.float64)(squared_distance)


@kernel
def _measure(
    job: Job, points: Points, centers: Array, labels: Array, task_rows: int, out: Array
) -> None:
    for task in job:
        for row in range(task * task_rows, min((task + 1) * task_rows, len(out))):
            out[row] = _squared_distance(points, row, centers, labels[row])


def squared_errors(points: Points, centers: Array, labels: Array) -> Array:
    """Each row's squared distance to its own centre."""
    n_rows, width = points.n_rows, points.n_features
    out, task_rows = np.empty(n_rows), max(1, _TASK_ITEMS // width)
    cost = n_rows * (2 + width / 6)
    _measure(-(-n_rows // task_rows), cost, points, centers, labels, task_rows, out)
    return out


@traced()
def _sum_residuals(true: Memory, found: Memory, mean: Value, out: Memory) -> None:
    def means(_: Value, lanes: int, mask: Value | None) -> Value:
        return full(mean, F64, lanes) if mask is None else where(mask, mean, 0)

    for at, other in enumerate([found.load, means]):
        out[at] = pair(Squared(), true.size, true.load, other)


@kernel
def _residuals(job: Job, true: Array, found: Array, mean: float, out: Array) -> None:
    for _ in job:
        _sum_residuals(true, found, mean, out)


def residual_and_spread(true: Array, found: Array) -> Array:
    """The sums of squares of flat `true` about `found`, and about its own mean."""
    true, found = as_floats(true, FLOAT64, "y"), as_floats(found, storage_type(found), "y")
    _residuals(1, 0, true, found, float(true.mean()), out := np.empty(2))
    return out
