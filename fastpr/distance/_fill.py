"""Writes a term's distances into a full or condensed matrix, in O(rows x columns x features).

The rows of B go in the lanes, so that each register of results is a run of one output row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.progress import Progress
from fastpr._core.simd import (
    F64,
    I32,
    Field,
    Memory,
    Value,
    iota,
    minimum,
    register_lanes,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, PANEL_32, PANEL_BYTES
from fastpr._core.terms import Power, Product, Term, inner_term
from fastpr._core.tile import (
    finished,
    pack_rows,
    pair_total,
    panel_size,
    panel_tile,
    row_starts,
)
from fastpr.distance._words import as_words

_PACKED_BYTES = 1 << 18  # of B at a time: it stays in the second-level cache
_TASK_COST = 20e6  # nanoseconds


class Grid(NamedTuple):
    """The output's layout, and the rows and columns that one task fills."""

    condensed: Field
    rows: Field
    columns: Field


def grid_for(n_rows: int, n_columns: int, condensed: bool, pair_cost: float) -> tuple[Grid, int]:
    """The grid and its number of tasks.

    Tasks are tall, to repay packing B, and wide, so that threads touch different pages.
    """
    pairs = min(_TASK_COST / pair_cost, max(n_rows * n_columns / 32, 10e3 / pair_cost))
    rows = max(pairs / n_columns, min(512, math.sqrt(pairs)))
    rows = math.ceil(min(rows, n_rows) / COLUMNS) * COLUMNS
    across = math.ceil(n_columns * min(rows, n_rows) / pairs)
    columns = math.ceil(n_columns / across / PANEL_32) * PANEL_32
    return Grid(condensed, rows, columns), -(-n_rows // rows) * -(-n_columns // columns)


@helper
def task_area(grid: Grid, task: int, n_rows: int, n_columns: int) -> tuple[int, int, int, int]:
    """Top, bottom, left and right."""
    across = (n_columns + grid.columns - 1) // grid.columns
    top, left = task // across * grid.rows, task % across * grid.columns
    right = min(left + grid.columns, n_columns)
    return top, min(top + grid.rows, n_rows), first_column(grid, top, left), right


@helper
def first_column(grid: Grid, row: int, left: int) -> int:
    return max(left, row + 1) if grid.condensed else left


def _place(grid: Grid, row: Value, column: Value, n_columns: Value) -> Value:
    return row * n_columns + column - where(grid.condensed, ((row + 1) * (row + 2)) >> 1, 0)


place_of = traced(types.int64)(_place)


@traced()
def _store_tile(
    term: Term,
    grid: Grid,
    operands: tuple[Memory, Memory, Memory],
    at: Value,
    area: tuple[Value, Value, Value, Value],
    out: Memory,
) -> None:
    (A, B, panels), (top, bottom, left, right) = operands, area
    lanes = 2 * register_lanes(panels.element)
    totals = panel_tile(term, panels, at, lanes, A, row_starts(A, top, bottom))
    whole = ~(grid.condensed & (left < top + COLUMNS)) & (left + lanes <= right)
    for offset, total in enumerate(totals):
        row = top + offset
        with when(row < bottom):
            distances = term.finish(total.astype(F64) if out.element == F64 else total)
            place = _place(grid, row, left, B.shape[0])
            with when(whole):
                out.store(place, distances)
            with when(~whole):
                lane = iota(I32, lanes)
                beyond_diagonal = lane > where(grid.condensed & (row >= left), row - left, -1)
                out.store(place, distances, beyond_diagonal & (lane < minimum(right - left, lanes)))


@kernel
def fill_tiles(
    job: Job, term: Term, grid: Grid, A: Array, B: Array, like: Array, out: Array
) -> None:
    """Computes in the type of the array `like`."""
    width, lanes = A.shape[1], PANEL_BYTES // like.itemsize
    batch = min(max(1, _PACKED_BYTES // (width * PANEL_BYTES)) * lanes, grid.columns)
    panels = scratch(job, panel_size(width, lanes) + (batch - lanes) * width, like.dtype)
    for task in job:
        top, bottom, left, right = task_area(grid, task, len(A), len(B))
        for first in range(left, right, batch):
            stop = min(first + batch, right)
            for column in range(first, stop, lanes):
                pack_rows(B, column, stop, panels, (column - first) * width)
            for row in range(top, bottom, COLUMNS):
                for column in range(first, stop, lanes):
                    if not grid.condensed or column + lanes > row:
                        at, area = (column - first) * width, (row, bottom, column, stop)
                        _store_tile(term, grid, (A, B, panels), at, area, out)


@kernel
def _fill_pairs(job: Job, term: Term, grid: Grid, A: Array, B: Array, out: Array) -> None:
    for task in job:
        top, bottom, left, right = task_area(grid, task, len(A), len(B))
        for column in range(left, right):
            for row in range(top, min(bottom, column) if grid.condensed else bottom):
                out[place_of(grid, row, column, len(B))] = finished(
                    term, pair_total(term, A, row, B, column)
                )


def term_cost(term: Term, width: int) -> float:
    """Roughly the nanoseconds that one float64 pair takes in a tile."""
    return 0.4 + width * (0.8 if isinstance(inner_term(term), Power) else 0.03)


def goes_by_pairs(n_rows: int, n_columns: int, width: int) -> bool:
    """With so few rows most of a tile would be padding, and a panel would outweigh the input."""
    return width >= 32 and (n_rows <= 2 or n_columns <= 4)


def fill(
    term: Term,
    A: Array,
    B: Array,
    precision: np.dtype[Any],
    out: Array,
    progress: Progress = None,
) -> None:
    """Fill the C-ordered `out`, which is condensed if it has one dimension."""
    if not out.size:
        return
    if worded := as_words(term, A, B):
        (term, A, B), precision = worded, worded[1].dtype
    condensed, width = out.ndim == 1, A.shape[1]
    if len(B) == 1:  # a column has the layout of a row
        A, B = B, A
    by_pairs = goes_by_pairs(len(A), len(B), width) and not isinstance(term, Product)
    pair_cost = term_cost(term, width) * max(1, COLUMNS / len(A))
    grid, tasks = grid_for(len(A), len(B), condensed, pair_cost)
    cost, flat = out.size * pair_cost, out.reshape(-1)
    if by_pairs:
        _fill_pairs(tasks, cost, term, grid, A, B, flat, progress=progress)
    else:
        fill_tiles(tasks, cost, term, grid, A, B, np.empty(0, precision), flat, progress=progress)
