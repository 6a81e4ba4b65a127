"""Merges as the algorithms record them, and their conversion to SciPy's linkage matrix."""

from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job
from fastpr._core.simd import prefetch


class Merges(NamedTuple):
    """A cluster goes by one of its rows, and a merged one by the first of its pair."""

    pairs: Array  # (merges, 2)
    heights: Array

    def renamed(self, names: Array) -> "Merges":
        return Merges(names.take(self.pairs), self.heights)

    def first(self, count: int) -> "Merges":
        return Merges(self.pairs[:count], self.heights[:count])


def blank_merges(count: int) -> Merges:
    return Merges(np.empty((count, 2), np.int64), np.empty(count))


def join_merges(parts: list[Merges]) -> Merges:
    return Merges(*map(np.concatenate, zip(blank_merges(0), *parts, strict=True)))


@helper
def find_root(parents: Array, item: int) -> int:
    """Union-find with path halving."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def _lift_parents(job: Job, merges: Merges, latest: Array) -> None:
    for _ in job:
        for step in range(len(merges.heights)):
            a, b = merges.pairs[step, 0], merges.pairs[step, 1]
            merges.heights[step] = latest[a] = max(merges.heights[step], latest[a], latest[b])


def stable_order(keys: Array) -> Array:
    """A stable argsort, from NumPy's vectorised sorts, which are not stable but far quicker."""
    order = np.argsort(keys)
    ordered = keys.take(order)
    is_new = ordered[1:] != ordered[:-1]
    if not is_new.all():
        order[1:] += np.cumsum(is_new) * len(keys)
        order.sort()
        order %= len(keys)
    return order


def by_height(merges: Merges, n_rows: int | None = None) -> Merges:
    """In ascending order. Given `n_rows`, no merge comes before those that made its clusters."""
    if n_rows is not None:
        _lift_parents(1, 0, merges, np.zeros(n_rows))  # rounding can put a parent below its child
    order = stable_order(merges.heights)
    return Merges(merges.pairs.take(order, axis=0), merges.heights.take(order))


@kernel
def number_clusters(job: Job, merges: Merges, sets: Array, Z: Array) -> None:
    """`sets` has each row's parent and, for a root, its cluster's number and size."""
    parents, pairs, last = sets[:, 0], merges.pairs, len(Z) - 1
    for _ in job:
        for row in range(len(sets)):
            sets[row, 0], sets[row, 1], sets[row, 2] = row, row, 1
        for step in range(len(Z)):
            for side in range(2):  # merges in order of height are scattered in memory
                prefetch(sets, 3 * pairs[min(step + 24, last), side])
                prefetch(sets, 3 * parents[pairs[min(step + 10, last), side]])
            a, b = find_root(parents, pairs[step, 0]), find_root(parents, pairs[step, 1])
            a, b = (a, b) if sets[a, 2] >= sets[b, 2] else (b, a)
            Z[step, 0], Z[step, 1] = min(sets[a, 1], sets[b, 1]), max(sets[a, 1], sets[b, 1])
            sets[b, 0], sets[a, 1], sets[a, 2] = a, len(sets) + step, sets[a, 2] + sets[b, 2]
            Z[step, 2], Z[step, 3] = merges.heights[step], sets[a, 2]


def linkage_matrix(merges: Merges) -> Array:
    """From all the merges, in their final order. Any row may stand for its cluster."""
    Z = np.empty((len(merges.heights), 4))
    sets = np.empty((len(Z) + 1, 3), np.int32 if len(Z) < 2**30 else np.int64)
    number_clusters(1, 0, merges, sets, Z)
    return Z
