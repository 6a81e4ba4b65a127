"""Where a text file's table starts, and what separates its cells, from its first records."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fastpr.cli._arguments import SEPARATORS
from fastpr.cli._numbers import MISSING, is_number_like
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


def _fit(text: str, separator: str) -> int:
    """How many of the first records it cuts into the same number of cells, some of them numbers."""
    head: list[Record] = []
    with contextlib.suppress(ValueError):  # quotation marks fit only the right separator
        head.extend(_head(text, separator))
    if not head or (width := _usual_width(head)) == 1:
        return 0
    even = [record.cells for record in head if len(record.cells) == width]
    return len(even) if any(is_number_like(cell) for cells in even for cell in cells) else 0


def _separator(text: str) -> str:
    """In a tie the comma loses, as it may be a decimal mark. Spaces are a last resort."""
    fits = {mark: _fit(text, mark) for mark in SEPARATORS.values() if mark != " "}
    if any(fits.values()):
        return max(fits, key=fits.__getitem__)
    if _fit(text, " "):
        return " "
    return max(",;\t", key=text[:4096].count)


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
        if words > numbers:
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


def find_layout(text: str, separator: str | None, has_header: bool | None, na: list[str]) -> Layout:
    separator = separator or _separator(text)
    if not (head := list(_head(text, separator))):
        raise ValueError("the file is empty")
    if has_header is not None:
        return Layout(separator, [], head[0] if has_header else None, head[0])
    head = _without_last_separators(head)
    width = _usual_width(head)
    gaps = {word.strip().lower() for word in na}
    known = [Record(n, ["NA" if c.strip().lower() in gaps else c for c in row]) for n, row in head]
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
                "--separator"
            )
    return Layout(separator, titles, header, first)
