"""Numbers as people write them: decimal commas, thousands, currencies and missing values."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._table import Table, quoted

NO_CLASS = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n", "?"]
# These others can be the names of classes.
MISSING = [*NO_CLASS, "-nan", "none", "n.a.", "missing", ".", "..", "-", "--", "\u2013", "\u2014"]
_UNIT = "[%$€£¥₹]"
_GAP = "[ '\u2019]"
# Whatever a reader would take for a number, whether or not its value is clear.
NUMBER_LIKE = (
    rf"^[-+\u2212(<>~]?{_UNIT}?\s?[-+\u2212]?[.,]?\d+(?:(?:[,\s'\u2019]\d{{3}})+|(?:\.\d{{3}})+)?"
    rf"(?:[.,]\d*)?(?:[eE][-+]?\d+)?\s?{_UNIT}?[-)]?$"
)
_SUFFIX = r"(?:[^\W\d_]|°)(?:[^\W\d_]|/){0,4}[23]?"  # such as kg or km/h
# With no space, other letters are as likely a multiplier or part of a code, as in 5k and 12A.
_ATTACHED = r"(?:[mck]?m|[mk]?g|m?[lLs]|min|h|px|[kM]?Hz|°[CF]?)"
WITH_UNIT = rf"^[-+]?[\d.,]*\d(?:\s{_SUFFIX}|{_ATTACHED})$"
_AFFIX = rf"{_UNIT}|\s{_SUFFIX}$|{_ATTACHED}$"
DAY = r"(?i)^\s*\d\d?\s(jan|feb|mar(ch)?|apr(il)?|may|june?|july?|aug|sept?|oct|nov|dec)\s*$"
_HEAD_CELLS = 20_000


def is_number_like(cell: str) -> bool:
    return bool(re.match(NUMBER_LIKE, cell.strip()))


def kinds(texts: pl.DataFrame, na: list[str]) -> tuple[Array, Array]:
    """Flags of the numbers and of the words. A unit makes a word, unless its column has units."""
    gaps = [*MISSING, *(word.strip().lower() for word in na)]
    cells = pl.concat(texts.get_columns(), rechunk=True).str.strip_chars().fill_null("")
    tests = [cells.str.contains(NUMBER_LIKE), cells.str.contains(WITH_UNIT)]
    tests.append(cells.str.to_lowercase().is_in(gaps))
    numbers, units, missing = (test.to_numpy().reshape(texts.width, -1).T for test in tests)
    numbers = numbers | (units & (units[len(units) // 2 :].mean(axis=0) > 0.5))
    return numbers & ~missing, ~(numbers | missing)


def tidied(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Without padding, and with null for the spellings of a missing value."""
    cell, words = pl.first().str.strip_chars(), [word.strip().lower() for word in missing]
    return (
        cells.to_frame()
        .select(pl.when(~cell.str.to_lowercase().is_in(words)).then(cell))
        .to_series()
    )


def _normalized(cells: pl.Series) -> pl.Series:
    marked = cells.str.replace(r"(\d)(\p{No})", "${1}^${2}")  # NFKC would turn 10² into 102
    return marked.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)


def _without_unit(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_AFFIX, "").str.strip_chars()


def unit_of(cells: pl.Series) -> str | None:
    """That of the first cell."""
    return _normalized(cells.drop_nulls()[:1]).str.extract(_AFFIX, 0).str.strip_chars().first()  # type: ignore[return-value]


def _values(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Null where a cell is not a number. With no known `decimal`, no comma is understood."""
    group = {".": f"(?:,|{_GAP})", ",": rf"(?:\.|{_GAP})", None: _GAP}[decimal]
    grouped = rf"^[-+]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal or '.'}]\d*)?$"
    cell = pl.first()
    text = pl.when(cell.str.contains(grouped)).then(cell.str.replace_all(group, "")).otherwise(cell)
    if decimal == ",":
        text = text.str.replace(".", "x", literal=True).str.replace(",", ".", literal=True)
    return cells.to_frame().select(text.cast(pl.Float64, strict=False)).to_series()


def plain_values(cells: pl.DataFrame, decimal: str | None) -> pl.DataFrame:
    """All the columns at once, with null for each cell that needs `careful_values`."""
    text = pl.col(pl.String)
    if decimal == ",":
        cells = cells.with_columns(text.str.replace_many([".", ","], ["x", "."]))
    return cells.with_columns(text.cast(pl.Float64, strict=False))


def careful_values(cells: pl.Series, decimal: str | None, is_whole: bool = True) -> pl.Series:
    """A unit such as $, % or kg is dropped only if the whole column has it: 5% is not 5."""
    cells = _normalized(cells)
    units = cells.drop_nulls().str.extract(_AFFIX, 0).str.strip_chars()
    is_shared = is_whole and units.n_unique() == 1 and not units.has_nulls()
    return _values(_without_unit(cells) if is_shared else cells, decimal)


def _readings(cells: pl.Series) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The distinct cells that have a mark, and their values with a decimal point and comma."""
    marked = cells.filter(cells.str.contains("[.,]")).unique(maintain_order=True)
    texts = _without_unit(_normalized(marked.str.strip_chars()))
    return marked, _values(texts, "."), _values(texts, ",")


def _needed_mark(cells: pl.DataFrame) -> str | None:
    """The mark that more of the cells need, if any needs one."""
    _, point, comma = _readings(pl.concat(cells.get_columns(), rechunk=True))
    points = (point.is_not_null() & comma.is_null()).sum()
    commas = (comma.is_not_null() & point.is_null()).sum()
    return None if not (points or commas) else "." if points >= commas else ","


def decimal_mark(cells: pl.DataFrame, table: Table, na: list[str]) -> str | None:
    """The file's mark, or None if it makes no difference. Raises ValueError if it is unclear.

    The first rows can settle it, because a later cell that needs the other mark is an error.
    Columns of text have no say.
    """
    count = 10 + _HEAD_CELLS // cells.width
    numbers, words = kinds(cells.gather_every(1 + cells.height // count), na)
    cells = cells[:, np.flatnonzero(numbers.sum(axis=0) >= words.sum(axis=0)).tolist()]
    mark = _needed_mark(cells.head(count)) if cells.width else "."
    if mark or not (table.dialect and table.dialect.may_group):
        return mark
    separator = table.dialect.separator if len(table.header) > 1 else None
    # 1.234 may be a thousand where semicolons separate, or beside numbers with no decimals.
    points_may_group = separator != ","
    has_point = pl.all().str.contains(".", literal=True)
    is_doubtful = pl.all().str.contains(r",\d").any()
    if points_may_group:
        is_doubtful |= has_point.any() & (~has_point.all() | (separator == ";"))
    doubtful = cells[:, np.flatnonzero(cells.select(is_doubtful).row(0)).tolist()]
    if doubtful.width and (mark := _needed_mark(cells)):
        return mark
    for column in doubtful:
        texts, point, comma = _readings(column)
        is_mixed = points_may_group and column.str.contains(r"^[^\d.,]*\d+[^\d.,]*$").any()
        is_unclear = texts.str.contains(",") | (is_mixed or separator == ";")
        for at in (is_unclear & (point != comma) & point.is_finite()).arg_true()[:1]:
            raise ValueError(
                f"{table.place((column == texts[at]).arg_true()[0])}: {quoted(texts[at])} is "
                f"{point[at]:.15g} with --decimal . and {comma[at]:.15g} with --decimal , so pass "
                "one of them"
            )
    return None
