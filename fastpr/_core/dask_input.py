"""Dask's arrays, frames and series, whose blocks may not be what they were declared to be.

`np.asarray` would drop their masks, and would join blocks of the wrong shape without a word.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    return hasattr(type(data), "to_delayed")


def _row_blocks(data: Any, name: str) -> list[Any]:
    """Delayed runs of whole rows, each checked against what its array declares."""
    if not hasattr(data, "chunks"):
        return list(data.to_delayed())
    from fastpr._core.dask_arrays import by_lines, checked

    return list(by_lines(checked(data, name)).to_delayed().ravel())


def collected(data: Any, name: str) -> Any:
    """In memory, with any mask. Anything that is not Dask's is returned as it is."""
    if not is_lazy(data):
        return data
    if not (hasattr(data, "chunks") and data.ndim):
        return data.compute()
    from dask.base import compute

    # Dask would give the whole the first block's type, which can cut longer text short.
    blocks = compute(*_row_blocks(data, name))
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else np.concatenate
    return join([block for block in blocks if len(block)] or blocks)


def delayed_parts(data: Any, name: str, function: Callable[[Any], Any]) -> list[Any]:
    """Lazily, `function` of each run of whole rows."""
    from dask.delayed import delayed

    return list(map(delayed(function), _row_blocks(data, name)))


def joined_parts(parts: list[Any], lengths: Any, dtype: Any) -> Any:
    """The flat Dask array of some delayed parts."""
    import dask.array

    pairs = zip(parts, lengths, strict=True)
    blocks = [dask.array.from_delayed(part, (length,), dtype) for part, length in pairs]
    return dask.array.concatenate(blocks)
