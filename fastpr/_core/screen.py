"""The screen: Euclidean distances from 16-bit codes, with proven error bounds.

A row, taken from an origin amid the data, is coded as a scale times a vector of 16-bit integers.
CPUs multiply those at twice the rate of float32 and four times that of float64, and the integer
dot product is exact. The screen only rules pairs out. What it cannot rule out is measured in full.

A code is a run of 32-bit words: pairs of integers, then the scale and the squared norm as
float32. Let x and c be two decoded rows, D their distance and u = 2**-24.

- Each of d integers is within 1/2, so x is within `error` |x| of its row. As |c| <= |x| + D, the
  true distance is within `error` (2 |x| + D) of D.
- The float32 steps after the dot product give D**2 to within 12 u |x|**2 + 47 u D**2. The first
  part is `_ROUNDING`, and the second is included in `error`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array, power_of_two_below
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_empty
from fastpr._core.points import Points, pack_points
from fastpr._core.simd import (
    F32,
    F64,
    I32,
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
    sqrt,
    stack,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, LANES_32, PANEL_32
from fastpr._core.terms import PairProduct
from fastpr._core.tile import panel_size, tile, transpose

_CODE_NORM = 32000  # two codes' dot product fits in 31 bits
_ROUNDING = 16 * 2.0**-24
_LOOSENESS = 2.0**-9
_NORM_EXPONENT = 50  # squared norms, and sums of many, stay finite in float32
FLOOR = 2.0**-52  # rows nearer to the origin than a quarter of this are coded as the origin
_TASK_ITEMS = 1 << 16


class Frame(NamedTuple):
    """Codes stand for (row - origin) * scales, in which distances are `unit` times the true."""

    origin: Field
    scales: Field
    unit: Field
    error: Field


def unit_for(largest: float, n_features: int) -> float:
    """The factor that suits float32 to distances between rows of magnitude up to `largest`."""
    return power_of_two_below(2 * math.sqrt(n_features) * largest, _NORM_EXPONENT)


def frame_for(origin: Array, largest: float, scales: Array | None = None) -> Frame:
    """`origin` lies amid the rows, and `largest` bounds their magnitudes."""
    width = len(origin)
    scales = np.ones(width) if scales is None else scales
    unit = unit_for(largest * float(scales.max()), width)
    half_steps = math.sqrt(width) / 2
    error = half_steps / (_CODE_NORM - half_steps) + 64 * 2.0**-24
    return Frame(origin, scales * unit, unit, error)


def _first_word(code: Value, width: Value) -> Value:
    """Where a code starts in a run of panels. Its words are `PANEL_32` apart."""
    lane = code % PANEL_32
    return (code - lane) * width + lane


@traced()
def copy_code(source: Memory, code: Value, target: Memory, place: Value) -> None:
    width = source.shape[1]
    for at in loop(0, width * PANEL_32, PANEL_32):
        target[_first_word(place, width) + at] = source[_first_word(code, width) + at]


def norm_of(panels: Memory, code: Value) -> Value:
    width = panels.shape[1]
    return panels[_first_word(code, width) + (width - 1) * PANEL_32].view(F32)


class CodePanel:
    """`PANEL_32` codes stored as [word][lane], at `at` in an array of words."""

    def __init__(self, words: Memory, at: Operand, width: Value) -> None:
        self._words, self._at, self._pairs = words, at, width - 2
        self._factors = self._word(self._pairs).view(F32) * -2
        self.norms = self._word(self._pairs + 1).view(F32)

    def _word(self, word: Value) -> Value:
        return self._words.load(word * PANEL_32 + self._at, PANEL_32)

    def scores(
        self, others: Memory, first: Value, meanwhile: Callable[[Value], None] | None = None
    ) -> list[Value]:
        """Squared distances, less `norms`, to `COLUMNS` codes from a run of panels.

        `first` is a multiple of `COLUMNS`. `meanwhile(word)` runs in the inner loop, to prefetch.
        """
        start = _first_word(first, self._pairs + 2)
        return self._scores(others, [start + column for column in range(COLUMNS)], meanwhile)

    def scores_of(self, others: Memory, codes: list[Value]) -> list[Value]:
        """As `scores`, to any few codes."""
        return self._scores(others, [_first_word(code, self._pairs + 2) for code in codes], None)

    def _scores(
        self, others: Memory, starts: list[Value], meanwhile: Callable[[Value], None] | None
    ) -> list[Value]:
        def words(word: Value, _: object = None) -> list[Value]:
            return [others[start + word * PANEL_32] for start in starts]

        def lanes_at(word: Value) -> Value:
            if meanwhile:
                meanwhile(word)
            return self._word(word)

        zeros = [full(0, I32, PANEL_32)] * len(starts)
        dots = tile(PairProduct(), self._pairs, lanes_at, words, zeros)
        return [
            muladd(dot.astype(F32) * scale.view(F32), self._factors, norm.view(F32))
            for dot, scale, norm in zip(
                dots, words(self._pairs), words(self._pairs + 1), strict=True
            )
        ]

    def distance_range(self, score: Value, error: Value) -> tuple[Value, Value]:
        """Bounds on the true distance, in the frame's units."""
        squared, rounding = score + self.norms, self.norms * _ROUNDING
        slack = muladd(sqrt(self.norms), 2 * error, FLOOR)
        low = muladd(sqrt(maximum(squared - rounding, 0)), 1 - error, -slack)
        return low, muladd(sqrt(maximum(squared, 0) + rounding), 1 + error, slack)


def score_limit(squared_distance: Value, norm: Value, frame: Frame) -> Value:
    """The highest score that a row of squared `norm` can give to one within this distance."""
    norm = norm.astype(F64)
    reach = sqrt(squared_distance) * frame.unit + muladd(sqrt(norm), 2 * frame.error, FLOOR)
    reach = reach * (1 / (1 - frame.error))
    return muladd(reach, reach, norm * (_ROUNDING - 1)).astype(F32)


def limit_slope(frame: Frame) -> Value:
    """With `limit_offset`, a looser `score_limit` that is linear in the squared distance.

    For any h, (a + b)**2 <= a**2 (1 + h) + b**2 (1 + 1 / h).
    """
    ratio = frame.unit / (1 - frame.error)
    return ratio * ratio * (1 + _LOOSENESS + _ROUNDING)


def limit_offset(norms: Value, frame: Frame, blur: Value) -> Value:
    """`blur` is a further error in the distance, in the rows' units."""
    floor = blur * frame.unit + FLOOR
    growth = 2 * (1 + 1 / _LOOSENESS) / ((1 - frame.error) * (1 - frame.error))
    factor = growth * 4 * frame.error * frame.error + (_ROUNDING - 1)
    return muladd(norms, factor, growth * floor * floor)


def _round(value: Value) -> Value:
    return call("llvm.rint", value).astype(I32)


def code_points(
    points: Points,
    frame: Frame,
    point_of: Callable[[Operand], Value],
    present: Value,
    work: tuple[Memory, Memory],
    out: Memory,
) -> None:
    """Code a panel of points. Lanes not `present` get an infinite norm, so are never nearest."""
    (raw, placed), width = work, points.values.shape[1]
    pack_points(points, point_of, raw, PANEL_32)
    gains = Variable(full(1, F64, PANEL_32))
    with when(points.gains.size > 0):
        gains.value = stack([points.gains[point_of(lane)] for lane in range(PANEL_32)])
    squares = Variable(full(0, F64, PANEL_32))
    for feature in loop(0, width):
        value = raw.load(feature * PANEL_32, PANEL_32).astype(F64) * gains.value
        value = where(present, (value - frame.origin[feature]) * frame.scales[feature], 0)
        squares.value = muladd(value, value, squares.value)
        placed.store(feature * PANEL_32, value)
    placed.store(width * PANEL_32, full(0, F32, PANEL_32))
    norm = sqrt(squares.value.astype(F32))
    scale = norm * (1 / _CODE_NORM)
    inverse = where(norm > FLOOR / 4, 1 / scale, 0)
    pairs = (width + 1) // 2
    code_squares = Variable(full(0, I32, PANEL_32))
    for word in loop(0, pairs):
        low, high = (
            _round(placed.load((2 * word + half) * PANEL_32, PANEL_32) * inverse) for half in (0, 1)
        )
        code_squares.value += low * low + high * high
        out.store(word * PANEL_32, (low & 0xFFFF) | (high << 16))
    squared_norm = where(present, code_squares.value.astype(F32) * scale * scale, math.inf)
    out.store(pairs * PANEL_32, scale.view(I32))
    out.store((pairs + 1) * PANEL_32, squared_norm.view(I32))


@traced()
def _encode_panel(
    points: Points,
    frame: Frame,
    rows: tuple[Value, Value],
    work: tuple[Memory, Memory],
    out: Memory,
) -> None:
    first, stop = rows
    present = iota(I32, PANEL_32) < minimum(stop - first, PANEL_32)
    code_points(points, frame, lambda lane: minimum(first + lane, stop - 1), present, work, out)


@traced()
def _store_panel(panel: Memory, out: Memory, first: Value, by_row: Value) -> None:
    width = out.shape[1]
    for at in loop(0, where(by_row, 0, width * PANEL_32), PANEL_32):
        out.store(first * width + at, panel.load(at, PANEL_32))
    for lane in loop(0, where(by_row, PANEL_32, 0), LANES_32):
        for word, mask in strips(width, LANES_32):
            square = [panel.load((word + i) * PANEL_32 + lane, LANES_32) for i in range(LANES_32)]
            for offset, vector in enumerate(transpose(square)):
                out.store((first + lane + offset) * width + word, vector, mask)


@helper
def encoding_work(job: Job, points: Points) -> tuple[Array, Array, Array]:
    """Two arrays for `code_points` to work in, and one for its panel of codes."""
    width = points.values.shape[1]
    size = panel_size(width, PANEL_32)
    panel = scratch(job, panel_size(width // 2 + 3, PANEL_32), np.int32)
    return scratch(job, size, np.float64), scratch(job, size, np.float32), panel


@helper
def encode_panel(
    points: Points, frame: Frame, rows: tuple[int, int], work: Field, by_row: bool, codes: Array
) -> None:
    """Write the codes of the panel that starts at `rows[0]`, of `rows[1]` points in all."""
    _encode_panel(points, frame, rows, work[:2], work[2])
    _store_panel(work[2], codes, rows[0], by_row)


@kernel
def _encode(
    job: Job, points: Points, frame: Frame, n_rows: int, task_rows: int, by_row: bool, out: Array
) -> None:
    work = encoding_work(job, points)
    for task in job:
        for first in range(task * task_rows, min((task + 1) * task_rows, n_rows), PANEL_32):
            encode_panel(points, frame, (first, n_rows), work, by_row, out)


def encode(points: Points, frame: Frame, by_row: bool = False, out: Array | None = None) -> Array:
    """The points' codes, padded to whole panels: one panel after another, or one row after another.

    The shape is (padded rows, code width) in both cases.
    """
    n_rows, width = points.n_rows, points.n_features
    if out is None:
        out = aligned_empty((-(-n_rows // PANEL_32) * PANEL_32, (width + 1) // 2 + 2), np.int32)
    task_rows = max(1, _TASK_ITEMS // (width * PANEL_32)) * PANEL_32
    tasks = -(-n_rows // task_rows)
    _encode(tasks, n_rows * (2 + width / 5), points, frame, n_rows, task_rows, by_row, out)
    return out
