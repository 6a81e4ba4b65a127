"""The k-nearest search of a problem, and its choice between the tree and the sweeps."""

from collections.abc import Callable

from fastpr._core.kdtree import KDTree, build_tree
from fastpr._core.neighbors import Heaps, empty_heaps, finish_totals, sort_heaps
from fastpr._core.progress import Progress
from fastpr._core.terms import Absolute, Largest, Power, Squared, Term, inner_term
from fastpr._core.tree_search import search_tree, visited_share
from fastpr.distance._fill import term_cost
from fastpr.distance._problem import Problem
from fastpr.distance._sweeps import Screen, search_screened, search_strips, search_tiles

ALWAYS_TREE_FEATURES = 4
_FEW_QUERIES = 32  # too few to fill the lanes and the threads
_MOST_TREE_FEATURES = 32


def suits_tree(term: Term) -> bool:
    """Whether no point of a box is nearer than the one with the least gap in every feature."""
    return isinstance(inner_term(term), Squared | Absolute | Largest | Power)


def screens(problem: Problem) -> bool:
    """Whether the screen applies, and repays the coding of the rows."""
    if not (problem.has_term and isinstance(problem.term, Squared)) or problem.B.shape[1] < 4:
        return False
    return (
        len(problem.B) >= (256 if problem.B.shape[1] < 64 else 160)
        and 1e-100 < problem.largest < 1e100
    )


def useful_tree(problem: Problem, k: int) -> KDTree | None:
    """A tree of B, or None where a sweep would be quicker. Costs are nanoseconds a row of B."""
    term, queries = problem.term, problem.A
    n_rows, width = len(problem.B), problem.n_features
    if not (problem.has_term and suits_tree(term)) or width > _MOST_TREE_FEATURES:
        return None
    exact = len(queries) * term_cost(term, problem.B.shape[1])
    sweep = len(queries) * (width + 10) / 200 if screens(problem) else exact / 2
    build = n_rows.bit_length() * (1.5 + width / 3)
    # In more dimensions a tree pays only on some data, so it must be cheap enough to try.
    sure = width <= ALWAYS_TREE_FEATURES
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
