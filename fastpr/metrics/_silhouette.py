"""Rousseeuw's silhouette, in O(n^2 d) time and, but for a few wide rows, linear memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count
from fastpr._core.jit import kernel
from fastpr._core.labels import Labels, as_labels
from fastpr._core.launch import Job
from fastpr._core.progress import Progress, progress_bar
from fastpr._core.seeds import random_source
from fastpr.distance._groups import Groups, Reduction, columns_at_once, group_table
from fastpr.distance._metrics import problem_among
from fastpr.distance._precomputed import worked_out
from fastpr.distance._problem import Problem
from fastpr.metrics._clustered import AUTO, Clustered, clustered_distances, clustered_rows

_TASK_COLUMNS = 64
_MOST_HELD, _LEAST_WIDE = 2048, 200  # rows and columns, for which the matrix is held
_CALL_PAIRS = 1 << 28  # between updates of the progress bar


@kernel
def _widths(job: Job, means: Array, codes: Array, counts: Array, out: Array) -> None:
    """`means` has each cluster's mean distance to each row, the row's own zero included."""
    for task in job:
        for row in range(task * _TASK_COLUMNS, min((task + 1) * _TASK_COLUMNS, len(out))):
            own, outside = codes[row], math.inf
            for cluster in range(len(counts)):
                outside = outside if cluster == own else min(outside, means[cluster, row])
            inside = means[own, row] * (counts[own] / (counts[own] - 1))
            is_undefined = counts[own] == 1 or inside == outside == 0
            out[row] = 0 if is_undefined else (outside - inside) / max(outside, inside)


def _by_cluster(problem: Problem, labels: Labels) -> tuple[Array, Groups]:
    rows, (_, codes, counts) = problem.B, labels
    order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")
    # As float64, which tiles would otherwise convert anew for every panel that they meet.
    ordered = np.empty(rows.shape, float if problem.has_term else rows.dtype)
    ordered[order.argsort()] = rows
    return ordered, Groups(np.concatenate([[0], np.cumsum(counts)]), np.repeat(1 / counts, counts))


def _widths_of(problem: Problem, labels: Labels, progress: Progress) -> Array:
    if problem.has_term and len(problem.B) <= _MOST_HELD and problem.B.shape[1] >= _LEAST_WIDE:
        problem, progress = worked_out(problem, progress), None  # each pair once, and not twice
    rows, (_, codes, counts) = problem.B, labels
    (ordered, groups), out = _by_cluster(problem, labels), np.empty(len(rows))
    size = min(columns_at_once(problem, len(counts)), max(1024, _CALL_PAIRS // len(rows)))
    for left in range(0, len(rows), size):
        means = group_table(problem.between(ordered, rows[left : left + size]), groups, Reduction())
        problem.refuse_overflow(means)
        part = out[left : left + size]
        _widths(-(-len(part) // _TASK_COLUMNS), means.size, means, codes[left:], counts, part)
        if progress:
            progress(left / len(rows))
    return out


def _posed(
    X: Any, labels: Any, ignore_label: Any, metric: Any, options: dict[str, Any]
) -> tuple[Problem, Clustered]:
    """The distances among the rows that count. Scales, as for Mahalanobis, come from those."""
    if isinstance(metric, str) and metric == "precomputed":
        X, found = clustered_distances(X, labels, ignore_label)
    else:
        table, found = clustered_rows(X, labels, ignore_label)
        X = found.take(table)
    with found.numbering_rows():
        problem = problem_among(X, "X", metric, options)
    if len(problem.B) != len(found.labels.codes):
        raise ValueError(
            f"labels must have shape ({len(problem.B)},), one for each row, got {found.shape}"
        )
    return problem, found


def _samples(problem: Problem, found: Clustered, verbose: bool) -> Array:
    found.require_partition()
    with progress_bar("silhouette", verbose) as progress:
        return _widths_of(problem, found.labels, progress)


def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str | Callable[..., float] = "euclidean",
    ignore_label: Any = AUTO,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """Each row's silhouette, (b - a) / max(a, b), from -1 to 1.

    Here a is its mean distance to the rest of its cluster, and b is the least of its mean distances
    to the other clusters. A row alone in its cluster, or with a = b = 0, gets 0.

    Parameters
    ----------
    X : array-like
        Rows of shape (n, d), an image or, with ``metric="precomputed"``, a square or condensed
        matrix. A row with a masked value is left out.
    labels : array-like of shape (n,), or a map of the image
        Of any type, with from 2 to n - 1 different values. A masked one leaves its row out.
    ignore_label : label, "auto" or None, default "auto"
        As for `scatter_criteria`: by default -1 is left out, if the others are numbers from 0.
    metric, verbose, **kwargs
        As for `fastpr.distance.cdist`.

    Returns
    -------
    float64 ndarray in the shape of `labels`
        If rows are left out it is a masked array, with NaN under the mask.

    Examples
    --------
    >>> from fastpr.metrics import silhouette_samples
    >>> silhouette_samples([[0], [1], [5]], ["near", "near", "far"])
    array([0.8 , 0.75, 0.  ])
    """
    problem, found = _posed(X, labels, ignore_label, metric, kwargs)
    return found.spread(_samples(problem, found, verbose))


def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str | Callable[..., float] = "euclidean",
    ignore_label: Any = AUTO,
    sample_size: int | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> float:
    """The mean of `silhouette_samples`. Higher is better.

    Parameters
    ----------
    X, labels, metric, ignore_label, verbose, **kwargs
        As for `silhouette_samples`.
    sample_size : int, optional
        Score only this many rows, drawn at random, which gives an estimate.
    random_state : int, RandomState or Generator, optional
        For that draw.

    Examples
    --------
    >>> from fastpr.metrics import silhouette_score
    >>> round(silhouette_score([[0], [1], [5]], [0, 0, 1]), 3)
    0.517
    """
    problem, found = _posed(X, labels, ignore_label, metric, kwargs)
    if sample_size is not None:
        size = as_count(sample_size, "sample_size")
        chosen = random_source(random_state).permutation(len(problem.B))[:size]
        rows = problem.B[chosen]
        problem = problem.between(rows, rows)
        found = found._replace(labels=as_labels(found.labels.codes[chosen], len(rows)))
    return float(_samples(problem, found, verbose).mean())
