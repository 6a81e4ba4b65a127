"""Memberships of evenly spaced fuzzy sets, in one pass with a value's sets in the lanes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import (
    Array,
    as_floats,
    finite_extent,
    frozen,
    result_type,
    storage_type,
)
from fastpr._core.data import is_dask
from fastpr._core.integers import less_origin
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import require_memory
from fastpr._core.pieces import left_out
from fastpr._core.simd import (
    F64,
    Field,
    Memory,
    Value,
    loop,
    maximum,
    minimum,
    strips,
    traced,
    when,
    where,
)
from fastpr._core.target import LANES_64
from fastpr._core.vmath import exp2

_TASK_ITEMS = 1 << 15


def _ramp(u: Value) -> Value:
    return minimum(maximum(u, 0), 1)


def _s_curve(u: Value) -> Value:
    u = _ramp(u)
    return where(u <= 0.5, 2 * u * u, 1 - 2 * (1 - u) * (1 - u))


# Of the signed distance from a set's centre, in radii.
_CURVES: dict[str, Callable[[Value], Value]] = {
    "pi": lambda z: _s_curve(1 - abs(z)),
    "triangular": lambda z: maximum(1 - abs(z), 0),
    "trapezoidal": lambda z: _ramp(1.5 - 2 * abs(z)),
    "gaussian": lambda z: exp2(-4 * z * z),
    "s": lambda z: _s_curve((z + 1) * 0.5),
}
SHAPES = tuple(_CURVES)


class Sets(NamedTuple):
    """The sets of any column, on a scale where its range is from 0 to 1."""

    shape: Field  # its place in SHAPES
    centers: Field
    gain: Field  # one over the radius
    margin: Field  # values are clipped this far outside the range


@functools.lru_cache(1)
def even_sets(n_sets: int, shape: str, radius: float, clip: bool) -> Sets:
    centers = np.arange(n_sets) / (n_sets - 1) if n_sets > 1 else np.array([0.5])
    gain = (n_sets - 1 or 2) / radius
    return Sets(SHAPES.index(shape), frozen(centers), gain, 0.0 if clip else math.inf)


@kernel
def _find_scales(job: Job, lows: Array, highs: Array, out: Array) -> None:
    for _ in job:
        for at in range(len(out)):
            low, high = lows[at], highs[at]
            unit = math.ldexp(1.0, -min(max(math.frexp(max(abs(low), abs(high)))[1], -1000), 1000))
            out[at, 0], out[at, 1], out[at, 2] = unit, low * unit, high * unit - low * unit
            if not -math.inf < low <= high < math.inf:
                out[at, 0] = math.nan
            elif low == high:
                out[at, 0], out[at, 1], out[at, 2] = 0, -0.5, 1


def column_scales(lows: Array, highs: Array) -> Array:
    """For each column (unit, start, length), which put x at (x * unit - start) / length.

    The unit is a power of two that keeps the length finite, or NaN if the range is not a finite
    one. Constant columns put any x at 1/2.
    """
    _find_scales(1, 0, lows, highs, scales := np.empty((len(lows), 3)))
    return scales


@traced()
def _write_rows(values: Memory, scales: Memory, sets: Sets, out: Memory) -> None:
    (n_rows, width), n_sets = values.shape, sets.centers.size

    def write(curve: Callable[[Value], Value], item: Value, column: Value) -> None:
        unit, start, length = (scales[3 * column + at] for at in range(3))
        place = (values[item].astype(F64) * unit - start) / length
        place = minimum(maximum(place, -sets.margin), 1 + sets.margin)
        for at, mask in strips(n_sets, LANES_64):
            z = (place - sets.centers.load(at, LANES_64, mask)) * sets.gain
            out.store(item * n_sets + at, curve(z), mask)

    for number, curve in enumerate(_CURVES.values()):
        with when(sets.shape.equals(number)):
            for row in loop(0, n_rows):
                for column in loop(0, width):
                    write(curve, row * width + column, column)


@kernel
def _write(job: Job, values: Array, scales: Array, sets: Sets, size: int, out: Array) -> None:
    for task in job:
        start, stop = task * size, (task + 1) * size
        _write_rows(values[start:stop], scales, sets, out[start:stop])


def memberships(rows: Any, scales: Array, sets: Sets, origin: Array | None) -> Any:
    """Memberships, column by column. `rows` is from `as_rows`, with a column for each scale."""
    dtype, width = result_type(rows), rows.shape[1] * len(sets.centers)
    work = functools.partial(memberships, scales=scales, sets=sets, origin=origin)
    if is_dask(rows):
        from fastpr._core.dask_arrays import map_rows

        return map_rows(work, rows, width, dtype)
    if (absent := left_out(rows, ())) is not None:
        filled = work(np.where(absent[:, None], 0, rows.data))
        filled[absent] = math.nan  # a later step may drop the mask
        return np.ma.MaskedArray(filled, absent[:, None].repeat(width, axis=1))
    rows = less_origin(rows, origin)
    cure = "Transform fewer rows at a time, or use fewer sets."
    require_memory(len(rows) * width * dtype.itemsize, "The table of memberships", cure)
    values = as_floats(np.asarray(rows), storage_type(rows), "X")
    finite_extent(values, "X")
    out, size = np.empty((len(rows), width), dtype), max(1, _TASK_ITEMS // width)
    _write(-(-len(rows) // size), out.size, values, frozen(scales), sets, size, out)
    return out
