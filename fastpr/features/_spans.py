"""Each class's range and mean by feature, and the runs of rows that kernels read to find them.

A run is some rows of one class. A task copies its columns out one at a time, so that vectors are
full however few features there are.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.blocks import Block, Source
from fastpr._core.checks import Array, frozen
from fastpr._core.data import Data
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.simd import (
    F64,
    Memory,
    Value,
    Variable,
    full,
    maximum,
    minimum,
    strips,
    traced,
    where,
)
from fastpr._core.target import PANEL_64

RUN_ROWS = 512  # a cache line of each stays in the first-level cache
_TASK_COLUMNS = 32
_FAR = 1e300  # beyond any point, and finite, so that zero times it is zero


class Runs(NamedTuple):
    values: Array
    scale: float
    rows: Array  # of `values`, by class
    starts: Array  # of each run in `rows`, and then the end
    classes: Array  # of each run

    @property
    def n_tasks(self) -> int:
        return len(self.classes) * -(-self.values.shape[1] // _TASK_COLUMNS)


@kernel
def _sort_into_runs(job: Job, labels: Array, n_classes: int, rows: Array, table: Array) -> None:
    """`table` gets the runs' starts in one row and their classes in another, and then how many."""
    places = scratch(job, n_classes, np.int64)
    for _ in job:
        for label in range(n_classes):
            places[label] = 0 if len(labels) else len(rows)
        for row in range(len(labels)):
            places[labels[row]] += 1
        start = count = 0
        for label in range(n_classes):
            stop, places[label] = start + places[label], start
            for first in range(start, stop, RUN_ROWS):
                table[0, count], table[1, count], count = first, label, count + 1
            start = stop
        table[0, count], table[-1, -1] = len(rows), count
        for row in range(len(rows)):
            if len(labels):
                rows[places[labels[row]]] = row
                places[labels[row]] += 1
            else:
                rows[row] = row


def runs_of(block: Block, n_classes: int) -> Runs:
    """If the block has no targets, there is one class."""
    if block.state is not None:
        return block.state
    points, rows = block.points, np.empty(block.points.n_rows, np.int64)
    table = np.empty((2, n_classes + len(rows) // RUN_ROWS + 1), np.int64)
    _sort_into_runs(1, 0, block.labels(n_classes), n_classes, rows, table)
    count = table.item(-1)
    runs = Runs(
        frozen(points.values),
        float(points.gains[0]) if len(points.gains) else 1.0,
        points.index[rows] if len(points.index) else rows,
        table[0, : count + 1],
        table[1, :count],
    )
    block.state = runs if block.is_resident else None
    return runs


@helper
def task_columns(runs: Runs, task: int) -> tuple[int, int, int]:
    """A task's run, and the start and stop of its columns."""
    width = runs.values.shape[1]
    run, strip = divmod(task, -(-width // _TASK_COLUMNS))
    return run, strip * _TASK_COLUMNS, min((strip + 1) * _TASK_COLUMNS, width)


@helper
def copy_column(runs: Runs, run: int, column: int, out: Array) -> int:
    """Fill the start of `out` with the values of the run, and count them."""
    rows = runs.rows[runs.starts[run] : runs.starts[run + 1]]
    for at in range(len(rows)):  # unsigned, which spares the test for a negative index
        out[at] = runs.values[np.uint64(rows[at]), np.uint64(column)] * runs.scale
    return len(rows)


def masked(values: Value, mask: Value | None, other: Value | float) -> Value:
    return values if mask is None else where(mask, values, other)


class Spans(NamedTuple):
    """By class and feature. Sums are from the lows, so that no offset cancels digits."""

    counts: Array  # one column
    lows: Array
    highs: Array
    sums: Array


@traced()
def _measure_column(values: Memory, out: Memory) -> None:
    lows, highs = (Variable(full(values[0], F64, PANEL_64)) for _ in range(2))
    for at, mask in strips(values.size, PANEL_64):
        some = masked(values.load(at, PANEL_64, mask), mask, values[0])
        lows.value, highs.value = minimum(some, lows.value), maximum(some, highs.value)
    low, total = lows.value.fold(minimum), Variable(full(0, F64, PANEL_64))
    for at, mask in strips(values.size, PANEL_64):
        total.value += masked(values.load(at, PANEL_64, mask) - low, mask, 0)
    out[0], out[1], out[2] = low, highs.value.fold(maximum), total.value.sum()


@kernel
def _measure_runs(job: Job, runs: Runs, out: Array) -> None:
    buffer = scratch(job, RUN_ROWS, np.float64)
    for task in job:
        run, start, stop = task_columns(runs, task)
        for column in range(start, stop):
            _measure_column(buffer[: copy_column(runs, run, column, buffer)], out[run, column])


@kernel
def _pool_runs(job: Job, runs: Runs, measures: Array, out: Spans) -> None:
    for _ in job:
        for label in range(len(out.lows)):
            out.counts[label, 0] = 0
            for column in range(measures.shape[1]):
                out.lows[label, column], out.highs[label, column] = _FAR, -_FAR
                out.sums[label, column] = 0
        for run, label in enumerate(runs.classes):
            count, before = runs.starts[run + 1] - runs.starts[run], out.counts[label, 0]
            for column in range(measures.shape[1]):
                own, old = measures[run, column], out.lows[label, column]
                out.lows[label, column] = low = min(old, own[0])
                out.highs[label, column] = max(out.highs[label, column], own[1])
                out.sums[label, column] += own[2] + count * (own[0] - low) + before * (old - low)
            out.counts[label, 0] += count


def _block_spans(block: Block, n_classes: int) -> Spans:
    runs, width = runs_of(block, n_classes), block.points.n_features
    measures, parts = np.empty((len(runs.classes), width, 3)), np.empty((3, n_classes, width))
    spans = Spans(np.empty((n_classes, 1)), parts[0], parts[1], parts[2])
    _measure_runs(runs.n_tasks, len(runs.rows) * width, runs, measures)
    _pool_runs(1, 0, runs, measures, spans)
    return spans


def merge_spans(a: Spans, b: Spans) -> Spans:
    lows = np.minimum(a.lows, b.lows)
    sums = (a.sums + a.counts * (a.lows - lows)) + (b.sums + b.counts * (b.lows - lows))
    return Spans(a.counts + b.counts, lows, np.maximum(a.highs, b.highs), sums)


@contextlib.contextmanager
def opened(rows: Any, codes: Any = None) -> Iterator[Data]:
    """Rows from `as_rows`, for passes that keep their runs."""
    data = Data(rows, targets=codes, finds_origin=True)
    if not data.n_rows:
        raise ValueError("X has no rows, or all are masked")
    try:
        yield data
    finally:
        data.source.drop_state()


def class_spans(source: Source, n_classes: int) -> Spans:
    return source.reduce(_block_spans, merge_spans, n_classes)
