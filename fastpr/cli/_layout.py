"""Where a text file's table starts, and what separates its cells, from its first records."""

import argparse
import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fastpr.cli._arguments import SEPARATORS
from fastpr.cli._numbers import MISSING, has_unit, is_number_like
from fastpr.cli._table import counted, quoted

LINE = re.compile(r"(?!\Z)[^\r\n]*(\r\n|\r|\n|\Z)")
_HEAD_RECORDS, _HEAD_CELLS = 200, 100_000


class Record(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    titles: list[Record]
    header: Record | None
    first: Record  # the header, or else the first row

    @property
    def start(self) -> int:
        """The line of `first`."""
        return self.first.line


def _is_padded(text: str, separator: str) -> bool:
    """Whether a space is part of the separator. That matters only before a quotation mark."""
    is_usual = 2 * text.count(f"{separator} ") > text.count(separator)
    return separator == " " or (is_usual and f'{separator} "' in text)


def records(text: str, separator: str, start: int = 1) -> Iterator[Record]:
    """Those that are not blank, from line `start` on."""
    lines = (found[0] for found in itertools.islice(LINE.finditer(text), start - 1, None))
    if separator == " ":
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    is_padded = _is_padded(text[: 1 << 16], separator)
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=is_padded)
    line = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = start + reader.line_num
    except csv.Error:
        raise ValueError(
            f"line {line} has a quotation mark that does not close at the end of its cell: mend "
            f"it, or pass --skip-lines {line}"
        ) from None


def _head(text: str, separator: str) -> Iterator[Record]:
    size = 0
    for count, record in enumerate(records(text, separator), 1):
        yield record
        size += len(record.cells)
        if count == _HEAD_RECORDS or (size > _HEAD_CELLS and count >= 10):
            return


def _usual_width(head: list[Record]) -> int:
    """Of the later records, because titles come first."""
    widths = collections.Counter(len(record.cells) for record in head[len(head) // 2 :])
    return max(widths, key=lambda width: (widths[width], width))


def _even_rows(text: str, separator: str) -> list[list[str]]:
    """Those of the first records that it cuts into the usual number of cells."""
    head: list[Record] = []
    with contextlib.suppress(ValueError):  # quotation marks fit only the right separator
        head.extend(_head(text, separator))
    width = _usual_width(head) if head else 0
    return [record.cells for record in head if len(record.cells) == width]


def _fit(rows: list[list[str]]) -> int:
    has_numbers = any(is_number_like(cell) for cells in rows for cell in cells)
    return len(rows) if has_numbers and len(rows[0]) > 1 else 0


def _decimal_commas(rows: list[list[str]]) -> int:
    """The most in one of the later rows, or 0 if any of their commas is something else."""
    found = [[cell.strip() for cell in cells if "," in cell] for cells in rows[len(rows) // 2 :]]
    is_all = all(is_number_like(cell) and cell[-1] != "," for cells in found for cell in cells)
    return max(map(len, found), default=0) * is_all


def _separator(text: str, decimal: str | None) -> str:
    """The comma loses a tie, and wherever it can be a decimal mark. Spaces are a last resort."""
    rows = {mark: _even_rows(text, mark) for mark in SEPARATORS.values()}
    fits = {mark: _fit(rows[mark]) for mark in rows if mark != " "}
    # With a space, one such comma is as likely to end a name, as in "Room 12,5".
    rivals = [
        mark
        for mark in rows
        if mark != "," and _decimal_commas(rows[mark]) > (mark == " " and decimal != ",")
    ]
    if parting := [mark for mark in rivals if _fit(rows[mark])]:
        return max(parting, key=lambda mark: fits.get(mark, 0))
    if rivals and decimal == ",":  # there is one column
        return ";"
    if any(fits.values()):
        return max(fits, key=fits.__getitem__)
    return " " if _fit(rows[" "]) else max(",;\t", key=text[:4096].count)


def _is_word(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not is_number_like(cell)


def _scale(cells: list[str]) -> str | None:
    """The kind of column names that these numbers could be, if any."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    try:
        values = [float(cell) for cell in cells]
    except ValueError:
        return None
    steps, is_whole = {b - a for a, b in itertools.pairwise(values)}, all(map(str.isdigit, cells))
    if steps and is_whole and 1800 <= min(values) < max(values) <= 2100:
        return "years"
    if not steps or min(steps) <= 0:
        return None
    if is_whole and len(steps) == 1 and (len(values) > 2 or values == [0, 1]):
        return "positions"
    return "wavelengths" if len(values) >= 8 else None


def _ascends(cells: list[str]) -> bool:
    with contextlib.suppress(ValueError):
        return all(a < b for a, b in itertools.pairwise(map(float, cells)))
    return False


def _filled(record: Record) -> set[str]:
    return {cell.strip() for cell in record.cells} - {""}


def _find_header(head: list[Record], width: int) -> Record | None:
    """The fullest record above the data that has words where the rows have numbers."""
    even = [record for record in head if len(record.cells) == width]
    later = zip(*(record.cells for record in even[len(even) // 2 :]), strict=True)
    numeric = [
        column
        for column, cells in enumerate(later)
        if sum(map(is_number_like, cells)) > sum(map(_is_word, cells))
    ]
    if not numeric:
        return max(even[:10], key=lambda record: len(_filled(record)))
    parts, named = ([record.cells[column] for column in numeric] for record in even), []
    for record, cells in zip(even, parts, strict=True):
        words, numbers = sum(map(_is_word, cells)), sum(map(is_number_like, cells))
        if words > numbers and not (len(cells) == 1 and cells[0].strip()[0].isdigit()):
            named.append(record)
        elif (
            numbers and not words and sum(map(bool, map(str.strip, record.cells))) >= min(width, 3)
        ):
            break  # with fewer cells, it may be a detail above the table, such as a date
    for record in named:  # a later one may be a row with stray words, which must not be skipped
        is_full = sum(map(bool, map(str.strip, record.cells))) >= max(2, width - 1)
        if is_full and all(_is_word(record.cells[column]) for column in numeric):
            return record
    if named:
        return max(named, key=lambda record: len(_filled(record)))
    first, *others = ([record.cells[column] for column in numeric] for record in even)
    is_whole = [all(cell.strip().isdigit() for cell in cells) for cells in (first, *others)]
    stands_out = 1 < len(numeric) < width and is_whole[0] and not any(is_whole[1:])
    stands_out |= 2 < len(numeric) < width and _ascends(first) and not any(map(_ascends, others))
    if (
        stands_out
        or any(map(_is_word, first))
        or _scale(first) not in (None, *map(_scale, others[:2]))
    ):
        raise ValueError(
            f"line {even[0].line} ({quoted(', '.join(even[0].cells))}) may be a header or a row: "
            "pass --header or --no-header" + _with_skip(head, even[0])
        )
    return None


def _with_skip(head: list[Record], first: Record) -> str:
    return "" if first is head[0] else f", with --skip-lines 1-{first.line - 1}"


def _without_last_separators(head: list[Record]) -> list[Record]:
    """Some programs end each row with a separator, but not the header."""
    width = _usual_width(head)
    above = itertools.takewhile(lambda record: len(record.cells) != width, head)
    is_short = any(len(cells) == width - 1 > 1 for _, cells in above)
    if is_short and not any(cells[-1].strip() for _, cells in head if len(cells) == width):
        return [Record(line, cells[: width - 1]) for line, cells in head]
    return head


def _plain(head: list[Record], width: int, na: list[str]) -> list[Record]:
    """With one spelling for the `na` words, and no unit in a column whose rows have units."""
    gaps = {word.strip().lower() for word in na}
    later = zip(*(cells for _, cells in head[len(head) // 2 :] if len(cells) == width), strict=True)
    measured = {at for at, cells in enumerate(later) if 2 * sum(map(has_unit, cells)) > len(cells)}

    def plain(column: int, cell: str) -> str:
        if cell.strip().lower() in gaps:
            return "NA"
        return "0.5" if column in measured and has_unit(cell) else cell

    return [Record(line, list(itertools.starmap(plain, enumerate(cells)))) for line, cells in head]


def find_layout(text: str, args: argparse.Namespace) -> Layout:
    separator, has_header = args.separator or _separator(text, args.decimal), args.header
    if not (head := list(_head(text, separator))):
        raise ValueError("the file is empty")
    if has_header is not None:
        return Layout(separator, [], head[0] if has_header else None, head[0])
    head = _without_last_separators(head)
    width = _usual_width(head)
    known = _plain(head, width, args.na or [])
    found = _find_header(known, width)
    header = found and head[known.index(found)]
    first = header or next(record for record in head if len(record.cells) == width)
    titles = head[: head.index(first)]
    for title in titles if header is None else ():
        if not title.cells[0].startswith("#"):
            raise ValueError(
                f"line {title.line} ({quoted(separator.join(title.cells))}) has "
                f"{counted(len(title.cells), 'cell')}, and line {first.line} has {width}: if it is "
                f"a title, pass --skip-lines 1-{first.line - 1}, and otherwise mend it or pass "
                + ("--decimal , or --separator" if separator == "," else "--separator")
            )
    return Layout(separator, titles, header, first)
