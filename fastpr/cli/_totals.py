"""Rows that sum up other rows, by what they say and by what they add up to."""

import itertools
from collections.abc import Iterator

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._table import Table, listed, quoted, spans

_SUBTOTAL = r"(?i)\b(sub|sous|grand)[- ]?tota(l|ls|le|les|ux)\b|zwischensumme"
_SUMMARY = (
    r"total(s|e|t|es)?|(sub)?totaal|sum(me|m?a)?|(ins)?gesamt(summe)?|teilsumme|итого|[合小][計计]"
    r"|(over)?all|average|mean|avg"
)
_NAMES_SUMMARY = rf"(?i)^\W*({_SUMMARY})\b\W*(\(.*\))?$"
_TOTAL = r"^\W*(Totals?|TOTALS?)\W*$"  # in lower case it is as likely one word of many
_LEAST_ADDED = 5  # rows. Fewer may add up by chance.
_CHECKED_COLUMNS = 8
_MEAN_BLUR = 0.01  # of the standard deviation, for a mean that was rounded


def _words(texts: list[pl.Series]) -> pl.DataFrame:
    """The cells that may name a summary, with their rows and whether they alone settle it."""
    parts = [pl.DataFrame(schema={"row": pl.UInt32, "word": pl.String, "is_sure": pl.Boolean})]
    word, pattern = pl.col("word"), rf"{_SUBTOTAL}|\btotals?\b|{_NAMES_SUMMARY}"
    for cells in texts:
        if len(rows := cells.str.contains(pattern).arg_true()):
            is_late = (pl.col("row") >= len(cells) - 2) & word.str.contains(_NAMES_SUMMARY)
            is_lone = (word.str.contains(_TOTAL) | is_late) & word.is_unique()
            found = pl.DataFrame({"row": rows.cast(pl.UInt32), "word": cells.gather(rows)})
            parts.append(found.with_columns(is_sure=word.str.contains(_SUBTOTAL) | is_lone))
    return pl.concat(parts).sort("row")


def _is_sum(totals: Array, sums: Array) -> Array:
    return (totals != 0) & (np.abs(sums - totals) < 1e-3 * np.abs(totals))


def _add_up(values: Array, rows: Array) -> bool:
    """Whether these rows hold the sums or the means of the runs of rows above them, or below."""
    is_added = np.isfinite(values)
    is_added[rows] = False
    runs = np.searchsorted(rows, np.flatnonzero(is_added))
    sizes = np.bincount(runs, minlength=len(rows) + 1)
    sums = np.where(sizes > 1, np.bincount(runs, values[is_added], len(sizes)), np.nan)
    # A row can be near a mean by chance, so several rows must all be.
    reach = _MEAN_BLUR * values[is_added].std() if len(runs) and len(rows) > 1 else 0
    return any(
        _is_sum(values[rows], sums[side]).mean() > 0.5
        or (np.abs(values[rows] - (sums / sizes)[side]) < reach).all()
        for side in (slice(-1), slice(1, None))
    )


def _unnamed_totals(texts: list[pl.Series], columns: list[Array]) -> list[int]:
    """The rows with a gap in a column of words, if they add up in all of several columns."""
    for cells in texts if len(columns) > 1 else ():
        rows = cells.is_null().arg_true().to_numpy()
        if 0 < 2 * len(rows) < len(cells) and all(_add_up(column, rows) for column in columns):
            return [int(row) for row in rows]
    return []


def _question(table: Table, rows: list[int], sign: str) -> ValueError:
    assert table.lines is not None
    lines = table.lines[rows]
    others = f", as may {listed([f'line {line}' for line in lines[1:]], 5)}" * (len(rows) > 1)
    skip = f" (--skip-lines {spans(lines)} drops them from the output too)" * (1 < len(rows) < 9)
    return ValueError(
        f"line {lines[0]} {sign} and may be a total{others}: pass --totals to leave totals out"
        f"{skip}, or --no-totals if they are rows like the others"
    )


def find_totals(
    table: Table, texts: list[pl.Series], values: Iterator[Array], is_told: bool | None
) -> list[int]:
    """The rows of totals, from a text file's columns of words and of numbers.

    Unless the user `is_told` that there are totals, only a last row that both says so and adds up
    is taken for one. Any other sign raises ValueError.
    """
    last = len(table.cells) - 1
    if last < 2:
        return [last] if is_told else []
    words, columns = _words(texts), list(itertools.islice(values, _CHECKED_COLUMNS))
    rows = np.unique(words["row"].to_numpy())
    with np.errstate(all="ignore"):
        if not (len(rows) and any(_add_up(column, rows) for column in columns)):
            words = words.filter("is_sure")
        named = sorted(set(words["row"].to_list()))
        known = named or _unnamed_totals(texts, columns)
        is_added = np.ones(last + 1, bool)
        is_added[[*known, last]] = False
        sums = [
            _is_sum(column[last], np.sum(column, where=is_added & np.isfinite(column)))
            for column in columns
            if np.isfinite(column[last]) and column[last]
        ]
    is_bare = 2 * sum(sums) > max(len(sums), 2) and last >= _LEAST_ADDED
    totals = sorted({*known, last}) if is_bare or (is_told and not known) else known
    if totals and not (is_told or (named == [last] and any(sums))):
        sign = f"has {quoted(words['word'][0])}" if named else "holds the sums of the rows above"
        raise _question(table, totals, sign)
    return totals
