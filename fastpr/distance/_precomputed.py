"""Distances that the user has computed already, as a problem whose rows are row numbers."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    as_table,
    finite_extent,
    frozen,
    greatest,
    storage_type,
)
from fastpr._core.frames import as_array
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.points import NO_FLOATS
from fastpr._core.progress import Progress
from fastpr._core.terms import Product
from fastpr.distance._fill import Grid, first_column, grid_for, place_of, task_area
from fastpr.distance._problem import Problem

# Of the entries' size, by item size. A float64 matrix may have been worked out in float32.
_ROUNDING = {4: 4e-4, 8: 1e-5}
_SAMPLE_ENTRIES = 251
_MOST_SPREAD = 1e3  # an entry this many times the lower quartile does not speak for the others
_BAND = 64  # rows whose mirror images share cache lines


@kernel
def _look_up(job: Job, grid: Grid, A: Array, B: Array, given: Array, size: int, out: Array) -> None:
    layout = Grid(len(given) != size * size, 0, 0)
    for task in job:
        top, bottom, left, right = task_area(grid, task, len(A), len(B))
        for row in range(top, bottom):
            i, start = A[row, 0], place_of(grid, row, 0, len(B))
            for column in range(first_column(grid, row, left), right):
                j = B[column, 0]
                a, b = (min(i, j), max(i, j)) if layout.condensed else (i, j)
                out[np.uint64(start + column)] = (
                    0 if i == j else max(given[np.uint64(place_of(layout, a, b, size))], 0)
                )


@dataclass
class Precomputed(Problem):
    given: Array = field(default_factory=lambda: NO_FLOATS)  # flat: condensed, or square
    size: int = 0
    has_term = False

    def fill(self, rows: slice, columns: slice, out: Array, progress: Progress = None) -> None:
        if out.size:
            A, B = self.A[rows], self.B[columns]
            grid, tasks = grid_for(len(A), len(B), out.ndim == 1, 1.0)
            args = grid, A, B, self.given, self.size, out.reshape(-1)
            _look_up(tasks, out.size, *args, progress=progress)


@kernel
def _find_faults(job: Job, square: Array, share: float, usual: float, out: Array) -> None:
    """For each band of rows, the flat position of an entry that no distance matrix has, or -1."""
    size = len(square)
    for task in job:
        top, fault = task * _BAND, -1
        bottom = min(top + _BAND, size)
        for left in range(top, size, _BAND):
            for row in range(top, bottom):
                for column in range(max(left, row), min(left + _BAND, size)):
                    mirror = 0 if row == column else square[column, row]
                    if abs(square[row, column] - mirror) > share * max(usual, mirror):
                        fault = row * size + column
        out[task] = fault


def _usual_size(values: Array, largest: float) -> float:
    """The size that rounding is judged by: the largest entry, unless that is a far one.

    A distance such as 1 - cos rounds in proportion to 1, however small most entries are.
    """
    if largest <= 1:
        return largest
    sample = np.sort(values.reshape(-1)[:: values.size // _SAMPLE_ENTRIES + 1])
    sample = sample[sample > 0]
    quartile = sample.item(len(sample) // 4) if len(sample) else largest
    return float(min(largest, max(_MOST_SPREAD * quartile, 1)))


def first_fault(square: Array, largest: float) -> tuple[int, int] | None:
    """An entry off the diagonal's zero or unlike its mirror image, by more than rounding."""
    faults = np.empty(-(-len(square) // _BAND), np.int64)
    tolerance = _ROUNDING[square.itemsize], _usual_size(square, largest)
    _find_faults(len(faults), square.size, square, *tolerance, faults)
    return divmod(int(faults[faults >= 0][0]), len(square)) if (faults >= 0).any() else None


def is_flat(data: Any) -> bool:
    """Whether it has one dimension. A list is not converted to find that out."""
    if isinstance(data, list | tuple):
        return not data or np.ndim(data[0]) == 0
    return np.ndim(data) == 1


def _as_column(distances: Any) -> Array:
    values = distances if np.ma.isMaskedArray(distances) else as_array(distances)
    return values.reshape(-1, 1)


def precomputed_problem(distances: Any, name: str) -> Precomputed:
    """From a condensed or a square matrix."""
    condensed = is_flat(distances)
    table = as_table(_as_column(distances) if condensed else distances, name)
    size = (1 + math.isqrt(1 + 8 * table.size)) // 2 if condensed else len(table)
    if table.size != (math.comb(size, 2) if condensed else size * size):
        raise ValueError(
            f"{name} has shape {np.shape(distances)}, but a distance matrix is square, or "
            "condensed to n (n - 1) / 2 values. For rows of one feature, use reshape(-1, 1)"
        )
    values = as_floats(table, storage_type(table), name)
    extent = finite_extent(values, name)
    if extent.has_negative:
        least = values.min()
        if least < -_ROUNDING[values.itemsize] * _usual_size(values, extent.largest):
            raise ValueError(f"Negative values in data: {name} has the distance {least}")
    if not condensed and (fault := first_fault(values, extent.largest)):
        wrong = "is not 0" if fault[0] == fault[1] else "differs from its mirror image"
        raise ValueError(f"{name} is not a distance matrix: {name}[{fault[0]}, {fault[1]}] {wrong}")
    return _held(values.reshape(-1), size, extent.largest)


def _held(distances: Array, size: int, largest: float) -> Precomputed:
    numbers = frozen(np.arange(size)[:, None].copy())
    return Precomputed(Product(), numbers, numbers, largest, False, largest, distances, size)


def worked_out(problem: Problem, progress: Progress) -> Precomputed:
    """The distances among the rows of B, held in float64."""
    rows = as_floats(problem.B, FLOAT64, "X")
    distances = np.empty(math.comb(len(rows), 2))
    problem.between(rows, rows).fill(slice(None), slice(None), distances, progress)
    problem.refuse_overflow(distances)
    return _held(frozen(distances), len(rows), greatest(distances))
