"""A search for a better optimum, after Fritzke's breathing k-means.

A breath adds centres in the clusters of largest error, runs Lloyd's iteration, removes as many
centres of least use, and runs it again. Breaths get shallower each time that one does not help.
"""

import operator
from typing import Any

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import Array
from fastpr._core.moments import squared_errors
from fastpr._core.progress import Progress
from fastpr._core.sums import weights_of
from fastpr.cluster._lloyd import lloyd
from fastpr.cluster._passes import Assignment, Pass, labels_in, runner_up_bounds
from fastpr.cluster._stopping import Tolerance
from fastpr.distance._nearest import nearest

# Chosen on birch1, cities, skin, letter and GloVe, to take about half of one scikit-learn fit.
_DEPTH, _SHRINK = 12, 0.87  # centres a breath, and the share of that left after one that fails
_IN_PASSES, _OUT_PASSES = 6, 12
_LEAST_GAIN = 3e-4
_MOST_BREATHS = 100
_JITTER = 0.3  # on the errors' logarithms, so that a breath that failed is not repeated
_OFFSET = 0.01  # of a cluster's root-mean-square radius
_MEASURED_ITEMS = 1 << 20


def _by_cluster(block: Block, labels: Array, values: Array, n_clusters: int) -> Array:
    return np.bincount(labels, values * block.weights if len(block.weights) else values, n_clusters)


def _block_errors(block: Block, turn: Pass, centers: Array) -> Array:
    labels = labels_in(block, turn)
    return _by_cluster(block, labels, squared_errors(block.points, centers, labels), len(centers))


def _errors(assignment: Assignment) -> Array:
    return assignment.source.reduce(
        _block_errors, operator.add, assignment.last, assignment.centers
    )


def _block_uses(block: Block, turn: Pass, centers: Array) -> Array:
    labels, own, other = runner_up_bounds(block, turn)
    uses = ((other - own) * (other + own)).astype(np.float64)
    # Beside a fill value, ordinary distances are too small for the bounds to tell apart.
    unsure = np.flatnonzero(other <= own)
    size = max(1, _MEASURED_ITEMS // centers.shape[1])
    for start in range(0, len(unsure), size):
        rows = unsure[start : start + size]
        first, second = nearest(centers, block.points.take(rows), 2)[0].T * turn.frame.unit
        uses[rows] = (second - first) * (second + first)
    return _by_cluster(block, labels, uses, len(centers))


def _uses(assignment: Assignment) -> Array:
    """Roughly how much the error would grow without each centre."""
    assignment.regroup()
    turn = assignment.next_pass()
    return assignment.source.reduce(_block_uses, operator.add, turn, assignment.centers)


def _added(centers: Array, errors: Array, radii: Array, count: int, random: Any) -> Array:
    worst = np.argsort(
        -errors * np.exp(_JITTER * random.standard_normal(len(errors))), kind="stable"
    )[:count]
    steps = random.standard_normal((len(worst), centers.shape[1])) / np.sqrt(centers.shape[1])
    return np.concatenate([centers, centers[worst] + _OFFSET * radii[worst, None] * steps])


def _pruned(centers: Array, uses: Array, count: int) -> Array:
    """Two close centres are each of little use only while the other stays, so one of them does."""
    neighbours, kept, needed = nearest(centers)[1][:, 0], np.ones(len(centers), np.bool_), set()
    for center in np.argsort(uses, kind="stable").tolist():
        if count and center not in needed:
            kept[center], count = False, count - 1
            needed.add(neighbours[center])
    return centers[kept]


def refine(
    assignment: Assignment,
    centers: Array,
    max_iter: int,
    tolerance: Tolerance,
    random: Any,
    progress: Progress,
) -> Array:
    """Centres that are no worse than plain K-means finds from these. They may not be final."""
    totals = lloyd(assignment, centers, max_iter, tolerance).totals
    best, errors = assignment.centers, _errors(assignment)
    lowest = errors.sum()
    n_centers, width = best.shape
    first_depth = min(n_centers, max(_DEPTH, n_centers // 16))
    depth = float(first_depth if n_centers > 1 else 0)
    centers = best
    for _ in range(_MOST_BREATHS):
        if depth < 1 or not lowest:
            break
        radii = np.sqrt(errors / np.maximum(weights_of(totals, width), 1e-300))
        lloyd(assignment, _added(centers, errors, radii, int(depth), random), _IN_PASSES, tolerance)
        uses = _uses(assignment)
        totals = lloyd(
            assignment, _pruned(assignment.centers, uses, int(depth)), _OUT_PASSES, tolerance
        ).totals
        centers, errors = assignment.centers, _errors(assignment)
        inertia = errors.sum()
        if inertia > lowest * (1 - _LEAST_GAIN):
            depth *= _SHRINK
        if inertia < lowest:
            best, lowest = centers, inertia
        if progress:
            progress(1 - depth / first_depth)
    return best
