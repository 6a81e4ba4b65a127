"""The forward and backward passes over a chunk of rows, as matrix products on tiles."""

from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.simd import (
    Memory,
    Value,
    Variable,
    bit_width,
    full,
    loop,
    minimum,
    register_lanes,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS
from fastpr._core.terms import Product
from fastpr._core.tile import tile
from fastpr.neural._activations import activate, differentiate
from fastpr.neural._layout import CHUNK_ROWS, PRELU, Layer, Layout, Net, layer_at

_AHEAD = 4  # shuffled rows are fetched this many turns early
NO_ORDER = np.empty(0, np.int64)


@traced()
def _multiply_tiles(a: Memory, b: Memory, out: Memory, steps: Any, shape: Any, adds: Value) -> None:
    (row_step, inner_step, stride), (height, depth, width) = steps, shape
    lanes = register_lanes(out.element)
    wide = width - width % (2 * lanes)

    def block(top: Value, left: Value, size: int) -> None:
        starts = [(top + row) * row_step for row in range(COLUMNS)]
        totals = tile(
            Product(),
            depth,
            lambda inner: b.load(inner * stride + left, size),
            lambda inner, _: (a[start + inner * inner_step] for start in starts),
            [full(0, out.element, size)] * COLUMNS,
        )
        places = [(top + row) * stride + left for row in range(COLUMNS)]
        with when(adds):
            for place, total in zip(places, totals, strict=True):
                out.store(place, out.load(place, size) + total)
        with when(~adds):
            for place, total in zip(places, totals, strict=True):
                out.store(place, total)

    for start, stop, size in (0, wide, 2 * lanes), (wide, width, lanes):
        for left in loop(start, stop, size):
            for top in loop(0, height, COLUMNS):
                block(top, left, size)


@helper
def _multiply(a: Array, b: Array, out: Array, steps: Any, shape: Any, adds: Any) -> None:
    """out = a b, for whole tiles of rows. `steps` are a's two strides, and then the others' one."""
    _multiply_tiles(a, b, out, steps, shape, adds > 0)


@traced()
def _take_rows(
    first: Layer, rows: Memory, order: Memory, top: Value, count: Value, work: Memory
) -> None:
    lanes, width = register_lanes(work.element), rows.shape[1]
    for place in loop(0, count):
        start = order.get(top + place, top + place) * width
        later = (
            order.get(minimum(top + place + _AHEAD, order.size - 1), top + place + _AHEAD) * width
        )
        for at in loop(0, width + 8, 512 // bit_width(rows.element)):
            rows.prefetch(later + at)
        for at, mask in strips(width, lanes):
            work.store(place * first.input_stride + at, rows.load(start + at, lanes, mask))
        work[place * first.input_stride + width] = 1


@helper
def forward(net: Net, rows: Array, order: Array, top: int, count: int, work: Array) -> None:
    """Of `count` rows from `top`, in `order` unless that is empty."""
    _take_rows(layer_at(net, 0), rows, order, top, count, work)
    for at in range(len(net.layers)):
        a = layer_at(net, at)
        steps, shape = (a.input_stride, np.int64(1), a.stride), (count, a.n_inputs + 1, a.n_sums)
        _multiply(
            work[a.inputs :], net.weights[a.weights :], work[a.sums :], steps, shape, np.int64(0)
        )
        activate(a, net.weights, work, count)


@helper
def backward(net: Net, count: int, work: Array, is_by_sums: bool) -> None:
    """From the last layer's deltas, which are by its outputs or its sums, to all the others."""
    for at in range(len(net.layers) - 1, -1, -1):
        a = layer_at(net, at)
        if at < len(net.layers) - 1 or not is_by_sums:
            differentiate(a, net.weights, work, count)
        if at:
            below = layer_at(net, at - 1)
            steps = a.stride, np.int64(1), below.stride
            shape = count, a.n_sums - a.padded + a.n_units, below.padded
            transposed = net.transposed[a.transposed :]
            _multiply(work[a.deltas :], transposed, work[below.deltas :], steps, shape, np.int64(0))


@traced()
def _add_slope_terms(a: Layer, work: Memory, count: Value, adds: Value, out: Memory) -> None:
    lanes = register_lanes(work.element)
    for at in loop(0, a.padded, lanes):
        total = Variable(where(adds > 0, out.load(a.slopes + at, lanes), 0))
        for row in loop(at, count * a.stride, a.stride):
            total.value += work.load(a.slope_terms + row, lanes)
        out.store(a.slopes + at, total.value)


@helper
def add_gradient(net: Net, count: int, work: Array, adds: int, out: Array) -> None:
    """Unless it `adds`, it overwrites."""
    for at in range(len(net.layers)):
        a = layer_at(net, at)
        steps, shape = (np.int64(1), a.input_stride, a.stride), (a.n_inputs + 1, count, a.n_sums)
        _multiply(work[a.inputs :], work[a.deltas :], out[a.weights :], steps, shape, adds)
        if a.kind == PRELU:
            _add_slope_terms(a, work, count, adds, out)


@traced()
def _give_rows(last: Layer, work: Memory, top: Value, count: Value, out: Memory) -> None:
    lanes, width = register_lanes(work.element), out.shape[1]
    for row in loop(0, count):
        for at, mask in strips(width, lanes):
            out.store(
                (top + row) * width + at,
                work.load(last.outputs + row * last.stride + at, lanes),
                mask,
            )


@kernel
def _predict(job: Job, net: Net, rows: Array, order: Array, sizes: Any, out: Array) -> None:
    work_size, task_rows = sizes
    work = scratch(job, work_size, out.dtype)
    for task in job:
        top = task * task_rows
        count = min(task_rows, len(out) - top)
        forward(net, rows, order, top, count, work)
        _give_rows(layer_at(net, len(net.layers) - 1), work, top, count, out)


def outputs(layout: Layout, weights: Array, rows: Array, order: Array = NO_ORDER) -> Array:
    """For all the rows, or those in `order`. Both arrays are of the layout's type."""
    out = np.empty((len(order) or len(rows), layout.layers[-1].n_units), layout.dtype)
    net, even_tasks = Net(layout.table, weights, weights[:0]), 2 * -(-len(out) // (2 * CHUNK_ROWS))
    task_rows = 8 * -(-len(out) // (8 * even_tasks)) if len(out) else 8  # equal, in whole tiles
    tasks, sizes = -(-len(out) // task_rows), (layout.work_size, task_rows)
    _predict(tasks, len(out) * layout.row_cost, net, rows, order, sizes, out)
    return out
