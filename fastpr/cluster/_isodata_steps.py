"""Tou and Gonzalez's ISODATA, on K-means' assignment."""

import math
import operator
from typing import NamedTuple

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import Array
from fastpr._core.progress import Progress
from fastpr._core.sums import Totals, weights_of
from fastpr.cluster._lloyd import repair
from fastpr.cluster._passes import Assignment, Pass, labels_in
from fastpr.cluster._spread import spread_by_label
from fastpr.distance._matrix import pdist
from fastpr.distance._nearest import nearest

# An event's cluster numbers are those of its iteration. `other` is -1 where there is none.
EVENT = np.dtype(
    [("iteration", "i8"), ("kind", "U7"), ("cluster", "i8"), ("other", "i8"), ("value", "f8")]
)


class Rules(NamedTuple):
    """Lengths are in the points' units, and sizes in the user's."""

    n_clusters: int
    min_size: float
    split_std: float
    merge_distance: float
    max_merges: int
    split_fraction: float
    min_clusters: int
    max_clusters: float
    max_iter: int
    tol: float
    most_widening: float  # a small cluster stays if it would give its neighbour this deviation


def _block_spread(block: Block, turn: Pass, centers: Array) -> Array:
    return spread_by_label(block, labels_in(block, turn), centers)


def spreads(assignment: Assignment, totals: Totals) -> tuple[Array, Array]:
    """Each cluster's standard deviations, and its rows' mean distance to its centre."""
    centers = assignment.centers
    sums = assignment.source.reduce(_block_spread, operator.add, assignment.last, centers)
    weights = weights_of(totals, centers.shape[1])[:, None]
    means = np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 0)
    return np.sqrt(means[:, :-1]), means[:, -1]


class Isodata:
    """One run. Afterwards the assignment has the final centres and their labels."""

    def __init__(
        self, assignment: Assignment, rules: Rules, scale: float, weight_scale: float
    ) -> None:
        self._assignment, self._rules = assignment, rules
        self._scale, self._weight_scale = scale, weight_scale
        self.events: list[tuple[int, str, int, int, float]] = []
        self.counts: list[int] = []  # by iteration
        self.moved: list[int] = []

    def _log(self, kind: str, cluster: int | np.integer, other: int, value: float) -> None:
        self.events.append((len(self.moved), kind, int(cluster), other, value))

    def _sizes(self, totals: Totals) -> Array:
        return weights_of(totals, self._assignment.source.n_features) / self._weight_scale

    def _are_remote(self, sizes: Array, is_small: Array) -> Array:
        """Which small clusters no other could absorb, such as a few rows of a fill value.

        Their rows would drag that centre away from its own, and it would be discarded in its turn.
        """
        is_remote = np.zeros_like(is_small)
        small = np.flatnonzero(is_small & (sizes > 0))
        if self._rules.most_widening < math.inf and len(small) and not is_small.all():
            centers = self._assignment.centers
            gaps, hosts = nearest(centers[~is_small], centers[small])
            shares = sizes[small] / (sizes[small] + sizes[~is_small][hosts[:, 0]])
            is_remote[small] = gaps[:, 0] * np.sqrt(shares) > self._rules.most_widening
        return is_remote

    def _discard(self, totals: Totals, min_size: float) -> Totals:
        """Drop the small clusters, smallest first, and assign their rows again."""
        sizes = self._sizes(totals)
        is_small = (sizes < min_size) | (totals.counts == 0)
        small = np.flatnonzero(is_small & ~self._are_remote(sizes, is_small))
        small = np.sort(
            small[np.lexsort((-small, sizes[small]))][: len(sizes) - self._rules.min_clusters]
        )
        for cluster in small:
            self._log("discard", cluster, -1, sizes[cluster])
        if not len(small):
            return totals
        self._assignment.place(np.delete(self._assignment.centers, small, axis=0))
        return self._assignment.assign()[0]

    def _split(self, totals: Totals) -> bool:
        rules, sizes = self._rules, self._sizes(totals)
        deviations, distances = spreads(self._assignment, totals)
        widest = deviations.max(axis=1)
        is_sparse = distances > np.average(distances, weights=sizes) * (1 + 1e-14)
        one_row = min(1, sizes.sum() / totals.counts.sum())  # less if weights are normalised
        is_wanted = (2 * len(sizes) <= rules.n_clusters) | (
            is_sparse & (sizes > 2 * (rules.min_size + one_row))
        )
        chosen = np.flatnonzero((widest > rules.split_std) & is_wanted)
        room = int(min(rules.max_clusters - len(sizes), len(chosen)))
        chosen = np.sort(chosen[np.argsort(-widest[chosen], kind="stable")[:room]])
        if not len(chosen):
            return False
        centers = self._assignment.centers.copy()
        steps = np.zeros((len(chosen), deviations.shape[1]))
        steps[np.arange(len(chosen)), deviations[chosen].argmax(axis=1)] = (
            rules.split_fraction * widest[chosen]
        )
        added = centers[chosen] + steps
        centers[chosen] -= steps
        for number, cluster in enumerate(chosen, len(centers)):
            self._log("split", cluster, number, widest[cluster] / self._scale)
        self._assignment.place(np.concatenate([centers, added]))
        return True

    def _merge(self, totals: Totals) -> None:
        rules, centers, sizes = self._rules, self._assignment.centers.copy(), self._sizes(totals)
        gaps = pdist(centers)
        close = np.flatnonzero(gaps < rules.merge_distance)
        starts = np.cumsum(
            [0, *range(len(centers) - 1, 0, -1)]
        )  # of each row of the condensed gaps
        used: set[int] = set()
        gone: list[int] = []
        for place in close[np.argsort(gaps[close], kind="stable")[: rules.max_merges]]:
            a = int(np.searchsorted(starts, place, "right")) - 1
            b = int(place - starts[a]) + a + 1
            if len(centers) - len(gone) > rules.min_clusters and used.isdisjoint((a, b)):
                if sizes[b]:
                    centers[a] += (centers[b] - centers[a]) * (sizes[b] / (sizes[a] + sizes[b]))
                used.update((a, b))
                gone.append(b)
                self._log("merge", a, b, gaps[place] / self._scale)
        if gone:
            self._assignment.place(np.delete(centers, gone, axis=0))

    def _iterate(self, iteration: int) -> bool:
        """Whether it has converged: few rows moved, and no rule applies in either turn."""
        rules, assignment = self._rules, self._assignment
        was_calm = not self.events or self.events[-1][0] < iteration - 1
        totals, moved = assignment.assign()
        self.moved.append(moved)
        totals = self._discard(totals, rules.min_size)
        repaired = repair(assignment, totals)  # only `min_clusters` leaves a cluster empty
        assignment.move(repaired or totals)
        count = len(totals.counts)
        self.counts.append(count)
        if iteration == rules.max_iter or repaired:
            return False
        may_split = count < min(2 * rules.n_clusters, rules.max_clusters)
        tries_split = may_split and (2 * count <= rules.n_clusters or iteration % 2 == 1)
        if not (tries_split and self._split(totals)):
            self._merge(totals)
        is_calm = was_calm and (not self.events or self.events[-1][0] < iteration)
        return (
            is_calm and tries_split == may_split and moved <= rules.tol * assignment.source.n_rows
        )

    def run(self, centers: Array, progress: Progress) -> str:
        """Gives the reason that it stopped."""
        self._assignment.place(centers)
        reason = "max_iter"
        for iteration in range(1, self._rules.max_iter + 1):
            if self._iterate(iteration):
                reason = "converged"
                break
            if progress:
                progress(iteration / self._rules.max_iter)
        self._discard(self._assignment.assign()[0], 0)
        return reason
