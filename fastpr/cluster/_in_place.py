"""Nearest centres in one read of the rows, with no checks, packing or set-up.

Features go in the lanes. That suits few centres, or few rows.
"""

import math

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.moments import squared_distance
from fastpr._core.points import Points
from fastpr._core.simd import (
    F64,
    I32,
    Memory,
    Value,
    Variable,
    full,
    loop,
    maximum,
    minimum,
    muladd,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.tile import lane_sums, read_block_ahead, row_strip

_TASK_ITEMS = 1 << 17
_CENTERS_AT_ONCE = 3  # their totals with a register's worth of rows fill the registers


class _Ranking:
    """Of the centres, for the rows in the lanes."""

    def __init__(self, lanes: int) -> None:
        self.best, self.second = (Variable(full(math.inf, F64, lanes)) for _ in range(2))
        self.whole, self.label = Variable(full(0, F64, lanes)), Variable(full(0, I32, lanes))

    def add(self, center: Value, total: Value) -> None:
        best = self.best.value
        self.label.value = where(total < best, center.astype(I32), self.label.value)
        self.second.value = minimum(maximum(total, best), self.second.value)
        self.best.value, self.whole.value = minimum(total, best), self.whole.value + total

    def write(self, width: Value, first: Value, outs: tuple[Memory, Memory]) -> None:
        # More than two orders of summing can differ by, so that these labels are the tiles' too.
        margin, is_finite = (width + 4).astype(F64) * 1e-15 + 1, self.whole.value < math.inf
        is_sure = (muladd(self.best.value, margin, 1e-290) < self.second.value) & is_finite
        outs[0].store(first, where(is_sure, self.label.value, -1))
        outs[1].store(first, where(is_finite, self.best.value, math.nan))


@traced()
def _rank_for_one(points: Points, centers: Memory, row: Value, outs: tuple[Memory, Memory]) -> None:
    (count, width), ranking = centers.shape, _Ranking(1)
    for center in loop(0, count):
        ranking.add(center, full(squared_distance(points, row, centers, center), F64, 1))
    ranking.write(width, row, outs)


@traced()
def _rank_for_block(rows: Memory, centers: Memory, top: Value, outs: tuple[Memory, Memory]) -> None:
    (count, width), ranking = centers.shape, _Ranking(LANES_64)
    for first in loop(0, count, _CENTERS_AT_ONCE):
        chosen = [minimum(first + offset, count - 1) for offset in range(_CENTERS_AT_ONCE)]
        totals = [[Variable(full(0, F64, LANES_64)) for _ in range(LANES_64)] for _ in chosen]
        for at, mask in strips(width, LANES_64):
            others = [row_strip(centers, own)(at, LANES_64, mask).astype(F64) for own in chosen]
            read_block_ahead(rows, top * width, at)
            for row in range(LANES_64):
                values = row_strip(rows, top + row)(at, LANES_64, mask).astype(F64)
                for other, own in zip(others, totals, strict=True):
                    own[row].value = muladd(values - other, values - other, own[row].value)
        for offset, own in enumerate(totals):
            with when(first + offset < count):
                ranking.add(first + offset, lane_sums([total.value for total in own]))
    ranking.write(width, top, outs)


@kernel
def _rank(job: Job, points: Points, centers: Array, size: int, outs: tuple[Array, Array]) -> None:
    for task in job:
        row, stop = task * size, min((task + 1) * size, len(outs[0]))
        while row + LANES_64 <= stop and not len(points.gains):
            _rank_for_block(points.values, centers, row, outs)
            row += LANES_64
        for rest in range(row, stop):
            _rank_for_one(points, centers, rest, outs)


def nearest_in_place(points: Points, centers: Array) -> tuple[Array, Array]:
    """Each row's label, or -1 after a near tie, and its squared distance. `points` has no index.

    A value that is not finite gives -1 and NaN.
    """
    n_rows, size = points.n_rows, -(-_TASK_ITEMS // (centers.size * LANES_64)) * LANES_64
    outs = np.empty(n_rows, np.int32), np.empty(n_rows)
    cost = n_rows * (centers.size / 25 + len(centers))
    _rank(-(-n_rows // size), cost, points, centers, size, outs)
    return outs
