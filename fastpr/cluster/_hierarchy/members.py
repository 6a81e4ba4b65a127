"""Clusters as sets of rows, for average, weighted and complete linkage without the whole matrix.

The distance of two clusters is the largest over their pairs of rows, or a mean in which each row
has a mass: its share of its cluster.
"""

import math
from collections.abc import Iterator

import numpy as np
from numba import types

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.neighbors import Heaps
from fastpr._core.progress import Progress
from fastpr._core.simd import Value, traced
from fastpr._core.terms import Term
from fastpr._core.tile import finished, pair_total
from fastpr.cluster._hierarchy.centers import Centers
from fastpr.cluster._hierarchy.merges import stable_order
from fastpr.cluster._hierarchy.recurrence import Method, coefficients
from fastpr.distance._groups import Groups, Reduction, columns_at_once, group_table
from fastpr.distance._problem import Problem

_TASK_GROUPS = 256
_FIRST_CANDIDATES = 8
_MOST_SCALAR_PAIRS = 300_000  # larger pairs of clusters go to the tiles, which can be interrupted
_OPEN, _SETTLED, _TOO_LARGE = range(3)


@traced(types.float64)
def _combine(reduction: Reduction, total: Value, value: Value, mass: Value) -> Value:
    return reduction.combine(total, value, mass)


@traced(types.float64)
def _prepared(reduction: Reduction, distance: Value) -> Value:
    return reduction.prepare(distance)


@kernel
def _fold_columns(
    job: Job, table: Array, columns: Groups, reduction: Reduction, out: Array
) -> None:
    """Combine each run of the table's columns into a row of `out`."""
    for task in job:
        for run in range(len(out)):
            for group in range(task * _TASK_GROUPS, min((task + 1) * _TASK_GROUPS, len(table))):
                total = out[run, group]
                for column in range(columns.starts[run], columns.starts[run + 1]):
                    total = _combine(reduction, total, table[group, column], columns.masses[column])
                out[run, group] = total


@helper
def _measure(
    term: Term, rows: Array, groups: Groups, reduction: Reduction, a: int, b: int, limit: float
) -> float:
    """The distance of two clusters, or any value from `limit` up once it is known to reach that."""
    a, b, total = min(a, b), max(a, b), 0.0
    for i in range(groups.starts[a], groups.starts[a + 1]):
        part = 0.0
        for j in range(groups.starts[b], groups.starts[b + 1]):
            part = _combine(
                reduction,
                part,
                _prepared(reduction, finished(term, pair_total(term, rows, i, rows, j))),
                groups.masses[j],
            )
        total = _combine(reduction, total, part, groups.masses[i])
        if total >= limit:
            break
    return total


@kernel
def _try_candidates(
    job: Job,
    space: tuple[Term, Array, Groups, Reduction],
    queries: Array,
    candidates: Heaps,
    nearest: Heaps,
    states: Array,
) -> None:
    """Candidates come in order of a lower bound. A query is settled once that reaches its best."""
    starts = space[2].starts
    for at in job:
        query = queries[at]
        for rank in range(candidates.rows.shape[1]):
            other, best = candidates.rows[at, rank], nearest.totals[query, 0]
            if _prepared(space[3], candidates.totals[at, rank]) >= best:
                states[at] = _SETTLED
                break
            pairs = (starts[query + 1] - starts[query]) * (starts[other + 1] - starts[other])
            if other != query and pairs > _MOST_SCALAR_PAIRS:
                states[at] = _TOO_LARGE
                break
            cost = math.inf if other == query else _measure(*space, query, other, best)
            if cost < best:
                nearest.totals[query, 0], nearest.rows[query, 0] = cost, other


@kernel
def _absorb(
    job: Job, method: Method, pairs: Array, sizes: Array, shares: Array, out: tuple[Array, Array]
) -> None:
    """For each cluster, the one that it ends in after these merges, and its share of that."""
    targets, factors = out
    for _ in job:
        for step in range(len(pairs)):
            a, b = pairs[step, 0], pairs[step, 1]
            shares[step, 0], shares[step, 1], _beta, _gamma = coefficients(
                method, sizes[a], sizes[b], 0.0
            )
            sizes[a] += sizes[b]
        for step in range(len(pairs) - 1, -1, -1):
            a, b = pairs[step, 0], pairs[step, 1]
            targets[b], factors[b] = targets[a], factors[a] * shares[step, 1]
            factors[a] *= shares[step, 0]


class Members:
    """The rows in order of their clusters. `items` bounds the size of a working table."""

    def __init__(
        self, problem: Problem, sizes: Array, method: Method, reduction: Reduction, items: int
    ) -> None:
        self._problem = problem
        self._method = method
        self._reduction = reduction
        self._items = items
        self._rows, self.sizes = problem.B, sizes.copy()
        self._groups = Groups(np.arange(len(sizes) + 1), np.ones(len(sizes)))

    def _select(self, clusters: Array) -> tuple[Array, Groups]:
        """The rows of these clusters, in this order."""
        old = self._groups.starts
        counts = old[clusters + 1] - old[clusters]
        starts = np.concatenate([[0], np.cumsum(counts)])
        places = np.repeat(old[clusters] - starts[:-1], counts) + np.arange(starts[-1])
        return frozen(self._rows.take(places, axis=0)), Groups(starts, self._groups.masses[places])

    def merge(self, pairs: Array, kept: Array) -> None:
        n = len(self.sizes)
        targets, factors = np.arange(n), np.ones(n)
        _absorb(1, 0, self._method, pairs, self.sizes, np.empty(pairs.shape), (targets, factors))
        self._groups.masses[:] *= np.repeat(factors, np.diff(self._groups.starts))
        order = stable_order(targets)
        self._rows, (starts, masses) = self._select(order)
        firsts = np.searchsorted(targets[order], np.append(kept, n))
        self._groups, self.sizes = Groups(starts[firsts], masses), self.sizes[kept]

    def _distance_rows(
        self, queries: tuple[Array, Groups], targets: tuple[Array, Groups], only_later: bool
    ) -> Iterator[tuple[int, Array]]:
        """Blocks of (first query, its rows of distances): to all targets, or to those after it."""
        (query_rows, (query_starts, query_masses)), (target_rows, groups) = queries, targets
        problem, n_targets = self._problem.between(target_rows, target_rows), len(groups.starts) - 1
        size, carried = columns_at_once(problem, n_targets, self._items // 2), None
        for left in range(0, len(query_rows), size):
            right = min(left + size, len(query_rows))
            first, last = np.searchsorted(query_starts, [left, right - 1], "right") - 1
            later = groups._replace(starts=groups.starts[first + 1 if only_later else 0 :])
            if len(later.starts) == 1:
                return
            table = group_table(
                problem.between(target_rows, query_rows[left:right]), later, self._reduction
            )
            block = np.zeros((last - first + 1, len(table)))
            if carried is not None:
                block[0] = carried[-len(table) :]
            runs = Groups(
                query_starts[first : last + 2].clip(left, right) - left, query_masses[left:]
            )
            _fold_columns(
                -(-len(table) // _TASK_GROUPS), table.size, table, runs, self._reduction, block
            )
            carried = block[-1] if query_starts[last + 1] > right else None  # a cluster cut in two
            yield int(first), block if carried is None else block[:-1]

    def matrix(self, clusters: Array, progress: Progress = None) -> Array:
        """The condensed distances among these clusters."""
        chosen, out, at = self._select(clusters), np.empty(math.comb(len(clusters), 2)), 0
        for _, block in self._distance_rows(chosen, chosen, only_later=True):
            for offset, row in enumerate(block):
                out[at : at + len(row) - offset] = row[offset:]
                at += len(row) - offset
            if progress:
                progress(at / len(out))
        return out

    def search_by_tiles(self, queries: Array, nearest: Heaps) -> None:
        everything = self._rows, self._groups
        for first, block in self._distance_rows(
            self._select(queries), everything, only_later=False
        ):
            lines, own = np.arange(len(block)), queries[first : first + len(block)]
            block[lines, own] = np.inf
            nearest.rows[own, 0] = partners = block.argmin(axis=1)
            nearest.totals[own, 0] = block[lines, partners]

    def search_by_tree(self, queries: Array, nearest: Heaps) -> None:
        """For a convex term: no two clusters are then nearer than their centres of mass."""
        centers = Centers(self._problem.term, self._rows, self._groups)
        space = self._problem.term, self._rows, self._groups, self._reduction
        n_clusters, k = len(self.sizes), _FIRST_CANDIDATES
        query_cost = 20 + 6 * (len(self._rows) / n_clusters) ** 2
        nearest.totals[queries] = np.inf
        while len(queries):
            k, states = min(k, n_clusters), np.full(len(queries), _OPEN)
            size = max(1, self._items // (2 * k))
            for top in range(0, len(queries), size):
                some, part = queries[top : top + size], states[top : top + size]
                candidates = centers.nearest(some, k)
                cost = len(some) * query_cost
                _try_candidates(len(some), cost, space, some, candidates, nearest, part)
                for at in np.flatnonzero(part == _TOO_LARGE):
                    part[at] = self._try_large(
                        some[at], candidates.rows[at], candidates.totals[at], nearest
                    )
            queries, k = queries[(states == _OPEN) & (k < n_clusters)], 4 * k

    def _try_large(self, query: int, others: Array, bounds: Array, nearest: Heaps) -> int:
        bounds = (bounds * self._reduction.scale) ** (1 + self._reduction.squared)
        for other, bound in zip(others, bounds, strict=True):
            if bound >= nearest.totals[query, 0]:
                return _SETTLED
            if (
                other != query
                and (cost := self.matrix(np.sort([query, other]))[0]) < nearest.totals[query, 0]
            ):
                nearest.totals[query, 0], nearest.rows[query, 0] = cost, other
        return _OPEN
