"""Mahalanobis distance, as Euclidean distance between whitened rows.

Whitening rounds each row to its own size, which swamps the distance of two rows that nearly
coincide. Those few pairs are measured again, from their raw difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpr._core.checks import FLOAT64, Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.neighbors import Heaps, empty_heaps
from fastpr._core.points import NO_INDEX, Points
from fastpr._core.progress import Progress
from fastpr._core.simd import F64, I64, Memory, Value, Variable, full, strips, traced
from fastpr._core.target import LANES_64
from fastpr._core.terms import Power, Product, Squared
from fastpr._core.threads import serial_blas
from fastpr._core.tile import pair, row_strip
from fastpr.distance._duplicates import first_equals
from fastpr.distance._fill import Grid, fill, first_column, place_of
from fastpr.distance._operands import Operands, Tables
from fastpr.distance._problem import Problem, norm_problem
from fastpr.distance._search import search_nearest, useful_tree
from fastpr.distance._whitening import (
    ROUNDING,
    Basis,
    DependentColumnsError,
    basis_from_inverse,
    basis_from_samples,
    central_member,
    extended_product,
    whiten_gap,
)

_ACCURACY = 1e-10
_TASK_COST = 20e3  # nanoseconds
_FEW_PAIRS = 8
_SPARE_ITEMS = 1 << 22
_ALL = slice(None)


@traced(types.float64)
def _norm(rows: Memory, row: Value) -> Value:
    zero = full(0, F64, LANES_64)
    return pair(Power(None, 2.0), rows.shape[-1], row_strip(rows, row), lambda *_: zero)


@traced(types.int64)
def _count_below(values: Memory, start: Value, count: Value, limit: Value) -> Value:
    found = Variable(full(0, I64, LANES_64))
    for at, mask in strips(count, LANES_64):
        below = values.load(start + at, LANES_64, mask).astype(F64) < limit
        found.value += below if mask is None else below & mask
    return found.value.sum()


class _Source(NamedTuple):
    """What whitened rows came from."""

    raw: tuple[Array, Array]  # plain or extended
    matrix: Array
    close: float  # a distance below this share of a whitened row's norm is not accurate


class _Pass(NamedTuple):
    """Measures the close pairs of some rows, but only counts those of a row that has too many."""

    rows: Array
    most: int
    counts: Array


@kernel
def _remeasure_close(
    job: Job, grid: Grid, source: _Source, whitened: Array, columns: Array, work: _Pass, out: Array
) -> None:
    width = len(source.matrix)
    gap = scratch(job, 2 * width, np.float64)
    for task in job:
        for row in work.rows[task * grid.rows : (task + 1) * grid.rows]:
            limit, left = source.close * _norm(whitened, row), first_column(grid, row, 0)
            start = place_of(grid, row, left, grid.columns)
            work.counts[row] = _count_below(out, start, grid.columns - left, limit)
            if not 0 < work.counts[row] <= work.most:
                continue
            for at in range(start, start + grid.columns - left):
                if out[at] < limit:
                    column = columns[at] if len(columns) else at - start + left
                    whiten_gap(source.raw, row, column, source.matrix, gap)
                    out[at] = _norm(gap[:width], 0)


def _euclidean(whitened: Tables, width: int) -> Problem:
    if not math.isfinite(whitened.extent.largest):
        raise OverflowError(
            "overflow: the rows times VI are too large for float64: scale them down"
        )
    return norm_problem(Squared(None, True), 2, whitened, width)


@dataclass(kw_only=True)
class _Whitened(Problem):
    raw: tuple[Array, Array]
    basis: Basis
    origin: Array
    error: float  # the most that whitening moves a distance, over a whitened row's norm

    def part(self, rows: Array | slice, columns: Array | slice) -> "_Whitened":
        raw = frozen(self.raw[0][rows]), frozen(self.raw[1][columns])
        return replace(self, A=frozen(self.A[rows]), B=frozen(self.B[columns]), raw=raw)

    def polish(self, distances: Array) -> None:
        self._remeasure(distances, NO_INDEX)

    def _remeasure(self, distances: Array, columns: Array) -> None:
        """`columns` names each distance's row of B, unless it is empty."""
        condensed, flat = distances.ndim == 1, distances.reshape(-1)
        n_columns = len(self.B) if condensed else distances.shape[1]
        source = _Source(self.raw, frozen(self.basis.matrix), self.error / _ACCURACY)
        counts = np.empty(len(self.A), np.int64)
        pair_cost = 20 + source.matrix.size / 4

        def run(rows: Array, most: int, row_cost: float) -> None:
            grid = Grid(condensed, max(1, int(_TASK_COST / row_cost)), n_columns)
            args = grid, source, self.A, frozen(columns.reshape(-1)), _Pass(rows, most, counts)
            _remeasure_close(-(-len(rows) // grid.rows), len(rows) * row_cost, *args, flat)

        # A launch must know its cost for Ctrl-C to be prompt, so costly rows get another.
        run(np.arange(len(self.A)), _FEW_PAIRS, 20 + n_columns / 2)
        costly = np.flatnonzero(counts > _FEW_PAIRS)
        if len(costly):
            run(costly, n_columns, float(counts.max()) * pair_cost)

    def nearest(self, k: int, search: Callable[[Problem, int], Heaps]) -> Heaps:
        """Widens the search until rounding cannot have left a nearer row out."""
        found, pending, wider = empty_heaps(len(self.A), k), np.arange(len(self.A)), k + 1
        while len(pending):
            wider, unsure = min(wider, len(self.B)), []
            parts = min(len(pending), 1 + len(pending) * (wider - k) // _SPARE_ITEMS)
            for some in np.array_split(pending, parts):
                part = self.part(some, _ALL)
                distances, rows = search(part, wider)
                reach, blur = distances[:, -1].copy(), self.error * _sizes(part.A)
                part._remeasure(distances, rows)
                mixed = np.flatnonzero((distances[:, 1:] <= distances[:, :-1]).any(axis=1))
                order = np.lexsort((rows[mixed], distances[mixed]))
                for out, values in zip(found, (distances, rows), strict=True):
                    values[mixed] = np.take_along_axis(values[mixed], order, axis=1)
                    out[some] = values[:, :k]
                last = distances[:, k - 1]
                unsure.append(
                    some[(last > 0) & (reach * _ACCURACY < blur) & (reach - last <= blur)]
                )
            pending = np.concatenate(unsure) if wider < len(self.B) else pending[:0]
            wider *= 4
        return found

    def polished(self) -> Problem:
        """The quickest of three forms in which no two rows are too close to measure."""
        sizes = _sizes(self.B) / _ACCURACY
        crowded = _crowded(self.B[:, 0], self.error * sizes.max(initial=0))
        firsts = first_equals(self.raw[1][crowded].astype(FLOAT64))
        crowded = crowded[firsts == np.arange(len(crowded))]
        if _are_apart(self, crowded, self.error * sizes):
            return self
        rows = frozen(extended_product(self.raw[1], self.basis.matrix, self.origin))
        finer = _euclidean(Tables.of(rows, rows), self.B.shape[1])
        if _are_apart(finer, crowded, self.basis.extended_error * sizes):
            return finer
        numbers = frozen(np.arange(len(self.B))[:, None].copy())
        return _Remeasured(self.term, numbers, numbers, self.largest, False, self.ceiling, of=self)


@dataclass(kw_only=True)
class _Remeasured(Problem):
    """Its rows are row numbers of another problem, whose distances are polished as they come."""

    of: _Whitened
    has_term = False

    def fill(self, rows: slice, columns: slice, out: Array, progress: Progress = None) -> None:
        part = self.of.part(self.A[rows, 0], self.B[columns, 0])
        part.fill(_ALL, _ALL, out, progress)
        part.polish(out)


def _sizes(rows: Array) -> Array:
    """Bounds on the rows' norms, which cannot overflow as squares would."""
    return np.abs(rows).max(axis=1) * math.sqrt(rows.shape[1])


def _crowded(values: Array, reach: float) -> Array:
    """The places of the values that have another within reach."""
    order = np.argsort(values)
    is_near = np.diff(values[order]) <= reach
    is_crowded = np.zeros(len(values), bool)
    is_crowded[order[:-1][is_near]] = True
    is_crowded[order[1:][is_near]] = True
    return np.flatnonzero(is_crowded)


def _are_apart(problem: Problem, some: Array, limits: Array) -> bool:
    """Whether each of some rows is at least its limit away from the rest of them."""
    if len(some) < 2:
        return True
    rows = problem.B[some]
    among = problem.between(rows, rows)
    distances = search_nearest(among, 2, useful_tree(among, 2)).totals[:, 1]
    return bool((distances >= limits[some]).all())


def _without_far_cells(operands: Operands, A: Array, B: Array) -> tuple[Array, Array] | None:
    """The rows under a shear that leaves a row's fill values in one column. It changes no distance.

    None if the columns are dependent even so, or hold large integers, which a shear would round.
    """
    from fastpr._core.measured import resolved_moments
    from fastpr._core.shears import staged

    if A.shape[1] > operands.width:
        return None
    resolved = resolved_moments(np.concatenate(operands.samples(A, B)), "pooled")
    if resolved.ranks[0] < operands.width:
        return None
    return operands.transform(lambda rows, _: frozen(staged(rows, resolved.stages)), A, B)


def _with_sample_basis(operands: Operands, A: Array, B: Array) -> tuple[Array, Array, Basis]:
    """A shear rounds the rows, so it is only for those that pairs of floats cannot whiten."""
    try:
        return A, B, basis_from_samples(operands.samples(A, B), operands.B)
    except DependentColumnsError:
        moved = _without_far_cells(operands, A, B)
        if moved is None:
            raise
    return *moved, basis_from_samples(operands.samples(*moved), operands.B)


def mahalanobis(operands: Operands, VI: Any = None) -> Problem:
    A, B, extent = operands.shifted_floats()
    if extent.largest > 1e307:
        raise OverflowError("overflow: differences are too large for float64: scale the data down")
    width = operands.width
    with serial_blas():
        if VI is None:
            A, B, basis = _with_sample_basis(operands, A, B)
        else:
            basis = basis_from_inverse(VI, width)
    is_plain = A.shape[1] == width and not basis.is_refined
    around = B if len(B) else A if len(A) else np.zeros((1, width))
    origin = Points(around).central_row() if is_plain else central_member(around)
    axes = frozen(np.ascontiguousarray(basis.matrix[:, :width].T))

    def whiten(rows: Array, _: str) -> Array:
        if not is_plain:
            return extended_product(rows, basis.matrix, origin)[:, :width].copy()
        # A tile, not BLAS: equal rows must give equal bits wherever they stand.
        out = np.empty(rows.shape)
        fill(Product(), frozen(np.subtract(rows, origin, dtype=FLOAT64)), axes, FLOAT64, out)
        return out

    plain = _euclidean(Tables.of(*operands.transform(whiten, A, B)), width)
    error = basis.plain_error if is_plain else 2 * ROUNDING + basis.extended_error
    return _Whitened(**vars(plain), raw=(A, B), basis=basis, origin=origin, error=error)
