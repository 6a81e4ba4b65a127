"""Rows about their clusters' means, with as many of the means' digits as a score needs.

A mean in float64 is rounded at its own size. That blurs a tight cluster far from the origin, and
the gap between two such. The rows are then measured again from the rounded means, their anchors.
"""

from typing import Any

import numpy as np

from fastpr._core.checks import (
    FLOAT64,
    Array,
    as_floats,
    finite_extent,
    frozen,
    scale_for_squares,
    storage_type,
    unscaled_squares,
)
from fastpr._core.integers import EXACT_FLOAT64, column_less, may_round
from fastpr._core.moments import exactly_centred, squared_errors
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.sums import Totals, add_totals, means_of, totals_by_label
from fastpr.metrics._clustered import clustered_rows

SHARP = 1e-5  # a length above this share of a mean's size is good to 2e-11, despite its rounding


class Partition:
    """The rows that count as `points`, times `scale` and less an offset, with their `means`.

    Once there are `anchors`, both are measured from their own cluster's.
    """

    def __init__(self, X: Any, labels: Any, ignore_label: Any) -> None:
        table, self.clustered = clustered_rows(X, labels, ignore_label)
        self.table = table = self.clustered.take(table)
        _, self.codes, self.counts = self.clustered.labels
        rows = as_floats(table, storage_type(table), "X")
        extent = finite_extent(rows, "X", self.clustered.kept)
        self.scale = scale_for_squares(extent, "X")
        gains = NO_FLOATS if self.scale == 1 else frozen(np.full(len(rows), self.scale))
        self.anchors: Array | None = None
        self.points = Points(exactly_centred(rows), gains=gains)
        self._totals = self._totals_of(self.points)
        self.means = means_of(self._totals, rows.shape[1])
        if may_round(table.dtype) and extent.largest >= EXACT_FLOAT64:
            self._anchor(as_floats(column_less(table, rows), FLOAT64, "X") * self.scale)

    def _totals_of(self, points: Points) -> Totals:
        return totals_by_label(points, NO_FLOATS, self.codes, len(self.counts))

    def _anchor(self, lost_digits: Array | None = None) -> None:
        """`lost_digits` is what the conversion to floats took from each cell."""
        n_clusters, width = self.means.shape
        # The residuals are rounded, but the sums have two parts, so the new means come from those.
        numbers, weights = np.arange(n_clusters, dtype=np.int32), frozen(self.counts.astype(float))
        negated = totals_by_label(Points(frozen(-self.means)), weights, numbers, n_clusters)
        remainders = add_totals(self._totals, negated)
        residuals = self.points.take(slice(None))
        residuals -= self.means.take(self.codes, axis=0)
        if lost_digits is not None:
            residuals += lost_digits
            remainders = add_totals(remainders, self._totals_of(Points(frozen(lost_digits))))
        self.anchors = self.means
        self.points = Points(frozen(residuals))
        self.means = frozen(remainders.sums[:, :2, :width].sum(axis=1) / self.counts[:, None])

    def sharpen(self, squares: Any, sizes: Any) -> bool:
        """Anchors the means if some squared lengths are small beside their squared `sizes`."""
        if self.anchors is not None or np.all(squares >= SHARP**2 * sizes):
            return False
        self._anchor()
        return True

    def column_sizes(self) -> Array:
        """Each column's sum of squares, with every row at its cluster's mean."""
        return np.einsum("k,kd,kd->d", self.counts, self.means, self.means)

    def squared_errors(self) -> Array:
        return squared_errors(self.points, self.means, self.codes)

    def gaps(self, first: Any, second: Any) -> Array:
        """The means of some clusters less those of others."""
        gaps = self.means[first] - self.means[second]
        return gaps if self.anchors is None else (self.anchors[first] - self.anchors[second]) + gaps

    def spread_means(self) -> Array:
        """Rows whose scatter is the between-cluster one."""
        gaps = self.gaps(slice(None), self.counts.argmax())
        overall = (gaps * self.counts[:, None]).sum(axis=0) / len(self.codes)
        return (gaps - overall) * np.sqrt(self.counts)[:, None]

    def unscaled(self, squares: Any) -> Any:
        return unscaled_squares(squares, self.scale)
