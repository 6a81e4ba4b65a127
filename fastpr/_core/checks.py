"""Turns users' input into the one form that kernels take, or says what is wrong with it."""

import contextlib
import math
import numbers
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastpr._core import by_class, column_names, dask_input, frames
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.memory import require_memory
from fastpr._core.simd import (
    F32,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    bit_width,
    full,
    maximum,
    minimum,
    register_lanes,
    strips,
    traced,
)

Array: TypeAlias = NDArray[Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# Exponents whose squares leave room above for long weighted sums, and below for last digits.
_HIGHEST, _LOWEST = 400, -450
EXACT_FLOAT32 = 2**24  # float32 holds every whole number up to this
_SCAN_ITEMS, _CONVERTED_ITEMS = 1 << 17, 1 << 14
_KERNEL_INTEGERS = tuple(map(np.dtype, ("i8", "i4", "u1")))  # the usual ones convert on all threads
# The plain types come first, because a test against an abstract one is slow.
INTEGER, REAL = (int, numbers.Integral), (float, int, numbers.Real)


def frozen(array: Array) -> Array:
    """A read-only view. Inputs always take this form, so kernels compile once and cannot write."""
    view = array.view()
    view.setflags(write=False)
    return view


def greatest(values: Array) -> Any:
    """`values.max()`, whose fixed cost is five times this. NumPy copies a read-only array."""
    return values.item(values.argmax())


def _has_masked(data: Any) -> bool:
    return isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data)


def as_table(data: Any, name: str) -> Array:
    """A two-dimensional array of any type, with at least one column and all of its digits."""
    if type(data) is not np.ndarray:
        if hasattr(data, "toarray"):
            raise TypeError(f"{name} is sparse, and dense data is required: use {name}.toarray()")
        data = dask_input.collected(data, name)
        is_list = isinstance(data, list | tuple)
        if any(map(_has_masked, data if is_list else [data])):
            raise ValueError(f"{name} has masked values: drop those rows, or fill them")
        try:
            table = frames.as_array(data)
        except ValueError as error:
            raise ValueError(f"{name} must have rows of equal length") from error
        # NumPy would turn the numbers that stand beside strings into strings too.
        data = np.array(data, object) if is_list and table.dtype.kind in "US" else table
    if data.ndim != 2:
        raise ValueError(
            f"{name} must be a 2D array of rows, got shape {data.shape}. Reshape your data: "
            "reshape(1, -1) makes one row, reshape(-1, 1) one feature, and reshape(-1, bands) an "
            "image's pixels"
        )
    if not data.shape[1]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    return data


def columns_of(rows: Array, columns: Array) -> Array:
    """A C-ordered copy of some. `take` is quicker, but would first copy all of any other array."""
    if rows.flags.c_contiguous and rows.flags.aligned:
        return rows.take(columns, axis=1)
    return np.ascontiguousarray(rows[:, columns])


def require_samples(rows: Any) -> None:
    if rows.shape[0] == 0:
        raise ValueError(f"X has 0 sample(s) (shape={rows.shape}), and at least 1 is required")


def result_type(*tables: Array) -> np.dtype[Any]:
    """float32 if all are float32 or float16, and otherwise float64."""
    for table in tables:
        if table.dtype.kind != "f" or table.dtype.itemsize > 4:
            return FLOAT64
    return FLOAT32


def storage_type(*tables: Array) -> np.dtype[Any]:
    """float32 if that holds every value exactly, and otherwise float64."""
    for table in tables:
        if table.itemsize > (4 if table.dtype.kind == "f" else 2):
            return FLOAT64
    return FLOAT32


def single_pass_type(rows: Array) -> np.dtype[Any]:
    """`storage_type`, but many int64 values stay so, for a kernel that reads them once to convert.

    That costs a compilation, but converting them first takes longer than the pass.
    """
    is_kept = rows.dtype == np.int64 and rows.size > _CONVERTED_ITEMS
    return rows.dtype if is_kept else storage_type(rows)


@traced()
def _convert_run(values: Memory, start: Value, count: Value, out: Memory) -> None:
    lanes = 2 * register_lanes(out.element)
    for at, mask in strips(count, lanes):
        values.read_ahead(start + at, lanes)
        out.store(start + at, values.load(start + at, lanes, mask), mask)


@kernel
def _convert(job: Job, values: Array, out: Array) -> None:
    for task in job:
        start = task * _CONVERTED_ITEMS
        _convert_run(values, start, min(_CONVERTED_ITEMS, values.size - start), out)


def _converted(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    is_plain = array.flags.c_contiguous and array.flags.aligned and array.size >= _SCAN_ITEMS
    if is_plain and array.dtype in _KERNEL_INTEGERS and dtype == storage_type(array):
        out = np.empty(array.shape, dtype)
        flat = frozen(np.asarray(array).reshape(-1)), out.reshape(-1)
        _convert(-(-out.size // _CONVERTED_ITEMS), out.nbytes / 10, *flat)
        return out
    try:
        with np.errstate(over="ignore"):  # the scan reports it as infinity
            return np.array(array, dtype=dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must hold numbers, with none missing: {error}") from error


def as_floats(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """C-ordered, aligned and read-only. No copy is made of an array that is so already."""
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        if array.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}")
        if array.dtype.kind not in "biufO":
            raise ValueError(f"{name} must hold numbers, but has dtype {array.dtype}")
        column_names.require_numeric_columns(array, name)
        require_memory(array.size * dtype.itemsize, f"{name} as {dtype}", "Pass fewer rows.")
        array = column_names.named_like(_converted(array, dtype, name), array)
    return frozen(array)


class Extent(NamedTuple):
    """The largest magnitude in some data, and the smallest that is not zero."""

    largest: float
    smallest: float
    has_negative: bool = False

    def union(self, other: "Extent") -> "Extent":
        largest, smallest = max(self.largest, other.largest), min(self.smallest, other.smallest)
        return Extent(largest, smallest, self.has_negative or other.has_negative)


@traced()
def scan_run(values: Memory, start: Value, count: Value, out: Memory, at: Value) -> None:
    # As integers, magnitudes sort below infinity, and that below NaN.
    integer = I32 if values.element == F32 else I64
    lanes, no_sign = 2 * register_lanes(integer), (1 << bit_width(integer) - 1) - 1
    infinity = full(math.inf, values.element).view(integer)
    largest = Variable(full(0, integer, lanes))
    below_smallest = Variable(full(infinity - 1, integer, lanes))
    lowest = Variable(full(0, values.element, lanes))
    for offset, mask in strips(count, lanes):
        values.read_ahead(start + offset, lanes)
        run = values.load(start + offset, lanes, mask)
        lowest.value, bits = minimum(run, lowest.value), run.view(integer) & no_sign
        largest.value = maximum(bits, largest.value)
        below_smallest.value = minimum((bits - 1) & no_sign, below_smallest.value)
    out[at] = largest.value.fold(maximum).view(values.element)
    out[at + 1] = (below_smallest.value.fold(minimum) + 1).view(values.element)
    out[at + 2] = lowest.value.fold(minimum)


@kernel
def _scan(job: Job, values: Array, out: Array) -> None:
    for task in job:
        start = task * _SCAN_ITEMS
        scan_run(values, start, min(_SCAN_ITEMS, values.size - start), out, 3 * task)


def extent_of(rows: Array) -> Extent:
    """One pass over read-only float rows. `largest` is not finite if any value is not."""
    tasks = max(1, -(-rows.size // _SCAN_ITEMS))
    out = np.empty(3 * tasks)
    _scan(tasks, rows.nbytes / 25, rows, out)
    found = out.tolist()
    largest = found[0] if tasks == 1 else greatest(out[::3])  # Python's max would lose a NaN
    return Extent(largest, min(found[1::3]), min(found[2::3]) < 0)


def is_finite(values: Array) -> bool:
    """Of C-ordered float32 or float64 values, in any shape."""
    return math.isfinite(extent_of(frozen(values.reshape(-1, 1))).largest)


def finite_extent(rows: Array, name: str, row_numbers: Array | range | None = None) -> Extent:
    """The extent, or an error that names the first value that is NaN or infinite."""
    extent = extent_of(rows)
    if not math.isfinite(extent.largest):
        row, column = divmod(int(np.argmin(np.isfinite(rows))), rows.shape[1])
        what = "NaN" if np.isnan(rows[row, column]) else "infinity"
        row = row if row_numbers is None else row_numbers[row]
        place = f"row {row}, {column_names.column_text(rows, column)}"
        raise ValueError(f"{name} contains {what} at {place}: drop or fill it")
    return extent


def as_weights(
    weights: Any, size: int, name: str, kept: Array | None = None, start: int | None = None
) -> Array:
    """Finite, non-negative float64 values: all `size` of them, or those `kept`.

    They must not all be zero, unless they are only the part of a whole that begins at `start`.
    """
    weights = dask_input.collected(weights, name)
    values = as_floats(frames.as_array(weights), FLOAT64, name)
    if values.shape != (size,):
        raise ValueError(f"{name} must have shape ({size},), got {values.shape}")
    if _has_masked(weights):
        values = np.where(weights.mask, np.nan, values)
    values = values if kept is None else values[kept]
    heaviest = float(values.max(initial=0))
    if not (values.min(initial=0) >= 0 and heaviest < math.inf):
        at = int(np.argmin((values >= 0) & np.isfinite(values)))
        place = (start or 0) + (at if kept is None else kept[at])
        raise ValueError(
            f"{name} must be finite and non-negative, but {name}[{place}] is {values[at]}"
        )
    if heaviest * size > 1e308 and heaviest * float((values / heaviest).sum()) > 1e308:
        raise OverflowError(f"overflow: the sum of {name} is too large: scale it down")
    if start is None and not heaviest:
        raise ValueError(f"{name} is all zero: at least one weight must be positive")
    return values


def as_count(value: Any, name: str, least: int = 1) -> int:
    """As Python's integer, which cannot wrap."""
    if isinstance(value, bool) or not isinstance(value, INTEGER) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
    return int(value)


def as_number(value: Any, name: str, most: float, least: float = 0) -> float:
    if not isinstance(value, REAL) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least:.4g} to {most:.3g}, got {value!r}")
    return float(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_priors(priors: Any, classes: Array) -> Array:
    """In the order of `classes`, by label if they have labels."""
    priors = by_class.vector_by_class(priors, classes, "priors")
    values = as_weights(priors, len(classes), "priors")
    if not math.isclose(values.sum(), 1, rel_tol=1e-5):
        raise ValueError(f"priors must sum to 1, but sum to {values.sum():g}")
    return values / values.sum()


def as_loss(loss: Any, classes: Array) -> Array:
    """With its rows and columns in the order of `classes`, by label if they have labels."""
    loss = by_class.matrix_by_class(loss, classes, "loss")
    table = as_floats(np.asarray(loss), FLOAT64, "loss")
    n_classes = len(classes)
    if table.shape != (n_classes, n_classes):
        raise ValueError(
            f"loss must have shape ({n_classes}, {n_classes}), with a row for each true class and "
            f"a column for each decision, got {table.shape}"
        )
    if _has_masked(loss) or not np.isfinite(table).all():
        raise ValueError("loss must hold finite numbers")
    return table.copy()


def power_of_two_below(value: float, exponent: int = 0) -> float:
    """The power of two that brings `value` just below 2**exponent. Scaling by it is exact."""
    return math.ldexp(1, min(exponent - math.frexp(value)[1], 1023))


def out_of_range(names: str) -> OverflowError:
    return OverflowError(
        f"overflow: {names} has values too large or too small to compute with: rescale them"
    )


@contextlib.contextmanager
def in_range(names: str) -> Iterator[None]:
    """A block or decorator for NumPy arithmetic that only extreme input takes out of range."""
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            yield
    except FloatingPointError as error:
        raise out_of_range(names) from error


def unscaled_squares(squares: Any, scale: float) -> Any:
    if scale == 1 and isinstance(squares, float) and squares < math.inf:
        return squares
    with np.errstate(over="ignore"):
        squares = squares / scale / scale
    if not np.isfinite(squares).all():
        raise OverflowError("overflow: the scatter is too large for float64: scale X down")
    return squares


def scale_for_squares(extent: Extent, name: str) -> float:
    """A power of two, usually 1, that keeps sums of squared differences within float64."""
    if extent.largest < 2.0**_HIGHEST and extent.smallest > 2.0**_LOWEST:
        return 1.0
    scale = power_of_two_below(extent.largest, _HIGHEST)
    if scale < 1 and extent.smallest * scale < 2.0**_LOWEST:
        raise OverflowError(
            f"overflow: {name} has magnitudes from {extent.smallest:.3g} to {extent.largest:.3g}, "
            "and float64 cannot hold the squares of both. If the largest marks missing data, leave "
            "it out"
        )
    return scale
