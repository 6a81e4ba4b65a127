"""Numbers that stand for no data: those that the user names, and those that look the part."""

import collections
import contextlib
import itertools
import re
from typing import Any

import numpy as np

from fastpr._core.checks import Array
from fastpr._core.nodata import is_nodata

_CODE = r"(-99+|999+)(\.9+)?|-?(999+[5-8]|7{4,}|8{4,})|-(777|888|999\.25|3276[78])|32767|65535"
_SHORT_CODE = 99  # as in surveys. It is too common a measurement to count in one column alone.
_MOST_MARKERS = 3  # at one end of a column
# A suspect lies this many times the other values' range beyond them.
_CODE_GAP, _OTHER_GAP, _HUGE_GAP = 3, 5, 1000
_OTHER_ROWS = 3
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


def _is_code(value: float) -> bool:
    """Whether programs write this value for no data: nines or their like, or a type's limit."""
    digits = f"{value:.7g}" if abs(value) < 1e6 else f"{value:.0f}"
    is_limit = any(2**bits - 1 <= abs(value) <= 2**bits for bits in (31, 32, 63, 64))
    return is_limit or bool(re.fullmatch(_CODE, digits))


def _is_marker(value: float) -> bool:
    return abs(value) >= _LEAST_HUGE or _is_code(value)


def _count_markers(end: Array) -> int:
    return len(list(itertools.takewhile(_is_marker, map(float, end[:_MOST_MARKERS]))))


def _ordinary_values(value: Any, column: Array) -> Array:
    """The distinct others, less any markers at either end, unless most look like markers."""
    others = np.unique(column[column != value])
    inner = others[_count_markers(others) : len(others) - _count_markers(others[::-1])]
    return inner if 2 * len(inner) >= len(others) else others


def _is_far(extreme: Any, column: Array) -> bool:
    """Whether an extreme stands apart from the other values of its column."""
    others = _ordinary_values(extreme, column)
    if not len(others):
        return _is_marker(float(extreme))
    value, low, high = np.array([extreme, others[0], others[-1]]).astype(np.longdouble)
    gap, span = max(low - value, value - high), high - low
    if abs(value) >= _LEAST_HUGE:
        return gap > _HUGE_GAP * span
    if _is_code(float(value)):
        return gap > _CODE_GAP * span or 0 < -value < 2 * gap
    if value < 0 <= low:
        return gap > _CODE_GAP * span / len(others) > 0
    return gap > _OTHER_GAP * span > 0 and (len(others) >= _LEAST_DISTINCT or value == _SHORT_CODE)


def _is_shared(value: Any, column: Array) -> bool:
    """Whether enough rows have it. Zeros that fill most of a column are data."""
    count = int(np.count_nonzero(column == value))
    return count >= _OTHER_ROWS and not (value == 0 and 2 * count > len(column))


def find_fill(
    rows: Array, extremes: Array, allowed: tuple[float, ...]
) -> tuple[int, list[int]] | None:
    """The first row of a far value that may stand for no data, and the columns that have it.

    One that programs use for no data is suspect in any cell. Another must be in several columns. A
    sample clears most extremes, and only the others cost a look at their whole column.
    """
    lows, highs = extremes
    sample = np.array(rows[:: 1 + len(rows) // _SAMPLE_ROWS].T)
    for values in lows, highs:
        uses = collections.Counter(map(float, values))
        suspects = collections.defaultdict(list)
        for at in np.flatnonzero((lows < highs) & ~is_nodata(values, allowed)).tolist():
            value, is_marker = values[at], _is_marker(float(values[at]))
            if (is_marker or uses[float(value)] > 1) and _is_far(value, sample[at]):
                column = np.array(rows[:, at])
                if (is_marker or _is_shared(value, column)) and _is_far(value, column):
                    suspects[float(value)].append(at)
        for number, columns in suspects.items():
            if len(columns) > 1 or _is_marker(number):
                return int(np.argmax(rows[:, columns[0]] == values[columns[0]])), columns
    return None


def ordinary_in(rows: Array, extremes: Array, value: Any, suspects: list[int]) -> list[int]:
    """The columns where the value looks like data, in rows that the `suspects` do not mark."""
    lows, highs = extremes
    is_within = (lows < value) & (value < highs) if _is_marker(float(value)) else lows < highs
    is_sound = ~np.logical_or.reduce([rows[:, at] == value for at in suspects])
    columns = np.flatnonzero(is_within).tolist()
    return [at for at in columns if (is_sound & (rows[:, at] == value)).any()]
