"""A panel of rows against the centres, at two precisions: on the screen, and in float64."""

import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

from fastpr._core.panels import NARROW, shuffle_in
from fastpr._core.points import Points, pack_points
from fastpr._core.screen import FLOOR, CodePanel, Frame, code_points
from fastpr._core.simd import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Element,
    Memory,
    Operand,
    Value,
    Variable,
    full,
    loop,
    maximum,
    minimum,
    muladd,
    sqrt,
    stack,
    when,
    where,
)
from fastpr._core.target import COLUMNS, PANEL_32, PANEL_64
from fastpr._core.terms import Squared
from fastpr._core.tile import pack, panel_tile
from fastpr.cluster._layout import Layout

# Bounds are rounded outwards by more than float32 can lose in one step.
OUTWARDS = 2.0**-21
RowOf: TypeAlias = Callable[[Operand], Value]


class Level(Protocol):
    lanes: int
    element: Element

    def load(self, row_of: RowOf) -> None:
        """Pack a row into each lane. Lanes past the panel name the rows that come next."""

    def scores(self, slot: Value) -> list[Value]:
        """Values that rank like the distances to `COLUMNS` centres."""

    def distance_range(self, score: Value) -> tuple[Value, Value]:
        """Bounds on the true distance, in the frame's units."""


class ScreenLevel:
    lanes, element = PANEL_32, F32

    def __init__(
        self,
        data: tuple[Points, Memory | None, Frame],
        layout: Layout,
        work: tuple[Memory, Memory, Memory],
    ) -> None:
        """Without the points' codes, each panel is coded as it is loaded."""
        (self._points, self._codes, self._frame), self._layout, self._work = data, layout, work

    def load(self, row_of: RowOf) -> None:
        codes, words, width = self._codes, self._work[2], self._layout.codes.shape[1]
        if codes is None:
            code_points(
                self._points, self._frame, row_of, full(1, BOOL, PANEL_32), self._work[:2], words
            )
        else:
            pack(codes, lambda lanes: [row_of(i) * width for i in lanes], width, words, 0, PANEL_32)
        self._panel, self._row_of = CodePanel(words, 0, width), row_of

    def scores(self, slot: Value) -> list[Value]:
        # Rows far apart in memory defeat the CPU's own prefetching, so fetch the next panel's
        # rows during this one's arithmetic: a cache line for each word, and 16 rows for each tile.
        first = slot // COLUMNS * 16 % PANEL_32 + PANEL_32
        rows, step = (self._points.values, 2) if self._codes is None else (self._codes, 1)

        def prefetch(word: Value) -> None:
            rows.prefetch(
                self._row_of(first + word % 16) * rows.shape[1] + (word - word % 16) * step
            )

        return self._panel.scores(self._layout.codes, slot, prefetch)

    def distance_range(self, score: Value) -> tuple[Value, Value]:
        return self._panel.distance_range(score, self._frame.error.astype(F32))


class ExactLevel:
    lanes, element = PANEL_64, F64

    def __init__(self, points: Points, frame: Frame, layout: Layout, panel: Memory) -> None:
        self._points, self._frame, self._layout, self._panel = points, frame, layout, panel

    def load(self, row_of: RowOf) -> None:
        points, panel = self._points, self._panel
        for lane in range(2 * PANEL_64, 3 * PANEL_64):  # the CPU cannot foresee scattered rows
            points.values.prefetch(row_of(lane) * points.values.shape[1])
        pack_points(points, row_of, panel, PANEL_64)
        with when(points.gains.size > 0):
            gains = stack([points.gains[row_of(lane)] for lane in range(PANEL_64)])
            for place in loop(0, points.values.shape[1] * PANEL_64, PANEL_64):
                panel.store(place, panel.load(place, PANEL_64) * gains)

    def load_run(self, first: Value, stop: Value) -> None:
        """As `load`, of the points from `first` on. The last before `stop` fills spare lanes."""
        rows = self._points.values
        is_plain = (self._points.index.size + self._points.gains.size).equals(0)
        rows.read_ahead(first * rows.shape[1], NARROW * PANEL_64)
        with when(~shuffle_in(rows, first, is_plain & (first + PANEL_64 <= stop), self._panel)):
            self.load(lambda lane: minimum(first + lane, stop - 1))

    def scores(self, slot: Value) -> list[Value]:
        centers, width = self._layout.values, self._layout.values.shape[1]
        return panel_tile(
            Squared(), self._panel, 0, PANEL_64, centers, lambda i: (slot + i) * width
        )

    def distance_range(self, score: Value) -> tuple[Value, Value]:
        distance = sqrt((score * (self._frame.unit * self._frame.unit)).astype(F32))
        return muladd(distance, 1 - OUTWARDS, -FLOOR), muladd(distance, 1 + OUTWARDS, FLOOR)


def nearest_two(
    level: Level, layout: Layout, first: Operand, stop: Value
) -> tuple[Value, Value, Value]:
    """Each lane's best centre among these slots, its score, and the second best score."""
    best, second = (Variable(full(math.inf, level.element, level.lanes)) for _ in range(2))
    label = Variable(full(0, I32 if level.element == F32 else I64, level.lanes))
    for slot in loop(first, stop, COLUMNS):
        for column, score in enumerate(level.scores(slot)):
            label.value = where(score < best.value, layout.order[slot + column], label.value)
            second.value = minimum(maximum(score, best.value), second.value)
            best.value = minimum(score, best.value)
    return label.value, best.value, second.value
