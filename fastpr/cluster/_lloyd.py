"""Lloyd's iteration. A pass costs O(n k d) at most."""

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from fastpr._core.blocks import Block
from fastpr._core.checks import Array
from fastpr._core.moments import squared_errors
from fastpr._core.progress import Progress
from fastpr._core.sums import Totals, add_totals, totals_by_label
from fastpr.cluster._layout import group_size_for
from fastpr.cluster._passes import BOUND_BYTES, Assignment, Pass, labels_in
from fastpr.cluster._stopping import Tolerance, is_settled

_Misfit: TypeAlias = tuple[float, int, int]  # -error, place, label


class Run(NamedTuple):
    totals: Totals  # of the final labels
    moved: list[int]  # by iteration
    shifts: list[float]


def _worst_fitted(block: Block, turn: Pass, centers: Array, count: int) -> list[_Misfit]:
    """Up to `count` rows that are off their centres, worst first."""
    labels = labels_in(block, turn)
    errors = squared_errors(block.points, centers, labels)
    if len(block.weights):
        errors[block.weights == 0] = 0
    cutoff = np.partition(errors, -count)[-count] if count < len(errors) else 0
    rows = np.flatnonzero(errors >= cutoff if cutoff else errors)
    rows = rows[np.argsort(-errors[rows], kind="stable")[:count]]
    return list(zip(-errors[rows], block.start + rows, labels[rows], strict=True))


def _worst_of(count: int, a: list[_Misfit], b: list[_Misfit]) -> list[_Misfit]:
    return sorted(a + b)[:count]


def _totals_after(block: Block, turn: Pass, moves: dict[int, int], n_clusters: int) -> Totals:
    """They are summed afresh, because a huge row that is taken out can take the digits with it."""
    labels = labels_in(block, turn).copy()
    for place, cluster in moves.items():
        if 0 <= place - block.start < len(labels):
            labels[place - block.start] = cluster
    return totals_by_label(block.points, block.weights, labels, n_clusters)


def repair(assignment: Assignment, totals: Totals) -> Totals | None:
    """Totals in which the worst-fitted rows fill the empty clusters, or None for no change."""
    count = len(totals.counts)
    if 0 not in totals.counts.tolist():
        return None
    empty, counts = np.flatnonzero(totals.counts == 0).tolist(), totals.counts.copy()
    # A cluster's last row stays, and each cluster can turn down one row in that way.
    merge = functools.partial(_worst_of, count)
    source, turn = assignment.source, assignment.last
    moves: dict[int, int] = {}  # from a row's place to its new cluster
    for _, place, label in source.reduce(_worst_fitted, merge, turn, assignment.centers, count):
        if len(moves) < len(empty) and counts[label] > 1:
            counts[label] -= 1
            moves[int(place)] = empty[len(moves)]
    return source.reduce(_totals_after, add_totals, turn, moves, count) if moves else None


def _form_groups(assignment: Assignment) -> None:
    source, n_centers = assignment.source, len(assignment.layout.group_of)
    most_groups = source.state_bytes / BOUND_BYTES - 2
    size = group_size_for(source.n_features, n_centers, assignment.screened, most_groups)
    if size < n_centers:
        assignment.regroup(size)


def lloyd(
    assignment: Assignment,
    centers: Array,
    max_iter: int,
    tolerance: Tolerance = Tolerance(),  # noqa: B008
    progress: Progress = None,
) -> Run:
    """Iterate until the centres stand still, or their moves are within the tolerance.

    The assignment is left with the final centres and their labels.
    """
    assignment.place(centers, min(max_iter, 6))
    moves: list[int] = []
    shifts: list[float] = []
    for iteration in range(1, max_iter + 1):
        totals, moved = assignment.assign()
        repaired = repair(assignment, totals)
        shift = assignment.move(repaired or totals)
        moves.append(moved)
        shifts.append(shift)
        if progress:
            progress(iteration / max_iter)
        if shift == 0 or (not repaired and is_settled(assignment, shift, tolerance)):
            break
        if iteration == 1 < max_iter:  # no bound survives the first move, so groups form after it
            _form_groups(assignment)
    return Run(assignment.assign()[0] if shift > 0 else totals, moves, shifts)
