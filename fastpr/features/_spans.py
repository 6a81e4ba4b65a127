"""Each class's range and mean by feature, and the runs of rows that kernels read to find them.

A run is some rows of one class. A task copies its columns out one at a time, so that vectors are
full however few features there are.
"""

from typing import NamedTuple

import numpy as np

from fastpr._core.blocks import Block, Source
from fastpr._core.checks import Array, frozen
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


def runs_of(block: Block, n_classes: int) -> Runs:
    """Rows are of class 0 if the block has no targets."""
    if block.state is not None:
        return block.state
    points = block.points
    if block.targets is None:
        rows, counts = np.arange(points.n_rows), np.array([points.n_rows])
    else:
        rows = block.targets.astype(np.min_scalar_type(n_classes)).argsort(kind="stable")
        counts = np.bincount(block.targets)
    classes = np.arange(len(counts)).repeat(-(-counts // RUN_ROWS))
    places = np.arange(len(classes)) - classes.searchsorted(classes)
    starts = (counts.cumsum() - counts)[classes] + places * RUN_ROWS
    runs = Runs(
        frozen(points.values),
        float(points.gains[0]) if len(points.gains) else 1.0,
        points.index[rows] if len(points.index) else rows,
        np.append(starts, len(rows)),
        classes,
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
    measures, zeros = np.empty((len(runs.classes), width, 3)), np.zeros((n_classes, width))
    spans = Spans(np.zeros((n_classes, 1)), zeros + _FAR, zeros - _FAR, zeros)
    _measure_runs(runs.n_tasks, len(runs.rows) * width, runs, measures)
    _pool_runs(1, 0, runs, measures, spans)
    return spans


def merge_spans(a: Spans, b: Spans) -> Spans:
    lows = np.minimum(a.lows, b.lows)
    sums = (a.sums + a.counts * (a.lows - lows)) + (b.sums + b.counts * (b.lows - lows))
    return Spans(a.counts + b.counts, lows, np.maximum(a.highs, b.highs), sums)


def class_spans(source: Source, n_classes: int) -> Spans:
    return source.reduce(_block_spans, merge_spans, n_classes)
