"""Finds each query's cheapest other point under a rule: on a tree, on the screen, or by strips.

A finder's `search` takes ascending queries. `found` has one entry a point. It holds the cost to
beat, and gets the cheapest point, or `NO_ROW` if none beats it.
"""

import functools
import operator
from typing import NamedTuple, TypeAlias

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.kdtree import KDTree
from fastpr._core.launch import Job, scratch
from fastpr._core.neighbors import NO_ROW, Heaps, first_lane
from fastpr._core.points import Points
from fastpr._core.rules import Foreign, Rule, Weighted, cost_of, on_tree
from fastpr._core.screen import CodePanel, encode, frame_for, limit_offset, limit_slope
from fastpr._core.simd import F32, Field, Value, traced, when
from fastpr._core.target import COLUMNS, PANEL_32
from fastpr._core.tile import extended_pair, pair_total, row_strip
from fastpr._core.tree_search import search_by_rule
from fastpr.distance._groups import STRIP_ITEMS
from fastpr.distance._problem import Problem

_SLAB_WORDS = 1 << 16  # of codes: they stay in the second-level cache while queries pass over them
RESIDUE = 2.0**-51  # bounds two points' residues together, relative to their size
_TILE = (0,) * COLUMNS


class TreeFinder:
    """Points go by their place in the tree."""

    def __init__(self, problem: Problem, tree: KDTree) -> None:
        self._term, self.tree = problem.term, tree

    def search(self, rule: Weighted | Foreign, queries: Array, found: Heaps) -> None:
        search_by_rule(self._term, self.tree, on_tree(rule, self.tree), queries, found)


class Screened(NamedTuple):
    term: Field
    rows: Field
    frame: Field
    codes: Field
    values: Field  # the rule's in float32, padded like the codes
    residues: Field  # to add to the rows, or empty
    blur: Field  # the most that they move a distance, beyond what the frame's error covers


class Batch(NamedTuple):
    """A few queries, and the best that each has met."""

    queries: Field
    costs: Field
    rows: Field
    hits: Field


@traced(types.boolean)
def _screen_panel(
    space: Screened, rule: Rule, first: Value, batch: Batch, shape: tuple[Value, ...]
) -> Value:
    """Whether a panel may hold a better point. If so, `hits` gets each query's lanes."""
    width, queries = space.codes.shape[1], [batch.queries[i] for i in range(len(shape))]
    panel, values = CodePanel(space.codes, first * width, width), space.values.load(first, PANEL_32)
    offset, slope = limit_offset(panel.norms, space.frame, space.blur), limit_slope(space.frame)
    passes = [
        score - offset
        <= rule.allowance((batch.costs[i] * slope).astype(F32), space.values[query], values)
        for i, (query, score) in enumerate(
            zip(queries, panel.scores_of(space.codes, queries), strict=True)
        )
    ]
    found = functools.reduce(operator.or_, passes).any()
    with when(found):
        for i, lanes in enumerate(passes):
            batch.hits[i] = lanes.bits()
    return found


@traced(types.float64)
def _total_with_residues(space: Screened, query: Value, row: Value) -> Value:
    a, b = ((row_strip(space.rows, at), row_strip(space.residues, at)) for at in (query, row))
    return extended_pair(space.term, space.rows.shape[1], a, b)


@helper
def is_better(cost: float, row: int, best_cost: float, best_row: int, query: int) -> bool:
    """Ties go by the rows' exclusive or. That is symmetric, so tied points pair off."""
    return cost < best_cost or (
        cost == best_cost and best_row != NO_ROW and row ^ query < best_row ^ query
    )


@helper
def scan(
    space: Screened, rule: Rule, start: int, stop: int, batch: Batch, shape: tuple[int, ...]
) -> None:
    """Meet the points start..stop with `len(shape)` queries."""
    for first in range(start, stop, PANEL_32):
        if not _screen_panel(space, rule, first, batch, shape):
            continue
        for i in range(len(shape)):
            query, lanes = batch.queries[i], batch.hits[i]
            while lanes:
                row = first + first_lane(lanes)
                lanes &= lanes - 1
                if row == query or row >= len(space.rows):
                    continue
                if len(space.residues):
                    total = _total_with_residues(space, query, row)
                else:
                    total = pair_total(space.term, space.rows, query, space.rows, row)
                cost = cost_of(rule, total, query, row)
                if is_better(cost, row, batch.costs[i], batch.rows[i], query):
                    batch.costs[i], batch.rows[i] = cost, row


@kernel
def _sweep(job: Job, space: Screened, rule: Rule, queries: Array, size: int, found: Heaps) -> None:
    ids = scratch(job, size, np.int64)
    rows = scratch(job, size, np.int64)
    hits = scratch(job, COLUMNS, np.int64)
    costs = scratch(job, size, np.float64)
    slab = max(1, _SLAB_WORDS // (space.codes.shape[1] * PANEL_32)) * PANEL_32
    for task in job:
        count = min(size, len(queries) - task * size)
        for i in range(size):
            ids[i] = queries[task * size + min(i, count - 1)]
            costs[i], rows[i] = found.totals[ids[i], 0], NO_ROW
        for start in range(0, len(space.rows), slab):
            for i in range(0, count, COLUMNS):
                batch = Batch(ids[i:], costs[i:], rows[i:], hits)
                scan(space, rule, start, min(start + slab, len(space.rows)), batch, _TILE)
        for i in range(count):
            found.totals[ids[i], 0], found.rows[ids[i], 0] = costs[i], rows[i]


class ScreenFinder:
    """For the `Squared` term. float32 must hold the rule's labels, or its values to 1e-7."""

    def __init__(self, problem: Problem) -> None:
        points = Points(problem.B)
        frame = frame_for(points.central_row(), problem.largest, problem.term.scales)
        codes = encode(points, frame)
        values = np.zeros(len(codes), np.float32)
        self.space = Screened(problem.term, problem.B, frame, codes, values, np.empty((0, 0)), 0.0)

    def add_residues(self, residues: Array) -> None:
        """From now on, each row stands for itself plus its residues."""
        blur = RESIDUE * float(np.abs(self.space.frame.origin).sum())
        self.space = self.space._replace(residues=residues, blur=blur)

    def search(self, rule: Weighted | Foreign, queries: Array, found: Heaps) -> None:
        self.space.values[: len(rule.values)] = rule.values
        query_cost = self.space.codes.size / 80
        size = max(1, int(min(len(queries) / 8, 64, 50e6 / query_cost)) // COLUMNS) * COLUMNS
        _sweep(
            -(-len(queries) // size),
            len(queries) * query_cost,
            self.space,
            rule,
            queries,
            size,
            found,
        )


@kernel
def _keep_cheapest(
    job: Job, rule: Rule, strip: Array, queries: Array, left: int, found: Heaps
) -> None:
    for task in job:
        query = queries[task]
        best, row = found.totals[query, 0], found.rows[query, 0]
        for column in range(strip.shape[1]):
            cost = cost_of(rule, strip[task, column], query, left + column)
            if cost < best and left + column != query:
                best, row = cost, left + column
        found.totals[query, 0], found.rows[query, 0] = best, row


class StripFinder:
    """For any problem. Costs are of finished distances."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def search(self, rule: Weighted | Foreign, queries: Array, found: Heaps) -> None:
        B = self._problem.B
        found.rows[queries] = NO_ROW
        for top in range(0, len(queries), 256):
            some = queries[top : top + 256]
            problem, size = self._problem.between(B[some], B), STRIP_ITEMS // 4 // len(some)
            for left in range(0, len(B), size):
                strip = np.empty((len(some), min(size, len(B) - left)))
                problem.fill(slice(None), slice(left, left + size), strip)
                _keep_cheapest(len(some), strip.size / 2, rule, strip, some, left, found)


Finder: TypeAlias = TreeFinder | ScreenFinder | StripFinder
