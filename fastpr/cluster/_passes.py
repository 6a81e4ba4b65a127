"""Passes of assignment over any source of blocks: the driver's side, and each block's."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastpr._core.blocks import Block, Source
from fastpr._core.checks import Array
from fastpr._core.screen import Frame, encode
from fastpr._core.sums import Totals, add_totals, empty_totals, prepare_update
from fastpr.cluster._assign import Bounds, fresh_bounds, prepare_assign
from fastpr.cluster._labels import block_inertia
from fastpr.cluster._layout import (
    Arrangement,
    Layout,
    arrangement_of,
    centers_of,
    lay_out,
    local_layout,
    recode,
    screen_pays,
)
from fastpr.cluster._means import prepare_move

BOUND_BYTES = 4  # a row keeps one for its label, one for its upper bound and one a group
_LARGEST_NARROW = float(np.finfo(np.float32).max)


class Space(NamedTuple):
    frame: Frame
    spherical: bool  # centres are unit rows
    narrow: bool  # centres are rounded to float32


@dataclass(slots=True)
class Pass:
    number: int
    frame: Frame
    layout: Layout | Arrangement  # the second if the pass may travel
    has_labels: bool  # the last pass had the same clusters
    has_bounds: bool  # and the layout's drifts are all that changed since
    keeps_bounds: bool
    before: Array | None  # the last pass's centres, so that a block can recover its labels


class _State:
    """What a block keeps between passes."""

    def __init__(self) -> None:
        self.number = -1
        self._codes: Array | None = None
        self._prepared: tuple[Callable[[], None], Callable[[], int], Array] | None = None

    def _restart(self, block: Block, turn: Pass, layout: Layout) -> None:
        n_rows = block.points.n_rows
        if block.is_resident and layout.codes is not None and self._codes is None:
            self._codes = encode(block.points, turn.frame, by_row=True)
        self.totals = empty_totals(len(layout.group_of), block.points.n_features)
        self.bounds, self._prepared = fresh_bounds(n_rows, 0), None
        self.labels = self.bounds.labels[:n_rows]

    def step(self, block: Block, turn: Pass) -> int:
        """Assign the rows, and count those that changed cluster."""
        layout = local_layout(turn.layout, turn.frame)
        has_labels = turn.has_labels and self.number == turn.number - 1
        has_bounds = has_labels and turn.has_bounds and len(self.bounds.lower)
        if turn.before is not None and not has_labels:
            earlier = lay_out(turn.before, turn.frame, layout.codes is not None)
            self.step(block, replace(turn, layout=earlier, has_labels=False, before=None))
            has_labels = True
        if not has_labels:
            self._restart(block, turn, layout)
        if not (has_bounds and self._prepared):
            self._prepare(block, turn, layout, bool(has_bounds))
        assert self._prepared
        (assign, update, previous), self.number = self._prepared, turn.number
        assign()
        if not has_labels:
            previous.fill(-1)
        moved = update()
        if not block.is_resident:
            self._prepared = None
        if not turn.keeps_bounds:
            self.drop_bounds()
        return moved

    def drop_bounds(self) -> None:
        self.bounds = Bounds(self.bounds.labels, *[np.empty(0, np.float32)] * 2)

    def _prepare(self, block: Block, turn: Pass, layout: Layout, has_bounds: bool) -> None:
        points, self._prepared = block.points, None
        if not has_bounds:
            self.bounds = fresh_bounds(points.n_rows, len(layout.group_drifts), self.bounds.labels)
        previous = np.empty_like(self.bounds.labels)
        codes = None if layout.codes is None else self._codes
        self._prepared = (
            prepare_assign(points, codes, turn.frame, layout, self.bounds, previous),
            prepare_update(points, block.weights, self.bounds.labels, previous, self.totals),
            previous,
        )


def _step(block: Block, turn: Pass) -> tuple[Totals, int]:
    block.state = block.state or _State()
    moved = block.state.step(block, turn)
    return block.state.totals, moved


def _add_steps(a: tuple[Totals, int], b: tuple[Totals, int]) -> tuple[Totals, int]:
    return add_totals(a[0], b[0]), a[1] + b[1]


def labels_in(block: Block, turn: Pass) -> Array:
    """The block's labels in this pass, worked out again if its state was lost."""
    if block.state is None or block.state.number != turn.number:
        _step(block, replace(turn, has_labels=False, before=None))
    return block.state.labels


def runner_up_bounds(block: Block, turn: Pass) -> tuple[Array, Array, Array]:
    """The labels, and close bounds on the distance to the nearest centre and to the next.

    The pass has one group, and searches every row.
    """
    _step(block, replace(turn, keeps_bounds=True))
    state, n_rows = block.state, block.points.n_rows
    found = state.labels, state.bounds.upper[:n_rows], state.bounds.lower[:n_rows]
    if not turn.keeps_bounds:
        state.drop_bounds()
    return found


def _inertia(block: Block, turn: Pass, centers: Array) -> float:
    return block_inertia(block, centers, labels_in(block, turn))


class Assignment:
    """Centres, and the rows' clusters. Leaving it as a context frees the blocks' state."""

    def __init__(self, source: Source, space: Space) -> None:
        self.source, self.space, self._number = source, space, 0
        self._keeps_bounds = source.state_bytes >= 3 * BOUND_BYTES
        self._before: Array | None = None
        self._moving: Totals | None = None

    def __enter__(self) -> "Assignment":
        return self

    def __exit__(self, *_: object) -> None:
        self.source.drop_state()

    def place(self, centers: Array, passes: int = 6) -> None:
        """Start again with other clusters, for about this many passes."""
        self.screened = screen_pays(self.source.n_rows, centers.shape[1], len(centers), passes)
        if self.space.narrow:  # a split beside float32's limit may step past it
            centers = centers.clip(-_LARGEST_NARROW, _LARGEST_NARROW).astype(np.float32)
        self._adopt(lay_out(centers, self.space.frame, self.screened))
        self._has_labels, self._before = False, None

    def regroup(self, group_size: int | None = None) -> None:
        """The same centres in other groups. The next pass searches every row."""
        self._adopt(lay_out(self.centers, self.space.frame, self.screened, group_size))

    def _adopt(self, layout: Layout) -> None:
        self.layout, self._has_bounds, self._moving = layout, False, None

    @property
    def centers(self) -> Array:
        return centers_of(self.layout)

    def assign(self) -> tuple[Totals, int]:
        """The clusters' totals, and how many rows changed cluster. Call `move` between passes."""
        return self.source.reduce(_step, _add_steps, self.next_pass())

    def next_pass(self) -> Pass:
        self._number += 1
        before = self._before
        layout: Layout | Arrangement = self.layout
        if self.source.loses_state:  # it may need this pass's centres after they have moved
            layout = arrangement_of(self.layout)
            self._before = layout.centers
        has = self._has_labels, self._has_bounds
        self.last = Pass(self._number, self.space.frame, layout, *has, self._keeps_bounds, before)
        self._has_labels = self._has_bounds = True
        return self.last

    def move(self, totals: Totals) -> float:
        """Put the centres at their means, and give the sum of their squared moves."""
        if totals is not self._moving:  # a lone block updates the same totals in every pass
            frame, spherical, narrow = self.space
            self._move = prepare_move(totals, self.layout, frame.unit, spherical, narrow)
            self._moving = totals
        shift = self._move()
        if self.screened:
            recode(self.layout, self.space.frame)
        return shift

    def inertia(self) -> float:
        """Of the last pass's labels, about the present centres."""
        return self.source.reduce(_inertia, operator.add, self.last, self.centers)

    def labels(self) -> Array | None:
        return self.source.labels(labels_in, self.last)
