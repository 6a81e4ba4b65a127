"""When the centres have moved little enough for Lloyd's iteration to stop.

scikit-learn's rule measures the moves against the variance of all the rows. One fill value, or
clusters that are tight and far apart, make that so large that any move passes. So before the rule
stops a run, a sample of the rows' errors shows whether that variance is a fair measure.
"""

from typing import NamedTuple

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import Array, frozen
from fastpr._core.moments import squared_errors
from fastpr._core.points import Points
from fastpr.cluster._passes import Assignment, Pass, labels_in

_SAMPLE_ROWS = 512
# The most variance for each centre, in errors of a closely fitted row. Measured values may make far
# more than fill values, because scikit-learn's rule should hold for well-parted clusters.
_MOST_FROM_FILLS = 128
_MOST_MEASURED = 2**15
_LEAST_MEASURED = 1 / 16  # of the variance. With less from measured values, it is the fill values'.
_LEAST_VARIANCE = 0.01  # in those errors, which are no bound on the tightest cluster's


class Tolerance(NamedTuple):
    share: float = 0.0  # the user's `tol`
    variance: float = 0.0  # the mean over the features


def _sample(block: Block, turn: Pass, step: int) -> tuple[Points, Array]:
    """Evenly spaced rows that have some weight, and their labels."""
    points = block.points
    rows = np.arange(-block.start % step, points.n_rows, step)
    if len(block.weights):
        rows = rows[block.weights[rows] > 0]
    index = points.index[rows] if len(points.index) else rows
    gains = points.gains[rows] if len(points.gains) else points.gains
    return Points(points.values, frozen(index), frozen(gains)), labels_in(block, turn)[rows]


def _positive_errors(block: Block, turn: Pass, centers: Array, step: int) -> Array:
    sample, labels = _sample(block, turn, step)
    errors = squared_errors(sample, centers, labels) if len(labels) else np.empty(0)
    return errors[errors > 0]


def _measured_places(block: Block, turn: Pass, centers: Array, step: int) -> Array:
    """The sampled rows' centres, masked where a row has just that value, as with a fill value."""
    sample, labels = _sample(block, turn, step)
    places = centers[labels]
    return np.ma.array(places, mask=places == sample.take(np.arange(len(labels))))


def _fair_variance(assignment: Assignment, variance: float) -> float:
    """The variance, or less if it is no measure of the clusters."""
    source = assignment.source
    arguments = assignment.last, assignment.centers, max(1, source.n_rows // _SAMPLE_ROWS)
    errors = np.sort(np.concatenate(source.map(_positive_errors, *arguments)))
    if not len(errors):
        return 0.0
    close = float(errors[len(errors) // 4]) / source.n_features
    limit = _MOST_FROM_FILLS * len(assignment.centers) * close
    if variance > limit:
        places = np.ma.vstack(source.map(_measured_places, *arguments))
        if places.var(axis=0).filled(0).mean() >= _LEAST_MEASURED * variance:
            limit = _MOST_MEASURED * len(assignment.centers) * close
    if variance <= limit:
        return variance
    # The rule tightens by degrees, so that data just past the limit takes about as many iterations.
    return max(limit * (limit / variance) ** 3, _LEAST_VARIANCE * close)


def is_settled(assignment: Assignment, shift: float, tolerance: Tolerance) -> bool:
    """`shift` is the sum of the centres' last squared moves."""
    if not shift <= tolerance.share * tolerance.variance:
        return False
    return shift <= tolerance.share * _fair_variance(assignment, tolerance.variance)
