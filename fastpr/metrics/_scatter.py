"""Criteria of a partition from its clusters' means and the scatter about them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.blocks import Block
from fastpr._core.checks import (
    Array,
    as_floats,
    as_table,
    finite_extent,
    frozen,
    scale_for_squares,
    storage_type,
    unscaled_squares,
)
from fastpr._core.class_moments import block_moments
from fastpr._core.labels import as_labels, require_partition
from fastpr._core.linalg import is_singular, unit_diagonal_eigh
from fastpr._core.moments import exactly_centred, squared_errors
from fastpr._core.points import NO_FLOATS, Points
from fastpr._core.sums import means_of, totals_by_label
from fastpr._core.threads import serial_blas
from fastpr.distance._groups import STRIP_ITEMS
from fastpr.distance._matrix import cdist


class _Partition:
    """Rows and their clusters' means, both times `scale` and less an offset."""

    def __init__(self, X: Any, labels: Any) -> None:
        table = as_table(X, "X")
        if not len(table):
            raise ValueError("X has no rows")
        self.labels = _, codes, self.counts = as_labels(labels, len(table))
        rows = as_floats(table, storage_type(table), "X")
        self.scale = scale_for_squares(finite_extent(rows, "X"), "X")
        gains = NO_FLOATS if self.scale == 1 else frozen(np.full(len(rows), self.scale))
        self.points = Points(exactly_centred(rows), gains=gains)
        self.means = means_of(
            totals_by_label(self.points, NO_FLOATS, codes, len(self.counts)), rows.shape[1]
        )

    def squared_errors(self) -> Array:
        return squared_errors(self.points, self.means, self.labels.codes)

    def spread_means(self) -> Array:
        """Rows whose scatter is the between-cluster one."""
        overall = (self.means * self.counts[:, None]).sum(axis=0) / self.counts.sum()
        return (self.means - overall) * np.sqrt(self.counts)[:, None]

    def within(self) -> Array:
        block = Block(0, self.points, NO_FLOATS, self.labels.codes)
        return block_moments(block, len(self.counts), "pooled").scatters[0]

    def unscaled(self, squares: Any) -> Any:
        return unscaled_squares(squares, self.scale)


@dataclass(frozen=True, eq=False)
class ScatterCriteria:
    """What `scatter_criteria` gives. Scatters are sums over the rows, not means.

    Attributes
    ----------
    within, between : ndarray of shape (d, d)
        W and B. The total scatter is W + B.
    sum_of_squares : float
        tr W. Lower is better.
    trace_between : float
        tr B. Higher is better.
    log_determinant : float
        The natural logarithm of det W, or minus infinity if W is singular. Lower is better.
    """

    within: Array
    between: Array
    sum_of_squares: float
    trace_between: float
    log_determinant: float
    _trace_ratio: float | None

    @property
    def determinant(self) -> float:
        """det W. It soon leaves the float range in many dimensions, unlike `log_determinant`."""
        if abs(self.log_determinant) > 708 and math.isfinite(self.log_determinant):
            raise OverflowError("det W is outside the range of float64: use log_determinant")
        return math.exp(self.log_determinant)

    @property
    def trace_ratio(self) -> float:
        """tr(W^-1 B). Higher is better."""
        if self._trace_ratio is None:
            raise ValueError(
                "W is singular, so tr(W^-1 B) is undefined: drop the columns that are constant "
                "within every cluster, or are linear combinations of others"
            )
        return self._trace_ratio


ScatterCriteria.__module__ = "fastpr.metrics"  # a pickle names only public modules


def scatter_criteria(X: ArrayLike, labels: ArrayLike) -> ScatterCriteria:
    """The scatter matrices of a partition, and its trace and determinant criteria.

    The determinant and tr(W^-1 B) rank partitions in the same way after any invertible linear map.

    Parameters
    ----------
    X : array-like of shape (n, d)
    labels : array-like of shape (n,)

    Examples
    --------
    >>> from fastpr.metrics import scatter_criteria
    >>> criteria = scatter_criteria([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> criteria.sum_of_squares, round(criteria.determinant, 9), round(criteria.trace_ratio, 9)
    (4.0, 4.0, 25.0)
    """
    partition = _Partition(X, labels)
    spread, log_determinant, ratio = partition.spread_means(), -math.inf, None
    with serial_blas():
        within, between = partition.within(), spread.T @ spread
        scales, values, vectors = unit_diagonal_eigh(within)
        if not is_singular(values):
            log_scales = np.log(scales) - math.log(partition.scale)
            log_determinant = float(np.log(values).sum() + 2 * log_scales.sum())
            ratio = float((np.square(spread / scales @ vectors.T) / values).sum())
    within, between = partition.unscaled(within), partition.unscaled(between)
    traces = float(np.trace(within)), float(np.trace(between))
    return ScatterCriteria(within, between, *traces, log_determinant, ratio)


def sum_of_squares(X: ArrayLike, labels: ArrayLike) -> float:
    """The sum of the rows' squared distances to their clusters' means, in O(n d). Lower is better.

    Examples
    --------
    >>> from fastpr.metrics import sum_of_squares
    >>> sum_of_squares([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    partition = _Partition(X, labels)
    return float(partition.unscaled(partition.squared_errors().sum()))


def calinski_harabasz_score(X: ArrayLike, labels: ArrayLike) -> float:
    """(tr B / (k - 1)) / (tr W / (n - k)) for k clusters. Higher is better.

    It is infinite if every row is at its cluster's mean, and 0 if the means are all equal.

    Examples
    --------
    >>> from fastpr.metrics import calinski_harabasz_score
    >>> round(calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 9)
    50.0
    """
    partition = _Partition(X, labels)
    require_partition(partition.labels)
    n, k = partition.points.n_rows, len(partition.counts)
    between = float(np.square(partition.spread_means()).sum())
    within = float(partition.squared_errors().sum())
    if not within:
        return math.inf if between else 0.0
    return between / within * (n - k) / (k - 1)


def davies_bouldin_score(X: ArrayLike, labels: ArrayLike) -> float:
    """The mean over the clusters of the worst (s_i + s_j) / d_ij. Lower is better.

    Here s is a cluster's mean distance to its mean, and d is the distance of two means. The score
    is infinite if two clusters have the same mean.

    Examples
    --------
    >>> from fastpr.metrics import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    partition = _Partition(X, labels)
    require_partition(partition.labels)
    means, errors = partition.means, partition.squared_errors()
    spreads = np.bincount(partition.labels.codes, np.sqrt(errors, out=errors)) / partition.counts
    total, size = 0.0, max(1, STRIP_ITEMS // 8 // len(means))
    for top in range(0, len(means), size):
        gaps = cdist(means[top : top + size], means)
        np.fill_diagonal(gaps[:, top:], np.inf)
        if not gaps.all():
            return math.inf
        total += float(((spreads[top : top + size, None] + spreads) / gaps).max(axis=1).sum())
    return total / len(means)
