"""Values whose last digits a narrower type would round away, beside their spread."""

from fractions import Fraction
from typing import Any

import numpy as np

from fastpr._core.checks import FLOAT32, FLOAT64, Array, greatest
from fastpr._core.column_names import column_text
from fastpr._core.integers import find_origin, less_origin

_SAMPLE_ROWS = 64
# A type serves while the offset is at most this many times the range.
_FLOAT32_OFFSET = 1e3
_FLOAT64_OFFSET = 1e6
_ROUNDED_OFFSET = 1e10  # from which float64 rounds a millionth of the range


def _rounded_ranges(table: Array, origin: Array) -> Array:
    """Each column's range if float64 would round a fair part of it, and otherwise -1."""
    ranges = np.ptp(less_origin(table, origin), axis=0)
    return np.where(ranges < np.abs(origin) / _ROUNDED_OFFSET, ranges, -1)


def require_float_digits(table: Array, name: str, model: str) -> None:
    """For a model that depends on the origin, so that none can be subtracted for the user."""
    origin = find_origin(table, name=name)
    if origin is None:
        return
    for at in np.flatnonzero(_rounded_ranges(table, origin) > 0):
        raise ValueError(
            f"{column_text(table, int(at))} of {name} has integers near {origin[at]:.6g} that "
            f"differ only in their last digits, which {model} would round away: subtract the "
            "column's least value from it first"
        )


def with_origin_in_biases(table: Array, weights: Array, biases: Array) -> tuple[Array, Array]:
    """Rows and biases with the same `table @ weights + biases`, if large integers need them."""
    origin = find_origin(table)
    if origin is None or _rounded_ranges(table, origin).max() < 0:
        return table, biases
    shifts = [
        sum(Fraction(origin[at]) * Fraction(float(unit[at])) for at in np.flatnonzero(origin))
        for unit in weights.T
    ]
    moved = [float(Fraction(float(bias)) + by) for bias, by in zip(biases, shifts, strict=True)]
    return less_origin(table, origin), np.array(moved)


def narrowest_type(targets: Array, origin: Array | None) -> np.dtype[Any]:
    """In which predictions keep the targets' differences. `targets` are less the origin."""
    if origin is not None:
        is_wide = np.ptp(targets, axis=0) >= np.abs(origin) / _FLOAT64_OFFSET
        return FLOAT64 if is_wide.all() else np.dtype(np.longdouble)
    if not len(targets):
        return FLOAT32
    first = targets.item(0)
    if targets.shape[1] == 1 and abs(first) < _FLOAT32_OFFSET * abs(targets.item(-1) - first):
        return FLOAT32  # two values settle the usual case
    sample = targets[:: 1 + len(targets) // _SAMPLE_ROWS] / _FLOAT32_OFFSET
    margins = np.abs(sample - sample[0]).max(axis=0) - np.abs(sample[0]) / _FLOAT32_OFFSET
    return FLOAT64 if greatest(-margins) > 0 else FLOAT32
