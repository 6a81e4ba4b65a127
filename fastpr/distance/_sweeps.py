"""Exhaustive k-nearest searches that hold one slab of rows at a time, never the matrix."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.neighbors import Heaps, first_lane, offer
from fastpr._core.points import Points
from fastpr._core.progress import Progress
from fastpr._core.screen import CodePanel, Frame, encode, frame_for, norm_of, score_limit
from fastpr._core.simd import (
    F32,
    I32,
    Memory,
    Value,
    Variable,
    full,
    loop,
    minimum,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, PANEL_32, PANEL_64
from fastpr._core.terms import Term
from fastpr._core.tile import pack_rows, pair_total, panel_size, panel_tile, row_starts
from fastpr.distance._custom import Custom
from fastpr.distance._fill import term_cost
from fastpr.distance._problem import Problem

_SLAB_BYTES = 1 << 19  # stays in the second-level cache while panels of queries pass over it
_STRIP_ITEMS = 1 << 18
_LEAST_RANKED = 200  # columns, from which a measurement costs more than ranking the scores


def _slabs(n_rows: int, size: int, progress: Progress = None) -> Iterator[slice]:
    for start in range(0, n_rows, size):
        yield slice(start, min(start + size, n_rows))
        if progress:
            progress(min(1, (start + size) / n_rows))


def _mark_hits(totals: list[Value], limits: Memory, hits: Memory) -> Value:
    """Whether any total is within its lane's limit. If so, `hits` gets each column's lanes."""
    limit = limits.load(0, totals[0].lanes)
    found = (functools.reduce(minimum, totals) <= limit).any()
    with when(found):
        for column, total in enumerate(totals):
            hits[column] = (total <= limit).bits()
    return found


@traced(types.boolean)
def _exact_tile(
    term: Term, panel: Memory, rows: Memory, first: Value, work: tuple[Memory, Memory, Memory]
) -> Value:
    limits, hits, out = work
    totals = panel_tile(term, panel, 0, PANEL_64, rows, row_starts(rows, first, rows.shape[0]))
    found = _mark_hits(totals, limits, hits)
    with when(found):
        for column, total in enumerate(totals):
            out.store(column * PANEL_64, total)
    return found


@kernel
def _sweep_tiles(
    job: Job, term: Term, queries: Array, rows: Array, base: int, heaps: Heaps
) -> None:
    panel = scratch(job, panel_size(rows.shape[1], PANEL_64), np.float64)
    limits, hits = scratch(job, PANEL_64, np.float64), scratch(job, COLUMNS, np.int64)
    totals = scratch(job, COLUMNS * PANEL_64, np.float64)
    for task in job:
        top = task * PANEL_64
        pack_rows(queries, top, len(queries), panel, 0)
        for lane in range(PANEL_64):
            limits[lane] = heaps.totals[top + lane, 0] if top + lane < len(queries) else -1
        for first in range(0, len(rows), COLUMNS):
            if not _exact_tile(term, panel, rows, first, (limits, hits, totals)):
                continue
            for column in range(min(COLUMNS, len(rows) - first)):
                lanes = hits[column]
                while lanes:
                    lane = first_lane(lanes)
                    lanes &= lanes - 1
                    offer(
                        heaps, top + lane, totals[column * PANEL_64 + lane], base + first + column
                    )
                    limits[lane] = heaps.totals[top + lane, 0]


def search_tiles(problem: Problem, heaps: Heaps, progress: Progress) -> None:
    """Any term, in float64 tiles."""
    queries, rows = problem.A, problem.B
    pair_cost = term_cost(problem.term, rows.shape[1])
    for slab in _slabs(len(rows), max(256, _SLAB_BYTES // rows[0].nbytes), progress):
        cost = len(queries) * (slab.stop - slab.start) * pair_cost
        tasks = -(-len(queries) // PANEL_64)
        _sweep_tiles(tasks, cost, problem.term, queries, rows[slab], slab.start, heaps)


@traced(types.boolean)
def _screen_tile(
    codes: tuple[Memory, Memory], top: Value, first: Value, limits: Memory, hits: Memory
) -> Value:
    width = codes[0].shape[1]
    return _mark_hits(CodePanel(codes[0], top * width, width).scores(codes[1], first), limits, hits)


@traced(types.float32)
def _limit(frame: Frame, codes: Memory, query: Value, total: Value) -> Value:
    return score_limit(total, norm_of(codes, query), frame)


@kernel
def _sweep_codes(
    job: Job,
    term: Term,
    frame: Frame,
    raw: tuple[Array, Array],
    codes: tuple[Array, Array],
    base: int,
    heaps: Heaps,
) -> None:
    queries, rows = raw
    limits, hits = scratch(job, PANEL_32, np.float32), scratch(job, COLUMNS, np.int64)
    for task in job:
        top = task * PANEL_32
        for lane in range(PANEL_32):
            limits[lane] = -math.inf
            if top + lane < len(queries):
                limits[lane] = _limit(frame, codes[0], top + lane, heaps.totals[top + lane, 0])
        for first in range(0, len(rows), COLUMNS):
            if not _screen_tile(codes, top, first, limits, hits):
                continue
            for row in range(first, min(first + COLUMNS, len(rows))):
                lanes = hits[row - first]
                while lanes:
                    lane = first_lane(lanes)
                    lanes &= lanes - 1
                    offer(
                        heaps,
                        top + lane,
                        pair_total(term, queries, top + lane, rows, row),
                        base + row,
                    )
                    limits[lane] = _limit(frame, codes[0], top + lane, heaps.totals[top + lane, 0])


@traced()
def _store_scores(codes: tuple[Memory, Memory], top: Value, count: Value, out: Memory) -> None:
    width = codes[0].shape[1]
    for first in loop(0, count, COLUMNS):
        scores = CodePanel(codes[0], top * width, width).scores(codes[1], first)
        for column, score in enumerate(scores):
            out.store((first + column) * PANEL_32, score)


@traced(types.int64)
def _least_scores(scores: Memory, count: Value, limits: Memory, places: Memory) -> Value:
    """Each lane's place of its least score. Gives the lanes in which that is within the limit."""
    least, place = Variable(full(math.inf, F32, PANEL_32)), Variable(full(0, I32, PANEL_32))
    for row in loop(0, count):
        score = scores.load(row * PANEL_32, PANEL_32)
        place.value = where(score < least.value, row, place.value)
        least.value = minimum(score, least.value)
    places.store(0, place.value)
    return ((least.value <= limits.load(0, PANEL_32)) & (least.value < math.inf)).bits()


@kernel
def _take_best_first(
    job: Job, term: Term, frame: Frame, raw: tuple[Array, Array], codes: Any, heaps: Heaps
) -> None:
    """`_sweep_codes` for empty heaps, which in the rows' own order would fill and refill."""
    queries, rows = raw
    limits, places = scratch(job, PANEL_32, np.float32), scratch(job, PANEL_32, np.int32)
    scores = scratch(job, len(codes[1]) * PANEL_32, np.float32)
    for task in job:
        top = task * PANEL_32
        for lane in range(PANEL_32):
            limits[lane] = math.inf if top + lane < len(queries) else -math.inf
        _store_scores(codes, top, len(rows), scores)
        lanes = _least_scores(scores, len(rows), limits, places)
        while lanes:
            lane = first_lane(lanes)
            query, row = top + lane, places[lane] + 0
            offer(heaps, query, pair_total(term, queries, query, rows, row), row)
            limits[lane] = _limit(frame, codes[0], query, heaps.totals[query, 0])
            scores[row * PANEL_32 + lane] = math.inf
            lanes = lanes & lanes - 1 or _least_scores(scores, len(rows), limits, places)


class Screen:
    """The codes of some rows, for queries of magnitude up to `largest`."""

    def __init__(self, problem: Problem, largest: float, is_kept: bool = False) -> None:
        """Unless they are kept, the rows are coded a slab at a time."""
        self._rows = Points(problem.B)
        self.frame = frame_for(self._rows.central_row(), largest, problem.term.scales)
        self._codes = encode(self._rows, self.frame) if is_kept else None

    def codes(self, slab: slice) -> Array:
        """The slab starts a panel."""
        if self._codes is None:
            return encode(self._rows.span(slab.start, slab.stop), self.frame)
        return self._codes[slab.start : -(-slab.stop // PANEL_32) * PANEL_32]


def search_screened(
    problem: Problem, heaps: Heaps, progress: Progress, screen: Screen | None = None
) -> None:
    """The `Squared` term: only the rows that pass the screen are measured."""
    term, rows, width = problem.term, problem.B, problem.B.shape[1]
    screen = screen or Screen(problem, problem.largest)
    frame, size = screen.frame, max(256, _SLAB_BYTES // (2 * width + 8) // PANEL_32 * PANEL_32)
    query_codes = encode(Points(problem.A), frame)
    for slab in _slabs(len(rows), size, progress):
        raw, codes = (problem.A, rows[slab]), (query_codes, screen.codes(slab))
        cost = len(query_codes) * len(codes[1]) * (width + 10) / 200
        tasks = len(query_codes) // PANEL_32
        if slab.start == 0 and width >= _LEAST_RANKED + 16 * heaps.rows.shape[1]:
            _take_best_first(tasks, 2 * cost, term, frame, raw, codes, heaps)
        else:
            _sweep_codes(tasks, cost, term, frame, raw, codes, slab.start, heaps)


@kernel
def _keep_nearest(job: Job, strip: Array, top: int, base: int, heaps: Heaps) -> None:
    for row in job:
        limit = heaps.totals[top + row, 0]
        for column in range(strip.shape[1]):
            if strip[row, column] <= limit:
                offer(heaps, top + row, strip[row, column], base + column)
                limit = heaps.totals[top + row, 0]


def search_strips(problem: Problem, heaps: Heaps, progress: Progress) -> None:
    """Any problem, from strips of its matrix. The heaps get finished distances."""
    n_queries, n_rows = len(problem.A), len(problem.B)
    height = min(n_queries, max(256, _STRIP_ITEMS // n_rows))
    for slab in _slabs(n_rows, _STRIP_ITEMS // height, progress):
        for queries in _slabs(n_queries, height):
            strip = np.empty((queries.stop - queries.start, slab.stop - slab.start))
            problem.fill(queries, slab, strip)
            if isinstance(problem, Custom) and np.isnan(strip).any():
                query, row = np.argwhere(np.isnan(strip))[0] + (queries.start, slab.start)
                raise ValueError(f"the metric gave NaN for query {query} and row {row} of X")
            _keep_nearest(len(strip), strip.size / 3, strip, queries.start, slab.start, heaps)
