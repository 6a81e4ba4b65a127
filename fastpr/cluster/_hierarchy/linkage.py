"""`linkage`: the checks, and what all routes share before and after."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import (
    FLOAT64,
    REAL,
    Array,
    as_flag,
    as_floats,
    as_table,
    as_weights,
    extent_of,
    power_of_two_below,
)
from fastpr._core.memory import ALWAYS_FITS, usable_bytes
from fastpr._core.progress import progress_bar
from fastpr._core.terms import Power, Squared, inner_term
from fastpr.cluster._hierarchy.merges import Merges, join_merges, linkage_matrix
from fastpr.cluster._hierarchy.recurrence import (
    COMPLETE,
    FLEXIBLES,
    GEOMETRIC,
    NAMES,
    SINGLE,
    WARD,
    Method,
)
from fastpr.cluster._hierarchy.routes import (
    Task,
    linear_bytes,
    merge_all,
    needs_matrix,
    whole_matrix_bytes,
)
from fastpr.cluster._hierarchy.small import small_tree
from fastpr.distance._duplicates import first_equals
from fastpr.distance._metrics import problem_among
from fastpr.distance._precomputed import first_fault, is_flat
from fastpr.distance._problem import Problem

_DEFAULT_BETA = -0.25
_ORDERING_BYTES = 28  # for each entry of the square matrix, in SciPy's tables


def _method(name: Any, beta: Any) -> Method:
    if not isinstance(name, str) or name not in NAMES:
        raise ValueError(f"method must be one of {', '.join(NAMES)}, got {name!r}")
    kind = NAMES.index(name)
    if kind not in FLEXIBLES:
        if beta is not None:
            raise ValueError(f"beta is for the flexible methods, and {name} linkage has none")
        return Method(kind)
    beta = _DEFAULT_BETA if beta is None else beta
    if not isinstance(beta, REAL) or not -math.inf < float(beta) < 1:
        raise ValueError(f"beta must be a finite number below 1, got {beta!r}")
    return Method(kind, float(beta))


def _looks_like_distances(y: Any) -> bool:
    table = np.asarray(y)
    if table.dtype.kind not in "iuf" or table.shape[0] != table.shape[1] or table.diagonal().any():
        return False
    square = as_floats(table, FLOAT64, "y")
    extent = extent_of(square)
    return (
        extent.largest > 0 and not extent.has_negative and not first_fault(square, extent.largest)
    )


def _problem(y: Any, metric: Any, method: Method, options: dict[str, Any]) -> Problem:
    if is_flat(y):
        if metric not in ("euclidean", "precomputed"):
            raise ValueError(
                f"y is a condensed matrix, so metric={metric!r} cannot apply: leave it out. "
                "For rows of one feature, use reshape(-1, 1)"
            )
        metric = "precomputed"
    problem = problem_among(y, "y", metric, options)
    if len(problem.B) < 2:
        raise ValueError(f"linkage needs at least 2 rows, got n_samples={len(problem.B)}")
    if metric == "precomputed":
        return problem
    if len(problem.B) == problem.n_features and _looks_like_distances(y):
        message = "y is taken as rows. If it is a distance matrix, pass metric='precomputed'"
        warnings.warn(message, UserWarning, stacklevel=3)
    term = inner_term(problem.term)
    is_euclidean = (isinstance(term, Squared) and term.root) or (
        isinstance(term, Power) and term.p == 2 and not term.square
    )
    if method.kind in GEOMETRIC and not is_euclidean:
        raise ValueError(
            f"{NAMES[method.kind]} linkage needs a Euclidean metric (euclidean, seuclidean or "
            f"mahalanobis), got {metric!r}: use average linkage for others"
        )
    return problem


def _weights(sample_weight: Any, n_rows: int, method: Method) -> tuple[Array, float]:
    """The weights over the least of them, and that least."""
    if sample_weight is None:
        return np.ones(n_rows), 1.0
    if method.kind in FLEXIBLES:
        raise ValueError(
            "the flexible methods take no sample_weight, because their heights change with each "
            "duplicate merged: repeat the rows instead"
        )
    weights = as_weights(sample_weight, n_rows, "sample_weight")
    least = float(weights.min())
    if not least > weights.max() * 1e-25:
        raise ValueError(
            f"sample_weight[{weights.argmin()}] is zero, or below 1e-25 of the largest. Every row "
            "has a place in the tree: drop the rows that should not count"
        )
    return weights / least, least


def _least_memory(problem: Problem, method: Method, is_ordered: bool) -> tuple[int, str]:
    """The bytes that the job cannot do without, and the way to need fewer."""
    shape = problem.B.shape
    whole = whole_matrix_bytes(*shape)
    if is_ordered:
        return whole + _ORDERING_BYTES * shape[0] ** 2, "leave optimal_ordering out"
    if needs_matrix(problem, method):
        cure = "use average, weighted, complete or single linkage, which need no whole matrix"
        return whole, cure
    return min(whole, linear_bytes(*shape)), "use fewer rows"


def _memory(max_memory: Any, problem: Problem, method: Method, is_ordered: bool) -> float:
    """The bytes that the job may use. It is refused if it needs more."""
    if max_memory is not None and not (isinstance(max_memory, REAL) and float(max_memory) > 0):
        raise ValueError(f"max_memory must be a positive number of bytes, got {max_memory!r}")
    needed, cure = _least_memory(problem, method, is_ordered)
    is_small = max(needed, whole_matrix_bytes(*problem.B.shape)) <= ALWAYS_FITS
    usable = math.inf if is_small else usable_bytes()
    allowed = usable / 2 if max_memory is None else min(float(max_memory), usable)
    if needed <= allowed:
        return allowed
    job = f"{NAMES[method.kind]} linkage of {len(problem.B):,} rows needs {needed:,} bytes"
    if needed > usable:
        raise MemoryError(f"{job}, and this process may use {usable:,.0f}: {cure}")
    raise MemoryError(f"{job}, and max_memory is {allowed:,.0f}: raise max_memory, or {cure}")


def _ordered(Z: Array, problem: Problem) -> Array:
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    distances = np.empty(math.comb(len(problem.B), 2))
    problem.fill(slice(None), slice(None), distances)
    problem.refuse_overflow(distances)
    # SciPy sums them in float32, and takes 2**30 for infinity.
    distances *= power_of_two_below(float(distances.max()))
    return optimal_leaf_ordering(Z, distances)


def _merge_distinct(task: Task) -> Merges:
    """Equal rows first, and then the distinct rows with their weights added up."""
    if not task.problem.has_term or task.method.kind in FLEXIBLES:
        return merge_all(task)
    rows = task.problem.B
    firsts = first_equals(rows)
    is_first = firsts == np.arange(len(rows))
    if is_first.all():
        return merge_all(task)
    distinct, repeats = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    parts = [Merges(np.column_stack([firsts[repeats], repeats]), np.zeros(len(repeats)))]
    if len(distinct) > 1:
        rows = rows.take(distinct, axis=0)
        task.problem = task.problem.between(rows, rows)
        task.weights = np.bincount(firsts, task.weights)[distinct]
        parts.append(merge_all(task).renamed(distinct))
    return join_merges(parts)


def linkage(
    y: ArrayLike,
    method: str = "single",
    metric: str | Callable[..., float] = "euclidean",
    optimal_ordering: bool = False,
    *,
    beta: float | None = None,
    squared: bool = False,
    sample_weight: ArrayLike | None = None,
    max_memory: float | None = None,
    verbose: bool = False,
    **kwargs: Any,
) -> Array:
    """The exact tree of agglomerative clustering, as SciPy's linkage matrix.

    Where distances tie, several trees are right, and one of them is given.

    Parameters
    ----------
    y : array-like
        Rows of shape (n, d), a condensed distance matrix, or a square one with
        ``metric="precomputed"``.
    method : str, default "single"
        "single", "complete", "average", "weighted", "centroid", "median", "ward", "flexible" or
        "flexible_average".
    metric : str or callable, default "euclidean"
        As for `fastpr.distance.cdist`, or "precomputed". Centroid, median and Ward linkage need
        "euclidean", "seuclidean" or "mahalanobis", and take precomputed distances as Euclidean.
    optimal_ordering : bool, default False
        Order the leaves with SciPy's ``optimal_leaf_ordering``, which takes 32 n^2 bytes.
    beta : float, optional
        For the flexible methods: below 1, and by default -0.25.
    squared : bool, default False
        Run the recurrence on squared distances. Heights are still plain distances. Centroid, median
        and Ward linkage always do so, and it makes no difference to single and complete.
    sample_weight : array-like of shape (n,), optional
        Positive. A row counts as repeated that many times. The flexible methods refuse it.
    max_memory : float, optional
        In bytes. By default, half of what the process may use.
    verbose : bool, default False
        Show a progress bar.
    **kwargs
        The metric's options.

    Returns
    -------
    float64 ndarray of shape (n - 1, 4)
        Row i makes cluster n + i. It has the two clusters merged, the height and the row count.

    Examples
    --------
    >>> from fastpr.cluster import linkage
    >>> linkage([[0], [1], [5]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 4.5, 3. ]])
    """
    chosen = _method(method, beta)
    squared = as_flag(squared, "squared")
    is_plain = sample_weight is None and max_memory is None and metric == "euclidean"
    if is_plain and not (optimal_ordering or squared or kwargs):
        y = y if type(y) is np.ndarray or is_flat(y) else as_table(y, "y")
        if (Z := small_tree(y, chosen)) is not None:
            if verbose:
                with progress_bar("linkage", verbose):
                    pass
            return Z
    problem = _problem(y, metric, chosen, kwargs)
    n_rows = len(problem.B)
    weights, least_weight = _weights(sample_weight, n_rows, chosen)
    memory = _memory(max_memory, problem, chosen, bool(optimal_ordering))
    if problem.has_term:
        rows = as_floats(problem.B, FLOAT64, "y")
        problem = problem.between(rows, rows)
    squared = chosen.kind in GEOMETRIC or (squared and chosen.kind not in (SINGLE, COMPLETE))
    with progress_bar("linkage", verbose) as progress:
        merges = _merge_distinct(Task(problem, weights, chosen, squared, memory, progress))
    if chosen.kind == WARD:
        merges.heights[:] *= math.sqrt(least_weight)
    if len(merges.heights) < n_rows - 1 or not np.isfinite(merges.heights).all():
        raise OverflowError("overflow: a height is too large for float64: scale the data down")
    Z = linkage_matrix(merges)
    return _ordered(Z, problem) if optimal_ordering else Z
