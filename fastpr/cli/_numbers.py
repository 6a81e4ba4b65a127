"""Numbers as people write them: decimal commas, thousands, currencies and missing values."""

import re
from collections.abc import Sequence

import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._table import quoted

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
_SAMPLE_CELLS = 50_000


def is_number_like(cell: str) -> bool:
    return bool(re.match(NUMBER_LIKE, cell.strip()))


def has_unit(cell: str) -> bool:
    return bool(re.match(WITH_UNIT, cell.strip()))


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


def decimal_mark(cells: pl.DataFrame, separator: str, lines: Array) -> str | None:
    """The mark that most cells need, in an even sample of the rows. None if none needs one."""
    step = 1 + cells.height * cells.width // _SAMPLE_CELLS
    sample = cells.gather_every(step)
    texts = pl.concat(sample.get_columns(), rechunk=True).str.strip_chars()
    texts = _without_unit(_normalized(texts))
    point, comma = _values(texts, "."), _values(texts, ",")
    points = (point.is_not_null() & comma.is_null()).sum()
    commas = (comma.is_not_null() & point.is_null()).sum()
    if points or commas:
        return "." if points >= commas else ","
    unclear = (point != comma) & point.is_finite()
    if separator != ";":  # only there is 1.234 as likely to be a thousand as not
        unclear &= texts.str.contains(",", literal=True)
    for at in unclear.arg_true()[:1]:
        raise ValueError(
            f"line {lines[at % sample.height * step]}: {quoted(texts[at])} is {point[at]:g} with "
            f"--decimal . and {comma[at]:g} with --decimal , so pass one of them"
        )
    return None
