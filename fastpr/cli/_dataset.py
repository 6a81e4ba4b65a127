"""The rows and columns that a method sees, and the account of those that it does not.

An array is read in blocks, and a large copy goes to a temporary file, so neither fills memory.
"""

import argparse
import contextlib
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fastpr._core.checks import Array, result_type
from fastpr._core.integers import EXACT_MIXTURE, find_origin, less_origin
from fastpr._core.nodata import is_nodata
from fastpr.cli._arguments import UsageError, is_angular
from fastpr.cli._columns import Columns
from fastpr.cli._fills import find_fill, numbers_given, ordinary_in
from fastpr.cli._table import Table, listed, quoted
from fastpr.cli._unnamed import doubt_unnamed

_BLOCK_ITEMS = 1 << 18
_MOST_COPIED = 1 << 30  # bytes in memory
_MOST_SINGLE = 1e12  # Beside a larger value, squares of standardised float32 gaps would underflow.
_PLACE = r"\b(?P<axis>row|column) (?P<at>\d+)( of [Xy]\b)?"


@dataclass
class Dataset:
    table: Table
    used: list[int]
    left_out: dict[int, str]  # with the reasons
    missing: Array  # each used column's count
    complete: Array  # flags of the table's rows that are in `rows`
    totals: list[int]  # rows of the table
    values: Array  # the table's, less the `origin`
    rows: Array  # what the method sees: the `values`, standardised if that was asked for
    extremes: Array  # the least and the greatest `values` of each column
    origin: Array | None = None  # of integers that float64 would round

    @property
    def names(self) -> list[str]:
        return [self.table.names[column] for column in self.used]

    def table_row(self, row: int) -> int:
        """Where one of the `rows` is in the table."""
        return int(np.flatnonzero(self.complete)[row])

    def _in_file(self, place: re.Match[str]) -> str:
        at = int(place["at"])
        is_row = place["axis"] == "row"
        return self.table.place(self.table_row(at)) if is_row else quoted(self.names[at])

    @contextlib.contextmanager
    def naming_places(self) -> Iterator[None]:
        """The library's errors count used rows and columns from 0. Here they give the file's."""
        try:
            yield
        except ValueError as error:
            raise ValueError(re.sub(_PLACE, self._in_file, str(error))) from error


def blocks(values: Array) -> Iterator[slice]:
    size = max(1, _BLOCK_ITEMS // values.shape[1])
    return (slice(start, start + size) for start in range(0, len(values), size))


def _copied(
    values: Array, shape: tuple[int, int], dtype: Any, make: Callable[[slice], Array]
) -> Array:
    if shape[0] * shape[1] * np.dtype(dtype).itemsize <= _MOST_COPIED or np.dtype(dtype).hasobject:
        out, start = np.empty(shape, dtype), 0
        for part in map(make, blocks(values)):
            out[start : start + len(part)] = part
            start += len(part)
        return out
    with tempfile.TemporaryFile() as file:
        file.writelines(part.astype(dtype).tobytes() for part in map(make, blocks(values)))
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)


def _extremes(rows: Array) -> Array:
    """Whole blocks are compared, because NumPy is slow to reduce narrow rows."""
    first = rows[next(blocks(rows))]
    lows, highs = np.array(first), np.array(first)
    for block in blocks(rows):
        part = rows[block]
        np.minimum(lows[: len(part)], part, out=lows[: len(part)])
        np.maximum(highs[: len(part)], part, out=highs[: len(part)])
    return np.stack([lows.min(axis=0), highs.max(axis=0)])


def _standardized(rows: Array, extremes: Array, is_centred: bool) -> Array:
    """Beside a huge value, subtracting the mean would make all the others equal.

    So the rows are centred only if the method can tell. Otherwise each column starts from its value
    nearest to zero, which costs no value a digit.
    """
    low, high = extremes.astype(float)
    start = np.clip(0, low, high)
    reach = np.where(high > low, np.maximum(high - start, start - low), 1)

    def unit(block: slice) -> Array:  # Between -1 and 1, no square overflows.
        return (rows[block] - start) / reach

    mean = sum(unit(block).sum(axis=0) for block in blocks(rows)) / len(rows)
    squares = sum(np.square(unit(block) - mean).sum(axis=0) for block in blocks(rows))
    spread = np.where(high > low, np.sqrt(squares / len(rows)), 1)
    dtype = result_type(rows) if reach.max() < _MOST_SINGLE else float
    return _copied(rows, rows.shape, dtype, lambda at: (unit(at) - mean * is_centred) / spread)


def _gaps(
    table: Table, values: Array, columns: list[int], na: tuple[float, ...]
) -> tuple[Array, Array]:
    """Flags of the complete rows, and each column's count of missing values."""
    complete, counts = np.ones(len(values), bool), np.zeros(len(columns), int)
    for block in blocks(values) if na or values.dtype.kind in "fO" else ():
        part = values[block] if len(columns) == values.shape[1] else values[block][:, columns]
        gaps = ~np.isfinite(part.astype(float) if part.dtype == object else part)
        if not (na or gaps.any()):
            continue
        known = is_nodata(part, (*na, np.nan))
        for row, column in np.argwhere(gaps & ~known)[:1]:
            raise ValueError(
                f"{table.place(block.start + row)} has {part[row, column]} in "
                f"{table.names[columns[column]]}: pass --na={part[row, column]} if it is missing"
            )
        complete[block], counts = ~known.any(axis=1), counts + known.sum(axis=0)
    return complete, counts


def _candidates(
    table: Table, args: argparse.Namespace, label: int | None
) -> tuple[list[int], dict[int, str]]:
    """The columns that are asked for by name, and why the options rule others out."""
    chosen, excluded = table.find(args.columns, "--columns"), table.find(args.exclude, "--exclude")
    named = {*chosen, *table.find(getattr(args, "include", None), "--include")}
    reasons = {i: "not in --columns" for i in range(len(table.header)) if chosen and i not in named}
    reasons |= dict.fromkeys(excluded, "in --exclude")
    if table.dialect and table.dialect.has_row_names and 0 not in named:
        reasons.setdefault(0, "the names of the rows")
    if label is not None:
        reasons[label] = "the label"
    return sorted(named - reasons.keys()), reasons


def _measurements(
    table: Table, args: argparse.Namespace, named: list[int], reasons: dict[int, str]
) -> tuple[Array, Array, list[int]]:
    """The useful columns' values and extremes, and the totals. Other columns join the `reasons`."""
    candidates = [column for column in range(len(table.header)) if column not in reasons]
    columns, values = Columns(table, candidates, args), {}
    for column in candidates:
        found = columns.read(column, column in named)
        if not isinstance(found, str):
            values[column] = found
        elif column in named:
            raise ValueError(f"column {quoted(table.names[column])} is {found}: leave it out")
        else:
            reasons[column] = found
    _require_columns(table, reasons)
    if table.dialect and not table.dialect.has_header and not named:
        doubt_unnamed(table, values, reasons, args)
    if any(found.dtype != float for found in values.values()):
        matrix = np.stack(list(values.values()), axis=1, dtype=EXACT_MIXTURE)
    else:
        matrix = pl.DataFrame(list(values.values()), orient="col").to_numpy(order="c")
    extremes = np.array([columns.ranges[column] for column in values], matrix.dtype).T
    return matrix, extremes, columns.totals


def _require_columns(table: Table, reasons: dict[int, str]) -> None:
    if len(reasons) == len(table.header):
        why = listed([f"{quoted(table.names[i])} is {reasons[i]}" for i in sorted(reasons)], 6)
        cures = "--columns" + ", --separator, --header or --encoding" * bool(table.dialect)
        raise ValueError(f"no column of measurements is left ({why}): see {cures}")


def _doubt_fills(data: Dataset, args: argparse.Namespace) -> None:
    allowed = numbers_given(args.not_na, ",")
    if len(allowed) < len(args.not_na or ()):
        raise UsageError("--not-na must be a number")
    if not (found := find_fill(data.values, data.extremes, allowed)):
        return
    at, columns = found
    row = data.table_row(at)
    number = data.values[at, columns[0]]
    cell = data.table.cell(row, data.used[columns[0]])
    cure = f"pass --na={shlex.quote(cell)}"
    for other in ordinary_in(data.values, data.extremes, number, columns)[:1]:
        cure = f"empty those cells (--na would take it from {quoted(data.names[other])} too)"
    raise ValueError(
        f"{data.table.place(row)}: {quoted(cell)} lies far from the other values of "
        f"{listed([quoted(data.names[column]) for column in columns], 4)}: {cure} if it marks "
        f"missing data, or pass --not-na={str(number).removesuffix('.0')} if it is a measurement"
    )


def _move_origin(data: Dataset) -> None:
    """Floats take the place of the values, and large integers keep their digits."""
    values = data.values
    try:
        with data.naming_places():
            data.origin = find_origin(values)
    except ValueError as error:
        raise ValueError(f"{str(error).partition('. ')[0]}: see --na and --exclude") from None
    data.extremes = less_origin(data.extremes, data.origin)
    if data.origin is not None or values.dtype == EXACT_MIXTURE:
        data.values = _copied(
            values, values.shape, float, lambda at: less_origin(values[at], data.origin)
        )


def prepare(
    table: Table, args: argparse.Namespace, label: int | None = None, labelled: Array | None = None
) -> Dataset:
    """`label` is a column to set aside, and `labelled` flags the rows that have a class."""
    named, reasons = _candidates(table, args, label)
    _require_columns(table, reasons)
    totals: list[int] = []
    extremes = None
    if is_array := not isinstance(table.cells, pl.DataFrame):
        values, na = np.asanyarray(table.cells), numbers_given(args.na)
        if len(na) < len(args.na or ()):
            raise UsageError("--na must be a number for an array")
    else:
        values, extremes, totals = _measurements(table, args, named, reasons)
        na = ()
    used = [column for column in range(len(table.header)) if column not in reasons]
    columns = used if is_array else list(range(len(used)))
    complete, missing = _gaps(table, values, columns, na)
    if not complete.any():
        worst = table.names[used[missing.argmax()]]
        raise ValueError(f"every row has a missing value, most often in {worst!r}: --exclude it")
    if labelled is not None and not (complete := complete & labelled).any():
        raise ValueError("no row has both a label and all its values")
    rows, shape = values, (int(complete.sum()), len(used))
    if shape != values.shape:
        rows = _copied(values, shape, values.dtype, lambda at: values[at][complete[at]][:, columns])
    if extremes is None or rows is not values:
        extremes = _extremes(rows)
    if totals:
        places = listed([table.place(row) for row in totals], 8)
        table.notes.append(f"The totals on {places} were left out.")
    missing -= len(totals)
    data = Dataset(table, used, reasons, missing, complete, totals, rows, rows, extremes)
    _doubt_fills(data, args)
    needs_zero = is_angular(args)
    if args.standardize or not needs_zero:
        _move_origin(data)
    data.rows = data.values
    if args.standardize:
        data.rows = _standardized(data.values, data.extremes, needs_zero)
    return data
