"""Single linkage as a minimum spanning tree, by Borůvka's rounds in linear memory.

Each component takes its shortest edge out, so there are at most log2(n) rounds. A short list of
each point's neighbours answers most of that. A point whose list has run out keeps a lower bound,
and is searched only if that is below its component's best edge.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import EXACT_FLOAT32, Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.neighbors import NO_ROW, Heaps, finish_totals
from fastpr._core.progress import Progress, part_of
from fastpr._core.rules import Foreign
from fastpr._core.simd import Field
from fastpr._core.terms import Extended, Power, Squared, Term
from fastpr.cluster._hierarchy.finders import Finder, ScreenFinder, StripFinder, TreeFinder
from fastpr.cluster._hierarchy.merges import Merges, blank_merges, find_root
from fastpr.distance._problem import Problem
from fastpr.distance._search import screens, search_nearest, useful_tree

_TREE_NEIGHBOURS, _SWEEP_NEIGHBOURS = 7, 9  # with the point itself
_TASK_ROWS = 1 << 16


class _Components(NamedTuple):
    firsts: Field  # the lowest point
    best: Field  # the length of the shortest edge known
    owners: Field  # the point at which that starts, or -1
    unknown: Field  # the number of points that have no partner
    scouts: Field  # one of those


@helper
def _offer_edge(components: _Components, label: int, point: int, found: Heaps) -> None:
    if found.rows[point, 0] == NO_ROW:
        components.unknown[label] += 1
        components.scouts[label] = point
    elif found.totals[point, 0] < components.best[label]:
        components.best[label], components.owners[label] = found.totals[point, 0], point


@kernel
def _advance(
    job: Job,
    lists: Heaps,
    labels: Array,
    places: Array,
    found: Heaps,
    components: _Components,
    late: Array,
) -> None:
    """Move each point whose partner has joined its component on to the next in its list.

    A task owns the components that start in its rows. It
    offers the edges of their points at once, and marks its other points as `late`.
    """
    k = lists.rows.shape[1]
    for task in job:
        start = task * _TASK_ROWS
        for point in range(start, min(start + _TASK_ROWS, len(labels))):
            label, partner, place = labels[point], found.rows[point, 0], places[point]
            if partner != NO_ROW and labels[partner] == label:
                while place < k and labels[lists.rows[point, place]] == label:
                    place += 1
                found.rows[point, 0] = lists.rows[point, place] if place < k else NO_ROW
                found.totals[point, 0] = max(
                    found.totals[point, 0], lists.totals[point, min(place, k - 1)]
                )
                places[point] = place
            late[point] = components.firsts[label] < start
            if not late[point]:
                _offer_edge(components, label, point, found)


@kernel
def _offer_edges(
    job: Job, points: Array, labels: Array, found: Heaps, components: _Components
) -> None:
    for _ in job:
        for point in points:
            _offer_edge(components, labels[point], point, found)


@kernel
def _join(
    job: Job,
    owners: Array,
    labels: Array,
    found: Heaps,
    edges: Merges,
    renamed: Array,
    is_root: Array,
) -> None:
    """Add the components' edges, and give their new labels. A cycle of ties is cut."""
    for _ in job:
        count = 0
        for label in range(len(owners)):
            point = owners[label]
            if point < 0:
                continue
            partner = found.rows[point, 0]
            a, b = find_root(renamed, label), find_root(renamed, labels[partner])
            if a != b:
                renamed[max(a, b)] = min(a, b)
                edges.pairs[count, 0], edges.pairs[count, 1] = point, partner
                edges.heights[count] = found.totals[point, 0]
                count += 1
        count = 0
        for label in range(len(renamed)):  # a parent is a lower label, so it is numbered already
            is_root[label] = renamed[label] == label
            renamed[label] = count if is_root[label] else renamed[renamed[label]]
            count += is_root[label]


@kernel
def _limit_unknown(job: Job, labels: Array, found: Heaps, best: Array, needed: Array) -> None:
    """Mark the points with no partner that may beat their component's edge, and limit them."""
    for task in job:
        for point in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(labels))):
            limit = best[labels[point]]
            needed[point] = (found.rows[point, 0] == NO_ROW) & (found.totals[point, 0] < limit)
            if needed[point]:
                found.totals[point, 0] = limit


def _shortest_edges(finder: Finder, labels: Array, components: _Components, found: Heaps) -> None:
    """Search the points that may have a shorter edge than their component knows of."""
    _, best, owners, unknown, scouts = components
    # The costliest component is left out. The others' edges still nearly halve their number.
    costliest = unknown.argmax()
    if not unknown[costliest]:
        return
    best[costliest], owners[costliest] = -np.inf, -1
    rule, needed = Foreign(labels.astype(np.float64)), np.empty(len(labels), np.bool_)

    def search(points: Array) -> None:
        if len(points):
            finder.search(rule, points, found)
            _offer_edges(1, 0, points, labels, found, components)

    scouts = np.sort(scouts[best == np.inf])  # one point gives a component with no edge its bound
    found.totals[scouts] = np.inf
    search(scouts)
    _limit_unknown(-(-len(labels) // _TASK_ROWS), len(labels), labels, found, best, needed)
    search(np.flatnonzero(needed))


def _unfinished(term: Term) -> Term | None:
    """The term whose distances are this one's totals, for the terms where those two differ.

    Neighbour lists hold distances and finders give totals, so a tree's edges are finished last.
    """
    if isinstance(term, Extended):
        inner = _unfinished(term.inner)
        return None if inner is None else Extended(inner)
    if isinstance(term, Power):
        return term._replace(square=False)
    return Squared(term.scales) if isinstance(term, Squared) else None


def spanning_tree(problem: Problem, progress: Progress) -> Merges:
    """The edges, in no order. The problem's A and B are the same rows."""
    term, n = problem.term, len(problem.B)
    unfinished = _unfinished(term) if problem.has_term else None
    if unfinished is not None:
        problem = dataclasses.replace(problem, term=unfinished)
    tree, names = useful_tree(problem, _TREE_NEIGHBOURS), np.arange(n)
    finder: Finder
    if tree is not None:
        names, tree = (
            tree.rows,
            tree._replace(rows=names, first_rows=np.zeros_like(tree.first_rows)),
        )
        problem = problem.between(tree.points, tree.points)
        finder = TreeFinder(problem, tree)
    else:
        finder = (
            ScreenFinder(problem)
            if screens(problem) and n <= EXACT_FLOAT32
            else StripFinder(problem)
        )
    k = min(n, _SWEEP_NEIGHBOURS if tree is None else _TREE_NEIGHBOURS)
    lists = search_nearest(problem, k, tree, part_of(progress, 0, 0.7))
    labels, places, late = np.arange(n), np.zeros(n, np.uint8), np.empty(n, np.bool_)
    found, firsts = Heaps(np.zeros((n, 1)), np.arange(n).reshape(n, 1)), labels
    edges, done = blank_merges(n - 1), 0
    while (count := len(firsts)) > 1:
        components = _Components(
            firsts, np.full(count, np.inf), np.full(count, -1), *np.zeros((2, count), np.int64)
        )
        _advance(-(-n // _TASK_ROWS), 5 * n, lists, labels, places, found, components, late)
        _offer_edges(1, 0, np.flatnonzero(late), labels, found, components)
        _shortest_edges(finder, labels, components, found)
        renamed, is_root = np.arange(count), np.empty(count, np.bool_)
        new_edges = Merges(edges.pairs[done:], edges.heights[done:])
        _join(1, 0, components.owners, labels, found, new_edges, renamed, is_root)
        labels, firsts = renamed if count == n else renamed.take(labels), firsts.compress(is_root)
        if len(firsts) == count:
            raise OverflowError(
                "overflow: a distance is too large for float64: scale the data down"
            )
        done = n - len(firsts)
        if progress:
            progress(1 - 0.3 * math.log(len(firsts), n))
    edges = edges.renamed(names)
    if unfinished is not None:
        finish_totals(term, edges.heights)
    return edges
