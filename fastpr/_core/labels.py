"""Labels of any type, as the numbers that kernels take."""

from typing import Any, NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.data import is_dask


class Labels(NamedTuple):
    names: Array  # ascending
    codes: Array  # int32: each row's place in `names`
    counts: Array


def as_labels(labels: Any, n_rows: int) -> Labels:
    values = np.asarray(labels)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (n_rows,):
        raise ValueError(
            f"labels must have shape ({n_rows},), one for each row, got {values.shape}"
        )
    if values.dtype.kind in "iu" and n_rows and -1 <= values.min() <= values.max() < 2 * n_rows:
        shifted = np.add(
            values, 1, dtype=np.intp, casting="unsafe"
        )  # counting is quicker than sorting
        counts = np.bincount(shifted)
        codes = (np.cumsum(counts > 0, dtype=np.int32) - 1).take(shifted)
        names, counts = (np.flatnonzero(counts) - 1).astype(values.dtype), counts[counts > 0]
    else:
        try:
            names, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        except TypeError as error:
            raise ValueError(f"labels must be of one type, with none missing: {error}") from error
    if (names != names).any() or (
        isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels)
    ):
        raise ValueError("labels has missing values: drop those rows")
    return Labels(names, codes.astype(np.int32, copy=False), counts)


def class_codes(y: Any, rows: Any) -> tuple[Array, Any]:
    """The classes, and each row's number. Dask labels of Dask rows stay where they are."""
    if not (is_dask(y) and is_dask(rows)):
        n_rows = rows.shape[0] if rows.shape[0] >= 0 else len(y)  # Dask may not know
        return as_labels(y, n_rows)[:2]
    import dask.array

    found = dask.array.unique(y).compute()
    names = as_labels(found, len(found)).names
    return names, y.map_blocks(names.searchsorted, dtype=np.intp)


def require_partition(labels: Labels) -> None:
    """For scores that compare the spread between clusters with that within them."""
    if not 1 < len(labels.names) < len(labels.codes):
        raise ValueError(
            f"Number of labels is {len(labels.names)}, and this score needs from 2 to one fewer "
            f"than the {len(labels.codes)} rows"
        )
