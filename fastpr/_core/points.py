"""Rows as kernels see them: a matrix, with rows left out or rescaled and no copy made."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.simd import F64, I64, Field, Memory, Value, Variable, bit_width, loop, when
from fastpr._core.tile import Strip, pack, row_strip

_SAMPLE_ROWS = 63
NO_FLOATS = frozen(np.empty(0))
NO_INDEX = frozen(np.empty(0, np.int64))


class Points(NamedTuple):
    """Point i is `values[index[i]] * gains[i]`. An empty `index` or `gains` changes nothing."""

    values: Field
    index: Field = NO_INDEX
    gains: Field = NO_FLOATS

    @property
    def n_rows(self) -> int:
        return len(self.index) or len(self.values)

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    def span(self, start: int, stop: int) -> "Points":
        if len(self.index):
            return Points(self.values, self.index[start:stop], self.gains[start:stop])
        return Points(self.values[start:stop], NO_INDEX, self.gains[start:stop])

    def take(self, rows: Array | slice) -> Array:
        """A float64 copy of some points."""
        taken: Array = self.values[self.index[rows] if len(self.index) else rows].astype(np.float64)
        if len(self.gains):
            taken *= self.gains[rows, None]
        return taken

    def central_row(self) -> Array:
        """The column medians of a sample. Outliers would drag a mean away from the other rows."""
        sample = self.take(slice(None, None, max(8, self.n_rows // _SAMPLE_ROWS)))
        sample.sort(axis=0)
        return sample[len(sample) // 2].copy()


def pack_points(
    points: Points, point_of: Callable[[Value], Value], panel: Memory, lanes: int
) -> None:
    """Pack the points that `point_of(lane)` names. Their gains are left to the caller."""
    width = points.values.shape[1]

    def starts_of(lanes: Sequence[Value]) -> list[Value]:
        rows = [Variable(point_of(lane).astype(I64)) for lane in lanes]
        with when(points.index.size > 0):
            for row in rows:
                row.value = points.index[row.value]
        return [row.value * width for row in rows]

    pack(points.values, starts_of, width, panel, 0, lanes)


def point_strip(points: Points, point: Value, in_order: bool = False) -> Strip:
    """A reader of one point, in float64."""
    read = row_strip(points.values, points.index.get(point, point), in_order)
    gain = points.gains.get(point, 1)
    return lambda at, lanes, mask: read(at, lanes, mask).astype(F64) * gain


def prefetch_point(points: Points, point: Value) -> None:
    values = points.values
    start = points.index.get(point, point) * values.shape[1]
    for at in loop(0, values.shape[1] + 8, 512 // bit_width(values.element)):
        values.prefetch(start + at)
