"""Lower bounds on the distances of clusters, from their centres of mass.

A centre is its cluster's first row plus a mean of differences from that row, so a column of equal
values gives that value. The mean rounds in proportion to the cluster's size, and so by no more than
the distances do. The last addition rounds in proportion to the values, and its residue is kept.
"""

import numpy as np

from fastpr._core.checks import Array, extent_of, frozen
from fastpr._core.jit import kernel
from fastpr._core.kdtree import build_tree
from fastpr._core.launch import Job
from fastpr._core.neighbors import Heaps, finish_totals
from fastpr._core.terms import Extended, Squared, Term, inner_term
from fastpr._core.tree_search import search_tree
from fastpr.cluster._hierarchy.centroids import two_sum
from fastpr.distance._groups import Groups

_TASK_GROUPS = 1024
_LEAST_REACH = 64  # times the slack. Where candidates are closer, the bounds would prune little.


@kernel
def _find_centers(job: Job, rows: Array, groups: Groups, points: Array, residues: Array) -> None:
    width = points.shape[1]
    for task in job:
        for group in range(task * _TASK_GROUPS, min((task + 1) * _TASK_GROUPS, len(points))):
            first, stop = groups.starts[group], groups.starts[group + 1]
            for feature in range(width):
                offset = 0.0
                for column in range(feature, rows.shape[1], width):  # a value, and any residue
                    for row in range(first + 1, stop):
                        offset += groups.masses[row] * (rows[row, column] - rows[first, column])
                    offset += rows[first, column] if column >= width else 0.0
                points[group, feature], residues[group, feature] = two_sum(
                    rows[first, feature], offset
                )


class Centers:
    """Searches the rounded centres and allows for their residues, or else includes those."""

    def __init__(self, term: Term, rows: Array, groups: Groups) -> None:
        width = rows.shape[1] // (2 if isinstance(term, Extended) else 1)
        self._term = inner_term(term)
        self._points, self._residues = np.empty((2, len(groups.starts) - 1, width))
        tasks = -(-len(self._points) // _TASK_GROUPS)
        _find_centers(tasks, 2 * rows.size, rows, groups, self._points, self._residues)
        # No p-norm of two centres' residues together is greater.
        scales_sum = width if term.scales is None else float(term.scales.sum())
        self._slack = 2 * extent_of(frozen(self._residues)).largest * scales_sum
        self._tree = build_tree(self._points, term.scales)

    def _include_residues(self) -> None:
        self._points = np.hstack([self._points, self._residues])
        self._term, self._slack = Extended(self._term), 0.0
        self._tree = build_tree(self._points, self._term.scales)

    def nearest(self, queries: Array, k: int) -> Heaps:
        """Each query's k nearest centres, with a bound that holds for all later ones too."""
        found = search_tree(self._term, self._tree, frozen(self._points[queries]), k)
        if self._slack:
            power = 2 if isinstance(self._term, Squared) else 1
            norms = found.totals
            norms **= 1 / power
            if norms[:, -1].min() < _LEAST_REACH * self._slack:
                self._include_residues()
                return self.nearest(queries, k)
            norms -= self._slack
            np.maximum(norms, 0, out=norms)
            norms **= power
        finish_totals(self._term, found.totals)
        return found
