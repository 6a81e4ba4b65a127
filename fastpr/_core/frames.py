"""Frames, series and lists as arrays, converted column by column so that no digit is lost.

pandas, polars and pyarrow are never imported: whoever holds one of their objects has loaded them.
A null becomes NaN, so it is refused where NaN is, and `nodata=np.nan` leaves its row out.
"""

import decimal
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastpr._core.column_names import with_names
from fastpr._core.integers import EXACT_FLOAT64, EXACT_MIXTURE, may_be_rounded

_FRAMES = {"pandas": ("DataFrame",), "polars": ("DataFrame",), "pyarrow": ("Table", "RecordBatch")}
_SERIES = {
    "pandas": ("Series", "Index"),
    "polars": ("Series",),
    "pyarrow": ("Array", "ChunkedArray"),
}
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)


class _Column(NamedTuple):
    values: NDArray[Any]  # without the nulls that `is_null` marks
    is_null: NDArray[Any] | None = None  # None if there are none
    is_numeric: bool = True


def _library(data: Any, classes: dict[str, tuple[str, ...]]) -> str | None:
    for library, names in classes.items():
        for name in names:
            if isinstance(data, getattr(sys.modules.get(library), name, ())):
                return library
    return None


def frame_library(data: Any) -> str | None:
    """The name of the library whose frame this is, if it is one."""
    return _library(data, _FRAMES)


def _is_wide_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _has_large_integer(values: NDArray[Any]) -> bool:
    if not _is_wide_integer(values.dtype):
        return False
    return max(int(values.max(initial=0)), -int(values.min(initial=0))) > EXACT_FLOAT64


def _integers(objects: NDArray[Any]) -> NDArray[Any]:
    """In 64 bits if they fit, and otherwise as Python's integers."""
    cells = list(map(int, objects))
    low = min(cells, default=0)
    high = max(cells, default=0)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.array(cells, dtype)
    return np.array(cells, object)


def as_numbers(objects: NDArray[Any]) -> NDArray[Any] | None:
    """Flat objects in a numeric type that keeps their digits. None unless all are real."""
    if len(objects) and not isinstance(objects[0], _NUMBERS):  # spares text the scan
        return None
    kinds = set(map(type, objects))
    if np.timedelta64 in kinds or not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return None
    if kinds and kinds <= {bool, np.bool_}:
        return objects.astype(bool)
    if all(issubclass(kind, numbers.Integral) for kind in kinds):
        return _integers(objects)
    try:
        values = objects.astype(np.float64)
    except OverflowError:
        return objects
    large = np.flatnonzero(may_be_rounded(values))
    rounded = [at for at in large if not isinstance(objects[at], float | np.float32)]
    if rounded:
        values = values.astype(EXACT_MIXTURE)
        values[rounded] = _integers(objects[rounded])
    return values


def _column_of(values: NDArray[Any], is_null: NDArray[Any] | None = None) -> _Column:
    found = as_numbers(values) if values.dtype == object and values.ndim == 1 else values
    if found is None or found.ndim != 1 or found.dtype.kind not in "biufO":
        return _Column(values, is_null, is_numeric=False)
    return _Column(found, is_null)


def _read(series: Any, library: str) -> _Column:
    """The nulls are set aside first, because they would turn integers into floats or objects."""
    is_null: NDArray[Any] | None
    if library == "pandas":
        if _is_numpy_number(series.dtype):
            return _Column(series.to_numpy())
        values = np.asarray(series)
        if values.dtype.kind in "biu" or (len(values) and isinstance(values[0], str)):
            return _column_of(values)
        is_null = np.asarray(series.isna())
        if not is_null.any():
            return _column_of(values)
        return _column_of(np.asarray(series.array[~is_null]), is_null)
    if library == "polars":
        is_null = series.is_null().to_numpy() if series.null_count() else None
        present = series.drop_nulls()
        if str(series.dtype).endswith("Int128"):  # NumPy has no such type
            return _column_of(np.array(present.to_list(), object), is_null)
        return _column_of(np.asarray(present), is_null)
    is_null = np.asarray(series.is_null()) if series.null_count else None
    return _column_of(np.asarray(series.drop_null()), is_null)


def _common_type(columns: list[_Column]) -> np.dtype[Any]:
    types = {column.values.dtype for column in columns}
    if any(column.is_null is not None and column.values.dtype.kind != "f" for column in columns):
        types.add(np.dtype(np.float64))
    dtype = np.result_type(*types)
    if dtype != np.float64:
        return dtype
    if all(kind.kind in "biu" for kind in types):  # NumPy joins signed and unsigned as floats
        if all(int(column.values.max(initial=0)) < 2**63 for column in columns):
            return np.dtype(np.int64)
        if all(column.values.min(initial=0) >= 0 for column in columns):
            return np.dtype(np.uint64)
    return EXACT_MIXTURE if any(_has_large_integer(column.values) for column in columns) else dtype


def _joined(columns: list[_Column], n_rows: int) -> NDArray[Any]:
    table = np.empty((n_rows, len(columns)), _common_type(columns), order="F")
    for out, column in zip(table.T, columns, strict=True):
        if column.is_null is None:
            out[:] = column.values
        else:
            out[column.is_null] = np.nan
            out[~column.is_null] = column.values
    return table


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _at_once(frame: Any, library: str) -> NDArray[Any] | None:
    """The library's own conversion, where that is exact. It may need no copy."""
    if library == "pyarrow":
        return None
    types = set(frame.dtypes)
    if library == "polars":
        return frame.to_numpy() if len(types) == 1 and types.pop().is_float() else None
    if not all(map(_is_numpy_number, types)):
        return None
    table = frame.to_numpy(np.result_type(*types))
    if table.dtype.kind != "f" or not any(map(_is_wide_integer, types)):
        return table
    integers = table[:, [_is_wide_integer(dtype) for dtype in frame.dtypes]]
    is_exact = max(integers.max(initial=0), -integers.min(initial=0)) < EXACT_FLOAT64
    return table if is_exact and any(dtype.kind == "f" for dtype in types) else None


def frame_columns(frame: Any) -> tuple[Any, list[Any]]:
    """The names of a frame's columns, and each column as a series."""
    library = frame_library(frame)
    if library == "pandas":
        return frame.columns, [series for _, series in frame.items()]
    if library == "polars":
        return frame.columns, frame.get_columns()
    return frame.column_names, frame.columns


def _cells(series: Any, library: str) -> NDArray[Any]:
    cells = series.to_pylist() if library == "pyarrow" else series.to_list()
    return np.fromiter(cells, object, len(cells))


def _frame_table(frame: Any, library: str) -> NDArray[Any]:
    """Objects only if a column holds no numbers. Hamming's and users' own metrics take those."""
    if not frame.shape[1]:
        return np.empty(frame.shape)
    table = _at_once(frame, library)
    if table is not None:
        return with_names(table, frame.columns)
    names, all_series = frame_columns(frame)
    columns = [_read(series, library) for series in all_series]
    others = [at for at, column in enumerate(columns) if not column.is_numeric]
    if not others:
        return with_names(_joined(columns, len(frame)), names)
    table = np.empty(frame.shape, object, order="F")
    for out, series in zip(table.T, all_series, strict=True):
        out[:] = _cells(series, library)
    return with_names(table, names, others[0])


def _exact_list(cells: Any, rounded: NDArray[Any]) -> NDArray[Any]:
    objects = np.array(cells, object).reshape(len(rounded), -1)
    columns = [_column_of(values) for values in objects.T]
    if not all(column.is_numeric for column in columns):
        return rounded
    return _joined(columns, len(rounded)).reshape(rounded.shape)


def as_array(data: Any) -> NDArray[Any]:
    """`np.asarray`, but large integers keep their digits, and nulls among numbers become NaN."""
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    if isinstance(data, list | tuple):
        values = np.asarray(data)
        is_doubtful = values.dtype == np.float64 and may_be_rounded(values).any()
        return _exact_list(data, values) if is_doubtful else values
    if library := frame_library(data):
        return _frame_table(data, library)
    if library := _library(data, _SERIES):
        column = _read(data, library)
        if column.is_numeric:
            return column.values if column.is_null is None else _joined([column], len(data))[:, 0]
        return column.values if column.is_null is None else _cells(data, library)
    return np.asarray(data)
