"""Clusters as weighted points, for Ward, centroid and median linkage in linear memory."""

import math
from typing import NamedTuple

from numba import types

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.simd import Field, Value, call, traced
from fastpr._core.sums import two_sum as _two_sum
from fastpr.cluster._hierarchy.recurrence import CENTROID, WARD, Method, coefficients

two_sum = helper(_two_sum)
_TASK_ROWS = 4096


class Centroids(NamedTuple):
    points: Field
    residues: Field  # what rounding took from `points`, so that small gaps keep their digits
    weights: Field  # at least 1
    # The `Weighted` rule's values: half the inverse weight for Ward, and else a half. A pair's
    # cost is then its squared height. A merged cluster has NaN.
    values: Field
    names: Field

    def taken(self, kept: Array, points: Array) -> "Centroids":
        return Centroids(points, *(array.take(kept, axis=0) for array in self[1:]))


@traced(types.float64)
def _product_error(a: Value, b: Value) -> Value:
    return call("llvm.fma", a, b, -(a * b))


@kernel
def _scale_points(job: Job, points: Array, residues: Array, scales: Array) -> None:
    for task in job:
        for row in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(points))):
            for feature, scale in enumerate(scales):
                value = points[row, feature]
                rest = _product_error(value, scale) + residues[row, feature] * scale
                points[row, feature], residues[row, feature] = two_sum(value * scale, rest)


def scale_points(points: Array, residues: Array, scales: Array) -> None:
    """Multiply each column in place. The residues gain what that rounds off."""
    _scale_points(math.ceil(len(points) / _TASK_ROWS), points.size, points, residues, scales)


@helper
def fine_total(points: Array, residues: Array, a: int, b: int) -> float:
    """The squared distance of two points, with their residues."""
    total = 0.0
    for feature in range(points.shape[1]):
        gap = (points[b, feature] - points[a, feature]) + (
            residues[b, feature] - residues[a, feature]
        )
        total += gap * gap
    return total


@helper
def merge_points(clusters: Centroids, method: Method, a: int, b: int) -> float:
    """Merge b into a, and give the squared height."""
    points, residues, weights, values, _ = clusters
    geometry = Method(CENTROID, 0.0) if method.kind == WARD else method
    # The step starts from the heavier point. From the other it could be long, and round by more
    # than the gaps between heavy clusters.
    heavy, light = (b, a) if weights[b] > weights[a] else (a, b)
    share = coefficients(geometry, weights[heavy], weights[light], 0.0)[1]
    squared = fine_total(points, residues, a, b) / (values[a] + values[b])
    for feature in range(points.shape[1]):
        start, residue = points[heavy, feature], residues[heavy, feature]
        gap = (points[light, feature] - start) + (residues[light, feature] - residue)
        points[a, feature], residues[a, feature] = two_sum(start, residue + share * gap)
    weights[a] += weights[b]
    values[a], values[b] = 0.5 / weights[a] if method.kind == WARD else 0.5, math.nan
    return squared
