"""Single passes with fixed centres: each row's label, and its distance to its own centre."""

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import Array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.moments import squared_errors
from fastpr._core.points import Points
from fastpr._core.screen import Frame
from fastpr._core.simd import I32, Memory, Value, iota, traced
from fastpr._core.target import PANEL_64
from fastpr._core.tile import panel_size
from fastpr.cluster._assign import fresh_bounds, prepare_assign
from fastpr.cluster._layout import Layout, lay_out
from fastpr.cluster._levels import ExactLevel, nearest_two

_TASK_ITEMS = 1 << 16
_SLAB_ITEMS = 1 << 21


def block_inertia(block: Block, centers: Array, labels: Array) -> float:
    errors = squared_errors(block.points, centers, labels)
    if len(block.weights):
        errors *= block.weights
    return float(errors.sum())


@traced()
def _label_panel(
    points: Points, frame: Frame, layout: Layout, panel: Memory, first: Value, out: Memory
) -> None:
    level = ExactLevel(points, frame, layout, panel)
    level.load_run(first, out.size)
    labels, _, _ = nearest_two(level, layout, 0, layout.order.size)
    out.store(first, labels, iota(I32, PANEL_64) < out.size - first)


@kernel
def _label_tiles(
    job: Job, points: Points, frame: Frame, layout: Layout, task_rows: int, out: Array
) -> None:
    panel = scratch(job, panel_size(layout.values.shape[1], PANEL_64), np.float64)
    for task in job:
        for first in range(task * task_rows, min((task + 1) * task_rows, len(out)), PANEL_64):
            _label_panel(points, frame, layout, panel, first, out)


def block_labels(block: Block, frame: Frame, centers: Array, screened: bool) -> Array:
    """Each row's nearest centre. They are laid out here, because a worker may have another CPU."""
    layout = lay_out(centers, frame, screened)
    n_rows = block.points.n_rows
    labels = np.empty(n_rows, np.int32)
    if layout.codes is None:
        task_rows = max(1, _TASK_ITEMS // layout.values.size) * PANEL_64
        cost = n_rows * (1 + layout.values.size / 50)
        _label_tiles(-(-n_rows // task_rows), cost, block.points, frame, layout, task_rows, labels)
        return labels
    size = max(4096, _SLAB_ITEMS // (block.points.n_features + 8))  # so that bounds stay small
    for start in range(0, n_rows, size):
        points = block.points.span(start, start + size)
        bounds = fresh_bounds(points.n_rows, 1)
        prepare_assign(points, None, frame, layout, bounds, np.empty_like(bounds.labels))()
        labels[start : start + size] = bounds.labels[: points.n_rows]
    return labels
