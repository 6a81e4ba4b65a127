"""Dask's arrays, frames and series, whose blocks may not be what they were declared to be.

`np.asarray` would drop their masks, and would join blocks of the wrong shape without a word.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    return hasattr(type(data), "to_delayed")


def _checked_block(name: str, chunks: Any, block: Any, block_id: tuple[int, ...] = ()) -> Any:
    declared = tuple(sizes[at] for sizes, at in zip(chunks, block_id, strict=True))
    shape = np.shape(block)
    pairs = zip(shape, declared, strict=False)
    if len(shape) != len(declared) or any(a != b and not math.isnan(b) for a, b in pairs):
        raise ValueError(
            f"block {block_id} of {name} has shape {shape}, but its chunks say {declared}: give "
            "chunks= to the map_blocks that changed it"
        )
    return block


def with_checked_shapes(array: Any, name: str) -> Any:
    """The same Dask array, whose blocks raise ValueError if their shapes are not as declared."""
    from dask.array.utils import meta_from_array

    check = functools.partial(_checked_block, name, array.chunks)
    return array.map_blocks(check, meta=meta_from_array(array))


def collected(data: Any, name: str) -> Any:
    """In memory, with any mask. Anything that is not Dask's is returned as it is."""
    if not is_lazy(data):
        return data
    return (with_checked_shapes(data, name) if hasattr(data, "chunks") else data).compute()


def delayed_parts(data: Any, name: str, function: Callable[[Any], Any]) -> list[Any]:
    """Lazily, `function` of each run of whole rows."""
    from dask.delayed import delayed

    if not hasattr(data, "chunks"):
        return list(map(delayed(function), data.to_delayed()))
    rows = with_checked_shapes(data, name).rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return list(map(delayed(function), rows.to_delayed().ravel()))


def joined_parts(parts: list[Any], lengths: Any, dtype: Any) -> Any:
    """The flat Dask array of some delayed parts."""
    import dask.array

    pairs = zip(parts, lengths, strict=True)
    blocks = [dask.array.from_delayed(part, (length,), dtype) for part, length in pairs]
    return dask.array.concatenate(blocks)
