"""Sums of outer products, as lower triangles, from rows held in panels: [panel][row][lane]."""

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.memory import aligned_zeros
from fastpr._core.simd import F64, Memory, Value, full, loop, traced
from fastpr._core.target import COLUMNS, LANES_32, PANEL_64
from fastpr._core.terms import Product
from fastpr._core.tile import pack, row_starts, tile

CHUNK_ROWS = 127
# Room for a chunk and one row more. An odd count keeps panels in different cache sets.
PANEL_ITEMS = (CHUNK_ROWS + 2 + LANES_32) * PANEL_64
_TASK_COST = 100e6  # nanoseconds


def padded(width: int) -> int:
    return -(-width // PANEL_64) * PANEL_64


def outer_cost(n_rows: int, width: int) -> float:
    return n_rows * (4 + width * (width + 40) / 100)


def part_count(most: float) -> int:
    """The greatest power of two up to `most`, or 1. Such counts share evenly among threads."""
    return 1 << max(0, int(most).bit_length() - 1)


def band_count(width: int, cost: float, parts: int) -> int:
    """Bands share out a triangle's rows. Each packs all the data, so only wide ones repay it."""
    wanted = max(-(-min(4, width // 64) // parts), int(cost / parts / _TASK_COST))
    return max(1, min(wanted + wanted % 2 * (wanted > 1), width // COLUMNS))


@traced()
def _add_tile(panels: Memory, count: Value, top: Value, left: Value, out: Memory) -> None:
    own, other = top // PANEL_64 * PANEL_ITEMS + top % PANEL_64, left // PANEL_64 * PANEL_ITEMS
    totals = tile(
        Product(),
        count,
        lambda row: panels.load(other + row * PANEL_64, PANEL_64),
        lambda row, _: (panels[own + row * PANEL_64 + column] for column in range(COLUMNS)),
        [full(0, F64, PANEL_64)] * COLUMNS,
    )
    for column, total in enumerate(totals):
        at = (top + column) * out.shape[1] + left
        out.store(at, out.load(at, PANEL_64) + total)


@helper
def add_outer(panels: Array, count: int, width: int, band: int, n_bands: int, out: Array) -> None:
    """Add the products of `count` rows to one band of the `padded` square `out`."""
    for top in range(band * COLUMNS, width, n_bands * COLUMNS):
        for left in range(0, top + COLUMNS, PANEL_64):
            _add_tile(panels, count, top, left, out)


def mirrored(triangles: Array, width: int) -> Array:
    lower = triangles[..., :width, :width]
    return np.where(np.tri(width, dtype=np.bool_), lower, lower.swapaxes(-1, -2))


@traced()
def _pack_columns(rows: Memory, centre: Memory, first: Value, count: Value, panels: Memory) -> None:
    for top in loop(0, rows.shape[0], PANEL_64):
        start_of, at = row_starts(rows, top, rows.shape[0]), top // PANEL_64 * PANEL_ITEMS
        starts = lambda lanes: (start_of(lane) + first for lane in lanes)  # noqa: B023, E731
        pack(rows, starts, count, panels, at, PANEL_64)
        for column in loop(0, count):
            place = at + column * PANEL_64
            gaps = panels.load(place, PANEL_64) - centre[first + column]
            panels.store(place, gaps - centre[centre.shape[1] + first + column])


@kernel
def _add_gram(job: Job, rows: Array, centre: Array, n_bands: int, out: Array) -> None:
    n_rows, width = rows.shape
    panels = scratch(job, out.shape[1] // PANEL_64 * PANEL_ITEMS, np.float64)
    for task in job:
        part, band = task // n_bands, task % n_bands
        stop = (part + 1) * width // len(out)
        for first in range(part * width // len(out), stop, CHUNK_ROWS + 1):
            count = min(CHUNK_ROWS + 1, stop - first)
            _pack_columns(rows, centre, first, count, panels)
            add_outer(panels, count, n_rows, band, n_bands, out[part])


def lower_gram(rows: Array, origin: Array, offset: Array) -> Array:
    """The products of the rows less `origin` and `offset`. Only the lower triangle is right."""
    (n_rows, width), side = rows.shape, padded(len(rows))
    parts, cost = 2 if width > 2 * n_rows else 1, outer_cost(width, n_rows)
    n_bands = band_count(n_rows // parts**2, cost, parts)
    out = aligned_zeros((parts, side, side))
    _add_gram(parts * n_bands, cost, rows, frozen(np.stack([origin, offset])), n_bands, out)
    return out[:, :n_rows, :n_rows].sum(axis=0)
