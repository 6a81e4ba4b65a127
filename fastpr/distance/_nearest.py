"""`nearest`, and its choice between the tree and the sweeps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import Array, as_count, finite_extent, frozen
from fastpr._core.kdtree import KDTree, build_tree
from fastpr._core.memory import require_memory
from fastpr._core.neighbors import Heaps, empty_heaps, finish_totals, sort_heaps
from fastpr._core.progress import Progress, progress_bar
from fastpr._core.terms import Absolute, Largest, Power, Squared
from fastpr._core.tree_search import search_tree, visited_share
from fastpr.distance._fill import term_cost
from fastpr.distance._metrics import problem_for
from fastpr.distance._operands import Operands
from fastpr.distance._problem import Problem
from fastpr.distance._sweeps import Screen, search_screened, search_strips, search_tiles

_FEW_QUERIES = 32  # too few to fill the lanes and the threads
_ALWAYS_TREE_FEATURES = 4
_MOST_TREE_FEATURES = 32
_REACH = 1024  # kept codes serve queries up to this many times the rows' magnitude


def screens(problem: Problem) -> bool:
    """Whether the screen applies, and repays the coding of the rows."""
    if not isinstance(problem.term, Squared) or problem.B.shape[1] < 4:
        return False
    return (
        len(problem.B) >= (256 if problem.B.shape[1] < 64 else 160)
        and 1e-100 < problem.largest < 1e100
    )


def useful_tree(problem: Problem, k: int) -> KDTree | None:
    """A tree of B, or None where a sweep would be quicker. Costs are nanoseconds a row of B."""
    term, queries, (n_rows, width) = problem.term, problem.A, problem.B.shape
    if not isinstance(term, Squared | Absolute | Largest | Power) or width > _MOST_TREE_FEATURES:
        return None
    exact = len(queries) * term_cost(term, width)
    sweep = len(queries) * (width + 10) / 200 if screens(problem) else exact / 2
    build = n_rows.bit_length() * (1.5 + width / 3)
    # In more dimensions a tree pays only on some data, so it must be cheap enough to try.
    sure = width <= _ALWAYS_TREE_FEATURES
    if n_rows < 64 or sweep < build * (1.5 if sure else width):
        return None
    tree = build_tree(problem.B, term.scales)
    return tree if sure or 2 * exact * visited_share(term, tree, queries, k) <= sweep else None


def search_nearest(
    problem: Problem,
    k: int,
    tree: KDTree | None,
    progress: Progress = None,
    screen_for: Callable[[Problem], Screen | None] = lambda _: None,
) -> Heaps:
    """The k nearest rows of B to each row of A, with their distances, ascending."""
    by_strips = not problem.has_term or len(problem.A) < _FEW_QUERIES
    if tree is not None:
        heaps = search_tree(problem.term, tree, problem.A, k, progress)
    else:
        heaps = empty_heaps(len(problem.A), k)
        if by_strips:
            search_strips(problem, heaps, progress)
        elif screens(problem):
            search_screened(problem, heaps, progress, screen_for(problem))
        else:
            search_tiles(problem, heaps, progress)
        sort_heaps(heaps)
    if tree is not None or not by_strips:
        finish_totals(problem.term, heaps.totals)
    return heaps


def _without_self(distances: Array, rows: Array) -> tuple[Array, Array]:
    """Drop each row from its own list or, if its duplicates crowded it out, the last entry."""
    others = rows != np.arange(len(rows))[:, None]
    others[others.all(axis=1), -1] = False
    return distances[others].reshape(len(rows), -1), rows[others].reshape(len(rows), -1)


class Index:
    """Rows to search. If they are floats and `is_kept`, searches share what they can."""

    def __init__(self, X: Any, metric: Any, options: dict[str, Any], is_kept: bool = False) -> None:
        self._rows, self._metric, self._options = X, metric, options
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
        term, (n_rows, width) = problem.term, problem.B.shape
        is_small = width <= _ALWAYS_TREE_FEATURES and n_rows >= 4096
        is_norm = isinstance(term, Squared | Absolute | Largest | Power)
        if not (self._extent and is_small and is_norm and self._is_own(problem)):
            return useful_tree(problem, k)
        self._tree = self._tree or build_tree(problem.B, None)
        return self._tree

    def nearest(self, queries: Any, k: int, verbose: bool = False) -> tuple[Array, Array]:
        X, metric, kwargs = self._rows, self._metric, self._options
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
        problem = problem_for(operands, metric, kwargs)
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
    return Index(X, metric, kwargs).nearest(queries, k, verbose)
