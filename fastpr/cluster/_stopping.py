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
# The most variance for each centre, in errors of a closely fitted row. A few far rows are likely to
# be fill values. Well-parted clusters are ordinary data, on which scikit-learn's rule should hold.
_MOST_FROM_FEW = 128
_MOST_FROM_BULK = 2**15
_BULK_FACTOR = 16  # a variance of more than this times the bulk's comes from a few rows
_LEAST_VARIANCE = 0.01  # in those errors, which are no bound on the tightest cluster's


class Tolerance(NamedTuple):
    share: float = 0.0  # the user's `tol`
    variance: float = 0.0  # the mean over the features


def _sample(block: Block, turn: Pass, centers: Array, step: int) -> tuple[Array, Array]:
    """The squared errors and the labels of evenly spaced rows that have some weight."""
    points = block.points
    rows = np.arange(-block.start % step, points.n_rows, step)
    if len(block.weights):
        rows = rows[block.weights[rows] > 0]
    labels = labels_in(block, turn)[rows]
    if not len(rows):
        return np.empty(0), labels
    index = points.index[rows] if len(points.index) else rows
    gains = points.gains[rows] if len(points.gains) else points.gains
    sample = Points(points.values, frozen(index), frozen(gains))
    return squared_errors(sample, centers, labels), labels


def _bulk_variance(centers: Array, labels: Array) -> float:
    """The features' mean variance, as the three quarters of the rows nearest the middle show it."""
    places = centers[labels]
    deviations = np.abs(places - np.median(places, axis=0))
    return float(np.square(np.quantile(deviations, 0.75, axis=0, method="lower")).mean())


def _fair_variance(assignment: Assignment, variance: float) -> float:
    """The variance, or less if it is no measure of the clusters."""
    source, centers = assignment.source, assignment.centers
    step = max(1, source.n_rows // _SAMPLE_ROWS)
    parts = source.map(_sample, assignment.last, centers, step)
    errors, labels = map(np.concatenate, zip(*parts, strict=True))
    errors = np.sort(errors[errors > 0])
    if not len(errors):
        return 0.0
    close = float(errors[len(errors) // 4]) / source.n_features
    limit = _MOST_FROM_FEW * len(centers) * close
    if variance > limit and variance <= _BULK_FACTOR * _bulk_variance(centers, labels):
        limit = _MOST_FROM_BULK * len(centers) * close
    if variance <= limit:
        return variance
    # The rule tightens by degrees, so that data just past the limit takes about as many iterations.
    return max(limit * (limit / variance) ** 3, _LEAST_VARIANCE * close)


def is_settled(assignment: Assignment, shift: float, tolerance: Tolerance) -> bool:
    """`shift` is the sum of the centres' last squared moves."""
    if not shift <= tolerance.share * tolerance.variance:
        return False
    return shift <= tolerance.share * _fair_variance(assignment, tolerance.variance)
