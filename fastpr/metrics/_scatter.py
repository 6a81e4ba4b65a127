"""Criteria of a partition from its clusters' means and the scatter about them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its submodules load when they are first used
from numpy.typing import ArrayLike

from fastpr._core.blocks import Block
from fastpr._core.checks import Array
from fastpr._core.class_moments import block_moments
from fastpr._core.integers import find_origin
from fastpr._core.linalg import FAINT, unit_diagonal_eigh
from fastpr._core.measured import resolved_moments
from fastpr._core.points import NO_FLOATS
from fastpr._core.threads import serial_blas
from fastpr.distance._groups import STRIP_ITEMS
from fastpr.distance._matrix import cdist
from fastpr.metrics._clustered import AUTO
from fastpr.metrics._partition import SHARP, Partition

_NEGLIGIBLE = 1e-12  # of a distance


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


def _within(partition: Partition) -> Array:
    block = Block(0, partition.points, NO_FLOATS, partition.codes)
    return block_moments(block, len(partition.counts), "pooled").scatters[0]


def _invariants_by_rows(partition: Partition) -> tuple[float, float | None]:
    """log det W and tr(W^-1 B), where W's entries cannot tell a small variance from none."""
    table, counts = partition.table, partition.counts
    width = table.shape[1]
    if len(table) - len(counts) < width:
        return -math.inf, None
    origin = find_origin(table)
    resolved = resolved_moments(table, "pooled", partition.codes, len(counts), None, origin)
    if resolved.ranks[0] < width:
        return -math.inf, None
    with serial_blas():
        own = resolved.coordinates()  # a shear changes neither result
        moments = resolved.moments._replace(origins=own.origins, offsets=own.offsets)
        spread = moments.centred(moments.shares)[1] * np.sqrt(counts)[:, None]
        upper = own.factors[0][:, own.kept[0]]
        whitened = scipy.linalg.solve_triangular(upper, spread[:, own.kept[0]].T, trans="T")
    log_pivots = np.log(np.abs(upper.diagonal())) - math.log(moments.scale)
    return 2 * float(log_pivots.sum()), float(np.square(whitened).sum())


def _invariants(partition: Partition, within: Array, spread: Array) -> tuple[float, float | None]:
    """log det W and tr(W^-1 B), which is None if W is singular."""
    if not within.diagonal().all():
        return -math.inf, None
    with serial_blas():
        scales, values, vectors = unit_diagonal_eigh(within)
        whitened = spread / scales @ vectors.T
    if values[0] < FAINT:
        return _invariants_by_rows(partition)
    log_scales = np.log(scales) - math.log(partition.scale)
    log_determinant = np.log(values).sum() + 2 * log_scales.sum()
    return float(log_determinant), float((np.square(whitened) / values).sum())


def scatter_criteria(
    X: ArrayLike, labels: ArrayLike, *, ignore_label: Any = AUTO
) -> ScatterCriteria:
    """The scatter matrices of a partition, and its trace and determinant criteria.

    The determinant and tr(W^-1 B) rank partitions in the same way after any invertible linear map.

    Parameters
    ----------
    X : array-like of shape (n, d), or an image
        A row with a masked value is left out. Rows that are left out may hold anything.
    labels : array-like of shape (n,), or a map of the image
        Of any type. A masked one leaves its row out.
    ignore_label : label, "auto" or None, default "auto"
        The label of rows that are in no cluster. "auto" means -1 if the other labels are cluster
        numbers from 0, so -1 and 1 alone are two classes. With None every label is a cluster.

    Examples
    --------
    >>> from fastpr.metrics import scatter_criteria
    >>> criteria = scatter_criteria([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> criteria.sum_of_squares, round(criteria.determinant, 9), round(criteria.trace_ratio, 9)
    (4.0, 4.0, 25.0)
    """
    partition = Partition(X, labels, ignore_label)
    with serial_blas():
        within, spread = _within(partition), partition.spread_means()
        least = np.minimum(within.diagonal(), np.square(spread).sum(axis=0))
        if partition.sharpen(least, partition.column_sizes()):
            within, spread = _within(partition), partition.spread_means()
        between = spread.T @ spread
    log_determinant, ratio = _invariants(partition, within, spread)
    within, between = partition.unscaled(within), partition.unscaled(between)
    traces = float(np.trace(within)), float(np.trace(between))
    return ScatterCriteria(within, between, *traces, log_determinant, ratio)


def sum_of_squares(X: ArrayLike, labels: ArrayLike, *, ignore_label: Any = AUTO) -> float:
    """The sum of the rows' squared distances to their clusters' means, in O(n d). Lower is better.

    The parameters are those of `scatter_criteria`.

    Examples
    --------
    >>> from fastpr.metrics import sum_of_squares
    >>> sum_of_squares([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    partition = Partition(X, labels, ignore_label)
    within = partition.squared_errors().sum()
    # The sum is least at the means, so their rounding matters only as its square.
    if partition.sharpen(within, SHARP**2 * partition.column_sizes().sum()):
        within = partition.squared_errors().sum()
    return float(partition.unscaled(within))


def _traces(partition: Partition) -> tuple[float, float]:
    return float(partition.squared_errors().sum()), float(np.square(partition.spread_means()).sum())


def calinski_harabasz_score(X: ArrayLike, labels: ArrayLike, *, ignore_label: Any = AUTO) -> float:
    """(tr B / (k - 1)) / (tr W / (n - k)) for k clusters. Higher is better.

    It is infinite if every row is at its cluster's mean, and 0 if the means are all equal. The
    parameters are those of `scatter_criteria`.

    Examples
    --------
    >>> from fastpr.metrics import calinski_harabasz_score
    >>> round(calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 9)
    50.0
    """
    partition = Partition(X, labels, ignore_label)
    partition.clustered.require_partition()
    n, k = partition.points.n_rows, len(partition.counts)
    within, between = _traces(partition)
    if partition.sharpen(min(within, between), partition.column_sizes().sum()):
        within, between = _traces(partition)
    if not within:
        return math.inf if between else 0.0
    return between / within * (n - k) / (k - 1)


def _gaps_from(partition: Partition, some: slice) -> Array:
    """The distances from some clusters' means to every other's, and infinity to their own."""
    means = partition.means if partition.anchors is None else partition.anchors
    gaps = cdist(means[some], means)
    np.fill_diagonal(gaps[:, some.start :], np.inf)
    if partition.anchors is not None:
        shifts = np.linalg.norm(partition.means, axis=1)
        is_blurred = _NEGLIGIBLE * gaps <= shifts[some, None] + shifts
        for row in np.flatnonzero(is_blurred.any(axis=1)):
            others = np.flatnonzero(is_blurred[row])
            gaps[row, others] = np.linalg.norm(partition.gaps(some.start + row, others), axis=1)
    return gaps


def _worst_ratios(partition: Partition) -> tuple[Array, Array]:
    """For each cluster its worst ratio, and the shortest length that went into it."""
    errors = partition.squared_errors()
    spreads = np.bincount(partition.codes, np.sqrt(errors, out=errors)) / partition.counts
    ratios, shortest = np.empty(len(spreads)), np.where(spreads > 0, spreads, np.inf)
    size = max(1, STRIP_ITEMS // 8 // len(spreads))
    for top in range(0, len(spreads), size):
        some = slice(top, top + size)
        gaps = _gaps_from(partition, some)
        nearest = gaps.min(axis=1)
        with np.errstate(all="ignore"):
            worst = ((spreads[some, None] + spreads) / gaps).max(axis=1)
        ratios[some] = np.where(nearest > 0, worst, np.inf)
        shortest[some] = np.minimum(shortest[some], nearest)
    return ratios, shortest


def davies_bouldin_score(X: ArrayLike, labels: ArrayLike, *, ignore_label: Any = AUTO) -> float:
    """The mean over the clusters of the worst (s_i + s_j) / d_ij. Lower is better.

    Here s is a cluster's mean distance to its mean, and d is the distance of two means. The score
    is infinite if two clusters have the same mean. The parameters are those of `scatter_criteria`.

    Examples
    --------
    >>> from fastpr.metrics import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    partition = Partition(X, labels, ignore_label)
    partition.clustered.require_partition()
    ratios, shortest = _worst_ratios(partition)
    if partition.sharpen(np.square(shortest), np.square(partition.means).sum(axis=1)):
        ratios, _ = _worst_ratios(partition)
    return float(ratios.mean())
