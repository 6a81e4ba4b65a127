"""Numbers that stand for no data: those that the user names, and those that look the part."""

import collections
import contextlib
import re
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.nodata import is_nodata

# A suspect lies this many times the other values' range beyond them, in this many rows.
_MARKER_GAP, _MARKER_CELLS = 3, 2
_OTHER_GAP, _OTHER_ROWS = 5, 3
_LEAST_DISTINCT = 8  # With fewer other values, as in a code or a faint pixel, a gap says little.
_LEAST_HUGE = 1e20
_SAMPLE_ROWS = 1000


def numbers_given(texts: list[str] | None, decimal: str | None = None) -> tuple[float, ...]:
    """Those of an option's values that are numbers, so that -999 also stands for -999.0."""
    values: list[float] = []
    for text in texts or ():
        with contextlib.suppress(ValueError):
            is_integer = re.fullmatch(r"[-+]?\d{1,20}", text)
            values.append(int(text) if is_integer else float(text.replace(decimal or ".", ".")))
    return tuple(values)


def _is_marker(value: float) -> bool:
    """Whether programs write this value for no data: nines, a type's limit or a huge number."""
    nines = r"(-99+|999+)(\.9+)?"
    is_nines = re.fullmatch(nines, f"{value:.7g}" if abs(value) < 1e6 else f"{value:.0f}")
    is_limit = any(2**bits - 1 <= abs(value) <= 2**bits for bits in (15, 16, 31, 32, 63, 64))
    return bool(is_nines) or is_limit or abs(value) >= _LEAST_HUGE


def _is_far(value: Any, opposite: Any, column: Array) -> bool:
    """Whether an extreme of a column stands apart. A sample can only widen its gap."""
    others = column[column != value]
    others = others[others != opposite] if _is_marker(float(opposite)) else others
    if not len(others):
        return _is_marker(float(value))
    value, low, high = np.array([value, others.min(), others.max()]).astype(np.longdouble)
    gap = max(low - value, value - high)
    if _is_marker(float(value)):
        return gap > _MARKER_GAP * (high - low) or 0 < -value < 2 * gap
    return gap > _OTHER_GAP * (high - low) > 0


def _far_rows(value: Any, opposite: Any, column: Array) -> Array | None:
    """The rows that hold an extreme of this column, if it may stand for no data."""
    rows = np.flatnonzero(column == value)
    if not _is_far(value, opposite, column):
        return None
    if _is_marker(float(value)):
        return rows
    is_sparse = value == 0 and 2 * len(rows) > len(column)
    is_shared = len(rows) >= _OTHER_ROWS and not is_sparse
    return rows if is_shared and len(np.unique(column)) > _LEAST_DISTINCT else None


def find_fill(
    rows: Array, extremes: Array, allowed: tuple[float, ...]
) -> tuple[int, list[int]] | None:
    """The first row of a far value that many cells share, and the columns that have it.

    One that programs use for no data is suspect in any column. Another must be in several. A sample
    clears most extremes, and only the others cost a look at their whole column.
    """
    lows, highs = extremes
    sample = np.array(rows[:: 1 + len(rows) // _SAMPLE_ROWS].T)
    suspects: dict[float, dict[int, Array]] = collections.defaultdict(dict)
    for values, opposites in (lows, highs), (highs, lows):
        uses = collections.Counter(map(float, values))
        for at in np.flatnonzero((lows < highs) & ~is_nodata(values, allowed)).tolist():
            value, opposite = values[at], opposites[at]
            is_likely = uses[float(value)] > 1 or _is_marker(float(value))
            if is_likely and _is_far(value, opposite, sample[at]):
                far = _far_rows(value, opposite, np.array(rows[:, at]))
                if far is not None:
                    suspects[float(value)][at] = far
    for number, found in suspects.items():
        columns, count = list(found), sum(map(len, found.values()))
        if len(columns) > 1 or (_is_marker(number) and count >= _MARKER_CELLS):
            return int(found[columns[0]][0]), columns
    return None


def ordinary_in(rows: Array, extremes: Array, value: Any, suspects: list[int]) -> list[int]:
    """The columns where the value looks like data, in rows that the `suspects` do not mark."""
    lows, highs = extremes
    is_within = (lows < value) & (value < highs) if _is_marker(float(value)) else lows < highs
    is_sound = ~np.logical_or.reduce([rows[:, at] == value for at in suspects])
    columns = np.flatnonzero(is_within).tolist()
    return [at for at in columns if (is_sound & (rows[:, at] == value)).any()]
