"""A model's centres or prototypes: as users see and assign them, and as predictions use them.

Users see float64 in their own coordinates, which rounds a mean of large integers. So a model also
keeps such positions less their origin, and uses those for as long as the public ones are unchanged.
"""

from typing import Any, TypeAlias

import numpy as np

from fastpr._core.checks import FLOAT64, Array, as_floats, as_table
from fastpr._core.integers import (
    EXACT_FLOAT64,
    EXACT_MIXTURE,
    find_origin,
    less_origin,
    may_round,
    plus_origin,
)

# The positions less their origin, and the origin. A plain tuple names no module in a pickle.
Shifted: TypeAlias = tuple[Array, Array] | None


def published(positions: Array, origin: Array | None) -> tuple[Array, Shifted]:
    """What to show of positions that are measured from an origin, and what to keep."""
    return plus_origin(positions, origin), None if origin is None else (positions, origin)


def positions_in_use(
    shown: Any, kept: Shifted, name: str, row_type: np.dtype[Any] = FLOAT64
) -> tuple[Array, Array | None]:
    """Float positions less an origin, and that origin, for rows of this type to meet."""
    table = as_table(shown, name)
    if kept is not None and table.dtype == FLOAT64 and table.shape == kept[0].shape:
        positions, origin = kept
        is_shifted = origin != 0
        if (table == positions + origin)[:, is_shifted].all():
            return np.where(is_shifted, positions, table), origin
    if table.dtype.kind == "f" and not may_round(table.dtype):
        if not (may_round(row_type) and float(np.abs(table).max(initial=0)) >= EXACT_FLOAT64):
            return table, None
        table = table.astype(EXACT_MIXTURE)  # the rows may be large integers near these floats
    found = find_origin(table, name=name)
    return as_floats(less_origin(table, found), FLOAT64, name), found
