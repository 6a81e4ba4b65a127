"""A run of the user's rows, in any form, on its way to a block of checked points."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import (
    Array,
    Extent,
    as_floats,
    as_weights,
    finite_extent,
    frozen,
    storage_type,
)
from fastpr._core.column_names import named_like
from fastpr._core.integers import less_origin
from fastpr._core.nodata import is_nodata
from fastpr._core.norms import inverse_norms, require_directions
from fastpr._core.points import NO_FLOATS, NO_INDEX, Points

NO_EXTENT = Extent(0.0, math.inf)
_SCAN_ITEMS = 1 << 20
# Kernels widen these as they load them. That costs a compilation, so only long passes do it.
_READ_DIRECTLY = tuple(map(np.dtype, ("u1", "i1", "u2", "i2")))


class Piece(NamedTuple):
    start: int  # the number of its first row in the whole
    values: Any  # rows or an image, perhaps masked
    weights: Any = None  # one a row, in the same shape
    targets: Any = None  # class numbers, likewise


class Reading(NamedTuple):
    """Points are unit rows if `spherical`, and else rows less `origin`, times `scale`.

    The scales are powers of two, and the origin comes from `find_origin`.
    """

    nodata: tuple[float, ...] = ()
    spherical: bool = False
    scale: float = 1.0
    weight_scale: float = 1.0
    origin: Array | None = None


class Survey(NamedTuple):
    n_rows: int
    extent: Extent
    heaviest: float

    def union(self, other: "Survey") -> "Survey":
        heaviest = max(self.heaviest, other.heaviest)
        return Survey(self.n_rows + other.n_rows, self.extent.union(other.extent), heaviest)


def left_out(values: Any, nodata: tuple[float, ...]) -> Array | None:
    """Which rows have a masked or no-data value in any feature, or None if none has."""
    if type(values) is np.ndarray and not nodata:
        return None
    plain, mask = np.asarray(values), np.ma.getmask(values)
    out = np.zeros(plain.shape[:-1], np.bool_) if mask is np.ma.nomask else np.any(mask, axis=-1)
    out = np.ascontiguousarray(out)  # so that it can be written through a flat view
    size = max(1, _SCAN_ITEMS * len(plain) // max(1, plain.size))
    for start in range(0, len(plain) if nodata else 0, size):
        cells = np.flatnonzero(is_nodata(plain[start : start + size], nodata))
        out.reshape(-1)[start * (out.size // len(out)) + cells // plain.shape[-1]] = True
    return out.reshape(-1) if out.any() else None


def is_read_directly(values: Any) -> bool:
    is_float = values.dtype in (np.float32, np.float64)
    return (
        (is_float or values.dtype in _READ_DIRECTLY)
        and values.flags.c_contiguous
        and values.flags.aligned
    )


class OpenPiece:
    """A piece as a matrix that kernels can read, with the numbers of the rows that count."""

    def __init__(
        self, piece: Piece, absent: Array | None, origin: Array | None, directly: bool = False
    ) -> None:
        values, self._piece = less_origin(np.asarray(piece.values), origin), piece
        if not (directly and is_read_directly(values)):
            values = as_floats(values, storage_type(values), "X")
        self.values = frozen(values.reshape(-1, values.shape[-1]))
        self.kept = None if absent is None else frozen(np.flatnonzero(~absent))
        self.n_rows = len(self.values if self.kept is None else self.kept)
        self._weights = NO_FLOATS
        if piece.weights is not None:
            weights = np.asanyarray(piece.weights).reshape(-1)
            self._weights = as_weights(
                weights, len(self.values), "sample_weight", self.kept, piece.start
            )

    def _extent(self) -> Extent:
        values, start = self.values, self._piece.start
        if values.dtype.kind != "f":
            limits = np.iinfo(values.dtype)
            return Extent(float(max(limits.max, -limits.min)), 1.0)
        if self.kept is None:
            return finite_extent(values, "X", range(start, start + len(values)))
        extent, size = NO_EXTENT, max(1, _SCAN_ITEMS // values.shape[1])
        for first in range(0, len(self.kept), size):
            rows = self.kept[first : first + size]
            some = named_like(values.take(rows, axis=0), values)
            extent = extent.union(finite_extent(frozen(some), "X", rows + start))
        return extent

    def survey(self) -> Survey:
        """Checks that the rows are finite."""
        return Survey(
            self.n_rows, self._extent(), float(self._weights.max()) if len(self._weights) else 0.0
        )

    def block(self, reading: Reading) -> Block:
        values, kept, gains, (start, *_, targets) = self.values, self.kept, NO_FLOATS, self._piece
        if reading.spherical:
            values, gains = inverse_norms(values, kept=kept)
            numbers = range(start, start + len(values)) if kept is None else kept + start
            require_directions(gains, "X", row_numbers=numbers)
        elif reading.scale != 1:
            gains = frozen(np.full(self.n_rows, reading.scale))
        weights = self._weights
        if len(weights):
            weights = weights * reading.weight_scale
            weights[weights < 1e-300] = 0  # one over such a weight would overflow
        if targets is not None:
            if np.ma.is_masked(targets):
                raise ValueError("y has missing values (masked): drop those rows")
            targets = np.asarray(targets, np.int32).reshape(-1)
            targets = targets if kept is None else targets[kept]
        points = Points(
            values if self.n_rows else values[:0], NO_INDEX if kept is None else kept, gains
        )
        return Block(start, points, frozen(weights), targets)
