"""`nearest`, and the index that lets searches of the same rows share their tree or codes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count, finite_extent, frozen
from fastpr._core.kdtree import KDTree, build_tree
from fastpr._core.memory import require_memory
from fastpr._core.neighbors import Heaps
from fastpr._core.progress import progress_bar
from fastpr.distance._metrics import problem_for
from fastpr.distance._operands import Operands
from fastpr.distance._problem import Problem
from fastpr.distance._search import ALWAYS_TREE_FEATURES, search_nearest, suits_tree, useful_tree
from fastpr.distance._sweeps import Screen

_REACH = 1024  # kept codes serve queries up to this many times the rows' magnitude


def _without_self(distances: Array, rows: Array) -> tuple[Array, Array]:
    """Drop each row from its own list or, if its duplicates crowded it out, the last entry."""
    others = rows != np.arange(len(rows))[:, None]
    others[others.all(axis=1), -1] = False
    return distances[others].reshape(len(rows), -1), rows[others].reshape(len(rows), -1)


class Index:
    """Rows to search. If they are floats and `is_kept`, searches share what they can.

    What is shared is of the rows as they are, so it holds whatever the metric of a search.
    """

    def __init__(self, X: Any, is_kept: bool = False) -> None:
        self._rows = X
        self._extent = finite_extent(frozen(X), "X") if is_kept else None
        self._tree: KDTree | None = None
        self._screen: Screen | None = None

    def _is_own(self, problem: Problem) -> bool:
        """Whether the metric takes the rows as they are."""
        return problem.term.scales is None and np.may_share_memory(problem.B, self._rows)

    def _screen_for(self, problem: Problem) -> Screen | None:
        reach = _REACH * self._extent.largest if self._extent else 0
        if problem.largest > reach or not self._is_own(problem):
            return None
        self._screen = self._screen or Screen(problem, reach, is_kept=True)
        return self._screen

    def _tree_for(self, problem: Problem, k: int) -> KDTree | None:
        n_rows, width = problem.B.shape
        is_small = width <= ALWAYS_TREE_FEATURES and n_rows >= 4096
        if not (self._extent and is_small and suits_tree(problem.term) and self._is_own(problem)):
            return useful_tree(problem, k)
        self._tree = self._tree or build_tree(problem.B, None)
        return self._tree

    def nearest(
        self, queries: Any, k: int, metric: Any, options: dict[str, Any], verbose: bool = False
    ) -> tuple[Array, Array]:
        X = self._rows
        k, own = as_count(k, "k"), queries is None
        operands = Operands(
            X if own else queries, X, ("X" if own else "queries", "X"), pooled=False
        )
        n_queries, n_rows = len(operands.A), len(operands.B)
        if k + own > n_rows:
            others = " other than the query" if own else ""
            raise ValueError(f"k={k} is more than the {max(n_rows - own, 0)} rows of X{others}")
        require_memory(
            16 * n_queries * k, "the result", "Ask for fewer queries at a time, or lower k."
        )
        operands.is_ranked, operands.known_extent = True, self._extent
        problem = problem_for(operands, metric, options)
        if not n_queries:
            return np.empty((0, k), operands.precision), np.empty((0, k), np.int64)
        with progress_bar("nearest", verbose) as progress:

            def search(problem: Problem, k: int) -> Heaps:
                tree = self._tree_for(problem, k)
                return search_nearest(problem, k, tree, progress, self._screen_for)

            distances, rows = problem.nearest(k + own, search)
        if own:
            distances, rows = _without_self(distances, rows)
        with np.errstate(over="ignore"):
            distances = distances.astype(operands.precision, copy=False)
        problem.refuse_overflow(distances)
        return distances, rows


def nearest(
    X: ArrayLike,
    queries: ArrayLike | None = None,
    k: int = 1,
    metric: str | Callable[..., float] = "euclidean",
    *,
    verbose: bool = False,
    **kwargs: Any,
) -> tuple[Array, Array]:
    """The `k` rows of `X` nearest to each query, exactly.

    It chooses between a kd-tree and a sweep in tiles, and never holds the distance matrix.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The rows to search.
    queries : array-like of shape (m, d), optional
        By default each row of `X` is a query, and is not its own neighbour.
    k : int, default 1
    metric, verbose, **kwargs
        As for `cdist`, except that ``V`` and ``VI`` default to estimates from `X` alone.

    Returns
    -------
    distances : ndarray of shape (m, k)
        Ascending. float32 if the inputs are float32 or float16, and otherwise float64.
    indices : ndarray of shape (m, k)
        Rows of `X`. Of equally distant rows, the lowest comes first.

    Examples
    --------
    >>> from fastpr.distance import nearest
    >>> nearest([[0, 0], [3, 4], [9, 9]], [[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    """
    return Index(X).nearest(queries, k, metric, kwargs, verbose)
