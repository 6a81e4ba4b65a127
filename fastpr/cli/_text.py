"""CSV and TSV files, as a table of each cell's own text."""

import argparse
import re

import numpy as np

from fastpr._core.checks import Array
from fastpr.cli._header import find_header, has_row_names
from fastpr.cli._numbers import is_number_like
from fastpr.cli._records import LINE, Records, find_separator, read_records
from fastpr.cli._table import Dialect, Table, counted, numbered, quoted, spans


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


def _blanked(text: str, skipped: list[range]) -> str:
    """The lines stay, empty, so that the others keep their numbers."""
    lines = LINE.findall(text)
    if (last := max(span[-1] for span in skipped)) > len(lines):
        raise ValueError(f"--skip-lines names line {last}, and the file has {len(lines)}")
    blank = {line - 1 for span in skipped for line in span}
    return "".join(end if at in blank else line + end for at, (line, end) in enumerate(lines))


def _uneven(records: Records, rows: Array, model: int, cures: list[str]) -> ValueError:
    odd, usual = records.sources([rows[0], model])
    is_single = min(records.widths[rows[0]], records.cells.width) == 1 and records.separator == ","
    if is_single and any("," in line and is_number_like(line) for line in (odd, usual)):
        cures = ["--separator semicolon --decimal , for one column", *cures[: int(rows[0] < model)]]
    return ValueError(
        f"line {records.lines[rows[0]]} ({quoted(odd)}) has "
        f"{counted(records.widths[rows[0]], 'cell')}, and line {records.lines[model]} has "
        f"{records.cells.width}: {', or pass '.join(['mend it', *cures])}"
    )


def _find_start(records: Records, args: argparse.Namespace) -> tuple[int, list[str] | None]:
    """The table's first record, and the columns' names if that is a header."""
    filled, width = np.flatnonzero(records.reaches), records.cells.width
    if not len(filled):
        raise ValueError("the file is empty")
    even = filled[(records.widths[filled] >= width) & (records.reaches[filled] <= width)]
    header, is_doubtful = (filled[0] if args.header else None), False
    if args.header is None:
        header, is_doubtful = find_header(records, even, args.na or [])
    if header is not None and header in even:
        return header, [name or "" for name in records.cells.row(header)]
    above, line = filled[filled < even[0]], records.lines[even[0]]
    cures = [f"--skip-lines 1-{line - 1} if the table starts at line {line}", "--separator"]
    if len(above) and args.header is not False and header in (None, above[-1]):
        is_sure = has_row_names(records, above[-1], even)
        if is_sure or (is_sure is None and args.header):
            return above[-1], ["", *(name or "" for name in records.cells.row(above[-1])[:-1])]
        if is_sure is None and len(above) == 1:
            cures = ["--header if each row starts with a name that the header leaves out"]
    if args.header or not all(line.startswith("#") for line in records.sources(above)):
        raise _uneven(records, above, even[0], cures)
    if is_doubtful:
        raise ValueError(
            f"line {line} ({quoted(records.sources(even[:1])[0])}) may be a header or a row: pass "
            "--header or --no-header" + f", with --skip-lines 1-{line - 1}" * bool(len(above))
        )
    return even[0], None


def _require_even(records: Records, start: int, is_row: Array) -> None:
    """A spare separator is harmless, unless it may be the gap of a last cell pushed along."""
    width = records.cells.width
    is_odd = is_row & (records.widths != width)
    if is_odd.any() and not records.cells[:, -1].filter(is_row & ~is_odd).has_nulls():
        is_odd &= (records.widths < width) | (records.reaches > width)
    if len(odd := np.flatnonzero(is_odd)):
        cures = []  # Several lines among the rows are rows themselves, and not notes.
        if len(odd) == 1 or not (is_row & ~is_odd)[odd[0] :].any():
            ends = np.append(records.lines, len(LINE.findall(records.text)) + 1)
            lines = spans(range(ends[odd[0]], ends[odd[-1] + 1]))
            cures.append(f"--skip-lines {lines} to drop what is no row of the table")
        raise _uneven(records, odd, start, cures)


def _empty_rows(records: Records, first: int, args: argparse.Namespace) -> Array:
    """Lines such as ",,,". In one column a blank line is an empty cell, unless it ends the file."""
    rows = first + np.flatnonzero(records.reaches[first:] == 0)
    if records.cells.width > 1:
        return rows[records.widths[rows] > 1]
    last = records.cells.to_series().is_not_null().arg_true()[-1]
    skipped = [line for span in args.skip_lines or () for line in span]
    return rows[(rows <= last) & ~np.isin(records.lines[rows], skipped)]


def read_text(args: argparse.Namespace) -> Table:
    text = _decoded(args)
    has_mark = text.startswith("\ufeff") or args.encoding not in (None, "utf-8")
    text = text.removeprefix("\ufeff")
    text = _blanked(text, args.skip_lines) if args.skip_lines else text
    separator = args.separator or find_separator(text, args.decimal)
    records = read_records(text, separator)
    start, header = _find_start(records, args)
    titles = np.flatnonzero(records.reaches[:start])
    notes = [
        f"Line {line} is above the table, and was skipped: {quoted(title)}."
        for line, title in zip(records.lines[titles], records.sources(titles), strict=True)
    ]
    is_single = records.cells.width == 1
    first = start + 1 if header else 0 if is_single and not len(titles) else start
    is_row = (records.reaches > 0) & (np.arange(len(records.lines)) >= first)
    _require_even(records, start, is_row)
    if len(empty := _empty_rows(records, first, args)):
        is_row[empty] = is_kept = is_single or bool(args.keep_empty)
        fate = "blank and left out. If they are rows of missing values, pass --keep-empty"
        notes.append(
            f"{counted(len(empty), 'row')} of empty cells, from line {records.lines[empty[0]]}, "
            f"taken as {'missing values' if is_kept else fate}."
        )
    if not header:
        notes.append("The file has no header, so its columns are numbered.")
    cells = records.cells[first:].filter(is_row[first:])
    line_end = "\r\n" if re.match(r"[^\n]*\r\n", text) else "\n"
    may_group = any(mark in text for mark in ('"' if separator == "," and not is_single else ".,"))
    has_names = bool(records.widths[start] < cells.width)
    dialect = Dialect(separator, line_end, has_mark, bool(header), has_names, may_group)
    names = header or numbered(cells.width)
    return Table(names, cells, dialect, records.lines[is_row], notes=notes)
