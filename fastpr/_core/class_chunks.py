"""The kernel under `class_moments`: rows queue by class, and are summed a chunk at a time."""

from collections.abc import Iterator

import numpy as np

from fastpr._core.checks import (
    Array,
)
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.outer import (
    CHUNK_ROWS,
    PANEL_ITEMS,
    PANEL_WORDS,
    add_outer,
    pack_words,
)
from fastpr._core.points import Points, point_strip, prefetch_point
from fastpr._core.simd import (
    F64,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    full,
    iota,
    loop,
    muladd,
    sqrt,
    traced,
    when,
    where,
)
from fastpr._core.target import PANEL_64

_LEAST_WORDED = 48  # fewer columns do not repay the copy as words
_OUTWEIGHED = 1e4  # the earlier rows' weight, times which a chunk gives its class a new origin


def _read(data: tuple[Points, Memory, Memory], row: Value, at: Value, mask: Value | None) -> Value:
    """Part of a point. The extra columns follow its last, so they fall in the masked parts."""
    (points, _, extra), width, row = data, data[0].values.shape[1], row.astype(I64)
    values = Variable(point_strip(points, row)(at, PANEL_64, mask))
    if mask is not None:
        with when(extra.size > 0):
            column = iota(I32, PANEL_64) + (at - width)
            is_extra = (column >= 0) & (column < extra.shape[1])
            values.value += extra.load(row * extra.shape[1] + at - width, PANEL_64, is_extra)
    return values.value


def _panels(width: Value, side: Value) -> Iterator[tuple[Value, Value | None]]:
    whole = width - width % PANEL_64
    yield from ((at, None) for at in loop(0, whole, PANEL_64))
    yield from ((at, iota(I32, PANEL_64) < width - at) for at in loop(whole, side, PANEL_64))


@traced()
def _centre_chunk(
    data: tuple[Points, Memory, Memory],
    rows: Memory,
    running: Memory,
    roots: Memory,
    panels: Memory,
    words: Memory,
) -> None:
    """Fill the panels with the centred rows, and then one row that joins them to those before.

    `running` has the class's origin, offset and squares, each in a row, and then its weight and
    its number of rows.
    """
    (points, weights, _), count, side = data, rows.size, running.shape[1]
    total = Variable(count.astype(F64))
    heaviest = Variable(rows[0])
    with when(weights.size > 0):
        total.value = full(0, F64)
        for at in loop(0, count):
            total.value += weights[rows[at]]
            roots[at] = sqrt(weights[rows[at]])
            is_heavier = weights[rows[at]] > weights[heaviest.value]
            heaviest.value = where(is_heavier, rows[at], heaviest.value)
    before = running[3 * side]
    running[3 * side] = before + total.value
    running[3 * side + 1] += count.astype(F64)
    share = total.value / (before + total.value)
    # An origin among rows that hardly count could be far from all those that do.
    is_fresh = before * _OUTWEIGHED < total.value
    for at, mask in _panels(points.values.shape[1], side):
        earlier = running.load(at, PANEL_64)
        origin = where(is_fresh, _read(data, heaviest.value, at, mask), earlier)
        start, sums = at // PANEL_64 * PANEL_ITEMS, Variable(full(0, F64, PANEL_64))
        for row in loop(0, count):
            gap = _read(data, rows[row], at, mask) - origin
            panels.store(start + row * PANEL_64, gap)
            sums.value = muladd(gap, roots[row] * roots[row], sums.value)
        mean = sums.value / total.value
        offset = where(before > 0, (earlier - origin) + running.load(side + at, PANEL_64), 0)
        with when(words.size > 0):
            pack_words(panels, at // PANEL_64, count, mean, words)
        bridge = (mean - offset) * sqrt(before * share)
        panels.store(start + count * PANEL_64, bridge)
        sums.value = bridge * bridge
        for row in loop(0, count):
            gap = (panels.load(start + row * PANEL_64, PANEL_64) - mean) * roots[row]
            panels.store(start + row * PANEL_64, gap)
            sums.value = muladd(gap, gap, sums.value)
        running.store(at, origin)
        from_mean = muladd(offset - mean, before / (before + total.value), mean)
        from_offset = muladd(mean - offset, share, offset)
        running.store(side + at, where(is_fresh, from_mean, from_offset))
        running.store(2 * side + at, running.load(2 * side + at, PANEL_64) + sums.value)


_prefetch = traced()(prefetch_point)


@helper
def _next_chunk(
    data: tuple[Points, Array, Array],
    labels: Array,
    row: int,
    stop: int,
    waiting: Array,
    counts: Array,
) -> tuple[int, int]:
    """Queue rows by class until one has a chunk. Gives the next row, and the class or -1."""
    points, weights, _ = data
    while row < stop:
        if not len(weights) or weights[row] > 0:
            label = labels[row] if len(labels) else 0
            waiting[label * CHUNK_ROWS + counts[label]] = row
            counts[label] += 1
            _prefetch(points, row)
            if counts[label] == CHUNK_ROWS:
                return row + 1, label
        row += 1
    return row, -1


@kernel
def accumulate(
    job: Job,
    data: tuple[Points, Array, Array],
    labels: Array,
    n_rows: int,
    running: Array,
    out: Array,
) -> None:
    """`running` is by part, band and class. `out` is by part and class, if it has triangles."""
    parts, n_bands, n_classes, _, side = running.shape
    waiting = scratch(job, n_classes * CHUNK_ROWS, np.int32)
    counts, roots = scratch(job, n_classes, np.int64), scratch(job, CHUNK_ROWS, np.float64)
    panels = scratch(job, side // PANEL_64 * PANEL_ITEMS, np.float64)
    may_be_whole = out.shape[1] > 0 and side >= _LEAST_WORDED and len(data[1]) == 0
    words = scratch(job, side // PANEL_64 * PANEL_WORDS * may_be_whole, np.int32)
    for at in range(CHUNK_ROWS):
        roots[at] = 1
    for label in range(n_classes):
        counts[label] = 0
    for task in job:
        part, band = task // n_bands, task % n_bands
        row, stop, last = part * n_rows // parts, (part + 1) * n_rows // parts, 0
        while last < n_classes:
            row, label = _next_chunk(data, labels, row, stop, waiting, counts)
            if label < 0:
                label, last = last, last + 1
            count, counts[label] = counts[label], 0
            if count:
                rows = waiting[label * CHUNK_ROWS : label * CHUNK_ROWS + count]
                _centre_chunk(data, rows, running[part, band, label], roots, panels, words)
                if out.shape[1]:
                    width = data[0].values.shape[1] + data[2].shape[1]
                    own = out[part, label % out.shape[1]]
                    values = data[0].values
                    ahead = values, row * values.shape[1], (row + CHUNK_ROWS) * values.shape[1]
                    add_outer(panels, words, (count + 1, width), (band, n_bands), ahead, own)
