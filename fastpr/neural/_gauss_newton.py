"""J'J for Levenberg-Marquardt, summed a chunk of rows at a time, so that J is never held."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_zeros, require_memory
from fastpr._core.outer import PANEL_ITEMS, add_outer, band_count, outer_cost, padded, part_count
from fastpr._core.simd import I32, I64, Memory, Value, iota, loop, sqrt, traced, when, where
from fastpr._core.target import LANES_64, PANEL_64
from fastpr.neural._activations import Examples
from fastpr.neural._layout import CHUNK_ROWS, PRELU, Layer, Net, layer_at
from fastpr.neural._propagate import backward, forward
from fastpr.neural._trainer import Trainer

_LINES = 16  # rows of J that are written together


@traced()
def _write_layer(a: Layer, work: Memory, span: Any, start: Value, lines: Memory) -> None:
    """Some rows of J for the layer's parameters. Each run overwrites the padding of the last."""
    pieces, length = a.n_sums // a.padded, lines.size // _LINES

    def write(run: Value, terms: Value, inputs: Value | None) -> None:
        for at in loop(0, a.n_units, LANES_64):
            for row in loop(*span):
                line = work.load(terms + row * a.stride + at, LANES_64)
                line = line if inputs is None else line * work[inputs + row * a.input_stride]
                lines.store((row - span[0]) * length + start + run * a.n_units + at, line)

    for source in loop(0, a.n_inputs + 1):
        for piece in loop(0, pieces):
            write(source * pieces + piece, a.deltas + piece * a.padded, a.inputs + source)
    with when(a.kind.equals(PRELU)):
        write(a.n_inputs + 1, a.slope_terms, None)


@traced()
def _into_panels(lines: Memory, width: Value, span: Any, panels: Memory) -> None:
    for at in loop(0, width, PANEL_64):
        for row in loop(*span):
            line = lines.load(
                (row - span[0]) * (lines.size // _LINES) + at,
                PANEL_64,
                iota(I32, PANEL_64) < width - at,
            )
            panels.store(at // PANEL_64 * PANEL_ITEMS + row * PANEL_64, line)


@helper
def _pack_jacobian(net: Net, work: Array, count: int, lines: Array, panels: Array) -> None:
    for first in range(0, count, _LINES):
        span, start = (first, min(first + _LINES, count)), 0
        for at in range(len(net.layers)):
            a = layer_at(net, at)
            _write_layer(a, work, span, start, lines)
            start += ((a.n_inputs + 1) * (a.n_sums // a.padded) + (a.kind == PRELU)) * a.n_units
        _into_panels(lines, start, span, panels)


@traced()
def _seed_deltas(
    last: Layer, examples: Examples, top: Value, count: Value, output: Value, work: Memory
) -> None:
    """Each row's root weight for one output, and zero for the others."""
    for row in loop(0, count):
        root = sqrt(examples.weights.get(examples.order[top + row], 1))
        for at in loop(0, last.padded, LANES_64):
            is_own = iota(I64, LANES_64).equals(output - at)
            work.store(last.deltas + row * last.stride + at, where(is_own, root, 0))


@kernel
def _sum_products(job: Job, net: Net, examples: Examples, sizes: Any, out: Array) -> None:
    (work_size, width, n_bands, start, stop), side = sizes, out.shape[1]
    work = scratch(job, work_size, np.float64)
    lines = scratch(job, _LINES * (side + LANES_64), np.float64)
    panels = scratch(job, side // PANEL_64 * PANEL_ITEMS, np.float64)
    last = layer_at(net, len(net.layers) - 1)
    for task in job:
        part, band = task // n_bands, task % n_bands
        end = start + (part + 1) * (stop - start) // len(out)
        for top in range(start + part * (stop - start) // len(out), end, CHUNK_ROWS):
            count = min(CHUNK_ROWS, end - top)
            forward(net, examples.rows, examples.order, top, count, work)
            for output in range(last.n_units):
                _seed_deltas(last, examples, top, count, output, work)
                backward(net, count, work, count < 0)
                _pack_jacobian(net, work, count, lines, panels)
                add_outer(
                    panels, None, (count, width), (band, n_bands), (panels, count, count), out[part]
                )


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
