"""Chooses the algorithm for a method, from the data and the memory allowed."""

import math
from dataclasses import dataclass

import numpy as np

from fastpr._core.checks import (
    Array,
    Extent,
    extent_of,
    frozen,
    power_of_two_below,
    scale_for_squares,
)
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr._core.moments import exactly_centred
from fastpr._core.progress import Progress, part_of
from fastpr._core.terms import Absolute, Extended, Largest, Power, Squared, inner_term
from fastpr.cluster._hierarchy.bounded import merge_bounded
from fastpr.cluster._hierarchy.centroids import scale_points
from fastpr.cluster._hierarchy.geometric import merge_geometric
from fastpr.cluster._hierarchy.matrix import matrix_bytes, merge_matrix
from fastpr.cluster._hierarchy.members import Members
from fastpr.cluster._hierarchy.merges import Merges, by_height
from fastpr.cluster._hierarchy.recurrence import (
    COMPLETE,
    FLEXIBLES,
    GEOMETRIC,
    REDUCIBLE,
    SINGLE,
    WARD,
    Method,
)
from fastpr.cluster._hierarchy.spanning import spanning_tree
from fastpr.distance._custom import Custom
from fastpr.distance._groups import STRIP_ITEMS, Reduction
from fastpr.distance._problem import Problem
from fastpr.distance._search import useful_tree

_SMALL = 400  # up to this many rows, nothing beats the matrix
_TREE_CAPACITY = 1500  # with a tree, rounds beat the matrix down to about this many clusters
_HIGHEST_EXPONENT = 400  # squares of this size leave room for long weighted sums
_TABLE_BYTES = 256  # a row, at least, for partial matrices and tables. Less would be very slow.


def linear_bytes(n_rows: int, n_features: int) -> int:
    """Enough for any route that holds no whole matrix."""
    return n_rows * (144 + _TABLE_BYTES + 56 * n_features)


def whole_matrix_bytes(n_rows: int, n_features: int) -> int:
    return matrix_bytes(n_rows) + n_rows * (64 + 24 * n_features)


@dataclass
class Task:
    """Distinct float64 rows to merge. Weights are at least 1."""

    problem: Problem
    weights: Array
    method: Method
    squared: bool
    memory: float
    progress: Progress

    @property
    def matrix_fits(self) -> bool:
        return whole_matrix_bytes(*self.problem.B.shape) <= self.memory

    def restored(self, merges: Merges, scale: float) -> Merges:
        """With plain heights, and in their final order."""
        if self.squared:
            with np.errstate(over="ignore"):
                merges = merges._replace(heights=np.sqrt(np.maximum(merges.heights, 0)) / scale)
        return by_height(merges, len(self.weights)) if self.method.kind in REDUCIBLE else merges


@kernel
def _square(job: Job, distances: Array, scale: float, values: Array, n: int) -> None:
    """With `values`, as Ward's cost between weighted rows."""
    for row in job:
        start = row * n - row * (row + 1) // 2
        line = distances[start : start + n - 1 - row]
        for at in range(len(line)):
            line[at] = (line[at] * scale) ** 2
        for at in range(len(line) if len(values) else 0):
            line[at] /= values[row] + values[row + 1 + at]


def _by_matrix(task: Task) -> Merges:
    n, everything = len(task.weights), slice(None)
    distances = np.empty(math.comb(n, 2))
    task.problem.fill(everything, everything, distances, part_of(task.progress, 0, 0.3))
    scale = 1.0
    if task.squared:
        extent = extent_of(frozen(distances.reshape(-1, 1)))
        scale = (
            scale_for_squares(extent, "the distance matrix") if extent.largest < math.inf else 1.0
        )
        is_weighted = task.method.kind == WARD and task.weights.max() > 1
        _square(n, distances.size / 3, distances, scale, 0.5 / task.weights[: n * is_weighted], n)
    merges = merge_matrix(
        distances, task.weights, task.method, progress=part_of(task.progress, 0.3, 1)
    )
    return task.restored(merges, scale)


def _as_points(problem: Problem) -> tuple[Array, Array, float]:
    """Points and their residues, whose plain distances are the problem's times the last result."""
    width, scales = problem.n_features, problem.term.scales
    is_extended = isinstance(problem.term, Extended)
    points = np.array(exactly_centred(problem.B[:, :width]), order="C")
    if scales is None and not is_extended:
        return points, np.broadcast_to(0.0, points.shape), 1.0
    residues = problem.B[:, width:].copy() if is_extended else np.zeros(points.shape)
    scales = np.ones(width) if scales is None else scales
    unit = power_of_two_below(scales.max())
    scale_points(points, residues, scales * unit)
    return points, residues, unit


def _geometric(task: Task) -> Merges:
    rows, residues, unit = _as_points(task.problem)
    extent = extent_of(frozen(rows))
    scale = scale_for_squares(extent, "y")
    if scale != 1:
        rows *= scale
        residues = residues * scale
    problem = Problem(Squared(), frozen(rows), frozen(rows), extent.largest * scale)
    tree = useful_tree(problem, 2)
    if tree is None and task.matrix_fits and (rows.shape[1] > 150 or len(rows) < 2000):
        del rows, residues, problem  # the matrix may need their room
        return _by_matrix(task)
    start = rows, residues
    merges = merge_geometric(problem, start, tree, task.weights, task.method, task.progress)
    merges = task.restored(merges, scale)
    with np.errstate(over="ignore"):  # the caller reports it
        return merges if unit == 1 else merges._replace(heights=merges.heights / unit)


def _scale_for_members(problem: Problem) -> float:
    """The least distance is not known, so the largest goes as high as its square can."""
    ceiling = min(problem.ceiling, 1e308)
    if problem.has_term:
        scale_for_squares(Extent(ceiling, extent_of(problem.B).smallest), "y")  # it may refuse
    return power_of_two_below(ceiling, _HIGHEST_EXPONENT)


def _by_members(task: Task) -> Merges:
    problem, (n, width) = task.problem, task.problem.B.shape
    term = inner_term(problem.term)
    is_convex = isinstance(term, Squared | Absolute | Largest) or (
        isinstance(term, Power) and term.p >= 1
    )
    on_tree = (
        problem.has_term and is_convex and problem.n_features <= (4 if task.matrix_fits else 8)
    )
    if task.matrix_fits and not (on_tree and n > 2 * _TREE_CAPACITY):
        return _by_matrix(task)
    memory = min(task.memory, whole_matrix_bytes(n, width))
    spare = max(memory - linear_bytes(n, width), 0) + _TABLE_BYTES * n
    items = int(min(STRIP_ITEMS * 2, spare / 16))
    capacity = max(2, math.isqrt(int(spare - 8 * items) // 4) - 9)
    if on_tree:
        capacity = min(capacity, _TREE_CAPACITY)
    scale = _scale_for_members(problem) if task.squared and problem.ceiling else 1.0
    reduction = Reduction(task.method.kind == COMPLETE, task.squared, scale)
    members = Members(problem, task.weights, task.method, reduction, items)
    return task.restored(
        merge_bounded(members, task.method, capacity, on_tree, task.progress), scale
    )


def needs_matrix(problem: Problem, method: Method) -> bool:
    return method.kind in FLEXIBLES or (method.kind in GEOMETRIC and not problem.has_term)


def merge_all(task: Task) -> Merges:
    """The merges in their final order. Some are missing if a distance overflowed."""
    kind, problem = task.method.kind, task.problem
    # A user's function may be slow, and the matrix calls it the fewest times.
    prefers_matrix = len(task.weights) <= _SMALL or isinstance(problem, Custom)
    # A few wide rows take less room with a matrix than without.
    prefers_matrix |= task.memory < linear_bytes(*problem.B.shape)
    if needs_matrix(problem, task.method) or (prefers_matrix and task.matrix_fits):
        return _by_matrix(task)
    if kind == SINGLE:
        return by_height(spanning_tree(problem, task.progress))
    return _geometric(task) if kind in GEOMETRIC else _by_members(task)
