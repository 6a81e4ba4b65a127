"""Sums of outer products, as lower triangles, from rows held in panels: [panel][row][lane].

Panels of small whole numbers, such as pixels and counts, can also be held as 16-bit words. Their
products are exact, and come at four times the rate.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_zeros
from fastpr._core.pool import worker_count
from fastpr._core.simd import (
    F64,
    I32,
    Memory,
    Value,
    Variable,
    call,
    full,
    iota,
    join,
    loop,
    minimum,
    muladd,
    split,
    sqrt,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, LANES_32, LANES_64, PANEL_64
from fastpr._core.terms import PairProduct, Product
from fastpr._core.tile import pack, row_starts, tile, transpose

CHUNK_ROWS = 127
# Room for a chunk and one row more. An odd count keeps panels in different cache sets.
PANEL_ITEMS = (CHUNK_ROWS + 2 + LANES_32) * PANEL_64
# A panel's words: a row for each two of the chunk's, and then one that flags whether they hold.
PANEL_WORDS = (CHUNK_ROWS // 2 + 2) * PANEL_64
_LARGEST_WHOLE = math.isqrt(2**31 // (CHUNK_ROWS + 1) - 1)  # a chunk's products sum within int32
_HEIGHT = min(COLUMNS, PANEL_64)  # of a tile, whose rows all come from one panel
_TASK_COST = 100e6  # nanoseconds


def padded(width: int) -> int:
    return -(-width // PANEL_64) * PANEL_64


def outer_cost(n_rows: int, width: int) -> float:
    return n_rows * (4 + width * (width + 40) / 100)


def part_count(most: float) -> int:
    """The greatest power of two up to `most`, or 1. Such counts share evenly among threads."""
    return 1 << max(0, int(most).bit_length() - 1)


def band_count(width: int, cost: float, parts: int) -> int:
    """Bands share out a triangle's rows, and change no bit of it.

    Each packs all the data, so they serve only wide triangles, and threads that would be idle.
    """
    threads = min(worker_count(), width // 64, 8) if width >= 128 else 1
    wanted = max(-(-threads // parts), int(cost / parts / _TASK_COST))
    return max(1, min(wanted + wanted % 2 * (wanted > 1), width // _HEIGHT))


def pack_words(panels: Memory, panel: Value, count: Value, mean: Value, words: Memory) -> None:
    """Copy a panel's `count` rows, less the whole number nearest their `mean`, if words hold them.

    Row `count + 1` of the panel gets what that leaves uncentred. Its square is at most half of the
    words' own, so taking it off costs one bit at most.
    """
    start, first, centre = panel * PANEL_ITEMS, panel * PANEL_WORDS, call("llvm.rint", mean)
    loss, zero = Variable(full(0, F64, PANEL_64)), full(0, F64, PANEL_64)

    def whole(row: Value) -> Value:
        gap = where(row < count, panels.load(start + row * PANEL_64, PANEL_64) - centre, zero)
        near = where(abs(gap) <= _LARGEST_WHOLE, call("llvm.rint", gap), 0)
        loss.value += abs(gap - near)
        return near.astype(I32)

    whole(count - 1)
    with when(loss.value.sum().equals(0)):  # one row rules most data out
        for row in loop(0, count, 2):
            words.store(first + row * (PANEL_64 // 2), whole(row) & 0xFFFF | whole(row + 1) << 16)
    words[first + PANEL_WORDS - 1] = loss.value.sum().equals(0)
    panels.store(start + (count + 1) * PANEL_64, (mean - centre) * sqrt(count.astype(F64)))


def _add_rows(totals: Sequence[Value], top: Value, left: Value, out: Memory) -> None:
    for row, total in enumerate(totals):
        at = (top + row) * out.shape[1] + left
        out.store(at, out.load(at, total.lanes) + total)


def _start(column: Value, panel_items: int) -> Value:
    return column // PANEL_64 * panel_items + column % PANEL_64


@traced()
def _add_tile(
    panels: Memory, count: Value, corner: tuple[Value, Value], ahead: Any, out: Memory
) -> None:
    (top, left), (coming, start, step) = corner, ahead
    own, other = _start(top, PANEL_ITEMS), _start(left, PANEL_ITEMS)

    def lanes_at(lanes: int, row: Value) -> Value:
        coming.prefetch(start + row * step)
        return panels.load(other + row * PANEL_64, lanes)

    def add(lanes: int) -> None:
        totals = tile(
            Product(),
            count,
            lambda row: lanes_at(lanes, row),
            lambda row, _: (panels[own + row * PANEL_64 + column] for column in range(_HEIGHT)),
            [full(0, F64, lanes)] * _HEIGHT,
        )
        _add_rows(totals, top, left, out)

    is_half = top + _HEIGHT <= left + LANES_64  # the other half is above the diagonal
    with when(is_half):
        add(LANES_64)
    with when(~is_half):
        add(PANEL_64)


@traced()
def _add_word_tiles(
    panels: Memory, words: Memory, count: Value, top: Value, left: Value, out: Memory
) -> None:
    """Two tiles side by side. The last of the `count` rows is not in the words."""
    own, others = _start(top, PANEL_WORDS), [_start(left + at, PANEL_WORDS) for at in (0, PANEL_64)]
    totals = tile(
        PairProduct(),
        count // 2,
        lambda pair: join([words.load(other + pair * PANEL_64, PANEL_64) for other in others]),
        lambda pair, _: (words[own + pair * PANEL_64 + column] for column in range(_HEIGHT)),
        [full(0, I32, 2 * PANEL_64)] * _HEIGHT,
    )
    for half in range(2):
        sums = [split(total, PANEL_64)[half].astype(F64) for total in totals]
        for row, sign in (count, -1), (count - 1, 1):
            line = panels.load(
                _start(left + half * PANEL_64, PANEL_ITEMS) + row * PANEL_64, PANEL_64
            )
            own = _start(top, PANEL_ITEMS) + row * PANEL_64
            sums = [muladd(line * sign, panels[own + at], part) for at, part in enumerate(sums)]
        _add_rows(sums, top, left + half * PANEL_64, out)


@helper
def _has_words(words: Array, column: int) -> bool:
    end = (column // PANEL_64 + 1) * PANEL_WORDS
    return end <= len(words) and words[end - 1] != 0


@helper
def add_outer(
    panels: Array, words: Array | None, shape: Any, bands: Any, ahead: Any, out: Array
) -> None:
    """Add the products of rows of some `shape` to a band, of so many, of the `padded` `out`.

    `ahead` has an array and a span of its items, which the products leave time to fetch.
    """
    (count, width), (band, n_bands), (coming, start, stop) = shape, bands, ahead
    step = 1 + 2 * _HEIGHT * PANEL_64 * n_bands // (width + PANEL_64)  # so the tiles cover a chunk
    for top in range(band * _HEIGHT, width, n_bands * _HEIGHT):
        left = 0
        while left < top + _HEIGHT:
            if (
                words is not None
                and _has_words(words, top)
                and _has_words(words, left)
                and _has_words(words, left + PANEL_64)
            ):
                _add_word_tiles(panels, words, count, top, left, out)
                left += PANEL_64
            else:
                _add_tile(panels, count, (top, left), (coming, start, step * (start < stop)), out)
                start = min(start + count * step, stop)
            left += PANEL_64


@traced()
def _sum_band(parts: Memory, rows: Memory, which: Value, top: Value, out: Memory) -> None:
    (n_parts, count, side, _), width, lane = parts.shape, out.shape[1], iota(I32, LANES_64)
    for left in loop(0, top + 1, LANES_64):
        totals = [Variable(full(0, F64, LANES_64)) for _ in range(LANES_64)]
        for part in loop(0, n_parts):
            start = ((part * count + which) * side + top) * side + left
            for at, total in enumerate(totals):
                is_inside = (lane < width - left) & (top + at < width)
                total.value += parts.load(start + at * side, LANES_64, is_inside)
        for start in loop(which * width, rows.size, count * width):
            line = rows.load(start + left, LANES_64, lane < width - left)
            for at, total in enumerate(totals):
                total.value = muladd(line, rows[start + minimum(top + at, width - 1)], total.value)
        square = [total.value for total in totals]
        square = [
            where(lane + left <= top + at, line, mirror)
            for at, (line, mirror) in enumerate(zip(square, transpose(square), strict=True))
        ]
        for lines, down, across in (square, top, left), (transpose(square), left, top):
            for at, line in enumerate(lines):
                place = (which * width + down + at) * width + across
                out.store(place, line, (lane < width - across) & (down + at < width))


@kernel
def _sum_triangles(job: Job, parts: Array, rows: Array, out: Array) -> None:
    for task in job:
        _sum_band(parts, rows, task % len(out), task // len(out) * LANES_64, out)


def symmetric_sums(parts: Array, rows: Array, out: Array | None = None) -> Array:
    """The sums of `parts` (p, m, side, side), and of the products of `rows` (r, m, width).

    The parts may be padded, and only their lower triangles count. `out` may be the one part.
    """
    (_, count, width), cost = rows.shape, parts.size / 4
    out = np.empty((count, width, width)) if out is None else out
    _sum_triangles(count * -(-width // LANES_64), cost + out.size, parts, rows, out)
    return out


@traced()
def _pack_columns(rows: Memory, centre: Memory, first: Value, count: Value, panels: Memory) -> None:
    for top in loop(0, rows.shape[0], PANEL_64):
        start_of, at = row_starts(rows, top, rows.shape[0]), top // PANEL_64 * PANEL_ITEMS
        starts = lambda lanes: (start_of(lane) + first for lane in lanes)  # noqa: B023, E731
        pack(rows, starts, count, panels, at, PANEL_64)
        for column in loop(0, count):
            place = at + column * PANEL_64
            gaps = panels.load(place, PANEL_64) - centre[first + column]
            panels.store(place, gaps - centre[centre.shape[1] + first + column])


@kernel
def _add_gram(job: Job, rows: Array, centre: Array, n_bands: int, out: Array) -> None:
    n_rows, width = rows.shape
    panels = scratch(job, out.shape[1] // PANEL_64 * PANEL_ITEMS, np.float64)
    for task in job:
        part, band = task // n_bands, task % n_bands
        stop = (part + 1) * width // len(out)
        for first in range(part * width // len(out), stop, CHUNK_ROWS + 1):
            count = min(CHUNK_ROWS + 1, stop - first)
            _pack_columns(rows, centre, first, count, panels)
            add_outer(
                panels, None, (count, n_rows), (band, n_bands), (panels, count, count), out[part]
            )


@traced()
def _mix_panel(mixes: Memory, rows: Memory, centre: Memory, left: Value, out: Memory) -> None:
    (count, width), n_mixes = rows.shape, mixes.shape[0]
    mask = iota(I32, PANEL_64) < minimum(width - left, PANEL_64)
    origin, offset = (centre.load(at + left, PANEL_64, mask) for at in (0, width))

    def centred(row: Value) -> Value:
        rows.prefetch(row * width + left + 2 * PANEL_64)
        return rows.load(row * width + left, PANEL_64, mask).astype(F64) - origin - offset

    for top in loop(0, n_mixes, COLUMNS):
        starts = list(map(row_starts(mixes, top, n_mixes), range(COLUMNS)))
        shares = lambda row, _: (mixes[start + row] for start in starts)  # noqa: B023, E731
        totals = tile(Product(), count, centred, shares, [full(0, F64, PANEL_64)] * COLUMNS)
        for at, total in enumerate(totals):
            out.store(minimum(top + at, n_mixes - 1) * width + left, total, mask)


@kernel
def _mix(job: Job, mixes: Array, rows: Array, centre: Array, out: Array) -> None:
    for task in job:
        _mix_panel(mixes, rows, centre, task * PANEL_64, out)


def mixed_rows(mixes: Array, rows: Array, origin: Array, offset: Array) -> Array:
    """`mixes` times the rows less `origin` and `offset`."""
    out, centre = np.empty((len(mixes), rows.shape[1])), np.array([origin, offset])
    cost = rows.size * (len(mixes) + COLUMNS) / 50
    _mix(-(-rows.shape[1] // PANEL_64), cost, mixes.copy(), rows, centre, out)
    return out


def lower_gram(rows: Array, origin: Array, offset: Array) -> Array:
    """The products of the rows less `origin` and `offset`. Only the lower triangle is right."""
    (n_rows, width), side = rows.shape, padded(len(rows))
    parts, cost = 2 if width > 2 * n_rows else 1, outer_cost(width, n_rows)
    n_bands = band_count(n_rows // parts**2, cost, parts)
    out = aligned_zeros((parts, side, side))
    _add_gram(parts * n_bands, cost, rows, frozen(np.array([origin, offset])), n_bands, out)
    return out[:, :n_rows, :n_rows].sum(axis=0)
