"""Greedy k-means++ (Arthur and Vassilvitskii), in O(n k d log k).

Each step draws a few candidates in proportion to the squared distance to the nearest centre so far,
and keeps the one that lowers the sum most. One pass of the screen marks the few rows that each
candidate might win, and bounds its gain from above. Only those rows are then measured, and only for
candidates that can still be the best, so the choice is the exact one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.neighbors import first_lane
from fastpr._core.points import Points, point_strip
from fastpr._core.progress import Progress
from fastpr._core.screen import CodePanel, Frame, copy_code, encode, score_limit
from fastpr._core.simd import (
    F32,
    F64,
    I64,
    Field,
    Memory,
    Value,
    Variable,
    full,
    iota,
    loop,
    maximum,
    minimum,
    muladd,
    split,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, LANES_32, LANES_64, PANEL_32
from fastpr._core.terms import Squared
from fastpr._core.tile import pair

_CHUNK_ROWS = 256  # a draw walks the chunks' totals, and then one chunk
_GAIN_ROUNDING = 1 + 1e-3  # covers a task's float32 sum
_UNDERFLOW = 2.0**-149  # the most that float32 loses of a light row's gain


class _State(NamedTuple):
    points: Field
    codes: Field  # panels
    weights: Field
    closest: Field  # each row's squared distance to its nearest centre
    pending: Field  # the same to the candidate measured last, for its marked rows
    limits: Field  # the highest score that might beat `closest`
    totals: Field  # each chunk's weighted sum of `closest`
    marks: Field  # (candidates, panels): the lanes that the candidate might win
    task_panels: Field


@kernel
def _draw(job: Job, state: _State, shares: Array, rows: Array, codes: Array) -> None:
    """Find the row at each share of the cumulative sum, and copy its code into `codes`."""
    for _ in job:
        whole = 0.0
        for total in state.totals:
            whole += total
        for trial in range(len(shares)):
            left, chunk = shares[trial] * whole, 0
            for at in range(len(state.totals)):
                if state.totals[at] > 0:  # rounding must not lead to a row of no weight
                    chunk = at
                    if left < state.totals[at]:
                        break
                    left -= state.totals[at]
            row = 0
            for at in range(
                chunk * _CHUNK_ROWS, min((chunk + 1) * _CHUNK_ROWS, len(state.closest))
            ):
                mass = state.closest[at] * (state.weights[at] if len(state.weights) else 1)
                if mass > 0:
                    row, left = at, left - mass
                    if left < 0:
                        break
            rows[trial] = row
            copy_code(state.codes, row, codes, trial)


@traced()
def _mark_panels(
    state: _State, candidates: Memory, first: Value, panels: tuple[Value, Value], out: Memory
) -> None:
    width, n_panels = state.codes.shape[1], state.marks.shape[1]
    gains = [Variable(full(0, F32, LANES_32)) for _ in range(COLUMNS)]
    for panel in loop(*panels):
        row = panel * PANEL_32
        scores = CodePanel(state.codes, row * width, width).scores(candidates, first)
        limits, weights = state.limits.load(row, PANEL_32), Variable(full(1, F32, PANEL_32))
        with when(state.weights.size > 0):
            present = iota(I64, PANEL_32) + row < state.weights.size
            weights.value = maximum(state.weights.load(row, PANEL_32, present).astype(F32), 1e-30)
        for column, score in enumerate(scores):
            margin = limits - score
            state.marks[(first + column) * n_panels + panel] = (margin >= 0).bits()
            # One register a candidate, because the tile needs the others.
            halves = split(maximum(margin, 0), LANES_32), split(weights.value, LANES_32)
            for part, weight in zip(*halves, strict=True):
                gains[column].value = muladd(part, weight, gains[column].value)
    for column, gain in enumerate(gains):
        out[first + column] = gain.value.sum()


@kernel
def _mark(job: Job, state: _State, candidates: Array, gains: Array) -> None:
    for task in job:
        start = task * state.task_panels
        panels = start, min(start + state.task_panels, state.marks.shape[1])
        for first in range(0, len(state.marks), COLUMNS):
            _mark_panels(state, candidates, first, panels, gains[task])


@traced(types.float64)
def _between(points: Points, a: Value, b: Value) -> Value:
    points.values.read_ahead(a * points.values.shape[1])  # one line, as many rows are passed over
    return pair(Squared(), points.values.shape[1], point_strip(points, a), point_strip(points, b))


@kernel
def _measure(job: Job, state: _State, trial: int, candidate: int, gains: Array) -> None:
    for task in job:
        gain, start = 0.0, task * state.task_panels
        for panel in range(start, min(start + state.task_panels, state.marks.shape[1])):
            lanes = np.int64(state.marks[trial, panel])
            while lanes:
                row = panel * PANEL_32 + first_lane(lanes)
                lanes &= lanes - 1
                state.pending[row] = _between(state.points, row, candidate)
                weight = state.weights[row] if len(state.weights) else 1.0
                gain += weight * max(state.closest[row] - state.pending[row], 0.0)
        gains[task] = gain


@traced()
def _accept_panel(state: _State, frame: Frame, panel: Value, lanes: Value) -> None:
    row, width = panel * PANEL_32, state.codes.shape[1]
    marked = ((full(lanes, I64, PANEL_32) >> iota(I64, PANEL_32)) & 1).differs(0)
    closest = minimum(
        state.pending.load(row, PANEL_32, marked), state.closest.load(row, PANEL_32, marked)
    )
    state.closest.store(row, closest, marked)
    limits = score_limit(closest, CodePanel(state.codes, row * width, width).norms, frame)
    state.limits.store(row, where(closest > 0, limits, -math.inf), marked)


@traced()
def _total_chunk(state: _State, chunk: Value) -> None:
    start, total = chunk * _CHUNK_ROWS, Variable(full(0, F64, LANES_64))
    for at, mask in strips(minimum(state.closest.size - start, _CHUNK_ROWS), LANES_64):
        mass = Variable(state.closest.load(start + at, LANES_64, mask))
        with when(state.weights.size > 0):
            mass.value *= state.weights.load(start + at, LANES_64, mask)
        total.value += mass.value
    state.totals[chunk] = total.value.sum()


@kernel
def _accept(job: Job, state: _State, frame: Frame, trial: int) -> None:
    chunk_panels, n_panels = _CHUNK_ROWS // PANEL_32, state.marks.shape[1]
    for task in job:
        start = task * state.task_panels
        for first in range(start, min(start + state.task_panels, n_panels), chunk_panels):
            touched = False
            for panel in range(first, min(first + chunk_panels, n_panels)):
                if state.marks[trial, panel]:
                    _accept_panel(state, frame, panel, state.marks[trial, panel])
                    touched = True
            if touched:
                _total_chunk(state, first // chunk_panels)


class _Seeder:
    def __init__(self, points: Points, weights: Array, frame: Frame, n_trials: int) -> None:
        n_rows, codes = points.n_rows, encode(points, frame)
        n_panels, columns = len(codes) // PANEL_32, -(-n_trials // COLUMNS) * COLUMNS
        task_rows = min(8192, max(n_rows // 16, (1 << 14) // codes.shape[1], _CHUNK_ROWS))
        task_panels = task_rows // _CHUNK_ROWS * _CHUNK_ROWS // PANEL_32
        self.frame, self.tasks = frame, -(-n_panels // task_panels)
        self.state = _State(
            points,
            codes,
            weights,
            np.full(n_rows, np.inf),
            np.empty(n_rows),
            np.full(len(codes), -np.inf, np.float32),
            np.empty(-(-n_rows // _CHUNK_ROWS)),
            np.empty((columns, n_panels), np.uint32),
            task_panels,
        )
        self.candidates = np.zeros((-(-columns // PANEL_32) * PANEL_32, codes.shape[1]), np.int32)
        self.rows = np.empty(n_trials, np.int64)
        self.bounds, self.gains = np.empty((self.tasks, columns)), np.empty(self.tasks)
        self.n_centers = 0

    def _cost(self, per_marked_row: float) -> float:
        n_rows = len(self.state.closest)
        return n_rows * (0.1 + per_marked_row / (self.n_centers + 1))

    def _gain(self, trial: int) -> float:
        cost = self._cost(8 + self.state.codes.shape[1])
        _measure(self.tasks, cost, self.state, trial, int(self.rows[trial]), self.gains)
        return math.fsum(self.gains.tolist())

    def _keep(self, trial: int) -> int:
        _accept(self.tasks, self._cost(10), self.state, self.frame, trial)
        self.n_centers += 1
        return int(self.rows[trial])

    def start(self, row: int) -> int:
        marks, self.rows[0] = self.state.marks[0], row
        marks[:] = (1 << PANEL_32) - 1
        marks[-1] >>= len(self.state.codes) - len(self.state.closest)
        self._gain(0)
        return self._keep(0)

    def add_center(self, shares: Array) -> int:
        _draw(1, 0, self.state, shares, self.rows, self.candidates)
        _mark(self.tasks, self.state.codes.size / 8, self.state, self.candidates, self.bounds)
        scale = _GAIN_ROUNDING / self.frame.unit**2
        bounds = (self.bounds.sum(axis=0) + _UNDERFLOW * len(self.state.closest)).tolist()
        best, best_gain, measured = 0, -1.0, 0
        for trial in sorted(range(len(shares)), key=bounds.__getitem__, reverse=True):
            if bounds[trial] * scale < best_gain:
                break
            measured, gain = trial, self._gain(trial)
            if (gain, -trial) > (best_gain, -best):
                best, best_gain = trial, gain
        if measured != best:
            self._gain(best)
        return self._keep(best)


def _weighted_row(weights: Array, n_rows: int, share: float) -> int:
    if not len(weights):
        return int(share * n_rows)
    cumulative = np.cumsum(weights)
    return int(np.searchsorted(cumulative / cumulative[-1], share, side="right"))


def greedy_rows(
    points: Points, weights: Array, frame: Frame, n_centers: int, random: Any, progress: Progress
) -> Array:
    """The rows that k-means++ picks. It uses random numbers as scikit-learn does."""
    n_trials = 2 + int(math.log(n_centers))
    first = _weighted_row(weights, points.n_rows, random.random())
    if n_centers == 1:
        return np.array([first])
    seeder = _Seeder(points, weights, frame, n_trials)
    rows = [seeder.start(first)]
    for shares in random.random((n_centers - 1, n_trials)):
        rows.append(seeder.add_center(shares))
        if progress:
            progress(len(rows) / n_centers)
    return np.array(rows)


def random_rows(weights: Array, n_rows: int, n_centers: int, random: Any) -> Array:
    """Different rows, drawn in proportion to their weights, while there are enough of them."""
    chances = weights / weights.sum() if len(weights) else np.full(n_rows, 1 / n_rows)
    too_few = np.count_nonzero(chances) < n_centers
    return random.choice(n_rows, n_centers, replace=too_few, p=chances)
