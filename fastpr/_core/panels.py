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

_NARROW = 8


def _by_width(width: Value, is_whole: Value) -> Iterator[int | None]:
    """A branch for each narrow width of a whole panel, and then None for all the rest."""
    for size in range(1, _NARROW + 1):
        with when(is_whole & width.equals(size)):
            yield size
    with when(~is_whole | (width > _NARROW)):
        yield None


@traced()
def load_panel(rows: Memory, first: Value, stop: Value, panel: Memory) -> None:
    lanes = panel_lanes(panel)
    for width in _by_width(rows.shape[1], first + lanes <= stop):
        if width is None:
            pack_run(rows, first, stop, panel, 0)
            continue
        run = rows.load(first * width, lanes * width)
        for column in range(width):
            panel.store(column * lanes, run.pick(range(column, run.lanes, width)))


def store_panel(panel: Memory, first: Value, stop: Value, out: Memory) -> None:
    lanes, side = panel_lanes(panel), register_lanes(panel.element)
    for width in _by_width(out.shape[1], first + lanes <= stop):
        if width is not None:
            order = [column * lanes + lane for lane in range(lanes) for column in range(width)]
            out.store(first * width, panel.load(0, lanes * width).pick(order))
            continue
        count = minimum(stop - first, lanes)
        for top in loop(0, count, side):
            for at, mask in strips(out.shape[1], side):
                square = [panel.load((at + offset) * lanes + top, side) for offset in range(side)]
                for offset, vector in enumerate(transpose(square)):
                    with when(top + offset < count):
                        out.store((top + offset + first) * out.shape[1] + at, vector, mask)
