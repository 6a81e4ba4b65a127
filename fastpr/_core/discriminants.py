"""Linear and quadratic functions of each row, and the classes or posteriors that they give.

Rows sit in the lanes, so the reductions over classes are plain vector code. A centre is taken from
each value before any product, so no offset cancels digits.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    finite_extent,
    frozen,
    single_pass_type,
    storage_type,
)
from fastpr._core.data import is_dask
from fastpr._core.integers import less_origin
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import require_memory
from fastpr._core.panels import load_panel, store_panel
from fastpr._core.pool import worker_count
from fastpr._core.shear_tile import Shear
from fastpr._core.simd import (
    BOOL,
    F64,
    I64,
    Field,
    Memory,
    Operand,
    Value,
    Variable,
    bit_width,
    full,
    iota,
    loop,
    minimum,
    muladd,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, LANES_64, PANEL_32, PANEL_64, PANEL_BYTES
from fastpr._core.terms import Product
from fastpr._core.tile import lane_sums, panel_lanes, panel_size, read_block_ahead, row_starts, tile
from fastpr._core.vmath import exp, log

VALUES, LABELS, POSTERIORS, LOG_POSTERIORS = range(4)
_TASK_COST, _BATCH_ITEMS, _CACHED_ITEMS = 100e3, 1 << 17, 1 << 19
_FEW_OUTPUTS, AXES_AT_ONCE = 6, 4


def _products(
    panel: Memory,
    width: Value,
    centre: Callable[[Value], Operand],
    rows: Memory,
    starts: list[Value],
) -> list[Value]:
    lanes = panel_lanes(panel)
    return tile(
        Product(),
        width,
        lambda feature: panel.load(feature * lanes, lanes) - centre(feature),
        lambda feature, _: (rows[start + feature] for start in starts),
        [full(0, panel.element, lanes)] * len(starts),
    )


class Linear(NamedTuple):
    """weights (x - centre) + constants."""

    centre: Field
    weights: Field  # (outputs, features)
    constants: Field

    def evaluate(self, panel: Memory, out: Memory) -> None:
        (count, width), lanes = self.weights.shape, panel_lanes(panel)

        def groups() -> Iterator[tuple[Value, int]]:
            done = count - where(count % COLUMNS > 2, 0, count % COLUMNS)
            yield from ((first, COLUMNS) for first in loop(0, done, COLUMNS))
            with when(done < count):
                yield done, 2

        for first, size in groups():
            rows = [minimum(first + offset, count - 1) for offset in range(size)]
            starts = [row * width for row in rows]
            totals = _products(panel, width, self.centre.__getitem__, self.weights, starts)
            for row, total in zip(rows, totals, strict=True):
                out.store(row * lanes, total + self.constants[row])

    def evaluate_rows(
        self, rows: Memory, start_of: Callable[[Operand], Value], out: Memory
    ) -> None:
        """A panel's worth of rows, with their features in the lanes, for two outputs at a time."""
        count, width = self.weights.shape

        def groups() -> Iterator[list[Value]]:
            yield from ([first, first + 1] for first in loop(0, count - 1, 2))
            with when((count % 2).equals(1)):
                yield [count - 1]

        for top in loop(0, PANEL_64, LANES_64):
            starts = [start_of(top + row) for row in range(LANES_64)]
            for outputs in groups():
                totals = [[Variable(full(0, F64, LANES_64)) for _ in starts] for _ in outputs]
                for at, mask in strips(width, LANES_64):
                    with when(outputs[0].equals(0) & (rows.size > _CACHED_ITEMS)):
                        read_block_ahead(rows, starts[0], at)
                    centre = self.centre.load(at, LANES_64, mask)
                    slopes = [
                        self.weights.load(own * width + at, LANES_64, mask) for own in outputs
                    ]
                    for start, *pair in zip(starts, *totals, strict=True):
                        gap = rows.load(start + at, LANES_64, mask).astype(F64) - centre
                        for slope, total in zip(slopes, pair, strict=True):
                            total.value = muladd(gap, slope, total.value)
                for own, parts in zip(outputs, totals, strict=True):
                    sums = lane_sums([part.value for part in parts])
                    out.store(own * PANEL_64 + top, sums + self.constants[own])


class Quadratic(NamedTuple):
    """constants - |weights (x - centre)|^2 / 2, for each class."""

    centre: Field  # (classes, features)
    weights: (
        Field  # (classes, rows, features): lower triangles, with zero rows up to a multiple of 8
    )
    constants: Field

    def evaluate(self, panel: Memory, out: Memory) -> None:
        (count, height, width), lanes = self.weights.shape, panel_lanes(panel)
        for label in loop(0, count):
            squares = Variable(full(0, panel.element, lanes))
            centre = functools.partial(lambda start, at: self.centre[start + at], label * width)
            for top in loop(0, height, COLUMNS):
                starts = [(label * height + top + row) * width for row in range(COLUMNS)]
                reach = minimum(top + COLUMNS, width)
                for total in _products(panel, reach, centre, self.weights, starts):
                    squares.value = muladd(total, total, squares.value)
            out.store(label * lanes, muladd(squares.value, -0.5, self.constants[label]))


class Diagonal(NamedTuple):
    """As `Quadratic`, with only the diagonals of the weights."""

    centre: Field
    weights: Field
    constants: Field

    def evaluate(self, panel: Memory, out: Memory) -> None:
        (count, width), lanes = self.weights.shape, panel_lanes(panel)
        for first in loop(0, count, 4):
            labels = [minimum(first + offset, count - 1) for offset in range(4)]
            totals = [Variable(full(0, panel.element, lanes)) for _ in labels]
            for feature in loop(0, width):
                values = panel.load(feature * lanes, lanes)
                for label, total in zip(labels, totals, strict=True):
                    at = label * width + feature
                    gap = (values - self.centre[at]) * self.weights[at]
                    total.value = muladd(gap, gap, total.value)
            for label, total in zip(labels, totals, strict=True):
                out.store(label * lanes, muladd(total.value, -0.5, self.constants[label]))


class Subspace(NamedTuple):
    """constants - (|gains z|^2 + |last gain r|^2) / 2, for z along some axes and r across them."""

    centre: Field
    weights: Field  # orthonormal rows, and rows of zeros up to a multiple of `AXES_AT_ONCE`
    constants: Field  # (1,)
    gains: Field  # one for each row of the weights, and one more

    def evaluate(self, panel: Memory, out: Memory) -> None:
        """Each part is taken out of the panel, so that the rest keeps its digits, however small."""
        (count, width), lanes = self.weights.shape, panel_lanes(panel)
        squares = Variable(full(0, panel.element, lanes))

        def add_square(part: Value, gain: Value) -> None:
            squares.value = muladd(part * gain, part * gain, squares.value)

        for at in loop(0, width):
            panel.store(at * lanes, panel.load(at * lanes, lanes) - self.centre[at])
        for top in loop(0, count, AXES_AT_ONCE):
            starts = [(top + row) * width for row in range(AXES_AT_ONCE)]
            parts = _products(panel, width, lambda _: 0, self.weights, starts)
            for row, part in enumerate(parts):
                add_square(part, self.gains[top + row])
            for at in loop(0, width):
                rest = panel.load(at * lanes, lanes)
                for start, part in zip(starts, parts, strict=True):
                    rest = muladd(-part, self.weights[start + at], rest)
                panel.store(at * lanes, rest)
        for at in loop(0, width):
            add_square(panel.load(at * lanes, lanes), self.gains[count])
        out.store(0, muladd(squares.value, -0.5, self.constants[0]))


Model = Linear | Quadratic | Diagonal | Subspace | Shear


def _best(scores: Memory, count: Value) -> tuple[Value, Value, Value]:
    """The greatest score, its first place, and zero or else NaN if any score is NaN."""
    lanes = panel_lanes(scores)
    best, place = Variable(scores.load(0, lanes)), Variable(full(0, I64, lanes))
    probe = Variable(full(0, scores.element, lanes))
    for label in loop(0, count):
        score = scores.load(label * lanes, lanes)
        probe.value += where(score < 0, 0, score * 0)
        place.value = where(score > best.value, label, place.value)
        best.value = where(score > best.value, score, best.value)
    return best.value, place.value, probe.value


def _normalise(scores: Memory, count: Value, best: Value, is_log: Value, out: Memory) -> None:
    lanes, total = best.lanes, Variable(best * 0)
    for at in loop(0, count * lanes, lanes):
        gap = scores.load(at, lanes) - best
        odds = exp(gap)
        total.value += odds
        scores.store(at, where(is_log, gap, odds))
    is_sure = (1 / total.value).astype(out.element).equals(1)  # then its logarithm agrees
    factor = where(is_log, 1, 1 / total.value)
    shift = where(is_log, where(is_sure, 0, -log(total.value)), 0)
    for at in loop(0, count * lanes, lanes):
        scores.store(at, muladd(scores.load(at, lanes), factor, shift))


@traced()
def _score_panel(model: Model, panel: Memory, scores: Memory) -> None:
    model.evaluate(panel, scores)


@traced(types.boolean)
def _score_in_place(model: Model, rows: Memory, span: tuple[Value, Value], scores: Memory) -> Value:
    """Gives whether it did. With few outputs, transposing the rows would outweigh the products."""
    if not isinstance(model, Linear) or scores.element != F64:
        return full(0, BOOL)
    count, width = model.weights.shape
    is_few = (count <= _FEW_OUTPUTS) & (width >= LANES_64 * ((count + 1) // 2))
    with when(is_few):
        model.evaluate_rows(rows, row_starts(rows, *span), scores)
    return is_few


@traced(types.boolean)
def _write_panel(
    count: Value, mode: Value, scores: Memory, span: tuple[Value, Value], outs: Any
) -> Value:
    """Gives whether the results are sound."""
    (first, stop), (out, labels), lanes = span, outs, panel_lanes(scores)
    probe = Variable(full(0, scores.element, lanes))
    with when(mode.equals(VALUES)):
        for at in loop(0, count * lanes, lanes):
            probe.value += scores.load(at, lanes).astype(out.element) * 0
    with when(mode.differs(VALUES)):
        best, place, probe.value = _best(scores, count)
        probe.value += best * 0
        with when(mode.equals(LABELS)):
            labels.store(first, place, iota(I64, lanes) < stop - first)
        with when(mode > LABELS):
            _normalise(scores, count, best, mode.equals(LOG_POSTERIORS), out)
    with when(mode.differs(LABELS)):
        store_panel(scores, first, stop, out)
    return ~(~probe.value.equals(0)).any()  # a mask is quicker to test than a sum of the lanes


@traced()
def _prefetch_rows(rows: Memory, first: Value, count: Value) -> None:
    for at in loop(0, minimum(count * rows.shape[1], 2048), 512 // bit_width(rows.element)):
        rows.read_ahead(first * rows.shape[1] + at)


@kernel
def _evaluate(
    job: Job, model: Model, mode: int, rows: Array, task_rows: int, outs: Any, failed: Array
) -> None:
    lanes = PANEL_BYTES // model.weights.itemsize
    panel = scratch(job, panel_size(rows.shape[1], lanes), model.weights.dtype)
    scores = scratch(job, panel_size(len(model.constants), lanes), model.weights.dtype)
    for task in job:
        stop = min((task + 1) * task_rows, len(rows))
        for first in range(task * task_rows, stop, lanes):
            if not _score_in_place(model, rows, (first, stop), scores):
                _prefetch_rows(rows, first + lanes, lanes)
                load_panel(rows, first, stop, panel)
                _score_panel(model, panel, scores)
            if not _write_panel(len(model.constants), mode, scores, (first, stop), outs):
                failed[0] = True


def linear(centre: Array, weights: Array, constants: Any = 0.0, dtype: Any = FLOAT64) -> Linear:
    """A model that computes in `dtype`. What rounding takes from the centre is put back."""
    near = centre.astype(dtype, copy=False)
    if centre.dtype != dtype:
        constants = constants + np.einsum("ij,j->i", weights, near - centre)
    return Linear(near, weights.astype(dtype, copy=False), np.full(len(weights), constants, dtype))


def evaluate(
    model: Model,
    rows: Any,
    mode: int = VALUES,
    dtype: Any = FLOAT64,
    origin: Array | None = None,
    start: int = 0,
) -> Any:
    """For rows from `whole_rows`, less any `origin`. Dask rows give a lazy result.

    An error numbers the rows from `start`.
    """
    count, width = len(model.constants), rows.shape[1]
    expected = (model.centre if isinstance(model, Shear) else model.weights).shape[-1]
    if not width == model.centre.shape[-1] == expected:
        raise ValueError(f"X has {width} features, but the model has {expected}")
    if is_dask(rows):
        from fastpr._core.dask_arrays import map_rows

        work = functools.partial(evaluate, model, mode=mode, dtype=dtype, origin=origin)
        return map_rows(work, rows, *((None, np.intp) if mode == LABELS else (count, dtype)))
    n_rows, n_labels = (0, len(rows)) if mode == LABELS else (len(rows), 0)
    require_memory(n_rows * count * np.dtype(dtype).itemsize, "the result", "Pass fewer rows.")
    out, labels, failed = np.empty((n_rows, count), dtype), np.empty(n_labels, np.intp), np.zeros(1)
    operations = model.weights.size * (8 if isinstance(model, Shear) else 1)
    row_cost = 1 + (operations + 12 * (width + count)) / 60
    task_rows = math.ceil(_TASK_COST / row_cost / PANEL_32) * PANEL_32
    stored = single_pass_type(rows) if isinstance(model, Linear) else storage_type(rows)
    stored = stored if origin is None else FLOAT64
    is_ready = origin is None and rows.dtype == stored and rows.flags.c_contiguous
    size = max(
        1, len(rows) if is_ready else max(2 * task_rows, _BATCH_ITEMS // width) * worker_count()
    )
    model = type(model)(*map(frozen, map(np.ascontiguousarray, model)))
    for top in range(0, len(rows), size):
        part = as_floats(less_origin(rows[top : top + size], origin), stored, "X")
        outs, tasks = (out[top : top + size], labels[top : top + size]), -(-len(part) // task_rows)
        _evaluate(tasks, len(part) * row_cost, model, mode, part, task_rows, outs, failed)
        if failed[0]:
            numbers = range(start + top, start + top + size)
            finite_extent(as_floats(part, storage_type(part), "X"), "X", numbers)
            raise OverflowError(
                "overflow: X has a row so far from the training data that its result is too "
                f"large for {np.dtype(dtype)}. If a huge value marks missing data, drop those rows"
            )
    return labels if mode == LABELS else out
