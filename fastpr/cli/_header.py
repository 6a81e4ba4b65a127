"""Which of a text file's records names its columns."""

import re

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._numbers import kinds
from fastpr.cli._records import Records

_HEAD_RECORDS, _HEAD_CELLS = 200, 100_000
_LEAST_COMPARED = 8  # cells. Fewer may differ from the first line's by chance.


def _may_be_names(texts: pl.DataFrame, has_text: bool) -> bool:
    """Whether the first of these rows of numbers is unlike the others, as column names are."""
    plain = texts.select(pl.all().str.replace(",", "."))
    values = plain.cast(pl.Float64, strict=False).to_numpy()
    places = plain.select(pl.all().str.extract(r"(\.\d+)").fill_null("").str.len_chars()).to_numpy()
    width, steps = texts.width, np.diff(values)
    is_whole, rises = places.sum(axis=1) == 0, (steps > 0).sum(axis=1) == width - 1
    are_years = is_whole & ((values >= 1800) & (values <= 2100)).all(axis=1) & steps.any(axis=1)
    are_positions = is_whole & rises & (steps == steps[:, :1]).all(axis=1)
    are_positions &= width > 2 or (width == 2 and values[0].tolist() == [0, 1])
    if any(sign[0] and not sign[1:3].any() for sign in (are_years, are_positions)):
        return True
    if rises[0] and not rises[1 : 3 if width >= 8 else None].any() and width > 4 - 2 * has_text:
        return True
    if is_whole[0] and not is_whole[1:].any() and has_text and width > 1:
        return True
    if values[1:].size < _LEAST_COMPARED or len(set(values[0])) < width:
        return False
    low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
    is_far = (values[0] < 2 * low - high) | (values[0] > 2 * high - low)
    is_shorter = places[0] < np.where(np.isnan(values[1:]), np.inf, places[1:]).min(axis=0)
    return bool((is_far & (len(values) > _LEAST_COMPARED) | is_shorter).mean() > 2 / 3)


def find_header(records: Records, rows: Array, na: list[str]) -> tuple[int | None, bool]:
    """Of these even `rows`, the fullest above the data that has words where they have numbers.

    With none, the second result is whether the first row may be a header all the same.
    """
    width, count = records.cells.width, min(_HEAD_RECORDS, 10 + _HEAD_CELLS // records.cells.width)
    rows = np.append(rows[:count], rows[count :: 1 + len(rows) // count])
    texts = records.cells[rows].select(pl.all().str.strip_chars().fill_null(""))
    numbers, words = kinds(texts, na)
    is_numeric = numbers[len(rows) // 2 :].sum(axis=0) > words[len(rows) // 2 :].sum(axis=0)
    distinct = np.array([len(set(cells) - {""}) for cells in texts[:count].rows()])
    if not is_numeric.any():
        return rows[distinct[:10].argmax()], False
    measures = texts[:, np.flatnonzero(is_numeric).tolist()]
    n_numbers, n_words = (flags[:count, is_numeric].sum(axis=1) for flags in (numbers, words))
    n_filled = (texts[:count] != "").sum_horizontal().to_numpy()
    # With fewer cells, a line of numbers may be a detail above the table, such as a date.
    is_row = (n_numbers > 0) & (n_words == 0) & (n_filled >= min(width, 3))
    is_named = (n_words > n_numbers) & ~np.logical_or.accumulate(is_row)
    if measures.width == 1:
        is_named &= ~measures.to_series()[:count].str.contains(r"^\d").to_numpy()
    # A later one may be a row with stray words, which must not be skipped.
    is_full = is_named & (n_filled >= max(2, width - 1)) & (n_words == measures.width)
    if is_named.any():
        return rows[(is_full if is_full.any() else is_named * distinct).argmax()], False
    quotes = [len(re.findall(r'"[-\d.,]+"', line)) for line in records.sources(rows[:2])]
    is_marked = quotes[0] >= measures.width > quotes[-1] + 1
    has_corner = (texts.to_series() == "").arg_true().to_list() == [0] and n_filled[0] == width - 1
    with np.errstate(all="ignore"):
        stands_out = len(rows) > 1 and _may_be_names(measures, measures.width < width)
    return None, bool(n_words[0] or is_marked or (has_corner and width > 2) or stands_out)


def has_row_names(records: Records, above: int, rows: Array) -> bool | None:
    """Whether a line names every column of the `rows` but the first, as R writes. None is maybe."""
    width, names = records.cells.width, records.cells.to_series().gather(rows)
    if not (records.widths[above] == records.reaches[above] == width - 1):
        return False
    header, line = records.sources([above, rows[0]])
    if header.startswith('"') and line.startswith('"'):
        return True if names.is_unique().all() else None
    if width < 3 or header.startswith("#") or names.str.contains(r"^-?\d*[.,]\d+$").any():
        return False
    # The extra cell may also come from a decimal comma, or from a separator that ends each row.
    has_no_comma = records.separator != "," or "." in line
    is_filled = (records.reaches[rows] == width).mean() > 0.5
    return True if names.is_unique().all() and has_no_comma and is_filled else None
