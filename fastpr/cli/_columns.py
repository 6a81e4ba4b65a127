"""Which columns of a table hold measurements, and their values."""

import argparse
import contextlib
import re

import numpy as np
import polars as pl

from fastpr._core.checks import Array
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

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uid|key|code|zip|zipcode|postcode|phone|index_level_\d+__)$|^id[\W_]"
    r"|^(index|idx|row|rowid|rownames?|(?-i:[Nn]o)|nr|#|unnamed: \d+)\.?$"
    r"|(row|sample|serial|record|case|account|order)[\W_]?(number|num|no)\.?$)|[a-z]I[dD]$"
)
_TOTAL = re.compile(
    r"(?i)\W*((grand |sub-?)?total(s|e|t|es)?|sum(me|ma)?|gesamt|average|mean|avg|all)\b"
    r"\W*(\(.*\))?"
)
_LEAST_COUNTED = 5  # rows. Fewer may count up, or add up, by chance.
_CHECKED_ROWS = 1000


def numeric_gaps(args: argparse.Namespace, decimal: str | None = None) -> list[float]:
    """Those of --na that are numbers, so that -999 also stands for -999.0."""
    values = []
    for text in args.na or ():
        with contextlib.suppress(ValueError):
            values.append(float(text.replace(decimal or ".", ".")))
    return values


def _stray_error(table: Table, column: int, cells: pl.Series, strays: pl.Series) -> ValueError:
    row, others = strays[0], f" (and {len(strays) - 1:,} more)" * (len(strays) > 1)
    cell, name = str(cells[row]), table.names[column]
    cures = [f"--na={quoted(cell)} if it is a missing value", f"--exclude {quoted(name)}"]
    if table.lines is not None:
        cures.insert(1, f"--skip-lines {table.lines[row]}")
        if re.fullmatch(r"[-+]?[\d.]+,[\d.,]+|[-+]?\d+\.\d+", cell):
            cures.insert(0, "--decimal")
        elif not row and table.lines[0] > 1:  # the rows may start further down
            leading = int((strays == pl.int_range(len(strays), eager=True)).sum())
            last = table.lines[leading - 1]
            if not any(is_number_like(text) for text in table.frame().row(leading - 1) if text):
                cures.insert(0, f"--skip-lines 1-{last - 1} if line {last} is the header")
    return ValueError(
        f"{table.place(row)}: {quoted(cell)} in column {quoted(name)} is not a finite number"
        f"{others}. Mend it, or pass {', '.join(cures[:-1])} or {cures[-1]}"
    )


class Columns:
    """Reads the columns that may be used. A row of totals is not among `n_rows`."""

    def __init__(self, table: Table, candidates: list[int], args: argparse.Namespace) -> None:
        self.table, self.args, self.cells = table, args, table.frame()
        self.decimal, some = args.decimal, self.cells[:, candidates]
        if table.dialect and table.lines is not None and not self.decimal:
            self.decimal = decimal_mark(some, table.dialect.separator, table.lines)
        self.plain = dict(zip(candidates, plain_values(some, self.decimal), strict=True))
        self.gaps = numeric_gaps(args, self.decimal)
        self.n_rows = self.cells.height - self._has_totals()

    def _parsed(self, column: int, n_rows: int) -> tuple[pl.Series, pl.Series]:
        """The cells, with null for those that are missing, and their values."""
        cells, values = self.cells.to_series(column)[:n_rows], self.plain[column][:n_rows]
        if cells.dtype != pl.String:
            return cells, values.cast(pl.Float64)
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        if len(rows):
            odd = tidied(cells.gather(rows), [*MISSING, *(self.args.na or ())])
            careful = careful_values(odd, self.decimal, not values.is_finite().any())
            values = values.clone().scatter(rows, careful)
            cells = cells.clone().scatter(rows, odd)
        return cells, values

    def _adds_up(self) -> list[bool]:
        """For each column whose last cell is a number other than 0, whether it is the sum."""
        found = []
        for column in self.plain:
            last = tidied(self.cells.to_series(column)[-1:], MISSING)
            if careful_values(last, self.decimal)[0]:
                values = self._parsed(column, self.cells.height)[1]
                total = values[:-1].fill_nan(None).sum()
                found.append(bool(values[-1] and abs(total / values[-1] - 1) < 1e-3))
            if len(found) >= 8:
                break
        return found

    def _total_words(self, row: int) -> list[str]:
        return [
            cell
            for column, cell in enumerate(self.cells.row(row))
            if cell and _TOTAL.fullmatch(cell) and (self.cells.to_series(column) == cell).sum() == 1
        ]

    def _has_totals(self) -> bool:
        lines = self.table.lines
        if self.args.totals is False or lines is None or self.cells.height < 3:
            return bool(self.args.totals)
        if above := self._total_words(-2):
            raise ValueError(
                f"line {lines[-2]} has {quoted(above[0])}, and is not the last: pass --skip-lines "
                f"{lines[-2]}-{lines[-1]} if those are summaries, or --no-totals"
            )
        if self.args.totals:
            return True
        words, sums = self._total_words(-1), self._adds_up()
        if words and any(sums):
            return True
        if words or (2 * sum(sums) > max(len(sums), 2) and self.cells.height > _LEAST_COUNTED):
            sign = f"has {quoted(words[0])}" if words else "holds the sums of the rows above"
            raise ValueError(
                f"{self.table.place(self.cells.height - 1)} {sign}: pass --totals to leave it out, "
                "or --no-totals if it is a row like the others"
            )
        return False

    def read(self, column: int, is_named: bool) -> Array | str:
        """The values, with NaN where missing, or else the reason to leave the column out."""
        kind = self.cells.to_series(column).dtype
        if not (kind == pl.String or kind.is_numeric() or (is_named and kind == pl.Boolean)):
            return "text" if kind in (pl.Categorical, pl.Enum) else f"of type {kind.base_type()}"
        cells, parsed = self._parsed(column, self.n_rows)
        if kind == pl.String and cells[:_CHECKED_ROWS].str.contains(DAY).mean() == 1:
            return "dates"
        values = parsed.to_numpy()
        if self.gaps:
            values = np.where(np.isin(values, self.gaps), np.nan, values)
        if not is_named and (reason := self._role(column, cells, values)):
            return reason
        strays = ((parsed.is_null() & cells.is_not_null()) | pl.Series(np.isinf(values))).arg_true()
        count = int(np.isfinite(values).sum())
        if len(strays):
            texts = cells.gather(strays).cast(pl.String).str.strip_chars()
            count += int(texts.str.contains(f"{NUMBER_LIKE}|{WITH_UNIT}").sum())
            if is_named or 2 * count >= len(cells) - cells.null_count():
                raise _stray_error(self.table, column, cells, strays)
            return f"text, apart from {count:,} of its cells" if count else "text"
        if not count:
            return "empty"
        if kind == pl.String and (unit := unit_of(cells[:_CHECKED_ROWS])):
            name = quoted(self.table.names[column])
            self.table.notes.append(f"The unit {quoted(unit)} was dropped from {name}.")
        return "constant" if not is_named and np.nanmin(values) == np.nanmax(values) else values

    def _role(self, column: int, cells: pl.Series, values: Array) -> str | None:
        """Why whole numbers are not measurements, if they are not."""
        name, some = self.table.header[column].strip(), values[:_CHECKED_ROWS]
        some = some[np.isfinite(some)]
        if not len(some) or (some != np.round(some)).any():
            return None
        if re.fullmatch(r"cluster(_\d+)?", name):
            return "an earlier clustering"
        if len(values) >= _LEAST_COUNTED and (values[1:] == values[:-1] + 1).all():
            return "a row number"
        is_index = not name and not column and len(np.unique(some)) == len(some)
        if _IDENTIFIER.search(name) or is_index:
            return "an identifier"
        if cells.dtype == pl.String:
            texts = cells[:_CHECKED_ROWS].drop_nulls().str.strip_chars()
            if texts.str.contains(r"^0\d{2,}$").any() or texts.str.contains(r"^\d{16,}$").all():
                return "an identifier"
        return None
