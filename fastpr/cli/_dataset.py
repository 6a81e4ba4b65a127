"""The rows and columns that a method sees, and the account of those that it does not.

An array is read in blocks, and a large copy goes to a temporary file, so neither fills memory.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fastpr._core.checks import Array, result_type
from fastpr.cli._arguments import UsageError
from fastpr.cli._columns import Columns, numeric_gaps
from fastpr.cli._table import Table, listed, quoted

_BLOCK_ITEMS = 1 << 18
_MOST_COPIED = 1 << 30  # bytes in memory


@dataclass
class Dataset:
    table: Table
    used: list[int]
    left_out: dict[int, str]  # with the reasons
    missing: Array  # each used column's count
    complete: Array  # flags of the table's rows that are in `rows`
    n_totals: int
    rows: Array
    # The table's values are rows * scale + origin.
    origin: Any = 0.0
    scale: Any = 1.0

    @property
    def names(self) -> list[str]:
        return [self.table.names[column] for column in self.used]


def blocks(values: Array) -> Iterator[slice]:
    size = max(1, _BLOCK_ITEMS // values.shape[1])
    return (slice(start, start + size) for start in range(0, len(values), size))


def _copied(
    values: Array, shape: tuple[int, int], dtype: Any, make: Callable[[slice], Array]
) -> Array:
    if shape[0] * shape[1] * np.dtype(dtype).itemsize <= _MOST_COPIED:
        out, start = np.empty(shape, dtype), 0
        for part in map(make, blocks(values)):
            out[start : start + len(part)] = part
            start += len(part)
        return out
    with tempfile.TemporaryFile() as file:
        file.writelines(part.astype(dtype).tobytes() for part in map(make, blocks(values)))
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)


def _standardize(data: Dataset) -> None:
    rows = data.rows
    low, high = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
    # Between -1 and 1 no square overflows, and no offset cancels digits.
    middle, reach = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)

    def unit(block: slice) -> Array:
        return (rows[block] - middle) / reach

    mean = sum(unit(block).sum(axis=0) for block in blocks(rows)) / len(rows)
    squares = sum(np.square(unit(block) - mean).sum(axis=0) for block in blocks(rows))
    spread = np.where(high > low, np.sqrt(squares / len(rows)), 1)
    data.rows = _copied(rows, rows.shape, result_type(rows), lambda at: (unit(at) - mean) / spread)
    data.origin, data.scale = middle + mean * reach, spread * reach


def _gaps(table: Table, values: Array, columns: list[int], na: list[float]) -> tuple[Array, Array]:
    """Flags of the complete rows, and each column's count of missing values."""
    complete, counts = np.ones(len(values), bool), np.zeros(len(columns), int)
    for block in blocks(values) if na or values.dtype.kind == "f" else ():
        part = values[block] if len(columns) == values.shape[1] else values[block][:, columns]
        gaps = ~np.isfinite(part)
        if not (na or gaps.any()):
            continue
        known = np.isnan(part)
        with np.errstate(over="ignore"):
            for value in na:
                known |= part == value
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
    if label is not None:
        reasons[label] = "the label"
    return sorted(named - reasons.keys()), reasons


def _measurements(
    table: Table, args: argparse.Namespace, named: list[int], reasons: dict[int, str]
) -> Array:
    """The values of a table's useful columns. The others are added to `reasons`."""
    candidates = [column for column in range(len(table.header)) if column not in reasons]
    columns, values = Columns(table, candidates, args), []
    for column in candidates:
        found = columns.read(column, column in named)
        if not isinstance(found, str):
            values.append(found)
        elif column in named:
            raise ValueError(f"column {quoted(table.names[column])} is {found}: leave it out")
        else:
            reasons[column] = found
    _require_columns(table, reasons)
    return pl.DataFrame(values, orient="col").to_numpy(order="c")


def _require_columns(table: Table, reasons: dict[int, str]) -> None:
    if len(reasons) == len(table.header):
        why = listed([f"{quoted(table.names[i])} is {reasons[i]}" for i in sorted(reasons)], 6)
        cures = "--columns" + ", --separator, --header or --encoding" * bool(table.dialect)
        raise ValueError(f"no column of measurements is left ({why}): see {cures}")


def prepare(
    table: Table, args: argparse.Namespace, label: int | None = None, labelled: Array | None = None
) -> Dataset:
    """`label` is a column to set aside, and `labelled` flags the rows that have a class."""
    named, reasons = _candidates(table, args, label)
    _require_columns(table, reasons)
    if is_array := not isinstance(table.cells, pl.DataFrame):
        values, na = np.asanyarray(table.cells), numeric_gaps(args)
        if len(na) < len(args.na or ()):
            raise UsageError("--na must be a number for an array")
    else:
        values, na = _measurements(table, args, named, reasons), []
    used = [column for column in range(len(table.header)) if column not in reasons]
    columns = used if is_array else list(range(len(used)))
    complete, missing = _gaps(table, values, columns, na)
    if not complete.any():
        worst = quoted(table.names[used[missing.argmax()]])
        raise ValueError(f"every row has a missing value, most often in {worst}: --exclude it")
    if labelled is not None and not (complete := complete & labelled[: len(values)]).any():
        raise ValueError("no row has both a label and all its values")
    rows, shape = values, (int(complete.sum()), len(used))
    if shape != values.shape:
        rows = _copied(values, shape, values.dtype, lambda at: values[at][complete[at]][:, columns])
    if n_totals := len(table.cells) - len(values):
        table.notes.append(f"The totals on {table.place(len(values))} were left out.")
    data = Dataset(table, used, reasons, missing, np.pad(complete, (0, n_totals)), n_totals, rows)
    if args.standardize:
        _standardize(data)
    return data
