"""CSV and TSV files, as a table of each cell's own text.

polars reads a regular file. The csv module, which is slower but knows each record's line and
length, reads one with stray quotation marks, line breaks in cells or uneven rows.
"""

import argparse
import csv
import itertools
import re

import numpy as np
import polars as pl

from fastpr._core.checks import Array
from fastpr.cli._layout import LINE, Layout, find_layout, records
from fastpr.cli._table import Dialect, Table, counted, numbered, quoted

_BATCH_ROWS = 20_000


def _decoded(args: argparse.Namespace) -> str:
    encoding = args.encoding or "utf-8"
    try:
        return str(args.file.read_bytes(), encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding} text (byte {error.object[error.start]:#x}): name the "
            "file's encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _blanked(text: str, spans: list[range]) -> str:
    """The lines stay, empty, so that the others keep their numbers."""
    numbers, last = itertools.count(1), max(span[-1] for span in spans)

    def blank(line: re.Match[str]) -> str:
        number = next(numbers)
        return line[1] if any(number in span for span in spans) else line[0]

    text = LINE.sub(blank, text, min(last, len(text)))
    if last >= (beyond := next(numbers)):
        raise ValueError(f"--skip-lines names line {last}, and the file has {beyond - 1}")
    return text


def _read_regular(text: str, layout: Layout) -> tuple[pl.DataFrame, Array] | None:
    separator, width = layout.separator, len(layout.first.cells)
    start = next(itertools.islice(LINE.finditer(text), layout.start - 1, None)).start()
    body = bare = text[start:].encode()
    if b'"' in body:
        mark = re.escape(separator.encode())
        cell = rb'"(?<![^%b\n]")[^"\r\n]*(?:""[^"\r\n]*)*"(?![^%b\r\n])' % (mark, mark)
        bare = re.sub(cell, b"x", body)
    if b'"' in bare or (b"\r" in bare and re.search(rb"\r(?!\n)", bare)):
        return None
    schema = dict.fromkeys(numbered(width), pl.String)
    try:
        cells = pl.read_csv(body, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    lines = np.arange(cells.height) + layout.start
    # Only a row that starts with a gap can be blank, and only one that ends with a gap, short.
    if (cells.to_series().str.strip_chars().fill_null("") == "").any():
        is_filled = pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")
        kept = cells.select(is_filled).to_series()
        cells, lines = cells.filter(kept), lines[kept.to_numpy()]
    if cells.to_series(width - 1).has_nulls():
        marks = pl.Series(bare.split(b"\n")).gather(lines - layout.start).cast(pl.String)
        if (marks.str.count_matches(separator, literal=True) != width - 1).any():
            return None
    return cells, lines


def _read_any(text: str, layout: Layout) -> tuple[pl.DataFrame, Array]:
    width, parts, lines = len(layout.first.cells), [], []
    schema = dict.fromkeys(numbered(width), pl.String)
    found = records(text, layout.separator, layout.start)
    while batch := list(itertools.islice(found, _BATCH_ROWS)):
        for line, cells in batch:
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"line {line} ({quoted(layout.separator.join(cells))}) has "
                    f"{counted(len(cells), 'cell')}, and line {layout.start} has {width}: mend it, "
                    f"or pass --skip-lines {line}"
                )
            lines.append(line)
        parts.append(pl.DataFrame([cells[:width] for _, cells in batch], schema, orient="row"))
    return pl.concat(parts).select(pl.all().replace("", None)), np.array(lines)


def _empty_rows(text: str, separator: str, lines: Array) -> list[int]:
    """Lines such as ",,," below the first row: a spreadsheet's blank row, or one wholly missing."""
    is_even = lines[-1] - lines[0] + 1 == len(lines)
    if is_even and not text[-4096:].rstrip().endswith((separator, '""')):
        return []
    mark = re.escape(separator)
    is_empty = re.compile(rf'(?:{mark}|"")(?:{mark}|""| )*[\r\n]*').fullmatch
    found = [n for n, line in enumerate(LINE.finditer(text), 1) if is_empty(line[0])]
    return [n for n in found if n > lines[0] and separator != " "]


def read_text(args: argparse.Namespace) -> Table:
    text = _decoded(args)
    has_mark = text.startswith("\ufeff") or args.encoding not in (None, "utf-8")
    text = text.removeprefix("\ufeff")
    text = _blanked(text, args.skip_lines) if args.skip_lines else text
    csv.field_size_limit(2**31 - 1)
    layout = find_layout(text, args)
    cells, lines = _read_regular(text, layout) or _read_any(text, layout)
    notes = [
        f"Line {line} is above the table, and was skipped: {quoted(' '.join(title).strip())}."
        for line, title in layout.titles
    ]
    if empty := _empty_rows(text, layout.separator, lines):
        if args.keep_empty:
            lines = np.append(lines, empty)
            cells = pl.concat([cells, cells.clear(len(empty))])[lines.argsort()]
            lines = np.sort(lines)
        else:
            notes.append(
                f"{counted(len(empty), 'row')} of empty cells, from line {empty[0]}, taken as "
                "blank and left out. If they are rows of missing values, pass --keep-empty."
            )
    if layout.header:
        cells, lines = cells[1:], lines[1:]
    else:
        notes.append("The file has no header, so its columns are numbered.")
    line_end = "\r\n" if re.match(r"[^\n]*\r\n", text) else "\n"
    header = layout.header.cells if layout.header else cells.columns
    return Table(header, cells, Dialect(layout.separator, line_end, has_mark), lines, notes=notes)
