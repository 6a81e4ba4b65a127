"""Which columns of a table hold measurements, and their values."""

import argparse
import re

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr._core.integers import EXACT_FLOAT64, EXACT_MIXTURE
from fastpr._core.nodata import is_nodata
from fastpr.cli._fills import numbers_given
from fastpr.cli._numbers import (
    DAY,
    MISSING,
    NUMBER_LIKE,
    WITH_UNIT,
    careful_values,
    decimal_mark,
    is_number_like,
    plain_values,
    tidied,
    unit_of,
)
from fastpr.cli._table import Table, quoted
from fastpr.cli._totals import find_totals

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uid|key|code|zip|zipcode|postcode|phone|index_level_\d+__)$|^id[\W_]"
    r"|^(index|idx|row|rowid|rownames?|(?-i:[Nn]o)|nr|#|unnamed: \d+)\.?$"
    r"|(row|sample|serial|record|case|account|order)[\W_]?(number|num|no)\.?$)|[a-z]I[dD]$"
)
_DATE = re.compile(r"(?i:(^|[\W_])(date|datum)$|^date[\W_]|^day$)|[a-z]Date$")
_CALENDAR = re.compile(  # whose parts are padded with zeros, as codes are
    r"(?i:(^|[\W_])(year|month|week|day|hour|minute|second|yy|mm?|dd|hh|ss|yr|mo|hr|min|sec|doy)s?"
    r"($|[\W_]))|[a-z](Month|Week|Day|Hour|Minute|Second)$"
)
_FIRST_DAY, _LAST_DAY = 18_264, 73_051  # the years 1950 and 2100, as spreadsheets count days
LEAST_COUNTED = 5  # rows. Fewer may count up by chance.
_LEAST_LONG = 1e15  # No count or measurement is usually written with 16 digits.
_HEAD_ROWS = 100  # enough to see that a column is not whole, or that it has numbers


def _stray_error(table: Table, column: int, cells: pl.Series, strays: pl.Series) -> ValueError:
    """It offers only cures that lose no measurement without saying so."""
    row, others = strays[0], f" (and {len(strays) - 1:,} more)" * (len(strays) > 1)
    cell, name = str(cells[row]), table.names[column]
    cures = [f"--exclude={name!r}"]
    if table.dialect and len(words := cell.split()) > 1 and all(map(is_number_like, words)):
        cures.insert(0, "--separator space if spaces part the cells too")
    elif cell[0] in "<>" or not re.match(f"{NUMBER_LIKE}|{WITH_UNIT}", cell) or "e" in cell.lower():
        cures.insert(0, f"--na={cell[:200]!r} if it is a missing value")
    if table.lines is not None:
        leading = int((strays == cells.is_not_null().arg_true()[: len(strays)]).sum())
        last = strays[max(0, leading - 1)]  # the rows may start below this one
        if re.fullmatch(r"[-+]?\d[\d.,]*", cell):
            cures.insert(0, "--decimal if the whole file has another decimal mark")
        elif not any(is_number_like(text) for text in table.frame().row(last) if text):
            line = table.lines[last]
            cures.insert(0, f"--skip-lines {table.lines[row]} if it is no row of the table")
            if leading and table.lines[0] > 1:
                cures.insert(1, f"--skip-lines 1-{line - 1} if line {line} is the header")
    return ValueError(
        f"{table.place(row)}: {quoted(cell)} in column {quoted(name)} is not a finite number"
        f"{others}. Mend it, or pass {', or '.join(cures)}"
    )


def _integers(cells: pl.Series) -> pl.Series:
    """The digits of those large numbers that are stored or written as integers, and else null."""
    if cells.dtype.is_float():
        return pl.Series(dtype=pl.String).clear(len(cells))
    texts = cells.cast(pl.String)
    digits = texts.str.extract(r"^([-+]?(?:\d+|\d{1,3}(?:\D\d{3}){5,}))(?:[.,]0*)?$")
    return digits.str.replace_all(r"[^-\d]", "")


def _exact(cells: pl.Series, values: Array) -> Array:
    """The values, in a wider type if float64 has rounded some integers."""
    rows = np.flatnonzero((np.abs(values) >= EXACT_FLOAT64) & (np.abs(values) <= 2.0**64))
    digits = _integers(cells.gather(rows))
    for dtype in pl.Int64, pl.UInt64:
        integers = digits.cast(dtype, strict=False)
        if integers.count():
            values = values.astype(EXACT_MIXTURE)
            values[rows[integers.is_not_null().to_numpy()]] = integers.drop_nulls().to_numpy()
    return values


def _range(values: Array) -> tuple[float, float]:
    """Of those that are not missing, or NaN if all are."""
    return np.fmin.reduce(values), np.fmax.reduce(values)


def _is_whole(values: Array) -> bool:
    floats = values.astype(float, copy=False)
    return not (np.floor(floats) < floats).any()


class Columns:
    """Reads the columns that may be used. The rows of `totals` are missing in each."""

    def __init__(self, table: Table, candidates: list[int], args: argparse.Namespace) -> None:
        self.table, self.args, self.cells = table, args, table.frame()
        self.decimal, some = args.decimal, self.cells[:, candidates]
        if table.dialect and not self.decimal:
            self.decimal = decimal_mark(some, table, args.na or [])
        plain = plain_values(some, self.decimal).rechunk()  # so that NumPy needs no copies
        self.plain = dict(zip(candidates, plain, strict=True))
        self.ranges: dict[int, tuple[float, float]] = {}  # of the columns that were read
        self.gaps = numbers_given(args.na, self.decimal)
        self.totals: list[int] = []
        if table.dialect and args.totals is not False:
            self.totals = self._find_totals()

    def _find_totals(self) -> list[int]:
        """Only a column with a cell that is no plain number can say "Total"."""
        texts = [
            cells
            for column, cells in enumerate(self.cells)
            if column not in self.plain or self.plain[column].null_count() > cells.null_count()
        ]
        numeric = (
            column
            for column, plain in self.plain.items()
            if plain.count() or self._parsed(column, _HEAD_ROWS)[1].count()
        )
        values = (self._parsed(column)[1].to_numpy() for column in numeric)
        return find_totals(self.table, texts, values, self.args.totals)

    def _parsed(self, column: int, n_rows: int | None = None) -> tuple[pl.Series, pl.Series]:
        """The cells, with null for those that are missing, and their values."""
        cells, values = self.cells.to_series(column)[:n_rows], self.plain[column][:n_rows]
        if cells.dtype != pl.String:
            return cells, values.cast(pl.Float64)
        if self.totals:
            cells, values = (part.clone().scatter(self.totals, None) for part in (cells, values))
        if values.null_count() > cells.null_count():
            rows = (values.is_null() & cells.is_not_null()).arg_true()
            odd = tidied(cells.gather(rows), [*MISSING, *(self.args.na or ())])
            careful = careful_values(odd, self.decimal, not values.is_finite().any())
            values = values.clone().scatter(rows, careful)
            cells = cells.clone().scatter(rows, odd)
        return cells, values

    def _values(self, column: int, cells: pl.Series, parsed: pl.Series) -> Array:
        """With all their digits, and NaN for those in --na. Their range is noted."""
        values = plain = parsed.to_numpy()
        low, high = _range(plain)
        if max(-low, high) >= EXACT_FLOAT64:
            values = _exact(cells, values)
        if self.gaps:
            values = np.where(is_nodata(values, self.gaps), np.nan, values)
        self.ranges[column] = (low, high) if values is plain else _range(values)
        return values

    def read(self, column: int, is_named: bool) -> Array | str:
        """The values, with NaN where missing, or else the reason to leave the column out."""
        kind = self.cells.to_series(column).dtype
        if not (kind == pl.String or kind.is_numeric() or (is_named and kind == pl.Boolean)):
            return "text" if kind in (pl.Categorical, pl.Enum) else f"of type {kind.base_type()}"
        cells, parsed = self._parsed(column)
        first = cells.drop_nulls()[:1].cast(pl.String)
        if first.str.contains(DAY).any() and cells.str.contains(DAY).all():
            return "dates"
        values = self._values(column, cells, parsed)
        low, high = self.ranges[column]
        if not is_named and low <= high and _is_whole(values[:_HEAD_ROWS]):
            known = values[values == values]
            reason = self._role(column, cells, known, max(-low, high))
            if reason and _is_whole(known):
                return reason
        if np.inf in (-low, high) or parsed.null_count() > cells.null_count():
            is_infinite = np.abs(values) == np.inf
            strays = ((parsed.is_null() & cells.is_not_null()) | pl.Series(is_infinite)).arg_true()
            texts = cells.gather(strays).cast(pl.String).str.strip_chars()
            count = np.count_nonzero(np.abs(values) < np.inf)
            count += int(texts.str.contains(f"{NUMBER_LIKE}|{WITH_UNIT}").sum())
            if is_named or 2 * count >= cells.count():
                raise _stray_error(self.table, column, cells, strays)
            return f"text, apart from {count:,} of its cells" if count else "text"
        if not low <= high:
            return "empty"
        if kind == pl.String and (unit := unit_of(first)):
            name = quoted(self.table.names[column])
            self.table.notes.append(f"The unit {quoted(unit)} was dropped from {name}.")
        return "constant" if not is_named and low == high else values

    def _role(self, column: int, cells: pl.Series, known: Array, largest: float) -> str | None:
        """Why whole numbers are not measurements, if they are not. Cheap tests come first."""
        name, count = self.table.header[column].strip(), len(known)
        if re.fullmatch(r"cluster(_\d+)?", name):
            return "an earlier clustering"
        if _DATE.search(name) and known.min() >= _FIRST_DAY and largest <= _LAST_DAY:
            return "dates"
        if LEAST_COUNTED <= count == known[-1] - known[0] + 1 and (np.diff(known) == 1).all():
            return "a row number"
        if _IDENTIFIER.search(name) or (not (name or column) and len(np.unique(known)) == count):
            return "an identifier"
        is_long = largest >= _LEAST_LONG and (np.abs(known) >= _LEAST_LONG).mean() > 0.5
        if is_long and 2 * _integers(cells).count() > count:
            return "an identifier"
        if cells.dtype == pl.String and not _CALENDAR.search(name):
            from_zero = cells.filter(cells.str.starts_with("0") & (cells.str.len_bytes() > 1))
            if from_zero.str.contains(r"^0\d+$").any():
                return "an identifier"
        return None
