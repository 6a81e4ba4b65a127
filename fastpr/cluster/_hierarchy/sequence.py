"""Merges weighted points one at a time, in global order.

Of any two clusters, the one searched later has a key that is at most their cost. So the least key
is the next merge if its partner is unchanged, and is searched again if not. A search walks a
kd-tree whose boxes follow the points, or scans the screen across the cores.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel, paced
from fastpr._core.kdtree import KDTree, leaf_at, node_span
from fastpr._core.launch import Job, fan_out, scratch
from fastpr._core.neighbors import NO_ROW, Heaps, empty_heaps
from fastpr._core.points import Points
from fastpr._core.pool import pool
from fastpr._core.rules import Weighted, on_tree
from fastpr._core.screen import encode_panel, encoding_work
from fastpr._core.simd import Field
from fastpr._core.target import PANEL_32
from fastpr.cluster._hierarchy.centroids import Centroids, fine_total, merge_points
from fastpr.cluster._hierarchy.finders import (
    RESIDUE,
    Batch,
    Screened,
    ScreenFinder,
    TreeFinder,
    is_better,
    scan,
)
from fastpr.cluster._hierarchy.merges import Merges, blank_merges
from fastpr.cluster._hierarchy.recurrence import Method

_TASK_WORDS = 1 << 16  # of codes: about 2 us


class _Queue(NamedTuple):
    keys: Field  # a tournament: the clusters' keys in the second half, and the least at 1
    partners: Field
    searched: Field  # the number of merges done when each cluster was last searched
    changed: Field  # and when it last changed


@helper
def _set_key(keys: Array, cluster: int, key: float) -> None:
    node = len(keys) // 2 + cluster
    while node and keys[node] != key:
        keys[node] = key
        key, node = min(key, keys[node ^ 1]), node >> 1


@helper
def _least(keys: Array) -> int:
    node = 1
    while node < len(keys) // 2:
        node = 2 * node + (keys[2 * node + 1] < keys[2 * node])
    return node - len(keys) // 2


@helper
def _refit(tree: KDTree, rule: Weighted, place: int) -> None:
    """Shrink or grow the boxes above a point that has moved or gone."""
    node, boxes, width = leaf_at(tree, place), tree.boxes, tree.points.shape[1]
    start, stop = node_span(len(tree.points), node, tree.depth)
    rule.nodes[node] = 0
    for feature in range(width):
        boxes[node, 0, feature], boxes[node, 1, feature] = math.inf, -math.inf
    for row in range(start, stop):
        if rule.values[row] > 0:
            rule.nodes[node] = max(rule.nodes[node], rule.values[row])
            for feature in range(width):
                boxes[node, 0, feature] = min(boxes[node, 0, feature], tree.points[row, feature])
                boxes[node, 1, feature] = max(boxes[node, 1, feature], tree.points[row, feature])
    moved = True
    while moved and node > 1:
        parent, value = node >> 1, max(rule.nodes[node], rule.nodes[node ^ 1])
        moved, rule.nodes[parent] = rule.nodes[parent] != value, value
        for feature in range(width):
            low = min(boxes[node, 0, feature], boxes[node ^ 1, 0, feature])
            high = max(boxes[node, 1, feature], boxes[node ^ 1, 1, feature])
            moved |= low != boxes[parent, 0, feature] or high != boxes[parent, 1, feature]
            boxes[parent, 0, feature], boxes[parent, 1, feature] = low, high
        node = parent


@helper
def cheapest_partner(
    tree: KDTree, residues: Array, rule: Weighted, query: int, pending: Array
) -> tuple[float, int]:
    """One query's cost and partner, with the residues. It walks from its own leaf outwards."""
    points, own, leaf = tree.points, rule.values[query], leaf_at(tree, query)
    for level in range(tree.depth):
        pending[level] = (leaf >> (tree.depth - 1 - level)) ^ 1
    pending[tree.depth], top, best, partner = leaf, tree.depth + 1, math.inf, NO_ROW
    while top:
        top -= 1
        node, bound = pending[top], 0.0
        for feature in range(points.shape[1]):
            x = points[query, feature]
            gap = max(tree.boxes[node, 0, feature] - x, x - tree.boxes[node, 1, feature])
            bound += max(gap - RESIDUE * abs(x), 0.0) ** 2
        if bound >= best * (own + rule.nodes[node]):
            continue
        if not node >> tree.depth:
            near = 2 * node + (points[query, tree.axes[node]] > tree.splits[node])
            pending[top], pending[top + 1], top = near ^ 1, near, top + 2
            continue
        for row in range(*node_span(len(points), node, tree.depth)):
            cost = fine_total(points, residues, query, row) / (own + rule.values[row])
            if cost < best and row != query:
                best, partner = cost, row
    return best, partner


@helper
def _scan_parts(
    job: Job, space: Screened, rule: Weighted, query: int, size: int, parts: Heaps
) -> None:
    words = scratch(job, 3, np.int64)
    batch = Batch(words[:1], scratch(job, 1, np.float64), words[1:2], words[2:])
    batch.queries[0], batch.costs[0], batch.rows[0] = query, math.inf, NO_ROW
    for task in job:
        scan(space, rule, task * size, min((task + 1) * size, len(space.rows)), batch, (0,))
        parts.totals[task, 0], parts.rows[task, 0] = batch.costs[0], batch.rows[0]


@kernel
def _merge_some(
    job: Job,
    tree: KDTree | None,
    screen: tuple[Screened, Points, tuple[int, int], int, Heaps] | None,
    rule: Weighted,
    state: tuple[Centroids, Method, _Queue],
    steps: tuple[int, int],
    merges: Merges,
) -> None:
    (clusters, method, queue), step = state, steps[0]
    pending = scratch(job, 128, np.int64)
    if screen is not None:
        space, points, team, size, parts = screen
        work = encoding_work(job, points)
    for _ in job:
        while step < steps[1]:
            a = _least(queue.keys)
            b = queue.partners[a]
            if b != NO_ROW and queue.changed[b] <= queue.searched[a]:
                if clusters.weights[b] > clusters.weights[a]:  # the heavier point moves less
                    a, b = b, a
                merges.pairs[step, 0], merges.pairs[step, 1] = a, b
                merges.heights[step] = merge_points(clusters, method, a, b)
                step += 1
                queue.changed[a], queue.changed[b] = step, NO_ROW
                _set_key(queue.keys, b, math.inf)
                if tree is not None:
                    _refit(tree, rule, a)
                    _refit(tree, rule, b)
                if screen is not None:
                    rows = a - a % PANEL_32, len(space.rows)
                    encode_panel(points, space.frame, rows, work, False, space.codes)
                    space.values[a], space.values[b] = rule.values[a], math.nan
            key, partner = math.inf, NO_ROW
            if tree is not None:
                key, partner = cheapest_partner(tree, clusters.residues, rule, a, pending)
            if screen is not None:
                fan_out(team, _scan_parts, len(parts.rows), (space, rule, a, size, parts))
                for part in range(len(parts.rows)):
                    if is_better(parts.totals[part, 0], parts.rows[part, 0], key, partner, a):
                        key, partner = parts.totals[part, 0], parts.rows[part, 0]
            queue.partners[a], queue.searched[a] = partner, step
            _set_key(queue.keys, a, key)


def _queue_for(nearest: Heaps) -> _Queue:
    n = len(nearest.rows)
    half = 1 << (n - 1).bit_length()
    keys = np.full(2 * half, np.inf)
    keys[half : half + n] = nearest.totals[:, 0]
    while half := half // 2:
        np.minimum(
            keys[2 * half : 4 * half : 2],
            keys[2 * half + 1 : 4 * half : 2],
            out=keys[half : 2 * half],
        )
    return _Queue(keys, nearest.rows.reshape(-1), np.zeros(n, np.int64), np.zeros(n, np.int64))


def merge_in_order(
    clusters: Centroids,
    method: Method,
    finder: TreeFinder | ScreenFinder,
    nearest: Heaps,
    count: int,
) -> Merges:
    """The next `count` merges. `nearest` gets the keys, and the partners that still attain them."""
    queue, merges, rule = _queue_for(nearest), blank_merges(count), Weighted(clusters.values)
    state = clusters, method, queue
    if isinstance(finder, TreeFinder):
        rule = on_tree(rule, finder.tree)
        for steps in paced(count):
            _merge_some(1, 0, finder.tree, None, rule, state, steps, merges)
    else:
        finder.add_residues(clusters.residues)
        space = finder.space
        space.values[: len(rule.values)] = rule.values
        size = max(1, _TASK_WORDS // (space.codes.shape[1] * PANEL_32)) * PANEL_32
        parts = empty_heaps(-(-len(space.rows) // size), 1)
        for steps in paced(count):
            with pool.team(len(parts.rows) // 2) as team:
                screen = space, Points(space.rows), team, size, parts
                _merge_some(1, 0, None, screen, rule, state, steps, merges)
    known = np.flatnonzero(queue.partners != NO_ROW)
    queue.partners[known[queue.changed[queue.partners[known]] > queue.searched[known]]] = NO_ROW
    nearest.totals[:, 0] = queue.keys[len(queue.keys) // 2 :][: len(queue.partners)]
    return merges
