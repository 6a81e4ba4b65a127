"""Rows to learn from: from the user's arguments to a checked source of blocks."""

import functools
import math
from typing import Any

import numpy as np

from fastpr._core.blocks import RowBlocks, Source
from fastpr._core.checks import (
    REAL,
    Array,
    Extent,
    as_table,
    frozen,
    power_of_two_below,
    result_type,
    scale_for_squares,
    storage_type,
)
from fastpr._core.dask_input import is_lazy
from fastpr._core.frames import as_array
from fastpr._core.images import bands_last
from fastpr._core.integers import find_origin, may_round
from fastpr._core.nodata import stored_values
from fastpr._core.pieces import NO_EXTENT, OpenPiece, Piece, Reading, Survey, left_out
from fastpr._core.streams import Memo, StreamedBlocks, is_mapped, surveys

# Larger data is streamed. These are bytes as floats: of a file, and of a converted copy.
_MOST_FROM_DISK, _MOST_CONVERTED = 1 << 26, 1 << 31


def is_spherical(metric: Any) -> bool:
    if metric not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {metric!r}")
    return bool(metric == "cosine")


def is_dask(X: Any) -> bool:
    return type(X) is not np.ndarray and hasattr(X, "dask") and hasattr(X, "rechunk")


def lazily_checked(X: Any, name: str, takes_masks: bool = True) -> Any:
    """A Dask array or frame, as a lazy array whose blocks are checked as they are computed."""
    from fastpr._core.dask_arrays import checked, from_frame

    return checked(X if is_dask(X) else from_frame(X, name), name, takes_masks)


def computed_once(*arrays: Any) -> list[Any]:
    """For several passes: Dask arrays with the work upstream done, and with known sizes.

    Anything else is returned as it is.
    """
    if not any(map(is_dask, arrays)):
        return list(arrays)
    from fastpr._core.dask_held import held

    return held(*arrays)


def as_rows(X: Any, images: bool = False) -> Any:
    """A table or, if allowed, an image: a plain, masked or Dask array, with nothing computed."""
    if is_lazy(X):
        rows = lazily_checked(X, "X")
    elif isinstance(X, np.ma.MaskedArray):
        rows = X
    elif images and getattr(X, "ndim", 0) == 3:
        rows = np.asarray(X)
    else:
        return as_table(X, "X")
    if not (images and rows.ndim == 3 and rows.shape[2]):
        as_table(np.broadcast_to(0, [1 if math.isnan(size) else size for size in rows.shape]), "X")
    return rows


def as_pixels(X: Any, band_axis: Any) -> Any:
    """As `as_rows`, for a function that also takes an image. Its bands come last."""
    return bands_last(as_rows(X, images=True), band_axis)


def whole_rows(X: Any) -> Any:
    """A plain or Dask table, for methods that cannot leave a row out."""
    if is_lazy(X):
        return as_rows(lazily_checked(X, "X", takes_masks=False))
    return as_table(X, "X")


def origin_of(rows: Any, nodata: tuple[float, ...]) -> Array | None:
    """`find_origin`, for rows in which some values mark missing data."""
    if not may_round(rows.dtype):
        return None
    marks = [int(mark) for mark in stored_values(nodata, rows.dtype) if abs(mark) < math.inf]
    return find_origin(rows, marks)


def _is_streamed(values: Array) -> bool:
    dtype = storage_type(values)
    size = values.size * dtype.itemsize
    if size <= _MOST_FROM_DISK:
        return False
    is_converted = values.dtype != dtype or not values.flags.c_contiguous
    return is_mapped(values) or (is_converted and size > _MOST_CONVERTED)


def _row_values(values: Any, name: str, stays_lazy: bool) -> Any:
    """Weights or targets as None, one number, or a plain, masked or Dask array."""
    if values is None or isinstance(values, REAL) or np.ma.isMaskedArray(values):
        return values
    if is_lazy(values):
        lazy = lazily_checked(values, name)
        return lazy if stays_lazy else lazy.compute()
    return as_array(values)


def _by_row(values: Any, shape: tuple[int, ...], name: str) -> Any:
    if isinstance(values, REAL):
        return np.broadcast_to(float(values), shape)
    if values is not None and values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {values.shape}")
    return values


def _whole_piece(rows: Any, sample_weight: Any, targets: Any, is_read_again: bool) -> Piece:
    """Dask arrays are computed here if they will be read again, or to learn their sizes."""
    weights = _row_values(sample_weight, "sample_weight", is_dask(rows))
    targets = _row_values(targets, "y", is_dask(rows))
    if is_dask(rows):
        from fastpr._core.dask_arrays import by_lines

        sizes = [array.size for array in (rows, weights, targets) if is_dask(array)]
        if is_read_again or math.isnan(sum(sizes)):
            rows, weights, targets = computed_once(rows, weights, targets)
        rows = by_lines(rows)
    shape = rows.shape[:-1]
    return Piece(0, rows, _by_row(weights, shape, "sample_weight"), _by_row(targets, shape, "y"))


class Data:
    """The rows that are not left out, as a `source` of points.

    Points are unit rows if `spherical`, and else rows less any origin, times `scale`. That and
    `weight_scale` are powers of two, which change no digit.
    """

    def __init__(
        self,
        rows: Any,
        sample_weight: Any = None,
        reading: Reading = Reading(),  # noqa: B008
        reach: Extent = NO_EXTENT,
        targets: Any = None,
        is_surveyed: bool = True,
        finds_origin: bool = False,
    ) -> None:
        """`rows` comes from `as_rows`. `reach` is the extent of the centres that they will meet.

        Without the survey's pass nothing is counted or scaled, and values may not be finite.
        With `finds_origin`, `self.reading` gets the origin that large integers need.
        """
        whole = _whole_piece(rows, sample_weight, targets, is_surveyed or finds_origin)
        if finds_origin and not reading.spherical:
            reading = reading._replace(origin=origin_of(whole.values, reading.nodata))
        if is_dask(rows):  # lazy results refer to the user's array, so that they hold no memory
            from fastpr._core.dask_held import sized_like

            rows = sized_like(rows, whole.values)
        self.rows, self.shape, self.n_features = rows, rows.shape[:-1], rows.shape[-1]
        self.precision, self.spherical, self._reach = result_type(rows), reading.spherical, reach
        self._is_weighted, self.reading = sample_weight is not None, reading
        self.n_rows, self.scale, self.weight_scale = math.prod(self.shape), 1.0, 1.0
        self.source = self._open(whole, is_surveyed)

    def _open(self, whole: Piece, is_surveyed: bool) -> Source:
        if is_dask(whole.values):
            from fastpr._core.dask_blocks import DaskBlocks

            remote = DaskBlocks(whole)
            if is_surveyed:
                self._settle(remote.survey(self.reading))
            remote.n_rows, remote.reading = self.n_rows, self.reading
            return remote
        if _is_streamed(whole.values):
            memos: dict[int, Memo] = {}
            if is_surveyed:
                self._settle(list(surveys(whole, self.reading, memos)))
            return StreamedBlocks(whole, self.reading, self.n_rows, memos)
        opened = OpenPiece(whole, left_out(whole.values, self.reading.nodata), self.reading.origin)
        if is_surveyed:
            self._settle([opened.survey()])
        block = opened.block(self.reading)
        return RowBlocks(block.points, block.weights, block.targets)

    def _settle(self, parts: list[Survey]) -> None:
        self.n_rows, extent, heaviest = functools.reduce(
            Survey.union, parts, Survey(0, self._reach, 0)
        )
        if self._is_weighted and self.n_rows and not heaviest:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        self.scale = 1.0 if self.spherical else scale_for_squares(extent, "X")
        self.weight_scale = power_of_two_below(heaviest, 1) if heaviest else 1.0
        self.largest = 1.0 if self.spherical else extent.largest * self.scale
        self.reading = self.reading._replace(scale=self.scale, weight_scale=self.weight_scale)

    def require_rows(self, n_clusters: int) -> None:
        if self.n_rows < n_clusters:
            rows = (
                "rows"
                if self.n_rows == math.prod(self.shape)
                else "rows that are not masked or no-data"
            )
            raise ValueError(
                f"X has n_samples={self.n_rows} {rows}, which should be >= n_clusters={n_clusters}"
            )

    def rows_for_user(self) -> Any:
        """The rows that count, in the user's units, if in memory. Otherwise the data as given."""
        if not isinstance(self.source, RowBlocks):
            return self.rows
        rows, index = np.asarray(self.rows).reshape(-1, self.n_features), self.source.points.index
        dtype = self.precision if self.reading.origin is None else rows.dtype
        return frozen((rows[index] if len(index) else rows).astype(dtype, copy=False))

    def true_inertia(self, inertia: float) -> float:
        """From the sum over the points to the user's units. 1 - cos is half a squared distance."""
        exponent = sum(1 - math.frexp(s)[1] for s in (self.scale, self.scale, self.weight_scale))
        try:
            return math.ldexp(inertia, exponent - self.spherical)
        except OverflowError:
            raise OverflowError(
                "overflow: the inertia is too large for float64: scale X or sample_weight down"
            ) from None
