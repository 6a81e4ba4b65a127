"""Assigns each row to its nearest centre, skipping what bounds prove cannot have changed.

A row keeps an upper bound on the distance to its own centre and, for each group of centres, a
lower bound on the distance to the others (Ding et al., Yinyang K-means; with one group, Hamerly's
method). Rows whose bounds cross are packed into full tiles, a group at a time.

The search runs on the screen first. Its bounds still cross after a near tie, so the same search,
run again in float64, settles exactly those rows. Ties go to the lowest centre.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import WORTH_THREADS, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.neighbors import precedes
from fastpr._core.points import Points
from fastpr._core.screen import Frame, encoding_work
from fastpr._core.simd import (
    F32,
    I32,
    I64,
    Field,
    Memory,
    Operand,
    Value,
    Variable,
    full,
    iota,
    loop,
    minimum,
    muladd,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_32, PANEL_32, PANEL_64
from fastpr._core.tile import panel_size
from fastpr.cluster._layout import Layout
from fastpr.cluster._levels import OUTWARDS, ExactLevel, Level, ScreenLevel, nearest_two

_TASK_ROWS = 4096
_TASK_COST = 50e6  # nanoseconds


class Bounds(NamedTuple):
    """A block's rows, padded to a whole vector. Distances are in the frame's units."""

    labels: Field
    upper: Field
    lower: Field  # [vector of rows][group][lane]


def fresh_bounds(n_rows: int, n_groups: int, labels: Array | None = None) -> Bounds:
    """Bounds that prove nothing, so that every row is searched."""
    padded = -(-n_rows // LANES_32) * LANES_32
    upper = np.zeros(padded, np.float32)
    upper[n_rows:] = -np.inf
    lower = np.zeros(padded * n_groups, np.float32)
    labels = np.zeros(padded, np.int32) if labels is None else labels
    return Bounds(labels, upper, lower)


class _Work(NamedTuple):
    exact_panel: Field
    coding: Field
    previous: Field  # gets the labels from before the pass
    active: Field  # the rows whose bounds cross
    listed: Field  # those that need the current group
    # By row within the task, then one place that takes the writes of groups that lose.
    best: Field
    label: Field
    upper: Field
    runner_up: Field
    # By lane: the score, and then the label and three bounds.
    lane_scores: Field
    lane_labels: Field
    lane_bounds: Field


def _listed_from(rows: Memory, at: Value) -> Callable[[Operand], Value]:
    return lambda lane: rows[at + lane]


class _Task:
    """Emits the search of the rows start..stop."""

    def __init__(
        self, layout: Layout, bounds: Bounds, work: _Work, start: Value, stop: Value
    ) -> None:
        self.layout = layout
        self.bounds = bounds
        self.work = work
        self.start = start
        self.stop = stop
        self.n_groups = layout.group_drifts.size

    def _lower_at(self, row: Value, group: Operand) -> Value:
        lane = row % LANES_32
        return (row - lane) * self.n_groups + lane + full(group, I64) * LANES_32

    def crossed_rows(self, loosen: bool) -> Value:
        """List the rows whose bounds cross, after widening them by the drifts if `loosen`."""
        layout, bounds, count = self.layout, self.bounds, Variable(full(0, I64))
        for row in loop(self.start, self.stop, LANES_32):
            upper = bounds.upper.load(row, LANES_32)
            if loosen:
                labels = bounds.labels.load(row, LANES_32)
                self.work.previous.store(row, labels)
                upper = (upper + layout.drifts.gather(labels)) * (1 + OUTWARDS)
                bounds.upper.store(row, upper)
            least = Variable(full(math.inf, F32, LANES_32))
            for group in loop(0, self.n_groups):
                at = row * self.n_groups + group * LANES_32
                lower = bounds.lower.load(at, LANES_32)
                if loosen:
                    lower = muladd(lower, 1 - OUTWARDS, -layout.group_drifts[group])
                    bounds.lower.store(at, lower)
                least.value = minimum(lower, least.value)
            self.work.active.append(count, iota(I32, LANES_32) + row, least.value <= upper)
        return count.value

    def _list_group(self, group: Value) -> Value:
        count = Variable(full(0, I64))
        for row in loop(self.start, self.stop, LANES_32):
            lower = self.bounds.lower.load(row * self.n_groups + group * LANES_32, LANES_32)
            crossed = lower <= self.bounds.upper.load(row, LANES_32)
            self.work.listed.append(count, iota(I32, LANES_32) + row, crossed)
        return count.value

    def _search_panel(self, level: Level, group: Value) -> None:
        """Leave each lane's nearest centre of the group, and its bounds, in the lane arrays."""
        layout, work = self.layout, self.work
        first = group * layout.group_size
        stop = minimum(first + layout.group_size, layout.order.size)
        label, best, second = nearest_two(level, layout, first, stop)
        work.lane_scores.store(0, best)
        work.lane_labels.store(0, label)
        ranges = (*level.distance_range(best), level.distance_range(second)[0])
        for which, bound in enumerate(ranges):
            work.lane_bounds.store(which * PANEL_32, bound)

    def _merge_lane(self, row: Value, lane: Value, group: Value) -> None:
        work, own = self.work, row - self.start
        score, label = work.lane_scores[lane], work.lane_labels[lane]
        self.bounds.lower[self._lower_at(row, group)] = work.lane_bounds[lane]
        wins = precedes(score, label, work.best[own], work.label[own])
        at = where(wins, own, work.best.size - 1)
        work.best[at], work.label[at] = score, label
        work.upper[at] = work.lane_bounds[lane + PANEL_32]
        work.runner_up[at] = work.lane_bounds[lane + 2 * PANEL_32]

    def search(self, level: Level, n_active: Value) -> None:
        """Give each active row its nearest centre at this level, and tight bounds."""
        layout, bounds, work = self.layout, self.bounds, self.work
        grouped = self.n_groups > 1
        with when(grouped):
            for at in loop(0, n_active):
                row = work.active[at].astype(I64)
                work.best[row - self.start] = math.inf
                # The row's own centre must take part, whatever its group's bound.
                bounds.lower[self._lower_at(row, layout.group_of[bounds.labels[row]])] = 0
        for group in loop(0, where(n_active > 0, self.n_groups, 0)):
            count = Variable(n_active)
            with when(grouped):
                count.value = self._list_group(group)
            rows = work.listed.or_else(grouped, work.active)
            rows.store(count.value, full(rows[0], I32, level.lanes))  # fills a ragged panel
            for at in loop(0, count.value, level.lanes):
                level.load(_listed_from(rows, at))
                self._search_panel(level, group)
                size = minimum(count.value - at, level.lanes)
                for lane in loop(0, where(grouped, size, 0)):
                    self._merge_lane(rows[at + lane].astype(I64), lane, group)
                for lane in loop(0, where(grouped, 0, size)):
                    row = rows[at + lane]
                    bounds.labels[row] = work.lane_labels[lane]
                    bounds.upper[row] = work.lane_bounds[lane + PANEL_32]
                    bounds.lower[row] = work.lane_bounds[lane + 2 * PANEL_32]
        for at in loop(0, where(grouped, n_active, 0)):
            row = work.active[at].astype(I64)
            own = row - self.start
            bounds.labels[row], bounds.upper[row] = work.label[own], work.upper[own]
            bounds.lower[self._lower_at(row, layout.group_of[work.label[own]])] = work.runner_up[
                own
            ]


@traced()
def _assign_rows(
    data: tuple[Points, Memory | None, Frame],
    layout: Layout,
    bounds: Bounds,
    work: _Work,
    start: Value,
    stop: Value,
) -> None:
    points, _, frame = data
    task = _Task(layout, bounds, work, start, stop)
    n_active = Variable(task.crossed_rows(loosen=True))
    if layout.codes is not None:
        with when(n_active.value > 0):
            task.search(ScreenLevel(data, layout, work.coding), n_active.value)
            n_active.value = task.crossed_rows(loosen=False)
    task.search(ExactLevel(points, frame, layout, work.exact_panel), n_active.value)


@kernel
def _assign(
    job: Job,
    data: tuple[Points, Array | None, Frame],
    layout: Layout,
    bounds: Bounds,
    previous: Array,
    task_rows: int,
) -> None:
    width, places = layout.values.shape[1], task_rows + 1 if len(layout.group_drifts) > 1 else 0
    work = _Work(
        scratch(job, panel_size(width, PANEL_64), np.float64),
        encoding_work(job, data[0]),
        previous,
        scratch(job, task_rows + 2 * PANEL_32 + 16, np.int32),
        scratch(job, task_rows + 2 * PANEL_32 + 16, np.int32),
        scratch(job, places, np.float64),
        scratch(job, places, np.int32),
        scratch(job, places, np.float32),
        scratch(job, places, np.float32),
        scratch(job, PANEL_32, np.float64),
        scratch(job, PANEL_32, np.int32),
        scratch(job, 3 * PANEL_32, np.float32),
    )
    for task in job:
        start = task * task_rows
        _assign_rows(data, layout, bounds, work, start, min(start + task_rows, len(bounds.upper)))


def prepare_assign(
    points: Points,
    codes: Array | None,
    frame: Frame,
    layout: Layout,
    bounds: Bounds,
    previous: Array,
) -> Callable[[], None]:
    """A call that makes one pass. `codes` are the points' by row, if they are kept."""
    n_rows = len(bounds.upper)
    row_cost = 2 + layout.values.size / (60 if layout.codes is None else 200)
    rows = min(_TASK_ROWS, _TASK_COST / row_cost)
    if n_rows * row_cost > WORTH_THREADS:
        rows = min(rows, max(n_rows / 16, 256))
    task_rows, data = math.ceil(rows / PANEL_32) * PANEL_32, (points, codes, frame)
    return _assign.prepare(
        -(-n_rows // task_rows), n_rows * row_cost, data, layout, bounds, previous, task_rows
    )
