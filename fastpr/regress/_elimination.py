"""Gaussian elimination of giant rows: those with fill values, or with far more than usual weight.

A row with 1e20 in two columns makes them equal to float64's eye, in moments and in a QR factor
alike. So one column is subtracted from the other, which leaves the giant value in only one of them
and spans the same functions (Peters and Wilkinson, 1970). Equal fill values cancel exactly, as they
would not under rotations. Predictions make the same subtractions, and so they keep the digits that
the sum of two giant products would lose.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastpr._core.checks import FLOAT64, Array, as_floats, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job

GIANT = 1e6  # times the typical size. A QR factor keeps ten digits of the rows beside a smaller one
_CANCELLED = 8 * float(np.finfo(np.float64).eps)  # of all that was subtracted from a value
_TASK_ITEMS = 1 << 14


@kernel
def _subtract(job: Job, pivots: tuple[Array, ...], size: int, table: Array, taken: Array) -> None:
    """Overwrites `table`, and adds the magnitudes that it subtracts to `taken`."""
    columns, heads, tails = pivots
    for task in job:
        for row in range(task * size, min((task + 1) * size, len(table))):
            values = table[row]
            totals = taken[row]
            for step in range(len(columns)):
                share = values[columns[step]] / heads[step]
                tail = tails[step]
                for at in range(len(values)):
                    part = share * tail[at]
                    rest = values[at] - part
                    totals[at] += abs(part)
                    values[at] = 0.0 if abs(rest) < _CANCELLED * totals[at] else rest


class Pivots(NamedTuple):
    """Step k takes `tails[k]`, times a row's value in `columns[k]` over `heads[k]`, from it."""

    columns: Array
    heads: Array
    tails: Array  # zero in the columns of this step and of those before it

    def eliminate(self, table: Array, taken: Array | None = None) -> Array:
        """Overwrites C-ordered float64 rows, which may lack the last columns, and returns them."""
        if len(self.columns):
            tails = np.ascontiguousarray(self.tails[:, : table.shape[1]])
            parts = frozen(self.columns), frozen(self.heads), frozen(tails)
            size = max(1, _TASK_ITEMS // tails.size)
            taken = np.zeros(table.shape) if taken is None else taken
            _subtract(-(-len(table) // size), len(table) * tails.size, parts, size, table, taken)
        return table

    def applied(self, terms: Array, origin: Array) -> Array:
        """To a copy of the terms, less the origin that they had in the fit."""
        with np.errstate(all="ignore"):  # the prediction reports it
            return self.eliminate(as_floats(terms, FLOAT64, "X") - origin)

    @property
    def ratios(self) -> Array:
        """How much of each step's column was taken from every other column."""
        return self.tails / self.heads[:, None]

    def restored(self, slopes: Array) -> Array:
        """From slopes on the eliminated columns, one row a column, to those on the given ones."""
        ratios = self.ratios[:, : len(slopes)]
        found = slopes.copy()
        found[self.columns] = 0
        found[self.columns] = scipy.linalg.solve_triangular(
            ratios[:, self.columns], slopes[self.columns] - ratios @ found, unit_diagonal=True
        )
        return found


def no_pivots(width: int) -> Pivots:
    return Pivots(np.empty(0, np.intp), np.empty(0), np.empty((0, width)))


def _complete_pivoting(table: Array, roots: Array, limits: Array) -> tuple[Pivots, list[int]]:
    """Eliminates the value that is furthest past its limit while any is. Also gives their rows."""
    table = table.copy()
    taken = np.zeros(table.shape)
    limits = limits.copy()
    steps = [no_pivots(table.shape[1])]
    rows: list[int] = []
    is_left = np.ones(table.shape[1], bool)
    while True:
        sizes = np.abs(table[:, : len(limits)]) * roots[:, None]
        excess = sizes.max(axis=0) / limits
        column = int(excess.argmax())
        if not excess[column] > 1:
            return Pivots(*map(np.concatenate, zip(*steps, strict=True))), rows
        # A pivot's other giant values would wipe out the ordinary ones of the rows that it meets.
        rivals = np.flatnonzero(sizes[:, column] >= sizes[:, column].max() / 2)
        row = int(rivals[(sizes[rivals] / limits).sum(axis=1).argmin()])
        limits[column] = np.inf
        is_left[column] = False
        step = Pivots(np.array([column]), table[row, [column]], table[[row]] * is_left)
        step.eliminate(table, taken)
        steps.append(step)
        rows.append(row)


@np.errstate(over="ignore")  # an infinite excess is still the greatest
def find_pivots(runs: Iterable[tuple[Array, Array]], limits: Array, width: int) -> Pivots:
    """From runs of rows and the roots of their weights. Columns past the `limits` only follow.

    The rows that won in the earlier runs compete with the giant ones of each new run.
    """
    pivots = no_pivots(width)
    winners = np.empty((0, width))
    winners_roots = np.empty(0)
    for table, roots in runs:
        is_giant = (np.abs(table[:, : len(limits)]) * roots[:, None] > limits).any(axis=1)
        if is_giant.any():
            rivals = np.vstack([winners, table[is_giant]])
            rivals_roots = np.concatenate([winners_roots, roots[is_giant]])
            pivots, rows = _complete_pivoting(rivals, rivals_roots, limits)
            winners = rivals[rows]
            winners_roots = rivals_roots[rows]
    return pivots
