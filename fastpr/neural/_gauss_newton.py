"""J'J for Levenberg-Marquardt, summed a chunk of rows at a time, so that J is never held."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_zeros, require_memory
from fastpr._core.outer import PANEL_ITEMS, add_outer, band_count, outer_cost, padded, part_count
from fastpr._core.simd import Memory, Value, loop, traced, when
from fastpr._core.target import LANES_64, PANEL_64
from fastpr.neural._activations import Examples
from fastpr.neural._layout import CHUNK_ROWS, PRELU, Layer, Net, layer_at
from fastpr.neural._propagate import backward, forward
from fastpr.neural._trainer import Trainer


@traced()
def _write_layer(a: Layer, work: Memory, row: Value, out: Memory) -> None:
    """One row of J for the layer's parameters. Each run overwrites the padding of the last."""
    pieces = a.n_sums // a.padded
    for source in loop(0, a.n_inputs + 1):
        value = work[a.inputs + row * a.input_stride + source]
        for piece in loop(0, pieces):
            for at in loop(0, a.n_units, LANES_64):
                deltas = work.load(a.deltas + row * a.stride + piece * a.padded + at, LANES_64)
                out.store((source * pieces + piece) * a.n_units + at, deltas * value)
    with when(a.kind.equals(PRELU)):
        for at in loop(0, a.n_units, LANES_64):
            terms = work.load(a.slope_terms + row * a.stride + at, LANES_64)
            out.store((a.n_inputs + 1) * a.n_units + at, terms)


@traced()
def _into_panels(line: Memory, side: Value, row: Value, panels: Memory) -> None:
    for at in loop(0, side, PANEL_64):
        panels.store(at // PANEL_64 * PANEL_ITEMS + row * PANEL_64, line.load(at, PANEL_64))


@helper
def _pack_jacobian(net: Net, work: Array, count: int, line: Array, panels: Array) -> None:
    for row in range(count):
        start = 0
        for at in range(len(net.layers)):
            a = layer_at(net, at)
            _write_layer(a, work, row, line[start:])
            start += ((a.n_inputs + 1) * (a.n_sums // a.padded) + (a.kind == PRELU)) * a.n_units
        _into_panels(line, start, row, panels)


@kernel
def _sum_products(job: Job, net: Net, examples: Examples, sizes: Any, out: Array) -> None:
    (work_size, width, n_bands, start, stop), side = sizes, out.shape[1]
    work, line = scratch(job, work_size, np.float64), scratch(job, side + PANEL_64, np.float64)
    panels, last = (
        scratch(job, side // PANEL_64 * PANEL_ITEMS, np.float64),
        layer_at(net, len(net.layers) - 1),
    )
    for task in job:
        part, band = task // n_bands, task % n_bands
        end = start + (part + 1) * (stop - start) // len(out)
        for top in range(start + part * (stop - start) // len(out), end, CHUNK_ROWS):
            count = min(CHUNK_ROWS, end - top)
            forward(net, examples.rows, examples.order, top, count, work)
            for output in range(last.n_units):
                for row in range(count):
                    weight = (
                        examples.weights[examples.order[top + row]]
                        if len(examples.weights)
                        else 1.0
                    )
                    for unit in range(last.padded):
                        work[last.deltas + row * last.stride + unit] = math.sqrt(weight) * (
                            unit == output
                        )
                backward(net, count, work, count < 0)
                _pack_jacobian(net, work, count, line, panels)
                add_outer(panels, None, count, width, band, n_bands, out[part])


def prepare_products(trainer: Trainer) -> Callable[[], Array]:
    """A call that gives the lower triangle of J'J, at the weights that were last measured."""
    layout, n_rows = trainer.layout, len(trainer.examples.order)
    width, side = len(layout.places), padded(len(layout.places))
    require_memory(
        32 * side**2, f"solver='lm' with {width:,} weights", "Use solver='lbfgs' or 'adam'."
    )
    row_cost = outer_cost(layout.layers[-1].n_units, width)
    most = min(8, n_rows * row_cost / 30e3, n_rows * layout.layers[-1].n_units / width / 2)
    parts = part_count(most)
    size = max(parts * CHUNK_ROWS, int(400e6 / row_cost))  # a call, so that Ctrl-C is prompt
    cost, out = min(size, n_rows) * row_cost, aligned_zeros((parts, side, side))
    n_bands = band_count(width, cost, parts)
    spans = [
        (layout.work_size, width, n_bands, top, min(top + size, n_rows))
        for top in range(0, n_rows, size)
    ]
    calls = [
        _sum_products.prepare(parts * n_bands, cost, trainer.net, trainer.examples, span, out)
        for span in spans
    ]

    squares = out[:, :width, :width]

    def products() -> Array:
        out.fill(0)
        for call in calls:
            call()
        return squares[0].copy() if parts == 1 else squares.sum(axis=0)

    return products
