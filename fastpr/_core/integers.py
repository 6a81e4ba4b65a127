"""Integers that float64 would round, such as timestamps in nanoseconds, measured from an origin.

Kernels compute in floats, which hold whole numbers up to 2**53. A method that depends only on the
rows' differences finds an origin for each column of larger ones, subtracts it exactly, and adds it
back to the positions that it reports. Every other table has the origin None, and pays nothing.
"""

import decimal
import fractions
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpr._core.column_names import column_text, named_like, require_numeric_columns

EXACT_FLOAT64 = 2**53
# This type holds 64-bit integers beside floats. On some systems a long double is only a double.
EXACT_MIXTURE = np.dtype(np.longdouble if np.finfo(np.longdouble).nmant >= 63 else object)
_SAMPLE_ROWS = 1024
_SCAN_ITEMS = 1 << 18
_MOST_MERGED = 0.1  # the share of a column's distinct values that rounding may make equal
_LARGEST = 1e300
_LOW_BITS = 11  # a 64-bit integer without these fits float64


def may_round(dtype: np.dtype[Any]) -> bool:
    """Whether the type holds integers that float64 does not."""
    return dtype.kind == "O" or dtype.itemsize > {"i": 4, "u": 4, "f": 8}.get(dtype.kind, math.inf)


def may_be_rounded(values: NDArray[Any]) -> NDArray[Any]:
    """Which floats may be 64-bit integers that were rounded."""
    sizes = np.abs(values)
    return (sizes >= EXACT_FLOAT64) & (sizes <= 2.0**64)


def _sample(rows: Any) -> Any:
    """Evenly spaced rows of a table, or pixels of an image."""
    most = _SAMPLE_ROWS if rows.ndim == 2 else math.isqrt(_SAMPLE_ROWS)
    steps = tuple(slice(None, None, max(1, size // most)) for size in rows.shape[:-1])
    return rows[steps].reshape(-1, rows.shape[-1])


def _is_large(value: Any) -> bool:
    """A float past 64 bits was never one of the table's integers."""
    if isinstance(value, numbers.Integral):
        return abs(int(value)) >= EXACT_FLOAT64
    if isinstance(value, decimal.Decimal):
        return value.is_finite() and EXACT_FLOAT64 <= value.copy_abs() <= 2**64
    return isinstance(value, np.longdouble) and bool(EXACT_FLOAT64 <= abs(value) <= 2.0**64)


def _is_number(value: Any) -> bool:
    return (
        value.is_finite() if isinstance(value, decimal.Decimal) else isinstance(value, numbers.Real)
    )


def _large_columns(sample: Any) -> list[int]:
    plain = np.asarray(sample)
    if plain.dtype == object:
        return [at for at, column in enumerate(plain.T) if any(map(_is_large, column))]
    if plain.dtype.kind != "f" and -EXACT_FLOAT64 < plain.min() <= plain.max() < EXACT_FLOAT64:
        return []
    return np.flatnonzero(may_be_rounded(plain.astype(np.longdouble)).any(axis=0)).tolist()


def _best_origin(values: list[int]) -> int:
    """Zero or the middle of some ascending values: that which better keeps neighbours apart."""
    middle = int(float(values[len(values) // 2]))

    def blur(origin: int) -> float:
        pairs = itertools.pairwise(values)
        return max((abs(low - origin) / (high - low) for low, high in pairs), default=0)

    return middle if abs(middle) >= EXACT_FLOAT64 // 2 and blur(middle) <= blur(0) else 0


def _column_origin(column: Any, nodata: Collection[float], place: str) -> float:
    cells = np.asarray(column)[~np.ma.getmaskarray(column)]
    known: list[Any] = [cell for cell in cells if _is_number(cell)]
    values = sorted({int(cell) for cell in known if -_LARGEST < cell < _LARGEST}.difference(nodata))
    if not values:
        return 0.0
    origin = _best_origin(values)
    merged = len(values) - len({float(value - origin) for value in values})
    if merged > _MOST_MERGED * len(values):
        raise ValueError(
            f"{place} has integers from {values[0]} to {values[-1]} that differ in their last "
            "digits, and float64 cannot keep those over such a range. If some mark missing data, "
            "leave them out. If the last digits do not matter, convert the column to floats"
        )
    return float(origin)


def find_origin(rows: Any, nodata: Collection[float] = (), name: str = "X") -> NDArray[Any] | None:
    """A whole number in float64 for each column, or None if no column needs one.

    `rows` is a table or an image: plain, masked, on disk or on Dask. Raises ValueError if no origin
    would keep a column's values apart.
    """
    if not may_round(rows.dtype):
        return None
    sample = _lazy_sample(rows) if hasattr(rows, "dask") else _sample(rows)
    if not sample.size:
        return None
    sample = _with_rare_rows(rows, sample)
    columns = _large_columns(sample)
    if not columns:
        return None
    origin = np.zeros(rows.shape[-1])
    for at in columns:
        origin[at] = _column_origin(sample[:, at], nodata, f"{column_text(sample, at)} of {name}")
    return origin if origin.any() else None


def _large_rows(columns: NDArray[Any], rows: Any) -> Any:
    """A sample of the rows that have a large value in some of these columns."""
    found = [rows[:0].reshape(0, rows.shape[-1])]
    size = max(1, _SCAN_ITEMS // max(1, math.prod(rows.shape[1:])))
    for top in range(0, len(rows), size):
        part = rows[top : top + size]
        cells = np.asarray(part).take(columns, axis=-1)
        if not -EXACT_FLOAT64 < cells.min() <= cells.max() < EXACT_FLOAT64:
            is_large = (np.abs(cells.astype(np.float64)) >= EXACT_FLOAT64).any(axis=-1)
            found = [_sample(np.ma.vstack([*found, part[is_large]]))]
    return found[0]


def _with_rare_rows(rows: Any, sample: Any) -> Any:
    """A column in which the sample shows only a marker may have large integers elsewhere."""
    if rows.dtype == object or len(sample) >= math.prod(rows.shape[:-1]):
        return sample
    is_blank = np.ma.filled(sample.min(axis=0) == sample.max(axis=0), True)
    if not is_blank.any():
        return sample
    find = functools.partial(_large_rows, np.flatnonzero(is_blank))
    found = (
        _of_chunks(find, rows, range(rows.numblocks[0])) if hasattr(rows, "dask") else find(rows)
    )
    return np.ma.vstack([sample, found]) if len(found) else sample


def _of_chunks(function: Callable[[Any], Any], rows: Any, numbers: Iterable[int]) -> Any:
    """The rows that a function takes from some of a Dask array's chunks."""
    from dask.base import compute
    from dask.delayed import delayed

    return np.ma.vstack(compute(*(delayed(function)(rows.blocks[at]) for at in numbers)))


def _lazy_sample(rows: Any) -> Any:
    """Only the first, middle and last chunks are computed."""
    count = rows.numblocks[0]
    return _of_chunks(_sample, rows, sorted({0, count // 2, count - 1}))


def column_less(column: NDArray[Any], origin: Any) -> NDArray[Any]:
    """`column - origin`, rounded only once. The origin is a float, or one for each value."""
    if column.dtype.kind in "iu" and column.itemsize == 8:
        # Both parts and their differences are exact or nearly so, and nothing can wrap.
        low = column & (2**_LOW_BITS - 1)
        return ((column - low).astype(np.float64) - origin) + low
    if column.dtype == object:
        return np.frompyfunc(_object_less, 2, 1)(column, origin)
    return column - np.asarray(origin, np.float64)


def _object_less(value: Any, origin: float) -> Any:
    if isinstance(value, numbers.Integral):
        return int(value) - int(origin)
    if isinstance(value, decimal.Decimal) and value.is_finite():
        return fractions.Fraction(value) - int(origin)
    return value - origin if isinstance(value, numbers.Real) else float(value) - origin


def less_origin(rows: Any, origin: NDArray[Any] | None) -> Any:
    """`rows - origin` as a C-ordered float64 array, rounded only after the subtraction.

    A mask is kept, and Dask rows stay lazy. With no origin, the rows are returned as they are.
    """
    if origin is None:
        return rows
    if hasattr(rows, "dask"):
        subtract = functools.partial(less_origin, origin=origin)
        return rows.rechunk({rows.ndim - 1: -1}).map_blocks(subtract, dtype=np.float64)
    plain = np.asarray(rows)
    if plain.dtype.kind not in "biufO":  # the conversion to floats says what is wrong
        return rows
    require_numeric_columns(plain, "X")
    with np.errstate(over="ignore"):  # a later scan reports it as infinity
        shifted = plain.astype(np.float64, order="C")
        for at in np.flatnonzero(origin):
            shifted[..., at] = column_less(plain[..., at], origin[at])
    shifted = named_like(shifted, plain)
    return np.ma.array(shifted, mask=np.ma.getmask(rows)) if np.ma.isMaskedArray(rows) else shifted


def plus_origin(positions: NDArray[Any], origin: NDArray[Any] | None) -> NDArray[Any]:
    """Positions as the user measures them, to float64's precision."""
    return positions if origin is None else positions + origin
