"""Consecutive rows into a panel, [feature][lane], and a panel of results back into rows.

Rows of a few columns fill whole registers, so fixed shuffles move them quicker than a transpose.
"""

from collections.abc import Iterator

from fastpr._core.simd import (
    Memory,
    Value,
    loop,
    minimum,
    register_lanes,
    strips,
    traced,
    when,
)
from fastpr._core.tile import pack_run, panel_lanes, transpose

NARROW = 8


def _narrow_widths(rows: Memory, is_whole: Value) -> Iterator[int]:
    """A branch for each narrow width of a whole panel."""
    for width in range(1, NARROW + 1):
        with when(is_whole & rows.shape[1].equals(width)):
            yield width


def shuffle_in(rows: Memory, first: Value, is_whole: Value, panel: Memory) -> Value:
    """Load a panel if it is whole and narrow, and give whether it was."""
    lanes = panel_lanes(panel)
    for width in _narrow_widths(rows, is_whole):
        run = rows.load(first * width, lanes * width)
        for column in range(width):
            panel.store(column * lanes, run.pick(range(column, run.lanes, width)))
    return is_whole & (rows.shape[1] <= NARROW)


@traced()
def load_panel(rows: Memory, first: Value, stop: Value, panel: Memory) -> None:
    with when(~shuffle_in(rows, first, first + panel_lanes(panel) <= stop, panel)):
        pack_run(rows, first, stop, panel, 0)


def store_panel(panel: Memory, first: Value, stop: Value, out: Memory) -> None:
    lanes, side = panel_lanes(panel), register_lanes(panel.element)
    is_whole = first + lanes <= stop
    for width in _narrow_widths(out, is_whole):
        order = [column * lanes + lane for lane in range(lanes) for column in range(width)]
        out.store(first * width, panel.load(0, lanes * width).pick(order))
    with when(~is_whole | (out.shape[1] > NARROW)):
        count = minimum(stop - first, lanes)
        for top in loop(0, count, side):
            for at, mask in strips(out.shape[1], side):
                square = [panel.load((at + offset) * lanes + top, side) for offset in range(side)]
                for offset, vector in enumerate(transpose(square)):
                    with when(top + offset < count):
                        out.store((top + offset + first) * out.shape[1] + at, vector, mask)
