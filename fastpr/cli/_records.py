"""Text cut into cells by polars, with the line and the length of each record.

polars pads a short record without a word, and takes any quotation mark for the start of a quoted
cell. So stray marks are quoted first, and lengths are counted if any record may be uneven.
"""

import contextlib
import functools
import itertools
import re
from typing import NamedTuple

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._arguments import SEPARATORS
from fastpr.cli._numbers import is_number_like

_LINE_END = r"\r{0,2}\n|\r"  # Python's csv module can double the CR on Windows.
LINE = re.compile(rf"(?!\Z)([^\r\n]*)({_LINE_END}|\Z)")
_CONTENT = r'[^"]*+(?:""[^"]*+)*+'  # of a quoted cell
_SAMPLE_CHARACTERS = 1 << 14


class Records(NamedTuple):
    text: str
    separator: str
    cells: pl.DataFrame  # each record, cut or padded to the usual width
    lines: Array  # where each starts
    widths: Array  # how many cells each had
    reaches: Array  # how many up to the last that holds anything, so 0 for a blank record

    def sources(self, rows: Array | list[int]) -> list[str]:
        """The first line of each of these records, as it was written."""
        found = list(itertools.islice(LINE.finditer(self.text), self.lines[rows].max(initial=0)))
        return [found[line - 1][1] for line in self.lines[rows]]


def _quoted_cell(separator: str, content: str = _CONTENT) -> str:
    """A pattern that begins with the mark itself, which makes the search for it fast."""
    edge = rf"{re.escape(separator)}\r\n"
    return rf'"(?<![^{edge}]"){content}"(?![^{edge}])'


def _mended(text: str, separator: str, is_strict: bool) -> str:
    """With stray quotation marks quoted, no padding around quoted cells, and no lone CR."""
    edge, padding = rf"{re.escape(separator)}\r\n", " *+" * (separator != " ")
    proper = rf'{padding}("{_CONTENT}"){padding}(?![^{edge}])'

    def mend(found: re.Match[str]) -> str:
        if is_strict and (found[2] or "").startswith('"'):
            line = len(LINE.findall(text, 0, found.end()))
            raise ValueError(
                f"line {line} has a quotation mark that does not close at the end of its cell: "
                f"mend it, or pass --skip-lines {line} if it is no row of the table"
            )
        return '"' + found[2].replace('"', '""') + '"' if found[2] else found[1] or "\n"

    stray = rf'([^"{edge}]*+"[^{edge}]*)'
    return re.sub(rf"(?<![^{edge}])(?:{proper}|{stray})|\r\r\n|\r(?!\n)", mend, text)


def _outline(text: str, separator: str) -> str:
    """A line for each record: a quoted cell becomes a letter, or a form feed if it is empty."""
    if '"' not in text:
        return text
    return re.sub(_quoted_cell(separator), "x", re.sub(_quoted_cell(separator, ""), "\f", text))


def _lengths(outline: str, separator: str) -> tuple[int, Array, Array]:
    """The later lines of numbers set the width. Separators that end them all make no column."""
    lines = pl.Series([outline.removesuffix("\n")]).str.split("\n")[0].str.strip_chars_end("\r")
    filled, mark = lines.str.strip_chars_end(f"{separator} \t\f\xa0"), f"\\x{ord(separator):02x}"
    widths = lines.str.count_matches(separator, literal=True).to_numpy() + 1
    reaches = ((filled.str.count_matches(separator, literal=True) + 1) * (filled != "")).to_numpy()
    has_number = lines.str.contains(rf"(^|{mark})[-+ .]*\d[\d.,]* *($|{mark})").to_numpy()
    typical = widths[has_number if has_number.any() else reaches > 0]
    counts = np.bincount(typical[len(typical) // 2 :], minlength=2)
    usual = len(counts) - 1 - counts[::-1].argmax()
    width = int(np.clip(reaches[widths >= usual].max(), 1, usual))
    return width, np.where(widths == usual, width, widths), reaches


def _parse(text: str, separator: str, is_strict: bool) -> Records:
    outline = _outline(text, separator)
    if '"' in outline or ("\r" in outline and re.search(r"\r(?!\n)", outline)):
        text = _mended(text, separator, is_strict)
        outline = _outline(text, separator)
    read = functools.partial(pl.read_csv, has_header=False, separator=separator, infer_schema=False)
    cells = pl.DataFrame([[""]])  # If these stay, their gap leads to the count below.
    # polars takes some texts that start with x for zlib streams, unless a byte-order mark is first.
    source = text.encode("utf-8-sig" if text.startswith("x") else "utf-8")
    with contextlib.suppress(pl.exceptions.PolarsError):  # some record is longer than the first
        cells = cells if text.startswith(("\r", "\n")) else read(source)
    widths = reaches = np.full(cells.height, cells.width)
    if (cells[:, -1].str.strip_chars().fill_null("") == "").any():
        width, widths, reaches = _lengths(outline, separator)
        first = separator.join(['""'] * width)  # polars takes the width from the first record
        cells = read(f"{first}\n{text}".encode(), truncate_ragged_lines=True)[1:]
    lines = np.arange(cells.height) + 1
    if len(outline) < len(text) and any(text.count(end) > outline.count(end) for end in "\r\n"):
        breaks = cells.select(pl.sum_horizontal(pl.all().str.count_matches(_LINE_END)))
        lines[1:] += breaks.to_series().cum_sum().to_numpy()[:-1]
    return Records(text, separator, cells, lines, widths, reaches)


def _is_even(records: Records) -> bool:
    """Apart from blank lines and titles. Rows that all have a gap, in differing places, are not."""
    gaps = np.array(records.cells.null_count().row(0)) - (records.reaches == 0).sum()
    count = np.count_nonzero(records.reaches)
    is_staggered = gaps[0] == 0 and gaps.max() < count and gaps.sum() >= count
    return np.unique(records.widths[records.reaches > 1]).size == 1 and not is_staggered


def read_records(text: str, separator: str, is_strict: bool = True) -> Records:
    """A run of spaces and tabs is one space. A run of tabs is one, if only that evens the rows.

    Unless `is_strict`, a cell whose quotation mark does not close is read as it stands.
    """
    records = _parse(text, separator, is_strict)
    has_runs = separator == " " and ("\t" in text or any(records.cells.null_count().row(0)))
    if not (has_runs or (separator in " \t" and not _is_even(records))):
        return records
    parts = re.split(f"({_quoted_cell(separator)})", text)
    bare = pl.Series(parts[::2]).str.replace_all(f"[{separator}\t]{{2,}}|\t", separator)
    parts[::2] = bare.str.replace_all(rf"{separator}?([\r\n]){separator}?", "$1")
    closed_up = "".join(parts).strip(separator)
    lined_up = records if closed_up == text else _parse(closed_up, separator, is_strict)
    return lined_up if separator == " " or _is_even(lined_up) else records


def _fit(sample: str, mark: str, decimal: str | None) -> tuple[int, ...]:
    """How well a separator cuts the later lines into even rows of numbers, if it does at all."""
    records = read_records(sample, mark, is_strict=False)
    later = np.array_split(np.flatnonzero(records.reaches)[::-1], 2)[0]
    rows = later[records.widths[later] == records.cells.width]
    cells = [cell.strip() for row in records.cells[rows].rows() for cell in row if cell]
    numbers = sum(map(is_number_like, cells))
    commas = [is_number_like(cell) and cell[-1] != "," for cell in cells if "," in cell]
    # With a space, one such comma in a row is as likely to end a name, as in "Room 12,5".
    least = len(rows) if mark == " " and decimal != "," else 0
    explains_commas = mark != "," and all(commas) and len(commas) > least
    has_columns = records.cells.width > 1 or (explains_commas and decimal == ",")
    fits = numbers > 0 and has_columns and 4 * len(rows) >= len(later)
    closes_quotes = not any(cell.startswith('"') for cell in cells)
    return (closes_quotes, explains_commas, mark != " ", numbers) if fits else ()


def find_separator(text: str, decimal: str | None) -> str:
    """The comma loses a tie, and wherever it can be a decimal mark. Spaces are a last resort.

    The middle of the file proposes it, away from titles and notes. Every row must then agree.
    """
    start = text.rfind("\n", 0, max(0, len(text) // 2 - _SAMPLE_CHARACTERS)) + 1
    stop = text.find("\n", len(text) // 2 + _SAMPLE_CHARACTERS)
    sample = text[start:stop] if stop >= 0 else text[start:]
    marks = [mark for mark in SEPARATORS.values() if mark in sample + ";"]
    fits = {mark: fit for mark in marks if (fit := _fit(sample, mark, decimal))}
    if "\t" in fits:  # Spaces fit too, but may cut cells of text.
        fits.pop(" ", None)
    return max(fits, key=fits.__getitem__, default=max(",;\t", key=sample.count))
