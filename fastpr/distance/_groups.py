"""The sum-by-label reduction: each row of B against each group of the rows of A.

The rows of B go in the lanes, so a group's running sum is a vector that stays in registers.
"""

from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.jit import kernel
from fastpr._core.launch import Job, scratch
from fastpr._core.simd import (
    F64,
    I32,
    Field,
    Memory,
    Value,
    Variable,
    full,
    iota,
    loop,
    maximum,
    minimum,
    muladd,
    traced,
    when,
    where,
)
from fastpr._core.target import COLUMNS, PANEL_64
from fastpr._core.terms import Term
from fastpr._core.tile import pack_rows, panel_size, panel_tile, row_starts
from fastpr.distance._fill import term_cost
from fastpr.distance._problem import Problem

_TASK_PANELS = 4
_RUN_BYTES = 1 << 18  # of A at a time: it stays in the second-level cache
STRIP_ITEMS = 1 << 20


class Reduction(NamedTuple):
    """The largest or the weighted sum of distances times `scale`, squared if `squared`."""

    largest: Field = False
    squared: Field = False
    scale: Field = 1.0

    def combine(self, total: Value, value: Value, mass: Value) -> Value:
        return where(self.largest, maximum(value, total), muladd(value, mass, total))

    def prepare(self, distance: Value) -> Value:
        value = distance * self.scale
        return where(self.squared, value * value, value)


class Groups(NamedTuple):
    """Group g is the rows `starts[g]` to `starts[g + 1]`. None is empty."""

    starts: Field
    masses: Field  # by row


@traced()
def _reduce_run(
    source: tuple[Term | None, Memory, Memory],
    groups: Groups,
    reduction: Reduction,
    span: tuple[Value, Value, Value],
    left: Value,
    out: Memory,
) -> None:
    """Add the rows top..bottom, of which the first is in `group`, to a panel of `out`."""
    (term, A, panel), (top, bottom, first_group) = source, span
    width = out.shape[1]
    present = iota(I32, PANEL_64) < width - left
    group = Variable(first_group)
    total = Variable(
        out.load(first_group * width + left, PANEL_64, present & (groups.starts[first_group] < top))
    )
    for first in loop(top, bottom, COLUMNS):
        starts = row_starts(A, first, bottom)
        if term is None:
            distances = [A.load(starts(row) + left, PANEL_64, present) for row in range(COLUMNS)]
        else:
            distances = list(map(term.finish, panel_tile(term, panel, 0, PANEL_64, A, starts)))
        for offset, distance in enumerate(distances):
            row = first + offset
            with when(row < bottom):
                total.value = reduction.combine(
                    total.value, reduction.prepare(distance), groups.masses[row]
                )
                with when((row + 1).equals(minimum(groups.starts[group.value + 1], bottom))):
                    out.store(group.value * width + left, total.value, present)
                    total.value, group.value = full(0, F64), group.value + 1


@kernel
def _reduce(
    job: Job,
    term: Term | None,
    A: Array,
    B: Array,
    groups: Groups,
    reduction: Reduction,
    parts: Array,
    out: Array,
) -> None:
    """Without a term, A holds the distances. A task is a part of the groups by a few panels."""
    size, across = panel_size(B.shape[1], PANEL_64), -(-out.shape[1] // (_TASK_PANELS * PANEL_64))
    panels = scratch(job, size * _TASK_PANELS, np.float64)
    run_rows = max(64, _RUN_BYTES // (A.shape[1] * A.itemsize))
    for task in job:
        group, first = parts[task // across], task % across * _TASK_PANELS * PANEL_64
        lefts = range(first, min(first + _TASK_PANELS * PANEL_64, out.shape[1]), PANEL_64)
        if term is not None:
            for which, left in enumerate(lefts):
                pack_rows(B, left, len(B), panels, which * size)
        stop = groups.starts[parts[task // across + 1]]
        for top in range(groups.starts[group], stop, run_rows):
            while groups.starts[group + 1] <= top:
                group += 1
            span = top, min(top + run_rows, stop), group
            for which, left in enumerate(lefts):
                _reduce_run((term, A, panels[which * size :]), groups, reduction, span, left, out)


def columns_at_once(problem: Problem, n_groups: int, items: int = STRIP_ITEMS) -> int:
    """How many rows of B `group_table` should get, to hold about `items` numbers."""
    columns = max(1, items // (n_groups + (0 if problem.has_term else len(problem.A))))
    return columns - columns % PANEL_64 or columns


def group_table(problem: Problem, groups: Groups, reduction: Reduction) -> Array:
    """The reduction for each group and each row of B, in float64. It uses the groups' rows of A."""
    A, B, starts = problem.A, problem.B, groups.starts
    n_rows, out = int(starts[-1] - starts[0]), np.empty((len(starts) - 1, len(B)))
    term = problem.term if problem.has_term else None
    if term is None:
        strip = np.empty((n_rows, len(B)))
        problem.fill(slice(starts[0], starts[-1]), slice(None), strip)
        A = B = frozen(strip)
        groups = Groups(starts - starts[0], groups.masses[starts[0] :])
    across = -(-out.shape[1] // (_TASK_PANELS * PANEL_64))
    # Few columns make few tasks, so the groups are shared out as well.
    count = max(1, min(32 // across, n_rows // 512))
    parts = starts.searchsorted(starts[0] + np.arange(count + 1) * n_rows // count)
    cost = n_rows * out.shape[1] * (0.2 if term is None else term_cost(term, A.shape[1]))
    _reduce(across * (len(parts) - 1), cost, term, A, B, groups, reduction, parts, out)
    return out
