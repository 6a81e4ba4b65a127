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
# The most variance for each centre, in errors of a closely fitted row. The world's cities, which
# are very unevenly spread, come near to this, and most real data stays far below it.
_FAIR_VARIANCE = 128
_LEAST_VARIANCE = 0.01  # in those errors, which are no bound on the tightest cluster's


class Tolerance(NamedTuple):
    share: float = 0.0  # the user's `tol`
    variance: float = 0.0  # the mean over the features


def _sampled_errors(block: Block, turn: Pass, centers: Array, step: int) -> Array:
    """The positive squared errors of evenly spaced rows that have some weight."""
    points = block.points
    rows = np.arange(-block.start % step, points.n_rows, step)
    if len(block.weights):
        rows = rows[block.weights[rows] > 0]
    if not len(rows):
        return np.empty(0)
    index = points.index[rows] if len(points.index) else rows
    gains = points.gains[rows] if len(points.gains) else points.gains
    sample = Points(points.values, frozen(index), frozen(gains))
    errors = squared_errors(sample, centers, labels_in(block, turn)[rows])
    return errors[errors > 0]


def _close_error(assignment: Assignment) -> float:
    """The lower quartile of the rows' squared errors for each feature, or 0 if none is off."""
    source = assignment.source
    step = max(1, source.n_rows // _SAMPLE_ROWS)
    parts = source.map(_sampled_errors, assignment.last, assignment.centers, step)
    errors = np.sort(np.concatenate(parts))
    return float(errors[len(errors) // 4]) / source.n_features if len(errors) else 0.0


def is_settled(assignment: Assignment, shift: float, tolerance: Tolerance) -> bool:
    """`shift` is the sum of the centres' last squared moves."""
    if not shift <= tolerance.share * tolerance.variance:
        return False
    close = _close_error(assignment)
    fair = _FAIR_VARIANCE * len(assignment.layout.group_of) * close
    if tolerance.variance <= fair:
        return True
    # The rule tightens by degrees, so that data just past the limit takes about as many iterations.
    variance = max(fair * (fair / tolerance.variance) ** 3, _LEAST_VARIANCE * close)
    return shift <= tolerance.share * variance
