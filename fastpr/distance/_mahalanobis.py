"""Mahalanobis distance, as Euclidean distance between whitened rows.

Whitening rounds each row to its own size, which swamps the distance of two rows that nearly
coincide. Those few pairs are measured again, from their raw difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numba import types

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    as_table,
    extent_of,
    finite_extent,
    frozen,
    in_range,
)
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.linalg import is_singular, unit_diagonal_eigh
from fastpr._core.neighbors import Heaps, empty_heaps
from fastpr._core.points import NO_INDEX, Points
from fastpr._core.simd import BOOL, F64, Memory, Value, Variable, full, loop, strips, traced, when
from fastpr._core.target import LANES_64
from fastpr._core.terms import Largest, Power, Product, Squared
from fastpr._core.threads import serial_blas
from fastpr._core.tile import pair, row_strip
from fastpr.distance._fill import Grid, fill, first_column, place_of
from fastpr.distance._operands import Operands
from fastpr.distance._problem import Problem, norm_problem

_CLOSE = 1e-4  # of a whitened row's norm. Beyond it, rounding costs under 1e-11.
_ROUNDING = 1e-14  # of that norm: the most that whitening moves a distance
_WORST_CALL = 400e6  # nanoseconds, so that Ctrl-C is prompt
_SPARE_ITEMS = 1 << 22


@traced(types.float64)
def _norm(rows: Memory, row: Value) -> Value:
    zero = full(0, F64, LANES_64)
    return pair(Power(None, 2.0), rows.shape[-1], row_strip(rows, row), lambda *_: zero)


@traced(types.boolean)
def _any_below(values: Memory, start: Value, count: Value, limit: Value) -> Value:
    found = Variable(full(0, BOOL, LANES_64))
    for at, mask in strips(count, LANES_64):
        below = values.load(start + at, LANES_64, mask).astype(F64) < limit
        found.value |= below if mask is None else below & mask
    return found.value.any()


@traced()
def _whiten_gap(
    raw: tuple[Memory, Memory], row: Value, column: Value, basis: Memory, out: Memory
) -> None:
    a, b, width = row_strip(raw[0], row), row_strip(raw[1], column), basis.shape[1]

    def gap(at: Value, lanes: int, mask: Value | None) -> Value:
        return a(at, lanes, mask).astype(F64) - b(at, lanes, mask).astype(F64)

    with when(pair(Largest(), width, a, b) > 0):
        for axis in loop(0, width):
            out[axis] = pair(Product(), width, gap, row_strip(basis, axis))


@kernel
def _remeasure_close(
    job: Job,
    grid: Grid,
    raw: tuple[Array, Array],
    whitened: Array,
    basis: Array,
    columns: Array,
    top: int,
    out: Array,
) -> None:
    gap = scratch(job, len(basis), np.float64)
    for task in job:
        for row in range(top + task * grid.rows, min(top + (task + 1) * grid.rows, len(whitened))):
            limit, left = _CLOSE * _norm(whitened, row), first_column(grid, row, 0)
            start = place_of(grid, row, left, grid.columns)
            if not _any_below(out, start, grid.columns - left, limit):
                continue
            for at in range(start, start + grid.columns - left):
                if out[at] < limit:
                    for axis in range(len(gap)):
                        gap[axis] = 0
                    _whiten_gap(
                        raw, row, columns[at] if len(columns) else at - start + left, basis, gap
                    )
                    out[at] = _norm(gap, 0)


@dataclass
class _Whitened(Problem):
    raw: tuple[Array, ...] = ()
    basis: Array = field(default_factory=lambda: NO_INDEX)

    def polish(self, distances: Array) -> None:
        self._remeasure(distances, NO_INDEX)

    def _remeasure(self, distances: Array, columns: Array) -> None:
        """`columns` names each distance's row of B, unless it is empty."""
        condensed, flat = distances.ndim == 1, distances.reshape(-1)
        n_columns = len(self.B) if condensed else distances.shape[1]
        worst_row = (n_columns + 4) * (20 + self.basis.size / 8)  # nanoseconds, if all are close
        grid = Grid(condensed, max(1, int(_WORST_CALL / 64 / worst_row)), n_columns)
        at_once = grid.rows * max(1, int(_WORST_CALL / worst_row / grid.rows))
        for top in range(0, len(self.A), at_once):
            n_rows = min(at_once, len(self.A) - top)
            args = grid, self.raw, self.A, self.basis, frozen(columns.reshape(-1)), top, flat
            _remeasure_close(-(-n_rows // grid.rows), n_rows * n_columns / 2, *args)

    def nearest(self, k: int, search: Callable[[Problem, int], Heaps]) -> Heaps:
        """Widens the search until rounding cannot have left a nearer row out."""
        found, pending, wider = empty_heaps(len(self.A), k), np.arange(len(self.A)), k + 1
        while len(pending):
            wider, unsure = min(wider, len(self.B)), []
            parts = min(len(pending), 1 + len(pending) * (wider - k) // _SPARE_ITEMS)
            for some in np.array_split(pending, parts):
                part = replace(
                    self, A=frozen(self.A[some]), raw=(frozen(self.raw[0][some]), self.raw[1])
                )
                distances, rows = search(part, wider)
                reach, sizes = distances[:, -1].copy(), np.abs(part.A).max(axis=1) * len(self.basis)
                part._remeasure(distances, rows)
                mixed = np.flatnonzero((distances[:, 1:] <= distances[:, :-1]).any(axis=1))
                order = np.lexsort((rows[mixed], distances[mixed]))
                for out, values in zip(found, (distances, rows), strict=True):
                    values[mixed] = np.take_along_axis(values[mixed], order, axis=1)
                    out[some] = values[:, :k]
                last = distances[:, k - 1]
                unsure.append(
                    some[
                        (last > 0) & (reach < _CLOSE * sizes) & (reach - last <= _ROUNDING * sizes)
                    ]
                )
            pending = np.concatenate(unsure) if wider < len(self.B) else pending[:0]
            wider *= 4
        return found


def _basis_from_inverse(VI: Any, width: int) -> Array:
    inverse = as_floats(as_table(VI, "VI"), FLOAT64, "VI")
    if inverse.shape != (width, width):
        raise ValueError(f"VI must have shape {width, width}, got {inverse.shape}")
    finite_extent(inverse, "VI")
    scales, values, vectors = unit_diagonal_eigh(inverse / 2 + inverse.T / 2)
    # A pseudo-inverse, perhaps from float32, has eigenvalues that rounding made just negative.
    if values[0] < -1e-6 * abs(values[-1]):
        raise ValueError("VI is not positive semi-definite, so it is no inverse covariance matrix")
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors * scales


@in_range("the data")
def _basis_from_samples(samples: list[Array]) -> Array:
    rows = np.concatenate(samples, dtype=FLOAT64)
    n_rows, width = rows.shape
    if n_rows <= width:
        raise ValueError(
            f"the covariance of {n_rows} rows in {width} columns is singular: "
            f"pass at least {width + 1} rows, or pass VI"
        )
    rows -= rows[0].copy()
    spans = np.abs(rows).max(axis=0)
    if not spans.all():
        raise ValueError(
            f"column {spans.argmin()} is constant, so the covariance is singular: "
            "drop the column, or pass VI"
        )
    rows /= spans
    rows -= rows.mean(axis=0)
    scales, values, vectors = unit_diagonal_eigh(rows.T @ rows / (n_rows - 1))
    if is_singular(values):
        raise ValueError(
            f"the covariance is singular, because column {np.abs(vectors[0]).argmax()} is a linear "
            "combination of others: drop the column, or pass VI"
        )
    return vectors / np.sqrt(values)[:, None] / scales / spans


def mahalanobis(operands: Operands, VI: Any = None) -> Problem:
    A, B, extent = operands.floats(shift_invariant=True)
    if extent.largest > 1e307:
        raise OverflowError("overflow: differences are too large for float64: scale the data down")
    with serial_blas():
        if VI is None:
            basis = _basis_from_samples(operands.samples(A, B))
        else:
            basis = _basis_from_inverse(VI, A.shape[1])
    basis = frozen(np.ascontiguousarray(basis))
    origin = Points(B if len(B) else A).central_row() if len(A) + len(B) else 0.0

    def whiten(rows: Array, _: str) -> Array:
        # A tile, not BLAS: equal rows must give equal bits wherever they stand.
        out = np.empty(rows.shape)
        fill(Product(), frozen(np.subtract(rows, origin, dtype=FLOAT64)), basis, FLOAT64, out)
        return frozen(out)

    whitened = operands.transform(whiten, A, B)
    first, second = map(extent_of, whitened)
    if not math.isfinite(first.largest + second.largest):
        raise OverflowError(
            "overflow: the rows times VI are too large for float64: scale them down"
        )
    plain = norm_problem(Squared(None, True), 2, *whitened, first.union(second))
    return _Whitened(**vars(plain), raw=(A, B), basis=basis)
