"""Centres as the assignment reads them: in groups of nearby ones, padded to whole tiles.

The strategy is chosen here. It changes how much work a pass does, and never its result.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpr._core.checks import Array, frozen
from fastpr._core.points import Points
from fastpr._core.screen import Frame, encode
from fastpr._core.simd import Field
from fastpr._core.target import COLUMNS

_GROUPING_ROUNDS = 3
_GROUP_STEP = 8  # a multiple of every CPU's `COLUMNS`, so that all machines form the same groups


class Layout(NamedTuple):
    """Slot s holds centre `order[s]`, and group g is the g-th run of `group_size` slots."""

    values: Field  # (slots, features). Spare slots are infinitely far away.
    codes: Field  # panels, or None without the screen
    order: Field  # ascending within a group, so that ties go to the lowest centre
    group_size: Field
    group_of: Field  # by centre
    drifts: Field  # how far each centre last moved, in the frame's units
    group_drifts: Field  # the most that a member moved


class Arrangement(NamedTuple):
    """A copy of a layout that depends on no CPU, for workers to lay out as theirs needs."""

    centers: Array
    screened: bool
    group_size: int | None  # None for one group
    order: Array
    drifts: Array
    group_drifts: Array


def screen_pays(n_rows: int, n_features: int, n_centers: int, passes: int) -> bool:
    """Whether coding the rows costs less than it saves, in cycles a row."""
    saved = max(n_centers, COLUMNS) * (n_features + 1) / 21 * passes
    return saved > 20 + n_features and n_rows * saved > 4e4 * (passes + 4)


def group_size_for(n_features: int, n_centers: int, screened: bool, most_groups: float) -> int:
    """Small groups prune more, but each costs a packing of the row and a bound."""
    smallest = max(24, 4500 / (n_features + 18) if screened else 64)
    most_groups = int(
        min(most_groups, 7 + n_features // 4)
    )  # keeps the bounds within the memory budget
    n_groups = max(1, min(most_groups, int(n_centers / smallest)))
    return math.ceil(n_centers / n_groups / _GROUP_STEP) * _GROUP_STEP


def _spatial_order(centers: Array, members: Array, group_size: int) -> list[Array]:
    """Split the members into whole groups, by repeated 2-means with fixed sizes."""
    if len(members) <= group_size:
        return [np.sort(members)]
    rows = centers[members] - centers[members].mean(axis=0)
    cut = math.ceil(len(members) / group_size) // 2 * group_size
    direction = rows[np.einsum("ij,ij->i", rows, rows).argmax()]
    for _ in range(_GROUPING_ROUNDS):
        ranked = np.einsum("ij,j->i", rows, direction).argsort()
        direction = rows[ranked[cut:]].sum(axis=0)
    halves = members[ranked[:cut]], members[ranked[cut:]]
    return [group for half in halves for group in _spatial_order(centers, half, group_size)]


def lay_out(
    centers: Array,
    frame: Frame,
    screened: bool,
    group_size: int | None = None,
    grouped: Array | None = None,
) -> Layout:
    """`grouped` lists the centres group by group, if the groups are formed already."""
    n_centers, width = centers.shape
    slots = -(-n_centers // COLUMNS) * COLUMNS
    group_size = group_size or slots
    order, group_of = np.arange(slots), np.zeros(n_centers, np.int32)
    values = np.full((slots, width), np.inf)
    if group_size < slots:
        if grouped is None:
            grouped = np.concatenate(_spatial_order(centers, order[:n_centers], group_size))
        order[:n_centers] = grouped
        group_of[order[:n_centers]] = np.arange(n_centers) // group_size
        centers = centers[order[:n_centers]]
    values[:n_centers] = centers
    drifts = np.zeros(n_centers, np.float32), np.zeros(-(-slots // group_size), np.float32)
    codes = encode(Points(frozen(values[:n_centers])), frame) if screened else None
    return Layout(values, codes, order, group_size, group_of, *drifts)


def centers_of(layout: Layout) -> Array:
    n_centers = len(layout.group_of)
    centers = np.empty((n_centers, layout.values.shape[1]))
    centers[layout.order[:n_centers]] = layout.values[:n_centers]
    return frozen(centers)


def arrangement_of(layout: Layout) -> Arrangement:
    return Arrangement(
        centers_of(layout),
        layout.codes is not None,
        layout.group_size if len(layout.group_drifts) > 1 else None,
        layout.order[: len(layout.group_of)].copy(),
        layout.drifts.copy(),
        layout.group_drifts.copy(),
    )


def local_layout(given: Layout | Arrangement, frame: Frame) -> Layout:
    if isinstance(given, Layout):
        return given
    layout = lay_out(given.centers, frame, given.screened, given.group_size, given.order)
    layout.drifts[:] = given.drifts
    layout.group_drifts[:] = given.group_drifts
    return layout


def recode(layout: Layout, frame: Frame) -> None:
    """Bring the codes up to date with the values."""
    encode(Points(frozen(layout.values[: len(layout.group_of)])), frame, out=layout.codes)
