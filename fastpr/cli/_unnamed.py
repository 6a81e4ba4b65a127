"""Questions about a text file that has no header to show what its columns are."""

import argparse
import re
from collections.abc import Iterator

import numpy as np

from fastpr._core.checks import Array
from fastpr.cli._columns import LEAST_COUNTED
from fastpr.cli._numbers import is_number_like
from fastpr.cli._table import Table, quoted, spans

_LEAST_SERIAL, _LEAST_KEY = 10_000, 1000  # Whole numbers that ascend are suspect sooner.


def _look_like_serials(first: Array, others: Iterator[Array]) -> bool:
    """Whether these are large whole numbers that ascend, or that no other column resembles."""
    first = first[~np.isnan(first)]
    if (np.floor(first) < first).any() or first.min() < 0 or first.max() < _LEAST_KEY:
        return False
    size = np.median(first)
    if len(first) >= LEAST_COUNTED and (np.diff(first) > 0).all():
        return bool(size >= _LEAST_KEY)
    if size < _LEAST_SERIAL:
        return False
    ratio = 10 if len(np.unique(first)) == len(first) else 100
    wholes = (other for other in others if not (np.floor(other) < other).any())
    return not any(size / ratio < np.nanmedian(other) < size * ratio for other in wholes)


def _look_like_tenths(values: dict[int, Array]) -> bool:
    """Whether the second of two columns has every digit and nothing else, unlike the first."""
    if len(values) < 2 or np.nanmax(values[1]) != 9 or np.nanmax(values[0]) <= 9:
        return False
    return np.array_equal(np.unique(values[1]), range(10))


def _doubt_separator(table: Table, values: dict[int, Array], reasons: dict[int, str]) -> None:
    """The comma of two columns may be a decimal mark, and spaces may part cells as tabs do."""
    assert table.dialect
    separator = table.dialect.separator
    line = separator.join(cell or "" for cell in table.frame().row(0))
    words, start = line.split(), f"{table.place(0)}: {quoted(line)} may"
    is_pair = separator == "," and len(table.header) == 2 and "." not in line
    if is_pair and any(re.fullmatch(r"[-+]?\d+,\d+", word) for word in words):
        if len(words) > 1:
            raise ValueError(
                f"{start} have a decimal comma: pass --separator space --decimal , if it has, or "
                "else --separator comma"
            )
        if reasons == {1: "an identifier"} or _look_like_tenths(values):
            raise ValueError(
                f"{start} be one number: pass --separator semicolon --decimal , if it is, or else "
                "--columns 1-2 or --columns 1"
            )
    has_joined = "text" in reasons.values() and len(words) > len(table.header)
    if separator == "\t" and has_joined and all(map(is_number_like, words)):
        raise ValueError(
            f"{start} be {len(words)} numbers: pass --separator space if it is, or else "
            "--separator tab"
        )


def doubt_unnamed(
    table: Table, values: dict[int, Array], reasons: dict[int, str], args: argparse.Namespace
) -> None:
    """`values` has the columns that are used, and `reasons` the others."""
    if not args.separator:
        _doubt_separator(table, values, reasons)
    floats = (found.astype(float, copy=False) for found in values.values())
    if 0 in values and len(values) > 1 and _look_like_serials(next(floats), floats):
        row = int(np.argmax(values[0] == values[0]))
        raise ValueError(
            f"{table.place(row)}: {quoted(table.cell(row, 0))} in the first column may be an "
            "identifier: pass --exclude 1 if it is, or --columns "
            f"{spans(column + 1 for column in values)} if it is a measurement"
        )
