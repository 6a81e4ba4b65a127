"""Checks a linkage matrix and cuts it, in linear time and without recursion."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastpr._core.checks import FLOAT64, REAL, Array, as_count, as_floats, as_table, finite_extent
from fastpr._core.jit import kernel
from fastpr._core.launch import Job
from fastpr.cluster._hierarchy.merges import stable_order

_FAULTS = (
    "names a cluster that does not exist yet",
    "merges a cluster that is merged already",
    "has a negative height",
    "has the wrong number of rows in its fourth column",
)


class Tree(NamedTuple):
    Z: Array
    peaks: Array  # each merge's greatest height at or below it, which differs after an inversion

    @property
    def n_leaves(self) -> int:
        return len(self.Z) + 1


@kernel
def _check(job: Job, Z: Array, used: Array, peaks: Array, fault: Array) -> None:
    n = len(Z) + 1
    for _ in job:
        for step in range(len(Z)):
            fault[0], peak, count = step, Z[step, 2], 0.0
            for side in range(2):
                if not 0 <= Z[step, side] < n + step or Z[step, side] != int(Z[step, side]):
                    fault[1] = 0
                    return
                child = int(Z[step, side])
                if used[child]:
                    fault[1] = 1
                    return
                used[child] = True
                peak = max(peak, peaks[child - n]) if child >= n else peak
                count += Z[child - n, 3] if child >= n else 1
            peaks[step] = peak
            if Z[step, 2] < 0 or Z[step, 3] != count:
                fault[1] = 2 if Z[step, 2] < 0 else 3
                return


def checked_tree(Z: Any) -> Tree:
    Z = as_floats(as_table(Z, "Z"), FLOAT64, "Z")
    if Z.shape[1] != 4:
        raise ValueError(f"Z must be a linkage matrix, of shape (n - 1, 4), got {Z.shape}")
    finite_extent(Z, "Z")
    peaks, fault = np.empty(len(Z)), np.full(2, -1)
    _check(1, 0, Z, np.zeros(2 * len(Z) + 1, np.bool_), peaks, fault)
    if fault[1] >= 0:
        raise ValueError(f"Z is not a linkage matrix: row {fault[0]} {_FAULTS[fault[1]]}")
    return Tree(Z, peaks)


def merges_kept(tree: Tree, n_clusters: Any, height: Any) -> Array:
    """Which merges lie below the cut. With a merge, all those under it are kept."""
    if (n_clusters is None) == (height is None):
        raise ValueError("give exactly one of n_clusters and height")
    if height is not None:
        if not isinstance(height, REAL) or math.isnan(height):
            raise ValueError(f"height must be a number, got {height!r}")
        return tree.peaks <= float(height)
    if as_count(n_clusters, "n_clusters") > tree.n_leaves:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the tree's n_samples={tree.n_leaves}"
        )
    kept, is_sorted = np.zeros(len(tree.Z), np.bool_), (tree.peaks[1:] >= tree.peaks[:-1]).all()
    count = tree.n_leaves - int(n_clusters)
    kept[slice(count) if is_sorted else stable_order(tree.peaks)[:count]] = True
    return kept


@kernel
def _label(job: Job, Z: Array, kept: Array, roots: Array, names: Array, labels: Array) -> None:
    n = len(Z) + 1
    for _ in job:
        for step in range(len(Z) - 1, -1, -1):
            if kept[step]:
                roots[int(Z[step, 0])] = roots[int(Z[step, 1])] = roots[n + step]
        count = 0
        for node in range(len(labels)):
            if node < n and names[roots[node]] < 0:
                names[roots[node]], count = count, count + 1
            labels[node] = names[roots[node]]


def node_labels(tree: Tree, kept: Array, n_nodes: int) -> Array:
    """The cluster of each of the first nodes: leaves, and then merges, with -1 above the cut."""
    labels, size = np.empty(n_nodes, np.int64), 2 * tree.n_leaves - 1
    _label(1, 0, tree.Z, kept, np.arange(size), np.full(size, -1), labels)
    return labels


def cut(Z: ArrayLike, n_clusters: int | None = None, height: float | None = None) -> Array:
    """Flat clusters from a tree, by their number or by height. Give one of the two.

    Parameters
    ----------
    Z : array-like of shape (n - 1, 4)
        A linkage matrix, from fastpr or SciPy.
    n_clusters : int, optional
        Exactly this many clusters. Of merges that tie, the earlier rows of `Z` are kept.
    height : float, optional
        Keep the merges that are at most this high and have none higher below them, as SciPy's
        ``fcluster(Z, height, "distance")`` does.

    Returns
    -------
    ndarray of shape (n,)
        Labels from 0, in the order of each cluster's first row.

    Examples
    --------
    >>> from fastpr.cluster import cut, linkage
    >>> cut(linkage([[0], [1], [5]]), 2)
    array([0, 0, 1])
    """
    tree = checked_tree(Z)
    return node_labels(tree, merges_kept(tree, n_clusters, height), tree.n_leaves)
