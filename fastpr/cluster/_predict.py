"""New rows against fitted centres. A Dask array gives a lazy result.

The centres are measured from the origin of the `Reading`, if it has one.
"""

import contextlib
import functools
import math
import operator
from typing import Any

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    finite_extent,
    frozen,
    greatest,
    result_type,
    single_pass_type,
    storage_type,
)
from fastpr._core.data import Data, is_dask
from fastpr._core.integers import less_origin
from fastpr._core.memory import require_memory
from fastpr._core.norms import inverse_norms
from fastpr._core.panels import NARROW
from fastpr._core.pieces import Reading, left_out
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.screen import Frame, frame_for
from fastpr.cluster._in_place import nearest_in_place
from fastpr.cluster._labels import block_inertia, block_labels
from fastpr.cluster._layout import screen_pays
from fastpr.distance._matrix import cdist

_LEAST_EXACT = 1e-280  # a smaller sum of squares may have lost terms to underflow
_RUN_ITEMS = 1 << 20  # a run is converted, checked and measured while it is in the cache


def _against(
    rows: Any, sample_weight: Any, centers: Array, reading: Reading
) -> tuple[Data, tuple[Frame, Array, bool] | None]:
    """The rows and, if any count, the arguments of `block_labels`."""
    centers = as_floats(centers, FLOAT64, "cluster_centers_")
    data = Data(rows, sample_weight, reading, finite_extent(centers, "cluster_centers_"))
    if not data.n_rows:
        return data, None
    screened = screen_pays(data.n_rows, data.n_features, len(centers), 1)
    frame = frame_for(data.source.origin if screened else np.zeros(data.n_features), data.largest)
    return data, (frame, centers * data.scale, screened)


def _few(width: int, reading: Reading) -> float:
    """The number of centres from which tiles are quicker: curves fitted to timings."""
    if reading.spherical:  # unit rows go one at a time
        return 6 * width / (width + 40)
    return float(min(1.5 + width * 0.8, 3 * width**0.4, 13))


def _in_place(
    rows: Any, centers: Array, reading: Reading, spare: int = 0
) -> tuple[Array, Array] | None:
    """`nearest_in_place`, if tiles would be mostly padding, or slower to set up than to run.

    `spare` is what else the tiles would have to do, in centres.
    """
    if type(rows) is not np.ndarray or rows.ndim != 2:
        return None
    if reading.nodata or reading.origin is not None:
        return None
    (n_rows, width), count = rows.shape, len(centers)
    dtype = storage_type(rows) if reading.spherical else single_pass_type(rows)
    is_ready = rows.dtype == dtype and rows.flags.c_contiguous
    is_few = is_ready and count < _few(width, reading) + spare
    if not (n_rows <= 16 or n_rows * count <= 4096 or is_few):
        return None
    values = as_floats(rows, dtype, "X")
    values, gains = inverse_norms(values) if reading.spherical else (values, NO_FLOATS)
    centers = as_floats(centers, storage_type(centers), "cluster_centers_")
    return nearest_in_place(Points(values, gains=gains), centers)


def _suits_shuffles(rows: Array, centers: Array, reading: Reading) -> bool:
    """Many narrow rows enter tiles so cheaply that fewer centres repay those, for labels alone."""
    count, width = centers.shape
    is_narrow = width <= NARROW and count >= 0.7 * width and not reading.spherical
    return is_narrow and rows.dtype.kind == "f" and len(rows) * count > 1 << 17


def nearest_centers(rows: Any, centers: Array, reading: Reading) -> Any:
    """`rows` comes from `as_rows`, and has the centres' width."""
    if type(rows) is np.ndarray and _suits_shuffles(rows, centers, reading):
        with contextlib.suppress(OverflowError):  # tiles need one scale that suits all the rows
            return _by_tiles(rows, centers, reading)
    if (quick := _in_place(rows, centers, reading)) is not None:
        labels, squares = quick
        unsure = (labels < 0).nonzero()[0]
        if not len(unsure):
            return labels
        if not math.isnan(greatest(squares)):  # an error must number the row among them all
            labels[unsure] = _by_tiles(rows[unsure], centers, reading)
            return labels
    if is_dask(rows):
        from fastpr._core.dask_arrays import map_rows

        label = functools.partial(nearest_centers, centers=centers.copy(), reading=reading)
        return map_rows(label, rows, None, np.int32)
    return _by_tiles(rows, centers, reading)


def _by_tiles(rows: Any, centers: Array, reading: Reading) -> Array:
    data, placed = _against(rows, None, centers, reading)
    found = data.source.labels(block_labels, *placed) if placed else None
    return np.full(data.shape, -1, np.int32) if found is None else found.reshape(data.shape)


def final_centers_and_labels(data: Data, centers: Array, labels: Array | None) -> tuple[Array, Any]:
    """In the user's units and shape, less any origin. Labels on workers come back lazily."""
    centers = (centers / data.scale).astype(data.precision, copy=False)
    if labels is None:
        unscaled = data.reading._replace(scale=1.0, weight_scale=1.0)
        return centers, nearest_centers(data.rows, centers, unscaled)
    return centers, labels.reshape(data.shape)


def _block_score(block: Block, frame: Frame, centers: Array, screened: bool) -> float:
    return block_inertia(block, frozen(centers), block_labels(block, frame, centers, screened))


def inertia_of(rows: Any, sample_weight: Any, centers: Array, reading: Reading) -> float:
    is_plain = sample_weight is None and not reading.spherical
    if is_plain and (quick := _in_place(rows, centers, reading, spare=3)) is not None:
        with np.errstate(over="ignore"):
            if _LEAST_EXACT < (inertia := float(quick[1].sum())) < math.inf:
                return inertia
    data, placed = _against(rows, sample_weight, centers, reading)
    try:
        return (
            data.true_inertia(data.source.reduce(_block_score, operator.add, *placed))
            if placed
            else 0.0
        )
    finally:
        data.source.drop_state()


def distances_to(rows: Any, centers: Array, reading: Reading) -> Any:
    """Each row's distance to each centre. Rows that are left out give masked rows of NaN."""
    metric, dtype = "cosine" if reading.spherical else "euclidean", result_type(rows, centers)
    if is_dask(rows):
        from fastpr._core.dask_arrays import map_rows

        measure = functools.partial(distances_to, centers=centers.copy(), reading=reading)
        return map_rows(measure, rows, len(centers), dtype)
    require_memory(
        len(rows) * len(centers) * dtype.itemsize, "the distances", "Pass fewer rows at a time."
    )
    out, absent = np.zeros((len(rows), len(centers)), dtype), left_out(rows, reading.nodata)
    plain, size = np.asarray(rows), max(len(centers), _RUN_ITEMS // rows.shape[1])
    try:
        for start in range(0, len(rows), size):
            values = less_origin(plain[start : start + size], reading.origin)
            part = out[start : start + size]
            if absent is None:
                cdist(values, centers, metric, out=part)
            else:
                kept = ~absent[start : start + size]
                part[kept] = cdist(values[kept], centers, metric)
    except ValueError:
        _against(rows, None, centers, reading)  # names the row among them all
        raise
    if absent is None:
        return out
    out[absent] = np.nan  # the next step of a pipeline may drop the mask
    return np.ma.array(out, mask=absent[:, None].repeat(len(centers), axis=1), fill_value=np.nan)
