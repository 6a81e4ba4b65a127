"""Gaussian elimination of giant rows: those with fill values, or with far more than usual weight.

A row with 1e20 in two columns makes them equal to float64's eye, in moments and in a QR factor
alike. So one column is subtracted from the other, which leaves the giant value in only one of them
and spans the same functions (Peters and Wilkinson, 1970). Equal fill values cancel exactly, as they
would not under rotations. Predictions make the same subtractions, and so they keep the digits that
the sum of two giant products would lose.

A fill value that one step moves into a cell, and a later step takes out, would wipe out what the
cell held. So a cell of a giant row is a sum of slots, and a slot holds values of only one size.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats, frozen
from fastpr._core.jit import helper, kernel
from fastpr._core.launch import Job

GIANT = 1e6  # times the typical size. A QR factor keeps ten digits of the rows beside a smaller one
_CANCELLED = 8 * float(np.finfo(np.float64).eps)  # of all that was subtracted from a value
_SLOTS = 8  # one for ordinary values, and the others for fill values of different sizes
_ALIKE = 1024.0  # the greatest ratio of two giant values that share a slot
_MOST_STEPS = 64  # for one pivot. Each takes the greatest values that are left in its row
_TASK_ITEMS = 1 << 14


@helper
def _slot_for(slots: Array, part: float, bound: float) -> int:
    """One of the part's size, or else an empty one. The first is for ordinary values."""
    if abs(part) <= bound:
        return 0
    spare = len(slots) - 1
    for slot in range(len(slots) - 1, 0, -1):
        if abs(part) / _ALIKE < abs(slots[slot]) < abs(part) * _ALIKE:
            return slot
        if slots[slot] == 0:
            spare = slot
    return spare


@helper
def _add(cells: Array, moved: Array, at: int, part: float, bound: float, tolerance: float) -> None:
    """To a row's cell. `moved` sums the magnitudes that a slot has had since it last cancelled."""
    slot = _slot_for(cells[at], part, bound)
    value = cells[at, slot] + part
    total = moved[at, slot] + abs(part)
    has_cancelled = abs(value) < (tolerance if slot else _CANCELLED) * total
    cells[at, slot] = 0.0 if has_cancelled else value
    moved[at, slot] = 0.0 if has_cancelled else total


@kernel
def _subtract(job: Job, pivots: tuple[Array, ...], size: int, cells: Array, moved: Array) -> None:
    sources, heads, tails, tolerances, bounds = pivots
    n_rows, width, n_slots = cells.shape
    for task in job:
        for row in range(task * size, min((task + 1) * size, n_rows)):
            for step in range(len(sources)):
                for slot in range(n_slots):
                    share = cells[row, sources[step], slot] / heads[step]
                    for at in range(width if share else 0):
                        if tails[step, at]:
                            part = -share * tails[step, at]
                            _add(cells[row], moved[row], at, part, bounds[at], tolerances[step])


def _cells(table: Array, origin: Array, bounds: Array) -> Array:
    """`table - origin` in slots. A giant value and the origin stay apart unless they are alike."""
    is_apart = (np.abs(table) > 2 * np.abs(origin)) | (np.abs(origin) > 2 * np.abs(table))
    parts = np.where(is_apart, table, table - origin), np.where(is_apart, -origin, 0)
    cells = np.zeros((*table.shape, _SLOTS))
    for slot, part in enumerate(parts, 1):
        is_giant = np.abs(part) > bounds
        cells[..., slot] = np.where(is_giant, part, 0)
        cells[..., 0] += np.where(is_giant, 0, part)
    return cells


def _totals(cells: Array) -> Array:
    return np.einsum("ijk->ij", cells)  # quicker than `sum` along so short an axis


class Pivots(NamedTuple):
    """Step k takes `tails[k]`, times a row's value in `sources[k]` over `heads[k]`, from it."""

    sources: Array  # a column may serve several steps in a row
    heads: Array
    tails: Array  # but for flags, zero in the sources of this step and of those before it
    tolerances: Array  # within which giant values cancel
    bounds: Array  # past which each column's values are giant

    @property
    def has_flags(self) -> bool:
        """Whether some step makes giant values from ordinary ones. See `_flags`."""
        return bool((self.tolerances > _CANCELLED).any())

    def step(
        self, source: int, head: float, tail: Array, tolerance: float = _CANCELLED
    ) -> "Pivots":
        """One step, with the same bounds."""
        return Pivots(
            np.array([source]), np.array([head]), tail[None], np.array([tolerance]), self.bounds
        )

    def followed_by(self, steps: list["Pivots"]) -> "Pivots":
        sources, heads, tails, tolerances, _ = map(np.concatenate, zip(self, *steps, strict=True))
        return Pivots(sources, heads, tails, tolerances, self.bounds)

    def subtract(self, cells: Array, moved: Array | None = None) -> Array:
        """Overwrites the cells, which are by row, column and slot, and returns them."""
        moved = np.zeros(cells.shape) if moved is None else moved
        size = max(1, _TASK_ITEMS // self.tails.size)
        cost = len(cells) * self.tails.size
        _subtract(-(-len(cells) // size), cost, tuple(map(frozen, self)), size, cells, moved)
        return cells

    @np.errstate(all="ignore")  # the factor, or the prediction, reports it
    def applied(self, table: Array, origin: Array) -> Array:
        """To C-ordered float64 rows less the origin, in a new array."""
        gaps = table - origin
        if not (len(self.sources) and len(table)):
            return gaps
        giants = np.flatnonzero((np.abs(gaps) > self.bounds).any(axis=1) | self.has_flags)
        self.subtract(gaps[..., None])
        size = max(1, _TASK_ITEMS * _SLOTS // len(origin))
        for top in range(0, len(giants), size):
            rows = giants[top : top + size]
            gaps[rows] = _totals(self.subtract(_cells(table[rows], origin, self.bounds)))
        return gaps

    def of_terms(self, terms: Array, origin: Array) -> Array:
        """`applied` to terms with zeros for targets, which become minus what was taken there."""
        missing = 0, len(self.bounds) - len(origin)
        table = np.pad(as_floats(terms, FLOAT64, "X"), ((0, 0), missing))
        return self.applied(table, np.pad(origin, missing))

    def _first_steps(self) -> Array:
        return np.flatnonzero(np.diff(self.sources, prepend=-1))

    @property
    def columns(self) -> Array:
        """The distinct sources, in their order."""
        return self.sources[self._first_steps()]

    @property
    def ratios(self) -> Array:
        """How much of each of those was taken from every other column."""
        return np.add.reduceat(self.tails / self.heads[:, None], self._first_steps())

    def restored(self, slopes: Array) -> Array:
        """From slopes on all the eliminated columns, a row for each, to those on the given ones."""
        found = slopes.copy()
        for step in reversed(range(len(self.sources))):
            found[self.sources[step]] -= self.tails[step] / self.heads[step] @ found
        return found


def no_pivots(width: int) -> Pivots:
    none = np.empty(0)
    return Pivots(none.astype(np.intp), none, np.empty((0, width)), none, np.full(width, np.inf))


def _best_pivot(excess: Array) -> tuple[int, int]:
    """Of the rows near the greatest excess, that which has the least else to spread."""
    column = int(excess.max(axis=0).argmax())
    rivals = np.flatnonzero(excess[:, column] >= excess[:, column].max() / 2)
    return int(rivals[excess[rivals].sum(axis=1).argmin()]), column


def _leading(cells: Array) -> Array:
    """Each cell of a row without its lesser slots, which would blur the ratio of two fills."""
    sizes = np.abs(cells)
    return cells.sum(axis=1, where=sizes > sizes.max(axis=1, keepdims=True) / _ALIKE)


def _complete_pivoting(
    cells: Array, roots: Array, bounds: Array, n_terms: int
) -> tuple[Pivots, list[int]]:
    """Eliminates the value that is furthest past its bound while any is. Also gives their rows."""
    moved = np.zeros(cells.shape)
    start = no_pivots(len(bounds))._replace(bounds=bounds)
    steps: list[Pivots] = []
    rows: list[int] = []
    is_left = np.ones(len(bounds), bool)
    while True:
        excess = (np.abs(_totals(cells)) * is_left / bounds * roots[:, None])[:, :n_terms]
        if not excess.max() > 1:
            return start.followed_by(steps), rows
        row, column = _best_pivot(excess)
        rows.append(row)
        is_left[column] = False
        for count in range(_MOST_STEPS):
            values = _leading(cells[row])
            tail = np.where(is_left & (np.abs(values) * roots[row] > bounds), values, 0)
            if count and not tail.any():
                break
            steps.append(start.step(column, values[column], tail))
            steps[-1].subtract(cells, moved)


@np.errstate(over="ignore")  # an infinite excess is still the greatest
def find_pivots(
    runs: Iterable[tuple[Array, Array]], origin: Array, bounds: Array, n_terms: int
) -> Pivots:
    """From runs of rows, and the roots of their weights over the least. Targets only follow.

    The rows that won in the earlier runs compete with any new ones that their pivots leave giant.
    """
    pivots = no_pivots(len(origin))
    winners = np.empty((0, len(origin)))
    winners_roots = np.empty(0)
    limits = bounds
    for table, roots in runs:
        sizes = np.abs(pivots.applied(table, origin)) * roots[:, None]
        is_giant = (sizes > limits)[:, :n_terms].any(axis=1)
        if is_giant.any():
            rivals = np.vstack([winners, table[is_giant]])
            rivals_roots = np.concatenate([winners_roots, roots[is_giant]])
            cells = _cells(rivals, origin, bounds)
            pivots, rows = _complete_pivoting(cells, rivals_roots, bounds, n_terms)
            winners = rivals[rows]
            winners_roots = rivals_roots[rows]
            peaks = np.abs(pivots.applied(winners, origin)) * winners_roots[:, None]
            limits = np.maximum(bounds, 2 * peaks.max(axis=0, initial=0))
    return pivots
