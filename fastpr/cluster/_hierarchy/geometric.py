"""Drives Ward, centroid and median linkage on weighted points.

Ward merges all reciprocal nearest neighbours in rounds, whose searches run across the cores. Where
few pair off, as along a line of growing gaps, it goes on one merge at a time. The other two can
merge below an earlier height, so they always do that.

A point is held as floats and their residues. The tree's parallel search leaves the residues out,
so a query whose runner-up is within their reach of its choice is searched again with them.
"""

import math

import numpy as np

from fastpr._core.checks import Array, extent_of, frozen
from fastpr._core.jit import kernel
from fastpr._core.kdtree import KDTree, build_tree
from fastpr._core.launch import Job, scratch
from fastpr._core.neighbors import NO_ROW, Heaps, empty_heaps
from fastpr._core.progress import Progress
from fastpr._core.rules import Weighted, on_tree
from fastpr._core.tree_search import search_by_rule
from fastpr.cluster._hierarchy.centroids import Centroids, fine_total, merge_points
from fastpr.cluster._hierarchy.finders import ScreenFinder, TreeFinder
from fastpr.cluster._hierarchy.merges import Merges, join_merges
from fastpr.cluster._hierarchy.pairing import carry_partners, reciprocal_pairs, survivors
from fastpr.cluster._hierarchy.recurrence import WARD, Method
from fastpr.cluster._hierarchy.sequence import cheapest_partner, merge_in_order
from fastpr.distance._problem import Problem

_TASK_PAIRS = 512
_TASK_QUERIES = 512
_ROUNDING = 2.0**-53  # bounds a residue, relative to its point
_NEGLIGIBLE = 2.0**-48  # of a distance: its own sum rounds by about as much
_FEWEST_PAIRS = 48  # a round's fixed cost would pay for about this many single merges


@kernel
def _merge_pairs(job: Job, clusters: Centroids, method: Method, merges: Merges) -> None:
    for task in job:
        for at in range(task * _TASK_PAIRS, min((task + 1) * _TASK_PAIRS, len(merges.pairs))):
            merges.heights[at] = merge_points(
                clusters, method, merges.pairs[at, 0], merges.pairs[at, 1]
            )


@kernel
def _settle(
    job: Job,
    tree: KDTree,
    rule: Weighted,
    residues: Array,
    largest: float,
    queries: Array,
    nearest: Heaps,
) -> None:
    """Bring the residues into the choices. No point's residues have a norm above `largest`."""
    pending = scratch(job, 128, np.int64)
    for task in job:
        for a in queries[task * _TASK_QUERIES : (task + 1) * _TASK_QUERIES]:
            size = 0.0
            for value in tree.points[a]:
                size += abs(value)
            # This bounds what two points' residues do to the root of a cost. A partner that is
            # much larger than the query is so far away that its residues are negligible.
            blur = 2 * min(largest, _ROUNDING * size) / math.sqrt(rule.values[a])
            best, b = math.sqrt(nearest.totals[a, 0]), nearest.rows[a, 0]
            if blur <= _NEGLIGIBLE * best:
                continue
            if rule.runners_up[a] > (best + 2 * blur) ** 2:
                cost = fine_total(tree.points, residues, a, b) / (rule.values[a] + rule.values[b])
            else:
                cost, b = cheapest_partner(tree, residues, rule, a, pending)
            nearest.totals[a, 0], nearest.rows[a, 0] = cost, b


def _search(
    problem: Problem,
    finder: TreeFinder | ScreenFinder,
    clusters: Centroids,
    queries: Array,
    nearest: Heaps,
) -> None:
    """Give the queries their cheapest partners."""
    residues = clusters.residues
    largest = extent_of(frozen(residues)).largest * math.sqrt(residues.shape[1])
    nearest.totals[queries] = np.inf
    if isinstance(finder, ScreenFinder):
        if largest:
            finder.add_residues(residues)
        finder.search(Weighted(clusters.values), queries, nearest)
        return
    rule = Weighted(clusters.values, runners_up=np.empty(len(residues) if largest else 0))
    rule = on_tree(rule, finder.tree)
    search_by_rule(problem.term, finder.tree, rule, queries, nearest)
    if largest:
        tasks = math.ceil(len(queries) / _TASK_QUERIES)
        _settle(tasks, 20 * len(queries), finder.tree, rule, residues, largest, queries, nearest)


def _round_pays(n_pairs: int, n_clusters: int, n_searched: int, on_tree: bool) -> bool:
    if on_tree:
        return n_pairs > _FEWEST_PAIRS + n_clusters / 40
    return n_pairs > 4 + n_searched / 24


def merge_geometric(
    problem: Problem,
    start: tuple[Array, Array],
    tree: KDTree | None,
    weights: Array,
    method: Method,
    progress: Progress,
) -> Merges:
    """The merges, with squared heights. The problem's term is the plain `Squared`.

    `start` has the problem's rows, which it overwrites, and their residues. `tree` is of those
    rows, if searches should use trees.
    """
    rows, residues = start
    n, points = len(weights), rows if tree is None else tree.points
    values = 0.5 / weights if method.kind == WARD else np.full(n, 0.5)
    clusters = Centroids(points, residues, weights, values, np.arange(n))
    kept, changed = np.arange(n), np.zeros(n, np.bool_)
    nearest, in_rounds = empty_heaps(n, 1), method.kind == WARD
    parts: list[Merges] = []
    while len(kept) > 1:
        if parts:
            points = clusters.points.take(kept, axis=0)
            tree = tree and build_tree(points)
        if tree is not None:
            kept, points = kept[tree.rows], tree.points
        clusters, nearest = clusters.taken(kept, points), carry_partners(nearest, changed, kept)
        current = problem.between(points, points)
        finder = ScreenFinder(current) if tree is None else TreeFinder(current, tree)
        if in_rounds or not parts:
            stale = np.flatnonzero(nearest.rows[:, 0] == NO_ROW)
            _search(problem, finder, clusters, stale, nearest)
        if in_rounds:
            pairs = reciprocal_pairs(nearest)
            in_rounds = _round_pays(len(pairs), len(kept), len(stale), tree is not None)
        if in_rounds:
            merges = Merges(pairs, np.empty(len(pairs)))
            cost = len(pairs) * (10 + 2 * points.shape[1])
            _merge_pairs(-(-len(pairs) // _TASK_PAIRS), cost, clusters, method, merges)
            changed, kept = survivors(len(kept), pairs)
        else:
            # Merged clusters slow the searches, so after a while those left are indexed afresh.
            count = len(kept) - 1 if len(kept) < 1024 else len(kept) // (8 if tree is None else 2)
            merges = merge_in_order(clusters, method, finder, nearest, count)
            changed, kept = np.zeros(len(kept), np.bool_), survivors(len(kept), merges.pairs)[1]
        parts.append(merges.renamed(clusters.names))
        if progress:
            progress(1 - len(kept) / n)
    return join_merges(parts)
