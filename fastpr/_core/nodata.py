"""Which cells hold a value that marks missing data.

Users copy such a value from a header or a GIS program, which often prints it rounded, and the data
may have changed type since it was written. So one given value stands for a few stored ones. Each is
compared exactly: there is no tolerance that an ordinary neighbour could fall within.
"""

import decimal
import functools
import math
import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FLOAT32 = np.finfo(np.float32)
_FLOAT_FILLS = (
    sys.float_info.max,
    float(_FLOAT32.max),
    float(_FLOAT32.tiny),
    float(np.float32(3.402823e38)),  # ArcGIS stores its own print of float32's limit
    9.969209968386869e36,  # NetCDF's
)
_INTEGER_FILLS = (-(2**31), 2**31 - 1, 2**32 - 1, -(2**63), 2**63 - 1, 2**64 - 1)
# How far a print may be from its fill value. Real data comes nearer to the integers' limits.
_FLOAT_BLUR, _INTEGER_BLUR = 5e-3, 5e-6


def as_nodata(nodata: Any) -> tuple[float, ...]:
    """The user's `nodata`, as a tuple of Python's numbers."""
    values = () if nodata is None else tuple(np.ravel(np.array(nodata, object)))
    if not all(isinstance(value, numbers.Real) for value in values):
        raise ValueError(f"nodata must be a number or a list of numbers, got {nodata!r}")
    return tuple(int(v) if isinstance(v, numbers.Integral) else float(v) for v in values)


def _fills_printed_as(value: float) -> list[float]:
    """The well-known fill values that give this one, when they are cut to its digits."""
    if not (isinstance(value, float) and math.isfinite(value)):
        return []
    printed = decimal.Decimal(repr(value)).normalize(decimal.Context())
    last_place = 10.0 ** min(int(printed.as_tuple().exponent), 308)
    signed = [math.copysign(fill, value) for fill in _FLOAT_FILLS]
    reach = min(last_place, _FLOAT_BLUR * abs(value))
    floats = [fill for fill in signed if abs(fill - value) < reach]
    reach = min(last_place / 2, _INTEGER_BLUR * abs(value))
    return [*floats, *(fill for fill in _INTEGER_FILLS if abs(fill - value) <= reach)]


def _as_floats_store(value: float, dtype: np.dtype[Any]) -> list[Any]:
    """What the type makes of the value, directly and by way of float32."""
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return []
    with np.errstate(over="ignore", under="ignore"):
        direct, narrow = dtype.type(value), np.float32(value)
        # Rounding to float32 can give a whole number that is ordinary data, such as 1e9.
        is_telling = math.isfinite(narrow) and not (narrow.is_integer() and abs(narrow) < 2**53)
        found = [direct, dtype.type(narrow)] if is_telling else [direct]
    return [stored for stored in found if stored or not value]


@functools.lru_cache(typed=True)
def _stored_for(value: float, dtype: np.dtype[Any]) -> tuple[Any, ...]:
    meant = [value, *_fills_printed_as(value)]
    if dtype.kind == "f":
        return tuple({stored for one in meant for stored in _as_floats_store(one, dtype)})
    if dtype.kind == "O":
        return tuple({*meant, *map(float, _as_floats_store(value, np.dtype(float)))})
    if dtype.kind not in "biu":
        return ()
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return tuple({int(one) for one in meant if low <= one <= high and one == int(one)})


def stored_values(nodata: tuple[float, ...], dtype: np.dtype[Any]) -> list[Any]:
    """The numbers that `nodata` stands for in data of this type. NaN is not among them."""
    return [stored for value in nodata if value == value for stored in _stored_for(value, dtype)]


def is_nodata(values: NDArray[Any], nodata: tuple[float, ...]) -> NDArray[np.bool_]:
    """Which cells hold one of the values from `as_nodata`."""
    hits = [values == stored for stored in stored_values(nodata, values.dtype)]
    if any(value != value for value in nodata):
        hits.append(values != values)
    return functools.reduce(np.logical_or, hits) if hits else np.zeros(values.shape, np.bool_)
