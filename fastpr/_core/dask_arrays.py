"""Users' Dask collections, as arrays whose blocks are what the array says that they are.

Dask takes a shape and a type on trust, and kernels do not check bounds. So each block is checked
where it is computed, before anything joins or slices it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph

from fastpr._core.checks import FLOAT64, Array, as_table
from fastpr._core.column_names import named_like, require_numeric_columns
from fastpr._core.integers import EXACT_FLOAT64, EXACT_MIXTURE, may_round


class Checked(dask.array.Array):
    """The blocks of `source`, each checked as it is computed. Any operation gives a plain array."""

    source: Any
    title: str  # what errors call it
    takes_masks: bool


class Held(dask.array.Array):
    """Blocks that are computed and checked already, with known sizes and whole lines."""


def is_same_type(found: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    """Text may have any length. A frame's partition is wide only if its integers need that."""
    if declared == EXACT_MIXTURE and found == FLOAT64:
        return True
    if declared.kind not in "biufc":
        return declared.kind == "O" or found.kind in (declared.kind, "O")
    return found.kind == declared.kind and found.itemsize == declared.itemsize


def _has_large_integers(values: Array) -> bool:
    return may_round(values.dtype) and bool((np.abs(values) >= EXACT_FLOAT64).any())


def _widens_exactly(values: Array, declared: np.dtype[Any]) -> bool:
    """NumPy counts the cast from 64-bit integers to floats as safe, though it may round."""
    is_safe = declared.kind in "iuf" and np.can_cast(values.dtype, declared)
    return is_safe and not _has_large_integers(values)


def checked_block(
    title: str, shape: tuple[float, ...], dtype: np.dtype[Any], takes_masks: bool, block: Any
) -> Array:
    """The block as a plain or masked array of its declared type. A size of NaN is not known."""
    if hasattr(block, "toarray") or (not takes_masks and np.ma.is_masked(block)):
        as_table(block, title)  # refuses it in the words that NumPy input gets
    values = block if takes_masks and np.ma.isMaskedArray(block) else np.asarray(block)
    fits = (math.isnan(size) or size == own for size, own in zip(shape, values.shape, strict=True))
    if values.ndim != len(shape) or not all(fits):
        raise ValueError(
            f"a block of {title} has shape {values.shape}, but its Dask array declares {shape}. If "
            "a function in map_blocks changes the shape, pass chunks=, drop_axis= or new_axis="
        )
    if not values.size or is_same_type(values.dtype, dtype):
        return values
    if not _widens_exactly(values, dtype):
        raise ValueError(
            f"a block of {title} has dtype {values.dtype}, but its Dask array declares {dtype}. If "
            "a function in map_blocks changes the type, pass the new one as dtype="
        )
    return values.astype(dtype)


def block_shape(array: Any, index: tuple[int, ...]) -> tuple[float, ...]:
    return tuple(sizes[at] for sizes, at in zip(array.chunks, index, strict=True))


def checked(array: Any, title: str = "X", takes_masks: bool = True) -> Any:
    """The array, lazily, with a ValueError for any block that is not what it declares."""
    if isinstance(array, Checked):
        takes_masks = takes_masks and array.takes_masks
        array = array.source
    if isinstance(array, Held) and takes_masks:
        return array
    name = f"check-{tokenize(array.name, array.chunks, array.dtype, title, takes_masks)}"
    layer: dict[Any, Any] = {}
    for index in np.ndindex(array.numblocks):
        declared = block_shape(array, index), array.dtype
        check = functools.partial(checked_block, title, *declared, takes_masks)
        layer[(name, *index)] = (check, (array.name, *index))
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[array])
    found = Checked(graph, name, array.chunks, meta=array)  # type: ignore[no-untyped-call]
    found.source = array
    found.title = title
    found.takes_masks = takes_masks
    return found


def by_lines(array: Any) -> Any:
    """The array, checked and split along its first axis only. That axis may stay unknown."""
    array = checked(array, getattr(array, "title", "X"))
    if math.isnan(math.prod(array.shape[1:])):
        array = array.copy().compute_chunk_sizes()
    if math.prod(array.numblocks[1:]) == 1:
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def map_rows(function: Callable[[Any], Any], rows: Any, width: int | None, dtype: Any) -> Any:
    """Lazily, a function that gives each row or pixel `width` values, or one if that is None."""
    rows = by_lines(rows)
    if width is None:
        meta = np.empty((0,) * (rows.ndim - 1), dtype)
        return rows.map_blocks(function, drop_axis=rows.ndim - 1, meta=meta)
    return rows.map_blocks(
        function, chunks=(rows.chunks[0], (width,)), meta=np.empty((0, 0), dtype)
    )


def _frame_type(frame: Any) -> np.dtype[Any]:
    """One type for all the partitions, which is chosen before any is computed."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        common = np.result_type(*frame.dtypes)
        if common.kind != "f" or not any(map(may_round, frame.dtypes)):
            return common
    return EXACT_MIXTURE


def _partition_rows(title: str, columns: list[Any], dtype: np.dtype[Any], partition: Any) -> Array:
    if list(partition.columns) != columns:
        raise ValueError(
            f"a partition of {title} has the columns {list(partition.columns)}, but its Dask "
            f"DataFrame declares {columns}: pass the right meta= to map_partitions"
        )
    table = as_table(partition, title)
    require_numeric_columns(table, title)
    if dtype == EXACT_MIXTURE:
        dtype = dtype if _has_large_integers(table) else FLOAT64
    elif not np.can_cast(table.dtype, dtype):
        dtype = table.dtype  # so that the check of the block reports it
    return named_like(np.ascontiguousarray(table, dtype), table)


def from_frame(frame: Any, title: str) -> Any:
    """A Dask DataFrame or Series as a lazy array. Each partition is converted where it is."""
    if frame.ndim == 1:
        return checked(from_frame(frame.to_frame(), title), title)[:, 0]
    columns = list(frame.columns)
    dtype = _frame_type(frame) if columns else FLOAT64
    convert = delayed(functools.partial(_partition_rows, title, columns, dtype))
    shape = math.nan, len(columns)
    parts = [dask.array.from_delayed(convert(part), shape, dtype) for part in frame.to_delayed()]
    return dask.array.concatenate(parts)
